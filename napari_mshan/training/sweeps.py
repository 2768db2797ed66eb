"""Several runs on the same splits and seeds: architectures, ablations, or fewer bands."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from napari_mshan.errors import InputError
from napari_mshan.io.cohort import CohortSource
from napari_mshan.progress import Progress, silent
from napari_mshan.runs import Run
from napari_mshan.settings.recipes import PARENTS, VARIANTS, Options
from napari_mshan.settings.registry import architectures
from napari_mshan.settings.resolution import resolve
from napari_mshan.training.workflow import run_training


def named_variants(names: Sequence[str]) -> dict[str, Options]:
    """'architectures' stands for all of them, and 'ARCH-ablations' for that model and its own.

    An ablation brings its parent, which it is tested against.
    """
    chosen: list[str] = []
    for name in names:
        arch = name.removesuffix("-ablations")
        if name == "architectures":
            chosen += architectures()
        elif arch not in VARIANTS:
            raise InputError(
                f"There is no variant {name!r}. Choose from architectures, mshan-ablations, "
                f"dsagl-ablations, {', '.join(VARIANTS)}"
            )
        else:
            chosen += (
                [name]
                if arch == name
                else [variant for variant in VARIANTS if variant.split("-")[0] == arch]
            )
    return {name: VARIANTS[name] for own in chosen for name in (PARENTS.get(own, own), own)}


def sweep(
    cohort: CohortSource,
    out: Path,
    variants: Mapping[str, Options],
    *,
    seeds: Sequence[int] = (),
    device: str | None = None,
    progress: Progress = silent,
    **options: Any,
) -> list[Run]:
    """One run for each variant, under `out`. Running it again goes on where it stopped.

    A run that is already there must have had the same inputs and settings. Each option goes to the
    variants that read it. With `seeds`, each variant's folder holds a run for each.
    """
    if seeds and "seed" in options:
        raise InputError("Bad setting. Give seed or seeds, and not both")
    read = {
        name: resolve(options | variant, strict=False).options()
        for name, variant in variants.items()
    }
    if unread := [key for key in options if not any(key in keys for keys in read.values())]:
        raise InputError(f"Bad setting. No variant reads {', '.join(unread)}; leave it out")
    jobs = [
        (
            f"{name}, seed {seed}" if seeds else name,
            Run(out / name).repeat(seed) if seeds else Run(out / name),
            {key: value for key, value in options.items() if key in read[name]}
            | variant
            | ({"seed": seed} if seeds else {}),
        )
        for seed in seeds or [0]
        for name, variant in variants.items()
    ]
    for _, run, own in jobs:  # refuse now, and not hours later
        resolve(own)
        if seeds and Run(run.folder.parent).record.exists():
            raise InputError(
                f"{run.folder.parent}: it holds a run of one seed; choose a new folder"
            )
    for title, run, own in jobs:

        def named(stage: str, done: int, total: int, title: str = title) -> None:
            progress(f"{title}: {stage}", done, total)

        run_training(cohort, run, own, resume=True, inherit=False, device=device, progress=named)
    return [Run(out / name) for name in variants]
