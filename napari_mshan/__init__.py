"""Hyperspectral pathology in napari.

The public names load on first use, so importing the package loads neither torch nor Qt.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from napari_mshan.errors import InputError

if TYPE_CHECKING:
    from napari_mshan.diagnosis.pipeline import diagnose
    from napari_mshan.evaluation.scoring import evaluate
    from napari_mshan.io.slide import open_cube, open_slide
    from napari_mshan.models.model import load_model
    from napari_mshan.teaching.classifier import load_classifier
    from napari_mshan.teaching.teacher import teach
    from napari_mshan.training.workflow import train

__all__ = [
    "InputError",
    "diagnose",
    "evaluate",
    "load_classifier",
    "load_model",
    "open_cube",
    "open_slide",
    "teach",
    "train",
]

_HOMES = {
    "diagnose": "diagnosis.pipeline",
    "evaluate": "evaluation.scoring",
    "load_classifier": "teaching.classifier",
    "load_model": "models.model",
    "open_cube": "io.slide",
    "open_slide": "io.slide",
    "teach": "teaching.teacher",
    "train": "training.workflow",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
