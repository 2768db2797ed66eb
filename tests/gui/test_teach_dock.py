import numpy as np
import pytest
from PIL import Image
from qtpy.QtWidgets import QFileDialog, QPushButton

from napari_mshan import load_classifier
from tests.gui.acting import PATIENCE, click, drop, names, run_diagnosis
from tests.painted import NM, TRUTH, tissue, write_slide
from tests.scans import TILE


def press(qtbot, dock, text, number=0):
    click(qtbot, [b for b in dock.findChildren(QPushButton) if b.text() == text][number])


def settle(qtbot, teach):
    qtbot.wait(30)
    runners = (teach.state.opener, teach.teaching.runner, teach.writer)
    qtbot.waitUntil(lambda: not any(runner.busy for runner in runners), timeout=PATIENCE)


def open_teach(qtbot, viewer, slide=None):
    teach = viewer.window.add_plugin_dock_widget("napari-mshan", "Teach")[1]
    if slide:
        teach.state.open(slide)
    settle(qtbot, teach)
    return teach


def paint(qtbot, teach, label, top, left, side=8):
    """A square, whose place is given in the viewer's world."""
    teach.table.cellClicked.emit(label - 1, 0)
    layer = teach.state.viewer.layers.selection.active
    corners = np.add((top, left), side * np.array([(0, 0), (0, 1), (1, 1), (1, 0)]))
    layer.paint_polygon([layer.world_to_data(corner) for corner in corners], layer.selected_label)
    settle(qtbot, teach)
    assert teach.message.text() == ""


def test_from_a_refusal_to_a_saved_map(qtbot, viewer, dock, tmp_path, monkeypatch):
    drop(qtbot, dock, write_slide(tmp_path / "slide", tissue(0), tissue(1)))
    assert run_diagnosis(qtbot, dock).call is None
    assert "Teach a classifier" in dock.result_panel.notes.text()
    press(qtbot, dock, "Teach by painting")
    teach = open_teach(qtbot, viewer)
    teach.table.item(0, 0).setText("<b>tumour")
    paint(qtbot, teach, 1, 20, 10, 24)
    assert "Classes" not in names(viewer)
    paint(qtbot, teach, 2, 20, 120, 24)
    assert (viewer.layers["Classes"].data[:, :96] == TRUTH).mean() > 0.9
    assert names(viewer)[-3:] == ["Classes", "Unsure", "Strokes"]
    assert viewer.layers["Strokes"].mode == "paint"
    assert float(teach.table.item(0, 2).text().rstrip("%")) == pytest.approx(33, abs=5)
    assert "needs two separate strokes" in teach.summary.text()
    paint(qtbot, teach, 1, 100, 10)
    paint(qtbot, teach, 2, 100, 120)
    assert "(4 strokes)" in teach.summary.text()
    assert "600 nm" in teach.summary.text()
    press(qtbot, teach, "Undo")
    settle(qtbot, teach)
    assert "needs two separate strokes" in teach.summary.text()

    file = str(tmp_path / "c.safetensors")
    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(tmp_path / "out"))
    for dialog in ("getSaveFileName", "getOpenFileName"):
        monkeypatch.setattr(QFileDialog, dialog, lambda *_: (file, ""))
    shown = viewer.layers["Classes"].data.copy()
    for text in ("Save map…", "Save classifier…", "New"):
        press(qtbot, teach, text)
        settle(qtbot, teach)
    np.testing.assert_array_equal(Image.open(next(tmp_path.glob("out/*/labels.png"))), shown)
    assert load_classifier(file).classes[1] == "<b>tumour"
    assert not {"Classes", "Strokes"} & set(names(viewer))
    press(qtbot, teach, "Open…")
    settle(qtbot, teach)
    np.testing.assert_array_equal(viewer.layers["Classes"].data, shown)


def test_strokes_outlive_the_slide_the_dock_and_the_window(qtbot, viewer, tmp_path):
    first, second = (write_slide(tmp_path / str(n), tissue(n)) for n in (0, 1))
    teach = open_teach(qtbot, viewer, first)
    paint(qtbot, teach, 1, 20, 10, 24)
    painted = viewer.layers["Strokes"].data.copy()
    viewer.window.remove_dock_widget(teach)
    teach = open_teach(qtbot, viewer, second)
    paint(qtbot, teach, 2, 20, 120, 24)
    assert (viewer.layers["Classes"].data == TRUTH).mean() > 0.9
    open_teach(qtbot, viewer, write_slide(tmp_path / "far", tissue(2), wavelengths=NM + 300))
    assert "do not suit" in teach.message.text()
    assert "Classes" not in names(viewer)
    viewer.layers.clear()

    later = type(viewer)()
    try:
        open_teach(qtbot, later, first)
        np.testing.assert_array_equal(later.layers["Strokes"].data, painted)
        assert (later.layers["Classes"].data == TRUTH).mean() > 0.9
    finally:
        later.close()


def test_strokes_and_map_line_up_with_a_scan(qtbot, viewer, large_scan):
    teach, tile = open_teach(qtbot, viewer, large_scan), TILE * 0.5
    paint(qtbot, teach, 1, 5.3 * tile, 7.3 * tile, 50)
    paint(qtbot, teach, 2, 2.3 * tile, 4.3 * tile, 100)
    places = [(5.5, 8.5), (7.5, 5.5), (0.5, 0.5)]
    classes = viewer.layers["Classes"]
    assert [classes.get_value(np.multiply(p, tile), world=True) for p in places] == [1, 2, 0]
