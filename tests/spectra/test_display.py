import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from napari_mshan import InputError, open_slide
from napari_mshan.spectra.display import Display, mosaic
from tests.making import rewrite


def test_unstained_tissue_fills_the_range(tumour):
    display = Display(open_slide(tumour))
    assert np.abs(display.wavelengths[list(display.default_rgb)] - (640, 550, 460)).max() <= 2.5
    tissue = np.asarray(display.rgb())[np.isfinite(display.bands[0])]
    assert np.ptp(np.percentile(tissue, (1, 99))) > 140


def test_same_picture_in_descending_big_endian_bands(tumour, tmp_path):
    other = rewrite(
        tumour, tmp_path, lambda v: v[::-1].astype(">u2"), lambda nm: nm[::-1], interleave="bip"
    )
    np.testing.assert_array_equal(
        Display(open_slide(other)).rgb(), Display(open_slide(tumour)).rgb()
    )


def test_missing_values_do_not_blacken_the_picture(tumour, tmp_path):
    def spoil(values):
        values = (values / 10000).astype("<f4")
        values[:, :5], values[:, 40, 40], values[31] = np.nan, np.inf, np.nan
        return values

    slide = open_slide(rewrite(tumour, tmp_path, spoil, reflectance_scale_factor=None))
    clean = np.asarray(Display(open_slide(tumour)).rgb()[5:91, :70], int)
    assert np.abs(Display(slide).rgb()[5:91, :70] - clean).mean() < 10


@given(st.lists(st.slices(160), min_size=2, max_size=2), st.integers(0, 127))
def test_any_window_of_the_bands_is_that_of_the_mosaic(tumour, window, band):
    slide = open_slide(tumour)
    window = tuple(slice(s.start, s.stop, abs(s.step or 1)) for s in window)
    whole = mosaic(slide, [field.data[band] / 10000 for field in slide.fields], np.nan)
    np.testing.assert_allclose(
        Display(slide).bands[band, 3:, 5:][window], whole[3:, 5:][window], rtol=1e-6
    )


def test_a_file_cut_short_while_it_is_shown_is_a_message(normal, tmp_path):
    bands = Display(open_slide(rewrite(normal, tmp_path))).bands
    assert np.isfinite(bands[5, 0, 0])
    (tmp_path / "field01.raw").write_bytes(b"cut")
    with pytest.raises(InputError, match=r"field01\.raw: the file has changed"):
        np.asarray(bands[6])
