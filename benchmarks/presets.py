"""The default against the paper's recipe, given 15 minutes each on one simulated cohort.

python -m benchmarks.presets OUT
"""

import sys
from pathlib import Path

import numpy as np

from benchmarks.cohorts import with_splits
from napari_mshan import train
from napari_mshan.evaluation.formatting import shown
from napari_mshan.evaluation.predictions import Predictions
from napari_mshan.evaluation.significance import mcnemar
from napari_mshan.io.tables import read_table
from napari_mshan.phantom.cohort import LABELS, Phantom

COHORT = Phantom(320, 4, (64, 64), seed=2027)


def main(out):
    table = with_splits(COHORT.write(out / "cohort"), 100, 20)
    wrong = {}
    for preset in ("default", "paper"):
        run = train(table, out / preset, preset=preset, minutes=15)
        predictions = Predictions.read(run.predictions, list(LABELS))
        history = read_table(run.history)
        wrong[preset] = (predictions.likeliest != predictions.labels).astype(int)
        print(
            f"{preset}: {wrong[preset].sum()} errors in 200 simulated slides, "
            f"{(predictions.calls < 0).sum()} with no call, "
            f"AUC {shown(run.read_metrics()['figures']['auc'])}, {len(history)} epochs in "
            f"{sum(float(row['seconds']) for row in history):.0f} s"
        )
    p = mcnemar(wrong["default"] == 0, wrong["paper"] == 0, predictions.patients)
    print(
        f"The default makes {np.sum(wrong['paper'] - wrong['default'])} fewer errors (p = {p:.2g})"
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
