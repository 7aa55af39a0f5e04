"""A Cirq circuit compiled once and run on batches of state vectors."""

from collections.abc import Callable, Sequence

import cirq
import numpy as np

from cirq_subpure.arrays import Amplitudes, Reals
from cirq_subpure.circuits.expressions import Expressions
from cirq_subpure.simulation.lowering import PAULIS, Constant, Phase, Rotation, Y, lower

Loss = Callable[[Amplitudes], tuple[float, Amplitudes]]


class Program:
    """A unitary circuit, ready to run on many states."""

    def __init__(self, circuit: cirq.OP_TREE, qubits: Sequence[cirq.Qid], names: Sequence[str]):
        self.n_qubits, self.names = len(qubits), tuple(names)
        self._gates = [g for g in lower(circuit, qubits) if getattr(g, "scale", 1)]
        symbolic = [g for g in self._gates if not isinstance(g, Constant)]
        self._angles = Expressions([g.expression for g in symbolic], names)
        self.is_real = all(
            np.isrealobj(g.matrix) if isinstance(g, Constant) else getattr(g, "axis", None) == Y
            for g in self._gates
        )

    def _steps(self, values):
        angles = iter(np.moveaxis(self._angles(np.asarray(values, dtype=float)), -1, 0))
        return [(g, None if isinstance(g, Constant) else next(angles)) for g in self._gates]

    def _start(self, states):
        return np.array(states, dtype=float if self.is_real and np.isrealobj(states) else complex)

    def _turn(self, psi, gate):
        if isinstance(gate, Phase):
            return 1j * psi
        generator = -1j * PAULIS[gate.axis]
        generator = generator.real if gate.axis == Y else generator
        return self._step(psi.copy(), Constant(generator, (gate.qubit,)), None, 1)

    def _step(self, psi, gate, angle, sign):
        if angle is not None:
            angle = np.reshape(
                sign * angle * gate.scale / (1 + isinstance(gate, Rotation)), (-1, 1)
            )
            return np.cos(angle) * psi + np.sin(angle) * self._turn(psi, gate)
        tensor = psi.reshape(len(psi), *[2] * self.n_qubits)
        index = [slice(None)] * tensor.ndim
        for qubit, value in gate.controls:
            index[qubit + 1] = slice(value, value + 1)
        k = len(gate.targets)
        view = np.moveaxis(tensor[tuple(index)], [t + 1 for t in gate.targets], range(k))
        matrix = gate.matrix if sign > 0 else gate.matrix.conj().T
        view[...] = (matrix @ view.reshape(2**k, -1)).reshape(view.shape)
        return tensor.reshape(psi.shape)

    def apply(self, states: Amplitudes, values: Reals) -> Amplitudes:
        psi = self._start(states)
        for gate, angle in self._steps(values):
            psi = self._step(psi, gate, angle, 1)
        return psi

    def apply_inverse(self, states: Amplitudes, values: Reals) -> Amplitudes:
        psi = self._start(states)
        for gate, angle in reversed(self._steps(values)):
            psi = self._step(psi, gate, angle, -1)
        return psi

    def value_and_gradient(self, states: Amplitudes, values: Reals, loss: Loss):
        psi = self.apply(states, values)
        value, lam = loss(psi.copy())
        lam, slopes = np.array(lam.real if np.isrealobj(psi) else lam, dtype=psi.dtype), []
        for gate, angle in reversed(self._steps(values)):
            if angle is not None:
                factor = gate.scale / (1 + isinstance(gate, Rotation))
                slopes.append(factor * np.vdot(lam, self._turn(psi, gate)).real)
            psi, lam = self._step(psi, gate, angle, -1), self._step(lam, gate, angle, -1)
        return float(value), self._angles.pullback(np.asarray(values), np.array(slopes[::-1]))
