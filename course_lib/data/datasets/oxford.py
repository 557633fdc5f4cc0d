"""The Oxford sequences (Mikolajczyk et al., IJCV 2005): photographs with known homographies."""

import io

import numpy as np

from ..io.images import read_image
from .downloads import Arrays, Files, Source, find_members
from .photographs import Planar

# What changes from the first photograph to the sixth, ever more strongly.
SEQUENCES = {
    "bikes": "blur",
    "boat": "zoom and rotation",
    "graf": "viewpoint",
    "leuven": "light",
    "ubc": "compression",
}


def load_oxford(split: str) -> tuple[Planar, ...]:
    """Five scenes of six grey photographs."""
    homographies, *images = SOURCE.read(" ".join(["homographies", *SEQUENCES]))
    return tuple(map(Planar, SEQUENCES, map(tuple, images), homographies))


def _convert(files: Files) -> Arrays:
    def open_member(pattern: str) -> io.BytesIO:
        return io.BytesIO(files.read(find_members(files, pattern)[0]))

    images = {
        name: np.stack(
            [read_image(open_member(f"{name}/img{n}.p??"), grey=True) for n in range(1, 7)]
        )
        for name in SEQUENCES
    }
    homographies = [
        [np.eye(3), *(np.loadtxt(open_member(f"{name}/H1to{n}p")) for n in range(2, 7))]
        for name in SEQUENCES
    ]
    return images | {"homographies": np.array(homographies)}


def _serialise_content(arrays: Arrays) -> bytes:
    """The homographies and the images' sizes. Programs differ in their conversion to greyscale."""
    sizes = repr([arrays[name].shape for name in SEQUENCES])
    return arrays["homographies"].astype("<f8").tobytes() + sizes.encode()


SOURCE = Source(
    title="the Oxford sequences",
    prepared="oxford/oxford.npz",
    url="https://github.com/openMVG/Features_Repeatability/archive/"
    "69c4062485aa2e9135f65c93069342cd049cf321.zip",
    terms="The Oxford affine sequences (Mikolajczyk et al., IJCV 2005, "
    "http://www.robots.ox.ac.uk/~vgg/research/affine/) come with no licence that we know of: "
    "cite them, and do not pass them on.\n"
    "This copy is from github.com/openMVG/Features_Repeatability.",
    convert=_convert,
    serialise_content=_serialise_content,
    sha256="4588c442e47418d3b65e726c25e16bc2c966e3e983744362ec0c12066e5ab54a",
    unzipped_pattern="H1to2p",
)
