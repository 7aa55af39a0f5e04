"""The search for the best unitary of any depth, which needs state vectors."""

import dataclasses
import math
from collections.abc import Iterator, Sequence

import numpy as np
import scipy.stats

from cirq_subpure import limits
from cirq_subpure.arrays import Amplitudes
from cirq_subpure.backends.exact import eigenbasis
from cirq_subpure.circuits.cut import Cut
from cirq_subpure.errors import LimitError
from cirq_subpure.training.matrices import STEPS_PER_ROUND, MatrixCircuit
from cirq_subpure.training.objectives import VectorLoss
from cirq_subpure.training.search import Restarts, search
from cirq_subpure.training.trace import Trace

MAX_DENSE_QUBITS = 11
DEFAULT_STEPS = 400
# Multiplications a step, over all starts. Small problems have the most local optima.
_SCREENING_WORK = 5e7
# A round that removes less than this share of the loss is the last.
_STALL = 1e-3
_SOLVED = 1e-14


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
    rounds = math.ceil((max_steps or DEFAULT_STEPS) / STEPS_PER_ROUND)
    problem = _Unitaries(vectors, loss, _starts(vectors, cut, rng), rounds, trace)
    first = None
    if start is not None:
        first = _Progress(MatrixCircuit.of(start.astype(np.result_type(start, vectors))), rounds)
    found = search(problem, Restarts(restarts, _SOLVED, _SOLVED, halving=True), trace, first)
    return found.circuit.unitaries[0]


def check_size(vectors: Amplitudes) -> None:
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


@dataclasses.dataclass(frozen=True, eq=False)
class _Progress:
    circuit: MatrixCircuit
    rounds_left: int
    loss: float = math.inf


@dataclasses.dataclass(frozen=True, eq=False)
class _Unitaries:
    vectors: Amplitudes
    loss: VectorLoss
    starts: Iterator[Amplitudes]
    rounds: int
    trace: Trace

    def start(self, screened: Sequence[float]) -> _Progress:
        return _Progress(MatrixCircuit.of(next(self.starts)), self.rounds)

    def screen(self, point: _Progress) -> tuple[_Progress, float]:
        if point.rounds_left and point.loss >= _SOLVED and not self.trace.is_stopped:
            circuit, loss = point.circuit.improved(self.vectors, self.loss, self.trace)
            point = _Progress(circuit, point.rounds_left - 1, loss)
        return point, point.loss

    def finish(self, point: _Progress) -> tuple[_Progress, float]:
        while True:
            before = point.loss
            point, loss = self.screen(point)
            if loss < _SOLVED or loss > (1 - _STALL) * before:
                return point, loss

    def can_screen(self) -> bool:
        return True


def _starts(vectors: Amplitudes, cut: Cut, rng: np.random.Generator) -> Iterator[Amplitudes]:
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
