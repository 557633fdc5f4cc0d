import pytest
import torch

from course_lib import training


@pytest.mark.parametrize(
    ("labels", "predicted"), [([0, 2], [0, 0]), ([0, 0], [0, 2]), ([1, 1], [0, -1]), ([0, 1], [0])]
)
@pytest.mark.parametrize("metric", [training.confusion_matrix, training.intersection_over_union])
def test_invalid_labels_are_rejected(metric, labels, predicted):
    with pytest.raises(ValueError, match=r"range 0 to 1|predicted has 1"):
        metric(torch.tensor(labels), torch.tensor(predicted), 2)


def test_uint8_labels_do_not_overflow():
    labels = torch.arange(40, dtype=torch.uint8)
    assert torch.equal(training.confusion_matrix(labels, labels, 40), torch.eye(40).long())
