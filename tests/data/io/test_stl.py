import struct

import pytest

TRIANGLE = struct.pack("<12fH", 0, 0, 1, *range(9), 0)


@pytest.mark.parametrize("padding", [b"", b"\n"])
def test_binary_header_may_start_with_solid(read_content, padding):
    cloud = read_content("a.stl", struct.pack("<80sI", b"solid part", 1) + TRIANGLE + padding)
    assert cloud.points.ravel().tolist() == [*range(9)] and cloud.faces.tolist() == [[0, 1, 2]]


@pytest.mark.parametrize(
    ("count", "cause"), [(3, "truncated"), (2**32 - 1, "truncated"), (1, "more data")]
)
def test_wrong_triangle_count_is_rejected(read_content, count, cause):
    with pytest.raises(ValueError, match=cause):
        read_content("a.stl", struct.pack("<80sI", b"", count) + 2 * TRIANGLE)
