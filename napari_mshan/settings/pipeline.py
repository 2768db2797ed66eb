"""The settings that every recipe has."""

from typing import Literal, Self

from pydantic import model_validator

from napari_mshan.settings.section import Section, constant, setting


class RecipeSettings(Section):
    arch: str = setting("mshan", "The architecture.", inherited=True)
    preset: Literal["default", "paper"] = setting(
        "default", "'paper' is the published recipe; 'default' reads every pixel.", inherited=True
    )
    encoder: str = setting(
        "auto",
        "'spectral' learns from the bands. 'resnet18', 'dinov2', a folder or a hub name is "
        "pretrained, and reads shape. 'auto' tries both kinds, and keeps what helps.",
        inherited=True,
    )
    spectral_encoder: str | None = constant(None, "The encoder that is learnt, if any.")
    pretrained_encoder: str | None = constant(None, "The frozen one's hub name or folder, if any.")
    aggregator: str = constant("mshan", "The aggregator that the recipe names.")
    tiled: bool = setting(
        True, "MS-HAN's instances are windows of several sizes, not whole fields.", inherited=True
    )
    start_from: str | None = setting(None, "A model file or run folder to fine-tune.")


class CohortSettings(Section):
    folds: int | None = setting(None, "Cross-validate by patient in this many folds.", ge=2, le=20)
    split_seed: int = setting(0, "Seeds the splits and the folds.", ge=0, le=2**31 - 1)
    positive: str | None = setting(None, "The positive class's label, if it is not a usual word.")
    normal: str | None = setting(None, "The normal class's label, if it is not a usual word.")
    mask_classes: str | None = setting(
        None, "The classes of the annotations' values or names, as in 1=tumour,2=normal."
    )
    field_labels: str | None = setting(
        None, "A table of slide, field and label, for instance AUC. The model never learns from it."
    )
    upper_bound: bool = setting(
        True,
        "Also train on those labels, for the upper bound of instance AUC.",
        needs="field_labels",
    )
    pixel_size: float | None = setting(
        None, "Micrometres a pixel, for files that do not say.", gt=0, le=1000
    )
    resolution: float = setting(
        0.5, "Micrometres a pixel of a scan's tiles.", inherited=True, ge=0.1, le=16
    )
    scan_tiles: int = setting(
        1000, "The most tiles of a scan that training reads.", ge=16, le=500_000
    )


class PreprocessingSettings(Section):
    min_wavelength: float | None = setting(
        None, "Leave out bands below this, in nanometres.", inherited=True, gt=0, le=50_000
    )
    max_wavelength: float | None = setting(
        None, "Leave out bands above this, in nanometres.", inherited=True, gt=0, le=50_000
    )
    bands: str | None = setting(
        None,
        "Use only the bands nearest these nanometres, as in 550,620,790.",
        inherited=True,
        pattern=r"^\d+(\.\d+)?(, *\d+(\.\d+)?)+$",
    )
    crop: int | None = setting(
        None, "Read only a centre square of this many pixels a side.", inherited=True, ge=8, le=4096
    )
    binning: int = setting(
        2, "Average squares of this many pixels a side.", inherited=True, ge=1, le=8
    )
    basis: bool = setting(True, "Reduce the bands to a whitened spectral basis.", inherited=True)
    components: int = setting(
        32, "The most components in that basis.", inherited=True, needs="basis", ge=2, le=256
    )
    dust_absorbance: float = constant(2.5, "Above this mean, a pixel is dust: it passes under 8%.")
    dust_bands: int = constant(5, "With fewer bands, dust cannot be told from a dark stain.")
    hot_pixel_deviations: float = constant(6.5, "Noise passes this in one pixel of 100,000.")
    hot_pixel_bands: int = constant(24, "With fewer bands, a spectrum is not smooth enough.")

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        low, high = self.min_wavelength, self.max_wavelength
        if low and high and low >= high:
            raise ValueError(f"min_wavelength ({low:g}) must be below max_wavelength ({high:g})")
        return self


class TrainingSettings(Section):
    epochs: int | None = setting(
        None, "Run exactly this many epochs. Unset, training stops by itself.", ge=1, le=10_000
    )
    seed: int = setting(0, "Seeds the weights and batches.", ge=0, le=2**31 - 1)
    max_epochs: int | None = setting(
        None, "The limit for early stopping. Unset, it suits the cohort.", ge=1, le=10_000
    )
    minutes: float | None = setting(
        None, "End each fit with the epoch that passes this time.", gt=0, le=100_000
    )
    learning_rate: float = setting(5e-3, "AdamW's peak learning rate.", gt=0, le=1)
    weight_decay: float = setting(0.01, "AdamW's weight decay.", ge=0, le=1)
    schedule: Literal["cosine", "plateau", "constant"] = setting(
        "cosine", "How the learning rate falls after warm-up."
    )
    warmup_epochs: int = setting(5, "Epochs of rising learning rate.", ge=0, le=100)
    patience: int = setting(
        20, "Stop after this many epochs with no better validation.", ge=1, le=10_000
    )
    monitor: Literal["loss", "accuracy", "none"] = setting(
        "loss", "The validation metric that picks the best epoch. 'none' keeps the last."
    )
    batch_size: int = setting(8, "Slides in a batch.", ge=1, le=256)
    accumulation: int = setting(1, "Batches in one optimiser step.", ge=1, le=64)
    bag_tiles: int | None = setting(
        None, "The most tiles of a slide in a step. Unset, it suits their size.", ge=1, le=4096
    )
    linear_probe: bool = setting(True, "Start from a linear probe of the training slides.")
    hard_mining: bool = setting(True, "A slide with more tiles gives mostly its top-scoring ones.")
    balance_classes: bool = setting(True, "Weigh each class of slide equally in the loss.")
    gradient_limit: float = setting(
        2.0, "Clip the gradient's norm to this; 0 for none.", ge=0, le=1000
    )
    augment: bool = setting(True, "Flip, turn and shift the training tiles.")
    drift: float = setting(
        0.02, "The strength of the lamp, thickness and stain augmentation.", ge=0, le=0.2
    )
    mixed_precision: bool = setting(True, "Use 16-bit arithmetic on CUDA.")
    rescore_every: int = constant(2, "Epochs between two scorings of the training tiles.")
    score_momentum: float = constant(0.4, "The share of a tile's last score that it keeps.")


class CalibrationSettings(Section):
    sensitivity: float = setting(
        0.95, "The sensitivity that the negative threshold is set to reach.", ge=0.5, le=1
    )
