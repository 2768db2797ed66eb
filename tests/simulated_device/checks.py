"""The product on the simulated device. test_devices.py runs this file in a process of its own."""

import copy

import numpy as np
import pytest
import torch
from lightning_fabric import Fabric
from lightning_fabric.accelerators import CPUAccelerator
from lightning_fabric.strategies import SingleDeviceStrategy

from napari_mshan import diagnose, embeddings, open_slide, teach, train
from napari_mshan.models import devices
from napari_mshan.models.baselines.maxpool import MaxPool
from napari_mshan.models.hub import find_encoder
from napari_mshan.models.pretrained import load_encoder, pooled
from napari_mshan.progress import silent
from napari_mshan.settings.registry import PRETRAINED, architectures
from napari_mshan.training import network_fit, processes, workflow
from napari_mshan.training.cache import Cache
from napari_mshan.training.loop import Trainer
from tests.making import SPLIT, rows_of, write_rows
from tests.simulated_device.device import DEVICE, NAME, DeviceFault
from tests.training.test_resume import Interrupt, stop_at

QUICK = {"epochs": 2, "encoder": "spectral"}


class Accelerator(CPUAccelerator):
    def setup_device(self, device):
        pass


@pytest.fixture(autouse=True)
def device(monkeypatch, one_fit, no_plots):
    def launch(name):
        if name == "cpu":
            return processes.launch(name)
        return Fabric(accelerator=Accelerator(), strategy=SingleDeviceStrategy(DEVICE))

    monkeypatch.setattr(devices, "available_devices", lambda: iter((NAME, "cpu")))
    monkeypatch.setattr(workflow, "launch", launch)
    with torch.autograd.set_multithreading_enabled(False):
        yield


@pytest.fixture(scope="module")
def table(split_cohort):
    rows = rows_of(split_cohort)
    return write_rows(split_cohort.with_name("few.csv"), rows[24:30] + rows[-2:], SPLIT)


def agrees_with_the_cpu(slide, model):
    result, wanted = diagnose(slide, model), diagnose(slide, model, device="cpu")
    assert result.device == NAME
    np.testing.assert_allclose(result.logits, wanted.logits, atol=1e-3, rtol=1e-3)
    np.testing.assert_allclose(result.evidence_maps, wanted.evidence_maps, atol=1e-2, rtol=1e-2)


@pytest.mark.parametrize("model", ["mshan", "dsagl"])
def test_bundled_models(tumour, model):
    agrees_with_the_cpu(tumour, model)


@pytest.mark.parametrize(
    "options",
    [
        *({"arch": arch} for arch in architectures()),
        *({"arch": arch, "encoder": "resnet18"} for arch in ("mshan", "dsagl", "transmil")),
        {"preset": "paper", "crop": 16, "branch_width": 2},
        {"preset": "paper", "crop": 16, "arch": "dsagl", "width": 4},
    ],
    ids=str,
)
def test_every_encoder_and_aggregator(table, tmp_path, options):
    run = train(table, tmp_path, **QUICK | options)
    assert run.read_record()["devices"] == [str(DEVICE)]
    agrees_with_the_cpu(rows_of(table)[-1][0], run)


def test_a_pretrained_transformer():
    encoder, tile = (
        load_encoder(find_encoder(PRETRAINED["dinov2"], silent)),
        torch.rand(1, 3, 40, 40),
    )
    features = pooled(copy.deepcopy(encoder).to(DEVICE)(tile.to(DEVICE)))
    torch.testing.assert_close(features.cpu(), pooled(encoder(tile)), atol=1e-3, rtol=1e-3)


def test_a_run_resumes_across_devices(table, tmp_path):
    for epoch, device in enumerate((None, "cpu"), 1):
        with pytest.raises(Interrupt):
            stop = stop_at("Training", epoch)
            train(
                table,
                tmp_path,
                resume=True,
                device=device,
                progress=stop,
                epochs=3,
                encoder="spectral",
            )
    run = train(table, tmp_path, resume=True)
    assert run.read_record()["devices"] == [str(DEVICE), "cpu"]
    assert len(embeddings(run).to_frame())


def test_teaching_keeps_to_one_device(tumour):
    slide = open_slide(tumour)
    labels = np.zeros(slide.shape, int)
    labels[10:14, 10:40], labels[70:74, 10:40] = 1, 2
    assert set(np.unique(teach(slide, labels).predict(slide)[0])) >= {1, 2}


@pytest.mark.parametrize(
    ("owner", "step", "error"),
    [
        (Cache, "fill", torch.OutOfMemoryError()),
        (network_fit, "predict", RuntimeError("MPS backend out of memory")),
        (Trainer, "_rescore", torch.AcceleratorError("no kernel image is available")),
    ],
)
def test_training_ends_on_the_cpu_if_the_gpu_fails(
    table, tmp_path, monkeypatch, owner, step, error
):
    original = getattr(owner, step)

    def failing(*arguments):
        if devices._ONE_JOB.locked():
            raise error
        return original(*arguments)

    monkeypatch.setattr(owner, step, failing)
    run = train(table, tmp_path, **QUICK)
    assert run.read_record()["devices"] == [str(DEVICE), "cpu"]
    assert "Trained on the CPU" in run.report.read_text("utf-8")


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda bags: bags + torch.ones(bags.shape[-1]), "mixes devices"),
        (lambda bags: bags.double().float(), "float64"),
        (lambda bags: torch.special.log_ndtr(bags), "MPS lacks"),
    ],
)
def test_a_planted_fault_is_found(table, tmp_path, monkeypatch, fault, message):
    forward = MaxPool.forward
    monkeypatch.setattr(MaxPool, "forward", lambda own, bags, mask: forward(own, fault(bags), mask))
    with pytest.raises(DeviceFault, match=message):
        train(table, tmp_path, arch="maxpool", **QUICK)
