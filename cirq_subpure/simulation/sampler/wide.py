"""Shots from a group of qubits that is too wide for a state vector, as a matrix product state."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cirq
import networkx as nx
import numpy as np
from numpy.typing import NDArray

from cirq_subpure.arrays import Amplitudes
from cirq_subpure.circuits.loader import opened_operations
from cirq_subpure.circuits.table import Table
from cirq_subpure.simulation.mps.state import MPS, Sites, exchanged, sample, superposed, swept_gates
from cirq_subpure.simulation.sampler.structure import Part, names_in
from cirq_subpure.simulation.sampler.transfer import distinct_rows

# Each shot holds a vector as long as a bond, and each point the matrices of all its gates.
_SHOTS_AT_ONCE, _POINTS_AT_ONCE = 4096, 256


class _Exchange(NamedTuple):
    """CSWAPs with one control, which exchange two registers where it is 1."""

    control: cirq.Qid
    first: tuple[cirq.Qid, ...]
    second: tuple[cirq.Qid, ...]

    @property
    def qubits(self) -> tuple[cirq.Qid, ...]:
        return *self.first, *self.second, self.control


_Stage = Sequence[cirq.Operation] | _Exchange


class MPSOutcomes:
    """A connected group of qubits with unitary gates.

    Attributes:
        qubits: In the order of the MPS.
    """

    def __init__(self, part: Part) -> None:
        part = Part(part.qubits, tuple(opened_operations(part.gates)))
        self._names = names_in(part.gates)
        self._stages = _stages(part.gates)
        registers = dict.fromkeys(each for each in self._stages if isinstance(each, _Exchange))
        self.qubits = [qubit for exchange in registers for qubit in exchange.qubits]
        if sorted(self.qubits) != sorted(part.qubits):
            self._stages, self.qubits = [part.gates], along_a_line(part)[0]

    def draw(self, points: Table, repetitions: int, rng: np.random.Generator) -> NDArray[np.int8]:
        """Bits of shape (points, repetitions, qubits).

        Raises:
            LimitError: If a state is too entangled.
        """
        bits = np.empty((len(points), repetitions, len(self.qubits)), np.int8)
        rows, where = distinct_rows(points.select(self._names).values)
        for row, mps in enumerate(self._mps_list(Table(self._names, rows))):
            for point in np.flatnonzero(where == row):
                for start in range(0, repetitions, _SHOTS_AT_ONCE):
                    shots = bits[point, start : start + _SHOTS_AT_ONCE]
                    shots[:] = sample(mps, len(shots), rng)
        return bits

    def _mps_list(self, table: Table) -> Iterator[MPS]:
        for start in range(0, len(table), _POINTS_AT_ONCE):
            some = table[start : start + _POINTS_AT_ONCE]
            stages = [
                stage if isinstance(stage, _Exchange) else swept_gates(stage, self.qubits, some)
                for stage in self._stages
            ]
            for point in range(len(some)):
                mps = MPS.zero(len(self.qubits))
                for stage in stages:
                    if isinstance(stage, _Exchange):
                        first = self.qubits.index(stage.first[0])
                        mps = _after_exchange(mps, first, len(stage.first))
                    else:
                        mps = mps.after(stage[point])
                yield mps


def along_a_line(part: Part) -> tuple[list[cirq.Qid], int]:
    """An order of the qubits in which few gates cross any cut, and the most that cross one."""
    graph = nx.MultiGraph()
    graph.add_nodes_from(part.qubits)
    for gate in opened_operations(part.gates):
        nx.add_path(graph, gate.qubits)

    def crossings(order: list[cirq.Qid]) -> list[int]:
        gates = np.triu(nx.to_numpy_array(graph, order))
        change = gates.sum(axis=1) - gates.sum(axis=0)
        return sorted(change.cumsum().astype(int).tolist(), reverse=True)

    # The slowest mode of the graph's vibrations puts neighbours near each other.
    gates = nx.to_numpy_array(graph)
    mode = np.linalg.eigh(np.diag(gates.sum(axis=1)) - gates).eigenvectors[:, 1]
    mode = (mode * np.sign(mode[np.flatnonzero(abs(mode) > 1e-6)[0]])).round(9)
    by_mode = [part.qubits[i] for i in np.argsort(mode, kind="stable")]
    best = min(list(part.qubits), by_mode, key=crossings)
    return best, crossings(best)[0]


def _stages(gates: Sequence[cirq.Operation]) -> list[_Stage]:
    """The same circuit, with the CSWAPs of each control gathered as far as the others allow."""
    control = next((gate.qubits[0] for gate in gates if gate.gate == cirq.CSWAP), None)
    if control is None:
        return [gates]
    before, swaps, after = [], [], []
    swapped: set[cirq.Qid] = set()
    later: set[cirq.Qid] = set()
    for gate in gates:
        qubits = gate.qubits
        is_own = gate.gate == cirq.CSWAP and qubits[0] == control
        if is_own and later.isdisjoint(qubits) and swapped.isdisjoint(qubits[1:]):
            swaps.append(qubits)
            swapped.update(qubits)
        elif swapped.isdisjoint(qubits) and later.isdisjoint(qubits):
            before.append(gate)
        else:
            after.append(gate)
            later.update(qubits)
    _, first, second = zip(*swaps, strict=True)
    return [*_stages(before), _Exchange(control, first, second), *_stages(after)]


def _after_exchange(mps: MPS, start: int, size: int) -> MPS:
    """The state after two runs of `size` sites, which their control follows, are exchanged."""
    control = start + 2 * size
    branches = _where(mps.sites, control, 0), _where(exchanged(mps.sites, start, size), control, 1)
    return MPS.of(superposed(*branches), mps.truncation)


def _where(sites: Sites, qubit: int, bit: int) -> Sites:
    """The part of a state in which a qubit has this value."""
    kept: Amplitudes = sites[qubit] * np.eye(2)[bit, :, None]
    return [*sites[:qubit], kept, *sites[qubit + 1 :]]
