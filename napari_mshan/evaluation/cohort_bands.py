"""Which wavelengths a run's model uses over its cohort, beside what the classes really absorb."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from napari_mshan.diagnosis.pipeline import diagnose
from napari_mshan.diagnosis.result import Result
from napari_mshan.errors import InputError
from napari_mshan.evaluation import figures
from napari_mshan.evaluation.metrics import resample_weights
from napari_mshan.io.cohort import Row, read_cohort
from napari_mshan.io.slide import Slide, StrPath
from napari_mshan.io.tables import read_table, write_table
from napari_mshan.io.writing import replacing
from napari_mshan.models.model import Model, load_model
from napari_mshan.models.parts import spread_bundles
from napari_mshan.models.projector import Bundle, Projector
from napari_mshan.progress import Progress, counted, silent
from napari_mshan.runs import Run


@dataclass(frozen=True, eq=False)
class CohortBands:
    model: Model
    attention: np.ndarray
    """(3, band): the mean over slides, and its 95% interval over patients."""
    spectra: dict[str, np.ndarray]
    """By class, (patient, band): each patient's mean absorbance."""
    differences: dict[str, np.ndarray]
    """By class, (2, band): its mean less the normal class's, and the spread over patients."""
    channels: np.ndarray | None
    """The raw channel attention. Its channels are features, and no wavelengths."""
    caption: str

    def write(self, folder: Path) -> list[Path]:
        bands = self.model.card.optics.bands
        columns = {"band" if bands.wavelengths is None else "wavelength_nm": bands.axis}
        columns |= dict(
            zip(("attention", "attention_low", "attention_high"), self.attention, strict=True)
        )
        for name, own in self.spectra.items():
            columns |= {f"mean({name})": own.mean(axis=0), f"sd({name})": own.std(axis=0)}
        for name, (mean, spread) in self.differences.items():
            columns |= {f"difference({name})": mean, f"difference_sd({name})": spread}
        written = [folder / f"bands.{suffix}" for suffix in ("csv", "png", "svg")]
        write_table(written[0], list(columns), np.transpose(list(columns.values())).tolist())
        figure = self.figure()
        for path in written[1:]:
            with replacing(path) as partial:
                figure.savefig(partial, dpi=150)
        if self.channels is not None:
            written.append(folder / "channels.csv")
            write_table(
                written[-1], ("feature_channel", "weight"), enumerate(self.channels.tolist())
            )
        return written

    def figure(self) -> Figure:
        optics, figure = self.model.card.optics, Figure((8, 9.5), layout="constrained")
        heights = [3, 2, 3, 0.4, *[1.5] * (self.channels is not None)]
        top, middle, bars, strip, *rest = figure.subplots(len(heights), height_ratios=heights)
        unit = "Absorbance" if optics.quantity == "transmittance" else "−log counts"
        axis = optics.bands.axis
        figures.spectra(
            top,
            [(n, axis, own.mean(axis=0), own.std(axis=0)) for n, own in self.spectra.items()],
            unit,
        )
        figures.spectra(
            middle,
            [
                (f"{n} − {self.model.classes[0]}", axis, own[0], own[1])
                for n, own in self.differences.items()
            ],
            "Difference",
        )
        middle.axhline(0, color="grey", linewidth=0.6)
        figures.band_attention(
            bars, optics.bands, self.attention[0], "Spectral attention, with its 95% interval"
        )
        bars.vlines(axis, *self.attention[1:], color="black", linewidth=0.6)
        bars.set(xlabel="", ylim=(0, 1.05 * self.attention.max()))
        strip.pcolormesh(axis, (0, 1), self.attention[[0, 0]], cmap="YlOrRd", shading="nearest")
        strip.set(yticks=[], xlabel=figures.band_axis_name(optics.bands))
        for axes in (middle, bars, strip):
            axes.sharex(top)
        top.set_title(
            f"Measured mean spectra, ± one standard deviation over patients\n{self.caption}",
            parse_math=False,
            fontsize=10,
        )
        if self.channels is not None:
            rest[0].bar(range(len(self.channels)), self.channels, color="grey")
            rest[0].set(xlabel="Feature channel (not a wavelength)", title="Raw channel attention")
        return figure


def slides_of(run: Run, cohort: StrPath | None = None) -> Iterator[tuple[Row, str, Slide]]:
    """Each row of a run's cohort, with its split and its slide."""
    record = run.read_record()
    table, splits = read_cohort(cohort or record["cohort"]), read_table(run.splits)
    rows = {row.slide: row for row in table.rows}
    for known in splits:
        row = rows.get(known["slide"])
        if row is None or row.label != known["label"]:
            raise InputError(
                f"{table.path}: the row of {known['slide']} has changed since {run.folder} was "
                "trained"
            )
        yield row, known["split"], table.open(row, record["settings"]["pixel_size"])


def cohort_bands(
    run: Run,
    cohort: StrPath | None = None,
    *,
    device: str | None = None,
    progress: Progress = silent,
) -> CohortBands:
    """Attention comes from the diseased test slides, or from all diseased ones without a split."""
    model, slides = load_model(run), list(slides_of(run, cohort))
    reader = Projector(model.card.optics, model.card.settings)
    by_class: dict[str, dict[str, list[np.ndarray]]] = {
        name: defaultdict(list) for name in model.classes
    }
    for row, _, slide in counted(slides, "Measuring spectra", progress):
        by_class[row.label][row.patient].append(
            np.concatenate([reader.spectra(own) for own in spread_bundles(slide, reader)]).mean(
                axis=0
            )
        )
    means = {
        name: {p: np.mean(own, axis=0) for p, own in patients.items()}
        for name, patients in by_class.items()
    }

    diseased = [entry for entry in slides if entry[0].label != model.classes[0]]
    tested = [entry for entry in diseased if entry[1] == "test"]
    patients, curves, channels = [], [], []
    for row, _, slide in counted(tested or diseased, "Explaining slides", progress):
        if (result := diagnose(slide, model, device=device)).valid:
            patients.append(row.patient)
            curves.append(result.band_attention)
            channels.append(_channel_weights(result))
    if not curves:
        raise InputError(f"{run.folder}: the model refuses every slide that is not normal")
    weights = resample_weights(patients)
    resampled = weights @ np.array(curves) / weights.sum(axis=1, keepdims=True)
    kind = "simulated " * any(slide.simulated for *_, slide in slides) + "test " * bool(tested)
    return CohortBands(
        model,
        np.vstack(
            [np.mean(np.array(curves), axis=0), np.percentile(resampled, (2.5, 97.5), axis=0)]
        ),
        {name: np.array(list(own.values())) for name, own in means.items()},
        {name: _difference(means[name], means[model.classes[0]]) for name in model.classes[1:]},
        None if channels[0] is None else np.mean(np.array(channels), axis=0),
        f"Attention from {len(curves)} of {len(tested or diseased)} {kind}slides that are not "
        f"{model.classes[0]}",
    )


def _difference(own: dict[str, np.ndarray], normal: dict[str, np.ndarray]) -> np.ndarray:
    """Within each patient where all have both classes, which cancels their own chemistry."""
    if set(own) == set(normal):
        paired = np.array([own[patient] - normal[patient] for patient in own])
        return np.stack([paired.mean(axis=0), paired.std(axis=0)])
    one, other = np.array(list(own.values())), np.array(list(normal.values()))
    return np.stack(
        [one.mean(axis=0) - other.mean(axis=0), np.hypot(one.std(axis=0), other.std(axis=0))]
    )


def _channel_weights(result: Result) -> np.ndarray | None:
    model = result.model
    projector = Projector(model.card.optics, model.card.settings, model.basis)
    components = projector(Bundle(result.slide.fields[result.ranking[0]]), range(512))
    weights = model.network.channel_weights(model.network.pixels(components))
    return None if weights is None else weights.numpy()
