import numpy as np
import pytest

from napari_mshan import open_slide
from napari_mshan.models.preprocessor import FieldBatch, Preprocessor
from napari_mshan.settings.resolution import resolve
from napari_mshan.spectra.acquisition import Acquisition
from napari_mshan.spectra.basis import Basis
from tests.making import rewrite, write_cube

RNG = np.random.default_rng(0)
NM = np.linspace(400, 700, 7)
ACQUISITION = Acquisition(
    modality="spectral",
    band_count=7,
    wavelengths=NM.tolist(),
    quantity="transmittance",
    floor=0.005,
    pixel_size=None,
)
BASIS = Basis(RNG.random(7), RNG.standard_normal((7, 3)), np.ones(7))
RAW = RNG.integers(100, 3000, (7, 11, 9)).astype("<u2")


def expected(transmittance):
    padded = np.pad(transmittance, ((0, 0), (0, 1), (0, 1)), "edge")
    absorbance = -np.log(padded.reshape(7, 6, 2, 5, 2).mean((2, 4)).clip(0.005))
    return (absorbance.transpose(1, 2, 0) - BASIS.mean) @ BASIS.projection


def project(path, **settings):
    reader = Preprocessor(
        ACQUISITION, resolve(settings, strict=False).preprocessing, BASIS, strip_values=300
    )
    return reader(FieldBatch(*open_slide(path).fields)).numpy().squeeze()


@pytest.mark.parametrize("white_lines", [1, 11])
def test_matches_the_formula_across_strips(tmp_path, white_lines):
    white = RNG.integers(3000, 4000, (7, white_lines, 9)).astype("<u2")
    for name, values in (("a", RAW), ("white", white), ("dark", np.full((7, 2, 9), 90, "<u2"))):
        write_cube(tmp_path / name, values, NM)
    np.testing.assert_allclose(project(tmp_path), expected((RAW - 90.0) / (white - 90)), atol=1e-4)


def test_paper_crop_is_the_centre(tmp_path):
    values = RNG.integers(100, 3000, (7, 20, 12)).astype("<u2")
    header = write_cube(tmp_path / "a", values, NM, reflectance_scale_factor=4000)
    np.testing.assert_allclose(
        project(header, binning=1, crop=8), project(header, binning=1)[6:14, 2:10], atol=1e-5
    )


def test_missing_band_is_interpolated_and_missing_pixel_is_like_its_neighbours(tmp_path):
    values = np.broadcast_to(np.linspace(1000, 4000, 7)[:, None, None], RAW.shape).astype("<i2")
    clean = expected(values / 4000)
    values[3, 0, 0] = values[:, 4, 4] = -9999
    header = write_cube(
        tmp_path / "a", values, NM, reflectance_scale_factor=4000, data_ignore_value=-9999
    )
    np.testing.assert_allclose(project(header), clean, atol=1e-4)


def test_bundled_fields_and_chosen_rows_match_the_formula(tmp_path):
    cubes = [RAW, RAW[:, ::-1], RAW[::-1]]
    for number, values in enumerate(cubes):
        write_cube(tmp_path / f"{number}", values, NM, reflectance_scale_factor=4000)
    wanted = np.array([expected(values / 4000) for values in cubes])
    np.testing.assert_allclose(project(tmp_path), wanted, atol=1e-4)
    rows = Preprocessor(ACQUISITION, resolve({}).preprocessing).absorbance(
        FieldBatch(*open_slide(tmp_path).fields), [5, 1]
    )
    np.testing.assert_allclose(
        (rows.numpy() - BASIS.mean) @ BASIS.projection, wanted[:, [5, 1]], atol=1e-4
    )


def test_a_hot_sensor_element_is_mended_and_nothing_else_changes(normal, bundled, tmp_path):
    def striped(values):
        values[45, :, 20] = 65535
        return values

    reader = bundled.preprocessor(bundled.basis)
    clean, hot = (
        reader(FieldBatch(open_slide(path).fields[0]))[0].numpy()
        for path in (normal, rewrite(normal, tmp_path, striped))
    )
    np.testing.assert_allclose(np.delete(hot, 10, 1), np.delete(clean, 10, 1), atol=1e-3)
    assert np.abs(hot[:, 10] - clean[:, 10]).mean() < 1.5
