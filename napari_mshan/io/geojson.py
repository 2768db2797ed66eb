"""Writing outlines as QuPath reads them: (x, y) in a slide's pixels, from its corner."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import shapely
from contourpy import FillType, contour_generator

from napari_mshan.io.annotation import Plane

FINGERPRINT, ORIGIN = "field fingerprint", "field origin"
"""In a feature's metadata. They let an outline follow its field to another place in the mosaic."""
Colour = Sequence[int]


def feature(
    shape: shapely.Geometry, name: str, colour: Colour, metadata: Mapping[str, str]
) -> dict[str, Any]:
    properties = {
        "objectType": "annotation",
        "classification": {"name": name, "color": list(colour)},
        "metadata": metadata,
    }
    geometry = shapely.geometry.mapping(shape)
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def collection(features: Iterable[dict[str, Any]]) -> bytes:
    """It is marked as incomplete, so that training takes nothing outside it for normal."""
    content = {"type": "FeatureCollection", "complete": False, "features": list(features)}
    return json.dumps(content).encode()


def traced(planes: Iterable[Plane], classes: Mapping[int, tuple[str, Colour]]) -> bytes:
    """One feature for each class in each plane."""
    return collection(
        feature(
            _outline(plane, value),
            *classes[value],
            {FINGERPRINT: plane.fingerprint, ORIGIN: json.dumps(plane.origin[::-1])},
        )
        for plane in planes
        for value in classes
        if (plane.labels == value).any()
    )


def _outline(plane: Plane, value: int) -> shapely.MultiPolygon:
    mask = np.pad(plane.labels == value, 1)
    contours: Any = contour_generator(z=mask, fill_type=FillType.ChunkCombinedOffsetOffset)
    (points,), (rings,), (polygons,) = contours.filled(0.5, 2)
    points = (points - 0.5) * plane.zoom + plane.origin[::-1]
    offsets = (rings.astype(int), polygons.astype(int))
    parts = shapely.from_ragged_array(shapely.GeometryType.POLYGON, points, offsets)
    return shapely.multipolygons(shapely.simplify(parts, 0, preserve_topology=False))
