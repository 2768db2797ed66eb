import itertools

import numpy as np
import pytest

from napari_mshan import InputError, open_slide
from napari_mshan.io.calibration import calibrated, quantity
from napari_mshan.io.roles import role_of
from tests.making import write_cube

NM = np.linspace(450, 700, 6)
RNG = np.random.default_rng(0)
RAW = RNG.integers(500, 2000, (6, 4, 5)).astype("<u2")
WHITE = RNG.integers(3000, 4000, (6, 1, 5)).astype("<u2")
DARK = RNG.integers(50, 100, (6, 3, 5)).astype("<u2")
LEVEL = DARK.mean(axis=1, keepdims=True)
TRANSMITTANCE = (RAW - LEVEL) / (WHITE - LEVEL)


def test_natural_order_without_clutter_or_overlap(tmp_path):
    for name, size in (("field10", 4), ("field2", 3), ("Field1", 2)):
        write_cube(tmp_path / name, RAW[:, :size], NM)
    write_cube(tmp_path / "field2_mask", RAW[:1])
    for clutter in ("._field2.hdr", ".DS_Store", "Thumbs.db", "field2.png", "notes.txt"):
        (tmp_path / clutter).write_bytes(b"\0")
    slide = open_slide(tmp_path)
    assert [field.name for field in slide.fields] == ["Field1", "field2", "field10"]
    for one, other in itertools.combinations(slide.fields, 2):
        assert (np.abs(np.subtract(one.origin, other.origin)) > (4, 5)).any()


@pytest.mark.parametrize(
    ("field", "white", "dark", "suffix"),
    [
        ("a", "white", "dark", ".raw"),
        ("a", "Blank", "DARK", ".cube"),
        ("ROI_01_C01_T/raw", "ROI_01_C01_T/whiteReference", "ROI_01_C01_T/darkReference", ""),
        ("roi1/Raw", "whiteReference", "darkReference", ""),
        ("capture/X", "capture/WHITEREF_X", "capture/DARKREF_X", ".raw"),
        ("s1/capture/X", "s1/capture/WHITEREF_X", "s1/capture/DARKREF_X", ".raw"),
    ],
)
def test_references_are_applied_and_are_not_fields(tmp_path, field, white, dark, suffix):
    for name, values in ((field, RAW), (white, WHITE), (dark, DARK)):
        write_cube(tmp_path / name, values, NM, suffix=suffix)
    (opened,) = open_slide(tmp_path).fields
    np.testing.assert_array_equal(opened.data, RAW)
    np.testing.assert_allclose(calibrated(opened), TRANSMITTANCE, rtol=1e-5)


@pytest.mark.parametrize("name", ["calibrated", "a"])
def test_transmittance_is_not_calibrated_again(tmp_path, name):
    write_cube(tmp_path / name, TRANSMITTANCE.astype("<f4"), NM)
    write_cube(tmp_path / "whiteReference", WHITE, NM)
    if name == "calibrated":
        write_cube(tmp_path / "raw", RAW, NM)
    (opened,) = open_slide(tmp_path).fields
    np.testing.assert_allclose(calibrated(opened), TRANSMITTANCE, rtol=1e-5)


def test_radiance_twins_are_one_field_under_the_white_s_twin(tmp_path):
    for name, values in (("a", RAW), ("white", np.repeat(WHITE, 4, axis=1))):
        write_cube(tmp_path / name, values, NM, suffix=".cube")
        write_cube(
            tmp_path / f"{name}_rad.cube",
            (values * 0.3).astype("<f4").transpose(0, 2, 1),
            NM,
            suffix=".float",
        )
    (opened,) = open_slide(tmp_path).fields
    assert (opened.name, opened.raw.path.name) == ("a", "a.hdr")
    np.testing.assert_allclose(calibrated(opened), (RAW / WHITE).transpose(0, 2, 1), rtol=1e-5)


def test_a_chosen_white_settles_an_ambiguous_one(tmp_path):
    for name, values in (("a", RAW), ("white1", WHITE), ("white2", WHITE // 2)):
        write_cube(tmp_path / name, values, NM)
    with pytest.raises(InputError, match=r"white1\.hdr, white2\.hdr"):
        open_slide(tmp_path)
    (opened,) = open_slide(tmp_path, white=tmp_path / "white1.hdr").fields
    np.testing.assert_allclose(calibrated(opened), RAW / WHITE, rtol=1e-5)


def test_counts_stay_counts(tmp_path):
    assert quantity(open_slide(write_cube(tmp_path / "a", RAW, NM)).fields[0]) == "counts"


@pytest.mark.parametrize(
    "name", ["Whitehead_01.hdr", "white_matter.hdr", "dark_stain_3.hdr", "J_White.hdr"]
)
def test_names_that_only_mention_white_are_fields(name):
    assert role_of(name) is None


@pytest.mark.parametrize("lost", ["b.hdr", "b.raw"])
def test_half_a_field_is_never_skipped(tmp_path, lost):
    for name in "ab":
        write_cube(tmp_path / name, RAW, NM)
    (tmp_path / lost).unlink()
    with pytest.raises(InputError, match=r"b\.(hdr|raw): no"):
        open_slide(tmp_path)


def test_a_cohort_is_not_one_slide(phantoms):
    with pytest.raises(InputError, match="several slides"):
        open_slide(phantoms)


def test_mixed_magnifications_are_refused(tmp_path):
    for name, size in (("a", 0.5), ("b", 1)):
        write_cube(tmp_path / name, RAW, NM, pixel_size=f"{{{size}, {size}, units=um}}")
    with pytest.raises(InputError, match="magnification"):
        open_slide(tmp_path)
