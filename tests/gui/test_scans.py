import numpy as np
import pytest

from napari_mshan.gui.reader import get_reader
from tests.gui.acting import PATIENCE, drop, names, run_diagnosis
from tests.scans import simulated_scan, write_scan


def test_evidence_is_drawn_on_the_tumour_at_two_levels(qtbot, viewer, dock, large_scan, scan_run):
    viewer.window.resize(1500, 900)  # the canvas's size sets the level
    viewer.open(large_scan, plugin="napari-mshan")
    assert (names(viewer), viewer.layers[0].multiscale) == (["Scan"], True)
    assert viewer.canvas.overlays.scale_bar.visible
    dock.model.use_file(scan_run.folder)
    assert run_diagnosis(qtbot, dock).call == "tumour"
    viewer.layers["Hotspots"].visible = False
    evidence, levels = viewer.layers["Evidence"], []
    corner, size = np.array([5, 7]) * 224, np.array([1, 2]) * 224
    for margin in (100, 1500):
        dock.state.layer_manager.fly_to(corner - margin, size + 2 * margin)
        pictures = []
        for evidence.visible in (False, True):
            viewer.screenshot(flash=False)  # the level is chosen while drawing
            pictures.append(viewer.screenshot(flash=False).astype(int))
        levels.append(evidence.data_level)
        painted = np.argwhere(np.abs(pictures[1] - pictures[0]).max(axis=2) > 25)
        camera, middle = viewer.scene.camera, np.array(pictures[0].shape[:2]) / 2
        world = (
            np.array([painted.min(0), painted.max(0) + 1]) - middle
        ) / camera.zoom + camera.center[-2:]
        np.testing.assert_allclose(world / 0.5, [corner, corner + size], atol=24)
    assert levels[0] == 0 < levels[1]
    hotspots = dock.result_panel.hotspots
    qtbot.waitUntil(lambda: not hotspots.runner.busy, timeout=PATIENCE)
    assert not hotspots.list.item(0).icon().isNull()


@pytest.mark.parametrize("another_open", [False, True])
def test_the_dock_asks_for_a_missing_resolution(qtbot, dock, normal, tmp_path, another_open):
    path = write_scan(tmp_path / "a.tif", simulated_scan(0, [(0, 0), (1, 1)]), None)
    assert get_reader(str(path))
    if another_open:
        drop(qtbot, dock, normal)
    drop(qtbot, dock, path)
    assert (
        "states no resolution" in dock.message.text(),
        dock.slide_panel.details.isExpanded(),
    ) == (True, True)
    for size, tiles in ((0.5, 2), (1.0, 8)):
        dock.slide_panel.pixel_size.setValue(size)
        qtbot.waitUntil(lambda: not dock.state.opener.busy, timeout=PATIENCE)
        assert (dock.state.slide.pixel_size, len(dock.state.slide.fields)) == (size, tiles)


def test_the_worklist_reopens_a_scan_s_stored_result(qtbot, viewer, large_scan, scan_run):
    controller = viewer.window.add_plugin_dock_widget("napari-mshan", "Worklist")[1].controller
    spectra = viewer.window.add_plugin_dock_widget("napari-mshan", "Spectra")[1]
    controller.state.use_model(str(scan_run.folder))
    controller.add(large_scan.parent)
    qtbot.waitUntil(lambda: bool(controller.listings) and not controller.busy, timeout=PATIENCE)
    controller.open(controller.listings[0])
    qtbot.waitUntil(lambda: not controller.busy, timeout=PATIENCE)
    assert (controller.state.result.call, "Evidence" in names(viewer)) == ("tumour", True)
    assert spectra.hint.text() == "A colour scan has no spectra."
