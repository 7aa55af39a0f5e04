"""Hashes of numbers, and a cache that reads a file again only once it has changed."""

import functools
import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

PathName = TypeVar("PathName", bound=str | Path)
Result = TypeVar("Result")
# Irrational, so that no round number lies where two steps meet.
_ROUNDING_STEP = np.pi * 1e-8


def to_hash(values: NDArray[Any], *, rounded: bool) -> NDArray[Any]:
    """`values`, or if `rounded` the same without the last digits, on which CPUs disagree."""
    # Adding zero turns -0.0 into 0.0.
    return np.rint(values / _ROUNDING_STEP) + 0.0 if rounded else values


def short_digest(*parts: object) -> str:
    """A short hash of arrays and text."""
    content = (
        part.tobytes() if isinstance(part, np.ndarray) else str(part).encode() for part in parts
    )
    return hashlib.sha256(b"\0".join(content)).hexdigest()[:16]


def cached_until_changed(function: Callable[[PathName], Result]) -> Callable[[PathName], Result]:
    """Keeps what a function of a path returned, for as long as the file there stays the same.

    Anything but a file, such as a folder or a built-in data set, is passed on each time.
    """

    @functools.lru_cache(maxsize=1024)
    def at_version(path: PathName, version: tuple[int, ...]) -> Result:
        return function(path)

    @functools.wraps(function)
    def cached(path: PathName) -> Result:
        # Unlike Path's methods, these do not raise for text that could never be a path.
        file = os.path.expanduser(str(path))  # noqa: PTH111
        if not os.path.isfile(file):  # noqa: PTH113
            return function(path)
        stat = Path(file).stat()
        version = stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
        return at_version(path, version)

    return cached
