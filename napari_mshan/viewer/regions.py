"""What the user has drawn, as points and masks in the mosaic's pixels."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from napari.layers import Labels, Layer, Points, Shapes
from scipy import ndimage
from skimage.draw import polygon2mask

from napari_mshan.io.annotation import AREAS, shape_outline
from napari_mshan.viewer import layers
from napari_mshan.viewer.layer_manager import LayerManager

MOST = 8


class Region(NamedTuple):
    name: str
    mask: Callable[[], np.ndarray]
    """Made off the GUI thread, from a copy of the drawing."""


def drawings(layer_manager: LayerManager) -> list[Layer]:
    kinds = (Points, Shapes, Labels)
    return [
        candidate
        for candidate in layer_manager.viewer.layers
        if isinstance(candidate, kinds)
        and candidate.metadata.get("role") not in (layers.NAMES, layers.CLASSES)
    ]


def pinned_points(layer_manager: LayerManager) -> list[np.ndarray]:
    """The latest few."""
    point_layers = (layer for layer in drawings(layer_manager) if isinstance(layer, Points))
    return [
        layer_manager.to_mosaic(layer.data_to_world(point))
        for layer in point_layers
        for point in layer.data[-MOST:]
    ][-MOST:]


def drawn_regions(layer_manager: LayerManager, shape: tuple[int, int]) -> list[Region]:
    regions = []
    for layer in drawings(layer_manager):
        if isinstance(layer, Shapes):
            for number, (kind, points) in enumerate(
                zip(layer.shape_type, layer.data, strict=True), 1
            ):
                if kind in AREAS:
                    corners = layer_manager.to_mosaic(
                        [layer.data_to_world(point) for point in points]
                    )
                    outline = shape_outline(kind, corners)
                    regions.append(
                        Region(f"{layer.name} {number}", partial(polygon2mask, shape, outline))
                    )
        elif isinstance(layer, Labels) and not layer.multiscale:
            # A layer made over the band stack has a plane for each band: take the one in view.
            place = np.round(layer.world_to_data(layer_manager.viewer.dims.point)).astype(int)[:-2]
            plane = np.array(
                layer.data[tuple(np.clip(place, 0, np.array(layer.data.shape[:-2], int) - 1))]
            )
            origin, *units = (
                layer_manager.to_mosaic(layer.data_to_world((*place, *p)))
                for p in ((0, 0), (1, 0), (0, 1))
            )
            inverse = np.linalg.inv(np.transpose(np.subtract(units, origin)))
            for label in np.unique(plane[plane > 0])[:MOST].tolist():
                regions.append(
                    Region(
                        f"{layer.name} {label}",
                        partial(_painted, plane, label, inverse, origin, shape),
                    )
                )
    return regions[-MOST:]


def _painted(
    plane: np.ndarray, label: int, inverse: np.ndarray, origin: np.ndarray, shape: tuple[int, int]
) -> np.ndarray:
    return ndimage.affine_transform(
        plane == label, inverse, -inverse @ origin, shape, order=0, mode="grid-constant"
    )
