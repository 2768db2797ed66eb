"""Default settings on real data, from slide labels alone, beside the linear baselines.

MSHAN_REAL_DATA=... python -m benchmarks.real [COHORT...] [--seed N] [--arch A] [--encoder E]

The seed sets the folds, the weights, and whatever is random in a cohort.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
from imageio.v3 import imread

from benchmarks import real_cohorts
from benchmarks.make_cohort import DATA, GLASS, STROMA, UROTHELIUM
from benchmarks.scans import write_scans
from napari_mshan import diagnose, load_model, train
from napari_mshan.evaluation.formatting import shown
from napari_mshan.evaluation.intervals import auc_estimate
from napari_mshan.evaluation.metrics import auc
from napari_mshan.io.tables import read_table

COHORTS = {
    "breast": {"folds": 5},
    "breast-cubes": {"folds": 5},
    "wheat": {"folds": 5, "normal": "healthy"},
    "colon": {"folds": 5},
    "colorectal": {},
    "scans": {"arch": "dsagl"},
    "cifar": {"arch": "dsagl"},
    "bladder": {},
}
BRANCHES = {
    "spectra": "Spectra or colour alone",
    "shape": "Shape alone",
    "linear_spectrum": "Linear: mean spectrum",
    "linear_features": "Linear: mean features",
}


def write_cohort(name, folder, seed):
    if name == "scans":
        write_scans(folder, seed)
    elif name == "wheat":
        real_cohorts.wheat(folder)
    elif name.startswith("breast"):
        real_cohorts.breast(folder, seed, cubes=name == "breast-cubes")
    else:
        command = [sys.executable, "-m", "benchmarks.make_cohort", name, folder, f"--seed={seed}"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def tile_auc(cohort, run):
    """Of `field_scores` on the test slides, with an interval in which a slide counts once."""
    model, truth, outcomes = load_model(run), defaultdict(dict), []
    for row in read_table(cohort / "fields.csv"):
        truth[row["slide"]][Path(row["field"]).stem] = row["positive"] == "1"
    for slide in (row["slide"] for row in read_table(run.predictions)):
        result = diagnose(cohort / slide, model)
        for field, score in zip(result.slide.fields, result.field_scores, strict=True):
            outcomes.append((truth[slide][field.name], score, slide))
    return auc_estimate(*map(np.array, zip(*outcomes, strict=True)))


def whole_bladder(run):
    """How well each map of the whole cube tells the model-labelled urothelium from stroma."""
    result = diagnose(DATA / "bladder/bladder.hdr", run)
    regions = imread(DATA / "bladder/regions.png")
    sure = np.isin(regions, (STROMA, UROTHELIUM))
    print(f"The whole cube: {result.call} {result.reasons}")
    for name, (values,) in (
        ("attention", result.attention_maps),
        ("evidence", result.evidence_maps),
    ):
        means = [values[regions == region].mean() for region in (UROTHELIUM, STROMA, GLASS)]
        separation = auc(regions[sure] == UROTHELIUM, values[sure])
        print(f"  {name}: AUC {separation:.3f}; urothelium, stroma and glass {np.round(means, 2)}")
    print("  top bands:", result.model.wavelengths[np.argsort(-result.band_attention)[:6]])


def measure(name, scratch, seed, options):
    cohort = scratch / "cohort"
    cohort.mkdir()
    write_cohort(name, cohort, seed)
    os.environ["MSHAN_CACHE"] = str(scratch / "cache")  # so that the time includes the encoding
    start = time.perf_counter()
    run = train(cohort, scratch / "run", seed=seed, split_seed=seed, **options)
    seconds, metrics = time.perf_counter() - start, run.read_metrics()
    figures, branches = metrics["figures"], {b["name"]: b["auc"] for b in metrics["branches"]}
    wrong = sum(row["call"] not in ("", row["label"]) for row in read_table(run.predictions))
    cells = (
        name,
        shown(figures["auc"]),
        "" if "folds" in options else shown(tile_auc(cohort, run)),
        f"{figures['refused'] + figures['close']}; {wrong}; of {figures['slides']}",
        *(shown(branches[key]) if key in branches else "" for key in BRANCHES),
        ", ".join(metrics["weights"]),
        f"{seconds:.0f} s",
    )
    print("|", " | ".join(cells), "|", flush=True)
    if name == "bladder":
        whole_bladder(run)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__, argument_default=argparse.SUPPRESS)
    parser.add_argument("cohorts", nargs="*", default=list(COHORTS))
    parser.add_argument("--seed", type=int, default=2031)
    parser.add_argument("--arch")
    parser.add_argument("--encoder")
    given = vars(parser.parse_args())
    names, chosen_seed = given.pop("cohorts"), given.pop("seed")
    titles = ("Cohort", "Slide AUC", "Tile AUC", "No call; wrong", *BRANCHES.values())
    print("|", " | ".join((*titles, "Kept", "Time")), "|")
    for cohort_name in names:
        with tempfile.TemporaryDirectory() as temporary:
            measure(cohort_name, Path(temporary), chosen_seed, COHORTS[cohort_name] | given)
