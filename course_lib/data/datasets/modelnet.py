"""ModelNet40 (Wu et al., CVPR 2015): 12,311 CAD models of 40 classes, as 1,024 points each."""

from pathlib import Path
from zipfile import ZipFile

import numpy as np
import torch

from ..shapes import Shapes
from .downloads import Arrays, Source, find_members


def load_modelnet40(split: str) -> Shapes:
    """The official test split, or the official training split less every tenth shape.

    Those tenth shapes, counted in order of name, are the validation split.
    """
    points, labels, classes, names, splits = SOURCE.read("points label classes name split")
    order = np.argsort(names)
    official = order[splits[order] == ("test" if split == "test" else "train")]
    held_out = np.arange(len(official)) % 10 == 9
    selected = official if split == "test" else official[held_out == (split == "validation")]
    return Shapes(
        points=torch.from_numpy(points[selected]).float(),
        labels=torch.from_numpy(labels[selected]).long(),
        classes=tuple(classes.tolist()),
    )


def _convert(files: ZipFile) -> Arrays:
    """The archive has a file for each shape: ``ModelNet40/<class>/<split>/<name>.npy``."""
    members = find_members(files, "ModelNet40/*/*/*.npy")
    classes, labels = np.unique([Path(member).parts[-3] for member in members], return_inverse=True)
    return {
        "points": np.array([np.load(files.open(member)) for member in members], np.float16),
        "label": labels,
        "classes": classes,
        "name": np.array([Path(member).stem for member in members]),
        "split": np.array([Path(member).parts[-2] for member in members]),
    }


def _serialise_content(arrays: Arrays) -> bytes:
    """The shapes' names and half-precision points, in order of name."""
    order = np.argsort(arrays["name"])
    names, points = arrays["name"][order], arrays["points"][order]
    return "\n".join(names).encode() + points.astype("<f2").tobytes()


SOURCE = Source(
    title="ModelNet40",
    prepared="modelnet40/modelnet40_1024.npz",
    url="https://github.com/prasadsawant5/PointNet/archive/"
    "76fa94eff342546c58ba5c294ae22c4ef889f9c4.zip",
    terms="ModelNet40 (Wu et al., CVPR 2015, https://modelnet.cs.princeton.edu) is for academic "
    "research only.\nIts points were sampled by github.com/prasadsawant5/PointNet.",
    convert=_convert,
    serialise_content=_serialise_content,
    sha256="f11b326eee8f6c35683fc8c2e3c06a499fcd7c7f2a993287fc4963f472b53b7e",
)
