"""A frozen encoder's features, kept in the user's cache for every fold, sweep and rerun."""

import copy
import hashlib
import io
import os
import zlib
from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from filelock import FileLock
from torch import Tensor

from napari_mshan.errors import naming_errors
from napari_mshan.io.slide import Slide
from napari_mshan.io.writing import write_whole
from napari_mshan.models.colour_tiles import ColourTiles, Strip
from napari_mshan.models.devices import Budget
from napari_mshan.models.pretrained import PretrainedEncoder, pooled
from napari_mshan.models.workers import in_parallel
from napari_mshan.progress import Progress, following
from napari_mshan.training.augmentation import varied_colours
from napari_mshan.user_cache import cache_folder

FORMAT = 1
"""Part of every key. It rises whenever the same inputs would give other features."""
MOST_BYTES = 20e9
"""Beyond this, the files that were used longest ago are deleted."""


class View(NamedTuple):
    """A slide under one augmentation. Number 0 is the slide as it is."""

    slide: Slide
    key: str
    """Of the slide's values."""
    number: int


class FeatureCache:
    """Each file is an .npy array, (tile, feature), followed by its CRC-32."""

    def __init__(
        self,
        encoder: PretrainedEncoder,
        tiles: ColourTiles,
        identity: object,
        drift: float,
        budget: Budget,
    ) -> None:
        """`identity` holds all that features depend on but the slide and the augmentation."""
        self.tiles, self.identity, self.drift, self.budget = tiles, identity, drift, budget
        on_cpu = budget.device.type == "cpu"
        self.encoder = encoder if on_cpu else copy.deepcopy(encoder).to(budget.device)
        self.folder, self._checked = cache_folder() / "features", set[Path]()
        with naming_errors(self.folder):
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
        self._trim()

    def fill(self, views: Sequence[View], progress: Progress) -> None:
        """Encode those that are missing or damaged."""
        missing = {path: view for view in views if not self._holds(path := self._path(view))}
        jobs = [
            (path, number, batch)
            for path, view in missing.items()
            for number, batch in enumerate(
                self.tiles.batches(view.slide.fields, self.encoder, self.budget.colour_pixels)
            )
        ]

        @torch.inference_mode()
        def encode(job: tuple[Path, int, list[Strip]]) -> tuple[Path, Tensor]:
            path, number, batch = job
            view = missing[path]
            tiles = self.tiles.read(view.slide.fields, batch).to(self.budget.device)
            if view.number:
                rng = np.random.default_rng([int(view.key, 16), view.number, number])
                tiles = varied_colours(tiles, view.number, self.drift, rng)
            return path, pooled(self.encoder(tiles)).cpu()

        if not jobs:
            return
        answers = in_parallel(encode, jobs, self.budget.workers, self.budget.device)
        encoded = following(answers, len(jobs), "Encoding tiles", progress)
        for path, parts in groupby(encoded, lambda answer: answer[0]):
            buffer = io.BytesIO()
            np.save(buffer, torch.cat([features for _, features in parts]).numpy())
            with FileLock(self.folder / ".lock"):  # another run may be writing the same file
                write_whole(path, buffer.getvalue() + _crc(buffer.getbuffer()))
            self._checked.add(path)

    def features(self, view: View, progress: Progress) -> Tensor:
        """(tile, feature)."""
        self.fill([view], progress)
        with naming_errors(self.folder):
            return torch.from_numpy(np.load(self._path(view), allow_pickle=False))

    def _path(self, view: View) -> Path:
        parts = (FORMAT, self.identity, view.key, view.number, self.drift * bool(view.number))
        digest = hashlib.blake2b(repr(parts).encode(), digest_size=16).hexdigest()
        return self.folder / f"{digest}.npy"

    def _holds(self, path: Path) -> bool:
        try:
            os.utime(path)
            if path not in self._checked:
                content = memoryview(path.read_bytes())
                if not content[:-4] or _crc(content[:-4]) != content[-4:]:
                    return False
        except OSError:
            return False
        self._checked.add(path)
        return True

    def _trim(self) -> None:
        with suppress(OSError):  # another run may be trimming too
            files = [(path.stat(), path) for path in self.folder.glob("*.npy")]
            total = 0
            for status, path in sorted(files, key=lambda file: -file[0].st_mtime):
                if (total := total + status.st_size) > MOST_BYTES:
                    path.unlink()


def _crc(content: memoryview) -> bytes:
    return zlib.crc32(content).to_bytes(4)
