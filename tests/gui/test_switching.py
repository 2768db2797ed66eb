"""Layers that are filled in place must draw what new ones would."""

import numpy as np

from napari_mshan.phantom.cohort import Phantom
from tests.gui.acting import PATIENCE
from tests.making import rewrite


def test_any_slide_can_follow_any_other(qtbot, viewer, dock, tumour, large_scan, tmp_path):
    state = dock.state
    wide, wider = (
        Phantom(2, fields, (48, 900), seed=3).write(tmp_path / f"{fields}").parent / "slide001"
        for fields in (4, 9)
    )
    few_bands = rewrite(tumour, tmp_path / "few", lambda v: v[::4], lambda nm: nm[::4])
    slides = [tumour, wider, wide, large_scan, few_bands, tumour]

    def drawn(slide):
        state.open(slide, then=dock.start)
        qtbot.waitUntil(lambda: not (state.opener.busy or state.diagnoser.busy), timeout=PATIENCE)
        qtbot.wait(200)
        viewer.reset_view()
        layers = [(layer.name, layer.visible) for layer in viewer.layers]
        return (
            layers,
            viewer.dims.nsteps,
            viewer.screenshot(size=(400, 400), flash=False).astype(int),
        )

    drawn(wider)  # the docks widen once, which changes the size of the canvas
    for slide, (*layout, picture) in zip(slides, list(map(drawn, slides)), strict=True):
        viewer.layers.clear()
        *wanted, fresh = drawn(slide)
        assert layout == wanted
        assert np.abs(picture - fresh).mean() < 0.2, slide
