"""Stored metrics as text, for the terminal, the dock and the report alike."""

from typing import Any

VIEWS = {
    "calls": "Calls; no call counts as wrong",
    "called_only": "Called slides only",
    "likeliest": "Likeliest class, with no cuts",
}
METRICS = {
    "accuracy": "Accuracy",
    "f1": "F1",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
}


def shown(figure: dict[str, float] | None) -> str:
    return (
        "n/a"
        if figure is None
        else f"{figure['value']:.3f} ({figure['low']:.3f}–{figure['high']:.3f})"
    )


def overview(figures: dict[str, Any], kind: str, simulated: bool) -> list[str]:
    if not figures["slides"]:
        return []
    slides, refused, close = figures["slides"], figures["refused"], figures["close"]
    return [
        f"{slides} {'simulated ' * simulated}{kind} slides of {figures['patients']} patients.",
        f"AUC {shown(figures['auc'])}, on the {slides - refused} slides that have a probability.",
        f"No call on {(refused + close) / slides:.1%}: {refused} outside the model's domain, "
        f"{close} too close.",
    ]


def table(figures: dict[str, Any]) -> list[list[str]]:
    """A header row, then one row for each metric."""
    if not figures["slides"]:
        return []
    rows = [
        [title, *(shown(figures[view][name]) for view in VIEWS)] for name, title in METRICS.items()
    ]
    return [["", *VIEWS.values()], *rows]


def sections(metrics: dict[str, Any]) -> list[tuple[list[str], list[list[str]]]]:
    """The overview and table of each set of held-out slides."""
    sets = [(metrics["figures"], metrics["kind"]), (metrics.get("test_figures"), "test")]
    return [
        (overview(f, kind, metrics["simulated"]), table(f)) for f, kind in sets if f and f["slides"]
    ]


def faithfulness_table(found: dict[str, Any] | None) -> list[list[str]]:
    names = {
        "maps": "Evidence map",
        "maps_random": "Random pixels",
        "bands": "Spectral attention",
        "bands_random": "Random bands",
    }
    rows = (
        [[name, *(f"{value:.3f}" for value in found[key].values())] for key, name in names.items()]
        if found
        else []
    )
    return rows and [["Order", "Deletion AUC", "Insertion AUC", "Confidence drop"], *rows]
