"""Which wavelengths a run's model uses over its cohort, beside what the classes really absorb."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure

from napari_mshan.diagnosis.pipeline import score
from napari_mshan.diagnosis.result import Result
from napari_mshan.errors import InputError
from napari_mshan.evaluation import plots
from napari_mshan.evaluation.intervals import mean_share
from napari_mshan.io.cohort import Row, read_cohort
from napari_mshan.io.cube import Modality
from napari_mshan.io.inputs import NOT_VALUES, changes, row_inputs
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
        for name, patient_spectra in self.spectra.items():
            columns |= {
                f"mean({name})": patient_spectra.mean(axis=0),
                f"sd({name})": patient_spectra.std(axis=0),
            }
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
            [
                (n, axis, patient_spectra.mean(axis=0), patient_spectra.std(axis=0))
                for n, patient_spectra in self.spectra.items()
            ],
            unit,
        )
        plots.spectra(
            middle,
            [
                (f"{n} − {self.model.classes[0]}", axis, difference[0], difference[1])
                for n, difference in self.differences.items()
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
        if changed := changes(before, now, ignored=NOT_VALUES):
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
    if model.card.acquisition.modality is Modality.FEATURES:
        raise InputError(f"{run.folder}: this model reads feature bags, which have no bands")
    reader, on_shape = model.preprocessor(), 0
    spectra = [
        np.concatenate(list(map(reader.spectra, sampled_batches(slide, reader)))).mean(axis=0)
        for *_, slide in with_progress(slides, "Measuring spectra", progress)
    ]
    index = pd.MultiIndex.from_tuples([(row.label, row.patient) for row, *_ in slides])
    means = pd.DataFrame(np.array(spectra), index).groupby(level=[0, 1]).mean()
    normal = means.loc[model.classes[0]]

    diseased = [entry for entry in slides if entry[0].label != model.classes[0]]
    splits = {split for _, split, _ in diseased}
    models = {fold: load_model(path) for fold in splits if (path := run.fold_model(fold)).exists()}
    kind = "out-of-fold" if models else "test" if "test" in splits else "training"
    models = models or dict.fromkeys({"test"} & splits or splits, model)
    chosen = [entry for entry in diseased if entry[1] in models]
    patients, curves, channels = [], [], []
    for row, split, slide in with_progress(chosen, "Explaining slides", progress):
        if (result := score(slide, models[split], device=device)).valid:
            patients.append(row.patient)
            curves.append(result.band_attention)
            on_shape += result.rests_on_shape
            # Each network numbers its feature channels anew, so only the final one's are shown.
            channels.append(_channel_weights(result, model))
    if not curves:
        raise InputError(f"{run.folder}: the model refuses every slide that is not normal")
    kind = "simulated " * any(slide.simulated for *_, slide in slides) + kind
    return CohortBands(
        model,
        mean_share(np.array(curves), patients),
        {name: means.loc[name].to_numpy() for name in model.classes},
        {name: _difference(means.loc[name], normal) for name in model.classes[1:]},
        None if channels[0] is None else np.mean(np.array(channels), axis=0),
        f"Attention from {len(curves)} of {len(chosen)} {kind} slides that are not "
        f"{model.classes[0]}"
        + f"\nOn {on_shape}, the call rests on shape, and attention marks its three colours"
        * bool(on_shape),
    )


def _difference(diseased: pd.DataFrame, normal: pd.DataFrame) -> np.ndarray:
    """Paired where every patient has both classes, which cancels each one's own chemistry."""
    if diseased.index.equals(normal.index):
        spread = (diseased - normal).std(ddof=0)
    else:
        spread = np.hypot(diseased.std(ddof=0), normal.std(ddof=0))
    return np.stack([diseased.mean() - normal.mean(), spread])


@torch.no_grad()
def _channel_weights(result: Result, model: Model) -> np.ndarray | None:
    if not model.network:
        return None
    encoder = model.network.encoder
    preprocessor = model.preprocessor(model.basis)
    components = preprocessor(FieldBatch(result.slide.fields[result.ranking[0]]), range(512))
    weights = encoder.channel_attention(encoder.channels(components))
    return None if weights is None else weights.numpy()
