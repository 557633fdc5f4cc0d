"""Metrics for classification and segmentation. Accuracies and IoUs are in percent."""

import statistics
from collections.abc import Sequence
from typing import Any

from jaxtyping import Float, Int
from torch import Tensor


def check_labels(labels: Tensor, class_count: int, name: str, lowest: int = 0) -> Tensor:
    """Validate class indices.

    Args:
        labels: Integer labels of any shape.
        class_count: The number of classes.
        name: What the labels belong to, for the error message.
        lowest: The lowest valid label: -1 where that marks an unlabelled point.

    Returns:
        The labels as int64, in which arithmetic on them cannot overflow.
    """
    if not isinstance(labels, Tensor) or labels.is_floating_point():
        actual = labels.dtype if isinstance(labels, Tensor) else type(labels).__name__
        raise ValueError(f"{name} must be integer class indices in a tensor, got {actual}.")
    labels = labels.long()
    if (is_invalid := (labels < lowest) | (labels >= class_count)).any():
        raise ValueError(
            f"{name} must be in the range {lowest} to {class_count - 1} for {class_count} classes, "
            f"got {int(labels[is_invalid][0])}. Map the label codes to class indices first."
        )
    return labels


def confusion_matrix(truth: Tensor, predicted: Tensor, class_count: int) -> Int[Tensor, "k k"]:
    """Count each pair of ground-truth class and predicted class.

    Args:
        truth: Ground-truth labels from 0 to ``class_count - 1``, of any shape.
        predicted: As many predicted labels.
        class_count: The number of classes, ``k``.

    Returns:
        ``(k, k)`` counts. Entry ``[t, p]`` counts the examples of class ``t`` predicted as ``p``.
    """
    if truth.numel() != predicted.numel():
        raise ValueError(
            f"truth has {truth.numel()} labels, but predicted has {predicted.numel()}."
        )
    rows = check_labels(truth, class_count, "Ground-truth labels").flatten()
    columns = check_labels(predicted, class_count, "Predicted labels").flatten()
    return (rows * class_count + columns).bincount(minlength=class_count**2).view(class_count, -1)


def intersection_over_union(
    truth: Tensor, predicted: Tensor, class_count: int
) -> Float[Tensor, "k"]:
    r"""Compute the IoU :math:`|T_c \cap P_c| \,/\, |T_c \cup P_c|` of each class :math:`c`.

    Args:
        truth: Ground-truth labels from 0 to ``class_count - 1``, of any shape.
        predicted: As many predicted labels.
        class_count: The number of classes, ``k``.

    Returns:
        ``(k,)`` percentages, with NaN for a class that occurs in neither input.
    """
    confusion = confusion_matrix(truth, predicted, class_count)
    intersection = confusion.diagonal()
    return 100 * intersection / (confusion.sum(dim=0) + confusion.sum(dim=1) - intersection)


def compute_accuracy(labels: Tensor, predicted: Tensor) -> float:
    """Return the percentage of ``predicted`` that equals ``labels``."""
    return 100 * (predicted == labels).double().mean().item()


def average_by_class(scores: Tensor, labels: Tensor, classes: Sequence[str]) -> dict[str, float]:
    """Return the mean of ``(S,)`` scores for each class that occurs in ``(S,)`` labels, by name."""
    present = check_labels(labels, len(classes), "Class labels").unique().tolist()
    return {classes[label]: scores[labels == label].mean().item() for label in present}


def score_classes(labels: Tensor, predicted: Tensor, classes: Sequence[str]) -> dict[str, Any]:
    """Return ``accuracy``, ``mean_class_accuracy``, ``per_class`` and the ``confusion`` matrix."""
    per_class = average_by_class(100 * (predicted == labels).double(), labels, classes)
    return {
        "accuracy": compute_accuracy(labels, predicted),
        "mean_class_accuracy": statistics.mean(per_class.values()),
        "per_class": per_class,
        "confusion": confusion_matrix(labels, predicted, len(classes)).tolist(),
    }
