import numpy as np
import pytest
from sklearn import metrics as reference

from napari_mshan.evaluation.confounds import batch_warning
from napari_mshan.evaluation.metrics import call_metrics, class_auc
from napari_mshan.evaluation.predictions import Predictions, SlidePrediction
from napari_mshan.evaluation.summary import summarise
from napari_mshan.io.cohort import Row


@pytest.mark.parametrize("classes", [2, 3])
def test_equal_to_scikit_learn(classes):
    rng = np.random.default_rng(0)
    labels = rng.integers(classes, size=80)
    counts = rng.integers(1, 4, (80, classes)) + np.eye(classes)[labels]  # few values, so many ties
    probabilities = counts / counts.sum(axis=1, keepdims=True)
    calls = probabilities.argmax(axis=1)
    patients = np.arange(80) // 2
    ours = call_metrics(labels, calls, classes, patients)
    ours["auc"] = class_auc(labels, probabilities, patients)
    scores = probabilities[:, 1] if classes == 2 else probabilities
    assert {name: estimate["value"] for name, estimate in ours.items()} == pytest.approx(
        {
            "accuracy": reference.accuracy_score(labels, calls),
            "f1": reference.f1_score(labels, calls, average="binary" if classes == 2 else "macro"),
            "sensitivity": reference.recall_score(labels > 0, calls > 0),
            "specificity": reference.recall_score(labels == 0, calls == 0),
            "auc": reference.roc_auc_score(labels, scores, multi_class="ovr"),
        }
    )


def test_no_call_is_counted_and_never_dropped(tmp_path):
    entries = [
        SlidePrediction("=a", "1", "t", "test", "t", "", "f", [0.1, 0.9]),
        SlidePrediction("b", "2", "t", "test", "", "close", "f", [0.4, 0.6]),
        SlidePrediction("c", "3", "t", "test", "", "foreign", "f", None),
        SlidePrediction("d", "4", "n", "test", "n", "", "f", [0.8, 0.2]),
    ]
    (tmp_path / "p.csv").write_bytes(Predictions(["n", "t"], entries).to_bytes())
    predictions = Predictions.read(tmp_path / "p.csv", ["n", "t"])
    assert predictions.entries == entries
    figures = summarise(predictions)
    assert (figures["refused"], figures["close"], figures["no_call"]["value"]) == (1, 1, 0.5)
    assert [
        figures[view]["accuracy"]["value"] for view in ("calls", "called_only", "likeliest")
    ] == [0.5, 1, 0.75]


@pytest.mark.parametrize(
    ("batches", "labels", "warned"),
    [
        ("xy" * 10, "ab" * 10, True),
        ("xy" * 3, "ab" * 3, True),
        ("xxyy" * 5, "ab" * 10, False),
        ("xxxyyy", "aababb", False),
    ],
)
def test_batch_warning_needs_the_label_to_follow_the_batch(batches, labels, warned):
    pairs = enumerate(zip(batches, labels, strict=True))
    rows = [Row(n, "s", str(n), label, batch=batch) for n, (batch, label) in pairs]
    assert bool(batch_warning(rows * 20)) == warned  # more slides of the same patients add nothing


def test_no_call_on_a_normal_slide_lowers_f1():
    labels, calls = np.array([0, 0, 1, 1]), np.array([0, -1, 1, 1])
    assert call_metrics(labels, calls, 2, np.arange(4))["f1"]["value"] == pytest.approx(0.8)
