import cirq
import numpy as np
import pytest
import sympy
from hypothesis import given
from hypothesis import strategies as st

from cirq_subpure.circuits.ansatz import brick_ansatz, ladder_ansatz
from cirq_subpure.simulation.statevector.program import Program
from tests.simulation import program_cases as cases
from tests.simulation.program_cases import NAMES, a, b, c, check_against_cirq, random_states

q = cirq.LineQubit.range(5)


@pytest.mark.parametrize("controlled", [False, True])
@pytest.mark.parametrize("gate", cases.GATES, ids=lambda gate: type(gate).__name__)
def test_each_gate_matches_cirq(gate, controlled):
    operation = gate.on(*[q[i] for i in (3, 0, 4, 1)][: gate.num_qubits()])
    if controlled:
        operation = cirq.ControlledOperation([q[2]], operation)
    check_against_cirq(cirq.Circuit(operation), q, random_states(3, 5, real=controlled))


@pytest.mark.slow
@pytest.mark.parametrize("tile_bits", [3, 13])
@pytest.mark.parametrize("gate_set", cases.GATE_SETS)
@given(n=st.integers(1, 6), count=st.integers(1, 11), real=st.booleans(), seed=st.integers(0, 999))
def test_random_circuits_match_cirq(gate_set, tile_bits, n, count, real, seed):
    circuit = cases.random_circuit(n, 25, seed, cases.GATE_SETS[gate_set])
    with pytest.MonkeyPatch.context() as patch:
        cases.shrink_tiles(patch, tile_bits)
        check_against_cirq(circuit, cirq.LineQubit.range(n), random_states(count, n, seed, real))


@pytest.mark.parametrize("real", [False, True])
def test_a_state_larger_than_a_tile_matches_cirq(real):
    qubits = cirq.LineQubit.range(15)
    circuit = cases.random_circuit(15, 60, 0, cases.GATE_SETS["real" if real else "complex"])
    circuit += cirq.ry(a).on(qubits[3]).controlled_by(*qubits[:3], *qubits[4:])
    circuit += cirq.Z(qubits[0]).controlled_by(*qubits[1:], control_values=[0, 1] * 7)
    states, values = random_states(1, 15, real=real), np.array([0.3, 1.1, 2.0])
    resolver = dict(zip(NAMES, values, strict=True))
    simulator = cirq.Simulator(dtype=np.complex128, split_untangled_states=False)
    expected = simulator.simulate(circuit, resolver, qubits, states[0].astype(complex))
    program = Program(circuit, qubits, NAMES)
    outputs = program.apply(states, values)
    np.testing.assert_allclose(outputs[0], expected.final_state_vector, atol=1e-14)
    np.testing.assert_allclose(program.apply_inverse(outputs, values), states, atol=1e-14)


class OnlyEigenComponents(cirq.EigenGate):
    def _num_qubits_(self):
        return 2

    def _eigen_components(self):
        vectors = cirq.testing.random_unitary(4, random_state=3)
        return [(0.3 * i, np.outer(v, v.conj())) for i, v in enumerate(vectors)]


BLOCK = cirq.FrozenCircuit(cirq.ry(a).on(q[0]), cirq.CNOT(q[0], q[1]), cirq.rz(b).on(q[1]))
CIRCUITS = {
    "empty": [],
    "tagged": [cirq.ry(a).on(q[1]).with_tags("t"), cirq.CNOT(q[1], q[4]).with_tags("u")],
    "subcircuit": cirq.CircuitOperation(BLOCK).with_qubits(q[4], q[2]).with_params({a: 2 * c}),
    "repeated": [cirq.CircuitOperation(BLOCK).repeat(3), cirq.CircuitOperation(BLOCK).repeat(-2)],
    "controlled subcircuit": cirq.CircuitOperation(BLOCK).controlled_by(q[3]),
    "eigen": OnlyEigenComponents(exponent=a).on(q[2], q[0]),
    "pauli string": [
        cirq.X(q[0]) * cirq.Y(q[2]),
        cirq.PauliStringPhasor(cirq.Z(q[1]) * cirq.X(q[4]), exponent_neg=a),
    ],
    "wide decomposed": cirq.qft(*q[::-1]),
    "wide matrix": [
        cirq.ry(a).on(q[0]),
        cirq.CZ(q[0], q[1]),
        cirq.MatrixGate(cirq.testing.random_unitary(32, random_state=1)).on(*q[::-1]),
    ],
}


@pytest.mark.parametrize("name", CIRCUITS)
def test_kinds_of_operation_match_cirq(name):
    check_against_cirq(cirq.Circuit(CIRCUITS[name]), q, random_states(9, 5))


def test_qubit_order_is_the_one_given():
    first, second = cirq.NamedQubit("z"), cirq.GridQubit(0, 0)
    outputs = Program([cirq.X(first)], [first, second], []).apply(np.eye(4)[:1], np.zeros(0))
    assert outputs.tolist() == [[0, 0, 1, 0]]


def test_half_turns_lose_no_accuracy():
    """Their tangents are about 1e16."""
    program = Program([cirq.ry(a).on_each(*q)] * 40, q, ["a"])
    states = random_states(2, 5, real=True)
    np.testing.assert_allclose(program.apply(states, [np.pi]), states, atol=1e-13)
    # Y on each qubit is the derivative of every one of the 40 layers.
    weights = random_states(2, 5, seed=1, real=True)
    turned = sum(cirq.Circuit(cirq.ry(np.pi).on(each)).unitary(q, q).real for each in q)
    for angle in (np.pi, 29 * np.pi):
        _, gradient = program.value_and_gradient(states, [angle], lambda _: (0.0, weights))
        assert gradient[0] == pytest.approx(20 * np.vdot(weights, states @ turned.T), abs=1e-11)


def test_real_stays_real_and_inputs_are_untouched():
    program = Program([cirq.ry(a).on(q[0]), cirq.H(q[1]), cirq.CZ(*q[:2])], q[:2], ["a"])
    states = np.asfortranarray(np.eye(4, dtype=np.int8)[:3])
    states.flags.writeable = False
    assert program.is_real
    assert program.apply(states, [1]).dtype == np.float64
    assert program.apply(1j * states, [1]).dtype == np.complex128
    assert program.apply(states[:0], [1]).shape == (0, 4)


def test_a_global_phase_can_be_dropped():
    program = Program([cirq.Y(q[0]) ** a], q[:1], ["a"])
    plain = program.without_global_phase()
    assert plain.is_real and not program.is_real
    phase = np.exp(0.15j * np.pi)
    np.testing.assert_allclose(
        plain.apply(np.eye(2), [0.3]) * phase, program.apply(np.eye(2), [0.3])
    )


def test_a_loss_may_return_its_argument_but_not_change_it(monkeypatch):
    cases.shrink_tiles(monkeypatch, 3)
    program = Program(cases.random_circuit(5, 30, 0, cases.GATE_SETS["frame"]), q, NAMES)
    states = random_states(2, 5, real=True)
    _, gradient = program.value_and_gradient(states, np.ones(3), lambda outputs: (1.0, outputs))
    np.testing.assert_allclose(gradient, 0, atol=1e-14)
    with pytest.raises(ValueError, match="read-only"):
        program.value_and_gradient(states, np.ones(3), lambda outputs: outputs.fill(0))


@pytest.mark.parametrize(
    ("ansatz", "most"),
    [
        (ladder_ansatz(6, 3), 6),
        (brick_ansatz(6, 3), 15),
        (ladder_ansatz(6, 3, complex_gates=True), 13),
    ],
)
def test_layers_are_fused(ansatz, most):
    program = Program(ansatz.circuit, cirq.LineQubit.range(6), ansatz.names)
    (segment,) = program.segments(is_complex=not program.is_real)
    assert len(segment.code.passes) <= most


def test_iswaps_on_separate_pairs_visit_no_amplitude_twice():
    qubits = cirq.LineQubit.range(6)
    layer = (cirq.ISWAP**a).on_each(zip(qubits[::2], qubits[1::2], strict=True))
    (segment,) = Program(layer, qubits, NAMES).segments(is_complex=True)
    passes = segment.code.passes
    assert (passes["count"] << abs(passes["shape"])).sum() == 128 * 7 / 8
    check_against_cirq(cirq.Circuit(layer), qubits, random_states(3, 6))


class Opaque(cirq.Gate):
    def _num_qubits_(self):
        return 1

    def _is_parameterized_(self):
        return True


@pytest.mark.parametrize(
    ("operation", "message"),
    [
        (cirq.measure(q[0]), "must be unitary"),
        (cirq.depolarize(0.1).on(q[0]), "must be unitary"),
        (cirq.X(q[0]).with_classical_controls("m"), "must be unitary"),
        (cirq.X(q[4]), r"acts on q\(4\)"),
        (cirq.ry(sympy.Symbol("missing")).on(q[0]), "symbol missing"),
        (cirq.ry(np.nan).on(q[0]), "angle nan"),
        (Opaque().on(q[0]), "no decomposition"),
    ],
)
def test_bad_circuits_are_named(operation, message):
    with pytest.raises(ValueError, match=message):
        Program([operation], q[:2], NAMES)


@pytest.mark.parametrize(
    ("states", "values", "message"),
    [
        (np.eye(8), np.ones(3), r"\(N, 4\), got \(8, 8\)"),
        (np.ones(4), np.ones(3), r"\(N, 4\), got \(4,\)"),
        (np.eye(4), np.ones(2), "3 symbols"),
        (np.eye(4), np.ones((3, 3)), "4 states and 3 rows"),
        (np.eye(4), [1, np.nan, 1], "value of b is nan"),
        (np.eye(4), [1, 1j, 1], "complex"),
    ],
)
def test_bad_arguments_are_named(states, values, message):
    with pytest.raises(ValueError, match=message):
        Program([cirq.ry(a).on(q[0])], q[:2], NAMES).apply(states, values)
