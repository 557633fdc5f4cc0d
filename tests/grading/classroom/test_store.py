import errno
from concurrent.futures import ThreadPoolExecutor

import pytest

from course_lib.grading.classroom.store import Store


def write_report(directory, text):
    store = Store(directory, "07_pointnet", None)
    with store.lock(), store.write_report("grades.csv") as path:
        path.write_text(text)
    return store


def test_a_directory_keeps_its_seed_and_its_set(tmp_path):
    assert write_report(tmp_path, "").seed == Store(tmp_path, "07_pointnet", None).seed != 0
    with pytest.raises(ValueError, match="holds the grades of 07_pointnet"):
        Store(tmp_path, "08_pointnet2", None)


@pytest.mark.parametrize("name", ["grades.csv", "summary.html", "written.html"])
def test_an_unrelated_directory_is_rejected(name, tmp_path):
    (tmp_path / name).write_text("mine")
    with pytest.raises(ValueError, match=name):
        write_report(tmp_path, "")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_only_an_edited_report_is_backed_up(tmp_path):
    write_report(tmp_path, "first")
    assert write_report(tmp_path, "second").backups == []
    (tmp_path / "grades.csv").write_text("edited")
    (backup,) = write_report(tmp_path, "third").backups
    assert backup.read_text() == "edited" and (tmp_path / "grades.csv").read_text() == "third"


def test_a_full_disk_keeps_the_previous_report(tmp_path):
    store = write_report(tmp_path, "first")
    with pytest.raises(OSError, match=r"grades\.csv"), store.write_report("grades.csv") as path:
        path.write_text("sec")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert (tmp_path / "grades.csv").read_text() == "first"


def test_a_concurrent_run_is_rejected(tmp_path):
    with Store(tmp_path, "07_pointnet", None).lock(), ThreadPoolExecutor(1) as executor:
        error = executor.submit(write_report, tmp_path, "").exception()
    assert "Another process" in str(error) and not (tmp_path / "grades.csv").exists()


def test_other_files_among_the_results_are_ignored(tmp_path):
    store = write_report(tmp_path, "")
    store.write_record({"name": "a"})
    (tmp_path / "results/notes.json").write_text("[]")
    assert list(store.read_records()) == ["a"]
