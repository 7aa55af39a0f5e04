"""Splits a circuit into segments, each on few enough qubits for its tiles to stay in the cache."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from cirq_subpure.arrays import Integers, Reals
from cirq_subpure.circuits.lowering import Constant, Controls, Gate, Rotation
from cirq_subpure.simulation.statevector.bytecode import Code, assemble
from cirq_subpure.simulation.statevector.frame import Flip, Frame, bits_of
from cirq_subpure.simulation.statevector.fusion import RealGate, Turn, count_opening, fuse
from cirq_subpure.simulation.statevector.gates import is_real
from cirq_subpure.simulation.statevector.lanes import LANES

# A tile and its cotangent take 2**(bits + 7) bytes, which should fit the second-level cache.
TILE_BITS = 13
# The gates that are looked at to choose a segment's qubits. Bounds the time to compile.
_WINDOW = 1024

_TIMES_I = np.array([[0.0, -1.0], [1.0, 0.0]])


class Layout(NamedTuple):
    """Where the amplitudes of a segment's tiles are in a batch of states.

    Attributes:
        inside: For each qubit in the tile, its stride in a state.
        entry: Before the segment's passes, the address of |0...0> and then each qubit's flip.
        exit: The same after them.
        outside: The strides of the other qubits. Each setting of these, in each state, is a lane.
        fixed: The offset of the controls that are in neither list.
    """

    inside: Integers
    entry: Integers
    exit: Integers
    outside: Integers
    fixed: int


class Segment(NamedTuple):
    """One trip of a batch through the cache."""

    code: Code
    layout: Layout


def compile_segments(gates: Sequence[Gate], n_qubits: int, *, is_complex: bool) -> list[Segment]:
    """Compiles gates, whose angles are indices, to run on states that are viewed as floats.

    In that view a complex state is a real one with a last qubit that tells the imaginary part from
    the real, and multiplying by i is a rotation of that qubit. So the kernels are all real. There
    is always a first segment, and it visits every amplitude.
    """
    matrices: dict[int, Reals] = {}
    real_gates = [_as_real(gate, int(is_complex), matrices) for gate in gates]
    everything = (1 << (n_qubits + is_complex)) - 1
    if everything.bit_length() <= TILE_BITS:
        return [_segment(real_gates, everything, (), everything, is_first=True)]
    parts = _split(real_gates, everything, int(is_complex))
    return [_segment(*part, everything, is_first=i == 0) for i, part in enumerate(parts)]


def _as_real(gate: Gate, shift: int, matrices: dict[int, Reals]) -> RealGate:
    if not shift and isinstance(gate, Constant):
        return gate
    controls = tuple([(bit << shift, value) for bit, value in gate.controls])
    if isinstance(gate, Rotation):
        # -iP is i**(ys - 1) X**x Z**z, and a factor i is XZ on the last qubit.
        ys = (gate.x & gate.z).bit_count()
        times_i = 1 - ys % 2
        negative = (ys - 1) // 2 % 2
        generator = Flip(gate.x << shift | times_i, gate.z << shift | times_i, negative)
        return Turn(generator, int(gate.angle), gate.scale / 2, controls)
    targets = tuple([bit << shift for bit in gate.targets])
    if is_real(gate):
        return Constant(gate.matrix, targets, controls, gate.name)
    if id(gate.matrix) not in matrices:
        real, imaginary = np.kron(gate.matrix.real, np.eye(2)), np.kron(gate.matrix.imag, _TIMES_I)
        matrices[id(gate.matrix)] = real + imaginary
    return Constant(matrices[id(gate.matrix)], (*targets, 1), controls)


def _targets(gate: RealGate) -> int:
    return sum(gate.targets) if isinstance(gate, Constant) else gate.generator.x | gate.generator.z


def _support(gate: RealGate) -> int:
    return _targets(gate) | sum(bit for bit, _ in gate.controls)


def _split(
    gates: list[RealGate], everything: int, imaginary_bit: int
) -> Iterator[tuple[list[RealGate], int, Controls]]:
    """Yields the gates of each segment, the qubits in its tiles, and controls on all of it."""
    # Every tile has the bit of the imaginary part. Gates that share only that bit still commute.
    waiting = [(_support(gate) & ~imaginary_bit, gate) for gate in gates]
    while True:
        supports = [support for support, _ in waiting[:_WINDOW]]
        inside = _filled(_joined(imaginary_bit, supports), [*supports, *bits_of(everything)])
        left: list[tuple[int, RealGate]] = []
        taken, blocked = [], everything ^ inside
        for i, (support, gate) in enumerate(waiting):
            if len(left) == _WINDOW:
                left += waiting[i:]
                break
            if support & blocked:
                blocked |= support
                left.append((support, gate))
            else:
                taken.append(gate)
        yield taken, inside, ()
        waiting = left
        while waiting and (waiting[0][0] | imaginary_bit).bit_count() > TILE_BITS:
            # Too wide for a tile, so its controls choose the tiles instead.
            gate = waiting.pop(0)[1]
            free = everything - sum(bit for bit, _ in gate.controls)
            inside = _filled(_targets(gate), bits_of(free))
            yield [gate._replace(controls=())], inside, gate.controls
        if not waiting:
            return


def _joined(inside: int, supports: list[int]) -> int:
    """Follows the gates that join qubits, since one-qubit gates can wait for any segment."""
    blocked = 0
    for i, support in enumerate(supports):
        if support & blocked or (inside | support).bit_count() > TILE_BITS:
            blocked |= support
        elif i == 0 or support.bit_count() > 1:
            inside |= support
    return inside


def _filled(inside: int, supports: Iterable[int]) -> int:
    """Adds each support that still fits the tile."""
    for support in supports:
        if (inside | support).bit_count() <= TILE_BITS:
            inside |= support
    return inside


def _segment(
    gates: list[RealGate], inside: int, controls: Controls, everything: int, is_first: bool
) -> Segment:
    bits = list(bits_of(inside))
    passes, frame = fuse(gates, bits)
    outside = everything - inside - sum(bit for bit, _ in controls)
    layout = Layout(
        inside=np.array(bits, dtype=np.int64),
        entry=_addresses(Frame(bits)),
        exit=_addresses(frame),
        outside=np.array(list(bits_of(outside)), dtype=np.int64),
        fixed=sum(bit * value for bit, value in controls),
    )
    return Segment(assemble(passes, len(bits), count_opening(passes) if is_first else 0), layout)


def _addresses(frame: Frame) -> Integers:
    return LANES * np.array([frame.origin, *(flip.x for flip in frame.x.values())], dtype=np.int64)
