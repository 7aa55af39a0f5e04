"""The purity of the first qubits of a batch of states, and its gradient through a program."""

import numpy as np

from cirq_subpure.arrays import Amplitudes, Reals
from cirq_subpure.simulation.program import Program


def purities(states: Amplitudes, n_a: int) -> Reals:
    m = states.reshape(len(states), 2**n_a, -1)
    return (np.abs(m @ m.conj().transpose(0, 2, 1)) ** 2).sum(axis=(1, 2))


class MeanPurity:
    def __init__(self, program: Program, states: Amplitudes, n_a: int) -> None:
        self._program, self._states, self._n_a = program, states, n_a

    def value(self, values: Reals) -> float:
        return float(purities(self._program.apply(self._states, values), self._n_a).mean())

    def value_and_gradient(self, values: Reals) -> tuple[float, Reals]:
        def loss(states):
            m = states.reshape(len(states), 2**self._n_a, -1)
            rho = m @ m.conj().transpose(0, 2, 1)
            return np.vdot(rho, rho).real / len(m), (4 / len(m) * rho @ m).reshape(states.shape)

        return self._program.value_and_gradient(self._states, values, loss)
