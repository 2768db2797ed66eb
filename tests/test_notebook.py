import re
from pathlib import Path
from xml.etree import ElementTree

import nbformat
import numpy as np
import pandas as pd
from nbclient import NotebookClient

NOTEBOOK = Path(__file__).parents[1] / "examples/study.ipynb"


def test_the_example_study_runs_on_public_names_alone(tmp_path):
    notebook = nbformat.read(NOTEBOOK, 4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not re.search(r"matplotlib|from napari_mshan|\._", "".join(c.source for c in cells))
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    for cell in (cell for cell in cells if cell.source.endswith(".plot()")):
        assert "image/png" in cell.outputs[-1].data

    figures = tmp_path / "study/figures"
    panels = list(figures.glob("*/*.svg"))
    assert len(panels) > 25
    for panel in panels:
        words = " ".join(ElementTree.parse(panel).getroot().itertext())
        assert "Simulated data." in words
        assert len(pd.read_csv(panel.with_suffix(".csv"))) and panel.with_suffix(".pdf").exists()
    peaks = pd.read_csv(figures / "bands/peaks.csv")
    assert abs(peaks["wavelength_nm"][:2].sort_values() - np.array([620, 790])).max() < 8
    assert (peaks["difference_low"][:2] > 0).all()
    metrics = pd.read_csv(figures / "cross-validation/metrics.csv")
    assert metrics.groupby("by")["slides"].sum()[["all", "batch", "class", "fold"]].eq(48).all()
    order = pd.read_csv(figures / "selection/band-order.csv")
    assert abs(order["wavelength_nm"][0] - np.array([620, 790])).min() < 8
    assert (order["stability"][0], order["cumulative_gain"].max() <= 1) == (1, True)
