"""What a user does."""

from unittest import mock

from qtpy.QtCore import QMimeData, QPointF, Qt, QUrl
from qtpy.QtGui import QDropEvent, QKeySequence
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication, QMessageBox

from napari_mshan.gui import screen
from napari_mshan.gui.worklist_table import HEADERS

PATIENCE = 60_000


def click(qtbot, widget):
    assert widget.isEnabled()
    qtbot.mouseClick(widget, Qt.MouseButton.LeftButton)


def drop(qtbot, dock, path):
    data = QMimeData()
    data.setUrls([QUrl.fromLocalFile(str(path))])
    dock.dropEvent(
        QDropEvent(
            QPointF(5, 5),
            Qt.DropAction.CopyAction,
            data,
            Qt.MouseButton.LeftButton,
            Qt.KeyboardModifier.NoModifier,
        )
    )
    qtbot.waitUntil(lambda: not dock.state.opener.busy, timeout=PATIENCE)


def run_diagnosis(qtbot, dock):
    click(qtbot, dock.run)
    qtbot.waitUntil(lambda: not dock.state.diagnoser.busy, timeout=PATIENCE)
    return dock.state.result


def names(viewer):
    return [layer.name for layer in viewer.layers]


def worklist(qtbot, viewer):
    """The Worklist dock, which brings the screen with it, and has the rest as `diagnosis`."""
    widget = viewer.window.add_plugin_dock_widget("napari-mshan", "Worklist")[1]
    qtbot.waitUntil(lambda: screen.find(viewer, screen.BANNER) is not None, timeout=PATIENCE)
    widget.diagnosis = screen.find(viewer, screen.DIAGNOSIS)
    widget.form, widget.model = widget.diagnosis.form, widget.diagnosis.model
    return settled(qtbot, widget)


def settled(qtbot, widget):
    qtbot.waitUntil(lambda: not widget.controller.busy, timeout=PATIENCE)
    return widget


def column(widget, title):
    """The first line of each cell."""
    table, number = widget.controller.table, HEADERS.index(title)
    return [table.index(row, number).data().split("\n")[0] for row in range(table.rowCount())]


def open_named(qtbot, widget, name):
    index = widget.controller.table.index(column(widget, "Slide").index(name), 0)
    widget.view.scrollTo(index)
    qtbot.mouseClick(
        widget.view.viewport(),
        Qt.MouseButton.LeftButton,
        pos=widget.view.visualRect(index).center(),
    )
    settled(qtbot, widget)


def sign(qtbot, widget, decision, patient="P1"):
    """None defers. An amendment is confirmed."""
    widget.form.findings[decision].click()
    widget.form.patient.setText(patient)
    with mock.patch.object(QMessageBox, "question", return_value=QMessageBox.StandardButton.Yes):
        click(qtbot, widget.form.sign)
    settled(qtbot, widget)


def press(qtbot, viewer, *keys):
    """Each goes to whatever has the focus."""
    window = screen.find(viewer, screen.DIAGNOSIS).window()
    if QApplication.activeWindow() is not window:
        window.activateWindow()
        qtbot.waitUntil(lambda: QApplication.activeWindow() is window, timeout=PATIENCE)
    for key in keys:
        QTest.keySequence(QApplication.focusWidget() or window, QKeySequence(key))
