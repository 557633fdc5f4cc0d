import pytest

from course_lib.data import read_points
from course_lib.storage import REPOSITORY


@pytest.fixture
def read_content(tmp_path):
    """Write text or bytes to a temporary file, and read it with read_points."""

    def write_and_read(name, content, **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_points(tmp_path / name, **options)

    return write_and_read


@pytest.fixture
def reported():
    """The directory of files that reproduce reported faults."""
    return REPOSITORY / "tests/files/reported"
