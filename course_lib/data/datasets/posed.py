"""Photographs whose cameras are known: the built-in stereo pair, and Strecha's fountain."""

import functools
import io
from typing import NamedTuple

import numpy as np

from course_lib import geometry
from course_lib.geometry import Camera

from ..io.images import read_image
from .downloads import Arrays, Files, Source, find_members
from .stereo import BASELINE, CENTRE_SHIFT, motorcycle_scan


class View(NamedTuple):
    """A photograph, and the camera that took it."""

    image: np.ndarray
    """``(H, W, 3)`` bytes."""
    camera: Camera
    """Its intrinsics and pose."""


def motorcycle_views() -> tuple[View, View]:
    """Load the real stereo pair of the Middlebury motorcycle.

    Returns:
        The left and right views. The left camera is at the origin and looks along y, with z up.
    """
    from skimage.data import stereo_motorcycle

    left, right, _ = stereo_motorcycle()
    intrinsics = motorcycle_scan().intrinsics
    right_intrinsics = intrinsics + np.array([[0, 0, CENTRE_SHIFT], [0, 0, 0], [0, 0, 0]])
    return (
        View(left, Camera.looking_at(intrinsics, (0, 0, 0), (0, 1, 0))),
        View(right, Camera.looking_at(right_intrinsics, (BASELINE, 0, 0), (BASELINE, 1, 0))),
    )


def motorcycle_view(camera: Camera) -> View:
    """Render a novel view from the left photograph and its measured depth.

    Args:
        camera: The new camera, in the frame of :func:`motorcycle_views`.

    Returns:
        Its view. Pixels that are occluded in the left photograph are filled with a blur.
    """
    import cv2

    image, points, faces = _build_motorcycle_mesh()
    height, width, _ = image.shape
    raster = geometry.rasterise(points, faces, camera, (width, height))
    # Vertices are the left image's pixels, so their interpolated indices are pixel coordinates.
    rows, columns = np.divmod(faces[raster.faces], width)
    x, y = (
        np.einsum("hwc,hwc->hw", raster.weights, each.astype(np.float32))
        for each in (columns, rows)
    )
    is_visible = (raster.faces >= 0)[..., None].astype(np.float32)
    colours = cv2.remap(image, x, y, cv2.INTER_CUBIC) * is_visible
    sums, counts = (cv2.blur(cv2.blur(each, (31, 31)), (31, 31)) for each in (colours, is_visible))
    inpainted = (sums + 0.01 * image.mean()) / (counts[..., None] + 0.01)
    return View(np.where(is_visible, colours, inpainted).astype(np.uint8), camera)


@functools.cache
def _build_motorcycle_mesh() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A vertex for each pixel, and two triangles for each square with no depth discontinuity."""
    from scipy.ndimage import distance_transform_edt

    image, depth, intrinsics = motorcycle_scan()
    nearest = distance_transform_edt(np.isnan(depth), return_distances=False, return_indices=True)
    depth = depth[tuple(nearest)]
    points = geometry.depth_to_points(depth, intrinsics) @ motorcycle_views()[0].camera.rotation
    grid = np.arange(depth.size, dtype=np.int32).reshape(depth.shape)
    squares = np.stack([grid[:-1, :-1], grid[:-1, 1:], grid[1:, 1:], grid[1:, :-1]], axis=2)
    faces = squares[..., [0, 1, 2, 0, 2, 3]].reshape(-1, 3)
    a, b, c = depth.ravel()[faces.T]
    return image, points, faces[np.maximum(abs(a - b), abs(a - c)) < 0.02 * a]


def load_strecha(split: str) -> tuple[View, ...]:
    """Eleven views of a fountain, 768 by 512 pixels, in order along an arc. Metres, z up."""
    upright = np.diag([1.0, -1, -1])  # the survey's z axis points down
    views = []
    for image, rows in zip(*SOURCE.read("images cameras"), strict=True):
        intrinsics, to_world, centre = rows[:3] / [[4], [4], [1]], rows[4:7], rows[7]
        intrinsics[:2, 2] -= 0.375  # a pixel's centre, after four are merged into one
        views.append(View(image, Camera(intrinsics, to_world.T @ upright, upright @ centre)))
    return tuple(views)


def _convert(files: Files) -> Arrays:
    """A camera's file has K, the distortion, the rotation to the world, the centre and the size."""
    from PIL import Image

    images, cameras = [], []
    for member in find_members(files, "fountain-P11/gt_dense_cameras/*.camera"):
        cameras.append(np.loadtxt(io.BytesIO(files.read(member)), max_rows=8))
        photograph = find_members(files, f"fountain-P11/images*/{member[-15:-7]}")[0]
        image = Image.fromarray(read_image(io.BytesIO(files.read(photograph))))
        images.append(np.array(image.resize((768, 512), Image.Resampling.BOX)))
    return {"images": np.stack(images), "cameras": np.stack(cameras)}


SOURCE = Source(
    title="Strecha's fountain",
    prepared="strecha/fountain.npz",
    url="https://github.com/openMVG/SfM_quality_evaluation/archive/"
    "348a981ef51112e9848acfb20004f4ed6fbc6ce3.zip",
    terms="The fountain-P11 photographs (Strecha, von Hansen, Van Gool, Fua and Thoennessen, CVPR "
    "2008) come with no licence that we know of: cite them, and do not pass them on.\n"
    "This copy is from github.com/openMVG/SfM_quality_evaluation, a download of some 300 MB.",
    convert=_convert,
    serialise_content=lambda arrays: arrays["cameras"].astype("<f8").tobytes(),
    sha256="43c9815321159f1ca1e87c9136aa380490f6daa34da693dd8e2c650d701006ba",
    unzipped_pattern="0000.jpg.camera",
)
