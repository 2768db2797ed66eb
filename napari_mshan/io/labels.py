"""A cohort's labels: which are one class, which are no class, and which class is normal."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import combinations

from napari_mshan.errors import InputError

POSITIVE = {
    "tumor", "tumoral", "malignant", "cancer", "cancerous", "carcinoma", "positive", "pos",
    "abnormal", "disease", "diseased", "lesion", "case", "yes", "true", "1", "t",
}  # fmt: skip
HEALTHY = {"normal", "healthy"}
NOT_MALIGNANT = {"benign", "paracancerous", "adjacent"}
"""Normal beside a tumour, but classes of their own beside healthy tissue."""
NORMAL = {*HEALTHY, *NOT_MALIGNANT, "negative", "neg", "control", "no", "false", "0", "n", "norm"}
PLACEHOLDER = re.compile(
    r"[\W_]*|.*\?.*|#.*[!a]|[<(\[]?(n[./ ]?[ad]\.?|nan|null|none|nil|unk|unknown|unsure|unclear|"
    r"uncertain|undefined|unspecified|unlabell?ed|unassigned|missing|empty|pending|deferred|"
    r"excluded?|t\.?b\.?[acd]\.?|to ?do|xx+|anon(ymous|ymi[sz]ed)?|no[ _-]?(data|id|label)|"
    r"no[ _-]?(diagnosis|tissue)|blank|redacted|withheld|n/k|not[ _-]?(applicable|available|known|"
    r"given|provided|recorded|stated|sure|done|assessed|determined))[>)\]]?( \(.*\)| patient)?"
)
SHORTEST_MISSPELT = 5
"""Shorter words that differ in one letter, such as LSIL and HSIL, are different classes."""


def is_placeholder(cell: str) -> bool:
    """Whether a cell says only that its value is not known."""
    return bool(PLACEHOLDER.fullmatch(cell.casefold()))


def class_key(label: str) -> str:
    """What the spellings of one class share, whatever their case, spacing and kind of English."""
    text = unicodedata.normalize("NFKC", label).casefold().replace("_", " ")
    text = re.sub(r"(?<=\w) (tissue|slide|cells|found|seen|present)$", "", text.rstrip(",;*"))
    text = re.sub(r"(?<=[a-z]{3})our", "or", re.sub(r"[ao]e(?=[a-z]{2})", "e", text))
    return re.sub(r"(?<=[^\W\d])[ -]+(?=\w)", "", text)


def meaning(label: str) -> str | None:
    """'positive', 'normal', or None where the label is not a usual word."""
    word = class_key(label)
    if word in NORMAL or re.sub(r"^no[nt]?|free$", "", word) in POSITIVE - {word}:
        return "normal"
    return "positive" if word in POSITIVE else None


def same_finding(label: str, call: str, classes: Sequence[str]) -> bool:
    """Whether someone's label is the class `call`: that word, or a usual word for it alone."""
    keys = list(map(class_key, classes))
    if class_key(label) in keys or class_key(label) == class_key(call):
        return class_key(label) == class_key(call)
    alike = [
        name for name in classes or [call] if meaning(label) and meaning(name) == meaning(label)
    ]
    return alike == [call]


def class_of(label: str, classes: Sequence[str]) -> str | None:
    """The class for someone else's label: the same word, or a usual word for the same."""
    if same := [name for name in classes if class_key(name) == class_key(label)]:
        return same[0]
    if meaning(label) and [meaning(name) for name in classes] == ["normal", "positive"]:
        return classes[meaning(label) == "positive"]
    return None


def split_classes(labels: Sequence[str], normal: str | None = None) -> Iterator[tuple[str, str]]:
    """Pairs of labels that may be one class: usual words for one thing, or one typing error.

    Beside a class that the user has named as `normal`, benign tissue is a class of its own.
    """
    healthy = HEALTHY | {class_key(normal or "")}
    for one, other in combinations(sorted(set(labels)), 2):
        keys = {class_key(one), class_key(other)}
        graded = keys & NOT_MALIGNANT and keys <= healthy | NOT_MALIGNANT
        synonyms = meaning(one) and meaning(one) == meaning(other) and not graded
        qualified = any(
            a.casefold() in HEALTHY and b.casefold().startswith(f"{a.casefold()} ")
            for a, b in ((one, other), (other, one))
        )
        if synonyms or qualified or is_misspelt(one, other):
            yield one, other


def order_classes(labels: Sequence[str], positive: str | None, normal: str | None) -> list[str]:
    """The distinct labels, with the normal class first. It is named, or is a usual word."""
    distinct = sorted(set(labels))
    known = {class_key(label): label for label in distinct}
    choices = ", ".join(map(repr, distinct[:12]))
    if len(distinct) < 2:
        raise InputError(f"training needs two classes or more, and the only label is {choices}")
    for named in filter(None, (positive, normal)):
        if class_key(named.strip()) not in known:
            raise InputError(f"no slide has the label {named!r}; the labels are {choices}")
    others = [
        text for text in distinct if not positive or text != known[class_key(positive.strip())]
    ]
    if normal:
        candidates = [label for label in others if label == known[class_key(normal.strip())]]
    elif len(others) == 1:
        candidates = others
    else:
        candidates = [label for label in others if meaning(label) == "normal"]
        if len(candidates) > 1 and len(distinct) > 2:  # as in normal, benign and malignant
            candidates = [label for label in candidates if class_key(label) in HEALTHY]
    if len(candidates) != 1:
        raise InputError(
            f"it is not clear which of {choices} is the normal class; name it with --normal"
            + ", or name the other with --positive" * (len(distinct) == 2)
        )
    return [candidates[0], *(label for label in distinct if label != candidates[0])]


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


def is_misspelt(one: str, other: str) -> bool:
    """Whether they differ in one long word, by a letter added, changed or moved."""
    first, second = (
        re.findall(r"[^\W\d_]+|\S", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", label).casefold())
        for label in (one, other)
    )
    differing = [pair for pair in zip(first, second, strict=False) if pair[0] != pair[1]]
    if len(first) != len(second) or len(differing) != 1:
        return False
    words = differing[0]
    if max(map(len, words)) < SHORTEST_MISSPELT or words[0][0] != words[1][0]:  # as in atypical
        return False
    if words[0][:-1] == words[1][:-1] and {words[0][-1], words[1][-1]} <= set("abc"):  # subtypes
        return False
    left, right = ({w[:i] + w[i + 1 :] for i in range(len(w) + 1)} for w in words)
    return bool(left & right)
