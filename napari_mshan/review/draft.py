"""What a reviewer has entered for a slide, signed or not."""

from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
import shapely

from napari_mshan.diagnosis.lesions import DEFAULT_THRESHOLD, Verdict
from napari_mshan.io.annotation import AREAS, shape_outline
from napari_mshan.messages import area_text, length_text
from napari_mshan.review.store import SignOff

Region = dict[str, Any]
"""A napari shape's `kind`, and its `points`, as (y, x) from the centre of the first pixel."""


@dataclass(frozen=True)
class Draft:
    """The fields are those of a `SignOff`."""

    patient: str = ""
    accession: str = ""
    decision: str | None = ""
    """'' until one is chosen, and None to defer."""
    comment: str = ""
    regions: list[Region] = field(default_factory=list)
    verdicts: list[Verdict] = field(default_factory=list)
    threshold: int = DEFAULT_THRESHOLD

    @classmethod
    def of(cls, signoff: SignOff | None) -> Draft:
        return cls(*(getattr(signoff, part.name) for part in fields(cls) if signoff))


def region_outline(region: Region) -> np.ndarray:
    return shape_outline(region["kind"], np.array(region["points"]))


def encloses(region: Region) -> bool:
    return region["kind"] in AREAS and len(region["points"]) > 2


def region_size(region: Region, pixel_size: float | None) -> str:
    """The area that it encloses, or the length of a line."""
    points = region_outline(region) * (pixel_size or 1)
    if encloses(region):
        polygon = shapely.make_valid(shapely.Polygon(points), method="structure")
        return area_text(polygon.area, pixel_size)
    return length_text(float(np.linalg.norm(np.diff(points, axis=0), axis=1).sum()), pixel_size)
