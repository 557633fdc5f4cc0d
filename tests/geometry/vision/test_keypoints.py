import numpy as np
import pytest
import torch

from course_lib import data
from course_lib.geometry import detect_keypoints


@pytest.mark.parametrize("scale", [1, 9])  # the second image is downscaled for detection
def test_blob_is_detected_at_its_centre(scale):
    y, x = np.mgrid[: 200 * scale, : 300 * scale] / scale
    keypoints = detect_keypoints(np.exp(-((x - 120.3) ** 2 + (y - 80.6) ** 2) / (2 * 4**2)))
    assert (keypoints.points[0] / scale).tolist() == pytest.approx([120.3, 80.6], abs=0.06)
    assert keypoints.image_size.tolist() == [300 * scale, 200 * scale]


def test_every_image_format_gives_the_same_keypoints():
    grey = data.photograph("coins")
    expected = detect_keypoints(grey, 100)
    assert len(expected) == 100 and (expected.strengths.diff() <= 0).all()
    torch.testing.assert_close(expected.descriptors.norm(dim=1), torch.ones(100))
    for image in (grey / 255, torch.tensor(grey), np.dstack([grey] * 3), np.uint16(grey) * 257):
        assert torch.equal(detect_keypoints(image, 100).points, expected.points)
    with pytest.raises(ValueError, match="from 0 to 1"):
        detect_keypoints(grey.astype(float))
    with pytest.raises(ValueError, match=r"\(H, W, 3\)"):
        detect_keypoints(np.stack([grey] * 3))


@pytest.mark.parametrize("shape", [(1, 1), (50, 50), (2, 5000)])
def test_blank_image_has_no_keypoints(shape):
    assert detect_keypoints(np.zeros(shape, np.uint8)).descriptors.shape == (0, 128)
