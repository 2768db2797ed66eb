"""Which of a cohort's patient identifiers name one person, and which name nobody."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from napari_mshan.io.labels import is_placeholder

NEIGHBOURS = {"NA": "", "ND": "", "0": "1", "x": "y", "X": "Y"}


def patient_key(patient: str) -> str:
    """What the spellings of one identifier share: `p-001` is `P 001`, and `1.0` is `1`.

    Leading zeros count, and so does a mark between two digits: `1-11` is not `11-1`.
    """
    text = unicodedata.normalize("NFKC", patient).casefold().lstrip("'")
    text = re.sub(r"^(\d+)[.,]0$|^(\d+)[.,]00$", r"\1\2", text)
    text = "".join(char for char in text if unicodedata.category(char) != "Cf")  # invisible
    if re.fullmatch(r"[1-9]\d{0,2}([.,]\d{3})+", text):  # thousands
        return re.sub(r"\D", "", text)
    parts = re.split(r"[\s_./#:;,*\u2010-\u2015-]+", text)
    return re.sub(r"(?<!\d)-|-(?!\d)", "", "-".join(parts))


def placeholders(patients: Sequence[str]) -> set[str]:
    """Those that stand for an unknown patient.

    `NA` and `ND` can be initials, and `0` and `x` can belong to a series. They are names unless
    they have more slides than anyone else, and no neighbour in such a series is a patient.
    """
    counts = Counter(filter(None, patients))
    suspects = {name for name in counts if is_placeholder(name) or name in NEIGHBOURS}
    most = max((count for name, count in counts.items() if name not in suspects), default=1)
    return {
        name
        for name in suspects
        if name not in NEIGHBOURS or (counts[name] > most and NEIGHBOURS[name] not in counts)
    }
