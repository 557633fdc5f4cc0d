"""A simulated laser scanner, with occlusion, a density that falls with range, and noise."""

import numpy as np

from course_lib import geometry

DENSITY = 500  # points on a square metre close to the scanner
FULL_DENSITY_RANGE = 2  # metres; beyond it, the density is inversely proportional to the range
NOISE_RANGE = (0.003, 0.02)  # standard deviations in metres, from a laser to a depth camera
RESOLUTION = 160  # pixels along each side of the cube map
# The rotations of six cameras with a 90° field of view, which face along +x, +y, +z, -x, -y, -z.
_CUBE_MAP = [
    np.roll(np.eye(3), -1 - axis, axis=0) * [[sign], [1], [sign]]
    for sign in (1, -1)
    for axis in range(3)
]


def scan_mesh(
    vertices: np.ndarray, faces: np.ndarray, positions: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Sample the part of a mesh that is visible from any scanner position.

    Args:
        vertices: ``(V, 3)`` in metres.
        faces: ``(F, 3)`` triangles with outward normals.
        positions: ``(S, 3)`` scanner positions.
        rng: The source of the samples and the noise.

    Returns:
        ``(N, 3)`` noisy points, and the ``(N,)`` index of the face that each lies on.
    """
    a, b, c = vertices[faces.T]  # each (F, 3)
    normals = np.cross(b - a, c - a)
    double_areas = np.linalg.norm(normals, axis=1, keepdims=True)
    normals /= double_areas.clip(min=1e-12)
    sample = geometry.sample_mesh(vertices, faces, int(DENSITY * double_areas.sum() / 2), seed=rng)
    max_ranges = FULL_DENSITY_RANGE / rng.random(len(sample.points))

    is_scanned = np.zeros(len(sample.points), bool)
    for position in positions:
        is_front_face = ((position - a) * normals).sum(axis=1) > 0
        is_in_range = np.linalg.norm(sample.points - position, axis=1) < max_ranges
        indices = np.flatnonzero(is_front_face[sample.face_indices] & is_in_range & ~is_scanned)
        points = sample.points[indices]
        nearest = _find_nearest_faces(points, vertices, faces[is_front_face], position)
        occluders = np.flatnonzero(is_front_face)[nearest]
        # Compare with the occluder's plane, since depth varies within a pixel at a grazing angle.
        plane_distances = ((points - a[occluders]) * normals[occluders]).sum(axis=1)
        is_scanned[indices] = (nearest < 0) | (plane_distances > -0.01)
    noise = rng.normal(0, rng.uniform(*NOISE_RANGE), (is_scanned.sum(), 3))
    return sample.points[is_scanned] + noise, sample.face_indices[is_scanned]


def _find_nearest_faces(
    points: np.ndarray, vertices: np.ndarray, faces: np.ndarray, position: np.ndarray
) -> np.ndarray:
    """Return the first face in the direction of each point, or -1, from a cube map."""
    focal, middle = RESOLUTION / 2, (RESOLUTION - 1) / 2
    intrinsics = np.array([[focal, 0, middle], [0, focal, middle], [0, 0, 1]])
    sides = np.hstack([points - position, position - points]).argmax(axis=1)
    nearest = np.full(len(points), -1)
    for side, rotation in enumerate(_CUBE_MAP):
        camera = geometry.Camera(intrinsics, rotation, position)
        face_map = geometry.rasterise(vertices, faces, camera, (RESOLUTION, RESOLUTION)).faces
        pixels = camera.project(points[sides == side]).round().astype(int).clip(0, RESOLUTION - 1)
        nearest[sides == side] = face_map[pixels[:, 1], pixels[:, 0]]
    return nearest
