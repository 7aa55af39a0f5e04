"""The circuits that measure a prepared register: swap tests, and changes of basis."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import cirq
import numpy as np
import sympy

from cirq_subpure.circuits.table import Table
from cirq_subpure.circuits.written import scheduled

KEY = "m"
# The rz and ry angles that turn the +1 eigenstate of each Pauli operator into |0⟩.
_TO_BASIS = {"X": (0.0, -np.pi / 2), "Y": (-np.pi / 2, -np.pi / 2), "Z": (0.0, 0.0)}


def measured(operations: cirq.OP_TREE, qubits: Sequence[cirq.Qid]) -> cirq.FrozenCircuit:
    """The operations, then one measurement in a last moment of its own, as processors require."""
    return cirq.FrozenCircuit.from_moments(*scheduled(operations), cirq.measure(*qubits, key=KEY))


def require_qubits(qubits: Iterable[cirq.Qid]) -> None:
    """Refuses qudits."""
    for qubit in qubits:
        if qubit.dimension != 2:
            raise ValueError(
                f"Only qubits are supported, and {qubit!r} is a qudit of dimension "
                f"{qubit.dimension}. Run this circuit on cirq.Simulator itself."
            )


def shifted(operations: cirq.OP_TREE, offset: int) -> list[cirq.Operation]:
    """The operations, moved `offset` places along the line."""
    return _moved(operations, lambda qubit: qubit + offset)


def placed(operations: cirq.OP_TREE, qubits: Sequence[cirq.Qid]) -> list[cirq.Operation]:
    """The operations, with line qubit i replaced by `qubits[i]`."""
    return _moved(operations, lambda qubit: qubits[qubit.x])


def renumbered(operations: cirq.OP_TREE, qubits: Sequence[int]) -> list[cirq.Operation]:
    """The operations, with the line qubit numbered `qubits[i]` moved to place i."""
    return _moved(operations, lambda qubit: cirq.LineQubit(qubits.index(qubit.x)))


def _moved(operations: cirq.OP_TREE, move: Callable[[Any], cirq.Qid]) -> list[cirq.Operation]:
    return [operation.transform_qubits(move) for operation in cirq.flatten_to_ops(operations)]


def swap_test(
    first: cirq.OP_TREE, second: cirq.OP_TREE, n_qubits: int, n_pairs: int | None = None
) -> cirq.FrozenCircuit:
    """The destructive swap test of the paper's Fig. 2.

    Args:
        first: Prepares one copy on `cirq.LineQubit.range(n_qubits)`.
        second: Prepares the other, written on the same qubits. It is moved to the next `n_qubits`.
        n_qubits: The size of one copy.
        n_pairs: How many of its first qubits meet their twins and are measured; all by default.

    Returns:
        A circuit whose bits are qubit 0 of both copies, then qubit 1 of both, and so on.
    """
    pairs = [(qubit, qubit + n_qubits) for qubit in cirq.LineQubit.range(n_pairs or n_qubits)]
    bell = [(cirq.CNOT(a, b), cirq.H(a)) for a, b in pairs]
    return measured([first, shifted(second, n_qubits), bell], [q for pair in pairs for q in pair])


def basis_change(qubits: Sequence[cirq.Qid]) -> list[cirq.Operation]:
    """Symbolic rotations that `basis_table` sets."""
    return [
        rotation(sympy.Symbol(f"basis_{i}_{axis}")).on(qubit)
        for i, qubit in enumerate(qubits)
        for axis, rotation in (("z", cirq.rz), ("y", cirq.ry))
    ]


def basis_table(settings: Iterable[str]) -> Table:
    """The angles of `basis_change` for settings such as "XZ", a letter a qubit."""
    values = np.array([[a for letter in word for a in _TO_BASIS[letter]] for word in settings])
    names = tuple(f"basis_{i}_{axis}" for i in range(values.shape[1] // 2) for axis in "zy")
    return Table(names, values)
