"""Tuples of four vectors: the blocks of a matrix product that stay in registers."""

from typing import Any

from cirq_subpure.arrays import Reals
from cirq_subpure.simulation.statevector.jit import routine
from cirq_subpure.simulation.statevector.lanes import broadcast, fma, load, store

Four = tuple[Any, Any, Any, Any]


@routine
def load_four(array: Reals, base: int, offsets: Four) -> Four:
    """The vectors at `base` XOR each offset."""
    first, second = load(array, base ^ offsets[0]), load(array, base ^ offsets[1])
    return first, second, load(array, base ^ offsets[2]), load(array, base ^ offsets[3])


@routine
def store_four(array: Reals, base: int, offsets: Four, vectors: Four) -> None:
    """The reverse of `load_four`."""
    store(array, base ^ offsets[0], vectors[0])
    store(array, base ^ offsets[1], vectors[1])
    store(array, base ^ offsets[2], vectors[2])
    store(array, base ^ offsets[3], vectors[3])


@routine
def broadcast_four(array: Reals, at: int, stride: int) -> Four:
    """Four floats, `stride` apart, each in every lane of a vector."""
    first, second = broadcast(array, at), broadcast(array, at + stride)
    return first, second, broadcast(array, at + 2 * stride), broadcast(array, at + 3 * stride)


@routine
def add_products(sums: Four, x: Any, ys: Four) -> Four:
    """sums + x * ys."""
    a, b, c, d = sums
    return fma(x, ys[0], a), fma(x, ys[1], b), fma(x, ys[2], c), fma(x, ys[3], d)
