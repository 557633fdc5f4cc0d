import errno
import subprocess
import sys

import pytest

from course_lib.storage import atomic_write, lock_directory

LOCK_SCRIPT = """
import pathlib, sys
from course_lib.storage import lock_directory
with lock_directory(pathlib.Path(sys.argv[1])):
    print("locked", flush=True)
    sys.stdin.read()
"""


def test_a_lock_excludes_other_processes_and_ends_with_its_process(tmp_path):
    command = [sys.executable, "-c", LOCK_SCRIPT, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline().strip() == b"locked"
        with pytest.raises(ValueError, match="Another process"), lock_directory(tmp_path):
            pass
        holder.kill()
    with lock_directory(tmp_path), lock_directory(tmp_path / "."):
        pass


def test_a_full_disk_names_the_target_and_keeps_the_old_file(tmp_path):
    path = tmp_path / "result.txt"
    path.write_text("old")
    with pytest.raises(OSError, match=r"No space left.*result\.txt"), atomic_write(path) as partial:
        partial.write_text("ne")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]
