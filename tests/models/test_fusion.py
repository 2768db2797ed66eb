import numpy as np
import pytest

from napari_mshan.models.fusion import Fusion

LABELS = np.arange(400) % 2
CANDIDATES = [["network"], ["shape"], ["network", "shape"]]


def logits(separation, seed):
    """The exact log-odds of two unit normals that lie `separation` apart."""
    values = np.random.default_rng(seed).normal(separation * (LABELS - 0.5))
    return np.stack([0 * values, (separation or 1) * values], axis=1)


@pytest.mark.parametrize(
    ("spectra", "shape", "weights"),
    [
        (2, 0, {"network": 1}),
        (0, 2, {"shape": 1}),
        (1.5, 1.5, {"network": 0.5, "shape": 0.5}),
    ],
)
def test_only_branches_that_tell_something_are_kept(spectra, shape, weights):
    cohorts = ({"network": logits(spectra, n), "shape": logits(shape, 20 + n)} for n in range(20))
    fitted = [Fusion.fit(held_out, LABELS, CANDIDATES).weights for held_out in cohorts]
    assert fitted.count(pytest.approx(weights, abs=0.12)) >= 18


@pytest.mark.parametrize(
    ("spectra", "shape", "share"), [(3, 1, 0.25), (-1, -3, 0.75), (3, -1, 0), (-1, 3, 1)]
)
def test_a_share_is_a_branch_s_part_of_the_support(spectra, shape, share):
    fusion = Fusion(weights={"network": 0.5, "shape": 0.5})
    slide = {"network": np.array([0, spectra]), "shape": np.array([0, shape])}
    shares = fusion.shares(slide, 1, (spectra + shape) / 2)
    assert shares == pytest.approx({"spectra": 1 - share, "shape": share})
