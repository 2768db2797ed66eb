"""Beginning or resuming a run folder, without ever damaging one."""

import json
import platform
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from napari_mshan.errors import InputError, naming_errors
from napari_mshan.io.inputs import changes
from napari_mshan.io.tables import write_table
from napari_mshan.io.writing import write_whole
from napari_mshan.messages import listed
from napari_mshan.models.model import Model, load_model
from napari_mshan.models.shape import EncoderCard
from napari_mshan.runs import FORMAT_VERSION, Run, cohort_copy, cohort_origin
from napari_mshan.settings.recipes import Options
from napari_mshan.settings.resolution import Settings, resolve
from napari_mshan.training.validated_cohort import ValidatedCohort

PACKAGES = (
    "napari-mshan",
    "torch",
    "numpy",
    "scipy",
    "scikit-learn",
    "lightning-fabric",
    "transformers",
)


def starting_point(
    run: Run, options: Mapping[str, Any], resume: bool, inherit: bool
) -> tuple[Options, Model | None]:
    """The settings that a resumed run or a starting model fixes, and that model.

    With `inherit`, a resumed run keeps its own value of each setting that is not given.
    """
    if not (resume and run.record.exists()):
        _check_empty(run)
    elif inherit:
        stored = run.read_record()["settings"]
        check_settings(run, resolve(options, base=stored, strict=False))
        source = stored["start_from"]
        # A finished run needs its starting model only to see whether that has been replaced.
        wanted = source and (not run.report.exists() or Path(source).expanduser().exists())
        return stored, load_model(source) if wanted else None
    if not (source := options.get("start_from")):
        return {}, None
    parent = load_model(source)
    fixed = parent.card.settings.inherited()
    asked = resolve(options, base=fixed, strict=False).flat()
    if clash := [name for name in options if name in fixed and asked.get(name) != fixed[name]]:
        raise InputError(f"{source}: a model that starts from it keeps its {', '.join(clash)}")
    return fixed, parent


def check_settings(run: Run, settings: Settings) -> None:
    stored, asked = run.read_record()["settings"], settings.flat()
    if changed := [f"{name}={value}" for name, value in stored.items() if value != asked.get(name)]:
        raise InputError(
            f"{run.folder}: this run began with {listed(changed)}; resume it so, or start a new run"
        )


def _check_empty(run: Run) -> None:
    with naming_errors(run.folder):
        if run.folder.exists() and any(
            not path.name.startswith(".") for path in run.folder.iterdir()
        ):
            hint = "continue it with --resume, or " * (
                run.record.exists() and not run.report.exists()
            )
            raise InputError(f"{run.folder}: this folder is not empty; {hint}choose a new one")


@contextmanager
def locked(run: Run) -> Iterator[None]:
    with naming_errors(run.folder):
        run.folder.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(run.folder / ".lock").acquire(timeout=0)
        except Timeout:
            raise InputError(f"{run.folder}: another training is using this folder") from None
    with lock:
        yield


def begin(
    run: Run,
    cohort: ValidatedCohort,
    settings: Settings,
    parent: Model | None,
    encoder: EncoderCard | None,
    folds: list[np.ndarray],
    device: str,
) -> None:
    """Write the record and the splits; on resuming, check that no input has changed."""
    inputs, checksum = cohort.inputs, parent and parent.checksum
    if run.record.exists():
        check_settings(run, settings)
        record = run.read_record()
        changed = changes(record["slides"], inputs)
        if not changed and list(record["slides"]) != list(inputs):
            changed = "the order of the rows changed"
        if parent and record.get("start_from", checksum) != checksum:
            changed = f"the model that it starts from, {settings.recipe.start_from}, changed"
        if encoder and record["encoder"] != encoder.sha256:
            changed = f"the pretrained encoder, {encoder.identifier}, changed"
        if changed:
            raise InputError(
                f"{run.folder}: {changed} after this run began, so what it has stored no longer "
                "fits; start a new run"
            )
        if not run.report.exists() and device not in (used := record.get("devices", [])):
            stored = json.loads(run.record.read_bytes())  # in its own format
            write_whole(run.record, json.dumps(stored | {"devices": [*used, device]}, indent=1))
    else:
        record = {
            "format_version": FORMAT_VERSION,
            **cohort_origin(cohort.table),
            "settings": settings.flat(),
            "versions": {"python": platform.python_version()}
            | {name: version(name) for name in PACKAGES},
            "devices": [device],
            "start_from": checksum,
            "encoder": encoder and encoder.sha256,
            "slides": inputs,
        }
        write_whole(run.record, json.dumps(record, indent=1))
    if (copy := cohort_copy(cohort.table)) and not run.cohort.exists():
        write_whole(run.cohort, copy)
    splits = cohort.splits.tolist()
    for number, held in enumerate(folds if settings.cohort.folds else [], 1):
        for index in held:
            splits[index] = f"fold {number}"
    rows = [
        (row.slide, row.patient, row.label, split)
        for row, split in zip(cohort.rows, splits, strict=True)
    ]
    if not run.splits.exists():
        write_table(run.splits, ("slide", "patient", "label", "split"), rows)
