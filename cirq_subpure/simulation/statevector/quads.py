"""Tuples of four vectors: the blocks of a matrix product that stay in registers."""

from cirq_subpure.arrays import Integers, Reals
from cirq_subpure.simulation.numba_internals import routine
from cirq_subpure.simulation.statevector.lanes import Vector, broadcast, fma, load, read, store

FourOffsets = tuple[int, int, int, int]
FourVectors = tuple[Vector, Vector, Vector, Vector]


@routine
def four_offsets(offsets: Integers, i: int) -> FourOffsets:
    """The offsets from i on. A list of one or two repeats itself."""
    last = len(offsets) - 1
    first, second = read(offsets, i), read(offsets, (i + 1) & last)
    return first, second, read(offsets, (i + 2) & last), read(offsets, (i + 3) & last)


@routine
def load_four(array: Reals, base: int, offsets: FourOffsets) -> FourVectors:
    """The vectors at `base` XOR each offset."""
    first, second = load(array, base ^ offsets[0]), load(array, base ^ offsets[1])
    return first, second, load(array, base ^ offsets[2]), load(array, base ^ offsets[3])


@routine
def store_four(array: Reals, base: int, offsets: FourOffsets, vectors: FourVectors) -> None:
    """The reverse of `load_four`."""
    store(array, base ^ offsets[0], vectors[0])
    store(array, base ^ offsets[1], vectors[1])
    store(array, base ^ offsets[2], vectors[2])
    store(array, base ^ offsets[3], vectors[3])


@routine
def broadcast_four(array: Reals, at: int, stride: int) -> FourVectors:
    """Four floats, `stride` apart, each in every lane of a vector."""
    first, second = broadcast(array, at), broadcast(array, at + stride)
    return first, second, broadcast(array, at + 2 * stride), broadcast(array, at + 3 * stride)


@routine
def add_products(sums: FourVectors, x: Vector, ys: FourVectors) -> FourVectors:
    """sums + x * ys."""
    a, b, c, d = sums
    return fma(x, ys[0], a), fma(x, ys[1], b), fma(x, ys[2], c), fma(x, ys[3], d)
