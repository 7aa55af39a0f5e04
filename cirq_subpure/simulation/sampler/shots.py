"""Kernels that turn uniform random numbers into shots. An outcome is a big-endian integer."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cirq_subpure.arrays import Amplitudes, Integers, Reals
from cirq_subpure.simulation import threads
from cirq_subpure.simulation.numba_internals import reordering_kernel, routine
from cirq_subpure.simulation.statevector import lanes
from cirq_subpure.simulation.statevector.lanes import LANES, exchanged, load, multiply

_SHOTS_A_TASK = 256
# The lanes of a vector that hold real parts, and then those that hold imaginary ones.
_PARTS = np.tile(np.eye(2), LANES // 2).ravel()


@reordering_kernel
def _draw_one_row(weights: Reals, uniforms: Reals, out: Integers) -> None:
    """Inverts the cumulative weights, starting each search from a table so that it is O(1)."""
    cumulative, whole, last = np.empty(len(weights)), 0.0, 0
    for i in range(len(weights)):
        # Rounding can leave an impossible outcome a little below zero.
        if weights[i] > 0:
            whole, last = whole + weights[i], i
        cumulative[i] = whole
    cumulative[last] = np.inf

    n_starts = min(4 * len(weights), len(uniforms))
    starts, i = np.empty(n_starts + 1, np.int64), 0
    for slot in range(n_starts + 1):
        while cumulative[i] <= slot * (whole / n_starts):
            i += 1
        starts[slot] = i
    for shot in range(len(uniforms)):
        i, level = starts[int(uniforms[shot] * n_starts)], uniforms[shot] * whole
        while cumulative[i] <= level:
            i += 1
        out[shot] = i


@reordering_kernel
def _draw_rows(weights: Reals, where: Integers, uniforms: Reals, out: Integers) -> None:
    for point in range(len(where)):
        _draw_one_row(weights[where[point]], uniforms[point], out[point])


def check_probabilities(rows: Reals) -> None:
    """Refuses rows that do not sum to 1, from which any shots would be meaningless."""
    totals = rows.sum(axis=1)
    # Loose enough for many gates given in single precision.
    sound = abs(totals - 1) < 1e-3
    if not sound.all():
        raise ValueError(
            f"The circuit's probabilities sum to {totals[~sound][0]:.6g}. Every gate needs finite "
            "angles, and must be a unitary or a trace-preserving channel."
        )


def draw(weights: Reals, where: Integers, repetitions: int, rng: np.random.Generator) -> Integers:
    """Independent outcomes, (points, repetitions); point i follows the row `weights[where[i]]`."""
    check_probabilities(weights)
    out = np.empty((len(where), repetitions), np.int64)
    _draw_rows(np.ascontiguousarray(weights), where, rng.random(out.shape), out)
    return out


@reordering_kernel
def _draw_phase_bits(
    counter: Integers,
    first: Reals,
    second: Reals,
    parts: int,
    size: int,
    i: Integers,
    j: Integers,
    uniforms: Reals,
    out: Integers,
) -> None:
    """Reads in the X basis the product of a run of `first` and one of `second`, flipped by i XOR j.

    An amplitude is `parts` numbers: 1 if real, and 2 if complex. The runs have `size` amplitudes,
    and are those in which amplitudes `i` and `j` lie.
    """
    work = lanes.aligned_zeros(size * parts + LANES)
    upper = work[size * parts // 2 :]
    for task in lanes.claimed(counter, (len(out) + _SHOTS_A_TASK - 1) // _SHOTS_A_TASK):
        for shot in range(task * _SHOTS_A_TASK, min((task + 1) * _SHOTS_A_TASK, len(out))):
            a, b = parts * (i[shot] & -size), parts * (j[shot] ^ (i[shot] & (size - 1)))
            for k in range(0, size * parts, LANES):
                x = exchanged(load(first, (a ^ k) & -LANES), a)
                y = exchanged(load(second, (b ^ k) & -LANES), b)
                lanes.store(work, k, multiply(x, y) if parts == 1 else _complex_product(x, y))
            weight, overlap, half = 0.0, 0.0, size // 2
            for k in range(half * parts):
                weight += work[k] * work[k] + upper[k] * upper[k]
                overlap += work[k] * upper[k]
            # Each H and measurement leaves the sum or the difference of the vector's halves.
            level, bits = uniforms[shot] * weight, 0
            while half:
                weight_of_zero = weight + 2 * overlap
                bit = int(2 * level >= weight_of_zero)
                sign = 1.0 - 2 * bit
                level = 2 * level - bit * weight_of_zero
                weight += 2 * sign * overlap
                bits, half = 2 * bits + bit, half // 2
                overlap = _halve(work, half * parts, sign)
            out[shot] = bits


@routine
def _complex_product(x: Any, y: Any) -> Any:
    """That of two vectors which each hold four complex numbers."""
    alike, unlike = multiply(x, y), multiply(x, exchanged(y, 1))
    real = multiply(load(_PARTS, 0), lanes.subtract(alike, exchanged(alike, 1)))
    return lanes.fma(load(_PARTS, LANES), lanes.add(unlike, exchanged(unlike, 1)), real)


@reordering_kernel
def _halve(work: Reals, quarter: int, sign: float) -> float:
    """Adds the second half to the first, with a sign. Returns the overlap of the sum's halves."""
    second, third, fourth, overlap = work[quarter:], work[2 * quarter :], work[3 * quarter :], 0.0
    for k in range(quarter):
        work[k] = low = work[k] + sign * third[k]
        second[k] = high = second[k] + sign * fourth[k]
        overlap += low * high
    return overlap


def draw_bell(
    first: tuple[Amplitudes, Integers],
    second: tuple[Amplitudes, Integers],
    n_pairs: int,
    repetitions: int,
    rng: np.random.Generator,
) -> Integers:
    """Outcomes of CNOT and H on the last `n_pairs` qubits of two states, with every qubit measured.

    The targets read i XOR j, for independent readings i and j of the two states, and the unpaired
    qubits read as they do in i and j. That leaves the controls in a pure state of `n_pairs` qubits,
    so a shot costs 2**n_pairs and the 4**n_pairs probabilities are never formed.

    Args:
        first: The distinct states that hold the controls, and which one each point has.
        second: The same for the targets.
        n_pairs: How many qubits of each state are paired.
        repetitions: Shots for each point.
        rng: The source of randomness.

    Returns:
        Shape (points, repetitions): the bits of the first state, then those of the second.
    """
    (a, a_of), (b, b_of) = first, second
    i, j = (draw(abs(states) ** 2, where, repetitions, rng) for states, where in (first, second))
    phases, size, dtype = np.empty_like(i), 2**n_pairs, np.result_type(a, b)
    floats = (np.ascontiguousarray(each, dtype).ravel().view(np.float64) for each in (a, b))
    # The kernel reads whole vectors.
    states = (np.pad(each, (0, LANES)) if len(each) % LANES else each for each in floats)
    places = (i + a_of[:, None] * a.shape[1]).ravel(), (j + b_of[:, None] * b.shape[1]).ravel()
    arguments = *states, dtype.itemsize // 8, size, *places, rng.random(i.size), phases.ravel()
    n_tasks = i.size // _SHOTS_A_TASK
    threads.share_kernel(_draw_phase_bits, *arguments, n_tasks=n_tasks, work=i.size * size)
    paired = i & (size - 1)
    outcomes: Integers = (i - paired + phases) * b.shape[1] + (j ^ paired)
    return outcomes


@reordering_kernel
def write_bits(
    outcomes: Integers, shifts: Integers, columns: Integers, bits: NDArray[np.int8]
) -> None:
    """Copies bit `shifts[k]` of each outcome to column `columns[k]` of `bits`, (shots, columns)."""
    for start in range(0, len(outcomes), 1024):
        block, out = outcomes[start : start + 1024], bits[start : start + 1024]
        for k in range(len(shifts)):
            shift, column = shifts[k], np.uint64(columns[k])
            for shot in range(len(block)):
                out[shot, column] = block[shot] >> shift & 1
