import pytest
import torch

from course_lib.training.calibration import calibrate_confidence_threshold


@pytest.mark.parametrize("seed", range(5))
def test_threshold_equals_an_exhaustive_search(seed):
    generator = torch.Generator().manual_seed(seed)
    logits = (4 * torch.randn(300, 4, generator=generator)).round()  # rounding creates ties
    probabilities = logits.softmax(dim=1)
    labels = torch.multinomial(probabilities, 1, generator=generator)[:, 0]
    confidences, predictions = probabilities.max(dim=1)
    expected = min(
        threshold
        for threshold in confidences
        if (predictions == labels)[confidences >= threshold].double().mean() >= 0.95
    )
    assert calibrate_confidence_threshold(probabilities, labels) == expected


def test_threshold_of_an_always_correct_and_an_always_wrong_classifier():
    probabilities = torch.tensor([[0.75, 0.25], [0.125, 0.875]])
    assert calibrate_confidence_threshold(probabilities, torch.tensor([0, 1])) == 0.75
    assert calibrate_confidence_threshold(probabilities, torch.tensor([1, 0])) == 1
