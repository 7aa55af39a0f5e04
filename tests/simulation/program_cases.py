"""Gates, random circuits and a check against Cirq, for the tests of `Program`."""

import cirq
import numpy as np
import pytest
import sympy

from cirq_subpure.simulation import threads
from cirq_subpure.simulation.statevector import segments
from cirq_subpure.simulation.statevector.program import Program

a, b, c = sympy.symbols("a b c")
NAMES = ["a", "b", "c"]


def random_states(count, n, seed=0, real=False):
    rng = np.random.default_rng(seed)
    states = rng.normal(size=(count, 2**n))
    if not real:
        states = states + 1j * rng.normal(size=states.shape)
    return states / np.linalg.norm(states, axis=1, keepdims=True)


def cirq_apply(circuit, qubits, states, values):
    resolved = cirq.resolve_parameters(circuit, dict(zip(NAMES, values, strict=True)))
    return states @ resolved.unitary(qubit_order=qubits, qubits_that_should_be_present=qubits).T


def check_against_cirq(circuit, qubits, states):
    program = Program(circuit, qubits, NAMES)
    rng = np.random.default_rng(1)
    values = rng.uniform(0.2, 1.8, 3)
    expected = cirq_apply(circuit, qubits, states, values)
    np.testing.assert_allclose(program.apply(states, values), expected, atol=1e-12)
    np.testing.assert_allclose(program.apply_inverse(expected, values), states, atol=1e-12)

    rows = rng.uniform(0.2, 1.8, (len(states), 3))
    rows[0] = values
    outputs = program.apply(states, rows)
    np.testing.assert_allclose(outputs[0], expected[0], atol=1e-12)
    np.testing.assert_allclose(outputs[-1], program.apply(states, rows[-1])[-1], atol=1e-12)

    weights = random_states(len(states), len(qubits), seed=2)

    def loss(outputs):
        return np.vdot(weights, outputs).real, weights

    value, gradient = program.value_and_gradient(states, values, loss)
    assert value == pytest.approx(loss(expected)[0], abs=1e-12)
    slopes = finite_differences(lambda v: loss(program.apply(states, v))[0], values)
    np.testing.assert_allclose(gradient, slopes, atol=1e-7)


def finite_differences(function, values):
    steps = 1e-6 * np.eye(len(values))
    return np.array([function(values + step) - function(values - step) for step in steps]) / 2e-6


def shrink_tiles(patch, bits):
    """Makes a few qubits take the path of a large state."""
    patch.setattr(segments, "TILE_BITS", bits)


def force_threads(patch, count):
    patch.setattr(threads, "count", lambda: count)
    patch.setattr(threads, "_WORK_PER_THREAD", 1)


def random_circuit(n, count, seed, gates):
    rng = np.random.default_rng(seed)
    fitting = [gate for gate in gates if gate.num_qubits() <= n]
    chosen = [fitting[i] for i in rng.integers(len(fitting), size=count)]
    return cirq.Circuit(
        gate.on(*map(cirq.LineQubit, rng.permutation(n)[: gate.num_qubits()].tolist()))
        for gate in chosen
    )


GATES = [
    cirq.rx(a),
    cirq.ry(2 * a + 1),
    cirq.rz(a * b),
    cirq.ry(sympy.sin(a) + c**2),
    cirq.X**a,
    cirq.Y**a,
    cirq.ZPowGate(exponent=b, global_shift=0.3),
    cirq.H**a,
    cirq.CZ**a,
    cirq.CNOT**b,
    cirq.XX**a,
    cirq.YY**a,
    cirq.ZZPowGate(exponent=a, global_shift=-0.2),
    cirq.SWAP**a,
    cirq.ISWAP**c,
    cirq.CCZ**a,
    cirq.CCX**a,
    cirq.ms(a),
    cirq.givens(a),
    cirq.PhasedISwapPowGate(phase_exponent=0.1, exponent=a),
    cirq.FSimGate(np.pi / 2, np.pi),
    cirq.FSimGate(a, b),
    cirq.PhasedFSimGate(a, b, c, 0.3, a),
    cirq.PhasedXPowGate(phase_exponent=a, exponent=b),
    cirq.PhasedXPowGate(phase_exponent=a, exponent=b, global_shift=0.4),
    cirq.PhasedXZGate(x_exponent=a, z_exponent=b, axis_phase_exponent=c),
    cirq.PhasedISwapPowGate(phase_exponent=a, exponent=b),
    cirq.DiagonalGate([a, b, 0.3, c]),
    cirq.TwoQubitDiagonalGate([a, b, 0.3, c]),
    cirq.ThreeQubitDiagonalGate([a, b, 0.3, c, 0.1, a, 0.7, b]),
    cirq.PauliStringPhasorGate(cirq.DensePauliString("XYZ"), exponent_neg=a, exponent_pos=b),
    cirq.PhaseGradientGate(num_qubits=3, exponent=a),
    cirq.ParallelGate(cirq.ry(a), 2),
    cirq.ry(a).controlled(2, control_values=[0, 1]),
    cirq.rx(a).controlled(2, control_values=cirq.SumOfProducts([[0, 1], [1, 0]])),
    cirq.GlobalPhaseGate(sympy.exp(sympy.I * a)),
    cirq.GlobalPhaseGate(1j**b),
    cirq.ry(0.4),
    cirq.ry(np.pi),
    cirq.X**0.5,
    cirq.H**0.3,
    cirq.FSimGate(0.3, 0.8),
    cirq.PhasedXZGate(x_exponent=0.1, z_exponent=0.2, axis_phase_exponent=0.3),
    cirq.DensePauliString("XYZ", coefficient=-1),
    cirq.X,
    cirq.Y,
    cirq.H,
    cirq.T,
    cirq.CNOT,
    cirq.CZ,
    cirq.SWAP,
    cirq.ISWAP,
    cirq.CSWAP,
    cirq.TOFFOLI,
    cirq.Z.controlled(3, control_values=[0, 1, 0]),
    cirq.IdentityGate(2),
    cirq.GlobalPhaseGate(1j),
    cirq.QuantumFourierTransformGate(3),
    cirq.MatrixGate(cirq.testing.random_unitary(8, random_state=0)),
    cirq.MatrixGate(cirq.testing.random_orthogonal(4, random_state=0)),
]
_IN_THE_FRAME = [
    *(cirq.X, cirq.Z, cirq.CNOT, cirq.CZ, cirq.SWAP),
    *(cirq.X.controlled(1, [0]), cirq.Z.controlled(1, [0])),
    *(cirq.ry(a), cirq.ry(b), cirq.ry(c), cirq.ry(a * b)),
]
# Narrow sets make the gates meet that each kind of fusion needs.
GATE_SETS = {
    "all": GATES,
    "frame": _IN_THE_FRAME,
    "real": [*_IN_THE_FRAME, cirq.H, cirq.CSWAP, cirq.CCX, cirq.CCZ, cirq.ry(a).controlled()],
    "complex": [*_IN_THE_FRAME, cirq.rx(a), cirq.rz(b)],
    "twisted": [cirq.rx(a), cirq.rx(b), cirq.rx(c), cirq.XX**a, cirq.CZ],
    "google": [
        *(cirq.FSimGate(a, b), cirq.SQRT_ISWAP, cirq.ISWAP**c, cirq.givens(b), cirq.CZ),
        cirq.PhasedXZGate(x_exponent=a, z_exponent=b, axis_phase_exponent=c),
        cirq.PhasedXZGate(x_exponent=1, z_exponent=0.2, axis_phase_exponent=0.5),
    ],
    "own controls": [
        *(cirq.ry(a).controlled(), cirq.ry(b).controlled(1, [0]), cirq.rx(c).controlled()),
        *(cirq.ISWAP**a, cirq.rz(b).controlled(), cirq.CNOT, cirq.CZ, cirq.ry(c)),
    ],
    "multiplexed": [cirq.rz(a), cirq.ZZ**b, cirq.CZ**c, cirq.CNOT, cirq.X, cirq.rz(b).controlled()],
}
