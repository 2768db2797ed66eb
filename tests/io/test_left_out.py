"""No file is dropped for its name, and whatever is dropped is named."""

import shutil

import numpy as np
import pytest
import tifffile
from PIL import Image

from napari_mshan import InputError, diagnose, open_cube, open_slide
from napari_mshan.io.calibration import calibrated
from napari_mshan.io.cohort import read_cohort
from napari_mshan.io.folders import find_fields
from napari_mshan.io.read_options import ReadOptions
from tests.making import invoke, write_cube
from tests.scans import stained_tile

SCALE = {"reflectance_scale_factor": 10000}


@pytest.fixture(scope="module")
def nest(tumour, bundled):
    result = diagnose(tumour, bundled)
    return result.slide.fields[result.ranking[0]]


@pytest.fixture
def slide(normal, tmp_path):
    return shutil.copytree(normal, tmp_path / "slide")


def add(stem, field, values=None, **keys):
    values = np.array(field.data) if values is None else values
    return write_cube(stem, values, field.wavelengths, **SCALE | keys)


def glass(field, level=10000, seed=0):
    """With a lamp's vignetting, a sensor's stripes, noise and dust."""
    rng, (_, height, width) = np.random.default_rng(seed), field.shape
    y, x = np.meshgrid(np.linspace(-1, 1, height), np.linspace(-1, 1, width), indexing="ij")
    light = (1 - 0.1 * (y**2 + x**2)) * rng.normal(1, 0.02, width)
    light[20:23, 30:33] = 0.3
    return (level * light + rng.normal(0, 0.01 * level, field.shape)).astype("<u2")


@pytest.mark.parametrize(
    "name",
    ["preview scan 2", "mask_3", "Thumbnail", "white", "blank 2", "dark", "x_whiteRef", "results"],
)
def test_a_tumour_field_under_any_name_is_found(slide, nest, bundled, name):
    add(slide / name, nest)
    result = diagnose(slide, bundled)
    assert (len(result.slide.fields), result.call) == (5, "tumour")


def test_a_patient_called_white_is_nobody_s_reference(normal, nest, tmp_path):
    add(tmp_path / "White_01", nest)
    field = open_cube(normal / "field01.hdr")
    assert open_slide(add(tmp_path / "Smith_01", field)).fields[0].white is None


def test_real_references_are_still_applied(normal, tmp_path):
    fields = open_slide(normal).fields
    white, dark = glass(fields[0], 3000), glass(fields[0], 100, seed=1)
    for name, values in (("white", white), ("dark", dark)):
        write_cube(tmp_path / name, values, fields[0].wavelengths)
    for field in fields:
        counts = dark + calibrated(field) * (white.astype(float) - dark)
        write_cube(tmp_path / field.name, counts.round().astype("<u2"), field.wavelengths)
    slide = open_slide(tmp_path)
    assert (len(slide.fields), slide.notes) == (4, [])
    np.testing.assert_allclose(calibrated(slide.fields[2]), calibrated(fields[2]), atol=0.002)


def test_a_bright_reference_that_shows_tissue_is_asked_about(slide, nest):
    add(slide / "white", nest, nest.data * np.uint16(2))
    with pytest.raises(InputError, match=r"white\.hdr: it is named like a white reference"):
        open_slide(slide)
    assert len(open_slide(slide, white=slide / "white.hdr").fields) == 4


@pytest.mark.parametrize("suffix", [".raw", ".dat", ".img", ".bin", ""])
@pytest.mark.parametrize("name", ["field05", "preview"])
def test_a_field_without_its_header_stops_the_slide(slide, nest, name, suffix):
    add(slide / name, nest, suffix=suffix).unlink()
    with pytest.raises(InputError, match=f"{name}.*no ENVI header"):
        open_slide(slide)


def test_two_cubes_of_one_stem_are_told_apart_by_content(slide, nest, bundled):
    original = open_cube(slide / "field01.hdr")
    np.save(slide / "field01.npy", calibrated(original).transpose(1, 2, 0))
    assert "copy of the cube of the same name): field01.npy" in open_slide(slide).notes[0]
    np.savez(slide / "field02.npz", cube=calibrated(nest), wavelengths=nest.wavelengths)
    add(slide / "field03_rad", nest)
    result = diagnose(slide, bundled)
    assert {"field02.npz", "field03", "field03_rad"} < {field.name for field in result.slide.fields}
    assert result.call == "tumour"


@pytest.mark.parametrize("folder", ["more/again", "previews", "results", "a/b/c/d", "White_01"])
def test_a_field_in_any_subfolder_is_asked_about(slide, nest, folder):
    add(slide / folder / "field05", nest)
    with pytest.raises(InputError, match=f"both here and in {folder}"):
        open_slide(slide)


@pytest.mark.parametrize("file", ["run.json", "maps.ome.tif"])
def test_a_folder_of_fields_is_not_taken_for_our_output(slide, nest, file):
    add(slide / "more/field05", nest)
    (slide / "more" / file).write_text("{}")
    with pytest.raises(InputError, match="more"):
        open_slide(slide)


def test_a_hidden_folder_of_cubes_is_named(slide, nest):
    add(slide / ".old/field05", nest)
    assert ".old" in " ".join(open_slide(slide).notes)


def test_a_much_smaller_namesake_is_no_calibrated_twin(tmp_path, nest):
    raw = write_cube(tmp_path / "s/a", np.array(nest.data), nest.wavelengths)
    write_cube(raw.with_name("a_rad"), np.float32(nest.data[:, :30, :30]), nest.wavelengths)
    assert len(find_fields(raw.parent, ReadOptions()).fields) == 2


def test_a_cropped_twin_is_known_by_its_tissue(tmp_path, nest, normal):
    other = open_cube(normal / "field01.hdr")
    for name, source in (("twin", nest), ("other", other)):
        write_cube(tmp_path / name / "a", np.array(nest.data), nest.wavelengths)
        write_cube(tmp_path / name / "a_rad", np.float32(source.data[:, 9:, :60]), nest.wavelengths)
    counts = [len(find_fields(tmp_path / n, ReadOptions()).fields) for n in ("twin", "other")]
    assert counts == [1, 2]


def test_tissue_in_counts_is_no_reference_for_scaled_fields(slide, nest):
    write_cube(slide / "white", np.array(nest.data), nest.wavelengths)
    with pytest.raises(InputError, match="named like a white reference, but seems to show tissue"):
        open_slide(slide)
    write_cube(slide / "white", glass(nest, 3000), nest.wavelengths)
    assert len(open_slide(slide).fields) == 4


def test_a_picture_of_nearly_a_field_s_size_is_not_dropped_as_a_preview(tmp_path):
    rng = np.random.default_rng(0)
    for name, side in (("a.png", 224), ("b.png", 224), ("preview scan 2.png", 180)):
        Image.fromarray(stained_tile(rng, tumour=True)[:side, :side]).save(tmp_path / name)
    with pytest.raises(InputError, match="named like a preview"):
        open_slide(tmp_path)


def test_fields_in_folders_at_two_depths_are_asked_about(nest, tmp_path):
    for folder in ("roi1", "roi2/again"):
        add(tmp_path / folder / "raw", nest)
    with pytest.raises(InputError, match="roi2/again"):
        open_slide(tmp_path)


def test_a_cube_is_not_hidden_by_an_extra_axis_or_a_preview_page(slide, nest):
    np.save(slide / "field05.npy", nest.data[None])
    with pytest.raises(InputError, match=r"field05\.npy: a cube has three axes"):
        open_slide(slide)
    (slide / "field05.npy").unlink()
    with tifffile.TiffWriter(slide / "field05.tif") as file:
        file.write(nest.data[0])
        file.write(np.array(nest.data))
    np.testing.assert_array_equal(open_slide(slide, band_axis=0).fields[4].data, nest.data)


def test_the_result_names_all_that_is_left_out_but_no_clutter(slide, nest, bundled):
    write_cube(slide / "field01_mask", np.zeros((1, 91, 70), "u1"))
    np.save(slide / "nest_masks.npy", np.zeros((128, 91, 70), bool))
    add(slide / "references/white", nest, glass(nest))
    add(slide / ".field09", nest)
    Image.new("RGB", (5, 5)).save(slide / "overview.png")
    for name in ("field05.vsi", "notes.txt", "Thumbs.db", ".DS_Store", "._field01.hdr"):
        (slide / name).write_bytes(b"\0")
    (slide / "loop").symlink_to(slide.parent)
    result = diagnose(slide, bundled)
    named = {"field01_mask.hdr", "nest_masks.npy", "references/white.hdr", ".field09.hdr"}
    assert set(result.slide.left_out) == named | {"overview.png", "field05.vsi"}
    for text in (" ".join(result.notes), invoke("info", slide).stdout):
        assert all(name in text for name in result.slide.left_out)


def test_pictures_are_judged_by_content_too(tmp_path):
    rng = np.random.default_rng(0)
    for name in ("a.png", "a.jpg", "preview 2.png", "blank.png"):
        Image.fromarray(stained_tile(rng, tumour=True)).save(tmp_path / name)
    Image.fromarray(np.eye(7, dtype="u1").repeat(32, 0).repeat(32, 1)).save(tmp_path / "a_mask.png")
    Image.fromarray(stained_tile(rng, tumour=True)[:50, :50]).save(tmp_path / "thumbnail.png")
    Image.new("RGB", (224, 224), "white").save(tmp_path / "white.png")
    slide = open_slide(tmp_path)
    assert len(slide.fields) == 4
    assert set(slide.left_out) == {"a_mask.png", "thumbnail.png", "white.png"}


def drafted(folder, *options):
    done = invoke("cohort", folder, *options)
    assert done.exit_code == 0, done.stderr
    return {row.slide: row.label for row in read_cohort(folder).rows}, done.stdout


def test_a_draft_finds_slides_under_any_name_or_depth_and_names_the_rest(normal, nest, tmp_path):
    slides = ["White_01", "runs", "a/b/c/d/s1", "s2"]
    for name in slides:
        shutil.copytree(normal, tmp_path / name)
    add(tmp_path / "Blank_7", nest)
    add(tmp_path / "white", nest, glass(nest))
    add(tmp_path / "s3", nest).unlink()
    labels, said = drafted(tmp_path)
    assert set(labels) == {*slides, "Blank_7.hdr"}
    assert "part of no slide: s3.raw." in said


@pytest.mark.parametrize("classes", [("normal", "lymphoma"), ("melanoma", "naevus"), ("0", "1")])
def test_a_folder_of_loose_cubes_for_each_class(normal, tmp_path, classes):
    expected = {}
    for number, field in enumerate(open_slide(normal).fields):
        label = classes[number % 2]
        expected[f"{label}/{add(tmp_path / label / f'case{number}', field).name}"] = label
    if "normal" not in classes:
        assert "--folders classes" in invoke("cohort", tmp_path).stderr
        assert set(drafted(tmp_path, "--folders=slides")[0]) == set(classes)
        (tmp_path / "cohort.csv").unlink()
    assert drafted(tmp_path, *["--folders=classes"] * ("normal" not in classes))[0] == expected


@pytest.mark.parametrize("names", [("Smith", "Jones", "Control"), ("normal", "tumour_2023")])
def test_one_usual_word_does_not_settle_its_neighbours(normal, tmp_path, names):
    for name in names:
        for number, field in enumerate(open_slide(normal).fields[:2]):
            add(tmp_path / name / f"{name} {number}", field)
    assert "--folders classes" in invoke("cohort", tmp_path).stderr


def test_regions_numbered_across_class_folders_are_slides(normal, tmp_path):
    for number, field in enumerate(open_slide(normal).fields):
        add(tmp_path / ("normal", "tumour")[number // 2] / f"ROI_{number}", field)
    assert list(drafted(tmp_path)[0].values()) == ["normal", "normal", "tumour", "tumour"]


def test_loose_pictures_in_class_folders_are_slides(tmp_path):
    for name in ("benign/a.png", "benign/b.png", "malignant/c.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.new("RGB", (9, 9), "pink").save(tmp_path / name)
    assert list(drafted(tmp_path)[0].values()) == ["benign", "benign", "malignant"]
