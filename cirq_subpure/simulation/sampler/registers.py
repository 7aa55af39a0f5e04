"""Groups of qubits simulated as a whole, from |0...0>, once for each distinct row of values.

A register's qubits are `alone` (measured as they are), `paired` (measured together with a qubit of
another register) or hidden. Both kinds return the state of the paired qubits for each reading of
the lone ones, which with no pairs is just the probability of that reading.
"""

import functools
from collections.abc import Collection, Sequence
from typing import cast

import cirq
import numpy as np

from cirq_subpure import limits
from cirq_subpure.arrays import Amplitudes, Integers, Reals
from cirq_subpure.circuits.closed_form import ClosedForm, opened_operations
from cirq_subpure.circuits.table import Table
from cirq_subpure.simulation.sampler.sharing import distinct_rows
from cirq_subpure.simulation.sampler.structure import Part
from cirq_subpure.simulation.sampler.terminal import is_symbolic, names_in
from cirq_subpure.simulation.sampler.transfer import (
    READ_BIT,
    TransferProgram,
    on_each_digit,
    positions,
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
    return all(cirq.is_parameterized(gate) or cirq.has_unitary(gate) for gate in part.gates)


def check_noisy_state(n_qubits: int) -> None:
    """Refuses a density matrix that would not fit in memory."""
    # Four states are alive during a step. A float cannot hold 2**1024.
    limits.check_memory(
        min(32 * 4**n_qubits, 1e300), f"A noisy state of {n_qubits} qubits", TOO_WIDE
    )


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
        self, part: Part, paired: Sequence[cirq.Qid], measured: Collection[cirq.Qid]
    ) -> None:
        # Room for a complex start, the kernels' working copies and the probabilities.
        limits.check_states(1, len(part.qubits), 64)
        self.alone, self.hidden = _alone_and_hidden(part, paired, measured)
        self.qubits = [*self.alone, *self.hidden, *paired]
        self.size = 2 ** len(self.qubits)
        self._n_paired = len(paired)

        self._loaders = [gate for gate in part.gates if isinstance(gate.gate, ClosedForm)]
        varying = [gate for gate in part.gates if not isinstance(gate.gate, ClosedForm)]
        # The leading amplitudes of the state that `_program` starts from; the others are 0.
        self._start: Amplitudes = np.ones((1, 1))
        if self.size <= _LARGEST_KEPT_STATE and not self._loaders:
            constant, varying = _constant_start(varying)
            if constant:
                program = Program(constant, self.qubits, [])
                self._start = program.apply(np.eye(1, self.size), np.empty(0))
        self._program = Program(varying, self.qubits, names_in(varying)).without_global_phase()

    def states(self, points: Table) -> tuple[Amplitudes, Integers]:
        """The distinct final states, and which one each point gives."""
        loaded = [_loaded(cast(ClosedForm, each.gate), points) for each in self._loaders]
        values = points.select(self._program.names).values
        rows, where = distinct_rows(np.column_stack([values, *(which for _, which in loaded)]))
        values, samples = np.hsplit(rows, [values.shape[1]])
        if loaded:
            picked = zip(loaded, samples.T.astype(int), strict=True)
            starts = self._product([own[which] for (own, _), which in picked])
        else:
            starts = np.zeros((len(rows), self.size), self._start.dtype)
            starts[:, : self._start.size] = self._start
        return self._program.apply(starts, values), where

    def _product(self, factors: Sequence[Amplitudes]) -> Amplitudes:
        """The loaders' states together, with every other qubit in |0⟩."""
        joint = factors[0]
        for factor in factors[1:]:
            joint = (joint[:, :, None] * factor[:, None]).reshape(len(joint), -1)
        loaded = [qubit for each in self._loaders for qubit in each.qubits]
        if loaded == self.qubits:
            return joint
        places = [1 << (len(self.qubits) - 1 - self.qubits.index(qubit)) for qubit in loaded]
        starts = np.zeros((len(joint), self.size), joint.dtype)
        starts[:, positions(places, 2)] = joint
        return starts

    def paulis(self, points: Table) -> tuple[Reals, Integers]:
        """Distinct Pauli vectors as (rows, 2**alone, 4**paired), and which row each point gives."""
        states, where = self.states(points)
        states = states.reshape(-1, 2 ** len(self.hidden), 2**self._n_paired)
        if self._n_paired:
            vectors = to_paulis(states.transpose(0, 2, 1) @ states.conj())
        else:
            parts = np.ascontiguousarray(states).view(np.float64).reshape(len(states), -1)
            vectors = np.einsum("ij,ij->i", parts, parts)
        return vectors.reshape(-1, 2 ** len(self.alone), 4**self._n_paired), where


# Both copies of a swap test ask for the same.
@functools.lru_cache(maxsize=1)
def _loaded(loader: ClosedForm, points: Table) -> tuple[Amplitudes, Integers]:
    """The states that a loader makes, and which one each point has."""
    table = points.select(loader.names or ())
    angles, where = (
        table.parts[0].in_use() if len(table.parts) == 1 else distinct_rows(table.values)
    )
    return loader.states(angles), where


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
        self, part: Part, paired: Sequence[cirq.Qid], measured: Collection[cirq.Qid]
    ) -> None:
        self.size = 4 ** len(part.qubits)
        check_noisy_state(len(part.qubits))
        self.alone, self.hidden = _alone_and_hidden(part, paired, measured)
        self._n_paired = len(paired)
        self._program = TransferProgram(
            list(opened_operations(part.gates)), [*self.hidden, *paired, *self.alone]
        )

    def paulis(self, points: Table) -> tuple[Reals, Integers]:
        """Distinct Pauli vectors as (rows, 2**alone, 4**paired), and which row each point gives."""
        states, where = self._program.final_states(points)
        # Tracing a qubit out keeps the strings that have I on it.
        visible = states[:, : self.size // 4 ** len(self.hidden)]
        vectors = on_each_digit(READ_BIT, visible, len(self.alone))
        return vectors.reshape(-1, 2 ** len(self.alone), 4**self._n_paired), where


Register = PureRegister | MixedRegister
