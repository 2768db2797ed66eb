"""A slide with its overlay, as one picture."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from napari_mshan.diagnosis.result import Result
from napari_mshan.io.writing import replacing
from napari_mshan.spectra.display import Display, mosaic

LONGEST_SIDE = 1600


def draw_overview(axes: Axes, result: Result) -> None:
    """A result outside the model's domain gets no overlay."""
    slide = result.slide
    step = -(-max(slide.shape) // LONGEST_SIDE)
    axes.imshow(Display(slide).rgb(step=step))
    axes.set_axis_off()
    if result.valid and result.attention_maps:
        attention = mosaic(slide, (m[::step, ::step] for m in result.attention_maps), step=step)
        shown = axes.imshow(
            attention, cmap="viridis", vmin=0, vmax=1, alpha=0.7 * np.clip(2 * attention, 0, 1)
        )
        axes.figure.colorbar(shown, ax=axes, label="Attention", shrink=0.6)


def save_overview(result: Result, path: Path) -> None:
    figure = Figure((10, 9), layout="constrained")
    axes = figure.subplots()
    draw_overview(axes, result)
    axes.set_title(
        "\n".join([f"{result.slide.name}: {result.headline}", *result.notes]), parse_math=False
    )
    with replacing(path) as partial:
        figure.savefig(partial, dpi=130, format=path.suffix[1:] or "png")
