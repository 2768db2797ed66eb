"""The public functions, as a notebook uses them."""

import numpy as np
import pytest

import napari_mshan as mshan
from napari_mshan.analyses.prototypes import gather
from napari_mshan.spectra.display import mosaic


def test_arrays_and_cubes_give_the_result_of_their_files(tumour, bundled):
    slide = mshan.open_slide(tumour)
    expected, nm = mshan.diagnose(slide, bundled), slide.fields[0].wavelengths
    arrays = [field.calibrated() for field in slide.fields]
    np.testing.assert_allclose(arrays[0], slide.fields[0].data / 1e4, rtol=1e-6)
    white = np.full((128, 1, 70), 10_000, np.uint16)
    for source, options in (
        (arrays, {"wavelengths": nm}),
        (np.stack(arrays)[:, ::-1], {"wavelengths": nm[::-1]}),
        ([a.transpose(1, 2, 0) for a in arrays], {"wavelengths": nm, "band_axis": "last"}),
        ([field.data for field in slide.fields], {"wavelengths": nm, "white": white}),
        (slide.fields, {}),
    ):
        result = mshan.diagnose(mshan.open_slide(source, pixel_size=1.0, **options), bundled)
        assert result.probabilities == pytest.approx(expected.probabilities, abs=1e-4)
    assert mshan.open_slide(mshan.open_cube(tumour / "field01.hdr")).shape == (91, 70)


@pytest.mark.parametrize(
    "call",
    [
        lambda: mshan.open_slide(7),
        lambda: mshan.open_slide([]),
        lambda: mshan.open_slide(["a.hdr"]),
        lambda: mshan.open_slide(np.ones((8, 8))),
        lambda: mshan.open_slide(np.ones((8, 8, 3))),
        lambda: mshan.open_slide(np.ones((9, 8, 8), complex)),
        lambda: mshan.open_slide(np.ones((8, 8, 20)), wavelengths=range(400, 420)),
        lambda: mshan.open_slide(np.ones((9, 8, 8)), wavelengths=[400, 500]),
        lambda: mshan.open_cube(np.ones((9, 8, 8))),
        lambda: mshan.diagnose(None),
        lambda: mshan.load_model(3),
        lambda: mshan.train([1, 2], "run"),
        lambda: mshan.train("cohort.csv", None),
        lambda: mshan.evaluate("mshan", {"slide": []}),
        lambda: mshan.compare(1, 2),
        lambda: mshan.bands("mshan"),
        lambda: mshan.region_spectra(np.ones((9, 8, 8)), np.ones((3, 3), int)),
        lambda: mshan.unmix(np.ones((9, 8, 8)), {"short": [1.0, 2.0]}),
        lambda: mshan.components(np.ones((9, 8, 8)), "ica"),
    ],
)
def test_a_wrong_type_or_shape_is_an_input_error(call):
    with pytest.raises(mshan.InputError):
        call()


def test_each_object_has_a_short_display_a_plot_and_a_frame(tumour, bundled, run):
    result = mshan.diagnose(tumour, bundled)
    for shown in (result, result.slide, bundled, run):
        assert len(repr(shown)) < 900 and shown._repr_html_().startswith("<p><b>")
        assert shown.plot().axes and len(shown.to_frame())
    fields = result.to_frame()
    assert (list(fields["score"]), fields["rank"].idxmin()) == (
        list(result.field_scores),
        result.ranking[0],
    )
    assert all(callable(getattr(mshan, name)) for name in dir(mshan)) and "compare" in dir(mshan)


@pytest.mark.parametrize("name", ["mshan", "dsagl"])
def test_embeddings_lie_where_their_tiles_do(tumour, name):
    result = mshan.diagnose(tumour, name)
    tiles = result.to_frame("tiles")
    nests = mosaic(result.slide, np.load(tumour.parent / "truth/slide001.npz")["nests"])
    covered = np.zeros(nests.shape, bool)
    shares = []
    for y, x, height, width in tiles[["y", "x", "height", "width"]].to_numpy():
        covered[y : y + height, x : x + width] = True
        shares.append(nests[y : y + height, x : x + width].mean())
    assert covered.sum() == 4 * 91 * 70
    strongest = np.abs(
        [np.corrcoef(column, shares)[0, 1] for column in result.embeddings.T if column.std()]
    ).max()
    assert strongest > 0.7


def test_prototypes_are_assigned_as_the_model_assigns_them(tumour, bundled):
    import torch

    result = mshan.diagnose(tumour, bundled)
    head = bundled.network.aggregator.head
    with torch.no_grad():
        assignment = head.prototypes(head.embed(torch.tensor(result.embeddings)))[1].argmax(1)
    shares = gather(bundled, [("a", "tumour", result)], 1, ()).to_frame()["share(tumour)"]
    assert list(shares) == pytest.approx(np.bincount(assignment, minlength=8) / len(assignment))
