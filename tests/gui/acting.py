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
    qtbot.waitUntil(lambda: not dock.session.opener.busy, timeout=PATIENCE)


def run_diagnosis(qtbot, dock):
    click(qtbot, dock.run)
    qtbot.waitUntil(lambda: not dock.runner.busy, timeout=PATIENCE)
    return dock.session.result


def names(viewer):
    return [layer.name for layer in viewer.layers]
