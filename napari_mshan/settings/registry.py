"""The encoders and the aggregators, by name. Any aggregator runs on any encoder."""

from pkgutil import resolve_name
from typing import Any, NamedTuple

from napari_mshan.settings import components as settings
from napari_mshan.settings.section import Section


class Component(NamedTuple):
    location: str
    """`module:Class`, which is imported only when a network is built."""
    settings: type[Section]

    def build(self, *arguments: Any) -> Any:
        return resolve_name(self.location)(*arguments)


def _builtin(location: str, section: type[Section]) -> Component:
    return Component(f"napari_mshan.models.{location}", section)


ENCODERS = {
    "multiscale": _builtin("mshan_windowed:LocalMultiScale", settings.LocalMultiScaleSettings),
    "multiscale-paper": _builtin("mshan:MultiScaleEncoder", settings.MultiScaleSettings),
    "vssmamba": _builtin("dsagl:VSSMamba", settings.VSSMambaSettings),
    "cnn": _builtin("cnn:CNN", settings.CNNSettings),
}
PRETRAINED = {"resnet18": "microsoft/resnet-18", "dinov2": "facebook/dinov2-small"}
"""Frozen encoders, by their names on the Hugging Face hub. The first is the default."""
AGGREGATORS = {
    "mshan": _builtin("mshan_windowed:WindowedMSHAN", settings.WindowedMSHANSettings),
    "mshan-paper": _builtin("mshan:MSHAN", settings.MSHANSettings),
    "dsagl": _builtin("dsagl_residual:ResidualDSAGL", settings.ResidualDSAGLSettings),
    "dsagl-paper": _builtin("dsagl:DSAGL", settings.DSAGLSettings),
    "abmil": _builtin("baselines.abmil:ABMIL", settings.AttentionSettings),
    "clam": _builtin("baselines.clam:CLAM", settings.AggregatorSettings),
    "dsmil": _builtin("baselines.dsmil:DSMIL", settings.AggregatorSettings),
    "transmil": _builtin("baselines.transmil:TransMIL", settings.TransformerSettings),
    "maxpool": _builtin("baselines.maxpool:MaxPool", settings.AggregatorSettings),
    "minet": _builtin("baselines.minet:MINet", settings.AggregatorSettings),
    "rnnmil": _builtin("baselines.rnnmil:RNNMIL", settings.AggregatorSettings),
    "ibmil": _builtin("baselines.ibmil:IBMIL", settings.AttentionSettings),
    "rrtmil": _builtin("baselines.rrtmil:RRTMIL", settings.RegionalSettings),
}
FROZEN_AGGREGATORS = {
    "mshan": _builtin("mshan_pooled:PooledMSHAN", settings.WindowedMSHANSettings),
    "transmil": _builtin("baselines.transmil:ProbedTransMIL", settings.TransformerSettings),
}
"""Those that differ over a frozen encoder, whose tiles have no cells and bring a probe's logits."""


def architectures() -> list[str]:
    """What `arch` may be. The papers' own aggregators are chosen by `preset`."""
    return [name for name in AGGREGATORS if not name.endswith("-paper")]
