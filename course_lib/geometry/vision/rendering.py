"""Software rendering of meshes with a z-buffer, which needs no display or GPU."""

from typing import NamedTuple

import numpy as np

from course_lib.kernels.dispatch import dispatch_to_kernel

from .._arrays import Array, as_faces, as_numpy, compute_scale
from .cameras import Camera


class Raster(NamedTuple):
    """The nearest face at the centre of each pixel.

    Attributes:
        depth: ``(H, W)`` depths along the optical axis; NaN for the background.
        faces: ``(H, W)`` face indices; -1 for the background.
        weights: ``(H, W, 3)`` barycentric coordinates of the visible point.

    Example:
        >>> camera = geometry.Camera(np.eye(3), np.eye(3), [0, 0, -1])
        >>> triangle = [[0, 0, 0], [4, 0, 0], [0, 4, 0]]
        >>> geometry.rasterise(triangle, [[0, 1, 2]], camera, (2, 2)).weights[1, 1].tolist()
        [0.5, 0.25, 0.25]
    """

    depth: np.ndarray
    faces: np.ndarray
    weights: np.ndarray


def rasterise(vertices: Array, faces: Array, camera: Camera, size: tuple[int, int]) -> Raster:
    """Find the visible face at each pixel.

    There is no back-face culling. A face with a vertex behind the camera is omitted.

    Args:
        vertices: ``(V, 3)`` positions.
        faces: ``(F, 3)`` vertex indices.
        camera: The camera.
        size: The image's width ``W`` and height ``H``, in pixels.

    Returns:
        ``(H, W)`` depths, ``(H, W)`` face indices and ``(H, W, 3)`` barycentric coordinates.

    Example:
        >>> camera = geometry.Camera(np.eye(3), np.eye(3), [0, 0, -1])
        >>> triangle = [[0, 0, 0], [1, 0, 0], [0, 1, 0]]
        >>> geometry.rasterise(triangle, [[0, 1, 2]], camera, (2, 2)).faces.tolist()
        [[0, 0], [0, -1]]
    """
    points, shape = as_numpy(vertices, float), size[::-1]
    faces = as_numpy(as_faces(faces, len(points), allow_empty=True))
    screen = np.column_stack([camera.project(points), 1 / camera.depths(points).clip(min=1e-300)])
    z_buffer, face_ids = np.zeros(shape), np.full(shape, -1)
    weights = np.zeros((*shape, 3), np.float32)
    draw_triangles(screen, faces, z_buffer, face_ids, weights)
    return Raster(1 / np.where(face_ids >= 0, z_buffer, np.nan), face_ids, weights)


@dispatch_to_kernel
def draw_triangles(
    screen: Array, faces: Array, z_buffer: Array, face_ids: Array, weights: Array
) -> None:
    """Test every face against every pixel, and update the last three arrays in place.

    Args:
        screen: ``(V, 3)`` rows of x, y and inverse depth, which is linear in screen space.
        faces: ``(F, 3)`` vertex indices.
        z_buffer: ``(H, W)`` inverse depth of the nearest face.
        face_ids: ``(H, W)`` index of that face.
        weights: ``(H, W, 3)`` perspective-correct barycentric coordinates.
    """
    pixels = np.dstack([*np.indices(z_buffer.shape)[::-1], np.ones(z_buffer.shape)])  # (x, y, 1)
    for face, triangle in enumerate(screen[faces]):
        homogeneous = np.column_stack([triangle[:, :2], np.ones(3)])
        if np.isfinite(homogeneous).all() and abs(np.linalg.det(homogeneous)) > 1e-12:
            barycentric = pixels @ np.linalg.inv(homogeneous)
            inverse_depth = barycentric @ triangle[:, 2]
            visible = (barycentric.min(axis=-1) > -1e-9) & (inverse_depth > z_buffer)
            z_buffer[visible], face_ids[visible] = inverse_depth[visible], face
            weights[visible] = barycentric[visible] * triangle[:, 2] / inverse_depth[visible, None]


class Rendering(NamedTuple):
    """A shaded image of a mesh, with its mask and its depth map.

    Attributes:
        image: ``(H, W)`` intensities from 0 to 1, on a white background.
        mask: ``(H, W)`` booleans, true on the mesh.
        depth: ``(H, W)`` depths along the optical axis; NaN outside the mask.

    Example:
        >>> camera = geometry.Camera(np.eye(3), np.eye(3), [0, 0, -2])
        >>> triangle = [[0, 0, 0], [2, 0, 0], [0, 2, 0]]
        >>> geometry.render(triangle, [[0, 1, 2]], camera, (2, 2)).depth.tolist()
        [[2.0, 2.0], [2.0, nan]]
    """

    image: np.ndarray
    mask: np.ndarray
    depth: np.ndarray


def render(
    vertices: Array,
    faces: Array,
    camera: Camera,
    size: tuple[int, int] = (64, 64),
    light: tuple[float, float, float] = (-0.4, -0.7, -0.6),
) -> Rendering:
    """Render a grey mesh with flat Lambertian shading and no shadows.

    The intensity is 0.2, plus 0.65 times the cosine between the normal and the light.

    Args:
        vertices: ``(V, 3)`` positions.
        faces: ``(F, 3)`` vertex indices.
        camera: The camera.
        size: The image's width ``W`` and height ``H``, in pixels.
        light: The direction towards the light, in the camera's frame. By default it is to the
            left of the camera, above it and behind it.

    Returns:
        The image, the mask and the depth map, each ``(H, W)``.

    Example:
        >>> camera = geometry.Camera(np.eye(3), np.eye(3), [0, 0, -1])
        >>> triangle = [[0, 0, 0], [1, 0, 0], [0, 1, 0]]
        >>> image = geometry.render(triangle, [[0, 1, 2]], camera, (3, 1), light=(0, 0, -1)).image
        >>> (100 * image).round().tolist()
        [[85.0, 85.0, 100.0]]
    """
    depth, face_ids, _ = rasterise(vertices, faces, camera, size)
    mask = face_ids >= 0
    visible = np.flatnonzero(np.bincount(face_ids[mask]))  # np.unique, without its sort
    triangles = as_numpy(vertices, float)[as_numpy(faces, int)[visible]] - camera.centre
    triangles /= compute_scale(depth[mask].max(initial=0)).item()
    normals = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
    # Files disagree on the winding order, so normals are oriented towards the camera.
    normals *= -np.sign((normals * triangles[:, 0]).sum(axis=1, keepdims=True))
    direction = np.array(light) @ camera.rotation / np.linalg.norm(light)
    shades = np.ones(len(faces) + 1, np.float32)  # index -1 is the background
    cosines = normals @ direction / np.linalg.norm(normals, axis=1)
    shades[visible] = 0.2 + 0.65 * cosines.clip(min=0)
    return Rendering(shades[face_ids], mask, depth)
