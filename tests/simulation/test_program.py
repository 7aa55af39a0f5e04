import cirq
import numpy as np
import pytest
import sympy

from cirq_subpure.simulation.program import Program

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
    slopes = [
        (loss(program.apply(states, values + h))[0] - loss(program.apply(states, values - h))[0])
        for h in 1e-6 * np.eye(3)
    ]
    np.testing.assert_allclose(gradient, np.array(slopes) / 2e-6, atol=1e-7)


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


@pytest.mark.parametrize("controlled", [False, True])
@pytest.mark.parametrize("gate", GATES, ids=lambda gate: str(gate).split("\n")[0][:30])
def test_each_gate_matches_cirq(gate, controlled):
    qubits = cirq.LineQubit.range(5)
    operation = gate.on(*[qubits[i] for i in (3, 0, 4, 1)][: gate.num_qubits()])
    if controlled:
        operation = cirq.ControlledOperation([qubits[2]], operation)
    check_against_cirq(cirq.Circuit(operation), qubits, random_states(3, 5, real=controlled))
