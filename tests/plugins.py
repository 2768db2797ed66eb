"""Loads pytest-qt only where Qt can load: without its system libraries it would end the run."""

from importlib import import_module

try:
    import_module("qtpy.QtWidgets")
except ImportError:
    pytest_plugins = []
else:
    pytest_plugins = ["pytestqt.plugin"]
