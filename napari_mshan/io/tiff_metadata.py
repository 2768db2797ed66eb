"""What a TIFF says of its image, in the ways of OME, ImageJ, GDAL and its own tags."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any
from xml.etree import ElementTree

import numpy as np

from napari_mshan.io.envi_header import nanometres_per
from napari_mshan.io.stated import spelling, wavelengths_in

PLAUSIBLE_PIXEL_SIZES = (0.02, 20.0)
"""Micrometres. A TIFF's default of 72 or 300 dots an inch lies far outside."""
MICROMETRES_PER_UNIT = {2: 25_400, 3: 1e4, 4: 1e3, 5: 1}
"""By the tag ResolutionUnit."""
GDAL_METADATA, GDAL_NODATA = 42112, 42113


def pixel_sizes(file: Any, series: Any) -> tuple[float, float] | None:
    """Micrometres across and down."""
    if (pixels := _ome_pixels(file, series)) is not None:
        across, down = (_nanometres(pixels, f"PhysicalSize{axis}", "µm") for axis in "XY")
        if across:
            return across / 1e3, (down or across) / 1e3
    page, unit = series.keyframe, str((file.imagej_metadata or {}).get("unit", ""))
    named = nanometres_per(unit.lower().replace("\\u00b5", "µ"))
    length = named / 1e3 if named else MICROMETRES_PER_UNIT.get(page.resolutionunit)
    if not (length and "XResolution" in page.tags and all(page.resolution)):
        return None
    across, down = (length / dots for dots in page.resolution)
    return (across, down) if PLAUSIBLE_PIXEL_SIZES[0] < across < PLAUSIBLE_PIXEL_SIZES[1] else None


def channel_names(file: Any, series: Any) -> list[str]:
    if (pixels := _ome_pixels(file, series)) is not None:
        return [channel.get("Name", "") for channel in pixels.findall("{*}Channel")]
    labels = (file.imagej_metadata or {}).get("Labels")
    return list(labels or _gdal_items(series).get("description", []))


def page_wavelengths(frames: Iterable[Any]) -> np.ndarray | None:
    """From the pages' own names or descriptions."""
    pages = [frame.aspage() for frame in frames]
    return wavelengths_in([str(p.tags.valueof("PageName") or p.description) for p in pages])


def wavelengths(file: Any, series: Any) -> np.ndarray | None:
    if (pixels := _ome_pixels(file, series)) is not None:
        emitted = [_nanometres(c, "EmissionWavelength", "nm") for c in pixels.findall("{*}Channel")]
        if len(emitted) > 1 and all(emitted):
            return np.array(emitted)
    items = _gdal_items(series)
    if listed := items.get("wavelength") or items.get("centralwavelengthum"):
        values, unit = np.array(listed, float), items.get("wavelengthunits", [""])[0].lower()
        usual = 1e3 if values.max() < 30 else 1
        return values * ((items.get("wavelength") and nanometres_per(unit)) or usual)
    return wavelengths_in(channel_names(file, series))


def attributes(series: Any) -> dict[str, Any]:
    """Under the names that `from_attributes` reads."""
    items = _gdal_items(series)
    stated = {
        "data_gain_values": items.get("scale"),
        "add_offset": items.get("offset"),
        "nodata": series.keyframe.tags.valueof(GDAL_NODATA),
    }
    return {key: value for key, value in stated.items() if value is not None}


def _ome_pixels(file: Any, series: Any) -> Any:
    if not (file.is_ome and series.kind == "ome"):
        return None
    images = ElementTree.fromstring(file.ome_metadata).findall("{*}Image/{*}Pixels")
    size = [str(series.keyframe.imagewidth), str(series.keyframe.imagelength)]
    return next((p for p in images if [p.get("SizeX"), p.get("SizeY")] == size), None)


def _nanometres(element: Any, key: str, unit: str) -> float | None:
    factor = nanometres_per(element.get(f"{key}Unit", unit).lower())
    return float(element.get(key)) * factor if element.get(key) and factor else None


def _gdal_items(series: Any) -> dict[str, list[str]]:
    """Each item's values, in the order of the bands."""
    items = defaultdict(list)
    root = ElementTree.fromstring(series.keyframe.tags.valueof(GDAL_METADATA) or "<a/>")
    for item in sorted(root.iter("Item"), key=lambda item: int(item.get("sample", -1))):
        name = spelling(item.get("role") or item.get("name", ""))
        if "sample" in item.attrib or name == "wavelengthunits":
            items[name].append(item.text or "")
    return dict(items)
