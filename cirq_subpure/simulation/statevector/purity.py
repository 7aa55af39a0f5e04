"""The purity of the first qubits of a batch of states, and its gradient through a program."""

import functools

import numpy as np

from cirq_subpure import checks, limits
from cirq_subpure.arrays import Amplitudes, Reals
from cirq_subpure.simulation import threads
from cirq_subpure.simulation.statevector import kernels
from cirq_subpure.simulation.statevector.bytecode import span
from cirq_subpure.simulation.statevector.lanes import LANES, aligned_zeros
from cirq_subpure.simulation.statevector.products import Axis, Matrices, multiply
from cirq_subpure.simulation.statevector.program import Program, as_floats, count_chunks
from cirq_subpure.simulation.statevector.segments import TILE_BITS, Segment

# States are taken in groups of this many amplitudes, which stay in the cache.
_GROUP_AMPLITUDES = 1 << 16
# Roughly the least work in a purity, for deciding whether threads will pay.
_PASSES_PER_PURITY = 32


def purities(states: Amplitudes, n_a: int) -> Reals:
    """Returns Tr rho_A**2 for each row of `states`, where A is the first `n_a` qubits.

    Raises:
        ValueError: If the states do not have that many qubits.
    """
    states = np.asarray(states)
    if states.ndim != 2 or states.shape[1].bit_count() != 1:
        raise ValueError(f"States must have shape (N, 2**n), got {states.shape}.")
    n_a = _checked_cut(n_a, states.shape[1].bit_length() - 1)
    dtype = np.complex128 if np.iscomplexobj(states) else np.float64

    def of_group(group: Amplitudes) -> Reals:
        matrices = _as_matrices(np.ascontiguousarray(group, dtype=dtype), n_a)
        _, each = _reduced(matrices)
        return each

    parts = threads.share_map(of_group, _groups(states), _PASSES_PER_PURITY * states.size)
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
        self._n_a = _checked_cut(n_a, program.n_qubits)
        self._program = program.without_global_phase()
        states = self._program.check_states(states)
        self._count = len(states)
        if not self._count:
            raise ValueError("A mean purity needs at least one state, got none.")
        is_complex = states.dtype == np.complex128
        self._segment, *_ = self._program.segments(is_complex=is_complex)
        self._fits_a_tile = program.n_qubits + is_complex <= TILE_BITS
        if self._fits_a_tile:
            self._tiles = _as_tiles(states.view(np.float64))
            self._cut = _tile_cut(self._segment, program.n_qubits - self._n_a, is_complex)
        else:
            # The inputs, and on each thread an output, a cotangent and up to twice that for rho.
            in_use = 4 * min(self._count, threads.count())
            limits.check_states(self._count + in_use, program.n_qubits, states.itemsize)
            self._states = states

    def value(self, values: Reals) -> float:
        """The mean purity at these values of the symbols."""
        return float(self._sums(values, with_gradient=False)[-1] / self._count)

    def value_and_gradient(self, values: Reals) -> tuple[float, Reals]:
        """The mean purity, and its gradient in the order of the program's names."""
        sums = self._sums(values, with_gradient=True)
        # The cotangent of Tr (M M^dagger)**2 is 4 M M^dagger M, and the sums leave out the 4.
        gradient = self._program.pullback(values, sums[:-1]) * (4 / self._count)
        return float(sums[-1] / self._count), gradient

    def _sums(self, values: Reals, *, with_gradient: bool) -> Reals:
        """Over all states: a quarter of the gradient over the angles, and then the purity."""
        angles = self._program.shared_angles(values)
        if self._fits_a_tile:
            code, tiles = self._segment.code, self._tiles
            chunks = np.zeros((count_chunks(self._segment, len(tiles)), len(angles) + 1))
            work = tiles.size * (len(code.passes) + 1) * (3 if with_gradient else 1)
            arguments = (code, self._cut, tiles, angles, chunks, with_gradient)
            threads.share_kernel(kernels.tile_purity, *arguments, n_tasks=len(chunks), work=work)
        else:
            of_group = functools.partial(self._sum_group, values, angles, with_gradient)
            work = _PASSES_PER_PURITY * self._states.size
            chunks = np.array(threads.share_map(of_group, _groups(self._states), work))
        sums: Reals = chunks.sum(axis=0)
        return sums

    def _sum_group(
        self, values: Reals, angles: Reals, with_gradient: bool, states: Amplitudes
    ) -> Reals:
        outputs = self._program.apply(states, values)
        matrices = _as_matrices(outputs, self._n_a)
        rho, each = _reduced(matrices)
        gradient = np.zeros(len(angles))
        if with_gradient:
            cotangents = np.empty_like(outputs)
            multiply(_as_matrices(cotangents, self._n_a), rho, matrices.transposed)
            gradient = self._program.backpropagate(outputs, cotangents, angles)
        return np.append(gradient, each.sum())


def _checked_cut(n_a: int, n_qubits: int) -> int:
    n_a = checks.whole_number("n_a", n_a, least=0)
    if n_a > n_qubits:
        raise ValueError(f"n_a must be a whole number from 0 to {n_qubits}, got {n_a}.")
    return n_a


def _as_tiles(states: Reals) -> Reals:
    """A row for each eight states, interleaved. Unused lanes are zero and add nothing."""
    whole, rest = divmod(len(states), LANES)
    width = states.shape[1]
    tiles: Reals = aligned_zeros((whole + (rest > 0)) * width * LANES)
    tiles = tiles.reshape(-1, width, LANES)
    tiles[:whole] = states[: whole * LANES].reshape(whole, LANES, width).swapaxes(1, 2)
    tiles[whole:, :, :rest] = states[whole * LANES :].T
    return tiles.reshape(len(tiles), -1)


def _tile_cut(segment: Segment, n_b: int, is_complex: bool) -> kernels.TileCut:
    """The halves' purities are equal, so the rows are those of the smaller."""
    origin, *flips = segment.layout.exit.tolist()
    imaginary, qubits = flips[:is_complex], flips[is_complex:]
    b, a = qubits[:n_b], qubits[n_b:]
    smaller, larger = sorted([a, b], key=len)
    rows, columns = span(imaginary + smaller) ^ origin, span(larger)
    rho_columns = LANES * np.arange(len(rows), dtype=np.int64)
    return rows, columns, rho_columns * len(rows), rho_columns, is_complex


def _groups(states: Amplitudes) -> list[Amplitudes]:
    size = max(1, _GROUP_AMPLITUDES // states.shape[1])
    return [states[start : start + size] for start in range(0, len(states), size)]


def _as_matrices(states: Amplitudes, n_a: int) -> Matrices:
    """Each state as a real matrix. Its rows are the smaller half, real parts above imaginary."""
    parts = 2 if states.dtype == np.complex128 else 1
    n_b = states.shape[1].bit_length() - 1 - n_a
    smaller, larger = sorted([Axis(n_a, parts << n_b), Axis(n_b, parts)])
    return Matrices(as_floats(states), smaller._replace(parts=parts), larger)


def _reduced(matrices: Matrices) -> tuple[Matrices, Reals]:
    """M M^dagger in the real form [[Re, -Im], [Im, Re]], and the purities."""
    count = len(matrices.array)
    bits, _, parts = matrices.rows
    size = parts << bits
    rho = np.empty((count, size * size))
    reduced = Matrices(rho, Axis(bits + parts - 1, size), Axis(bits + parts - 1, 1))
    multiply(reduced, matrices, matrices)
    if parts == 2:
        quarters = rho.reshape(count, 2, size // 2, 2, size // 2).transpose(1, 3, 0, 2, 4)
        (real, minus_imaginary), (imaginary, also_real) = quarters
        real += also_real
        imaginary -= minus_imaginary
        also_real[:], minus_imaginary[:] = real, -imaginary
    return reduced, np.einsum("ij,ij->i", rho, rho) / parts
