"""The baseline that came before point networks: 3D convolutions on an occupancy grid."""

import itertools
from collections.abc import Sequence

from torch import Tensor, nn

from course_lib import geometry

from .layers.mlp import build_head
from .network import Network


class VoxelCNN(Network):
    """A classifier in the manner of VoxNet (Maturana and Scherer, IROS 2015).

    Args:
        class_count: The number of classes.
        resolution: The number of voxels along each side of ``[-1, 1]³``. Outliers are clamped.
        widths: The output width of each convolution, which halves the resolution.
        head_widths: The hidden widths of the head.
        dropout: The dropout probability in the head.
    """

    def __init__(
        self,
        class_count: int,
        *,
        resolution: int = 24,
        widths: Sequence[int] = (32, 64, 64),
        head_widths: Sequence[int] = (128,),
        dropout: float = 0.3,
    ) -> None:
        super().__init__()
        self.resolution, self.convolutions = resolution, nn.Sequential()
        for in_channels, width in itertools.pairwise([1, *widths]):
            convolution = nn.Conv3d(in_channels, width, 4, stride=2, padding=1, bias=False)
            self.convolutions.extend([convolution, nn.BatchNorm3d(width), nn.ReLU()])
        voxel_count = (resolution // 2 ** len(widths)) ** 3
        self.head = build_head(voxel_count * widths[-1], head_widths, class_count, dropout)

    def forward(self, points: Tensor) -> Tensor:
        """Classify each cloud.

        Args:
            points: ``(B, N, 3)`` points.

        Returns:
            ``(B, class_count)`` logits.
        """
        points = self.checked(points)
        grids = geometry.voxelise(points.clamp(-1, 1), self.resolution).to(points.dtype)
        grids = grids[..., None].movedim(-1, 1)  # (B, 1, R, R, R), channels last in memory
        return self.head(self.convolutions(grids).flatten(1))
