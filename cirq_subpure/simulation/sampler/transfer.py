"""Noisy circuits as Pauli transfer matrices, with the work that points have in common done once.

A density matrix on n qubits is the real vector of Tr(rho P) over the 4**n Pauli strings, with each
qubit a base-4 digit in the order I, X, Y, Z. Gates and channels alike are then real matrices.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple, cast

import cirq
import numpy as np

from cirq_subpure import limits
from cirq_subpure.arrays import Amplitudes, Integers, Reals
from cirq_subpure.circuits.cirq_internals import rotation_angle
from cirq_subpure.circuits.lowering import AXES
from cirq_subpure.circuits.table import Expressions, Table
from cirq_subpure.circuits.written import runs_to_merge
from cirq_subpure.simulation import threads
from cirq_subpure.simulation.numba_internals import kernel, routine
from cirq_subpure.simulation.sampler.structure import is_symbolic, names_in
from cirq_subpure.simulation.statevector.lanes import (
    LANES,
    aligned_array,
    aligned_empty,
    claimed,
    fma,
    load,
    splat,
    store,
)
from cirq_subpure.simulation.statevector.products import multiply_small

_PAULIS = np.array([cirq.unitary(gate) for gate in (cirq.I, cirq.X, cirq.Y, cirq.Z)])
# Row b gives the probability of reading b from one qubit's Pauli vector.
READ_BIT = np.array([[0.5, 0, 0, 0.5], [0.5, 0, 0, -0.5]])
# A transfer matrix has 16**k entries, so wider gates act on the density matrix instead.
_WIDEST_MATRIX = 3
# A kernel's block has at least two qubits, so a lone qubit gets this partner.
_PARTNER = cirq.NamedQubit("idle partner")
# The Pauli vector of |0⟩.
_ZERO = np.array([1.0, 0, 0, 1])
_PAIR = 16
_PAIR_ENTRIES = _PAIR * _PAIR


def to_paulis(densities: Amplitudes) -> Reals:
    """Density matrices (N, 2**k, 2**k) as Pauli vectors (N, 4**k)."""
    k = densities.shape[1].bit_length() - 1
    by_qubit = densities.reshape(-1, *[2] * 2 * k).transpose(0, *_interleaved(k))
    vectors = on_each_digit(_PAULIS.conj().reshape(4, 4), by_qubit.reshape(-1, 4**k), k)
    return np.ascontiguousarray(vectors.real)


def _interleaved(k: int) -> list[int]:
    return [1 + qubit + side for qubit in range(k) for side in (0, k)]


def on_each_digit(matrix: Amplitudes, vectors: Amplitudes, k: int) -> Amplitudes:
    """Applies `matrix` to each of the last k base-4 digits of each row, and moves them first."""
    for _ in range(k):
        vectors = matrix @ vectors.reshape(len(vectors), -1, 4).transpose(0, 2, 1)
    return vectors.reshape(len(vectors), -1)


def _through_channel(kraus: Amplitudes, vectors: Reals) -> Reals:
    k = kraus.shape[1].bit_length() - 1
    by_qubit = on_each_digit(_PAULIS.reshape(4, 4).T / 2, vectors, k).reshape(-1, *[2] * 2 * k)
    densities = by_qubit.transpose(0, *np.argsort(_interleaved(k)) + 1).reshape(-1, 2**k, 2**k)
    return to_paulis(functools.reduce(np.add, (K @ densities @ K.conj().T for K in kraus)))


def _on_digits(
    function: Callable[[Reals], Reals], vectors: Reals, digits: Sequence[int], n_digits: int
) -> Reals:
    """Vectors after a linear function of some of their digits. It may make several of each."""
    axes = [0, *(1 + i for i in range(n_digits) if i not in digits), *(1 + i for i in digits)]
    moved = vectors.reshape(-1, *[4] * n_digits).transpose(axes)
    after = function(moved.reshape(-1, 4 ** len(digits))).reshape(-1, *[4] * n_digits)
    return after.transpose(np.argsort(axes)).reshape(-1, 4**n_digits)


def _kraus(gate: cirq.Gate | cirq.Operation) -> Amplitudes:
    return np.array(cirq.kraus(gate), np.complex128)


# Matrices are kept transposed, so that they multiply rows of Pauli vectors from the right.


@functools.lru_cache(maxsize=256)
def _transfer_matrix(kraus: bytes, side: int) -> Reals:
    """That of Kraus operators, which are given as bytes so that it can be cached."""
    operators = np.frombuffer(kraus, np.complex128).reshape(-1, side, side)
    return _through_channel(operators, np.eye(side**2))


@functools.cache
def _rotation_terms(kind: type[cirq.Rx | cirq.Ry | cirq.Rz]) -> Reals:
    """The matrices that 1, cos(angle) and sin(angle) multiply in a rotation's transfer matrix."""
    turns = (_kraus(kind(rads=i * np.pi / 2)) for i in range(3))
    none, quarter, half = (_through_channel(kraus, np.eye(4)) for kraus in turns)
    fixed = (none + half) / 2
    return np.round([fixed, none - fixed, quarter - fixed])


def _multiplied(
    gates: Sequence[cirq.Operation], qubits: Sequence[cirq.Qid], start: Reals
) -> tuple[Reals, list[cirq.TParamVal]]:
    """The product of `start` and the gates' matrices, and the angles of the symbolic ones.

    The product is one matrix, or else three terms for each angle, one below the other.
    """
    factors, angles = [start], list[cirq.TParamVal]()
    for gate in gates:
        if is_symbolic(gate):
            rotation = cast(cirq.Rx, gate.gate)
            if angles:
                factors.append(np.eye(len(start)))
            angles.append(rotation_angle(rotation))
            terms = _rotation_terms(next(kind for kind in AXES if isinstance(rotation, kind)))
        else:
            terms = _transfer_matrix(_kraus(gate).tobytes(), 2 ** len(gate.qubits))
        digits = [qubits.index(qubit) for qubit in gate.qubits]
        factors[-1] = _on_digits(terms.__rmatmul__, factors[-1], digits, len(qubits))
    return np.concatenate(factors), angles


def _fused(
    gates: Sequence[cirq.Operation],
) -> list[tuple[tuple[cirq.Qid, ...], list[cirq.Operation]]]:
    """The qubits and the gates of each block: a run on one pair, or a wider gate.

    A one-qubit gate joins the next block if there is one, and not the last, so that symbols take
    effect as late as possible and points share more of the circuit.
    """
    blocks = [(gate.qubits, [gate]) for gate in gates]
    for step in (-1, 1):
        runs = runs_to_merge(blocks[::step], lambda first, _: len(first[0]) <= 2)
        blocks = [(run[0][0], [g for _, own in run[::step] for g in own]) for run in runs[::step]]
    return blocks


def pair_matrices(
    gates: Sequence[cirq.Operation], qubits: Sequence[cirq.Qid]
) -> Callable[[Table], Reals]:
    """Maps points to the transposed matrices, (points or 1, 16, 16), of gates on two qubits."""
    factors, angles = _multiplied(gates, qubits, np.eye(_PAIR))
    if not angles:
        return lambda points: factors[None]
    names = names_in(gates)
    expressions = Expressions(angles, names)

    def matrices(points: Table) -> Reals:
        angles = expressions(points.select(names).values).T
        trig = np.stack([np.ones_like(angles), np.cos(angles), np.sin(angles)], axis=-1)
        each = (trig @ factors.reshape(-1, 3, _PAIR_ENTRIES)).reshape(len(trig), -1, _PAIR, _PAIR)
        return np.asarray(functools.reduce(np.matmul, each))

    return matrices


class TransferProgram:
    """Gates and channels compiled once, and run on Pauli vectors for many values of the symbols.

    Args:
        gates: Operations with symbols only on rx, ry and rz.
        qubits: Their order, most significant first.
        from_zero: Whether it starts from |0...0>, which is given as the state of no qubits, [1].
    """

    def __init__(
        self, gates: Sequence[cirq.Operation], qubits: Sequence[cirq.Qid], *, from_zero: bool
    ) -> None:
        self._n_qubits = len(qubits)
        self._stages: list[_Run | tuple[Amplitudes, list[int]]] = []
        # A qubit joins the state at its first block, so each must have one.
        gates = [*map(cirq.I, qubits), *gates]
        for width, run in itertools.groupby(gates, lambda g: max(len(g.qubits), _WIDEST_MATRIX)):
            if width == _WIDEST_MATRIX:
                self._stages.append(_Run(list(run), qubits, from_zero and not self._stages))
                continue
            limits.check_memory(
                128 * 4 ** len(qubits), f"A {width}-qubit gate among {len(qubits)} noisy qubits"
            )
            self._stages += [(_kraus(g), list(map(qubits.index, g.qubits))) for g in run]

    def apply(self, states: Reals, where: Integers, points: Table) -> tuple[Reals, Integers]:
        """What `states[where[i]]` becomes at point i: the distinct states, and which each has."""
        for stage in self._stages:
            if isinstance(stage, _Run):
                states, where = stage.apply(states, where, points)
            else:
                kraus, digits = stage
                channel = functools.partial(_through_channel, kraus)
                states = _on_digits(channel, states, digits, self._n_qubits)
        return states, where


class _Run:
    """Gates of up to three qubits, laid out for the kernel, with the same interface."""

    def __init__(
        self, gates: Sequence[cirq.Operation], qubits: Sequence[cirq.Qid], from_zero: bool
    ) -> None:
        # The qubit on each digit of the state, most significant first.
        order = [] if from_zero else list(qubits)
        matrices, offsets, angles, starts = [], [], [], [(0, 0, 0, 4 ** len(order))]
        for own, block in _fused(gates):
            if len(own) == 1:
                own += (next(qubit for qubit in (*qubits, _PARTNER) if qubit not in own),)
            # Every Pauli of a fresh qubit reads the same entry, of which only I and Z are kept.
            kept = functools.reduce(np.outer, [np.ones(4) if q in order else _ZERO for q in own])
            places = [4 ** order[::-1].index(qubit) if qubit in order else 0 for qubit in own]
            order = [*(qubit for qubit in order if qubit not in own), *own]
            factors, own_angles = _multiplied(block, own, np.diag(kept.ravel()))
            matrices.append(factors.ravel())
            offsets += positions(places, 4).tolist()
            angles += own_angles
            starts.append(
                (starts[-1][0] + factors.size, len(offsets), len(angles), 4 ** len(order))
            )
        entries = np.concatenate(matrices, out=aligned_array(starts[-1][0]))
        self._blocks = Blocks(entries, np.array(offsets), *np.array(starts).T.copy())
        self._names = names_in(gates)
        self._angles = Expressions(angles, self._names)
        self._places = [4 ** order[::-1].index(qubit) for qubit in qubits]

    def apply(self, states: Reals, where: Integers, points: Table) -> tuple[Reals, Integers]:
        rows, where = distinct_rows(np.c_[where, self._angles(points.select(self._names).values)])
        start_of, angles = rows[:, 0].astype(np.int64), rows[:, 1:].copy()
        n_shared, leaders, leader_of = best_fork(rows, 1 + self._blocks.first_angle)
        if n_shared:
            states = self._through(0, n_shared, angles[leaders], states, start_of[leaders])
            start_of = leader_of
        states = self._through(n_shared, len(self._blocks.sizes) - 1, angles, states, start_of)
        return states.take(positions(self._places, 4), axis=1), where

    def _through(
        self, first: int, stop: int, angles: Reals, starts: Reals, start_of: Integers
    ) -> Reals:
        out = aligned_array(len(angles), self._blocks.sizes[stop])
        arguments = self._blocks, first, stop, angles, np.ascontiguousarray(starts), start_of, out
        work = 4 * len(out) * int(self._blocks.sizes[first:stop].sum())
        threads.share_kernel(_run_blocks, *arguments, n_tasks=len(out), work=work)
        return out


def positions(places: Sequence[int] | Integers, base: int) -> Integers:
    """Where each value of some digits is in a state, given what a step of each digit is worth."""
    found = np.zeros(1, np.int64)
    for place in places:
        found = np.add.outer(found, place * np.arange(base)).ravel()
    return found


def distinct_rows(rows: Reals) -> tuple[Reals, Integers]:
    """The distinct rows, those that start alike next to each other, and where each row went."""
    if len(rows) == 1 or not rows.size:
        return rows[:1], np.zeros(len(rows), np.int64)
    # Raw bytes compare many times quicker than np.unique(axis=0). Adding 0 turns -0.0 into 0.0.
    whole = np.add(rows, 0.0, order="C").view(np.dtype((np.void, rows[0].nbytes))).ravel()
    _, first, where = np.unique(whole, return_index=True, return_inverse=True)
    return rows[first], where


def best_fork(rows: Reals, n_read: Sequence[int] | Integers) -> tuple[int, Integers, Integers]:
    """Where to stop running the rows that start alike as one, as all weights share a loader.

    Args:
        rows: As `distinct_rows` gives them.
        n_read: How many columns have been read before each step, and after the last.

    Returns:
        How many steps to share, a row of each set that agrees until then, and each row's set.
    """
    differs = np.c_[rows[1:] != rows[:-1], np.ones(len(rows) - 1, bool)]
    n_agreeing = np.r_[-1, differs.argmax(axis=1)]
    n_followers = len(rows) - np.searchsorted(np.sort(n_agreeing), n_read)
    n_steps = int(np.argmax(n_followers * np.arange(len(n_read))))
    leads = n_agreeing < n_read[n_steps]
    return n_steps, np.flatnonzero(leads), np.cumsum(leads) - 1


# The kernel that takes Pauli vectors through a row of transfer matrices. A block leaves its own
# qubits as the last digits of the state. Its outputs are then whole vectors, whichever qubits it
# reads, and no pass is spent on moving digits.


class Blocks(NamedTuple):
    """Blocks on two or three qubits. Only those on two have angles.

    Attributes:
        matrices: Each block's, as `_multiplied` gives them.
        offsets: For each row of each block's matrix, where in the state its input is.
        first_entry: Where each block's matrices start, and then where the last one's end.
        first_offset: The same for its offsets.
        first_angle: The same for its angles.
        sizes: The length of the state before each block, and then after the last.
    """

    matrices: Reals
    offsets: Integers
    first_entry: Integers
    first_offset: Integers
    first_angle: Integers
    sizes: Integers


@kernel
def _run_blocks(
    counter: Integers,
    blocks: Blocks,
    first: int,
    stop: int,
    angles: Reals,
    starts: Reals,
    start_of: Integers,
    out: Reals,
) -> None:
    """Takes `starts[start_of[i]]` to `out[i]` through some of the blocks, at `angles[i]`."""
    spares = aligned_empty(2 * out.shape[1]).reshape(2, -1)
    products = aligned_empty(3 * _PAIR_ENTRIES).reshape(3, -1)
    indices = np.zeros((3, out.shape[1] // _PAIR + 4**_WIDEST_MATRIX), np.int64)
    for i in range(4**_WIDEST_MATRIX):
        indices[0, i] = i
    for row in claimed(counter, len(out)):
        state = starts[start_of[row]]
        for block in range(first, stop):
            after = out[row] if block == stop - 1 else spares[block % 2]
            _run_block(blocks, block, angles[row], state, after, products, indices)
            state = after


@routine
def _run_block(
    blocks: Blocks,
    block: int,
    angles: Reals,
    state: Reals,
    out: Reals,
    products: Reals,
    indices: Integers,
) -> None:
    """Writes the state after one block. `indices[0]` counts up, and the rest is scratch space."""
    offsets = blocks.offsets[blocks.first_offset[block] : blocks.first_offset[block + 1]]
    width, height = len(offsets), blocks.sizes[block + 1] // len(offsets)
    columns, rows, others = indices[0, :width], indices[1], indices[2]
    for i in range(max(height, width)):
        rows[i] = i * width
    # The indices into the state at which the block's own digits are 0.
    count, bit = 1, 1
    while count < height:
        if not offsets[-1] & bit:
            for i in range(count):
                others[count + i] = others[i] + bit
            count *= 2
        bit *= 2

    matrix = terms = blocks.matrices[blocks.first_entry[block] :]
    square = rows[:width], columns
    for k, angle in enumerate(angles[blocks.first_angle[block] : blocks.first_angle[block + 1]]):
        product = products[k % 2]
        _rotation(terms[3 * _PAIR_ENTRIES * k :], angle, products[2] if k else product)
        if k:
            factors = (matrix, *square), (products[2], *square)
            multiply_small((product, *square), factors[0], factors[1], False, False)
        matrix = product
    result = out, rows[:height], columns
    multiply_small(result, (state, others, offsets), (matrix, *square), False, False)


@routine
def _rotation(terms: Reals, angle: float, out: Reals) -> None:
    cos, sin = splat(np.cos(angle)), splat(np.sin(angle))
    for i in range(0, _PAIR_ENTRIES, LANES):
        value = fma(cos, load(terms, _PAIR_ENTRIES + i), load(terms, i))
        store(out, i, fma(sin, load(terms, 2 * _PAIR_ENTRIES + i), value))
