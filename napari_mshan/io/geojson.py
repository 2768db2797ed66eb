"""Outlines as QuPath reads and writes them: (x, y) pixels, from the slide's `crop`."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely
from contourpy import FillType, contour_generator

from napari_mshan.errors import InputError, naming_errors
from napari_mshan.io.annotation import Plane
from napari_mshan.io.slide import Slide

FINGERPRINT, ORIGIN = "field fingerprint", "field origin"
"""In a feature's metadata. They let an outline follow its field to another place in the mosaic."""
Colour = Sequence[int]


class Drawn(NamedTuple):
    geometry: shapely.Geometry
    name: str
    """Its class, or ''."""


def read_geojson(path: Path, slide: Slide) -> tuple[list[Drawn], bool]:
    """The areas, and whether the file lets them count as all the disease there is."""
    with naming_errors(path):
        content = path.read_bytes()
    corners = [(0, 0)] if slide.scan else [field.origin for field in slide.fields]
    origins = dict(zip(slide.fingerprints, corners, strict=True))
    try:
        document = json.loads(content)
        document = {"features": document} if isinstance(document, list) else document
        drawn = [_drawn(item, origins, slide.crop) for item in document.get("features", [document])]
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (
        ArithmeticError,
        AttributeError,
        LookupError,
        RecursionError,
        TypeError,
        ValueError,
        shapely.errors.ShapelyError,
    ) as error:
        raise InputError(f"{path}: not GeoJSON, or a damaged file") from error
    return drawn, document.get("complete") is not False


def _drawn(
    item: dict[str, Any], origins: Mapping[str, tuple[int, int]], crop: tuple[int, int]
) -> Drawn:
    shape = shapely.geometry.shape(item.get("geometry", item))
    properties = item.get("properties") or {}
    if not np.isfinite(shapely.get_coordinates(shape)).all():
        raise ValueError("a coordinate is not finite")
    if shapely.get_dimensions(shape) < 2:
        raise InputError(f"a {shape.geom_type} encloses no tissue; remove it, or draw an area")
    shape = shapely.make_valid(shape, method="structure", keep_collapsed=False)
    classification, metadata = properties.get("classification"), properties.get("metadata") or {}
    shift = np.array(crop[::-1])
    if FINGERPRINT in metadata:
        if metadata[FINGERPRINT] not in origins:
            raise InputError("an outline was drawn on a field that this slide does not have")
        shift = np.subtract(origins[metadata[FINGERPRINT]][::-1], json.loads(metadata[ORIGIN]))
    shape = shapely.transform(shape, lambda points: points + shift)
    if isinstance(classification, dict):  # QuPath lists the parts of a derived class
        classification = classification.get("name") or ": ".join(classification.get("names", []))
    return Drawn(shape, str(classification or "").strip())


def feature(
    slide: Slide,
    shape: shapely.Geometry,
    name: str,
    colour: Colour,
    fingerprint: str,
    origin: tuple[int, int],
) -> dict[str, Any]:
    """`origin` is that of the field, or (0, 0) for a scan."""
    shape = shapely.transform(shape, lambda points: points - slide.crop[::-1])
    properties = {
        "objectType": "annotation",
        "classification": {"name": name, "color": list(colour)},
        "metadata": {
            FINGERPRINT: fingerprint,
            ORIGIN: json.dumps(np.subtract(origin, slide.crop).tolist()[::-1]),
        },
    }
    geometry = shapely.geometry.mapping(shape)
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def collection(features: Iterable[dict[str, Any]]) -> bytes:
    """It is marked as incomplete, so that training takes nothing outside it for normal."""
    content = {"type": "FeatureCollection", "complete": False, "features": list(features)}
    return json.dumps(content).encode()


def traced(
    slide: Slide, planes: Iterable[Plane], classes: Mapping[int, tuple[str, Colour]]
) -> bytes:
    """One feature for each class in each plane."""
    return collection(
        feature(slide, _outline(plane, value), *classes[value], plane.fingerprint, plane.origin)
        for plane in planes
        for value in classes
        if (plane.labels == value).any()
    )


def regions_by_field(
    slide: Slide, polygons: Iterable[np.ndarray], name: str, colour: Colour
) -> bytes:
    """From each polygon's (y, x) corners, counted from the first pixel's centre as in napari."""
    return collection(field_features(slide, map(from_napari, polygons), name, colour))


def from_napari(corners: np.ndarray) -> shapely.Polygon:
    return shapely.Polygon(corners[:, ::-1] + 0.5)


def field_features(
    slide: Slide, polygons: Iterable[shapely.Polygon], name: str, colour: Colour
) -> list[dict[str, Any]]:
    """One feature for what the polygons cover of each field."""
    shapes = np.array(list(polygons), object)
    whole = shapely.union_all(shapely.make_valid(shapes, method="structure", keep_collapsed=False))
    places = [((0, 0), slide.shape)] if slide.scan else [(f.origin, f.extent) for f in slide.fields]
    features = []
    for key, ((top, left), (height, width)) in zip(slide.fingerprints, places, strict=True):
        part = (whole & shapely.box(left, top, left + width, top + height)).buffer(0)
        features += [feature(slide, part, name, colour, key, (top, left))] if part.area else []
    return features


def _outline(plane: Plane, value: int) -> shapely.MultiPolygon:
    mask = np.pad(plane.labels == value, 1)
    contours: Any = contour_generator(z=mask, fill_type=FillType.ChunkCombinedOffsetOffset)
    (points,), (rings,), (polygons,) = contours.filled(0.5, 2)
    points = (points - 0.5) * plane.zoom + plane.origin[::-1]
    offsets = (rings.astype(int), polygons.astype(int))
    parts = shapely.from_ragged_array(shapely.GeometryType.POLYGON, points, offsets)
    return shapely.multipolygons(shapely.simplify(parts, 0, preserve_topology=False))
