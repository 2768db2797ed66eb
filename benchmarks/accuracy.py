"""Accuracy with the default settings, on simulated cohorts made from a seed of your choice.

python -m benchmarks.accuracy cohorts [NAME...] [--seed N] [--arch A]
python -m benchmarks.accuracy bundled [--seed N]
python -m benchmarks.accuracy transfer [--seed N] [--arch A]
"""

import argparse
import shutil
import tempfile
import time
from collections import Counter
from pathlib import Path

from benchmarks.cohorts import COHORTS
from napari_mshan import diagnose, load_model, train
from napari_mshan.evaluation.formatting import shown
from napari_mshan.phantom.cohort import LABELS, Phantom
from napari_mshan.phantom.imaging import TissueModel
from napari_mshan.runs import BUNDLED


def tally(models, phantom, scratch):
    """Make, diagnose and delete each slide in turn."""
    right = Counter()
    for index in range(phantom.slides):
        phantom.write_slide(index, scratch / "slide")
        for model in models:
            result, label = diagnose(scratch / "slide", model), LABELS[index % 2]
            right[model.name] += result.call == label
            if result.call != label:
                print(f"  {model.name} missed:", label, result.probabilities, result.reasons)
        shutil.rmtree(scratch / "slide")
    print(f"{dict(right)} of {phantom.slides} simulated slides with fields of {phantom.size}")


def cohorts(args, scratch):
    for name in args.names or COHORTS:
        table = COHORTS[name](scratch / name, args.seed)
        start = time.perf_counter()
        metrics = train(table, scratch / name / "run", arch=args.arch).read_metrics()
        figures = metrics["figures"]
        print(
            f"{name}: AUC {shown(figures['auc'])}; of {figures['slides']} simulated slides, "
            f"{figures['refused']} refused and {figures['close']} close; "
            f"kept {', '.join(metrics['weights'])}; "
            f"{time.perf_counter() - start:.0f} s"
        )
        shutil.rmtree(scratch / name)


def bundled(args, scratch):
    models = list(map(load_model, BUNDLED))
    tally(models, Phantom(100, 4, (64, 64), args.seed), scratch)
    tally(models, Phantom(6, seed=args.seed), scratch)


def transfer(args, scratch):
    """Train on small fields; then find one small nest among 20 full-size ones."""
    run = train(COHORTS["edge"](scratch / "small", args.seed), scratch / "run", arch=args.arch)
    tissue_model = TissueModel(one_nest_at_edge=True, nest_radius=(8, 9))
    tally([load_model(run)], Phantom(6, seed=args.seed + 1, tissue_model=tissue_model), scratch)


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (cohorts, bundled, transfer)}
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--seed", type=int, default=100)
    parser.add_argument("--arch", default="mshan")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        jobs[arguments.job](arguments, Path(folder))
