"""Preparations with channels against Cirq's density matrices, and swept values in the results."""

import cirq
import numpy as np
import pandas as pd
import pytest
import sympy

import cirq_subpure as sp

LINE, T = cirq.LineQubit.range(4), sympy.Symbol("t")
SWEEP = cirq.Linspace("t", 0.2, 1.4, 4)


class Leak(cirq.testing.SingleQubitGate):
    def _kraus_(self):
        return cirq.kraus(cirq.amplitude_damp(0.3))


NOISY = cirq.Circuit(
    cirq.ry(T).on_each(LINE),
    Leak().on(LINE[1]),
    cirq.CNOT(*LINE[1:3]),
    cirq.CNOT(*LINE[:2]),
    cirq.depolarize(0.2).on(LINE[0]),
    cirq.H(LINE[3]),
    cirq.phase_flip(0.05).on(LINE[3]),
)
STATES = sp.PreparedStates(NOISY, SWEEP)


def exact_purities(after):
    rows = []
    for point in SWEEP:
        rho = cirq.final_density_matrix(NOISY + after, param_resolver=point, dtype=np.complex128)
        parts = (cirq.partial_trace(rho.reshape([2] * 8), kept) for kept in ([0, 1], [2, 3]))
        rows.append([np.sum(np.abs(each) ** 2) for each in (*parts, rho)])
    return pd.DataFrame(rows, columns=["purity", "purity_b", "purity_whole"])


@pytest.fixture(scope="module")
def encoder():
    backend = sp.Sampled(sp.SweepSimulator(seed=0), 200)
    options = {"depth": 1, "restarts": 1, "max_steps": 15, "random_state": 0}
    return sp.SubsystemEncoder(**options, backend=backend).fit(STATES)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["shots", "willow_pink", "untwirled"])
def test_purities_are_those_of_the_density_matrix(encoder, name, tmp_path):
    backend = sp.Sampled(sp.SweepSimulator(seed=1), 8000)
    if name != "shots":
        backend = sp.google.virtual("willow_pink", 8000, seed=1, twirl=name != "untwirled")
    with sp.experiment("mixed", store=tmp_path / "runs.db", backend=backend) as run:
        frame = encoder.evaluate(STATES, backend=run.backend)
    truth = exact_purities(encoder.circuit_)
    assert truth["purity"].max() < 0.8
    for column, error in zip(
        truth, ["stderr", "purity_b_stderr", "purity_whole_stderr"], strict=True
    ):
        assert (np.abs(frame[column] - truth[column]) < 3.5 * frame[error]).all()
        assert frame[error].max() < 0.04
    before = np.abs(frame["input_purity"] - exact_purities(cirq.Circuit())["purity"])
    assert (before < 3.5 * frame["input_purity_stderr"]).all()
    again = sp.reanalyse(tmp_path / "runs.db", run.run_id)
    np.testing.assert_allclose(again["purity"], frame["purity"])


def test_what_needs_pure_states_is_refused_before_any_shot(encoder):
    backend = sp.Sampled(sp.SweepSimulator())
    with pytest.raises(ValueError, match="Exact simulation needs pure states"):
        sp.SubsystemEncoder().fit(STATES)
    with pytest.raises(ValueError, match="backwards needs pure states"):
        encoder.evaluate(STATES, backend=backend, decode=True)
    assert backend.spent == 0
    willow = sp.google.virtual("willow_pink")
    real = sp.google.Processor(cirq.ZerosSampler(), willow.chip.device, None, name="real")
    with pytest.raises(ValueError, match="cannot run the channel"):
        encoder.evaluate(STATES, backend=real)
    with pytest.raises(ValueError, match="must be unitary, and"):
        sp.Ansatz(NOISY)
    with pytest.raises(ValueError, match="channels with no symbols"):
        sp.PreparedStates(NOISY + cirq.X(LINE[0]).with_probability(T), SWEEP)


def test_channels_are_part_of_a_fingerprint():
    circuits = (NOISY + cirq.bit_flip(p).on(LINE[0]) for p in (0.1, 0.2))
    weak, strong = (sp.PreparedStates(circuit, SWEEP) for circuit in circuits)
    for rounded in (False, True):
        assert weak.fingerprint(rounded=rounded) != strong.fingerprint(rounded=rounded)


def test_swept_values_are_columns_that_never_pass_for_a_figure(tmp_path):
    circuit = cirq.Circuit(cirq.ry(T)(LINE[0]), cirq.CNOT(*LINE[:2]) ** sympy.Symbol("amplified"))
    states = sp.PreparedStates(circuit, SWEEP * cirq.Points("amplified", [0.5, 1]))
    encoder = sp.SubsystemEncoder(depth=1, store=tmp_path / "runs.db", random_state=0).fit(states)
    frame = encoder.evaluate(states[[7, 1]])
    assert frame[["t", "symbol_amplified"]].to_dict("list") == {
        "t": [1.4, 0.2],
        "symbol_amplified": [1, 1],
    }
    np.testing.assert_allclose(frame["input_purity"], 1 - np.sin(frame["t"]) ** 2 / 2)
    assert "amplified" not in sp.summarize(frame)
    assert sp.Store(tmp_path / "runs.db").samples()["t"].nunique() == 4
