"""Beginning or resuming a run folder, without ever damaging one."""

import json
import platform
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from napari_mshan.errors import InputError, naming
from napari_mshan.io.inputs import changes
from napari_mshan.io.tables import write_table
from napari_mshan.io.writing import write_whole
from napari_mshan.models.model import Model, load_model
from napari_mshan.runs import FORMAT_VERSION, Run
from napari_mshan.settings import NETWORK, PREPROCESSING, Settings, make_settings
from napari_mshan.training.study import Study

PACKAGES = ("napari-mshan", "torch", "numpy", "scipy", "scikit-learn", "lightning-fabric")


def settle(
    run: Run, options: Mapping[str, Any], resume: bool, inherit: bool
) -> tuple[Settings, Model | None]:
    """The settings asked for, and the model that they start from.

    With `inherit`, a resumed run keeps its own value of each setting that is not given.
    """
    if resume and run.record.exists():
        if inherit:
            settings = make_settings(**run.read_record()["settings"] | dict(options))
            check_settings(run, settings)
            needs_parent = settings.start_from and not run.report.exists()
            return settings, load_model(str(settings.start_from)) if needs_parent else None
    else:
        _check_empty(run)
    return _with_parent(options)


def check_settings(run: Run, settings: Settings) -> None:
    stored = make_settings(**run.read_record()["settings"])
    if changed := [f"{name}={value}" for name, value in stored if value != getattr(settings, name)]:
        raise InputError(
            f"{run.folder}: this run began with {', '.join(changed)}; resume it so, or start a new "
            "run"
        )


def _check_empty(run: Run) -> None:
    with naming(run.folder):
        if run.folder.exists() and any(
            not path.name.startswith(".") for path in run.folder.iterdir()
        ):
            hint = "continue it with --resume, or " * (
                run.record.exists() and not run.report.exists()
            )
            raise InputError(f"{run.folder}: this folder is not empty; {hint}choose a new one")


def _with_parent(options: Mapping[str, Any]) -> tuple[Settings, Model | None]:
    settings = make_settings(**options)
    if not settings.start_from:
        return settings, None
    parent = load_model(settings.start_from)
    shaping = {name: getattr(parent.card.settings, name) for name in (*NETWORK, *PREPROCESSING)}
    if clash := [name for name in shaping if options.get(name, shaping[name]) != shaping[name]]:
        raise InputError(
            f"{settings.start_from}: a model that starts from it keeps its {', '.join(clash)}"
        )
    return make_settings(**dict(options) | shaping), parent


@contextmanager
def locked(run: Run) -> Iterator[None]:
    with naming(run.folder):
        run.folder.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(run.folder / ".lock").acquire(timeout=0)
        except Timeout:
            raise InputError(f"{run.folder}: another training is using this folder") from None
    with lock:
        yield


def begin(
    run: Run, study: Study, settings: Settings, parent: Model | None, folds: list[np.ndarray]
) -> None:
    """Write the record and the splits; on resuming, check that no input has changed."""
    inputs, checksum = study.inputs(), parent and parent.checksum
    if run.record.exists():
        check_settings(run, settings)
        record = run.read_record()
        changed = changes(record["slides"], inputs)
        if not changed and list(record["slides"]) != list(inputs):
            changed = "the order of the rows changed"
        if parent and record.get("start_from", checksum) != checksum:
            changed = f"the model that it starts from, {settings.start_from}, changed"
        if changed:
            raise InputError(
                f"{run.folder}: {changed} after this run began, so what it has stored no longer "
                "fits; start a new run"
            )
    else:
        record = {
            "format_version": FORMAT_VERSION,
            "cohort": str(study.cohort.path),
            "settings": settings.model_dump(),
            "versions": {"python": platform.python_version()}
            | {name: version(name) for name in PACKAGES},
            "start_from": checksum,
            "slides": inputs,
        }
        write_whole(run.record, json.dumps(record, indent=1))
    splits = study.splits.tolist()
    for number, held in enumerate(folds if settings.folds else [], 1):
        for index in held:
            splits[index] = f"fold {number}"
    rows = [
        (row.slide, row.patient, row.label, split)
        for row, split in zip(study.rows, splits, strict=True)
    ]
    if not run.splits.exists():
        write_table(run.splits, ("slide", "patient", "label", "split"), rows)
