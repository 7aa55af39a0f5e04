"""The purity of the first qubits of a batch of states, and its gradient through a program."""

import itertools
from typing import Any

import numpy as np

from cirq_subpure import limits
from cirq_subpure.arrays import Amplitudes, Reals
from cirq_subpure.simulation import threads
from cirq_subpure.simulation.engine import kernels
from cirq_subpure.simulation.engine.encoding import span
from cirq_subpure.simulation.engine.lanes import LANES
from cirq_subpure.simulation.engine.stages import TILE_BITS, Stage
from cirq_subpure.simulation.program import Program, count_chunks

# States go to BLAS in groups of this many amplitudes, which stay in the cache.
_GROUP_AMPLITUDES = 1 << 16
# A product of large matrices is shared between threads in blocks of this many rows.
_BLOCK_ROWS = 512


def purities(states: Amplitudes, n_a: int) -> Reals:
    """Returns Tr rho_A**2 for each row of `states`, where A is the first `n_a` qubits.

    Raises:
        ValueError: If the states do not have that many qubits.
    """
    states = np.asarray(states)
    if states.ndim != 2 or states.shape[1].bit_count() != 1:
        raise ValueError(f"States must have shape (N, 2**n), got {states.shape}.")
    _check_cut(n_a, states.shape[1].bit_length() - 1)
    dtype = np.complex128 if np.iscomplexobj(states) else np.float64

    def of_group(group: Amplitudes) -> Reals:
        return _squared_norms(_reduced(_as_matrices(group.astype(dtype, copy=False), n_a)))

    with threads.single_threaded_blas():
        parts = threads.share_map(of_group, _groups(states), states.size)
    return np.concatenate([np.zeros(0), *parts])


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
        _check_cut(n_a, program.n_qubits)
        self._program, self._n_a = program.without_global_phase(), n_a
        states = self._program.check_states(states)
        self._count = len(states)
        if not self._count:
            raise ValueError("A mean purity needs at least one state, got none.")
        is_complex = states.dtype == np.complex128
        self._stage, *_ = self._program.stages(is_complex=is_complex)
        self._fits_a_tile = program.n_qubits + is_complex <= TILE_BITS
        if self._fits_a_tile:
            self._tiles = _as_tiles(states.view(np.float64))
            self._cut = _cut(self._stage, program.n_qubits - n_a, is_complex)
        else:
            # The inputs, and for one state its output, reduced state and cotangent with a copy.
            limits.check_states(self._count + 4, program.n_qubits, states.itemsize)
            self._states = states

    def value(self, values: Reals) -> float:
        """The mean purity at these values of the symbols."""
        if self._fits_a_tile:
            return float(self._sum_tiles(values, with_gradient=False)[-1] / self._count)

        def of_group(group: Amplitudes) -> float:
            return float(purities(self._program.apply(group, values), self._n_a).sum())

        self._program.shared_angles(values)
        return sum(threads.share_map(of_group, _groups(self._states), self._work)) / self._count

    def value_and_gradient(self, values: Reals) -> tuple[float, Reals]:
        """The mean purity, and its gradient in the order of the program's names."""
        if self._fits_a_tile:
            sums = self._sum_tiles(values, with_gradient=True)
            total, gradient = float(sums[-1]), self._program.pullback(values, sums[:-1])
        else:

            def of_group(group: Amplitudes) -> tuple[float, Reals]:
                return self._program.value_and_gradient(group, values, self._loss)

            with threads.single_threaded_blas():
                parts = threads.share_map(of_group, _groups(self._states), self._work)
            total, gradient = sum(p[0] for p in parts), np.sum([p[1] for p in parts], axis=0)
        # The cotangent of Tr (M M^dagger)**2 is 4 M M^dagger M, and both paths leave out the 4.
        return total / self._count, gradient * (4 / self._count)

    @property
    def _work(self) -> int:
        return 64 * self._states.size

    def _sum_tiles(self, values: Reals, *, with_gradient: bool) -> Reals:
        code, angles = self._stage.code, self._program.shared_angles(values)
        chunks = np.zeros((count_chunks(self._stage, len(self._tiles)), len(angles) + 1))
        work = self._tiles.size * (len(code.passes) + 1) * (3 if with_gradient else 1)
        arguments = (code, self._cut, self._tiles, angles, chunks, with_gradient)
        threads.share_kernel(kernels.tile_purity, *arguments, n_tasks=len(chunks), work=work)
        sums: Reals = chunks.sum(axis=0)
        return sums

    def _loss(self, outputs: Amplitudes) -> tuple[float, Amplitudes]:
        cotangents = np.empty_like(outputs)
        matrices, products = _as_matrices(outputs, self._n_a), _as_matrices(cotangents, self._n_a)
        rho = _reduced(matrices)

        def multiply(rows: slice) -> None:
            np.matmul(rho[:, rows], matrices, out=products[:, rows])

        threads.share_map(multiply, _blocks(rho), _product_work(matrices))
        return float(_squared_norms(rho).sum()), cotangents


def _check_cut(n_a: int, n_qubits: int) -> None:
    if not isinstance(n_a, int | np.integer) or not 0 <= n_a <= n_qubits:
        raise ValueError(f"n_a must be a whole number from 0 to {n_qubits}, got {n_a!r}.")


def _as_tiles(states: Reals) -> Reals:
    """A row for each eight states, interleaved. Unused lanes are zero and add nothing."""
    (whole, rest), width = divmod(len(states), LANES), states.shape[1]
    tiles: Reals = kernels.aligned_zeros((whole + (rest > 0)) * width * LANES)
    tiles = tiles.reshape(-1, width, LANES)
    tiles[:whole] = states[: whole * LANES].reshape(whole, LANES, width).swapaxes(1, 2)
    tiles[whole:, :, :rest] = states[whole * LANES :].T
    return tiles.reshape(len(tiles), -1)


def _cut(stage: Stage, n_b: int, is_complex: bool) -> tuple[Any, ...]:
    """The `cut` of `kernels.tile_purity`. The halves' purities are equal; rows are the smaller."""
    origin, *flips = stage.layout.exit.tolist()
    part, b, a = flips[:is_complex], flips[is_complex:][:n_b], flips[is_complex:][n_b:]
    smaller, larger = sorted([a, b], key=len)
    rows, columns = span(part + smaller) ^ origin, span(larger)
    rho_columns = LANES * np.arange(len(rows), dtype=np.int64)
    return rows, columns, rho_columns * len(rows), rho_columns, is_complex


def _groups(states: Amplitudes) -> list[Amplitudes]:
    size = max(1, _GROUP_AMPLITUDES // states.shape[1])
    return [states[start : start + size] for start in range(0, len(states), size)]


def _as_matrices(states: Amplitudes, n_a: int) -> Amplitudes:
    """A view of each state as a matrix M, whose rows are the smaller half."""
    matrices = states.reshape(len(states), 1 << n_a, -1)
    return matrices if matrices.shape[1] <= matrices.shape[2] else matrices.swapaxes(1, 2)


def _blocks(matrices: Amplitudes) -> list[slice]:
    return [slice(row, row + _BLOCK_ROWS) for row in range(0, matrices.shape[1], _BLOCK_ROWS)]


def _product_work(matrices: Amplitudes) -> int:
    return int(matrices.size * matrices.shape[1] // 4)


def _reduced(matrices: Amplitudes) -> Amplitudes:
    """M M^dagger for each matrix. Blocks above the diagonal mirror those below."""
    count, size, _ = matrices.shape
    rho = np.empty((count, size, size), dtype=matrices.dtype)

    def multiply(block: tuple[slice, slice]) -> None:
        i, j = block
        np.matmul(matrices[:, i], matrices[:, j].conj().swapaxes(1, 2), out=rho[:, i, j])
        if i != j:
            rho[:, j, i] = rho[:, i, j].conj().swapaxes(1, 2)

    blocks = itertools.combinations_with_replacement(_blocks(matrices), 2)
    threads.share_map(multiply, blocks, _product_work(matrices))
    return rho


def _squared_norms(matrices: Amplitudes) -> Reals:
    floats = matrices.reshape(len(matrices), -1).view(np.float64)
    norms: Reals = np.einsum("ij,ij->i", floats, floats)
    return norms
