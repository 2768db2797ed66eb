import shutil

from napari_mshan.io.cohort import read_cohort
from napari_mshan.io.tables import read_table
from napari_mshan.review import result_cache
from napari_mshan.viewer.drawing import LASSO
from tests.gui.acting import (
    PATIENCE,
    column,
    names,
    open_named,
    press,
    settled,
    sign,
    worklist,
)


def test_a_day(qtbot, viewer, day, tmp_path, monkeypatch):
    widget = worklist(qtbot, viewer)
    widget.controller.add(day)
    settled(qtbot, widget)
    assert [cell.split(",")[0] for cell in column(widget, "Model")] == ["tumour"] * 4 + [
        "no call",
        "unreadable",
    ] + ["normal"] * 4
    monkeypatch.setattr(
        result_cache, "diagnose", None
    )  # from here on, every result is a stored one

    open_named(qtbot, widget, "slide001")
    assert (
        "Evidence" in names(viewer),
        "Tumour found" in widget.diagnosis.result_panel.call.text(),
    ) == (True, True)
    widget.signing.form.drawing.use(LASSO)
    viewer.layers["Sign-off regions"].add_rectangles([[1, 2], [9, 8]])
    widget.form.comment.setPlainText("=see <b>edge</b>")
    sign(qtbot, widget, "normal")
    sign(qtbot, widget, "tumour")
    following = column(widget, "Slide")[column(widget, "Slide").index("slide001") + 1]
    press(qtbot, viewer, "PgDown")
    assert settled(qtbot, widget).state.slide.name == following
    assert "Sign-off regions" not in names(viewer)
    open_named(qtbot, widget, "slide009")
    assert "Evidence" not in names(viewer)
    sign(qtbot, widget, "normal", "P2")
    open_named(qtbot, widget, "slide000")
    sign(qtbot, widget, None)
    open_named(qtbot, widget, "slide008")
    assert "cut short" in widget.diagnosis.message.text()
    before = [column(widget, title) for title in ("Slide", "Model", "Sign-off")]

    viewer.window.remove_dock_widget(widget)
    widget = worklist(qtbot, viewer)
    assert [column(widget, title) for title in ("Slide", "Model", "Sign-off")] == before
    assert {name: said for name, said in zip(before[0], before[2], strict=True) if said} == {
        "slide001": "tumour",
        "slide009": "normal",
        "slide000": "deferred",
    }
    open_named(qtbot, widget, "slide001")
    assert [entry.decision for entry in widget.signing.history] == ["normal", "tumour"]
    assert viewer.layers["Sign-off regions"].data[0].max(axis=0).tolist() == [9, 8]

    widget.signing.export_worklist(tmp_path / "list.csv")
    widget.signing.export_cohort(tmp_path / "next.csv")
    widget.signing.export_slide(tmp_path / "out")
    settled(qtbot, widget)
    assert (
        len(read_table(tmp_path / "list.csv")),
        "'=see" in (tmp_path / "list.csv").read_text("utf-8"),
    ) == (10, True)
    assert [
        (r.slide[-8:], r.patient, r.label) for r in read_cohort(tmp_path / "next.csv").rows
    ] == [("slide001", "P1", "tumour"), ("slide009", "P2", "normal")]
    assert len(list(tmp_path.glob("out/slide001-*/report.pdf"))) == 1


def test_blind_review_hides_everything_until_the_answer(qtbot, viewer, dock, day, tmp_path):
    widget = worklist(qtbot, viewer)
    widget.blind.setChecked(True)
    widget.controller.add(day / "cohort.csv")
    settled(qtbot, widget)
    assert column(widget, "Slide") == [f"slide{n:03}" for n in range(10)]
    assert set(column(widget, "Model")) == {"hidden", "unreadable"}
    open_named(qtbot, widget, "slide001")
    sign(qtbot, widget, None)
    settled(qtbot, widget).signing.export_worklist(tmp_path / "list.csv")
    assert (
        len(names(viewer)),
        widget.diagnosis.result_panel.call.text(),
        dock.run.isEnabled(),
    ) == (3, "", False)
    assert {row["call"] + row["probability"] for row in read_table(tmp_path / "list.csv")} == {""}
    sign(qtbot, widget, "tumour")
    assert "Evidence" in names(viewer)
    open_named(qtbot, widget, "slide002")
    sign(qtbot, widget, "tumour")
    sign(qtbot, widget, "normal")  # a change of mind after seeing the model does not count
    assert "agreed with the model on 1 of 2" in widget.status.text()


def test_a_changed_slide_or_no_model_shows_no_old_result(qtbot, viewer, day):
    widget = worklist(qtbot, viewer)
    widget.controller.add(day / "slide001")
    open_named(qtbot, settled(qtbot, widget), "slide001")
    sign(qtbot, widget, "tumour")
    shutil.copytree(day / "slide000", day / "slide001", dirs_exist_ok=True)
    open_named(qtbot, widget, "slide001")
    assert (widget.state.result.call, column(widget, "Model"), column(widget, "Sign-off")) == (
        "normal",
        ["normal"],
        [""],
    )
    widget.model.setCurrentText("no model")
    sign(qtbot, settled(qtbot, widget), "normal")
    assert (column(widget, "Model"), column(widget, "Sign-off"), "Evidence" in names(viewer)) == (
        [""],
        ["normal"],
        False,
    )
    assert widget.controller.store.signoffs()[-1].model_checksum is None


def test_a_second_window_sees_the_first_s_sign_off(qtbot, viewer, day):
    import napari

    other = napari.Viewer()
    try:
        first, second = worklist(qtbot, viewer), worklist(qtbot, other)
        first.controller.add(day / "slide000")
        open_named(qtbot, settled(qtbot, first), "slide000")
        sign(qtbot, first, "normal")
        qtbot.waitUntil(lambda: column(second, "Sign-off") == ["normal"], timeout=PATIENCE)
    finally:
        other.close()
