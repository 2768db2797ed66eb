import numpy as np
import pytest
import torch

from napari_mshan import diagnose, train
from napari_mshan.phantom.cohort import Phantom

pytestmark = pytest.mark.skipif(
    not (torch.cuda.is_available() or torch.backends.mps.is_available()), reason="needs a GPU"
)


@pytest.mark.parametrize("model", ["mshan", "dsagl"])
def test_diagnosis_agrees_with_the_cpu(model, tmp_path):
    Phantom(1, 5, (200, 180), seed=3).write_slide(1, tmp_path)  # too large to be bundled
    on_gpu, wanted = diagnose(tmp_path, model), diagnose(tmp_path, model, device="cpu")
    assert on_gpu.probabilities == pytest.approx(wanted.probabilities, abs=0.01)
    np.testing.assert_allclose(on_gpu.attention_maps, wanted.attention_maps, atol=0.02)
    np.testing.assert_allclose(on_gpu.evidence_maps, wanted.evidence_maps, atol=0.1, rtol=0.01)


@pytest.mark.parametrize("arch", ["mshan", "dsagl"])
def test_training_learns_as_on_the_cpu(arch, split_cohort, tmp_path):
    on_gpu, wanted = (
        train(split_cohort, tmp_path / device, arch=arch, device=device).read_metrics()
        for device in ("auto", "cpu")
    )
    assert on_gpu["figures"]["auc"]["value"] >= wanted["figures"]["auc"]["value"] - 0.1
