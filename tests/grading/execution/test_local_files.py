import pytest

from course_lib.grading.cells import Cell
from course_lib.grading.execution.local_files import identify_problem_set, read_helper_files


@pytest.mark.parametrize(
    ("file_name", "source", "expected"),
    [
        ("a.py", "def knn(): pass\ndef neighbour_support():\n    return knn()", "13"),
        ("a.py", "def knn(): pass\ndef normalise(): pass\ndef TNet(): pass\ncheck(TNet)", "07"),
        ("a.py", "def knn(): pass\ndef TNet(): pass\n# check(knn)\ntotal('7', globals())", "07"),
        ("07_mine.py", "def knn(): pass\ndef TNet(): pass", "07"),
        ("a.py", "from course_lib.geometry import knn\nfrom mine import TNet", "07"),
        ("01_mine.py", "def helper(): pass", None),
    ],
)
def test_a_file_belongs_to_one_problem_set(file_name, source, expected):
    assert identify_problem_set(file_name, [Cell(True, source)]) == expected


def test_only_the_files_that_the_code_names_are_helpers(tmp_path):
    files = {
        "mine.py": b"import tools.io",
        "tools/io.py": b"open('my-data.txt')",
        "my-data.txt": b"",
    }
    for name, contents in (files | {"other.py": b"", "tools/.hidden": b""}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(contents)
    assert read_helper_files(tmp_path / "a.ipynb", [Cell(True, "import mine")]) == files
