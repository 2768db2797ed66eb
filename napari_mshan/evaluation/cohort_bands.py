"""Which wavelengths a run's model uses over its cohort, beside what the classes really absorb."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure

from napari_mshan.diagnosis.pipeline import score
from napari_mshan.diagnosis.result import Result
from napari_mshan.errors import InputError
from napari_mshan.evaluation import plots
from napari_mshan.evaluation.intervals import mean_share
from napari_mshan.io.cohort import Row, read_cohort
from napari_mshan.io.inputs import changes, row_inputs
from napari_mshan.io.labels import class_key
from napari_mshan.io.outputs import write_outputs
from napari_mshan.io.patients import patient_key
from napari_mshan.io.slide import Slide, StrPath
from napari_mshan.io.tables import read_table, table_bytes
from napari_mshan.messages import UNVALIDATED
from napari_mshan.models.chunks import sampled_batches
from napari_mshan.models.model import Model, load_model
from napari_mshan.models.preprocessor import FieldBatch
from napari_mshan.progress import Progress, silent, with_progress
from napari_mshan.runs import Run


@dataclass(frozen=True, eq=False)
class CohortBands:
    model: Model
    attention: np.ndarray
    """(3, band): the mean over patients, and its 95% interval."""
    spectra: dict[str, np.ndarray]
    """By class, (patient, band): each patient's mean absorbance."""
    differences: dict[str, np.ndarray]
    """By class, (2, band): its mean less the normal class's, and the spread over patients."""
    channels: np.ndarray | None
    """The raw channel attention. Its channels are features, and no wavelengths."""
    caption: str

    @property
    def warnings(self) -> list[str]:
        return [UNVALIDATED] * (not self.model.card.validated) + self.model.card.warnings

    def write(self, folder: Path) -> list[Path]:
        bands = self.model.card.acquisition.bands
        columns = {"band" if bands.wavelengths is None else "wavelength_nm": bands.axis}
        columns |= dict(
            zip(("attention", "attention_low", "attention_high"), self.attention, strict=True)
        )
        for name, own in self.spectra.items():
            columns |= {f"mean({name})": own.mean(axis=0), f"sd({name})": own.std(axis=0)}
        for name, (mean, spread) in self.differences.items():
            columns |= {f"difference({name})": mean, f"difference_sd({name})": spread}
        figure, values = self.figure(), np.transpose(list(columns.values())).tolist()
        channels = None
        if self.channels is not None:
            channels = table_bytes(("feature_channel", "weight"), enumerate(self.channels.tolist()))
        files = {
            "bands.csv": table_bytes(list(columns), values),
            **{f"bands.{kind}": plots.to_bytes(figure, kind) for kind in ("png", "svg")},
            "channels.csv": channels,
        }
        write_outputs(folder, files)
        return [folder / name for name, content in files.items() if content]

    def figure(self) -> Figure:
        acquisition, figure = self.model.card.acquisition, Figure((8, 9.5), layout="constrained")
        heights = [3, 2, 3, 0.4, *[1.5] * (self.channels is not None)]
        top, middle, bars, strip, *rest = figure.subplots(len(heights), height_ratios=heights)
        unit = "Absorbance" if acquisition.quantity == "transmittance" else "−log counts"
        axis = acquisition.bands.axis
        plots.spectra(
            top,
            [(n, axis, own.mean(axis=0), own.std(axis=0)) for n, own in self.spectra.items()],
            unit,
        )
        plots.spectra(
            middle,
            [
                (f"{n} − {self.model.classes[0]}", axis, own[0], own[1])
                for n, own in self.differences.items()
            ],
            "Difference",
        )
        middle.axhline(0, color="grey", linewidth=0.6)
        plots.band_attention(
            bars, acquisition.bands, self.attention[0], "Spectral attention, with its 95% interval"
        )
        bars.vlines(axis, *self.attention[1:], color="black", linewidth=0.6)
        bars.set(xlabel="", ylim=(0, 1.05 * self.attention.max()))
        strip.pcolormesh(axis, (0, 1), self.attention[[0, 0]], cmap="YlOrRd", shading="nearest")
        strip.set(yticks=[], xlabel=plots.band_axis_name(acquisition.bands))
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
        plots.warn_on(figure, self.warnings)
        return figure


def slides_of(run: Run, cohort: StrPath | None = None) -> Iterator[tuple[Row, str, Slide]]:
    """Each row of a run's cohort, with its split and its slide, which must be as they were."""
    record = run.read_record()
    table, splits = read_cohort(cohort or record["cohort"]), read_table(run.splits)
    rows = {row.slide: row for row in table.rows}
    for known in splits:
        name, row = known["slide"], rows.get(known["slide"])
        if (
            row is None
            or class_key(row.label) != class_key(known["label"])
            or patient_key(row.patient) != patient_key(known["patient"])
        ):
            raise InputError(
                f"{table.path}: the row of {name} has changed since {run.folder} was trained"
            )
        slide = table.open(row, record["settings"]["pixel_size"])
        # A cohort that has moved has new dates, and the split and the batch bear on nothing here.
        before, now = {name: record["slides"].get(name, {})}, {name: row_inputs(row, slide)}
        if changed := changes(before, now, ignored=("files", "row", "batch")):
            raise InputError(f"{table.path}: {changed} since {run.folder} was trained")
        yield replace(row, label=known["label"]), known["split"], slide


def cohort_bands(
    run: Run,
    cohort: StrPath | None = None,
    *,
    device: str | None = None,
    progress: Progress = silent,
) -> CohortBands:
    """Attention comes from held-out diseased slides, each under the model that did not see it.

    A run that has none uses its training slides, and says so.
    """
    model, slides = load_model(run), list(slides_of(run, cohort))
    reader = model.preprocessor()
    by_class: dict[str, dict[str, list[np.ndarray]]] = {
        name: defaultdict(list) for name in model.classes
    }
    for row, _, slide in with_progress(slides, "Measuring spectra", progress):
        by_class[row.label][row.patient].append(
            np.concatenate([reader.spectra(own) for own in sampled_batches(slide, reader)]).mean(
                axis=0
            )
        )
    means = {
        name: {p: np.mean(own, axis=0) for p, own in patients.items()}
        for name, patients in by_class.items()
    }

    diseased = [entry for entry in slides if entry[0].label != model.classes[0]]
    splits = {split for _, split, _ in diseased}
    models = {own: load_model(path) for own in splits if (path := run.fold_model(own)).exists()}
    kind = "out-of-fold" if models else "test" if "test" in splits else "training"
    models = models or dict.fromkeys({"test"} & splits or splits, model)
    chosen = [entry for entry in diseased if entry[1] in models]
    patients, curves, channels = [], [], []
    for row, split, slide in with_progress(chosen, "Explaining slides", progress):
        if (result := score(slide, models[split], device=device)).valid:
            patients.append(row.patient)
            curves.append(result.band_attention)
            # Each network numbers its feature channels anew, so only the final one's are shown.
            channels.append(_channel_weights(result, model))
    if not curves:
        raise InputError(f"{run.folder}: the model refuses every slide that is not normal")
    kind = "simulated " * any(slide.simulated for *_, slide in slides) + kind
    return CohortBands(
        model,
        mean_share(np.array(curves), patients),
        {name: np.array(list(own.values())) for name, own in means.items()},
        {name: _difference(means[name], means[model.classes[0]]) for name in model.classes[1:]},
        None if channels[0] is None else np.mean(np.array(channels), axis=0),
        f"Attention from {len(curves)} of {len(chosen)} {kind} slides that are not "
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


@torch.no_grad()
def _channel_weights(result: Result, model: Model) -> np.ndarray | None:
    encoder = model.network.encoder
    preprocessor = model.preprocessor(model.basis)
    components = preprocessor(FieldBatch(result.slide.fields[result.ranking[0]]), range(512))
    weights = encoder.channel_attention(encoder.channels(components))
    return None if weights is None else weights.numpy()
