"""A feature bag: another program's features for each tile of a scan, in an HDF5 file."""

import hashlib
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, overload

import numpy as np

from napari_mshan.errors import InputError, decoding, naming_errors
from napari_mshan.io.cube import MAX_BANDS, Cube
from napari_mshan.io.hdf5 import local_datasets
from napari_mshan.io.tiles import MAX_TILES

BAG_SUFFIXES = (".h5", ".hdf5")
FEATURES = ("features", "feats")
"""As CLAM and TRIDENT name them, and as STAMP does."""
BLOCK_TILES, SAMPLED_TILES = 4096, 256
OVERVIEW_CELLS, LARGEST_COORDINATE = 16_000_000, 10_000_000


def is_bag(path: Path) -> bool:
    if path.suffix.lower() in BAG_SUFFIXES:
        import h5py

        with suppress(OSError), h5py.File(path, "r") as file:
            return "coords" in file and any(name in file for name in FEATURES)
    return False


def is_meant_as_bag(path: Path) -> bool:
    """Half of a bag gets a message about the other half, and not one about cubes."""
    import h5py

    with decoding(path, "HDF5"), h5py.File(path, "r") as file:
        datasets = local_datasets(file)
        named = datasets.keys() & {"coords", *FEATURES}
        return is_bag(path) or bool(named and all(datasets[name].ndim < 3 for name in named))


@dataclass(frozen=True, eq=False)
class FeatureBag:
    """It stands in for the scan that it was made from. Places and sizes are (y, x) pixels."""

    path: Path
    dataset: str
    width: int
    """The number of features."""
    corners: np.ndarray
    """(tile, 2)."""
    span: int
    """The side of a tile."""
    pixel_size: float | None
    tile_size: float | None
    """Micrometres, where the file states them."""
    encoder: str
    """Its name, where the file states it."""

    @classmethod
    def open(cls, path: Path, pixel_size: float | None = None) -> FeatureBag:
        import h5py

        with decoding(path, "HDF5"), h5py.File(path, "r") as file:
            datasets = local_datasets(file)
            name = _check_layout(path, datasets)
            features, coords = datasets[name], datasets["coords"]
            stated = {**file.attrs, **coords.attrs, **features.attrs}
            corners, width = coords[()][:, ::-1].astype(float), features.shape[1]
            tile_size, span = None, _size(stated, "patch_size_level0")
            if _text(stated, "unit") == "um" or "tile_size_um" in stated:
                tile_size, pixel_size = _size(stated, "tile_size_um", "tile_size"), pixel_size or 1
                corners, span = corners / pixel_size, tile_size and tile_size / pixel_size
        if not (np.abs(corners) < LARGEST_COORDINATE).all():
            raise InputError(f"{path}: its coords must be numbers below {LARGEST_COORDINATE:,}")
        corners = (corners - corners.min(axis=0).clip(max=0)).round().astype(np.int64)
        side, encoder = round(span or _spacing(corners)), _text(stated, "encoder", "extractor")
        return cls(
            path.absolute(), name, width, corners, max(1, side), pixel_size, tile_size, encoder
        )

    @cached_property
    def shape(self) -> tuple[int, int]:
        height, width = (self.corners.max(axis=0) + self.span).tolist()
        return height, width

    def read(self, rows: range | np.ndarray) -> np.ndarray:
        """(tile, feature) float32, for rising row numbers."""
        import h5py

        index = np.s_[rows.start : rows.stop : rows.step] if isinstance(rows, range) else rows
        with naming_errors(self.path), decoding(self.path, "HDF5"), h5py.File(self.path) as file:
            dataset = local_datasets(file)[self.dataset]
            if dataset.shape != (len(self.corners), self.width):
                raise InputError(f"{self.path}: it has changed since it was opened; open it again")
            with np.errstate(over="ignore"):
                values = dataset[index].astype(np.float32)
        if not (finite := np.isfinite(values).all(axis=1)).all():
            row = rows[int(finite.argmin())]
            raise InputError(f"{self.path}: row {row} of its features holds NaN or infinity")
        return values

    @cached_property
    def _sample(self) -> np.ndarray:
        """Some tiles' features, by their places: rows in another order give the same ones."""
        rows = np.lexsort(self.corners.T)[:: -(-len(self.corners) // SAMPLED_TILES)]
        return self.read(np.sort(rows))[rows.argsort().argsort()]

    @cached_property
    def fingerprint(self) -> str:
        """It survives saving in half precision."""
        halves = self._sample.clip(-6e4, 6e4).astype(np.float16)
        return hashlib.blake2b(halves.tobytes(), digest_size=8).hexdigest()

    @property
    def overview_step(self) -> int:
        return max(self.span // 4, math.ceil(math.sqrt(math.prod(self.shape) / OVERVIEW_CELLS)))

    def painted(self, values: np.ndarray, fill: float) -> np.ndarray:
        """A value for each tile, laid out as the overview is. Where tiles overlap, the highest."""
        step = self.overview_step
        canvas = np.full([-(-side // step) for side in self.shape], -np.inf, np.float32)
        first = np.minimum((self.corners + step // 2) // step, np.subtract(canvas.shape, 1))
        last = np.maximum(first, (self.corners + self.span + step // 2) // step - 1)
        for offset in np.ndindex(*(last - first).max(axis=0) + 1):
            np.maximum.at(canvas, tuple(np.minimum(first + offset, last).T), values)
        return np.where(np.isneginf(canvas), np.float32(fill), canvas)

    @cached_property
    def overview(self) -> np.ndarray:
        """(y, x, 3) uint8: the features' first principal components, as cool and pale colours."""
        centred = self._sample - self._sample.mean(axis=0)
        directions = np.resize(np.linalg.svd(centred, full_matrices=False).Vh[:3], (3, self.width))
        scores = np.vstack([block @ directions.T for block in BagTiles.of(self).blocks()])
        scores = (scores - scores.mean(axis=0)) / (scores.std(axis=0) + 1e-12)
        mixing = np.array([[35, 35, 25], [-15, 15, 0], [-8, -8, 15]])
        colours = (150, 165, 195) + np.tanh(scores) @ mixing
        return np.dstack([self.painted(colour, 255) for colour in colours.T]).astype(np.uint8)

    def picture(self, corner: tuple[int, int], step: float, shape: tuple[int, int]) -> np.ndarray:
        """The overview, enlarged."""
        picture = self.overview
        for axis, (start, count) in enumerate(zip(corner, shape, strict=True)):
            cells = (start + (np.arange(count) + 0.5) * step) // self.overview_step
            picture = picture.take(cells.astype(int), axis, mode="clip")
        return picture


@dataclass(frozen=True, eq=False)
class BagTiles(Sequence[Cube]):
    """In the file's order. A tile is a field of one pixel, with a band for each feature."""

    scan: FeatureBag
    rows: range | np.ndarray

    @classmethod
    def of(cls, bag: FeatureBag) -> BagTiles:
        return cls(bag, range(len(bag.corners)))

    def blocks(self) -> Iterator[np.ndarray]:
        """The features, (tile, feature), a few thousand tiles at a time."""
        for start in range(0, len(self), BLOCK_TILES):
            yield self.scan.read(self.rows[start : start + BLOCK_TILES])

    def where(self, kept: np.ndarray) -> BagTiles:
        return replace(self, rows=np.asarray(self.rows)[kept])

    def __len__(self) -> int:
        return len(self.rows)

    @overload
    def __getitem__(self, index: int) -> Cube: ...
    @overload
    def __getitem__(self, index: slice) -> BagTiles: ...
    def __getitem__(self, index: int | slice) -> Cube | BagTiles:
        if isinstance(index, slice):
            return replace(self, rows=self.rows[index])
        bag, row = self.scan, self.rows[index]
        top, left = bag.corners[row].tolist()
        return Cube(
            files=(bag.path,),
            name=f"y{top} x{left}",
            shape=(bag.width, 1, 1),
            dtype=np.dtype(np.float32),
            read=lambda: bag.read(range(row, row + 1)).reshape(-1, 1, 1),
            scale=1,
            pixel_size=bag.tile_size,
            origin=(top, left),
            zoom=bag.span,
            encoder=bag.encoder,
        )


def _check_layout(path: Path, datasets: Mapping[str, Any]) -> str:
    """The name of the features."""
    name = next((name for name in FEATURES if name in datasets), FEATURES[0])
    if missing := [repr(key) for key in (name, "coords") if key not in datasets]:
        raise InputError(
            f"{path}: it has no {' and no '.join(missing)}. A feature bag holds 'features' (tile, "
            "feature) and 'coords' (tile, 2)"
        )
    features, coords = datasets[name], datasets["coords"]
    if not {features.dtype.kind, coords.dtype.kind} <= set("iuf"):
        raise InputError(f"{path}: its {name} and coords must be real numbers")
    if features.ndim != 2 or coords.shape != (len(features), 2):
        raise InputError(
            f"{path}: its {name} are {features.shape} and its coords {coords.shape}; they must be "
            "(tile, feature) and (tile, 2)"
        )
    if not (0 < len(features) <= MAX_TILES and 0 < features.shape[1] <= MAX_BANDS):
        raise InputError(
            f"{path}: it has {len(features):,} tiles of {features.shape[1]:,} features, and a bag "
            f"has 1 to {MAX_TILES:,} tiles of up to {MAX_BANDS:,}"
        )
    return name


def _text(attributes: Mapping[str, Any], *names: str) -> str:
    value = next((attributes[name] for name in names if name in attributes), "")
    return value.decode() if isinstance(value, bytes) else str(value)


def _size(attributes: Mapping[str, Any], *names: str) -> float | None:
    sizes = (float(np.ravel(attributes[name])[0]) for name in names if name in attributes)
    return next((size for size in sizes if 0 < size < LARGEST_COORDINATE), None)


def _spacing(corners: np.ndarray) -> float:
    """How far apart neighbouring tiles lie, which CLAM does not state."""
    from scipy.spatial import KDTree

    places = np.unique(corners, axis=0)
    if len(places) == 1:
        return 256
    return float(np.quantile(KDTree(places).query(places, [2], p=np.inf)[0], 0.25, method="lower"))
