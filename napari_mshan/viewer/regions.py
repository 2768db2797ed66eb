"""What the user has drawn, as masks in the mosaic's pixels, with their names and colours."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
from matplotlib.colors import to_hex
from napari.layers import Labels, Layer, Points, Shapes
from scipy import ndimage
from skimage.draw import polygon2mask

from napari_mshan.analyses.region_spectra import RegionSpectrum
from napari_mshan.io.annotation import AREAS, shape_outline
from napari_mshan.spectra.measuring import Scale, SpectrumReader
from napari_mshan.viewer import layers
from napari_mshan.viewer.layer_manager import LayerManager

Patch = tuple[tuple[int, int], np.ndarray]
"""A corner in the mosaic, and a mask from there."""


class Region(NamedTuple):
    name: str
    colour: str
    patch: Callable[[], Patch]
    """Made off the GUI thread, from a copy of the drawing."""

    def measure(self, reader: SpectrumReader, scale: Scale | None) -> RegionSpectrum | None:
        corner, mask = self.patch()
        measured = reader.over(mask, scale, corner)
        return measured and RegionSpectrum(self.name, self.colour, reader.axis, measured)

    def paint(self, canvas: np.ndarray) -> None:
        (top, left), mask = self.patch()
        window = canvas[top:, left:][: mask.shape[0], : mask.shape[1]]
        window |= mask[: window.shape[0], : window.shape[1]]


def drawings(layer_manager: LayerManager) -> list[Layer]:
    computed = (layers.NAMES, layers.CLASSES, layers.PROTOTYPES)
    return [
        layer
        for layer in layer_manager.viewer.layers
        if isinstance(layer, Points | Shapes | Labels)
        and layer.metadata.get("role") not in computed
    ]


def drawn_regions(
    layer_manager: LayerManager, shape: tuple[int, int], classes: Mapping[int, str]
) -> list[Region]:
    """Points, shapes and labels, in the order of their layers. `classes` names the strokes."""
    regions: list[Region] = []
    for layer in drawings(layer_manager):
        if isinstance(layer, Points):
            regions += _points(layer_manager, layer, shape)
        elif isinstance(layer, Shapes):
            regions += _shapes(layer_manager, layer, shape)
        elif not layer.multiscale:
            names = classes if layer.metadata.get("role") == layers.STROKES else {}
            regions += _labels(layer_manager, layer, shape, names)
    return regions


def _points(manager: LayerManager, layer: Points, shape: tuple[int, int]) -> Iterator[Region]:
    for point, colour in zip(layer.data, layer.face_color, strict=False):
        y, x = manager.to_mosaic(layer.data_to_world(point)).round().astype(int).tolist()
        if 0 <= y < shape[0] and 0 <= x < shape[1]:
            yield Region(f"({x}, {y})", to_hex(colour), partial(_pixel, y, x))


def _shapes(manager: LayerManager, layer: Shapes, shape: tuple[int, int]) -> Iterator[Region]:
    """A shape goes by its edge's colour, unless only its face has one."""
    drawn = zip(layer.shape_type, layer.data, layer.edge_color, layer.face_color, strict=False)
    for number, (kind, points, edge, face) in enumerate(drawn, 1):
        if kind in AREAS:
            corners = manager.to_mosaic([layer.data_to_world(point) for point in points])
            colour = face if face[3] and np.ptp(face[:3]) and not np.ptp(edge[:3]) else edge
            patch = partial(_polygon, shape_outline(kind, corners), shape)
            yield Region(f"{layer.name} {number}", to_hex(colour), patch)


def _labels(
    manager: LayerManager, layer: Labels, shape: tuple[int, int], names: Mapping[int, str]
) -> Iterator[Region]:
    # A layer made over the band stack has a plane for each band: take the one in view.
    place = np.round(layer.world_to_data(manager.viewer.dims.point)).astype(int)[:-2]
    plane = np.array(layer.data[tuple(np.clip(place, 0, np.array(layer.data.shape[:-2], int) - 1))])
    origin, *units = (
        manager.to_mosaic(layer.data_to_world((*place, *p))) for p in ((0, 0), (1, 0), (0, 1))
    )
    matrix = np.transpose(np.subtract(units, origin))
    for label in np.unique(plane[plane > 0]).tolist():
        patch = partial(_painted, plane, label, matrix, origin, shape)
        yield Region(
            names.get(label, f"{layer.name} {label}"), to_hex(layer.get_color(label)), patch
        )


def _pixel(y: int, x: int) -> Patch:
    return (y, x), np.ones((1, 1), bool)


def _bounds(points: np.ndarray, shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """The corner and the size of a box around points, within the mosaic."""
    start, stop = np.clip([points.min(axis=0), points.max(axis=0) + 2], 0, shape).astype(int)
    return start, np.maximum(stop - start, 1)


def _polygon(outline: np.ndarray, shape: tuple[int, int]) -> Patch:
    corner, size = _bounds(outline, shape)
    return tuple(corner.tolist()), polygon2mask(size, outline - corner)


def _painted(
    plane: np.ndarray, label: int, matrix: np.ndarray, origin: np.ndarray, shape: tuple[int, int]
) -> Patch:
    own = plane == label
    rows, columns = (np.flatnonzero(own.any(axis=axis))[[0, -1]] + (-1, 1) for axis in (1, 0))
    corner, size = _bounds(
        np.array([(y, x) for y in rows for x in columns]) @ matrix.T + origin, shape
    )
    inverse = np.linalg.inv(matrix)
    mask = ndimage.affine_transform(
        own, inverse, inverse @ (corner - origin), tuple(size), order=0, mode="grid-constant"
    )
    return tuple(corner.tolist()), mask
