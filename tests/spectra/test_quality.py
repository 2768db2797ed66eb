import numpy as np
import pytest
from scipy import ndimage

from napari_mshan import open_slide
from napari_mshan.spectra.quality import quality_findings
from tests.making import rewrite

RNG = np.random.default_rng(0)


def changed_band(values, new):
    values[20] = new
    return values


FAULTS = {
    "Saturated": lambda v: np.minimum(v, 9000),
    "Blank glass": lambda v: RNG.normal(10000, 80, v.shape).astype("<u2"),
    "Dead bands (497 nm)": lambda v: changed_band(v, 65535),
    "Noisy bands (497 nm)": lambda v: changed_band(v, RNG.integers(0, 15000, v.shape[1:])),
    "Blurred": lambda v: RNG.normal(ndimage.gaussian_filter(v.astype(float), (0, 4, 4)), 60).astype(
        "<u2"
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_each_fault_is_found_and_no_other(normal, tmp_path, fault):
    assert quality_findings(open_slide(rewrite(normal, tmp_path, FAULTS[fault]))) == [
        f"{fault}: every field"
    ]


def test_sound_slides_have_no_finding(normal, tumour):
    assert quality_findings(open_slide(normal)) == quality_findings(open_slide(tumour)) == []


def test_the_real_cube_is_noisy_at_both_ends(real_data):
    findings = quality_findings(open_slide(real_data / "bladder/bladder.hdr"))
    assert findings == ["Noisy bands (380 nm, 780 nm): bladder"]
