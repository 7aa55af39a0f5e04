"""The autoencoder's exact loss and gradient, against Cirq's unitary."""

import cirq
import numpy as np
import pytest

import cirq_subpure as sp
from cirq_subpure.backends.states import States
from cirq_subpure.circuits.stage_2 import Trash
from tests.reference import as_matrix_product, finite_differences, random_states


# With 20 samples the kept basis is run in place of the rows, unless the batch is a small one.
@pytest.mark.parametrize(("n_samples", "batch"), [(3, None), (20, None), (20, [7, 2])])
@pytest.mark.parametrize("is_complex", [False, True])
@pytest.mark.parametrize("complex_gates", [False, True])
def test_the_chance_that_the_trash_reads_zero(n_samples, batch, is_complex, complex_gates):
    X, line = random_states(n_samples, 3, is_complex=is_complex), cirq.LineQubit.range(3)
    ansatz = sp.wall_ansatz(3, 1, complex_gates=complex_gates)
    angles, direction = np.random.default_rng(0).normal(size=(2, len(ansatz.names)))

    def chance(step):
        unitary = ansatz.resolve(angles + step * direction).unitary(line)
        encoded = (X if batch is None else X[batch]) @ unitary.T
        return (abs(encoded[:, [0b000, 0b010]]) ** 2).sum() / len(encoded)

    probe = sp.Exact().trash_probe(States.of(X), ansatz, Trash(3, (0, 2)))
    value, gradient = probe.value_and_gradient(angles, batch, None)
    assert [value, *probe.values(angles[None], batch, None)] == pytest.approx([chance(0)] * 2)
    assert gradient @ direction == pytest.approx(finite_differences(chance, np.zeros(1))[0])


def test_matrix_product_states_with_no_trash_are_always_kept():
    states = States.of([as_matrix_product(random_states(1, 2)[0])])
    probe = sp.Exact().trash_probe(states, sp.wall_ansatz(2, 1), Trash(2, ()))
    value, gradient = probe.value_and_gradient(np.ones(6), None, None)
    assert [value, *gradient] == pytest.approx([1, 0, 0, 0, 0, 0, 0])
