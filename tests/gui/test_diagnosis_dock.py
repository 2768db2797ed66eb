import subprocess
import sys
import threading

import numpy as np
import pytest
from napari.utils.notifications import notification_manager
from qtpy.QtCore import Qt
from scipy import ndimage

from napari_mshan import diagnose, open_slide
from napari_mshan.gui import screen
from napari_mshan.gui.reader import get_reader
from napari_mshan.phantom import sample
from napari_mshan.phantom.cohort import Phantom
from napari_mshan.spectra.display import mosaic
from tests.bags import simulated_features, write_bag
from tests.gui.acting import PATIENCE, click, drop, names, press, run_diagnosis
from tests.making import rewrite

SLIDE_LAYERS = ["Pseudo-RGB", "Bands", "Field names"]


def test_run_puts_the_overlay_on_the_right_pixels(qtbot, viewer, dock, tumour):
    drop(qtbot, dock, tumour)
    dock.slide_panel.pixel_size.setValue(1.1)
    expected = diagnose(open_slide(tumour, pixel_size=1.1))
    assert run_diagnosis(qtbot, dock).probabilities == expected.probabilities
    nests = np.load(tumour.parent / "truth/slide001.npz")["nests"].any(axis=(1, 2)).sum()
    assert dock.result_panel.call.text() == f"Tumour found in {nests} of the 4 fields imaged"
    assert "Demonstration" in dock.result_panel.notes.text()
    assert "slide001" in viewer.canvas.overlays.text.text
    assert viewer.canvas.overlays.scale_bar.visible

    assert (viewer.layers["Evidence"].visible, viewer.layers["Attention"].visible) == (True, False)
    dock.explanation.overlays["Attention"].click()
    assert (viewer.layers["Evidence"].visible, viewer.layers["Attention"].visible) == (False, True)
    overlay, bands = viewer.layers["Attention"], viewer.layers["Bands"]
    assert (overlay.ndim, screen.find(viewer, screen.BANNER).key.roles) == (2, ["Attention"])
    for field, wanted in zip(expected.slide.fields, expected.attention_maps, strict=True):
        top, left = field.origin
        np.testing.assert_array_equal(overlay.data[top : top + 91, left : left + 70], wanted)
        world = overlay.data_to_world((top + 3, left + 4))
        np.testing.assert_allclose(world, np.array((top + 3, left + 4)) * 1.1)
        place = np.round(bands.world_to_data((9, *world))).astype(int)
        assert bands.data[tuple(place)] == pytest.approx(field.data[9, 3, 4] / 10000)

    dock.tabs.setCurrentIndex(1)
    dock.explanation.prototypes.click()
    qtbot.waitUntil(lambda: not dock.explanation.runner.busy, timeout=PATIENCE)
    tiles = expected.to_frame("tiles")
    assert list(viewer.layers["Prototypes"].data[tiles["y"], tiles["x"]]) == list(
        tiles["prototype"]
    )
    ranking, top = dock.explanation.ranking, expected.slide.fields[expected.ranking[0]]
    assert ranking.item(0).text().startswith(top.name)
    qtbot.mouseClick(
        ranking.viewport(),
        Qt.MouseButton.LeftButton,
        pos=ranking.visualItemRect(ranking.item(0)).center(),
    )
    np.testing.assert_allclose(
        viewer.scene.camera.center[-2:], np.add(top.origin, (45, 34.5)) * 1.1
    )


def test_slider_shows_nanometres_and_a_band_can_be_pinned(qtbot, viewer, dock, tumour):
    drop(qtbot, dock, tumour)
    viewer.dims.set_current_step(0, 100)
    assert (viewer.dims.axis_labels[0], viewer.layers["Bands"].visible) == ("897 nm", True)
    click(qtbot, dock.slide_panel.pin)
    viewer.dims.set_current_step(0, 3)
    stored = open_slide(tumour).fields[0].data[100]
    np.testing.assert_allclose(viewer.layers["897 nm"].data[:91, :70], stored / 10000, rtol=1e-6)


def test_napari_s_own_open_replaces_the_slide_and_its_result(qtbot, viewer, dock, normal, tumour):
    viewer.open(tumour, plugin="napari-mshan")
    run_diagnosis(qtbot, dock)
    viewer.open(normal, plugin="napari-mshan")
    assert names(viewer) == SLIDE_LAYERS
    assert (
        dock.state.slide.name,
        dock.result_panel.call.text(),
        dock.explanation.ranking.count(),
    ) == ("slide000", "", 0)
    assert run_diagnosis(qtbot, dock).call == "normal"


@pytest.mark.parametrize("interruption", ["open", "cancel", "close"])
def test_a_late_answer_is_dropped(qtbot, viewer, dock, normal, tumour, monkeypatch, interruption):
    release, returned = threading.Event(), threading.Event()

    def slow(slide, *_):
        release.wait(60)
        result = diagnose(slide)
        returned.set()
        return result

    monkeypatch.setattr("napari_mshan.viewer.state.run_diagnosis", slow)
    drop(qtbot, dock, tumour)
    click(qtbot, dock.run)
    if interruption == "open":
        drop(qtbot, dock, normal)
    elif interruption == "cancel":
        click(qtbot, dock.cancel)
    else:
        viewer.window.remove_dock_widget(dock)
    release.set()
    qtbot.waitUntil(
        lambda: returned.is_set() and all(t.name != "mshan-job" for t in threading.enumerate()),
        timeout=PATIENCE,
    )
    qtbot.wait(50)
    assert (dock.state.result, names(viewer)) == (None, SLIDE_LAYERS)


def test_foreign_slide_shows_no_finding_unless_asked(qtbot, viewer, dock, tumour, tmp_path):
    drop(qtbot, dock, rewrite(tumour, tmp_path, reflectance_scale_factor=None))
    run_diagnosis(qtbot, dock)
    assert (dock.result_panel.call.text(), names(viewer), dock.explanation.ranking.count()) == (
        "No call",
        SLIDE_LAYERS,
        0,
    )
    assert "raw counts" in dock.result_panel.details.text()
    assert dock.next_steps.isVisible()
    dock.show_invalid.click()
    qtbot.waitUntil(lambda: not dock.state.diagnoser.busy, timeout=PATIENCE)
    assert names(viewer)[3:] == ["Attention (not valid)", "Evidence (not valid)"]
    assert "NOT VALID" in dock.explanation.ranking_title.text()


def test_bad_file_is_a_message_and_the_slide_stays(qtbot, viewer, dock, normal, tmp_path):
    (rewrite(normal, tmp_path) / "field02.raw").write_bytes(b"cut")
    drop(qtbot, dock, normal)
    drop(qtbot, dock, tmp_path)
    assert "field02.raw is cut short" in dock.message.text()
    assert viewer.open(tmp_path, plugin="napari-mshan") == []
    assert "field02.raw is cut short" in notification_manager.records[-1].message
    assert dock.state.slide.name == "slide000"


def test_torch_s_errors_reach_the_user(qtbot, dock, normal, monkeypatch):
    def fail(*_):
        raise RuntimeError("out of memory")

    monkeypatch.setattr("napari_mshan.viewer.state.run_diagnosis", fail)
    drop(qtbot, dock, normal)
    assert run_diagnosis(qtbot, dock) is None
    assert ("out of memory" in dock.message.text(), dock.run.isEnabled()) == (True, True)


def test_sample_opens_before_the_dock_does(viewer, tmp_path, monkeypatch):
    monkeypatch.setenv("MSHAN_CACHE", str(tmp_path))
    monkeypatch.setattr(sample, "SAMPLE", Phantom(1, 2, (40, 40)))
    viewer.open_sample("napari-mshan", "simulated-slide")
    assert names(viewer) == SLIDE_LAYERS
    assert viewer.window.add_plugin_dock_widget("napari-mshan", "Diagnosis")[1].run.isEnabled()


def test_reader_declines_other_files(tmp_path):
    (tmp_path / "photo.hdr").write_text("#?RADIANCE\n")
    (tmp_path / "x.dat").touch()
    assert [get_reader(str(path)) for path in (tmp_path, *tmp_path.iterdir())] == [None] * 3


@pytest.mark.usefixtures("viewer")
def test_viewing_does_not_load_torch_and_an_encoder_loads_beside_opengl(tumour):
    script = """
import sys
from qtpy.QtWidgets import QApplication
from napari_mshan import open_slide
from napari_mshan.gui.launch import open_viewer
viewer = open_viewer(open_slide(sys.argv[1]))
while len(viewer.layers) < 3:
    QApplication.processEvents()
assert "torch" not in sys.modules
viewer.screenshot()
from napari_mshan.models.hub import find_encoder
from napari_mshan.models.pretrained import load_encoder
load_encoder(find_encoder("microsoft/resnet-18", lambda *_: None))
viewer.close()
"""
    subprocess.run([sys.executable, "-c", script, tumour], check=True, timeout=120)


def test_hotspots_are_outlined_and_stepped_through_by_key(qtbot, viewer, dock, tumour, phantoms):
    drop(qtbot, dock, tumour)
    result, panel = run_diagnosis(qtbot, dock), dock.result_panel.hotspots
    nests = mosaic(result.slide, np.load(phantoms / "truth/slide001.npz")["nests"]) > 0
    assert panel.list.count() == len(result.hotspots()) >= 1
    outline = (
        viewer.layers["Hotspots"].data[:, 0].round().astype(int).clip(0, np.array(nests.shape) - 1)
    )
    assert ndimage.distance_transform_edt(~nests)[tuple(outline.T)].max() < 8
    press(qtbot, viewer, ".")
    assert panel.list.currentRow() == 0
    assert result.slide.fields[result.hotspots()[0].field].origin == tuple(
        np.round(np.subtract(viewer.scene.camera.center[-2:], (45, 34.5)))
    )
    length = len(outline)
    panel.threshold.setValue(99)
    assert len(viewer.layers["Hotspots"].data) < length


def test_a_second_model_shows_where_they_disagree(qtbot, viewer, dock, tumour):
    drop(qtbot, dock, tumour)
    first = run_diagnosis(qtbot, dock)
    dock.model.select("dsagl")
    second = run_diagnosis(qtbot, dock)
    assert "agree" in dock.explanation.second_opinion.text()
    expected = (second.evidence_maps[0] > 0).astype(int) - (first.evidence_maps[0] > 0)
    np.testing.assert_array_equal(viewer.layers["Disagreement"].data[:91, :70], expected)


def test_the_dock_asks_for_a_band_axis_and_reports_quality(qtbot, dock, normal, tmp_path):
    np.save(tmp_path / "a.npy", np.minimum(open_slide(normal).fields[0].data, 9000))
    drop(qtbot, dock, tmp_path / "a.npy")
    assert ("which axis" in dock.message.text(), dock.slide_panel.details.isExpanded()) == (
        True,
        True,
    )
    dock.slide_panel.band_axis.setCurrentText("first")
    dock.slide_panel.reopen.click()  # the panel may still be sliding open
    panel = dock.slide_panel
    qtbot.waitUntil(lambda: not (dock.state.opener.busy or panel.checker.busy), timeout=PATIENCE)
    assert "128 bands" in panel.about.text(), dock.message.text()
    assert "Saturated" in panel.quality.text()


def test_unassessed_tissue_is_a_layer_even_with_no_call(qtbot, viewer, dock, normal, tmp_path):
    def inked(values):
        values[:, 20:50, 20:50] //= 100
        return values

    drop(qtbot, dock, rewrite(normal, tmp_path / "inked", inked))
    assert run_diagnosis(qtbot, dock).call is None
    assert viewer.layers["Unassessed"].visible and "Evidence" not in viewer.layers
    assert np.asarray(viewer.layers["Unassessed"].data[30:40, 30:40]).min() == 1
    drop(qtbot, dock, normal)
    run_diagnosis(qtbot, dock)
    assert "Unassessed" not in viewer.layers


def test_a_feature_bag_shows_its_heatmap(qtbot, viewer, dock, bag_run, tmp_path):
    drop(qtbot, dock, write_bag(tmp_path / "a.h5", simulated_features(900, tumour=(10, 11))))
    dock.model.use_file(bag_run.folder)
    assert run_diagnosis(qtbot, dock).call == "tumour"
    assert viewer.layers["Features"].visible and viewer.layers["Evidence"].visible
