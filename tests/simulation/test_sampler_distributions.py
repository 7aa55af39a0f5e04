"""Probabilities and shots against plain Cirq, for every way the sampler can split a circuit."""

import cirq
import numpy as np
import pytest
import sympy
from hypothesis import given
from hypothesis import strategies as st

from cirq_subpure.simulation.sampler import outcomes
from cirq_subpure.simulation.sampler.simulator import SweepSimulator
from tests.simulation import sampler_cases as cases

seeds = st.integers(0, 2**32 - 1)


def check(circuit, params=None, repetitions=20_000):
    expected = cases.cirq_probabilities(circuit, params)
    sampler = SweepSimulator(seed=0)
    np.testing.assert_allclose(sampler.probabilities(circuit, params), expected, rtol=0, atol=1e-10)
    for result, row in zip(sampler.run_sweep(circuit, params, repetitions), expected, strict=True):
        cases.assert_drawn_from(cases.outcomes_of(result, circuit), row)


def random_measurements(rng, qubits, share=0.8):
    """Some of the qubits, in any order, under up to two keys, with invert masks."""
    chosen = [qubits[i] for i in rng.permutation(len(qubits)) if i == 0 or rng.random() < share]
    cut = rng.integers(len(chosen))
    return cirq.Moment(
        cirq.measure(part, key=key, invert_mask=tuple(rng.random(len(part)) < 0.3))
        for key, part in (("z", chosen[:cut]), ("a", chosen[cut:]))
        if part
    )


def compiled_bell(rng, a, b):
    """A Bell measurement in a random basis of each qubit, with either qubit as the control."""
    a, b = (a, b) if rng.random() < 0.5 else (b, a)
    local = [cases.random_matrix_gate(rng, 2).on(qubit) for qubit in (a, b)]
    return [cirq.CZ(a, b), cirq.CZ(a, b), local, cirq.H(b), cirq.CZ(a, b), cirq.H(b), cirq.H(a)]


ENDINGS = {
    "bell": lambda rng, a, b: cases.bell(a, b),
    "compiled bell": compiled_bell,
    "constant": lambda rng, a, b: [cirq.FSimGate(rng.random(), 1).on(b, a), cirq.H(a)],
    "symbolic": lambda rng, a, b: [cirq.CNOT(a, b), cases.random_gates(rng, [a, b], 3)],
}


def two_copy_circuit(rng, sizes, n_pairs, ending, *, share=0.8, **options):
    qubits = [cirq.LineQubit(int(i)) for i in rng.permutation(sum(sizes))]
    first, second = qubits[: sizes[0]], qubits[sizes[0] :]
    return cirq.Circuit(
        cases.entangled(rng, first, **options),
        cases.entangled(rng, second, **options),
        [ending(rng, a, b) for a, b in list(zip(first, second[::-1], strict=False))[:n_pairs]],
        random_measurements(rng, qubits, share),
    )


@given(seeds, st.integers(1, 5), st.booleans())
def test_random_circuits(seed, n, noisy):
    rng, qubits = np.random.default_rng(seed), cirq.LineQubit.range(n)
    gates = cases.random_gates(rng, qubits, rng.integers(15), noisy=noisy)
    check(cirq.Circuit(gates, random_measurements(rng, qubits)), cases.points(rng, 2))


@given(seeds, st.integers(1, 3), st.integers(1, 3), st.sampled_from(list(ENDINGS)), st.booleans())
def test_small_copies(seed, n_first, n_second, ending, noisy):
    rng = np.random.default_rng(seed)
    sizes, n_pairs = (n_first, n_second), rng.integers(1, 4)
    check(two_copy_circuit(rng, sizes, n_pairs, ENDINGS[ending], noisy=noisy), cases.points(rng, 2))


@pytest.mark.slow
@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize(
    ("sizes", "n_pairs", "share"),
    [((5, 5), 5, 1), ((6, 5), 4, 1), ((6, 7), 5, 0.7), ((6, 6), 3, 0.5), ((7, 7), 2, 1)],
)
def test_larger_copies(sizes, n_pairs, share, ending):
    rng = np.random.default_rng([*sizes, len(ending)])
    circuit = two_copy_circuit(rng, sizes, n_pairs, ENDINGS[ending], share=share)
    check(circuit, cases.points(rng, 2), repetitions=50_000)


def test_noisy_endings_on_pure_copies():
    def ending(rng, a, b):
        return [cirq.CZ(b, a), cases.random_gates(rng, [a, b], 8, noisy=True)]

    rng = np.random.default_rng(0)
    check(two_copy_circuit(rng, (3, 4), 3, ending), cases.points(rng, 2))


def test_copies_that_touch_early_or_twice_are_not_split_wrongly():
    rng = np.random.default_rng(1)
    a, b = cirq.LineQubit.range(3), cirq.LineQubit.range(3, 6)
    copies, bells = [cases.entangled(rng, side) for side in (a, b)], list(map(cases.bell, a, b))
    measure = cirq.measure(*a, *b, key="m")
    for gates in (
        [cirq.H(a[0]), cirq.CNOT(a[0], b[1]), copies, bells],
        [copies, bells, cirq.CNOT(a[0], b[1])],
        [copies, bells, cirq.CNOT(a[0], a[1]), bells],
        [copies, bells, cirq.CSWAP(a[0], b[0], b[1])],
    ):
        check(cirq.Circuit(gates, measure), cases.points(rng, 1))


@pytest.mark.parametrize("noise", [None, cirq.amplitude_damp(0.02)])
def test_a_sweep_with_repeated_rows_equals_its_points_one_by_one(noise):
    """A shift-rule sweep: data on the first layer, and one weight of one copy moved at a time."""
    rng, circuit = np.random.default_rng(2), cases.ladder_swap_test(3, 3)
    data = cases.points(rng, 3, [f"{copy}_{i}" for copy in "ab" for i in range(3)])
    (centre,) = cases.points(rng, 1, [f"{copy}_{i}" for copy in "ab" for i in range(3, 9)])
    weights = [{**centre, f"b_{i}": centre[f"b_{i}"] + s} for i in range(3, 9) for s in (-1, 0, 1)]
    sweep = cirq.Product(cirq.to_sweep(data), cirq.to_sweep(weights))
    sampler = SweepSimulator(noise=noise)
    together = sampler.probabilities(circuit, sweep)
    apart = np.vstack([sampler.probabilities(circuit, point) for point in sweep])
    np.testing.assert_allclose(together, apart, rtol=0, atol=1e-14)
    expected = cases.cirq_probabilities(circuit, sweep[40], noise)
    np.testing.assert_allclose(together[40:41], expected, rtol=0, atol=1e-12)


def test_batches_keep_each_point_with_its_shots():
    qubits, t = cirq.LineQubit.range(14), sympy.Symbol("t")
    ghz = [cirq.X(qubits[0]) ** t, *map(cirq.CNOT, qubits, qubits[1:])]
    turns = np.random.default_rng(0).integers(0, 4, 400)
    results = SweepSimulator(0).run_sweep(
        cirq.Circuit(ghz, cirq.measure(qubits, key="m")), cirq.Points(t, turns.tolist()), 3
    )
    assert [np.unique(r.measurements["m"]).tolist() for r in results] == (
        turns[:, None] % 2
    ).tolist()


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(("n", "n_pairs"), [(12, 12), (18, 18), (18, 3)])
def test_swap_tests_too_large_for_one_register(n, n_pairs, compiled):
    """Only a sampler that finds the two copies can hold 36 qubits."""
    depth, rng = 1 + (n == 12), np.random.default_rng(n)
    angles = rng.uniform(0, 3, n * depth)
    point = {f"{copy}_{i}": angle for copy in "ab" for i, angle in enumerate(angles)}
    circuit = cirq.resolve_parameters(cases.ladder_swap_test(n, depth, n_pairs), point)
    first = [op for op in circuit.all_operations() if all(q.row == 4 for q in op.qubits)]
    state = cirq.Circuit(op for op in first if op.gate != cirq.H).final_state_vector()
    matrix = state.reshape(8, -1)
    purity = np.linalg.norm(matrix @ matrix.conj().T) ** 2
    if compiled:
        circuit = cirq.optimize_for_target_gateset(circuit, gateset=cirq.CZTargetGateset())

    bits = SweepSimulator(seed=1).run(circuit, repetitions=500).measurements["m"]
    singlets = bits[:, ::2] & bits[:, 1::2]
    estimate = 1 - 2 * (singlets[:, :3].sum(axis=1) % 2).mean()
    assert abs(estimate - purity) < 4 * np.sqrt((1 - purity**2) / 500)
    if n_pairs == n:
        assert not (singlets.sum(axis=1) % 2).any()


def test_independent_groups_beyond_any_state_vector():
    pairs = [cirq.LineQubit.range(i, i + 2) for i in range(0, 200, 2)]
    circuit = cirq.Circuit(
        [[cirq.H(a), cirq.CNOT(a, b)] for a, b in pairs],
        cirq.measure(cirq.LineQubit.range(200), key="m"),
    )
    bits = SweepSimulator(0).run(circuit, repetitions=2000).measurements["m"]
    assert (bits[:, ::2] == bits[:, 1::2]).all()
    assert abs(np.corrcoef(bits[:, ::2].T) - np.eye(100)).max() < 5 / np.sqrt(2000)


@pytest.mark.parametrize("channel", [cirq.I, cirq.phase_damp(0.4)])
def test_wide_gates(channel):
    rng, qubits = np.random.default_rng(3), cirq.LineQubit.range(6)
    dense = cirq.MatrixGate(cirq.testing.random_unitary(16, random_state=0))
    circuit = cirq.Circuit(
        cases.entangled(rng, qubits),
        channel.on_each(qubits),
        dense.on(*(qubits[i] for i in (4, 0, 5, 2))),
        cirq.qft(*qubits[1:]),
        cirq.ParallelGate(cirq.H, 2).on(*qubits[:2]),
        cirq.measure(qubits[:5], key="m"),
    )
    check(circuit, cases.points(rng, 2))


@pytest.mark.parametrize("n", [2, 5])
def test_shots_are_independent_within_and_across_points(n):
    circuit = cases.ladder_swap_test(n, 2)
    params = cases.points(np.random.default_rng(4), 1, sorted(cirq.parameter_names(circuit))) * 2
    results = SweepSimulator(0).run_sweep(circuit, params, 10_000)
    first, second = (cases.outcomes_of(result, circuit) for result in results)
    for x, y in ((first, second), (first[1:], first[:-1]), (first, np.arange(10_000))):
        assert abs(np.corrcoef(x, y)[0, 1]) < 4 / np.sqrt(10_000)


@pytest.mark.parametrize("channel", [cirq.I, cirq.phase_damp(0.4)])
def test_a_gate_that_does_not_name_its_symbols(channel):
    rng, qubits = np.random.default_rng(5), cirq.LineQubit.range(2)
    gate = cirq.PhasedFSimGate(*cases.SYMBOLS[:2], 0.3, *cases.SYMBOLS[2:])
    turns = [cases.random_matrix_gate(rng, 2).on(qubit) for qubit in qubits]
    gates = [turns, gate.on(*qubits), channel.on_each(qubits), turns]
    check(cirq.Circuit(gates, cirq.measure(qubits, key="m")), cases.points(rng, 2))


@pytest.mark.slow
@pytest.mark.parametrize("n_pairs", [1, 2, 3, 5])
def test_noisy_endings_with_lone_qubits_on_both_sides(n_pairs):
    def ending(rng, a, b):
        return [cirq.CZ(b, a), cases.random_gates(rng, [a, b], 6, noisy=True)]

    rng, size = np.random.default_rng(n_pairs), min(n_pairs + 1, 5)
    circuit = two_copy_circuit(rng, (size, min(size + 1, 5)), n_pairs, ending, share=1, noisy=True)
    check(circuit, cases.points(rng, 1 + (size < 5)))


def test_an_ending_that_loses_probability_is_refused():
    class Leak(cirq.testing.SingleQubitGate):
        def _kraus_(self):
            return [np.diag([np.sqrt(1.5), np.sqrt(0.5)])]

    circuit = cases.ladder_swap_test(2, 1)
    circuit.insert(-1, Leak().on(min(circuit.all_qubits())))
    with pytest.raises(ValueError, match="sum to"):
        SweepSimulator().probabilities(circuit, dict.fromkeys(cirq.parameter_names(circuit), 0.3))


@pytest.mark.parametrize(("sizes", "n_pairs"), [((4, 1), 1), ((2, 4), 2), ((3, 3), 3)])
def test_bell_shots_of_states_shorter_than_a_vector(monkeypatch, sizes, n_pairs):
    monkeypatch.setattr(outcomes, "_SMALL_CONTRACTION", 0)
    rng = np.random.default_rng(n_pairs)
    check(two_copy_circuit(rng, sizes, n_pairs, ENDINGS["bell"], share=1), cases.points(rng, 1))


def test_noisy_states_that_meet_late_in_a_wide_gate(monkeypatch):
    monkeypatch.setattr(outcomes, "_SMALL_NOISY", 0)
    built, met = [], outcomes.Met
    monkeypatch.setattr(outcomes, "Met", lambda *parts: built.append(parts) or met(*parts))
    rng, q = np.random.default_rng(6), cirq.LineQubit.range(7)
    circuit = cirq.Circuit(
        [cases.entangled(rng, side, noisy=True) for side in (q[:4], q[4:])],
        cases.random_matrix_gate(rng, 16).on(q[5], q[2], q[4], q[3]),
        cases.entangled(rng, q[2:6], noisy=True),
        cirq.measure(q, key="m"),
    )
    check(circuit, cases.points(rng, 2))
    assert built
