"""Linear statistical shape models: a mean mesh and its principal modes of variation."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from course_lib.geometry import Array, knn
from course_lib.geometry._arrays import as_cloud, as_faces, as_numpy, check_positive, compute_scale

# The barycentric coordinates at which each face is sampled.
_BARYCENTRICS = np.array([[4, 1, 1], [1, 4, 1], [1, 1, 4]]) / 6


class Fit(NamedTuple):
    """The shape of a model that best fits a scan.

    Attributes:
        vertices: ``(V, 3)``, in the scan's frame.
        coefficients: ``(K,)``, in standard deviations.
        residual: The median point-to-plane distance from the scan to the surface. A perfect fit
            gives two thirds of the noise. Much more means a failed fit, or a shape outside the
            model.

    Example:
        >>> space = embedding.ShapeSpace(np.eye(3), np.zeros((0, 3, 3)), np.array([[0, 1, 2]]))
        >>> round(space.fit([[0.5, 0.25, 0.25]], noise=0.01).residual, 3)  # a point on the face
        0.0
    """

    vertices: np.ndarray
    coefficients: np.ndarray
    residual: float


@dataclass(frozen=True, repr=False)
class ShapeSpace:
    r"""A linear shape model (a morphable model): the shapes :math:`\bar P + \sum_k z_k U_k`.

    Its arrays are numpy arrays, and its methods compute in float64.

    Attributes:
        mean: ``(V, 3)`` mean vertices :math:`\bar P`.
        modes: ``(K, V, 3)`` orthogonal modes :math:`U_k`, largest first. The norm of each is its
            standard deviation.
        faces: ``(F, 3)`` vertex indices, common to all the shapes.

    Example:
        >>> space = embedding.ShapeSpace(np.eye(3), np.ones((1, 3, 3)), np.array([[0, 1, 2]]))
        >>> space.shape([2])[0].tolist()
        [3.0, 2.0, 2.0]
    """

    mean: np.ndarray
    modes: np.ndarray
    faces: np.ndarray

    def __repr__(self) -> str:
        return f"ShapeSpace({len(self.modes)} modes of {len(self.mean):,} vertices)"

    def shape(self, coefficients: Array) -> np.ndarray:
        """Decode coefficients into vertices.

        Args:
            coefficients: ``(K,)``, in standard deviations.

        Returns:
            ``(V, 3)`` vertices.
        """
        return self.mean + np.tensordot(as_numpy(coefficients, float), self.modes, 1)

    def fit(
        self, scan: Array, noise: float, towards: Array | None = None, iterations: int = 25
    ) -> Fit:
        """Fit the coefficients and a rigid transform to a scan, by point-to-plane ICP.

        Each iteration matches every point to the nearest sample of the surface, and takes a
        robustly weighted Gauss-Newton step. The scan may be partial and have outliers, but must
        start near the model's position and orientation.

        Args:
            scan: ``(N, 3)`` points.
            noise: The standard deviation of the scan's errors, in its own unit.
            towards: ``(3,)`` direction from the shape to the scanner, if there was only one. It
                excludes back-facing surfaces, such as the far side of a thin part, from matching.
            iterations: The number of steps.

        Returns:
            ``(V, 3)`` vertices in the scan's frame, ``(K,)`` coefficients and the residual.
        """
        from scipy.spatial.transform import Rotation

        points, noise = as_numpy(as_cloud(scan, "scan"), float), check_positive(noise, "noise")
        mode_count, pivot = len(self.modes), self.mean.mean(axis=0)
        coefficients, rotation, translation = np.zeros(mode_count), np.eye(3), np.zeros(3)
        # The coefficients have a standard normal prior. The transform has only a little damping.
        scale = compute_scale(self.mean - pivot).item()
        prior = np.diag([1.0] * mode_count + [1e-6] * 3 + [1e-6 / scale**2] * 3)
        for step in range(iterations + 1):
            local = (points - pivot - translation) @ rotation  # the scan, in the model's frame
            vertices = self.shape(coefficients) - pivot
            view = None if towards is None else as_numpy(towards, float) @ rotation
            faces, barycentrics, normals, offsets = self._match_surface(vertices, local, view)
            errors = (normals * offsets).sum(axis=1)
            residual = float(np.median(abs(errors)))
            if step == iterations:
                break
            operands = self.modes[:, faces], barycentrics, normals
            mode_jacobian = np.einsum("knvc,nv,nc->nk", *operands, optimize=True)
            jacobian = np.hstack([mode_jacobian, np.cross(local, normals), normals])
            # Outliers are downweighted. So is the whole scan, while the surface is far from it.
            sigma, distances = max(noise, residual / 0.6745), np.linalg.norm(offsets, axis=1)
            weights = 1 / (1 + (distances / (3 * np.median(distances) + sigma)) ** 4)
            annealing = min(1, 4.0 ** (step - min(6, iterations // 2)))
            weighted = jacobian.T * weights / sigma**2 * annealing
            descent = weighted @ errors - np.pad(coefficients, (0, 6))
            update = np.linalg.solve(weighted @ jacobian + prior, descent)
            coefficients = coefficients + update[:mode_count]
            translation = translation + rotation @ update[-3:]
            rotation = rotation @ Rotation.from_rotvec(update[-6:-3]).as_matrix()
        return Fit(vertices @ rotation.T + pivot + translation, coefficients, residual)

    def _match_surface(
        self, vertices: np.ndarray, points: np.ndarray, view: np.ndarray | None
    ) -> tuple[np.ndarray, ...]:
        """Return each point's nearest surface sample: face, barycentrics, normal and offset."""
        triangles = vertices[self.faces]
        normals = _compute_face_normals(triangles / compute_scale(vertices).item())
        normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-300
        visible = np.arange(len(normals)) if view is None else np.flatnonzero(normals @ view >= 0)
        samples = (_BARYCENTRICS @ triangles[visible]).reshape(-1, 3)
        nearest = knn(samples, 1, points).indices[:, 0]
        face, sample = visible[nearest // len(_BARYCENTRICS)], nearest % len(_BARYCENTRICS)
        return self.faces[face], _BARYCENTRICS[sample], normals[face], points - samples[nearest]


def pca_space(examples: Array, faces: Array, dim: int) -> ShapeSpace:
    """Build a linear shape model by principal component analysis.

    Args:
        examples: ``(S, V, 3)`` aligned meshes, whose vertices correspond.
        faces: ``(F, 3)`` vertex indices. Unless the surface is closed, they must wind
            anticlockwise as seen from outside.
        dim: The number of modes, less than ``S``.

    Returns:
        The model, with a ``(V, 3)`` mean and ``(dim, V, 3)`` modes.

    Example:
        >>> triangles = [np.eye(3), 3 * np.eye(3), 5 * np.eye(3)]
        >>> space = embedding.pca_space(triangles, [[0, 1, 2]], dim=1)
        >>> space.mean[0].tolist(), space.modes[0].diagonal().round(3).tolist()
        ([3.0, 0.0, 0.0], [2.0, 2.0, 2.0])
    """
    shapes = as_numpy(examples, float)
    if shapes.ndim != 3 or shapes.shape[2] != 3 or not np.isfinite(shapes).all():
        raise ValueError(f"examples must be finite and of shape (S, V, 3), got {shapes.shape}.")
    if not 0 <= dim < len(shapes):
        raise ValueError(f"{len(shapes)} examples have at most {len(shapes) - 1} modes, not {dim}.")
    mean = as_numpy(as_cloud(shapes.mean(axis=0), "examples"))
    scale = compute_scale(mean - mean.mean(axis=0)).item()
    rows = (shapes - mean).reshape(len(shapes), -1) / scale
    # There are far fewer examples than coordinates, so the Gram matrix is the smaller one.
    eigenvectors = np.linalg.eigh(rows @ rows.T).eigenvectors[:, ::-1][:, :dim]
    modes = eigenvectors.T @ rows / (len(shapes) - 1) ** 0.5
    modes *= np.where((modes**3).sum(axis=1, keepdims=True) < 0, -scale, scale)  # positive skew
    faces = _orient_faces(mean / scale, as_numpy(as_faces(faces, len(mean))))
    return ShapeSpace(mean, modes.reshape(dim, *mean.shape), faces)


def _orient_faces(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Return ``faces``, reversed if they enclose a negative volume."""
    triangles = (vertices - vertices.mean(axis=0))[faces]
    normals = _compute_face_normals(triangles)
    is_closed = np.linalg.norm(normals.sum(axis=0)) < 1e-3 * abs(normals).sum()
    return faces[:, ::-1].copy() if is_closed and (triangles[:, 0] * normals).sum() < 0 else faces


def _compute_face_normals(triangles: np.ndarray) -> np.ndarray:
    return np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
