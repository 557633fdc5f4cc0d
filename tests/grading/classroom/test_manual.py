import pytest

from course_lib.grading.classroom.manual import ManualEntry, ManualScores


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("name,question 1\na,3", "from 0 to 2"),
        ("name,question 1\na,good", "Row 2"),
        ("name,question 1\na,nan", "Row 2"),
        ("name,question 1\nz,1", "no submission"),
        ("name,question 1\na,1\nA,2", "twice"),
        ("name,Q1,question 1\na,1,", "two columns"),
        ("name,comment\na,Good, but slow", "longer"),
        ('name,comment\na,"Good\nb,', "quotation"),
    ],
)
def test_an_invalid_entry_is_rejected(text, cause, tmp_path):
    (path := tmp_path / "manual.csv").write_text(text)
    with pytest.raises(ValueError, match=cause):
        ManualScores(path, {"question 1": 2}).read_entries(["a", "b"])


def test_a_complete_file_is_not_rewritten(tmp_path):
    text = 'Comment\tName\tadjustment\n"a, b"\t=x\t1\n'
    (path := tmp_path / "manual.csv").write_text(text)
    ManualScores(path, {}).extend(["=x"])
    assert path.read_text() == text
    entries = ManualScores(path, {}).read_entries(["=x"])
    assert entries == {"=x": ManualEntry({"adjustment": 1}, "a, b")}


def test_extending_keeps_every_cell(tmp_path):
    (path := tmp_path / "manual.csv").write_text('Week 5\n\nName;Q1;mine\na;1,5;"x\ny"\nb\n')
    manual = ManualScores(path, {"question 1": 2})
    manual.extend(["a", "b", "=c"])
    assert path.read_text("utf-8-sig") == (
        'Week 5\n\nName;Q1;mine;adjustment;comment\na;1,5;"x\ny";;\nb;;;;\n\'=c;;;;\n'
    )
    assert manual.get_ignored_headings() == ["mine"]
    assert manual.read_entries(["a"])["a"].scores == {"question 1": 1.5}
