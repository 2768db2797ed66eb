import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from napari_mshan import InputError, open_slide
from napari_mshan.io.annotation import Annotation
from napari_mshan.io.cohort import read_cohort
from napari_mshan.io.geojson import read_geojson
from napari_mshan.io.outline_files import cohort_outlines
from napari_mshan.review.exports import export_slide
from napari_mshan.review.store import SignOff
from napari_mshan.teaching.exports import outlines as strokes_as_outlines
from tests.making import write_rows
from tests.painted import SHAPE, strokes, tissue, write_slide

NEST = np.zeros(SHAPE, np.uint8)
NEST[10:30, 40:70] = 1
HEADER = ("slide", "patient", "label", "annotations")


@pytest.fixture
def slide(tmp_path):
    return open_slide(write_slide(tmp_path / "slide", tissue(0), tissue(1)))


def read(slide, cell, label="tumour", names=None):
    """Each field's classes, or the problems."""
    table = read_cohort(
        write_rows(slide.path.parent / "t.csv", [("slide", "p", label, cell)], HEADER)
    )
    outlines, problems = cohort_outlines(table, {table.rows[0]: slide}, ["normal", "tumour"], names)
    return " ".join(problems) or [outlines[table.rows[0]].on(field) for field in slide.fields]


def box(left=40, top=10, right=70, bottom=30, name="Tumor"):
    ring = [[left, top], [right, top], [right, bottom], [left, bottom], [left, top]]
    geometry = {"type": "Polygon", "coordinates": [ring]}
    properties = {"classification": {"name": name}} if name else {}
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def masks(tmp_path, *pictures, suffix=".png"):
    (tmp_path / "m").mkdir()
    for number, picture in enumerate(pictures):
        Image.fromarray(picture).save(tmp_path / f"m/field{number}{suffix}")
    return "m"


@pytest.mark.parametrize(
    "document",
    [box(), [box()], {"type": "FeatureCollection", "features": [box(name="")]}, box()["geometry"]],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_geojson_as_qupath_saves_it(slide, tmp_path, document, encoding):
    (tmp_path / "o.geojson").write_text(json.dumps(document), encoding)
    np.testing.assert_array_equal(read(slide, "o.geojson"), [NEST, 0 * NEST])


@pytest.mark.parametrize(
    ("picture", "suffix"),
    [
        (NEST, ".png"),
        (NEST > 0, ".png"),
        (NEST * np.uint16(40_000), "_mask.tif"),
        (NEST.astype("f4"), ".tif"),
        (NEST[..., None] * np.uint8([255, 0, 0]), ".png"),
        (np.dstack([NEST * 0 + 9] * 3 + [255 * NEST]), ".png"),
    ],
)
def test_masks_as_people_save_them_and_a_field_without_one(slide, tmp_path, picture, suffix):
    first, second = read(slide, masks(tmp_path, picture, suffix=suffix))
    np.testing.assert_array_equal(first, NEST)
    assert (second == -1).all()


def test_outlining_normal_tissue_leaves_the_rest_unknown(slide, tmp_path):
    expected = np.where(NEST, 1, -1)
    expected[40:50, :20] = 0
    (tmp_path / "o.json").write_text(json.dumps([box(), box(0, 40, 20, 50, "Stroma")]))
    np.testing.assert_array_equal(read(slide, "o.json", names="stroma=normal")[0], expected)
    folder = masks(tmp_path, np.choose(expected + 1, [0, 2, 1]).astype("u1"))
    np.testing.assert_array_equal(read(slide, folder, names="1=tumour, 2=normal")[0], expected)


@pytest.mark.parametrize(
    ("content", "label", "message"),
    [
        ([NEST.T], "tumour", "the mask is 72 by 96 pixels, and its field is 96 by 72"),
        ([NEST, 2 * NEST], "tumour", "--mask-classes"),
        ([NEST] * 3, "tumour", "no field of this name"),
        ([NEST], "normal", "tumour is outlined on a normal slide"),
        ([0 * NEST], "tumour", "no tumour is outlined"),
        (box(), "normal", "tumour is outlined on a normal slide"),
        (box(name="Necrosis"), "tumour", "the class 'Necrosis' is none of the cohort's"),
        (box(400, right=430), "tumour", "lies off the slide"),
        (box(97, right=104), "tumour", "lies off the slide"),
        ({"type": "Point", "coordinates": [1, 2]}, "tumour", "encloses no tissue"),
        ({"features": [box(), box(name="")]}, "tumour", "some have none"),
    ],
)
def test_faults_are_refused_by_row(slide, tmp_path, content, label, message):
    if isinstance(content, dict):
        (tmp_path / "o.json").write_text(json.dumps(content))
    problem = read(
        slide, "o.json" if isinstance(content, dict) else masks(tmp_path, *content), label
    )
    assert problem.startswith("row 2: ")
    assert message in problem


def test_exported_strokes_and_regions_follow_a_renamed_field(slide, tmp_path):
    planes = Annotation.of(slide, strokes(slide.shape)).placed(slide)
    (tmp_path / "s.geojson").write_bytes(
        strokes_as_outlines(slide, planes, {1: "tumour", 2: "normal"})
    )
    corners = [[9.5, 39.5], [9.5, 69.5], [29.5, 69.5], [29.5, 39.5]]
    regions = [{"kind": "rectangle", "points": corners}]
    signed = SignOff("p", slide.fingerprint, "me", "tumour", regions=regions)
    folder = export_slide(tmp_path, slide, None, [signed])
    for file in slide.path.glob("field0.*"):
        file.rename(file.with_stem("field9"))
    slide = open_slide(slide.path)
    np.testing.assert_array_equal(read(slide, "s.geojson")[1], np.choose(strokes(), [-1, 1, 0]))
    np.testing.assert_array_equal(read(slide, folder / "regions.geojson")[1], np.where(NEST, 1, -1))


KEYS = ("type", "features", "geometry", "coordinates", "properties", "classification", "metadata")
VALUES = st.recursive(
    st.none() | st.floats() | st.sampled_from(["Polygon", "MultiPolygon", "Feature", box()]),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from(KEYS), inner),
)


@given(VALUES, st.sampled_from(KEYS))
def test_any_json_gives_valid_areas_or_a_message(slide, tmp_path, value, key):
    for document in (value, box() | {key: value}, box()["geometry"] | {key: value}):
        (tmp_path / "o.json").write_text(json.dumps(document))
        try:
            assert all(d.geometry.is_valid for d in read_geojson(tmp_path / "o.json", slide)[0])
        except InputError as error:
            assert "o.json" in str(error)
