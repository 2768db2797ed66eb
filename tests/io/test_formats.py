import gzip
import zipfile

import h5py
import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy.io import savemat

from napari_mshan import InputError, diagnose, open_cube, open_slide
from napari_mshan.io.calibration import calibrated
from napari_mshan.io.formats import is_ours
from napari_mshan.spectra.display import Display
from tests.making import write_cube


def save_v73(path, **arrays):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, values in arrays.items():
            file.create_dataset(name, data=np.atleast_2d(values).T, compression="gzip")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


def with_sidecar(write):
    def writer(path, values, nm):
        path.with_name("wavelengths.txt").write_text("nm\n" + "\n".join(map(str, nm)))
        write(path, values)

    return writer


def last(values):
    return np.moveaxis(values, 0, 2)


def appended(path, values):
    with tifffile.TiffWriter(path) as file:
        for plane in values:
            file.write(plane)


WRITERS = {
    "first.npy": with_sidecar(np.save),
    "last.npy": with_sidecar(lambda p, v: np.save(p, np.asfortranarray(last(v)))),
    "middle.npy": with_sidecar(lambda p, v: np.save(p, v.swapaxes(0, 1).astype(">f8"))),
    "a.npz": lambda p, v, nm: np.savez_compressed(
        p, cube=last(v)[..., ::-1], wavelengths=nm[::-1], mask=v[0] > 0
    ),
    "v5.mat": lambda p, v, nm: savemat(
        p, {"img": last(v), "lambda": nm / 1000, "note": "x"}, do_compression=True
    ),
    "v73.mat": lambda p, v, nm: save_v73(p, img=last(v), wavelength=nm),
    "pages.tif": with_sidecar(lambda p, v: tifffile.imwrite(p, v, byteorder=">", metadata=None)),
    "appended.tif": with_sidecar(appended),
    "samples.tiff": with_sidecar(
        lambda p, v: tifffile.imwrite(
            p, last(v), planarconfig="contig", photometric="minisblack", compression="zlib"
        )
    ),
    "imagej.tif": lambda p, v, nm: tifffile.imwrite(
        p, v, imagej=True, metadata={"Labels": [f"{n} nm" for n in nm]}
    ),
    "a.ome.tif": lambda p, v, nm: tifffile.imwrite(
        p,
        v,
        metadata={"axes": "CYX", "PhysicalSizeX": 1.0, "Channel": {"EmissionWavelength": list(nm)}},
    ),
}


@pytest.fixture(scope="module")
def original(tumour, bundled):
    slide = open_slide(
        diagnose(tumour, bundled).slide.fields[diagnose(tumour, bundled).ranking[0]].path
    )
    return slide, diagnose(slide, bundled)


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_picture_and_diagnosis(name, original, bundled, tmp_path):
    slide, expected = original
    WRITERS[name](tmp_path / name, calibrated(slide.fields[0]), slide.fields[0].wavelengths)
    other = open_slide(tmp_path)
    np.testing.assert_array_equal(Display(other).rgb(), Display(slide).rgb())
    assert diagnose(other, bundled).probabilities == pytest.approx(expected.probabilities, abs=1e-4)
    assert other.pixel_size == (1.0 if "ome" in name else None)
    assert is_ours(tmp_path / name)


@pytest.mark.parametrize("name", WRITERS)
def test_a_cut_file_is_refused_by_name(name, original, tmp_path):
    field, path = original[0].fields[0], tmp_path / name
    WRITERS[name](path, calibrated(field), field.wavelengths)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match=name):
        np.asarray(open_cube(path).data)


def spectra(bands, height, width):
    rng = np.random.default_rng(0)
    return np.tensordot(rng.random((bands, 2)), rng.random((2, height, width)), 1)


@pytest.mark.parametrize("shape", [(10, 40, 30), (50, 16, 16)])
def test_a_clear_band_axis_is_found(tmp_path, shape):
    for values in (spectra(*shape), last(spectra(*shape))):
        np.save(tmp_path / "a.npy", values)
        assert open_cube(tmp_path / "a.npy").shape == shape


@pytest.mark.parametrize("shape", [(20, 24, 22), (16, 16, 16), (48, 12, 30)])
def test_an_unclear_band_axis_is_asked_for(tmp_path, shape):
    np.save(tmp_path / "a.npy", last(spectra(*shape)))
    with pytest.raises(InputError, match=r"a\.npy.*which axis"):
        open_cube(tmp_path / "a.npy")
    cube = open_cube(tmp_path / "a.npy", band_axis="last", wavelengths="400:700", scale=2)
    assert (cube.shape, cube.wavelengths[-1], cube.unit) == (shape, 700, 2)


def test_references_and_clutter_among_arrays(tmp_path):
    raw = (1000 * spectra(8, 20, 30) + 5).astype("u2")
    for name, values in (("f1", raw), ("white", np.full_like(raw, 4000)), ("labels", raw[0])):
        np.save(tmp_path / f"{name}.npy", values)
    Image.new("RGB", (5, 5)).save(tmp_path / "overview.png")
    (field,) = open_slide(tmp_path).fields
    np.testing.assert_allclose(calibrated(field), raw / 4000, rtol=1e-6)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P"])
def test_a_picture_is_a_three_band_field(tmp_path, mode):
    Image.new("RGB", (5, 4), (255, 102, 0)).convert(mode).save(tmp_path / "a.png")
    cube = open_cube(tmp_path / "a.png")
    assert cube.shape == (3, 4, 5)
    np.testing.assert_allclose(calibrated(cube)[:, 0, 0], (1, 0.4, 0), rtol=1e-6)


def test_other_plugins_keep_their_files(tmp_path):
    Image.new("RGB", (9, 9)).save(tmp_path / "photo.tif")
    np.save(tmp_path / "mask.npy", np.zeros((9, 9)))
    tifffile.imwrite(
        tmp_path / "volume.tif", np.zeros((9, 9, 9), "u2"), imagej=True, metadata={"axes": "ZYX"}
    )
    assert not any(map(is_ours, (tmp_path, *tmp_path.iterdir())))


def test_pickles_are_never_loaded(tmp_path):
    np.save(tmp_path / "a.npy", np.empty((5, 5, 5), object))
    np.savez(tmp_path / "b.npz", cube=np.empty((5, 5, 5), object))
    for name in ("a.npy", "b.npz"):
        with pytest.raises(InputError, match=name):
            open_cube(tmp_path / name)


def test_files_that_unpack_past_the_limit_are_refused_unread(tmp_path):
    with (
        zipfile.ZipFile(tmp_path / "a.npz", "w") as archive,
        archive.open("cube.npy", "w") as member,
    ):
        np.lib.format.write_array_header_1_0(
            member, {"descr": "<u2", "fortran_order": False, "shape": (128, 10**6, 10**6)}
        )
    with pytest.raises(InputError, match="past the limit"):
        open_cube(tmp_path / "a.npz")
    header = write_cube(tmp_path / "b", np.zeros((2, 3, 4), "u1"), file_compression=1)
    (tmp_path / "b.raw").write_bytes(gzip.compress(bytes(10**7)))
    with pytest.raises(InputError, match="does not fit its header"):
        open_cube(header)


def test_the_paper_s_camera_raw_and_calibrated(real_data, tmp_path):
    sizes = {
        "sed_95.80801ms_f11_AP1.5": (".cube", 697 * 520 * 128 * 2),
        "sed_95.80801ms_f11_AP1.5_rad.cube": (".float", 696 * 520 * 128 * 4),
    }
    for stem, (suffix, size) in sizes.items():
        (tmp_path / f"{stem}.hdr").write_bytes((real_data / f"envi/soc710/{stem}.hdr").read_bytes())
        with (tmp_path / f"{stem}{suffix}").open("wb") as file:
            file.seek(32768 + size - 4)
            file.write(bytes(4))
    (field,) = open_slide(tmp_path).fields
    assert (field.data.shape, field.raw.data.shape) == ((128, 520, 696), (128, 696, 520))
    assert field.raw.wavelengths[0] == 377.804178
    np.testing.assert_allclose(field.wavelengths, field.raw.wavelengths, atol=0.05)
