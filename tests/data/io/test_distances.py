import csv
import tracemalloc
from pathlib import Path

import numpy as np
import openpyxl
import pytest

from course_lib.data import read_distances
from course_lib.data.io.distances import DistancePairs

FILES = Path(__file__).parents[2] / "files/distances"
ROWS = list(csv.reader((FILES / "expected.csv").read_text("utf-8").splitlines()))
LABELS, EXPECTED = ROWS[0][1:], np.array([row[1:] for row in ROWS[1:]], float)
TRIANGLE = [[0, 3, 4], [3, 0, 5], [4, 5, 0]]


@pytest.fixture
def read_table(tmp_path):
    def write_and_read(text, **options):
        (tmp_path / "table.csv").write_text(text, "utf-8")
        return read_distances(tmp_path / "table.csv", **options)

    return write_and_read


@pytest.mark.parametrize("path", sorted(FILES.glob("same/*")), ids=lambda path: path.name)
def test_equivalent_files_give_the_same_matrix(path):
    values, labels = read_distances(path)
    assert labels == LABELS and np.array_equal(values, EXPECTED)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("asymmetric", r"row 2 \(Zürich to São Paulo\) is 109.4.*--symmetrise"),
        ("negative", r"row 3 \(NA to 007\) is negative"),
        ("similarities", r"row 2 \(Zürich to Zürich\) is 100.*--similarities"),
    ],
)
def test_errors_name_the_cell_and_the_option(name, cause):
    with pytest.raises(ValueError, match=f"{name}.csv.*{cause}"):
        read_distances(FILES / f"refused/{name}.csv")


def test_symmetrise_and_similarities_convert():
    assert read_distances(FILES / "refused/asymmetric.csv", symmetrise=True).values[
        2, 0
    ] == pytest.approx(94.4)
    np.testing.assert_allclose(
        read_distances(FILES / "refused/similarities.csv", similarities=True).values,
        EXPECTED / 2,
        atol=0.06,
    )


def test_workbook_with_title_margin_and_notes_sheet(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes on the survey"])
    sheet = workbook.create_sheet("Distances")
    for row in [
        ["Road distances"],
        [],
        ROWS[0],
        *([label, *values] for label, values in zip(LABELS, EXPECTED.tolist(), strict=True)),
    ]:
        sheet.append([None, *row])
    workbook.save(tmp_path / "table.xlsx")
    values, labels = read_distances(tmp_path / "table.xlsx")
    assert labels == LABELS and np.array_equal(values, EXPECTED)


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("0,3,4\n3,0,5\n4,5,0\n", "123"),
        ("0\n3 0\n4 5 0\n", "123"),
        ("a,b,c\n0,3,4\n3,0,5\n4,5,0\n", "abc"),
        ("a,0,3,4\nb,3,0,5\nc,4,5,0\n", "abc"),
        ("Town\tc\ta\tb\na\t4\t0\t3\nb\t5\t3\t0\nc\t0\t4\t5\n", "abc"),
        ('"a" "b" "c"\n"a" 0 3 4\n"b" 3 0 5\n"c" 4 5 0\n', "abc"),
        (",a,b\nb,3\nc,4,5\n", "abc"),
        ("a\nb,3\nc,4,5\n", "abc"),
        (",7,8,9\n7,0,3,4\n8,3,0,5\n9,4,5,0\n", "789"),
        ("Miles\n,a,b,c\na,-,3,4\nb,3,-,5\nc,4,5,-\n\nSource: a map\n", "abc"),
        ("a,b,3\nc,a,4\nb,c,5\nb,a,3\n", "abc"),
        ("km,from,to,note\n3,a,b,by road\n4,c,A,\n5,b\u00a0,c,by sea\n", "abc"),
        (",3.0,4.0\n3.0,,5.0\n4.0,5.0,\n", "123"),
        ("0,0,0\n3,0,0\n4,5,0\n", "123"),
        (",a,b,c\na,0,3,4\nb,0,0,5\nc,0,0,0\n", "abc"),
        (",b,c\na,3,4\nb,,5\n", "abc"),
        (",1,2\n2,3\n3,4,5\n", "123"),
        ("  a b\nb 3\nc 4 5\n", "abc"),
        ("0,1,2\n0,3,4\n3,0,5\n4,5,0\n", "012"),
        ('"1" "2" "3"\n"1" 0 3 4\n"2" 3 0 5\n"3" 4 5 0\n', "123"),
        ("3\na 0 3 4\nb 3 0 5\nc 4 5 0\n", "abc"),
        ("# a,b,c\n0,3,4\n3,0,5\n4,5,0\n", "abc"),
        ("# in km\n0 3 4\n3 0 5\n4 5 0\n", "123"),
        ("Roads in 2020\n\na b c\na 0 3 4\nb 3 0 5\nc 4 5 0\n", "abc"),
        ("Roads, km\n,a,b,c\na,0,3,4\nb,3,0,5\nc,4,5,0\n", "abc"),
        ("level_0,level_1,0\na,b,3\na,c,4\nb,c,5\n", "abc"),
        (",from,to,km\n0,a,b,3\n1,a,c,4\n2,b,c,5\n", "abc"),
        ("i,j,d\n1,2,3\n1,3,4\n2,3,5\n", "123"),
    ],
)
def test_other_layouts(read_table, text, labels):
    table = read_table(text)
    assert table.values.tolist() == TRIANGLE and table.labels == list(labels)


def test_unlabelled_triangle_without_diagonal(read_table):
    assert read_table("3\n5 4\n").values.tolist() == [[0, 3, 5], [3, 0, 4], [5, 4, 0]]


def test_empty_cell_is_missing_and_zero_is_a_distance(read_table):
    values = read_table(",a,b,c\na,0,0,NA\nb,0,0,5\nc,,5,0\n").values
    assert np.isnan(values[0, 2]) and values[0, 1] == 0


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (",a,b,c\na,0,3,4\nb,3,0,5\n", "not square"),
        (",a,b,c\na,0,3,4\nb,3,0,far\nc,4,5,0\n", r"row 3 \(b to c\) holds 'far'"),
        (",a,b,d\na,0,3,4\nb,3,0,5\nc,4,5,0\n", "column 'd'"),
        (",a,b,c\na,0,3,4\nb,0,5\nc,0\n", "start at the left"),
        (";a;b;c\na;0;817;1.234\nb;817;0;900\nc;1.234;900;0\n", "decimals or thousands"),
        ("a,b,3\nb,c,5\na,b,9\n", "not symmetric"),
        (",3,4\n3,,5\n4,5,\n", "labels or distances"),
        ("1\n.2 1\n.4 .5 1\n", "similarities"),
        ("K\ufffdln,Bonn,3\nBonn,Ulm,4\n", "not UTF-8"),
        ("1\n2,3\n3,5,4\n", "labels or distances"),
        ("just a line\n", "no table"),
    ],
)
def test_invalid_table_raises_with_the_cause(read_table, text, cause):
    with pytest.raises(ValueError, match=cause):
        read_table(text)


def test_decimal_resolves_thousands(read_table):
    text = ";a;b;c\na;0;817;1.234\nb;817;0;900\nc;1.234;900;0\n"
    assert read_table(text, decimal=",").values[0, 2] == 1234
    assert read_table(text, decimal=".").values[0, 2] == 1.234


def test_pair_list_allocates_no_more_than_its_matrix(read_table):
    text = "".join(f"a{index},a{index + 1},1\n" for index in range(1999))
    tracemalloc.start()
    matrix = read_table(text).values
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 1.1 * matrix.nbytes


def test_item_limit_is_checked_before_the_matrix_is_allocated(read_table, monkeypatch):
    monkeypatch.delattr(DistancePairs, "to_table")
    with pytest.raises(ValueError, match="20,002 items; the limit is 20,000"):
        read_table("".join(f"a{index},b{index},1\n" for index in range(10_001)))


@pytest.mark.parametrize(
    "text",
    [
        "c,b,a,\n4,3,0,a\n5,0,3,b\n0,5,4,c\n",
        ",a,b,c,notes\na,0,3,4,measured twice\nb,3,0,5\nc,4,5,0,estimate\n",
        "region,city,a,b,c\nnorth,a,0,3,4\nnorth,b,3,0,5\nsouth,c,4,5,0\n",
    ],
)
def test_a_matrix_may_have_its_labels_in_any_column_and_columns_of_notes(tmp_path, text):
    (path := tmp_path / "matrix.csv").write_text(text)
    table = read_distances(path)
    assert table.labels == ["a", "b", "c"]
    assert table.values.tolist() == [[0, 3, 4], [3, 0, 5], [4, 5, 0]]
