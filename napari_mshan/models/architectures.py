"""The architectures by name."""

from collections.abc import Callable

from napari_mshan.models.baselines.abmil import ABMIL
from napari_mshan.models.baselines.clam import CLAM
from napari_mshan.models.baselines.dsmil import DSMIL
from napari_mshan.models.baselines.maxpool import MaxPool
from napari_mshan.models.baselines.transmil import TransMIL
from napari_mshan.models.dsagl import DSAGL
from napari_mshan.models.mshan import MSHAN
from napari_mshan.models.network import Network
from napari_mshan.settings import Settings

ARCHITECTURES: dict[str, Callable[[Settings, int, int], Network]] = {
    kind.__name__.lower(): kind for kind in (MSHAN, DSAGL, ABMIL, CLAM, DSMIL, TransMIL, MaxPool)
}


def build_network(settings: Settings, components: int, classes: int) -> Network:
    return ARCHITECTURES[settings.arch](settings, components, classes)
