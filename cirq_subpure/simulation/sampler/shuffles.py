"""Operations across the lanes of one vector, for the sampler's kernels."""

from collections.abc import Iterable

from llvmlite import ir
from numba import types

from cirq_subpure.simulation.statevector.lanes import LANES, LANES_TYPE, VECTOR, Emitter, operation

_INDEX = ir.IntType(32)
_BITS = (4, 2, 1)


def _shuffled(emit: Emitter, vector: ir.Value, sources: Iterable[int]) -> ir.Value:
    mask = ir.VectorType(_INDEX, vector.type.count)(list(sources))
    return emit.builder.shuffle_vector(vector, vector, mask)


def _flipped(emit: Emitter, vector: ir.Value, bit: int) -> ir.Value:
    return _shuffled(emit, vector, (lane ^ bit for lane in range(vector.type.count)))


def emit_total(emit: Emitter, vector: ir.Value) -> ir.Value:
    """The sum of the lanes of a vector, or of a part of one."""
    for bit in _BITS:
        if bit < vector.type.count:
            vector = emit.builder.fadd(vector, _flipped(emit, vector, bit))
    return emit.builder.extract_element(vector, _INDEX(0))


def _exchanged(emit: Emitter, vector: ir.Value, mask: ir.Value) -> ir.Value:
    for bit in _BITS:
        is_set = emit.builder.icmp_unsigned(
            "!=", emit.builder.and_(mask, mask.type(bit)), mask.type(0)
        )
        vector = emit.builder.select(is_set, _flipped(emit, vector, bit), vector)
    return vector


def _complex_product(emit: Emitter, a: ir.Value, b: ir.Value) -> ir.Value:
    real = _shuffled(emit, a, (lane & ~1 for lane in range(LANES)))
    imaginary = _shuffled(emit, a, (lane | 1 for lane in range(LANES)))
    times_i = emit.builder.fmul(_flipped(emit, b, 1), VECTOR([-1.0, 1.0] * (LANES // 2)))
    return emit.fma(imaginary, times_i, emit.builder.fmul(real, b))


total = operation(types.float64, emit_total)
# Lane k takes what lane k XOR mask has. Only the lowest three bits of the mask count.
exchanged = operation(LANES_TYPE, _exchanged)
# Of vectors that each hold four complex numbers.
complex_product = operation(LANES_TYPE, _complex_product)
