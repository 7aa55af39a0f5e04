"""Halves that are wide enough to be cut down to their rank, against plain Cirq."""

import cirq
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cirq_subpure.backends.encoded import thinned
from cirq_subpure.backends.exact import Exact
from cirq_subpure.backends.states import States
from cirq_subpure.circuits.cut import Cut
from cirq_subpure.circuits.readout import Readout
from cirq_subpure.circuits.stage_2 import Fold, Trash


def of_rank(rank, n_rows, n_columns, rng, is_complex):
    def drawn(*shape):
        return rng.normal(size=shape) + (1j * rng.normal(size=shape) if is_complex else 0)

    matrix = drawn(n_rows, rank) * np.geomspace(1, 1e-4, rank) @ drawn(rank, n_columns)
    return matrix / np.linalg.norm(matrix)


@pytest.mark.slow
@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.lists(st.integers(1, 40), min_size=1, max_size=3), st.integers(1, 40), st.booleans())
def test_thinning_keeps_each_reduced_state_in_as_many_columns_as_the_rank(ranks, rows, is_complex):
    rng = np.random.default_rng(0)
    factors = np.array([of_rank(rank, rows, 40, rng, is_complex) for rank in ranks])
    thin = thinned(factors)
    assert thin.shape[2] <= min(max(ranks), rows)
    before, after = (each @ each.conj().swapaxes(1, 2) for each in (factors, thin))
    assert after == pytest.approx(before, abs=1e-14)


@pytest.mark.parametrize("is_complex", [False, True])
def test_distributions_and_gradients_of_batches_in_any_order(is_complex):
    rng = np.random.default_rng(1)
    X = np.array([of_rank(rank, 32, 32, rng, is_complex).ravel() for rank in (1, 3, 2)])
    readout = Readout("split", Fold(Cut.of(10)), 1, complex_gates=is_complex)
    probe = Exact().readout_probe(States.of(X), cirq.Circuit(), readout)
    angles, nudge = rng.normal(size=(2, len(readout.names)))
    circuit = cirq.resolve_parameters(
        readout.circuit, dict(zip(readout.names, angles, strict=True))
    )
    outputs = np.array([circuit.final_state_vector(initial_state=row) for row in X])
    joint = np.abs(outputs.reshape(3, 32, 32)) ** 2
    expected = np.hstack([joint.sum(axis=2), joint.sum(axis=1)]) / 2

    for rows in ([2, 0], [1], [0, 2], [2, 0]):
        batch, weights = np.array(rows), rng.normal(size=(len(rows), 64))
        points = np.array([angles, angles + 1e-6 * nudge, angles - 1e-6 * nudge])
        measured, above, below = probe.distributions(points, batch, None)
        assert measured == pytest.approx(expected[batch], abs=1e-13)
        slope = np.sum(weights * (above - below)) / 2e-6
        assert probe.pullback(angles, weights, batch, None) @ nudge == pytest.approx(
            slope, abs=1e-7
        )


def test_a_sample_that_is_never_kept_reads_every_outcome_alike_where_few_qubits_are_read():
    kept, lost = np.random.default_rng(0).normal(size=(2, 32))
    X = States.of([np.kron([1, 0], kept), np.kron([0, 1], lost)])
    readout = Readout("joint", Trash(6, (0,)), 0, width=1)
    with pytest.warns(RuntimeWarning, match="1 sample"):
        probe = Exact().readout_probe(X, cirq.Circuit(), readout)
    expected = [(kept**2).reshape(8, 4).sum(axis=0) / (kept @ kept), [0.25] * 4]
    np.testing.assert_allclose(probe.distributions(np.zeros((1, 0)), None, None)[0], expected)
