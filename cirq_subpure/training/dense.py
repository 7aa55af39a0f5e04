"""The best unitary of any depth, and fine-tuning on the round trip. Both need state vectors."""

import functools
import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import scipy.stats

from cirq_subpure import limits
from cirq_subpure.arrays import Amplitudes, Integers
from cirq_subpure.backends import compact
from cirq_subpure.backends.exact import eigenbasis
from cirq_subpure.backends.protocol import Backend
from cirq_subpure.circuits.cut import Cut
from cirq_subpure.errors import LimitError
from cirq_subpure.simulation.statevector import halves
from cirq_subpure.training.matrices import STEPS_PER_ROUND, MatrixCircuit
from cirq_subpure.training.objectives import stage_1_loss
from cirq_subpure.training.trace import Trace

MAX_DENSE_QUBITS = 11
DEFAULT_STEPS = 400
# Multiplications a step, over all starts. Small problems have the most local optima.
_SCREENING_WORK = 5e7
# Later rounds trade much acceptance for little fidelity.
_FINE_TUNING_ROUNDS = 4
# A round that removes less than this share of the loss is the last.
_STALL = 1e-3
_SOLVED = 1e-14


def fit_dense(
    vectors: Amplitudes,
    cut: Cut,
    blocks: Sequence[range],
    *,
    cost: str,
    backend: Backend,
    trace: Trace,
    rng: np.random.Generator,
    restarts: int | None = None,
    max_steps: int | None = None,
    start: Amplitudes | None = None,
) -> Amplitudes:
    """The unitary that makes the blocks purest: real for real data, and otherwise complex."""
    n_qubits = cut.n_qubits
    check_size(vectors, n_qubits)
    loss = stage_1_loss(cost, blocks)
    if restarts is None:
        restarts = int(
            np.clip(_SCREENING_WORK / (4**n_qubits * (len(vectors) + 2**n_qubits)), 3, 24)
        )
    starts = _starts(vectors, cut, rng) if start is None else [start + 0 * vectors[0, 0]]
    whole = [range(n_qubits)]
    racing = [
        (np.inf, restart, MatrixCircuit(None, np.zeros(0), whole, [unitary]))
        for restart, unitary in enumerate(itertools.islice(starts, restarts))
    ]
    # Successive halving: after each round, the worse half of the starts is dropped.
    for _ in range(0, max_steps or DEFAULT_STEPS, STEPS_PER_ROUND):
        trace.final, before, ranked = len(racing) == 1, racing[0][0], []
        for _, trace.restart, circuit in racing:
            circuit, value = circuit.improved(vectors, loss, backend, trace)
            if value < _SOLVED:
                return circuit.unitaries[0]
            ranked.append((value, trace.restart, circuit))
        racing = sorted(ranked)[: max(1, len(ranked) // 2)]
        if trace.final and racing[0][0] > (1 - _STALL) * before:
            break
    return racing[0][2].unitaries[0]


def check_size(vectors: Amplitudes, n_qubits: int) -> None:
    """Raises a LimitError past `MAX_DENSE_QUBITS`, or the machine's memory."""
    # L-BFGS holds some thirty arrays of the matrix's size.
    n_bytes = 16 * (30 * 4**n_qubits + 4 * vectors.size)
    limits.check_memory(n_bytes, f"A dense unitary on {n_qubits} qubits")
    if n_qubits > MAX_DENSE_QUBITS:
        raise LimitError(
            f"A dense unitary on {n_qubits} qubits ({n_bytes / 1e9:,.1f} GB to train) is past the "
            f"limit of {MAX_DENSE_QUBITS} qubits. Use the ladder, or resize the data."
        )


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


def fine_tune(
    circuit: MatrixCircuit, vectors: Amplitudes, cut: Cut, backend: Backend, trace: Trace
) -> MatrixCircuit:
    """Raises the mean round-trip fidelity of an aligned encoder. It never lowers it."""
    trace.final = True
    folded = compact.fold(circuit.apply(vectors), cut)
    for _ in range(_FINE_TUNING_ROUNDS):
        choice = folded.choice
        loss = functools.partial(infidelity, cut, choice.outcome, choice.outcome ^ choice.flip)
        moved, _ = circuit.improved(vectors, loss, backend, trace)
        refolded = compact.fold(moved.apply(vectors), cut)
        if refolded.fidelity.mean() < folded.fidelity.mean() + _SOLVED:
            break
        circuit, folded = moved, refolded
    return circuit


def infidelity(
    cut: Cut, columns: Integers, rows: Integers, encoded: Amplitudes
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
    scale = overlap / (column_weight * row_weight)
    fidelity = (scale * overlap.conj()).real

    slope = (scale * column)[:, :, None] * row[:, None, :]
    slope[every, :, columns] += scale.conj() * toward_column - fidelity / column_weight * column
    slope[every, rows] += scale.conj() * toward_row - fidelity / row_weight * row
    return 1 - float(fidelity.mean()), slope.reshape(encoded.shape) * (-2 / len(encoded))
