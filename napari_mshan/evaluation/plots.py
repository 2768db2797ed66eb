"""Each plot, drawn on axes that a dock or a report supplies."""

import io
import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from napari_mshan.evaluation.metrics import NO_CALL
from napari_mshan.spectra.resampling import Bands

Curve = tuple[str, np.ndarray, np.ndarray, np.ndarray | None]
"""A name, positions, values and, for a region, their spread."""


def to_bytes(figure: Figure, kind: str, dpi: int = 150) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format=kind, dpi=dpi)
    return content.getvalue()


def warn_on(figure: Figure, warnings: Sequence[str]) -> None:
    """Above a figure that may be passed on without its report."""
    if warnings:
        lines = (
            textwrap.fill(f"Warning: {warning}", int(15 * figure.get_figwidth()))
            for warning in warnings
        )
        figure.suptitle("\n".join(lines), color="#b35900", fontsize=8, parse_math=False)


def learning_curves(axes: Axes, history: Sequence[dict[str, str]]) -> None:
    """The latest fit in a run's history table."""
    rows = [row for row in history if row["fit"] == history[-1]["fit"]]
    for column, label in (("train_loss", "training"), ("val_loss", "validation")):
        axes.plot(
            [int(row["epoch"]) for row in rows], [float(row[column]) for row in rows], label=label
        )
    axes.set(
        xlabel="Epoch",
        ylabel="Loss",
        ylim=(0, None),
        title=f"Learning curves ({rows[0]['fit']})" if rows else "",
    )
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.legend(frameon=False)


def band_axis_name(bands: Bands) -> str:
    return "Band" if bands.wavelengths is None else "Wavelength (nm)"


def band_attention(axes: Axes, bands: Bands, weights: np.ndarray, title: str = "") -> None:
    axes.fill_between(bands.axis, weights, step="mid", color="tab:orange", linewidth=0)
    axes.set(xlabel=band_axis_name(bands), title=title, ylim=(0, None))
    axes.margins(x=0)


def spectra(axes: Axes, curves: Sequence[Curve], unit: str) -> None:
    for name, positions, mean, spread in curves:
        (line,) = axes.plot(positions, mean, label=f" {name}", linewidth=1.2)
        if spread is not None:
            axes.fill_between(
                positions,
                mean - spread,
                mean + spread,
                color=line.get_color(),
                alpha=0.2,
                linewidth=0,
            )
    axes.set(ylabel=unit)
    axes.margins(x=0)
    for text in (
        axes.legend(frameon=False, ncols=1 + (len(curves) > 4)).get_texts() if curves else []
    ):
        text.set_parse_math(False)


def class_spectra(
    axes: Axes,
    bands: Bands,
    curves: Sequence[Curve],
    colours: Sequence[np.ndarray],
    unit: str,
    separation: np.ndarray,
) -> None:
    """The classes' spectra, over a grey outline of how well each band separates them."""
    axes.set_prop_cycle(color=colours)
    spectra(axes, curves, unit)
    axes.legend().remove()  # the dock's table has the colours
    axes.set_ylim(0, 1.1 * np.nanmax([mean for _, _, mean, _ in curves]))
    place = axes.get_xaxis_transform()
    axes.fill_between(bands.axis, 0.3 * separation, color="grey", alpha=0.4, lw=0, transform=place)
    axes.set_xlabel(f"{band_axis_name(bands)}; grey: separation")


def roc(axes: Axes, positive: np.ndarray, scores: np.ndarray, label: str | None = None) -> None:
    from sklearn.metrics import roc_curve  # slow to import, and the docks do not need it

    known = ~np.isnan(scores)
    if len(set(positive[known])) == 2:
        false_rate, true_rate, _ = roc_curve(positive[known], scores[known])
        axes.plot(false_rate, true_rate, label=label)
    axes.plot((0, 1), (0, 1), ":", color="grey")
    axes.set(xlabel="1 − specificity", ylabel="Sensitivity", title="ROC", aspect="equal")


def calibration(axes: Axes, positive: np.ndarray, probabilities: np.ndarray) -> None:
    import pandas as pd  # slow to import, and the docks do not need it

    slides = pd.DataFrame({"stated": probabilities, "observed": positive}).dropna()
    bins = slides.groupby(np.digitize(slides["stated"], (0.1, 0.35, 0.65, 0.9)))
    points = bins.mean().to_numpy(float)
    axes.plot(*points.T, "o-")
    for point, count in zip(points, bins.size(), strict=True):
        axes.annotate(
            f"n={count}",
            point,
            (0, -12 if point[1] > 0.5 else 6),
            textcoords="offset points",
            ha="center",
            fontsize=8,
        )
    axes.plot((0, 1), (0, 1), ":", color="grey")
    axes.set(
        xlabel="Stated probability", ylabel="Share not normal", title="Calibration", aspect="equal"
    )


def confusion(axes: Axes, labels: np.ndarray, calls: np.ndarray, classes: Sequence[str]) -> None:
    """The last columns hold disease of an uncertain type, if there is any, and no call."""
    from scipy.stats.contingency import crosstab

    columns = [*classes, *["type\nuncertain"] * bool((calls == len(classes)).any()), "no call"]
    levels = (range(len(classes)), [*range(len(columns) - 1), NO_CALL])
    counts = crosstab(labels, calls, levels=levels).count
    axes.imshow(counts, cmap="Blues", vmin=0)
    for (row, column), count in np.ndenumerate(counts):
        axes.text(
            column,
            row,
            str(count),
            ha="center",
            va="center",
            color="white" if count > counts.max() / 2 else "black",
        )
    axes.set_xticks(range(len(columns)), columns, parse_math=False)
    axes.set_yticks(range(len(classes)), classes, parse_math=False)
    axes.set(xlabel="Call", ylabel="Label", title="Confusion matrix")
