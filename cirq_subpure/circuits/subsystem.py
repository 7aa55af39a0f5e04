"""A as any set of qubits. They are numbered anew, A's first, so that it takes no gates."""

import dataclasses
import re
from collections.abc import Iterable

import cirq
import numpy as np

from cirq_subpure.arrays import Amplitudes
from cirq_subpure.checks import listed
from cirq_subpure.circuits.ansatz import Ansatz

Subsystem = Iterable[int | cirq.Qid] | str


@dataclasses.dataclass(frozen=True)
class Order:
    """A new numbering of a register: place i holds the qubit whose number was `qubits[i]`."""

    qubits: tuple[int, ...]

    @classmethod
    def of(cls, first: Iterable[int], n_qubits: int) -> "Order":
        """Some qubits and then the rest, each in rising order."""
        chosen = set(first)
        return cls(tuple(sorted(range(n_qubits), key=lambda qubit: qubit not in chosen)))

    @property
    def is_unchanged(self) -> bool:
        return self.qubits == tuple(range(len(self.qubits)))

    @property
    def inverse(self) -> "Order":
        return Order(tuple(np.argsort(self.qubits).tolist()))

    def circuit(self, circuit: cirq.Circuit) -> cirq.Circuit:
        """A circuit on line qubits, in the new numbering."""
        if self.is_unchanged:
            return circuit
        places: dict[cirq.Qid, cirq.Qid] = {
            cirq.q(qubit): cirq.q(place) for place, qubit in enumerate(self.qubits)
        }
        return circuit.transform_qubits(places)

    def ansatz(self, ansatz: Ansatz) -> Ansatz:
        """The same for an ansatz, whose symbols stay as they are."""
        return ansatz if self.is_unchanged else Ansatz(self.circuit(ansatz.circuit))

    def vectors(self, vectors: Amplitudes) -> Amplitudes:
        """The same for state vectors, a row a sample."""
        tensor = vectors.reshape(len(vectors), *[2] * len(self.qubits))
        return tensor.transpose(0, *np.add(self.qubits, 1)).reshape(vectors.shape)

    def swaps(self) -> cirq.Circuit:
        """Swaps of neighbours that do the same, for matrix product states."""
        line = list(range(len(self.qubits)))
        swaps: list[cirq.Operation] = []
        for place, qubit in enumerate(self.qubits):
            now = line.index(qubit)
            swaps += [cirq.SWAP(cirq.q(x - 1), cirq.q(x)) for x in range(now, place, -1)]
            line.insert(place, line.pop(now))
        return cirq.Circuit(swaps)


def numbers_of(subsystem: Subsystem, qubits: Iterable[cirq.Qid]) -> tuple[int, ...]:
    """The numbers of A's qubits, in rising order.

    Args:
        subsystem: Numbers, some of `qubits`, or text such as "0,1,4,5".
        qubits: The data's own, in the order of their numbers.

    Raises:
        ValueError: Unless they are some of the qubits, but not all, and each is named once.
    """
    register = list(qubits)
    if isinstance(subsystem, str):
        subsystem = [_number_in(word) for word in re.findall(r"[^,\s\[\]]+", subsystem)]
    if not isinstance(subsystem, Iterable):
        raise ValueError(
            f"subsystem must list the qubits of A, got {subsystem!r}. For that many qubits from "
            "the first, use n_a."
        )
    found = [_number_of(qubit, register) for qubit in subsystem]
    if len(set(found)) < len(found):
        raise ValueError(f"subsystem has qubit {max(found, key=found.count)} more than once.")
    if not 0 < len(found) < len(register):
        raise ValueError(
            f"subsystem must have from 1 to {len(register) - 1} of the {len(register)} qubits, "
            f"so that neither half is empty, and has {len(found)}."
        )
    return tuple(sorted(found))


def _number_in(word: str) -> int:
    if not word.isdecimal():
        raise ValueError(f"subsystem must be qubits' numbers, such as 0,1,4,5, and has {word!r}.")
    return int(word)


def _number_of(qubit: int | cirq.Qid, register: list[cirq.Qid]) -> int:
    if isinstance(qubit, cirq.Qid):
        if qubit not in register:
            raise ValueError(
                f"subsystem has {qubit!r}, and the data's qubits are {listed(register, 6)}."
            )
        return register.index(qubit)
    is_whole = isinstance(qubit, int | np.integer) and not isinstance(qubit, bool)
    if not (is_whole and 0 <= int(qubit) < len(register)):
        raise ValueError(
            f"subsystem has {qubit!r}, and the data's qubits are numbered from 0 to "
            f"{len(register) - 1}."
        )
    return int(qubit)
