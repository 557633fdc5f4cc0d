import torch

from course_lib import data, models, training


def test_subsampled_and_repeated_training_sees_every_size_and_shape():
    class InputRecorder(torch.nn.Linear):
        def forward(self, points):
            sizes.add(points.shape[1])
            heights.extend(points[:, 0, 2].tolist())
            return super().forward(points[:, 0])

    sizes, heights = set(), []
    shapes = data.Shapes(
        torch.arange(4.0)[:, None, None].expand(4, 128, 3), torch.arange(4), tuple("abcd")
    )
    task = training.Classification(
        shapes, shapes, 128, augmentation={"stretch": 0}, fewest_points=64, repeats=20
    )
    for indices in torch.arange(len(task)).split(2):
        task.loss(InputRecorder(3, 4), indices)
    assert sizes == {64, 96, 128} and sorted(heights) == sorted([0, 1, 2, 3] * 20)


def test_recalibrating_measures_the_unaugmented_shapes():
    shapes = data.load("objects", "validation").select(slice(128))
    model = models.PooledMLP(3, [16]).eval()
    training.Classification(shapes, shapes, 32, test_point_count=100).recalibrate(model)
    activations = model.last.linear(shapes.points[:, :100]).flatten(0, 1).detach()
    torch.testing.assert_close(model.last.norm.running_mean, activations.mean(dim=0))
    torch.testing.assert_close(
        model.last.norm.running_var, activations.var(dim=0), rtol=0.01, atol=0
    )
    assert not model.training and model.last.norm.momentum == 0.1
