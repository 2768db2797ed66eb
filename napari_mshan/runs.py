"""Where things are in a run folder."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from napari_mshan.errors import InputError, naming_errors
from napari_mshan.settings.migration import settings_from_format_1

FORMAT_VERSION = 2
BUNDLED = {
    path.stem: path
    for path in sorted(
        (Path(__file__).parent / "models/bundled").glob("*.safetensors"), reverse=True
    )
}


@dataclass(frozen=True)
class Run:
    """A run folder. It can be passed wherever a path can, as to `load_model`."""

    folder: Path

    def __fspath__(self) -> str:
        return str(self.folder)

    @property
    def record(self) -> Path:
        """The settings, the cohort and the software versions."""
        return self.folder / "run.json"

    @property
    def splits(self) -> Path:
        return self.folder / "splits.csv"

    @property
    def history(self) -> Path:
        return self.folder / "history.csv"

    @property
    def model(self) -> Path:
        return self.folder / "model.safetensors"

    @property
    def predictions(self) -> Path:
        return self.folder / "predictions.csv"

    @property
    def metrics(self) -> Path:
        return self.folder / "metrics.json"

    @property
    def report(self) -> Path:
        """Written last: a run with a report is finished."""
        return self.folder / "report.html"

    @property
    def work(self) -> Path:
        """The cache and checkpoints, removed when the run finishes."""
        return self.folder / "work"

    @property
    def folds(self) -> Path:
        return self.folder / "folds"

    def fold_model(self, fold: str) -> Path:
        """The model for which the slides of a split such as 'fold 2' were held out."""
        return self.folds / f"{fold.replace(' ', '')}.safetensors"

    def read_record(self) -> dict[str, Any]:
        if not self.record.exists():
            raise InputError(f"{self.folder}: not a run folder, as it has no {self.record.name}")
        record = _read(self.record)
        if record["format_version"] == 1:  # which has one text for each slide's inputs
            record["settings"] = settings_from_format_1(record["settings"])
            record["slides"] = {
                name: dict(zip(("files", "row"), text.split(" ", 1), strict=True))
                for name, text in record["slides"].items()
            }
        return record

    def read_metrics(self) -> dict[str, Any]:
        if not self.metrics.exists():
            raise InputError(f"{self.folder}: this is not a finished run; train it with --resume")
        return _read(self.metrics)


def _read(path: Path) -> dict[str, Any]:
    try:
        with naming_errors(path):
            content = json.loads(path.read_bytes())
        newer = content["format_version"] > FORMAT_VERSION
    except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError) as error:
        raise InputError(f"{path}: this file is damaged") from error
    if newer:
        raise InputError(f"{path}: this run is from a newer napari-mshan; upgrade to open it")
    return content
