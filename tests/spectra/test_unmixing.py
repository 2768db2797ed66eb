from contextlib import suppress

import numpy as np
import pytest
import spectral
from hypothesis import given
from hypothesis import strategies as st
from imageio.v3 import imread
from scipy.optimize import nnls

from napari_mshan import InputError, components, open_slide, region_spectra, unmix
from napari_mshan.analyses.region_spectra import spectrum_reader
from napari_mshan.progress import silent
from napari_mshan.spectra.exclusion import excluded_bands
from napari_mshan.spectra.unmixing import nonnegative_least_squares, read_endmembers
from tests.making import write_rows

NM = np.linspace(400, 790, 40)
PURE = np.exp(-0.5 * ((NM - np.array([[470], [560], [660]])) / 45) ** 2)


@pytest.fixture(scope="module")
def mixture():
    """Rows 0 to 14 hold each spectrum alone, five rows apiece."""
    rng = np.random.default_rng(0)
    amounts = rng.uniform(0, 1, (3, 60, 50)) * (rng.random((3, 60, 50)) > 0.2)
    amounts[:, :15] = np.repeat(np.eye(3), 5, axis=1)[..., None]
    absorbance = np.tensordot(PURE.T, amounts, 1) + rng.normal(0, 0.003, (40, 60, 50))
    return open_slide(np.exp(-absorbance), wavelengths=NM), amounts


@given(st.integers(0, 10**6), st.integers(1, 8))
def test_every_pixel_gets_scipy_s_answer(seed, count):
    rng = np.random.default_rng(seed)
    matrix, targets = rng.random((12, count)), rng.normal(size=(12, 30))
    expected = np.transpose([nnls(matrix, target)[0] for target in targets.T])
    np.testing.assert_allclose(nonnegative_least_squares(matrix, targets), expected, atol=1e-6)


@pytest.mark.parametrize("source", ["spectra", "regions", "file", "export", "automatic"])
def test_known_mixtures_are_recovered(mixture, source, tmp_path):
    (slide, amounts), labels = mixture, np.zeros((60, 50), int)
    labels[:15] = np.repeat([1, 2, 3], 5)[:, None]
    given, scale = {"spectra": PURE, "regions": labels}.get(source, 3), None
    if source == "file":
        rows = np.c_[NM / 1000, np.exp(-PURE.T)][::-1]
        given, scale = write_rows(tmp_path / "s.csv", rows, ("µm", "a", "b", "c")), "transmittance"
        with pytest.raises(InputError, match="absorbance or transmittance"):
            unmix(slide, given)
    elif source == "export":
        region_spectra(slide, labels).save_figures(tmp_path)
        given = tmp_path / "spectra.csv"
    found = np.array(list(unmix(slide, given, scale=scale).pictures.values()))
    if source == "automatic":  # whose spectra have no scale of their own
        found /= found[:, :15].max(axis=(1, 2), keepdims=True)
    assert np.abs(found - amounts).max() < 0.03


@given(st.text("0123456789.,-; \nabnm()", max_size=30))
def test_any_text_gives_bands_or_spectra_or_a_message(mixture, tmp_path, text):
    reader = spectrum_reader(mixture[0], [])
    (tmp_path / "s.csv").write_text(text)
    with suppress(InputError):
        assert set(excluded_bands(reader.display, text)) < set(range(40))
    with suppress(InputError):
        assert all(len(v) == 40 for v in read_endmembers(tmp_path / "s.csv", reader).values())


@pytest.mark.parametrize(
    "text",
    [
        "nm,A (absorbance)\n300,0.5\n1100,0.5\n",
        "Scans;3\n\nWavelength;A (ABSORBANCE);\n300;0,5;\n1100;0,5;\n",
        "A (absorbance),wavelength_nm\n0.5,300\n0.5,1100\n",
    ],
)
def test_a_table_of_spectra_reads_however_it_was_saved(mixture, tmp_path, text):
    (tmp_path / "s.csv").write_text(text)
    found = read_endmembers(tmp_path / "s.csv", spectrum_reader(mixture[0], []))
    assert list(found) == ["A"] and found["A"] == pytest.approx(0.5)


def test_components_are_those_of_the_whole_picture(mixture):
    cube = -np.log(mixture[0].fields[0].calibrated()).transpose(1, 2, 0).astype(float)
    stats = spectral.calc_stats(cube)
    mnf = spectral.mnf(stats, spectral.noise_from_diffs(cube, "right"))
    pca = stats.principal_components
    for method, first, variances in (
        ("pca", pca.transform(cube)[..., 0], pca.eigenvalues),
        ("mnf", mnf.reduce(cube, num=2)[..., 0], mnf.napc.eigenvalues),
    ):
        found = components(mixture[0], method)
        picture = next(iter(found.pictures.values()))
        assert abs(np.corrcoef(picture.ravel(), first.real.ravel())[0, 1]) > 0.999
        assert found.explained == pytest.approx(variances.real[:3] / variances.real.sum(), rel=0.02)


def test_two_regions_are_counted_and_told_apart(mixture):
    rows = np.indices((60, 50))[0]
    spectra = region_spectra(
        mixture[0], {"a": rows < 5, "b": rows // 5 == 1, "c": rows == 1}, scale="absorbance"
    )
    pair = spectra.compare("a", "b").pair
    assert (pair.first.measured.pixels, pair.auc) == (250, 1)
    np.testing.assert_allclose(pair.difference, PURE[1] - PURE[0], atol=0.002)
    assert spectra.compare("a", "c").pair.auc < 0.85


def test_the_stains_of_the_real_cube_come_apart(real_data):
    slide = open_slide(real_data / "bladder/bladder.hdr")
    regions, found = imread(real_data / "bladder/regions.png"), unmix(slide, 2)
    axis, (eosin, haematoxylin) = found.reader.axis, found.spectra.values()
    assert list(axis[list(found.reader.excluded)]) == [380, 780]
    assert axis[np.nanargmax(eosin)] == 530 and haematoxylin[axis == 610] > 10 * eosin[axis == 610]
    stroma, urothelium = ([p[regions == k].mean() for p in found.pictures.values()] for k in (1, 2))
    assert stroma[0] > urothelium[0] and urothelium[1] > 2 * stroma[1]
    on_glass = []
    for reader in (found.reader, spectrum_reader(slide, [])):
        glass = reader.over(regions == 3, None).mean
        on_glass.append(np.median(reader.angles(glass, silent)[regions == 3]))
    assert on_glass[1] > 5 * on_glass[0]
