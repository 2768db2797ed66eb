"""Asking where a plot or its table goes."""

from collections.abc import Callable
from pathlib import Path

from qtpy.QtWidgets import QFileDialog, QWidget

from napari_mshan.errors import InputError

KINDS = ("csv", "svg", "pdf", "png")


def choose_export(parent: QWidget, name: str, write: Callable[[Path], None]) -> None:
    filters = ";;".join(f"{kind.upper()} (*.{kind})" for kind in KINDS)
    file, kind = QFileDialog.getSaveFileName(parent, "Export", name, filters)
    if file:
        known = Path(file).suffix.lower().removeprefix(".") in KINDS
        path = Path(file if known else f"{file}.{kind[:3].lower() or 'csv'}")
        if not known and path.exists():  # the dialog asked about another name
            raise InputError(f"{path}: this file exists, and was left as it is")
        write(path)
