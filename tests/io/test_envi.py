import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from napari_mshan import InputError, open_cube
from tests.envi_cases import CASES, CUBE, NANOMETRES, write
from tests.making import write_cube

CAUSES = {"bytes expected and found": r"bytes expected and [\d,]+ found"}
SMALL = np.arange(24, dtype="<u2").reshape(2, 3, 4)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_dialect(case, tmp_path):
    path = write(case, tmp_path)
    if case.expect == "refuse":
        with pytest.raises(InputError, match=CAUSES.get(case.cause, case.cause)) as refusal:
            open_cube(path)
        assert path.name in str(refusal.value)
        return
    cube = open_cube(path)
    np.testing.assert_array_equal(np.asarray(cube.data), CUBE)
    assert (
        cube.wavelengths is None
        if case.expect == "bare"
        else np.allclose(cube.wavelengths, NANOMETRES)
    )


@pytest.mark.parametrize(
    ("name", "checksums"),
    [
        ("aea", [14823]),
        ("aea_compressed", [14823]),
        ("uint16_envi_bigendian", [4672]),
        *((f"envi_rgbsmall_{order}", [20718, 20669, 20895]) for order in ("bsq", "bil", "bip")),
    ],
)
def test_gdal_checksums(real_data, name, checksums):
    primes = [7, 11, 13, 17, 19, 23, 29, 31, 37, 41, 43]
    bands = open_cube(real_data / f"envi/gdal/{name}.hdr").data
    assert [(b.ravel() % np.resize(primes, b.size)).sum() % 65536 for b in bands] == checksums


@pytest.mark.parametrize(
    ("name", "shape", "first"),
    [
        ("plantcv/corn-kernel-hyperspectral", (580, 31, 43), 366.551),
        ("headwall/whiteReference", (70, 1, 320), 881.674),
        ("hyspex/toy", (4, 167, 150), 422.16),
        ("agilent/4_noimage_agg256", (9, 8, 8), None),
    ],
)
def test_real_headers(real_data, name, shape, first):
    cube = open_cube(real_data / f"envi/{name}.hdr")
    assert cube.data.shape == shape
    assert (None if cube.wavelengths is None else cube.wavelengths[0]) == first


@pytest.mark.parametrize(
    ("text", "micrometres"),
    [
        ("{0.5, 0.5, units=Micrometers}", 0.5),
        ("{2.5e-07, 2.5e-07, units=Meters}", 0.25),
        ("{2.5e-07, 2.5e-07}", 0.25),
        ("{0.5, 0.5}", None),
    ],
)
def test_pixel_size(tmp_path, text, micrometres):
    assert open_cube(write_cube(tmp_path / "a", SMALL, pixel_size=text)).pixel_size == micrometres


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"wavelength": "{500, 600, 700}"}, "3 values for 2 bands"),
        ({"wavelength": "{500, 600"}, "never closed"),
        ({"wavelength": "{500, red}"}, "not a number"),
        ({"bbl": "{0, 0}"}, "every band as bad"),
        ({"reflectance_scale_factor": 0}, "must be positive"),
        ({"LINES": 4}, "given twice"),
    ],
)
def test_faults_are_named(tmp_path, keys, cause):
    with pytest.raises(InputError, match=f"a.hdr.*{cause}"):
        open_cube(write_cube(tmp_path / "a", SMALL, **keys))


def test_source_cannot_be_written_through_data(tmp_path):
    with pytest.raises(ValueError, match="read-only"):
        open_cube(write_cube(tmp_path / "a", SMALL)).data[0] = 0


def test_file_cut_after_opening(tmp_path):
    cube = open_cube(write_cube(tmp_path / "a", SMALL))
    (tmp_path / "a.raw").write_bytes(b"12")
    with pytest.raises(InputError, match=r"a\.raw.*changed"):
        np.asarray(cube.data)


@given(
    st.lists(st.integers(3500, 25000), min_size=2, max_size=8, unique=True),
    st.sampled_from(
        [
            (".", ","),
            (".", ", "),
            (".", "\n,"),
            (".", " ,\r\n "),
            (",", ", "),
            (",", "; "),
            (",", ",\n"),
        ]
    ),
)
def test_wavelength_lists_survive_any_spelling(tmp_path, tenths, marks):
    text = marks[1].join(f"{n // 10}{marks[0]}{n % 10}" for n in tenths)
    header = write_cube(
        tmp_path / "a", np.zeros((len(tenths), 1, 1), "u1"), wavelength=f"{{{text}}}"
    )
    np.testing.assert_allclose(open_cube(header).wavelengths, np.array(tenths) / 10)


@given(
    st.integers(0, 130),
    st.integers(0, 12),
    st.one_of(st.binary(max_size=8), st.text("0123456789{}=,;.-e\n ", max_size=8).map(str.encode)),
)
def test_any_damage_gives_a_cube_or_an_input_error(tmp_path, start, length, noise):
    header = write_cube(tmp_path / "a", SMALL, [500, 600], pixel_size="{1, 1, units=um}")
    text = header.read_bytes()
    header.write_bytes(text[:start] + noise + text[start + length :])
    try:
        cube = open_cube(header)
    except InputError as error:
        assert "a.hdr" in str(error)
    else:
        assert cube.data.shape == cube.shape
