"""A model with default settings on a cohort of real data, trained from slide labels alone.

MSHAN_REAL_DATA=... python -m benchmarks.real ARCH SOURCE [options of make_cohort]
"""

import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
from imageio.v3 import imread

from benchmarks.make_cohort import DATA, GLASS, STROMA, UROTHELIUM
from napari_mshan import diagnose, load_model, train
from napari_mshan.evaluation.formatting import shown
from napari_mshan.evaluation.intervals import auc_estimate
from napari_mshan.evaluation.metrics import auc
from napari_mshan.io.tables import read_table


def instance_auc(cohort, run):
    """Of `field_scores` on the test slides, with an interval in which a slide counts once."""
    model, truth = load_model(run), defaultdict(list)
    for row in read_table(cohort / "fields.csv"):
        truth[row["slide"]].append(row["positive"] == "1")
    tested = [row["slide"] for row in read_table(run.predictions)]
    scores = np.concatenate([diagnose(cohort / slide, model).field_scores for slide in tested])
    owners = [slide for slide in tested for _ in truth[slide]]
    return auc_estimate(np.concatenate([truth[slide] for slide in tested]), scores, owners)


def whole_bladder(run):
    """How well each map of the whole cube tells the model-labelled urothelium from stroma."""
    result = diagnose(DATA / "bladder/bladder.hdr", run)
    regions = imread(DATA / "bladder/regions.png")
    sure = np.isin(regions, (STROMA, UROTHELIUM))
    print(f"the whole cube: {result.call} {result.reasons}")
    for name, (values,) in (
        ("attention", result.attention_maps),
        ("evidence", result.evidence_maps),
    ):
        means = [values[regions == region].mean() for region in (UROTHELIUM, STROMA, GLASS)]
        separation = auc(regions[sure] == UROTHELIUM, values[sure])
        print(f"  {name}: AUC {separation:.3f}; urothelium, stroma and glass {np.round(means, 2)}")
    print("  top bands:", result.model.wavelengths[np.argsort(-result.band_attention)[:6]])


def main(arch, source, *options):
    with tempfile.TemporaryDirectory() as scratch:
        cohort = Path(scratch, "cohort")
        subprocess.run(
            [sys.executable, "-m", "benchmarks.make_cohort", source, cohort, *options],
            check=True,
            stdout=subprocess.DEVNULL,
        )
        start = time.perf_counter()
        run = train(cohort, Path(scratch, "run"), arch=arch, folds=5 if source == "colon" else None)
        seconds, figures = time.perf_counter() - start, run.read_metrics()["figures"]
        instances = (
            "" if source == "colon" else f"instance AUC {shown(instance_auc(cohort, run))}; "
        )
        print(
            f"{arch} on {' '.join((source, *options))}: {instances}slide AUC "
            f"{shown(figures['auc'])}; {figures['refused']} refused and {figures['close']} close "
            f"of {figures['slides']}; "
            f"{seconds:.0f} s"
        )
        if source == "bladder":
            whole_bladder(run)


if __name__ == "__main__":
    main(*sys.argv[1:])
