"""A pathologist's day on the review screen."""

import json
import shutil
from unittest import mock

import numpy as np
import pytest
from qtpy.QtCore import Qt
from qtpy.QtWidgets import (
    QAbstractButton,
    QApplication,
    QDockWidget,
    QInputDialog,
    QLabel,
    QMessageBox,
    QScrollArea,
)

from napari_mshan import open_slide
from napari_mshan.gui import screen
from napari_mshan.gui.launch import open_viewer
from napari_mshan.io.cohort import read_cohort
from napari_mshan.io.outline_files import cohort_outlines
from napari_mshan.io.tables import read_table
from napari_mshan.viewer.drawing import RULER
from tests.gui.acting import click, column, open_named, press, settled, sign, worklist
from tests.making import pdf_text, write_rows

NO = QMessageBox.StandardButton.No


@pytest.fixture
def listed(qtbot, viewer, day):
    rows = [(f"slide{n:03}", f"P{n // 2}", f"S27-{n // 2}") for n in range(10)]
    widget = worklist(qtbot, viewer)
    widget.controller.add(write_rows(day / "list.csv", rows, ("slide", "patient", "Accession")))
    return settled(qtbot, widget)


def test_ten_cases_by_keyboard_alone(qtbot, viewer, listed, day):
    expected = {}
    press(qtbot, viewer, "PgDown")
    for _ in range(10):
        result, name = settled(qtbot, listed).state.result, listed.controller.opened[-8:]
        if not result:
            keys, expected[name] = ["1", "Return", "0", "Return"], "deferred"  # the first two fail
        elif not result.call:
            keys, expected[name] = ["C", "2", "Return", "1", "Esc", "1", "Return"], "normal"
        elif result.positive:
            keys, expected[name] = [".", "A", "2", "Return"], "tumour"
        else:
            keys, expected[name] = ["1", "Return"], "normal"
        press(qtbot, viewer, *keys)
    assert listed.progress.format() == "9 of 10 signed, 1 deferred"
    viewer.window.remove_dock_widget(listed)

    restarted = open_viewer(None)
    try:
        widget = worklist(qtbot, restarted)
        assert (
            dict(zip(column(widget, "Slide"), column(widget, "Sign-off"), strict=True)) == expected
        )
        entries = {entry.path[-8:]: entry for entry in widget.controller.store.signoffs()}
    finally:
        restarted.close()
    assert len(entries) == len(listed.controller.store.signoffs()) == 10
    assert (entries.pop("slide008").decision, entries["slide009"].comment) == (None, "2\n1")
    for name, entry in entries.items():
        number = int(name[-1])
        assert (entry.fingerprint, entry.patient, entry.accession) == (
            open_slide(day / name).fingerprint,
            f"P{number // 2}",
            f"S27-{number // 2}",
        )
        assert (entry.decision == "tumour") == bool(entry.verdicts) == (number in (1, 3, 5, 7))


def test_verdicts_and_regions_reach_the_report_and_the_next_training(
    qtbot, viewer, listed, tmp_path
):
    hotspots, panel = listed.state.hotspots, listed.diagnosis.result_panel.hotspots
    open_named(qtbot, listed, "slide001")
    press(qtbot, viewer, ".", "R")
    rejected = hotspots.spots[0]
    assert hotspots.lesions.area == pytest.approx(sum(spot.area for spot in hotspots.spots[1:]))
    panel.threshold.setValue(70)
    assert hotspots.lesions.accepted[0] is False
    press(qtbot, viewer, "M")
    regions = viewer.layers["Sign-off regions"]
    assert regions.mode == RULER
    regions.add_lines([[2, 2], [32, 42]])
    regions.add_rectangles([[36, 1], [46, 21]])
    assert regions.text.values.tolist() == ["50 µm", "200 µm²"]
    sign(qtbot, listed, "tumour", "P0")
    open_named(qtbot, listed, "slide003")
    assert (hotspots.threshold, hotspots.verdicts) == (50, [])
    open_named(qtbot, listed, "slide001")
    assert (panel.threshold.value(), hotspots.lesions.accepted[0]) == (70, False)

    listed.signing.write_report(tmp_path / "case.pdf")
    listed.signing.export_slide(tmp_path / "out")
    listed.signing.export_cohort(tmp_path / "next.csv")
    listed.signing.export_worklist(tmp_path / "all.csv")
    settled(qtbot, listed)
    text = pdf_text(tmp_path / "case.pdf")
    assert text.startswith("Patient: P0. Accession: S27-0. A case of 2 slides. 1 UNSIGNED.")
    for words in (
        "R1: 50 µm; R2: 200 µm²",
        "outlined at 70%",
        "not counted: hotspot 1",
        "slide000",
    ):
        assert words in text
    assert "NOT SIGNED" not in text
    outlines = json.loads(next(tmp_path.glob("out/*/outlines.geojson")).read_text("utf-8"))
    names = [feature["properties"]["name"] for feature in outlines["features"]]
    assert (names[-1], len(names)) == ("Drawn by the reviewer", len(hotspots.spots))
    cohort = read_cohort(tmp_path / "next.csv")
    slides, _ = cohort.open_all(None, lambda *_: None)
    outlined, problems = cohort_outlines(cohort, slides, ["normal", "tumour"], None)
    assert not problems
    (known,) = outlined.values()
    assert known.at(*np.array(rejected.centre)[:, None]).item() == 0
    assert known.at(np.array([40.0]), np.array([2.0])).item() == 1
    row = next(row for row in read_table(tmp_path / "all.csv") if row["decision"])
    assert (row["model"], row["blind"], row["accession"]) == ("mshan", "no", "S27-0")


def test_amending_asks_and_a_double_click_stores_one_entry(qtbot, viewer, listed):
    form, entries = listed.form, listed.controller.store.signoffs
    open_named(qtbot, listed, "slide001")
    form.comment.setPlainText("one\ntwo")
    press(qtbot, viewer, ".", "A", "1", "Return")
    assert ("accepted" in form.message.text(), entries()) == (True, [])
    press(qtbot, viewer, "2")
    for _ in range(2):
        click(qtbot, form.sign)
    qtbot.mouseDClick(form.sign_next, Qt.MouseButton.LeftButton)
    open_named(qtbot, settled(qtbot, listed), "slide001")
    assert (len(entries()), form.comment.toPlainText()) == (1, "one\ntwo")
    assert form.findings["tumour"].isChecked()
    with mock.patch.object(QMessageBox, "question", return_value=NO) as question:
        press(qtbot, viewer, "0", "Return")
        assert (question.call_count, len(entries())) == (1, 1)
        for typed in ("tumuor", "DCIS"):
            with mock.patch.object(QInputDialog, "getText", return_value=(typed, True)):
                click(qtbot, form.other)
    assert list(form.findings) == ["normal", "tumour", "DCIS", None]
    sign(qtbot, listed, "DCIS")
    assert [(e.decision, e.comment) for e in entries()] == [
        ("tumour", "one\ntwo"),
        ("DCIS", "one\ntwo"),
    ]


def test_cases_namesakes_and_search(qtbot, viewer, listed, day, tmp_path):
    listed.controller.add(shutil.copytree(day / "slide002", tmp_path / "other/slide000"))
    table = settled(qtbot, listed).controller.table
    patients = column(listed, "Patient")
    assert patients[:10:2] == patients[1:10:2]
    press(qtbot, viewer, "/", *"SLIDE000")
    assert sorted(map(table.name, table.rows)) == ["slide000 in day", "slide000 in other"]
    listed.search.setText("p4 unreadable")
    press(qtbot, viewer, "Return")
    assert settled(qtbot, listed).signing.listing.path.endswith("slide008")


def test_the_screen_fits_and_comes_back(qtbot, viewer, listed):
    window = listed.window()

    def check():
        qtbot.wait(100)
        names = ["Worklist", "Review screen", "Diagnosis"]
        docks = [screen.find(viewer, name) for name in names]
        # A dock gets its short title once it has settled, which is when it may add the banner.
        assert [dock and dock.parent().windowTitle() for dock in docks] == names
        left, top, right = (dock.parent().geometry() for dock in docks)
        assert window.size().width() == 1366 and window.height() == 740
        assert left.right() < top.left() < top.right() < right.left()
        assert left.height() > 650 and window.centralWidget().width() > 550
        for dock in docks:
            for area in (dock, *dock.findChildren(QScrollArea)):
                bars = area.verticalScrollBar(), area.horizontalScrollBar()
                assert not area.isVisible() or [bar.maximum() for bar in bars] == [0, 0]
            shown = [
                w.text() for w in dock.findChildren((QLabel, QAbstractButton)) if w.isVisible()
            ]
            assert not any(word in " ".join(shown) for word in ("uint16", "Device"))

    window.resize(1366, 740)
    for name in ("slide009", "slide001"):
        open_named(qtbot, listed, name)
        qtbot.waitUntil(check)
    for name in ("Worklist", "Diagnosis", "Review screen"):
        viewer.window.remove_dock_widget(screen.find(viewer, name))
        QApplication.processEvents()
        assert window.findChild(QDockWidget, "layer list").isVisible() == (name == "Worklist")
        if banner := screen.find(viewer, "Review screen"):
            banner.parent().hide()  # as its entry in the Plugins menu does
        else:
            viewer.window.add_plugin_dock_widget("napari-mshan", "Review screen")
        qtbot.waitUntil(check)
    press(qtbot, viewer, "O")
    assert not (viewer.layers["Evidence"].visible or viewer.layers["Hotspots"].visible)
