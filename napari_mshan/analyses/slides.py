"""A slide in a notebook."""

from functools import partial

import pandas as pd

from napari_mshan.evaluation.analysis import Analysis, Panel
from napari_mshan.io.slide import Slide
from napari_mshan.review.overview import draw_overview
from napari_mshan.spectra.description import describe
from napari_mshan.spectra.display import Display


class SlideAnalysis(Analysis):
    def __init__(self, slide: Slide) -> None:
        self.slide, self.simulated = slide, slide.simulated

    def describe(self) -> list[str]:
        name, *lines = describe(self.slide)
        return [f"Slide {name}", *lines]

    def make_tables(self) -> dict[str, pd.DataFrame]:
        return {"fields": fields_frame(self.slide)}

    def make_panels(self) -> dict[str, Panel]:
        draw = partial(draw_overview, slide=self.slide, rgb=Display(self.slide).rgb(), result=None)
        return {"slide": Panel(draw, self.tables["fields"], 3.5)}


def fields_frame(slide: Slide) -> pd.DataFrame:
    """Each field's box, in the mosaic's or the scan's pixels."""
    rows = [(field.name, *field.origin, *field.extent, field.shape[0]) for field in slide.fields]
    return pd.DataFrame(rows, columns=["field", "y", "x", "height", "width", "bands"])
