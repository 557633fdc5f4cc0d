"""The built-in rooms: furnished with the built-in objects, and generated from a seed."""

import numpy as np
import torch

from course_lib.data.scenes import Scene, Scenes

from ..objects import LabelledMesh, concatenate_meshes
from .layout import lay_out
from .scanner import scan_mesh

# A change to these, to the layout, to the scanner or to an object changes the data set, and the
# models trained on it must be trained again. New classes go last, so that indices stay valid.
ROOM_CLASSES = (
    "floor", "wall", "chair", "table", "sofa", "bed", "bookshelf", "lamp", "clutter", "ceiling",
)  # fmt: skip
CROP_PROBABILITY = 0.25  # hand-held scans often end below the ceiling
# Seeds far from the small ones that people type, so that a drawn room is in no split.
_SEEDS = {
    "train": range(1_000_000, 1_000_048),
    "validation": range(2_000_000, 2_000_008),
    "test": range(3_000_000, 3_000_016),
}


def make_room(seed: int = 0) -> LabelledMesh:
    """Generate a furnished room with a ceiling, at a random yaw.

    Args:
        seed: Determines the room's size, furniture and yaw.

    Returns:
        A mesh in metres, centred on the z axis, with its floor at z = 0. Its ``part_names`` are
        ``ROOM_CLASSES``. The door and the windows are holes in the walls.
    """
    rng = np.random.default_rng(seed)
    pieces, yaw = lay_out(rng), rng.uniform(0, 360)
    meshes = [(piece.rotate(yaw).vertices, piece.faces, piece.label) for piece in pieces]
    return concatenate_meshes(meshes, ROOM_CLASSES)


def load_rooms(split: str) -> Scenes:
    """Return noisy scans of one split's rooms, each with its points in random order."""
    return Scenes(tuple(_scan_room(seed) for seed in _SEEDS[split]), ROOM_CLASSES)


def _scan_room(seed: int) -> Scene:
    """Scan a room from two positions at eye level, on opposite sides of its centre."""
    room, rng = make_room(seed), np.random.default_rng([seed, 1])
    corners = room.vertices[:4, :2]  # of the floor, which is the first piece
    offset = (rng.uniform(0.1, 0.25, 2) * rng.choice([-1, 1], 2)) @ (corners[[1, 3]] - corners[0])
    positions = np.array([[*offset, 1.6], [*-offset, 1.6]])
    points, face_indices = scan_mesh(room.vertices, room.faces, positions, rng)
    max_height = rng.uniform(1.6, 2.3) if rng.random() < CROP_PROBABILITY else np.inf
    is_kept = points[:, 2] < max_height
    labels = room.face_parts[face_indices[is_kept]]
    return Scene(torch.from_numpy(points[is_kept]), torch.from_numpy(labels).long(), f"room_{seed}")
