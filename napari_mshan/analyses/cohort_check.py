"""A cohort before training: each slide's quality, and whether batches could pass for classes."""

import hashlib
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from napari_mshan.analyses.projection import group_colours, pca_panels
from napari_mshan.evaluation import plots
from napari_mshan.evaluation.analysis import Analysis, Panel, data_url, render
from napari_mshan.io.calibration import ALL, calibrated
from napari_mshan.io.cohort import CohortSource
from napari_mshan.io.cube import Modality, spread
from napari_mshan.io.outputs import write_outputs
from napari_mshan.io.slide import Slide
from napari_mshan.progress import Progress, silent, with_progress
from napari_mshan.settings.resolution import resolve
from napari_mshan.spectra.acquisition import Acquisition
from napari_mshan.spectra.quality import quality_findings, saturated_share
from napari_mshan.training.validated_cohort import ValidatedCohort, prepare
from napari_mshan.user_cache import cache_folder

CHECKED_FIELDS = 8
OUTLYING = 6
"""Robust standard deviations of the distance from the median spectrum."""


class CohortCheck(Analysis):
    def __init__(self, cohort: ValidatedCohort, progress: Progress) -> None:
        self.cohort, self.simulated, self.warnings = cohort, cohort.simulated, cohort.warnings
        self.rows = cohort.table.to_frame().filter(["slide", "patient", "label", "batch"])
        spectra, quality = [], []
        for slide in with_progress(cohort.slides[: len(cohort.rows)], "Checking quality", progress):
            sample = replace(slide, fields=spread(slide.fields, CHECKED_FIELDS))
            spectra.append(_mean_spectrum(sample, cohort.acquisition))
            saturated = np.mean([saturated_share(field) for field in sample.fields])
            faults = "; ".join(quality_findings(sample))
            quality.append((len(slide.fields), len(sample.fields), saturated, faults))
        self.spectra = np.nan_to_num(spectra)
        """(slide, band): mean absorbance, or mean features."""
        self._quality = pd.DataFrame(quality, columns=["fields", "checked", "saturated", "faults"])

    def describe(self) -> list[str]:
        flagged = (self.tables["quality"]["faults"] != "").sum()
        return [*self.cohort.summary(), f"Slides with a fault of quality: {flagged}"]

    def make_tables(self) -> dict[str, pd.DataFrame]:
        distances = np.sqrt(np.mean((self.spectra - np.median(self.spectra, axis=0)) ** 2, axis=1))
        deviations = distances - np.median(distances)
        quality = pd.concat([self.rows, self._quality], axis=1)
        unusual = deviations > OUTLYING * 1.4826 * np.median(np.abs(deviations)) + np.median(
            distances
        )
        quality.loc[unusual, "faults"] += "; An unusual mean spectrum"
        quality["faults"] = quality["faults"].str.removeprefix("; ")
        quality.insert(quality.shape[1] - 1, "mean", self.spectra.mean(axis=1))
        quality.insert(quality.shape[1] - 1, "distance", distances)
        batches = self.rows.get("batch", pd.Series(["all"] * len(self.rows), name="batch"))
        counts = pd.crosstab(batches, self.rows["label"])[self.cohort.classes]
        return {"quality": quality, "counts": counts.rename_axis(columns=None).reset_index()}

    def make_panels(self) -> dict[str, Panel]:
        classes, counts = self.cohort.classes, self.tables["counts"]

        def bars(axes: Axes) -> None:
            plots.grouped_bars(axes, counts.set_index("batch"), plots.class_colours(classes))
            axes.set(xlabel="Batch", ylabel="Slides")

        panels = pca_panels("mean-spectra-pca", self.spectra, self.rows, classes)
        if self.cohort.acquisition.modality is not Modality.FEATURES:
            for by, colours in group_colours(self.rows, classes).items():
                name = f"mean-spectra-by-{'class' if by == 'label' else by}"
                panels[name] = self._spectra_panel(by, colours)
        return panels | {"counts": Panel(bars, counts)}

    def text_table(self, name: str) -> list[list[str]]:
        """With a header row."""
        table = self.tables[name]
        cells = table.map(lambda cell: f"{cell:.3f}" if isinstance(cell, float) else str(cell))
        return [list(table.columns), *cells.to_numpy().tolist()]

    def write(self, folder: Path | None = None) -> Path:
        """A page, with its panels and tables. By default, it is kept apart from the slides."""
        digest = hashlib.blake2b(bytes(self.cohort.table.path), digest_size=6).hexdigest()
        page, files = (folder or cache_folder() / "cohorts" / digest) / "cohort.html", self.files()
        urls = {name: data_url(files[f"{name}.svg"]) for name in self.panels}
        html = render("cohort.html", check=self, plots=urls)
        write_outputs(page.parent, files | {page.name: html.encode()})
        return page

    def _spectra_panel(self, by: str, colours: dict[str, str]) -> Panel:
        acquisition, curves = self.cohort.acquisition, []
        bands = acquisition.bands
        columns = {plots.band_column(bands): bands.axis}
        for name, colour in colours.items():
            own = self.spectra[self.rows[by] == name]
            curves.append(plots.Curve(name, bands.axis, own.mean(axis=0), own.std(axis=0), colour))
            columns |= {f"mean({name})": own.mean(axis=0), f"sd({name})": own.std(axis=0)}
        unit = plots.absorbance_name(acquisition)
        draw = partial(
            plots.spectra,
            curves=curves,
            unit=f"{unit}, ± one SD",
            xlabel=plots.band_axis_name(bands),
        )
        return Panel(draw, pd.DataFrame(columns))


def check_cohort(
    cohort: CohortSource, *, progress: Progress = silent, **options: Any
) -> CohortCheck:
    """Check a cohort as training would, with the same `options`, and look at its slides."""
    return CohortCheck(prepare(cohort, resolve(options), progress), progress)


def _mean_spectrum(slide: Slide, acquisition: Acquisition) -> np.ndarray:
    means = []
    for field in slide.fields:
        values = calibrated(field, ALL, *field.lattice()).reshape(field.shape[0], -1)
        if acquisition.modality is not Modality.FEATURES:
            values = -np.log(np.maximum(values, acquisition.floor))
        mean = np.ma.masked_invalid(values).mean(axis=1).filled(0)
        features = acquisition.modality is Modality.FEATURES
        means.append(mean if features else acquisition.bands.resampler(field) @ mean)
    return np.mean(means, axis=0)
