from dataclasses import replace

import pytest
import torch
from sklearn import metrics
from support.small_tasks import (
    ConstantModel,
    MaxPoolClassifier,
    build_small_classifier,
    fit_on_cpu,
    make_shapes,
)

from course_lib import data, training


def test_classification_scores_agree_with_scikit_learn():
    labels, logits = torch.randint(4, (30,)), torch.randn(30, 4)
    shapes = data.Shapes(torch.zeros(30, 5, 3), labels, tuple("abcd"))
    scores, predicted = (
        training.Classification.score(ConstantModel(logits), shapes, 5),
        logits.argmax(1),
    )
    assert scores["accuracy"] == pytest.approx(100 * metrics.accuracy_score(labels, predicted))
    assert scores["mean_class_accuracy"] == pytest.approx(
        100 * metrics.balanced_accuracy_score(labels, predicted)
    )
    assert scores["confusion"] == metrics.confusion_matrix(labels, predicted).tolist()
    ious = 100 * metrics.jaccard_score(labels, predicted, average=None)
    assert training.intersection_over_union(labels, predicted, 4).tolist() == pytest.approx(ious)


@pytest.mark.parametrize("labels", [[0, 2], [0, -1], [0, -100], [0.0, 1.0]])
def test_invalid_class_labels_are_rejected(labels):
    valid = make_shapes(2)
    invalid = replace(valid, labels=torch.tensor(labels))
    for splits in ((invalid, valid), (valid, invalid)):
        with pytest.raises(ValueError, match="Class labels must be"):
            training.Classification(*splits, 32)
    with pytest.raises(ValueError, match="Class labels must be"):
        training.Classification.score(MaxPoolClassifier(), invalid, 32)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int32])
def test_labels_of_any_integer_dtype_train_like_int64(dtype):
    model, task = build_small_classifier()
    shapes = replace(task.train, labels=task.train.labels.to(dtype))
    expected = fit_on_cpu(model, task)[0]
    actual = fit_on_cpu(build_small_classifier()[0], training.Classification(shapes, shapes, 32))[0]
    assert (actual["loss"], actual["accuracy"]) == (expected["loss"], expected["accuracy"])


def test_fit_calibrates_the_confidence_threshold_on_validation_data():
    model, task = build_small_classifier()
    fit_on_cpu(model, task, epochs=12)
    probabilities = training.predict_logits(model, task.validation.points[:, :32]).softmax(dim=1)
    assert torch.equal(probabilities.argmax(dim=1), task.validation.labels)
    assert model.confidence_threshold == probabilities.amax(dim=1).min()
