"""Writing simulated slides, their table and their truth."""

import csv
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from os import PathLike
from pathlib import Path

import numpy as np
from spectral import envi

from napari_mshan.errors import InputError, as_path, naming_errors
from napari_mshan.io.cube import SIMULATED
from napari_mshan.io.writing import require_space
from napari_mshan.phantom.anatomy import Cluster, Section
from napari_mshan.phantom.imaging import SCALE, WAVELENGTHS, Patient, Scanner, TissueModel
from napari_mshan.progress import Progress, silent, with_progress

SIDES = (16, 4096)
LABELS = ("normal", "tumour")


@dataclass(frozen=True)
class Phantom:
    """A simulated cohort. Slides alternate normal and tumour, and each patient has one of each."""

    slides: int = 2
    fields: int = 20
    size: tuple[int, int] = (696, 520)
    """(y, x)."""
    seed: int = 0
    tissue_model: TissueModel = field(default_factory=TissueModel)

    def __post_init__(self) -> None:
        if min(self.slides, self.fields) < 1 or self.seed < 0:
            raise InputError(
                "A phantom needs at least one slide and field, and a seed of 0 or more"
            )
        if not all(SIDES[0] <= side <= SIDES[1] for side in self.size):
            raise InputError(
                f"A phantom's sides must be {SIDES[0]} to {SIDES[1]} pixels, not {self.size}"
            )

    @property
    def bytes_needed(self) -> int:
        return self.slides * self.fields * self.size[0] * self.size[1] * len(WAVELENGTHS) * 2

    def write(self, out: Path, progress: Progress = silent) -> Path:
        """Write the slides, `truth/` and `cohort.csv` into an empty folder; return the table."""
        with naming_errors(out):
            if out.exists() and any(out.iterdir()):
                raise InputError(f"{out}: this folder is not empty; choose a new one")
            require_space(out, self.bytes_needed, "the simulated cohort")
            (out / "truth").mkdir(parents=True)
            rows = [("slide", "patient", "label")]
            for index in range(self.slides):
                name = f"slide{index:03}"

                def overall(stage: str, done: int, total: int, before: int = index) -> None:
                    progress(stage, before * total + done, self.slides * total)

                nests = self.write_slide(index, out / name, overall)
                np.savez_compressed(out / "truth" / f"{name}.npz", nests=nests)
                rows.append((name, f"P{index // 2:03}", LABELS[index % 2]))
            bands = np.flatnonzero(self.tissue_model.signature_shape > 0.5)
            truth = {"simulated": True, "signature_bands": bands.tolist()} | asdict(self)
            (out / "truth" / "signature.json").write_text(json.dumps(truth, indent=1))
            with (out / "cohort.csv").open("w", newline="") as table:
                csv.writer(table).writerows(rows)
        return out / "cohort.csv"

    def write_slide(self, index: int, folder: Path, progress: Progress = silent) -> np.ndarray:
        """Write one slide of the cohort, and return its nest masks, (field, y, x)."""
        tumour = bool(index % 2)
        rng = np.random.default_rng([self.seed, 1, index])
        patient = Patient(self.tissue_model, np.random.default_rng([self.seed, 0, index // 2]))
        scanner = Scanner(self.tissue_model, patient, tumour, rng)
        clusters, streams = self._clusters(tumour, rng), rng.spawn(self.fields)
        folder.mkdir(parents=True, exist_ok=True)

        def write_field(number: int) -> np.ndarray:
            grain = self.tissue_model.tumour_grain if tumour else 1.0
            section = Section(
                self.size, clusters[number], grain, self.tissue_model.vessels, streams[number]
            )
            _save(folder / f"field{number + 1:02}", scanner.record(section, streams[number]))
            return section.nests

        pool = ThreadPoolExecutor(max_workers=4)
        try:
            jobs = [pool.submit(write_field, number) for number in range(self.fields)]
            return np.stack(
                [job.result() for job in with_progress(jobs, "Simulating fields", progress)]
            )
        finally:
            pool.shutdown(cancel_futures=True)

    def _clusters(self, tumour: bool, rng: np.random.Generator) -> list[list[Cluster]]:
        """Each field's planted clusters. A normal slide gets benign ones in the nests' place."""
        least, most = (min(radius, min(self.size) / 4) for radius in self.tissue_model.nest_radius)
        clusters: list[list[Cluster]] = [[] for _ in range(self.fields)]
        count = 1 if self.tissue_model.one_nest_at_edge else 1 + rng.binomial(self.fields, 0.2)
        for number in rng.integers(self.fields, size=count):
            radius = np.exp(rng.uniform(np.log(least), np.log(most)))
            centre = [rng.uniform(radius / 2, side - radius / 2) for side in self.size]
            if self.tissue_model.one_nest_at_edge:
                axis = rng.integers(2)
                centre[axis] = rng.choice([radius / 2, self.size[axis] - radius / 2])
            clusters[number].append(Cluster(centre[0], centre[1], radius, tumour))
        return clusters


def _save(stem: Path, stored: np.ndarray) -> None:
    stored.astype("<u2", copy=False).tofile(stem.with_suffix(".raw"))
    header = {
        "description": f"{SIMULATED}: an unstained breast section drawn by napari-mshan.",
        "lines": stored.shape[0],
        "bands": stored.shape[1],
        "samples": stored.shape[2],
        "header offset": 0,
        "file type": "ENVI Standard",
        "data type": 12,
        "interleave": "bil",
        "byte order": 0,
        "reflectance scale factor": SCALE,
        "pixel size": [1.0, 1.0, "units=Micrometers"],
        "wavelength units": "Nanometers",
        "wavelength": WAVELENGTHS.tolist(),
    }
    envi.write_envi_header(str(stem.with_suffix(".hdr")), header)


def simulate(
    out: str | PathLike[str],
    slides: int = 2,
    fields: int = 20,
    size: tuple[int, int] = (696, 520),
    seed: int = 0,
    *,
    progress: Progress = silent,
) -> Path:
    """Write a simulated cohort into a new folder, and return its table."""
    return Phantom(slides, fields, size, seed).write(as_path(out, "the path of a folder"), progress)
