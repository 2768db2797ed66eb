"""A cohort's tile and slide embeddings, with their positions and the cohort's columns."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from napari_mshan.analyses.projection import pca_panels
from napari_mshan.diagnosis.pipeline import score
from napari_mshan.diagnosis.result import Result
from napari_mshan.errors import InputError
from napari_mshan.evaluation.analysis import Analysis, Panel
from napari_mshan.evaluation.model_cohort import Member, ModelCohort, model_cohort
from napari_mshan.io.cohort import CohortSource
from napari_mshan.io.slide import StrPath
from napari_mshan.models.model import Model
from napari_mshan.progress import Progress, silent, with_progress

PLOTTED_TILES = 4000


@dataclass(frozen=True, eq=False, repr=False)
class CohortEmbeddings(Analysis):
    slides: pd.DataFrame
    tiles: pd.DataFrame
    features: list[str]
    """The columns that hold the embedding."""
    classes: list[str]
    simulated: bool = False
    warnings: tuple[str, ...] = ()

    def describe(self) -> list[str]:
        return [
            f"Embeddings of {len(self.slides)} {'simulated ' * self.simulated}slides and "
            f"{len(self.tiles):,} tiles, with {len(self.features)} features"
        ]

    def make_tables(self) -> dict[str, pd.DataFrame]:
        return {"slide-embeddings": self.slides, "tile-embeddings": self.tiles}

    def make_panels(self) -> dict[str, Panel]:
        tiles = self.tiles[self.tiles["assessed"]]
        tiles = tiles.sample(min(len(tiles), PLOTTED_TILES), random_state=0).sort_index()
        panels: dict[str, Panel] = {}
        for name, table in (("slide-embeddings", self.slides), ("tile-embeddings", tiles)):
            values, rows = table[self.features].to_numpy(), table.drop(columns=self.features)
            panels |= pca_panels(name, values, rows, self.classes)
        return panels


def embeddings(
    model: StrPath | Model,
    cohort: CohortSource | None = None,
    *,
    tiles_per_slide: int | None = 1000,
    device: str | None = None,
    progress: Progress = silent,
) -> CohortEmbeddings:
    """Of a run's own cohort or another, all from the final model, so that they share one space.

    A slide with more tiles gives those with the most evidence and, for the rest, an even spread.
    """
    if tiles_per_slide is not None and tiles_per_slide < 1:
        raise InputError(f"The tiles for each slide must be 1 or more, not {tiles_per_slide}")
    studied = model_cohort(model, cohort, progress)
    slides, tiles, features = [], [], list[str]()
    for member, result in scored(studied, device, progress):
        assert result.tiles
        table = tiles_frame(result)
        features = list(table.columns[-result.tiles.embeddings.shape[1] :])
        if tiles_per_slide and len(table) > tiles_per_slide:
            top = table["evidence"].nlargest(tiles_per_slide // 10).index
            rest = table.index.difference(top)
            even = np.linspace(0, len(rest) - 1, tiles_per_slide - len(top)).astype(int)
            table = table.loc[top.union(rest[even])]
        tiles.append(table.assign(slide=member.row.slide))
        about = {"slide": member.row.slide, "label": member.row.label, "split": member.split}
        embedding = dict(zip(features, result.tiles.slide_embedding.tolist(), strict=True))
        slides.append(about | {"call": result.call, "refused": not result.valid} | embedding)
    found, columns = pd.DataFrame(slides), studied.table.to_frame()
    taken = (set(found) | set(tiles[0])) - {"slide"}
    columns = columns.drop(columns=["label", "split"], errors="ignore")
    found = columns.rename(columns=lambda n: f"cohort_{n}" if n in taken else n).merge(found)
    return CohortEmbeddings(
        found,
        found.drop(columns=features).merge(pd.concat(tiles), on="slide"),
        features,
        studied.model.classes,
        studied.simulated,
        tuple(studied.warnings),
    )


def scored(
    studied: ModelCohort, device: str | None, progress: Progress
) -> Iterator[tuple[Member, Result]]:
    """The slides that the model can read."""
    reasons = []
    for member in with_progress(studied.members, "Encoding slides", progress):
        if (result := score(member.slide, studied.model, device=device)).tiles:
            yield member, result
        else:
            reasons.append(" ".join(result.reasons))
    if len(reasons) == len(studied.members):
        raise InputError(f"{studied.table.path}: the model can read none of it. {reasons[0]}")


def tiles_frame(result: Result) -> pd.DataFrame:
    """Positions are in the mosaic's or the scan's pixels."""
    tiles = result.tiles
    assert tiles
    names = np.array([field.name for field in result.slide.fields])
    table = pd.DataFrame(tiles.on_slide(result.slide), columns=["y", "x", "height", "width"])
    table.insert(0, "field", names[tiles.fields])
    table = table.assign(evidence=tiles.evidence, assessed=tiles.assessed)
    if tiles.cosines is not None:
        table["prototype"] = tiles.cosines.argmax(axis=1) + 1
    return table.join(pd.DataFrame(tiles.embeddings).add_prefix("e"))
