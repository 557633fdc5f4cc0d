"""The built-in objects: everyday things, generated as part-labelled meshes from a seed."""

import functools
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import torch

from course_lib import geometry
from course_lib.data.meshes import Meshes
from course_lib.data.shapes import Shapes, build_part_names

from . import furniture, household, vehicles

# Each kind's builder and its parts. A new kind or a changed builder changes the data set, and
# the models trained on it must be trained again.
_BUILDERS: dict[str, tuple[Callable[[np.random.Generator], furniture.Parts], str]] = {
    "airplane": (vehicles.make_airplane, "body wing tail engine"),
    "bed": (furniture.make_bed, "frame mattress pillow"),
    "bench": (furniture.make_bench, "seat back leg arm"),
    "bookshelf": (furniture.make_bookshelf, "frame shelf book"),
    "bottle": (household.make_bottle, "body neck cap"),
    "car": (vehicles.make_car, "body cabin wheel"),
    "chair": (furniture.make_chair, "seat back leg arm"),
    "guitar": (household.make_guitar, "body neck head"),
    "lamp": (furniture.make_lamp, "base shade stem"),
    "mug": (household.make_mug, "body handle"),
    "sofa": (furniture.make_sofa, "seat back leg arm"),
    "stool": (furniture.make_stool, "seat leg"),
    "table": (furniture.make_table, "top leg"),
    "teapot": (household.make_teapot, "body handle spout lid"),
    "vase": (household.make_vase, "body neck handle"),
}
OBJECT_KINDS = tuple(_BUILDERS)

POINT_COUNT = 1024
TILT = 25  # degrees, at most, about each horizontal axis
# Seeds far from the small ones that people type, so that a drawn object is in no split.
_SEEDS = {
    "train": range(1_000_000, 1_000_100),
    "validation": range(2_000_000, 2_000_020),
    "test": range(3_000_000, 3_000_060),
}


@dataclass(frozen=True, repr=False)
class LabelledMesh:
    """A triangle mesh in metres, z up, with a part label on every face."""

    vertices: np.ndarray
    """``(V, 3)``."""
    faces: np.ndarray
    """``(F, 3)`` indices into ``vertices``."""
    face_parts: np.ndarray
    """``(F,)`` indices into ``part_names``."""
    part_names: tuple[str, ...]

    def __repr__(self) -> str:
        return f"LabelledMesh({len(self.vertices):,} vertices, {len(self.faces):,} faces)"


def concatenate_meshes(
    meshes: Iterable[tuple[np.ndarray, np.ndarray, str]], part_names: tuple[str, ...]
) -> LabelledMesh:
    """Concatenate meshes, each given by its vertices, its faces and the name of its part."""
    vertices, faces, parts, offset = [], [], [], 0
    for corners, triangles, part in meshes:
        vertices.append(corners)
        faces.append(triangles + offset)
        parts.append(np.full(len(triangles), part_names.index(part)))
        offset += len(corners)
    arrays = np.concatenate(vertices), np.concatenate(faces), np.concatenate(parts)
    return LabelledMesh(*arrays, part_names)


def make_object(kind: str, seed: int = 0) -> LabelledMesh:
    """Generate one object.

    Args:
        kind: One of ``OBJECT_KINDS``.
        seed: Determines its structure and proportions.

    Returns:
        An upright mesh in metres, with a part label on every face.
    """
    if kind not in _BUILDERS:
        raise ValueError(f"No object {kind!r}. The kinds are {', '.join(OBJECT_KINDS)}.")
    build, names = _BUILDERS[kind]
    parts = build(np.random.default_rng([zlib.crc32(kind.encode()), seed]))
    labelled = [(*solid.mesh(), part) for part, solids in parts for solid in solids]
    return concatenate_meshes(labelled, tuple(names.split()))


def clean_cloud(kind: str, seed: int = 0, count: int = POINT_COUNT) -> torch.Tensor:
    """Sample the surface of :func:`make_object`, without noise, outliers or occlusion.

    Args:
        kind: One of ``OBJECT_KINDS``.
        seed: Determines the object's structure and proportions.
        count: The number of points.

    Returns:
        ``(count, 3)`` float32 points, normalised to the unit ball.
    """
    mesh = make_object(kind, seed)
    points = geometry.sample_mesh(mesh.vertices, mesh.faces, count, seed=0).points
    return torch.tensor(geometry.normalise(points), dtype=torch.float32)


FAMILIES = ("airplane", "car", "chair")


def load_families(split: str) -> Shapes:
    """Clean clouds of three kinds of object, each in its own canonical pose."""
    seeds = _SEEDS[split]
    count = 400 if split == "train" else len(seeds) // 2
    points = _sample_families(range(seeds.start, seeds.start + count)).clone()
    return Shapes(points, torch.arange(len(FAMILIES)).repeat(count), FAMILIES)


@functools.cache
def _sample_families(seeds: range) -> torch.Tensor:
    return torch.stack([clean_cloud(kind, seed) for seed in seeds for kind in FAMILIES])


@functools.cache  # renderings are kept for each Meshes object
def load_surfaces(split: str) -> Meshes:
    """The objects as meshes. Guitars and teapots occur in the test split alone."""
    unseen = ("guitar", "teapot")
    kinds = [kind for kind in OBJECT_KINDS if split == "test" or kind not in unseen]
    seeds = _SEEDS[split][: 100 if split == "train" else 10]
    meshes = [make_object(kind, seed) for seed in seeds for kind in kinds]
    labels = tuple(map(OBJECT_KINDS.index, kinds)) * len(seeds)
    return Meshes(
        tuple((each.vertices, each.faces) for each in meshes), labels, OBJECT_KINDS, unseen
    )


def load_objects(split: str) -> Shapes:
    """Imperfect scans of the objects: at any yaw, tilted, incomplete and noisy."""
    part_names, part_classes = build_part_names(
        {kind: _BUILDERS[kind][1].split() for kind in _BUILDERS}
    )
    points, parts = _scan_objects(split)
    labels = torch.arange(len(_BUILDERS)).repeat(len(_SEEDS[split]))
    first_parts = torch.tensor([part_classes.index(label) for label in range(len(_BUILDERS))])
    parts = parts + first_parts[labels, None]
    return Shapes(points.clone(), labels, OBJECT_KINDS, parts, part_names, part_classes)


@functools.cache
def _scan_objects(split: str) -> tuple[torch.Tensor, torch.Tensor]:
    rng = np.random.default_rng(_SEEDS[split].start)
    scans = [
        _scan_object(make_object(kind, seed), rng) for seed in _SEEDS[split] for kind in _BUILDERS
    ]
    points, parts = (torch.from_numpy(np.stack(column)) for column in zip(*scans, strict=True))
    points = geometry.normalise(points.float().contiguous())
    # Most points are a little off the surface, and one in twenty is far off it.
    noise_scales = np.where(rng.random((*points.shape[:2], 1)) < 0.05, 0.12, 0.008)
    points += torch.from_numpy(noise_scales * rng.standard_normal(points.shape, np.float32))
    return geometry.normalise(points), parts


def _scan_object(mesh: LabelledMesh, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return points and their parts: scaled, rotated, and up to half cropped by a plane."""
    from scipy.spatial.transform import Rotation

    sample_count = int(POINT_COUNT / rng.uniform(0.5, 1))
    sample = geometry.sample_mesh(mesh.vertices, mesh.faces, sample_count, seed=rng)
    visible = np.sort(np.argsort(sample.points @ rng.normal(size=3))[:POINT_COUNT])
    pose = Rotation.from_euler("xyz", rng.uniform(-1, 1, 3) * (TILT, TILT, 180), degrees=True)
    points = pose.apply(sample.points[visible] * rng.uniform(0.8, 1.2, 3))
    return points, mesh.face_parts[sample.face_indices[visible]]
