"""Plain Cirq and NumPy, written apart from the package, for the tests to compare it with."""

import cirq
import numpy as np
import quimb.tensor as qtn


def random_states(n_samples, n_qubits, seed=0, *, is_complex=False):
    rng = np.random.default_rng(seed)
    states = rng.normal(size=(n_samples, 2**n_qubits))
    if is_complex:
        states = states + 1j * rng.normal(size=states.shape)
    return states / np.linalg.norm(states, axis=1, keepdims=True)


def final_state(circuit, n_qubits, initial=0, resolver=None):
    simulator = cirq.Simulator(dtype=np.complex128)
    if not isinstance(initial, int):
        initial = initial.astype(complex)
    circuit = cirq.Circuit(op for op in cirq.flatten_to_ops(circuit) if not cirq.is_measurement(op))
    qubits = cirq.LineQubit.range(n_qubits)
    return simulator.simulate(circuit, resolver, qubits, initial).final_state_vector


def amplitudes_in_order(state, qubits):
    """The state with its line qubits put in the order given."""
    return state.reshape([2] * len(qubits)).transpose([q.x for q in qubits]).ravel()


def reduced(state, qubits):
    return cirq.density_matrix_from_state_vector(state, list(qubits))


def purity(state, qubits):
    rho = reduced(state, qubits)
    return np.trace(rho @ rho).real


def overlap(first, second):
    return (
        abs(np.vdot(first, second)) ** 2 / np.vdot(first, first).real / np.vdot(second, second).real
    )


def finite_differences(function, point, step=1e-6):
    moves = step * np.eye(len(point))
    return np.array([(function(point + m) - function(point - m)) / (2 * step) for m in moves])


class Spy(cirq.Sampler):
    """Counts the shots that pass through it, and can spoil the reply to one call."""

    def __init__(self, sampler, spoil=None, on_call=0):
        self.sampler, self.spoil, self.on_call = sampler, spoil, on_call
        self.shots, self.calls = 0, 0

    def run_sweep(self, program, params, repetitions=1):
        results = list(self.sampler.run_sweep(program, params, repetitions))
        self.shots += len(results) * repetitions
        self.calls += 1
        return self.spoil(results) if self.spoil and self.calls == self.on_call else results


def as_matrix_product(vector):
    """quimb's own decomposition of a state vector, with nothing but rounding error left out."""
    return qtn.MatrixProductState.from_dense(np.asarray(vector), cutoff=1e-28, cutoff_mode="rsum2")


def as_vectors(matrix_products):
    return np.array([np.asarray(state.to_dense()).ravel() for state in matrix_products])
