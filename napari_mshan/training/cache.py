"""Projected slides on disk, in float16, so that no epoch reads a source file."""

import json
import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np

from napari_mshan.io.slide import Slide
from napari_mshan.io.writing import replacing, write_whole
from napari_mshan.models.devices import Budget
from napari_mshan.models.parts import Part, parts_of
from napari_mshan.models.projector import Bundle, Projector
from napari_mshan.models.workers import in_parallel
from napari_mshan.spectra.domain import Domain, FieldFigures, Figures

MAPPED_SLIDES = 180
"""Each holds a file open, and macOS allows 256."""
LARGEST = float(np.finfo(np.float16).max)


def bytes_needed(slides: Iterable[Slide], projector: Projector, components: int) -> int:
    return (
        2 * components * sum(math.prod(projector.grid_shape(f)) for s in slides for f in s.fields)
    )


class Cache:
    """Holds no values in memory: a slide is mapped when it is asked for."""

    def __init__(
        self,
        folder: Path,
        slides: Sequence[Slide],
        projector: Projector,
        domain: Domain,
        budget: Budget,
    ) -> None:
        self.folder, self.slides, self.projector, self.domain = folder, slides, projector, domain
        self.budget = budget
        self.components = projector.projection.shape[1]
        self.fields = lru_cache(MAPPED_SLIDES)(self._map)

    def fill(self, index: int) -> None:
        """Read a slide once, for its components and its figures, unless that was done."""
        if self._path(index, "json").exists():
            return
        slide, projector, budget = self.slides[index], self.projector, self.budget

        def project(part: Part) -> tuple[np.ndarray, np.ndarray, list[FieldFigures]]:
            bundle = Bundle(*slide.fields[part.fields])
            components = projector(bundle, part.rows)
            halves = components.clamp(-LARGEST, LARGEST).half().cpu().numpy()
            rows = components.mean(2).cpu().numpy()
            return halves, rows, projector.figures(bundle, self.domain)

        parts = list(parts_of(slide.fields, projector, budget.pixels, whole=True))
        measured, means, slopes = [], [], []
        with replacing(self._path(index, "f16")) as partial, partial.open("wb") as file:
            for halves, rows, figures in in_parallel(project, parts, budget.workers, budget.device):
                file.write(halves.data)
                measured += figures
                means += list(rows.mean(axis=1))
                slopes += list(np.linspace(1, -1, rows.shape[1]) @ rows / rows.shape[1])
        facts = {
            "figures": Figures.of(measured),
            "mean": np.mean(means, axis=0).tolist(),
            "slope": np.mean(slopes, axis=0).tolist(),
        }
        write_whole(self._path(index, "json"), json.dumps(facts))

    def shapes(self, index: int) -> list[tuple[int, int]]:
        return [self.projector.grid_shape(field) for field in self.slides[index].fields]

    def _map(self, index: int) -> list[np.ndarray]:
        """A slide's fields, each (y, x, component)."""
        flat = np.asarray(np.memmap(self._path(index, "f16"), np.float16, "c")).reshape(
            -1, self.components
        )
        shapes = self.shapes(index)
        ends = np.cumsum([math.prod(shape) for shape in shapes])
        return [
            part.reshape(*shape, -1)
            for part, shape in zip(np.split(flat, ends[:-1]), shapes, strict=True)
        ]

    def facts(self, name: str, indices: Iterable[int]) -> list:
        """One of 'figures', 'mean' and 'slope', for each slide."""
        return [json.loads(self._path(index, "json").read_bytes())[name] for index in indices]

    def _path(self, index: int, suffix: str) -> Path:
        return self.folder / f"{index}.{suffix}"
