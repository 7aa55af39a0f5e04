"""Noise models in the sampler, against Cirq's density-matrix simulator."""

import dataclasses
import functools
import pickle

import cirq
import cirq_google
import numpy as np
import pytest
import sympy
from cirq.contrib import noise_models

from cirq_subpure.simulation import threads
from cirq_subpure.simulation.sampler.simulator import SweepSimulator
from tests.simulation import sampler_cases as cases


@functools.cache
def google_noise(processor):
    properties = cirq_google.engine.load_device_noise_properties(processor)
    return cirq_google.NoiseModelFromGoogleNoiseProperties(properties)


def native_swap_test(rows, entangler):
    """Layers of the gates that Google calibrates, on two rows of qubits."""
    rng = np.random.default_rng(0)

    def turns(exponents):
        return cirq.Moment(
            cirq.PhasedXZGate(x_exponent=x, z_exponent=0.2, axis_phase_exponent=0.5).on(qubit)
            for qubit, x in zip([*rows[0], *rows[1]], exponents, strict=False)
        )

    moments = []
    for start in (0, 1, 0):
        moments.append(turns(rng.choice(cases.SYMBOLS, 99)))
        moments.append(
            cirq.Moment(map(entangler, row[start::2], row[start + 1 :: 2]) for row in rows)
        )
        moments.append(cirq.Moment(cirq.Z(rows[0][1]) ** cases.SYMBOLS[0]))
    moments += [cirq.Moment(map(entangler, *rows)), turns(rng.random(99))]
    reads = [cirq.measure(row, key=key) for key, row in zip("zy", rows, strict=True)]
    return cirq.Circuit(*moments, cirq.Moment(reads))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("processor", "entangler", "n", "left"),
    [
        ("willow_pink", cirq.CZ, 4, 4),
        ("weber", cirq_google.SYC, 3, 3),
        ("rainbow", cirq.SQRT_ISWAP, 3, 1),
    ],
)
def test_googles_models(processor, entangler, n, left):
    noise = google_noise(processor)
    circuit = native_swap_test([cirq.GridQubit.rect(1, n, top, left) for top in (5, 6)], entangler)
    params = cases.points(np.random.default_rng(0), 2)
    expected = cases.cirq_probabilities(circuit, params, noise)
    assert abs(expected - cases.cirq_probabilities(circuit, params)).sum(axis=1).min() > 0.02

    sampler = SweepSimulator(0, noise)
    np.testing.assert_allclose(sampler.probabilities(circuit, params), expected, rtol=0, atol=1e-9)
    result = sampler.run_sweep(circuit, params, 30_000)[1]
    cases.assert_drawn_from(cases.outcomes_of(result, circuit), expected[1])


def test_noisy_copies_too_large_for_one_density_matrix():
    """Noise between the copies and the Bell measurement leaves P(no singlet) in closed form."""
    n, p = 8, 0.03
    first, second = cirq.LineQubit.range(n), cirq.LineQubit.range(n, 2 * n)
    circuit = cirq.Circuit(
        [[cirq.H(row[0]), map(cirq.CNOT, row, row[1:])] for row in (first, second)],
        cirq.phase_flip(p).on_each(first + second),
        map(cases.bell, first, second),
        cirq.measure(first, key="controls"),
        cirq.measure(second, key="targets"),
    )
    table = SweepSimulator().probabilities(circuit).reshape(2**n, 2**n)
    signs = (-1.0) ** np.bitwise_count(np.arange(2**n)[:, None] & np.arange(2**n))
    # A dephased GHZ state has two populations of 1/2 and two coherences of (1 - 2p)**n / 2.
    assert (table * signs).sum() == pytest.approx((1 + (1 - 2 * p) ** (2 * n)) / 2, abs=1e-12)


class NoiseOnLargeAngles(cirq.NoiseModel):
    """Quietly adds nothing to a symbolic gate, and treats one exact angle differently."""

    def noisy_operation(self, operation):
        if not isinstance(operation.gate, cirq.YPowGate) or cirq.is_parameterized(operation):
            return operation
        exponent = operation.gate.exponent
        strength = 0.4 if exponent == 0 else min(abs(exponent) / 4, 0.3)
        return [operation, cirq.bit_flip(strength).on(*operation.qubits)]


class SubclassOfABlindModel(cirq.ConstantQubitNoiseModel):
    def noisy_moment(self, moment, system_qubits):
        if cirq.is_parameterized(moment):
            return moment
        return super().noisy_moment(moment, system_qubits)


def over_rotate(operation):
    return operation**1.1 if isinstance(operation.gate, cirq.YPowGate) else operation


@pytest.mark.parametrize(
    "noise",
    [
        cirq.depolarize(0.02),
        cirq.rx(0.1),
        cirq.ConstantQubitNoiseModel(cirq.amplitude_damp(0.1), prepend=True),
        noise_models.DepolarizingWithDampedReadoutNoiseModel(0.01, 0.05, 0.1),
        cirq.devices.noise_model.GateSubstitutionNoiseModel(over_rotate),
        NoiseOnLargeAngles(),
        SubclassOfABlindModel(cirq.bit_flip(0.1)),
    ],
    ids=lambda noise: type(noise).__name__,
)
def test_any_model_acts_as_on_the_resolved_circuit(noise):
    circuit = cases.ladder_swap_test(2, 2)
    params = cases.points(np.random.default_rng(0), 2, sorted(cirq.parameter_names(circuit)))
    params[1]["a_2"] = 0.0
    expected, sampler = cases.cirq_probabilities(circuit, params, noise), SweepSimulator(0, noise)
    np.testing.assert_allclose(sampler.probabilities(circuit, params), expected, rtol=0, atol=1e-12)
    for result, row in zip(sampler.run_sweep(circuit, params, 10_000), expected, strict=True):
        cases.assert_drawn_from(cases.outcomes_of(result, circuit), row)


def test_a_swept_wait_decays_as_it_should():
    qubit, rate = cirq.q(0), 1e-3
    noise = cirq.devices.ThermalNoiseModel(
        {qubit}, {}, cool_rate_GHz=rate, require_physical_tag=False
    )
    circuit = cirq.Circuit(
        cirq.X(qubit), cirq.wait(qubit, nanos=sympy.Symbol("t")), cirq.measure(qubit)
    )
    times = [0.0, 300.0, 2000.0]
    ones = SweepSimulator(noise=noise).probabilities(circuit, cirq.Points("t", times))[:, 1]
    np.testing.assert_allclose(ones, np.exp(-rate * np.array(times)), atol=1e-9)


def test_noise_after_a_measurement_cannot_change_it():
    circuit = cirq.Circuit(cirq.measure(cirq.LineQubit.range(2), key="m"))
    assert SweepSimulator(noise=cirq.X).probabilities(circuit).tolist() == [[1, 0, 0, 0]]


def test_fingerprints_tell_models_apart():
    def mark(noise):
        return SweepSimulator(0, noise).describe()["noise"]

    flip = cirq.bit_flip(0.1)
    known = [None, flip, cirq.bit_flip(0.2), cirq.ConstantQubitNoiseModel(flip, prepend=True)]
    known += [google_noise("rainbow"), google_noise("weber")]
    marks = list(map(mark, known))
    assert len(set(marks)) == len(known)
    assert marks == list(map(mark, pickle.loads(pickle.dumps(known))))
    # With nothing to go by, two samplers must not pass for the same one.
    for unknown in (NoiseOnLargeAngles(), SubclassOfABlindModel(flip)):
        assert mark(unknown) != mark(unknown)


def test_the_order_of_calibration_tables_is_no_part_of_a_fingerprint():
    """Cirq's order differs between processes, and a resumed run must recognise its sampler."""
    properties = cirq_google.engine.load_device_noise_properties("rainbow")
    errors = dict(reversed(properties.gate_pauli_errors.items()))
    reordered = dataclasses.replace(properties, gate_pauli_errors=errors)
    first, second = (
        SweepSimulator(0, cirq_google.NoiseModelFromGoogleNoiseProperties(each)).describe()
        for each in (properties, reordered)
    )
    assert first == second


def test_zero_and_minus_zero_are_one_angle():
    circuit = cirq.Circuit(cirq.rx(-cases.SYMBOLS[0]).on(cirq.q(0)), cirq.measure(cirq.q(0)))
    sweep = cirq.Points(cases.SYMBOLS[0], [0.0, -0.0, np.pi])
    ones = SweepSimulator(noise=cirq.bit_flip(0.1)).probabilities(circuit, sweep)[:, 1]
    np.testing.assert_allclose(ones, [0.1, 0.1, 0.9], atol=1e-14)


class DampBoth(cirq.testing.TwoQubitGate):
    def _decompose_(self, qubits):
        return cirq.amplitude_damp(0.3).on_each(qubits)


def test_a_channel_given_only_by_its_decomposition():
    qubits = cirq.LineQubit.range(2)
    circuit = cirq.Circuit(cirq.X.on_each(qubits), DampBoth().on(*qubits), cirq.measure(qubits))
    expected = np.kron([0.3, 0.7], [0.3, 0.7])
    np.testing.assert_allclose(SweepSimulator().probabilities(circuit)[0], expected, atol=1e-14)


def test_shots_do_not_depend_on_the_number_of_threads(monkeypatch):
    circuit = cases.ladder_swap_test(6, 2)
    params = cases.points(np.random.default_rng(0), 40, sorted(cirq.parameter_names(circuit)))

    def figures(n_threads):
        monkeypatch.setattr(threads, "count", lambda: n_threads)
        results = SweepSimulator(0).run_sweep(circuit, params, 1000)
        table = SweepSimulator(noise=cirq.amplitude_damp(0.01)).probabilities(circuit, params)
        return table.tobytes(), [result.measurements["m"].tobytes() for result in results]

    assert figures(1) == figures(3)
