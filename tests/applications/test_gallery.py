from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from course_lib import applications, data


@pytest.mark.slow
def test_a_task_draws_its_figures_of_parts_and_scenes(tmp_path, monkeypatch):
    paths = applications.draw_results("pointnet-parts", tmp_path)
    rooms = data.load("rooms", "validation")
    monkeypatch.setattr(data, "load", lambda *_: replace(rooms, scenes=rooms.scenes[:1]))
    paths += applications.draw_results("segmenter-rooms", tmp_path)
    names = [path.name for path in paths]
    assert names == ["pointnet-parts-parts.webp", "segmenter-rooms-scene.webp"]
    assert all(np.asarray(Image.open(path)).std() > 20 for path in paths)
