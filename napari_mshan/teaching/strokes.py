"""The classes and strokes of one classifier, on any number of slides, and their file."""

import io
import json
import os
import zipfile
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from napari_mshan.errors import InputError, naming_errors
from napari_mshan.io.annotation import Annotation
from napari_mshan.io.slide import Slide, open_slide
from napari_mshan.io.writing import write_whole

COLOURS = (
    (230, 25, 75), (0, 130, 200), (255, 200, 0), (60, 180, 75), (145, 30, 180), (245, 130, 48),
    (70, 240, 240), (240, 50, 230), (170, 110, 40), (0, 128, 128), (170, 255, 195), (0, 0, 128),
)  # fmt: skip
MOST_CLASSES, SEARCHED_FILES = 64, 200


def colour_of(label: int) -> tuple[int, int, int]:
    return COLOURS[(label - 1) % len(COLOURS)]


def hex_colour_of(label: int) -> str:
    return "#" + bytes(colour_of(label)).hex()


class Source(BaseModel, frozen=True):
    """How to open a painted slide again."""

    path: str
    options: dict[str, Any]
    fingerprints: list[str]

    @classmethod
    def of(cls, slide: Slide) -> Source:
        files = {k: os.path.abspath(v) for k, v in slide.options.items() if k in ("white", "dark")}  # noqa: PTH100
        options = json.dumps(
            {**slide.options, **files},
            default=lambda v: np.asarray(v, str if isinstance(v, os.PathLike) else float).tolist(),
        )
        return cls(
            path=str(slide.path.absolute()),
            options=json.loads(options),
            fingerprints=slide.fingerprints,
        )

    def open(self) -> Slide:
        slide = open_slide(self.path, **self.options)
        if set(slide.fingerprints).isdisjoint(self.fingerprints):
            raise InputError(f"{self.path}: its values have changed since it was painted")
        return slide


class _Index(BaseModel):
    strokes_version: int = 1
    names: list[str]
    sources: list[Source]


@dataclass(frozen=True, eq=False)
class Strokes:
    names: tuple[str, ...] = ("Class 1", "Class 2")
    """Those of the labels from 1 on."""
    planes: Mapping[str, np.ndarray] = field(default_factory=dict)
    """As in an `Annotation`."""
    sources: tuple[Source, ...] = ()

    @property
    def classes(self) -> dict[int, str]:
        return dict(enumerate(self.names, 1))

    @cached_property
    def painted_labels(self) -> set[int]:
        return {n for plane in self.planes.values() for n in np.unique(plane[plane > 0]).tolist()}

    def renamed(self, label: int, name: str) -> Strokes:
        """The next label adds a class. No two classes share a name."""
        name = " ".join(name.split()) or f"Class {label}"
        if any(other == name and n != label for n, other in self.classes.items()):
            name = f"{name} ({label})"
        return replace(self, names=(*self.names[: label - 1], name, *self.names[label:]))

    def repainted(self, slide: Slide, mosaic: np.ndarray) -> Strokes:
        """With this slide's strokes replaced. It is the same object if they have not changed."""
        own, fingerprints = Annotation.of(slide, mosaic).planes, slide.fingerprints
        planes = {key: plane for key, plane in self.planes.items() if key not in fingerprints}
        planes |= own
        if planes.keys() == self.planes.keys() and all(
            np.array_equal(plane, self.planes[key]) for key, plane in own.items()
        ):
            return self
        others = (s for s in self.sources if set(s.fingerprints) != set(fingerprints))
        sources = [s for s in (*others, Source.of(slide)) if planes.keys() & s.fingerprints]
        highest = max((int(plane.max()) for plane in own.values()), default=0)
        names = (*self.names, *(f"Class {n + 1}" for n in range(len(self.names), highest)))
        return replace(self, names=names, planes=planes, sources=tuple(sources))

    def save(self, path: Path) -> None:
        index = _Index(names=list(self.names), sources=list(self.sources)).model_dump_json()
        content, arrays = io.BytesIO(), dict[str, Any](self.planes, index=np.array(index))
        np.savez_compressed(content, **arrays)
        write_whole(path, content.getvalue())

    @classmethod
    def load(cls, path: Path) -> Strokes:
        try:
            with (
                naming_errors(path),
                zipfile.ZipFile(path),
                np.load(path, allow_pickle=False) as file,
            ):
                index = _Index.model_validate_json(str(file["index"]))
                planes = {key: file[key] for key in file if key != "index"}
            if any(
                p.ndim != 2 or p.dtype != np.uint8 or p.max() > len(index.names)
                for p in planes.values()
            ):
                raise ValueError("the planes do not fit the classes")
        except InputError:
            raise
        except (KeyError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(
                f"{path}: not a napari-mshan strokes file, or a damaged one"
            ) from error
        return cls(tuple(index.names), planes, tuple(index.sources))


def latest_strokes(folder: Path, slide: Slide) -> Strokes | None:
    """The latest of a folder's files that has strokes on the slide."""
    wanted = {f"{fingerprint}.npy" for fingerprint in slide.fingerprints}
    for path in sorted(folder.glob("[!.]*.npz"), reverse=True)[:SEARCHED_FILES]:
        with suppress(OSError, ValueError, zipfile.BadZipFile), zipfile.ZipFile(path) as file:
            if wanted.intersection(file.namelist()):
                return Strokes.load(path)
    return None
