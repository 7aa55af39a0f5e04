"""Numba's decorators with this package's options, and the state of its cache."""

import contextlib
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# Numba notices a change only in the file of a cached function, not in those of what it calls.
# So the cache's file names carry a digest of all of them.
_SOURCES = (
    "jit",
    "lanes",
    "butterflies",
    "fusion",
    "bytecode",
    "quads",
    "passes",
    "kernels",
    "products",
)
_DIGEST = hashlib.sha256(
    b"".join(Path(__file__).with_name(f"{name}.py").read_bytes() for name in _SOURCES)
).hexdigest()[:12]


def kernel(function: Function) -> Function:
    """Compiles a function that Python calls. It releases the GIL and is cached on disk."""
    function.__qualname__ += f"_{_DIGEST}"
    dispatcher = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True)(function)
    # If neither the package's folder nor the user's cache can be written, it compiles every time.
    with contextlib.suppress(RuntimeError):
        dispatcher.enable_caching()
    return cast(Function, dispatcher)


def routine(function: Function) -> Function:
    """Compiles a function that only kernels call. It cannot allocate, and skips refcounts."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
    return cast(Function, numba.njit(error_model="numpy", **options)(function))


def is_cached(compiled: Any) -> bool:
    """Whether a kernel can run without being compiled first."""
    folder, name = compiled.stats.cache_path, compiled.py_func.__qualname__
    return bool(compiled.signatures or (folder and any(Path(folder).glob(f"*.{name}-*.nbc"))))
