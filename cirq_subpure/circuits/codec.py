"""A fitted compressor: as the package holds it, and as plain Cirq."""

import dataclasses
import functools
from typing import Any

import cirq
import numpy as np

from cirq_subpure.arrays import Reals
from cirq_subpure.circuits import lowering
from cirq_subpure.circuits.ansatz import Ansatz, reordered_ansatz
from cirq_subpure.circuits.cut import Cut, Order, numbers_of
from cirq_subpure.circuits.measuring import placed
from cirq_subpure.circuits.serialization import from_json, to_json
from cirq_subpure.circuits.stage_2 import PER_SAMPLE, Stage2, stage_2_of


@dataclasses.dataclass(frozen=True)
class Codec:
    """A compressor of n qubits, as circuits with no symbol and no measurement.

    Attributes:
        compress: The data is on `cirq.LineQubit.range(n)`. A fold's index qubit is next, and then
            any qubits that pad its smaller half. They start in |0⟩.
        compact: The qubits that then hold the compact state, in the order of `transform`.
        discarded: The qubits to measure.
        outcome: The integer that they must read, with the first most significant. None if any
            will do.
        decode: Gives the data on `cirq.LineQubit.range(n)`. An autoencoder's takes the compact
            state on the `compact` qubits, and |0⟩ on the others. A fold's takes half A on the
            encoder's `subsystem_`, and half B on the others. A half is the last qubits of a compact
            state whose first has read 0 for A, or 1 for B.
    """

    compress: cirq.Circuit
    compact: tuple[cirq.LineQubit, ...]
    discarded: tuple[cirq.LineQubit, ...]
    outcome: int | None
    decode: cirq.Circuit


@dataclasses.dataclass(frozen=True, eq=False)
class FittedEncoder:
    """An ansatz at some angles, then gates local to each block, and then Stage 2.

    All are in the numbering of `order`, in which A comes first.

    Attributes:
        ansatz: What was trained.
        angles: The values of its symbols.
        alignment: The local gates.
        cut: Where Stage 2 folds.
        blocks: The runs of qubits that were purified.
        stage_2: A fold at that cut, or an autoencoder's trash, which has no use for the cut.
        depth: The ansatz's layers, if it is a named one.
        subsystem: The user's numbers of A's qubits, unless they are the first.
    """

    ansatz: Ansatz
    angles: Reals
    alignment: cirq.Circuit
    cut: Cut
    blocks: tuple[range, ...]
    stage_2: Stage2
    depth: int | None = None
    subsystem: tuple[int, ...] | None = None

    def __post_init__(self) -> None:
        # `circuit` would not follow a change.
        self.angles.flags.writeable = False

    @functools.cached_property
    def order(self) -> Order:
        return Order.of(self.subsystem or (), self.cut.n_qubits)

    @functools.cached_property
    def users_ansatz(self) -> Ansatz:
        """`ansatz` in the user's numbering."""
        return reordered_ansatz(self.order.inverse, self.ansatz)

    @functools.cached_property
    def users_circuit(self) -> cirq.Circuit:
        """`circuit` in the user's numbering."""
        return self.order.inverse.circuit(self.circuit)

    @functools.cached_property
    def circuit(self) -> cirq.Circuit:
        """Both parts, without symbols."""
        circuit: cirq.Circuit = self.ansatz.resolve(self.angles) + self.alignment
        idle = set(cirq.LineQubit.range(self.cut.n_qubits)) - circuit.all_qubits()
        # Cirq's simulators would otherwise drop them, and return a shorter vector.
        circuit.append(cirq.I.on_each(sorted(idle)))
        return circuit

    def codec(self) -> Codec:
        """The compressor in the user's numbering, in one- and two-qubit gates and CSWAPs."""
        n_qubits, stage_2 = self.cut.n_qubits, self.stage_2
        # In a cut, the index qubit follows the padding.
        padding = range(n_qubits + 1, 2 * self.cut.width + 1)
        line = [cirq.LineQubit(x) for x in (*self.order.qubits, *padding, n_qubits)]
        encoder = cirq.Circuit(placed(lowering.to_gates(self.circuit), line))
        return Codec(
            compress=encoder + cirq.Circuit(placed(stage_2.gates, line)),
            compact=tuple(line[qubit.x] for qubit in stage_2.compact),
            discarded=tuple(line[qubit.x] for qubit in stage_2.discarded),
            outcome=stage_2.outcome,
            decode=cirq.inverse(encoder),
        )

    def to_dict(self) -> dict[str, Any]:
        """JSON values and arrays. An ansatz that Cirq cannot write is kept without its symbols."""
        try:
            trained = {"ansatz": to_json(self.ansatz.circuit), "angles": self.angles}
        except (TypeError, ValueError):
            resolved = to_json(self.ansatz.resolve(self.angles))
            trained = {"ansatz": resolved, "angles": np.zeros(0), "resolved_at": self.angles}
        return {
            **trained,
            "alignment": to_json(self.alignment),
            "n_a": self.cut.n_a,
            "blocks": [len(block) for block in self.blocks],
            "stage_2": self.stage_2.to_dict(),
            "depth": self.depth,
            "subsystem": self.subsystem and list(self.subsystem),
        }

    @classmethod
    def from_dict(cls, state: dict[str, Any]) -> "FittedEncoder":
        """The encoder whose `to_dict` gave `state`."""
        ansatz = Ansatz(from_json(state["ansatz"]))
        alignment = from_json(state["alignment"])
        cut = Cut.of(sum(state["blocks"]), state["n_a"])
        blocks = cut.blocks(state["blocks"])
        qubits = cirq.LineQubit.range(cut.n_qubits)
        if not (ansatz.circuit + alignment).all_qubits() <= set(qubits):
            raise ValueError(f"The circuit acts on more than the encoder's {len(qubits)} qubits.")
        subsystem = state.get("subsystem") and numbers_of(state["subsystem"], qubits)
        if subsystem and len(subsystem) != cut.n_a:
            raise ValueError(f"The subsystem {subsystem} does not have n_a = {cut.n_a} qubits.")
        angles = ansatz.check_angles(state["angles"])
        # Releases 0.1 and 0.2 had only the paper's fold.
        stage_2 = stage_2_of(state.get("stage_2", {"kind": PER_SAMPLE}), cut)
        return cls(ansatz, angles, alignment, cut, blocks, stage_2, state["depth"], subsystem)
