"""ModelNet10 (Wu et al., CVPR 2015): aligned CAD models of furniture, as meshes to render."""

import functools
import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from ..io.off import read_off
from ..meshes import Meshes
from .downloads import Arrays, Source, find_members

MAX_FACES = 2000  # larger meshes are left out: they would take most of the time to render
UNSEEN = ("bathtub", "toilet")  # the two smallest classes, and the least like the others


def load_modelnet10(split: str) -> Meshes:
    """The official test split, or the official training split less every tenth mesh.

    Those tenth meshes, in order of name, are the validation split. Both lack the unseen classes.
    """
    return _load_split(SOURCE, split)


@functools.cache  # renderings are kept for each Meshes object
def _load_split(source: Source, split: str) -> Meshes:
    vertices, faces, v_offset, f_offset, paths = source.read(
        "vertices faces v_offset f_offset path"
    )
    class_names, official = np.array([Path(path).parts[-3:-1] for path in paths]).T
    classes, labels = np.unique(class_names, return_inverse=True)
    order = np.argsort(paths)
    selected = order[official[order] == ("test" if split == "test" else "train")]
    if split != "test":
        selected = selected[~np.isin(class_names[selected], UNSEEN)]
        selected = selected[(np.arange(len(selected)) % 10 == 9) == (split == "validation")]
    vertex_arrays, face_arrays = np.split(vertices, v_offset[1:]), np.split(faces, f_offset[1:])
    surfaces = tuple((vertex_arrays[i], face_arrays[i].astype(np.int64)) for i in selected)
    return Meshes(surfaces, tuple(labels[selected].tolist()), tuple(classes.tolist()), UNSEEN)


def _convert(files: zipfile.ZipFile) -> Arrays:
    """The archive has a file for each mesh: ``ModelNet10/<class>/<split>/<name>.off``."""
    paths, vertices, faces = [], [], []
    for member in find_members(files, "ModelNet10/*/*/*.off"):
        with files.open(member) as file:
            _, face_count, *_ = re.findall(rb"\d+", file.read(64))
        if int(face_count) <= MAX_FACES:
            path: Any = zipfile.Path(files, member)
            mesh = read_off(path)
            paths.append("/".join(Path(member).parts[-4:]))
            vertices.append(mesh.points.astype(np.float32))
            faces.append(np.asarray(mesh.faces, np.uint16))
    return {
        "vertices": np.concatenate(vertices),
        "faces": np.concatenate(faces),
        "v_offset": np.cumsum([0, *map(len, vertices)]),
        "f_offset": np.cumsum([0, *map(len, faces)]),
        "path": np.array(paths),
    }


SOURCE = Source(
    title="ModelNet10",
    prepared="modelnet10/modelnet10_small_meshes.npz",
    url="https://3dvision.princeton.edu/projects/2014/3DShapeNets/ModelNet10.zip",
    terms="ModelNet10 (Wu et al., CVPR 2015, https://modelnet.cs.princeton.edu) is for academic "
    "research only.",
    convert=_convert,
    serialise_content=None,
    sha256="9d8679435fc07d1d26f13009878db164a7aa8ea5e7ea3c8880e42794b7307d51",
)
