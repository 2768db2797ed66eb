"""What a user does."""

from qtpy.QtCore import QMimeData, QPointF, Qt, QUrl
from qtpy.QtGui import QDropEvent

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
    return settled(qtbot, viewer.window.add_plugin_dock_widget("napari-mshan", "Worklist")[1])


def settled(qtbot, widget):
    qtbot.waitUntil(lambda: not widget.controller.busy, timeout=PATIENCE)
    return widget


def column(widget, number):
    table = widget.controller.table
    return [table.index(row, number).data() for row in range(table.rowCount())]


def open_named(qtbot, widget, name):
    index = widget.controller.table.index(column(widget, 0).index(name), 0)
    widget.view.scrollTo(index)
    qtbot.mouseClick(
        widget.view.viewport(),
        Qt.MouseButton.LeftButton,
        pos=widget.view.visualRect(index).center(),
    )
    settled(qtbot, widget)


def sign(qtbot, widget, decision, patient="P1"):
    widget.form.decision.setEditText(decision)
    widget.form.patient.setText(patient)
    click(qtbot, widget.form.sign)
    settled(qtbot, widget)
