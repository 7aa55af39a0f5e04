"""The private names of Cirq's that the package uses."""

import cirq
import cirq_google
import numpy as np
import pytest
import scipy.linalg
import sympy

import cirq_subpure as sp
from cirq_subpure.circuits.cirq_internals import ResultDict, eigen_generator, rotation_angle

t = sympy.Symbol("t")


@pytest.mark.parametrize("rotation", [cirq.rx, cirq.ry, cirq.rz])
@pytest.mark.parametrize("angle", [0.1, 2 * t + 1])
def test_a_rotations_angle_is_the_one_given(rotation, angle):
    assert rotation_angle(rotation(angle)) is angle


@pytest.mark.parametrize(
    "gate", [cirq.H**t, cirq.ISWAP**t, cirq.ZZPowGate(exponent=t, global_shift=0.3)], ids=str
)
def test_an_eigen_gate_is_the_exponential_of_its_generator(gate):
    expected = cirq.unitary(cirq.resolve_parameters(gate, {"t": 0.7}))
    actual = scipy.linalg.expm(0.7j * np.pi * eigen_generator(gate))
    np.testing.assert_allclose(actual, expected, atol=1e-12)


def test_a_gate_with_a_symbol_outside_its_exponent_has_no_generator():
    assert eigen_generator(cirq.PhasedISwapPowGate(phase_exponent=t, exponent=t)) is None


def test_a_result_makes_its_resolver_once_and_only_when_asked():
    made = []

    def make():
        made.append(cirq.ParamResolver({"t": 1}))
        return made[-1]

    result = ResultDict(make, {"m": np.zeros((2, 1, 1), np.int8)})
    assert result.repetitions == 2 and not made
    assert result.params is result.params is made[0]


def test_a_simulated_processor_returns_each_points_parameters():
    qubit = cirq.GridQubit(0, 0)
    circuit = cirq.Circuit(cirq.X(qubit) ** t, cirq.measure(qubit, key="m"))
    processor = cirq_google.engine.SimulatedLocalProcessor(
        processor_id="local", sampler=sp.SweepSimulator()
    )
    engine = cirq_google.engine.SimulatedLocalEngine([processor])
    results = engine.get_sampler("local").run_sweep(circuit, cirq.Zip(cirq.Points("t", [0, 1])))
    assert [result.params["t"] for result in results] == [0, 1]
    assert [result.measurements["m"].item() for result in results] == [0, 1]
