"""Where things are in a run folder."""

import json
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from napari_mshan.displays import Displayed
from napari_mshan.errors import InputError, as_path, naming_errors
from napari_mshan.io.cohort import Cohort, read_cohort
from napari_mshan.io.tables import table_bytes
from napari_mshan.settings.migration import settings_from_format_1

if TYPE_CHECKING:
    from pandas import DataFrame

FORMAT_VERSION = 2
BUNDLED = {
    path.stem: path
    for path in sorted(
        (Path(__file__).parent / "models/bundled").glob("*.safetensors"), reverse=True
    )
}


@dataclass(frozen=True, repr=False)
class Run(Displayed):
    """A run folder. It can be passed wherever a path can, as to `load_model`."""

    analysis_class = "evaluation.run_analysis:RunAnalysis"

    folder: Path

    def __fspath__(self) -> str:
        return str(self.folder)

    def repeat(self, seed: int) -> Run:
        """Where a sweep with several seeds puts one of them."""
        return Run(self.folder / f"seed-{seed}")

    @property
    def repeats(self) -> list[Run]:
        """The runs of such a sweep's seeds; or else this one alone."""
        folders = [] if self.metrics.exists() else sorted(self.folder.glob("seed-[0-9]*/"))
        return list(map(Run, folders)) or [self]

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
    def methods(self) -> Path:
        """A paragraph for a paper."""
        return self.folder / "methods.txt"

    @property
    def cost(self) -> Path:
        """Parameters, operations and memory by bag size, for a run of a sweep."""
        return self.folder / "cost.csv"

    @property
    def figures(self) -> Path:
        return self.folder / "figures"

    @property
    def cohort(self) -> Path:
        """A copy of the table, where that was a DataFrame."""
        return self.folder / "cohort.csv"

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

    def read_cohort(self) -> Cohort:
        """The table that it was trained or evaluated on, as that now is."""
        origin = self.read_record() if self.record.exists() else self.read_metrics()
        if folder := origin.get("cohort_folder"):
            return read_cohort(self.cohort, folder=Path(folder))
        if "cohort" not in origin:
            raise InputError(f"{self.folder}: this evaluation does not name its cohort; repeat it")
        return read_cohort(origin["cohort"])

    def metrics_by(self, column: str) -> DataFrame:
        """The metrics of each 'fold', 'class' or 'pair', or of each value of a cohort's column."""
        return self._analysis().metrics_by(column)

    def read_metrics(self) -> dict[str, Any]:
        if not self.metrics.exists():
            raise InputError(f"{self.folder}: this is not a finished run; train it with --resume")
        return _read(self.metrics)


def load_run(folder: str | PathLike[str]) -> Run:
    """A finished run or evaluation."""
    run = Run(as_path(folder, "the path of a run"))
    run.read_metrics()
    return run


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


def cohort_origin(table: Cohort) -> dict[str, str]:
    """What a run records, to find its table again."""
    return {"cohort": str(table.path)} | (
        {"cohort_folder": str(table.folder)} if table.folder else {}
    )


def cohort_copy(table: Cohort) -> bytes | None:
    return table_bytes(table.cells[0], table.cells[1:]) if table.folder else None
