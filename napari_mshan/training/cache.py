"""Projected slides on disk, in float16, so that no epoch reads a source file."""

import json
import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from napari_mshan.io.slide import Slide
from napari_mshan.io.writing import replacing, write_whole
from napari_mshan.models.chunks import Chunk, chunks_of
from napari_mshan.models.devices import Budget
from napari_mshan.models.preprocessor import FieldBatch, Preprocessor
from napari_mshan.models.workers import in_parallel
from napari_mshan.spectra.domain import FieldStatistics, SlideStatistics

MAPPED_SLIDES = 180
"""Each holds a file open, and macOS allows 256."""
LARGEST = float(np.finfo(np.float16).max)


def bytes_needed(slides: Iterable[Slide], preprocessor: Preprocessor, components: int) -> int:
    return (
        2
        * components
        * sum(math.prod(preprocessor.grid_shape(f)) for s in slides for f in s.fields)
    )


class Cache:
    """Holds no values in memory: a slide is mapped when it is asked for."""

    def __init__(
        self,
        folder: Path,
        slides: Sequence[Slide],
        preprocessor: Preprocessor,
        budget: Budget,
    ) -> None:
        self.folder, self.slides, self.preprocessor, self.budget = (
            folder,
            slides,
            preprocessor,
            budget,
        )
        self.components = preprocessor.projection.shape[1]
        self.fields = lru_cache(MAPPED_SLIDES)(self._map)

    def fill(self, index: int) -> None:
        """Read a slide once, for its components and its statistics, unless that was done."""
        if self._path(index, "json").exists():
            return
        slide, preprocessor, budget = self.slides[index], self.preprocessor, self.budget

        def project(
            chunk: Chunk,
        ) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[FieldStatistics]]:
            field_batch = FieldBatch(*slide.fields[chunk.fields])
            components, _, regions = preprocessor.assess(field_batch, chunk.rows)
            halves = components.clamp(-LARGEST, LARGEST).half().cpu().numpy()
            rows = components.mean(2).cpu().numpy()
            return halves, rows, regions.cpu().numpy(), preprocessor.statistics(field_batch)

        chunks = list(chunks_of(slide.fields, preprocessor, budget.pixels, whole=True))
        measured: list[FieldStatistics] = []
        masks: dict[str, Any] = {}
        means, slopes = [], []
        with replacing(self._path(index, "f16")) as partial, partial.open("wb") as file:
            for halves, rows, regions, statistics in in_parallel(
                project, chunks, budget.workers, budget.device
            ):
                file.write(halves.tobytes())
                masks |= {str(n): m for n, m in enumerate(regions, len(measured)) if m.any()}
                measured += statistics
                means += list(rows.mean(axis=1))
                slopes += list(np.linspace(1, -1, rows.shape[1]) @ rows / rows.shape[1])
        if masks:
            with replacing(self._path(index, "npz")) as partial, partial.open("wb") as file:
                np.savez_compressed(file, **masks)
        facts = {
            "figures": SlideStatistics.of(measured),
            "mean": np.mean(means, axis=0).tolist(),
            "slope": np.mean(slopes, axis=0).tolist(),
        }
        write_whole(self._path(index, "json"), json.dumps(facts))

    def regions(self, index: int) -> dict[int, np.ndarray]:
        """By field, (y, x): what could not be assessed, in the fields that have any."""
        if not self._path(index, "npz").exists():
            return {}
        with np.load(self._path(index, "npz")) as masks:
            return {int(field): masks[field] for field in masks}

    def shapes(self, index: int) -> list[tuple[int, int]]:
        return [self.preprocessor.grid_shape(field) for field in self.slides[index].fields]

    def _map(self, index: int) -> list[np.ndarray]:
        """A slide's fields, each (y, x, component). Windows counts a writable map as memory."""
        flat = np.asarray(np.memmap(self._path(index, "f16"), np.float16, "r")).reshape(
            -1, self.components
        )
        shapes = self.shapes(index)
        ends = np.cumsum([math.prod(shape) for shape in shapes])
        return [
            chunk.reshape(*shape, -1)
            for chunk, shape in zip(np.split(flat, ends[:-1]), shapes, strict=True)
        ]

    def facts(self, name: str, indices: Iterable[int]) -> list:
        """One of 'figures' (its statistics), 'mean' and 'slope', for each slide."""
        return [json.loads(self._path(index, "json").read_bytes())[name] for index in indices]

    def _path(self, index: int, suffix: str) -> Path:
        return self.folder / f"{index}.{suffix}"
