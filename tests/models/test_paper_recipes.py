"""The figures that the two papers state."""

import pytest
import torch

from napari_mshan.models.bags import Batch, Instances
from napari_mshan.models.network import Network
from napari_mshan.settings.registry import architectures
from napari_mshan.settings.resolution import resolve
from napari_mshan.training.schedule import Epoch, Schedule

STATED = {
    "mshan": {
        "crop": 128,
        "binning": 1,
        "basis": False,
        "max_epochs": 200,
        "warmup_epochs": 5,
        "learning_rate": 3e-4,
        "weight_decay": 0.01,
        "schedule": "plateau",
        "batch_size": 4,
        "mixed_precision": True,
    },
    "dsagl": {
        "distillation": 0.1,
        "temperature": 1,
        "negative_weight": 0.1,
        "pseudo_labels": "soft",
        "alternation": "alternating",
        "rescore_every": 1,
        "warmup_epochs": 0,
        "max_epochs": 300,
        "bag_tiles": 256,
    },
    "abmil": {"learning_rate": 3e-4, "embedding": 512, "monitor": "accuracy"},
    "clam": {"learning_rate": 2e-4, "embedding": 512},
    "transmil": {"learning_rate": 1e-4, "weight_decay": 0.005, "embedding": 512},
}
ADDITIONS = (
    *("augment", "drift", "balance_classes", "gradient_limit", "hard_mining", "label_smoothing"),
    *("basis", "pretrained_encoder"),
)


def paper(arch, side=None, **options):
    return resolve({"arch": arch, "preset": "paper", **options}, picture_side=side)


@pytest.mark.parametrize("arch", architectures())
def test_a_recipe_has_the_stated_figures_and_none_of_our_additions(arch):
    settings = paper(arch).flat()
    assert STATED.get(arch, {}).items() <= settings.items()
    assert not any(settings[name] for name in ADDITIONS)


def test_dsagl_has_the_published_size_and_depths():
    network = Network.spectral(paper("dsagl", 224, mamba_depth=3), 3, 2)
    assert sum(p.numel() for p in network.parameters()) == pytest.approx(6.94e6, rel=0.1)
    assert [paper("dsagl", side).encoder.mamba_depth for side in (32, 224)] == [0, 2]


@pytest.mark.parametrize("side", [32, 128, 150, 224])
@pytest.mark.parametrize("depth", [0, 3])
def test_fasa_s_largest_kernel_fits_in_its_map(side, depth):
    encoder = Network.spectral(paper("dsagl", side, mamba_depth=depth, width=4), 3, 2).encoder
    tiles = torch.randn(1, 3, side, side)
    assert 7 <= encoder(tiles).shape[2] <= encoder.stem(tiles).shape[2] <= 16


def test_the_teacher_s_loss_neither_stops_dsagl_nor_slows_it():
    schedule = Schedule(paper("dsagl").training, 100)
    history = [Epoch(n + 1, 1, n, 1, 1, 1) for n in range(299)]
    assert not schedule.finished(history) and schedule.best(history) == 298
    assert schedule.rate(history, 0.5) == 3e-4


@pytest.mark.parametrize(("options", "begins"), [({"patience": 2}, 20), ({"minutes": 5}, 3)])
def test_training_never_ends_before_its_last_phase(options, begins):
    settings = resolve({"schedule": "plateau", "max_epochs": 40, **options}).training
    schedule, history = Schedule(settings, 100, last_phase=0.5), []
    while not schedule.finished(history):
        history.append(Epoch(len(history) + 1, 1, len(history), 1, 1, 60))
    assert schedule.best(history) == begins < len(history) <= begins + 3
    assert schedule.spent(history[: begins - 1]) < 0.5 <= schedule.spent(history[:begins])


def test_a_bag_in_chunks_gives_the_same_gradients():
    network, gradients = Network.spectral(paper("dsagl", 16, width=4), 3, 2).eval(), []
    stack, one = torch.randn(10, 16, 16, 3), torch.ones(1)
    for chunk in (None, 3):
        batch = Batch([stack], 0, torch.arange(10)[None], one.long(), one, one, chunk=chunk)
        loss = network.aggregator.teacher_loss(network, batch)
        gradients.append(torch.autograd.grad(loss, next(network.encoder.parameters())))
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("preset", ["default", "paper"])
@torch.no_grad()
def test_pooling_weights_sum_to_one_and_skip_padding(preset):
    network = Network.spectral(resolve({"preset": preset}), 6, 2).eval()
    values, mask = Instances.padded([network.instances(torch.randn(3, 16, 16, 6))])
    mask[1] = False
    weights = network.aggregator.pooling_weights(values.flatten(0, 1)[None], mask.flatten()[None])
    by_field = weights.view_as(mask).sum(1)
    assert by_field.sum() == pytest.approx(1) and by_field[1] == 0 and by_field[0] != by_field[2]
