"""The conditional variational autoencoder (VAE) variant of the point set generator."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .layers.mlp import PooledMLP


class PosteriorEncoder(nn.Module):
    """A mixin that gives a generator the encoder of a VAE, which sees the ground-truth shape."""

    of_shape: Any
    to_posterior: Any

    def _add_posterior_encoder(self, code_size: int, noise_size: int) -> None:
        if not noise_size:
            raise ValueError("noise_size must be at least 1 with variational=True, got 0.")
        self.of_shape = PooledMLP(3, (32, 64))
        self.to_posterior = nn.Sequential(
            nn.Linear(64 + code_size, 64), nn.ReLU(), nn.Linear(64, 2 * noise_size)
        )

    def posterior(self, maps: Sequence[Tensor], truth: Tensor) -> tuple[Tensor, Tensor]:
        """Compute the posterior of the latent vector, given an image and its shape.

        Args:
            maps: The images' feature maps, from ``encode``.
            truth: ``(B, M, 3)`` ground-truth points.

        Returns:
            The ``(B, noise_size)`` mean and log-variance of a normal distribution.
        """
        if self.of_shape is None:
            raise ValueError("posterior needs a generator built with variational=True.")
        features = torch.cat([self.of_shape(truth), maps[-1].flatten(1)], dim=1)
        mean, log_variance = self.to_posterior(features).float().chunk(2, dim=1)
        return mean, log_variance


def kl_from_standard_normal(mean: Tensor, log_variance: Tensor) -> Tensor:
    r"""Compute the KL divergence of a diagonal normal distribution from :math:`\mathcal N(0, I)`.

    .. math:: \frac12 \sum_k \big(\mu_k^2 + \sigma_k^2 - 1 - \log \sigma_k^2\big)

    Args:
        mean: ``(B, K)`` means.
        log_variance: ``(B, K)`` logarithms of the variances.

    Returns:
        ``(B,)`` divergences, in nats.
    """
    return (mean.square() + log_variance.exp() - 1 - log_variance).sum(dim=-1) / 2
