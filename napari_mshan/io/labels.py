"""Which of a cohort's labels is the normal class."""

import re
from collections.abc import Sequence

from napari_mshan.errors import InputError

POSITIVE = {
    "tumour", "tumor", "tumoral", "malignant", "cancer", "cancerous", "carcinoma", "positive",
    "pos", "abnormal", "disease", "diseased", "lesion", "case", "yes", "true", "1",
}  # fmt: skip
NORMAL = {
    "normal", "benign", "healthy", "negative", "neg", "control", "paracancerous", "adjacent",
    "no", "false", "0",
}  # fmt: skip


def meaning(label: str) -> str | None:
    """'positive', 'normal', or None where the label is not a usual word."""
    word = re.sub(r"[\W_]|\b(tissue|slide)\b", "", label.casefold().replace("_", " "))
    if label.startswith("-"):
        return None
    if word in NORMAL or re.sub(r"^no[nt]?|free$", "", word) in POSITIVE - {word}:
        return "normal"
    return "positive" if word in POSITIVE else None


def order_classes(labels: Sequence[str], positive: str | None, normal: str | None) -> list[str]:
    """The distinct labels, with the normal class first."""
    found = sorted(set(labels))
    known = {label.casefold(): label for label in found}
    choices = ", ".join(map(repr, found[:12]))
    if len(found) < 2:
        raise InputError(f"training needs two classes or more, and the only label is {choices}")
    for named in filter(None, (positive, normal)):
        if named.strip().casefold() not in known:
            raise InputError(f"no slide has the label {named!r}; the labels are {choices}")
    others = [
        label for label in found if not positive or label != known[positive.strip().casefold()]
    ]
    if normal:
        candidates = [label for label in others if label == known[normal.strip().casefold()]]
    elif len(others) == 1:
        candidates = others
    else:
        candidates = [label for label in others if meaning(label) == "normal"]
        if len(candidates) > 1 and len(found) > 2:  # as in normal, benign and malignant
            candidates = [label for label in candidates if label.casefold() == "normal"]
        if not candidates and len(found) == 2:
            candidates = [label for label in found if meaning(label) != "positive"]
    if len(candidates) != 1:
        option = "positive" if len(found) == 2 and not normal else "normal"
        raise InputError(
            f"it is not clear which of {choices} is the {option} class; name it with --{option}"
        )
    return [candidates[0], *(label for label in found if label != candidates[0])]


def finding_name(label: str) -> str:
    """A class as a thing that is found: 'tumour' as it is, but 'positive' and '1' need a noun."""
    if label.casefold() in ("1", "true", "yes", "pos", "case"):
        return "positive tissue"
    if label.casefold() in (
        "positive",
        "malignant",
        "abnormal",
        "cancerous",
        "diseased",
        "benign",
        "tumoral",
    ):
        return f"{label} tissue"
    return f"class {label}" if label.isdigit() else label
