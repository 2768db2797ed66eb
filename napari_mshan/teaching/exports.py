"""A map's files for other programs, and strokes as outlines for training."""

import io
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from napari_mshan.io.annotation import Plane
from napari_mshan.io.geojson import traced
from napari_mshan.io.outputs import slide_folder, write_outputs
from napari_mshan.io.slide import Slide
from napari_mshan.io.tables import table_bytes
from napari_mshan.teaching.strokes import colour_of

if TYPE_CHECKING:
    from napari_mshan.teaching.label_map import LabelMap


def export_map(out: Path, label_map: LabelMap) -> Path:
    """Write into a folder of the slide's own under `out`, and return it."""
    folder, unit = slide_folder(label_map.slide), "um2" if label_map.slide.pixel_size else "pixels"
    contents = {
        "labels.png": _picture(label_map.picture()),
        "classes.geojson": outlines(label_map.slide, label_map.planes(), label_map.classes),
        "classes.csv": table_bytes(("label", "class", f"area_{unit}", "share"), label_map.table()),
    }
    write_outputs(out, {f"{folder}/{name}": content for name, content in contents.items()})
    return out / folder


def outlines(slide: Slide, planes: Iterable[Plane], classes: Mapping[int, str]) -> bytes:
    return traced(
        slide, planes, {label: (name, colour_of(label)) for label, name in classes.items()}
    )


def _picture(labels: np.ndarray) -> bytes:
    """The pixels are the labels. A palette shows them in their colours."""
    picture, content = Image.fromarray(labels), io.BytesIO()
    if labels.dtype == np.uint8:
        picture.putpalette([0, 0, 0, *(level for n in range(1, 256) for level in colour_of(n))])
    picture.save(content, "PNG", compress_level=3)
    return content.getvalue()
