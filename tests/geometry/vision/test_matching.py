import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from support.geometry import SEEDS

from course_lib import data, geometry


def test_ratio_test_and_homography_match_opencv():
    views = data.random_views(data.photograph("camera"), 2, (400, 300), 3)
    first, second = map(geometry.detect_keypoints, views.images)
    a, b = first.descriptors.numpy(), second.descriptors.numpy()
    mutual = {match.queryIdx for match in cv2.BFMatcher(crossCheck=True).match(a, b)}
    expected = [
        [best.queryIdx, best.trainIdx]
        for best, second_best in cv2.BFMatcher().knnMatch(a, b, 2)
        if best.queryIdx in mutual and best.distance <= 0.8 * second_best.distance
    ]
    assert len(expected) > 50 and geometry.ratio_matches(first, second, 0.8).tolist() == expected
    points, homography = first.points.numpy(), views.homographies[1]
    mapped = cv2.perspectiveTransform(points[None], homography)[0]
    np.testing.assert_allclose(geometry.apply_homography(points, homography), mapped, atol=1e-3)


@given(SEEDS)
def test_mutual_matches_are_one_to_one_even_with_ties(seed):
    scores = torch.randint(3, (6, 8), generator=torch.manual_seed(seed)).float()
    i, j = geometry.mutual_matches(scores).T
    assert len(i.unique()) == len(j.unique()) == len(i) > 0
    assert scores[i, j].tolist() == scores.amax(1)[i].tolist() == scores.amax(0)[j].tolist()


def test_match_scores_of_a_small_example():
    targets = torch.tensor([[0.0, 0], [10, 0], [20, 0], [90, 90]])  # the last is unmatchable
    points = torch.tensor([[1.0, 1], [10, 2], [21, 0]])
    scores = geometry.score_matches(torch.tensor([[0, 0], [3, 1]]), targets, points)
    assert scores[:3] == pytest.approx((50, 100 / 3, 200 / 5))
    assert geometry.score_matches(torch.zeros(0, 2).long(), targets, points[:0]).f1 == 0


def test_equal_descriptors_at_different_positions_fail_the_ratio_test():
    single = geometry.detect_keypoints(data.photograph("coins"), 1)
    pair = single.select([0, 0])
    pair.points[1] += 50
    assert [len(geometry.ratio_matches(single, pair, ratio)) for ratio in (0.85, 1)] == [0, 1]
