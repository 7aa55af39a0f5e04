"""The sampler as a `cirq.Sampler`: results, seeds, caching and refusals."""

import copy
import json
import pickle

import cirq
import cirq_google
import numpy as np
import pytest
import sympy

from cirq_subpure.errors import LimitError
from cirq_subpure.simulation.sampler import simulator as sampler_module
from cirq_subpure.simulation.sampler.simulator import SweepSimulator
from tests.simulation import sampler_cases as cases

a, b, c = cirq.LineQubit.range(3)
t, u = sympy.symbols("t u")
FLIPS = cirq.Circuit(cirq.X(a) ** t, cirq.X(b) ** u, cirq.measure(b, a, key="m"))
COINS = cirq.Circuit(cirq.H.on_each(a, b), cirq.measure(a, b, key="m"))


def coins(sampler):
    return sampler.run(COINS, repetitions=64).measurements["m"].tolist()


@pytest.mark.parametrize(
    "params",
    [
        {"t": 1, "u": 0.0, "unused": 7},
        {t: 1, u: t - 1},
        {"t": [0, 1, 0], "u": [1]},
        {"t": [0, 1], "u": 1},
        {"t": "u", "u": 1},
        {"t": 1, "u": 0, "unused": [7, 8]},
        [{"t": (0, 1), "u": 1}, {"t": 1, "u": 0}],
        cirq.ParamResolver({"t": 0, "u": 1}),
        [{"t": 1, "u": 0}, {"u": 1, "t": 0}],
        cirq.Points("t", [0, 1]) * cirq.Linspace("u", 0, 2, 3),
        cirq.Zip(cirq.Points("t", [0, 1]), cirq.Points("u", [1, 1, 0])),
        cirq.ZipLongest(cirq.Points("t", [0, 1]), cirq.Points("u", [1, 1, 0])),
        cirq.Product(cirq.Points(t, [1, 0]), cirq.Zip(cirq.Points("u", [1, 0, 1]))),
        [cirq.Points("t", [0, 1]) * cirq.Points("u", [1]), {"t": 1, "u": 0}],
        cirq.Points("t", []) * cirq.Points("u", [1]),
        [],
    ],
)
@pytest.mark.filterwarnings("ignore:Implicit expansion")
def test_results_equal_cirqs_for_every_kind_of_sweep(params):
    results = SweepSimulator().run_sweep(FLIPS, params, 3)
    assert results == cirq.Simulator().run_sweep(FLIPS, params, 3)
    assert cirq.read_json(json_text=cirq.to_json(results)) == results
    assert pickle.loads(pickle.dumps(results)) == results


def test_a_generator_of_points():
    results = SweepSimulator().run_sweep(FLIPS, ({"t": i, "u": 0} for i in range(2)))
    assert [(r.params["t"], r.measurements["m"][0, 1]) for r in results] == [(0, 0), (1, 1)]


def test_the_rest_of_the_sampler_interface():
    ours, theirs = SweepSimulator(), cirq.Simulator()
    sweep = cirq.Points("t", [0, 1]) * cirq.Points("u", [0, 1])
    assert ours.sample(FLIPS, params=sweep).equals(theirs.sample(FLIPS, params=sweep))
    batch = [FLIPS, FLIPS.freeze()], [sweep, {"t": 1, "u": 0}]
    assert ours.run_batch(*batch, np.int64(2)) == theirs.run_batch(*batch, 2)
    assert ours.run(FLIPS, {"t": 1, "u": 0}, np.int64(5)).repetitions == 5
    assert ours.run(COINS, repetitions=0).measurements["m"].shape == (0, 2)


def test_keys_masks_subcircuits_and_any_qubits():
    x, y, z, idle = cirq.NamedQubit("x"), cirq.GridQubit(2, 1), cirq.LineQid(5, 2), cirq.q("idle")
    inner = cirq.FrozenCircuit(cirq.X(x) ** t, cirq.CNOT(x, y))
    circuit = cirq.Circuit(
        cirq.global_phase_operation(1j),
        cirq.CircuitOperation(inner, repetitions=3, param_resolver={t: u}).with_tags("tag"),
        cirq.I(c),
        cirq.CircuitOperation(cirq.FrozenCircuit(cirq.measure(x, key="k"))).with_key_path(("in",)),
        cirq.measure(idle, y, key="m", invert_mask=(True,)),
        cirq.measure(z, a, key="m", invert_mask=(False, True)),
    )
    result = SweepSimulator().run(circuit, {"u": 1}, 2)
    assert result == cirq.Simulator().run(circuit, {"u": 1}, 2)
    assert result.records["m"].shape == (2, 2, 2)


def test_pauli_measurements():
    circuit = cirq.Circuit(
        cirq.H(a), cirq.CNOT(a, b), cirq.measure_single_paulistring(cirq.Y(a) * cirq.Y(b), key="yy")
    )
    assert SweepSimulator().run(circuit, repetitions=9) == cirq.Simulator().run(circuit, None, 9)


def test_a_confusion_map_comes_before_the_invert_mask():
    confusion = {(1,): np.array([[0.9, 0.1], [0.3, 0.7]])}
    measure = cirq.measure(a, b, key="m", invert_mask=(False, True), confusion_map=confusion)
    probabilities = SweepSimulator().probabilities(cirq.Circuit(cirq.X(b), measure))
    np.testing.assert_allclose(probabilities, [[0.7, 0.3, 0, 0]], atol=1e-14)


@pytest.mark.parametrize(
    ("operation", "values", "ones"),
    [
        (cirq.X.with_probability(t).on(a), [0.2, 0.7], [0.2, 0.7]),
        (cirq.CircuitOperation(cirq.FrozenCircuit(cirq.X(a)), repetitions=t), [1, 2], [1, 0]),
    ],
)
def test_symbols_that_are_not_angles(operation, values, ones):
    circuit = cirq.Circuit(operation, cirq.measure(a))
    probabilities = SweepSimulator().probabilities(circuit, cirq.Points("t", values))
    np.testing.assert_allclose(probabilities[:, 1], ones, atol=1e-14)


def test_a_circuit_is_compiled_once_and_again_when_it_changes(monkeypatch):
    compiled, compile_circuit = [], sampler_module.compile_circuit

    def counting(*args):
        compiled.append(args)
        return compile_circuit(*args)

    monkeypatch.setattr(sampler_module, "compile_circuit", counting)
    sampler, circuit = SweepSimulator(), cirq.Circuit(cirq.Z(a), cirq.measure(a, b, key="m"))

    def read():
        return sampler.run(circuit).measurements["m"].tolist()

    assert read() == read() == [[0, 0]]
    assert len(compiled) == 1
    circuit.insert(0, cirq.X(b))
    assert read() == [[0, 1]]
    circuit.moments[0] = cirq.Moment(cirq.X(a))
    assert read() == [[1, 0]]


def test_each_call_has_its_own_stream():
    first, second = SweepSimulator(seed=3), SweepSimulator(seed=np.int64(3))
    calls = [coins(first) for _ in range(3)]
    assert calls[0] != calls[1] != calls[2] != coins(SweepSimulator(seed=4))
    second.run(FLIPS, {"t": 0.5, "u": 0.5}, 1000)
    second.probabilities(COINS)
    second.skip_call()
    assert coins(second) == calls[2]


@pytest.mark.parametrize("seed", [None, np.random.default_rng(0), np.random.RandomState(0)])
def test_the_description_reproduces_any_sampler(seed):
    sampler = SweepSimulator(seed)
    description = json.loads(json.dumps(sampler.describe()))
    assert coins(SweepSimulator(description["seed"])) == coins(sampler)
    assert SweepSimulator(seed).describe() != description


def test_copies_carry_on_from_the_same_call():
    sampler = SweepSimulator(noise=cirq.depolarize(0.1))
    coins(sampler)
    copies = copy.deepcopy(sampler), pickle.loads(pickle.dumps(sampler))
    assert coins(copies[0]) == coins(copies[1]) == coins(sampler)


class Opaque(cirq.testing.SingleQubitGate):
    pass


READ_A, READ_B = cirq.measure(a, key="first"), cirq.measure(b, key="second")
LOOP = cirq.CircuitOperation(
    cirq.FrozenCircuit(cirq.H(a), READ_A),
    use_repetition_ids=False,
    repeat_until=cirq.KeyCondition(cirq.MeasurementKey("first")),
)


@pytest.mark.parametrize(
    ("operations", "message"),
    [
        ([READ_A, cirq.CNOT(a, b), READ_B], r"mid-circuit measurement 'first' of q\(0\)"),
        ([READ_A, cirq.X(b).with_classical_controls("first"), READ_B], "classical control"),
        ([LOOP], "classical control"),
        ([cirq.measure(cirq.LineQid(0, 3))], "qudit"),
        ([cirq.KrausChannel.from_channel(cirq.bit_flip(0.1), key="k").on(a), READ_A], "its key"),
        ([Opaque().on(a), READ_A], "Opaque"),
        ([cirq.H(a)], "no measurements"),
        ([READ_A, cirq.measure(b, c, key="first")], "'first' measures 1 qubits in one place and 2"),
    ],
)
def test_refusals_name_their_cause(operations, message):
    with pytest.raises(ValueError, match=message):
        SweepSimulator().run(cirq.Circuit(operations))


@pytest.mark.parametrize(
    ("params", "repetitions", "message"),
    [
        ({"t": 1}, 1, "symbol u"),
        (None, 1, "symbol t"),
        ([{"t": 1, "u": 0}, {"t": 1, "u": np.nan}], 1, "symbol u is nan at point 1"),
        ({"t": 1j, "u": 0}, 1, "symbol t"),
        ({"t": np.array([0, 1]), "u": 0}, 1, r"symbol t .* cirq.Points"),
        ({"t": 1, "u": 0}, -1, "repetitions .* -1"),
        ({"t": 1, "u": 0}, 2.5, "repetitions .* 2.5"),
    ],
)
def test_bad_arguments(params, repetitions, message):
    with pytest.raises(ValueError, match=message):
        SweepSimulator().run_sweep(FLIPS, params, repetitions)


@pytest.mark.parametrize("gate", [cirq.rx(np.nan), cirq.Z**np.nan])
@pytest.mark.parametrize("noise", [None, cirq.depolarize(0.1)])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_constant_angle_that_is_not_finite(gate, noise):
    with pytest.raises(ValueError, match="finite"):
        SweepSimulator(noise=noise).run(cirq.Circuit(gate.on(a), READ_A))


@pytest.mark.parametrize("n", [30, 1200])
def test_too_many_noisy_qubits_are_refused_before_allocating(n):
    qubits = cirq.LineQubit.range(n)
    circuit = cirq.Circuit(
        cirq.Moment(map(cirq.CZ, qubits[start::2], qubits[start + 1 :: 2]))
        for start in (0, 1, 0, 1)
    )
    circuit.append([cirq.CCZ(*qubits[:3]), cirq.measure(qubits, key="m")])
    with pytest.raises(LimitError, match=f"{n} qubits"):
        SweepSimulator(noise=cirq.depolarize(0.1)).run(circuit)


def test_too_many_outcomes_or_shots_are_refused_before_allocating():
    wide = cases.ladder_swap_test(20, 1)
    with pytest.raises(LimitError, match="40 measured qubits"):
        SweepSimulator().probabilities(wide, dict.fromkeys(cirq.parameter_names(wide), 0.1))
    with pytest.raises(LimitError, match=r"100,000,000,000 .* fewer repetitions") as refusal:
        SweepSimulator().run(COINS, repetitions=10**11)
    assert "qubits" not in str(refusal.value)


@pytest.mark.filterwarnings("ignore:Implicit expansion")
def test_a_list_for_the_only_symbol_is_a_sweep():
    circuit = cirq.Circuit(cirq.X(a) ** sympy.Symbol("s"), READ_A)
    results = SweepSimulator().run_sweep(circuit, {"s": [0, 1, 0]})
    assert [result.measurements["first"].item() for result in results] == [0, 1, 0]


@pytest.mark.parametrize("controls", [[a], [a, b]])
@pytest.mark.parametrize("noise", [None, cirq.depolarize(0)])
def test_a_symbolic_phase_under_a_control_may_be_minus_one(controls, noise):
    phase = cirq.global_phase_operation(t).controlled_by(*controls)
    circuit = cirq.Circuit(cirq.H(a), cirq.X(b), phase, cirq.H(a), READ_A)
    sampler, sweep = SweepSimulator(noise=noise), cirq.Points("t", [-1, 1])
    assert sampler.run_sweep(circuit, sweep, 20) == cirq.Simulator().run_sweep(circuit, sweep, 20)
    with pytest.raises(ValueError, match=r"log\(t\)"):
        sampler.run(circuit, {"t": 0.5})


@pytest.mark.parametrize("gate", [cirq.CZ, cirq.CNOT])
def test_a_google_noise_model_names_the_qubit_that_it_lacks(gate):
    properties = cirq_google.engine.load_device_noise_properties("rainbow")
    sampler = SweepSimulator(noise=cirq_google.NoiseModelFromGoogleNoiseProperties(properties))
    with pytest.raises(ValueError, match=r"no data for the qubit cirq.LineQubit\(0\).*GridQubit"):
        sampler.run(cirq.Circuit(gate(a, b), cirq.measure(a, b)))


def test_results_of_a_compact_sweep_are_cirqs_in_every_way():
    s, t = sympy.symbols("s t")
    a, b = cirq.LineQubit.range(2)
    circuit = cirq.Circuit(cirq.X(a) ** s, cirq.X(b) ** t, cirq.measure(a, b, key="m"))
    sweep = cirq.Points("t", [0, 1]) * cirq.Points("s", [1, 0, 1])
    ours, theirs = (
        each.run_sweep(circuit, sweep, 3) for each in (SweepSimulator(), cirq.Simulator())
    )
    assert pickle.loads(pickle.dumps(ours)) == theirs
    assert cirq.read_json(json_text=cirq.to_json(ours)) == theirs == ours
    assert (ours[1] + ours[1]).repetitions == 6
