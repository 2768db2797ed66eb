"""Right calls, wrong calls and no calls after simulated mishaps.

python -m benchmarks.mishaps phantom [MODEL...] [--seed N]
MSHAN_REAL_DATA=... python -m benchmarks.mishaps cubes|scans [RUN] [--seed N]

Without a run, `cubes` trains on `breast-cubes` and `scans` on assembled colorectal scans.
"""

import argparse
import tempfile
from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import real_cohorts
from benchmarks.make_cohort import DATA
from benchmarks.mishap_kinds import HARMLESS, MISHAPS, NOT_IN_SCANS, Field
from benchmarks.scans import bags, write_scans
from napari_mshan import InputError, diagnose, load_model, open_slide, train
from napari_mshan.io.tables import read_table
from napari_mshan.phantom.cohort import Phantom
from tests.making import write_cube
from tests.scans import GLASS, TILE, assembled, write_scan

COLOURS = np.array([630, 545, 465])[:, None, None]


def tally(name, slides, models):
    """`slides` gives paths with their labels. Returns each model's counts."""
    counts = [Counter() for _ in models]
    for path, label in slides:
        for model, count in zip(models, counts, strict=True):
            call = None
            with suppress(InputError):  # such as a scan with no tissue left
                call = diagnose(path, model).call
            count["none" if call is None else "right" if call == label else "wrong"] += 1
    cells = (f"{count['right']:6}{count['wrong']:6}{count['none']:6}" for count in counts)
    print(f"{name:24}", " | ".join(cells), flush=True)
    return counts


def sweep(changed, models, left_out=()):
    print(" " * 24, " | ".join(" right wrong  none" for _ in models), *(m.name for m in models))
    for title, changes in (("All mishaps", MISHAPS), ("All harmless", HARMLESS)):
        kinds = [(n, kind) for n, kind in enumerate(changes) if kind not in left_out]
        rows = [tally(kind, changed(changes[kind], n), models) for n, kind in kinds]
        print(title, *(dict(sum(counts, Counter())) for counts in zip(*rows, strict=True)))


def changed_cubes(slides, scratch, seed, size, change, kind):
    for number, (path, label, lesions) in enumerate(slides):
        for cube, lesion in zip(open_slide(path).fields, lesions, strict=True):
            nm, values = cube.wavelengths, (cube.data / 1e4).astype(np.float32)
            field = Field(values, nm[:, None, None], lesion, [seed, kind, number], size)
            name = "cube" if len(lesions) == 1 else cube.name
            write_cube(scratch / "changed" / name, change(field).astype("f4"), nm, **SCALED)
        yield scratch / "changed", label


SCALED = {"reflectance_scale_factor": 1, "interleave": "bsq"}


def phantom(scratch, names, seed):
    slides = [
        (
            scratch / row["slide"],
            row["label"],
            np.load(scratch / f"truth/{row['slide']}.npz")["nests"],
        )
        for row in read_table(Phantom(24, 2, (96, 96), seed).write(scratch))
    ]
    models = list(map(load_model, names or ("mshan", "dsagl")))
    sweep(partial(changed_cubes, slides, scratch, seed, 1), models)


def cubes(scratch, runs, seed):
    real_cohorts.breast(scratch, seed, cubes=True)
    run = Path(runs[0] if runs else train(scratch, scratch / "run", seed=seed, split_seed=seed))
    rows = [row for row in read_table(run / "splits.csv") if row["split"] == "test"]
    slides = [(scratch / row["slide"], row["label"], np.zeros((1, 768, 896), bool)) for row in rows]
    sweep(partial(changed_cubes, slides, scratch, seed, 8), [load_model(run)])


def scans(scratch, runs, seed):
    if not runs:
        write_scans(scratch, seed)
    models = [
        load_model(runs[0] if runs else train(scratch, scratch / "run", seed=seed, split_seed=seed))
    ]
    tested, rng = [bag for bag in bags(seed) if bag.split == "test"], np.random.default_rng(seed)

    def scan(tiles, label):
        side = int(np.ceil(len(tiles) ** 0.5))
        places = [divmod(place, side) for place in range(len(tiles))]
        return write_scan(scratch / "changed.tif", assembled(tiles, places, (side, side))), label

    def changed(change, kind):
        for number, bag in enumerate(tested[kind % 2 * 12 :][:12]):
            places = [divmod(place, 6) for place in rng.permutation(30)[:12].tolist()]
            truth = [np.full((TILE, TILE, 3), positive) for positive in bag.positive]
            picture, lesion = (assembled(tiles, places, (5, 6)) for tiles in (bag.fields, truth))
            values = picture.transpose(2, 0, 1) / np.float32(GLASS)
            covered = (lesion[..., 0] == 1) & bool(number // 2 % 2)
            values = change(Field(values, COLOURS, covered, [seed, kind, number], 10))
            picture = (GLASS * values).clip(0, 255).astype(np.uint8).transpose(1, 2, 0).copy()
            label = "tumour" if any(bag.positive) else "normal"
            yield write_scan(scratch / "changed.tif", picture), label

    sweep(changed, models, NOT_IN_SCANS)
    pairs = [pair for bag in tested for pair in zip(bag.positive, bag.fields, strict=True)]
    normal, tumour = ([tile for hit, tile in pairs if hit == kind] for kind in (False, True))
    for label, count in (("normal", 0), ("tumour", 3)):
        piles = (
            [tumour[n] for n in rng.permutation(len(tumour))[:count]]
            + [normal[n] for n in rng.permutation(len(normal))[: 180 - count]]
            for _ in range(5)
        )
        tally(f"15 times, {label}", (scan(tiles, label) for tiles in piles), models)

    def tiles_of(picture):
        values = np.asarray(picture)
        corners = np.ndindex(values.shape[0] // TILE, values.shape[1] // TILE)
        return [values[y * TILE :, x * TILE :][:TILE, :TILE] for y, x in corners][:12]

    for source in ("organs", "ucsb_breast"):
        pictures = real_cohorts.pictures(DATA / f"{source}.zip")
        tally(source, (scan(tiles_of(picture), None) for _, picture in pictures), models)
    tally("skin", [(DATA / "wsi/cmu_small_region.svs", None)], models)


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (phantom, cubes, scans)}
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("models", nargs="*")
    parser.add_argument("--seed", type=int, default=2031)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        jobs[arguments.job](Path(folder), arguments.models, arguments.seed)
