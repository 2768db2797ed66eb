"""A slide and its overlays as napari layer data. Nothing here touches a viewer."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from napari_mshan.io.slide import Slide
from napari_mshan.review.overview import EVIDENCE_COLOURS, EVIDENCE_LIMITS
from napari_mshan.spectra.display import Display, contrast_limits, mosaic

LayerData = tuple[Any, dict[str, Any], str]

COLOUR, BANDS, DERIVED, NAMES = "Pseudo-RGB", "Bands", "Derived", "Field names"
EVIDENCE, ATTENTION, DISAGREEMENT, OUTLINES = "Evidence", "Attention", "Disagreement", "Hotspots"
POINTS, SHAPES, REGIONS = "Pinned points", "Region", "Sign-off regions"
PICTURES, OVERLAYS = (COLOUR, BANDS, DERIVED), (EVIDENCE, ATTENTION, DISAGREEMENT)
STYLES = {
    EVIDENCE: (EVIDENCE_COLOURS, EVIDENCE_LIMITS),
    ATTENTION: (
        (
            (0.27, 0, 0.33, 0),
            (0.23, 0.32, 0.55, 0.5),
            (0.13, 0.57, 0.55, 0.8),
            (0.37, 0.79, 0.38, 0.9),
            (0.99, 0.91, 0.14, 1),
        ),
        (0, 1),
    ),
    DISAGREEMENT: (((0, 0.8, 1, 1), (0, 0, 0, 0), (1, 0, 0.8, 1)), (-1, 1)),
}
"""Each overlay's colours and limits. Low values are clear, so that the tissue shows through."""


class BandStack:
    """(band, y, x) over the whole mosaic. Indexing reads only the bands asked for."""

    ndim, dtype = 3, np.dtype(np.float32)

    def __init__(self, display: Display) -> None:
        self.display = display
        self.shape = (display.count, *display.slide.shape)
        self.size = int(np.prod(self.shape))
        self._last: tuple[int, np.ndarray] | None = None

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> np.ndarray:
        parts = index if isinstance(index, tuple) else (index,)
        bands, *rest = (slice(None), *parts) if parts[0] is ... else parts
        chosen = np.arange(len(self))[bands]
        planes = [self._band(int(band))[tuple(rest)] for band in chosen.ravel()]
        if len(planes) == 1:
            return planes[0][None] if chosen.ndim else planes[0]
        return np.stack(planes)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def _band(self, band: int) -> np.ndarray:
        last = self._last
        if last is None or last[0] != band:
            last = self._last = band, self.display.band(band)
        return last[1]


def placed(display: Display, role: str, dimensions: int = 2, **options: Any) -> dict[str, Any]:
    """Layer options that tie a layer to its slide, at the slide's scale."""
    tag = {"display": display, "role": role}
    return {
        "name": role,
        "metadata": tag,
        **scaled(display.slide.pixel_size, dimensions),
        **options,
    }


def scaled(pixel_size: float | None, dimensions: int) -> dict[str, tuple]:
    unit, size = ("µm", pixel_size) if pixel_size else ("pixel", 1.0)
    return {"scale": (1.0, size, size)[-dimensions:], "units": ("pixel", unit, unit)[-dimensions:]}


def slide_layers(slide: Slide) -> list[LayerData]:
    display, _ = Display(slide), slide.fingerprint  # read now, while off the GUI thread
    limits = display.limits(display.default_rgb[1])
    names = {"string": "{name}", "anchor": "upper_left", "size": 8, "color": "#e8a33d"}
    return [
        (display.rgb(), placed(display, COLOUR, rgb=True, contrast_limits=(0, 255)), "image"),
        (
            BandStack(display),
            placed(display, BANDS, 3, rgb=False, visible=False, contrast_limits=limits),
            "image",
        ),
        (
            np.array([field.origin for field in slide.fields]) - 0.5,
            placed(
                display,
                NAMES,
                size=0,
                border_width=0,
                face_color="transparent",
                features={"name": [f.name for f in slide.fields]},
                text=names,
                visible=len(slide.fields) <= 100,
            ),
            "points",
        ),
    ]


def picture_layer(
    display: Display, name: str, picture: np.ndarray, limits: tuple[float, float] | None = None
) -> LayerData:
    limits = limits or contrast_limits(picture[::4, ::4])
    return picture, placed(display, DERIVED, name=name, contrast_limits=limits), "image"


def overlay_layer(display: Display, role: str, maps: Iterable[np.ndarray]) -> LayerData:
    colours, limits = STYLES[role]
    colormap = {"colors": colours, "name": f"mshan {role.lower()}"}
    options = placed(
        display,
        role,
        colormap=colormap,
        contrast_limits=limits,
        opacity=0.6,
        visible=role == EVIDENCE,
    )
    return mosaic(display.slide, maps), options, "image"


def outline_layer(display: Display, rings: Iterable[np.ndarray]) -> LayerData:
    """Rings count from a pixel's corner, and napari from its centre. Vectors draw fast."""
    segments = [np.stack([ring[:-1] - 0.5, np.diff(ring, axis=0)], axis=1) for ring in rings]
    options = placed(
        display, OUTLINES, edge_color="#b00020", edge_width=1.5, vector_style="line", opacity=1
    )
    return np.concatenate([np.zeros((0, 2, 2)), *segments]), options, "vectors"


def drawing_layer(display: Display, role: str) -> LayerData:
    if role == POINTS:
        return None, placed(display, role, ndim=2, size=8, face_color="cyan"), "points"
    colour = "lime" if role == REGIONS else "cyan"
    return (
        None,
        placed(display, role, ndim=2, face_color="transparent", edge_color=colour, edge_width=3),
        "shapes",
    )
