"""The trainable circuit V of a classifier, and the qubits that it reads."""

from typing import cast

import cirq
import sympy

from cirq_subpure.circuits.ansatz import ladder_ansatz
from cirq_subpure.circuits.measuring import measured, placed
from cirq_subpure.circuits.stage_2 import ANY_OUTCOME, Fold, Stage2, indexed_swap

# More qubits have too many outcomes to give each a weight, so only a few are read.
MOST_READ, _FEW_READ = 10, 4


def default_width(stage_2: Stage2) -> int:
    """How many qubits of each half a classifier reads, unless it is told."""
    width = len(stage_2.compact) - 1
    return width if width <= MOST_READ else _FEW_READ


class Readout:
    """V, placed on an encoded register.

    Args:
        kind: "joint" acts on the kept compact state (the paper's §3). "indexed" applies V₀ or V₁
            as the index qubit says and keeps every shot (Appendix A). "split" applies V₀ to A and
            V₁ to B with no CSWAP (§5), and has the distribution of "indexed". "bare" reads the
            middle of a register that was not compressed.
        stage_2: What the encoder ends in. "indexed" and "split" need a fold.
        depth: The ladder layers in V.
        complex_gates: Whether V has Rz gates as well.
        width: How many qubits of each half V acts on and the shots read: the last ones. By default
            all. The outcomes number 2 ** (width + 1), so a wide register can have only a few read.

    Attributes:
        ansatz: V; for "indexed" and "split", the shape that V₀ and V₁ share.
        names: The symbols: those of V, or those of V₀ and then V₁.
        qubits: The order of measurement.
        blocks: Unless it is joint, the runs of the encoded register that are read.
        circuit: What follows the encoder, or for "joint" what follows Stage 2.
    """

    def __init__(
        self,
        kind: str,
        stage_2: Stage2,
        depth: int,
        *,
        complex_gates: bool = False,
        width: int | None = None,
    ) -> None:
        self.kind, self.stage_2 = kind, stage_2
        self.depth, self.complex_gates = depth, complex_gates
        self.width = len(stage_2.compact) - 1 if width is None else width
        self.is_joint, has_branches = kind == "joint", kind in ("indexed", "split")
        self.postselects = self.is_joint and bool(stage_2.heralds)
        n_qubits = self.width + (not has_branches)
        self.ansatz = ladder_ansatz(n_qubits, depth, complex_gates=complex_gates)
        prefixes = ["v0", "v1"] if has_branches else ["v"]
        self.names = tuple(f"{prefix}_{name}" for prefix in prefixes for name in self.ansatz.names)
        read = stage_2.read(self.width)
        if self.is_joint:
            self.qubits, gates = [*read, *stage_2.heralds], self._placed("v", read)
        elif has_branches:
            cut, a, b = cast(Fold, stage_2).cut, read[1:], stage_2.discarded[-self.width :]
            self.blocks = [half[-self.width :] for half in cut.halves]
            self.qubits, gates = [*a, *b], [*self._placed("v0", a), *self._placed("v1", b)]
            if kind == "indexed":
                # Before the swap V₀ and V₁ need no control, and act as they would after it.
                gates += [cirq.H(cut.index), *indexed_swap(cut)[-self.width :]]
                self.qubits.insert(0, cut.index)
        else:
            start = (len(stage_2.compact) - n_qubits) // 2
            self.blocks, gates = [range(start, start + n_qubits)], []
            self.qubits = cirq.LineQubit.range(start, start + n_qubits)
        self.circuit = cirq.FrozenCircuit(gates)

    def __repr__(self) -> str:
        return f"<Readout {self.kind!r} of depth {self.depth} with {len(self.names)} symbols>"

    @property
    def n_outcomes(self) -> int:
        return 2 << self.width

    @property
    def reads_compact_state(self) -> bool:
        """Whether it measures the very states that are kept, and not the halves before the fold."""
        return self.is_joint or (self.kind, self.stage_2.kind) == ("indexed", ANY_OUTCOME)

    @property
    def z_bit(self) -> int:
        """The bit of an outcome whose Z the paper reads: the first in Eq. 3, the last in Eq. 4."""
        return self.width if self.is_joint else 0

    def on_compact(self) -> cirq.Circuit:
        """V on `cirq.LineQubit.range` of the compact state, and then its measurement as "m"."""
        compact = self.stage_2.compact
        read = [cirq.LineQubit(compact.index(qubit)) for qubit in self.stage_2.read(self.width)]
        gates = (
            self._placed("v", read)
            if self.is_joint
            else [
                gate.controlled_by(read[0], control_values=[index])
                for index in (0, 1)
                for gate in self._placed(f"v{index}", read[1:])
            ]
        )
        return measured(gates, read).unfreeze()

    def for_training(self) -> "Readout":
        """The shortest read-out with the same symbols and the same distribution."""
        if self.kind != "indexed":
            return self
        return Readout(
            "split", self.stage_2, self.depth, complex_gates=self.complex_gates, width=self.width
        )

    def _placed(self, prefix: str, qubits: list[cirq.LineQubit]) -> list[cirq.Operation]:
        renamed = {name: sympy.Symbol(f"{prefix}_{name}") for name in self.ansatz.names}
        return placed(cirq.resolve_parameters_once(self.ansatz.circuit, renamed), qubits)
