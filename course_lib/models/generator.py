"""The point set generation network (Fan, Su and Guibas, CVPR 2017): an image to a cloud."""

import itertools
from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from course_lib.geometry import Seed
from course_lib.geometry._arrays import as_generator

from .layers.image import Down, Up, build_convolution
from .network import Network
from .vae import PosteriorEncoder

GRID = (24, 32)  # the coordinate image, three upsamplings above the coarsest map
COARSEST = (3, 4)


class PointSetGenerator(PosteriorEncoder, Network):
    """A network from an image to a point cloud.

    The first 768 points are a 24×32 image of coordinates, row by row, from transposed
    convolutions. The others come from fully connected layers.

    Args:
        depth_input: Whether it reads the three channels of measured points, to complete them.
        widths: The width of each stage of the encoder, which halves the image and ends at 3×4.
        stem: The width of two convolutions at full resolution, or 0 for none.
        depth: How many convolutions follow each downsampling.
        grid: Whether it has the transposed-convolution branch.
        dense_points: The number of points of the fully connected branch, or 0 for no such branch.
        dense_widths: That branch's hidden widths.
        hourglass: Whether it upsamples and downsamples again before the two branches.
        batch_norm: Whether BatchNorm precedes the convolutions' ReLUs.
        sheet: Whether the coordinate image is initialised as a smooth, flat sheet.
        noise_size: The length of a random latent vector on which the prediction may depend.
        variational: Whether it has the encoder of a conditional VAE, :meth:`posterior`.

    Attributes:
        picture_size: The width and height of its input images.
    """

    takes = "images"

    def __init__(
        self,
        depth_input: bool = False,
        widths: Sequence[int] = (16, 32, 64, 96),
        stem: int = 0,
        depth: int = 1,
        grid: bool = True,
        dense_points: int = 256,
        dense_widths: Sequence[int] = (128, 128),
        hourglass: bool = False,
        batch_norm: bool = True,
        sheet: bool = True,
        noise_size: int = 0,
        variational: bool = False,
    ) -> None:
        super().__init__()
        if len(widths) < 4:
            raise ValueError(f"widths must have at least 4 entries, got {len(widths)}.")
        if not (grid or dense_points):
            raise ValueError("dense_points must be at least 1 with grid=False, got 0.")
        self.channels, self.noise_size = 5 if depth_input else 2, noise_size
        self.picture_size = (COARSEST[1] << len(widths), COARSEST[0] << len(widths))
        code_size = widths[-1] * COARSEST[0] * COARSEST[1]

        sizes = itertools.pairwise([self.channels, stem, stem] if stem else [])
        self.stem = nn.Sequential(*(build_convolution(*size, batch_norm) for size in sizes))
        self.down = Down(stem or self.channels, widths, depth, batch_norm)
        self.of_noise = nn.Linear(noise_size, code_size, bias=False) if noise_size else None
        self.hourglass = Hourglass(widths, depth, batch_norm) if hourglass else None
        self.grid = GridBranch(widths[-4:], batch_norm, sheet) if grid else None
        dense_size = code_size * (1 + hourglass)
        self.dense = DenseBranch(dense_size, dense_widths, dense_points) if dense_points else None
        if variational:
            self._add_posterior_encoder(code_size, noise_size)
        else:
            self.of_shape = self.to_posterior = None
        self.to(memory_format=torch.channels_last)

    @classmethod
    def paper_size(cls, *args: Any, **changes: Any) -> Self:
        """Build the hourglass on 192×256 images, with the paper's widths and no BatchNorm.

        The authors' code has some further convolutions, and kernels of 5 where ours are 3 or 4.

        Args:
            *args: The constructor's positional arguments.
            **changes: Constructor arguments that override the paper's.

        Returns:
            The untrained network.
        """
        paper: dict[str, Any] = {"stem": 16, "widths": (32, 64, 128, 256, 512, 512), "depth": 2}
        paper |= {"dense_widths": (2048, 2048, 1024), "hourglass": True, "batch_norm": False}
        return cls(*args, **(paper | changes))

    def encode(self, pictures: Tensor) -> list[Tensor]:
        """Compute the images' feature pyramid.

        Args:
            pictures: ``(B, 5, H, W)`` images from :func:`~course_lib.data.frame_view`.

        Returns:
            ``(B, C, h, w)`` feature maps, from fine to coarse.
        """
        width, height = self.picture_size
        if pictures.shape[2:] != (height, width) or pictures.shape[1] < self.channels:
            expected = f"(B, 5, {height}, {width}), as from data.frame_view"
            raise ValueError(f"pictures must have shape {expected}, got {tuple(pictures.shape)}.")
        pixels = pictures[:, : self.channels].movedim(1, -1).to(next(self.parameters()).dtype)
        return self.down(self.stem(pixels.contiguous().movedim(-1, 1)))  # channels last in memory

    def decode(self, maps: Sequence[Tensor], noise: Tensor | None = None) -> Tensor:
        """Predict points from feature maps.

        Args:
            maps: The output of :meth:`encode`.
            noise: ``(B, noise_size)`` latent vectors. None means zeros, the prior's mode.

        Returns:
            ``(B, N, 3)`` points.
        """
        *finer, latent = maps
        if noise is not None and self.of_noise:
            latent = latent + self.of_noise(noise).view(latent.shape)
        maps, latents = [*finer, latent], [latent]
        if self.hourglass:
            maps = self.hourglass(maps)
            latents.append(maps[-1])
        branches = [self.grid(maps[-4:]).flatten(1, 2)] if self.grid else []
        branches += [self.dense(torch.cat(latents, dim=1))] if self.dense else []
        return torch.cat(branches, dim=1)

    def forward(self, pictures: Tensor, noise: Tensor | None = None) -> Tensor:
        """Encode and decode.

        Args:
            pictures: ``(B, 5, H, W)`` images from :func:`~course_lib.data.frame_view`.
            noise: ``(B, noise_size)`` latent vectors, by default zeros.

        Returns:
            ``(B, N, 3)`` points.
        """
        return self.decode(self.encode(pictures), noise)

    def guesses(self, maps: Sequence[Tensor], count: int, seed: Seed = None) -> Tensor:
        """Sample several hypotheses for each image.

        Args:
            maps: The output of :meth:`encode`.
            count: The number of latent vectors to draw for each image.
            seed: The source of randomness.

        Returns:
            ``(B, count, N, 3)`` points.
        """
        noise = torch.randn(len(maps[0]) * count, self.noise_size, generator=as_generator(seed))
        repeated = [  # with the channels kept last in memory, which a CPU convolves much faster
            each.movedim(1, -1).repeat_interleave(count, dim=0).movedim(-1, 1) for each in maps
        ]
        return self.decode(repeated, noise.to(maps[0])).unflatten(0, (-1, count))


class GridBranch(nn.Module):
    """The transposed-convolution branch, which outputs an image of x, y and z.

    Args:
        widths: The widths of the four coarsest feature maps, from fine to coarse.
        batch_norm: Whether BatchNorm precedes each ReLU.
        sheet: Whether the output is initialised as a smooth, flat sheet.

    Attributes:
        rest: The ``(24, 32, 3)`` rest position, which the branch displaces.
    """

    rest: Tensor

    def __init__(self, widths: Sequence[int], batch_norm: bool, sheet: bool = True) -> None:
        super().__init__()
        self.up = Up(widths, batch_norm)
        self.to_coordinates = nn.Conv2d(widths[0], 3, 3, padding=1)
        self.register_buffer("rest", torch.zeros(*GRID, 3), persistent=False)
        if sheet:  # with random weights, neighbouring pixels converge to different parts
            self.up.initialise_bilinear()
            self.to_coordinates.weight.data.mul_(0.1)
            self.rest[..., 0] = torch.linspace(-0.7, 0.7, GRID[1])
            self.rest[..., 2] = torch.linspace(0.5, -0.5, GRID[0])[:, None]

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        """Predict the coordinate image.

        Args:
            maps: Four ``(B, C, h, w)`` feature maps, from fine to coarse.

        Returns:
            ``(B, 24, 32, 3)`` points.
        """
        return self.rest + self.to_coordinates(self.up(maps)[0]).permute(0, 2, 3, 1)


class DenseBranch(nn.Module):
    """The fully connected branch, in which each point has its own output weights.

    Args:
        code_size: The length of the latent vector.
        widths: The hidden widths.
        count: The number of points.
    """

    def __init__(self, code_size: int, widths: Sequence[int], count: int) -> None:
        super().__init__()
        sizes = itertools.pairwise([code_size, *widths])
        hidden = (part for size in sizes for part in (nn.Linear(*size), nn.ReLU()))
        self.layers = nn.Sequential(*hidden, nn.Linear(widths[-1], 3 * count))
        # In a tight initial cluster, only the outermost points would get a Chamfer gradient.
        nn.init.normal_(self.layers[-1].get_parameter("bias"), std=0.3)

    def forward(self, code: Tensor) -> Tensor:
        """Predict the points.

        Args:
            code: ``(B, code_size)`` latent vectors, or feature maps with that many values.

        Returns:
            ``(B, count, 3)`` points.
        """
        return self.layers(code.flatten(1)).unflatten(1, (-1, 3))


class Hourglass(nn.Module):
    """A decoder and a second encoder, which let fine features revise the coarse ones.

    Args:
        widths: The widths of the feature maps, from fine to coarse.
        depth: How many convolutions follow each downsampling.
        batch_norm: Whether BatchNorm precedes each ReLU.
    """

    def __init__(self, widths: Sequence[int], depth: int, batch_norm: bool) -> None:
        super().__init__()
        self.up = Up(widths, batch_norm)
        self.down = Down(widths[0], widths[1:], depth, batch_norm)

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        """Upsample to the finest resolution, and downsample again.

        Args:
            maps: ``(B, C, h, w)`` feature maps, from fine to coarse.

        Returns:
            Feature maps of the same shapes.
        """
        finest, *coarser = self.up(maps)
        return [finest, *self.down(finest, coarser)]
