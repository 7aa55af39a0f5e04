"""Holding a worker to its share of the cores."""

import functools

import threadpoolctl


def limit_threads(n_threads: int) -> None:
    """Limits the kernels, Numba, and the BLAS and OpenMP libraries loaded by the first call."""
    # Imported here because the sweep's own process needs no Numba.
    import numba

    from cirq_subpure.simulation import threads

    numba.set_num_threads(min(n_threads, numba.config.NUMBA_NUM_THREADS))
    threads.limit(n_threads)
    _loaded_libraries().limit(limits=n_threads)


@functools.cache
def _loaded_libraries() -> threadpoolctl.ThreadpoolController:
    # Finding them takes a twentieth of a short run.
    return threadpoolctl.ThreadpoolController()
