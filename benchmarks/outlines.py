"""Training from outlines, where a decoy comes with every tumour slide of the training set.

python -m benchmarks.outlines [DECOY...] [--seed N] [--arch A] [--no-outlines]

The tissue is simulated. In the test slides the decoy is in both classes.
"""

import argparse
import tempfile
import time
from pathlib import Path

from napari_mshan import train
from napari_mshan.evaluation.formatting import OVERLAP, shown
from tests.outlined import DECOYS, write_decoy_cohort

if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("decoys", nargs="*", default=list(DECOYS))
    parser.add_argument("--seed", type=int, default=2050)
    parser.add_argument("--arch", default="mshan")
    parser.add_argument("--no-outlines", action="store_true")
    args = parser.parse_args()
    for decoy in args.decoys:
        with tempfile.TemporaryDirectory() as scratch:
            cohort = Path(scratch, "cohort")
            write_decoy_cohort(cohort, decoy, args.seed, outlined=not args.no_outlines)
            start = time.perf_counter()
            metrics = train(cohort, Path(scratch, "run"), arch=args.arch).read_metrics()
        figures, overlap = metrics["figures"], metrics["localisation"] or {}
        print(
            f"{decoy}: AUC {shown(figures['auc'])};",
            f"accuracy {shown(figures['calls']['accuracy'])};",
            f"{figures['refused']} refused and {figures['close']} close, of {figures['slides']};",
            *(f"{title} {shown(overlap.get(key))};" for key, title in OVERLAP.items()),
            f"kept {', '.join(metrics['weights'])}; {time.perf_counter() - start:.0f} s",
            flush=True,
        )
