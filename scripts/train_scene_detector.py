"""Train the network with which `course predict` distinguishes a whole scene from one object.

Run `python scripts/train_scene_detector.py`. It replaces the shipped weights. It needs
ModelNet40, PSB and Oakland, and in `$COURSE_DATA` the two files that `load_real_scans` describes.
"""

import os
from pathlib import Path

import numpy as np
import torch

from course_lib import data, geometry, models, training
from course_lib.applications.objects import SCENE_DETECTOR_WEIGHTS, prepare_detector_input

POINT_COUNT = 512
rng = np.random.default_rng(0)


def sample_points(points: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Draw ``POINT_COUNT`` points, uniformly or with probability proportional to ``weights``."""
    keys = rng.exponential(size=len(points)) / (1 if weights is None else weights)
    return np.resize(points[keys.argsort()[:POINT_COUNT]], (POINT_COUNT, 3))


def select_visible(points: np.ndarray, cell_size: float) -> np.ndarray:
    """Keep the points that a scanner above the cloud sees, by a depth buffer."""
    cells = (points[:, :2] // cell_size) @ (1, 2**16)
    _, cell_indices = np.unique(cells, return_inverse=True)
    tops = np.full(len(points), -np.inf)
    np.maximum.at(tops, cell_indices, points[:, 2])
    return points[points[:, 2] > tops[cell_indices] - cell_size]


def make_object_example(points: np.ndarray) -> np.ndarray:
    """Return a shape as it is, or as a noisy scan from one side, sometimes with outliers."""
    points = geometry.augment(points, turn="any", seed=rng)
    if rng.random() < 0.4:
        points = select_visible(points, rng.uniform(0.08, 0.2))
    if rng.random() < 0.4:
        points = points + rng.normal(0, rng.uniform(0, 0.02), points.shape)
    points = sample_points(points)
    if rng.random() < 0.1:
        points[: rng.integers(1, 6)] *= rng.uniform(1, 4)
    return points


def make_street_example(points: np.ndarray) -> np.ndarray:
    """Return a part of a street scan, as it is or as a spinning or an airborne scanner sees it."""
    points = points - points[rng.integers(len(points))]
    points = points[np.abs(points[:, :2]).max(axis=1) < rng.uniform(15, 100)]
    if (scanner := rng.integers(3)) == 0:
        return sample_points(points)
    if scanner == 1:
        return sample_points(select_visible(points, 1.0))
    points = points[points[:, 2] < np.quantile(points[:, 2], 0.05) + rng.uniform(3, 10)]
    return sample_points(points, 1 / (9 + np.square(points).sum(axis=1)))


def make_terrain_example() -> np.ndarray:
    """Return an airborne scan of random hills with buildings and trees."""
    size = np.exp(rng.uniform(np.log(60), np.log(1500))) * np.array([1, rng.uniform(0.2, 1)])
    plan = rng.random((POINT_COUNT, 2))
    waves = np.sin(plan @ rng.normal(0, 5, (2, 6)) + rng.uniform(0, 7, 6))
    heights = waves.mean(axis=1) * size[0] * rng.uniform(0, 0.25) ** 2
    for _ in range(rng.integers(8, 40)):
        radii = rng.uniform(4, 15, 2) / size + rng.uniform(0, 0.1)
        is_inside = (np.abs(plan - rng.random(2)) < radii).all(axis=1) & (heights < 25)
        is_vegetation = rng.random() < 0.6
        profile = rng.uniform(-0.5, 1, POINT_COUNT).clip(0) if is_vegetation else 1
        heights += is_inside * profile * rng.uniform(3, 15)
    return np.column_stack([plan * size, heights])


def make_room_example(points: np.ndarray) -> np.ndarray:
    """Return a room, whole or without its upper part, or a camera's view of it."""
    if rng.random() < 0.5:
        points = points[points[:, 2] < points[:, 2].min() + rng.uniform(1.2, 2.3)]
    if rng.random() < 0.3:
        rays = geometry.rotate(points - points.mean(axis=0), rng.uniform(0, 360))
        points = points[rays[:, 0] + 1 > rng.uniform(0.3, 1) * np.abs(rays[:, 1])]
    points = geometry.augment(sample_points(points), stretch=0.3, seed=rng)
    return points + rng.normal(0, rng.uniform(0, 0.03), points.shape)


def load_real_scans() -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Return SemanticKITTI's sweeps, and 3DMatch's training fragments, alone and fused into rooms.

    Each file holds integer coordinates, and the `offset` at which each scan starts. The fragments
    also have a 4×4 `pose` in metres and a `scene` index.
    """
    root = Path(os.environ["COURSE_DATA"])
    kitti = np.load(root / "semantickitti/semantickitti.npz")
    sweeps = np.split(kitti["xyz_cm"] / 100, kitti["offset"][1:-1])[:16]  # sequences 00 to 07
    indoor = dict(np.load(root / "3dmatch_train/3dmatch_train.npz"))
    fragments = np.split(indoor["xyz_mm"] / 1000, indoor["offset"][1:-1])
    fragments = [
        sample_points(points) @ pose[:3, :3].T + pose[:3, 3]
        for points, pose in zip(fragments, indoor["pose"], strict=True)
    ]
    rooms = []
    for scene in rng.choice(indoor["scene"], 600):
        indices = rng.choice(np.flatnonzero(indoor["scene"] == scene), rng.integers(2, 30))
        points = np.concatenate([fragments[index] for index in indices])
        rooms.append(geometry.voxel_thin(points, rng.uniform(0.03, 0.15)).points)
    return [sweep[::11] for sweep in sweeps], fragments + rooms


def make_examples(split: str, scene_count: int) -> data.Shapes:
    """Return every shape of ``split`` as an object, and ``5 * scene_count`` scenes."""
    names = ["modelnet40", "objects"] + 5 * ["psb"]
    shapes = [cloud for name in names for cloud in data.load(name, split).points.numpy()]
    streets = [scene.points.numpy()[::5] for scene in data.load("oakland", split).scenes]
    rooms = [sample.points.numpy()[::10] for sample in data.load("rooms", split).scenes]
    meshes = [data.make_room(int(seed)) for seed in rng.integers(10**7, 10**8, len(rooms))]
    rooms += [geometry.sample_mesh(m.vertices, m.faces, 4000, seed=rng).points for m in meshes]
    clouds = [make_object_example(shape) for shape in shapes]
    sweeps, real_rooms = load_real_scans() if split == "train" else (streets, rooms)
    for index in range(scene_count):
        real_scans = real_rooms if index % 3 else sweeps
        points = sample_points(real_scans[rng.integers(len(real_scans))])
        clouds.append(geometry.augment(points, turn="any", stretch=0.25, seed=rng))
        clouds += [make_street_example(streets[index % len(streets)]), make_terrain_example()]
        clouds += [make_room_example(rooms[rng.integers(len(rooms))]) for _ in range(2)]
    inputs = prepare_detector_input(torch.from_numpy(np.array(clouds, dtype=np.float32)))
    inputs *= torch.from_numpy(rng.choice([-1, 1], (len(inputs), 1, 3)))
    labels = (torch.arange(len(inputs)) >= len(shapes)).long()
    return data.Shapes(inputs, labels, ("object", "scene"))


if __name__ == "__main__":
    torch.manual_seed(0)
    task = training.Classification(
        make_examples("train", 1500),
        make_examples("validation", 100),
        point_count=256,
        test_point_count=POINT_COUNT,
        augmentation={"mirror": True, "stretch": 0.15},
        label_smoothing=0.0,
    )
    network = models.PointNet(
        2,
        local_widths=(32,),
        global_widths=(64, 192),
        head_widths=(128,),
        input_transform=False,
        feature_transform=False,
    )
    print(training.fit(network, task, training.Settings(epochs=14, batch_size=64))[-1])
    models.save(network, SCENE_DETECTOR_WEIGHTS)
