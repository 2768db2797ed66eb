"""Recipes and ablations, as data. A value that a recipe's components do not read is dropped."""

from typing import Any

from napari_mshan.settings.registry import architectures

Options = dict[str, Any]

PAPER_BAG = 256
"""The tiles that stand for a whole slide in the DSAGL paper."""
_PAPER = {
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
    "augment": False,
    "balance_classes": False,
    "gradient_limit": 0.0,
    "hard_mining": False,
    "rescore_every": 1,
    "score_momentum": 0.0,
}
_PAPER_BASELINE = _PAPER | {
    "spectral_encoder": "cnn",
    "width": 64,
    "embedding": 512,
    "monitor": "accuracy",
    "warmup_epochs": 0,
}
BASELINE_RECIPES: dict[str, Options] = {
    "default": {"spectral_encoder": "cnn", "learning_rate": 2e-3, "embedding": 64},
    "paper": _PAPER_BASELINE,
}
"""By preset, for an aggregator that has no recipe of its own."""
RECIPES: dict[tuple[str, str], Options] = {
    ("mshan", "default"): {"tiled": True},
    ("mshan", "paper"): _PAPER
    | {"tiled": False, "branch_width": 32, "embedding": 128, "accumulation": 2, "patience": 200},
    ("dsagl", "default"): {
        "spectral_encoder": "vssmamba",
        "teacher_head": True,
        "learning_rate": 2e-3,
        "weight_decay": 0.05,
        "warmup_epochs": 2,
    },
    ("dsagl", "paper"): _PAPER
    | {
        "spectral_encoder": "vssmamba",
        "aggregator": "dsagl-paper",
        "width": 88,
        "smallest_map": 7,
        "teacher_head": True,
        "max_epochs": 300,
        "schedule": "constant",
        "monitor": "none",
        "bag_tiles": PAPER_BAG,
        "context": 3,
        "mamba_depth": 2,
        "mamba_expansion": 2,
        "dropout": 0.1,
        "pseudo_labels": "soft",
        "negative_weight": 0.1,
        "warmup_epochs": 0,
        "batch_size": 1,
    },
    ("clam", "paper"): _PAPER_BASELINE | {"learning_rate": 2e-4},
    ("transmil", "paper"): _PAPER_BASELINE | {"learning_rate": 1e-4, "weight_decay": 0.005},
}
"""By architecture and preset: what differs from each setting's own default."""
TILED: dict[bool, Options] = {
    True: {"spectral_encoder": "multiscale", "aggregator": "mshan"},
    False: {"spectral_encoder": "multiscale-paper", "aggregator": "mshan-paper"},
}
"""The components that MS-HAN's `tiled` stands for."""

ABLATIONS: dict[str, dict[str, Options]] = {
    "mshan": {
        "single-scale": {"multi_scale": False},
        "no-prototypes": {"prototypes": 0},
        "no-attention": {"dual_attention": False},
        "no-auxiliary": {"auxiliary_head": False},
        "no-probe": {"linear_probe": False},
    },
    "dsagl": {
        "no-student": {"student": False},
        "no-fasa": {"fasa": False},
        "cnn": {"scan": False},
        "depth-0": {"mamba_depth": 0},
        "depth-2": {"mamba_depth": 2},
        "no-kl": {"distillation": 0.0},
        "no-class-weight": {"negative_weight": 1.0},
        "soft-labels": {"pseudo_labels": "soft"},
        "hard-labels": {"pseudo_labels": "hard"},
        "random-labels": {"pseudo_labels": "random"},
        "sequential": {"alternation": "sequential"},
        "joint": {"alternation": "joint"},
        "no-probe": {"linear_probe": False},
    },
}
VARIANTS: dict[str, Options] = {name: {"arch": name} for name in architectures()} | {
    f"{arch}-{name}": {"arch": arch, **options}
    for arch, ablations in ABLATIONS.items()
    for name, options in ablations.items()
}
"""What a sweep can run."""
PARENTS = {f"{arch}-{name}": arch for arch, ablations in ABLATIONS.items() for name in ablations}
ON_OWN_ENCODER = {
    *("mshan-single-scale", "mshan-no-attention"),
    *("dsagl-no-fasa", "dsagl-cnn", "dsagl-depth-0", "dsagl-depth-2"),
}
"""The ablations of an architecture's learnt encoder, or of what reads its feature maps."""
OWN_ENCODER_PARENTS = {name: f"{PARENTS[name]}-spectral" for name in ON_OWN_ENCODER}
"""Their parents in a sweep whose other variants have another encoder."""
COMMON_ENCODER: Options = {
    key: BASELINE_RECIPES["default"][key] for key in ("spectral_encoder", "embedding")
}
"""The learnt encoder that a sweep gives several architectures."""


def picture_recipe(preset: str, side: int) -> Options:
    """What changes for colour patches of about `side` pixels, each of which is one tile."""
    small = side <= 64
    # As in the DSAGL paper: a selective scan gains nothing on so few positions.
    whole: Options = {"tile": min(max(side, 8), 256), "crop": None} | (
        {"mamba_depth": 0} if small else {}
    )
    if preset == "paper":
        return whole | {"bag_tiles": PAPER_BAG}
    return whole | {
        "binning": 1 if small else 2,
        "basis": False,  # whitening three colours only amplifies their noise
        "width": 24,
        "context": 3,
        "mirror": small,
        "learning_rate": 2e-3,
        "mixup": 0.4,
    }
