"""Groups of qubits simulated as a whole, from |0...0>, once for each distinct row of values.

A register's qubits are `alone` (measured as they are), `paired` (measured together with a qubit of
another register) or hidden. Both kinds return the state of the paired qubits for each reading of
the lone ones, which with no pairs is just the probability of that reading.
"""

from collections.abc import Collection, Sequence

import cirq
import numpy as np

from cirq_subpure import limits
from cirq_subpure.arrays import Amplitudes, Integers, Reals
from cirq_subpure.circuits.rotations import rotation_angle
from cirq_subpure.simulation.sampler.sharing import distinct_rows
from cirq_subpure.simulation.sampler.structure import Part
from cirq_subpure.simulation.sampler.terminal import is_symbolic
from cirq_subpure.simulation.sampler.transfer import (
    READ_BIT,
    TransferProgram,
    on_each_digit,
    to_paulis,
)
from cirq_subpure.simulation.statevector.program import Program

# A sampler keeps many compiled circuits, so none may hold on to a large state.
_LARGEST_KEPT_STATE = 2**18
TOO_WIDE = (
    "Only shots without noise can be simulated at that width. Under noise, use fewer qubits, or "
    "measure just the purity of a shallow circuit, which runs on its light cone."
)


def is_pure(part: Part) -> bool:
    """Whether every gate is unitary."""
    return all(is_symbolic(gate) or cirq.has_unitary(gate) for gate in part.gates)


def _alone_and_hidden(
    part: Part, paired: Sequence[cirq.Qid], measured: Collection[cirq.Qid]
) -> tuple[list[cirq.Qid], list[cirq.Qid]]:
    unpaired = [qubit for qubit in part.qubits if qubit not in paired]
    return [q for q in unpaired if q in measured], [q for q in unpaired if q not in measured]


class PureRegister:
    """State vectors on `qubits`: the lone ones, the hidden ones, then the paired ones.

    Attributes:
        size: How many numbers one state has.
    """

    def __init__(
        self,
        part: Part,
        paired: Sequence[cirq.Qid],
        measured: Collection[cirq.Qid],
        names: Sequence[str],
    ) -> None:
        # Room for a complex start, the kernels' working copies and the probabilities.
        limits.check_states(1, len(part.qubits), 64)
        self.alone, self.hidden = _alone_and_hidden(part, paired, measured)
        self.qubits = [*self.alone, *self.hidden, *paired]
        self.size = 2 ** len(self.qubits)
        self._n_paired = len(paired)

        keep = self.size <= _LARGEST_KEPT_STATE
        constant, varying = _constant_start(part.gates) if keep else ([], list(part.gates))
        used = {
            symbol.name
            for gate in filter(is_symbolic, varying)
            for symbol in rotation_angle(gate.gate).free_symbols  # type: ignore[arg-type]
        }
        self._columns = np.flatnonzero([name in used for name in names])
        own_names = [name for name in names if name in used]
        self._program = Program(varying, self.qubits, own_names).without_global_phase()
        # The leading amplitudes of the state that `_program` starts from; the others are 0.
        self._start: Amplitudes = np.ones((1, 1))
        if constant:
            self._start = Program(constant, self.qubits, []).apply(
                np.eye(1, self.size), np.empty(0)
            )

    def states(self, values: Reals) -> tuple[Amplitudes, Integers]:
        """The distinct final states, and which one each point gives."""
        rows, where = distinct_rows(values[:, self._columns])
        starts = np.zeros((len(rows), self.size), self._start.dtype)
        starts[:, : self._start.size] = self._start
        return self._program.apply(starts, rows), where

    def paulis(self, values: Reals) -> tuple[Reals, Integers]:
        """Distinct Pauli vectors as (rows, 2**alone, 4**paired), and which row each point gives."""
        states, where = self.states(values)
        states = states.reshape(-1, 2 ** len(self.hidden), 2**self._n_paired)
        if self._n_paired:
            vectors = to_paulis(states.transpose(0, 2, 1) @ states.conj())
        else:
            parts = np.ascontiguousarray(states).view(np.float64).reshape(len(states), -1)
            vectors = np.einsum("ij,ij->i", parts, parts)
        return vectors.reshape(-1, 2 ** len(self.alone), 4**self._n_paired), where


def _constant_start(
    gates: Sequence[cirq.Operation],
) -> tuple[list[cirq.Operation], list[cirq.Operation]]:
    """Splits off the gates that no symbol precedes, which need to run only once."""
    constant, varying = [], []
    reached: set[cirq.Qid] = set()
    for gate in gates:
        if reached.isdisjoint(gate.qubits) and not is_symbolic(gate):
            constant.append(gate)
        else:
            varying.append(gate)
            reached.update(gate.qubits)
    return constant, varying


class MixedRegister:
    """Density matrices, with the interface of `PureRegister.paulis`."""

    def __init__(
        self,
        part: Part,
        paired: Sequence[cirq.Qid],
        measured: Collection[cirq.Qid],
        names: Sequence[str],
    ) -> None:
        self.size = 4 ** len(part.qubits)
        # Four states are alive during a step. A float cannot hold 2**1024.
        limits.check_memory(
            min(32 * self.size, 1e300), f"A noisy state of {len(part.qubits)} qubits", TOO_WIDE
        )
        self.alone, self.hidden = _alone_and_hidden(part, paired, measured)
        self._n_paired = len(paired)
        self._program = TransferProgram(part.gates, [*self.hidden, *paired, *self.alone], names)

    def paulis(self, values: Reals) -> tuple[Reals, Integers]:
        """Distinct Pauli vectors as (rows, 2**alone, 4**paired), and which row each point gives."""
        states, where = self._program.final_states(values)
        # Tracing a qubit out keeps the strings that have I on it.
        visible = states[:, : self.size // 4 ** len(self.hidden)]
        vectors = on_each_digit(READ_BIT, visible, len(self.alone))
        return vectors.reshape(-1, 2 ** len(self.alone), 4**self._n_paired), where


Register = PureRegister | MixedRegister
