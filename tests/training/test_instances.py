import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from napari_mshan import InputError, diagnose, load_model, open_slide, train
from napari_mshan.io.cohort import Cohort, Row
from napari_mshan.io.field_labels import read_field_labels
from napari_mshan.io.outlines import field_classes
from tests.bags import simulated_features, write_bag
from tests.making import SPLIT, rows_of, write_rows

HEADER = ("slide", "field", "label")


def classes_from(table, slide, label="tumour", classes=("normal", "tumour")):
    cohort = Cohort(table, (Row(2, "cases/one", "P1", label),), ())
    return field_classes(slide.fields, read_field_labels(table, cohort, [slide], classes)[0], False)


@given(
    labels=st.lists(st.sampled_from([0, 1, -1]), min_size=3, max_size=3),
    words=st.sampled_from([("0", "1", ""), ("Normal", "TUMOR", "n/a"), ("FALSE", "TRUE", "?")]),
    suffix=st.sampled_from(["", ".hdr"]),
    name=st.sampled_from(["cases/one", "Cases\\one\\"]),
    mark=st.sampled_from(",;\t"),
)
def test_a_table_of_fields_is_read_as_users_save_it(
    tumour, tmp_path, labels, words, suffix, name, mark
):
    slide, labels = open_slide(tumour), [1, *labels]
    rows = [
        (words[n], name, field.name + suffix) for field, n in zip(slide.fields, labels, strict=True)
    ]
    lines = [("Positive", "Slide ID", "Field"), ("1", "another", "one"), *reversed(rows)]
    (tmp_path / "f.csv").write_text("\r\n".join(map(mark.join, lines)), "utf-8-sig")
    assert classes_from(tmp_path / "f.csv", slide).tolist() == labels


@pytest.mark.parametrize(
    ("rows", "label", "message"),
    [
        ([("cases/one", "absent", 1)], "tumour", "row 2: .* no field called 'absent'"),
        ([("cases/one", "{}", "stroma")], "tumour", "none of the cohort's classes"),
        ([("cases/one", "{}", 1)], "normal", "a diseased field is on"),
        ([("cases/one", "{}", 1), ("cases/one", "{}", 0)], "tumour", "row 3: an earlier row"),
        ([("another", "{}", 1)], "tumour", "none of the cohort's slides"),
    ],
)
def test_a_table_of_fields_that_does_not_fit_is_refused(tumour, tmp_path, rows, label, message):
    slide = open_slide(tumour)
    rows = [(name, field.format(slide.fields[0].name), own) for name, field, own in rows]
    with pytest.raises(InputError, match=message):
        classes_from(write_rows(tmp_path / "f.csv", rows, HEADER), slide, label)


@pytest.fixture(scope="module")
def decoys(tmp_path_factory):
    """Bags whose tumours always come with a decoy, which only true labels tell from them."""
    folder, rows, fields = tmp_path_factory.mktemp("decoys"), [], []
    decoy = 2 * np.random.default_rng(9).normal(size=48)
    for index in range(30):
        features = simulated_features(index, tumour=[5, 6, 7] * (index % 2))
        features[20:30] += decoy * (index % 2)
        bag = write_bag(folder / f"{index}.h5", features)
        split = "train" if index < 16 else "val" if index < 22 else "test"
        rows.append((bag.name, index, ("normal", "tumour")[index % 2], split))
        for number, field in enumerate(open_slide(bag).fields if index % 2 else ()):
            fields.append((bag.name, field.name, int(5 <= number <= 7)))
    return write_rows(folder / "t.csv", rows, SPLIT), write_rows(folder / "f.csv", fields, HEADER)


def test_field_labels_give_instance_auc_and_teach_the_model_nothing(decoys, tmp_path, one_fit):
    table, fields = decoys
    run = train(table, tmp_path / "run", field_labels=fields, epochs=4, device="cpu")
    figures, tested = run.read_metrics()["instances"], range(22, 30)
    scores = np.ravel([diagnose(table.with_name(f"{n}.h5"), run).field_scores for n in tested])
    truth = [bool(n % 2) and 5 <= tile <= 7 for n in tested for tile in range(40)]
    assert (figures["fields"], figures["diseased"]) == (320, 12)
    assert figures["auc"]["value"] == pytest.approx(roc_auc_score(truth, scores))
    assert figures["auc"]["value"] < 0.95 < 0.99 < figures["upper_bound"]["value"]
    assert pd.read_csv(run.figures / "instance-auc.csv")["epoch"].tolist() == [1, 2, 3, 4]
    assert "trained on true labels" in run.report.read_text("utf-8")
    assert fields.name.encode() not in run.model.read_bytes()
    assert not run.work.exists()
    blind = train(table, tmp_path / "blind", epochs=4, device="cpu")
    assert blind.predictions.read_bytes() == run.predictions.read_bytes()
    assert load_model(blind).shape.projection.equal(load_model(run).shape.projection)
    assert blind.read_metrics()["instances"] is None


def test_folds_score_each_field_once(decoys, tmp_path, no_plots):
    table = write_rows(decoys[0].with_name("folds.csv"), [row[:3] for row in rows_of(decoys[0])])
    run = train(table, tmp_path / "run", field_labels=decoys[1], folds=2, epochs=2, device="cpu")
    figures = run.read_metrics()["instances"]
    assert (figures["fields"], figures["diseased"]) == (1200, 45)
    assert figures["auc"]["value"] < figures["upper_bound"]["value"]
    curves = pd.read_csv(run.history).dropna(subset="val_instance_auc")
    assert set(curves["fit"]) >= {"fold 1", "fold 2"}
