"""Visual localization: triangulate a map from posed views, and estimate a new view's pose in it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from course_lib import data, geometry
from course_lib.geometry import Camera, Keypoints

from .matching import MatcherSource, load_matcher

MAP_TOLERANCE, POSE_TOLERANCE = 1.5, 2.0  # reprojection errors in pixels
MIN_PARALLAX_DEGREES = 1.0
NEIGHBOUR_VIEW_COUNT = 3


@dataclass(frozen=True, repr=False)
class SceneMap:
    """A sparse map: 3D points, and the keypoints that observe them.

    Attributes:
        points: ``(P, 3)`` coordinates.
        colors: ``(P, 3)`` uint8 colours.
        keypoints: The keypoints of each view.
        point_of: For each view, the ``(N,)`` index of each keypoint's 3D point, or -1.
    """

    points: np.ndarray
    colors: np.ndarray
    keypoints: tuple[Keypoints, ...]
    point_of: tuple[np.ndarray, ...]

    def __repr__(self) -> str:
        return f"SceneMap({len(self.points):,} points, {len(self.keypoints)} views)"


class Location(NamedTuple):
    """The pose of a query image, and its 2D-3D correspondences.

    Attributes:
        camera: The estimated camera, or None if no pose has enough inliers.
        points: The ``(K, 3)`` matched points of the map.
        pixels: Their ``(K, 2)`` keypoints in the query image.
        inliers: A ``(K,)`` mask of the correspondences that agree with ``camera``.
    """

    camera: Camera | None
    points: np.ndarray
    pixels: np.ndarray
    inliers: np.ndarray


def build_map(
    views: Sequence[data.View], matcher: MatcherSource = "superglue", keypoint_count: int = 2048
) -> SceneMap:
    """Match each view with the three nearest, link the matches into tracks, and triangulate them.

    A point is kept if every reprojection error is under 1.5 pixels, at the resolution at which
    keypoints are detected, and its parallax is at least a degree.

    Args:
        views: Undistorted images with their cameras.
        matcher: As for :func:`match_images`.
        keypoint_count: The maximum number of keypoints in each image.

    Returns:
        The map.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    if len(views) < 2:
        raise ValueError(f"A map needs at least 2 views, got {len(views)}.")
    match, cameras = load_matcher(matcher), [camera for _, camera in views]
    keypoints = tuple(geometry.detect_keypoints(image, keypoint_count) for image, _ in views)
    pixels = np.concatenate([view.points.numpy() for view in keypoints]).astype(float)
    offsets = np.cumsum([0, *map(len, keypoints)])
    tolerance = MAP_TOLERANCE * max(view.coarseness for view in keypoints)

    edges = [np.zeros((0, 2), int)]
    for a, b in _select_view_pairs(cameras):
        pairs = match(keypoints[a], keypoints[b]).numpy(force=True) + offsets[[a, b]]
        # One wrong match would merge two tracks and invalidate both, so each is verified first.
        edges.append(pairs[_triangulate([cameras[a], cameras[b]], pixels[pairs.T], tolerance)[1]])
    i, j = np.concatenate(edges).T
    graph = coo_array((np.ones(len(i)), (i, j)), shape=(len(pixels),) * 2)
    _, components = connected_components(graph, directed=False)
    is_track = np.bincount(components) > 1
    track_indices = np.split(_compact_indices(is_track)[components], offsets[1:-1])  # by view

    observations = np.full((len(views), is_track.sum(), 2), np.nan)
    colors = np.zeros((is_track.sum(), 3), np.uint8)
    for index, (tracks, (image, _)) in enumerate(zip(track_indices, views, strict=True)):
        tracked_pixels = keypoints[index].points.numpy()[tracks >= 0]
        observations[index, tracks[tracks >= 0]] = tracked_pixels
        colors[tracks[tracks >= 0]] = _sample_colors(image, tracked_pixels)
    points, is_valid = _triangulate(cameras, observations, tolerance)
    if not is_valid.any():
        raise ValueError(
            "No point could be triangulated. The views must overlap, have different camera "
            "centres, and have correct poses and intrinsics."
        )
    points, point_indices, point_of = (
        points[is_valid],
        np.append(_compact_indices(is_valid), -1),
        [],
    )
    for camera, view, tracks in zip(cameras, keypoints, track_indices, strict=True):
        # A track can have two keypoints in one view, of which only one was triangulated.
        errors = np.linalg.norm(
            camera.project(points[point_indices[tracks]]) - view.points.numpy(), axis=1
        )
        point_of.append(np.where(errors < tolerance, point_indices[tracks], -1))
    return SceneMap(points, colors[is_valid], keypoints, tuple(point_of))


def locate(
    image: str | Path | geometry.Array,
    intrinsics: geometry.Array,
    scene: SceneMap,
    matcher: MatcherSource = "superglue",
    keypoint_count: int = 2048,
) -> Location:
    """Match a query image with every view of a map, and estimate its pose by PnP with RANSAC.

    Args:
        image: An image file, or an ``(H, W)`` or ``(H, W, 3)`` array.
        intrinsics: Its ``(3, 3)`` camera matrix.
        scene: The map.
        matcher: As for :func:`match_images`.
        keypoint_count: The maximum number of keypoints in ``image``.

    Returns:
        The camera and the correspondences.
    """
    match = load_matcher(matcher)
    image = data.read_image(image) if isinstance(image, str | Path) else image
    query, pairs = geometry.detect_keypoints(image, keypoint_count), []
    for keypoints, point_of in zip(scene.keypoints, scene.point_of, strict=True):
        i, j = match(query, keypoints).numpy(force=True).T
        pairs.append(np.stack([i, point_of[j]], axis=1)[point_of[j] >= 0])
    # Several views can give the same correspondence.
    query_indices, point_indices = np.unique(np.concatenate(pairs), axis=0).T
    points, pixels = scene.points[point_indices], query.points.numpy()[query_indices].astype(float)
    tolerance = POSE_TOLERANCE * query.coarseness
    camera, inliers = geometry.solve_pose(points, pixels, intrinsics, tolerance)
    return Location(camera, points, pixels, inliers)


def _select_view_pairs(cameras: Sequence[Camera]) -> list[tuple[int, int]]:
    """Pair each view with its nearest neighbours, except those with no baseline to it."""
    centres, pairs = np.stack([camera.centre for camera in cameras]), set()
    for a, row in enumerate(geometry.pairwise_distances(centres, centres)):
        neighbours = [int(b) for b in row.argsort(kind="stable") if row[b] > 0.01 * row.max()]
        pairs |= {(min(a, b), max(a, b)) for b in neighbours[:NEIGHBOUR_VIEW_COUNT]}
    return sorted(pairs)


def _triangulate(
    cameras: Sequence[Camera], pixels: np.ndarray, tolerance: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the ``(N, 3)`` points of ``(V, N, 2)`` pixels, and a mask of the valid points."""
    points, is_visible = geometry.triangulate(cameras, pixels), np.isfinite(pixels[..., 0])
    errors = np.linalg.norm([camera.project(points) for camera in cameras] - pixels, axis=2)
    rays = np.stack([camera.rays(view) for camera, view in zip(cameras, pixels, strict=True)])
    # The mean of two unit vectors has the length cos(half their angle).
    mean_ray_lengths = np.linalg.norm(np.nansum(rays, axis=0), axis=1) / is_visible.sum(axis=0)
    has_parallax = mean_ray_lengths < np.cos(np.radians(MIN_PARALLAX_DEGREES / 2))
    return points, has_parallax & ((errors < tolerance) | ~is_visible).all(axis=0)


def _compact_indices(mask: np.ndarray) -> np.ndarray:
    """Return each true entry's index among the true entries, and -1 for the others."""
    return np.where(mask, mask.cumsum() - 1, -1)


def _sample_colors(image: geometry.Array, pixels: np.ndarray) -> np.ndarray:
    from skimage.util import img_as_ubyte

    columns, rows = np.rint(pixels).astype(int).T
    samples = np.atleast_3d(np.asarray(image))[rows, columns, :3]
    return img_as_ubyte(samples) if len(samples) else samples
