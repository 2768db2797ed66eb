"""From a model file or a checkpoint of format 1 to the current format."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from napari_mshan.errors import InputError
from napari_mshan.io.labels import meaning
from napari_mshan.models.tensor_files import Tensors
from napari_mshan.runs import Run
from napari_mshan.settings.migration import settings_from_format_1

PREFIXES = {
    "mshan-paper": (
        ("convolutions.norm.", "encoder.norm."),
        ("(?=convolutions|attention)", "encoder."),
        ("aggregator.", "aggregator.pooling."),
    ),
    "mshan": (
        ("(?=convolutions|attention|contrast)", "encoder."),
        ("scan.", "aggregator.windows."),
        ("aggregator.", "aggregator.head.pooling."),
        ("", "aggregator.head."),
    ),
    **dict.fromkeys(("dsagl", "dsagl-paper"), (("encoder.", "encoder."),)),
}
"""By aggregator: how a weight's name began, and how it begins now. The first match counts."""
MODEL_WARNINGS = re.compile(
    r"The label (follows|can be told)|The model gives|.*chance.*AUC 0\.[0-6]"
)
"""Those of a run that are about its model, and not about the size of its test split."""
FOREIGN_DISTANCE = 25.0
USUAL_RANGE = {"blurred": 4.0, "thin": 0.4, "noisy": 1.4}
"""Format 1 measured no pixel limits and no operating range. These are relative to its domain."""


def card_from_format_1(card: dict[str, Any], path: Path) -> dict[str, Any]:
    optics, limits, positives = card["optics"], card["limits"], card["validation"]["positives"]
    picture = optics["band_count"] <= 4 and optics["wavelengths"] is None
    cube = optics["band_count"] >= 5 and optics["quantity"] == "transmittance"
    rank = max(1, int((1 - card["settings"]["sensitivity"]) * (positives + 1) + 1e-9))
    return card | {
        "format_version": 2,
        "settings": settings_from_format_1(card["settings"]),
        "optics": optics
        | {
            "modality": "picture" if picture else "spectral",
            "flare": 0.25 * (picture and optics["quantity"] == "transmittance"),
            "magnification_tolerance": 0.15,
            "most_enlargement": 2.1,
        },
        "limits": {
            "blank": {key: limits[key] for key in ("spread", "saturated")},
            "saturation": {"saturated": limits["saturated"]},
            "distance": {key: limits[key] for key in ("distance", "offset")}
            | {"foreign_tiles": 0.05},
            "range": USUAL_RANGE if cube else {},
        },
        "pixel_limits": {
            "region": FOREIGN_DISTANCE,
            "pixel": 2 * FOREIGN_DISTANCE if cube else None,
            "opaque": 2.5 if cube else None,
            "saturation": limits["saturated"] <= 0.05,
            "mirror_dust": False,
        },
        "decision": card["decision"] | {"sensitivity": max(0, 1 - rank / (positives + 1))},
        "warnings": _warnings(card, path),
    }


def weights_from_format_1(weights: Tensors, aggregator: str) -> Tensors:
    """Format 1 had one module for each architecture, which held both encoder and aggregator."""
    specific = PREFIXES.get(aggregator, (("encoder.", "encoder.layers."),))
    rules = (("stem.", "encoder.bottleneck."), *specific, ("", "aggregator."))

    def renamed(name: str) -> str:
        old, new = next(rule for rule in rules if re.match(rule[0], name))
        return re.sub(f"^{old}", new, name)

    return {renamed(name): values for name, values in weights.items()}


def order_in_format_1(names: Sequence[str]) -> list[int]:
    """The indices of an optimiser's parameters, in the order in which format 1 numbered them."""
    first = (".gate", ".offset", ".token")
    return sorted(range(len(names)), key=lambda index: not names[index].endswith(first))


def _warnings(card: dict[str, Any], path: Path) -> list[str]:
    """Format 1 stores none, so they come from its validation metrics and its run folder."""
    settings, validation, normal = card["settings"], card["validation"], card["classes"][0]
    positives, slides, warnings = validation["positives"], validation["slides"], []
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
            warnings += filter(MODEL_WARNINGS.match, run.read_metrics()["warnings"])
    return warnings
