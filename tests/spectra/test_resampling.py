import numpy as np
import pytest

from napari_mshan import open_cube
from napari_mshan.spectra.resampling import Bands
from tests.making import write_cube

MODEL = Bands(31, np.linspace(400, 700, 31))


def cube_at(tmp_path, wavelengths, **keys):
    return open_cube(
        write_cube(tmp_path / "a", np.zeros((len(wavelengths), 1, 1), "u1"), wavelengths, **keys)
    )


def test_same_bands_pass_unchanged_in_either_order(tmp_path):
    np.testing.assert_allclose(
        MODEL.resampler(cube_at(tmp_path, MODEL.axis[::-1])), np.eye(31)[::-1], atol=1e-12
    )


@pytest.mark.parametrize("count", [25, 40, 300])
def test_a_straight_line_stays_straight(tmp_path, count):
    theirs = np.linspace(380, 720, count)
    np.testing.assert_allclose(MODEL.resampler(cube_at(tmp_path, theirs)) @ theirs, MODEL.axis)


def test_a_bad_band_is_bridged(tmp_path):
    matrix = MODEL.resampler(cube_at(tmp_path, MODEL.axis, bbl="{1, 0" + ", 1" * 29 + "}"))
    np.testing.assert_allclose(matrix[1, :3], [0.5, 0, 0.5])


@pytest.mark.parametrize(
    ("theirs", "fits"),
    [
        (np.linspace(409, 691, 30), True),
        (np.linspace(415, 700, 30), False),
        ([400, 550, 700], False),
    ],
)
def test_coverage(tmp_path, theirs, fits):
    assert (MODEL.mismatch(cube_at(tmp_path, theirs)) is None) == fits
