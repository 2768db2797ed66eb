"""The real ResNet-18, on simulated cubes in which only the shape of the nuclei tells the class."""

import json
import shutil

import numpy as np
import pytest
import torch
from huggingface_hub import constants
from safetensors.torch import load_file, save_file
from scipy.ndimage import gaussian_filter

from napari_mshan import InputError, diagnose, load_model, open_slide, train
from napari_mshan.io.tables import read_table
from napari_mshan.messages import SHAPE_CALL
from napari_mshan.models.hub import find_encoder
from napari_mshan.models.pretrained import PretrainedEncoder, load_encoder, pooled
from napari_mshan.progress import silent
from tests.making import SPLIT, invoke, mshan, rows_of, write_cube, write_rows

NM = np.arange(420, 740, 20)
RESNET = "microsoft/resnet-18"


def write_field(stem, seed, spindles):
    """64×128 pixels. `spindles` are the columns in which nuclei are long and not round."""
    rng = np.random.default_rng(seed)
    round_, long = (gaussian_filter(rng.normal(size=(64, 128)), s) for s in (2, (0.8, 5)))
    nuclei = round_ > np.quantile(round_, 0.7)
    nuclei[:, spindles] = (long > np.quantile(long, 0.7))[:, spindles]
    stain = np.exp(-(((NM - 560) / 90) ** 2))[:, None, None]
    values = np.exp(-stain * (0.2 + nuclei)) + rng.normal(0, 0.01, (len(NM), 64, 128))
    return write_cube(stem, values.astype("f4"), NM)


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    folder, splits = tmp_path_factory.mktemp("shapes"), ["train"] * 18 + ["val"] * 4 + ["test"] * 8
    rows = [
        (write_field(folder / f"{n}", n, np.s_[: 128 * (n % 2)]).name, n, n % 2, split)
        for n, split in enumerate(splits)
    ]
    return write_rows(folder / "cohort.csv", rows, SPLIT)


@pytest.fixture(scope="module")
def shape_run(table):
    return train(table, table.with_name("run"), encoder="resnet18", device="cpu")


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(find_encoder(RESNET, silent).folder, tmp_path / "lab-encoder")


@pytest.fixture
def encoded(monkeypatch):
    """The number of tiles in each call of a pretrained encoder."""
    counts, forward = [], PretrainedEncoder.forward
    load_encoder(find_encoder(RESNET, silent))
    monkeypatch.setattr(
        PretrainedEncoder, "forward", lambda self, x: counts.append(len(x)) or forward(self, x)
    )
    return counts


def test_shape_is_learnt_drawn_and_credited(shape_run, tmp_path):
    metrics, model = shape_run.read_metrics(), load_model(shape_run)
    branches = {branch["name"]: branch["auc"]["value"] for branch in metrics["branches"]}
    assert metrics["figures"]["auc"]["value"] == branches["shape"] == 1
    assert "Shape alone" in shape_run.report.read_text()
    assert model.card.pretrained.identifier == RESNET and shape_run.model.stat().st_size < 5e6
    result = diagnose(write_field(tmp_path / "whole", 100, np.s_[:]), model)
    assert result.call == "1" and result.shares == {"spectra": 0, "shape": 1}
    assert SHAPE_CALL in result.notes
    assert not result.band_attention[NM > 660].any()
    (evidence,) = diagnose(write_field(tmp_path / "half", 101, np.s_[64:]), model).evidence_maps
    assert evidence[:, 80:].min() > evidence[:, :48].max()
    printed = invoke("diagnose", tmp_path / "whole.hdr", "--model", shape_run.folder).stdout
    assert "Rests on: shape 100%, spectra 0%" in printed


def test_training_scores_a_slide_as_diagnosis_does(shape_run, table, tmp_path):
    run = train(table, tmp_path, encoder="resnet18", folds=2)
    for row in [row for row in read_table(run.predictions) if row["split"] != "test"][:3]:
        result = diagnose(table.with_name(row["slide"]), run.fold_model(row["split"]))
        assert result.probabilities["1"] == pytest.approx(float(row["p(1)"]), abs=2e-3)


def test_test_labels_shape_nothing(table, tmp_path, no_range):
    rows = [[*row[:2], int(row[2]) ^ (row[3] == "test"), row[3]] for row in rows_of(table)]
    tables = table, write_rows(tmp_path / "flipped.csv", rows, SPLIT)
    cards = [load_model(train(t, tmp_path / t.stem, epochs=2, device="cpu")).card for t in tables]
    assert cards[0].fusion == cards[1].fusion and cards[0].calibrator == cards[1].calibrator


def test_an_encoder_that_adds_nothing_is_dropped(run, encoded, split_cohort):
    branches = {branch["name"]: branch["auc"] for branch in run.read_metrics()["branches"]}
    assert branches["spectra"]["low"] > 0.5 > branches["shape"]["low"] and "both" in branches
    result = diagnose(rows_of(split_cohort)[-1][0], run)
    assert result.model.card.pretrained is None and not encoded
    assert result.shares == {"spectra": 1, "shape": 0}


def test_features_are_computed_once_for_each_data(table, tmp_path, encoded, monkeypatch, no_range):
    monkeypatch.setenv("MSHAN_CACHE", str(tmp_path / "cache"))
    copy = shutil.copytree(table.parent, tmp_path / "copy", ignore=shutil.ignore_patterns("run"))
    rows = [row[:3] for row in rows_of(copy / "cohort.csv")[:12]]

    def training_tiles(name, **options):
        before = []

        def progress(stage, *_):
            before.append(sum(encoded)) if stage == "Training" else None

        encoded.clear()
        arguments = write_rows(tmp_path / "t.csv", rows), tmp_path / name
        train(*arguments, encoder="resnet18", folds=2, epochs=1, progress=progress, **options)
        return before[-1]

    views = 4
    assert training_tiles("first") == 12 * views
    assert training_tiles("again", arch="abmil", seed=1) == 0
    write_field(copy / "3", 333, np.s_[:])
    damaged = min((tmp_path / "cache/features").glob("*.npy"), key=lambda f: f.stat().st_mtime)
    damaged.write_bytes(damaged.read_bytes()[:200] + bytes(8) + damaged.read_bytes()[208:])
    assert training_tiles("changed") in (views, views + 1)
    assert training_tiles("other bands", max_wavelength=640) == 12 * views


def test_a_changed_or_missing_encoder_is_refused(table, folder, tmp_path, monkeypatch, no_range):
    monkeypatch.setenv("MSHAN_CACHE", str(tmp_path / "cache"))
    run, slide = train(table, tmp_path / "run", encoder=folder, epochs=1), table.with_name("29.hdr")
    before = diagnose(slide, run).probabilities
    weights = load_file(folder / "model.safetensors")
    save_file({key: 2 * value for key, value in weights.items()}, folder / "doubled")
    (folder / "doubled").replace(folder / "model.safetensors")
    with pytest.raises(InputError, match="not the encoder that the model was trained with"):
        diagnose(slide, run)
    shutil.rmtree(folder)
    with pytest.raises(InputError, match=r"put a copy in .*encoders.lab-encoder"):
        diagnose(slide, run)
    shutil.copytree(find_encoder(RESNET, silent).folder, tmp_path / "cache/encoders/lab-encoder")
    assert diagnose(slide, run).probabilities == before


def test_a_pickle_and_missing_weights_are_refused(table, folder, tmp_path):
    weights = load_file(folder / "model.safetensors")
    save_file(dict(list(weights.items())[:20]), folder / "part")
    (folder / "part").replace(folder / "model.safetensors")
    with pytest.raises(InputError, match="its weights lack"):
        train(table, tmp_path / "run", encoder=folder)
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(InputError, match="Pickled weights are never loaded"):
        train(table, tmp_path / "run", encoder=folder)
    assert not (tmp_path / "run").exists()


def test_offline_training_says_what_to_fetch(table, tumour, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    done = mshan("train", table, "--out", tmp_path / "run")
    message = " ".join(done.stderr.split())
    assert done.returncode == 1 and not (tmp_path / "run").exists()
    assert f"huggingface.co/{RESNET}" in message and "--encoder spectral" in message
    assert json.loads(mshan("diagnose", tumour, "--json").stdout)["call"] == "tumour"


def test_a_model_fetches_its_encoder_on_another_machine(shape_run, table, tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    for downloads in (True, False):
        stages = []
        progress = lambda stage, *_, seen=stages: seen.append(stage)  # noqa: E731
        assert diagnose(table.with_name("29.hdr"), shape_run, progress=progress).call == "1"
        assert (f"Downloading {RESNET} (MB)" in stages) == downloads


@pytest.mark.parametrize("name", [RESNET, "facebook/dinov2-small"])
def test_features_are_those_of_the_model_s_own_normalisation(name):
    from transformers import AutoModel

    files, tiles = find_encoder(name, silent), torch.rand(2, 3, 224, 224)
    stated = json.loads((files.folder / "preprocessor_config.json").read_text())
    mean, deviation = (torch.tensor(stated[k])[:, None, None] for k in ("image_mean", "image_std"))
    expected = AutoModel.from_pretrained(files.folder)((tiles - mean) / deviation).pooler_output
    features, width = pooled(load_encoder(files)(tiles)), expected.shape[1]
    ours = features[:, -width:] if name == RESNET else features[:, :width]
    torch.testing.assert_close(ours, expected.flatten(1), atol=1e-3, rtol=1e-3)


def test_other_tissue_in_the_same_stain_gets_no_call(shape_run, tmp_path):
    field = open_slide(write_field(tmp_path / "known", 102, np.s_[:0])).fields[0]
    ranked = np.argsort(field.data[7], axis=None)  # the same pixels, laid out as a chessboard
    board = (np.indices((64, 128)) // 8).sum(axis=0) % 2 + np.linspace(0, 0.1, 128)
    values = field.data.reshape(len(NM), -1)[:, ranked[board.argsort(axis=None).argsort()]]
    result = diagnose(write_cube(tmp_path / "other", values.reshape(field.shape), NM), shape_run)
    assert result.probabilities is None and diagnose(field.path, shape_run).call == "0"


def test_training_leaves_out_what_cannot_be_assessed(table, tmp_path, one_fit):
    rows = rows_of(table)
    values = np.array(open_slide(rows[0][0]).fields[0].data)
    shutil.copytree(
        table.parent, tmp_path / "slide", ignore=lambda _, names: set(names) - {"0.hdr", "0.raw"}
    )
    write_cube(tmp_path / "slide/inked", values[:, ::-1] * 0.01, NM)
    rows[0][0] = tmp_path / "slide"
    inked = write_rows(tmp_path / "t.csv", rows, SPLIT)
    clean, spoilt = (
        load_model(train(t, tmp_path / t.stem, encoder="resnet18", epochs=1, drift=0))
        for t in (table, inked)
    )
    np.testing.assert_allclose(spoilt.feature_domain.centre, clean.feature_domain.centre, atol=1e-4)
