"""Several runs on the same splits and seeds: architectures, ablations, or fewer bands."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from napari_mshan.errors import InputError
from napari_mshan.io.cohort import CohortSource
from napari_mshan.progress import Progress, silent
from napari_mshan.runs import Run
from napari_mshan.settings.recipes import (
    COMMON_ENCODER,
    OWN_ENCODER_PARENTS,
    PARENTS,
    VARIANTS,
    Options,
)
from napari_mshan.settings.registry import architectures
from napari_mshan.settings.resolution import resolve
from napari_mshan.training.sharing import SharedWork
from napari_mshan.training.workflow import plain_options, run_training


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


class _Job(NamedTuple):
    title: str
    run: Run
    options: Options
    common: Options


def sweep(
    cohort: CohortSource,
    out: Path,
    variants: Mapping[str, Options],
    *,
    seeds: Sequence[int] = (),
    own_encoders: bool = False,
    device: str | None = None,
    progress: Progress = silent,
    **options: Any,
) -> list[Run]:
    """One run for each variant, under `out`. Running it again goes on where it stopped.

    A run that is already there must have had the same inputs and settings. Each option goes to the
    variants that read it. With `seeds`, each variant's folder holds a run for each. Several
    architectures share one learnt encoder, unless they keep their `own_encoders`.
    """
    if seeds and "seed" in options:
        raise InputError("Bad setting. Give seed or seeds, and not both")
    options = plain_options(options)
    several = len({variant.get("arch") for variant in variants.values()}) > 1
    recipe = resolve(options, strict=False).recipe
    shares = several and not own_encoders and recipe.preset != "paper" and recipe.spectral_encoder
    common = COMMON_ENCODER if shares else {}
    apart = {}
    if common or recipe.encoder not in ("auto", "spectral"):
        apart = _on_own_encoders(variants)
    jobs = []
    for name, variant in (apart | {k: v for k, v in variants.items() if k not in apart}).items():
        given = {} if name in apart else common
        read = resolve(options | variant, common=given, strict=False).options()
        own = {key: value for key, value in options.items() if key in read} | variant
        jobs += [
            _Job(f"{name}, seed {seed}", Run(out / name).repeat(seed), own | {"seed": seed}, given)
            for seed in seeds
        ] or [_Job(name, Run(out / name), own, given)]
    if unread := [key for key in options if not any(key in job.options for job in jobs)]:
        raise InputError(f"Bad setting. No variant reads {', '.join(unread)}; leave it out")
    for job in jobs:  # refuse now, and not hours later
        resolve(job.options, common=job.common)
        if seeds and Run(job.run.folder.parent).record.exists():
            raise InputError(
                f"{job.run.folder.parent}: it holds a run of one seed; choose a new folder"
            )
    shared = SharedWork(keep=len(jobs) > 1)
    for job in jobs:

        def named(stage: str, done: int, total: int, title: str = job.title) -> None:
            progress(f"{title}: {stage}", done, total)

        run_training(
            cohort,
            job.run,
            job.options,
            resume=True,
            inherit=False,
            device=device,
            progress=named,
            common=job.common,
            shared=shared,
        )
    return [Run(out / name) for name in (*(n for n in variants if n not in apart), *apart)]


def _on_own_encoders(variants: Mapping[str, Options]) -> dict[str, Options]:
    """The ablations that need their architecture's encoder, each after a parent that has it."""
    chosen = {}
    for name in filter(OWN_ENCODER_PARENTS.__contains__, variants):
        chosen[OWN_ENCODER_PARENTS[name]] = VARIANTS[PARENTS[name]] | {"encoder": "spectral"}
        chosen[name] = variants[name] | {"encoder": "spectral"}
    return chosen
