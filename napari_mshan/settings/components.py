"""The settings of each encoder and aggregator."""

from typing import Literal

from pydantic import field_validator

from napari_mshan.settings.section import Section, constant, setting


class EncoderSettings(Section):
    bottleneck: int | None = setting(
        8, "Channels learnt from the components.", inherited=True, needs="basis", ge=2, le=256
    )
    sparsity: float = setting(
        0.02, "The group lasso that drops unused components.", needs="basis", ge=0, le=1
    )


class AggregatorSettings(Section):
    label_smoothing: float = setting(0.02, "Softens the slide labels.", ge=0, le=0.5)


class _Embedding(Section):
    embedding: int = setting(
        32, "The width of a tile's embedding.", inherited=True, ge=8, le=1024, multiple_of=4
    )


class MultiScaleSettings(EncoderSettings):
    branch_width: int = setting(
        4, "Channels of each convolution branch.", inherited=True, ge=1, le=128
    )
    multi_scale: bool = setting(True, "Four kernel sizes, in place of one 3×3.", inherited=True)
    dual_attention: bool = setting(True, "Channel and spatial attention.", inherited=True)


class LocalMultiScaleSettings(MultiScaleSettings):
    attention_region: int = constant(4, "Cells a side of each square of channel attention.")


class _ConvolutionalSettings(EncoderSettings):
    tile: int = setting(32, "Pixels a side of a tile.", inherited=True, ge=8, le=512)
    width: int = setting(16, "Channels of the first convolution.", inherited=True, ge=4, le=256)


class CNNSettings(_ConvolutionalSettings, _Embedding):
    pass


class VSSMambaSettings(_ConvolutionalSettings):
    mamba: bool = setting(True, "VSSMamba's three paths, in place of a plain CNN.", inherited=True)
    scan: bool = setting(
        True, "Mamba blocks, in place of 3×3 convolutions.", inherited=True, needs="mamba"
    )
    mamba_depth: int = setting(1, "Its Mamba blocks.", inherited=True, ge=0, le=6)
    mamba_expansion: int = setting(
        1, "How much a Mamba block widens its input.", inherited=True, needs="mamba", ge=1, le=4
    )
    context: int = setting(
        1, "The later kernels' size: odd, and 1 for the sharpest maps.", inherited=True, ge=1, le=7
    )
    mirror: bool = setting(False, "Average each tile's features with its mirror image's.")
    dropout: float = setting(0.0, "Dropout on the three paths.", needs="mamba", ge=0, le=0.9)
    smallest_map: int | None = constant(None, "Cells a side that downsampling keeps, if any.")

    @field_validator("context")
    @classmethod
    def _check_odd(cls, context: int) -> int:
        if context % 2 == 0:
            raise ValueError("it must be odd")
        return context


class TransformerSettings(AggregatorSettings):
    heads: int = constant(4, "Of self-attention.")


class AttentionSettings(AggregatorSettings):
    gated: bool = setting(False, "Gate the attention that pools tiles.", inherited=True)


class RegionalSettings(TransformerSettings, AttentionSettings):
    pass


class MSHANSettings(TransformerSettings, _Embedding):
    prototypes: int = setting(8, "Learnt prototypes; 0 for none.", inherited=True, ge=0, le=256)
    auxiliary_head: bool = setting(True, "A second classifier, fused by a gate.", inherited=True)
    prototype_sharpness: float = constant(5.0, "Scales the cosines before their softmax.")


class WindowedMSHANSettings(MSHANSettings):
    kept_windows: int = constant(2, "The best windows of each size that go on to the head.")
    score_gain: float = constant(8.0, "Lets small weights reach confident logits.")


class DSAGLSettings(AggregatorSettings):
    fasa: bool = setting(True, "The teacher's multi-scale attention.", inherited=True)
    student: bool = setting(True, "The student, which learns to score tiles.", inherited=True)
    pseudo_labels: Literal["posterior", "soft", "hard", "random"] = setting(
        "posterior", "How the teacher's scores become the student's labels.", needs="student"
    )
    alternation: Literal["alternating", "sequential", "joint"] = setting(
        "alternating", "How the teacher and the student take turns.", needs="student"
    )
    distillation: float = setting(
        0.1, "The share of KL divergence in the student's loss.", needs="student", ge=0, le=1
    )
    temperature: float = setting(
        1.0, "The temperature of that divergence.", needs="student", ge=0.1, le=20
    )
    mixup: float = setting(
        0.0, "The most of another tile that mixup blends in.", needs="student", ge=0, le=0.5
    )
    negative_weight: float = setting(
        0.7, "The weight of negative tiles in the student's loss.", needs="student", gt=0, le=10
    )
    teacher_head: bool = constant(False, "Whether the teacher's logit is apart from its attention.")
    offset_gain: float = constant(30.0, "The teacher takes few steps, so its bias takes long ones.")


class ResidualDSAGLSettings(DSAGLSettings):
    correction: float | None = constant(None, "Any limit to how far the teacher moves a logit.")
    teacher_rate: float = constant(0.3, "Its share of the learning rate. At 1, its loss swings.")
    top_tiles: int = constant(8, "The tiles that the teacher pools.")
