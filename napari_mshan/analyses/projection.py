"""Slides or tiles on their first two principal components, by class and by batch."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd

from napari_mshan.evaluation import plots
from napari_mshan.evaluation.analysis import Panel


def group_colours(rows: pd.DataFrame, classes: Sequence[str]) -> dict[str, dict[str, str]]:
    """By column: for the labels, and for any batches."""
    colours = {"label": plots.class_colours(classes)}
    if "batch" in rows and rows["batch"].nunique() > 1:
        colours["batch"] = plots.other_colours(sorted(set(rows["batch"])))
    return colours


def pca_panels(
    name: str, values: np.ndarray, rows: pd.DataFrame, classes: Sequence[str]
) -> dict[str, Panel]:
    """`rows` describes each of the `values`, (row, feature)."""
    from sklearn.decomposition import PCA

    if min(values.shape) < 2:
        return {}
    pca = PCA(2, random_state=0)
    points = rows.assign(**dict(zip(("pc1", "pc2"), pca.fit_transform(values).T, strict=True)))
    titles = [f"PC {n} ({share:.0%})" for n, share in enumerate(pca.explained_variance_ratio_, 1)]
    return {
        f"{name}-by-{'class' if by == 'label' else by}": Panel(
            partial(
                plots.scatter, points=points, by=by, colours=colours, titles=titles, title=name
            ),
            points,
        )
        for by, colours in group_colours(rows, classes).items()
    }
