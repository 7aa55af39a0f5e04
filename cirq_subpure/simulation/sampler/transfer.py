"""Noisy circuits as Pauli transfer matrices.

A density matrix on n qubits is the real vector of Tr(rho P) over the 4**n Pauli strings, with each
qubit a base-4 digit in the order I, X, Y, Z. Gates and channels alike are then real matrices.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import cast

import cirq
import numpy as np

from cirq_subpure import limits
from cirq_subpure.arrays import Amplitudes, Integers, Reals
from cirq_subpure.circuits.expressions import Expressions
from cirq_subpure.circuits.rotations import rotation_angle
from cirq_subpure.simulation.sampler.terminal import is_symbolic

_PAULIS = np.array([cirq.unitary(gate) for gate in (cirq.I, cirq.X, cirq.Y, cirq.Z)])
# Row b gives the probability of reading b from one qubit's Pauli vector.
READ_BIT = np.array([[0.5, 0, 0, 0.5], [0.5, 0, 0, -0.5]])
# A transfer matrix has 16**k entries, so wider gates act on the density matrix instead.
_WIDEST_MATRIX = 3
_CACHED_NUMBERS = 2**16


def to_paulis(densities: Amplitudes) -> Reals:
    """Density matrices (N, 2**k, 2**k) as Pauli vectors (N, 4**k)."""
    k = densities.shape[1].bit_length() - 1
    by_qubit = densities.reshape(-1, *[2] * 2 * k).transpose(0, *_interleaved(k))
    vectors = on_each_digit(_PAULIS.conj().reshape(4, 4), by_qubit.reshape(-1, 4**k), k)
    return np.ascontiguousarray(vectors.real)


def _to_densities(vectors: Reals, k: int) -> Amplitudes:
    by_qubit = on_each_digit(_PAULIS.reshape(4, 4).T / 2, vectors, k).reshape(-1, *[2] * 2 * k)
    return by_qubit.transpose(0, *np.argsort(_interleaved(k)) + 1).reshape(-1, 2**k, 2**k)


def _interleaved(k: int) -> list[int]:
    return [1 + qubit + side for qubit in range(k) for side in (0, k)]


def on_each_digit(matrix: Amplitudes, vectors: Amplitudes, k: int) -> Amplitudes:
    """Applies `matrix` to each of the last k base-4 digits of each row, and moves them first."""
    for _ in range(k):
        vectors = matrix @ vectors.reshape(len(vectors), -1, 4).transpose(0, 2, 1)
    return vectors.reshape(len(vectors), -1)


def _through_channel(kraus: Sequence[Amplitudes], vectors: Reals) -> Reals:
    densities = _to_densities(vectors, len(kraus[0]).bit_length() - 1)
    return to_paulis(functools.reduce(np.add, (k @ densities @ k.conj().T for k in kraus)))


def _transfer_matrix(kraus: Sequence[Amplitudes]) -> Reals:
    return _through_channel(kraus, np.eye(len(kraus[0]) ** 2)).T


@functools.cache
def _rotation_terms(kind: type[cirq.Rx | cirq.Ry | cirq.Rz]) -> Reals:
    """The matrices that 1, cos(angle) and sin(angle) multiply in a rotation's transfer matrix."""
    none, quarter, half = (_transfer_matrix(cirq.kraus(kind(rads=i * np.pi / 2))) for i in range(3))
    fixed = (none + half) / 2
    return np.round([fixed, none - fixed, quarter - fixed])


@dataclasses.dataclass
class _Block:
    """Consecutive gates on the same few qubits.

    Each factor holds one rotation's three terms, or a lone constant matrix. Constants are
    multiplied into their neighbours as they arrive.
    """

    wires: tuple[int, ...]
    factors: list[Reals] = dataclasses.field(default_factory=list)
    angles: list[cirq.TParamVal] = dataclasses.field(default_factory=list)

    def absorb(self, later: "_Block") -> None:
        for narrow in later.factors:
            factor = _widened(narrow, later.wires, self.wires)
            if self.factors and 1 in (len(factor), len(self.factors[-1])):
                factor = factor @ self.factors.pop()
            self.factors.append(factor)
        self.angles += later.angles

    def matrices(self, trig: Reals) -> Reals:
        """The product of the factors, given (1, cos, sin) of the angles as (angles, points, 3)."""
        if not self.angles:
            return self.factors[0]
        each = (
            (terms @ factor.reshape(3, -1)).reshape(-1, *factor.shape[1:])
            for terms, factor in zip(trig, self.factors, strict=True)
        )
        return functools.reduce(lambda earlier, later: later @ earlier, each)


@dataclasses.dataclass
class _WideChannel:
    wires: tuple[int, ...]
    kraus: Sequence[Amplitudes]
    angles: Sequence[cirq.TParamVal] = ()


def _widened(terms: Reals, wires: tuple[int, ...], target: tuple[int, ...]) -> Reals:
    """Matrices on `wires` as matrices on `target`, which includes them."""
    if wires == target:
        return terms
    order = [*wires, *(wire for wire in target if wire not in wires)]
    axes = np.array([1 + order.index(wire) for wire in target])
    wide = terms[:, :, None, :, None] * np.eye(4 ** (len(target) - len(wires)))[:, None, :]
    wide = wide.reshape(-1, *[4] * 2 * len(target)).transpose(0, *axes, *axes + len(target))
    return wide.reshape(-1, 4 ** len(target), 4 ** len(target))


def _steps(
    gates: Sequence[cirq.Operation], qubits: Sequence[cirq.Qid]
) -> list[_Block | _WideChannel]:
    wire_of = {qubit: i for i, qubit in enumerate(qubits)}
    steps: list[_Block | _WideChannel] = []
    known: dict[tuple[int, bytes], Reals] = {}
    for gate in gates:
        wires = tuple(wire_of[qubit] for qubit in gate.qubits)
        if is_symbolic(gate):
            rotation = cast(cirq.Rx, gate.gate)
            kind = next(k for k in (cirq.Rx, cirq.Ry, cirq.Rz) if isinstance(rotation, k))
            steps.append(_Block(wires, [_rotation_terms(kind)], [rotation_angle(rotation)]))
            continue
        if len(wires) > _WIDEST_MATRIX:
            limits.check_memory(
                128 * 4 ** len(qubits),
                f"A {len(wires)}-qubit gate among {len(qubits)} noisy qubits",
            )
        kraus = cirq.kraus(gate)
        if len(wires) > _WIDEST_MATRIX:
            steps.append(_WideChannel(wires, kraus))
        else:
            key = len(wires), np.array(kraus, np.complex128).tobytes()
            if key not in known:
                known[key] = _transfer_matrix(kraus)[None]
            steps.append(_Block(wires, [known[key]]))
    return steps


def _fused(steps: Sequence[_Block | _WideChannel]) -> list[_Block | _WideChannel]:
    """Merges one-qubit steps into two-qubit ones, and runs of those on one pair.

    A one-qubit step joins the next block, not the last, so that symbols take effect as late as
    possible and points share more of the circuit.
    """
    fused: list[_Block | _WideChannel] = []
    latest: dict[int, _Block | _WideChannel] = {}
    waiting: dict[int, _Block] = {}
    for step in steps:
        if isinstance(step, _Block) and len(step.wires) == 1:
            waiting.setdefault(step.wires[0], _Block(step.wires)).absorb(step)
            continue
        before = [waiting.pop(wire) for wire in step.wires if wire in waiting]
        if isinstance(step, _Block) and len(step.wires) == 2:
            block, other = (latest.get(wire) for wire in step.wires)
            if not (isinstance(block, _Block) and block is other and len(block.wires) == 2):
                block = _Block(step.wires)
                fused.append(block)
            for earlier in (*before, step):
                block.absorb(earlier)
            latest.update(dict.fromkeys(step.wires, block))
        else:
            fused += [*before, step]
            latest.update(dict.fromkeys(step.wires, step))
    for wire, rest in sorted(waiting.items()):
        block = latest.get(wire)
        if isinstance(block, _Block) and len(block.wires) == 2:
            block.absorb(rest)
        else:
            fused.append(rest)
    return fused


def distinct_rows(rows: Reals) -> tuple[Reals, Integers]:
    """The distinct rows, those that start alike next to each other, and where each row went."""
    if len(rows) == 1 or not rows.size:
        return rows[:1], np.zeros(len(rows), np.int64)
    # Raw bytes compare many times quicker than np.unique(axis=0). Adding 0 turns -0.0 into 0.0.
    whole = np.add(rows, 0.0, order="C").view(np.dtype((np.void, rows[0].nbytes))).ravel()
    _, first, where = np.unique(whole, return_index=True, return_inverse=True)
    return rows[first], where


def _trig_terms(angles: Reals) -> Reals:
    """(1, cos, sin) of each angle, with shape (angles, points, 3)."""
    return np.stack([np.ones_like(angles.T), np.cos(angles.T), np.sin(angles.T)], axis=-1)


class TransferProgram:
    """Gates and channels compiled once, and run on Pauli vectors for many values of the symbols.

    Args:
        gates: Operations with symbols only on rx, ry and rz.
        qubits: Their order, most significant first.
        names: The symbols' names, in the order of the values that will be passed.
    """

    def __init__(
        self, gates: Sequence[cirq.Operation], qubits: Sequence[cirq.Qid], names: Sequence[str]
    ) -> None:
        self._n_qubits = len(qubits)
        self._steps = _fused(_steps(gates, qubits))
        self._angles = Expressions([angle for step in self._steps for angle in step.angles], names)

    def pair_matrices(self, values: Reals) -> Reals:
        """The transfer matrices, (points or 1, 16, 16), of a program that joins just two qubits."""
        (block,) = cast(list[_Block], self._steps)
        trig = _trig_terms(self._angles(values)) if block.angles else np.empty(0)
        return _widened(block.matrices(trig), block.wires, (0, 1))

    def final_states(self, values: Reals) -> tuple[Reals, Integers]:
        """The distinct Pauli vectors that |0...0> becomes, and which one each point gives."""
        angles, where = distinct_rows(self._angles(values))
        states = np.empty((len(angles), 4**self._n_qubits))
        # Below about a dozen rows, building the blocks costs more than leaving the cache.
        size = max(_CACHED_NUMBERS // states.shape[1], 16)
        scratch = np.empty((2, states[:size].size))
        for start in range(0, len(angles), size):
            self._run(angles[start : start + size], states[start : start + size], scratch)
        return states, where

    def _run(self, angles: Reals, out: Reals, scratch: Reals) -> None:
        """Rows that agree on the angles so far share one state, as all weights share a loader."""
        trig = _trig_terms(angles)
        n_agreeing = np.r_[-1, np.cumprod(angles[1:] == angles[:-1], axis=1).sum(axis=1)]
        leaders, used = np.zeros(1, np.int64), 0
        # A qubit joins the state at its first gate. `order` is the wire on each axis.
        state: Reals = np.ones(1)
        order: list[int] = []
        for step in self._steps:
            own = slice(used, used + len(step.angles))
            used = own.stop
            if step.angles and len(leaders) < len(angles):
                parents, leaders = leaders, np.flatnonzero(n_agreeing < used)
                if len(leaders) > len(parents):
                    state = state[np.searchsorted(parents, leaders, side="right") - 1]
            state, order = _with_first(step.wires, state, order)
            before, after = (
                each[: state.size].reshape(len(state), 4 ** len(step.wires), -1) for each in scratch
            )
            np.copyto(before.reshape(state.shape), state)
            if isinstance(step, _Block):
                np.matmul(step.matrices(trig[own, leaders]), before, out=after)
            else:
                rows = _through_channel(
                    step.kraus, before.swapaxes(1, 2).reshape(-1, after.shape[1])
                )
                after[...] = rows.reshape(len(state), -1, after.shape[1]).swapaxes(1, 2)
            state = after.reshape(state.shape)
        state, _ = _with_first(range(self._n_qubits), state, order)
        out.reshape(-1, *state.shape[1:])[...] = state


def _with_first(wires: Sequence[int], state: Reals, order: list[int]) -> tuple[Reals, list[int]]:
    """The state with the axes of `wires` first, each added in |0> if it is new."""
    for wire in wires:
        if wire not in order:
            state, order = np.multiply.outer(state, [1.0, 0, 0, 1]), [*order, wire]
    wanted = [*wires, *(wire for wire in order if wire not in wires)]
    return state.transpose(0, *(1 + order.index(wire) for wire in wanted)), wanted
