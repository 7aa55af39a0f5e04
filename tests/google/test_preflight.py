import dataclasses

import cirq
import cirq_google
import numpy as np
import pytest
import sympy
from cirq_google.api import v2
from cirq_google.engine import engine_validator

import cirq_subpure as sp
from cirq_subpure.circuits.measuring import measured
from cirq_subpure.circuits.table import ONE_POINT, Table
from cirq_subpure.errors import LimitError
from cirq_subpure.execution.target import Job, chunks
from cirq_subpure.google import chip
from tests.google.circuits import swap_test

LINE = cirq.LineQubit.range(2)


def table(prefix, rows, columns):
    values = np.random.default_rng(0).random((rows, columns))
    return Table(tuple(f"{prefix}_{i}" for i in range(columns)), values)


def job_of(data, settings, repetitions):
    return Job("", "test", measured(cirq.H(LINE[0]), LINE), data, settings, repetitions, {})


def test_figures_agree_with_the_device_and_the_serialiser():
    backend, circuit = sp.google.virtual("willow_pink"), swap_test(sp.ladder_ansatz(4, 3))
    compiled, figures = backend.compile(circuit), backend.figures(circuit)
    times = cirq_google.engine.load_device_noise_properties("willow_pink").gate_times_ns
    assert figures.nanos == sum(max(times[type(op.gate)] for op in m) for m in compiled[:-1])
    assert (figures.n_qubits, figures.moments) == (8, len(compiled))
    message = cirq_google.CIRCUIT_SERIALIZER.serialize(compiled).SerializeToString()
    assert figures.n_bytes == len(message)


@pytest.mark.parametrize("depth", [650, 1000], ids=["once compiled", "before routing"])
def test_a_long_circuit_is_refused_with_its_figures_and_nothing_is_spent(depth):
    backend = sp.google.virtual("willow_pink")
    circuit = measured([cirq.ry(sympy.Symbol("t")).on(LINE[0]), cirq.CZ(*LINE)] * depth, LINE)
    with pytest.raises(
        LimitError, match=rf"{depth:,} two-qubit gates and 4\d\.\d µs.*40 µs.*depth"
    ):
        backend.start(circuit, Table(("t",), np.ones((1, 1))), purpose="test")()
    assert backend.spent == 0


def test_the_limits_are_those_of_googles_validator():
    assert chip.MAX_MOMENTS == engine_validator.MAX_MOMENTS
    assert 2 * chip.MAX_BYTES == engine_validator.MAX_MESSAGE_SIZE


@pytest.mark.parametrize(("limit", "unit"), [("MAX_MOMENTS", "moments"), ("MAX_BYTES", "bytes")])
def test_moments_and_bytes_are_limited(monkeypatch, limit, unit):
    monkeypatch.setattr(chip, limit, 10)
    with pytest.raises(LimitError, match=f"{unit}, and the limit is 10"):
        sp.google.virtual("willow_pink").compile(swap_test(sp.ladder_ansatz(3, 2)))


def test_an_angle_that_cannot_be_sent_is_refused():
    circuit = measured(cirq.ry(sympy.sin(sympy.Symbol("t"))).on(LINE[0]), LINE)
    with pytest.raises(ValueError, match="cannot be serialised"):
        sp.google.virtual("willow_pink").compile(circuit)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("data", "settings", "repetitions"),
    [
        ((3000, 500), (1, 3), 1),
        ((2, 3), (3000, 500), 1),
        ((400, 63), (37, 36), 1000),
        ((10_000, 3), (1, 3), 100),
    ],
)
def test_each_job_of_a_split_sweep_fits(data, settings, repetitions):
    whole = job_of(table("x", *data), table("w", *settings), repetitions)
    most = sp.google.virtual("willow_pink").target.points_per_job(whole)
    assert whole.points / 20 < most < whole.points
    rows, columns = next(chunks(len(whole.data), len(whole.settings), most))
    job = dataclasses.replace(whole, data=whole.data[rows], settings=whole.settings[columns])
    message = v2.run_context_to_proto(job.sweep, repetitions, use_float64=True)
    assert message.ByteSize() <= chip.MAX_BYTES
    assert job.points * repetitions <= 1_500_000
    assert cirq_google.engine.estimate_run_sweep_time(job.circuit, job.sweep, repetitions) <= 300


def test_too_many_repetitions_are_refused():
    with pytest.raises(LimitError, match="1,500,000 repetitions"):
        sp.google.virtual("willow_pink").target.points_per_job(
            job_of(ONE_POINT, ONE_POINT, 1_500_001)
        )


@pytest.mark.slow
def test_a_single_point_of_over_five_minutes_is_refused():
    wide = cirq.LineQubit.range(100)
    slow = measured([cirq.X.on_each(wide)] * 1500, wide)
    job = dataclasses.replace(job_of(ONE_POINT, ONE_POINT, 1_500_000), circuit=slow)
    seconds = cirq_google.engine.estimate_run_time(slow, job.repetitions)
    with pytest.raises(LimitError, match=f"300 s.* {seconds:.0f} s"):
        sp.google.virtual("willow_pink").target.points_per_job(job)


def test_seconds_are_googles_estimate():
    job = job_of(table("x", 20, 3), table("w", 5, 2), 1000)
    expected = cirq_google.engine.estimate_run_sweep_time(job.circuit, job.sweep, 1000)
    assert sp.google.virtual("willow_pink").target.cost(job).seconds == expected
