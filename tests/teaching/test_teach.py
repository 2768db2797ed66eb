import json

import numpy as np
import pytest
import shapely
from PIL import Image

from napari_mshan import InputError, load_classifier, open_slide, teach
from napari_mshan.io.annotation import Annotation
from napari_mshan.io.tables import read_table
from napari_mshan.teaching.class_spectra import class_spectra
from napari_mshan.teaching.strokes import Strokes
from napari_mshan.teaching.teacher import Teacher, held_out_accuracy
from tests.making import invoke, write_cube
from tests.painted import NM, SHAPE, TRUTH, peak, strokes, tissue, write_slide
from tests.scans import TILE


@pytest.fixture(scope="module")
def slide(tmp_path_factory):
    return open_slide(write_slide(tmp_path_factory.mktemp("painted"), tissue(0)))


@pytest.fixture(scope="module")
def classifier(slide):
    return teach(slide, strokes(), names={1: "=tumour", 2: "stroma"})


def test_a_saved_classifier_maps_another_slide(classifier, tmp_path):
    other = write_slide(tmp_path / "other", tissue(1), tissue(2))
    classifier.save(tmp_path / "c.safetensors")
    loaded = load_classifier(tmp_path / "c.safetensors")
    maps = loaded.predict(other)
    assert loaded.classes == {1: "=tumour", 2: "stroma"}
    np.testing.assert_array_equal(maps, classifier.predict(other))
    assert (np.array(maps) == TRUTH).mean() > 0.96
    assert maps.areas[1] == pytest.approx(2 * 72 * 32 * 2**2, rel=0.08)


def test_what_is_missing_opaque_or_unlike_every_class_has_no_class(classifier, tmp_path):
    values, places = tissue(3), [np.s_[4:20, 60:80], np.s_[28:44, 60:80], np.s_[52:68, 60:80]]
    values[:, *places[0]], values[:, *places[1]] = np.nan, 0.01
    values[:, *places[2]] *= np.exp(-0.4 * peak(780))
    (labels,) = classifier.predict(write_slide(tmp_path, values))
    assert not any(labels[place].any() for place in places)
    assert (labels[:, :28] == 1).mean() > 0.95


@pytest.mark.parametrize(
    ("values", "nm", "reason"),
    [(tissue(1), NM + 200, "bands"), (tissue(1) * np.exp(-0.5 * peak(780, 60)), NM, "unlike")],
)
def test_other_bands_and_other_tissue_are_refused(classifier, tmp_path, values, nm, reason):
    with pytest.raises(InputError, match=reason):
        classifier.predict(write_slide(tmp_path, values.astype("f4"), wavelengths=nm))


def test_each_class_may_come_from_its_own_slide(slide, tmp_path):
    other = write_slide(tmp_path, tissue(4))
    taught = teach([slide, other], [strokes() * (strokes() == n) for n in (1, 2)])
    assert (taught.predict(slide)[0] == TRUTH).mean() > 0.95


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (strokes()[:-1], "mosaic is"),
        (strokes() * 0.5, "whole numbers"),
        (strokes().astype(int) - 1, "whole numbers"),
        (strokes() > 0, "the strokes have 1"),
    ],
)
def test_bad_labels_are_refused(slide, labels, message):
    with pytest.raises(InputError, match=message):
        teach(slide, labels)


def test_accuracy_is_of_whole_held_out_strokes(slide):
    def accuracy(labels):
        return held_out_accuracy(Teacher().fit([slide], Annotation.of(slide, labels), {})[1])

    swapped = strokes()
    swapped[50:] = np.choose(swapped[50:], [0, 2, 1])
    assert accuracy(strokes()) == (pytest.approx(1, abs=0.02), 4)
    assert accuracy(swapped).value < 0.1
    assert accuracy(strokes() * (np.indices(SHAPE)[0] < 55)) is None


def test_the_classes_differ_at_the_planted_band(slide, classifier):
    spectra = class_spectra(classifier.predict(slide), classifier.features.preprocessor)
    assert spectra.best_bands()[0] == "600 nm"
    np.testing.assert_allclose(spectra.means[1], tissue(0)[:, TRUTH == 1].mean(1), atol=0.01)


def test_a_scan_is_taught_at_a_reduced_size(large_scan):
    scan = open_slide(large_scan)
    labels = np.zeros(np.array(scan.shape) // 8, np.uint8)
    labels[150:156, 202:220], labels[70:76, 90:200] = 1, 2
    samples = Teacher().fit([scan], Annotation.of(scan, labels), {})[1]
    assert len(samples.strokes.unique()) == 2  # one of which crosses two tiles
    maps = teach(scan, labels).predict(scan)
    tumour = {f.origin for f, m in zip(scan.fields, maps, strict=True) if (m == 1).mean() > 0.5}
    assert tumour == {(5 * TILE, 7 * TILE), (5 * TILE, 8 * TILE)}


def test_ten_pixels_a_class_map_a_real_cube(real_data, tmp_path):
    pines, rng = np.load(real_data / "pines.npz"), np.random.default_rng(5)
    cube = write_cube(tmp_path / "pines", pines["cube"].transpose(2, 0, 1), pines["wavelengths"])
    truth, labels = pines["labels"], np.zeros_like(pines["labels"])
    for label in range(1, truth.max() + 1):
        labels.flat[rng.choice(np.flatnonzero(truth == label), 10, replace=False)] = label
    assert (teach(cube, labels).predict(cube)[0] == truth)[truth > 0].mean() > 0.84


def test_the_commands_teach_from_each_kind_of_file_and_export(slide, classifier, tmp_path):
    Image.fromarray(strokes()).save(tmp_path / "l.png")
    Strokes(("=tumour", "stroma")).repainted(slide, strokes()).save(tmp_path / "l.npz")
    picture = (slide.path, "--labels", tmp_path / "l.png", "--names", "1==tumour,2=stroma")
    for number, arguments in enumerate([picture, ("--labels", tmp_path / "l.npz")]):
        done = invoke("teach", *arguments, "--out", tmp_path / f"{number}.safetensors")
        assert "held-out strokes: 100% (4 strokes)" in done.stdout
        assert (tmp_path / f"{number}.safetensors").read_bytes() == classifier.to_bytes()
    options = ("--classifier", tmp_path / "0.safetensors", "--out", tmp_path / "out")
    assert invoke("predict", tmp_path / "none", slide.path, *options).exit_code == 1
    (folder,), (labels,) = (tmp_path / "out").glob("[!.]*"), classifier.predict(slide)
    np.testing.assert_array_equal(Image.open(folder / "labels.png"), labels)
    first = json.loads((folder / "classes.geojson").read_text())["features"][0]
    centres = np.indices(SHAPE)[::-1] + 0.5
    inside = shapely.contains_xy(shapely.geometry.shape(first["geometry"]), *centres)
    np.testing.assert_array_equal(inside, labels == 1)
    assert float(read_table(folder / "classes.csv")[0]["area_um2"]) == 4 * inside.sum()
    assert ",=tumour" not in (folder / "classes.csv").read_text()
    invoke("teach", slide.path, "--labels", folder / "classes.geojson", "--out", tmp_path / "g")
    assert set(load_classifier(tmp_path / "g").classes.values()) == {"=tumour", "stroma"}


@pytest.mark.parametrize("kept", [0, 40, -9])
def test_a_cut_file_is_a_message(slide, classifier, tmp_path, kept):
    Strokes().repainted(slide, strokes()).save(tmp_path / "s")
    classifier.save(tmp_path / "c")
    for name, load in (("s", Strokes.load), ("c", load_classifier)):
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:kept])
        with pytest.raises(InputError, match="damaged"):
            load(tmp_path / name)
