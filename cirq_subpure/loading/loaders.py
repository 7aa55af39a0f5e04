"""A data set's loader: its product cuts, its walls and each row's angles."""

import bisect
import functools
import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from cirq_subpure import checks
from cirq_subpure.arrays import Amplitudes, Integers, Reals
from cirq_subpure.circuits.loader import (
    Preparation,
    Wall,
    closed_form_angles,
    closed_form_circuit,
    opened,
    wall_circuit,
)
from cirq_subpure.circuits.table import Table
from cirq_subpure.loading import fitting
from cirq_subpure.simulation import threads

# The norm by which a state may miss a product and still be loaded as one. It moves a purity by
# about its square, and lets float32 data through.
PRODUCT_TOLERANCE = 1e-7


def qubits_of(states: Amplitudes) -> int:
    """The width of rows of amplitudes."""
    return int(states.shape[1]).bit_length() - 1


def factor_halves(states: Amplitudes) -> list[Amplitudes]:
    """The states of each half if all are products across the middle, or else the whole."""
    n_qubits = qubits_of(states)
    return _split(states, n_qubits // 2) if n_qubits > 1 else [states]


def factor_registers(states: Amplitudes) -> list[Amplitudes]:
    """The states of each run of qubits that no sample entangles with the others."""
    n_qubits = qubits_of(states)
    for n_first in sorted(range(1, n_qubits), key=lambda cut: abs(cut - n_qubits // 2)):
        # The first sample alone rules out most cuts.
        if len(_split(states[:1], n_first)) == 1:
            continue
        sides = _split(states, n_first)
        if len(sides) == 2:
            return factor_registers(sides[0]) + factor_registers(sides[1])
    return [states]


def _split(states: Amplitudes, n_first: int) -> list[Amplitudes]:
    matrices = states.reshape(len(states), 2**n_first, -1)
    every = np.arange(len(states))
    i, j = np.divmod(np.abs(states).argmax(axis=1), matrices.shape[2])
    columns, rows = matrices[every, :, j], matrices[every, i] / matrices[every, i, j][:, None]
    misses = np.linalg.norm(matrices - columns[:, :, None] * rows[:, None, :], axis=(1, 2))
    if misses.max() > PRODUCT_TOLERANCE:
        return [states]
    return [side / np.linalg.norm(side, axis=1, keepdims=True) for side in (columns, rows)]


# A wall is chosen on this many of the hardest samples, in a random subset of so many amplitudes.
_N_HARDEST, _RANKED_AMPLITUDES = 32, 1 << 19
# The most work in a step of a descent. It allows any real state of 9 qubits, or complex one of 8.
_MOST_WORK = 1 << 29
# A sample gets as many tries as make this much work a step, within these limits.
_TRIES_WORK, _LEAST_TRIES, _MOST_TRIES = 1 << 20, 2, 8
# Walls of fewer CZs than this are so quick to fit that every length is worth trying.
_SHORT_WALL = 8
# How many walls of `ample_length` or more, and with few CZs across the middle, are tried.
_AMPLE_WALLS, _NARROW_WALLS = 3, 2


def walls_for(states: Amplitudes, goal: float) -> list[Wall]:
    """The shortest wall found to load the hardest states, and longer ones to fall back on.

    The list is empty if they need a wall that is too slow to fit.
    """
    n_qubits = qubits_of(states)
    full = functools.partial(Wall.brick, n_qubits, is_complex=np.iscomplexobj(states))
    ample = ample_length(n_qubits)
    too_long = _first_true(
        lambda n_czs: fitting.step_work(full(n_czs)) > _MOST_WORK, 0, _closed_form_czs(n_qubits) + 1
    )
    # From the lower bound up to the ample length, fits are slow and fail often to save little.
    searched = min(ample, too_long, max(fitting.lower_bound(n_qubits), _SHORT_WALL))
    hardest = _hardest(states) if searched else states[:0]

    shortest = _shortest(full, searched, hardest, goal)
    lengths = _growing(shortest, searched) + _growing(ample, too_long)[:_AMPLE_WALLS]
    walls = [full(n_czs) for n_czs in lengths]
    crossings = _crossings(hardest, goal)
    if crossings is None:
        return walls

    narrow = functools.partial(full, crossings=crossings)
    lengths = _growing(_shortest(narrow, shortest, hardest, goal), shortest)[:_NARROW_WALLS]
    return [narrow(n_czs) for n_czs in lengths] + walls


def ample_length(n_qubits: int) -> int:
    """The CZs at which a random state is nearly always fitted exactly at the first try."""
    bound = fitting.lower_bound(n_qubits)
    return min(bound + 2 + bound // 30, _closed_form_czs(n_qubits))


def tries_for(wall: Wall) -> int:
    """The tries that a sample gets on a wall."""
    return min(max(_TRIES_WORK // fitting.step_work(wall), _LEAST_TRIES), _MOST_TRIES)


def hardest_first(states: Amplitudes) -> Integers:
    """The states' positions, by how slowly their Schmidt coefficients fall across the middle."""
    # A low power weighs the tail, which is what a short wall fails to make.
    tails = np.sum(_schmidt_coefficients(states) ** 0.25, axis=1)
    return np.argsort(-tails, kind="stable")


def first_miss(reaches: Callable[[int], bool], items: Sequence[int], wall: Wall) -> int | None:
    """The position of the first item that does not reach its goal, found on all threads.

    Args:
        reaches: Fits an item. It may or may not be called for those after the first miss.
        items: Numbers of samples.
        wall: What they are fitted on.
    """
    misses: list[int] = []

    def attempt(position: int) -> None:
        if position < min(misses, default=math.inf) and not reaches(items[position]):
            misses.append(position)

    threads.share_map(attempt, range(len(items)), len(items) * fitting.step_work(wall))
    return min(misses, default=None)


def _closed_form_czs(n_qubits: int) -> int:
    """The closed form has these, and CNOTs besides. No wall is longer."""
    return int(2**n_qubits - n_qubits - 1)


def _hardest(states: Amplitudes) -> Amplitudes:
    n_ranked = max(_RANKED_AMPLITUDES // states.shape[1], _N_HARDEST)
    ranked = states[np.random.default_rng(0).permutation(len(states))[:n_ranked]]
    return ranked[hardest_first(ranked)[:_N_HARDEST]]


def _schmidt_coefficients(states: Amplitudes) -> Reals:
    matrices = states.reshape(len(states), 2 ** (qubits_of(states) // 2), -1)
    return np.linalg.svdvals(matrices)


def _shortest(shape: Callable[[int], Wall], stop: int, hardest: Amplitudes, goal: float) -> int:
    """The least length below `stop` at which every sample was loaded, or else `stop`."""

    def reaches(sample: int, n_czs: int) -> bool:
        wall = shape(n_czs)
        return fitting.fit(wall, hardest[sample], goal, tries_for(wall)).infidelity <= goal

    # One whole round goes first: it makes a cat state, which a few more CZs would spoil.
    length = _first_true(functools.partial(reaches, 0), 0, stop, stride=shape(0).n_qubits)
    waiting = range(1, len(hardest))
    while length < stop:
        miss = first_miss(functools.partial(reaches, n_czs=length), waiting, shape(length))
        if miss is None:
            break
        length = _first_true(functools.partial(reaches, waiting[miss]), length + 1, stop)
        waiting = waiting[miss + 1 :]
    return length


def _first_true(holds: Callable[[int], bool], start: int, stop: int, stride: int = 1) -> int:
    """Where a condition starts to hold, or `stop`. Low numbers are cheap, so they go first."""
    while start < stop:
        end = start + stride if start + 2 * stride <= stop else stop
        if holds(end - 1):
            return bisect.bisect_left(range(end - 1), True, lo=start, key=holds)
        start, stride = end, 2 * stride
    return stop


def _growing(length: int, stop: int) -> list[int]:
    """Lengths from `length` to below `stop`, with gaps that double so that few are ever needed."""
    lengths = []
    gap = 1 + length // 32
    while length < stop:
        lengths.append(length)
        length, gap = length + gap, 2 * gap
    return lengths


def _crossings(hardest: Amplitudes, goal: float) -> int | None:
    """The CZs across the middle that the states' Schmidt rank needs, or None if it is not low."""
    if not len(hardest) or qubits_of(hardest) < 4:
        return None
    weights = _schmidt_coefficients(hardest) ** 2
    tails = np.cumsum(weights[:, ::-1], axis=1)
    # Half of the infidelity is left for the fit.
    rank = int(np.sum(tails > goal / 2, axis=1).max())
    if 2 * rank > weights.shape[1]:
        return None
    # Each CZ can double the rank, and fits need one to spare.
    return 0 if rank == 1 else math.ceil(math.log2(rank)) + 1


# A fit aims this far below the infidelity asked for, so that rounding cannot put it above.
_ROUNDING = 1e-13
# Any sample gets this many times the tries of those that the wall was chosen on.
_TRIES_OVER_SEARCH = 4


def amplitude_loader(states: ArrayLike, infidelity: float | None = None) -> Preparation:
    """One symbolic circuit that loads every state up to global phase, and the angles for each.

    A wall can be fitted to any real state of 9 qubits or complex one of 8. Wider states may get the
    closed form, as does an infidelity below about 1e-12.

    Args:
        states: An array of shape (samples, 2**n), as `amplitude_encode` returns.
        infidelity: The most that any state may lose. With it, the circuit is a fitted brick wall
            where that is quick enough to find. Without, it is the exact closed form.

    Returns:
        Its `circuit`, a `table` of angles with `to_sweep()`, and each state's entry in
        `fidelities`.

    Raises:
        ValueError: If the states are not unit vectors, or the infidelity is not between 0 and 1.
    """
    states = np.asarray(states)
    shortest = loader_for(states, infidelity)
    rows = np.arange(len(states))
    loader = shortest.covering(rows)
    circuit = opened(loader.circuit)
    return Preparation(circuit, loader.table(rows), loader.n_qubits, loader.fidelities(rows))


def loader_for(states: Amplitudes, infidelity: float | None = None) -> "Loader":
    """The shortest loader found, with no row fitted yet. Arguments are as `amplitude_loader`'s."""
    states = _unit_vectors(states)
    if infidelity is None:
        return ClosedFormLoader(states)
    if checks.positive_number("infidelity", infidelity) >= 1:
        raise ValueError(
            f"infidelity must be below 1, got {infidelity!r}. It is the share of a state that "
            "loading may lose, such as 0.01."
        )
    states = states / np.linalg.norm(states, axis=1, keepdims=True)
    if not states.imag.any():
        states = states.real
    parts = factor_registers(states)
    # Distances add, and each cut may already have moved a state by the tolerance.
    distance = math.sqrt(infidelity) - (len(parts) - 1) * PRODUCT_TOLERANCE
    goal = max(distance, 0) ** 2 / len(parts) - _ROUNDING
    if goal < _ROUNDING:
        return ClosedFormLoader(states)
    with threads.single_threaded_blas():
        registers = [_Register(part, walls_for(part, goal), goal) for part in parts]
    return _loader_on(states, registers)


class ClosedFormLoader:
    """Loads any unit vectors exactly, a half at a time if all of them allow it."""

    def __init__(self, states: Amplitudes) -> None:
        self._halves = factor_halves(states)
        self.n_qubits = qubits_of(states)
        sizes = tuple(map(qubits_of, self._halves))
        self.circuit, self.names = closed_form_circuit(sizes, np.iscomplexobj(states))

    def covering(self, rows: Integers) -> "Loader":
        return self

    def table(self, rows: Integers) -> Table:
        distinct, places = np.unique(rows, return_inverse=True)
        angles = [closed_form_angles(half[distinct]) for half in self._halves]
        return Table(self.names, np.hstack(angles))[places]

    def fidelities(self, rows: Integers) -> Reals:
        return np.ones(len(rows))


class FittedLoader:
    """A wall on each register. A row is fitted when it is first asked for, and only once.

    Its angles depend only on its state, the walls and the infidelity. `loader_for` makes one.
    """

    def __init__(self, states: Amplitudes, registers: Sequence["_Register"]) -> None:
        self._states, self._registers = states, registers
        self.n_qubits = qubits_of(states)
        self.circuit, self.names = wall_circuit([register.wall for register in registers])
        self._longer: dict[int, Loader] = {}

    def covering(self, rows: Integers) -> "Loader":
        """This loader if it can load all of `rows`, or else the next longer one that can.

        A loop over batches keeps to few circuits with `loader = loader.covering(batch)`.
        """
        for position, register in enumerate(self._registers):
            if register.missed_row(rows) is not None:
                if position not in self._longer:
                    registers = list(self._registers)
                    registers[position] = register.longer
                    self._longer[position] = _loader_on(self._states, registers)
                return self._longer[position].covering(rows)
        return self

    def table(self, rows: Integers) -> Table:
        """A point for each row. It raises ValueError unless this loader covers them."""
        angles = [
            np.reshape([fit.angles for fit in register.fits(rows)], (-1, register.wall.n_angles))
            for register in self._registers
        ]
        return Table(self.names, np.hstack(angles))

    def fidelities(self, rows: Integers) -> Reals:
        """Each row's fidelity to the state that its point makes. It raises as `table` does."""
        each = [[1 - fit.infidelity for fit in register.fits(rows)] for register in self._registers]
        return np.asarray(np.prod(each, axis=0))


# One `circuit` for a data set, on `cirq.LineQubit.range(n_qubits)`, with a plain symbol of `names`
# on each rotation. Its methods take `rows`, which are positions in that data set and may repeat.
Loader = ClosedFormLoader | FittedLoader


class _Register:
    """The states of a run of qubits, and their fits on `walls[0]`. The other walls are longer."""

    def __init__(self, states: Amplitudes, walls: list[Wall], goal: float) -> None:
        self._states, self.walls, self._goal = states, walls, goal
        self._fits: dict[int, fitting.Fit] = {}

    @property
    def wall(self) -> Wall:
        return self.walls[0]

    @functools.cached_property
    def longer(self) -> "_Register":
        return _Register(self._states, self.walls[1:], self._goal)

    def missed_row(self, rows: Integers) -> int | None:
        """Fits the rows until one misses the goal, and returns that one."""
        unfitted = []
        for row in np.unique(rows).tolist():
            if row not in self._fits:
                unfitted.append(row)
            elif not self._reaches(row):
                return int(row)
        if not unfitted:
            return None
        with threads.single_threaded_blas():
            # A miss makes the other fits useless, so the likeliest go first.
            ordered = [unfitted[k] for k in hardest_first(self._states[unfitted])]
            miss = first_miss(self._reaches, ordered, self.wall)
        return None if miss is None else int(ordered[miss])

    def fits(self, rows: Integers) -> list[fitting.Fit]:
        """Each row's fit. It raises ValueError if one misses the goal."""
        row = self.missed_row(rows)
        if row is not None:
            raise ValueError(
                f"Row {row} loses {self._fits[row].infidelity:.3g} on this loader's circuit, and "
                f"may lose only {self._goal:.3g}. Use the longer loader that covering(rows) gives."
            )
        return [self._fits[row] for row in rows]

    def _reaches(self, row: int) -> bool:
        if row not in self._fits:
            tries = _TRIES_OVER_SEARCH * tries_for(self.wall)
            self._fits[row] = fitting.fit(self.wall, self._states[row], self._goal, tries)
        return self._fits[row].infidelity <= self._goal


def _loader_on(states: Amplitudes, registers: Sequence[_Register]) -> Loader:
    """The closed form takes over when a register has no wall left."""
    if all(register.walls for register in registers):
        return FittedLoader(states, registers)
    return ClosedFormLoader(states)


def _unit_vectors(states: Amplitudes) -> Amplitudes:
    is_batch = states.ndim == 2 and states.size > len(states) and states.shape[1].bit_count() == 1
    if not is_batch or states.dtype.kind not in "biufc":
        raise ValueError(
            f"A loader takes rows of 2**n amplitudes, got {states.dtype} of shape {states.shape}. "
            "Use amplitude_encode."
        )
    states = states.astype(np.complex128 if np.iscomplexobj(states) else np.float64, copy=False)
    norms = np.linalg.norm(states, axis=1)
    wrong = np.flatnonzero(~np.isclose(norms, 1))
    if len(wrong):
        raise ValueError(
            f"A loader takes rows with norm 1, and row {wrong[0]} has norm {norms[wrong[0]]:g}. "
            "Use amplitude_encode."
        )
    return states
