"""Second derivatives and batched gradients of kernels, from their reference implementations."""

import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def add_reference_gradient(
    output: Tensor, reference: Callable[..., Tensor], *arguments: Any
) -> Tensor:
    """Let ``reference`` take over each backward pass that a kernel cannot perform.

    The forward pass cannot know whether a second derivative will follow, so the backward pass
    chooses. An ordinary one goes through the kernel, and never calls ``reference``.

    Args:
        output: The kernel's result.
        reference: A function in plain torch, without side effects, that gives the same result.
        arguments: Its arguments.

    Returns:
        ``output``, differentiable any number of times.
    """
    if not output.requires_grad:
        return output
    return _ReferenceGradient.apply(output, reference, *arguments)


def needs_reference_gradient(gradient: Tensor) -> bool:
    """Test whether this backward pass has ``create_graph`` or ``is_grads_batched`` set."""
    return torch.is_grad_enabled() or not torch._C._has_storage(gradient)


class _ReferenceGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, output: Tensor, reference: Any, *arguments: Any) -> Tensor:
        ctx.save_for_backward(*(each if isinstance(each, Tensor) else None for each in arguments))
        ctx.constants = [None if isinstance(each, Tensor) else each for each in arguments]
        ctx.reference, device = reference, output.device.type
        ctx.autocast = device, torch.get_autocast_dtype(device), torch.is_autocast_enabled(device)
        return output.detach()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        is_required, create_graph = ctx.needs_input_grad[2:], torch.is_grad_enabled()
        if not needs_reference_gradient(gradients[0]):
            return gradients[0], None, *[None] * len(is_required)
        with torch.enable_grad(), torch.autocast(*ctx.autocast):
            # Views give partial derivatives even if one argument was computed from another.
            arguments = [
                constant if tensor is None else tensor.view_as(tensor)
                for tensor, constant in zip(ctx.saved_tensors, ctx.constants, strict=True)
            ]
            output = ctx.reference(*arguments)
        inputs = list(itertools.compress(arguments, is_required))
        results = iter(torch.autograd.grad(output, inputs, gradients, create_graph=create_graph))
        return None, None, *(next(results) if required else None for required in is_required)
