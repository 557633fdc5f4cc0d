"""Grouping downloads into submissions. No student's code is run."""

import zipfile

import pytest

from course_lib.grading.classroom.submissions import find_submissions, select_best_record

TASKS = ["masked_pool"]
ANSWER = "def masked_pool(): ...\n"
IGNORED_FILES = [".DS_Store", "__MACOSX/._a.ipynb", "b/.ipynb_checkpoints/07-checkpoint.ipynb"]
# For each layout, the files of each expected submission.
LAYOUTS = {
    "canvas": {
        "onea (101)": ["onea_101_9001_07.ipynb", "onea_101_9002_07-1.ipynb"],
        "twob (102)": ["twob_LATE_102_9003_x.pdf"],
        "threec (103)": ["threec_103_text.html"],
        "threec (4)": ["threec_4_17_13_superglue.ipynb"],
        "de_la_cruz2 (105)": ["de_la_cruz2_105_9005_20271234_hw.py"],
        "team_1 (106)": ["team_1_106_9006_ps7.py"],
        "müller李 (107)": ["müller李_107_9007_ps7.py"],
    },
    "canvas, one student": {"user1 (41)": ["user1_41_901_mine.py", "user1_41_902_geometry.py"]},
    "canvas, namesakes": {"onea (41)": ["onea_41_901_a.py"], "onea (42)": ["onea_42_902_a.py"]},
    "canvas, anonymous": {
        "anon (Qx7Lp)": ["anon_Qx7Lp_501_a.py", "anon_Qx7Lp_502_b.py"],
        "anon (12345)": ["LATE_anon_12345_503_a.py"],
        "anon (b3Rtz)": ["anon_b3Rtz_link.html"],
    },
    "moodle": {
        "A Oné (7)": [
            "A Oné_7_assignsubmission_file_/x.py",
            "A Oné_7_assignsubmission_file_/y.pdf",
        ],
        "B Two (8)": ["B Two_8_assignsubmission_file/code/c_101_9001_x.py"],
        "B Two (9)": ["B Two_9_assignsubmission_file_x.py", "B Two_9_assignsubmission_file_y.py"],
        "Team 2 (10)": ["Team 2_10__assignsubmission_onlinetext_onlinetext.html"],
        "Default group": ["Default group_assignsubmission_file/x.py"],
    },
    "plain": {
        "a.ipynb": ["a.ipynb", "a.pdf"],
        "A.py": ["A.py"],
        "hw7_2027_001_f": ["hw7_2027_001_f.py"],
        "b": ["b/07.ipynb", "b/notes.pdf", "b/figures/loss.png"],
        "c": ["late/c.py"],
        "d": ["late/d.IPYNB"],
        "e": ["e.docx"],
        "f": ["f/07_pointnet.ipynb", "f/Copy of 07_pointnet final.ipynb"],
        "g": ["g/submission/07_pointnet.ipynb"],
        "i": ["i/07_pointnet.ipynb", "i/07_pointnet (1).ipynb", "i/geometry.py"],
        "jo": ["jo/07_pointnet.ipynb", "jo/Jo_final.ipynb", "jo/old/jo.py"],
        "k": ["group/k.py"],
        "hw7": ["group/hw7.py"],
        "h": ["resubmitted/h.py"],
        "answer1": ["section/answer1.py"],
        "answer2": ["section/answer2.py"],
    },
    "a course's prefix": {
        "cs468_2027_101_ann": ["cs468_2027_101_ann.py"],
        "cs468_2027_102_bo": ["cs468_2027_102_bo.py"],
    },
    "a year after the id": {
        "cs468_101_2027_ann": ["cs468_101_2027_ann.py"],
        "cs468_102_2027_bo": ["cs468_102_2027_bo.py"],
    },
    "dates": {"ann_2027_11_5": ["ann_2027_11_5.py"], "bo_2027_11_5": ["bo_2027_11_5.py"]},
}


def write_files(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text, "utf-8")


def list_helpers(source):
    with find_submissions(source, (), "07_pointnet", TASKS) as submissions:
        return {s.name: sorted(s.split_candidates(TASKS)[-1].read_helpers()) for s in submissions}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("form", ["directory", "zip", "zip in a directory"])
def test_every_file_belongs_to_one_submission(layout, form, tmp_path):
    expected = {name: sorted(paths) for name, paths in LAYOUTS[layout].items()}
    with zipfile.ZipFile(source := tmp_path / "download.zip", "w") as archive:
        for path in sum(expected.values(), IGNORED_FILES):
            archive.writestr(path, path + "\n" + ("" if "geometry" in path else ANSWER))
    if form == "directory":
        with zipfile.ZipFile(source) as archive:
            archive.extractall(source := tmp_path / "extracted")
    source = tmp_path if form == "zip in a directory" else source
    with find_submissions(source, (), "07_pointnet", TASKS) as submissions:
        actual = {
            submission.name: sorted(
                file.read().decode().split("\n")[0] for file in submission.files
            )
            for submission in submissions
        }
    assert actual == expected


def test_utf8_names_without_the_zip_flag(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "download.zip", "w") as archive:
        archive.writestr("mXXller_41_901_a.py", "")
    path.write_bytes(path.read_bytes().replace(b"XX", "ü".encode()))
    with find_submissions(path) as (submission,):
        assert submission.name == "müller (41)"


def test_links_and_oversized_files_are_not_read(tmp_path):
    (tmp_path / "link.py").symlink_to(__file__)
    with (tmp_path / "huge.ipynb").open("wb") as file:
        file.truncate(2**30)
    with find_submissions(tmp_path) as (huge, link):
        for submission, cause in ((huge, "over 50 MB"), (link, "a link")):
            with pytest.raises(ValueError, match=cause):
                submission.files[0].read()


def test_helpers_have_the_paths_that_the_student_gave_them(tmp_path):
    files = {
        "onea_41_901_hw7.py": ANSWER,
        "onea_41_902_tools-1.py": "",
        "B Two_8_assignsubmission_file/code/hw7.py": ANSWER,
        "B Two_8_assignsubmission_file/code/tools/mesh.py": "",
        "B Two_8_assignsubmission_file/report.pdf": "",
        "C Three_9_assignsubmission_file_hw7.py": ANSWER,
        "C Three_9_assignsubmission_file_data.npy": "",
        "d/mine.py": "import numpy as np, tools\n" + ANSWER,
        "d/tools.py": "from shapes.mesh import load",
        "d/shapes/mesh.py": "",
        "g/hw7.ipynb": "sys.path.insert(0, './lib')\nimport pooling\n" + ANSWER,
        "g/lib/pooling.py": ANSWER,
        "e.py": "import shared, f, d\n" + ANSWER,
        "f.py": ANSWER,
        "shared.py": "",
    }
    write_files(tmp_path, files)
    assert list_helpers(tmp_path) == {
        "onea (41)": ["tools.py"],
        "B Two (8)": ["tools/mesh.py"],
        "C Three (9)": ["data.npy"],
        "d": ["shapes/mesh.py", "tools.py"],
        "e": ["shared.py"],  # and not another student's answers
        "f": [],
        "g": ["lib/pooling.py"],
    }
    assert list_helpers(tmp_path / "d/mine.py") == {"mine": ["shapes/mesh.py", "tools.py"]}
    assert list_helpers(tmp_path / "e.py") == {"e": []}  # its directory has unrelated code
    moodle_directory = tmp_path / "B Two_8_assignsubmission_file"
    assert list_helpers(moodle_directory) == {"B Two (8)": ["tools/mesh.py"]}


def test_a_late_file_has_the_aliases_of_its_first_download_and_its_directory(tmp_path):
    write_files(tmp_path, {"ann/clouds (1).py": ANSWER, "ann/plot.py": ""})
    with find_submissions(tmp_path / "ann/clouds (1).py") as (submission,):
        assert submission.aliases == ["clouds (1)", "clouds", "ann"]


def test_the_best_record_has_most_points_then_most_answers_then_is_latest():
    def make_record(file, points, written):
        tasks = {"task": {"points": points, "outcome": "wrong"}}
        return {"file": file, "tasks": tasks, "written": {"1": written}}

    rows = [("a", 2, "Yes."), ("b", 2, "Yes."), ("c", 2, ""), ("d", 1, "Yes.")]
    assert select_best_record([make_record(*row) for row in rows])["file"] == "b"
