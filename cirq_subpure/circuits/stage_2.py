"""Stage 2 takes an encoded register to a compact state: by a fold, or by dropping trash qubits."""

import abc
import dataclasses
from collections.abc import Sequence
from typing import Any

import cirq
import numpy as np
import sympy

from cirq_subpure.arrays import Integers, Reals
from cirq_subpure.circuits.cut import Cut
from cirq_subpure.circuits.lowering import as_rotations
from cirq_subpure.circuits.measuring import measured, placed, shifted
from cirq_subpure.circuits.table import Table
from cirq_subpure.circuits.written import is_wait, kept_tags, marked, padded

ONE_OUTCOME, ANY_OUTCOME, PER_SAMPLE = "one-outcome", "any-outcome", "per-sample"
# Places for `marked` that no gate of a preparation has.
_BETWEEN, _DECODER = (-2,), (-3,)


class Stage2(abc.ABC):
    """What follows the encoder, and which shots are kept.

    Attributes:
        kind: The fold's, or "trash".
        outcome: What the discarded qubits must read, if that is the same for every sample.
        flip: The bits of it that a fold's index qubit flips.
        n_branches: The parts of a compact state that the decoder needs one copy of each of.
    """

    n_branches, flip = 1, 0
    kind: str
    outcome: int | None

    @property
    @abc.abstractmethod
    def compact(self) -> list[cirq.LineQubit]:
        """The qubits that hold the compact state."""

    @property
    @abc.abstractmethod
    def discarded(self) -> list[cirq.LineQubit]:
        """The others."""

    @property
    def gates(self) -> list[cirq.Operation]:
        """Those that every sample gets."""
        return []

    @property
    def heralds(self) -> list[cirq.LineQubit]:
        """The discarded qubits, if what they read decides whether a shot is kept."""
        return [] if self.kind == ANY_OUTCOME else self.discarded

    @property
    def to_measure(self) -> list[cirq.LineQubit]:
        """The order in which a compact state is measured, with what says whether it is kept."""
        return [*self.compact, *self.heralds]

    @abc.abstractmethod
    def read(self, width: int) -> list[cirq.LineQubit]:
        """The `width + 1` compact qubits that a classifier reads."""

    @abc.abstractmethod
    def round_trip(
        self, loader: cirq.OP_TREE, encoder: cirq.OP_TREE, then: cirq.OP_TREE
    ) -> cirq.FrozenCircuit:
        """The decoder as an experiment: compress, decode, and run the loader backwards.

        Args:
            loader: Prepares a sample from |0⟩.
            encoder: Encodes it.
            then: The gates of Stage 2, and whatever is done to the compact state.

        Returns:
            A circuit that measures the decoded register, and then the bits that say whether the
            shot counts. Among those that do, the share whose register is 0 is the fidelity.
        """

    def on_compact(self, circuit: cirq.AbstractCircuit) -> list[cirq.Operation]:
        """A user's circuit on the compact state, kept as written. Every qubit feels its waits."""
        qubits = [*self.compact, *self.discarded]
        return placed(marked(padded(circuit, cirq.LineQubit.range(len(qubits))), _BETWEEN), qubits)

    @abc.abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """JSON values."""


@dataclasses.dataclass(frozen=True)
class Fold(Stage2):
    """The paper's Fig. 3, with B discarded.

    If the encoded state is the matrix M, the outcome g leaves a₀|0⟩ M[:, g] + a₁|1⟩ M[g ^ flip, :]
    on the index qubit and A.

    Attributes:
        cut: Where the register is divided.
        kind: For `PER_SAMPLE` the other fields are unused, and `symbolic_fold` has the gates.
        outcome: g.
        flip: The bits of B that the index qubit flips, for halves that share no outcome. B is
            discarded, so the decoder needs to know nothing of it.
        angle: That of the Ry which prepares the index qubit.
    """

    cut: Cut
    kind: str = PER_SAMPLE
    outcome: int | None = None
    flip: int = 0
    angle: float = np.pi / 2

    n_branches = 2

    @property
    def compact(self) -> list[cirq.LineQubit]:
        return [self.cut.index, *self.cut.a]

    @property
    def discarded(self) -> list[cirq.LineQubit]:
        return self.cut.b

    @property
    def gates(self) -> list[cirq.Operation]:
        cut = self.cut
        flipped = [qubit for i, qubit in enumerate(cut.b[::-1]) if self.flip >> i & 1]
        flips = [cirq.CNOT(cut.index, qubit) for qubit in flipped]
        return [cirq.ry(self.angle).on(cut.index), *indexed_swap(cut), *flips]

    def read(self, width: int) -> list[cirq.LineQubit]:
        return [self.cut.index, *self.cut.a[-width:]]

    def round_trip(
        self, loader: cirq.OP_TREE, encoder: cirq.OP_TREE, then: cirq.OP_TREE
    ) -> cirq.FrozenCircuit:
        # Two copies are folded. The first must give A, and the second B.
        cut, offset = self.cut, 2 * self.cut.width + 1
        register = [*cut.a[-cut.n_a :], *(qubit + offset for qubit in cut.a[-cut.n_b :])]
        first = list(cirq.flatten_to_ops([loader, encoder, then]))
        backward = placed(inverse([loader, encoder]), register)
        heralds = [cut.index, cut.index + offset, *self.heralds]
        heralds += [qubit + offset for qubit in self.heralds]
        operations = [first, shifted(first, offset), cirq.X(cut.index + offset), backward]
        return measured(operations, [*register, *heralds])

    def to_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "cut"}


@dataclasses.dataclass(frozen=True)
class Trash(Stage2):
    """Some of `n_qubits` must read 0, and the decoder puts fresh ones in their places."""

    n_qubits: int
    qubits: tuple[int, ...]

    kind = "trash"
    outcome = 0

    @property
    def compact(self) -> list[cirq.LineQubit]:
        return [cirq.LineQubit(x) for x in range(self.n_qubits) if x not in self.qubits]

    @property
    def discarded(self) -> list[cirq.LineQubit]:
        return [cirq.LineQubit(x) for x in self.qubits]

    def read(self, width: int) -> list[cirq.LineQubit]:
        return self.compact[-width - 1 :]

    def round_trip(
        self, loader: cirq.OP_TREE, encoder: cirq.OP_TREE, then: cirq.OP_TREE
    ) -> cirq.FrozenCircuit:
        fresh = {x: self.n_qubits + i for i, x in enumerate(self.qubits)}
        register = [cirq.LineQubit(fresh.get(x, x)) for x in range(self.n_qubits)]
        # Marked, so that no gate cancels against its own inverse.
        backward = placed([marked(inverse(encoder), _DECODER), inverse(loader)], register)
        return measured([loader, encoder, then, backward], [*register, *self.discarded])

    def to_dict(self) -> dict[str, Any]:
        return {"kind": self.kind, "qubits": list(self.qubits)}


def stage_2_of(state: dict[str, Any], cut: Cut) -> Stage2:
    """Undoes `to_dict`.

    Raises:
        ValueError: If it does not describe a Stage 2 of this register.
    """
    if state["kind"] == Trash.kind:
        qubits = tuple(x for x in range(cut.n_qubits) if x in state["qubits"])
        if list(qubits) != state["qubits"] or len(qubits) == cut.n_qubits:
            raise ValueError(f"The trash {state['qubits']} is not some of {cut.n_qubits} qubits.")
        return Trash(cut.n_qubits, qubits)
    fold = Fold(cut, **state)
    bits = [fold.flip, fold.outcome if fold.kind == ONE_OUTCOME else 0]
    if fold.kind not in (ONE_OUTCOME, ANY_OUTCOME, PER_SAMPLE) or not (
        np.isfinite(fold.angle)
        and all(isinstance(each, int) and not each >> cut.width for each in bits)
    ):
        raise ValueError(f"The fold {state} is not one of {cut.n_qubits} qubits.")
    return fold


def symbolic_fold(cut: Cut, *, remedy: bool = False) -> list[cirq.Operation]:
    """The gates of a fold for each sample, with flips if `remedy`. `fold_table` sets them."""
    operations: list[cirq.Operation] = [
        cirq.ry(sympy.Symbol("ancilla_angle")).on(cut.index),
        cirq.rz(sympy.Symbol("ancilla_phase")).on(cut.index),
        *indexed_swap(cut),
    ]
    for i, qubit in enumerate(cut.b if remedy else ()):
        operations += as_rotations(cirq.CNOT(cut.index, qubit) ** sympy.Symbol(f"flip_{i}"))
    return operations


def indexed_swap(cut: Cut) -> list[cirq.Operation]:
    """Exchanges the halves where the index qubit is 1."""
    return [cirq.CSWAP(cut.index, a, b) for a, b in zip(cut.a, cut.b, strict=True)]


def fold_table(cut: Cut, angle: Reals, phase: Reals, flip: Integers) -> Table:
    """The symbols of `symbolic_fold`, a row a sample. It has the remedy's only if a row flips."""
    ancilla = Table(("ancilla_angle", "ancilla_phase"), np.column_stack([angle, phase]))
    return ancilla.beside(bit_table("flip", flip, cut.width)) if flip.any() else ancilla


def bit_table(prefix: str, values: Integers, n_bits: int) -> Table:
    """The bits of `values` as the symbols `{prefix}_0` (most significant) onwards."""
    bits = values[:, None] >> np.arange(n_bits)[::-1] & 1
    return Table(tuple(f"{prefix}_{i}" for i in range(n_bits)), bits.astype(np.float64))


def amplified(compressing: cirq.OP_TREE, stage_2: Stage2, rounds: int) -> list[cirq.Operation]:
    """Amplitude amplification onto the outcome that the symbols `outcome_0` onwards spell.

    Args:
        compressing: Everything from |0⟩ to the end of Stage 2.
        stage_2: Says which qubits must read that outcome.
        rounds: m, which turns an acceptance of sin²t into sin²((2m + 1)t).
    """
    forward, heralds = list(cirq.flatten_to_ops(compressing)), stage_2.heralds
    to_zero = [
        cirq.rx(sympy.pi * sympy.Symbol(f"outcome_{i}")).on(q) for i, q in enumerate(heralds)
    ]
    mark = [*to_zero, *_reflect_zero(heralds), *inverse(to_zero)]
    diffuse = [*inverse(forward), *_reflect_zero(stage_2.to_measure), *forward]
    return forward + (mark + diffuse) * rounds


def inverse(operations: cirq.OP_TREE) -> list[cirq.Operation]:
    """The gates that undo these, with their marks and without their waits."""

    def undo(operation: cirq.Operation) -> cirq.OP_TREE:
        # A user's own gate may have a matrix and nothing more.
        undone = cirq.inverse(operation.untagged, None)
        undone = undone or cirq.MatrixGate(cirq.unitary(operation).conj().T).on(*operation.qubits)
        tags = kept_tags(operation)
        return [part.with_tags(*tags) for part in cirq.flatten_to_ops(undone)]

    # Waiting again would undo nothing, and only add to the decay.
    gates = [operation for operation in cirq.flatten_to_ops(operations) if not is_wait(operation)]
    return list(cirq.flatten_to_ops(map(undo, reversed(gates))))


def _reflect_zero(qubits: Sequence[cirq.Qid]) -> list[cirq.Operation]:
    flips = cirq.X.on_each(qubits)
    return [*flips, cirq.Z(qubits[0]).controlled_by(*qubits[1:]), *flips]
