from dataclasses import replace

import pandas as pd
import pytest

from napari_mshan import load_model
from napari_mshan.models.shape import COMPONENTS, ShapeBranch
from napari_mshan.settings.resolution import resolve
from napari_mshan.training.cost import COLUMNS, cost
from tests.bags import WIDTH


def table(bag_run, arch):
    shape = ShapeBranch(resolve({"arch": arch}), WIDTH, 2).eval()
    rows = cost(replace(load_model(bag_run), shape=shape))
    return pd.DataFrame(rows, columns=COLUMNS).set_index("bag_size")


def test_max_pooling_costs_what_a_count_by_hand_gives(bag_run):
    row, width = table(bag_run, "maxpool").loc[1024], COMPONENTS + 1
    assert row["parameters"] == 2 * width + 2
    assert row["encoder_gflops"] * 1e9 == pytest.approx(1024 * 2 * WIDTH * width)
    assert row["aggregator_gflops"] * 1e9 == pytest.approx(2 * 2 * width)
    assert row["memory_mb"] * 1e6 == pytest.approx(2 * 4 * 1024 * width, rel=0.05)


@pytest.mark.parametrize(("arch", "least", "most"), [("abmil", 3.9, 4), ("transmil", 12, 16)])
def test_only_self_attention_grows_faster_than_the_bag(bag_run, arch, least, most):
    operations = table(bag_run, arch)["aggregator_gflops"]
    assert least < operations[4096] / operations[1024] <= most
