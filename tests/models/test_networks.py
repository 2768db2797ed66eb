import math

import pytest
import torch

from napari_mshan.models.architectures import build_network
from napari_mshan.models.network import Batch, Prediction
from napari_mshan.models.tile_scan import TileScan
from napari_mshan.settings import Settings

VARIANTS = [
    {},
    {"preset": "paper"},
    {"multi_scale": False},
    {"dual_attention": False},
    {"prototypes": 0},
    {"auxiliary_head": False},
    {"tiled": False},
]


def network(classes=2, **options):
    torch.manual_seed(0)
    return build_network(Settings(**options), 6, classes).eval()


@pytest.mark.parametrize("options", VARIANTS, ids=str)
@pytest.mark.parametrize("classes", [2, 3])
@torch.no_grad()
def test_padding_and_order_change_nothing(options, classes):
    net = network(classes, **options)
    tiles = net.encode_components(torch.randn(5, 20, 17, 6)).tiles
    alone = net.slide_logits(tiles[:3]).logits
    assert alone.shape == (1, classes)
    padded = net.classify(torch.cat([tiles[:3], 50 * tiles[3:]])[None], torch.arange(5)[None] < 3)
    torch.testing.assert_close(padded.logits, alone, atol=1e-4, rtol=1e-4)
    assert padded.weights[0, 3:].sum() == 0
    torch.testing.assert_close(
        net.slide_logits(tiles[[2, 0, 1]]).logits, alone, atol=1e-4, rtol=1e-4
    )


@pytest.mark.parametrize("options", VARIANTS[:2], ids=str)
@pytest.mark.parametrize("size", [(1, 1), (3, 40)])
@torch.no_grad()
def test_any_field_size_gives_maps(options, size):
    net = network(**options)
    maps = net.maps(net.encode_components(torch.randn(1, *size, 6)))
    assert maps.attention.shape[1:] == tuple(math.ceil(side / net.stride) for side in size)
    assert maps.evidence.isfinite().all()


@torch.no_grad()
def test_merged_convolution_equals_four_branches():
    stage, pixels = network().convolutions, torch.randn(2, 8, 12, 13)
    separate = [
        b(torch.nn.functional.pad(pixels, [b.kernel_size[0] // 2] * 4, "replicate"))
        for b in stage.branches
    ]
    torch.testing.assert_close(stage(pixels), torch.cat(separate, 1).relu(), atol=1e-5, rtol=1e-4)


def test_extra_losses_follow_the_paper():
    batch = Batch([], 0.0, torch.zeros(1, 1), torch.tensor([1]), torch.ones(1), torch.zeros(1, 1))
    extras = {
        "auxiliary": torch.tensor([[0, math.log(3)]]),
        "usage": torch.tensor([0.5, 0.5] + [0.0] * 6),
    }
    loss = network(preset="paper").extra_loss(
        Prediction(torch.zeros(1, 2), torch.ones(1, 1), extras), batch
    )
    assert float(loss) == pytest.approx(
        0.3 * -math.log(0.75) + 0.05 * (0.8 * math.log(8) - math.log(2))
    )


@torch.no_grad()
def test_a_nest_scores_the_same_in_a_large_field():
    scan = TileScan(1, 2)
    scan.head.weight.fill_(1)
    scan.limit(field_side=16)
    scores = []
    for side in (8, 100):
        cells = torch.zeros(1, 1, side, side)
        cells[..., -4:, -4:] = 1
        scores.append(scan.logits(scan(cells)[None], torch.ones(1, 1, dtype=torch.bool)))
    torch.testing.assert_close(*scores)
