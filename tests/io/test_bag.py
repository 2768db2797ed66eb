import shutil

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from napari_mshan import InputError, open_slide
from napari_mshan.io.discovery import find_slides
from napari_mshan.spectra.display import Display
from tests.bags import SPAN, grid, simulated_features, write_bag

PROGRAMS = ("clam", "trident", "stamp")


@given(st.integers(2, 60), st.sampled_from(PROGRAMS), st.integers(0, 99))
def test_each_program_gives_the_same_tiles_in_any_order(tmp_path, tiles, program, seed):
    features, order = (
        simulated_features(seed, tiles),
        np.random.default_rng(seed).permutation(tiles),
    )
    path = write_bag(tmp_path / "a.h5", features[order], grid(tiles)[order], program)
    slide = open_slide(path, pixel_size=0.25)
    assert [field.origin[::-1] for field in slide.fields] == list(map(tuple, grid(tiles)[order]))
    assert slide.fields[-1].extent == (SPAN, SPAN)
    np.testing.assert_allclose(slide.fields[-1].data.ravel(), features[order[-1]], 1e-3, 1e-4)
    assert slide.fingerprint == open_slide(write_bag(tmp_path / "b.h5", features)).fingerprint


@given(st.integers(0, 9000), st.integers(0, 255), st.booleans())
def test_a_damaged_file_opens_or_gets_a_message(tmp_path, place, value, cut):
    path = write_bag(tmp_path / "a.h5", simulated_features(0), program="trident")
    content = bytearray(path.read_bytes())
    content[place] = value
    path.write_bytes(content[:place] if cut else content)
    try:
        assert open_slide(path).fingerprint and not cut
    except InputError as error:
        assert "a.h5" in str(error)


@pytest.mark.parametrize(
    ("datasets", "cause"),
    [
        ({"coords": np.zeros((3, 2))}, "no 'features'"),
        ({"features": np.zeros((3, 5))}, "no 'coords'"),
        ({"features": np.zeros(5), "coords": np.zeros((5, 2))}, r"must be \(tile, feature\)"),
        ({"features": np.zeros((4, 5)), "coords": np.zeros((3, 2))}, r"\(4, 5\)"),
        ({"features": np.zeros((0, 5)), "coords": np.zeros((0, 2))}, "0 tiles"),
        ({"features": np.array([[b"a"]]), "coords": np.zeros((1, 2))}, "real numbers"),
        ({"features": np.zeros((1, 5)), "coords": [[np.nan, 0]]}, "coords must be numbers"),
        ({"features": [[0], [np.nan]], "coords": grid(2)}, "row 1"),
        ({"features": h5py.ExternalLink("other.h5", "features"), "coords": grid(40)}, "no 'feat"),
    ],
)
def test_what_is_no_bag_is_refused_by_its_cause(tmp_path, datasets, cause):
    write_bag(tmp_path / "other.h5", simulated_features(0))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update(datasets)
    with pytest.raises(InputError, match=cause):
        assert open_slide(tmp_path / "a.h5").fingerprint


def test_the_picture_has_colour_on_the_tiles_alone(tmp_path):
    slide = open_slide(write_bag(tmp_path / "a.h5", simulated_features(0, 9)))
    picture = Display(slide).rgb()
    assert picture.shape == (300 + 2 * SPAN, 1000 + 8 * SPAN, 3)
    coloured = (np.asarray(picture[::16, ::16]) < 255).any(axis=2)
    assert coloured.sum() == pytest.approx(9 * (SPAN / 16) ** 2, rel=0.1)
    assert coloured[(300 + 700) // 16, 1200 // 16] and not coloured[-1, -1]


def test_a_folder_of_bags_is_a_cohort_and_a_bag_is_no_field(tmp_path, normal):
    bags = [write_bag(tmp_path / f"{n}.h5", simulated_features(n)) for n in range(2)]
    assert list(find_slides(tmp_path).labels) == bags
    with pytest.raises(InputError, match="each feature bag is a slide"):
        open_slide(tmp_path)
    shutil.copy(bags[0], shutil.copytree(normal, tmp_path / "slide"))
    assert open_slide(tmp_path / "slide").left_out == {"0.h5": "a feature bag"}
