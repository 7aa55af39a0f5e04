"""Wide registers from shots: on the light cone, without noise, and through the Engine."""

import cirq
import numpy as np
import pytest
import sympy

import cirq_subpure as sp
from cirq_subpure.backends.sampled.fold import SampledStage2
from cirq_subpure.circuits.cut import Cut
from cirq_subpure.circuits.stage_2 import Fold
from cirq_subpure.google.compiler import pipeline
from tests.google.engine_service import PROCESSOR
from tests.reference import final_state, purity

T = sympy.Symbol("t")


def trotter_step(n_qubits, times=(0.1, 0.2), start=cirq.H, noise=()):
    line = cirq.LineQubit.range(n_qubits)
    links = [x for first in (1, 0) for x in range(first, n_qubits - 1, 2)]
    couplings = [cirq.ZZ(line[x], line[x + 1]) ** T for x in links]
    circuit = cirq.Circuit(start.on_each(line), couplings, cirq.rx(T).on_each(line), noise)
    return sp.PreparedStates(circuit, cirq.Points("t", times))


def brick_with_angles(n_qubits):
    """A brick layer whose angles depend only on the distance from the middle."""
    return sp.brick_ansatz(n_qubits, 1), np.tile(np.sin(np.arange(n_qubits) - n_qubits // 2), 2)


def purities_by_cirq():
    ansatz, angles = brick_with_angles(8)
    encoded = [final_state(ansatz.resolve(angles), 8, x) for x in trotter_step(8).vectors]
    return np.array([purity(state, range(4)) for state in encoded])


def assert_within_errors(values, expected, stderr):
    """Four standard errors, each small enough to mean something."""
    assert (stderr < 0.04).all()
    assert (abs(values - expected) < 4 * stderr).all()


def shots(repetitions=4000, **options):
    return sp.Sampled(sp.SweepSimulator(0), repetitions, **options)


@pytest.fixture(scope="module")
def encoder():
    encoder = sp.SubsystemEncoder("brick", depth=1, restarts=1, random_state=0)
    return encoder.fit(trotter_step(40, [0.15]))


def test_a_shallow_circuit_is_the_same_job_at_any_width():
    jobs = []
    for n_qubits in (12, 100):
        (ansatz, angles), backend = brick_with_angles(n_qubits), shots()
        frame = sp.PurityObjective(ansatz, trotter_step(n_qubits), backend=backend).estimate(angles)
        assert_within_errors(frame["purity"], purities_by_cirq(), frame["stderr"])
        assert_within_errors(frame["purity_b"], purities_by_cirq(), frame["purity_b_stderr"])
        assert frame["purity_whole"].isna().all()
        ((job, _),) = backend.jobs
        assert set(frame["n_qubits_run"]) == {len(job.circuit.all_qubits())} == {12}
        jobs.append(job)
    assert len(jobs[0].circuit) == len(jobs[1].circuit)
    np.testing.assert_array_equal(jobs[0].data.values, jobs[1].data.values)


def test_the_whole_circuit_runs_when_asked_for():
    ansatz, angles = brick_with_angles(40)
    backend = shots(light_cone=False)
    frame = sp.PurityObjective(ansatz, trotter_step(40), backend=backend).estimate(angles)
    assert_within_errors(frame["purity"], purities_by_cirq(), frame["stderr"])
    assert set(frame["n_qubits_run"]) == {80}
    assert set(frame["purity_whole"]) == {1}


@pytest.mark.parametrize("cut", [{}, {"n_a": 1}, {"blocks": [2, 4, 5, 1]}])
def test_the_gradient_on_the_cone_is_the_exact_one(cut):
    line = cirq.LineQubit.range(12)
    ansatz = cirq.Circuit(cirq.ry(T).on_each(line), cirq.CZ(line[5], line[6]), cirq.CZ(*line[:2]))
    states = sp.PreparedStates(cirq.Circuit(cirq.rx(T).on_each(line)), cirq.Points("t", [0.3]))
    exact, sampled = (
        sp.PurityObjective(ansatz, states, backend=each, **cut).value_and_gradient([0.7])
        for each in (None, shots(20_000))
    )
    # Three standard errors of a sum of eight means.
    assert np.hstack(sampled) == pytest.approx(np.hstack(exact), abs=0.06)


def test_a_channel_far_from_the_cut_still_lowers_the_purity():
    states = trotter_step(40, [0.0], noise=cirq.phase_flip(0.5).on(cirq.LineQubit(0)))
    frame = sp.PurityObjective(cirq.Circuit(), states, backend=shots()).estimate([])
    assert_within_errors(frame["purity"], 0.5, frame["stderr"])
    assert frame["purity_b"].item() == 1


def test_a_wide_register_is_trained_and_aligned_from_shots():
    states, backend = trotter_step(16, [0.25]), shots(1000)
    encoder = sp.SubsystemEncoder("cone", depth=1, restarts=2, backend=backend, random_state=0)
    frame = encoder.fit(states).evaluate(states, backend=sp.Exact())
    assert frame["purity"].item() > 0.95 > 0.8 > frame["input_purity"].item()
    # Unaligned, an outcome of eight qubits in |+⟩ has a probability of 0.004.
    assert frame["acceptance"].item() > 0.5
    widths = {(job.purpose == "pilot", len(job.circuit.all_qubits())) for job, _ in backend.jobs}
    # The fold is fitted to shots of the whole register.
    assert max(widths) == (True, 16)
    assert encoder.n_qubits_run_ == max(width for is_pilot, width in widths if not is_pilot)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_register_that_noise_cannot_follow_whole_is_still_fitted():
    backend = sp.Sampled(sp.SweepSimulator(0, cirq.depolarize(0.001)), 100)
    options = {"depth": 1, "restarts": 1, "max_steps": 1, "align": False, "random_state": 0}
    encoder = sp.SubsystemEncoder("brick", backend=backend, **options).fit(trotter_step(40))
    assert encoder.fold_ == "any-outcome" and backend.spent > 0


@pytest.mark.slow
def test_forty_qubits_have_their_exact_purity_on_willow(encoder):
    states, willow = trotter_step(40), sp.google.virtual("willow_pink", 4000, seed=0)
    frame = sp.PurityObjective(encoder.ansatz_, states, backend=willow).estimate(encoder.angles_)
    exact = encoder.evaluate(states)["purity"].to_numpy()
    assert_within_errors(frame["purity"], exact, frame["stderr"])
    assert (frame["raw_purity"] < exact - 4 * frame["raw_stderr"]).all()
    assert set(frame["n_qubits_run"]) == {12}


@pytest.mark.slow
def test_their_fold_has_the_exact_acceptance_without_noise(encoder):
    states, backend = trotter_step(40), shots()
    frame, exact = encoder.evaluate(states, backend=backend), encoder.evaluate(states)
    assert_within_errors(frame["acceptance"], exact["acceptance"], frame["acceptance_stderr"])
    assert (exact["acceptance"] > 0.5).all()
    assert {len(j.circuit.all_qubits()) for j, _ in backend.jobs if j.purpose == "fold"} == {41}


def test_the_pilot_chooses_among_outcomes_past_63_bits():
    line = cirq.LineQubit.range(128)
    circuit = cirq.Circuit(cirq.rx(T).on(line[0]), cirq.X(line[-1]))
    states = sp.PreparedStates(circuit, cirq.Points("t", [np.pi, 0]))
    choice = SampledStage2(shots(50), states, cirq.Circuit(), Fold(Cut.of(128))).choice
    assert choice.outcome.tolist() == [1, 1]
    assert choice.flip.tolist() == [2**63 + 1, 1]


@pytest.mark.parametrize("name", ["willow_pink", "depolarizing"])
def test_what_noise_cannot_follow_is_refused_before_any_job(encoder, monkeypatch, name):
    monkeypatch.setattr(pipeline, "_laid_out", lambda *_: pytest.fail("It was compiled."))
    backend = sp.Sampled(sp.SweepSimulator(noise=cirq.depolarize(0.01)))
    backend = sp.google.virtual(name) if name == "willow_pink" else backend
    with pytest.raises(sp.LimitError, match=r"noisy state of 41 qubits.*light cone"):
        encoder.evaluate(trotter_step(40), backend=backend)
    assert backend.spent == 0


def test_the_pairs_of_a_alone_are_mitigated_where_all_cannot_meet(monkeypatch):
    monkeypatch.setattr("cirq_subpure.backends.sampled.purity.ALWAYS_WHOLE", 0)
    block = cirq.GridQubit.rect(3, 3, top=5, left=5)
    willow = sp.google.virtual("willow_pink", 4000, seed=0, qubits=block, light_cone=False)
    (ansatz, angles), states = brick_with_angles(4), trotter_step(4)
    objective = sp.PurityObjective(ansatz, states, backend=willow)
    frame, exact = objective.estimate(angles), sp.PurityObjective(ansatz, states).estimate(angles)
    assert_within_errors(frame["purity"], exact["purity"], frame["stderr"])
    assert frame[["purity_b", "purity_whole", "raw_purity_whole"]].isna().all(axis=None)
    assert {counts.n_bits for _, counts in willow.jobs} == {4}
    # Training must not take the shots in which A scores −1 for errors.
    (losses,) = objective.point_losses(np.tile(angles, (1, 2, 1)), np.arange(2), None)
    assert 1 - losses == pytest.approx(frame["raw_purity"], abs=0.06)
    assert objective.score(angles, None, None).floor is None


def test_ten_qubits_a_copy_are_simulated_under_noise_over_the_pairs_of_a():
    noise = cirq.depolarize(1e-5)
    backend = sp.Sampled(sp.SweepSimulator(0, noise), 4000, light_cone=False)
    ansatz, angles = brick_with_angles(10)
    frame, exact = (
        sp.PurityObjective(ansatz, trotter_step(10, [0.2]), backend=each).estimate(angles)
        for each in (backend, None)
    )
    assert_within_errors(frame["purity"], exact["purity"], frame["stderr"])
    assert frame["purity_b"].isna().all()


@pytest.mark.parametrize("has_b", [True, False])
def test_reanalysis_says_only_what_was_measured(store, monkeypatch, has_b):
    monkeypatch.setattr(sp.Sampled, "can_pair", lambda *_: has_b)
    states = trotter_step(16, start=cirq.ry(0.5))
    encoder = sp.SubsystemEncoder("brick", depth=1, restarts=1, max_steps=1, align=False)
    encoder.fit(states)
    with sp.experiment("wide", store=store, backend=shots(light_cone=has_b)) as run:
        live = encoder.evaluate(states, backend=run.backend)
    columns = ["input_purity", "purity", "stderr", "purity_b", "purity_whole"]
    for n_a in (None, 8):
        again = sp.reanalyse(store, run.run_id, n_a=n_a)
        np.testing.assert_array_equal(again[columns], live[columns])
    assert again["purity_whole"].isna().all()
    assert again["purity_b"].notna().all() == has_b
    with pytest.warns(UserWarning, match="purity at n_a=14 is NaN"):
        assert sp.reanalyse(store, run.run_id, n_a=14)["purity"].isna().all()
    if not has_b:
        other = sp.reanalyse(store, run.run_id, n_a=3)
        exact = sp.PurityObjective(encoder.ansatz_, states, n_a=3).estimate(encoder.angles_)
        assert_within_errors(other["purity"], exact["purity"], other["stderr"])


def on_engine(service, **options):
    raw = {"mitigate": False, "twirl": False, "check": False}
    return sp.google.processor(service.engine(), PROCESSOR, 1000, 10_000, **raw, **options)


@pytest.mark.slow
def test_two_whole_copies_of_24_qubits_come_back_from_the_engine(service, store):
    ansatz, angles = brick_with_angles(24)
    with sp.experiment("wide", store=store, backend=on_engine(service, light_cone=False)) as run:
        frame = sp.PurityObjective(ansatz, trotter_step(24), backend=run.backend).estimate(angles)
    assert_within_errors(frame["purity"], purities_by_cirq(), frame["stderr"])
    assert frame[["purity_b", "purity_whole"]].isna().all(axis=None)

    (sent,) = service.executions
    # No SWAP: on each link two CZs for ZZ and one for the brick, and then the 12 joins.
    assert sum(len(op.qubits) == 2 for op in sent.circuit.all_operations()) == 2 * 23 * 3 + 12
    assert (len(sent.circuit.all_qubits()), len(sent.circuit[-1].qubits)) == (48, 24)
    counts = store.counts(run.run_id)
    signs = [(-1) ** (bits & bits >> 1 & 0x555555).bit_count() for bits in counts["outcome"]]
    by_hand = (counts["count"] * signs).groupby(counts["point"]).sum() / 1000
    assert by_hand.tolist() == pytest.approx(frame["purity"].tolist())


@pytest.mark.slow
def test_a_fold_of_41_qubits_comes_back_from_the_engine(service, store):
    states = trotter_step(40, [0.2], start=cirq.ry(0.5))
    encoder = sp.SubsystemEncoder(depth=0, align=False).fit(states)
    with sp.experiment("wide", store=store, backend=on_engine(service)) as run:
        frame = encoder.evaluate(states, backend=run.backend)
    exact = encoder.evaluate(states)["acceptance"]
    assert 0.2 < exact.item() < 0.8
    assert_within_errors(frame["acceptance"], exact, frame["acceptance_stderr"])

    assert max(len(each.circuit.all_qubits()) for each in service.executions) == 41
    (job_id,) = store.jobs(run.run_id).query("purpose == 'fold'")["job_id"]
    counts = store.counts(run.run_id, job_id)
    kept = counts["count"][counts["outcome"] % 2**20 == 0]
    assert kept.sum() / 1000 == frame["acceptance"].item()


def test_a_read_out_too_wide_for_noise_is_refused_before_the_encoder_trains():
    backend = sp.Sampled(sp.SweepSimulator(0, cirq.depolarize(0.001)))
    encoder = sp.SubsystemEncoder("brick", depth=1, backend=backend)
    with pytest.raises(sp.LimitError, match="noisy state of 41 qubits"):
        sp.CompressedClassifier(encoder, readout="joint").fit(trotter_step(40), [0, 1])
    assert backend.spent == 0
