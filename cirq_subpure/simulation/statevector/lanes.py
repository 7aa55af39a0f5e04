"""A vector of eight floats as a Numba type, and the few machine operations that kernels need.

The vectors are plain LLVM, which maps them to whatever the processor has: one AVX-512 register,
two AVX2 registers or four NEON ones. Numba's automatic vectoriser cannot be relied on for this,
since addresses here are XORs.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_jitable, register_model

from cirq_subpure.arrays import Reals

LANES = 8
VECTOR = ir.VectorType(ir.DoubleType(), LANES)


class _LanesType(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(name="Lanes")


_lanes = _LanesType()
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, VECTOR))


@register_jitable  # type: ignore[untyped-decorator]
def aligned_zeros(size: int) -> Reals:
    """An array in which no vector straddles two cache lines."""
    padded = np.zeros(size + LANES)
    start = -(np.int64(padded.ctypes.data) // 8) % LANES
    return padded[start : start + size]


class Emitter:
    """Writes vector instructions with an LLVM builder. Arrays are pointers to their data."""

    def __init__(self, builder: Any) -> None:
        self.builder = builder

    def load(self, array: Any, index: Any) -> Any:
        return self.builder.load(self._address(array, index), align=8)

    def store(self, array: Any, index: Any, vector: Any) -> None:
        self.builder.store(vector, self._address(array, index), align=8)

    def read(self, array: Any, index: Any) -> Any:
        """One entry, of an array of any shape, by its position in memory."""
        return self.builder.load(self.builder.gep(array, [index]))

    def copy(self, target: Any, to: Any, source: Any, index: Any) -> None:
        self.builder.store(self.read(source, index), self.builder.gep(target, [to]))

    def splat(self, number: Any) -> Any:
        first = self.builder.insert_element(VECTOR(ir.Undefined), number, ir.IntType(32)(0))
        return self.builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))

    def fma(self, a: Any, b: Any, c: Any) -> Any:
        """a * b + c, fused where the processor can."""
        kind = ir.FunctionType(VECTOR, [VECTOR] * 3)
        name = f"llvm.fmuladd.v{LANES}f64"
        return self.builder.call(
            cgutils.get_or_insert_function(self.builder.module, kind, name), [a, b, c]
        )

    def trailing_zeros(self, integer: Any) -> Any:
        return self.builder.cttz(integer, cgutils.true_bit)

    def _address(self, array: Any, index: Any) -> Any:
        return self.builder.bitcast(self.builder.gep(array, [index]), VECTOR.as_pointer())


def operation(result: Any, emit: Callable[..., Any]) -> Any:
    """Makes `emit(emitter, *arguments)` callable from Numba code, where it is inlined.

    Args:
        result: The Numba type that it returns.
        emit: Gets arrays as pointers, and tuples as lists.
    """

    def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
        def unwrap(kind: Any, value: Any) -> Any:
            if isinstance(kind, types.BaseTuple):
                return list(map(unwrap, kind, cgutils.unpack_tuple(builder, value)))
            if isinstance(kind, types.Array):
                return context.make_array(kind)(context, builder, value).data
            return value

        return emit(Emitter(builder), *unwrap(signature.args[0], packed[0]))

    def declare(typing_context: Any, *arguments: Any) -> Any:
        return result(types.StarArgTuple.from_types(arguments)), generate

    return intrinsic(declare)


load = operation(_lanes, Emitter.load)
store = operation(types.void, Emitter.store)
splat = operation(_lanes, Emitter.splat)
broadcast = operation(_lanes, lambda emit, array, index: emit.splat(emit.read(array, index)))
read = operation(types.int64, Emitter.read)
copy = operation(types.void, Emitter.copy)
fma = operation(_lanes, Emitter.fma)
add = operation(_lanes, lambda emit, a, b: emit.builder.fadd(a, b))
subtract = operation(_lanes, lambda emit, a, b: emit.builder.fsub(a, b))
multiply = operation(_lanes, lambda emit, a, b: emit.builder.fmul(a, b))
trailing_zeros = operation(types.int64, Emitter.trailing_zeros)
count_ones = operation(types.int64, lambda emit, integer: emit.builder.ctpop(integer))
# Adds one to the first entry of an array and returns what it held, atomically.
claim = operation(
    types.int64, lambda emit, at: emit.builder.atomic_rmw("add", at, ir.IntType(64)(1), "monotonic")
)
