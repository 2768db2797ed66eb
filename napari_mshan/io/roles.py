"""Whether a cube that is named like a reference, a mask or a preview really is one."""

import math
import re
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from napari_mshan.errors import InputError
from napari_mshan.io.cube import PICTURE_BANDS, Cube, spread
from napari_mshan.io.structure import (
    contrast,
    correlations,
    detail,
    is_blank,
    same_tissue,
    thumbnail,
)

ROLES = {"white": "white", "blank": "white", "dark": "dark"}
DERIVED = {
    **dict.fromkeys(("mask", "label", "gt", "segmentation", "annotation"), "mask"),
    **{"preview": "preview", "thumbnail": "thumbnail", "thumb": "thumbnail"},
}
COMPARED_FIELDS = 4
FAINT, CLEAR = 0.15, 0.4
"""A cube's contrast, as a share of the fields'. Glass is under the first; tissue is over both."""
BRIGHTER, DARKER = 1.1, 0.5
"""The brightness of a white, and of a dark, against the brightest and the darkest field."""
FLAT_SHARE = 0.8
FIELD_SHARE = 0.25
"""A file of this share of the smallest field's size may be a field."""


def words_of(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


@lru_cache(2**16)  # each slide of a cohort asks about every file beside it
def role_of(name: str) -> str | None:
    """'white' or 'dark', if the name says 'ref' too or has no other words; else None."""
    words = [w for w in words_of(name.split(".")[0]) if not w.isdigit() and w not in ("rad", "nm")]
    role = "(white|blank|dark)"
    pattern = f"{role}(glass|current|frame)?|.*?{role}ref.*|ref[a-z]*?{role}"
    match = re.fullmatch(pattern, "".join(words))
    return ROLES[match[1] or match[3] or match[4]] if match else None


def derived_kind(name: str) -> str | None:
    """'mask', 'preview' or 'thumbnail', if the name has a word for it."""
    words = {word.removesuffix("s") for word in words_of(name)}
    return next((kind for word, kind in DERIVED.items() if word in words), None)


def is_reference(cube: Cube, role: str, fields: Sequence[Cube]) -> bool:
    """Whether a cube named for a role holds only what its camera adds to all of the `fields`."""
    if is_blank(picture := thumbnail(cube)) or not fields:
        return is_blank(picture)
    alike = [f for f in fields if (f.shape[0], not f.unit) == (cube.shape[0], not cube.unit)]
    others = list(map(thumbnail, spread(alike or fields, COMPARED_FIELDS)))
    others = [each for each in others if not is_blank(each)] or others
    if not alike:  # their levels say nothing, and only their structure can be compared
        picture, *others = (each / (np.abs(each).mean() + 1e-30) for each in (picture, *others))
    levels = [field_picture.mean() for field_picture in others]
    offset = 0.1 * np.mean(levels)
    its_contrast, *theirs = (contrast(detail(each, offset)) for each in (picture, *others))
    share = its_contrast / (np.median(theirs) + 1e-12)
    # Dividing by a white lowers a field's contrast where their correlation is over share / 2.
    common = np.median([correlations(picture, each)[0] for each in others])
    if share < FAINT or common > max(min(share, 1) / 2, 0.25):
        return True
    fits = (
        picture.mean() > BRIGHTER * max(levels)
        if role == "white"
        else picture.mean() < DARKER * min(levels)
    )
    if alike and fits == (share < CLEAR):
        return bool(fits)
    if not alike and share < CLEAR:
        return True
    raise InputError(
        f"{cube.path}: it is named like a {role} reference, but seems to show tissue. If it is a "
        f"field, rename it; if it is the reference, give it as the {role} reference"
    )


def is_derived(cube: Cube, kind: str, fields: Sequence[Cube]) -> bool:
    """Whether a cube named as a mask or a preview is one, and not one more of the `fields`."""
    if kind == "mask" and is_flat(cube):
        return True
    sizes = {field.shape for field in fields if field.shape[0] == cube.shape[0]}
    if not fields or cube.shape in sizes:
        return False
    small = all(math.prod(cube.shape) < FIELD_SHARE * math.prod(size) for size in sizes)
    if not sizes or (cube.shape[0] <= PICTURE_BANDS and len(sizes) == 1 and small):
        return True
    if any(same_tissue(cube, field) for field in fields):
        return True
    raise InputError(
        f"{cube.path}: it is named like a {kind}, but has the bands of a field. If it is a field, "
        "rename it; if not, move it out of the slide's folder"
    )


def is_flat(cube: Cube) -> bool:
    """A label map is constant in patches, which no measurement is."""
    rows = cube.data[cube.shape[0] // 2, cube.lattice(rows=32)[0]]
    return bool(rows.shape[1] > 1 and (rows[:, 1:] == rows[:, :-1]).mean() > FLAT_SHARE)
