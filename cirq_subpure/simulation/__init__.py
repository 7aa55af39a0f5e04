"""Cirq circuits compiled to batched Numba kernels: exact values, gradients and samples."""
