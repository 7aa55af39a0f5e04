"""Minibatches of the exact backend's samples."""

import functools
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from cirq_subpure.arrays import Amplitudes
from cirq_subpure.backends.protocol import Batch

Layout = TypeVar("Layout")


def rows_of(array: Amplitudes, batch: Batch) -> Amplitudes:
    """The samples that `batch` selects."""
    return array if batch is None else array[batch]


def remembering(lay_out: Callable[[Batch], Layout]) -> Callable[[Batch], Layout]:
    """Keeps the last two results. A search goes between its batch and the one that scores it."""

    @functools.lru_cache(maxsize=2)
    def cached(positions: bytes | None) -> Layout:
        return lay_out(None if positions is None else np.frombuffer(positions, np.int64))

    return lambda batch: cached(None if batch is None else np.asarray(batch, np.int64).tobytes())
