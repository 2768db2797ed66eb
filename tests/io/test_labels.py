"""Labels and patients as people type them."""

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from napari_mshan import InputError, train
from napari_mshan.io.cohort import read_cohort
from napari_mshan.io.patients import patient_key
from tests.making import invoke, rows_of, write_rows

pytestmark = pytest.mark.usefixtures("one_fit", "no_plots")


def relabelled(cohort, tmp_path, normal="normal", tumour="tumour", cells=()):
    """Twelve slides. `cells` maps (row in the file, column) to another value."""
    rows = [[s, p, tumour if label == "tumour" else normal] for s, p, label in rows_of(cohort)[:12]]
    for (line, column), value in dict(cells).items():
        rows[line - 2][column] = value
    return write_rows(tmp_path / "t.csv", rows)


@pytest.mark.parametrize(
    "labels",
    [("lymphoma", "carcinoma"), ("2", "1"), ("-1", "1"), ("stroma", "cancer"), ("other", "tumour")],
)
def test_the_normal_class_is_never_guessed(cohort, tmp_path, labels):
    table = relabelled(cohort, tmp_path, *labels)
    with pytest.raises(InputError, match=r"which of .* is the normal class"):
        train(table, tmp_path / "run")
    assert (
        f"the normal class is {labels[0]}" in invoke("cohort", table, "--normal", labels[0]).stdout
    )


def test_training_prints_the_normal_class_and_a_call_names_an_unusual_one(split_cohort, tmp_path):
    names = {"normal": "lymphoma", "tumour": "carcinoma"}
    rows = [[s, p, names[label], split] for s, p, label, split in rows_of(split_cohort)]
    table = write_rows(tmp_path / "t.csv", rows, ("slide", "patient", "label", "split"))
    done = invoke("train", table, "--out", tmp_path / "run", "--positive=carcinoma", "--epochs=8")
    assert done.stderr.index("the normal class is lymphoma") < done.stderr.index("Training")
    assert "The normal class is lymphoma." in done.stdout
    calls = invoke("diagnose", *(row[0] for row in rows[34::2]), "--model", tmp_path / "run").stdout
    assert "No carcinoma found in the 2 fields imaged: called lymphoma" in calls


@pytest.mark.parametrize(
    "text",
    [
        "n/a",
        "?",
        "N.A.",
        "-",
        "unknown",
        "#N/A",
        "TBD",
        "nan",
        "None",
        "(blank)",
        "N/A (no tissue)",
    ],
)
@pytest.mark.parametrize(("column", "name"), [(1, "patient"), (2, "label")])
def test_placeholders_are_refused_by_row(cohort, tmp_path, text, column, name):
    table = relabelled(cohort, tmp_path, cells={(3, column): text, (8, column): text})
    with pytest.raises(InputError, match=f"row 3, row 8: the {name}"):
        train(table, tmp_path / "run")


@pytest.mark.parametrize("name", ["NA", "x", "0"])
def test_na_is_a_name_until_it_holds_more_slides_than_anyone(cohort, tmp_path, name):
    def problems(*lines):
        return read_cohort(
            relabelled(cohort, tmp_path, cells={(n, 1): name for n in lines})
        ).problems

    assert not problems(2, 3)
    assert "names nobody" in problems(2, 5, 9)[0]


@pytest.mark.parametrize(
    "spelling", ["tumor", "Tumour tissue", " TUMOR.", "tumour*", "tumour cells"]
)
def test_spellings_of_one_class_are_merged(cohort, tmp_path, spelling):
    table = relabelled(cohort, tmp_path, cells={(3, 2): spelling, (5, 2): spelling})
    assert "normal: 6, tumour: 6" in invoke("cohort", table).stdout


@pytest.mark.parametrize(
    "word",
    ["tumuor", "tumours", "cancer", "1", "healthy", "nomral", "tumour?", "T", "normal breast"],
)
def test_what_may_be_one_class_is_refused_by_row(cohort, tmp_path, word):
    with pytest.raises(InputError, match="row 5: the label"):
        train(relabelled(cohort, tmp_path, cells={(5, 2): word}), tmp_path / "run")


@pytest.mark.parametrize(
    "classes",
    [
        ("other", "tumour"),
        ("benign", "malignant"),
        ("LSIL", "HSIL"),
        ("grade 1", "grade 2"),
        ("grade II", "grade III"),
        ("luminal A", "luminal B"),
        ("LUMINALA", "LUMINALB"),
        ("typical", "atypical"),
        ("hyperplasia", "hypoplasia"),
        ("ER+", "ER-"),
        ("3+4", "4+3"),
    ],
)
def test_real_classes_stay_apart(cohort, tmp_path, classes):
    cells = {(line, 2): classes[1] for line in (3, 7, 11)}
    done = invoke("cohort", relabelled(cohort, tmp_path, tumour=classes[0], cells=cells))
    assert all(f"{name}: 3" in done.stdout for name in classes), done.stderr


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("P 001", "P001", True),
        ("p-001", "P_001", True),
        ("P#001", "P\u200e001,", True),
        ("1.0", "1", True),
        ("1,234", "1234", True),
        ("'007", "007", True),
        ("007", "7", False),
        ("1-11", "11-1", False),
        ("1.1", "1.10", False),
    ],
)
def test_one_patient_in_two_spellings_cannot_cross_a_split(tmp_path, one, other, same):
    rows = [("a", one, "normal", "train"), ("b", other, "tumour", "test")]
    table = read_cohort(
        write_rows(tmp_path / "t.csv", rows, ("slide", "patient", "label", "split"))
    )
    assert ["more than one split" in problem for problem in table.problems] == [True] * same


@given(st.from_regex(r"[A-Z]{1,3}", fullmatch=True), st.integers(0, 9999), st.sampled_from(" -_./"))
def test_a_mark_after_a_prefix_changes_no_patient(prefix, number, mark):
    assert patient_key(f"{prefix.lower()}{mark}{number}") == patient_key(f"{prefix}{number}")
    assert patient_key(f"{prefix}{number + 1}") != patient_key(f"{prefix}{number}")


@pytest.mark.parametrize("header", [("patient_id", "case_id"), ("case_id", "patient_id")])
def test_the_patient_column_outranks_the_case_column(tmp_path, header):
    def table(*people):
        cells = [dict(zip(("patient_id", "case_id"), person, strict=True)) for person in people]
        rows = [(n, "normal", *map(row.get, header)) for n, row in enumerate(cells)]
        return read_cohort(write_rows(tmp_path / "t.csv", rows, ("slide", "label", *header)))

    cohort = table(("P1", "C1"), ("P1", "C2"))
    assert [row.patient for row in cohort.rows] == ["P1", "P1"]
    assert "not 'case_id'" in cohort.notes[0]
    with pytest.raises(InputError, match="row 2 and row 3 share their case_id"):
        table(("P1", "C1"), ("P2", "C1"))


def test_a_patient_number_outranks_cases_that_are_counted_for_each_patient(tmp_path):
    rows = [(n, "normal", n % 2 + 1, f"P{n // 2}") for n in range(6)]
    table = write_rows(tmp_path / "t.csv", rows, ("slide", "label", "case_id", "Patient No."))
    assert [row.patient for row in read_cohort(table).rows] == [row[3] for row in rows]


def test_benign_is_a_class_beside_a_named_normal_class(cohort, tmp_path):
    table = relabelled(cohort, tmp_path, "control", cells={(n, 2): "benign" for n in (3, 7, 11)})
    assert "may mean the same" in invoke("cohort", table).stderr
    assert "benign: 3" in invoke("cohort", table, "--normal", "control").stdout


def test_a_second_sheet_is_never_passed_over_in_silence(tmp_path):
    book, header = openpyxl.Workbook(), ["slide", "patient", "label"]
    for row in (header, ["a", 1, "normal"]):
        book.active.append(row)
    second = book.create_sheet("site B")
    second.append(["b", 2, "tumour"])
    book.save(tmp_path / "t.xlsx")
    assert "'site B' was not read" in read_cohort(tmp_path / "t.xlsx").notes[0]
    for row in (header, ["c", 3, "tumour"]):
        second.append(row)
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(InputError, match="'Sheet' and 'site B' each list slides"):
        read_cohort(tmp_path / "t.xlsx")
