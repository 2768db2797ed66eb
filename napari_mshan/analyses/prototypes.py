"""MS-HAN's prototypes: the tiles nearest each, their spectra, and each one's share by class."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from napari_mshan.analyses.embeddings import scored
from napari_mshan.diagnosis.result import Result
from napari_mshan.errors import InputError
from napari_mshan.evaluation import plots
from napari_mshan.evaluation.analysis import Analysis, Panel
from napari_mshan.evaluation.model_cohort import model_cohort
from napari_mshan.io.cohort import CohortSource
from napari_mshan.io.cube import Modality
from napari_mshan.io.slide import Slide, StrPath
from napari_mshan.models.model import Model
from napari_mshan.models.preprocessor import FieldBatch
from napari_mshan.progress import Progress, silent
from napari_mshan.spectra.display import Display
from napari_mshan.spectra.lazy_image import shrunk
from napari_mshan.teaching.strokes import hex_colour_of

SHOWN, MOST_PICTURED, SIDE = 6, 16, 96
TOP_TILES = 16
"""A slide's most suspicious tiles, which are about what the prototypes are applied to."""


class Example(NamedTuple):
    cosine: float
    name: str
    slide: Slide
    field: int
    box: np.ndarray
    """The top, left, height and width, in its field's pixels."""

    def picture(self, display: Display) -> np.ndarray:
        field = self.slide.fields[self.field]
        top, left, height, width = np.round(self.box * field.zoom).astype(int).tolist()
        window = display.rgb()[field.origin[0] + top :, field.origin[1] + left :][:height, :width]
        return shrunk(window, SIDE)

    def spectrum(self, model: Model) -> np.ndarray:
        reader, field = model.preprocessor(), self.slide.fields[self.field]
        corner = self.box[:2] - [span.start for span in reader.window(field)]
        (top, left), (bottom, right) = (
            corner // reader.binning,
            -(-(corner + self.box[2:]) // reader.binning),
        )
        rows = range(top, bottom, 1 + (bottom - top) // 16)
        return (
            reader.absorbance(FieldBatch(field), rows, np.s_[left:right]).nanmean((0, 1, 2)).numpy()
        )


@dataclass(frozen=True, eq=False, repr=False)
class Prototypes(Analysis):
    model: Model
    shares: pd.DataFrame
    """A row for each prototype, numbered from 1."""
    examples: dict[int, list[Example]]
    """The nearest of the tiles that are assigned to each, from different slides if possible."""
    simulated: bool = False
    warnings: tuple[str, ...] = ()

    def describe(self) -> list[str]:
        used = f"{len(self.examples)} are the nearest to some tile"
        return [f"The {len(self.shares)} prototypes of {self.model.name}, of which {used}"]

    def make_tables(self) -> dict[str, pd.DataFrame]:
        return {"prototype-shares": self.shares}

    def gallery(self) -> Panel:
        listed = pd.DataFrame(
            [
                (number, e.name, e.slide.fields[e.field].name, *e.box.tolist(), e.cosine)
                for number, examples in self.examples.items()
                for e in examples
            ],
            columns=["prototype", "slide", "field", "top", "left", "height", "width", "cosine"],
        )
        displays = {e.slide: Display(e.slide) for own in self.examples.values() for e in own}
        pictures = {
            number: [example.picture(displays[example.slide]) for example in examples]
            for number, examples in list(self.examples.items())[:MOST_PICTURED]
        }
        return Panel(partial(_draw_gallery, pictures), listed, 0.3 + 0.52 * len(pictures))

    def make_panels(self) -> dict[str, Panel]:
        panels = {"prototype-gallery": self.gallery()}
        if self.model.card.acquisition.modality is Modality.SPECTRAL:
            panels["prototype-spectra"] = self._spectra()
        for kind, title in (("share", "all tiles"), ("top_share", "the most suspicious tiles")):
            names = {f"{kind}({name})": name for name in self.model.classes}
            table = self.shares.set_index("prototype").filter(names).rename(columns=names)
            if table.shape[1]:
                draw = partial(_draw_shares, table, self.model.classes, title)
                panels[f"prototype-{kind.replace('_', '-')}"] = Panel(draw, table.reset_index())
        return panels

    def _spectra(self) -> Panel:
        bands = self.model.card.acquisition.bands
        means = {
            number: np.nanmean([example.spectrum(self.model) for example in examples], axis=0)
            for number, examples in self.examples.items()
        }
        curves = [
            plots.Curve(str(n), bands.axis, m, None, hex_colour_of(n)) for n, m in means.items()
        ]
        data = {plots.band_column(bands): bands.axis} | {
            f"prototype {n}": m for n, m in means.items()
        }
        unit, axis = "Mean absorbance of the nearest tiles", plots.band_axis_name(bands)
        return Panel(
            partial(plots.spectra, curves=curves, unit=unit, xlabel=axis), pd.DataFrame(data)
        )


def prototypes(
    model: StrPath | Model,
    cohort: CohortSource | None = None,
    *,
    device: str | None = None,
    progress: Progress = silent,
) -> Prototypes:
    """Those of a run's final model, over its own cohort or another."""
    studied = model_cohort(model, cohort, progress)
    results = (
        (m.row.slide, m.row.label, result) for m, result in scored(studied, device, progress)
    )
    return gather(studied.model, results, len(studied.members), studied.warnings)


def gather(
    model: Model, results: Iterable[tuple[str, str, Result]], count: int, warnings: Sequence[str]
) -> Prototypes:
    """From `count` slides' names, labels and results. Each slide weighs the same in a share."""
    examples, shares, simulated = defaultdict(list), defaultdict(list), False
    for name, label, result in results:
        tiles, simulated = result.tiles, simulated or result.slide.simulated
        if not tiles or tiles.cosines is None:
            raise InputError(f"{model.name}: only MS-HAN has prototypes, unless trained with none")
        kept = np.flatnonzero(tiles.assessed)
        if not len(kept):
            continue
        nearest, width = tiles.cosines.argmax(axis=1), tiles.cosines.shape[1]
        top = kept[np.argsort(-tiles.evidence[kept])[: min(TOP_TILES, -(-len(kept) // 4))]]
        for kind, chosen in (("share", kept), ("top_share", top)):
            shares[f"{kind}({label})"].append(
                np.bincount(nearest[chosen], minlength=width) / len(chosen)
            )
        whole = kept[
            tiles.boxes[kept, 2:].prod(axis=1) >= tiles.boxes[:, 2:].prod(axis=1).max() / 2
        ]
        for index in np.unique(nearest[whole]).tolist():
            own = whole[nearest[whole] == index]
            for tile in own[np.argsort(-tiles.cosines[own, index])[: -(-SHOWN // count)]]:
                place = result.slide, int(tiles.fields[tile]), tiles.boxes[tile]
                examples[index + 1].append(Example(float(tiles.cosines[tile, index]), name, *place))
    if not examples:
        raise InputError(f"{model.name}: it could assess none of this tissue")
    table = pd.DataFrame({key: np.mean(rows, axis=0) for key, rows in sorted(shares.items())})
    table.insert(0, "prototype", table.index + 1)
    best = {n: sorted(examples[n], key=lambda e: -e.cosine)[:SHOWN] for n in sorted(examples)}
    return Prototypes(model, table, best, simulated, tuple(warnings))


def _draw_gallery(pictures: dict[int, list[np.ndarray]], axes: Axes) -> None:
    for row, (number, tiles) in enumerate(pictures.items()):
        axes.barh(row, 0.15, 0.92, -0.7, color=hex_colour_of(number))
        for column, picture in enumerate(tiles):
            box = (column - 0.46, column + 0.46, row + 0.46, row - 0.46)
            axes.imshow(picture, extent=box, interpolation="none")
    axes.set_yticks(range(len(pictures)), list(map(str, pictures)))
    axes.set(xlim=(-0.7, SHOWN - 0.5), ylim=(len(pictures) - 0.5, -0.5), xticks=[])
    axes.set(title="Each prototype's nearest tiles", ylabel="Prototype", frame_on=False)
    axes.tick_params(length=0)


def _draw_shares(table: pd.DataFrame, classes: Sequence[str], title: str, axes: Axes) -> None:
    colours = {name: c for name, c in plots.class_colours(classes).items() if name in table}
    plots.grouped_bars(axes, table, colours)
    axes.set(xlabel="Prototype", ylabel=f"Share of {title}")
