"""A slide's files for other programs: the report, outlines for QuPath, and maps."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import tifffile

from napari_mshan.io.slide import Slide
from napari_mshan.io.writing import replacing, write_whole
from napari_mshan.review.report import write_pdf
from napari_mshan.review.store import SignOff
from napari_mshan.spectra.display import Display
from napari_mshan.spectra.sheet import every

if TYPE_CHECKING:
    from napari_mshan.diagnosis.result import Result


def export_slide(
    out: Path, slide: Slide, result: Result | None, signoffs: Sequence[SignOff] = ()
) -> Path:
    """Write into a folder of the slide's own under `out`, and return it.

    A digest of the slide's place keeps slides of one name apart.
    """
    digest = hashlib.blake2b(bytes(slide.path.resolve()), digest_size=4).hexdigest()
    name = re.sub(r'[<>:"/\\|?*\0-\x1f]', "_", slide.name)[:60]
    folder = out / f"{name}-{digest}"
    outlines, maps, picture = (
        folder / own for own in ("outlines.geojson", "maps.ome.tif", "picture.ome.tif")
    )
    write_pdf(folder / "report.pdf", slide, result, signoffs)
    if result and result.valid and result.evidence_maps and result.attention_maps:
        write_whole(outlines, json.dumps(geojson(result)))
        step = slide.scan.overview_step if slide.scan else 1
        thinned = every(step), every(step)
        planes = [own.sheet[thinned] for own in (result.evidence_maps, result.attention_maps)]
        names = {"axes": "CYX", "Channel": {"Name": ["evidence", "attention"]}}
        _write_ome(maps, np.stack(list(map(np.asarray, planes))), step, result, names)
        _write_ome(
            picture, np.asarray(Display(slide).rgb()[thinned]), step, result, {"axes": "YXS"}
        )
    else:  # a heatmap left from another model would read as this one's finding
        for stale in (outlines, maps, picture):
            stale.unlink(missing_ok=True)
    return folder


def geojson(result: Result) -> dict[str, Any]:
    """Points are (x, y) in the mosaic's or the scan's pixels, from its corner, as in QuPath."""
    features = []
    for number, spot in enumerate(result.hotspots(), 1):
        field = result.slide.fields[spot.field]
        rings = [ring[:, ::-1].round(2).tolist() for ring in spot.outline]
        properties = {
            "objectType": "annotation",
            "name": f"Hotspot {number} in {field.name}"
            + " (demonstration model)" * result.model.card.simulated,
            "classification": {"name": result.target, "color": [200, 0, 0]},
            "measurements": {"Peak evidence": spot.peak},
        }
        features.append(
            {
                "type": "Feature",
                "geometry": {"type": "Polygon", "coordinates": rings},
                "properties": properties,
            }
        )
    return {"type": "FeatureCollection", "features": features}


def _write_ome(
    path: Path, values: np.ndarray, step: int, result: Result, metadata: dict[str, Any]
) -> None:
    if size := result.slide.pixel_size:
        metadata |= {"PhysicalSizeX": step * size, "PhysicalSizeY": step * size}
    metadata["Description"] = " ".join(["For research use.", *result.notes])
    kind = "rgb" if metadata["axes"] == "YXS" else "minisblack"
    with replacing(path) as partial:
        tifffile.imwrite(
            partial,
            values,
            ome=True,
            metadata=metadata,
            photometric=kind,
            tile=(256, 256),
            compression="zlib",
            compressionargs={"level": 1},
        )
