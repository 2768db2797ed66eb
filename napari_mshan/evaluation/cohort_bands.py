"""Which wavelengths a model uses over a cohort, and how its evidence differs there."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from matplotlib.axes import Axes
from scipy.signal import find_peaks, peak_widths

from napari_mshan.diagnosis.compatibility import cannot_run
from napari_mshan.diagnosis.pipeline import score
from napari_mshan.diagnosis.result import Result
from napari_mshan.errors import InputError
from napari_mshan.evaluation import plots
from napari_mshan.evaluation.analysis import Analysis, Panel, to_bytes
from napari_mshan.evaluation.intervals import mean_share, patient_mean
from napari_mshan.evaluation.model_cohort import EXTERNAL, Member, ModelCohort, model_cohort
from napari_mshan.io.cohort import CohortSource
from napari_mshan.io.cube import Modality
from napari_mshan.io.outputs import write_outputs
from napari_mshan.io.slide import StrPath
from napari_mshan.models.bags import Instances
from napari_mshan.models.chunks import sampled_batches
from napari_mshan.models.model import Model, load_model
from napari_mshan.models.preprocessor import FieldBatch
from napari_mshan.progress import Progress, silent, with_progress

PROMINENCE, MOST_PEAKS = 0.25, 8
"""A peak stands out by this share of the highest."""
POOLED_FIELDS = 20
"""Channel attention is averaged over this many of a slide's most suspicious fields."""
BOUNDS = ("", "_low", "_high")


@dataclass(frozen=True, eq=False, repr=False)
class CohortBands(Analysis):
    model: Model
    attention: np.ndarray
    """(3, band): the mean over patients, and its 95% interval."""
    evidence: dict[str, np.ndarray]
    """By class, the same of the evidence's absorbance, less that of the tissue most like it."""
    spectra: dict[str, pd.DataFrame]
    """By class, each patient's mean absorbance over whole slides."""
    channels: np.ndarray | None
    """The raw channel attention. Its channels are features, and no wavelengths."""
    caption: str
    simulated: bool = False
    warnings: tuple[str, ...] = ()

    @cached_property
    def peaks(self) -> pd.DataFrame:
        """Of the signed difference at the evidence, the highest first."""
        bands, rows = self.model.card.acquisition.bands, []
        for name, (mean, low, high) in self.evidence.items():
            own: list[tuple[int, np.ndarray]] = []
            for sign in (1, -1):
                curve = np.pad((sign * mean).clip(0), 1)
                tops = find_peaks(curve, prominence=PROMINENCE * np.abs(mean).max())[0]
                ends = np.transpose(peak_widths(curve, tops)[2:]) - 1
                own += zip(tops - 1, ends, strict=True)
            for top, span in sorted(own, key=lambda peak: -abs(mean[peak[0]]))[:MOST_PEAKS]:
                start, stop = np.interp(span, range(bands.count), bands.axis)
                attention = self.attention[0, (bands.axis >= start) & (bands.axis <= stop)].sum()
                rows.append(
                    (name, bands.axis[top], start, stop, mean[top], low[top], high[top], attention)
                )
        columns = ["class", plots.band_column(bands), "from", "to"]
        columns += [*(f"difference{end}" for end in BOUNDS), "attention"]
        return pd.DataFrame(rows, columns=columns)

    def describe(self) -> list[str]:
        unit = " nm" if self.model.wavelengths is not None else ""
        return [
            self.caption,
            *(
                f"Peak at {'band ' * (not unit)}{place:.0f}{unit}: {name} absorbs "
                f"{'more' if value > 0 else 'less'}, by {value:+.4f} ({low:+.4f} to {high:+.4f})"
                + ", which chance could give"
                * bool(low < 0 < high)
                for name, place, _, _, value, low, high, _ in self.peaks.to_numpy()
            ),
        ]

    def make_tables(self) -> dict[str, pd.DataFrame]:
        bands, normal = self.model.card.acquisition.bands, self.spectra.get(self.model.classes[0])
        columns = {plots.band_column(bands): bands.axis}
        columns |= {f"attention{e}": row for e, row in zip(BOUNDS, self.attention, strict=True)}
        for name, rows in self.evidence.items():
            pairs = zip(BOUNDS, rows, strict=True)
            columns |= {f"evidence_difference{end}({name})": row for end, row in pairs}
        for name, patients in self.spectra.items():
            columns |= {f"mean({name})": patients.mean(), f"sd({name})": patients.std(ddof=0)}
            if normal is not None and patients is not normal:
                mean, spread = _difference(patients, normal)
                columns |= {f"difference({name})": mean, f"difference_sd({name})": spread}
        return {"bands": pd.DataFrame(columns), "peaks": self.peaks}

    def make_panels(self) -> dict[str, Panel]:
        acquisition, table = self.model.card.acquisition, self.tables["bands"]
        bands, colours = acquisition.bands, plots.class_colours(self.model.classes)
        unit = plots.absorbance_name(acquisition)
        curves = [
            plots.Curve(name, bands.axis, rows.mean(), rows.std(ddof=0), colours[name])
            for name, rows in self.spectra.items()
        ]

        def columns(*prefixes: str) -> pd.DataFrame:
            return table[[table.columns[0], *(name for name in table if name.startswith(prefixes))]]

        def whole(axes: Axes) -> None:
            plots.spectra(axes, curves, unit, plots.band_axis_name(bands))
            axes.set_title("Whole slides, ± one SD over patients")

        panels = {
            "difference": Panel(self._draw_difference, columns("evidence_")),
            "attention": Panel(self._draw_attention, columns("attention")),
            "spectra": Panel(whole, columns("mean(", "sd(")),
        }
        if self.channels is not None:
            weights = pd.DataFrame(enumerate(self.channels), columns=["feature_channel", "weight"])
            panels["channels"] = Panel(partial(_draw_channels, weights), weights)
        return panels

    def write(self, folder: Path) -> list[Path]:
        """The panels and tables, and all the panels in one figure."""
        figure = self.plot()
        files = {f"bands.{kind}": to_bytes(figure, kind) for kind in ("png", "svg")} | self.files()
        stale = dict.fromkeys(f"channels.{kind}" for kind in ("csv", "svg", "pdf"))
        write_outputs(folder, stale | files)
        return [folder / name for name in files]

    def _draw_difference(self, axes: Axes) -> None:
        bands, colours = self.model.card.acquisition.bands, plots.class_colours(self.model.classes)
        curves = [
            plots.Curve(name, bands.axis, mean, high - mean, colours[name])
            for name, (mean, _, high) in self.evidence.items()
        ]
        axes.axhline(0, color="grey", linewidth=0.6)
        plots.spectra(axes, curves, "Difference in absorbance", plots.band_axis_name(bands))
        clear = self.peaks.query("difference_low > 0 or difference_high < 0")
        for _, place, _, _, value, *_ in clear.to_numpy():
            axes.annotate(
                f"{place:.0f}", (place, value), (4, 0), textcoords="offset points", size=6
            )
        doubt = "\n(chance could give every peak)" * clear.empty
        axes.set_title(f"Evidence minus similar tissue, with 95% interval{doubt}")

    def _draw_attention(self, axes: Axes) -> None:
        bands = self.model.card.acquisition.bands
        title = "Spectral attention, with 95% interval" + "\n(partly shape's three colours)" * (
            "rests on shape" in self.caption
        )
        plots.band_attention(axes, bands, self.attention[0], title)
        axes.vlines(bands.axis, *self.attention[1:], color="black", linewidth=0.4)
        axes.set(ylabel="Weight", ylim=(0, 1.05 * self.attention.max()))


def bands(
    model: StrPath | Model,
    cohort: CohortSource | None = None,
    *,
    device: str | None = None,
    progress: Progress = silent,
) -> CohortBands:
    """Which wavelengths a run or a model uses, on the run's own cohort or on another.

    Each diseased slide is explained by a model that did not see it. Where there are none such,
    training slides stand in, and the caption says so.
    """
    studied = model_cohort(model, cohort, progress)
    final = studied.model
    if final.card.acquisition.modality is Modality.FEATURES:
        raise InputError(f"{final.name}: this model reads feature bags, which have no bands")
    kind, chosen = _held_out(studied)
    patients, curves, channels, on_shape = [], [], [], 0
    differences: dict[str, list] = defaultdict(list)
    for (row, _, slide), scorer in with_progress(chosen, "Explaining slides", progress):
        if (result := score(slide, scorer, device=device)).valid:
            patients.append(row.patient)
            curves.append(result.band_attention)
            differences[row.label] += [(result.band_difference, row.patient)] * (
                result.target == row.label
            )
            on_shape += result.rests_on_shape
            # Each network numbers its feature channels anew, so only the final one's are shown.
            channels.append(_channel_weights(result, final))
    if not curves:
        raise InputError(f"{final.name}: it gives a probability to no slide that is not normal")
    evidence = {
        name: patient_mean(*map(np.array, zip(*differences[name], strict=True)))
        for name in final.classes
        if differences[name]
    }
    caption = (
        f"Attention from {len(curves)} of {len(chosen)} {'simulated ' * studied.simulated}{kind} "
        f"slides that are not {final.classes[0]}"
        + f". On {on_shape}, the call rests on shape, and attention marks its three colours"
        * bool(on_shape)
    )
    return CohortBands(
        final,
        mean_share(np.array(curves), patients),
        evidence,
        _class_spectra(studied, progress),
        None if channels[0] is None else np.mean(np.array(channels), axis=0),
        caption,
        studied.simulated,
        tuple(studied.warnings),
    )


def _held_out(studied: ModelCohort) -> tuple[str, list[tuple[Member, Model]]]:
    """The kind of slide, and each diseased one with its model."""
    run, final = studied.run, studied.model
    diseased = [member for member in studied.members if member.row.label != final.classes[0]]
    splits = {member.split for member in diseased}
    folds = {split: run.fold_model(split) for split in splits} if run else {}
    models = {fold: load_model(path) for fold, path in folds.items() if path.exists()}
    unseen = splits & {"test", EXTERNAL}
    kind = "out-of-fold" if models else min(unseen, default="training")
    models = models or dict.fromkeys(unseen or splits, final)
    return kind, [(member, models[member.split]) for member in diseased if member.split in models]


def _class_spectra(studied: ModelCohort, progress: Progress) -> dict[str, pd.DataFrame]:
    model, reader = studied.model, studied.model.preprocessor()
    members = [m for m in studied.members if not cannot_run(m.slide, model.card.acquisition)]
    spectra = [
        np.concatenate(list(map(reader.spectra, sampled_batches(slide, reader)))).mean(axis=0)
        for *_, slide in with_progress(members, "Measuring spectra", progress)
    ]
    index = pd.MultiIndex.from_tuples([(row.label, row.patient) for row, *_ in members])
    means = pd.DataFrame(np.array(spectra, float), index).groupby(level=[0, 1]).mean()
    return {name: means.loc[name] for name in model.classes if name in means.index}


def _draw_channels(weights: pd.DataFrame, axes: Axes) -> None:
    axes.bar(weights["feature_channel"], weights["weight"], color="grey")
    axes.set(xlabel="Feature channel (not a wavelength)", title="Raw channel attention")


def _difference(diseased: pd.DataFrame, normal: pd.DataFrame) -> np.ndarray:
    """Paired where every patient has both classes, which cancels each one's own chemistry."""
    if diseased.index.equals(normal.index):
        spread = (diseased - normal).std(ddof=0)
    else:
        spread = np.hypot(diseased.std(ddof=0), normal.std(ddof=0))
    return np.stack([diseased.mean() - normal.mean(), spread])


@torch.no_grad()
def _channel_weights(result: Result, model: Model) -> np.ndarray | None:
    """The mean over a slide's fields, weighted as the aggregator pools them."""
    if not (network := model.network):
        return None
    preprocessor, weights, instances = model.preprocessor(model.basis), [], []
    for index in result.ranking[:POOLED_FIELDS]:
        components = preprocessor(FieldBatch(result.slide.fields[index]), range(512))
        if (own := network.encoder.channel_attention(network.encoder.channels(components))) is None:
            return None
        weights.append(own)
        instances.append(network.instances(components))
    values, mask = Instances.padded(instances)
    shares = network.aggregator.pooling_weights(values.flatten(0, 1)[None], mask.flatten()[None])
    return (shares.view_as(mask).sum(1) @ torch.stack(weights)).numpy()
