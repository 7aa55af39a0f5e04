"""Cirq circuits compiled to batched Numba kernels: exact values, gradients and samples."""

from cirq_subpure.simulation.numba_internals import is_cached
from cirq_subpure.simulation.threads import single_threaded_blas

__all__ = ["kernels_cached", "single_threaded_blas"]


def kernels_cached() -> bool:
    """Whether the kernel that every run needs is compiled. If not, first use takes seconds."""
    # Imported late, so that a sweep's worker can limit its threads without loading Cirq.
    from cirq_subpure.simulation.statevector import kernels

    return is_cached(kernels.run_segment)
