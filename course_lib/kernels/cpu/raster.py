"""Z-buffer rasterisation of triangles."""

import math
from typing import Any

from .compilation import kernel


@kernel
def draw_triangles(screen: Any, faces: Any, z_buffer: Any, face_ids: Any, weights: Any) -> None:
    """Fill the last three arrays as the reference does, testing only each face's bounding box."""
    height, width = face_ids.shape
    for face in range(len(faces)):
        a, b, c = screen[faces[face, 0]], screen[faces[face, 1]], screen[faces[face, 2]]
        area = (b[0] - a[0]) * (c[1] - a[1]) - (b[1] - a[1]) * (c[0] - a[0])
        if not 1e-12 < abs(area) < math.inf:  # degenerate, or NaN behind the camera
            continue
        left, right = _compute_pixel_range(a[0], b[0], c[0], width)
        top, bottom = _compute_pixel_range(a[1], b[1], c[1], height)
        for row in range(top, bottom):
            for column in range(left, right):
                x, y = column - a[0], row - a[1]
                beta = (x * (c[1] - a[1]) - y * (c[0] - a[0])) / area
                gamma = (y * (b[0] - a[0]) - x * (b[1] - a[1])) / area
                alpha = 1 - beta - gamma
                inverse_depth = alpha * a[2] + beta * b[2] + gamma * c[2]
                if min(alpha, beta, gamma) > -1e-9 and inverse_depth > z_buffer[row, column]:
                    z_buffer[row, column], face_ids[row, column] = inverse_depth, face
                    weights[row, column, 0] = alpha * a[2] / inverse_depth
                    weights[row, column, 1] = beta * b[2] / inverse_depth
                    weights[row, column, 2] = gamma * c[2] / inverse_depth


@kernel
def _compute_pixel_range(a: float, b: float, c: float, count: int) -> tuple[int, int]:
    """Return the range of pixel centres between the minimum and maximum of three coordinates."""
    low, high = min(max(min(a, b, c), 0), count), max(min(max(a, b, c), count - 1), -1)
    return math.ceil(low - 1e-9), math.floor(high + 1e-9) + 1
