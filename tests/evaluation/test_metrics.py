import numpy as np
import pytest
from sklearn import metrics as reference

from napari_mshan.evaluation.confounds import batch_warning
from napari_mshan.evaluation.metrics import call_metrics, class_auc, resample_weights
from napari_mshan.evaluation.predictions import Entry, Predictions
from napari_mshan.evaluation.summary import summarise


@pytest.mark.parametrize("classes", [2, 3])
def test_equal_to_scikit_learn_in_every_resample(classes):
    rng = np.random.default_rng(0)
    labels = rng.integers(classes, size=80)
    counts = rng.integers(1, 4, (80, classes)) + np.eye(classes)[labels]  # few values, so many ties
    chances = counts / counts.sum(axis=1, keepdims=True)
    calls = chances.argmax(axis=1)
    weights = resample_weights([f"p{i // 2}" for i in range(80)])[:5]
    ours = call_metrics(labels, calls, classes, weights) | {
        "auc": class_auc(labels, chances, weights)
    }
    for index, own in enumerate(weights):
        weighted = {"sample_weight": own}
        scores = chances[:, 1] if classes == 2 else chances
        assert {name: values[index] for name, values in ours.items()} == pytest.approx(
            {
                "accuracy": reference.accuracy_score(labels, calls, **weighted),
                "f1": reference.f1_score(
                    labels, calls, average="binary" if classes == 2 else "macro", **weighted
                ),
                "sensitivity": reference.recall_score(labels > 0, calls > 0, **weighted),
                "specificity": reference.recall_score(labels == 0, calls == 0, **weighted),
                "auc": reference.roc_auc_score(labels, scores, multi_class="ovr", **weighted),
            }
        )


def test_patients_are_resampled_whole():
    weights = resample_weights(["a", "b", "a", "c"])
    assert weights.shape == (2000, 4)
    assert (weights[:, 0] == weights[:, 2]).all()
    assert (weights[:, [0, 1, 3]].sum(axis=1) == 3).all()


def test_no_call_is_counted_and_never_dropped(tmp_path):
    entries = [
        Entry("=a", "1", "t", "test", "t", "", "f", [0.1, 0.9]),
        Entry("b", "2", "t", "test", "", "close", "f", [0.4, 0.6]),
        Entry("c", "3", "t", "test", "", "foreign", "f", None),
        Entry("d", "4", "n", "test", "n", "", "f", [0.8, 0.2]),
    ]
    Predictions(["n", "t"], entries).write(tmp_path / "p.csv")
    predictions = Predictions.read(tmp_path / "p.csv", ["n", "t"])
    assert predictions.entries == entries
    figures = summarise(predictions)
    assert (figures["refused"], figures["close"], figures["no_call"]["value"]) == (1, 1, 0.5)
    assert [
        figures[view]["accuracy"]["value"] for view in ("calls", "called_only", "likeliest")
    ] == [0.5, 1, 0.75]


def test_batch_warning_needs_the_label_to_follow_the_batch():
    labels = ["a", "b"] * 10
    assert "batch" in batch_warning(labels, labels)[0]
    assert not batch_warning(["x"] * 10 + ["y"] * 10, labels)
