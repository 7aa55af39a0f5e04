"""The outcome probabilities of two Pauli vectors under a two-qubit measurement on each pair.

The probability of o is the sum over Pauli strings p and q of a[p] b[q] times the product over pairs
of effect[o_k, p_k, q_k], which is 16**pairs terms. But a pair that may read anything keeps only
p_k = q_k = I. So each pair is asked for anything in place of outcome 0, which is 13 terms in place
of 16, and the chance of 0 is what the other outcomes leave over.

The strings q are visited in order. Each q_k sums p_k out of `a`, and turns each of its rows into
one for each outcome. What is left of the last two pairs is a small product of matrices.
"""

import numpy as np

from cirq_subpure.arrays import Integers, Reals
from cirq_subpure.simulation import threads
from cirq_subpure.simulation.numba_internals import kernel, routine
from cirq_subpure.simulation.statevector.lanes import (
    LANES,
    aligned_array,
    aligned_empty,
    broadcast,
    claimed,
    fma,
    load,
    multiply,
    store,
)
from cirq_subpure.simulation.statevector.products import multiply_small

# The strings, and the outcomes, of the last two pairs.
_RUN = 16
# A lone pair gets a second, which always reads 0.
_IDLE_STATE, _IDLE_EFFECT = np.eye(1, 4), np.eye(1, 64).reshape(1, 4, 4, 4)


def working_numbers(n_pairs: int, first_rows: int, second_rows: int) -> int:
    """About how many numbers two threads hold, for states of so many Pauli vectors."""
    per_string = 2 * (n_pairs * first_rows + _RUN * second_rows) + 4 * first_rows * second_rows
    return per_string << 2 * max(n_pairs, 2)


def contract(
    first: tuple[Reals, Integers], second: tuple[Reals, Integers], effects: list[Reals]
) -> Reals:
    """The probabilities at each point, as (points, rows of first × rows of second × 4**pairs).

    Args:
        first: Distinct Pauli vectors as (distinct, rows, 4**pairs), and which each point has.
        second: The same for the other side.
        effects: Each pair's measurement as (points or 1, o, p, q). It must preserve the trace.
    """
    (a, a_of), (b, b_of) = first, second
    if len(effects) == 1:
        a, b = (np.kron(side, _IDLE_STATE).astype(np.float64) for side in (a, b))
        return contract((a, a_of), (b, b_of), [*effects, _IDLE_EFFECT])[:, ::4]
    each = np.stack(np.broadcast_arrays(*effects), axis=1)
    last_two = np.einsum("nopq,nOPQ->nqQpPoO", each[:, -2], each[:, -1]).reshape(-1, _RUN, _RUN**2)
    out = aligned_array(len(a_of), a.shape[1] * b[0].size)
    arguments = map(np.ascontiguousarray, (a, a_of, b, b_of, each, last_two))
    work = out.size * 3 ** len(effects) // 4
    threads.share_kernel(_contract_points, *arguments, out, n_tasks=len(out), work=work)
    for pair in range(2, len(effects)):
        outcomes = out.reshape(-1, 4, 4**pair)
        outcomes[:, 0] -= outcomes[:, 1:].sum(axis=1)
    return out


@kernel
def _contract_points(
    counter: Integers,
    a: Reals,
    a_of: Integers,
    b: Reals,
    b_of: Integers,
    effects: Reals,
    last_two: Reals,
    out: Reals,
) -> None:
    (_, n_a, n_strings), n_b, last = a.shape, b.shape[1], effects.shape[1] - 2
    # After each number of pairs: the rows, where their outcomes are in `out`, and their count.
    rows = aligned_empty((last + 1) * a[0].size).reshape(last + 1, -1)
    places = np.zeros((last + 1, a[0].size // _RUN), np.int64)
    counts = np.full(last + 1, n_a)
    for row in range(n_a):
        places[0, row] = row * b[0].size
    # The second state with the last two effects in it, by its row, the other pairs' q, p and o.
    absorbed = aligned_empty(_RUN * b[0].size)
    run, runs = np.arange(_RUN), np.arange(0, max(a[0].size, _RUN**2), _RUN)
    columns, b_columns = np.empty(n_b * _RUN, np.int64), np.empty(n_b * _RUN, np.int64)
    for column in range(n_b * _RUN):
        row, outcome = divmod(column, _RUN)
        columns[column] = row * n_strings + outcome
        b_columns[column] = row * n_strings * _RUN + outcome

    for point in claimed(counter, len(out)):
        own, table = point % len(effects), out[point]
        table.fill(0.0)
        for i, number in enumerate(a[a_of[point]].flat):
            rows[0, i] = number
        np.dot(b[b_of[point]].reshape(-1, _RUN), last_two[own], absorbed.reshape(-1, _RUN**2))
        for string in range(0, n_strings, _RUN):
            for pair in range(last):
                shift = 2 * (last + 1 - pair)
                # A pair's rows are made again only if its q, or one before it, has changed.
                if not string & ((1 << shift) - 1):
                    old = rows[pair], places[pair, : counts[pair]]
                    new = rows[pair + 1], places[pair + 1]
                    q = string >> shift & 3
                    counts[pair + 1] = _absorb(effects[own, pair], q, 1 << shift, old, new)
            left, right = (
                (rows[last], runs, run),
                (absorbed[string * _RUN :], runs[:_RUN], b_columns),
            )
            multiply_small((table, places[last, : counts[last]], columns), left, right, True, False)


@routine
def _absorb(
    effect: Reals, q: int, length: int, old: tuple[Reals, Integers], new: tuple[Reals, Integers]
) -> int:
    """Writes a new row of `length` for each old row and each outcome, and returns how many."""
    (rows, places), (new_rows, new_places), first = old, new, min(q, 1)
    # In this order the places rise, so the sums go through memory from start to end.
    for row in range(len(places)):
        start = row * (4 - first) - first
        for outcome in range(first, 4):
            new_places[np.uint64(start + outcome)] = places[row] + outcome * length
        for step in range(0, length, LANES):
            at = 4 * row * length + step
            i, x = load(rows, at), load(rows, at + length)
            y, z = load(rows, at + 2 * length), load(rows, at + 3 * length)
            if not first:
                store(new_rows, start * length + step, i)
            for outcome in range(1, 4):
                entry = 16 * outcome + q
                value = fma(broadcast(effect, entry + 4), x, multiply(broadcast(effect, entry), i))
                value = fma(broadcast(effect, entry + 8), y, value)
                value = fma(broadcast(effect, entry + 12), z, value)
                store(new_rows, (start + outcome) * length + step, value)
    return len(places) * (4 - first)
