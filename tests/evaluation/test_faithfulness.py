from dataclasses import replace

import pytest

from napari_mshan import diagnose, load_model
from napari_mshan.diagnosis.maps import FieldMaps
from napari_mshan.evaluation.faithfulness import faithfulness, mean_faithfulness
from napari_mshan.phantom.cohort import Phantom
from napari_mshan.phantom.imaging import TissueModel


@pytest.mark.parametrize("arch", ["mshan", "dsagl"])
@pytest.mark.parametrize(
    ("fields", "side", "radius"),
    [(2, 32, 6), (1, 96, 24), (2, 200, 8), (2, 200, 50), (1, 400, 100)],
)
def test_true_maps_beat_random_ones_at_any_lesion_size(tmp_path, arch, fields, side, radius):
    phantom = Phantom(6, fields, (side, side), 4, TissueModel(nest_radius=(radius, radius)))
    model, results = load_model(arch), []
    for index in (1, 3, 5):
        phantom.write_slide(index, tmp_path / str(index))
        results.append(diagnose(tmp_path / str(index), model))
    scores = mean_faithfulness(list(map(faithfulness, results)))
    ours, random = scores["maps"], scores["maps_random"]
    assert ours["deletion_auc"] < random["deletion_auc"]
    assert ours["insertion_auc"] > random["insertion_auc"]
    assert ours["confidence_drop"] > random["confidence_drop"]


def test_a_map_in_the_wrong_place_scores_worse(tumour, bundled):
    result = diagnose(tumour, bundled)
    grids = [replace(grid, values=grid.values[::-1, ::-1]) for grid in result.evidence_maps.grids]
    wrong = replace(result, evidence_maps=FieldMaps(result.slide, grids))
    assert faithfulness(wrong)["maps"][0] > faithfulness(result)["maps"][0] + 0.1
