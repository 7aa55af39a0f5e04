"""Unitary matrices that are fitted to state vectors: the dense ansatz, fine-tuning and ceilings."""

import abc
import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, Self

import numpy as np
import scipy.linalg
import scipy.sparse.linalg
import scipy.stats

from cirq_subpure import limits
from cirq_subpure.arrays import Amplitudes, Integers, Reals
from cirq_subpure.backends.encoded import EncodedVectors
from cirq_subpure.backends.exact import eigenbasis
from cirq_subpure.circuits.cut import Cut
from cirq_subpure.circuits.stage_2 import ANY_OUTCOME, Fold
from cirq_subpure.errors import LimitError
from cirq_subpure.simulation import threads
from cirq_subpure.simulation.statevector import halves
from cirq_subpure.simulation.statevector.program import Program
from cirq_subpure.training.hooks import Trace
from cirq_subpure.training.objectives import VectorLoss
from cirq_subpure.training.optimizers import minimize_lbfgs

# The chart is moved to the current matrices after this many steps, which is also how often a
# resumable run saves them.
STEPS_PER_ROUND = 25
_LEAST_BAND, _MOST_BANDS = 128, 8
_MULTIPLICATIONS_A_UNIT_OF_WORK = 8
MAX_DENSE_QUBITS = 11
DENSE_STEPS = 400
# Multiplications a step, over all starts. Small problems have the most local optima.
_SCREENING_WORK = 5e7
# A round that removes less than this share of the loss is the last.
_STALL = 1e-3
_SOLVED = 1e-14
# Later rounds trade much acceptance for little fidelity.
_FINE_TUNING_ROUNDS = 4
_ROUNDING = 1e-14


@dataclasses.dataclass(frozen=True, eq=False)
class Trainable(abc.ABC):
    """A circuit that is trained in rounds. Each moves its `values` by as many real numbers."""

    values: Amplitudes

    @abc.abstractmethod
    def apply(self, vectors: Amplitudes) -> Amplitudes:
        """The encoded vectors."""

    @abc.abstractmethod
    def moved(self, move: Reals) -> Amplitudes:
        """Its values after a move."""

    @abc.abstractmethod
    def loss_and_gradient(
        self, vectors: Amplitudes, loss: VectorLoss, move: Reals
    ) -> tuple[float, Reals]:
        """A loss of the encoded vectors after a move, and its gradient by that."""

    def improved(self, vectors: Amplitudes, loss: VectorLoss, trace: Trace) -> tuple[Self, float]:
        """A copy after one round of L-BFGS, and its loss. `trace` receives each step."""

        def descend() -> Reals:
            """In one array that a store can keep: the move, then each step's loss and length."""
            steps: list[float] = []
            latest = np.zeros(self.values.size)

            def on_step(value: float, move: Reals) -> None:
                steps.extend([value, np.abs(move - latest).sum()])
                latest[:] = move

            function = functools.partial(self.loss_and_gradient, vectors, loss)
            minimize_lbfgs(function, latest.copy(), on_step, STEPS_PER_ROUND, tolerance=1e-16)
            return np.concatenate([latest, steps])

        # NumPy's and SciPy's BLAS threads would take turns to spin on each other's cores.
        with threads.single_threaded_blas():
            descent = trace.backend.remember(self.values.real, descend)
            move, steps = np.split(descent, [self.values.size])
            moved = dataclasses.replace(self, values=self.moved(move))
        for value, movement in steps.reshape(-1, 2).tolist():
            trace.add(value, movement)
        return moved, float(steps[-2])


class FreeUnitary(Trainable):
    """A matrix on the whole register."""

    def apply(self, vectors: Amplitudes) -> Amplitudes:
        return _product(vectors, self.values.T)

    def moved(self, move: Reals) -> Amplitudes:
        return _cayley(self.values, move)[0]

    def loss_and_gradient(
        self, vectors: Amplitudes, loss: VectorLoss, move: Reals
    ) -> tuple[float, Reals]:
        unitary, pullback = _cayley(self.values, move)
        value, cotangent = loss(_product(vectors, unitary.T))
        return value, pullback(_product(cotangent.T, vectors.conj()))


@dataclasses.dataclass(frozen=True, eq=False)
class FreeAngles(Trainable):
    """The symbols of a program."""

    program: Program

    def apply(self, vectors: Amplitudes) -> Amplitudes:
        return self.program.apply(vectors, self.values)

    def moved(self, move: Reals) -> Amplitudes:
        return self.values + move

    def loss_and_gradient(
        self, vectors: Amplitudes, loss: VectorLoss, move: Reals
    ) -> tuple[float, Reals]:
        return self.program.value_and_gradient(vectors, self.moved(move), loss)


def _product(left: Amplitudes, right: Amplitudes) -> Amplitudes:
    """left @ right on the kernels' threads, in bands that do not depend on how many there are."""
    out = np.empty((len(left), right.shape[1]), np.result_type(left, right))
    work = left.size * right.shape[1] // _MULTIPLICATIONS_A_UNIT_OF_WORK
    height = max(_LEAST_BAND, -(-len(left) // _MOST_BANDS))
    bands = [slice(start, start + height) for start in range(0, len(left), height)]
    threads.share_map(lambda band: np.matmul(left[band], right, out=out[band]), bands, work)
    return out


def _cayley(base: Amplitudes, generator: Reals) -> tuple[Amplitudes, Callable[[Amplitudes], Reals]]:
    """(1 − K)⁻¹ (1 + K) times `base`, and the map from its derivative to that by `generator`.

    The generator's antisymmetric part is the real part of K and, if `base` is complex, its
    symmetric part is the imaginary part.
    """
    square = generator.reshape(base.shape)
    skew = square - square.T
    if np.iscomplexobj(base):
        skew = skew + 1j * (square + square.T)
    inverse = scipy.linalg.inv(np.eye(len(base)) - skew / 4, check_finite=False)
    half_way = inverse @ base

    def pullback(derivative: Amplitudes) -> Reals:
        by_skew = halves.dagger(inverse) @ derivative @ halves.dagger(half_way) / 2
        gradient: Reals = by_skew.real - by_skew.real.T + by_skew.imag + by_skew.imag.T
        return gradient.ravel()

    return 2 * half_way - base, pullback


def best_unitary(
    vectors: Amplitudes,
    cut: Cut,
    loss: VectorLoss,
    *,
    rng: np.random.Generator,
    trace: Trace,
    restarts: int | None,
    max_steps: int | None,
    start: Amplitudes | None,
) -> Amplitudes:
    """The unitary with the least loss: real for real data, and otherwise complex.

    Each start gets one round. Successive halving then leaves the one that is trained to the end.

    Args:
        vectors: The samples.
        cut: Where they will be folded, which shapes the first starts.
        loss: A function of the encoded samples.
        rng: Draws the later starts.
        trace: Receives each step.
        restarts: The most starts; by default fewer for larger problems.
        max_steps: The most steps from one start.
        start: A unitary to train further, in place of the restarts.
    """
    size = vectors.shape[1]
    restarts = restarts or int(np.clip(_SCREENING_WORK / (size**2 * (len(vectors) + size)), 3, 24))
    rounds = math.ceil((max_steps or DENSE_STEPS) / STEPS_PER_ROUND)
    unitaries: Iterable[Amplitudes] = _first_unitaries(vectors, cut, rng)
    if start is not None:
        unitaries, restarts = [start.astype(np.result_type(start, vectors))], 1

    def is_done(start: _Start) -> bool:
        return start.loss < _SOLVED or trace.is_stopped

    def after_round(start: _Start) -> _Start:
        trace.restart = start.restart
        if is_done(start) or not start.rounds_left:
            return start
        unitary, value = start.unitary.improved(vectors, loss, trace)
        return _Start(value, start.restart, unitary, start.rounds_left - 1)

    with threads.single_threaded_blas():
        ranked = []
        for restart, unitary in zip(range(restarts), unitaries, strict=False):
            each = _Start(math.inf, restart, FreeUnitary(unitary), rounds)
            ranked.append(each if restarts == 1 else after_round(each))
            if is_done(ranked[-1]):
                break
        ranked.sort()
        while len(ranked) > 3 and not is_done(ranked[0]):
            ranked = sorted(map(after_round, ranked[: len(ranked) // 2]))
        best, before, trace.final = ranked[0], math.inf, True
        while not is_done(best) and best.loss <= (1 - _STALL) * before:
            before, best = best.loss, after_round(best)
    return best.unitary.values


def check_dense_size(vectors: Amplitudes) -> None:
    """Raises a LimitError past `MAX_DENSE_QUBITS`, or the machine's memory."""
    n_qubits = vectors.shape[1].bit_length() - 1
    # L-BFGS holds some thirty arrays of the matrix's size.
    n_bytes = 16 * (30 * 4**n_qubits + 4 * vectors.size)
    limits.check_memory(n_bytes, f"A dense unitary on {n_qubits} qubits")
    if n_qubits > MAX_DENSE_QUBITS:
        raise LimitError(
            f"A dense unitary on {n_qubits} qubits ({n_bytes / 1e9:,.1f} GB to train) is past the "
            f"limit of {MAX_DENSE_QUBITS} qubits. Use the ladder, or resize the data."
        )


class _Start(NamedTuple):
    """Starts sort by their loss."""

    loss: float
    restart: int
    unitary: FreeUnitary
    rounds_left: int


def _first_unitaries(
    vectors: Amplitudes, cut: Cut, rng: np.random.Generator
) -> Iterator[Amplitudes]:
    """The identity, two ways to lay the principal directions out in M, and then random ones."""
    size = vectors.shape[1]
    yield np.eye(size, dtype=vectors.dtype)
    principal = eigenbasis(vectors, range(cut.n_qubits))
    row, column = np.divmod(np.arange(size), 2**cut.n_b)
    # Filling the longer of a row and a column makes exact products of data of that rank or less.
    yield principal[np.argsort(np.lexsort((column, row) if cut.n_b >= cut.n_a else (row, column)))]
    # Stage 2 keeps a row and a column, so this fills those first.
    yield principal[np.argsort(np.lexsort((row + column, np.minimum(row, column))))]
    group = scipy.stats.unitary_group if np.iscomplexobj(vectors) else scipy.stats.ortho_group
    while True:
        yield group.rvs(size, random_state=rng)


def maximize_fidelity(
    circuit: Trainable, vectors: Amplitudes, fold: Fold, trace: Trace
) -> Amplitudes:
    """The values of an aligned encoder with a higher mean round-trip fidelity, or its own."""
    trace.stage, trace.final = "fine-tuning", True

    def judged(circuit: Trainable) -> tuple[VectorLoss, float]:
        encoded = circuit.apply(vectors)
        # The paper's choices are held still for a round.
        outcome, flip, _ = EncodedVectors(encoded).choice(fold)
        loss = round_trip_loss(fold, outcome, outcome ^ flip)
        return loss, loss(encoded)[0]

    loss, value = judged(circuit)
    for _ in range(_FINE_TUNING_ROUNDS):
        if trace.is_stopped:
            break
        moved, _ = circuit.improved(vectors, loss, trace)
        new_loss, new_value = judged(moved)
        if new_value > value - _ROUNDING:
            break
        circuit, loss, value = moved, new_loss, new_value
    return circuit.values


def round_trip_loss(
    fold: Fold, columns: Integers | int = 0, rows: Integers | int = 0
) -> VectorLoss:
    """1 − mean fidelity through a fold that keeps any outcome, or else these columns and rows."""
    if fold.kind == ANY_OUTCOME:
        return functools.partial(halves.block_mean, _infidelity_of_any_outcome, fold.cut.halves)
    return functools.partial(infidelity, fold.cut, columns, rows)


def _infidelity_of_any_outcome(matrices: Amplitudes) -> tuple[Reals, Amplitudes]:
    """1 − Tr ρ³."""
    rho = matrices @ halves.dagger(matrices)
    cubed = rho @ rho @ matrices
    return 1 - (matrices.conj() * cubed).real.sum(axis=(1, 2)), -6 * cubed


def infidelity(
    cut: Cut, columns: Integers | int, rows: Integers | int, encoded: Amplitudes
) -> tuple[float, Amplitudes]:
    """1 − mean fidelity when each sample keeps the given column and row, and its derivative."""
    matrices = encoded.reshape(len(encoded), 2**cut.n_a, -1)
    every = np.arange(len(encoded))
    column, row = matrices[every, :, columns], matrices[every, rows]
    column_weight = halves.squared(column).sum(axis=1, keepdims=True)
    row_weight = halves.squared(row).sum(axis=1, keepdims=True)
    toward_column = (matrices @ row.conj()[:, :, None])[:, :, 0]
    toward_row = (column.conj()[:, None, :] @ matrices)[:, 0]
    overlap = np.vecdot(column, toward_column)[:, None]
    # An empty branch gives a fidelity of 0.
    column_weight, row_weight = np.maximum([column_weight, row_weight], 1e-100)
    scale = overlap / (column_weight * row_weight)
    fidelity = (scale * overlap.conj()).real

    slope = (scale * column)[:, :, None] * row[:, None, :]
    slope[every, :, columns] += scale.conj() * toward_column - fidelity / column_weight * column
    slope[every, rows] += scale.conj() * toward_row - fidelity / row_weight * row
    return 1 - float(fidelity.mean()), slope.reshape(encoded.shape) * (-2 / len(encoded))


def autoencoder_ceiling(train: Amplitudes, test: Amplitudes, n_kept: int) -> Reals:
    """The weight in the training data's top 2**n_kept principal directions.

    No trash-qubit autoencoder that keeps `n_kept` qubits does better on the training data.
    """
    directions = _principal_directions(train, 2**n_kept)
    weight: Reals = halves.squared(test @ halves.dagger(directions)).sum(axis=1)
    return weight


# Past this, a few products with the samples are quicker than their whole Gram matrix.
_LARGEST_GRAM = 2048


def _principal_directions(vectors: Amplitudes, most: int) -> Amplitudes:
    """The heaviest states in the mean density matrix, as rows."""
    size = min(vectors.shape)
    if size > _LARGEST_GRAM and most == 1:
        return np.asarray(scipy.sparse.linalg.svds(vectors, k=1, rng=0)[2])
    if len(vectors) < vectors.shape[1]:
        weights, mixing = largest_eigenpairs(vectors @ halves.dagger(vectors), most)
        rows = halves.dagger(mixing) @ vectors
    else:
        weights, directions = largest_eigenpairs(vectors.T @ vectors.conj(), most)
        rows = directions.T
    rows = rows[weights > 1e-12 * weights[0]]
    return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True))


def largest_eigenpairs(gram: Amplitudes, most: int) -> tuple[Reals, Amplitudes]:
    """Those of a Hermitian matrix, largest first."""
    wanted = max(0, len(gram) - most), len(gram) - 1
    weights, vectors = scipy.linalg.eigh(gram, subset_by_index=wanted)
    return weights[::-1], vectors[:, ::-1]
