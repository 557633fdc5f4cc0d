"""Families of human bodies and faces, made from MakeHuman's CC0 mesh and morph targets.

All members of a family share their triangles, so vertex ``i`` corresponds across all of them.
``scripts/make_people.py`` builds the file that this reads.
"""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

# For each pose, rotations in degrees about x, y and z at the left joints and then at the right
# ones: shoulder, elbow, hip, knee. The person faces -y, with their left towards +x.
_POSES: dict[str, dict[int, tuple[float, float, float]]] = {
    "standing": {},
    "walking": {
        0: (30, 30, 0),
        4: (-30, -30, 0),
        2: (-28, 0, 0),
        3: (12, 0, 0),
        6: (16, 0, 0),
        7: (32, 0, 0),
    },
    "waving": {0: (0, 32, 0), 4: (-45, 50, 0), 5: (0, 65, 0)},
    "sitting": {
        0: (-20, 28, 0),
        4: (-20, -28, 0),
        2: (-75, 0, 0),
        3: (75, 0, 0),
        6: (-75, 0, 0),
        7: (75, 0, 0),
    },
    "cheering": {0: (0, -85, 0), 4: (0, 85, 0), 2: (0, -15, 0), 6: (0, 15, 0)},
}
BODY_POSES = tuple(_POSES)
_JOINT_COUNT = 8


class Person(NamedTuple):
    """A mesh in metres, z up, facing -y."""

    vertices: np.ndarray
    """``(V, 3)``."""
    faces: np.ndarray
    """``(F, 3)`` indices into ``vertices``, the same for the whole family."""
    sliders: dict[str, float]
    """The value of every slider of its family. Between -1 and 1 is ordinary."""


def make_body(
    seed: int | None = None, pose: str = "standing", sliders: Mapping[str, float] | None = None
) -> Person:
    """Generate a human body from morph targets, and pose it by linear blend skinning.

    Args:
        seed: Draws every slider at random. Without one they are 0, the mean body.
        pose: One of ``BODY_POSES``.
        sliders: Morph target weights to set by name, such as ``{"height": 1}``.

    Returns:
        A mesh of about 3,000 vertices, standing on z = 0.
    """
    if pose not in _POSES:
        raise ValueError(f"No pose {pose!r}. The poses are {', '.join(_POSES)}.")
    morphed, faces, values = _morph_mesh("body", seed, sliders or {})
    vertices = _apply_pose(morphed[:-_JOINT_COUNT], morphed[-_JOINT_COUNT:], _POSES[pose])
    return Person(vertices - (0, 0, vertices[:, 2].min()), faces, values)


def make_face(seed: int | None = None, sliders: Mapping[str, float] | None = None) -> Person:
    """Generate the front of a head from morph targets.

    Args:
        seed: Draws every slider at random. Without one they are 0, the mean face.
        sliders: Morph target weights to set by name.

    Returns:
        A mesh centred on the origin.
    """
    return _morph_mesh("face", seed, sliders or {})


@functools.cache
def _load_arrays() -> dict[str, np.ndarray]:
    with np.load(Path(__file__).with_name("people.npz")) as file:
        return dict(file)


def _morph_mesh(family: str, seed: int | None, overrides: Mapping[str, float]) -> Person:
    mean, faces, names, morph_targets = (
        _load_arrays()[f"{family}_{part}"] for part in ("mean", "faces", "sliders", "moves")
    )
    if unknown := set(overrides) - set(names):
        raise ValueError(f"No slider {unknown.pop()!r}. The sliders are {', '.join(names)}.")
    random_values = (
        np.zeros(len(names))
        if seed is None
        else np.random.default_rng(seed).uniform(-1, 1, len(names))
    )
    values = dict(zip(names.tolist(), random_values.tolist(), strict=True)) | dict(overrides)
    return Person(
        mean + np.tensordot(np.array([*values.values()], float), morph_targets, 1),
        faces.astype(np.int64),
        values,
    )


def _apply_pose(
    vertices: np.ndarray, joints: np.ndarray, joint_angles: Mapping[int, tuple[float, float, float]]
) -> np.ndarray:
    """Linear blend skinning: each vertex is a weighted sum of its bones' transformations."""
    from scipy.spatial.transform import Rotation

    def rotate_about_joint(points: np.ndarray, joint: int) -> np.ndarray:
        rotation = Rotation.from_euler(
            "yxz", np.take(joint_angles.get(joint, (0, 0, 0)), [1, 0, 2]), degrees=True
        )
        return rotation.apply(points - joints[joint]) + joints[joint]

    posed = vertices.copy()
    for joint, weights in enumerate(_load_arrays()["body_weights"].T):
        transformed = rotate_about_joint(vertices, joint)
        if joint % 2:  # an elbow or a knee also follows the joint above it
            transformed = rotate_about_joint(transformed, joint - 1)
        posed += weights[:, None] * (transformed - vertices)
    return posed
