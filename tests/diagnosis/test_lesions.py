import numpy as np
import pytest
from scipy import ndimage

from napari_mshan import diagnose, open_slide
from napari_mshan.diagnosis.hotspots import find_hotspots
from napari_mshan.diagnosis.lesions import Lesions
from napari_mshan.diagnosis.maps import FieldMaps, Grid
from napari_mshan.diagnosis.result import Result
from napari_mshan.phantom.cohort import Phantom
from napari_mshan.phantom.imaging import TissueModel
from tests.making import rewrite


def maps_of(slide, values):
    shape = tuple(4 * side for side in values.shape)
    return FieldMaps(slide, [Grid(values, 4, tuple(map(range, shape)), shape)])


@pytest.fixture
def field(normal):
    return open_slide(normal / "field01.hdr", pixel_size=0.5)


def test_a_disc_has_its_area_and_diameter_in_micrometres(field):
    distance = np.hypot(*np.indices((40, 40)) - 19.5)
    (spot,) = find_hotspots(maps_of(field, 15.01 - distance), 0)
    assert (spot.area, spot.diameter) == pytest.approx((np.pi * 30**2, 60), rel=0.01)
    assert not spot.at_edge


def test_a_sagging_centre_is_filled_and_tiles_that_meet_at_a_corner_are_one(field):
    values = np.full((20, 20), -4.0)
    values[1:9, 1:9], values[3:7, 3:7], values[9:, 9:] = 4, -0.5, 4
    (spot,) = find_hotspots(maps_of(field, values), 0)
    assert (len(spot.outline), spot.polygon.is_valid, spot.at_edge) == (1, True, True)
    assert spot.area == pytest.approx((8**2 + 11**2) * 2**2, rel=0.02)


def test_verdicts_follow_the_tissue_across_thresholds(field, bundled):
    values = np.full((9, 20), -4.0)
    values[3:6, 2:18] = 0.5
    values[3:6, 2:6], values[3:6, 14:18] = 5, 3
    result = Result(field, bundled, "tumour", evidence_maps=maps_of(field, values))
    whole = Lesions.of(result, 50).judged(0, False)
    assert Lesions.of(result, 80, whole).accepted == [False, False]
    mixed = Lesions.of(result, 80, whole).judged(1, True)
    apart = Lesions.of(result, 80, mixed)
    assert (apart.accepted, apart.area) == ([False, True], apart.spots[1].area)
    assert Lesions.of(result, 50, mixed).accepted == [True]


def test_simulated_nests_are_measured(tmp_path, bundled):
    phantom = Phantom(2, 6, (200, 200), 8, TissueModel(nest_radius=(12, 50)))
    truth = phantom.write_slide(1, tmp_path)
    lesions = Lesions.of(diagnose(tmp_path, bundled))
    labels, count = ndimage.label(truth, np.pad(np.ones((1, 3, 3)), ((1, 1), (0, 0), (0, 0))))
    areas = sorted(np.bincount(labels.ravel())[1:])
    errors = np.abs(np.divide(sorted(spot.area for spot in lesions.spots), areas) - 1)
    assert np.median(errors) < 0.1
    assert (lesions.share, count) == (pytest.approx(truth.mean(), rel=0.1), len(lesions.spots))


def test_glass_is_not_counted_as_tissue(tmp_path, bundled):
    def half_glass(values):
        values[:, :120] = np.random.default_rng(0).normal(10_000, 80, values[:, :120].shape)
        return values

    Phantom(1, 1, (240, 160), 4).write_slide(0, tmp_path / "whole")
    slides = tmp_path / "whole", rewrite(tmp_path / "whole", tmp_path / "half", half_glass)
    areas = [diagnose(slide, bundled).assessed_area for slide in slides]
    assert areas == pytest.approx([240 * 160, 120 * 160], rel=0.05)
