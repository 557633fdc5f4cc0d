"""An autoencoder that deforms a sphere into each shape, after AtlasNet (Groueix et al., 2018)."""

import functools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from .layers.mlp import PooledMLP
from .network import Network


@functools.cache
def _build_icosphere(subdivisions: int) -> tuple[np.ndarray, np.ndarray]:
    import trimesh

    sphere = trimesh.creation.icosphere(subdivisions)
    return np.array(sphere.vertices, np.float32), np.array(sphere.faces)


def sphere_template(subdivisions: int = 3) -> tuple[Tensor, Tensor]:
    """Build a unit icosphere.

    Args:
        subdivisions: How many times each of an icosahedron's 20 triangles is split in four.

    Returns:
        ``(V, 3)`` vertices and ``(20 * 4 ** subdivisions, 3)`` faces.
    """
    vertices, faces = _build_icosphere(subdivisions)
    return torch.tensor(vertices), torch.tensor(faces)


class TemplateAutoencoder(Network):
    r"""An autoencoder from a point cloud to the vertices of a deformed sphere.

    .. math:: z = \mathrm{PointNet}(P), \qquad p_i = \mathrm{MLP}([s_i, z])

    Args:
        code_size: The length of the latent vector :math:`z`.
        widths: The hidden widths of the MLP.

    Attributes:
        template: ``(V, 3)`` vertices :math:`s_i` of the sphere.
        faces: ``(F, 3)`` vertex indices of its triangles.
    """

    takes = "clouds to reconstruct"
    template: Tensor
    faces: Tensor

    def __init__(self, code_size: int = 16, widths: Sequence[int] = (64, 128, 128)) -> None:
        super().__init__()
        self.encoder = nn.Sequential(PooledMLP(3, (32, 64, 128)), nn.Linear(128, code_size))
        # The first layer of [s, z] is one term for each vertex plus one for each cloud.
        self.of_vertex = nn.Linear(3, widths[0])
        self.of_code = nn.Linear(code_size, widths[0], bias=False)
        nn.init.normal_(self.of_vertex.weight, std=2)  # large, to separate nearby vertices
        sizes = zip(widths, [*widths[1:], 3], strict=True)
        self.decoder = nn.Sequential(
            *(each for size in sizes for each in (nn.ReLU(), nn.Linear(*size)))
        )
        self.decoder[-1].get_parameter("weight").data.mul_(0.1)
        for name, tensor in zip(("template", "faces"), sphere_template(), strict=True):
            self.register_buffer(name, tensor, persistent=False)

    def encode(self, points: Tensor) -> Tensor:
        """Compute the latent vectors.

        Args:
            points: ``(B, N, 3)`` points.

        Returns:
            ``(B, code_size)`` latent vectors.
        """
        return self.encoder(self.checked(points))

    def decode(self, codes: Tensor, template: Tensor | None = None) -> Tensor:
        """Deform a sphere. The MLP displaces a half-size one, which has no self-intersections.

        Args:
            codes: ``(B, code_size)`` latent vectors.
            template: ``(V, 3)`` points of the unit sphere, by default :attr:`template`. They may be
                finer than in training.

        Returns:
            ``(B, V, 3)`` vertices.
        """
        sphere = self.template if template is None else template
        return sphere / 2 + self.decoder(self.of_vertex(sphere) + self.of_code(codes)[..., None, :])

    def forward(self, points: Tensor) -> Tensor:
        """Encode and decode.

        Args:
            points: ``(B, N, 3)`` points.

        Returns:
            ``(B, V, 3)`` vertices.
        """
        return self.decode(self.encode(points))
