"""The purity of a batch of states, and its gradient through a program."""

import functools
import math
from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from cirq_subpure import checks, limits
from cirq_subpure.arrays import Amplitudes, Integers, Reals
from cirq_subpure.simulation import threads
from cirq_subpure.simulation.numba_internals import kernel, reordering_kernel, routine
from cirq_subpure.simulation.statevector import halves, kernels, passes, segments
from cirq_subpure.simulation.statevector.kernels import GAP, as_floats, items_of_chunk, workspace
from cirq_subpure.simulation.statevector.lanes import (
    LANES,
    add,
    aligned_array,
    aligned_empty,
    aligned_zeros,
    claimed,
    load,
    store,
    subtract,
)
from cirq_subpure.simulation.statevector.products import (
    BlockLayout,
    LaneMatrix,
    Matrix,
    by_rows,
    multiply_small,
    multiply_transposed,
)
from cirq_subpure.simulation.statevector.program import Program
from cirq_subpure.simulation.statevector.segments import Code, Layout, Segment
from cirq_subpure.simulation.threads import single_threaded_blas

# The most of a state that may lie outside the basis, relative to the longest state.
_TOLERANCE = 1e-13
# Each round leaves a small share of the states outside the basis, so few are needed.
_ROUNDS = 8


def find_span(states: Reals, most: int) -> tuple[Reals, Reals] | None:
    """Returns weights and an orthonormal basis whose product is `states`.

    It returns None if that takes more than `most` vectors, which a few of the states will show.
    """
    size = states.shape[1]
    picked = _spread(states, min(most, size) + 1)
    with single_threaded_blas():
        # Far quicker than singular values. Its rounding can only hide a direction.
        least = np.linalg.matrix_rank(picked @ picked.T, hermitian=True)
        if least > most:
            return None
        if size <= min(most, 2 * least):
            # A search would gain little on the whole space, where the circuit is one matrix.
            return states, np.eye(size)
        tolerance = _TOLERANCE * _lengths(states).max()
        for _ in range(_ROUNDS):
            _, sizes, directions = np.linalg.svd(picked, full_matrices=False)
            basis = directions[sizes > tolerance / 2]
            if not 0 < len(basis) <= most:
                return None
            weights = states @ basis.T
            residuals = weights @ basis
            residuals -= states
            missed = np.flatnonzero(_lengths(residuals) > tolerance)
            if not len(missed):
                return weights, basis
            picked = np.concatenate([picked, states[_spread(missed, min(most, size) + 1)]])
    return None


def _spread(array: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` rows from all over the array, since neighbours are often alike."""
    return array[:: max(1, len(array) // count)][:count]


def _lengths(rows: Reals) -> Reals:
    lengths: Reals = np.sqrt(np.einsum("ij,ij->i", rows, rows))
    return lengths


# These kernels share their work among threads as those of `kernels` do.

# States that are made from a basis at once. It must be a whole number of tiles.
STATES_PER_GROUP = 4 * LANES


class TileCut(NamedTuple):
    """The addresses of the rows and columns of a tile's states as matrices M, and of M M^T."""

    rows: Integers
    columns: Integers
    rho_rows: Integers
    rho_columns: Integers
    is_complex: bool


@kernel
def tile_purity(
    counter: Integers,
    code: Code,
    cut: TileCut,
    tiles: Reals,
    angles: Reals,
    results: Reals,
    with_gradient: bool,
) -> None:
    """A purity and its gradient, for states that fit a tile, without leaving the cache.

    Args:
        counter: The next chunk.
        code: The circuit.
        cut: Where the register is divided.
        tiles: The states, a tile at each index.
        angles: The circuit's angles.
        results: For each chunk, gets a quarter of the gradient and then the sum of the purities.
        with_gradient: Whether the gradient is wanted.
    """
    tile, cotangent, spare, table, slopes, slots = workspace(code)
    rho = aligned_zeros(len(cut.rows) ** 2 * LANES)
    passes.fill_table(code, angles, slots, table, range(LANES))
    for chunk in claimed(counter, len(results)):
        for index in items_of_chunk(len(tiles), chunk, len(results)):
            source = tiles[index]
            for at in range(0, len(tile), LANES):
                store(tile, at, load(source, at))
            passes.run(code, (tile,), table, spare, 1.0, None)
            results[chunk, -1] += _sum_purities(cut, tile, rho, cotangent, with_gradient)
            if with_gradient:
                passes.run(code, (tile, cotangent), table, spare, -1.0, slopes)
        passes.collect_gradient(code, table, slopes, slots, results[chunk])


@kernel
def span_purity(
    counter: Integers,
    cut: TileCut,
    basis: Matrix,
    weights: Matrix,
    transposed_weights: Matrix,
    derivatives: Matrix,
    totals: Reals,
    with_gradient: bool,
) -> None:
    """The purity of states that are sums of a few vectors, and its derivative by those.

    Args:
        counter: The next chunk.
        cut: Where the register is divided.
        basis: The vectors, as columns. They fill whole vectors of lanes.
        weights: A matrix for each group of states, with a column for each state.
        transposed_weights: Their transposes.
        derivatives: For each chunk, gets a quarter of the derivative by `basis`.
        totals: For each chunk, gets the sum of the purities.
        with_gradient: Whether the derivative is wanted.
    """
    rho = aligned_zeros(len(cut.rows) ** 2 * LANES)
    stride = len(basis[1]) * LANES + GAP
    size = stride * STATES_PER_GROUP // LANES
    tiles, cotangent_tiles = aligned_empty(size), aligned_empty(size)
    addresses, lanes = np.arange(0, stride - GAP, LANES), np.arange(0, STATES_PER_GROUP, 1)
    for state in range(STATES_PER_GROUP):
        lanes[state] = state // LANES * stride + state % LANES
    outputs, cotangents = (tiles, addresses, lanes), (cotangent_tiles, addresses, lanes)
    for chunk in claimed(counter, len(totals)):
        groups = items_of_chunk(len(weights[0]), chunk, len(totals))
        for group in groups:
            multiply_small(outputs, basis, _item(weights, group), False, False)
            for at in range(0, size, stride):
                tile, cotangent = tiles[at:], cotangent_tiles[at:]
                totals[chunk] += _sum_purities(cut, tile, rho, cotangent, with_gradient)
            if with_gradient:
                out, transposed = _item(derivatives, chunk), _item(transposed_weights, group)
                multiply_small(out, cotangents, transposed, group > groups.start, False)


@register_jitable  # type: ignore[untyped-decorator]
def _item(matrices: Matrix, index: int) -> Matrix:
    return matrices[0][index], matrices[1], matrices[2]


@routine
def _sum_purities(
    cut: TileCut, tile: Reals, rho: Reals, cotangent: Reals, with_gradient: bool
) -> float:
    """The sum of a tile's purities. Writes the reduced states, and the cotangent if asked."""
    state, reduced = (tile, cut.rows, cut.columns), (rho, cut.rho_rows, cut.rho_columns)
    multiply_transposed(reduced, state, state)
    if cut.is_complex:
        _combine_parts(reduced)
    if with_gradient:
        transposed = tile, cut.columns, cut.rows
        multiply_transposed((cotangent, cut.rows, cut.columns), reduced, transposed)
    return _sum_of_squares(rho) / (1 + cut.is_complex)


@reordering_kernel
def _sum_of_squares(array: Reals) -> float:
    total = 0.0
    for i in range(len(array)):
        total += array[i] * array[i]
    return total


@routine
def _combine_parts(gram: LaneMatrix) -> None:
    """Turns the Gram matrix of M's real and imaginary rows into the real form of M M^dagger."""
    array, rows, columns = gram
    for i in range(0, len(rows), 2):
        for j in range(0, len(columns), 2):
            a, b = rows[i] ^ columns[j], rows[i] ^ columns[j + 1]
            c, d = rows[i + 1] ^ columns[j], rows[i + 1] ^ columns[j + 1]
            real = add(load(array, a), load(array, d))
            upper, lower = load(array, b), load(array, c)
            store(array, a, real)
            store(array, b, subtract(upper, lower))
            store(array, c, subtract(lower, upper))
            store(array, d, real)


# There are three algorithms for the gradient. Each is a class whose `sums` are, over all states, a
# quarter of the gradient over the program's angles and then the purity. One is chosen at the start,
# from sizes and the states alone, so equal calls give equal bits.

# A state of this many qubits fills too little of a product's block.
_FEW_QUBITS = 6
# Large states are taken in groups of this many floats, which stay in the cache.
_GROUP_FLOATS = 1 << 17
# Roughly the least work in a purity, for deciding whether threads will pay.
_PASSES_PER_PURITY = 32
# The further calls that a basis needs take as long as this many multiply-adds.
_COST_OF_CALLS = 1 << 22
# The products pad a basis, so a smaller one costs about as much as this.
_LEAST_BASIS = 24
# With a basis, a chunk's partial sum is as large as the basis, so a chunk has many states.
_STATES_PER_CHUNK = 256
_MOST_BASIS_CHUNKS = 64


def purities(states: Amplitudes, n_a: int) -> Reals:
    """Returns Tr rho_A**2 for each row of `states`, where A is the first `n_a` qubits.

    Raises:
        ValueError: If the states do not have that many qubits.
    """
    states = np.asarray(states)
    if states.ndim != 2 or states.shape[1].bit_count() != 1:
        raise ValueError(f"States must have shape (N, 2**n), got {states.shape}.")
    n_qubits = states.shape[1].bit_length() - 1
    n_a = _checked_cut(n_a, n_qubits)
    is_complex = np.iscomplexobj(states)
    states = np.ascontiguousarray(states, np.complex128 if is_complex else np.float64)
    if n_qubits <= _FEW_QUBITS or not len(states):
        return halves.purity(states.reshape(-1, 1 << n_a, states.shape[1] >> n_a))[0]
    no_gates = segments.compile_segments([], n_qubits, is_complex=is_complex)
    return _InBlocks(no_gates, states.view(np.float64), n_qubits - n_a, is_complex).purities()


class MeanPurity:
    """The mean of Tr rho_A**2 over fixed states after a program, as a function of its symbols.

    Args:
        program: The circuit.
        states: Shape (N, 2**n), with N at least 1.
        n_a: A is this many qubits, from the first.

    Raises:
        ValueError: If the states or the cut do not fit the program.
    """

    def __init__(self, program: Program, states: Amplitudes, n_a: int) -> None:
        n_b = program.n_qubits - _checked_cut(n_a, program.n_qubits)
        self._program = program.without_global_phase()
        states = self._program.check_states(states)
        self._count = len(states)
        if not self._count:
            raise ValueError("A mean purity needs at least one state, got none.")
        is_complex, floats = np.iscomplexobj(states), states.view(np.float64)
        compiled = self._program.segments(is_complex=is_complex)
        self._algorithm: _InBlocks | _InTiles | _InSpan
        if program.n_qubits + is_complex > segments.TILE_BITS:
            # The inputs, and on each thread an output, a cotangent and up to twice that for rho.
            in_use = 4 * min(self._count, threads.count())
            limits.check_states(self._count + in_use, program.n_qubits, states.itemsize)
            self._algorithm = _InBlocks(compiled, floats, n_b, is_complex)
            return
        (segment,) = compiled
        most = _largest_useful_basis(segment, floats)
        found = find_span(floats, most) if most >= _LEAST_BASIS else None
        if found is None:
            self._algorithm = _InTiles(segment, floats, n_b, is_complex)
        else:
            self._algorithm = _InSpan(segment, *found, n_b, is_complex)

    def value(self, values: Reals) -> float:
        """The mean purity at these values of the symbols."""
        sums = self._algorithm.sums(self._program.shared_angles(values), with_gradient=False)
        return float(sums[-1] / self._count)

    def value_and_gradient(self, values: Reals) -> tuple[float, Reals]:
        """The mean purity, and its gradient in the order of the program's names."""
        sums = self._algorithm.sums(self._program.shared_angles(values), with_gradient=True)
        # The cotangent of Tr (M M^dagger)**2 is 4 M M^dagger M, and the sums leave out the 4.
        gradient = self._program.pullback(values, sums[:-1]) * (4 / self._count)
        return float(sums[-1] / self._count), gradient


class _InTiles:
    """Each tile goes through the circuit, its reduced states and the adjoint, in the cache."""

    def __init__(self, segment: Segment, states: Reals, n_b: int, is_complex: bool) -> None:
        self._code, self._tiles = segment.code, _as_tiles(states, LANES)
        self._cut = _tile_cut(segment.exit, n_b, is_complex)
        self._n_chunks = kernels.count_chunks(segment, len(self._tiles))

    def sums(self, angles: Reals, *, with_gradient: bool) -> Reals:
        chunks = np.zeros((self._n_chunks, len(angles) + 1))
        work = self._tiles.size * (len(self._code.passes) + 1) * (3 if with_gradient else 1)
        arguments = (self._code, self._cut, self._tiles, angles, chunks, with_gradient)
        threads.share_kernel(tile_purity, *arguments, n_tasks=len(chunks), work=work)
        sums: Reals = chunks.sum(axis=0)
        return sums


class _InSpan:
    """Only a basis goes through the circuit and back. The states are sums of its images."""

    def __init__(
        self, segment: Segment, weights: Reals, basis: Reals, n_b: int, is_complex: bool
    ) -> None:
        # A product takes its right factor in whole vectors, so the weights are kept both ways.
        padding = 0, -len(basis) % LANES
        self._segments, self._basis = [segment], np.pad(basis, (padding, (0, 0))).copy()
        self._cut = _tile_cut(segment.entry, n_b, is_complex)
        self._n_chunks = min(math.ceil(len(weights) / _STATES_PER_CHUNK), _MOST_BASIS_CHUNKS)
        by_vector = _as_tiles(np.pad(weights, ((0, 0), padding)), STATES_PER_GROUP)
        by_state = aligned_array(len(by_vector), STATES_PER_GROUP, len(self._basis))
        by_state[:] = by_vector.swapaxes(1, 2)
        self._weights = by_rows(by_vector), by_rows(by_state)
        self._work = weights.size * basis.shape[1] // 4

    def sums(self, angles: Reals, *, with_gradient: bool) -> Reals:
        images, vectors, amplitudes = by_rows(np.empty_like(self._basis))
        kernels.run(self._segments, self._basis, images, angles[None])
        totals, chunks = np.zeros(self._n_chunks), aligned_array(self._n_chunks, *images.T.shape)
        operands = (images, amplitudes, vectors), *self._weights, by_rows(chunks)
        arguments = self._cut, *operands, totals, with_gradient
        work = self._work * (1 + with_gradient)
        threads.share_kernel(span_purity, *arguments, n_tasks=len(totals), work=work)
        gradient = np.zeros(len(angles))
        if with_gradient:
            cotangents = chunks.sum(axis=0).T.copy()
            gradient = kernels.run_adjoint(self._segments, images, cotangents, angles)
        return np.append(gradient, totals.sum())


class _InBlocks:
    """A few large states at a time go through the segments, two matrix products and back."""

    def __init__(self, compiled: list[Segment], states: Reals, n_b: int, is_complex: bool) -> None:
        size = max(1, _GROUP_FLOATS // states.shape[1])
        self._groups = np.split(states, range(size, len(states), size))
        self._work = _PASSES_PER_PURITY * states.size
        qubits = [1 << i for i in range(is_complex, states.shape[1].bit_length() - 1)]

        # A segment moves whole vectors if it leaves alone the qubits that vary within them.
        def uses(qubit: int) -> int:
            return sum(qubit in segment.entry.offsets for segment in compiled)

        self._layout = BlockLayout([qubits[:n_b], qubits[n_b:]], is_complex, cost=uses)
        self._segments = segments.relocated(compiled, self._layout.strides)

    def sums(self, angles: Reals, *, with_gradient: bool) -> Reals:
        of_group = functools.partial(self._sum_group, angles, with_gradient)
        sums: Reals = np.sum(threads.share_map(of_group, self._groups, self._work), axis=0)
        return sums

    def purities(self) -> Reals:
        """Each state's, after a circuit that has no angles."""

        def of_group(states: Reals) -> Reals:
            return self._layout.reduce(self._run(states, np.zeros(0)))[0]

        return np.concatenate(threads.share_map(of_group, self._groups, self._work))

    def _run(self, states: Reals, angles: Reals) -> Reals:
        outputs = aligned_array(*states.shape)
        kernels.run(self._segments, as_floats(states), outputs, angles[None])
        return outputs

    def _sum_group(self, angles: Reals, with_gradient: bool, states: Reals) -> Reals:
        outputs = self._run(states, angles)
        each, rho = self._layout.reduce(outputs)
        gradient = np.zeros(len(angles))
        if with_gradient:
            cotangents = self._layout.cotangents(outputs, rho)
            gradient = kernels.run_adjoint(self._segments, outputs, cotangents, angles)
        return np.append(gradient, each.sum())


def _checked_cut(n_a: int, n_qubits: int) -> int:
    n_a = checks.whole_number("n_a", n_a, least=0)
    if n_a > n_qubits:
        raise ValueError(f"n_a must be a whole number from 0 to {n_qubits}, got {n_a}.")
    return n_a


def _largest_useful_basis(segment: Segment, states: Reals) -> int:
    """The most vectors at which a basis saves a quarter of the multiply-adds, to repay its search.

    Each vector goes through the circuit, and takes part in two products with every state.
    """
    (count, size), circuit = states.shape, segment.code.cost
    allowed = 0.75 * count * circuit - _COST_OF_CALLS / size
    return int(allowed / (circuit + 2 * count))


def _as_tiles(rows: Reals, n_lanes: int) -> Reals:
    """A matrix for each `n_lanes` rows, which are its columns. Unused ones are zero."""
    tiles = aligned_array(math.ceil(len(rows) / n_lanes), rows.shape[1], n_lanes)
    whole, rest = divmod(len(rows), n_lanes)
    tiles[:whole] = rows[: whole * n_lanes].reshape(whole, n_lanes, rows.shape[1]).swapaxes(1, 2)
    tiles[whole:] = 0
    tiles[whole:, :, :rest] = rows[whole * n_lanes :].T
    return tiles


def _tile_cut(layout: Layout, n_b: int, is_complex: bool) -> TileCut:
    """The halves' purities are equal, so the rows are those of the smaller."""
    grid = layout.addresses.reshape(-1, 1 << n_b, 1 + is_complex)
    if len(grid) > 1 << n_b:
        grid = grid.swapaxes(0, 1)
    rows, columns = grid[:, 0].flatten(), grid[0, :, 0] ^ grid[0, 0, 0]
    rho_columns = LANES * np.arange(len(rows))
    return TileCut(rows, columns, rho_columns * len(rows), rho_columns, is_complex)
