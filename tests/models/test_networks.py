import math

import pytest
import torch

from napari_mshan.models.bags import Instances
from napari_mshan.models.network import Network
from napari_mshan.models.sliding_windows import SlidingWindows
from napari_mshan.settings.recipes import VARIANTS
from napari_mshan.settings.registry import AGGREGATORS, ENCODERS, architectures
from napari_mshan.settings.resolution import resolve

CASES = VARIANTS | {
    f"{arch}-paper": {"arch": arch, "preset": "paper", "width": 8, "tile": 16}
    for arch in architectures()
}
PAIRS = {
    f"{aggregator} on {encoder}": {"encoder": encoder, "aggregator": aggregator}
    for aggregator in AGGREGATORS
    for encoder in ENCODERS
}
CASES |= PAIRS


def network(classes=2, **options):
    torch.manual_seed(0)
    return Network.spectral(resolve({}, base=options), 6, classes).eval()


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("classes", [2, 3])
@torch.no_grad()
def test_padding_and_order_change_nothing(case, classes):
    net = network(classes, **CASES[case])
    parts = [net.instances(torch.randn(1, *size, 6)) for size in ((20, 17), (40, 33), (9, 9))]
    tiles = Instances.padded(parts)
    alone = net.slide_logits(tiles)
    assert alone.shape == (classes,)
    junk = torch.where(tiles.mask[..., None], tiles.values, 50)
    values = torch.cat([junk, 50 + junk])
    mask = torch.cat([tiles.mask, ~tiles.mask.any(1, True).expand_as(tiles.mask)])
    torch.testing.assert_close(
        net.slide_logits(Instances(values, mask)), alone, atol=1e-4, rtol=1e-4
    )
    if "transmil" not in case and "rrtmil" not in case:
        torch.testing.assert_close(
            net.slide_logits(Instances.padded(parts[::-1])), alone, atol=1e-4, rtol=1e-4
        )


@pytest.mark.parametrize("case", [*PAIRS, "mshan-paper", "dsagl-paper"])
@pytest.mark.parametrize("size", [(1, 1), (3, 41), (35, 16)])
@torch.no_grad()
def test_any_field_size_gives_maps(case, size):
    net = network(**CASES[case])
    maps = net.aggregator.maps(net.encode(torch.randn(2, *size, 6)))
    assert maps.attention.shape == (2, *(math.ceil(side / net.encoder.stride) for side in size))
    assert (maps.evidence + maps.attention[:, None]).isfinite().all()


def test_tiles_are_pasted_back_where_they_were_cut():
    net = network(arch="abmil").encoder
    ramp = (torch.arange(40.0)[:, None] + 100 * torch.arange(26.0))[None, None]
    pasted = net.paste(torch.nn.functional.avg_pool2d(net.cut(ramp), 2), (40, 26))
    torch.testing.assert_close(pasted, torch.nn.functional.avg_pool2d(ramp, 2))


@torch.no_grad()
def test_merged_convolution_equals_four_branches():
    stage, pixels = network().encoder.convolutions, torch.randn(2, 8, 12, 13)
    separate = [
        b(torch.nn.functional.pad(pixels, [b.kernel_size[0] // 2] * 4, "replicate"))
        for b in stage.branches
    ]
    torch.testing.assert_close(
        torch.cat(stage(pixels), 1), torch.cat(separate, 1), atol=1e-5, rtol=1e-4
    )


@torch.no_grad()
def test_a_nest_scores_the_same_in_a_large_field():
    windows = SlidingWindows(1, 2, kept=2, gain=8)
    windows.head.weight.fill_(1)
    windows.usable[3:] = False  # as for training fields of 16 pixels
    scores = []
    for side in (8, 100):
        cells = torch.zeros(1, 1, side, side)
        cells[..., -4:, -4:] = 1
        scores.append(windows.logits(windows(cells)[None], torch.ones(1, 1, dtype=torch.bool)))
    torch.testing.assert_close(*scores)
