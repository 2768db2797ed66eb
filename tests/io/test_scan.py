import shutil

import numpy as np
import openslide
import pytest
import tifffile

from napari_mshan import InputError, open_cube, open_slide
from napari_mshan.io.cohort import read_cohort
from napari_mshan.io.discovery import find_slides
from napari_mshan.progress import silent
from napari_mshan.spectra.display import Display
from napari_mshan.spectra.quality import quality_findings
from tests.making import write_rows
from tests.scans import GLASS, simulated_scan, write_scan

PLACES = [(0, 1), (1, 1), (2, 3)]
PICTURE = simulated_scan(0, PLACES)


@pytest.fixture
def real_scan(real_data):
    return real_data / "wsi/cmu_small_region.svs"


def difference(one, other):
    return np.abs(np.asarray(one, float) - other).mean()


def test_tiles_of_the_real_scan_cover_its_tissue_and_not_its_glass(real_scan):
    slide = open_slide(real_scan)
    whole = np.asarray(openslide.OpenSlide(real_scan).read_region((0, 0), 0, (2220, 2967)))[..., :3]
    tissue, covered = np.ptp(whole, axis=2) > 25, np.zeros((2967, 2220), bool)
    for tile in slide.fields:
        where = tuple(np.s_[start : start + 224] for start in tile.origin)
        covered[where] = True
        assert tissue[where].mean() > 0.05
        known = whole[where]
        np.testing.assert_array_equal(
            tile.data.transpose(1, 2, 0)[: known.shape[0], : known.shape[1]], known
        )
    assert covered[tissue].mean() > 0.97
    assert (slide.pixel_size, slide.shape, quality_findings(slide)) == (0.499, (2967, 2220), [])


@pytest.mark.parametrize("zoom", [1, 2])
def test_a_finer_scan_gives_the_same_tiles_in_its_own_coordinates(tmp_path, zoom):
    finer = PICTURE.repeat(zoom, 0).repeat(zoom, 1)
    slide = open_slide(write_scan(tmp_path / "a.tif", finer, 0.5 / zoom))
    assert [tile.origin for tile in slide.fields] == [
        (224 * zoom * r, 224 * zoom * c) for r, c in PLACES
    ]
    assert difference(slide.fields[2].data.transpose(1, 2, 0), PICTURE[448:, 672:]) < 6
    assert slide.field_at(460 * zoom, 700 * zoom) == 2
    assert slide.field_at(5, 5) is None
    assert slide.at(1.0).fields[0].extent == (448 * zoom, 448 * zoom)
    assert slide.at(1.0).fingerprint == slide.fingerprint


@pytest.mark.parametrize("step", [1, 2, 8, 32])
def test_any_window_of_the_picture_is_the_mean_of_its_pixels(tmp_path, step):
    ramps = np.indices((672, 896)) // 4 % 256
    picture = np.stack([*ramps, np.full_like(ramps[0], 200)], axis=2).astype(np.uint8)
    sheet = Display(open_slide(write_scan(tmp_path / "a.tif", picture))).rgb()
    window = np.s_[64 + step // 2 : 640 : step, 128 + step // 2 : 832 : step]
    assert difference(sheet[window], picture[window]) < 1.5


@pytest.mark.parametrize("stated", [None, 25_400 / 72])
def test_a_scan_with_no_true_resolution_asks_for_one(tmp_path, stated):
    path = write_scan(tmp_path / "a.tif", PICTURE, stated)
    with pytest.raises(InputError, match=r"a\.tif: the scan states no resolution"):
        open_slide(path)
    assert len(open_slide(path, pixel_size=0.5).fields) == 3
    header = ("slide", "patient", "label", "Pixel size")
    table = read_cohort(write_rows(tmp_path / "t.csv", [("a.tif", 1, "x", "0,25")], header))
    assert table.open(table.rows[0]).pixel_size == 0.25
    table = read_cohort(write_rows(tmp_path / "t.csv", [("a.tif", 1, "x")]))
    assert table.open(table.rows[0], 0.4).pixel_size == 0.4


@pytest.mark.parametrize("shade", [GLASS, 255, 205, 0])
def test_a_scan_with_no_tissue_is_refused(tmp_path, shade):
    blank = np.random.default_rng(0).normal(shade, 2, PICTURE.shape).clip(0, 255).astype(np.uint8)
    with pytest.raises(InputError, match="no stained tissue"):
        open_slide(write_scan(tmp_path / "a.tif", blank))


@pytest.mark.parametrize("kept", [0, 0.001, 0.3, 0.6])
def test_a_truncated_scan_is_refused(tmp_path, real_scan, kept):
    for source in (real_scan, write_scan(tmp_path / "whole.tif", PICTURE)):
        cut, content = tmp_path / f"cut{source.suffix}", source.read_bytes()
        cut.write_bytes(content[: int(kept * len(content))])
        with pytest.raises(InputError, match=r"cut\.\w+: .*(cut short|not a readable)"):
            open_slide(cut)


def test_a_damaged_tile_is_named_and_the_rest_still_read(tmp_path):
    path = write_scan(tmp_path / "a.tif", PICTURE)
    with tifffile.TiffFile(path) as file:
        start = file.pages.first.dataoffsets[-1]
    with path.open("r+b") as file:
        file.seek(start)
        file.write(bytes(400))
    slide = open_slide(path)
    with pytest.raises(InputError, match=r"a\.tif: the scan is damaged"):
        np.asarray(slide.fields[2].data)
    assert slide.fields[0].data.shape == (3, 224, 224)


def test_scans_are_slides_of_their_own_and_never_fields(tmp_path, normal):
    shutil.copytree(normal, tmp_path / "cubes")
    (tmp_path / "scans").mkdir()
    for name in ("cubes/stained.tif", "scans/a.tif", "scans/b.tif"):
        write_scan(tmp_path / name, PICTURE)
    slides = [path.relative_to(tmp_path).as_posix() for path in find_slides(tmp_path).labels]
    assert slides == ["cubes", "scans/a.tif", "scans/b.tif"]
    assert len(open_slide(tmp_path / "cubes").fields) == 4
    with pytest.raises(InputError, match=r"open one, such as a\.tif"):
        open_slide(tmp_path / "scans")
    with pytest.raises(InputError, match="not a cube"):
        open_cube(tmp_path / "scans/a.tif")
    table = write_rows(tmp_path / "t.csv", [("scans/a.tif", 1, "x"), ("scans/b.tif", 2, "y")])
    assert "listed twice" in read_cohort(table).open_all(None, silent)[1][0]
