"""Noisy circuits as Pauli transfer matrices, with the work that points have in common done once.

A density matrix on n qubits is the real vector of Tr(rho P) over the 4**n Pauli strings, with each
qubit a base-4 digit in the order I, X, Y, Z. Gates and channels alike are then real matrices.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, cast

import cirq
import numpy as np

from cirq_subpure import limits
from cirq_subpure.arrays import Amplitudes, Integers, Reals
from cirq_subpure.circuits.cirq_internals import rotation_angle
from cirq_subpure.circuits.table import Expressions, Table
from cirq_subpure.simulation import threads
from cirq_subpure.simulation.numba_internals import kernel, routine
from cirq_subpure.simulation.sampler.structure import is_symbolic, names_in
from cirq_subpure.simulation.statevector.lanes import (
    LANES,
    aligned_zeros,
    broadcast,
    claim,
    fma,
    load,
    splat,
    store,
)

_PAULIS = np.array([cirq.unitary(gate) for gate in (cirq.I, cirq.X, cirq.Y, cirq.Z)])
# Row b gives the probability of reading b from one qubit's Pauli vector.
READ_BIT = np.array([[0.5, 0, 0, 0.5], [0.5, 0, 0, -0.5]])
# A transfer matrix has 16**k entries, so wider gates act on the density matrix instead.
_WIDEST_MATRIX = 3
_IDLE, _FRESH = np.eye(4)[None], np.diag([1.0, 0, 0, 1])[None]


_PAIR = 16
_PAIR_ENTRIES = _PAIR * _PAIR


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


def positions(places: Sequence[int] | Integers, base: int) -> Integers:
    """Where each value of some digits is in a state, given what a step of each digit is worth."""
    digits = np.unravel_index(range(base ** len(places)), [base] * len(places))
    found: Integers = np.dot(places, digits)
    return found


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


@dataclasses.dataclass
class _WideChannel:
    """A gate that acts on the density matrix. `order` has the wire on each digit of the state."""

    wires: tuple[int, ...]
    kraus: Sequence[Amplitudes]
    order: Sequence[int] = ()
    angles: Sequence[cirq.TParamVal] = ()

    def apply(self, states: Reals) -> Reals:
        axes, last = [1 + self.order.index(wire) for wire in self.wires], range(-len(self.wires), 0)
        moved = np.moveaxis(states.reshape(-1, *[4] * len(self.order)), axes, last)
        after = _through_channel(self.kraus, moved.reshape(-1, 4 ** len(self.wires)))
        return np.moveaxis(after.reshape(moved.shape), last, axes).reshape(states.shape)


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


def pair_matrices(
    gates: Sequence[cirq.Operation], qubits: Sequence[cirq.Qid]
) -> Callable[[Table], Reals]:
    """Maps points to the matrices, (points or 1, 16, 16), of gates that join two qubits."""
    (block,) = cast(list[_Block], _fused(_steps(gates, qubits)))
    factors = [_widened(factor, block.wires, (0, 1)) for factor in block.factors]
    if not block.angles:
        return lambda points: factors[0]
    names = names_in(gates)
    expressions = Expressions(block.angles, names)

    def matrices(points: Table) -> Reals:
        angles = expressions(points.select(names).values).T
        trig = np.stack([np.ones_like(angles), np.cos(angles), np.sin(angles)], axis=-1)
        each = (np.tensordot(terms, own, 1) for terms, own in zip(trig, factors, strict=True))
        return functools.reduce(lambda earlier, later: later @ earlier, each)

    return matrices


class TransferProgram:
    """Gates and channels compiled once, and run on Pauli vectors for many values of the symbols.

    Args:
        gates: Operations with symbols only on rx, ry and rz.
        qubits: Their order, most significant first.
        from_zero: If False, it is for `after`, and no gate may be on more than three qubits.
    """

    def __init__(
        self, gates: Sequence[cirq.Operation], qubits: Sequence[cirq.Qid], *, from_zero: bool = True
    ) -> None:
        self._n_qubits, self._names = len(qubits), names_in(gates)
        # The kernel takes nothing narrower than a pair, so a lone qubit gets an idle partner.
        self._n_wires = max(len(qubits), 2)
        self._runs: list[_Run | _WideChannel] = []
        order: Sequence[int] = [] if from_zero else range(self._n_wires)
        # A wire joins the state at its first block, so each must have one.
        idle = [_Block((wire,), [_IDLE]) for wire in range(self._n_wires)]
        steps = _fused([*idle, *_steps(gates, qubits)])
        for is_block, run in itertools.groupby(steps, lambda step: isinstance(step, _Block)):
            if is_block:
                self._runs.append(_Run(cast(list[_Block], list(run)), order, self._n_wires))
                order = self._runs[-1].order
                continue
            for channel in cast(Iterator[_WideChannel], run):
                self._runs.append(dataclasses.replace(channel, order=order))
        self._order = order
        self._angles = Expressions([angle for step in steps for angle in step.angles], self._names)

    def final_states(self, points: Table) -> tuple[Reals, Integers]:
        """The distinct Pauli vectors that |0...0> becomes, and which one each point gives."""
        angles, where = distinct_rows(self._angles(points.select(self._names).values))
        states, used = np.ones((len(angles), 1)), 0
        for run in self._runs:
            if isinstance(run, _Run):
                states = run.apply(states, angles[:, : used + run.n_angles], used)
                used += run.n_angles
            else:
                states = run.apply(states)
        return self._in_order(states), where

    def after(self, states: Reals, points: Table) -> Reals:
        """What Pauli vectors become. Each point has equally many, in turn."""
        (run,) = cast(list[_Run], self._runs)
        angles = self._angles(points.select(self._names).values).repeat(
            len(states) // len(points), 0
        )
        return self._in_order(run.span(0, None, angles, states, np.arange(len(states))))

    def _in_order(self, states: Reals) -> Reals:
        axes = np.argsort(self._order) + 1
        by_wire = states.reshape(-1, *[4] * self._n_wires).transpose(0, *axes)
        return by_wire.reshape(len(states), 4**self._n_qubits, -1)[:, :, 0]


class _Run:
    """Consecutive blocks, laid out for the kernel.

    Args:
        blocks: In order.
        order: The wire on each digit of the state before them, most significant first.
        n_wires: How many there are in all.

    Attributes:
        order: The same after them.
        n_angles: How many they have.
    """

    def __init__(self, blocks: Sequence[_Block], order: Sequence[int], n_wires: int) -> None:
        matrices, widths, read, sizes = [], [], [], [4 ** len(order)]
        offsets = np.zeros((len(blocks), 4**_WIDEST_MATRIX), np.int64)
        for own_offsets, given in zip(offsets, blocks, strict=True):
            wires = given.wires
            if len(wires) == 1:
                wires += ((wires[0] + 1) % n_wires,)
            block = _Block(wires)
            for wire in wires:
                if wire not in order:
                    block.absorb(_Block((wire,), [_FRESH]))
            block.absorb(given)
            # Every Pauli of a fresh wire reads the same entry, and `_FRESH` keeps I and Z.
            places = [4 ** order[::-1].index(wire) if wire in order else 0 for wire in wires]
            width = 4 ** len(wires)
            own_offsets[:width] = positions(places, 4)
            order = [*(wire for wire in order if wire not in wires), *wires]
            matrices.append(np.concatenate(block.factors).swapaxes(1, 2).ravel())
            widths.append(width)
            read.append(3 * sum(places))
            sizes.append(4 ** len(order))
        first_entry = np.cumsum([0, *map(len, matrices)])
        first_angle = np.cumsum([0, *(len(block.angles) for block in blocks)])
        entries = np.concatenate(matrices, out=aligned_zeros(first_entry[-1]))
        self._blocks = Blocks(
            entries,
            first_entry,
            first_angle,
            np.array(widths),
            offsets,
            np.array(read),
            np.array(sizes),
        )
        self.order, self.n_angles = order, int(first_angle[-1])

    def apply(self, states: Reals, angles: Reals, n_earlier: int) -> Reals:
        """The states after the blocks. Each row of angles starts with those of earlier runs."""
        n_shared, leaders, leader_of = best_fork(angles, n_earlier + self._blocks.first_angle)
        own = np.ascontiguousarray(angles[:, n_earlier:])
        shared = self.span(0, n_shared, own[leaders], states, leaders)
        return self.span(n_shared, None, own, shared, leader_of)

    def span(
        self, first: int, stop: int | None, angles: Reals, starts: Reals, start_of: Integers
    ) -> Reals:
        """`starts[start_of[i]]` after some of the blocks, at `angles[i]`."""
        sizes, stop = self._blocks.sizes, len(self._blocks.widths) if stop is None else stop
        out = np.empty((len(angles), sizes[stop]))
        arguments = self._blocks, (first, stop), angles, starts, start_of, out
        work = 4 * len(out) * int(sizes[first:stop].sum())
        threads.share_kernel(run_blocks, *arguments, n_tasks=len(out), work=work)
        return out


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
# wires as the last digits of the state. Its outputs are then whole vectors, whichever wires it
# reads, and no pass is spent on moving digits.


class Blocks(NamedTuple):
    """Blocks on two or three wires, a row of each array for each. Only those on two have angles.

    Attributes:
        matrices: One after another, transposed: a constant, or three terms for each rotation.
        first_entry: Where each block's matrices start.
        first_angle: Where each block's angles start, and then where the last one's end.
        widths: The side of each block's matrix.
        offsets: For each row of that matrix, where in the state its input is.
        read: The bits of an index into the state that hold the block's wires.
        sizes: The length of the state before each block, and then after the last.
    """

    matrices: Reals
    first_entry: Integers
    first_angle: Integers
    widths: Integers
    offsets: Integers
    read: Integers
    sizes: Integers


@kernel
def run_blocks(
    counter: Integers,
    blocks: Blocks,
    span: tuple[int, int],
    angles: Reals,
    starts: Reals,
    start_of: Integers,
    out: Reals,
) -> None:
    """Takes `starts[start_of[i]]` to `out[i]` through a span of the blocks, at `angles[i]`."""
    first, stop = span
    # A tile of four rows is written even where the state has only one.
    room = max(out.shape[1], 4 * blocks.offsets.shape[1])
    state, spare = aligned_zeros(room), aligned_zeros(room)
    term, partial = aligned_zeros(_PAIR_ENTRIES), aligned_zeros(_PAIR_ENTRIES)
    product = aligned_zeros(_PAIR_ENTRIES)
    in_order = np.arange(_PAIR)
    while True:
        row = claim(counter)
        if row >= len(out):
            return
        _copy(starts[start_of[row]], state, starts.shape[1])
        for block in range(first, stop):
            matrix = blocks.matrices[blocks.first_entry[block] :]
            own = angles[row, blocks.first_angle[block] : blocks.first_angle[block + 1]]
            if len(own):
                _multiply_rotations(matrix, own, in_order, term, partial, product)
                matrix = product
            width, size = blocks.widths[block], blocks.sizes[block + 1]
            _apply(matrix, width, state, blocks.offsets[block], blocks.read[block], spare, size)
            state, spare = spare, state
        _copy(state, out[row], out.shape[1])


@routine
def _copy(source: Reals, target: Reals, size: int) -> None:
    for i in range(size):
        target[i] = source[i]


@routine
def _multiply_rotations(
    terms: Reals, angles: Reals, in_order: Integers, term: Reals, spare: Reals, product: Reals
) -> None:
    """Makes `product` the matrix of a block's rotations."""
    if len(angles) % 2 == 0:
        product, spare = spare, product
    _rotation(terms, 0, angles[0], product)
    for k in range(1, len(angles)):
        _rotation(terms, 3 * _PAIR_ENTRIES * k, angles[k], term)
        _apply(term, _PAIR, product, in_order, _PAIR - 1, spare, _PAIR_ENTRIES)
        product, spare = spare, product


@routine
def _rotation(terms: Reals, start: int, angle: float, out: Reals) -> None:
    cos, sin = splat(np.cos(angle)), splat(np.sin(angle))
    for i in range(0, _PAIR_ENTRIES, LANES):
        value = fma(cos, load(terms, start + _PAIR_ENTRIES + i), load(terms, start + i))
        store(out, i, fma(sin, load(terms, start + 2 * _PAIR_ENTRIES + i), value))


@routine
def _apply(
    matrix: Reals, width: int, state: Reals, offsets: Integers, read: int, out: Reals, size: int
) -> None:
    """Fills `size` entries of `out`, in tiles of four values of the lowest other digit by 16."""
    step = ~read & (read + 1) if size > width else 0
    tiled = read | 3 * step
    base = 0
    for to in range(0, size, 4 * width):
        for column in range(0, width, 2 * LANES):
            a0 = a1 = b0 = b1 = c0 = c1 = d0 = d1 = splat(0.0)
            for j in range(width):
                low = load(matrix, j * width + column)
                high = load(matrix, j * width + column + LANES)
                at = base + offsets[j]
                a, b = broadcast(state, at), broadcast(state, at + step)
                c, d = broadcast(state, at + 2 * step), broadcast(state, at + 3 * step)
                a0, a1 = fma(a, low, a0), fma(a, high, a1)
                b0, b1 = fma(b, low, b0), fma(b, high, b1)
                c0, c1 = fma(c, low, c0), fma(c, high, c1)
                d0, d1 = fma(d, low, d0), fma(d, high, d1)
            at = to + column
            store(out, at, a0)
            store(out, at + LANES, a1)
            store(out, at + width, b0)
            store(out, at + width + LANES, b1)
            store(out, at + 2 * width, c0)
            store(out, at + 2 * width + LANES, c1)
            store(out, at + 3 * width, d0)
            store(out, at + 3 * width + LANES, d1)
        # The next index that has none of those bits.
        base = ((base | tiled) + 1) & ~tiled
