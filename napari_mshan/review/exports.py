"""A slide's files for other programs: the report, outlines for QuPath, and maps."""

import io
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import tifffile

from napari_mshan.diagnosis.lesions import Lesions
from napari_mshan.errors import InputError
from napari_mshan.io.geojson import collection
from napari_mshan.io.inputs import has_changed
from napari_mshan.io.outputs import check_outputs, slide_folder, write_outputs
from napari_mshan.io.slide import Slide
from napari_mshan.review.draft import Draft
from napari_mshan.review.outlines import annotations, hotspot_collection
from napari_mshan.review.report import SlideReview, pdf_report
from napari_mshan.review.store import SignOff
from napari_mshan.review.worklist import USUAL_CLASSES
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


def export_slide(
    out: Path,
    slide: Slide,
    result: Result | None,
    signoffs: Sequence[SignOff] = (),
    draft: Draft | None = None,
) -> Path:
    """Write into a folder of the slide's own under `out`, and return it.

    The `draft` is what is on screen, and else the last sign-off.
    """
    draft = draft or Draft.of(signoffs[-1] if signoffs else None)
    review = SlideReview(slide.name, slide, result, signoffs, draft)
    names = [f"{slide_folder(slide)}/{file}" for file in FILES]
    check_outputs(out, names)
    # A heatmap left from another model would read as this one's finding, so it is removed.
    maps = _maps(slide, lesions, draft) if (lesions := review.lesions) else [None] * 3
    contents = [*maps, _mask(slide, result), _annotations(slide, review), pdf_report([review])]
    if has_changed(slide):
        raise InputError(f"{slide.path}: its files have changed since it was opened; open it again")
    write_outputs(out, dict(zip(names, contents, strict=True)))
    return (out / names[0]).parent


def _maps(slide: Slide, lesions: Lesions, draft: Draft) -> list[bytes]:
    result = lesions.result
    assert result.evidence_maps and result.attention_maps
    step = slide.scan.overview_step if slide.scan else 1
    thinned = every(step), every(step)
    planes = [maps.image[thinned] for maps in (result.evidence_maps, result.attention_maps)]
    channels = {"axes": "CYX", "Channel": {"Name": ["evidence", "attention"]}}
    return [
        json.dumps(hotspot_collection(lesions, draft)).encode(),
        _ome_tiff(np.stack(list(map(np.asarray, planes))), step, result, channels),
        _ome_tiff(np.asarray(Display(slide).rgb()[thinned]), step, result, {"axes": "YXS"}),
    ]


def _mask(slide: Slide, result: Result | None) -> bytes | None:
    if not (result and result.mask):
        return None
    step = slide.scan.overview_step if slide.scan else 1
    shares = np.asarray(result.mask.image[every(step), every(step)])
    return _ome_tiff(shares, step, result, {"axes": "YX", "Channel": {"Name": ["unassessed"]}})


def _annotations(slide: Slide, review: SlideReview) -> bytes | None:
    draft, result = review.draft, review.result
    if review.lesions:
        draft = replace(draft, verdicts=review.lesions.shown_verdicts)
    features = annotations(slide, draft, (result.model.classes if result else USUAL_CLASSES)[0])
    return collection(features) if features else None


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
