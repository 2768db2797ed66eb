import math

import numpy as np
import pytest
import torch
from mambapy.mamba import MambaBlock, MambaConfig

from napari_mshan.models.aggregator import Output
from napari_mshan.models.bags import Batch
from napari_mshan.models.mamba import selective_scan
from napari_mshan.models.network import Network
from napari_mshan.models.pseudo_labels import hybrid_loss, posterior, pseudo_labels
from napari_mshan.settings.resolution import resolve

BATCH = Batch([], 0.0, torch.zeros(1, 1), torch.tensor([1]), torch.ones(1), torch.zeros(1, 1, 1))
THREE_TO_ONE = torch.tensor([[0, math.log(3)]])


def paper(arch):
    torch.manual_seed(0)
    return Network.spectral(
        resolve({"arch": arch, "preset": "paper", "width": 4, "tile": 16}, strict=False), 3, 2
    ).eval()


def paper_settings(**options):
    return resolve({"arch": "dsagl", "preset": "paper", **options}).aggregator


def test_scan_and_its_gradients_equal_mambapy():
    torch.manual_seed(0)
    u, b, c = (torch.randn(2, 19, n, requires_grad=True) for n in (6, 4, 4))
    delta, a = torch.rand(2, 19, 6, requires_grad=True), (-torch.rand(6, 4)).requires_grad_()
    theirs = MambaBlock(MambaConfig(d_model=3, n_layers=1, d_state=4)).selective_scan(
        u, delta, a, b, c, torch.zeros(6)
    )
    ours = selective_scan(
        u.transpose(0, 1), delta.transpose(0, 1), a.T, b.transpose(0, 1), c.transpose(0, 1)
    ).transpose(0, 1)
    torch.testing.assert_close(ours, theirs)
    gradients = (torch.autograd.grad(y.square().sum(), (u, delta, a, b, c)) for y in (ours, theirs))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_mshan_s_three_part_loss():
    extras = {"auxiliary": THREE_TO_ONE, "usage": torch.tensor([0.5, 0.5] + [0.0] * 6)}
    expected = math.log(2) - 0.3 * math.log(0.75) + 0.05 * (0.8 * math.log(8) - math.log(2))
    assert float(
        paper("mshan").aggregator.loss(Output(torch.zeros(1, 2), extras), BATCH)
    ) == pytest.approx(expected)


@pytest.mark.parametrize("arch", ["abmil", "transmil", "maxpool", "minet", "rrtmil"])
def test_plain_baselines_use_cross_entropy(arch):
    assert float(paper(arch).aggregator.loss(Output(THREE_TO_ONE, {}), BATCH)) == pytest.approx(
        -math.log(0.75)
    )


def test_dsmil_s_streams_each_have_a_loss():
    streams = {"instance": THREE_TO_ONE, "bag": torch.zeros(1, 2)}
    loss = paper("dsmil").aggregator.loss(Output(THREE_TO_ONE / 2, streams), BATCH)
    assert float(loss) == pytest.approx(-math.log(0.75 * 0.5) / 2)


def test_clam_s_instance_loss_takes_the_extremes_and_no_padding():
    clusters = torch.zeros(1, 4, 2, 2)
    clusters[0, :, 1, 1] = torch.tensor([50.0, 2, -1, 50])
    extras = {"scores": torch.tensor([[0.0, 3, -3, -math.inf]]), "clusters": clusters}
    instance = (math.log(math.e + math.e**2) - 2 + math.log(1 + 1)) / 2
    assert float(
        paper("clam").aggregator.loss(Output(THREE_TO_ONE, extras), BATCH)
    ) == pytest.approx(-0.7 * math.log(0.75) + 0.3 * instance)


def test_teacher_pools_by_softmax_under_binary_cross_entropy():
    """Each instance is the head's logit, the student's, and the attention score."""
    bags, teacher = torch.tensor([[[2.0, 9, 0], [-1, 9, math.log(3)]]]), paper("dsagl").aggregator
    output = teacher(bags, torch.ones(1, 2, dtype=torch.bool))
    assert teacher.loss(output, BATCH).item() == pytest.approx(math.log(1 + math.exp(0.25)))
    assert teacher.ranking_scores(bags.transpose(0, 1), None).tolist() == bags[0, :, 2:].tolist()


@pytest.mark.parametrize("temperature", [1, 2])
@pytest.mark.parametrize(("kind", "label"), [("soft", 0.2), ("hard", 0)])
def test_student_s_hybrid_loss(temperature, kind, label):
    def tempered(p):
        return p ** (1 / temperature) / (p ** (1 / temperature) + (1 - p) ** (1 / temperature))

    target, student = tempered(0.4), tempered(0.75)
    divergence = target * math.log(target / student) + (1 - target) * math.log(
        (1 - target) / (1 - student)
    )
    expected = (
        0.9 * -(label * math.log(0.75) + 0.1 * (1 - label) * math.log(0.25))
        + 0.1 * temperature**2 * divergence
    )
    settings = paper_settings(temperature=temperature, pseudo_labels=kind)
    logits, target, teacher = torch.tensor([[math.log(3)], [0.2], [math.log(0.4 / 0.6)]])
    assert float(hybrid_loss(logits, target, teacher, settings)) == pytest.approx(expected, 1e-5)


def test_random_pseudo_labels_say_nothing_of_the_slide():
    losses, logits = [], torch.randn(500, 1)
    for label in (0.0, 1.0):
        torch.manual_seed(0)
        settings = paper_settings(pseudo_labels="random")
        losses.append(hybrid_loss(logits, torch.full_like(logits, label), logits, settings))
    assert losses[0] == losses[1]


def test_soft_labels_are_a_min_max_over_the_epoch_and_zero_in_normal_bags():
    scores, labels = torch.tensor([[-2.0], [8], [0], [4]]), torch.tensor([0, 0, 1, 1])
    assert pseudo_labels(scores, labels, labels, "soft", 0.5).flatten().tolist() == pytest.approx(
        [0, 0, 0.2, 0.6]
    )


@pytest.mark.parametrize("share", [0.05, 0.2, 0.6])
def test_posterior_finds_the_positive_share_without_being_told(share):
    rng = np.random.default_rng(0)
    positive = rng.random(8000) < share
    probabilities = posterior(
        rng.normal(4 * positive), rng.normal(size=8000), np.arange(8000) // 100
    )
    assert probabilities.mean() == pytest.approx(share, abs=0.02)
    assert ((probabilities > 0.5) == positive).mean() > 0.97


def test_dsagl_s_overlay_is_grad_cam():
    network, pixels = paper("dsagl"), torch.randn(1, 3, 16, 16)
    last = network.encoder(pixels).detach().requires_grad_()
    (gradient,) = torch.autograd.grad(network.aggregator.student(last).mean(), last)
    cam = (gradient.mean((2, 3), keepdim=True) * last).sum(1, keepdim=True).relu() * last[
        0, 0
    ].numel()
    torch.testing.assert_close(
        network.aggregator.maps(network.encoder.encode(pixels)).attention,
        (network.encoder.paste(cam, (16, 16))[:, 0] / 8).tanh(),
    )
