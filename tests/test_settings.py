import json
from pathlib import Path

import pytest

from napari_mshan import diagnose, load_model
from napari_mshan.settings.components import MSHANSettings
from napari_mshan.settings.registry import architectures
from napari_mshan.settings.resolution import Settings, resolve, settable_fields

RELEASED = json.loads((Path(__file__).parent / "stored/1/mshan/run.json").read_text())["settings"]


def test_every_released_keyword_is_read_by_some_recipe():
    recipes = (resolve({"arch": arch, "field_labels": "fields.csv"}) for arch in architectures())
    read = {name for recipe in recipes for name in recipe.options()}
    assert {*RELEASED, "resolution", "scan_tiles"} <= read == set(settable_fields())


@pytest.mark.parametrize("arch", architectures())
@pytest.mark.parametrize("preset", ["default", "paper"])
@pytest.mark.parametrize("side", [None, 32, 224])
def test_settings_survive_storing_and_being_given_again(arch, preset, side):
    settings = resolve({"arch": arch, "preset": preset}, picture_side=side)
    assert Settings.from_flat(json.loads(json.dumps(settings.flat()))) == settings
    assert resolve(settings.options(), picture_side=side).options() == settings.options()


def test_an_option_outranks_the_picture_recipe_which_outranks_the_architecture_s():
    settings = resolve({"arch": "dsagl", "width": 8}, picture_side=32)
    assert (settings.encoder.width, settings.encoder.context) == (8, 3)
    assert settings.training.weight_decay == 0.05


def test_a_model_s_answer_follows_its_stored_constants(bundled, tumour, tmp_path):
    stored = bundled.card.settings.flat()
    assert {"prototype_sharpness", *MSHANSettings.model_fields} <= stored.keys()
    card = bundled.card.model_copy(
        update={"settings": Settings.from_flat(stored | {"score_gain": 4})}
    )
    type(bundled)(card, bundled.basis, bundled.domain, bundled.network).save(tmp_path / "m")
    halved, usual = (
        diagnose(tumour, m).evidence_maps[0] for m in (load_model(tmp_path / "m"), bundled)
    )
    assert 2 * halved == pytest.approx(usual, abs=1e-4)
