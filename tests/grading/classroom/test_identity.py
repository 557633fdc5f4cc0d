"""Which stored record a later submission replaces."""

import hashlib
import shutil
import zipfile

import pytest

from course_lib.grading.classroom.identity import assign_names
from course_lib.grading.classroom.submissions import find_submissions

SET_NAME = "07_pointnet"


def add_records(source, records):
    """Store a record for each submission as grading does, and return the names."""
    with find_submissions(source, (), SET_NAME) as submissions:
        assign_names(submissions, records, SET_NAME)
        for submission in submissions:
            file = submission.files[-1]
            records[submission.name] = vars(submission) | {
                "file": file.path.name,
                "sha256": file.compute_hash(),
            }
    return [submission.name for submission in submissions]


def write_source(root, description):
    """In ``late/|a.py``, the part before the bar is the source. A plain path is its own source."""
    source, _, member = description.partition("|")
    path = root / source
    if source.endswith(".zip"):
        path.parent.mkdir(parents=True, exist_ok=True)
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr(member, description)
    else:
        (path / member).parent.mkdir(parents=True, exist_ok=True)
        (path / member).write_text(description)
    return path


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("late/{}/07_pointnet.ipynb", ["a", "b"]),
        ("late/{}|07_pointnet.ipynb", ["a", "b"]),
        ("late/{}.zip|Copy of 07_pointnet.ipynb", ["a", "b"]),
        ("{}/ps7/submission/Untitled.ipynb", ["a", "b"]),
        ("late/{}/abgabe.py", ["abgabe", "b/abgabe"]),
        ("{}.zip|arbeit/abgabe.py", ["arbeit", "b/arbeit"]),
        ("{}/late/07_pointnet (1).ipynb", ["07_pointnet (1)", "late/07_pointnet (1)"]),
        ("section_{}|alex.py", ["alex", "section_b/alex"]),
        ("section_{}|alex/07_pointnet.py", ["alex", "section_b/alex"]),
    ],
)
def test_one_student_never_replaces_another(template, expected, tmp_path):
    records, sources = {}, [write_source(tmp_path, template.format(name)) for name in "ab"]
    for _ in range(2):
        assert [add_records(source, records)[0] for source in sources] == expected
    assert list(records) == expected


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("late/a/abgabe.py", "late/a/abgabe.py|"),
        ("late/a/abgabe.py", "late|a/abgabe.py"),
        ("cs468|alex.py", "late/Alex.ipynb"),
        ("week1/alex.py", "week2/alex.py"),
        ("submissions.zip|alex.py", "submissions (1).zip|alex.py"),
        ("cs468|a/draft.py", "late/a/07_pointnet.ipynb"),
        ("late/a/07_pointnet.ipynb", "resubmitted/a/07_pointnet.ipynb"),
        ("one.zip|onea_41_901_a.py", "two.zip|onea_LATE_41_902_b.py"),
        ("one.zip|A_7_assignsubmission_file/a.py", "A_7_assignsubmission_file/b.py"),
        ("one.zip|Participant_7_assignsubmission_file/a.py", "A_7_assignsubmission_file/a.py"),
        ("one.zip|anon_Qx7Lp_901_a.py", "two.zip|onea_41_901_a.py"),
    ],
)
def test_a_resubmission_replaces(first, second, tmp_path):
    records = {}
    names = add_records(write_source(tmp_path, first), records)
    for _ in range(2):
        assert add_records(write_source(tmp_path, second), records) == names == list(records)


def test_a_resubmission_replaces_neither_of_two_namesakes(tmp_path):
    records = {}
    for description in ("section_a|alex.py", "section_b|alex.py", "late|alex.py"):
        add_records(write_source(tmp_path, description), records)
    assert list(records) == ["alex", "section_b/alex", "late/alex"]


def test_a_moved_file_keeps_its_record_and_a_copy_does_not(tmp_path):
    records = {}
    add_records(write_source(tmp_path, "a|abgabe.py"), records)
    assert add_records(shutil.move(tmp_path / "a", tmp_path / "b"), records) == ["abgabe"]
    assert add_records(shutil.copytree(tmp_path / "b", tmp_path / "c"), records) == ["c/abgabe"]


def test_a_copy_of_a_whole_class_keeps_its_records(tmp_path):
    records = {}
    write_source(tmp_path, "cs468|alex.py")
    add_records(source := write_source(tmp_path, "cs468|sam.py"), records)
    assert add_records(shutil.copytree(source, tmp_path / "archive"), records) == ["alex", "sam"]


def test_a_record_of_format_1_is_recognized_by_its_file(tmp_path):
    description = "late/a/07_pointnet.ipynb"
    record = {"name": SET_NAME, "aliases": [SET_NAME, ""], "lms_id": ""}
    sha256 = hashlib.sha256(description.encode()).hexdigest()
    records = {SET_NAME: record | {"file": "07_pointnet.ipynb", "sha256": sha256}}
    assert add_records(write_source(tmp_path, "late/b/07_pointnet.ipynb"), records) == ["b"]
    assert add_records(write_source(tmp_path, description), records) == [SET_NAME]
