"""Filling gradebooks, from the file names of a download."""

import csv
import zipfile
from pathlib import Path

import pytest

from course_lib.grading.classroom.roster import Roster
from course_lib.grading.classroom.submissions import find_submissions

GRADEBOOKS = Path(__file__).parents[2] / "files/submissions/gradebooks"
CANVAS = "Student,ID,Section,PS7 (5)\n,,,Manual Posting\n    Points Possible,,,20.00\n"
WORKSHEET = "Identifier,Full name,Grade,Maximum Grade\n"
TEAM_WORKSHEET = "Identifier,Full name,Group,Grade,Maximum Grade\n"


def fill_roster(roster, source):
    """Give the submissions 20, 10, 5 and so on out of 20; a file named Untitled is empty."""
    with find_submissions(source, (), "07_pointnet") as submissions:
        records = [
            vars(s) | {"tasks": {"t": {"outcome": outcome}}, "written": {}}
            for s in submissions
            for outcome in ["blank" if "Untitled" in s.aliases else "passed"]
        ]
    totals = {record["name"]: 20 / 2**index for index, record in enumerate(records)}
    return " ".join(roster.fill(records, totals, 14, 20))


@pytest.fixture
def fill(tmp_path):
    def fill_text(text, paths, column=None):
        (tmp_path / "export.csv").write_text(text, "utf-8-sig")
        with zipfile.ZipFile(tmp_path / "download.zip", "w") as archive:
            for path in paths:
                archive.writestr(path.replace("@", "_assignsubmission_file/"), "")
        roster = Roster(tmp_path / "export.csv", "07", column)
        notes = fill_roster(roster, tmp_path / "download.zip")
        roster.sheet.write(tmp_path / "filled.csv")
        return (tmp_path / "filled.csv").read_text("utf-8-sig"), notes

    return fill_text


@pytest.mark.parametrize(
    ("name", "column", "expected"),
    [
        ("moodle_teams", "Grade", ["50", "100", "50"]),  # Team Blue sorts first
        ("moodle_blind", "Grade", ["100", "50"]),
        ("canvas_split_names", "Problem set 1 (901)", ["100.00", "100", "50"]),
        ("canvas_short_ids", "Problem set 1 (901)", ["Manual Posting", "100.00", "100", "50", ""]),
    ],
)
def test_reported_gradebooks(name, column, expected, tmp_path):
    roster = Roster(GRADEBOOKS / f"{name}.csv", "01")
    notes = fill_roster(roster, GRADEBOOKS / f"{name}.zip")
    roster.sheet.write(tmp_path / "filled.csv")
    with (tmp_path / "filled.csv").open(encoding="utf-8-sig") as file:
        assert [row[column] for row in csv.DictReader(file)] == expected
    assert "ERROR" not in notes and "Points Possible" not in notes


def test_canvas_anonymous_download():
    with find_submissions(GRADEBOOKS / "canvas_anonymous.zip") as submissions:
        assert [(len(s.files), s.late) for s in submissions] == [(1, True), (2, False)]
    roster = Roster(GRADEBOOKS / "canvas_short_ids.csv", "01")
    notes = fill_roster(roster, GRADEBOOKS / "canvas_anonymous.zip")
    assert "Filled 0 rows" in notes and notes.count("anonymous id") == 2


# The gradebook with {} for each cell of the column; the files; the cells before; and after.
FILLED = {
    "canvas, with namesakes, excused and unassigned students": (
        'Student,ID,Problem set 17 (4),Problem Set 7 (5),Current Score\n,,,Manual Posting,\n'
        '    Points Possible,,15.00,20.00,(read only)\n"One, A",2,3.50,{},80\n"One, A",1,,{},\n'
        '"Two, B",3,,{},\n"Two, C",4,,{},\n',
        ["onea_1_901_a.py", "onea_2_902_a.py", "twob_3_903_a.py", "twoc_4_904_a.py"],
        ["", "", "EX", "N/A"],
        ["10", "20", "EX", "N/A"],
    ),
    "canvas, a group": (
        CANVAS + '"One, A",1,x,{}\n"Two, B",2,x,{}\n', ["red_2_901_a.py"], ["", ""], ["", "20"]
    ),
    "canvas, with semicolons and an empty file": (
        "Student;ID;PS7\nPoints Possible;;2,50\nOne, A;1.0;{}\nStudent, Test;2;\n",
        ["onea_1_901_a.py", "a one/Untitled.py", "a one/b.txt"], [""], ["1,25"],
    ),
    "canvas, out of the coding points": (
        "Student,ID,PS7\nPoints Possible,,14\nOne,1,{}\n", ["one_1_901_a.py"], [""], ["20"]
    ),
    "moodle, namesakes": (
        WORKSHEET + "Participant 7,A One,{},100.00\nParticipant 8,A One,{},100.00\n",
        ["A One_8@a.py"], ["", "3"], ["", "100"],
    ),
    "moodle, blind teams with punctuation, and the default group": (
        "Identifier,Group,Grade,Maximum Grade\nParticipant 1,R&D_1: a/b,{},20\n"
        "Participant 2,Team 1-1,{},20\nParticipant 3,Team 11,{},20\n"
        "Participant 4,Default group,{},20\n",
        ["Default group@a.py", "Ramp;D 1 ab_3@a.py", "Team 11_2@a.py"],
        ["", "", "", ""], ["10", "", "5", "20"],
    ),
    "moodle, a team's files repeated for each member": (
        TEAM_WORKSHEET + "Participant 1,A One,Red,{},20\nParticipant 2,B Two,Red,{},20\n",
        ["Red-A One_1@a.py", "Red-Participant_2@a.py"], ["", ""], ["20", "10"],
    ),
    "moodle's gradebook, saved by Excel": (
        "Autumn term\n\nFIRST NAME;Last name;Email address;Assignment: PS07 (Real)\n"
        "A;Oné;a1@example.org;{}\nB;Two;b2@example.org;{}\n",
        ["B2.py", "One A_7@a.py"], ["-", "-"], ["10", "20"],
    ),
}  # fmt: skip


@pytest.mark.parametrize("case", FILLED)
def test_only_the_selected_column_changes(case, fill):
    text, paths, before, after = FILLED[case]
    assert fill(text.format(*before), paths)[0] == text.format(*after)


@pytest.mark.parametrize(
    ("text", "paths", "cause"),
    [
        ("Name,Set 7\nA One,\n", ["stranger.py"], "stranger matches no row"),
        ("Name,Set 7\nA One,\nA One,\n", ["a_one.py"], "several rows"),
        ("Name,Set 7\nA One,\n", ["A One_1@a.py", "A One_2@a.py"], "match row 2"),
        ("Name,ID,Set 7\nA One,2,\nA One,3,\n", ["A One_2@a.py"], "several rows"),
        (CANVAS + '"One, A",1,x,\n"Two, B",2,x,\n', ["onea_2_901_a.py"], "no single row"),
        (CANVAS + '"One, A",1,x,\n', ["onea_2_901_a.py"], "no single row"),
        (WORKSHEET + "Participant 1,B,,20\nParticipant 2,A,,20\n", ["A_1@a.py"], "no single row"),
        (WORKSHEET + "Participant 1,A,,20\n", ["Red_1@a.py"], "Group column"),
        ("Identifier,Grade\nParticipant 1,\n", ["Red_1@a.py"], "Group column"),
        (TEAM_WORKSHEET + "Participant 1,A,Blue,,20\n", ["Red_1@a.py"], "no single row"),
        ("Name,Group,Set 7\nA,R_1,\nB,R 1,\n", ["R 1_5@a.py"], "several groups"),
    ],
)
def test_a_doubtful_match_leaves_the_row_empty(text, paths, cause, fill):
    filled, notes = fill(text, paths)
    assert filled == text and "ERROR. NOT in the gradebook" in notes and cause in notes


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Name,Set 7,Set 7 resit\nA One,,\n", "--column"),
        ("Name,Reading assignment 7\nA One,3\n", "--column"),
        ("Name,Grade\nA One,11\n", "--column"),
        ("Identifier,Grade,Scale\nParticipant 1,,Pass\n", "scale"),
        ("Student,ID,Set 7\nOne, A,1,3\n", "Row 2"),
        (WORKSHEET + "Participant 1,A,,1 000\n", "'1 000'"),
        (WORKSHEET + 'Participant 1,A,,"1,000"\n', "'1,000'"),
        ("Teilnehmer,Note\nA,\n", "no column headed"),
    ],
)
def test_an_unusable_gradebook_is_rejected(text, cause, fill):
    with pytest.raises(ValueError, match=cause):
        fill(text, [])


def test_an_explicit_column_is_overwritten(fill):
    filled, notes = fill("Name,Set 7,Set 7 resit\nA,3,\n", ["a.py"], "set 7")
    assert filled == "Name,Set 7,Set 7 resit\nA,20,\n" and "1 of them had a score" in notes


def test_a_new_column_keeps_canvas_rows_of_equal_length(fill):
    text = "Student,ID,Homework (7){}\n,,Manual Posting{}\nPoints Possible,,5{}\nOne,1,{}\n"
    filled, _ = fill(text.format("", "", "", ""), ["one_1_901_a.py"])
    assert filled == text.format(",Problem set 07", ",", ",20", ",20")
