"""Oakland (Munoz et al., CVPR 2009): 1.6 million labelled LiDAR points of streets in Pittsburgh."""

from pathlib import Path
from zipfile import ZipFile

import numpy as np
import torch

from ..scenes import UNLABELLED, Scene, Scenes
from .downloads import Arrays, Source, find_members

# The authors' labels that make up each class. The others, such as "undetermined", are left out.
CLASSES = {
    "ground": [*range(1200, 1207), 1301],
    "vegetation": [1300, *range(1302, 1307)],
    "building": [*range(1400, 1407), 1410, 1411, 1412],
    "vehicle": [1501],
    "pole": [1103, 1104, 1106, 1107, 1110, 1111, 1114, 1115, 1116, 1118, 1119],
    "wire": [1100, 1101, 1102, 1105],
}
# Whole tiles, in order of name: points held out at random would sit beside training points.
TILES = {"train": range(8), "validation": range(8, 10), "test": range(10, 17)}


def load_oakland(split: str) -> Scenes:
    """One scene for each tile, with its points in the order of its file."""
    millimetres, fine_labels, offsets, names = SOURCE.read("xyz_mm label offset tile")
    scenes = []
    for tile in TILES[split]:
        rows = slice(offsets[tile], offsets[tile + 1])
        members = [np.isin(fine_labels[rows], group) for group in CLASSES.values()]
        labels = np.select(members, range(len(CLASSES)), default=UNLABELLED)
        points = torch.from_numpy(millimetres[rows] / 1000)
        scenes.append(Scene(points, torch.from_numpy(labels).long(), Path(names[tile]).stem))
    return Scenes(tuple(scenes), tuple(CLASSES))


def _convert(files: ZipFile) -> Arrays:
    """A tile is a table with the columns x, y, z (in metres), label and confidence."""
    members = {Path(path).name: path for path in find_members(files, "oakland_*.xyz_label_conf")}
    names = sorted(members)
    tiles = [np.loadtxt(files.open(members[name]), usecols=range(4), ndmin=2) for name in names]
    rows = np.concatenate(tiles)
    return {
        "xyz_mm": np.rint(1000 * rows[:, :3]).astype(np.int32),  # integers hash alike everywhere
        "label": rows[:, 3].astype(np.uint16),
        "offset": np.cumsum([0, *map(len, tiles)]),
        "tile": np.array(names),
    }


def _serialise_content(arrays: Arrays) -> bytes:
    """Everything that is used: the tiles' names and sizes, and every point with its label."""
    numbers = (arrays[key].astype("<i4").tobytes() for key in ("offset", "xyz_mm", "label"))
    return "\n".join(arrays["tile"]).encode() + b"".join(numbers)


SOURCE = Source(
    title="Oakland",
    prepared="oakland/oakland.npz",
    url="https://github.com/JyotsnaT/3D_point_segmentation/archive/"
    "aab639d3e51f7c97b5f8cc0c95275249cee0965b.zip",
    terms="The Oakland 3-D Point Cloud Dataset (Munoz, Bagnell, Vandapel and Hebert, CVPR 2009, "
    "https://www.cs.cmu.edu/~vmr/datasets/oakland_3d/cvpr09/doc/) comes with no licence that we "
    "know of: cite it, and do not pass it on.\n"
    "This copy is from github.com/JyotsnaT/3D_point_segmentation.",
    convert=_convert,
    serialise_content=_serialise_content,
    sha256="0d5fb2254dcd8e2a303fff762cfa3f64f14905fde0f604fb35081147dc39664c",
)
