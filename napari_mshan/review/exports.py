"""A slide's files for other programs: the report, outlines for QuPath, and maps."""

import io
import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import tifffile

from napari_mshan.errors import InputError
from napari_mshan.io.annotation import AREAS, shape_outline
from napari_mshan.io.geojson import regions_by_field
from napari_mshan.io.inputs import has_changed
from napari_mshan.io.outputs import check_outputs, slide_folder, write_outputs
from napari_mshan.io.slide import Slide
from napari_mshan.review.report import pdf_report
from napari_mshan.review.store import SignOff
from napari_mshan.spectra.display import Display
from napari_mshan.spectra.lazy_image import every

if TYPE_CHECKING:
    from napari_mshan.diagnosis.result import Result

FILES = (
    "outlines.geojson",
    "maps.ome.tif",
    "picture.ome.tif",
    "unassessed.ome.tif",
    "regions.geojson",
    "report.pdf",
)
REGION_COLOUR = (0, 200, 0)


def export_slide(
    out: Path, slide: Slide, result: Result | None, signoffs: Sequence[SignOff] = ()
) -> Path:
    """Write into a folder of the slide's own under `out`, and return it."""
    names = [f"{slide_folder(slide)}/{file}" for file in FILES]
    check_outputs(out, names)
    # A heatmap left from another model would read as this one's finding, so it is removed.
    maps = _maps(slide, result) if result and result.valid else [None] * 3
    contents = [
        *maps,
        _mask(slide, result),
        _regions(slide, signoffs),
        pdf_report(slide, result, signoffs),
    ]
    if has_changed(slide):
        raise InputError(f"{slide.path}: its files have changed since it was opened; open it again")
    write_outputs(out, dict(zip(names, contents, strict=True)))
    return (out / names[0]).parent


def _maps(slide: Slide, result: Result) -> list[bytes]:
    assert result.evidence_maps and result.attention_maps
    step = slide.scan.overview_step if slide.scan else 1
    thinned = every(step), every(step)
    planes = [maps.image[thinned] for maps in (result.evidence_maps, result.attention_maps)]
    channels = {"axes": "CYX", "Channel": {"Name": ["evidence", "attention"]}}
    return [
        json.dumps(geojson(result)).encode(),
        _ome_tiff(np.stack(list(map(np.asarray, planes))), step, result, channels),
        _ome_tiff(np.asarray(Display(slide).rgb()[thinned]), step, result, {"axes": "YXS"}),
    ]


def _mask(slide: Slide, result: Result | None) -> bytes | None:
    if not (result and result.mask):
        return None
    step = slide.scan.overview_step if slide.scan else 1
    shares = np.asarray(result.mask.image[every(step), every(step)])
    return _ome_tiff(shares, step, result, {"axes": "YX", "Channel": {"Name": ["unassessed"]}})


def _regions(slide: Slide, signoffs: Sequence[SignOff]) -> bytes | None:
    """Those of the last sign-off, as outlines of its finding for training."""
    last = next((s for s in reversed(signoffs) if s.fingerprint == slide.fingerprint), None)
    drawn = [r for r in last.regions if r["kind"] in AREAS and r["points"][2:]] if last else []
    if not (drawn and last and last.decision):
        return None
    polygons = (shape_outline(region["kind"], np.array(region["points"])) for region in drawn)
    return regions_by_field(slide, polygons, last.decision, REGION_COLOUR)


def geojson(result: Result, threshold: float = 0) -> dict[str, Any]:
    """Points are (x, y) in the mosaic's or the scan's pixels, from its `crop`, as in QuPath."""
    features, notes = [], result.notes
    for number, spot in enumerate(result.hotspots(threshold), 1):
        field = result.slide.fields[spot.field]
        rings = [(ring - result.slide.crop)[:, ::-1].round(2).tolist() for ring in spot.outline]
        properties = {
            "objectType": "annotation",
            "name": f"Hotspot {number} in {field.name}"
            + " (demonstration model)" * result.model.card.simulated,
            "classification": {"name": result.target, "color": [200, 0, 0]},
            "measurements": {"Peak evidence": spot.peak},
            "metadata": {"ANNOTATION_DESCRIPTION": " ".join(["For research use.", *notes])},
        }
        features.append(
            {
                "type": "Feature",
                "geometry": {"type": "Polygon", "coordinates": rings},
                "properties": properties,
            }
        )
    return {"type": "FeatureCollection", "features": features}


def _ome_tiff(values: np.ndarray, step: int, result: Result, metadata: dict[str, Any]) -> bytes:
    if size := result.slide.pixel_size:
        metadata |= {"PhysicalSizeX": step * size, "PhysicalSizeY": step * size}
    metadata["Description"] = " ".join(["For research use.", *result.notes])
    kind = "rgb" if metadata["axes"] == "YXS" else "minisblack"
    content = io.BytesIO()
    tifffile.imwrite(
        content,
        values,
        ome=True,
        metadata=metadata,
        photometric=kind,
        tile=(256, 256),
        compression="zlib",
        compressionargs={"level": 1},
    )
    return content.getvalue()
