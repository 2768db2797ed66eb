"""Named bundles of settings: each architecture's defaults, the papers' recipes and ablations."""

from typing import Any

Options = dict[str, Any]

BASELINES = ("abmil", "clam", "dsmil", "transmil", "maxpool")
ARCHITECTURES = ("mshan", "dsagl", *BASELINES)

DEFAULTS: dict[str, Options] = {
    "dsagl": {"learning_rate": 2e-3, "weight_decay": 0.05, "warmup_epochs": 2},
    **{name: {"learning_rate": 2e-3, "embedding": 64} for name in BASELINES},
}
"""Where an architecture's defaults differ from MS-HAN's."""

_PAPER_INPUT = {
    "crop": 128,
    "tile": 128,
    "binning": 1,
    "basis": False,
    "max_epochs": 200,
    "learning_rate": 3e-4,
    "weight_decay": 0.01,
    "schedule": "plateau",
    "batch_size": 4,
    "label_smoothing": 0.0,
    "sparsity": 0.0,
    "drift": 0.0,
}
_PAPER_BASELINE = _PAPER_INPUT | {
    "width": 64,
    "embedding": 512,
    "monitor": "accuracy",
    "warmup_epochs": 0,
}
PAPER: dict[str, Options] = {
    "mshan": _PAPER_INPUT
    | {"branch_width": 32, "embedding": 128, "tiled": False, "accumulation": 2, "patience": 200},
    "dsagl": _PAPER_INPUT
    | {
        "width": 32,
        "context": 3,
        "mamba_depth": 2,
        "mamba_expansion": 2,
        "dropout": 0.1,
        "pseudo_labels": "soft",
        "negative_weight": 0.1,
        "warmup_epochs": 0,
        "batch_size": 1,
    },
    **dict.fromkeys(BASELINES, _PAPER_BASELINE),
    "clam": _PAPER_BASELINE | {"learning_rate": 2e-4},
    "transmil": _PAPER_BASELINE | {"learning_rate": 1e-4, "weight_decay": 0.005},
}

ABLATIONS: dict[str, dict[str, Options]] = {
    "mshan": {
        "single-scale": {"multi_scale": False},
        "no-prototypes": {"prototypes": 0},
        "no-attention": {"dual_attention": False},
        "no-auxiliary": {"auxiliary_head": False},
    },
    "dsagl": {
        "no-student": {"student": False},
        "no-fasa": {"fasa": False},
        "cnn": {"mamba": False},
        "depth-0": {"mamba_depth": 0},
        "depth-2": {"mamba_depth": 2},
        "no-kl": {"distillation": 0.0},
        "no-class-weight": {"negative_weight": 1.0},
        "soft-labels": {"pseudo_labels": "soft"},
        "hard-labels": {"pseudo_labels": "hard"},
        "random-labels": {"pseudo_labels": "random"},
        "sequential": {"alternation": "sequential"},
        "joint": {"alternation": "joint"},
    },
}

VARIANTS: dict[str, Options] = {name: {"arch": name} for name in ARCHITECTURES} | {
    f"{arch}-{name}": {"arch": arch, **options}
    for arch, own in ABLATIONS.items()
    for name, options in own.items()
}
"""What a sweep can run."""


def for_pictures(arch: str, preset: str, side: int) -> Options:
    """Defaults for colour patches of about `side` pixels, each of which is one tile."""
    small = side <= 64
    whole: Options = {"tile": min(max(side, 8), 256), "crop": None}
    if small and arch == "dsagl":  # as in the paper: a scan gains nothing on so few positions
        whole["mamba_depth"] = 0
    if preset == "paper":
        return whole
    # Whitening three colours only amplifies their noise.
    return whole | {
        "binning": 1 if small else 2,
        "basis": False,
        "width": 24,
        "context": 3,
        "mirror": small,
        "learning_rate": 2e-3,
        "mixup": 0.4,
    }
