"""Matches between two sets of keypoints: ``(K, 2)`` indices, into the first and the second."""

from typing import NamedTuple

import torch
from torch import Tensor

from .._arrays import Array, as_floats, convert_like
from .keypoints import Keypoints


def mutual_matches(scores: Tensor, threshold: float = -torch.inf) -> Tensor:
    """Find mutual nearest neighbours: entries that are the maximum of their row and column.

    Args:
        scores: ``(N, M)`` similarities.
        threshold: The score that a match must exceed.

    Returns:
        ``(K, 2)`` row and column indices. Of rows that tie for a column, the first is matched.

    Example:
        >>> geometry.mutual_matches(torch.tensor([[0.9, 0.1], [0.8, 0.2]])).tolist()
        [[0, 0]]
    """
    if scores.numel() == 0:
        return scores.new_zeros((0, 2), dtype=torch.long)
    (best, j), i = scores.max(dim=1), torch.arange(len(scores), device=scores.device)
    mutual = best == scores.amax(dim=0)[j]
    first = i.new_full(scores.shape[1:], len(i)).scatter_reduce(0, j[mutual], i[mutual], "amin")
    return torch.stack([i, j], dim=1)[(first[j] == i) & (best > threshold)]


def ratio_matches(first: Keypoints, second: Keypoints, ratio: float = 0.85) -> Tensor:
    """Find mutual nearest descriptors that pass Lowe's ratio test. Duplicates count once.

    Args:
        first: The keypoints of one image.
        second: The keypoints of another.
        ratio: The largest ratio of a match's distance to the distance from its first keypoint to
            the second-nearest descriptor. 1 keeps all mutual matches.

    Returns:
        ``(K, 2)`` indices into ``first`` and ``second``.

    Example:
        >>> ones = torch.ones(2)
        >>> first = geometry.Keypoints(torch.eye(2), torch.eye(2), ones, ones, ones, ones > 0, ones)
        >>> geometry.ratio_matches(first, first.select([1, 0])).tolist()
        [[0, 1], [1, 0]]
    """
    if not 0 < ratio <= 1:
        raise ValueError(f"ratio must be above 0 and at most 1, got {ratio}.")
    rows, columns = first.distinct(), second.distinct()
    similarity = first.descriptors[rows] @ second.descriptors[columns].T
    i, j = mutual_matches(similarity).T
    if len(columns) > 1:
        # The clamp makes two exact matches tie, whatever their rounding errors.
        squared = (2 - 2 * similarity[i].topk(2).values).clamp(min=1e-5)
        i, j = (index[squared[:, 0] <= ratio**2 * squared[:, 1]] for index in (i, j))
    return torch.stack([rows[i], columns[j]], dim=1)


def apply_homography(points: Array, homography: Array) -> Array:
    r"""Map pixel coordinates by :math:`(x', y', 1) \propto H\, (x, y, 1)`.

    Args:
        points: ``(N, 2)`` pixel coordinates.
        homography: ``(3, 3)`` matrix :math:`H`.

    Returns:
        ``(N, 2)`` mapped coordinates.

    Example:
        >>> geometry.apply_homography([[2, 6]], [[1, 0, 8], [0, 1, 0], [0, 0, 2]]).tolist()
        [[5.0, 3.0]]
    """
    pixels, matrix = as_floats(points), as_floats(homography)
    if pixels.shape[1:] != (2,) or matrix.shape != (3, 3):
        shapes = f"{tuple(pixels.shape)} and {tuple(matrix.shape)}"
        raise ValueError(f"points must be (N, 2) and homography (3, 3), got {shapes}.")
    matrix = matrix.to(pixels.device, torch.float64)
    mapped = pixels.double() @ matrix[:, :2].T + matrix[:, 2]
    return convert_like((mapped[:, :2] / mapped[:, 2:]).to(pixels.dtype), points)


class MatchScores(NamedTuple):
    """The quality of ``K`` matches.

    Attributes:
        precision: The percentage of the matches that are correct.
        recall: The percentage of the keypoints with a true correspondence that are matched
            correctly.
        f1: Their harmonic mean.
        correct: ``(K,)`` booleans, true for a correct match.

    Example:
        >>> points = torch.tensor([[0.0, 0], [50, 0]])
        >>> geometry.score_matches(torch.tensor([[0, 0], [1, 0]]), points, points).correct.tolist()
        [True, False]
    """

    precision: float
    recall: float
    f1: float
    correct: Tensor


def score_matches(
    matches: Tensor, expected: Tensor, found: Tensor, pixels: float = 3.0
) -> MatchScores:
    """Evaluate matches against the ground truth.

    Args:
        matches: ``(K, 2)`` indices into the first and the second image's keypoints.
        expected: ``(N, 2)`` ground-truth positions of the first image's keypoints in the second.
        found: ``(M, 2)`` positions of the second image's keypoints.
        pixels: The reprojection error below which a match is correct.

    Returns:
        Precision, recall and F1 in percent, and ``(K,)`` booleans for the correct matches.

    Example:
        >>> points = torch.tensor([[0.0, 0], [50, 0]])
        >>> scores = geometry.score_matches(torch.tensor([[0, 0]]), points, points)
        >>> scores.precision, scores.recall
        (100.0, 50.0)
    """
    is_close = compute_squared_distances(expected, found) < pixels**2
    correct = is_close[matches[:, 0], matches[:, 1]]
    correct_count, matchable_count = int(correct.sum()), int(is_close.any(dim=1).sum())
    totals = len(matches), matchable_count, (len(matches) + matchable_count) / 2
    precision, recall, f1 = (100 * correct_count / total if total else 0.0 for total in totals)
    return MatchScores(precision, recall, f1, correct)


def compute_squared_distances(a: Tensor, b: Tensor) -> Tensor:
    """Return ``(..., N, M)`` squared distances of ``(..., N, 2)`` and ``(..., M, 2)`` points."""
    dx, dy = (a[..., :, None, axis] - b[..., None, :, axis] for axis in (0, 1))
    return dx.square().addcmul(dy, dy)
