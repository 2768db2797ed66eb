"""Cubes in containers and in band files, and what their files state."""

import json
import subprocess
import sys
from itertools import count

import h5py
import numpy as np
import pytest
import tifffile
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

from napari_mshan import InputError, diagnose, open_cube, open_slide
from napari_mshan.gui.reader import get_reader
from napari_mshan.io import headerless
from napari_mshan.io.calibration import calibrated
from napari_mshan.io.cohort import read_cohort
from napari_mshan.io.discovery import find_slides
from napari_mshan.progress import silent
from tests.lab_files import CUBES, gdal_tiff, hdf5, ome_zarr, save_png
from tests.making import invoke, write_cube, write_rows
from tests.painted import NM, tissue

FOLDERS, TRUE = count(), tissue(0)


def fresh(tmp_path):
    (folder := tmp_path / f"s{next(FOLDERS)}").mkdir()
    return folder / "a"


def braces(values):
    return "{" + ", ".join(map(str, values)) + "}"


@pytest.mark.parametrize("kind", CUBES)
@settings(max_examples=4)
@given(shape=st.tuples(*[st.integers(5, 21)] * 3), by_chunk=st.booleans())
def test_round_trip_whole_and_by_the_chunk(tmp_path, monkeypatch, kind, shape, by_chunk):
    monkeypatch.setattr(headerless, "WHOLE_BYTES", 0 if by_chunk else 2**20)
    monkeypatch.setattr("napari_mshan.io.chunked.LEAST_READ_BYTES", 1)
    values = np.random.default_rng(shape).integers(2**16, size=shape, dtype="u2")
    nm, stem = 452.5 + 10 * np.arange(shape[0]), fresh(tmp_path)
    path = CUBES[kind](stem, values, nm)
    for source in (path, stem.parent):
        slide = open_slide(source, band_axis="first" if kind == "MATLAB" else None)
        (field,) = slide.fields
        for key in (np.s_[3, 1:, ::2], np.ix_([4, 0], [1], [2, 3]), np.s_[:, -1, None], np.s_[...]):
            np.testing.assert_array_equal(field.data[key], values[key])
        np.testing.assert_array_equal(field.data / 2, values / 2)
        np.testing.assert_allclose(field.wavelengths, nm)
        assert slide.notes == []
    assert open_cube(path, band_axis="first" if kind == "MATLAB" else None).shape == shape
    assert get_reader(str(path))


@pytest.mark.parametrize("kind", CUBES)
def test_a_cut_file_is_refused(tmp_path, kind):
    CUBES[kind](tmp_path / "a", (TRUE * 6e4).astype("u2"), NM)
    files = [p for p in tmp_path.rglob("[!.z]*") if p.is_file() and p.suffix != ".hdr"]
    largest = max((p for p in files if "zarr/1" not in str(p)), key=lambda p: p.stat().st_size)
    largest.write_bytes(largest.read_bytes()[: largest.stat().st_size // 2])
    with pytest.raises(InputError):
        np.asarray(open_slide(tmp_path).fields[0].data)


def test_a_cube_read_by_the_chunk_is_diagnosed_alike(tumour, bundled, tmp_path, monkeypatch):
    monkeypatch.setattr(headerless, "WHOLE_BYTES", 0)
    for field in open_slide(tumour).fields:
        CUBES["HDF5 in chunks"](tmp_path / field.name, calibrated(field), field.wavelengths)
    expected = diagnose(tumour, bundled).probabilities
    assert diagnose(tmp_path, bundled).probabilities == pytest.approx(expected, abs=1e-4)


CAPPED = """
import resource, sys
from napari_mshan import InputError, open_cube
resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
for path in sys.argv[1:]:
    try:
        print(open_cube(path, band_axis=0).data[7, 9000:9002, 5].tolist())
    except InputError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory is Linux's")
def test_large_cubes_stay_lazy_and_larger_ones_are_refused(tmp_path):
    layouts = [((40, 10**4, 10**4), (4, 256, 256)), ((128, 10**6, 10**6), (4, 256, 256))]
    layouts.append(((40, 10**4, 10**4), (8, 10**4, 10**4)))
    for number, (shape, chunks) in enumerate(layouts):
        with h5py.File(tmp_path / f"{number}.h5", "w") as file:
            file.create_dataset("c", shape, "u2", chunks=chunks, compression="gzip", fillvalue=3)
        zarr.create_array(
            tmp_path / f"{number}.zarr", shape=shape, chunks=chunks, dtype="u2", fill_value=3
        )
    command = [sys.executable, "-c", CAPPED, *sorted(tmp_path.iterdir())]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert lines[:2] == ["[3, 3]"] * 2
    assert ["past the limit" in line for line in lines[2:]] == [True] * 4


def test_nothing_is_unpickled_or_read_from_another_file(tmp_path):
    path = ome_zarr(tmp_path / "a", [TRUE], version=2)
    stated = json.loads((path / "0/.zarray").read_text())
    (path / "0/.zarray").write_text(json.dumps(stated | {"filters": [{"id": "pickle"}]}))
    with pytest.raises(InputError, match="pickle"):
        open_cube(path)
    with h5py.File(tmp_path / "b.h5", "w") as file:
        file["scan"] = h5py.ExternalLink(str(hdf5(tmp_path / "c", TRUE, NM)), "scan")
    with pytest.raises(InputError, match="none of its variables"):
        open_cube(tmp_path / "b.h5")


def test_info_names_what_was_skipped_inside_a_file(tmp_path):
    said = invoke("info", hdf5(tmp_path / "a", TRUE, NM)).stdout
    assert "Skipped inside its files: preview; scan/labels" in said


def test_numbered_files_are_bands_or_fields_by_their_content(tmp_path):
    def opened(pattern, planes, dtype="u2"):
        folder = fresh(tmp_path).parent
        for number, plane in enumerate(planes, 1):
            save_png(folder / pattern.format(number), (plane * np.iinfo(dtype).max).astype(dtype))
        return [field.shape[0] for field in open_slide(folder).fields]

    others = [tissue(seed)[3, :, 40:] for seed in range(12)]
    assert opened("scene_{}.png", TRUE[:12]) == opened("band{}.png", others) == [12]
    assert opened("field{}.png", others) == opened("x{}.png", others, "u1") == [3] * 12
    assert opened("{}00nm.png", TRUE[:9, ..., None].repeat(3, 3), "u1") == [9]
    with pytest.raises(InputError, match="named as bands"):
        opened("{}00nm.png", TRUE[:27].reshape(9, 3, 72, 96).transpose(0, 2, 3, 1), "u1")
    with pytest.raises(InputError, match="bands of one cube, or grey fields"):
        opened("scene_{}.png", others)


def test_band_files_of_two_fields_and_a_white_make_a_slide(tmp_path):
    (folder := tmp_path / "s1").mkdir()
    for name, values in (("roi1", TRUE), ("roi2", tissue(1)), ("white", np.ones_like(TRUE))):
        for nm, plane in zip(NM, values, strict=True):
            tifffile.imwrite(folder / f"{name}_{nm:.0f}nm.tif", (4000 * plane).round().astype("u2"))
    slide = open_slide(folder)
    assert ([field.name for field in slide.fields], slide.notes) == (["roi1", "roi2"], [])
    np.testing.assert_allclose(calibrated(slide.fields[1]), tissue(1), atol=1e-3)
    assert list(find_slides(tmp_path).labels) == [folder]
    tifffile.imwrite(folder / "roi2_465nm.tif", np.zeros((9, 9), "u2"))
    with pytest.raises(InputError, match=r"roi2_465nm\.tif: this band is"):
        open_slide(folder)


GAINS = np.linspace(1e-4, 3e-4, len(NM))
STORED = ((TRUE + 0.1) / GAINS[:, None, None]).round().astype("i2")
STORED[:, :4] = -999


def with_envi_gains(stem, kind="data"):
    keys = {f"{kind}_gain_values": braces(GAINS), f"{kind}_offset_values": braces([-0.1] * len(NM))}
    return write_cube(stem, STORED, NM, NoData=-999, **keys)


def with_gdal_gains(stem):
    item = '<Item name="{0}" sample="{1}" role="{0}">{2}</Item>'.format
    items = (item("scale", n, gain) + item("offset", n, -0.1) for n, gain in enumerate(GAINS))
    return gdal_tiff(stem, STORED, NM, "".join(items), [(42113, "s", 0, "-999", True)])


def with_netcdf_gains(stem):
    with h5py.File(hdf5(stem, STORED, NM), "r+") as file:
        file["scan/cube"].attrs.update(scale_factor=GAINS, add_offset=-0.1, _FillValue=[-999])
    return stem.with_suffix(".h5")


@pytest.mark.parametrize(
    "write",
    [
        with_envi_gains,
        lambda s: with_envi_gains(s, "data_reflectance"),
        with_gdal_gains,
        with_netcdf_gains,
    ],
)
def test_gains_offsets_and_no_data(tmp_path, write):
    values = calibrated(cube := open_cube(write(tmp_path / "a")))
    assert cube.unit == 1
    assert np.isnan(values[:, :4]).all()
    np.testing.assert_allclose(values[:, 4:], TRUE[:, 4:], atol=2e-4)


def test_gains_reach_the_model(tumour, bundled, tmp_path):
    for field in open_slide(tumour).fields:
        keys = {
            "data_gain_values": braces([5e-5] * 128),
            "data_offset_values": braces([-0.05] * 128),
        }
        write_cube(tmp_path / field.name, 2 * field.data + 1000, field.wavelengths, **keys)
    expected = diagnose(tumour, bundled).probabilities
    assert diagnose(tmp_path, bundled).probabilities == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("field", "white"),
    [
        ({"tint": 10}, {"tint": 20}),
        ({"Exposure_Time": "10 ms"}, {"shutter": "20.0"}),
        ({"exposure (us)": 10_000}, {"tint1": 20}),
        (
            {"description": "{x\n Integration time = 5\n}"},
            {"description": "{Integration time = 10}"},
        ),
    ],
)
def test_a_white_of_another_exposure(tmp_path, field, white):
    write_cube(tmp_path / "white", np.full(TRUE.shape, 3100, "u2"), NM, **white)
    write_cube(tmp_path / "dark", np.full(TRUE.shape, 100, "u2"), NM)
    write_cube(tmp_path / "a", (100 + 1500 * TRUE).round().astype("u2"), NM, **field)
    np.testing.assert_allclose(calibrated(open_slide(tmp_path).fields[0]), TRUE, atol=1e-3)


@pytest.mark.parametrize("white", [{"tint": 10, "gain": 6}, {"exposure": 20}])
def test_a_white_that_cannot_be_matched_is_refused(tmp_path, white):
    write_cube(tmp_path / "white", np.full(TRUE.shape, 3000, "u2"), NM, **white)
    write_cube(tmp_path / "a", (1500 * TRUE).astype("u2"), NM, tint=10, gain=0)
    with pytest.raises(InputError, match=r"white\.hdr: its (camera gain|exposure)"):
        open_slide(tmp_path)


@pytest.mark.parametrize(("hot", "unit"), [(1, 1), (3, 1), (12, None)])
def test_a_few_hot_bands_leave_transmittance_as_it_is(tmp_path, hot, unit):
    values = TRUE.copy()
    values[:hot] *= 50
    assert open_cube(write_cube(tmp_path / "a", values, NM)).unit == unit


@pytest.mark.parametrize(
    ("name", "words"), [("a.vsi", "Olympus"), ("a.nd2", "Nikon"), ("a.xyz", "xyz")]
)
def test_a_format_that_is_not_read_is_named(tmp_path, name, words):
    (tmp_path / name).write_bytes(bytes(4096))
    for source in (tmp_path / name, tmp_path)[: 1 + (words != "xyz")]:
        with pytest.raises(InputError, match=f"{words}.* not read; convert"):
            open_slide(source)


def test_an_identifier_finds_its_one_file(tmp_path):
    for seed, kind in enumerate(("OME-Zarr 0.5", "OME-TIFF", "HDF5", "GDAL")):
        written = CUBES[kind](tmp_path / "x", tissue(seed), NM)
        written.rename(tmp_path / written.name.replace("x", f"S-{min(seed, 2)}.01", 1))
    (tmp_path / "S-0.01.geojson").write_text("{}")
    table = write_rows(tmp_path / "t.csv", [(f"S-{n}.01", n, "normal") for n in range(3)])
    opened, (problem,) = read_cohort(table).open_all(None, silent)
    assert [slide.path.name for slide in opened.values()] == ["S-0.01.ome.zarr", "S-1.01.ome.tif"]
    assert "row 4" in problem
    assert "S-2.01.h5 and S-2.01.tif could each be" in problem


def test_no_preview_or_label_map_is_taken_for_a_band_or_a_field(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(TRUE[0] / 2, subfiletype=1, metadata=None)
        for nm, plane in zip(NM, TRUE, strict=True):
            file.write(plane, metadata=None, description=f"{nm} nm")
        file.write(TRUE[:, ::4, ::4], metadata=None)
    tifffile.imwrite(tmp_path / "a_labels.tif", np.zeros((6, 72, 96), "u1"))
    slide = open_slide(tmp_path)
    np.testing.assert_array_equal([field.data for field in slide.fields], [TRUE])
    np.testing.assert_array_equal(slide.fields[0].wavelengths, NM)
    assert slide.notes == ["Left out (a mask): a_labels.tif."]


def test_a_preview_as_large_as_a_band_is_known_by_its_flag(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        for number, plane in enumerate([TRUE[0] / 2, *TRUE]):
            file.write(plane, subfiletype=int(number == 0), metadata=None)
    np.testing.assert_array_equal(open_cube(tmp_path / "a.tif").data, TRUE)


def test_a_missing_band_file_is_noticed(tmp_path):
    for number in (1, 2, 3, 5, 6, 7):
        np.save(tmp_path / f"band{number}.npy", TRUE[number])
    with pytest.raises(InputError, match=r"band3\.npy: the band after this one is missing"):
        open_slide(tmp_path)


def test_a_camera_s_own_gains_attribute_scales_nothing(tmp_path):
    with h5py.File(path := hdf5(tmp_path / "a", TRUE, NM), "r+") as file:
        file.attrs["gains"] = 6
    np.testing.assert_array_equal(calibrated(open_cube(path)), TRUE)
