import threading
from contextlib import nullcontext

import numpy as np
import pytest
import torch

from napari_mshan import diagnose, train
from napari_mshan.io.tables import read_table
from napari_mshan.models import chunks, devices
from napari_mshan.models.aggregator import Aggregator
from napari_mshan.models.devices import Budget, within_memory
from napari_mshan.models.workers import in_parallel
from napari_mshan.phantom.cohort import Phantom

pytestmark = pytest.mark.usefixtures("one_fit")

CPU = torch.device("cpu")


def test_answers_keep_their_order_and_work_stops_with_the_caller():
    begun, before = [], torch.get_num_threads()
    answers = in_parallel(lambda n: begun.append(n) or n * n, range(1000), 3, CPU)
    assert [next(answers) for _ in range(5)] == [0, 1, 4, 9, 16]
    answers.close()
    assert len(begun) <= 5 + 2 * 3
    later = []
    thread = threading.Thread(target=lambda: later.append(torch.get_num_threads()))
    thread.start()
    thread.join()
    assert [*later, torch.get_num_threads()] == [before, before]


def test_the_answer_does_not_depend_on_how_the_work_is_cut(tumour, bundled, monkeypatch):
    together = diagnose(tumour, bundled, device="cpu")
    monkeypatch.setattr(Budget, "of", lambda device: Budget(device, 3, 1, 20_000))
    apart = diagnose(tumour, bundled, device="cpu")
    np.testing.assert_allclose(apart.field_scores, together.field_scores, atol=1e-3)
    np.testing.assert_allclose(apart.evidence_maps, together.evidence_maps, atol=1e-2)


def test_a_full_gpu_gets_smaller_batches_and_then_the_cpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (8 * 2**30, 8 * 2**30))
    monkeypatch.setattr(
        torch.cuda, "device", lambda device: current.append(device) or nullcontext()
    )
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    tried, current = [], []

    def job(budget):
        tried.append(budget)
        if budget.device.type == "cuda":
            raise torch.OutOfMemoryError
        return "done"

    assert within_memory(job, torch.device("cuda")) == "done"
    assert [budget.device.type for budget in tried] == ["cuda", "cuda", "cpu"]
    assert current == [torch.device("cuda")] * 2
    assert not torch.backends.cudnn.allow_tf32
    assert tried[1].pixels < tried[0].pixels
    assert tried[0].workers * tried[0].pixels * devices.BYTES_A_PIXEL <= 2 * 2**30


@pytest.mark.parametrize("fitting", [0, 3])
def test_training_recovers_from_a_full_gpu_with_the_same_steps(
    split_cohort, tmp_path, monkeypatch, fitting
):
    def losses(name):
        run = train(
            split_cohort, tmp_path / name, epochs=2, encoder="spectral", prototypes=0, device="cpu"
        )
        return [float(row["val_loss"]) for row in read_table(run.history)]

    def cramped(aggregator, network, batch, loss=Aggregator.bag_loss):
        if len(batch.labels) > fitting:
            raise torch.OutOfMemoryError
        return loss(aggregator, network, batch)

    roomy = fitting and losses("roomy")
    monkeypatch.setattr(Aggregator, "bag_loss", cramped)
    if fitting:
        assert losses("cramped") == pytest.approx(roomy, abs=2e-3)
    else:
        with pytest.raises(torch.OutOfMemoryError):
            losses("cramped")


def test_row_blocks_of_a_tall_field_join_into_its_whole_map(bundled, tmp_path, monkeypatch):
    Phantom(1, 1, (830, 48), seed=2).write_slide(1, tmp_path)
    whole = diagnose(tmp_path, bundled, device="cpu")
    monkeypatch.setattr(chunks, "BLOCK_PIXELS", 1)
    assert len(chunks.row_blocks(415, 24)) == 4
    cut = diagnose(tmp_path, bundled, device="cpu")
    np.testing.assert_allclose(cut.evidence_maps, whole.evidence_maps, atol=0.05)
    np.testing.assert_allclose(cut.field_scores, whole.field_scores, atol=0.2)
