"""Hyperspectral pathology in napari.

The public names load on first use, so importing the package loads neither torch nor Qt.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from napari_mshan.errors import InputError

if TYPE_CHECKING:
    from napari_mshan.analyses.cohort_check import check_cohort as check_cohort
    from napari_mshan.analyses.decompositions import components as components
    from napari_mshan.analyses.decompositions import unmix as unmix
    from napari_mshan.analyses.embeddings import embeddings as embeddings
    from napari_mshan.analyses.prototypes import prototypes as prototypes
    from napari_mshan.analyses.region_spectra import region_spectra as region_spectra
    from napari_mshan.diagnosis.pipeline import diagnose as diagnose
    from napari_mshan.evaluation.cohort_bands import bands as bands
    from napari_mshan.evaluation.comparison import compare as compare
    from napari_mshan.evaluation.scoring import evaluate as evaluate
    from napari_mshan.io.slide import open_cube as open_cube
    from napari_mshan.io.slide import open_slide as open_slide
    from napari_mshan.models.model import load_model as load_model
    from napari_mshan.phantom.cohort import simulate as simulate
    from napari_mshan.runs import load_run as load_run
    from napari_mshan.teaching.classifier import load_classifier as load_classifier
    from napari_mshan.teaching.teacher import teach as teach
    from napari_mshan.training.band_selection import select_bands as select_bands
    from napari_mshan.training.workflow import train as train

_HOMES = {
    "bands": "evaluation.cohort_bands",
    "check_cohort": "analyses.cohort_check",
    "compare": "evaluation.comparison",
    "components": "analyses.decompositions",
    "diagnose": "diagnosis.pipeline",
    "embeddings": "analyses.embeddings",
    "evaluate": "evaluation.scoring",
    "load_classifier": "teaching.classifier",
    "load_model": "models.model",
    "load_run": "runs",
    "open_cube": "io.slide",
    "open_slide": "io.slide",
    "prototypes": "analyses.prototypes",
    "region_spectra": "analyses.region_spectra",
    "select_bands": "training.band_selection",
    "simulate": "phantom.cohort",
    "teach": "teaching.teacher",
    "train": "training.workflow",
    "unmix": "analyses.decompositions",
}
__all__ = ["InputError", *_HOMES]


def __dir__() -> list[str]:
    return sorted(__all__)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
