"""The architectures by name."""

from collections.abc import Callable

from napari_mshan.models.mshan import MSHAN
from napari_mshan.models.network import Network
from napari_mshan.settings import Settings

ARCHITECTURES: dict[str, Callable[[Settings, int, int], Network]] = {"mshan": MSHAN}


def build_network(settings: Settings, components: int, classes: int) -> Network:
    return ARCHITECTURES[settings.arch](settings, components, classes)
