"""Assertions and fixtures that the tests of several networks share."""

import contextlib
import copy
from unittest import mock

import torch
from torch import nn

from course_lib import geometry, models
from course_lib.kernels.entry import Kernel


def count_with_biases(model):
    """The authors' code has a bias before every BatchNorm, where it has no effect."""
    layers = [layer for layer in model.modules() if isinstance(layer, models.SharedLayer)]
    return models.parameter_count(model) + sum(layer.linear.out_features for layer in layers)


def randomise_norms(module):
    """Convert to float64, and give BatchNorm scales of both signs and non-zero statistics."""
    for norm in module.double().modules():
        if isinstance(norm, nn.BatchNorm1d):
            nn.init.normal_(norm.weight)
            nn.init.normal_(norm.bias, std=0.5)
            norm.running_mean.normal_(std=0.2)
            norm.running_var.uniform_(0.5, 2)
    return module


@contextlib.contextmanager
def record_kernels():
    """Yield the set of the selected kernels' paths, which is filled when the block ends."""
    paths = set()
    with mock.patch.object(Kernel, "load", autospec=True, side_effect=Kernel.load) as load:
        yield paths
    paths.update(call.args[0].path for call in load.call_args_list)


def assert_kernels_equal_reference(kernels, module, call, *inputs):
    """``call(module, *inputs)`` runs ``kernels``, with the reference's gradients and buffers."""

    def run(model):
        torch.manual_seed(1)  # for dropout, and for the output's gradient
        leaves = [tensor.clone().requires_grad_() for tensor in inputs]
        output = call(model, *leaves)
        seed = torch.randn(output.shape, dtype=output.dtype)
        variables = [*leaves, *model.parameters()]
        gradients = torch.autograd.grad(output, variables, seed, materialize_grads=True)
        return output, gradients, model.state_dict()

    with geometry.plain_definitions(), record_kernels() as reference_paths:
        expected = run(copy.deepcopy(module))
    with record_kernels() as paths:
        torch.testing.assert_close(run(module), expected)
    assert kernels and set(kernels) <= paths and not reference_paths
