"""The outcomes of one connected group of qubits, as probabilities or as shots.

A register's qubits are `alone` (measured as they are), `paired` (measured together with a qubit of
another register) or hidden. Both kinds return the state of the paired qubits for each reading of
the lone ones, which with no pairs is just the probability of that reading.
"""

import functools
import importlib.util
from collections.abc import Collection, Sequence
from typing import NamedTuple, cast

import cirq
import numpy as np
import scipy.linalg
from numpy.typing import NDArray

from cirq_subpure import limits
from cirq_subpure.arrays import Amplitudes, Integers, Reals
from cirq_subpure.circuits.loader import ClosedForm, opened_operations
from cirq_subpure.circuits.table import Table
from cirq_subpure.circuits.written import split_dependents
from cirq_subpure.errors import LimitError
from cirq_subpure.simulation.sampler import contraction, shots
from cirq_subpure.simulation.sampler.structure import (
    Part,
    TwoCopies,
    is_symbolic,
    meeting_late,
    names_in,
    two_copies,
)
from cirq_subpure.simulation.sampler.transfer import (
    READ_BIT,
    TransferProgram,
    distinct_rows,
    on_each_digit,
    pair_matrices,
    positions,
    to_paulis,
)
from cirq_subpure.simulation.sampler.wide import MPSOutcomes, along_a_line
from cirq_subpure.simulation.statevector.halves import squared
from cirq_subpure.simulation.statevector.program import Program

# A sampler keeps many compiled circuits, so none may hold on to a large state.
_LARGEST_KEPT_STATE = 2**18
TOO_WIDE = (
    "Under noise, shots of up to 24 qubits can be simulated with the extra `qsim` installed. Past "
    "that, use fewer qubits, or measure just the purity of a shallow circuit, which runs on its "
    "light cone."
)

_READ_PAIR = np.kron(READ_BIT, READ_BIT)
# Up to this many multiplications, all the probabilities cost less than shots drawn one by one.
_SMALL_CONTRACTION = 2**16
# A state vector of this many qubits takes about as long as an MPS.
_QUICK_VECTORS = 22
# A density matrix of this many qubits is too quick to be worth dividing.
_SMALL_NOISY = 9
# About 20 s a point, and the widest state whose trajectories take about a second each.
_MOST_FOR_DENSITY_MATRICES, _WIDEST_TRAJECTORY = 6e11, 24
_MULTIPLICATIONS_AN_AMPLITUDE = 12
# Past this, few machines hold one.
_WIDEST_VECTORS = 28
# With no more gates across any cut, no bond of an MPS can pass its limit.
_FEW_CROSSINGS = 5


def is_pure(part: Part) -> bool:
    """Whether every gate is unitary."""
    return all(cirq.is_parameterized(gate) or cirq.has_unitary(gate) for gate in part.gates)


def check_noisy_state(n_qubits: int) -> None:
    """Refuses a density matrix that would not fit in memory."""
    # Four states are alive during a step. A float cannot hold 2**1024.
    limits.check_memory(
        min(32 * 4**n_qubits, 1e300), f"A noisy state of {n_qubits} qubits", TOO_WIDE
    )


class Roles(NamedTuple):
    """A register's qubits, by how they are measured."""

    alone: list[cirq.Qid]
    hidden: list[cirq.Qid]
    paired: list[cirq.Qid]


class Distribution:
    """Outcomes drawn from a table of all their probabilities.

    Attributes:
        qubits: The bits of an outcome, most significant first. Some may be unmeasured.
        size: About how many numbers are held for each point, beside the shots.
    """

    qubits: list[cirq.Qid]
    size: int

    def probabilities(self, points: Table) -> tuple[Reals, Integers]:
        """Rows of 2**qubits probabilities, and which row each point has."""
        raise NotImplementedError

    def draw(self, points: Table, repetitions: int, rng: np.random.Generator) -> Integers:
        """Independent outcomes, (points, repetitions)."""
        return shots.draw(*self.probabilities(points), repetitions, rng)


class Register(Distribution):
    """One state. Its `qubits` are the lone ones, and with none paired it is their distribution."""

    def paulis(self, points: Table) -> tuple[Reals, Integers]:
        """Distinct Pauli vectors as (rows, 2**alone, 4**paired), and which row each point gives."""
        raise NotImplementedError

    def probabilities(self, points: Table) -> tuple[Reals, Integers]:
        vectors, where = self.paulis(points)
        return vectors[:, :, 0], where


class PureRegister(Register):
    """State vectors on `order`: the lone qubits, the hidden ones, then the paired ones."""

    def __init__(self, part: Part, roles: Roles) -> None:
        # Room for a complex start, the kernels' working copies and the probabilities.
        limits.check_states(1, len(part.qubits), 64)
        self.order = [*roles.alone, *roles.hidden, *roles.paired]
        self.qubits, self.size = roles.alone, 2 ** len(self.order)
        self._shape = [2 ** len(qubits) for qubits in roles]

        self._loaders = [gate for gate in part.gates if isinstance(gate.gate, ClosedForm)]
        varying = [gate for gate in part.gates if not isinstance(gate.gate, ClosedForm)]
        # `_program` starts from the loaders' states on these qubits, or else from `_start`.
        self._prepared = [qubit for loader in self._loaders for qubit in loader.qubits]
        self._start: Amplitudes = np.ones((1, 1))
        if self.size <= _LARGEST_KEPT_STATE and not self._loaders:
            # The gates that no symbol precedes need to run only once.
            constant, varying = split_dependents(varying, lambda op: op.qubits, is_symbolic)
            program = Program(constant, self.order, [])
            self._start = program.apply(np.eye(1, self.size), np.empty(0))
            self._prepared = self.order
        self._program = Program(varying, self.order, names_in(varying)).without_global_phase()

    def states(self, points: Table) -> tuple[Amplitudes, Integers]:
        """The distinct final states, and which one each point gives."""
        loaded = [_loaded(cast(ClosedForm, each.gate), points) for each in self._loaders]
        values = points.select(self._program.names).values
        rows, where = distinct_rows(np.column_stack([values, *(which for _, which in loaded)]))
        values, samples = np.hsplit(rows, [values.shape[1]])
        factors = [
            own[which] for (own, _), which in zip(loaded, samples.T.astype(int), strict=True)
        ]
        starts, *others = factors or [self._start.repeat(len(rows), axis=0)]
        for other in others:
            starts = (starts[:, :, None] * other[:, None]).reshape(len(rows), -1)
        if self._prepared != self.order:
            places = [self.size >> (1 + self.order.index(qubit)) for qubit in self._prepared]
            joint, starts = starts, np.zeros((len(rows), self.size), starts.dtype)
            starts[:, positions(places, 2)] = joint
        return self._program.apply(starts, values), where

    def paulis(self, points: Table) -> tuple[Reals, Integers]:
        states, where = self.states(points)
        n_lone, n_hidden, n_paired = self._shape
        states = states.reshape(-1, n_hidden, n_paired)
        if n_paired > 1:
            vectors = to_paulis(states.mT @ states.conj())
        else:
            vectors = squared(states).sum(axis=1)
        return vectors.reshape(-1, n_lone, n_paired**2), where


# Both copies of a swap test ask for the same.
@functools.lru_cache(maxsize=1)
def _loaded(loader: ClosedForm, points: Table) -> tuple[Amplitudes, Integers]:
    """The states that a loader makes, and which one each point has."""
    table = points.select(loader.names or ())
    angles, where = (
        table.parts[0].in_use() if len(table.parts) == 1 else distinct_rows(table.values)
    )
    return loader.states(angles), where


class MixedRegister(Register):
    """Density matrices."""

    def __init__(self, part: Part, roles: Roles) -> None:
        check_noisy_state(len(part.qubits))
        self.qubits, self.size = roles.alone, 4 ** len(part.qubits)
        self._n_paired = len(roles.paired)
        order = [*roles.hidden, *roles.paired, *roles.alone]
        self._program = TransferProgram(list(opened_operations(part.gates)), order, from_zero=True)

    def paulis(self, points: Table) -> tuple[Reals, Integers]:
        states, where = self._program.apply(np.ones((1, 1)), np.zeros(len(points), int), points)
        # Tracing a qubit out keeps the strings that have I on it.
        visible = states[:, : 4 ** (self._n_paired + len(self.qubits))]
        vectors = on_each_digit(READ_BIT, visible, len(self.qubits))
        return vectors.reshape(len(states), -1, 4**self._n_paired), where


class Contracted(Distribution):
    """Two reduced states, contracted with a two-qubit measurement of any kind on each pair."""

    def __init__(self, first: Register, second: Register, pairs: Sequence[Part]) -> None:
        self._first, self._second = first, second
        self._endings = [pair_matrices(pair.gates, pair.qubits) for pair in pairs]
        ends = [qubit for pair in pairs for qubit in pair.qubits]
        self.qubits = [*first.qubits, *second.qubits, *ends]
        self.size = first.size + second.size + 2 ** len(self.qubits) + 256 * len(pairs)
        _check_contraction(len(first.qubits), len(second.qubits), len(pairs))

    def probabilities(self, points: Table) -> tuple[Reals, Integers]:
        effects = [
            (_READ_PAIR @ ending(points).mT).reshape(-1, 4, 4, 4) for ending in self._endings
        ]
        for effect in effects:
            # The contraction takes this for granted. The other Paulis must add nothing to the sum.
            total = effect.sum(axis=1).reshape(-1, 16)
            shots.check_probabilities(total[:, :1])
            shots.check_probabilities(np.c_[total[:, 0], abs(total[:, 1:])])
        first, second = self._first.paulis(points), self._second.paulis(points)
        return contraction.contract(first, second, effects), np.arange(len(points))


class Met(Distribution):
    """Two registers whose paired qubits go on as one state, for each reading of the lone ones.

    That is how a decoder takes a half from each of two folds.
    """

    def __init__(self, first: Register, second: Register, rest: Part) -> None:
        self._first, self._second, self._n_met = first, second, len(rest.qubits)
        self._rest = TransferProgram(rest.gates, rest.qubits, from_zero=False)
        self.qubits = [*first.qubits, *second.qubits, *rest.qubits]
        self.size = first.size + second.size + (2 ** len(self.qubits) << self._n_met)
        _check_memory(4 * self.size, str(len(self.qubits)))

    def probabilities(self, points: Table) -> tuple[Reals, Integers]:
        (a, a_of), (b, b_of) = self._first.paulis(points), self._second.paulis(points)
        joint = (a[a_of, :, None, :, None] * b[b_of, None, :, None, :]).reshape(-1, 4**self._n_met)
        rows = np.arange(len(joint))
        states, where = self._rest.apply(joint, rows, points[rows * len(points) // len(rows)])
        # Only strings of I and Z decide what is read.
        read = states[where[:, None], positions(3 * 4 ** np.arange(self._n_met)[::-1], 2)]
        table = read @ scipy.linalg.hadamard(2**self._n_met) / 2**self._n_met
        return table.reshape(len(points), -1), np.arange(len(points))


class Bell:
    """Two pure states with CNOT and H on each pair, whose shots need no table of probabilities."""

    def __init__(self, first: PureRegister, second: PureRegister, n_pairs: int) -> None:
        self._first, self._second, self._n_pairs = first, second, n_pairs
        self.qubits, self.size = [*first.order, *second.order], first.size + second.size

    def draw(self, points: Table, repetitions: int, rng: np.random.Generator) -> Integers:
        first, second = self._first.states(points), self._second.states(points)
        return shots.draw_bell(first, second, self._n_pairs, repetitions, rng)


class Trajectories:
    """Shots of a noisy group from qsim, each of a state vector that draws its own errors.

    Attributes:
        qubits: The order of the bits.
        size: About how many multiplications a shot takes.
    """

    def __init__(self, part: Part) -> None:
        self.qubits, self.size = list(part.qubits), _trajectory_size(part)
        self._names = names_in(part.gates)
        self._gates = [(gate, is_symbolic(gate)) for gate in opened_operations(part.gates)]

    def draw(self, points: Table, repetitions: int, rng: np.random.Generator) -> NDArray[np.int8]:
        """Bits of shape (points, repetitions, qubits)."""
        from qsimcirq.qsim_simulator import QSimOptions, QSimSimulator

        # Its threads spin between gates, which on a busy machine is far slower than one.
        options = QSimOptions(cpu_threads=1)
        bits = np.empty((len(points), repetitions, len(self.qubits)), np.int8)
        for own, row in zip(bits, points.select(self._names).values.tolist(), strict=True):
            resolver = cirq.ParamResolver(dict(zip(self._names, row, strict=True)))
            gates = (
                cirq.resolve_parameters(g, resolver) if varies else g for g, varies in self._gates
            )
            circuit = cirq.Circuit(gates, cirq.measure(*self.qubits, key="m"))
            simulator = QSimSimulator(options, seed=int(rng.integers(2**31)))
            own[:] = simulator.run(circuit, repetitions=repetitions).measurements["m"]
        return bits


def _trajectory_size(part: Part) -> float:
    # Noise may not have been added yet, so channels are taken to go with the gates.
    return _n_blocks(part) * (_MULTIPLICATIONS_AN_AMPLITUDE * 2.0 ** len(part.qubits) + 3e5)


def _check_contraction(n_first_alone: int, n_second_alone: int, n_pairs: int) -> None:
    n_numbers = contraction.working_numbers(n_pairs, 2**n_first_alone, 2**n_second_alone)
    _check_memory(n_numbers, f"{n_first_alone + n_pairs} + {n_second_alone + n_pairs}")


def _check_memory(n_numbers: int, n_qubits: str) -> None:
    what = f"The outcome probabilities of {n_qubits} qubits"
    limits.check_memory(min(8 * n_numbers, 10**300), what, TOO_WIDE)


class Group:
    """Chooses how to simulate a connected part of a circuit, and compiles that when first asked."""

    def __init__(self, part: Part, measured: Collection[cirq.Qid]) -> None:
        self._part, self._measured = part, measured
        self._pure, self._copies = is_pure(part), two_copies(part)
        # What is simulated as one state.
        self._states = [part] if self._copies is None else [self._copies.first, self._copies.second]
        self._widest = max(len(side.qubits) for side in self._states)
        pairs = () if self._copies is None else self._copies.pairs
        self._roles = [
            _roles_in(side, [pair.qubits[i] for pair in pairs], measured)
            for i, side in enumerate(self._states)
        ]
        self._contraction_cost = 16 ** len(pairs) << sum(len(each.alone) for each in self._roles)

    @functools.cached_property
    def distribution(self) -> Distribution:
        """The cheapest way to every probability."""
        if not self._pure and self._meeting is not None:
            sides, roles, rest = self._meeting
            first, second = map(_register, sides, roles)
            return Met(first, second, rest)
        # A multiplication inside a matrix product is far cheaper than one in a gate's pass.
        is_dear = self._pure and self._contraction_cost > 64 * 2 ** len(self._part.qubits)
        if self._copies is None or is_dear:
            return _register(self._part, _roles_in(self._part, [], self._measured))
        first, second = map(_register, self._states, self._roles)
        return Contracted(first, second, self._copies.pairs)

    @functools.cached_property
    def outcomes(self) -> Distribution | Bell | MPSOutcomes | Trajectories:
        """The cheapest way to shots."""
        if not self._pure and self._needs_trajectories:
            return Trajectories(self._part)
        if self._is_thin():
            return MPSOutcomes(self._part)
        try:
            return self._dense_outcomes()
        except LimitError:
            if not self._pure:
                raise
            return MPSOutcomes(self._part)

    def work(self, *, is_noisy: bool) -> tuple[float, float]:
        """About how many multiplications a point takes, and each shot at it.

        An MPS has limits of its own, and counts for none.

        Raises:
            LimitError: If the group is noisy, and too wide.
        """
        if (is_noisy or not self._pure) and self._needs_trajectories:
            return 0, _trajectory_size(self._part)
        return self._multiplications(is_noisy=is_noisy), 0

    @functools.cached_property
    def _needs_trajectories(self) -> bool:
        """Whether, under noise, density matrices are out of reach and qsim is not."""
        if not _SMALL_NOISY < len(self._part.qubits) <= _WIDEST_TRAJECTORY:
            return False
        if importlib.util.find_spec("qsimcirq") is None:
            return False
        try:
            return self._multiplications(is_noisy=True) > _MOST_FOR_DENSITY_MATRICES
        except LimitError:
            return True

    def _multiplications(self, *, is_noisy: bool) -> float:
        copies, sides = self._copies, self._states
        if self._pure and not is_noisy:
            if self._widest > _WIDEST_VECTORS or self._is_thin():
                return 0
            return sum(4 * len(side.gates) << len(side.qubits) for side in sides)
        sides = sides if self._meeting is None else self._meeting[0]
        for side in sides:
            check_noisy_state(len(side.qubits))
        count = sum(16 * _n_blocks(side) << 2 * len(side.qubits) for side in sides)
        if self._meeting is not None:
            _, roles, rest = self._meeting
            return count + 16.0 * (_n_blocks(rest) << _bits_held(roles))
        if copies is None:
            return count
        a, b = (len(roles.alone) for roles in self._roles)
        _check_contraction(a, b, len(copies.pairs))
        return count + 2.0 * 13.0 ** len(copies.pairs) * 2.0 ** (a + b)

    @functools.cached_property
    def _meeting(self) -> tuple[list[Part], list[Roles], Part] | None:
        """Under noise, the two sides of `Met` and what follows, if that holds far fewer numbers."""
        if not _SMALL_NOISY < self._widest <= _WIDEST_VECTORS:
            return None
        *sides, rest = meeting_late(self._part)
        roles = [
            _roles_in(side, [q for q in side.qubits if q in rest.qubits], self._measured)
            for side in sides
        ]
        bits = max(_bits_held(roles), *(2 * len(side.qubits) for side in sides))
        return (sides, roles, rest) if bits < 2 * self._widest - 1 else None

    def _is_thin(self) -> bool:
        """Whether an MPS is sure to be exact, and far quicker than state vectors that may fit."""
        if not self._pure or self._widest <= _QUICK_VECTORS:
            return False
        return along_a_line(self._part)[1] <= _FEW_CROSSINGS

    def _dense_outcomes(self) -> Distribution | Bell:
        copies = self._copies
        is_dear = self._pure and self._contraction_cost > _SMALL_CONTRACTION
        if copies and is_dear and (sides := _in_bell_basis(copies)):
            first, second = map(PureRegister, sides, self._roles)
            return Bell(first, second, len(copies.pairs))
        return self.distribution


def _register(part: Part, roles: Roles) -> Register:
    return (PureRegister if is_pure(part) else MixedRegister)(part, roles)


def _roles_in(part: Part, paired: list[cirq.Qid], measured: Collection[cirq.Qid]) -> Roles:
    unpaired = [qubit for qubit in part.qubits if qubit not in paired]
    alone = [qubit for qubit in unpaired if qubit in measured]
    return Roles(alone, [qubit for qubit in unpaired if qubit not in measured], paired)


def _bits_held(roles: Sequence[Roles]) -> int:
    """The logarithm of the numbers that `Met` holds of two registers together."""
    return sum(len(each.alone) + 2 * len(each.paired) for each in roles)


def _n_blocks(part: Part) -> int:
    """The gates on several qubits, with a loader's counted one by one."""
    loaders = [gate.gate for gate in part.gates if isinstance(gate.gate, ClosedForm)]
    wires = [gate.qubits for gate in part.gates]
    return sum(len(each) > 1 for each in wires) + sum(2 * len(each.angles) for each in loaders)


def _in_bell_basis(copies: TwoCopies) -> tuple[Part, Part] | None:
    """The copies with one-qubit gates added, such that CNOT and H give each pair's outcomes."""
    gates = list(copies.first.gates), list(copies.second.gates)
    for pair in copies.pairs:
        if any(map(is_symbolic, pair.gates)):
            return None
        changes = _changes_of_basis(cirq.Circuit(pair.gates).unitary(pair.qubits))
        if changes is None:
            return None
        for own, qubit, change in zip(gates, pair.qubits, changes, strict=True):
            if not np.allclose(change, np.eye(2), rtol=0, atol=1e-14):
                own.append(cirq.MatrixGate(change).on(qubit))
    return Part(copies.first.qubits, tuple(gates[0])), Part(copies.second.qubits, tuple(gates[1]))


def _changes_of_basis(unitary: Amplitudes) -> tuple[Amplitudes, Amplitudes] | None:
    """One-qubit unitaries after which CNOT and H measure as `unitary` does, if there are any.

    Each row of `unitary`, as a 2 x 2 matrix, is then unitary too. Divided by the first row, the
    others are X, Z and Y in some basis, up to phases.
    """
    rows = np.sqrt(2) * unitary.reshape(4, 2, 2)
    if not all(cirq.is_unitary(row, rtol=0, atol=1e-12) for row in rows):
        return None
    x, z = rows[1:3] @ rows[0].conj().T
    basis = np.linalg.eig(z).eigenvectors.astype(np.complex128)
    x = basis.conj().T @ x @ basis
    basis[:, 1] *= np.sqrt(x[1, 0] / x[0, 1])
    return basis.T, basis.conj().T @ rows[0]
