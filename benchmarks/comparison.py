"""The architectures and the ablations on real labels, and both recipes of DSAGL on CIFAR-10.

MSHAN_REAL_DATA=... python -m benchmarks.comparison OUT [COHORT...]

A cohort is breast-cubes, wheat, colorectal or cifar. A stopped run goes on.
"""

import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd

from benchmarks.real import write_cohort
from napari_mshan import compare, load_model
from napari_mshan.evaluation.formatting import estimate_in, shown
from napari_mshan.models.network import Network
from napari_mshan.settings.recipes import ON_OWN_ENCODER, PARENTS, VARIANTS
from napari_mshan.settings.registry import architectures
from napari_mshan.settings.resolution import resolve
from napari_mshan.training import protocols
from napari_mshan.training.cost import cost, network_cost
from napari_mshan.training.sweeps import named_variants, sweep

COHORT_SEED, SEEDS = 2080, (0, 1, 2)
FROZEN = {
    "breast-cubes": {"folds": 5},
    "wheat": {"folds": 5, "normal": "healthy"},
    "colorectal": {},
}
LEARNT = {
    "breast-cubes": {"folds": 3, "crop": 384},
    "wheat": {"folds": 3, "normal": "healthy"},
    "colorectal": {"upper_bound": False},
}
EPOCHS = 10
"""Of a learnt encoder: what two cores can afford for so many runs."""
PUBLISHED = {0.1: 0.9019, 0.2: 0.9268, 0.5: None, 0.7: None}
RECIPES = {
    "default": {"epochs": 20},
    "paper": {"preset": "paper", "width": 16, "epochs": 20},
}


def without_inner_folds():
    """They only help to set thresholds, on which no AUC depends."""
    return patch.object(protocols, "ENOUGH_VALIDATION_PATIENTS", 1)


def cohort_in(folder):
    """The cohort's folder, and the option for its field labels if it has any."""
    if not (cohort := folder / "cohort").exists():
        cohort.mkdir(parents=True)
        write_cohort(folder.name, cohort, COHORT_SEED)
    fields = cohort / "fields.csv"
    return cohort, {"field_labels": fields} if fields.exists() else {}


def frozen(folder):
    cohort, options = cohort_in(folder)
    variants = {name: own for name, own in VARIANTS.items() if name not in ON_OWN_ENCODER}
    options |= FROZEN[folder.name] | {"encoder": "resnet18"}
    return sweep(cohort, folder / "frozen", variants, seeds=SEEDS, **options)


def learnt(folder):
    cohort, options = cohort_in(folder)
    variants = named_variants([name for name in VARIANTS if name in ON_OWN_ENCODER])
    options |= LEARNT[folder.name] | {"encoder": "spectral", "epochs": EPOCHS}
    with nullcontext() if "folds" in options else without_inner_folds():
        return sweep(cohort, folder / "learnt", variants, seeds=SEEDS, own_encoders=True, **options)


def defaults(folder):
    """Each architecture with its own encoder beside the pretrained one, as users get it."""
    cohort, options = cohort_in(folder)
    options |= LEARNT[folder.name] | {"epochs": EPOCHS}
    variants = named_variants(["architectures"])
    return sweep(cohort, folder / "defaults", variants, own_encoders=True, **options)


def cifar(folder, ratio, recipe):
    if not (cohort := folder / f"cohort-{ratio}").exists():
        maker = [sys.executable, "-m", "benchmarks.make_cohort", "cifar", cohort]
        subprocess.run(
            [*maker, f"--ratio={ratio}", f"--seed={COHORT_SEED}"],
            check=True,
            stdout=subprocess.DEVNULL,
        )
    options = {"encoder": "spectral", "field_labels": cohort / "fields.csv"} | RECIPES[recipe]
    options["upper_bound"] = (recipe, ratio) == ("default", 0.2)
    with without_inner_folds():
        return sweep(cohort, folder / f"{recipe}-{ratio}", named_variants(["dsagl"]), **options)[0]


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def print_comparison(title, runs, calls):
    """`calls` is whether the thresholds were set as they usually are."""
    comparison = compare(runs)
    frame, instances = comparison.frame, comparison.frame["instance_auc"].notna().any()
    print(f"\n{title}: {comparison.caption}")
    print("AUC's SD over seeds:", frame.set_index("run")["auc_sd"].dropna().round(3).to_dict())
    print_row(
        "Run", "AUC", "Difference", *["Instance AUC"] * int(instances), *["No call; wrong"] * calls
    )
    for row in frame.to_dict("records"):
        tested = row["against"] and (calls or row["run"] in PARENTS)
        print_row(
            f"`{row['run']}`",
            shown(estimate_in(row, "auc")),
            shown(estimate_in(row, "auc_difference")) if tested else "",
            *[f"{row['instance_auc']:.3f} ± {row['instance_auc_sd']:.3f}"] * int(instances),
            *[f"{row['no_call']:.0%}; {row['wrong_call']:.0%}"] * calls,
        )
    for row in comparison.baselines.to_dict("records"):
        print_row(row["run"], shown(estimate_in(row, "auc")))


def print_cifar(folder):
    print_row(
        "Positive tiles",
        "Recipe",
        "Epochs",
        "Instance AUC",
        "Published",
        "On true labels",
        "Slide AUC",
    )
    for ratio, published in PUBLISHED.items():
        for recipe in RECIPES:
            run = cifar(folder, ratio, recipe)
            metrics = run.read_metrics()
            bound = metrics["instances"]["upper_bound"]
            print_row(
                f"{ratio:.0%}",
                recipe,
                str(len(pd.read_csv(run.history))),
                shown(metrics["instances"]["auc"]),
                str(published or ""),
                f"{bound['value']:.3f}" if bound else "",
                shown(metrics["figures"]["auc"]),
            )


def print_cost(runs):
    """Of each architecture on ResNet-18, and of the DSAGL paper's largest network."""
    tables = {
        f"`{run.folder.name}`": [r[2:] for r in cost(load_model(run.repeats[0]))]
        for run in runs
        if run.folder.name in architectures()
    }
    for scan in (True, False):
        settings = resolve(
            {"arch": "dsagl", "preset": "paper", "mamba_depth": 3, "scan": scan}, picture_side=224
        )
        tables[f"The paper's DSAGL, scan={scan}"] = network_cost(
            Network.spectral(settings, 3, 2).eval(), 224, 3
        )
    print_row("Model", "Parameters", "Encoder GFLOPs", "Aggregator MFLOPs", "Memory (MB)")
    for name, rows in tables.items():
        _, parameters, encoder, pooling, memory = np.array(
            [r for r in rows if r[0] in (256, 1024)]
        ).T
        figures = (
            "; ".join(f"{x:,.{digits}f}" for x in pair)
            for pair, digits in ((encoder, 0), (1000 * pooling, 2), (memory, 1))
        )
        print_row(name, f"{parameters[0]:,.0f}", *figures)


def main(out, names):
    for name in names or [*FROZEN, "cifar"]:
        if name == "cifar":
            print_cifar(out / name)
            continue
        print_comparison(f"{name}, on ResNet-18", runs := frozen(out / name), calls=True)
        if name == "colorectal":  # whose tiles have the paper's size
            print_cost(runs)
        print_comparison(f"{name}, on learnt encoders", learnt(out / name), calls=False)
        if name == "wheat":  # the others' models keep only the pretrained encoder
            print_comparison(f"{name}, on both", defaults(out / name), calls=True)


if __name__ == "__main__":
    if not sys.argv[1:] or set(sys.argv[2:]) - {*FROZEN, "cifar"}:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), sys.argv[2:])
