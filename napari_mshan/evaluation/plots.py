"""Each plot, drawn on axes that a dock or a report supplies."""

from collections.abc import Sequence
from itertools import cycle
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.ticker import MaxNLocator

from napari_mshan.spectra.acquisition import Acquisition
from napari_mshan.spectra.resampling import Bands

if TYPE_CHECKING:
    from pandas import DataFrame

CLASS_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
"""Okabe and Ito's, which stay apart under colour blindness. The normal class has the first."""
OTHER_COLOURS = tuple(map(to_hex, colormaps["tab20b"]([0, 9, 13, 5, 17, 2, 11, 15, 7, 19])))
"""For what is not a class, such as a batch or a run."""
DASHES = ("-", "--", ":", "-.")


class Curve(NamedTuple):
    name: str
    positions: np.ndarray
    values: np.ndarray
    spread: np.ndarray | None = None
    """Shaded on either side."""
    colour: Any = None


def class_colours(classes: Sequence[str]) -> dict[str, str]:
    return dict(zip(classes, cycle(CLASS_COLOURS)))


def other_colours(names: Sequence[str]) -> dict[str, str]:
    return dict(zip(names, cycle(OTHER_COLOURS)))


def learning_curves(axes: Axes, history: Sequence[dict[str, str]]) -> None:
    """The latest fit in a run's history table."""
    rows = [row for row in history if row["fit"] == history[-1]["fit"]]
    epochs = [int(row["epoch"]) for row in rows]
    for column, label, colour in (("train_loss", "training", 5), ("val_loss", "validation", 1)):
        losses = [float(row[column]) for row in rows]
        if not rows or np.isfinite(losses).any():
            axes.plot(epochs, losses, label=label, c=OTHER_COLOURS[colour])
    axes.set(
        xlabel="Epoch",
        ylabel="Loss",
        ylim=(0, None),
        title=f"Learning curves ({rows[0]['fit']})" if rows else "",
    )
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.legend(frameon=False)


def instance_curves(axes: Axes, history: DataFrame, upper_bound: float | None) -> None:
    """One line for each fit."""
    for colour, (fit, rows) in zip(cycle(OTHER_COLOURS), history.groupby("fit", sort=False)):
        axes.plot(rows["epoch"], rows["val_instance_auc"], label=fit, c=colour)
    if upper_bound:
        axes.axhline(upper_bound, c="grey", ls=":", label="trained on true labels")
    axes.set(xlabel="Epoch", ylabel="Instance AUC", ylim=(min(axes.get_ylim()[0], 0.9), 1.005))
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.legend(frameon=False, ncols=2)


def band_axis_name(bands: Bands) -> str:
    return "Band" if bands.wavelengths is None else "Wavelength (nm)"


def absorbance_name(acquisition: Acquisition) -> str:
    return "Absorbance" if acquisition.quantity == "transmittance" else "−log counts"


def band_column(bands: Bands) -> str:
    return "band" if bands.wavelengths is None else "wavelength_nm"


def band_attention(axes: Axes, bands: Bands, weights: np.ndarray, title: str = "") -> None:
    axes.fill_between(bands.axis, weights, step="mid", color="tab:orange", linewidth=0)
    axes.set(xlabel=band_axis_name(bands), title=title, ylim=(0, None))
    axes.margins(x=0)


def spectra(axes: Axes, curves: Sequence[Curve], unit: str, xlabel: str = "") -> None:
    """Curves of one colour differ in their dashes."""
    for place, (name, positions, mean, spread, colour) in enumerate(curves):
        alike = sum(bool(colour) and other.colour == colour for other in curves[:place])
        dashes = DASHES[alike % len(DASHES)]
        (line,) = axes.plot(positions, mean, label=f" {name}", c=colour, ls=dashes, lw=1.2)
        if spread is not None:
            band = (mean - spread, mean + spread)
            axes.fill_between(positions, *band, color=line.get_color(), alpha=0.2, linewidth=0)
    axes.set(xlabel=xlabel, ylabel=unit)
    axes.margins(x=0)
    if curves:
        legend(axes, ncols=1 + (len(curves) > 5))


def legend(axes: Axes, **options: Any) -> None:
    """Labels begin with a space, since matplotlib drops any that begins with an underscore."""
    for text in axes.legend(**{"frameon": False} | options).get_texts():
        text.set_parse_math(False)


def scatter(
    axes: Axes,
    points: DataFrame,
    by: str,
    colours: dict[str, str],
    titles: Sequence[str],
    title: str,
) -> None:
    """Of the columns pc1 and pc2."""
    size = 12 if len(points) < 500 else 2
    for name, colour in colours.items():
        own = points[points[by] == name]
        axes.scatter(own["pc1"], own["pc2"], size, colour, alpha=0.7, lw=0, label=f" {name}")
    axes.set(
        xlabel=titles[0],
        ylabel=titles[1],
        title=title.removesuffix("-pca").replace("-", " ").capitalize(),
    )
    legend(
        axes,
        title="Class" if by == "label" else by.capitalize(),
        ncols=1 + len(colours) // 8,
        markerscale=(12 / size) ** 0.5,
        frameon=True,
        facecolor="none",
        edgecolor="grey",
    )


def grouped_bars(axes: Axes, table: DataFrame, colours: dict[str, str]) -> None:
    """A group for each row, with a bar for each column that has a colour."""
    width = 0.8 / len(colours)
    for place, (name, colour) in enumerate(colours.items()):
        positions = np.arange(len(table)) - 0.4 + width * (place + 0.5)
        axes.bar(positions, table[name], width, color=colour, label=f" {name}")
    names = list(map(str, table.index))
    axes.set_xticks(range(len(table)), names, rotation=90 * (len("".join(names)) > 40))
    axes.margins(y=0.25)
    legend(axes, ncols=len(colours), loc="upper right")


def estimates(axes: Axes, table: DataFrame, names: Sequence[str], metric: str) -> None:
    """A forest plot of the columns `metric`, `metric`_low and `metric`_high."""
    places = range(len(table))
    axes.hlines(places, table[f"{metric}_low"], table[f"{metric}_high"], color="black", lw=0.8)
    axes.plot(table[metric], places, "s", color="black", markersize=3, clip_on=False)
    axes.set_yticks(places, list(names))
    axes.set(ylim=(len(table) - 0.5, -0.5), xlim=(None, 1))


def class_spectra(
    axes: Axes,
    bands: Bands,
    curves: Sequence[Curve],
    unit: str,
    separation: np.ndarray,
) -> None:
    """The classes' spectra, over a grey outline of how well each band separates them."""
    spectra(axes, curves, unit)
    axes.legend().remove()  # the dock's table has the colours
    axes.set_ylim(0, 1.1 * np.nanmax([curve.values for curve in curves]))
    place = axes.get_xaxis_transform()
    axes.fill_between(bands.axis, 0.3 * separation, color="grey", alpha=0.4, lw=0, transform=place)
    axes.set_xlabel(f"{band_axis_name(bands)}; grey: separation")


def roc(axes: Axes, points: DataFrame, colours: dict[str, str]) -> None:
    """A curve with no colour, such as a fold's, is thin and grey."""
    axes.plot((0, 1), (0, 1), ":", color="grey", linewidth=0.8)
    for name, curve in points.groupby("curve", sort=False):
        path = curve["false_positive_rate"], curve["sensitivity"]
        if name in colours:
            area, low, high = curve[["auc", "auc_low", "auc_high"]].iloc[0]
            label = f" {name}: AUC {area:.3f} ({low:.3f}–{high:.3f})"
            axes.plot(*path, color=colours[name], label=label, zorder=3)
        else:
            axes.plot(*path, color="silver", linewidth=0.6)
    axes.set(xlabel="1 − specificity", ylabel="Sensitivity", title="ROC", aspect="equal")
    if len(points):
        legend(axes, loc="lower right", fontsize=6, handlelength=1)


def calibration(axes: Axes, bins: DataFrame) -> None:
    axes.plot((0, 1), (0, 1), ":", color="grey", linewidth=0.8)
    axes.plot(bins["stated"], bins["observed"], "o-", color="black", markersize=3)
    for place, (stated, observed, slides) in enumerate(bins.to_numpy()):
        shift = (0, -10 if place % 2 else 5)
        axes.annotate(
            f"n={slides:.0f}", (stated, observed), shift, textcoords="offset points", ha="center"
        )
    axes.margins(0.08)
    axes.set(
        xlabel="Stated probability", ylabel="Share not normal", title="Calibration", aspect="equal"
    )


def confusion(axes: Axes, counts: DataFrame) -> None:
    """A row for each label, and a column for each call."""
    values = counts.to_numpy()
    axes.pcolormesh(values, cmap="Greys", vmin=0, vmax=1.3 * values.max(initial=1))
    for (row, column), count in np.ndenumerate(values):
        ink = "white" if count > 0.6 * values.max() else "black"
        axes.text(column + 0.5, row + 0.5, str(count), ha="center", va="center", color=ink)
    axes.set_xticks(
        np.arange(counts.shape[1]) + 0.5, [n.replace(" ", "\n") for n in counts.columns]
    )
    axes.set_yticks(np.arange(len(counts)) + 0.5, list(counts.index))
    axes.invert_yaxis()
    axes.set(xlabel="Call", ylabel="Label", title="Confusion matrix")
