import io
import shutil

import numpy as np
import pytest
from PIL import Image

from napari_mshan import InputError, diagnose, evaluate, open_cube, open_slide, train
from napari_mshan.io.hashing import near_pairs
from napari_mshan.io.landmarks import overlapping
from napari_mshan.io.tables import read_table
from napari_mshan.messages import SEEN
from tests.making import SPLIT, invoke, rewrite, rows_of, write_cube, write_rows
from tests.scans import simulated_scan, write_scan

pytestmark = pytest.mark.usefixtures("one_fit", "no_plots")

RESAVED = {
    "as it is": {},
    "floats": {"values": lambda v: (v / 10000).astype("<f4"), "reflectance_scale_factor": None},
    "12 bits": {
        "values": lambda v: (v * 0.35).round().astype("<u2"),
        "reflectance_scale_factor": 3500,
    },
    "descending": {"values": lambda v: v[::-1], "wavelengths": lambda nm: nm[::-1]},
}
FLIPPED = {"values": lambda v: v[:, ::-1].transpose(0, 2, 1)}
MOVED = {
    "flipped": FLIPPED,
    "cropped": {"values": lambda v: v[:, 2:, :-1]},
    "shifted": {"values": lambda v: np.roll(v, (2, -1), (1, 2))},
}


def sharing(slide, donor, folder, **keys):
    """The slide `own`, with one more field: the donor's first, saved again."""
    rewrite(f"{donor}/field01.hdr", folder, **keys)
    for suffix in (".hdr", ".raw"):
        (folder / f"field01{suffix}").rename(folder / f"extra{suffix}")
    return shutil.copytree(slide, folder, dirs_exist_ok=True)


@pytest.mark.parametrize("form", RESAVED)
@pytest.mark.parametrize("given", [True, False], ids=["splits", "folds"])
def test_a_field_cannot_cross_a_split_or_a_fold(split_cohort, tmp_path, form, given):
    rows = rows_of(split_cohort)[20:]
    rows[20][0] = sharing(rows[20][0], rows[1][0], tmp_path / "s", **RESAVED[form])
    table = write_rows(tmp_path / "t.csv", [row[: 3 + given] for row in rows], SPLIT[: 3 + given])
    with pytest.raises(InputError, match=r"row 22: field01 .*\(row 3\) and extra .* same field"):
        train(table, tmp_path / "run", folds=None if given else 3)


def test_a_slide_saved_again_as_floats_is_listed_twice(cohort, tmp_path):
    rows = rows_of(cohort)[:8]
    rows[1][0] = rewrite(rows[0][0], tmp_path / "s", **RESAVED["floats"])
    with pytest.raises(InputError, match=r"row 3: .*listed twice; row 2"):
        train(write_rows(tmp_path / "t.csv", rows), tmp_path / "run")


@pytest.mark.parametrize("form", MOVED)
def test_a_probable_copy_leaves_the_metrics_or_stays_with_its_original(
    split_cohort, tmp_path, form
):
    rows = rows_of(split_cohort)[18:]
    rows[20][0] = str(sharing(rows[20][0], rows[1][0], tmp_path / "s", **MOVED[form]))
    run = train(
        write_rows(tmp_path / "t.csv", rows, SPLIT),
        tmp_path / "given",
        epochs=1,
        encoder="spectral",
    )
    assert rows[20][0] not in [row["slide"] for row in read_table(run.predictions)]
    assert "1 held-out slides are left out" in run.read_metrics()["warnings"][0]
    table = write_rows(tmp_path / "u.csv", [row[:3] for row in rows])
    for seed in range(4):
        with pytest.raises(KeyboardInterrupt):
            train(
                table, tmp_path / f"{seed}", folds=5, split_seed=seed, progress=stop_after_splitting
            )
        splits = read_table(tmp_path / f"{seed}/splits.csv")
        assert splits[20]["split"] == splits[1]["split"]


@pytest.mark.parametrize(
    "values", [lambda v: -np.log(v.clip(1) / 10000), lambda v: (v - v.mean()) / v.std()]
)
def test_a_slide_is_recognised_as_absorbance_or_standardised(tumour, tmp_path, values):
    copy = rewrite(tumour, tmp_path, lambda v: values(v).astype("<f4"), reflectance_scale_factor=1)
    pairs = near_pairs(open_slide(copy).hashes.values, open_slide(tumour).hashes.values[:, 0])
    assert len(pairs) >= 3
    assert (pairs[:, 0] == pairs[:, 1]).all()


def stop_after_splitting(stage, done, total):
    if stage == "Sampling spectra":
        raise KeyboardInterrupt


def test_blank_fields_raise_no_alarm(split_cohort, tmp_path):
    rows = rows_of(split_cohort)[20:40]
    field = open_cube(f"{rows[0][0]}/field01.hdr")
    blanks = np.random.default_rng(0).normal(10000, 90, field.shape), np.full(field.shape, 9990)
    for number, row in enumerate(rows):
        row[0] = shutil.copytree(row[0], tmp_path / f"s{number}")
        for name, values in zip("xy", blanks, strict=True):
            write_cube(
                row[0] / name,
                values.astype("<u2"),
                field.wavelengths,
                reflectance_scale_factor=10000,
            )
    run = train(
        write_rows(tmp_path / "t.csv", rows, SPLIT), tmp_path / "run", epochs=1, encoder="spectral"
    )
    assert run.read_metrics()["figures"]["slides"] == 6
    assert [SEEN in diagnose(rows[n][0], run).notes for n in (0, -1)] == [True, False]


@pytest.mark.parametrize("keys", (RESAVED | MOVED).values(), ids=RESAVED | MOVED)
def test_diagnose_and_evaluate_know_a_training_field(run, split_cohort, tmp_path, keys):
    rows = [row[:3] for row in rows_of(split_cohort)]
    rows[-1][0] = sharing(rows[-1][0], rows[1][0], tmp_path / "s", **keys)
    assert SEEN in diagnose(rows[-1][0], run).notes
    scored = evaluate(run, write_rows(tmp_path / "t.csv", rows[-4:]), out=tmp_path / "out")
    assert scored.read_metrics()["figures"]["slides"] == 3


def test_evaluate_knows_a_training_patient_in_another_spelling(run, split_cohort, tmp_path):
    rows = [[slide, "p 001", label] for slide, _, label, _ in rows_of(split_cohort)[-2:]]
    scored = evaluate(run, write_rows(tmp_path / "t.csv", rows), out=tmp_path / "out")
    assert "identifier of a training patient (p 001)" in scored.read_metrics()["warnings"][0]


def test_a_scan_is_known_after_compression_and_one_of_the_same_outline_is_not(scan_run, tmp_path):
    places = [(0, 0), (0, 1), (1, 2), (2, 1)]
    for seed, seen in ((0, True), (500, False)):
        picture = (0.97 * simulated_scan(seed, places, (), (3, 3))).astype(np.uint8)
        assert (
            SEEN in diagnose(write_scan(tmp_path / f"{seed}.tif", picture), scan_run).notes
        ) == seen


def test_real_tissue_matches_its_copies_and_not_its_neighbours(real_data, tmp_path):
    cube = open_cube(real_data / "bladder/bladder.hdr")
    picture = (cube.data[[26, 17, 8]].transpose(1, 2, 0).clip(0, 10000) / 40).astype(np.uint8)
    corners = [(y, x) for y in range(0, 500, 32) for x in range(0, 700, 64)]  # they overlap
    for number, (y, x) in enumerate(corners):
        tile, jpeg = Image.fromarray(picture[y : y + 136, x : x + 136]), io.BytesIO()
        tile.resize((204, 204)).save(jpeg, "JPEG", quality=80)
        for name, image in (("tiles", tile), ("copies", Image.open(jpeg))):
            (tmp_path / name).mkdir(exist_ok=True)
            image.save(tmp_path / name / f"{number}.png")
    tiles, copies = (open_slide(tmp_path / name).hashes for name in ("tiles", "copies"))
    pairs = [
        (copies.fields[a], tiles.fields[b])
        for a, b in near_pairs(copies.values, tiles.values[:, 0])
    ]
    assert all(a == b for a, b in pairs)
    assert len(pairs) > 0.97 * len(tiles.fields) > 0.8 * len(corners)


def test_real_tissue_matches_its_crops_and_not_other_tissue(real_data, tmp_path):
    cube = open_cube(real_data / "bladder/bladder.hdr")
    picture = (cube.data[[26, 17, 8]].transpose(1, 2, 0).clip(0, 10000) / 40).astype(np.uint8)
    corners = [(y, x) for y in range(0, 500, 160) for x in range(0, 680, 160)]
    for number, (y, x) in enumerate(corners):
        tile = picture[y : y + 160, x : x + 160]
        for name, values in (("tiles", tile), ("crops", np.rot90(tile[17:150, 9:140], number))):
            (tmp_path / name).mkdir(exist_ok=True)
            Image.fromarray(values).save(tmp_path / name / f"{number}.jpg", quality=95)
    tiles, crops = (open_slide(tmp_path / name).landmarks for name in ("tiles", "crops"))
    pairs = overlapping(crops, tiles)
    assert all(a == b for a, b in pairs)
    assert len(pairs) >= 0.9 * len(corners)


def test_cross_validation_explains_only_slides_that_its_model_never_saw(
    cohort, tmp_path, monkeypatch
):
    from napari_mshan.evaluation import cohort_bands, evaluator

    explained = []

    def watching(module, name, position):
        original = getattr(module, name)

        def watched(*arguments, **options):
            answer = original(*arguments, **options)
            explained.append((*arguments, answer)[position].seen_in_training)
            return answer

        monkeypatch.setattr(module, name, watched)

    watching(evaluator, "faithfulness", 0)
    watching(cohort_bands, "score", -1)
    run = train(
        write_rows(tmp_path / "t.csv", rows_of(cohort)[:24]), tmp_path / "run", folds=2, epochs=8
    )
    assert run.read_metrics()["faithfulness"]["slides"] == 6
    assert "simulated out-of-fold slides" in invoke("bands", run.folder).stdout
    assert len(explained) >= 18
    assert not any(explained)
