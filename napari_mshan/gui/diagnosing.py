"""The background job behind Run diagnosis."""

from __future__ import annotations

from typing import TYPE_CHECKING

from napari_mshan.errors import InputError
from napari_mshan.gui.layers import LayerData, attention_layer
from napari_mshan.io.slide import Slide
from napari_mshan.progress import Progress
from napari_mshan.spectra.display import Display

if TYPE_CHECKING:
    from napari_mshan.diagnosis.result import Result


def run_diagnosis(slide: Slide, model: str, device: str, progress: Progress) -> Result:
    """torch loads here, off the GUI thread, so that viewing never needs it."""
    progress("Loading the model", 0, 0)
    try:
        from napari_mshan.diagnosis.pipeline import diagnose
    except (ImportError, OSError) as error:
        raise InputError(
            f"PyTorch did not load ({error}). `mshan diagnose` may still work."
        ) from error
    result = diagnose(slide, model, device=device, progress=progress)
    _ = result.notes  # reads the files, so it belongs on this thread
    return result


def explain(result: Result, display: Display) -> list[LayerData]:
    """Do the costly parts of showing a result, and return its overlays."""
    if result.attention_maps is None:
        return []
    _ = result.band_attention
    overlays = [attention_layer(display, result.attention_maps)]
    for _, options, _ in overlays:
        options["name"] += " (not valid)" * (not result.valid)
    return overlays
