import itertools

import cirq
import hypothesis
import hypothesis.strategies as st
import numpy as np
import pandas as pd
import pytest
import sympy

import cirq_subpure as sp
from cirq_subpure.circuits.cut import Cut
from cirq_subpure.circuits.readout import Readout
from cirq_subpure.circuits.stage_2 import Fold
from cirq_subpure.circuits.table import Table
from cirq_subpure.errors import LimitError
from cirq_subpure.google import chip
from cirq_subpure.google.backend import ChipTarget
from cirq_subpure.google.chip import check_circuit
from cirq_subpure.google.compiler.native import draw_frames
from cirq_subpure.google.compiler.pipeline import twirled_for
from cirq_subpure.google.mitigated import frames_a_sample
from tests.google.circuits import (
    assert_compiles,
    distribution,
    encoding,
    stage_two,
    states,
    swap_test,
)

LINE = A, B, C, D = cirq.LineQubit.range(4)
LADDER = sp.ladder_ansatz(4, 3)
NO_GATES = sp.ladder_ansatz(2, 0)


def willow_on(sampler, repetitions, **options):
    willow = sp.google.virtual("willow_pink")
    return sp.google.Processor(
        sampler, willow.chip.device, willow.calibration, repetitions, **options
    )


class AfterEachCZ(sp.SweepSimulator):
    """Follows each CZ with `error(n)`, where n counts the jobs before."""

    def __init__(self, error):
        super().__init__(seed=0)
        self.error, self.n_jobs = error, 0

    def run_sweep(self, program, params, repetitions=1):
        gate, moments = self.error(self.n_jobs), []
        self.n_jobs += 1
        for moment in program:
            moments += [
                moment,
                cirq.Moment(gate(*op.qubits) for op in moment if op.gate == cirq.CZ),
            ]
        return super().run_sweep(cirq.Circuit.from_moments(*moments), params, repetitions)


def measured(ansatz, X, angles, backend):
    frame = sp.PurityObjective(ansatz, X, backend=backend).estimate(angles)
    truth = sp.PurityObjective(ansatz, X).estimate(angles)["purity"]
    return frame.assign(truth=truth, miss=frame["purity"] - truth)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["willow_pink", "weber"])
@hypothesis.settings(max_examples=6)
@hypothesis.given(st.sampled_from(["swap test", "remedy", "indexed"]), st.integers(0, 99))
def test_any_frames_leave_the_outcomes_and_the_two_qubit_gates_alone(name, kind, seed):
    backend, rng = sp.google.virtual(name), np.random.default_rng(seed)
    logical = swap_test(sp.ladder_ansatz(2, 2, complex_gates=True), is_complex=True)
    if kind != "swap test":
        logical = stage_two(encoding(3), Cut.of(3))[kind]
    twirled, pulses = twirled_for(backend.chip, logical)
    names = tuple(sorted(cirq.parameter_names(logical)))
    # Multiples of π/2 are where a pulse's angles are not unique.
    values = np.array(
        [rng.uniform(-7, 7, len(names)), np.pi / 2 * rng.integers(4, size=len(names))]
    )
    table = pulses.table(Table(names, values), draw_frames(rng, 2, 1, pulses.n_czs))
    for given, sent in zip(values, table.to_sweep(), strict=True):
        expected = distribution(logical, dict(zip(names, given, strict=True)))
        np.testing.assert_allclose(distribution(twirled, sent), expected, atol=1e-7)
    plain, framed = backend.figures(logical), check_circuit(backend.chip, twirled)
    assert framed.two_qubit_gates == plain.two_qubit_gates
    assert framed.moments <= 1.1 * plain.moments


@pytest.mark.parametrize("name", ["willow_pink", "weber"])
def test_a_round_of_frames_turns_any_error_of_a_cz_into_pauli_noise(name):
    chip = sp.google.virtual(name).chip
    logical = cirq.FrozenCircuit(cirq.CZ(A, B), cirq.measure(A, B, key="m"))
    twirled, pulses = twirled_for(chip, logical)
    frames = draw_frames(np.random.default_rng(0), 1, 16, 1)
    error = cirq.MatrixGate(cirq.testing.random_unitary(4, random_state=0))
    faulty = twirled[:-1].map_operations(
        lambda op: [op, error(*op.qubits)] if len(op.qubits) == 2 else op
    )
    paulis = np.array(list(cirq.kron_bases(cirq.PAULI_BASIS, repeat=2).values()))
    terms = []
    for point in pulses.table(Table((), np.zeros((16, 0))), frames).to_sweep():
        left = cirq.resolve_parameters(faulty, point).unitary() @ cirq.unitary(cirq.CZ)
        terms.append(np.einsum("pij,ji->p", paulis, left) / 4)
    process = np.transpose(terms) @ np.conj(terms) / 16
    np.testing.assert_allclose(process, np.diag(process.diagonal()), atol=1e-9)
    assert process[0, 0].real < 0.9


@pytest.mark.parametrize(
    ("size", "errors"), [(2, "ZI IZ XX YY"), (4, "ZI IZ XX YY ZZ YX"), (8, "ZI IZ XX YY ZZ YX XY")]
)
def test_short_rounds_are_uniform_and_cancel_the_errors_that_a_cz_has(size, errors):
    frames = draw_frames(np.random.default_rng(0), 1000, size, 3).reshape(1000, size, 3)
    # Each count is 187.5, with a standard deviation of 13.
    assert np.abs(np.bincount(frames[:, 0].ravel()) - 187.5).max() < 50
    paulis = [cirq.DensePauliString(first + second) for second in "IXZY" for first in "IXZY"]
    for error in map(cirq.DensePauliString, errors.split()):
        signs = np.array([1 if cirq.commutes(error, pauli) else -1 for pauli in paulis])
        assert not signs[frames].sum(axis=1).any()


def test_frames_follow_the_shots_and_grow_when_samples_are_few():
    assert [frames_a_sample(397, shots) for shots in (1000, 20_000, 200_000)] == [1, 16, 64]
    assert [frames_a_sample(count, 1000) for count in (1, 28, 108)] == [8, 4, 1]
    assert frames_a_sample(1, 100) == 1


def iswap_ansatz():
    s, u = sympy.symbols("s u")
    swap = cirq.PhasedISwapPowGate(phase_exponent=s, exponent=u).on(B, C)
    return cirq.Circuit(swap, cirq.ry(0.8).on_each(LINE), cirq.CNOT(B, C), cirq.CNOT(D, A))


@pytest.mark.slow
def test_a_users_ansatz_is_right_at_many_shots():
    X = np.random.default_rng(3).normal(size=(1, 16))
    backend = sp.google.virtual("willow_pink", 200_000, seed=0)
    (row,) = measured(iswap_ansatz(), X, [0.43, -0.81], backend).itertuples()
    assert row.truth == pytest.approx(0.556, abs=1e-3)
    assert abs(row.miss) < 1.96 * row.stderr < 0.015


def trotter(rng):
    t, circuit = sympy.Symbol("t"), cirq.Circuit(cirq.H.on_each(LINE))
    for _ in range(2):
        circuit.append([(cirq.ZZ**t).on_each((A, B), (C, D), (B, C)), (cirq.X**t).on_each(LINE)])
    return sp.PreparedStates(circuit, cirq.Points("t", rng.uniform(0.1, 0.6, 10)))


def digits(rng):
    return rng.permutation(sp.datasets.resolve("digits", resize=4).X)[:10]


def random_states(rng):
    return rng.normal(size=(10, 16))


@pytest.mark.slow
def test_intervals_cover_the_truth_in_each_family():
    families = {
        "Trotter": (trotter, sp.brick_ansatz(4, 2)),
        "images": (digits, LADDER),
        "random": (random_states, LADDER),
        "user's ansatz": (random_states, sp.Ansatz(iswap_ansatz())),
    }
    backends = [sp.google.virtual("willow_pink", shots, seed=0) for shots in (1000, 20_000)]
    frames = []
    for name, (family, ansatz) in families.items():
        X = family(np.random.default_rng(0))
        trained = sp.SubsystemEncoder(ansatz, restarts=1, random_state=0).fit(X).angles_
        for backend, angles in itertools.product(backends, (0 * trained, trained)):
            frame = measured(ansatz, X, angles, backend)
            frames.append(frame.assign(family=name, repetitions=backend.repetitions))
    frame = pd.concat(frames, ignore_index=True)
    is_covered = frame["miss"].abs() < 1.96 * frame["stderr"]
    # Of 40 intervals that each hold 97% of the time, five or more miss one time in 150.
    assert is_covered.groupby(frame["family"]).mean().min() >= 0.9
    precise = frame[frame["repetitions"] == 20_000]
    assert precise["miss"].abs().mean() <= 0.006
    assert precise["stderr"].mean() < 0.009


@pytest.mark.slow
@pytest.mark.parametrize("name", ["weber", "rainbow"])
def test_the_bias_on_sycamore_chips_is_inside_the_error(name):
    X = digits(np.random.default_rng(0))
    angles = sp.SubsystemEncoder(LADDER, restarts=1, random_state=0).fit(X).angles_
    frame = measured(LADDER, X, angles, sp.google.virtual(name, 20_000, seed=0))
    assert frame["raw_purity"].mean() < 0.65
    assert abs(frame["miss"].mean()) < frame["common_stderr"].mean() < 0.08


def test_twirling_removes_the_bias_of_a_coherent_error():
    X = trotter(np.random.default_rng(0))
    twirled, plain = (
        measured(
            sp.ladder_ansatz(4, 0),
            X,
            [],
            willow_on(AfterEachCZ(lambda _: cirq.CZ**0.03), 32_000, twirl=twirl),
        )
        for twirl in (True, False)
    )
    assert (plain["miss"].abs() > 4 * plain["stderr"]).any()
    assert (twirled["miss"].abs() < 3 * twirled["stderr"]).all()


@pytest.mark.parametrize(("count", "repetitions"), [(200, 1999), (64, 3999)])
def test_the_scatter_between_frames_is_in_each_samples_error(tmp_path, count, repetitions):
    X = np.tile([0.8, 0.3, 0.1, 0.5], (count, 1))
    encoder = sp.SubsystemEncoder(NO_GATES, align=False).fit(X)
    backend = willow_on(AfterEachCZ(lambda _: cirq.CZ**0.15), repetitions)
    with sp.experiment("scatter", tmp_path / "runs.db") as run:
        frame = encoder.evaluate(X, backend=run.using(backend))
    # The samples are all alike, so their figures differ by chance alone.
    for name, error in [("raw_purity", "raw_stderr"), ("raw_acceptance", "raw_acceptance_stderr")]:
        assert frame[name].std() == pytest.approx(frame[error].mean(), rel=0.3)
    own = np.sqrt(frame["stderr"] ** 2 - frame["common_stderr"] ** 2)
    assert frame["purity"].std() == pytest.approx(own.mean(), rel=0.3)
    from_shots = np.sqrt((1 - frame["raw_purity"].mean() ** 2) / repetitions)
    assert frame["raw_purity"].std() > 1.5 * from_shots

    again = sp.reanalyse(tmp_path / "runs.db", run.run_id).drop(columns="kept")
    pd.testing.assert_frame_equal(again, frame[again.columns], check_exact=True)


@pytest.mark.slow
def test_drift_shows_in_the_error():
    X, _ = sp.datasets.scrambled_products(4, 3, 8, random_state=0)
    angles = sp.SubsystemEncoder(LADDER, random_state=0).fit(X).angles_

    def measure(first_worse_job):
        def error(job):
            return cirq.depolarize(0.003 + 0.004 * (job >= first_worse_job), n_qubits=2)

        return measured(LADDER, X, angles, willow_on(AfterEachCZ(error), 20_000))

    steady = measure(np.inf)
    # The jobs are the references, the samples, and the references again.
    for drifting in (measure(1), measure(2)):
        assert drifting["common_stderr"].mean() > 2 * steady["common_stderr"].mean()
        # The whole register's purity, from the samples' own shots, takes the bias itself away.
        assert abs(drifting["miss"].mean()) < 2 * steady["common_stderr"].mean()


def test_each_sample_and_each_measurement_has_new_frames_that_a_seed_repeats():
    X, sweeps = np.tile([0.8, 0.3, 0.1, 0.5], (16, 1)), []
    for seed in (0, 0, 1):
        backend = sp.google.virtual("willow_pink", 100, seed, mitigate=False)
        for _ in range(2):
            sp.PurityObjective(NO_GATES, X, backend=backend).estimate([])
        sweeps.append(np.vstack([job.data.values for job, _ in backend.jobs]))
    np.testing.assert_array_equal(sweeps[0], sweeps[1])
    assert len(np.unique(np.vstack(sweeps[1:]), axis=0)) > 60


@pytest.mark.parametrize("twirl", [True, False])
def test_only_reported_figures_are_twirled(twirl):
    backend, X = sp.google.virtual("willow_pink", seed=0, twirl=twirl), states(2, 3)
    readout = Readout("indexed", Fold(Cut.of(2)), 1)
    angles = np.random.default_rng(0).uniform(0, 7, (2, len(readout.names)))
    probe, exact = (b.readout_probe(X, cirq.Circuit(), readout) for b in (backend, sp.Exact()))
    reported = probe.distributions(angles, None, None)
    np.testing.assert_allclose(reported, exact.distributions(angles, None, None), atol=0.1)
    probe.distributions(angles, None, 1000)
    sp.PurityObjective(sp.ladder_ansatz(2, 2), X, backend=backend).value_and_gradient(np.ones(4))
    assert [job.repetitions for job, _ in backend.jobs] == [125 if twirl else 1000, 1000, 1000]
    assert backend.jobs[0][0].detail.sample[-1] == 2


@pytest.mark.parametrize("name", ["willow_pink", "weber"])
def test_spin_echoes_fill_idle_moments_and_change_no_outcome(name):
    logical = stage_two(encoding(4), Cut.of(4))["fold"]
    plain = sp.google.virtual(name, spin_echoes=False).compile(logical)
    echoed = assert_compiles(sp.google.virtual(name), logical)
    assert len(echoed) == len(plain)
    assert len(list(echoed.all_operations())) > 1.2 * len(list(plain.all_operations()))


def test_spin_echoes_undo_a_steady_detuning():
    detuned = cirq.ConstantQubitNoiseModel(cirq.Z**0.01)
    waits = [cirq.H(A), cirq.CZ(A, B)] + [cirq.CZ(B, C), cirq.ry(sympy.Symbol("t"))(B)] * 10
    circuit = cirq.FrozenCircuit.from_moments(*waits, cirq.CZ(A, B), cirq.H(A), cirq.measure(A))
    plain, echoed = (
        sp.SweepSimulator(noise=detuned).probabilities(
            sp.google.virtual(spin_echoes=echoes).compile(circuit), {"t": 0.0}
        )[0, 1]
        for echoes in (False, True)
    )
    assert echoed < 0.02 < 0.1 < plain


def test_a_whole_evaluation_is_in_flight_together_after_the_pilot(monkeypatch):
    X = states(2, 3)
    encoder = sp.SubsystemEncoder(depth=1, fold="per-sample", random_state=0).fit(X)
    backend, finished_before = sp.google.virtual("willow_pink", seed=0), []
    backend.target.jobs_in_flight, submit = 100, ChipTarget.submit

    def noting(self, *arguments, **options):
        finished_before.append(len(backend.jobs))
        return submit(self, *arguments, **options)

    monkeypatch.setattr(ChipTarget, "submit", noting)
    encoder.evaluate(X, backend=backend, amplify=True, decode=True)
    assert finished_before == [0] + [1] * (len(backend.jobs) - 1)
    assert len(backend.jobs) >= 15


def test_a_circuit_of_stage_two_that_does_not_fit_costs_only_the_pilot(monkeypatch):
    backend = sp.google.virtual("willow_pink", seed=0)
    X = states(2, 3)
    encoder = sp.SubsystemEncoder(depth=0, align=False, fold="per-sample").fit(X)
    encoder.evaluate(X, backend=backend, figures=["acceptance"])
    longest = max(backend.figures(job.circuit).nanos for job, _ in backend.jobs)
    monkeypatch.setattr(chip, "MAX_NANOS", longest + 1)
    backend.jobs.clear()
    with pytest.raises(LimitError):
        encoder.evaluate(X, backend=backend, amplify=True, decode=True)
    assert [job.purpose for job, _ in backend.jobs] == ["pilot"]
