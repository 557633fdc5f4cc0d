"""The numba loops and autograd functions under the fused layers."""
