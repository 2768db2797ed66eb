"""Projected slides on disk, in float16, so that no epoch reads a source file."""

import json
import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np

from napari_mshan.evaluation.confounds import illumination
from napari_mshan.io.slide import Slide
from napari_mshan.io.writing import replacing, write_whole
from napari_mshan.models.projector import Projector
from napari_mshan.spectra.domain import Domain, Figures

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
        self, folder: Path, slides: Sequence[Slide], projector: Projector, domain: Domain
    ) -> None:
        self.folder, self.slides, self.projector, self.domain = folder, slides, projector, domain
        self.components = projector.projection.shape[1]
        self.fields = lru_cache(MAPPED_SLIDES)(self._map)

    def fill(self, index: int) -> None:
        """Read a slide once, for its components and its figures, unless that was done."""
        if self._path(index, "json").exists():
            return
        slide, measured, samples, totals = self.slides[index], [], [], []
        with replacing(self._path(index, "f16")) as partial, partial.open("wb") as file:
            for field in slide.fields:
                components, sample = self.projector(field)
                file.write(components.clamp(-LARGEST, LARGEST).half().cpu().numpy().data)
                measured.append(self.domain.measure(field, sample))
                samples.append(sample)
                totals.append(components.mean(1).cpu().numpy())
        facts = {
            "figures": Figures.of(measured),
            "mean": np.mean([rows.mean(axis=0) for rows in totals], axis=0).tolist(),
            "slope": np.mean(
                [np.linspace(1, -1, len(rows)) @ rows / len(rows) for rows in totals], axis=0
            ).tolist(),
            "illumination": illumination(
                slide, np.concatenate(samples), self.projector.bands, self.domain
            ),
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
        """One of 'figures', 'mean', 'slope' and 'illumination', for each slide."""
        return [json.loads(self._path(index, "json").read_bytes())[name] for index in indices]

    def _path(self, index: int, suffix: str) -> Path:
        return self.folder / f"{index}.{suffix}"
