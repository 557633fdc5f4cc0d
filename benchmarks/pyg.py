"""PyTorch Geometric's layers, the peer of the benchmarks and an oracle of the tests.

Its 2.8 releases mark some classes for TorchScript as they are imported, and torch 2.16 has no
TorchScript. Nothing here is compiled, so those marks can do nothing.
"""

import torch

vars(torch.jit).setdefault("script", lambda marked: marked)

from torch_geometric import nn  # noqa: E402

__all__ = ["nn"]
