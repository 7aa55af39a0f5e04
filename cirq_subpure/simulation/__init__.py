"""Cirq circuits compiled to batched Numba kernels: exact values, gradients and samples."""

from cirq_subpure.simulation.engine.kernels import kernels_cached
from cirq_subpure.simulation.threads import single_threaded_blas

__all__ = ["kernels_cached", "single_threaded_blas"]
