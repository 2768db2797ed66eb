"""The pictures and plots in a slide's report."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.text import Text

from napari_mshan.diagnosis.lesions import Lesions
from napari_mshan.evaluation import plots
from napari_mshan.review.draft import Region, encloses, region_outline
from napari_mshan.review.overview import draw_overview, frame, scale_bar, thumbnail
from napari_mshan.review.pages import ROOM, Pages
from napari_mshan.spectra.display import Display
from napari_mshan.spectra.measuring import SpectrumReader

if TYPE_CHECKING:
    from napari_mshan.diagnosis.result import Result

PICTURED, LISTED, ACROSS = 10, 100, 5
"""How many hotspots."""
RED, BLUE = "#d00000", "#0038d8"


def overview(
    pages: Pages,
    display: Display,
    result: Result | None,
    lesions: Lesions | None,
    regions: Sequence[Region],
) -> None:
    slide = display.slide
    pages.heading("The slide", 330)
    (axes,) = pages.panels(1, 1, min(310, 20 + 0.8 * ROOM * np.divide(*slide.shape)), (18, 50))
    draw_overview(axes, slide, display.rgb(), result)
    axes.autoscale(False)
    axes.set_anchor("S")
    for number, spot in list(lesions.counted.items())[:LISTED] if lesions else []:
        axes.plot(*spot.outline[0].T[::-1], color=RED, linewidth=0.5)
        if number <= 2 * PICTURED:
            _label(axes, str(number), spot.outline[0], RED)
    for number, region in enumerate(regions, 1):
        points = region_outline(region) + 0.5
        points = np.vstack([points, points[: int(encloses(region))]])
        axes.plot(*points.T[::-1], color=BLUE, linewidth=1)
        _label(axes, f"R{number}", points, BLUE)


def hotspots(pages: Pages, display: Display, lesions: Lesions) -> None:
    slide, rgb, counted = display.slide, display.rgb(), list(lesions.counted.items())
    if not lesions.spots:
        return
    side = ROOM / ACROSS - 8
    pages.heading(f"The model's hotspots, outlined at {lesions.threshold}%", side + 44)
    panels = pages.panels(len(counted[:PICTURED]), ACROSS, side, (44, 8))
    for axes, (number, spot) in zip(panels, counted, strict=False):
        corner, (height, width) = frame(slide, spot)
        axes.imshow(thumbnail(slide, rgb, spot, 400), extent=(0, width, height, 0))
        axes.autoscale(False)
        for ring in spot.outline:
            axes.plot(*(ring - corner).T[::-1], color=RED, linewidth=0.7)
        scale_bar(axes, width, slide.pixel_size)
        axes.set(xticks=[], yticks=[])
        lines = lesions.describe(number - 1)
        lines[0] = lines[0][:24] + "…" * (len(lines[0]) > 24)
        axes.set_xlabel("\n".join(lines), size=7, labelpad=2)
    pages.text(
        "\n".join("; ".join(lesions.describe(n - 1)) for n, _ in counted[PICTURED:LISTED]), 8
    )
    if more := len(counted[LISTED:]):
        pages.text(f"{more:,} weaker hotspots are counted above, and not listed.", 8)
    if rejected := [str(n) for n, verdict in enumerate(lesions.accepted, 1) if verdict is False]:
        pages.text(f"Rejected by the reviewer, and not counted: hotspot {', '.join(rejected)}.")


def spectra(pages: Pages, display: Display, result: Result | None, lesions: Lesions | None) -> None:
    pages.heading("Spectra", 135)
    left, right = pages.panels(2, 2, 95, (36, 8), indent=40)
    reader = SpectrumReader(display)
    scale = reader.scales[0]
    sample = np.ma.masked_invalid(reader.sample(scale))
    curves = [plots.Curve("whole slide", reader.axis, sample.mean(axis=1), sample.std(axis=1))]
    if lesions and result and result.band_attention is not None:
        if measured := reader.over(lesions.mask(), scale):
            curves.append(plots.Curve("hotspots", reader.axis, measured.mean, measured.sd))
        plots.band_attention(right, result.model.card.acquisition.bands, result.band_attention)
        right.set(
            yticks=[], ylabel="Weight in the answer" + "\n(mostly shape)" * result.rests_on_shape
        )
    else:
        right.set_axis_off()
    plots.spectra(left, curves, scale.capitalize())
    left.set(
        xlabel="Band" if display.wavelengths is None else "Wavelength (nm)",
        ylim=reader.limits(scale),
    )
    for axes in (left, right):
        axes.tick_params(labelsize=7)
        for text in axes.findobj(Text):
            text.set_fontsize(7)


def _label(axes: Axes, text: str, points: np.ndarray, colour: str) -> None:
    """Beside the rightmost of some (y, x) points."""
    box = {"color": colour, "pad": 0.8}
    place = points[points[:, 1].argmax(), ::-1].tolist()
    axes.annotate(text, place, (2, 0), textcoords="offset points", color="white", size=6, bbox=box)
