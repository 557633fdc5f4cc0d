"""The two halves of an hourglass: a convolutional encoder and decoder."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor, nn


def build_convolution(
    in_channels: int, out_channels: int, batch_norm: bool, stride: int = 1
) -> nn.Sequential:
    """Build a 3×3 convolution with its ReLU.

    Args:
        in_channels: The input width.
        out_channels: The output width.
        batch_norm: Whether BatchNorm precedes the ReLU.
        stride: The downsampling factor.

    Returns:
        A module from ``(B, in_channels, H, W)`` to ``(B, out_channels, H / stride, W / stride)``.
    """
    layer = nn.Conv2d(in_channels, out_channels, 3, stride, padding=1, bias=not batch_norm)
    return nn.Sequential(layer, _build_norm(out_channels, batch_norm), nn.ReLU())


def _build_norm(channels: int, batch_norm: bool) -> nn.Module:
    return nn.BatchNorm2d(channels) if batch_norm else nn.Identity()


class Down(nn.Module):
    """A convolutional encoder.

    Args:
        channels: The input width.
        widths: The output width of each stage, which halves the resolution.
        depth: How many further convolutions each stage but the last has.
        batch_norm: Whether BatchNorm precedes each ReLU.
    """

    def __init__(self, channels: int, widths: Sequence[int], depth: int, batch_norm: bool) -> None:
        super().__init__()
        self.stages = nn.ModuleList()
        for level, (in_channels, width) in enumerate(itertools.pairwise([channels, *widths]), 1):
            stage = nn.Sequential(build_convolution(in_channels, width, batch_norm, stride=2))
            for _ in range(depth if level < len(widths) else 0):
                stage.append(build_convolution(width, width, batch_norm))
            self.stages.append(stage)

    def forward(self, features: Tensor, skips: Sequence[Tensor] = ()) -> list[Tensor]:
        """Compute a feature pyramid.

        Args:
            features: ``(B, channels, H, W)`` images or feature maps.
            skips: Feature maps to add to the stages' outputs, from fine to coarse.

        Returns:
            Each stage's ``(B, C, h, w)`` output, from fine to coarse.
        """
        maps = []
        for stage, skip in itertools.zip_longest(self.stages, skips):
            features = stage(features) if skip is None else stage(features) + skip
            maps.append(features)
        return maps


class Up(nn.Module):
    """A decoder of transposed convolutions, with skip connections.

    Args:
        widths: The widths of a feature pyramid, from fine to coarse.
        batch_norm: Whether BatchNorm precedes each ReLU.
    """

    def __init__(self, widths: Sequence[int], batch_norm: bool) -> None:
        super().__init__()
        # A kernel of 4 at stride 2 reaches every output equally often. One of 3 would not, and
        # would cause chequerboard artefacts.
        self.doublings = nn.ModuleList(
            nn.Sequential(
                nn.ConvTranspose2d(in_channels, width, 4, 2, padding=1, bias=not batch_norm),
                _build_norm(width, batch_norm),
            )
            for in_channels, width in itertools.pairwise(widths[::-1])
        )
        self.refinements = nn.ModuleList(
            build_convolution(width, width, batch_norm) for width in widths[-2::-1]
        )

    @torch.no_grad()
    def initialise_bilinear(self) -> None:
        """Initialise each upsampling as a random mixture of channels, interpolated bilinearly."""
        bilinear = torch.tensor([1, 3, 3, 1]) / 4
        for layer in self.doublings.modules():
            if isinstance(layer, nn.ConvTranspose2d):
                mixture = torch.randn(*layer.weight.shape[:2], 1, 1) / layer.in_channels**0.5
                layer.weight.copy_(mixture * bilinear.outer(bilinear))

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        """Upsample the coarsest feature map, and add each finer one at its resolution.

        Args:
            maps: ``(B, C, h, w)`` feature maps, from fine to coarse.

        Returns:
            Feature maps of the same shapes.
        """
        outputs = [maps[-1]]
        for upsample, refine, skip in zip(
            self.doublings, self.refinements, maps[-2::-1], strict=True
        ):
            outputs.append(refine((upsample(outputs[-1]) + skip).relu()))
        return outputs[::-1]
