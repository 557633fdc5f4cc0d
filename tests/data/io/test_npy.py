import io

import numpy as np
import pytest

from course_lib.data import read_points


def encode_npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


@pytest.mark.parametrize("shape", [(3, 50), (3, 8), (4, 11), (9, 1024), (2, 100), (1, 3, 50)])
def test_channels_first_is_rejected(read_content, shape):
    with pytest.raises(ValueError, match=r"channels.first|channels last"):
        read_content("a.npy", encode_npy(np.ones(shape)))


def test_columns_accepts_a_wide_matrix(reported):
    with pytest.raises(ValueError, match=r"\(6, 300\) looks channels-first.*--columns"):
        read_points(reported / "channels_first_6.npy")
    assert read_points(reported / "channels_first_6.npy", columns="0,1,2").points.shape == (6, 3)


def test_wide_and_structured_arrays(read_content):
    values = np.random.default_rng(0).random((40, 16))
    assert np.array_equal(read_content("a.npy", encode_npy(values)).points, values[:, :3])
    records = np.rec.fromarrays(values.T[:4], names="t,px,py,pz")
    cloud = read_content("a.npy", encode_npy(records), columns="px,py,pz")
    assert np.array_equal(cloud.points, values[:, 1:4])
    records = np.zeros(2, [("x", "f4"), ("y", "f4"), ("z", "f4"), ("rgb", "u1", 3)])
    assert read_content("a.npy", encode_npy(records)).colors is None  # not packed colours


def test_pickles_and_shapes_beyond_the_file_are_rejected(read_content):
    with pytest.raises(ValueError, match="allow_pickle"):
        read_content("a.npy", encode_npy(np.array([{}])))
    content = encode_npy(np.ones((2, 3))).replace(b"(2, 3), }" + b" " * 10, b"(99999999999, 3), }")
    with pytest.raises(ValueError, match="truncated"):
        read_content("a.npy", content)
