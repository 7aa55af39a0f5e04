"""Numba's decorators with this package's options, and every use of a private name of Numba's.

Each has a test, and setup.cfg holds Numba to the releases that pass them.
"""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn, ParamSpec, TypeVar, cast

import numba
from numba.core import cgutils, codegen

from cirq_subpure.errors import SubpureError

__all__ = ["cgutils", "has_wide_registers", "is_cached", "kernel", "reordering_kernel", "routine"]

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# Numba notices a change only in the file of a cached function, not in those of what it calls.
# So the cache's file names carry a digest of all of them.
_SOURCES = sorted(Path(__file__).parent.rglob("*.py"))
_DIGEST = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCES)).hexdigest()[:12]


def kernel(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Compiles a function that Python calls. It releases the GIL and is cached on disk."""
    return _cached(function, fastmath=set())


def reordering_kernel(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """A `kernel` whose sums may be reordered, which lets Numba vectorise them."""
    return _cached(function, fastmath={"reassoc", "contract"})


def routine(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Compiles a function that only kernels call. It cannot allocate, and skips refcounts."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
    compiled = numba.njit(function, error_model="numpy", **options)
    return cast(Callable[Arguments, Result], compiled)


def has_wide_registers() -> bool:
    """Whether Numba compiles for AVX-512. It caches kernels apart for each set of features."""
    chosen = numba.config.CPU_FEATURES
    return "+avx512f" in (codegen.get_host_cpu_features() if chosen is None else chosen)


def is_cached(compiled: numba.core.dispatcher.Dispatcher) -> bool:
    """Whether a kernel can run without being compiled first."""
    if numba.config.DISABLE_JIT:
        _refuse_to_interpret()
    if compiled.signatures:
        return True
    folder = compiled.stats.cache_path
    files = f"*.{compiled.__name__}_{_DIGEST}-*.nbc"
    return folder is not None and any(Path(folder).glob(files))


def _cached(
    function: Callable[Arguments, Result], fastmath: set[str]
) -> Callable[Arguments, Result]:
    if numba.config.DISABLE_JIT:
        return _refuse_to_interpret
    # Numba names a function's cache files after this.
    function.__qualname__ += f"_{_DIGEST}"
    options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    try:
        compiled = numba.njit(function, cache=True, fastmath=fastmath, **options)
    except RuntimeError:
        # Neither the package's folder nor the user's cache can be written.
        compiled = numba.njit(function, fastmath=fastmath, **options)
    return cast(Callable[Arguments, Result], compiled)


def _refuse_to_interpret(*arguments: object, **keywords: object) -> NoReturn:
    raise SubpureError(
        "NUMBA_DISABLE_JIT is set, and the simulator's kernels are vector instructions that have "
        "no Python form. Unset it."
    )
