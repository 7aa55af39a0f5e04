import contextlib
import shutil
from pathlib import Path

import cirq
import cirq_google
import hypothesis
import hypothesis.strategies as st
import numpy as np
import pandas as pd
import pytest
import sympy

import cirq_subpure as sp
from cirq_subpure.circuits.cut import Cut
from cirq_subpure.circuits.lowering import RotationForm
from cirq_subpure.estimates import mitigation as mitigation
from cirq_subpure.estimates.counts import Counts
from cirq_subpure.estimates.mitigation import ReadoutErrors, Share, Shots, stabilizer_purities
from cirq_subpure.google.backend import ChipTarget
from cirq_subpure.google.mitigated import CliffordForm
from cirq_subpure.report.family import families
from tests.google.circuits import states
from tests.google.test_twirling import AfterEachCZ, measured, willow_on
from tests.store.stores import query

LADDER = sp.ladder_ansatz(4, 3)
HALVES = Cut.of(4).halves
ANGLES = np.random.default_rng(0).uniform(0, 2 * np.pi, 12)


def purity(vector, block):
    n_qubits = len(vector).bit_length() - 1
    rho = cirq.density_matrix_from_state_vector(vector, list(block), qid_shape=(2,) * n_qubits)
    return np.trace(rho @ rho).real


def willow_with(noise, repetitions=4000):
    chip = sp.google.virtual("willow_pink")
    sampler = sp.SweepSimulator(seed=0, noise=noise)
    return sp.google.Processor(sampler, chip.chip.device, chip.calibration, repetitions)


def readout_noise_only():
    properties = cirq_google.engine.load_device_noise_properties("willow_pink")
    properties = properties.with_params(
        t1_ns=1e15,
        tphi_ns=1e15,
        gate_pauli_errors=0.0,
        fsim_errors=cirq.PhasedFSimGate(0),
        readout_errors=[0.04, 0.12],
    )
    return cirq_google.NoiseModelFromGoogleNoiseProperties(properties)


def misread(bits, rates, rng):
    chance = np.where(bits, rates[:, 1], rates[:, 0])
    return Counts.from_bits(bits ^ (rng.random(bits.shape) < chance))


@hypothesis.settings(max_examples=8)
@hypothesis.given(st.integers(2, 5), st.booleans(), st.booleans(), st.integers(0, 99))
def test_references_have_the_purities_claimed_on_every_cut(n_qubits, is_complex, fitted, seed):
    ansatz = sp.ladder_ansatz(n_qubits, 2, complex_gates=is_complex)
    line = cirq.LineQubit.range(n_qubits)
    gate = cirq.MatrixGate(cirq.testing.random_unitary(4, random_state=seed))
    circuit = ansatz.circuit + cirq.Circuit([gate.on(line[0], line[-1])] * fitted)
    loader = states(n_qubits, is_complex=is_complex, seed=seed).preparation().circuit
    form = CliffordForm([loader, RotationForm(circuit, ansatz.names, "a").circuit], n_qubits)
    near = np.random.default_rng(seed).uniform(-7, 7, (4, len(form.names)))
    angles, stabilizers = form.references(Cut.of(n_qubits).halves, near)
    for row, generators in zip(angles, stabilizers, strict=True):
        resolver = dict(zip(form.names, row, strict=True))
        vector = cirq.Circuit(form.operations()).final_state_vector(param_resolver=resolver)
        for block in (range(1), range(n_qubits // 2), range(1, n_qubits)):
            claimed = mitigation.stabilizer_purities(generators[None], [block])[0]
            assert claimed == pytest.approx(purity(vector, block))


def test_references_span_the_purities_of_a_deep_circuit():
    ansatz, halves = sp.ladder_ansatz(8, 5), Cut.of(8).halves
    form = CliffordForm([states(8).preparation().circuit, ansatz.circuit], 8)
    near = np.random.default_rng(0).uniform(0, 7, (16, len(form.names)))
    angles, stabilizers = form.references(halves, near)
    truth = mitigation.stabilizer_purities(stabilizers, halves)
    assert (truth == 1).sum() == 8
    assert truth.min() <= 1 / 8
    # Basis states would flatter the processor, since dephasing leaves them alone.
    assert (np.abs(np.sin(angles[truth == 1])) > 0.5).mean() > 0.3


@pytest.mark.slow
def test_simple_images_are_calibrated_on_references_as_simple():
    # References at random Clifford angles suffer more noise, and would give about 1.25 here.
    X, _ = sp.datasets.bars_and_stripes(8, n_samples=12, random_state=0)
    encoder = sp.SubsystemEncoder(depth=3, random_state=0).fit(X)
    backend = sp.google.virtual("weber", 4000, seed=0)
    frame = sp.PurityObjective(encoder.ansatz_, X, backend=backend).estimate(encoder.angles_)
    assert frame["raw_purity"].mean() < 0.4
    assert frame["purity"].mean() == pytest.approx(1, abs=0.12)


def test_constant_gates_become_symbols_without_changing_the_circuit():
    a, b, c = cirq.LineQubit.range(3)
    circuit = cirq.Circuit(
        cirq.ry(sympy.Symbol("t")).on(a), cirq.T(b), cirq.CSWAP(b, c, a), cirq.ISWAP(a, b) ** 0.3
    )
    form = CliffordForm(circuit, 3)
    values = {"t": 0.7, **dict(zip(form.constants.names, form.constants.values[0], strict=True))}
    actual, expected = (
        cirq.resolve_parameters(each, values).unitary()
        for each in (cirq.Circuit(form.operations()), circuit)
    )
    cirq.testing.assert_allclose_up_to_global_phase(actual, expected, atol=1e-8)


def test_readout_correction_is_unbiased_and_its_errors_are_honest():
    rng = np.random.default_rng(0)
    rates = np.array([[0.02, 0.1], [0.05, 0.2], [0.01, 0.15]])
    probabilities = np.array([0.05, 0.3, 0.05, 0.1, 0.2, 0.2, 0.0, 0.1])
    scores = []
    for _ in range(300):
        prepared = np.broadcast_to(np.array([False, True])[:, None, None], (2, 500, 3))
        readout = ReadoutErrors.from_counts(misread(prepared, rates, rng))
        bits = rng.choice(8, (1, 2000, 1), p=probabilities) >> np.array([2, 1, 0]) & 1
        counts = misread(bits.astype(bool), rates, rng)
        # The last two bits read 01; then all three read 001, given that the last reads 1.
        for n_bits, n_given, truth in ((2, 0, 0.5), (3, 1, 0.3 / 0.7)):
            share = Share("share", np.array([1]), n_bits, n_given).columns(Shots(counts), readout)
            scores.append((share["share"][0] - truth) / share["share_stderr"][0])
    scores = np.reshape(scores, (-1, 2))
    # Over 300 trials the mean has a standard error of 0.06, and the deviation one of 0.04.
    np.testing.assert_allclose(scores.mean(axis=0), 0, atol=0.2)
    np.testing.assert_allclose(scores.std(axis=0), 1, atol=0.15)


def test_a_pure_image_measures_above_nine_tenths_without_mitigation():
    X, _ = sp.datasets.bars_and_stripes(4)
    encoder = sp.SubsystemEncoder(depth=3, random_state=0).fit(X)
    assert encoder.score(X) == pytest.approx(1, abs=1e-4)
    backend = sp.google.virtual("willow_pink", 10_000, seed=0, mitigate=False)
    frame = sp.PurityObjective(LADDER, X, backend=backend).estimate(encoder.angles_)
    assert 0.9 <= frame["purity"].mean() < 0.98
    assert backend.spent == 10_000 * len(X)


@pytest.mark.slow
def test_mitigated_purities_are_close_and_within_their_errors():
    backend, frames = sp.google.virtual("willow_pink", 4000, seed=0), []
    for seed in range(6):
        X, angles = states(4, 20, seed=seed), np.random.default_rng(seed).uniform(0, 7, 12)
        truth = sp.PurityObjective(LADDER, X).estimate(angles)["purity"]
        frame = sp.PurityObjective(LADDER, X, backend=backend).estimate(angles)
        frames.append(frame.assign(miss=frame["purity"] - truth, raw=frame["raw_purity"] - truth))
    frame = pd.concat(frames)
    assert frame["miss"].abs().mean() < 0.015 < 0.02 < frame["raw"].abs().mean()
    assert (frame["miss"].abs() < 1.96 * frame["stderr"]).mean() >= 0.9
    assert ((frame["common_stderr"] > 0) & (frame["common_stderr"] < frame["stderr"])).all()
    assert frame["stderr"].mean() < 0.03


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ansatz", "blocks", "product"),
    [
        (sp.Ansatz(LADDER.resolve(ANGLES)), None, False),
        (sp.ladder_ansatz(4, 0), None, True),
        (LADDER, 1, True),
        (sp.brick_ansatz(3, 2), None, False),
    ],
    ids=["constant gates", "never entangled", "four blocks", "unequal halves"],
)
def test_mitigation_holds_for_other_circuits(ansatz, blocks, product):
    X, angles = states(max(ansatz.n_qubits, 4 * product), 10, product=product), ANGLES
    angles = angles[: len(ansatz.names)]
    backend = sp.google.virtual("rainbow", 10_000, seed=0)
    truth, frame = (
        sp.PurityObjective(ansatz, X, blocks=blocks, backend=each).estimate(angles)
        for each in (None, backend)
    )
    miss, raw = ((frame[name] - truth["purity"]).abs() for name in ("purity", "raw_purity"))
    assert miss.mean() < 0.7 * raw.mean()
    assert (miss < 3 * frame["stderr"]).all()
    before, samples, after, _ = (job for job, _ in backend.jobs)
    assert before.circuit is samples.circuit is after.circuit


def test_samples_that_suffer_more_noise_than_their_references_are_corrected_for_it():
    X, _ = sp.datasets.scrambled_products(4, 3, 8, random_state=0)
    angles = sp.SubsystemEncoder(LADDER, random_state=0).fit(X).angles_
    # The jobs are the references, the samples, and the references again.
    noise = AfterEachCZ(lambda job: cirq.depolarize(0.003 + 0.004 * (job == 1), n_qubits=2))
    frame = measured(LADDER, X, angles, willow_on(noise, 20_000))
    # The references alone would leave it 0.03 low.
    assert abs(frame["miss"].mean()) < 0.01
    assert abs(frame["miss"].mean()) < 1.96 * frame["common_stderr"].mean()


@pytest.mark.slow
def test_a_runs_row_keeps_what_seeds_share_with_the_loaders_loss(tmp_path):
    store, settings = sp.Store(tmp_path / "runs.db"), {"data": "digits", "resize": 4, "depth": 1}
    settings |= {"backend": "qvm:willow_pink", "train_on": "exact", "n_samples": 60}
    settings |= {"baselines": False, "decode": False, "restarts": 1}
    exact, rough = (sp.run(settings | {"loader_infidelity": each}, store) for each in (1e-9, 0.1))
    lost = 1 - rough["loader_fidelity"]
    samples, again = store.samples(rough["run_id"]), sp.reanalyse(store, rough["run_id"])
    for name, column in (
        ("purity", "shared_stderr"),
        ("input_purity", "input_purity_shared_stderr"),
    ):
        shared = rough[f"{name}_shared_stderr"]
        assert 0 < exact[f"{name}_shared_stderr"] < lost <= shared < rough[f"{name}_stderr"]
        assert shared == pytest.approx(samples[column].mean())
        assert shared == pytest.approx(again[column].mean())
    (family,) = families(store.runs())
    assert "purity" in family.metrics
    assert not [name for name in family.metrics if "stderr" in name]


@pytest.mark.slow
def test_stage_two_is_corrected_for_readout():
    X, figures = states(2, 4, product=True), ["acceptance", "fidelity", "amplified"]
    encoder = sp.SubsystemEncoder(depth=0, align=False, fold="per-sample").fit(X)
    frame = encoder.evaluate(X, backend=willow_with(readout_noise_only()), figures=figures)
    ideal = encoder.evaluate(X, backend=willow_with(None), figures=["acceptance"])
    assert (frame["raw_fidelity"] < 0.97).all()
    assert ((frame["fidelity"] - 1).abs() < 3.5 * frame["fidelity_stderr"]).all()
    # The pilot is noisy too, so the ancilla is a little off balance.
    np.testing.assert_allclose(frame["acceptance"], ideal["acceptance"], atol=0.05)
    for name in figures:
        assert (frame[f"{name}_stderr"] > frame[f"raw_{name}_stderr"]).all()
        assert (frame[f"{name}_common_stderr"] > 0).all()


def test_with_no_signal_left_purity_is_not_made_up():
    objective = sp.PurityObjective(
        LADDER, states(4), backend=willow_with(cirq.depolarize(0.1), 500)
    )
    with pytest.warns(RuntimeWarning, match="too little signal to mitigate purity"):
        frame = objective.estimate(ANGLES)
    assert frame["purity"].isna().all()
    assert frame["raw_purity"].notna().all()


def test_only_estimates_are_calibrated_and_that_keeps_to_a_tenth_of_the_budget():
    backend = sp.google.virtual("willow_pink", seed=0, max_repetitions=150_000)
    objective = sp.PurityObjective(LADDER, states(4, product=True), backend=backend)
    objective.value_and_gradient(ANGLES)
    assert [job.purpose for job, _ in backend.jobs] == ["purity gradient"]
    left = backend.remaining
    objective.estimate(ANGLES)
    jobs = [job for job, _ in backend.jobs if job.purpose.endswith("calibration")]
    assert len(jobs) == 3
    assert 0.08 * left < sum(job.points * job.repetitions for job in jobs) <= 0.1 * left


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
def test_a_rehearsal_lists_the_calibrations_and_leaves_no_trace():
    X, _ = sp.datasets.bars_and_stripes(4)
    encoder = sp.SubsystemEncoder(random_state=0).fit(X)
    backend, fresh = (sp.google.virtual("willow_pink", seed=0) for _ in range(2))
    rehearsal = backend.dry_run()
    assert encoder.evaluate(X, backend=rehearsal)[["purity", "acceptance"]].notna().all(axis=None)
    purposes = [job.purpose for job in rehearsal.executor.planned]
    assert purposes.count("purity calibration") == 4
    assert backend.spent == 0
    pd.testing.assert_frame_equal(*(encoder.evaluate(X, backend=b) for b in (backend, fresh)))


@pytest.mark.slow
@pytest.mark.parametrize("shuffle", [False, True])
def test_stored_jobs_give_the_same_figures_in_any_order(tmp_path, monkeypatch, shuffle):
    store, X = sp.Store(tmp_path / "runs.db"), states(4, 10)
    encoder = sp.SubsystemEncoder(LADDER.resolve(ANGLES)).fit(X)
    monkeypatch.setattr(ChipTarget, "points_per_job", lambda *_: 7)
    for is_last in (False, True):
        backend = sp.google.virtual("willow_pink", 10_000, seed=0)
        with contextlib.suppress(KeyboardInterrupt), sp.experiment("order", store) as run:
            live = encoder.evaluate(X, backend=run.using(backend))
            if not is_last:
                raise KeyboardInterrupt
    listed, run_id = store.jobs(), run.run_id
    assert len(listed) == backend.used.jobs, "A replay asks for no new job."
    if shuffle:
        query(store, f"UPDATE jobs SET sequence = -1 - sequence * 7919 % {len(listed)}")

    columns = ["input_purity", "purity", "stderr", "acceptance", "acceptance_stderr"]
    pd.testing.assert_frame_equal(sp.reanalyse(store, run_id)[columns], live[columns])
    raw = sp.reanalyse(store, run_id, mitigate=False)
    np.testing.assert_array_equal(raw["purity"], live["raw_purity"])
    other = sp.reanalyse(store, run_id, n_a=1)
    truth = sp.PurityObjective(LADDER, X, n_a=1).estimate(ANGLES)["purity"]
    assert ((other["purity"] - truth).abs() < 3 * other["stderr"]).all()
    assert other["stderr"].max() < 0.03


def test_a_run_with_no_frames_and_one_set_of_references_is_analysed_again(tmp_path):
    # Written by release 0.1: eight random states of two qubits, for one step on willow_pink.
    store = sp.Store(shutil.copy(Path(__file__).with_name("release_0_1.db"), tmp_path))
    (run_id,) = store.runs()["run_id"]
    again = sp.reanalyse(store, run_id).drop(columns="kept")
    stored = store.samples(run_id).set_index("sample")
    same = [name for name in again if name.startswith(("raw_", "acceptance", "outcome"))]
    assert len(same) > 10
    np.testing.assert_allclose(again[same], stored[same].astype(float), rtol=1e-9)
    # The release fitted a plain line to the same references.
    for name, error in (("purity", "stderr"), ("input_purity", "input_purity_stderr")):
        assert (abs(again[name] - stored[name]) < stored[error] / 2).all()
        np.testing.assert_allclose(again[error], stored[error], rtol=0.2)
    assert again["shared_stderr"].gt(0).all()


@pytest.mark.slow
def test_googles_virtual_engine_agrees():
    pytest.importorskip("qsimcirq")
    ansatz, X = sp.ladder_ansatz(2, 3), states(2)
    ours, theirs = (
        sp.PurityObjective(ansatz, X, backend=backend).estimate(np.zeros(6))
        for backend in (
            sp.google.virtual("rainbow", 100_000, seed=0, mitigate=False),
            sp.google.virtual("rainbow", 1500, seed=0, mitigate=False, cross_check=True),
        )
    )
    exact = sp.PurityObjective(ansatz, X).estimate(np.zeros(6))
    assert ((ours["purity"] - theirs["purity"]).abs() < 3 * theirs["stderr"]).all()
    assert ((exact["purity"] - theirs["purity"]).abs() > 3 * theirs["stderr"]).any()


def test_references_are_exact_on_the_widest_register_and_refused_past_it():
    def bell_pairs(n_qubits):
        """Qubit k with the k-th from the end, for the first five k."""
        line = cirq.LineQubit.range(n_qubits)
        return [[cirq.H(line[k]), cirq.CNOT(line[k], line[-1 - k])] for k in range(5)]

    _, stabilizers = CliffordForm(bell_pairs(63), 63).references([range(1)], np.zeros((1, 0)))
    for block, entangled in ((range(31), 5), (range(60, 63), 3), (range(1, 63), 1)):
        assert stabilizer_purities(stabilizers, [block]) == [0.5**entangled]
    with pytest.raises(sp.LimitError, match=r"63 qubits a copy.*mitigate=False"):
        CliffordForm(bell_pairs(64), 64)
