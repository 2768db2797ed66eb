import shutil

import numpy as np
import pytest

from napari_mshan import InputError, train
from napari_mshan.settings.resolution import resolve
from napari_mshan.training.splits import divide
from napari_mshan.training.validated_cohort import prepare
from tests.making import rewrite, rows_of, write_rows


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("rare", [2, 10])
def test_splits_keep_patients_whole_and_classes_even(seed, rare):
    patients = np.repeat(np.arange(100), 2).astype(str)
    labels = np.arange(200) % rare == 0
    parts = divide(patients, labels, (0.7, 0.1, 0.2), seed)
    assert (parts[::2] == parts[1::2]).all()
    for in_class in (labels, ~labels):
        np.testing.assert_allclose(
            np.bincount(parts[in_class]) / in_class.sum(), (0.7, 0.1, 0.2), atol=0.03
        )
    assert (parts != divide(patients, labels, (0.7, 0.1, 0.2), seed + 1)).any()


def test_every_offending_row_is_listed_before_anything_is_written(split_cohort, tmp_path):
    rows = rows_of(split_cohort)
    rows[0][0] = "nowhere"
    rows[2][2] = ""
    rows[4][0] = rows[5][0]
    rows[6][3] = "test"
    rows[8][0] = shutil.copytree(rows[47][0], tmp_path / "copy")
    rows[10][0] = rewrite(rows[10][0], tmp_path / "counts", reflectance_scale_factor=None)
    rows[12][3] = "holdout"
    rows[46][2] = "adenoma"
    table = write_rows(tmp_path / "t.csv", rows, ("slide", "patient", "label", "split"))
    with pytest.raises(InputError) as refusal:
        train(table, tmp_path / "run")
    for expected in (
        r"row 2: .*nowhere: no such",
        "row 4: the label is empty",
        "row 7: .*listed twice; row 6",
        r"row 8 \(test\), row 9 \(train\): the patient 'P003'",
        "row 49: .*listed twice; row 10",
        "row 12: .*holds counts",
        "row 14: the split",
        "row 48: the class 'adenoma' is absent from training",
    ):
        assert refusal.match(expected)
    assert not (tmp_path / "run").exists()


def test_slides_that_differ_in_one_pixel_are_not_duplicates(cohort, tmp_path):
    def nudged(values):
        values[5, 0, 0] += 1
        return values

    rows = rows_of(cohort)[:8]
    rows[1][0] = rewrite(rows[0][0], tmp_path / "twin", nudged)
    assert len(prepare(write_rows(tmp_path / "t.csv", rows), resolve({})).slides) == 8


def test_bands_are_those_common_to_the_cohort_within_the_setting(cohort, tmp_path):
    rows = rows_of(cohort)[:8]
    rows[3][0] = rewrite(rows[3][0], tmp_path / "short", lambda v: v[:100], lambda nm: nm[:100])
    wavelengths = prepare(
        write_rows(tmp_path / "t.csv", rows), resolve({"min_wavelength": 450})
    ).acquisition.wavelengths
    assert (wavelengths[0], wavelengths[-1]) == (452, 892)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epochs": 0}, "epochs.*got 0"),
        ({"epoch": 3}, "no setting called epoch"),
        ({"mixup": 0.1}, "does not read mixup"),
        ({"arch": "abmil", "tiled": False}, "does not read tiled"),
        ({"preset": "paper", "components": 8}, "does not read components"),
        ({"arch": "dsagl", "student": False, "temperature": 2}, "does not read temperature"),
        ({"heads": 2}, "no setting called heads"),
        ({"folds": 20, "positive": "x"}, "no slide has the label 'x'"),
    ],
)
def test_bad_settings(split_cohort, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        train(split_cohort, tmp_path / "run", **options)


def test_disk_space_is_checked_first(cohort, tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.raises(InputError, match="the training cache needs"):
        train(cohort, tmp_path / "run")
    assert not (tmp_path / "run").exists()
