from types import SimpleNamespace

import pytest
import torch

from napari_mshan.models.aggregator import Features
from napari_mshan.models.baselines.rrtmil import WithinRegions, regions
from napari_mshan.settings.registry import AGGREGATORS, architectures
from napari_mshan.settings.resolution import resolve

BASELINES = {name: {"arch": name} for name in architectures()[2:]}
BASELINES["gated abmil"] = {"arch": "abmil", "gated": True}


def aggregator(case, width=16, classes=2):
    torch.manual_seed(0)
    settings = resolve(BASELINES[case])
    component = AGGREGATORS[settings.recipe.aggregator]
    return component.build(settings.aggregator, Features(width, False), classes)


def planted(count, tiles=12):
    """Every other bag has one tile that differs, in a random place."""
    bags, labels = torch.randn(count, tiles, 16), torch.arange(count) % 2
    places = torch.randint(tiles, (count,))
    bags[torch.arange(count), places, 3:7] += 3.0 * labels[:, None]
    return bags, torch.ones(count, tiles, dtype=torch.bool), labels, places


def begin_last_phase(model, bags, mask):
    if prepare := model.phases()[-1].prepare:
        with torch.no_grad():
            prepare([(bags, mask)])


@pytest.mark.parametrize("case", BASELINES)
def test_a_planted_instance_is_found_from_random_weights(case):
    model = aggregator(case)
    optimiser = torch.optim.Adam(model.parameters(), 1e-2)
    for step in range(200):
        bags, mask, labels, _ = planted(32)
        if step == 150:
            begin_last_phase(model, bags, mask)
        optimiser.zero_grad()
        model.loss(model(bags, mask), SimpleNamespace(labels=labels, weights=1)).backward()
        optimiser.step()
    bags, mask, labels, places = planted(200)
    assert (model(bags, mask).logits.argmax(1) == labels).float().mean() > 0.9
    assert (model.tile_logits(bags)[..., 0].argmax(1) == places)[labels == 1].float().mean() > 0.9


@pytest.mark.parametrize("case", BASELINES)
@pytest.mark.parametrize("tiles", [1, 7, 150])
@torch.no_grad()
def test_padding_changes_nothing_in_the_last_phase_or_at_an_odd_width(case, tiles):
    model, bags = aggregator(case, 65, 3), torch.randn(2, tiles + 20, 65)
    mask = torch.arange(tiles + 20) < torch.tensor([[tiles], [tiles + 20]])
    begin_last_phase(model, bags, mask)
    for parameter in model.parameters():
        parameter += 0.05 * torch.randn_like(parameter)
    alone = model(bags[:1, :tiles], mask[:1, :tiles]).logits
    torch.testing.assert_close(model(bags, mask).logits[:1], alone, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("case", [case for case in BASELINES if case != "transmil"])
@torch.no_grad()
def test_each_starts_from_the_probe_s_best_tile(case):
    model, bags = aggregator(case, 65, 3), 0.1 * torch.randn(2, 100, 65)
    bags[..., :2] -= 5
    bags[1, 40, 1], mask = 5, torch.ones(2, 100, dtype=torch.bool)
    model.start_from_logits()
    first = model(bags, mask).logits
    torch.testing.assert_close(first, torch.tensor([[0.0, -5, -5], [0, -5, 5]]), atol=0.5, rtol=0)
    begin_last_phase(model, bags, mask)
    torch.testing.assert_close(model(bags, mask).logits, first)


@pytest.mark.parametrize("count", [1, 2, 64, 65, 1000])
def test_regions_hold_each_tile_once(count):
    places = regions(count)
    assert sorted(places[places < count].tolist()) == list(range(count)) and len(places) <= 64


@torch.no_grad()
def test_epeg_equals_a_convolution_of_the_attention_logits():
    layer, tokens = WithinRegions(16, 4), torch.randn(1, 3, 25, 16)
    query, key, value = layer.split(layer.norm(tokens[0]))
    logits = query @ key.mT / 2
    attended = (logits + layer.position(logits)).softmax(3) @ value
    expected = tokens + layer.merge(attended.transpose(1, 2).flatten(2))
    torch.testing.assert_close(layer(tokens, torch.ones(3, 25, dtype=torch.bool)), expected)
