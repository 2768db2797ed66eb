import numpy as np
import torch

from napari_mshan.training.tile_table import TileTable


def table():
    """A normal slide and two of class 2, each of 16 tiles."""
    tiles = TileTable([[(16, 16)]] * 3, np.array([0, 2, 2]), classes=3, tile=4, binning=2)
    tiles.scores[:, 1] = torch.arange(48.0)
    return tiles


def test_a_bag_keeps_known_positives_and_never_an_unassessed_tile():
    tiles = table()
    tiles.known_label[16] = 2  # the lowest score of its slide
    tiles.assessed[30:] = False
    normal, positive = sorted(tiles.sample_bags(4, np.random.default_rng(0)), key=min)
    assert (len(normal), len(positive)) == (4, 4)
    assert {16, 28, 29} < set(positive) < set(range(16, 30))


def test_a_known_label_outranks_a_pseudo_label():
    tiles = table()
    tiles.pseudo_labels[:] = 0.5
    tiles.known_label[[17, 18]] = 0, 2
    assert tiles.targets(np.array([16, 17, 18])).tolist() == [[0.5, 0.5], [0, 0], [0, 1]]
