"""The confidence threshold of a classifier, from its predictions on validation data."""

import torch
from torch import Tensor


def calibrate_confidence_threshold(
    probabilities: Tensor, labels: Tensor, target_accuracy: float = 0.95
) -> float:
    """Find the lowest confidence at or above which predictions reach ``target_accuracy``.

    The confidence of a prediction is its largest class probability. Flagging the predictions
    below a threshold is known as selective classification.

    Args:
        probabilities: ``(N, K)`` class probabilities of validation examples.
        labels: ``(N,)`` ground-truth class indices.
        target_accuracy: The fraction of the accepted predictions that must be correct.

    Returns:
        The threshold. It is 1 if no threshold reaches ``target_accuracy``.
    """
    confidences, predictions = probabilities.max(dim=1)
    thresholds, ranks = (-confidences).unique(return_inverse=True)  # most confident first
    correct_counts = ranks.bincount(weights=(predictions == labels).double()).cumsum(dim=0)
    is_accurate = correct_counts / ranks.bincount().cumsum(dim=0) >= target_accuracy
    return float(torch.where(is_accurate, -thresholds, 1.0).min())
