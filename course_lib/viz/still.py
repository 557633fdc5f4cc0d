"""The static image of a panel, drawn with a depth buffer and no display or GPU."""

import numpy as np
from PIL import Image

from course_lib.kernels.cpu.raster import draw_triangles
from course_lib.kernels.cpu.shading import draw_spheres, shade_faces

from .scene import Drawable, compute_magnification
from .style import LIGHTING

_LIGHT = (
    *LIGHTING["key"],
    *(LIGHTING[name] for name in ("ambient", "diffuse", "headlight", "depthCue")),
)
_EYE = LIGHTING["eye"]
_OVERSAMPLE = 2


def render(
    panel: list[Drawable], axes: np.ndarray, zoom: float, width: int, height: int
) -> Image.Image:
    """Render an RGBA image with a transparent background, which suits light and dark pages."""
    width, height = width * _OVERSAMPLE, height * _OVERSAMPLE
    pixels = np.zeros((height, width, 4), np.uint8)
    depths = np.full((height, width), -np.inf, np.float32)
    for item in panel:
        in_view = (item.vertices @ axes.T)[item.corners]  # (count, corners, 3)
        colors = np.ascontiguousarray(item.colors).copy()
        scale = (
            zoom * height / 2 * compute_magnification(in_view[..., 2])
        )  # pixels per unit, at each corner
        x, y = width / 2 + in_view[..., 0] * scale, height / 2 - in_view[..., 1] * scale
        screen = np.stack([x, y, in_view[..., 2]], axis=-1)
        if item.corners.shape[1] == 3:
            normals = np.cross(in_view[:, 1] - in_view[:, 0], in_view[:, 2] - in_view[:, 0])
            normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-300
            to_eye = (0, 0, LIGHTING["eye"]) - in_view[:, 0]
            normals *= np.sign((normals * to_eye).sum(axis=1, keepdims=True))  # lit on both sides
            _draw_triangles(screen, normals, colors, pixels, depths)
        else:
            draw_spheres(
                screen, item.radius * scale[:, 0], item.radius, colors, pixels, depths, _LIGHT
            )
    return Image.fromarray(pixels).reduce(_OVERSAMPLE)


def _draw_triangles(
    screen: np.ndarray,
    normals: np.ndarray,
    colors: np.ndarray,
    pixels: np.ndarray,
    depths: np.ndarray,
) -> None:
    corners = np.dstack([screen[..., :2] - 0.5, 1 / (_EYE - screen[..., 2])]).reshape(-1, 3)
    inverse_depths, face_map = np.zeros(depths.shape), np.full(depths.shape, -1)
    faces, weights = (
        np.arange(len(corners)).reshape(-1, 3),
        np.empty((*face_map.shape, 3), np.float32),
    )
    draw_triangles(corners, faces, inverse_depths, face_map, weights)
    shade_faces(face_map, inverse_depths, _EYE, normals, colors, pixels, depths, _LIGHT)
