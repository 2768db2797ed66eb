"""A result in a notebook."""

import textwrap
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.special import expit

from napari_mshan.analyses.embeddings import tiles_frame
from napari_mshan.analyses.slides import fields_frame
from napari_mshan.diagnosis.lesions import Lesions
from napari_mshan.diagnosis.result import Result
from napari_mshan.evaluation import plots
from napari_mshan.evaluation.analysis import Analysis, Panel
from napari_mshan.review.overview import draw_overview
from napari_mshan.spectra.display import Display


class ResultAnalysis(Analysis):
    """A result with no probability has no scores, hotspots or attention to show."""

    def __init__(self, result: Result) -> None:
        self.result, self.simulated = result, result.slide.simulated
        self.warnings = [*result.reasons, *result.notes]

    def describe(self) -> list[str]:
        result = self.result
        sizes = Lesions.of(result).summary if result.positive else ""
        title = f"{result.slide.name}: {result.headline}"
        return [title, result.probability_text, result.shares_text, sizes, *self.warnings]

    def make_tables(self) -> dict[str, pd.DataFrame]:
        result, fields = self.result, fields_frame(self.result.slide).drop(columns="bands")
        known = result.valid and result.field_scores is not None
        scores = result.field_scores if known else np.full(len(fields), np.nan)
        fields = fields.assign(score=scores, probability=expit(scores))
        fields["rank"] = fields["score"].rank(method="first", ascending=False).astype("Int64")
        maps = result.unassessed_maps
        fields["unassessed"] = [grid.values.mean() for grid in maps.grids] if maps else 1.0
        names = fields["field"]
        hotspots = pd.DataFrame(
            [
                (names[spot.field], *spot.centre, spot.peak, spot.area, spot.diameter)
                for spot in (result.hotspots() if known else [])
            ],
            columns=["field", "y", "x", "peak", "area", "diameter"],
        )
        return {"fields": fields, "hotspots": hotspots}

    def to_frame(self, name: str | None = None) -> pd.DataFrame:
        """'tiles' takes another pass over the slide, so it is made only by name."""
        tiles = name == "tiles" and self.result.tiles
        return tiles_frame(self.result) if tiles else super().to_frame(name)

    def make_panels(self) -> dict[str, Panel]:
        result, slide = self.result, self.result.slide

        def overview(axes: Axes) -> None:
            draw_overview(axes, slide, Display(slide).rgb(), result)
            axes.set_title(textwrap.fill(f"{slide.name}: {result.headline}", 45))

        panels = {"evidence": Panel(overview, self.tables["hotspots"], 3.3)}
        if result.valid and not slide.scan and (weights := result.band_attention) is not None:
            bands = result.model.card.acquisition.bands
            draw = partial(
                plots.band_attention, bands=bands, weights=weights, title=result.attention_title
            )
            data = pd.DataFrame({plots.band_column(bands): bands.axis, "attention": weights})
            panels["attention"] = Panel(draw, data)
        return panels
