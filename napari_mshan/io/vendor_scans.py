"""Scanners' own formats and DICOM, through OpenSlide. Label and macro pictures are never read."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from napari_mshan.errors import InputError
from napari_mshan.io.pyramid import Layout
from napari_mshan.io.tiff_metadata import PLAUSIBLE_PIXEL_SIZES

SCAN_SUFFIXES = (".svs", ".ndpi", ".mrxs", ".scn", ".bif", ".vms", ".vmu", ".svslide")
"""A file with one of these is a scan, even if it is too damaged to show it."""


def vendor_of(path: Path) -> str | None:
    import openslide

    return openslide.OpenSlide.detect_format(path)


def is_vendor_scan(path: Path) -> bool:
    if not path.is_file():
        return False
    return path.suffix.lower() in SCAN_SUFFIXES or vendor_of(path) not in (None, "generic-tiff")


def dicom_series(files: Iterable[Path]) -> list[list[Path]]:
    """The files of each series, the largest first. A series lies in one folder."""
    import openslide

    series = defaultdict(list)
    for file in (file for file in files if file.is_file() and vendor_of(file) == "dicom"):
        key: object = file
        with suppress(openslide.OpenSlideError), openslide.OpenSlide(file) as slide:
            key = file.parent, slide.properties.get("dicom.SeriesInstanceUID")
        series[key].append(file)
    return [sorted(members, key=lambda f: -f.stat().st_size) for members in series.values()]


class VendorPyramid:
    def __init__(self, path: Path) -> None:
        import openslide

        self._path = path
        try:
            self._file = file = openslide.OpenSlide(path)
        except openslide.OpenSlideError as error:
            raise InputError(
                f"{path}: not a readable scan; it may be damaged or cut short ({error})"
            ) from error
        stated, (width, height) = file.properties, file.dimensions
        across, down = (float(stated.get(f"openslide.mpp-{axis}", 0)) for axis in "xy")
        plausible = PLAUSIBLE_PIXEL_SIZES[0] < across < PLAUSIBLE_PIXEL_SIZES[1]
        usual = {"y": 0, "x": 0, "height": height, "width": width}
        top, left, *size = (int(stated.get(f"openslide.bounds-{k}", n)) for k, n in usual.items())
        self.layout = Layout(
            (height, width),
            file.level_downsamples,
            (across, down or across) if plausible else None,
            (top, left, size[0], size[1]),
        )
        if stated.get("openslide.vendor") == "dicom":  # which is not read to its end on opening
            for level, step in enumerate(file.level_downsamples):
                self.read((width - round(2 * step), height - round(2 * step)), level, (1, 1))

    def read(self, place: tuple[int, int], level: int, size: tuple[int, int]) -> Any:
        import openslide
        from PIL import Image

        try:
            read = self._file.read_region(place, level, size)
        except openslide.OpenSlideError as error:
            with suppress(
                openslide.OpenSlideError
            ):  # after one error, a handle fails at everything
                self._file = openslide.OpenSlide(self._path)
            raise InputError(f"{self._path}: the scan is damaged ({error})") from error
        opaque = Image.new("RGB", read.size, "white")
        opaque.paste(read, mask=read)
        return opaque
