"""The device, its calibration and its configurations, as Google documents them."""

import cirq
import cirq_google
import numpy as np
import pytest
from cirq_google.engine.engine_client import EngineClient

import cirq_subpure as sp
from tests.google.engine_child import X, backend_at, fit
from tests.google.engine_service import CZ_ERROR, PROCESSOR


def pairs_used(execution):
    return {op.qubits for op in execution.circuit.all_operations() if op.gate == cirq.CZ}


def test_errors_are_read_under_their_documented_names(service):
    chip, metrics = backend_at(service.port).chip, service.snapshots["1"]
    assert len(chip.qubits) == 105
    for site, qubit in enumerate(chip.qubits):
        misread = metrics["zero_error"][qubit,] + metrics["one_error"][qubit,]
        assert chip.readout_error[site] == pytest.approx(np.mean(misread))
        assert [chip.pulse_error[site]] == metrics["sq_rb_pauli_error"][qubit,]
    for pair, (error,) in metrics[CZ_ERROR].items():
        assert chip.coupler_error[tuple(map(chip.qubits.index, pair))] == error
    # No documented metric is about waiting. The bundled calibration has two that are.
    measured = np.median(sp.google.virtual(PROCESSOR).chip.idle_error)
    assert np.median(chip.idle_error) == pytest.approx(measured, rel=0.5)


def test_a_pair_with_no_metric_gets_no_gate(service):
    fit(backend_at(service.port), max_steps=1)
    dead = set(map(frozenset, pairs_used(service.executions[-1])))

    def drop(metrics):
        pairs = metrics[CZ_ERROR]
        metrics[CZ_ERROR] = {pair: pairs[pair] for pair in pairs if frozenset(pair) not in dead}

    service.recalibrate(drop)
    fit(backend_at(service.port), max_steps=1)
    assert dead.isdisjoint(map(frozenset, pairs_used(service.executions[-1])))


def test_an_inferred_error_below_zero_is_no_reward(service):
    def undershoot(metrics):
        metrics[CZ_ERROR] = {pair: [-1e-4] for pair in metrics[CZ_ERROR]}

    service.recalibrate(undershoot)
    assert backend_at(service.port).chip.coupler_error.min() == 0


@pytest.mark.parametrize("name", ["zero_error", "one_error", "sq_rb_pauli_error", CZ_ERROR])
def test_a_metric_that_is_renamed_is_missed_aloud(service, name):
    service.recalibrate(lambda metrics: metrics.update(renamed=metrics.pop(name)))
    with pytest.warns(UserWarning, match=f"no '{name}'.*'renamed'"):
        backend_at(service.port)


def test_a_virtual_engine_keeps_a_calibration_with_the_documented_names(service):
    processor = cirq_google.engine.SimulatedLocalProcessor(
        processor_id=PROCESSOR, device=service.device, calibrations={0: service.snapshots["1"]}
    )
    engine = cirq_google.engine.SimulatedLocalEngine([processor])
    backend = sp.google.processor(engine, PROCESSOR, max_repetitions=1000)
    assert backend.chip.fingerprint == backend_at(service.port).chip.fingerprint


def test_the_processor_is_not_read_again_for_every_job(service):
    fit(backend_at(service.port))
    assert service.calls["GetQuantumProcessorConfig"] == 1 < len(service.executions)


def test_the_default_run_is_called_default(service):
    service.default_run = ""
    backend_at(service.port)
    assert service.config_requests == ["configAutomationRuns/default/configs/default"]


@pytest.mark.parametrize("configs", [["default"], []])
def test_a_client_without_current_calibrations(service, monkeypatch, configs):
    for name in ("get_current_calibration", "get_current_calibration_async"):
        monkeypatch.delattr(EngineClient, name, raising=False)
    service.configs = configs
    backend = backend_at(service.port)
    assert backend.calibration.timestamp == 1
    assert fit(backend, max_steps=1).score(X) > 0
