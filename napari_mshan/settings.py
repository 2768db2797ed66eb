"""Every training setting, once. The command line, the Train form and a run derive from this."""

from typing import Any, Literal, Self, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from napari_mshan.errors import InputError
from napari_mshan.presets import DEFAULTS, PAPER

MAIN = ("arch", "preset", "epochs", "folds", "positive", "normal", "sensitivity", "start_from")
"""The settings that most users need; forms and help show the others apart."""

PREPROCESSING = (
    "resolution",
    "crop",
    "binning",
    "basis",
    "components",
    "min_wavelength",
    "max_wavelength",
    "bands",
)
NETWORK = (
    "arch",
    "preset",
    "bottleneck",
    "branch_width",
    "embedding",
    "tiled",
    "multi_scale",
    "dual_attention",
    "prototypes",
    "auxiliary_head",
    "tile",
    "width",
    "mamba",
    "mamba_depth",
    "mamba_expansion",
    "context",
    "fasa",
    "student",
)
"""With `PREPROCESSING`, what a model's weights depend on, and so what `start_from` inherits."""


class Settings(BaseModel):
    """How a model is built and trained."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    arch: Literal["mshan", "dsagl", "abmil", "clam", "dsmil", "transmil", "maxpool"] = Field(
        default="mshan", description="The architecture."
    )
    preset: Literal["default", "paper"] = Field(
        default="default",
        description="'paper' is the published recipe; 'default' reads every pixel.",
    )
    epochs: int | None = Field(
        default=None,
        ge=1,
        le=10_000,
        description="Run exactly this many epochs. Unset, training stops by itself.",
    )
    folds: int | None = Field(
        default=None, ge=2, le=20, description="Cross-validate by patient in this many folds."
    )
    positive: str | None = Field(
        default=None, description="The label of the positive class, if it is not a usual word."
    )
    normal: str | None = Field(
        default=None, description="The label of the normal class, if it is not a usual word."
    )
    sensitivity: float = Field(
        default=0.95,
        ge=0.5,
        le=1,
        description="The share of positive slides kept from a negative call.",
    )
    start_from: str | None = Field(
        default=None, description="A model file or run folder to adapt, in place of random weights."
    )
    seed: int = Field(
        default=0, ge=0, le=2**31 - 1, description="Seeds the splits, weights and batches."
    )

    pixel_size: float | None = Field(
        default=None, gt=0, le=1000, description="Micrometres a pixel, for files that do not say."
    )
    resolution: float = Field(
        default=0.5, ge=0.1, le=16, description="Micrometres a pixel of a scan's tiles."
    )
    scan_tiles: int = Field(
        default=1000, ge=16, le=500_000, description="The most tiles of a scan that training reads."
    )
    min_wavelength: float | None = Field(
        default=None, gt=0, le=50_000, description="Leave out bands below this, in nanometres."
    )
    max_wavelength: float | None = Field(
        default=None, gt=0, le=50_000, description="Leave out bands above this, in nanometres."
    )
    bands: str | None = Field(
        default=None,
        pattern=r"^\d+(\.\d+)?(, *\d+(\.\d+)?)+$",
        description="Use only the bands nearest these nanometres, as in 550,620,790.",
    )
    crop: int | None = Field(
        default=None,
        ge=8,
        le=4096,
        description="Read only a centre square of this many pixels a side.",
    )
    binning: int = Field(
        default=2, ge=1, le=8, description="Average squares of this many pixels a side."
    )
    basis: bool = Field(default=True, description="Reduce the bands to a whitened spectral basis.")
    components: int = Field(
        default=32, ge=2, le=256, description="The most components in that basis."
    )

    bottleneck: int = Field(
        default=8, ge=2, le=256, description="Channels learnt from the components."
    )
    branch_width: int = Field(
        default=4, ge=1, le=128, description="Channels of each convolution branch."
    )
    embedding: int = Field(
        default=32, ge=8, le=1024, multiple_of=4, description="The width of a tile's embedding."
    )
    tiled: bool = Field(
        default=True, description="Instances are tiles of several sizes, not whole fields."
    )
    multi_scale: bool = Field(
        default=True, description="Four convolution sizes, in place of one 3×3."
    )
    dual_attention: bool = Field(
        default=True, description="Channel attention, then spatial attention."
    )
    prototypes: int = Field(default=8, ge=0, le=256, description="Learnt prototypes; 0 for none.")
    auxiliary_head: bool = Field(default=True, description="A second classifier, fused by a gate.")

    tile: int = Field(
        default=32, ge=8, le=512, description="Pixels a side of a tile, in DSAGL and the baselines."
    )
    width: int = Field(
        default=16, ge=4, le=256, description="Channels of their encoder's first convolution."
    )
    mamba: bool = Field(
        default=True, description="DSAGL's VSSMamba encoder, in place of a plain CNN."
    )
    mamba_depth: int = Field(default=1, ge=0, le=6, description="Its Mamba blocks.")
    mamba_expansion: int = Field(
        default=1, ge=1, le=4, description="How much a Mamba block widens its input."
    )
    context: int = Field(
        default=1,
        ge=1,
        le=7,
        description="Cells a side in DSAGL's later convolutions: odd, and 1 for the sharpest maps.",
    )
    mirror: bool = Field(
        default=False, description="Average DSAGL's answer with that for the mirrored tile."
    )
    dropout: float = Field(
        default=0.0, ge=0, le=0.9, description="Dropout on the encoder's three paths."
    )
    fasa: bool = Field(default=True, description="The teacher's multi-scale attention.")
    student: bool = Field(default=True, description="The student, which learns to score tiles.")
    pseudo_labels: Literal["posterior", "soft", "hard", "random"] = Field(
        default="posterior", description="How the teacher's scores become the student's labels."
    )
    alternation: Literal["alternating", "sequential", "joint"] = Field(
        default="alternating", description="How the teacher and the student take turns."
    )
    distillation: float = Field(
        default=0.1, ge=0, le=1, description="The share of KL divergence in the student's loss."
    )
    temperature: float = Field(
        default=1.0, ge=0.1, le=20, description="The temperature of that divergence."
    )
    mixup: float = Field(
        default=0.0,
        ge=0,
        le=0.5,
        description="The most of another tile that is blended into each of the student's.",
    )
    negative_weight: float = Field(
        default=0.7, gt=0, le=10, description="The weight of negative tiles in the student's loss."
    )

    max_epochs: int | None = Field(
        default=None,
        ge=1,
        le=10_000,
        description="The limit for early stopping. Unset, it suits the cohort.",
    )
    minutes: float | None = Field(
        default=None,
        gt=0,
        le=100_000,
        description="End each fit with the epoch that passes this time.",
    )
    learning_rate: float = Field(
        default=5e-3, gt=0, le=1, description="AdamW's peak learning rate."
    )
    weight_decay: float = Field(default=0.01, ge=0, le=1, description="AdamW's weight decay.")
    schedule: Literal["cosine", "plateau"] = Field(
        default="cosine", description="How the learning rate falls after warm-up."
    )
    warmup_epochs: int = Field(
        default=5, ge=0, le=100, description="Epochs of rising learning rate."
    )
    patience: int = Field(
        default=20,
        ge=1,
        le=10_000,
        description="Stop after this many epochs with no better validation.",
    )
    monitor: Literal["loss", "accuracy"] = Field(
        default="loss", description="The validation figure that picks the best epoch."
    )
    batch_size: int = Field(default=8, ge=1, le=256, description="Slides in a batch.")
    accumulation: int = Field(default=1, ge=1, le=64, description="Batches in one optimiser step.")
    label_smoothing: float = Field(
        default=0.02, ge=0, le=0.5, description="Softens the slide labels."
    )
    sparsity: float = Field(
        default=0.02, ge=0, le=1, description="The group lasso that drops unused components."
    )
    drift: float = Field(
        default=0.02,
        ge=0,
        le=0.2,
        description="The lamp and stain drift that training adds and learns to ignore.",
    )
    mixed_precision: bool = Field(default=True, description="Use 16-bit arithmetic on CUDA.")

    @model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        presets = PAPER if given.get("preset") == "paper" else DEFAULTS
        return presets.get(str(given.get("arch", "mshan")), {}) | given

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        low, high = self.min_wavelength, self.max_wavelength
        if low and high and low >= high:
            raise ValueError(f"min_wavelength ({low:g}) must be below max_wavelength ({high:g})")
        if self.context % 2 == 0:
            raise ValueError(f"context must be odd, not {self.context}")
        return self


def make_settings(**options: Any) -> Settings:
    """Validate options, and report each bad one with its rule and the value received."""
    try:
        return Settings(**options)
    except ValidationError as error:
        faults = [
            f"{fault['loc'][0]}: {fault['msg']} (got {fault['input']!r})"
            if fault["loc"]
            else fault["msg"]
            for fault in error.errors()
        ]
        raise InputError("Bad setting. " + "; ".join(faults)) from None


def kind_of(name: str) -> tuple[Any, tuple[str, ...]]:
    """A setting's plain type, and its choices if it has any."""
    annotation = Settings.model_fields[name].annotation
    if get_origin(annotation) is Literal:
        return str, get_args(annotation)
    return (*get_args(annotation), annotation)[0], ()
