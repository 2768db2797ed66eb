"""A slide with its evidence, as pictures."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.patches import Patch
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar

from napari_mshan.diagnosis.hotspots import Hotspot
from napari_mshan.evaluation.analysis import to_bytes
from napari_mshan.io.outputs import write_outputs
from napari_mshan.io.slide import Slide
from napari_mshan.messages import length_text
from napari_mshan.spectra.lazy_image import LazyImage, shrunk

if TYPE_CHECKING:
    from napari_mshan.diagnosis.result import Result

LONGEST_SIDE, MOST_NAMED = 1400, 100
EVIDENCE_LIMITS = (-6.0, 6.0)
"""Log-odds: one scale for every slide."""
EVIDENCE_COLOURS = (
    (1, 1, 1, 0),
    (1, 1, 1, 0),
    (1, 1, 1, 0),
    (1, 0.9, 0, 0),
    (1, 0.75, 0, 0.8),
    (1, 0.3, 0, 0.9),
    (0.8, 0, 0.1, 1),
)
"""Evidence against is clear, so that a normal slide is quiet."""
UNASSESSED_COLOURS = ((0, 0.6, 0.9, 0), (0, 0.6, 0.9, 1))


def draw_overview(axes: Axes, slide: Slide, rgb: LazyImage, result: Result | None) -> None:
    """A result outside the model's domain gets no evidence."""
    height, width = slide.shape
    axes.imshow(shrunk(rgb, LONGEST_SIDE), extent=(0, width, height, 0))
    axes.set_axis_off()
    scale_bar(axes, width, slide.pixel_size)
    for field in slide.fields if not slide.scan and len(slide.fields) <= MOST_NAMED else ():
        label: dict[str, Any] = {
            "color": "white",
            "size": 6,
            "va": "top",
            "bbox": {"color": "black", "pad": 0.5},
        }
        axes.annotate(field.name, field.origin[::-1], (2, -2), textcoords="offset points", **label)
    if result and result.mask:
        axes.imshow(
            shrunk(result.mask.image, LONGEST_SIDE),
            cmap=LinearSegmentedColormap.from_list("unassessed", UNASSESSED_COLOURS),
            clim=(0, 1.5),
            extent=(0, width, height, 0),
        )
        key = Patch(color=UNASSESSED_COLOURS[1], label="Unassessed")
        axes.legend(
            handles=[key], loc="upper left", bbox_to_anchor=(0, 0), fontsize=7, frameon=False
        )
    if result and result.valid and result.evidence_maps:
        shown = axes.imshow(
            shrunk(result.evidence_maps.image, LONGEST_SIDE),
            cmap=LinearSegmentedColormap.from_list(
                "evidence", np.multiply(EVIDENCE_COLOURS, (1, 1, 1, 0.7))
            ),
            clim=EVIDENCE_LIMITS,
            extent=(0, width, height, 0),
        )
        bar = axes.figure.colorbar(
            shown, ax=axes, shrink=0.5, ticks=(0, EVIDENCE_LIMITS[1]), fraction=0.04
        )
        bar.set_ticklabels(["none", "strong"], fontsize=7)
        bar.ax.set_title("Evidence", fontsize=7, loc="left", pad=10)


def scale_bar(axes: Axes, width: float, pixel_size: float | None) -> None:
    """The longest round length within a third of the picture's `width`, which is in pixels."""
    most = width * (pixel_size or 1) / 3
    decade = 10 ** np.floor(np.log10(most))
    length = max(step * decade for step in (1, 2, 5) if step * decade <= most)
    bar = AnchoredSizeBar(
        axes.transData,
        length / (pixel_size or 1),
        length_text(length, pixel_size),
        "lower right",
        pad=0.25,
        fontproperties=FontProperties(size=6),
    )
    bar.patch.set(linewidth=0, alpha=0.85)
    axes.add_artist(bar)


def frame(slide: Slide, spot: Hotspot, least: int = 96) -> tuple[np.ndarray, np.ndarray]:
    """A square around a hotspot, within its field or its scan: its corner and its size."""
    (start, size), room = spot.box, np.array(spot.grid.shape)
    least = max(least, slide.fields[spot.field].extent[0] * bool(slide.scan))
    side = np.minimum(max(least, int(1.4 * size.max())), room)
    return np.clip(start + (size - side) // 2, spot.origin, spot.origin + room - side), side


def thumbnail(slide: Slide, rgb: LazyImage, spot: Hotspot, longest: int) -> np.ndarray:
    (top, left), (height, width) = frame(slide, spot)
    return shrunk(rgb[top : top + height, left : left + width], longest)


def save_overview(result: Result, rgb: LazyImage, path: Path) -> None:
    figure = Figure((10, 9), layout="constrained")
    axes = figure.subplots()
    draw_overview(axes, result.slide, rgb, result)
    axes.set_title(
        "\n".join([f"{result.slide.name}: {result.headline}", *result.notes]), parse_math=False
    )
    write_outputs(path.parent, {path.name: to_bytes(figure, "png", 130)})
