"""The Labeled Princeton Segmentation Benchmark: 380 meshes of 19 classes, with 94 parts.

The meshes are from Chen, Golovinskiy and Funkhouser (SIGGRAPH 2009), and their labels from
Kalogerakis, Hertzmann and Singh (SIGGRAPH 2010).
"""

import re
import tempfile
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import torch

from course_lib import geometry

from ..io import read_points
from ..shapes import Shapes
from .downloads import Arrays, Source, find_members

POINT_COUNT = 2048
# The benchmark has no official split. Ours goes by a mesh's index in its class, modulo ten.
SPLIT_RESIDUES = {"train": (0, 1, 3, 4, 6, 7), "validation": (9,), "test": (2, 5, 8)}
# Names in the files that are unclear, and their replacements.
_RENAMED = {
    "fourleg": "quadruped",
    "plier": "pliers",
    "earhorn": "ear or horn",
    "chair support": "chair seat",
    "chair arm": "chair back post",
    "chair backsupport": "chair backrest",
    "table support": "table top",
    "hand hand": "hand palm",
}


def load_psb(split: str) -> Shapes:
    """Shapes rotated from y up to z up. Most are then upright, but they were never aligned."""
    points, parts, part_names, labels, classes, mesh_ids = SOURCE.read(
        "points part part_names label classes mesh_id"
    )
    earlier_in_class = (labels[:, None] == labels) & (mesh_ids[:, None] > mesh_ids)
    selected = np.isin(earlier_in_class.sum(axis=1) % 10, SPLIT_RESIDUES[split])
    # Numbering parts by name makes the indices independent of the order of the files.
    part_names, indices = np.unique(part_names, return_inverse=True)
    upright = geometry.to_z_up(torch.from_numpy(points[selected]).float(), "y")
    return Shapes(
        points=geometry.normalise(upright),  # half precision left some just outside the ball
        labels=torch.from_numpy(labels[selected]).long(),
        classes=tuple(map(_format_name, classes)),
        parts=torch.from_numpy(indices[parts[selected]]).long(),
        part_names=tuple(map(_format_name, part_names)),
        part_classes=tuple(classes.tolist().index(name.split("/")[0]) for name in part_names),
    )


def _format_name(name: str) -> str:
    """``"Armadillo/lowerLeg"`` becomes ``"armadillo lower leg"``."""
    words = name.lower().replace("/", " ")
    for old, new in _RENAMED.items():
        words = words.replace(old, new)
    return re.sub(r"\b(lower|upper|big|medium|small|tiny|base|finger)\B", r"\1 ", words)


def _convert(files: ZipFile) -> Arrays:
    """The archive has ``<class>/<number>.off`` and ``<number>_labels.txt`` for each mesh."""
    label_files = find_members(files, "LabeledDB_new/*/*_labels.txt")
    stems = [path.removesuffix("_labels.txt") for path in label_files]
    meshes = dict(sorted((int(Path(stem).name), stem) for stem in stems))
    points, parts, part_names = zip(
        *(_sample_labelled_mesh(files, stem) for stem in meshes.values()), strict=True
    )
    classes, labels = np.unique(
        [Path(stem).parent.name for stem in meshes.values()], return_inverse=True
    )
    all_part_names = np.unique(np.concatenate(part_names))
    return {
        "points": geometry.normalise(np.stack(points)).astype(np.float16),
        "part": np.searchsorted(all_part_names, np.stack(parts)),
        "part_names": all_part_names,
        "label": labels,
        "classes": classes,
        "mesh_id": np.array(list(meshes)),
    }


def _sample_labelled_mesh(files: ZipFile, stem: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """``(2048, 3)`` points on a mesh, the name of each one's part, and the names of all parts."""
    with tempfile.TemporaryDirectory() as directory:
        mesh = read_points(files.extract(f"{stem}.off", directory))
    # The labels alternate between a part's name and the numbers of its faces, counted from 1.
    text = files.read(f"{stem}_labels.txt").decode()
    listed = re.findall(r"([A-Za-z]\w*)\s+(\d[\d\s]*)", text)
    numbers = [np.array(faces.split(), dtype=int) for _, faces in listed]
    names = np.array([f"{Path(stem).parent.name}/{name}" for name, _ in listed])
    faces, face_parts = np.concatenate(numbers) - 1, np.repeat(names, [*map(len, numbers)])
    if mesh.faces is None or faces.min() < 0 or faces.max() >= len(mesh.faces):
        raise ValueError(f"the labels of {stem}.off name faces that it does not have")
    sample = geometry.sample_mesh(
        mesh.points, mesh.faces[faces], POINT_COUNT, seed=int(Path(stem).name)
    )
    return sample.points, face_parts[sample.face_indices], names


def _serialise_content(arrays: Arrays) -> bytes:
    """Each mesh's number and class, and the parts' names. The points are a random sample."""
    meshes = zip(arrays["classes"][arrays["label"]], arrays["mesh_id"], strict=True)
    names = [f"{kind}/{number}" for kind, number in meshes] + arrays["part_names"].tolist()
    return "\n".join(sorted(names)).encode()


SOURCE = Source(
    title="Labeled PSB",
    prepared="psb/psb_2048.npz",
    url="https://github.com/Aed3r/MultimediaRetrieval/archive/"
    "8c2ceb13e8665953586b2f6f495970c243c65cb7.zip",
    terms="The Labeled PSB (Kalogerakis, Hertzmann and Singh, SIGGRAPH 2010, on the meshes of "
    "Chen, Golovinskiy and Funkhouser, SIGGRAPH 2009) comes with no licence that we know of: cite "
    "both, and do not pass it on.\nThis copy is from github.com/Aed3r/MultimediaRetrieval.",
    convert=_convert,
    serialise_content=_serialise_content,
    sha256="176a5fb35fd9186a61d221a54ba9b7c0b131469223f71a390572423c73e16aa1",
)
