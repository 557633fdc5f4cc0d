import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from support.small_tasks import MaxPoolClassifier, build_small_classifier, fit_on_cpu

from course_lib import data, models, training

TESTS = Path(__file__).parents[1]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_run_killed_while_saving_resumes_to_the_same_weights(tmp_path):
    checkpoint, environment = tmp_path / "checkpoint.pt", os.environ | {"PYTHONPATH": str(TESTS)}
    process = subprocess.run([sys.executable, __file__, checkpoint], check=False, env=environment)
    assert process.returncode == -signal.SIGKILL
    assert len(torch.load(checkpoint)["history"]) == 2
    (uninterrupted, task), (resumed, _) = build_small_classifier(), build_small_classifier()
    expected = fit_on_cpu(uninterrupted, task, 4)
    actual = fit_on_cpu(resumed, task, 4, checkpoint=checkpoint)
    assert [row["loss"] for row in actual] == [row["loss"] for row in expected]
    torch.testing.assert_close(resumed.state_dict(), uninterrupted.state_dict(), rtol=0, atol=0)


def test_another_runs_checkpoint_is_rejected_and_kept(tmp_path):
    checkpoint = tmp_path / "checkpoint.pt"
    fit_on_cpu(*build_small_classifier(), checkpoint=checkpoint)
    contents, (canonical, task) = checkpoint.read_bytes(), build_small_classifier()
    canonical.canonical = True
    frozen = build_small_classifier()[0]
    frozen.encoder.requires_grad_(False)
    for arguments, difference in (
        ((*build_small_classifier(), 5), "epochs"),
        (build_small_classifier(count=32), "task"),
        (build_small_classifier(pooling="mean"), "model"),
        ((canonical, task), "model attributes"),
        ((frozen, task), "frozen parameters"),
    ):
        with pytest.raises(ValueError, match=f"different {difference}"):
            fit_on_cpu(*arguments, checkpoint=checkpoint)
    assert checkpoint.read_bytes() == contents


def test_modules_with_equal_reprs_are_distinguished(tmp_path):
    checkpoint, task = tmp_path / "checkpoint.pt", build_small_classifier()[1]
    fit_on_cpu(MaxPoolClassifier(), task, checkpoint=checkpoint)

    def forward(self, points):
        return self.linear(points.mean(dim=1))

    edited = type("MaxPoolClassifier", (MaxPoolClassifier,), {"forward": forward})()
    scaled = MaxPoolClassifier()
    scaled.k = 8
    for model, difference in ((edited, "code"), (scaled, "attributes")):
        assert repr(model) == repr(MaxPoolClassifier())
        with pytest.raises(ValueError, match=f"different model {difference}"):
            fit_on_cpu(model, task, checkpoint=checkpoint)


def test_a_checkpoint_in_use_is_rejected_but_its_neighbour_is_not(tmp_path):
    (model, task), errors = build_small_classifier(), []

    def start_other_runs(model):
        for name in ("a.pt", "b.pt"):
            with ThreadPoolExecutor() as pool:
                future = pool.submit(
                    fit_on_cpu, *build_small_classifier(), checkpoint=tmp_path / name
                )
                errors.append(future.exception())
        return {}

    task.validate = start_other_runs
    fit_on_cpu(model, task, checkpoint=tmp_path / "a.pt")
    assert "Another process" in str(errors[0]) and errors[1] is None


def test_format_1_ignores_the_repr_of_library_layers_only(tmp_path):
    def build_model(dropout):
        return torch.nn.Sequential(models.SharedLayer(3, 3), MaxPoolClassifier(dropout=dropout))

    checkpoint, task = tmp_path / "checkpoint.pt", build_small_classifier()[1]
    history, saved = (
        fit_on_cpu(build_model(0.1), task, checkpoint=checkpoint),
        torch.load(checkpoint),
    )
    old_repr = saved["identity"]["model"].replace("SharedLayer(", "SharedLayer(\n(old): Layer()")
    identity = {key: value for key, value in saved["identity"].items() if "model" not in key}
    torch.save(saved | {"format": 1, "identity": identity | {"model": old_repr}}, checkpoint)
    assert fit_on_cpu(build_model(0.1), task, checkpoint=checkpoint) == history
    with pytest.raises(ValueError, match="different model"):
        fit_on_cpu(build_model(0.2), task, checkpoint=checkpoint)


def test_the_released_checkpoint_rejects_another_model(tmp_path):
    checkpoint = shutil.copy(TESTS / "fixtures/b16165e/pointnet-checkpoint.pt", tmp_path)
    shapes = data.load("objects", "validation").select(slice(0, None, 8))
    widths = {f"{name}_widths": (16,) for name in ("local", "head", "tnet", "tnet_head")}
    model = models.PointNet(
        15, **widths, global_widths=(16, 32), feature_transform=False, pooling="mean"
    )
    settings = training.Settings(epochs=3, batch_size=8, mixed_precision=False)
    with pytest.raises(ValueError, match=r"with different model\."):
        training.fit(
            model, training.Classification(shapes, shapes, 64), settings, checkpoint=checkpoint
        )


if __name__ == "__main__":  # the run that is killed halfway through writing its third checkpoint
    write_bytes, writes = Path.write_bytes, []

    def write_or_die(path, contents):
        writes.append(path)
        write_bytes(path, contents if len(writes) < 3 else contents[:1000])
        if len(writes) == 3:
            signal.raise_signal(signal.SIGKILL)

    Path.write_bytes = write_or_die
    fit_on_cpu(*build_small_classifier(), 4, checkpoint=sys.argv[1])
