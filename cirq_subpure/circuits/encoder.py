"""A fitted Stage 1."""

import dataclasses
import functools
from typing import Any

import cirq
import numpy as np

from cirq_subpure.arrays import Reals
from cirq_subpure.circuits.ansatz import Ansatz
from cirq_subpure.circuits.cut import Cut
from cirq_subpure.circuits.serialization import from_json, to_json
from cirq_subpure.circuits.subsystem import Order, numbers_of


@dataclasses.dataclass(frozen=True, eq=False)
class FittedEncoder:
    """An ansatz at some angles, then gates local to each block.

    All are in the numbering of `order`, in which A comes first.

    Attributes:
        ansatz: What was trained.
        angles: The values of its symbols.
        alignment: The local gates.
        cut: Where Stage 2 folds.
        blocks: The runs of qubits that were purified.
        depth: The ansatz's layers, if it is a named one.
        subsystem: The user's numbers of A's qubits, unless they are the first.
    """

    ansatz: Ansatz
    angles: Reals
    alignment: cirq.Circuit
    cut: Cut
    blocks: tuple[range, ...]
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
        return self.order.inverse.ansatz(self.ansatz)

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
        return cls(ansatz, angles, alignment, cut, blocks, state["depth"], subsystem)
