"""Kernels for a CPU, compiled with numba."""
