"""ENVI cubes: a header beside a flat data file."""

import gzip
import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from napari_mshan.errors import InputError
from napari_mshan.io.cube import MAX_BANDS, SIMULATED, Cube
from napari_mshan.io.envi_header import Header
from napari_mshan.io.read_options import ReadOptions
from napari_mshan.io.stated import as_stored
from napari_mshan.io.tiff import TIFF_SUFFIXES, open_tiff
from napari_mshan.io.unpacked import check_unpacked_size, unpacked

DATA_SUFFIXES = (".raw", ".cube", ".float", ".dat", ".img", ".bil", ".bip", ".bsq", ".bin", "")
TYPES = {1: "u1", 2: "i2", 3: "i4", 4: "f4", 5: "f8", 12: "u2", 13: "u4", 14: "i8", 15: "u8"}
STORED_AXES = {"bsq": (0, 1, 2), "bil": (1, 0, 2), "bip": (1, 2, 0)}
"""The order in which each interleave stores the axes (band, y, x)."""


class Folder:
    """One listing of a folder's files, which pairs headers with data in any letter case."""

    def __init__(self, files: Sequence[Path]) -> None:
        self._by_name: dict[str, list[Path]] = {}
        for file in files:
            self._by_name.setdefault(file.name.lower(), []).append(file)

    @classmethod
    def around(cls, path: Path) -> Folder:
        start = path.stem.lower()
        return cls(
            [p for p in path.parent.iterdir() if p.name.lower().startswith(start) and p.is_file()]
        )

    def header_of(self, data: Path) -> Path | None:
        return next(iter(self._named(data.name + ".hdr") + self._named(data.stem + ".hdr")), None)

    def data_of(self, header: Path) -> list[Path]:
        candidates = [
            file for suffix in DATA_SUFFIXES for file in self._named(header.stem + suffix)
        ]
        return [file for file in candidates if self.header_of(file) == header] or candidates

    def tiff_of(self, header: Path) -> list[Path]:
        """ENVI describes a TIFF with a header too."""
        named = (header.stem + suffix for suffix in ("", *TIFF_SUFFIXES))
        return [f for name in named for f in self._named(name) if f.suffix.lower() in TIFF_SUFFIXES]

    def _named(self, name: str) -> list[Path]:
        files = self._by_name.get(name.lower(), [])
        return [file for file in files if file.stem == Path(name).stem] or files


def open_envi(path: Path, folder: Folder | None = None) -> Cube:
    """Open a cube from its header or its data file."""
    folder = folder or Folder.around(path)
    picked_header = path.suffix.lower() == ".hdr"
    header_path = path if picked_header else folder.header_of(path)
    if header_path is None:
        raise InputError(f"{path}: no ENVI header ({path.stem}.hdr) lies beside it")
    header = Header(header_path)
    bands, lines, samples = (header.whole(key, least=1) for key in ("bands", "lines", "samples"))
    if bands > MAX_BANDS:
        raise header.fault(f"{bands} bands is past the limit of {MAX_BANDS}")
    candidates = folder.data_of(header_path) if picked_header else [path]
    if picked_header and (header.text("file type").lower() == "tiff" or not candidates):
        candidates = folder.tiff_of(header_path) or candidates
    if not candidates:
        raise header.fault(f"no data file ({header_path.stem}.raw or the like) lies beside it")
    if len(candidates) > 1:
        names = " and ".join(file.name for file in candidates)
        raise header.fault(f"{names} could each be its data file; open one, or move the other")

    shape, data = (bands, lines, samples), candidates[0].absolute()
    if data.suffix.lower() in TIFF_SUFFIXES:
        stored = _tiff(header, data, shape)
    else:
        layout = _layout(header, data, shape)
        stored = Cube((data,), "", shape, layout.dtype, layout.read)

    good = header.per_band("bbl", bands)
    if good is not None and not good.any():
        raise header.fault("'bbl' marks every band as bad")
    gains, scale = header.gains(bands)
    bad = np.zeros(bands, bool) if good is None else good == 0
    ignored, wavelengths = header.ignore_value(), header.wavelengths(bands)
    named_for_data = header_path.with_suffix("").suffix.lower() in (*DATA_SUFFIXES, *TIFF_SUFFIXES)
    return replace(
        stored,
        files=(header_path, data),
        name=Path(header_path.stem).stem if named_for_data else header_path.stem,
        wavelengths=stored.wavelengths if wavelengths is None else wavelengths,
        bad_bands=tuple(np.flatnonzero(bad | (np.equal(gains.gain, 0) if gains else bad)).tolist()),
        gains=gains or (None if scale else stored.gains),
        scale=scale or stored.scale,
        ignore_value=stored.ignore_value if ignored is None else as_stored(ignored, stored.dtype),
        exposure=header.exposure(),
        pixel_size=header.pixel_size() or stored.pixel_size,
        simulated=SIMULATED.lower() in header.text("description").lower(),
    )


def _tiff(header: Header, data: Path, shape: tuple[int, int, int]) -> Cube:
    array = open_tiff(data)
    array = replace(array, shape=(1, *array.shape)) if len(array.shape) == 2 else array
    for axis in sorted(range(3), key=lambda axis: axis != array.band_axis):
        if (array.shape[axis], *array.shape[:axis], *array.shape[axis + 1 :]) == shape:
            return array.cube(ReadOptions(band_axis=axis))
    raise header.fault(f"it describes {shape} as (band, y, x), and {data.name} is {array.shape}")


def _layout(header: Header, data: Path, shape: tuple[int, int, int]) -> Layout:
    dtype = _dtype(header)
    interleave = header.text("interleave").lower() or ("bsq" if shape[0] == 1 else "")
    if interleave not in STORED_AXES:
        raise header.fault(f"the interleave must be bsq, bil or bip, not {interleave!r}")
    for key in ("major frame offsets", "minor frame offsets"):
        if header.text(key).strip("0, \n"):
            raise header.fault(f"'{key}' other than 0 cannot be read")
    offset = header.whole("header offset", default=0)
    compressed = bool(header.whole("file compression", default=0))
    layout = Layout(data, shape, dtype, interleave, offset, compressed)
    layout.check_size(header)
    return layout


def _dtype(header: Header) -> np.dtype:
    code, order = header.whole("data type"), header.whole("byte order", default=0)
    if code not in TYPES:
        raise header.fault(f"the data type {code} is not one of real numbers {tuple(TYPES)}")
    if order > 1:
        raise header.fault(f"the byte order must be 0 or 1, not {order}")
    return np.dtype("<>"[order] + TYPES[code])


@dataclass(frozen=True)
class Layout:
    """How a header says that its data file is laid out."""

    data: Path
    shape: tuple[int, int, int]
    dtype: np.dtype
    interleave: str
    offset: int
    compressed: bool

    def check_size(self, header: Header) -> None:
        """Allow only the surplus that cameras write: part of a row, or one whole frame."""
        expected, row = self._bytes, self.shape[2] * self.dtype.itemsize
        if self.compressed:
            check_unpacked_size(self.data, expected)
        actual = len(self._expanded()) if self.compressed else self.data.stat().st_size
        surplus = actual - expected
        if not (0 <= surplus < row or (surplus == self._frame and self.interleave != "bsq")):
            cause = (
                "is cut short or its header is wrong" if surplus < 0 else "does not fit its header"
            )
            raise header.fault(
                f"{expected:,} bytes expected and {actual:,} found: {self.data.name} {cause}"
            )

    def read(self) -> np.ndarray:
        axes, count = STORED_AXES[self.interleave], math.prod(self.shape)
        try:
            if self.compressed:
                flat = np.frombuffer(self._expanded().data, self.dtype, count, self.offset)
            else:
                flat = np.asarray(np.memmap(self.data, self.dtype, "r", self.offset, count))
        except ValueError as error:
            raise InputError(f"{self.data}: the file has changed since it was opened") from error
        return flat.reshape([self.shape[axis] for axis in axes]).transpose(
            np.argsort(axes).tolist()
        )

    @property
    def _bytes(self) -> int:
        return self.offset + math.prod(self.shape) * self.dtype.itemsize

    @property
    def _frame(self) -> int:
        return self.shape[0] * self.shape[2] * self.dtype.itemsize

    def _expanded(self) -> np.ndarray:
        return _expand(self.data, self._bytes + self._frame + 1)


def _expand(data: Path, limit: int) -> np.ndarray:
    """Its first `limit` bytes: a file that holds more than its header says is never read whole."""

    def decode() -> np.ndarray:
        try:
            with gzip.open(data) as file:
                return np.frombuffer(file.read(limit), np.uint8)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise InputError(f"{data}: the gzip data is damaged ({error})") from error

    return unpacked(data, decode, variant=limit)
