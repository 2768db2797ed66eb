import csv
import io

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from napari_mshan import InputError
from napari_mshan.io.cohort import read_cohort
from napari_mshan.io.discovery import draft_cohort
from napari_mshan.io.labels import order_classes
from napari_mshan.io.patients import patient_key
from napari_mshan.io.tables import read_table, write_table
from tests.making import rewrite

ROWS = [("a/1", "007", "tumour"), ("lame-é", "7", "normal"), ("c", "NA", "normal")]


def cells(path):
    return [(row.slide, row.patient, row.label) for row in read_cohort(path).rows]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("mark", ",;\t")
def test_tables_as_excel_saves_them(tmp_path, encoding, mark):
    lines = [
        ["Cohort 2026"],
        [],
        [" Slide_ID", "case_id ", "LABEL", "note"],
        *([f" {c} " for c in r] for r in ROWS),
        [""] * 4,
    ]
    (tmp_path / "t.csv").write_bytes("\r\n".join(map(mark.join, lines)).encode(encoding))
    assert cells(tmp_path / "t.csv") == ROWS


def test_workbook_keeps_identifiers_as_shown(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["notes"])
    sheet = book.create_sheet()
    for row in (["slide", "patient", "label"], ["a", 7, 1.0], ["b", 7, 0]):
        sheet.append(row)
    sheet["B2"].number_format = "000"
    book.save(tmp_path / "t.xlsx")
    assert cells(tmp_path / "t.xlsx") == [("a", "007", "1"), ("b", "7", "0")]


def test_labels_in_any_case_and_windows_paths(tmp_path):
    (tmp_path / "t.csv").write_text("slide,patient,label\nx\\a,1,Tumour\nb,2,tumour\nc,3,tumour.\n")
    cohort = read_cohort(tmp_path / "t.csv")
    assert {row.label for row in cohort.rows} == {"tumour"}
    assert cohort.locate(cohort.rows[0].slide) == tmp_path / "x" / "a"


def test_missing_column_is_named(tmp_path):
    (tmp_path / "t.csv").write_text("slide,label\na,1\n")
    with pytest.raises(InputError, match="missing: patient"):
        read_cohort(tmp_path / "t.csv")


@pytest.mark.parametrize(
    ("labels", "named", "first"),
    [
        (["Tumor", "paracancerous"], {}, "paracancerous"),
        (["1", "0"], {}, "0"),
        (["cancer", "stroma"], {"positive": "cancer"}, "stroma"),
        (["tumour", "non-tumour"], {}, "non-tumour"),
        (["A", "B"], {"positive": "a"}, "B"),
        (["benign", "malignant", "normal"], {}, "normal"),
        (["x", "y", "z"], {"normal": "y"}, "y"),
    ],
)
def test_normal_class_comes_first(labels, named, first):
    assert order_classes(labels, named.get("positive"), named.get("normal"))[0] == first


@pytest.mark.parametrize(
    "labels", [["A", "B"], ["tumour", "cancer"], ["tumour"], ["x", "y", "tumour"]]
)
def test_unclear_classes_are_not_guessed(labels):
    with pytest.raises(InputError):
        order_classes(labels, None, None)


def test_draft_takes_labels_from_folders_and_never_overwrites(tmp_path, normal, tumour):
    rewrite(normal, tmp_path / "normal/s1")
    rewrite(tumour, tmp_path / "Tumour/s2")
    table, discovery = draft_cohort(tmp_path)
    assert (discovery.notes, cells(table)) == (
        [],
        [("normal/s1", "", "normal"), ("Tumour/s2", "", "Tumour")],
    )
    with pytest.raises(InputError, match="exists already"):
        draft_cohort(tmp_path)


@given(st.text("=+-@' a1,\"\n;é", max_size=6))
def test_text_never_becomes_a_formula_and_reads_back(tmp_path, text):
    write_table(tmp_path / "t.csv", ["a", "b"], [[text, "x"]])
    stored = list(csv.reader(io.StringIO((tmp_path / "t.csv").read_text("utf-8-sig"))))[1][0]
    assert not stored.lstrip().startswith(tuple("=+-@"))
    assert read_table(tmp_path / "t.csv")[0]["a"] == text


NAME = st.text('abc019 ,;"é乳', min_size=1, max_size=6).map(str.strip).filter(bool)


@given(
    st.lists(
        st.tuples(NAME, NAME, st.sampled_from(["0", "1"])),
        min_size=1,
        max_size=5,
        unique_by=lambda row: patient_key(row[1]),  # two spellings of one patient become one
    ),
    st.sampled_from(",;\t"),
)
def test_any_names_survive(tmp_path, rows, mark):
    with (tmp_path / "t.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=mark).writerows([("slide", "patient", "label"), *rows])
    assert cells(tmp_path / "t.csv") == rows


@given(st.binary(max_size=60), st.sampled_from([".csv", ".xlsx"]), st.booleans())
def test_any_bytes_give_rows_or_an_input_error(tmp_path, noise, suffix, headed):
    path = (tmp_path / "t").with_suffix(suffix)
    path.write_bytes(b"slide,patient,label\n" * headed + noise)
    try:
        assert read_cohort(path).rows
    except InputError as error:
        assert path.name in str(error)
