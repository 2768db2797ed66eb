import json

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st

from napari_mshan import InputError, open_slide
from napari_mshan.gui.reader import get_reader
from napari_mshan.io.discovery import find_slides
from napari_mshan.io.geojson import read_geojson, regions_by_field
from tests.lab_files import dicom, leica, ome_zarr, tiff_pyramid
from tests.scans import GLASS, TILE, simulated_scan, write_scan

PLACES = [(0, 1), (1, 1), (3, 5)]
PICTURE = simulated_scan(0, PLACES, grid=(4, 6))
RESOLUTION = {"resolution": (2e4, 2e4), "resolutionunit": "centimeter", "metadata": None}


def plain(path, picture=PICTURE, **layout):
    tifffile.imwrite(path, picture, **RESOLUTION | layout)
    return path


def behind_a_label(path):
    with tifffile.TiffWriter(path) as file:
        file.write(np.zeros((50, 60, 3), "u1"), metadata=None)
        file.write(PICTURE, tile=(256, 256), compression="zstd", **RESOLUTION)
    return path


def with_palette(path):
    colours, indices = np.unique(PICTURE.reshape(-1, 3) // 4 * 4 + 2, axis=0, return_inverse=True)
    palette = np.zeros((3, 256), "u2")
    palette[:, : len(colours)] = colours.T.astype("u2") * 257
    picture = indices.reshape(PICTURE.shape[:2]).astype("u1")
    return plain(path, picture, tile=(256, 256), colormap=palette)


def zarr_scan(path, picture, labels=()):
    channels = np.moveaxis(picture, 2, 0)
    return ome_zarr(path, [channels, channels[:, 4::8, 4::8]], labels, chunks=(1, 3, 1, 200, 300))


SCANS = {
    "strips": lambda p: plain(p, compression="lzw", rowsperstrip=40),
    "one strip": plain,
    "another suffix": lambda p: plain(p.with_suffix(".whatever"), tile=(256, 256)),
    "behind a label": behind_a_label,
    "palette": with_palette,
    "alpha": lambda p: plain(p, np.dstack([PICTURE, np.full((896, 1344), 255, "u1")])),
    "SubIFDs": lambda p: tiff_pyramid(p, PICTURE),
    "SubIFDs without OME": lambda p: tiff_pyramid(p, PICTURE, ome=False, compression="jpeg2000"),
    "planar": lambda p: tiff_pyramid(p, PICTURE, planar=True),
    "channels": lambda p: tiff_pyramid(p, PICTURE, planar=True, photometric="minisblack"),
    "12 bits": lambda p: tiff_pyramid(p, PICTURE.astype("u2") * 16),
    "OME-Zarr": lambda p: zarr_scan(p, PICTURE),
    "OME-Zarr in BGR": lambda p: zarr_scan(p, PICTURE[..., ::-1], ["Blue", "Green", "Red"]),
    "DICOM": lambda p: dicom(p.with_suffix(""), PICTURE),
}


@pytest.mark.parametrize("kind", SCANS)
def test_every_layout_gives_the_same_tiles_and_is_refused_if_cut(tmp_path, kind):
    slide = open_slide(path := SCANS[kind](tmp_path / "a.tif"))
    assert slide.pixel_size == pytest.approx(0.5)
    assert [tile.origin for tile in slide.fields] == [(TILE * r, TILE * c) for r, c in PLACES]
    expected = PICTURE[3 * TILE :, 5 * TILE :].transpose(2, 0, 1)
    np.testing.assert_allclose(slide.fields[2].data, expected, atol=2)
    assert (slide.notes, list(find_slides(tmp_path).labels)) == ([], [path])
    assert get_reader(str(path))
    for file in [path] if path.is_file() else filter(lambda p: p.is_file(), path.rglob("[0-9I]*")):
        file.write_bytes(file.read_bytes()[: file.stat().st_size * 2 // 3])
    with pytest.raises(InputError):
        np.asarray(open_slide(path.rename(path.with_stem("cut"))).fields[2].data)


@pytest.fixture(scope="module")
def chunked(tmp_path_factory):
    return open_slide(zarr_scan(tmp_path_factory.mktemp("zarr") / "a", PICTURE)).scan


@settings(max_examples=30)
@given(st.tuples(*[st.integers(-50, 1400)] * 2), st.tuples(*[st.integers(1, 700)] * 2))
def test_any_window_is_the_picture_s_or_white(chunked, corner, shape):
    padded = np.pad(PICTURE, ((50, 1300), (50, 800), (0, 0)), constant_values=255)
    expected = padded[corner[0] + 50 :, corner[1] + 50 :][: shape[0], : shape[1]]
    np.testing.assert_array_equal(chunked.picture(corner, 1, shape), expected)


def test_a_camera_s_pictures_in_one_folder_are_still_its_fields(tmp_path):
    for seed in (0, 1):
        plain(tmp_path / f"{seed}.tif", simulated_scan(seed, PLACES, grid=(4, 6)))
    assert [field.shape for field in open_slide(tmp_path).fields] == [(3, 896, 1344)] * 2


def test_two_dicom_series_in_one_folder_are_two_slides(tmp_path):
    for series in (1, 2):
        dicom(tmp_path, simulated_scan(series, PLACES, grid=(4, 6)), series)
    found = find_slides(tmp_path)
    assert ([path.name for path in found.labels], found.left_out) == (["IM11", "IM21"], [])
    with pytest.raises(InputError, match="open one"):
        open_slide(tmp_path)


@pytest.mark.parametrize("glass", [(180, 180, 180), (235, 222, 185), (185, 205, 230), (255,) * 3])
def test_glass_is_judged_against_the_slide_s_own(tmp_path, glass):
    tinted = (PICTURE * np.divide(glass, GLASS)).round().astype("u1")
    slide = open_slide(write_scan(tmp_path / "a.tif", tinted))
    assert [tile.origin for tile in slide.fields] == [(TILE * r, TILE * c) for r, c in PLACES]
    assert slide.notes == []


def test_fat_is_kept_and_fainter_tissue_is_reported(tmp_path):
    picture, walls = PICTURE.copy(), (np.indices((TILE, 2 * TILE)) % 100 < 8).any(axis=0)
    picture[:TILE, 3 * TILE : 5 * TILE][walls] = (228, 158, 198)
    picture[3 * TILE :, : 3 * TILE] = (241, 236, 240)
    slide = open_slide(write_scan(tmp_path / "a.tif", picture))
    assert {(0, 3 * TILE), (0, 4 * TILE)} < {tile.origin for tile in slide.fields}
    assert slide.notes == ["Left out (too pale to tell from glass, as fat is): 3 tiles."]


def test_outlines_go_out_and_come_back_from_the_stated_bounds(tmp_path):
    slide = open_slide(leica(tmp_path / "a.scn", PICTURE, 448))
    assert slide.fields[0].origin == (448, 448 + TILE)
    square = np.add([(0, 0), (0, 10), (10, 10), (10, 0)], (448, 448 + TILE)) - 0.5
    document = json.loads(regions_by_field(slide, [square], "tumour", (0, 0, 0)))
    assert np.min(document["features"][0]["geometry"]["coordinates"][0], 0).tolist() == [TILE, 0]
    for metadata in (document["features"][0]["properties"]["metadata"], {}):
        document["features"][0]["properties"]["metadata"] = metadata
        (tmp_path / "o.json").write_text(json.dumps(document))
        assert read_geojson(tmp_path / "o.json", slide)[0][0].geometry.bounds[:2] == (672, 448)
