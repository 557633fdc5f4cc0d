"""Figures of a generator's predictions."""

from typing import Any

import numpy as np
import torch
from PIL import Image

from course_lib import data, geometry, viz

from ..inference import predict_logits


def draw_generation_figures(model: Any, meshes: data.Meshes) -> dict[str, viz.Figure]:
    """Draw four random meshes of different training classes, and two of each unseen class."""
    by_class: dict[str, list[int]] = {}
    for index in np.random.default_rng(0).permutation(len(meshes)).tolist():
        by_class.setdefault(meshes.classes[meshes.labels[index]], []).append(index)
    groups = {
        "seen": [indices[0] for name, indices in by_class.items() if name not in meshes.unseen][:4],
        "unseen": [index for name in meshes.unseen for index in by_class.get(name, [])[:2]],
    }
    return {
        name: _draw_grid(model, meshes.select(group)) for name, group in groups.items() if group
    }


def _draw_grid(model: Any, meshes: data.Meshes) -> viz.Figure:
    """Draw each input image above its prediction from two sides, and the ground truth."""
    views = [data.view_of(*surface, size=model.picture_size) for surface in meshes.surfaces]
    images, targets = torch.cat([v.pixels for v in views]), torch.cat([v.truth() for v in views])
    predicted = predict_logits(model, images)
    titles = [f"{meshes.classes[label]}: input view".replace("_", " ") for label in meshes.labels]
    clouds = viz.show(
        *predicted,
        *geometry.rotate(predicted, -90),
        *(viz.Points(target, color=viz.GREY) for target in geometry.rotate(targets, -90)),
        titles=titles + ["rotated 90°"] * len(views) + ["ground truth, rotated"] * len(views),
        view=(0, 0),
        columns=len(views),
    ).picture()
    width = clouds.width // len(views)
    height = width * 3 // 4
    grid = Image.new("RGB", (clouds.width, clouds.height + height), "white")
    for column, pixels in enumerate(images):
        image = Image.fromarray((255 * data.as_image(pixels)).byte().numpy())
        grid.paste(image.resize((width, height), Image.Resampling.NEAREST), (column * width, 0))
    grid.paste(clouds, (0, height))
    return viz.plot(grid)
