"""A user's waits and gates reach the processor."""

import collections

import cirq
import cirq_google
import hypothesis
import hypothesis.strategies as st
import numpy as np
import pytest
import sympy

import cirq_subpure as sp
from tests.google.engine_service import PROCESSOR

Q, R = cirq.GridQubit(6, 6), cirq.GridQubit(6, 7)
LINE = cirq.LineQubit.range(5)
A, B, C = LINE[:3]
T, U = sympy.symbols("t u")
PROPERTIES = cirq_google.engine.load_device_noise_properties("willow_pink")
NOISE = cirq_google.NoiseModelFromGoogleNoiseProperties(PROPERTIES)


def willow(**options):
    return sp.google.virtual("willow_pink", seed=0, **options)


def sent(circuit, backend=None, sweep=None):
    backend = backend or willow()
    backend.run_sweep(circuit, sweep, 1)
    return backend.jobs[-1][0].circuit


def is_wait(operation):
    return isinstance(operation.gate, cirq.WaitGate)


def n_pairs(circuit):
    return sum(len(op.qubits) > 1 and not is_wait(op) for op in circuit[:-1].all_operations())


def waits(circuit):
    """How many qubits wait for each duration, in each moment that has waits."""
    found = [[op.gate.duration for op in m if is_wait(op) for _ in op.qubits] for m in circuit]
    return [collections.Counter(each) for each in found if each]


def ones(backend, circuit, sweep=None):
    results = backend.run_sweep(circuit, sweep, 10_000)
    return [result.measurements["m"].mean() for result in results]


def cirqs_ones(circuit):
    simulator = cirq.DensityMatrixSimulator(seed=0)
    return simulator.run(circuit.with_noise(NOISE), repetitions=100_000).measurements["m"].mean()


def decay(qubit, micros):
    return cirq.Circuit(
        cirq.X(qubit), cirq.wait(qubit, micros=micros), cirq.measure(qubit, key="m")
    )


@pytest.mark.parametrize("options", [{}, {"optimize": True}, {"spin_echoes": True}])
def test_a_qubit_decays_while_it_waits(options):
    # Four standard errors.
    assert ones(willow(**options), decay(Q, 30)) == pytest.approx([0.52], abs=0.02)
    assert cirqs_ones(decay(Q, 30)) == pytest.approx(0.52, abs=0.01)


@pytest.mark.parametrize("qubit", [Q, A])
def test_waits_count_towards_the_limit_at_every_point(qubit):
    backend = willow()
    with pytest.raises(sp.LimitError, match=r"300\.0\d µs.*40 µs.*waits"):
        backend.run(decay(qubit, 300))
    with pytest.raises(sp.LimitError, match=r"42\.0\d µs"):
        backend.run_sweep(decay(qubit, 2 * T), cirq.Points("t", [1, 21, 2]))
    with pytest.raises(ValueError, match="-1000 ns"):
        backend.run_sweep(decay(qubit, T), cirq.Points("t", [1, -1]))
    assert backend.spent == 0


def test_t1_is_recovered():
    result = cirq.experiments.t1_decay(
        willow(),
        qubit=Q,
        num_points=30,
        min_delay=cirq.Duration(micros=1),
        max_delay=cirq.Duration(micros=39),
        repetitions=20_000,
    )
    assert result.constant == pytest.approx(PROPERTIES.t1_ns[Q], rel=0.1)


def test_a_hahn_echo_decays_as_in_cirq():
    pause = cirq.wait(Q, micros=T)
    echo = cirq.Circuit(
        cirq.Y(Q) ** 0.5, pause, cirq.X(Q), pause, cirq.Y(Q) ** 0.5, cirq.measure(Q, key="m")
    )
    expected = [cirqs_ones(cirq.resolve_parameters(echo, {"t": t})) for t in (0, 15)]
    assert expected[0] - expected[1] > 0.2
    assert ones(willow(), echo, cirq.Points("t", [0, 15])) == pytest.approx(expected, abs=0.02)


def test_a_wait_reaches_the_engine(service):
    backend = sp.google.processor(service.engine(), PROCESSOR, max_repetitions=100, check=False)
    backend.run_sweep(decay(Q, T), cirq.Points("t", [1, 30]), 10)
    backend.run(decay(A, 30), repetitions=10)
    swept, placed = service.executions
    assert cirq.resolve_parameters(swept.circuit, swept.sweep[1]) == decay(Q, 30)
    assert waits(placed.circuit) == waits(decay(A, 30))


def test_what_the_device_accepts_is_sent_moment_for_moment():
    moments = [
        cirq.H.on_each(Q, R),
        [],
        *[cirq.CZ(Q, R)] * 21,
        [cirq.Z(Q) ** T, cirq.wait(R, nanos=50)],
        *[cirq.X(Q) ** 0.5] * 200,
        cirq.measure(Q, R, key="m", invert_mask=(False, True)),
    ]
    circuit = cirq.Circuit.from_moments(*moments)
    backend = willow(spin_echoes=True)
    assert sent(circuit, backend, {"t": 0.3}) == circuit
    figures = backend.figures(circuit)
    assert (figures.two_qubit_gates, figures.nanos) == (21, 25 + 21 * 42 + 50 + 200 * 25)
    assert n_pairs(sent(circuit, willow(optimize=True), {"t": 0.3})) == 1


@pytest.mark.slow
@pytest.mark.parametrize("gate", [cirq.X, cirq.Y, cirq.H, cirq.PhasedXPowGate(phase_exponent=0.3)])
def test_no_pulse_passes_for_perfect(gate):
    # The older models give these gates neither an error nor a duration.
    qubit = cirq.GridQubit(5, 4)
    pulse = cirq.PhasedXZGate.from_matrix(cirq.unitary(gate))
    written, calibrated = (
        ones(
            sp.google.virtual("weber", seed=0),
            cirq.Circuit([g(qubit)] * 200, cirq.M(qubit, key="m")),
        )
        for g in (gate, pulse)
    )
    assert written == pytest.approx(calibrated, abs=0.02)
    assert written[0] > 0.1


def test_a_two_qubit_gate_with_no_calibration_is_translated():
    pair = cirq.GridQubit.rect(1, 2, top=5, left=4)
    weber = sp.google.virtual("weber", seed=0)
    circuit = cirq.Circuit([cirq.CZ(*pair)] * 3, cirq.measure(*pair, key="m"))
    gates = [op.gate for op in sent(circuit, weber).all_operations()]
    assert (gates.count(cirq.CZ), gates.count(cirq_google.SYC)) == (0, 6)
    for gate in (cirq_google.SYC, cirq.SQRT_ISWAP):
        circuit = cirq.Circuit([gate(*pair)] * 3, cirq.measure(*pair, key="m"))
        assert sent(circuit, weber) == circuit


def test_a_translated_circuit_keeps_its_two_qubit_gates_unless_optimized():
    circuit = cirq.Circuit(cirq.H.on_each(A, B), [cirq.CZ(A, B)] * 21, cirq.measure(A, B))
    assert n_pairs(sent(circuit)) == 21
    assert n_pairs(sent(circuit, willow(optimize=True))) == 1


def test_a_control_that_undoes_itself_keeps_every_gate():
    X, _ = sp.datasets.scrambled_products(4, depth=1, n_samples=2, random_state=0)
    loader, ansatz = sp.amplitude_loader(X), sp.ladder_ansatz(4, 2)
    load = cirq.resolve_parameters(loader.circuit, loader.table.to_sweep()[0]).unfreeze()
    there = load + ansatz.resolve(np.arange(8.0))
    control = there + cirq.inverse(there) + cirq.Moment(cirq.measure(*LINE[:4]))
    assert (
        n_pairs(sent(control)) == n_pairs(control) > n_pairs(sent(control, willow(optimize=True)))
    )


@pytest.mark.parametrize("optimize", [False, True])
def test_gates_tagged_no_compile_are_kept(optimize):
    pulses = [(cirq.X(A) ** 0.5).with_tags("no_compile")] * 8
    pairs = cirq.CircuitOperation(cirq.FrozenCircuit([cirq.CZ(A, B)] * 4)).with_tags("no_compile")
    compiled = sent(cirq.Circuit(pulses, pairs, cirq.measure(A, B)), willow(optimize=optimize))
    assert n_pairs(compiled) == 4
    for operation in compiled[:8].all_operations():
        assert cirq.equal_up_to_global_phase(cirq.unitary(operation), cirq.unitary(cirq.X**0.5))


def test_echoes_leave_a_wait_and_the_state_that_waits_alone():
    busy = [cirq.CZ(A, B)] + [cirq.CZ(B, C), cirq.ry(0.3)(B)] * 5
    circuit = cirq.Circuit.from_moments(
        cirq.H(A), *busy, cirq.wait(B, nanos=500), *busy, cirq.CZ(A, B), cirq.measure(A, B, C)
    )
    plain, echoed = (sent(circuit, willow(spin_echoes=each)) for each in (False, True))
    assert len(list(echoed.all_operations())) > len(list(plain.all_operations()))
    states = []
    for each in (plain, echoed):
        ((moment, wait),) = each.findall_operations(is_wait)
        assert each[moment].operations == (wait,)
        states.append(each[:moment].final_state_vector(qubit_order=sorted(each.all_qubits())))
    cirq.testing.assert_allclose_up_to_global_phase(*states, atol=1e-6)


GATES = [
    *(cirq.H, cirq.X**0.5, cirq.T, cirq.rx(T), cirq.CZ, cirq.CZ**0, cirq.CNOT, cirq.SWAP),
    *(cirq.ISWAP**0.3, cirq.ZZ**T, cirq.CSWAP),
    *(cirq.WaitGate(cirq.Duration(nanos=n)) for n in (0, 70, 100 * U)),
    cirq.WaitGate(cirq.Duration(nanos=30), num_qubits=2),
]


@pytest.mark.slow
@hypothesis.settings(max_examples=40)
@hypothesis.given(
    st.lists(
        st.tuples(st.sampled_from(GATES), st.permutations(range(4)), st.integers(1, 3)),
        min_size=3,
        max_size=9,
    ),
    st.sampled_from([LINE[:4], cirq.GridQubit.rect(2, 2, top=6, left=6)]),
)
def test_a_random_circuit_keeps_its_unitary_its_waits_and_its_gates(gates, qubits):
    # Random rotations before and after make the outcomes depend on the whole unitary.
    rng = np.random.default_rng(0)
    free = [
        cirq.Moment(
            cirq.PhasedXZGate(
                x_exponent=sympy.Symbol(f"x{side}{i}"),
                z_exponent=0,
                axis_phase_exponent=sympy.Symbol(f"a{side}{i}"),
            ).on(qubit)
            for i, qubit in enumerate(qubits)
        )
        for side in range(2)
    ]
    body = [[g.on(*(qubits[i] for i in at[: g.num_qubits()]))] * n for g, at, n in gates]
    circuit = free[0] + cirq.Circuit(body) + free[1] + cirq.Moment(cirq.measure(*qubits, key="m"))
    points = [{name: rng.random() for name in sorted(cirq.parameter_names(circuit))} for _ in "abc"]
    chip = willow().chip
    backend = sp.google.Processor(sp.SweepSimulator(0), chip.device, None, name="ideal")
    compiled = sent(circuit, backend, points)

    chip.device.validate_circuit(compiled)
    assert waits(compiled) == waits(circuit)
    assert n_pairs(compiled) >= n_pairs(circuit)
    for point in points:
        expected, actual = (
            cirq.resolve_parameters(each[:-1], point).final_state_vector(
                qubit_order=each[-1].operations[0].qubits, dtype=np.complex128
            )
            for each in (circuit, compiled)
        )
        np.testing.assert_allclose(abs(actual) ** 2, abs(expected) ** 2, atol=1e-7)


def test_no_gate_crosses_a_wait_when_swaps_are_needed():
    before = [cirq.ry(1 + i)(q) for i, q in enumerate(LINE[:3])], cirq.CZ(A, B), cirq.CNOT(B, C)
    after = cirq.CNOT(A, C), cirq.H.on_each(A, B, C), cirq.CZ(A, B), cirq.CZ(B, C)
    circuit = cirq.Circuit(before) + cirq.Moment(cirq.wait(A, nanos=90)) + cirq.Circuit(after)
    compiled = sent(circuit + cirq.Moment(cirq.measure(A, B, C)))
    ((moment, wait),) = compiled.findall_operations(is_wait)
    order = [*wait.qubits, *sorted(compiled.all_qubits() - set(wait.qubits))]
    actual = compiled[:moment].final_state_vector(qubit_order=order).reshape(2, 2, 2)
    expected = cirq.Circuit(before).final_state_vector()
    overlaps = [abs(np.vdot(expected, each)) for each in (actual, actual.swapaxes(1, 2))]
    assert max(overlaps) == pytest.approx(1, abs=1e-5)


def test_a_measurement_is_not_put_off_past_a_wait():
    circuit = cirq.Circuit(cirq.X.on_each(Q, R), cirq.wait(Q, micros=9), cirq.measure_each(Q, R))
    with pytest.raises(ValueError, match="synchronize_terminal_measurements"):
        willow().run(circuit)
    willow().run(cirq.synchronize_terminal_measurements(circuit))
    sp.Sampled(sp.SweepSimulator(0)).run(circuit)


@pytest.mark.parametrize("qutrit", [cirq.GridQid(6, 6, dimension=3), cirq.LineQid(0, 3)])
@pytest.mark.parametrize("is_measured", [False, True])
def test_a_qutrit_is_refused_by_name(qutrit, is_measured):
    read = cirq.measure(qutrit if is_measured else R)
    with pytest.raises(ValueError, match="qudit of dimension 3"):
        willow().run(cirq.Circuit(cirq.XPowGate(dimension=3).on(qutrit), read))


def excited(micros, sweep):
    """Two qubits in |1⟩ that wait side by side, though one has more gates before."""
    moments = cirq.X.on_each(A, B), cirq.Z(A), [cirq.wait(q, micros=micros) for q in (A, B)]
    return sp.PreparedStates(cirq.Circuit.from_moments(*moments), sweep)


def input_purity(states, backend):
    objective = sp.PurityObjective(cirq.Circuit(), states, backend=backend)
    return objective.estimate([])["purity"].tolist()


@pytest.mark.parametrize("options", [{}, {"twirl": False}, {"spin_echoes": True}])
def test_a_preparations_decay_is_measured_and_not_mitigated_away(options):
    backend = willow(repetitions=4000, qubits=cirq.GridQubit.rect(2, 2, top=6, left=6), **options)
    purity = input_purity(excited(T, cirq.Points("t", [0, 25])), backend)
    (job,) = [job for job, _ in backend.jobs if job.purpose == "purity"]
    assert [sum(each.values()) for each in waits(job.circuit)] == [4]
    p, q = (
        np.exp(-25_000 / PROPERTIES.t1_ns[each])
        for each in job.circuit[-1].operations[0].qubits[:2]
    )
    assert purity == pytest.approx([1, p * q + (1 - p) * (1 - q)], abs=0.06)
    with pytest.raises(sp.LimitError, match="waits"):
        input_purity(excited(T, cirq.Points("t", [0, 41])), backend)


def thermal(n_qubits):
    qubits = set(cirq.LineQubit.range(n_qubits))
    return cirq.devices.ThermalNoiseModel(
        qubits, {}, cool_rate_GHz=5e-5, require_physical_tag=False
    )


@pytest.mark.parametrize("micros", [T, 5], ids=["symbolic", "constant"])
@pytest.mark.parametrize("waiting", [[A], [B], [A, B]])
def test_a_preparation_feels_the_noise_as_in_cirq(micros, waiting):
    circuit = cirq.Circuit.from_moments(
        cirq.ry(2.5)(A),
        cirq.CNOT(A, B),
        cirq.H(B),
        [cirq.wait(q, micros=micros) for q in waiting],
        cirq.CNOT(A, B),
        cirq.wait(B, micros=micros),
    )
    final = cirq.DensityMatrixSimulator(noise=thermal(2)).simulate(circuit, {"t": 5})
    half = cirq.partial_trace(final.final_density_matrix.reshape([2] * 4), [0])
    backend = sp.Sampled(sp.SweepSimulator(0, thermal(4)), 100_000)
    purity = input_purity(sp.PreparedStates(circuit, {"t": 5}), backend)
    assert purity == pytest.approx([np.trace(half @ half).real], abs=0.012)


def test_the_folds_ancilla_does_not_wait_with_the_preparation():
    states = excited(5, None)
    encoder = sp.SubsystemEncoder(depth=1, random_state=0).fit(states)
    backend = sp.Sampled(sp.SweepSimulator(0, thermal(6)), 100)
    encoder.evaluate(states, backend=backend, decode=True)
    for job, _ in backend.jobs:
        (moment,) = {i for i, _ in job.circuit.findall_operations(is_wait)}
        assert job.circuit[:moment].all_qubits() == job.circuit[moment].qubits


@pytest.mark.parametrize("n_qubits", [4, 44])
def test_a_wait_changes_nothing_without_noise(n_qubits):
    line = cirq.LineQubit.range(n_qubits)
    gates = cirq.Circuit(cirq.ry(T).on_each(line), map(cirq.CZ, line[1::2], line[2::2]))
    sweep = cirq.Zip(cirq.Points("t", [0.4, 1.1]), cirq.Points("u", [1, 9]))
    plain = input_purity(sp.PreparedStates(gates, sweep), sp.Exact())
    states = sp.PreparedStates(gates + cirq.Moment(cirq.wait(*line, micros=U)), sweep)
    assert input_purity(states, sp.Exact()) == pytest.approx(plain, abs=1e-12)
    shots = sp.Sampled(sp.SweepSimulator(0), 10_000)
    assert input_purity(states, shots) == pytest.approx(plain, abs=0.03)


@pytest.mark.parametrize("rounded", [False, True])
def test_preparations_that_wait_for_different_times_are_told_apart(rounded):
    assert len({excited(t, None).fingerprint(rounded=rounded) for t in (1, 2)}) == 2


@pytest.mark.slow
@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize(("optimize", "in_a_copy"), [(False, 21), (True, 1)])
def test_a_preparation_keeps_its_gates_and_none_cancels_against_the_encoder(
    nested, optimize, in_a_copy
):
    czs = cirq.FrozenCircuit([cirq.CZ(A, B)] * 21)
    circuit = cirq.Circuit(cirq.ry(T).on_each(A, B), cirq.T(A), czs.to_op() if nested else czs)
    states = sp.PreparedStates(circuit, cirq.Points("t", [0.5, 1]))
    ansatz = cirq.Circuit(cirq.CZ(A, B), cirq.ry(U).on(A))
    encoder = sp.SubsystemEncoder(ansatz, fold="per-sample", random_state=0).fit(states)
    backend = willow(repetitions=100, optimize=optimize)
    encoder.evaluate(states, backend=backend)
    gates = {job.purpose: n_pairs(job.circuit) for job, _ in backend.jobs}
    assert gates["pilot"] == in_a_copy + 1
    assert gates["purity"] == 2 * (in_a_copy + 1) + 2
