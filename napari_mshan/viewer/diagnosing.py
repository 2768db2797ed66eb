"""The background work behind a result on screen. torch loads here: viewing never needs it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from napari_mshan.diagnosis.disagreement import disagreement_map, rival
from napari_mshan.errors import InputError
from napari_mshan.io.slide import Slide
from napari_mshan.progress import Progress
from napari_mshan.spectra.display import Display
from napari_mshan.viewer import layers
from napari_mshan.viewer.layers import LayerData

if TYPE_CHECKING:
    from napari_mshan.diagnosis.result import Result


@contextmanager
def loading_torch(progress: Progress) -> Iterator[None]:
    progress("Loading the model", 0, 0)
    try:
        yield
    except (ImportError, OSError) as error:
        raise InputError(
            f"PyTorch did not load ({error}). `mshan diagnose` may still work."
        ) from error


def run_diagnosis(slide: Slide, model: str, device: str, progress: Progress) -> Result:
    with loading_torch(progress):
        from napari_mshan.diagnosis.pipeline import diagnose
    return diagnose(slide, model, device=device, progress=progress)


def explain(
    result: Result, display: Display, others: Iterable[Result] = (), *, even_invalid: bool = False
) -> list[LayerData]:
    """Do the costly parts of showing a result, and return its overlays."""
    _ = result.notes
    mask = []
    if result.mask:
        mask = [layers.overlay_layer(display, layers.UNASSESSED, result.mask.image)]
    if not (result.attention_maps and result.evidence_maps and (result.valid or even_invalid)):
        return mask
    _ = result.band_attention, result.assessed_area
    overlays = [
        layers.overlay_layer(display, layers.ATTENTION, result.attention_maps.image),
        layers.overlay_layer(display, layers.EVIDENCE, result.evidence_maps.image),
    ]
    if other := rival(result, others):
        overlays.insert(
            0, layers.overlay_layer(display, layers.DISAGREEMENT, disagreement_map(result, other))
        )
    for _, options, _ in overlays:
        options["name"] += " (not valid)" * (not result.valid)
    return mask + overlays
