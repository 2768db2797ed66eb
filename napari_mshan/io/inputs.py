"""All that a stored result depends on. The worklist, runs and band analyses compare these."""

import hashlib
import zlib
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path

from napari_mshan.errors import InputError, naming_errors
from napari_mshan.io.cohort import Row
from napari_mshan.io.slide import Slide, file_versions, open_slide
from napari_mshan.io.tiles import ScanTiles
from napari_mshan.messages import listed

RESULT_FORMAT = 2
"""Rises when a stored result lacks something that a new one has."""
NOT_VALUES = ("files", "row", "batch", "outlines")
"""The inputs that leave a slide's values as they are."""

Inputs = dict[str, str]
"""A digest or a value for each input, under a name that a message can show."""


def slide_inputs(slide: Slide) -> Inputs:
    """All but 'files' are the same for a copy of the slide."""
    fields = slide.kinds
    names = (file.name for file in slide.files)
    stats = zip(names, slide.versions, strict=True)
    files = [(name, size, modified, 0) for name, (size, modified, _) in stats]
    values = list(zip(slide.fingerprints, (field.scale for field in fields), strict=True))
    nanometres = (None if f.wavelengths is None else f.wavelengths.tolist() for f in fields)
    return {
        # Run folders of format 1 store this digest, so its form is fixed.
        "files": _digest((files, slide.pixel_size, values)),
        "fields": _digest((slide.fingerprint, sorted(field.shape for field in fields))),
        "wavelengths": _digest(list(zip(nanometres, (f.bad_bands for f in fields), strict=True))),
        "references": _digest(
            [
                reference and (reference.fingerprint, reference.scale)
                for f in fields
                for reference in (f.white, f.dark)
            ]
        ),
        "scale": _digest([(field.scale, field.ignore_value) for field in fields]),
        "pixel size": str(slide.pixel_size),
        "gains": _digest(
            [c and (c.gains, c.exposure) for f in fields for c in (f, f.white, f.dark)]
        ),
    }


def row_inputs(row: Row, slide: Slide) -> Inputs:
    cells = {"row": f"{row.patient} {row.label} {row.split}", "batch": row.batch}
    return slide_inputs(slide) | cells | {"pixels": _contents(slide)}


def values_key(slide: Slide, inputs: Inputs) -> str:
    """One digest of the values of a slide's fields, in order, given its `row_inputs`.

    It is the same for a copy of the slide, under any name or label.
    """
    fields = slide.fields
    order = (
        (fields.resolution, fields.places.tobytes())
        if isinstance(fields, ScanTiles)
        else [(field.fingerprint, field.shape, field.unit) for field in fields]
    )
    values = {key: text for key, text in inputs.items() if key not in NOT_VALUES}
    return _digest((values, order))


def slide_key(slide: Slide) -> str:
    """One digest of a slide as it was opened. It also sees a file whose date was restored."""
    return _digest((slide_inputs(slide), slide.versions, dict(slide.left_out)))


def result_key(slide: Slide, cautions: Sequence[str]) -> str:
    """With a model's checksum, this identifies a result and its notes."""
    return _digest((slide_key(slide), list(cautions), version("napari-mshan"), RESULT_FORMAT))


def changes(
    before: Mapping[str, Inputs], now: Mapping[str, Inputs], ignored: Collection[str] = ()
) -> str:
    """In words, how the inputs of named slides differ; '' if they do not.

    Only inputs that were recorded are compared.
    """
    differing = {
        name: [key for key, value in before[name].items() if now[name].get(key) != value]
        if name in before and name in now
        else ["added or removed"]
        for name in {**before, **now}
    }
    slides = [name for name, keys in differing.items() if set(keys) - set(ignored)]
    kinds = dict.fromkeys(key for name in slides for key in differing[name] if key not in ignored)
    return f"{listed(slides)} changed ({', '.join(kinds)})" if slides else ""


def has_changed(slide: Slide) -> bool:
    """Whether opening the slide again would give another one."""
    try:
        if file_versions(slide) != slide.versions:
            return True
        if slide.scan or slide.in_memory:
            return False
        again = open_slide(slide.path, **slide.options)
    except InputError, OSError:
        return True
    return _sources(again) != _sources(slide)


def _contents(slide: Slide) -> str:
    """A digest of every byte of the data files. Fingerprints only sample them."""
    cubes = (cube for field in slide.kinds for cube in (field, field.white, field.dark) if cube)
    checksums = []
    sources = {file for cube in cubes for file in cube.files if file.suffix.lower() != ".hdr"}
    for path in filter(Path.is_file, {p for s in sources for p in (s, *s.rglob("*"))}):
        checksum = 0
        with naming_errors(path), path.open("rb", buffering=0) as file:
            for block in iter(partial(file.read, 2**20), b""):
                checksum = zlib.crc32(block, checksum)
        checksums.append(checksum)
    return _digest(sorted(checksums))


def _sources(slide: Slide) -> tuple[list[Path], list[bytes]]:
    bands = (b"" if f.wavelengths is None else f.wavelengths.tobytes() for f in slide.fields)
    return slide.files, list(bands)


def _digest(value: object) -> str:
    return hashlib.blake2b(repr(value).encode(), digest_size=8).hexdigest()
