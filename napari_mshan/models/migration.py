"""From a model file of format 1 to the current format."""

import math
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from napari_mshan.errors import InputError
from napari_mshan.io.labels import meaning
from napari_mshan.runs import Run

LASTING = re.compile(r"The label (follows|can be told)|The model gives|.*chance.*AUC 0\.[0-6]")
"""The warnings of a run that are about its model, and not about the size of its test split."""


def from_format_1(card: dict[str, Any], path: Path) -> dict[str, Any]:
    """Format 1 has no warnings and no attained sensitivity; both follow from what it does hold."""
    settings, validation, normal = card["settings"], card.get("validation", {}), card["classes"][0]
    positives, slides = validation.get("positives", 0), validation.get("slides", 0)
    warnings = []
    if not (meaning(normal) == "normal" or settings["positive"] or settings["normal"]):
        warnings.append(
            f"This model took {normal!r} for the normal class without being told so. If that is "
            "wrong, train it again with --normal."
        )
    if "auc" in validation:
        # The spread of an AUC by chance, as in the Mann-Whitney test.
        spread = math.sqrt((slides + 1) / (12 * positives * (slides - positives)))
        if validation["auc"] < max(0.7, 0.5 + 1.645 * spread):
            warnings.append(
                f"The {slides:.0f} validation slides do not show that this model tells the classes "
                f"apart (AUC {validation['auc']:.2f}). Do not rely on its calls."
            )
    if path == (run := Run(path.parent)).model:
        with suppress(InputError):
            warnings += filter(LASTING.match, run.read_metrics()["warnings"])
    rank = max(1, int((1 - settings["sensitivity"]) * (positives + 1) + 1e-9))
    decision = card["decision"] | {"sensitivity": max(0, 1 - rank / (positives + 1))}
    return card | {"format_version": 2, "warnings": warnings, "decision": decision}
