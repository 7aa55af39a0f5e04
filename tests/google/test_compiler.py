import itertools

import cirq
import cirq_google
import hypothesis
import hypothesis.strategies as st
import numpy as np
import pytest
import sympy

import cirq_subpure as sp
from cirq_subpure.circuits.cut import Cut
from cirq_subpure.circuits.measuring import measured
from cirq_subpure.circuits.stage_2 import symbolic_fold
from cirq_subpure.errors import LimitError
from cirq_subpure.google.compiler.steps import WALKS, fredkin, unitary
from cirq_subpure.simulation.sampler.structure import Part, two_copies
from tests.google.circuits import assert_compiles, encoding, stage_two, swap_test

pytestmark = pytest.mark.slow

PROCESSORS = ["willow_pink", "weber", "rainbow"]
STAGE_TWO = stage_two(encoding(4), Cut.of(4))


@pytest.fixture(scope="module")
def willow():
    return sp.google.virtual("willow_pink")


def all_to_all(n_qubits):
    pairs = itertools.combinations(cirq.LineQubit.range(n_qubits), 2)
    return sp.Ansatz(
        cirq.Circuit(
            [cirq.ry(sympy.Symbol(f"t{i}")).on(a), cirq.CNOT(a, b)]
            for i, (a, b) in enumerate(pairs)
        )
    )


@pytest.mark.parametrize("name", PROCESSORS)
@pytest.mark.parametrize("is_complex", [False, True])
def test_the_swap_test_compiles(name, is_complex):
    ansatz = sp.ladder_ansatz(3, 2, complex_gates=is_complex)
    assert_compiles(sp.google.virtual(name), swap_test(ansatz, is_complex=is_complex))


@pytest.mark.parametrize("name", PROCESSORS)
@pytest.mark.parametrize("purpose", STAGE_TWO)
def test_stage_two_and_the_readouts_compile(name, purpose):
    assert_compiles(sp.google.virtual(name), STAGE_TWO[purpose])


@pytest.mark.parametrize("purpose", ["remedy", "indexed", "split"])
@pytest.mark.parametrize("cut", [Cut(5, 2), Cut(4, 3)])
def test_unequal_halves_and_matrix_gates_compile(willow, purpose, cut):
    assert_compiles(willow, stage_two(encoding(cut.n_qubits, matrices=True), cut)[purpose])


@pytest.mark.parametrize("name", PROCESSORS)
def test_the_noise_model_has_figures_for_every_gate(name):
    compiled = sp.google.virtual(name).compile(STAGE_TWO["remedy"])
    known = cirq_google.engine.load_device_noise_properties(name).gate_pauli_errors
    for operation in compiled[:-1].all_operations():
        assert known[cirq.devices.OpIdentifier(type(operation.gate), *operation.qubits)] > 0
    assert all(len({len(op.qubits) for op in moment}) == 1 for moment in compiled)


@pytest.mark.parametrize(
    ("n_qubits", "depth", "general", "halves"), [(4, 3, 64, 26), (6, 3, 318, 60), (8, 5, 1448, 162)]
)
def test_a_swap_test_on_lines_needs_no_routing(willow, n_qubits, depth, general, halves):
    for product, expected in ((False, general), (True, halves)):
        circuit = swap_test(sp.ladder_ansatz(n_qubits, depth), product=product)
        logical = sum(len(op.qubits) == 2 for op in circuit.all_operations())
        assert willow.figures(circuit).two_qubit_gates == logical == expected


@pytest.mark.parametrize(("width", "most"), [(2, 20), (3, 31), (4, 42)])
def test_stage_two_costs_no_more_than_a_walking_ancilla(willow, width, most):
    cut = Cut.of(2 * width)
    alone = measured(symbolic_fold(cut), [cut.index, *cut.a, *cut.b])
    assert willow.figures(alone).two_qubit_gates == 8 * width
    circuits = stage_two(encoding(2 * width, 3), cut)
    before, after = (willow.figures(circuits[key]).two_qubit_gates for key in ("pilot", "fold"))
    assert after - before <= most


@pytest.mark.parametrize("name", ["willow_pink", "weber"])
@pytest.mark.parametrize("ansatz", [all_to_all(4), sp.brick_ansatz(4, 2)], ids=["dense", "brick"])
def test_the_copies_stay_apart_and_in_step(name, ansatz):
    compiled = assert_compiles(sp.google.virtual(name), swap_test(ansatz, product=True))
    gates = tuple(compiled[:-1].all_operations())
    copies = two_copies(Part(tuple(sorted(compiled.all_qubits())), gates))
    read = compiled[-1].operations[0].qubits
    assert {frozenset(pair.qubits) for pair in copies.pairs} == {
        frozenset(pair) for pair in zip(read[::2], read[1::2], strict=True)
    }
    twin = dict(zip(read[::2], read[1::2], strict=True))
    for moment in compiled[:-1]:
        pairs = {op.qubits for op in moment if len(op.qubits) == 2}
        own = {pair for pair in pairs if set(pair) <= twin.keys()}
        assert all((twin[a], twin[b]) in pairs for a, b in own)


def test_a_chip_without_two_long_lines_still_gets_a_right_swap_test():
    block = cirq.GridQubit.rect(3, 3, top=5, left=5)
    backend = sp.google.virtual("willow_pink", qubits=block)
    with pytest.warns(RuntimeWarning, match="no two parallel lines of 4"):
        assert_compiles(backend, swap_test(sp.ladder_ansatz(4, 1), product=True))


@pytest.mark.parametrize(("before", "after"), [(b, a) for b in WALKS for a in WALKS[b]])
def test_each_walk_is_a_cswap_and_a_reordering(before, after):
    expected = np.zeros((8, 8))
    for index, bits in enumerate(itertools.product((0, 1), repeat=3)):
        value = dict(zip(before, bits, strict=True))
        if value["c"]:
            value["a"], value["b"] = value["b"], value["a"]
        expected[int("".join(str(value[role]) for role in after), 2), index] = 1
    actual = unitary(fredkin(before, after), 3)
    cirq.testing.assert_allclose_up_to_global_phase(actual, expected, atol=1e-12)


t, u = sympy.symbols("t u")
GATES = [
    *(cirq.H, cirq.S, cirq.T, cirq.X, cirq.Y**0.3, cirq.I),
    *(cirq.rx(t), cirq.ry(u), cirq.rz(t + 2 * u), cirq.Y**t, cirq.H**u),
    *(cirq.CZ, cirq.CNOT, cirq.SWAP, cirq.ISWAP**0.3, cirq.CZ**t, cirq.XX**u),
    cirq.ry(t).controlled(),
    cirq.MatrixGate(cirq.testing.random_unitary(4, random_state=0)),
    *(cirq.CSWAP, cirq.CCX, cirq.ThreeQubitDiagonalGate(list(range(8)))),
    cirq.Z.controlled(3, control_values=[0, 1, 1]),
]


@hypothesis.given(
    st.lists(st.tuples(st.sampled_from(GATES), st.permutations(range(5))), max_size=10),
    st.permutations(range(5)),
    st.integers(1, 5),
    st.sampled_from(PROCESSORS),
)
def test_any_circuit_keeps_its_outcomes(gates, order, n_read, name):
    line = cirq.LineQubit.range(5)
    start = [cirq.rx(t).on_each(line), cirq.ry(u).on_each(line)]
    body = [gate.on(*(line[i] for i in where[: gate.num_qubits()])) for gate, where in gates]
    circuit = measured([start, body], [line[i] for i in order[:n_read]])
    assert_compiles(sp.google.virtual(name), circuit)


def test_a_four_qubit_matrix_compiles(willow):
    line = cirq.LineQubit.range(4)
    gate = cirq.MatrixGate(cirq.testing.random_orthogonal(16, random_state=0))
    assert_compiles(willow, measured([cirq.H.on_each(line), gate.on(*line)], line))


def test_a_device_is_compiled_to_a_gate_that_it_has():
    grid = cirq.GridQubit.rect(2, 3)
    device = cirq_google.GridDevice._from_device_information(
        qubit_pairs=[(a, b) for a, b in itertools.combinations(grid, 2) if a.is_adjacent(b)],
        gateset=cirq.Gateset(cirq.SQRT_ISWAP, cirq.PhasedXZGate, cirq.MeasurementGate),
    )
    backend = sp.google.Processor(cirq.Simulator(), device, None, name="small")
    assert backend.chip.entangler == cirq.SQRT_ISWAP
    assert_compiles(backend, STAGE_TWO["joint"])


def test_compiling_is_repeatable_and_leaves_its_own_output_alone(willow):
    compiled = willow.compile(STAGE_TWO["indexed"])
    assert sp.google.virtual("willow_pink").compile(STAGE_TWO["indexed"]) == compiled
    assert willow.compile(compiled) == compiled


def test_what_no_processor_could_run_is_refused(willow):
    line = cirq.LineQubit.range(6)
    with pytest.raises(LimitError, match="matrix on 6 qubits"):
        willow.compile(measured(cirq.MatrixGate(np.eye(64)).on(*line), line))
    with pytest.raises(ValueError, match="only the last step may measure"):
        willow.compile(measured(cirq.measure(line[0], key="early"), line))
    with pytest.raises(ValueError, match="must end in one measurement"):
        willow.compile(cirq.FrozenCircuit(cirq.H(line[0])))
