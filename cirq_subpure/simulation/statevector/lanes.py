"""A vector of eight floats as a Numba type, and the few machine operations that kernels need.

The vectors are plain LLVM, which maps them to whatever the processor has: one AVX-512 register,
two AVX2 registers or four NEON ones. Numba's automatic vectoriser cannot be relied on for this,
since addresses here are XORs.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_jitable, register_model

from cirq_subpure.arrays import Integers, Reals
from cirq_subpure.simulation.numba_internals import cgutils, has_wide_registers

LANE_BITS = 3
LANES = 1 << LANE_BITS
# AVX-512 has room for 32 vectors. AVX2 and NEON have room for 16 half vectors.
HAS_WIDE_REGISTERS = has_wide_registers()
# Makes an LLVM constant.
integer = ir.IntType(64)


class _LanesType(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(name="Lanes")


LANES_TYPE, _VECTOR = _LanesType(), ir.VectorType(ir.DoubleType(), LANES)
_INDICES = ir.VectorType(ir.IntType(32), LANES)
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


@register_jitable  # type: ignore[untyped-decorator]
def aligned_empty(size: int) -> Reals:
    """An array in which no vector straddles two cache lines."""
    padded = np.empty(size + LANES)
    start = -(np.int64(padded.ctypes.data) // 8) % LANES
    return padded[start : start + size]


@register_jitable  # type: ignore[untyped-decorator]
def aligned_zeros(size: int) -> Reals:
    """`aligned_empty`, filled with zeros."""
    array: Reals = aligned_empty(size)
    array.fill(0.0)
    return array


def aligned_array(*shape: int) -> Reals:
    """`aligned_empty` of any shape, for use outside kernels."""
    array: Reals = aligned_empty(math.prod(shape))
    return array.reshape(shape)


class Emitter:
    """Writes vector instructions with an LLVM builder. Arrays are pointers to their data.

    Args:
        builder: Where they go.
        lanes: Those of each vector that they act on.
    """

    def __init__(self, builder: ir.IRBuilder, lanes: range = range(LANES)) -> None:
        self.builder, self._lanes = builder, lanes
        self._vector = ir.VectorType(ir.DoubleType(), len(lanes))

    def by_register(self) -> list["Emitter"]:
        """One for each register that a vector fills. Taken in turn, they need fewer at once."""
        if HAS_WIDE_REGISTERS:
            return [self]
        halves = range(LANES // 2), range(LANES // 2, LANES)
        return [Emitter(self.builder, half) for half in halves]

    def constant(self, number: float) -> ir.Value:
        return self._vector([number] * len(self._lanes))

    def load(self, array: ir.Value, index: ir.Value) -> ir.Value:
        return self.builder.load(self._address(array, index), align=8)

    def store(self, array: ir.Value, index: ir.Value, vector: ir.Value) -> None:
        self.builder.store(vector, self._address(array, index), align=8)

    def read(self, array: ir.Value, index: ir.Value) -> ir.Value:
        """One entry, of an array of any shape, by its position in memory."""
        return self.builder.load(self.builder.gep(array, [index]))

    def read_all(self, array: ir.Value, indices: Iterable[ir.Value]) -> list[ir.Value]:
        return [self.read(array, index) for index in indices]

    def copy(self, target: ir.Value, to: ir.Value, source: ir.Value, index: ir.Value) -> None:
        self.builder.store(self.read(source, index), self.builder.gep(target, [to]))

    def broadcast(self, array: ir.Value, index: ir.Value) -> ir.Value:
        """One entry, in every lane."""
        return self.splat(self.read(array, index))

    def splat(self, number: ir.Value) -> ir.Value:
        first = self.builder.insert_element(self._vector(ir.Undefined), number, integer(0))
        zeros = ir.VectorType(ir.IntType(32), len(self._lanes))(None)
        return self.builder.shuffle_vector(first, first, zeros)

    def exchanged(self, vector: ir.Value, mask: ir.Value) -> ir.Value:
        """Lane k takes what lane k XOR mask has. Only the lowest three bits of the mask count."""
        build = self.builder
        for bit in range(LANE_BITS):
            order = _INDICES([k ^ (1 << bit) for k in range(LANES)])
            is_set = build.trunc(build.lshr(mask, integer(bit)), ir.IntType(1))
            vector = build.select(is_set, build.shuffle_vector(vector, vector, order), vector)
        return vector

    def fma(self, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
        """a * b + c, fused where the processor can."""
        kind = ir.FunctionType(self._vector, [self._vector] * 3)
        name = f"llvm.fmuladd.v{len(self._lanes)}f64"
        return self.builder.call(
            cgutils.get_or_insert_function(self.builder.module, kind, name), [a, b, c]
        )

    def cases(self, value: ir.Value, cases: Iterable[int]) -> Iterator[int]:
        """Yields each case, inside a branch that is taken if `value` equals it."""
        for case in cases:
            with self.builder.if_then(self.builder.icmp_signed("==", value, value.type(case))):
                yield case

    def loop(self, count: ir.Value) -> Iterator[ir.Value]:
        """Yields once, inside a loop of `count` rounds, the number of the round."""
        with cgutils.for_range(self.builder, count) as loop:
            yield loop.index

    def _address(self, array: ir.Value, index: ir.Value) -> ir.Value:
        address = self.builder.gep(self.builder.gep(array, [index]), [integer(self._lanes.start)])
        return self.builder.bitcast(address, self._vector.as_pointer())


class Sums:
    """Vectors that start at zero, gather products, and stay in registers."""

    def __init__(self, emit: Emitter, count: int) -> None:
        self._emit, self._build = emit, emit.builder
        self._cells = [
            cgutils.alloca_once_value(emit.builder, emit.constant(0.0)) for _ in range(count)
        ]

    def add(self, index: int, a: ir.Value, b: ir.Value) -> None:
        cell = self._cells[index]
        self._build.store(self._emit.fma(a, b, self._build.load(cell)), cell)

    def add_products(self, xs: Iterable[ir.Value], ys: Iterable[ir.Value]) -> None:
        """Adds each x times each y to a sum of its own. The y changes faster."""
        for index, pair in enumerate(itertools.product(xs, ys)):
            self.add(index, *pair)

    def totals(self) -> list[ir.Value]:
        return list(map(self._build.load, self._cells))


def operation(result: types.Type, emit: Callable[..., ir.Value]) -> Callable[..., Any]:
    """Makes `emit(emitter, *arguments)` callable from Numba code, where it is inlined.

    Args:
        result: The Numba type that it returns.
        emit: Gets arrays as pointers, and tuples as lists.
    """

    def generate(
        context: Any, builder: ir.IRBuilder, signature: Any, packed: list[ir.Value]
    ) -> ir.Value:
        def unwrap(kind: types.Type, value: ir.Value) -> ir.Value:
            if isinstance(kind, types.BaseTuple):
                return list(map(unwrap, kind, cgutils.unpack_tuple(builder, value)))
            if isinstance(kind, types.Array):
                return context.make_array(kind)(context, builder, value).data
            return value

        return emit(Emitter(builder), *unwrap(signature.args[0], packed[0]))

    def declare(typing_context: object, *arguments: types.Type) -> tuple[object, object]:
        return result(types.StarArgTuple.from_types(arguments)), generate

    inlined: Callable[..., Any] = intrinsic(declare)
    return inlined


load = operation(LANES_TYPE, Emitter.load)
store = operation(types.void, Emitter.store)
splat = operation(LANES_TYPE, Emitter.splat)
broadcast = operation(LANES_TYPE, Emitter.broadcast)
exchanged = operation(LANES_TYPE, Emitter.exchanged)
fma = operation(LANES_TYPE, Emitter.fma)
add = operation(LANES_TYPE, lambda emit, a, b: emit.builder.fadd(a, b))
subtract = operation(LANES_TYPE, lambda emit, a, b: emit.builder.fsub(a, b))
multiply = operation(LANES_TYPE, lambda emit, a, b: emit.builder.fmul(a, b))
count_ones = operation(types.int64, lambda emit, number: emit.builder.ctpop(number))
# These take one number, without the check for a negative index.
read = operation(types.int64, Emitter.read)
copy = operation(types.void, Emitter.copy)
# Adds one to the first entry of an array and returns what it held, atomically.
_claim = operation(
    types.int64, lambda emit, at: emit.builder.atomic_rmw("add", at, integer(1), "monotonic")
)


@register_jitable  # type: ignore[untyped-decorator]
def claimed(counter: Integers, n_tasks: int) -> Iterator[int]:
    """The tasks that this thread takes, of those that several share through `counter`."""
    while True:
        task = _claim(counter)
        if task >= n_tasks:
            return
        yield task
