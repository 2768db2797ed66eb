"""A new component is one file and one line in a registry."""

import pytest

from napari_mshan import InputError, diagnose, load_model, train
from napari_mshan.settings.components import AggregatorSettings, EncoderSettings
from napari_mshan.settings.registry import AGGREGATORS, ENCODERS, Component
from napari_mshan.spectra.domain_checks import CHECKS, DomainCheck
from tests.making import rows_of

pytestmark = pytest.mark.usefixtures("one_fit", "no_plots")


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    encoder = Component("tests.extensions.toy_encoder:ToyEncoder", EncoderSettings)
    aggregator = Component("tests.extensions.toy_aggregator:ToyAggregator", AggregatorSettings)
    monkeypatch.setitem(ENCODERS, "toy", encoder)
    monkeypatch.setitem(AGGREGATORS, "toy", aggregator)


@pytest.mark.parametrize(
    ("arch", "encoder"),
    [
        ("toy", "toy"),
        ("mshan", "toy"),
        ("dsagl", "toy"),
        ("toy", "multiscale"),
        ("dsagl", "multiscale"),
    ],
)
def test_they_train_save_load_and_diagnose(split_cohort, tmp_path, monkeypatch, arch, encoder):
    run = train(split_cohort, tmp_path, arch=arch, encoder=encoder, epochs=16, learning_rate=0.02)
    assert run.read_metrics()["figures"]["auc"]["value"] > 0.9
    result = diagnose(rows_of(split_cohort)[-1][0], load_model(run.model))
    assert result.evidence_maps[0].shape == result.attention_maps[0].shape == (32, 32)
    assert result.band_attention.sum() == pytest.approx(1)
    monkeypatch.delitem(ENCODERS, encoder)
    with pytest.raises(InputError, match=f"it needs {encoder}"):
        load_model(run)


class FieldCountCheck(DomainCheck, frozen=True):
    most: int

    @classmethod
    def fit(cls, slides, statistics):
        return cls(most=max(len(slide.fields) for slide in slides))

    def reason(self, slide, statistics):
        return "Too many fields." if len(slide.fields) > self.most else None


def test_a_new_domain_check_is_stored_and_leaves_old_models_alone(
    split_cohort, tumour, tmp_path, monkeypatch
):
    monkeypatch.setitem(CHECKS, "field count", FieldCountCheck)
    assert diagnose(
        tumour, train(split_cohort, tmp_path, epochs=1, encoder="spectral")
    ).reasons == ["Too many fields."]
    assert diagnose(tumour, "mshan").call == "tumour"
