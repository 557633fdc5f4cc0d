import math

import pytest
import torch
from support.small_tasks import (
    ConstantModel,
)

from course_lib import data, training


def test_part_miou_by_hand():
    # Parts 0 to 2 belong to the shape's class. Part 2 is correctly absent.
    # Part 3 is not a candidate.
    shapes = data.Shapes(
        torch.zeros(1, 4, 3),
        torch.tensor([0]),
        ("a", "b"),
        torch.tensor([[0, 0, 1, 1]]),
        tuple("wxyz"),
        (0, 0, 0, 1),
    )
    logits = torch.eye(4)[[0, 1, 1, 1]][None] + torch.tensor([0, 0, 0, 9])
    scores = training.PartSegmentation.score(ConstantModel(logits), shapes, 4)
    assert scores["miou"] == pytest.approx(100 * (1 / 2 + 2 / 3 + 1) / 3)


def test_the_overlap_loss_by_hand():
    # Parts 1 and 2 are of the shape's class, and equally likely at both points. Part 0 is not.
    shapes = data.Shapes(
        torch.zeros(1, 2, 3), torch.tensor([1]), ("a", "b"), part_classes=(0, 1, 1)
    )
    task = training.PartOverlap(shapes, shapes, 2, label_smoothing=0)
    loss = task.criterion(torch.zeros(1, 2, 3), torch.tensor([[1, 1]]))
    overlap = ((1 + 1) / (1 + 2) + 1 / (1 + 1)) / 2
    assert float(loss) == pytest.approx(math.log(2) + 1 - overlap + 0.05 * math.log(3))


@pytest.mark.parametrize("label", [-1, 2])
def test_invalid_part_labels_are_rejected(label):
    parts = torch.tensor([[0, label]])
    shapes = data.Shapes(torch.zeros(1, 2, 3), torch.tensor([0]), ("a",), parts, ("x", "y"), (0, 0))
    with pytest.raises(ValueError, match="Part labels must be in the range 0 to 1"):
        training.PartSegmentation(shapes, shapes, 2)
    with pytest.raises(ValueError, match="range 0 to 1"):
        training.PartSegmentation.score(ConstantModel(torch.zeros(1, 2, 2)), shapes, 2)
