import pytest
import torch

from course_lib import training


def test_an_uneven_sample_is_distinct_points_with_the_expected_mean():
    sphere = torch.nn.functional.normalize(torch.randn(3, 4000, 3), dim=-1)
    sample = training.uneven_sample(sphere, 200)
    assert all(len(cloud.unique(dim=0)) == 200 for cloud in sample)
    # The mean of the von Mises-Fisher distribution has length coth(κ) - 1/κ.
    assert sample.mean(dim=1).norm(dim=1).tolist() == pytest.approx([0.67] * 3, abs=0.08)
