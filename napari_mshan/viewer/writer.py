"""What napari calls for File > Save: a picture as OME-TIFF, and outlines as GeoJSON."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from napari_mshan.errors import InputError
from napari_mshan.io.annotation import AREAS, picture_zoom, shape_outline
from napari_mshan.io.cube import SIMULATED
from napari_mshan.io.geojson import regions_by_field
from napari_mshan.io.writing import replacing, write_whole
from napari_mshan.review.outlines import REGION_COLOUR, hotspot_collection
from napari_mshan.spectra.lazy_image import every
from napari_mshan.viewer import layers

REDUCED = (layers.STROKES, layers.CLASSES, layers.UNSURE, layers.PROTOTYPES)


def write_picture(path: str, data: Any, options: dict[str, Any]) -> list[str]:
    """One plane is in memory at a time. A scan and its overlays have its overview's pixels."""
    tag, rgb = options.get("metadata", {}), bool(options.get("rgb"))
    image = tag.get("image", data[0] if options.get("multiscale") else data)
    metadata: dict[str, Any] = {"Name": options.get("name", "")}
    if display := tag.get("display"):
        slide, step = display.slide, 1
        if tag["role"] in REDUCED:
            step = picture_zoom(slide)
        elif slide.scan:
            step = slide.scan.overview_step
            image = image[every(step), every(step)]
        if slide.pixel_size:
            metadata |= dict.fromkeys(("PhysicalSizeX", "PhysicalSizeY"), step * slide.pixel_size)
        if tag["role"] == layers.BANDS:
            metadata["axes"] = "CYX"
            metadata["Channel"] = {"Name": list(map(display.label, range(display.count)))}
            if display.wavelengths is not None:
                metadata["Channel"]["EmissionWavelength"] = display.wavelengths.tolist()
        metadata["Description"] = "For research use." + f" {SIMULATED}." * slide.simulated
    stacked = image.shape[: len(image.shape) - 2 - rgb]
    with replacing(Path(path)) as partial:
        tifffile.imwrite(
            partial,
            (np.asarray(image[index]) for index in np.ndindex(stacked)),
            shape=image.shape,
            dtype=image.dtype,
            ome=True,
            metadata=metadata,
            photometric="rgb" if rgb else "minisblack",
        )
    return [path]


def write_outlines(path: str, data: Any, options: dict[str, Any]) -> list[str]:
    """Regions drawn on a slide, with the layer's name as their class."""
    if not (display := options["metadata"].get("display")):
        raise InputError(f"{path}: only regions drawn from a napari-mshan dock belong to a slide")
    shapes = zip(options["shape_type"], data, strict=True)
    polygons = [shape_outline(kind, corners) for kind, corners in shapes if kind in AREAS]
    write_whole(
        Path(path), regions_by_field(display.slide, polygons, options["name"], REGION_COLOUR)
    )
    return [path]


def write_hotspots(path: str, _: Any, options: dict[str, Any]) -> list[str]:
    if not (tag := options["metadata"]).get("lesions"):
        raise InputError(f"{path}: only the Hotspots layer can be saved as GeoJSON")
    write_whole(Path(path), json.dumps(hotspot_collection(tag["lesions"])))
    return [path]
