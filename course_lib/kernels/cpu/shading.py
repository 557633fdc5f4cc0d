"""Shading the pixels of a static 3D figure, with a depth buffer."""

import numpy as np

from .compilation import inline_kernel, kernel

Lighting = tuple[float, ...]  # the key light's direction, then four intensities


@inline_kernel
def _shade_pixel(
    pixel: np.ndarray,
    color: np.ndarray,
    x: float,
    y: float,
    z: float,
    depth: float,
    lighting: Lighting,
) -> None:
    """Light a surface whose normal is (x, y, z). The viewer's shader has the same formula."""
    key_x, key_y, key_z, ambient, diffuse, headlight, depth_cue = lighting
    light = ambient + diffuse * max(x * key_x + y * key_y + z * key_z, 0) + headlight * z
    for channel in range(3):
        pixel[channel] = min(color[channel] * light * (1 + depth_cue * depth), 255)
    pixel[3] = 255


@kernel
def draw_spheres(
    screen: np.ndarray,
    sizes: np.ndarray,
    radius: float,
    colors: np.ndarray,
    pixels: np.ndarray,
    depths: np.ndarray,
    lighting: Lighting,
) -> None:
    """A point is one sphere; a segment is a dense row of them, with flat shading."""
    height, width = depths.shape
    is_line = screen.shape[1] == 2
    for i in range(len(screen)):
        start, end, size = screen[i, 0], screen[i, -1], max(sizes[i], 1.0)
        sphere_count = int(max(abs(end[0] - start[0]), abs(end[1] - start[1]))) + 1
        for sphere in range(sphere_count):
            t = sphere / sphere_count
            cx, cy = start[0] + t * (end[0] - start[0]), start[1] + t * (end[1] - start[1])
            for row in range(max(int(cy - size), 0), min(int(cy + size) + 1, height)):
                for column in range(max(int(cx - size), 0), min(int(cx + size) + 1, width)):
                    x, y = (column + 0.5 - cx) / size, (cy - row - 0.5) / size
                    if x * x + y * y > 1:
                        continue
                    if is_line:
                        x = y = 0.0
                    z = np.sqrt(1 - x * x - y * y)
                    depth = start[2] + t * (end[2] - start[2]) + radius * z
                    if depth >= depths[row, column]:
                        depths[row, column] = depth
                        _shade_pixel(pixels[row, column], colors[i], x, y, z, depth, lighting)


@kernel
def shade_faces(
    face_map: np.ndarray,
    inverse_depths: np.ndarray,
    eye_distance: float,
    normals: np.ndarray,
    colors: np.ndarray,
    pixels: np.ndarray,
    depths: np.ndarray,
    lighting: Lighting,
) -> None:
    for row, column in np.ndindex(face_map.shape):
        face = face_map[row, column]
        depth = eye_distance - 1 / inverse_depths[row, column] if face >= 0 else -np.inf
        if face >= 0 and depth >= depths[row, column]:
            depths[row, column] = depth
            x, y, z = normals[face, 0], normals[face, 1], normals[face, 2]
            _shade_pixel(pixels[row, column], colors[face], x, y, z, depth, lighting)
