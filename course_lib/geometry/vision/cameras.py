"""The pinhole camera. Its frame has x to the right, y down and z forward, as in OpenCV."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from .._arrays import Array, as_floats, as_numpy, compute_scale, convert_like


@dataclass(frozen=True, eq=False)
class Camera:
    r"""A pinhole camera with a pose. It projects the world point :math:`p` to the pixel

    .. math:: (u, v, 1)^\top \propto K R\, (p - c).

    Its arrays are stored as float64 numpy arrays, and its methods compute in float64.

    Attributes:
        intrinsics: ``(3, 3)`` matrix :math:`K`, in pixels; see :func:`depth_to_points`.
        rotation: ``(3, 3)`` world-to-camera rotation :math:`R`. Its rows are the camera's right,
            down and forward directions in the world.
        centre: ``(3,)`` position :math:`c` in the world.

    Example:
        >>> camera = geometry.Camera([[100, 0, 50], [0, 100, 50], [0, 0, 1]], np.eye(3), [0, 0, 0])
        >>> camera.project([[1, 0, 4]]).tolist()  # u = 100 * 1 / 4 + 50
        [[75.0, 50.0]]
    """

    intrinsics: np.ndarray
    rotation: np.ndarray
    centre: np.ndarray

    def __post_init__(self) -> None:
        rotation, centre = as_numpy(self.rotation, float), as_numpy(self.centre, float)
        is_valid = rotation.shape == (3, 3) and np.linalg.det(rotation) > 0
        if not (is_valid and np.allclose(rotation @ rotation.T, np.eye(3), atol=1e-3)):
            raise ValueError(f"rotation must be a 3×3 rotation matrix, got {rotation.tolist()}.")
        if centre.shape != (3,) or not np.isfinite(centre).all():
            raise ValueError(f"centre must be three finite numbers, got {centre.tolist()}.")
        intrinsics = as_intrinsics(self.intrinsics).copy()
        vars(self).update(intrinsics=intrinsics, rotation=rotation.copy(), centre=centre.copy())

    @classmethod
    def looking_at(cls, intrinsics: Array, centre: Array, target: Array) -> Self:
        """Create a look-at camera, with no roll.

        Args:
            intrinsics: ``(3, 3)`` matrix :math:`K`.
            centre: ``(3,)`` position of the camera.
            target: ``(3,)`` point on its optical axis.

        Returns:
            The camera.
        """
        forward = as_numpy(target, float) - as_numpy(centre, float)
        forward /= compute_scale(forward).item()
        right = np.cross(forward, (0, 0, 1))
        if not right.any():
            raise ValueError("target must not be at centre, or straight above or below it.")
        axes = np.stack([right, np.cross(forward, right), forward])
        return cls(intrinsics, axes / np.linalg.norm(axes, axis=1, keepdims=True), centre)

    @classmethod
    def orbiting(
        cls, azimuth: float, elevation: float, size: tuple[int, int] = (64, 64), distance: float = 3
    ) -> Self:
        """Create a camera that faces the origin, and whose image just contains the unit ball.

        Args:
            azimuth: In degrees, as in ``viz.show``. At 0 the camera looks along the y axis.
            elevation: In degrees above the xy plane.
            size: The image's width and height, in pixels.
            distance: From the origin; more than 1.

        Returns:
            The camera.
        """
        if not distance > 1:
            raise ValueError(f"distance must exceed 1, the unit ball's radius, got {distance}.")
        yaw, pitch = np.radians([azimuth, elevation])
        right = np.array([np.cos(yaw), np.sin(yaw), 0])
        back = np.array([np.sin(yaw) * np.cos(pitch), -np.cos(yaw) * np.cos(pitch), np.sin(pitch)])
        focal, (x, y) = min(size) / 2 * (distance**2 - 1) ** 0.5, (np.array(size) - 1) / 2
        intrinsics = np.array([[focal, 0, x], [0, focal, y], [0, 0, 1]])
        return cls(intrinsics, np.stack([right, np.cross(right, back), -back]), distance * back)

    def depths(self, points: Array) -> Array:
        """Compute the depth of world points along the optical axis.

        Args:
            points: ``(N, 3)``.

        Returns:
            ``(N,)`` depths, negative behind the camera.
        """
        offsets = _as_rows(points, 3, "points") - self.centre
        return convert_like(offsets @ self.rotation[2], points)

    def project(self, points: Array) -> Array:
        """Project world points into the image.

        Args:
            points: ``(N, 3)``.

        Returns:
            ``(N, 2)`` pixel coordinates; NaN for a point that is not in front of the camera.
        """
        uvw = (_as_rows(points, 3, "points") - self.centre) @ (self.intrinsics @ self.rotation).T
        return convert_like(uvw[:, :2] / np.where(uvw[:, 2:] > 0, uvw[:, 2:], np.nan), points)

    def rays(self, pixels: Array) -> Array:
        """Back-project pixels to rays from the camera's centre.

        Args:
            pixels: ``(N, 2)`` pixel coordinates.

        Returns:
            ``(N, 3)`` unit directions in the world.
        """
        inverse = np.linalg.inv(self.intrinsics @ self.rotation)
        directions = _as_rows(pixels, 2, "pixels") @ inverse[:, :2].T + inverse[:, 2]
        return convert_like(directions / np.linalg.norm(directions, axis=1, keepdims=True), pixels)


def _as_rows(values: Array, width: int, name: str) -> np.ndarray:
    if (rows := as_numpy(values, float)).shape[1:] != (width,):
        raise ValueError(f"{name} must have shape (N, {width}), got {rows.shape}.")
    return rows


def as_intrinsics(intrinsics: Array) -> np.ndarray:
    """Validate ``intrinsics``, and return them as a ``(3, 3)`` float64 array."""
    matrix = as_numpy(intrinsics, float)
    is_affine = matrix.shape == (3, 3) and matrix[2].tolist() == [0, 0, 1]
    if not (is_affine and abs(np.linalg.det(matrix)) > 0):
        expected = "[[fx, 0, cx], [0, fy, cy], [0, 0, 1]]"
        raise ValueError(f"intrinsics must be {expected}, got {matrix.tolist()}.")
    return matrix


def depth_to_points(depth: Array, intrinsics: Array) -> Array:
    r"""Back-project a depth image to points in the camera's frame.

    The pixel in column :math:`u` and row :math:`v`, at depth :math:`z`, becomes

    .. math:: p = z \, K^{-1} (u, v, 1)^\top, \qquad
              K = \begin{pmatrix} f_x & 0 & c_x \\ 0 & f_y & c_y \\ 0 & 0 & 1 \end{pmatrix}.

    Args:
        depth: ``(H, W)`` depths along the optical axis.
        intrinsics: ``(3, 3)`` matrix :math:`K`.

    Returns:
        ``(M, 3)`` points, one for each valid pixel in row-major order. Their colours are therefore
        ``image[has_depth(depth)]``.

    Example:
        >>> geometry.depth_to_points([[0, 4]], [[2, 0, 0], [0, 2, 0], [0, 0, 1]]).tolist()
        [[2.0, 0.0, 4.0]]
    """
    depths, matrix = as_floats(depth), as_floats(as_intrinsics(intrinsics))
    if depths.ndim != 2:
        raise ValueError(f"depth must be one image, (H, W), got shape {tuple(depths.shape)}.")
    v, u = has_depth(depths).nonzero(as_tuple=True)
    pixels = torch.stack([u, v, torch.ones_like(u)], dim=1).double()
    rays = (pixels @ matrix.inverse().T.to(pixels.device)).to(depths.dtype)
    return convert_like(rays * depths[v, u, None], depth)


def has_depth(depth: Array) -> Array:
    """Test which pixels hold a valid depth. Sensors mark the others with 0, NaN or infinity.

    Args:
        depth: ``(H, W)`` array or tensor.

    Returns:
        ``(H, W)`` booleans.

    Example:
        >>> geometry.has_depth(np.array([[0, 1.5, np.nan]])).tolist()
        [[False, True, False]]
    """
    return (depth > 0) & (depth < torch.inf)
