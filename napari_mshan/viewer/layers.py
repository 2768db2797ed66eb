"""A slide and its overlays as napari layer data. Nothing here touches a viewer."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from napari_mshan.io.annotation import picture_zoom
from napari_mshan.io.cube import Modality
from napari_mshan.io.slide import Slide
from napari_mshan.review.overview import EVIDENCE_COLOURS, EVIDENCE_LIMITS, UNASSESSED_COLOURS
from napari_mshan.spectra.display import Display, contrast_limits
from napari_mshan.spectra.lazy_image import LazyImage
from napari_mshan.teaching.strokes import colour_of, hex_colour_of
from napari_mshan.viewer.pyramid import pyramid

LayerData = tuple[Any, dict[str, Any], str]

COLOUR, BANDS, DERIVED, NAMES = "Pseudo-RGB", "Bands", "Derived", "Field names"
EVIDENCE, ATTENTION, DISAGREEMENT, OUTLINES = "Evidence", "Attention", "Disagreement", "Hotspots"
POINTS, SHAPES, REGIONS = "Pinned points", "Region", "Sign-off regions"
UNASSESSED = "Unassessed"
REGION_INK = "#0038d8"
PROTOTYPES = "Prototypes"
STROKES, CLASSES, UNSURE = "Strokes", "Classes", "Unsure"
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
    UNASSESSED: (UNASSESSED_COLOURS, (0, 1)),
    DISAGREEMENT: (((0, 0.8, 1, 1), (0, 0, 0, 0), (1, 0, 0.8, 1)), (-1, 1)),
}
"""Each overlay's colours and limits. Low values are clear, so that the tissue shows through."""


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


def image_layer(display: Display, role: str, image: LazyImage, **options: Any) -> LayerData:
    levels = pyramid(image, stack=role == BANDS)
    options |= {"rgb": role == COLOUR, "multiscale": isinstance(levels, list)}
    data = placed(display, role, 3 if role == BANDS else 2, **options)
    data["metadata"]["image"] = image
    return levels, data, "image"


def slide_layers(slide: Slide) -> list[LayerData]:
    """The last is marked so: a slide becomes current once it has all of its layers."""
    display, _ = Display(slide), slide.fingerprint  # read now, while off the GUI thread
    name = "Features" if slide.modality is Modality.FEATURES else "Scan" if slide.scan else COLOUR
    stack = [image_layer(display, COLOUR, display.rgb(), name=name, contrast_limits=(0, 255))]
    if not slide.scan:
        limits = display.limits(display.default_rgb[1])
        stack.append(
            image_layer(display, BANDS, display.bands, visible=False, contrast_limits=limits)
        )
        stack.append(_names_layer(display))
    stack[-1][1]["metadata"]["last"] = True
    return stack


def _names_layer(display: Display) -> LayerData:
    fields = display.slide.fields
    options = placed(
        display,
        NAMES,
        size=0,
        border_width=0,
        face_color="transparent",
        features={"name": [field.name for field in fields]},
        text={"string": "{name}", "anchor": "upper_left", "size": 8, "color": "#e8a33d"},
        visible=len(fields) <= 100,
    )
    return np.array([field.origin for field in fields]) - 0.5, options, "points"


def picture_layer(display: Display, name: str, picture: np.ndarray, **options: Any) -> LayerData:
    limits = contrast_limits(picture[::4, ::4])
    return picture, placed(display, DERIVED, name=name, contrast_limits=limits, **options), "image"


def abundance_layer(display: Display, name: str, picture: np.ndarray, colour: str) -> LayerData:
    """Several add up, as channels of fluorescence do."""
    colormap = {"colors": ["black", colour], "name": f"mshan {colour}"}
    return picture_layer(display, name, picture, colormap=colormap, blending="additive")


def prototype_layer(display: Display, boxes: np.ndarray, numbers: np.ndarray) -> LayerData:
    """Each tile's box, as top, left, height and width, in its prototype's colour."""
    zoom = picture_zoom(display.slide)
    labels = np.zeros([-(-side // zoom) for side in display.slide.shape], np.uint8)
    edges = np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]) // zoom
    for (top, left, bottom, right), number in zip(
        edges.tolist(), numbers.clip(0, 255), strict=True
    ):
        labels[top : max(bottom, top + 1), left : max(right, left + 1)] = number
    return labels_layer(display, PROTOTYPES, labels)


def overlay_layer(display: Display, role: str, image: LazyImage) -> LayerData:
    colours, limits = STYLES[role]
    return image_layer(
        display,
        role,
        image,
        colormap={"colors": colours, "name": f"mshan {role.lower()}"},
        contrast_limits=limits,
        opacity=0.6,
        visible=role in (EVIDENCE, UNASSESSED),
    )


def outline_layer(display: Display, rings: Iterable[np.ndarray]) -> LayerData:
    """Rings count from a pixel's corner, and napari from its centre. Vectors draw fast."""
    segments = [np.stack([ring[:-1] - 0.5, np.diff(ring, axis=0)], axis=1) for ring in rings]
    options = placed(
        display,
        OUTLINES,
        edge_color="#b00020",
        edge_width=_line(display) / 2,
        vector_style="line",
        opacity=1,
    )
    return np.concatenate([np.zeros((0, 2, 2)), *segments]), options, "vectors"


def drawing_layer(display: Display, role: str) -> LayerData:
    if role == POINTS:
        return None, placed(display, role, ndim=2, size=8, face_color=hex_colour_of(1)), "points"
    options = placed(
        display,
        role,
        ndim=2,
        face_color="transparent",
        edge_color=hex_colour_of(1),
        edge_width=_line(display),
    )
    if role == REGIONS:
        text = {"string": "{size}", "size": 9, "color": REGION_INK, "anchor": "upper_left"}
        options |= {"edge_color": REGION_INK, "opacity": 1, "text": text}
        options |= {"features": {"size": np.array([], object)}, "feature_defaults": {"size": ""}}
    return None, options, "shapes"


def labels_layer(display: Display, role: str, labels: np.ndarray) -> LayerData:
    """Strokes, classes or prototypes, in the classes' colours."""
    colours = {label: (*np.divide(colour_of(label), 255), 1) for label in range(1, 256)}
    colormap: dict[Any, Any] = {None: "transparent", 0: "transparent", **colours}
    options = _reduced(display, role, colormap=colormap, opacity=1 if role == STROKES else 0.4)
    return labels, options, "labels"


def unsure_layer(display: Display, uncertainty: np.ndarray) -> LayerData:
    colormap = {"colors": ((1, 1, 1, 0), (1, 1, 1, 0), (1, 1, 1, 1)), "name": "mshan unsure"}
    options = _reduced(display, UNSURE, colormap=colormap, contrast_limits=(0, 255), opacity=0.8)
    return uncertainty, options, "image"


def _reduced(display: Display, role: str, **options: Any) -> dict[str, Any]:
    """For a picture with one value for each square of `picture_zoom` pixels."""
    zoom = picture_zoom(display.slide)
    shift = (zoom - 1) / 2 * (display.slide.pixel_size or 1)
    affine = [[zoom, 0, shift], [0, zoom, shift], [0, 0, 1]]
    return placed(display, role, affine=np.array(affine, float), **options)


def _line(display: Display) -> float:
    """The width of a drawn line, in pixels."""
    return display.slide.fields[0].extent[0] / 19 if display.slide.scan else 3
