"""A sign-off belongs to the slide, the reviewer and the result that were on screen."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from qtpy.QtCore import Qt

from napari_mshan import InputError, open_cube
from napari_mshan.io.cohort import read_cohort
from napari_mshan.io.tables import read_table
from napari_mshan.viewer.drawing import LASSO
from tests.gui.acting import (
    click,
    column,
    drop,
    names,
    open_named,
    run_diagnosis,
    settled,
    sign,
    worklist,
)
from tests.making import write_rows


@pytest.fixture
def listed(qtbot, viewer, day):
    widget = worklist(qtbot, viewer)
    widget.controller.add(day)
    return settled(qtbot, widget)


@pytest.fixture
def blind(qtbot, viewer, day):
    widget = worklist(qtbot, viewer)
    widget.blind.setChecked(True)
    widget.form.reviewer.setText("Ann")
    widget.controller.add(day)
    return settled(qtbot, widget)


def on_screen(widget):
    """The slide that is highlighted, that is on the canvas, and that the form would sign."""
    rows, slide = widget.view.selectionModel().selectedRows(1), widget.state.slide
    form = widget.form.sign.isEnabled() and Path(widget.signing.listing.path).name
    return rows[0].data() if rows else None, slide and slide.name, form or None


def test_highlight_canvas_and_form_agree(qtbot, listed, dock, day, tumour):
    first, second = column(listed, "Slide")[:2]
    open_named(qtbot, listed, first)
    qtbot.keyClick(listed.view, Qt.Key.Key_Down)
    assert on_screen(listed) == (second, None, None)
    sign(qtbot, settled(qtbot, listed), "tumour")
    assert on_screen(listed) == (second,) * 3
    assert listed.controller.store.signoffs()[0].path.endswith(second)
    open_named(qtbot, listed, "slide008")
    assert (on_screen(listed), names(listed.state.viewer)) == (("slide008", None, "slide008"), [])
    drop(qtbot, dock, day / "slide002")
    assert on_screen(listed) == ("slide002",) * 3
    listed.model.setCurrentText("no model")  # which sorts the rows anew
    assert on_screen(settled(qtbot, listed)) == ("slide002",) * 3
    drop(qtbot, dock, tumour)
    assert on_screen(listed) == (None, "slide001", "slide001")


@pytest.mark.parametrize("action", ["export", "sign", "diagnose", "wait"])
def test_nothing_old_is_laid_over_changed_files(qtbot, listed, dock, day, tmp_path, action):
    open_named(qtbot, listed, "slide001")
    sign(qtbot, listed, "tumour")
    shutil.copytree(day / "slide000", day / "slide001", dirs_exist_ok=True)
    if action == "export":
        with pytest.raises(InputError, match="have changed"):
            listed.signing.export_slide(tmp_path / "out")
    elif action == "sign":
        sign(qtbot, listed, "normal")
    elif action == "diagnose":
        click(qtbot, dock.run)
    else:
        listed.controller._look_again()
    qtbot.waitUntil(
        lambda: not (listed.controller.busy or dock.state.diagnoser.busy), timeout=60_000
    )
    assert (listed.state.result.call, listed.form.history.text()) == ("normal", "")
    assert (len(listed.controller.store.signoffs()), (tmp_path / "out").exists()) == (1, False)


def test_a_cleared_result_is_not_stored_with_a_sign_off(qtbot, listed, dock):
    open_named(qtbot, listed, "slide001")
    dock.slide_panel.pixel_size.setValue(4)
    sign(qtbot, listed, "tumour")
    (entry,) = listed.controller.store.signoffs()
    assert (entry.model_call, entry.model_checksum) == (None, None)


def test_the_next_blind_reviewer_starts_with_nothing(qtbot, viewer, blind, tmp_path):
    open_named(qtbot, blind, "slide001")
    blind.signing.form.drawing.use(LASSO)
    viewer.layers["Sign-off regions"].add_rectangles([[1, 2], [9, 8]])
    blind.form.comment.setPlainText("at the edge")
    sign(qtbot, blind, "tumour")
    open_named(qtbot, blind, "slide002")
    blind.form.comment.setPlainText("a draft")
    open_named(qtbot, blind, "slide001")
    blind.form.reviewer.clear()
    qtbot.keyClicks(blind.form.reviewer, "Ann")
    assert settled(qtbot, blind).state.result is None  # the name may go on
    qtbot.keyClicks(blind.form.reviewer, "a\r")
    form = settled(qtbot, blind).form
    assert (blind.signing.form.draft.decision, form.comment.toPlainText(), len(names(viewer))) == (
        "",
        "",
        3,
    )
    blind.signing.export_worklist(tmp_path / "list.csv")
    assert {row["decision"] + row["comment"] for row in read_table(tmp_path / "list.csv")} == {""}
    sign(qtbot, blind, "normal")
    entry = blind.controller.store.signoffs()[-1]
    assert (entry.reviewer, entry.regions, entry.blind, entry.model_call) == (
        "Anna",
        [],
        True,
        "tumour",
    )
    open_named(qtbot, blind, "slide002")
    assert form.comment.toPlainText() == ""
    form.reviewer.setText("Ann")
    assert form.comment.toPlainText() == "a draft"


def test_a_call_seen_in_the_table_before_a_restart_is_not_blind(qtbot, viewer, listed):
    import napari

    viewer.window.remove_dock_widget(listed)
    listed.controller.memory.setValue("blind", True)
    other = napari.Viewer()
    try:
        widget = worklist(qtbot, other)
        for reviewer in (widget.form.reviewer.text(), "Somebody else"):
            widget.form.reviewer.setText(reviewer)
            open_named(qtbot, widget, "slide001")
            sign(qtbot, widget, "tumour")
        assert [entry.blind for entry in widget.controller.store.signoffs()] == [False, True]
    finally:
        other.close()


def test_a_call_seen_before_the_worklist_opened_is_not_blind(qtbot, viewer, dock, tumour):
    drop(qtbot, dock, tumour)
    run_diagnosis(qtbot, dock)
    widget = worklist(qtbot, viewer)
    widget.blind.setChecked(True)
    sign(qtbot, widget, "tumour")
    assert not widget.controller.store.signoffs()[0].blind


def test_the_model_box_names_the_model_of_the_result(qtbot, listed, dock):
    def named():
        result = settled(qtbot, listed).state.result
        return dock.model.currentData(), result and result.model.name

    open_named(qtbot, listed, "slide001")
    dock.model.setCurrentIndex(dock.model.findData("dsagl"))
    assert named() == ("dsagl",) * 2
    listed.model.setCurrentIndex(listed.model.findData("mshan"))
    assert named() == ("mshan",) * 2
    dock.model.setCurrentText("no model")
    assert (named(), dock.run.isEnabled()) == ((None, None), False)


def test_a_table_updates_the_slides_already_listed(qtbot, listed, day, tmp_path):
    def add(*cells, header=("slide", "patient")):
        listed.controller.add(write_rows(day / "t.csv", [("slide001", *cells)], header))
        return settled(qtbot, listed).state.result.call

    open_named(qtbot, listed, "slide001")
    sign(qtbot, listed, "tumour", patient="")
    add("P77")
    listed.signing.export_worklist(tmp_path / "list.csv")
    listed.signing.export_cohort(tmp_path / "next.csv")
    assert settled(qtbot, listed).form.patient.text() == "P77"
    assert read_cohort(tmp_path / "next.csv").rows[0].patient == "P77"
    assert "P77" in [row["patient"] for row in read_table(tmp_path / "list.csv")]
    np.savetxt(day / "nm.txt", open_cube(day / "slide001/field01.hdr").wavelengths + 60)
    assert add("P77", "nm.txt", header=("slide", "patient", "wavelengths")) is None
    assert add("P77") == "tumour"
