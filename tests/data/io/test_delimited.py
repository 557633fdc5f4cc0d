import pytest
from hypothesis import given
from hypothesis import strategies as st

from course_lib.data.io.delimited import detect_delimiter, escape_formula, read_rows, write_rows


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1,5;2,5;3,5\n", ";"),
        ("1,5 2,5 3,5\n", " "),
        ("gate 1,5 2,5 3,5\n", " "),
        ("Site 7, 2020\n1,5;2;3\n4,5;5;6\n", ";"),
        ("0,0\n3,5;0,0\n4,5;5,5;0,0\n", ";"),
        ("Item 1\t2\t3\n", "\t"),
        ("1, 2, 3\n", ","),
        ("Roads, km\na\t1,5\nb\t2,5\n", "\t"),
        ("name;score\nDoe, Jane;41\nRoe, Sam;40\n", ";"),
        ("name,groups\nJane 1,A; B\nSam 2,A; C\n", ","),
        ('"a;b",1\n"c;d",2\n', ","),
    ],
)
def test_detect_delimiter(text, expected):
    assert detect_delimiter(text) == expected


@given(st.lists(st.tuples(*[st.text('a1 é,;"\n')] * 2)), st.sampled_from(",;\t"))
def test_rows_round_trip(tmp_path, pairs, delimiter):
    rows = [["name", "score"], *map(list, pairs)]
    write_rows(tmp_path / "a.csv", rows, delimiter)
    assert read_rows(tmp_path / "a.csv") == (rows, delimiter)


@pytest.mark.parametrize(
    ("content", "cause"), [(b'a,"b\nc,d\n', "quotation"), (b"\xe9,b", "UTF-8")]
)
def test_read_rows_rejects_malformed_text(tmp_path, content, cause):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(ValueError, match=cause):
        read_rows(tmp_path / "a.csv")


def test_escape_formula():
    assert list(map(escape_formula, ["=1+1", "@a", "a=1"])) == ["'=1+1", "'@a", "a=1"]
