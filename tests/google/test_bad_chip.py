"""A chip that is worse than its calibration: what the check finds, and what the figures survive."""

import cirq
import numpy as np
import pandas as pd
import pytest
import sympy

import cirq_subpure as sp
from cirq_subpure.google import health, mitigated
from tests.google import bad_chip
from tests.google.bad_chip import DeadCoupler, Stuck, backend_with

pytestmark = pytest.mark.slow

G = cirq.GridQubit
PATCH = G.rect(2, 2, top=5, left=5)
X, Y = sp.datasets.scrambled_products(4, depth=1, n_samples=40, random_state=1)


@pytest.fixture(scope="module")
def encoder():
    return sp.SubsystemEncoder(depth=1, random_state=0).fit(X)


def failed(frame):
    return frame[~frame["ok"]][["part", "kind"]].to_numpy().tolist()


def test_a_healthy_patch_of_14_qubits_passes_in_20_seconds_and_reads_as_calibrated():
    backend = sp.google.virtual(seed=0)
    frames = [backend.check(G.rect(2, 7, top=5, left=3)) for _ in range(20)]
    assert sum(not frame["ok"].all() for frame in frames) <= 1
    assert backend.used.seconds / 20 <= 20 and len(frames[0]) == 2 * 14 + 19
    # A gate's figure also holds four pulses, and its coherent errors add up, so it reads high.
    means = sum(frame.groupby("kind")[["error", "calibrated_error"]].mean() for frame in frames)
    np.testing.assert_allclose(means["error"], means["calibrated_error"], rtol=0.5)


@pytest.mark.parametrize(
    ("fault", "part"),
    [
        (Stuck(G(5, 6)), ["5_6", "readout"]),
        (Stuck(G(6, 5), 1), ["6_5", "readout"]),
        (DeadCoupler(G(5, 5), G(6, 5)), ["5_5-6_5", "gate"]),
    ],
)
def test_the_check_names_the_part_at_fault_and_no_other(fault, part):
    backend = backend_with(fault)
    with pytest.warns(RuntimeWarning, match=f"{part[0]} has a {part[1]} error"):
        assert failed(backend.check(PATCH)) == [part]
    backend.sampler.faults = ()
    backend.sampler._noisy.cache_clear()
    assert not failed(backend.check(PATCH)) and not backend.target.health.failed


@pytest.mark.filterwarnings("ignore")
def test_a_paid_run_checks_first_and_goes_round_a_fault(tmp_path):
    settings = {"data": X, "labels": Y, "depth": 1, "train_on": "exact", "baselines": False}
    settings |= {"decode": False, "method": "autoencoder"}

    def run(name, *faults):
        store = sp.Store(tmp_path / name)
        return sp.run({**settings, "backend": backend_with(*faults)}, store), store.jobs()

    healthy, jobs = run("healthy.db")
    plan = sp.plan({**settings, "backend": backend_with()})
    assert jobs["purpose"][0] == plan.stages["purpose"][0] == "check"
    first = jobs["qubits"][0].split(",")[0]
    row, jobs = run("stuck.db", Stuck(G(*map(int, first.split("_")))))
    assert f"qubit {first} has a readout error" in row["notes"]
    assert not jobs.query("purpose != 'check'")["qubits"].str.contains(first + r"\b").any()
    assert abs(row["acceptance"] - healthy["acceptance"]) < 0.03


def test_a_fault_among_the_users_own_qubits_stops_the_work_before_it_is_sent(encoder):
    own = cirq.Circuit(cirq.H(PATCH[0]), cirq.CZ(*PATCH[:2]), cirq.measure(*PATCH[:2]))
    pinned = backend_with(Stuck(PATCH[0]), qubits=G.rect(2, 4, top=5, left=5))
    unpinned = backend_with(DeadCoupler(*PATCH[:2]))
    with pytest.warns(RuntimeWarning, match="check of the chip"):
        with pytest.raises(sp.SamplerError, match="failed 5_5, which you have chosen"):
            encoder.score(X[:2], backend=pinned)
        with pytest.raises(sp.SamplerError, match="failed 5_5-5_6, which you have chosen"):
            unpinned.run(own)
    assert {job.purpose for job, _ in [*pinned.jobs, *unpinned.jobs]} == {"check"}


def test_a_qubit_that_fails_after_the_check_is_named_by_the_calibration(encoder):
    backend = backend_with(Stuck(PATCH[0]), qubits=G.rect(2, 4, top=5, left=5), check=False)
    with pytest.warns(RuntimeWarning) as caught:
        assert np.isnan(encoder.score(X[:2], backend=backend))
    said = " ".join(str(each.message) for each in caught)
    assert "Qubit 5_5 was misread in 50%" in said and "more shots" not in said


def test_a_named_processor_resumes_without_paying_again_or_checking_again(tmp_path):
    settings = {"data": X, "labels": Y, "depth": 1, "train_on": "exact", "baselines": False}

    class Interrupted(bad_chip.BadChip):
        def run_sweep(self, *args, **kwargs):
            if self.shots > 100_000:
                raise KeyboardInterrupt
            return super().run_sweep(*args, **kwargs)

    chip, samplers = bad_chip.willow(), [Interrupted(), bad_chip.BadChip(), bad_chip.BadChip()]
    first, second, whole = (
        sp.google.Processor(each, chip.chip.device, chip.calibration, name="lab")
        for each in samplers
    )
    with pytest.raises(KeyboardInterrupt):
        sp.run({**settings, "backend": first}, tmp_path / "a.db")
    sp.run({**settings, "backend": second}, tmp_path / "a.db")
    sp.run({**settings, "backend": whole}, tmp_path / "b.db")
    assert 0 < samplers[1].shots == samplers[2].shots - samplers[0].shots


def test_echoes_undo_slow_dephasing(encoder):
    def fidelity(**options):
        backend = backend_with(bad_chip.SlowDephasing(), check=False, repetitions=400, **options)
        return encoder.evaluate(X[:8], backend=backend, figures=["fidelity"])["fidelity"].mean()

    assert fidelity() > fidelity(spin_echoes=False) + 0.05


def test_readout_is_calibrated_on_strings_that_have_each_bit_both_ways(encoder):
    backend = sp.google.virtual(seed=0)
    encoder.score(X[:2], backend=backend)
    (job,) = (job for job, _ in backend.jobs if job.purpose == "readout calibration")
    assert (job.data.values.mean(axis=0) == 0.5).all()
    assert len(np.unique(job.data.values.sum(axis=1))) > 2


def take_turns(store, backend, encoder, n_turns=3):
    control = sp.SubsystemEncoder(depth=0).fit(X)
    with sp.experiment("turns", store, backend=backend) as run:
        frames = [
            each.evaluate(X[:4], backend=run.backend, figures=["purity"])
            for _ in range(n_turns)
            for each in (encoder, control)
        ]
    return run.run_id, frames, sp.Store(store).jobs()["purpose"].value_counts()


@pytest.mark.parametrize(("seconds", "n_visits"), [(600, 4), (0, 12), (1, 8)])
def test_turns_share_calibrations_for_a_time_and_are_all_reanalysed(
    tmp_path, encoder, seconds, n_visits
):
    backend = sp.google.virtual(seed=0, repetitions=200, calibration_seconds=seconds)
    run_id, frames, counts = take_turns(tmp_path / "runs.db", backend, encoder)
    assert counts["purity calibration"] == n_visits
    again = sp.reanalyse(tmp_path / "runs.db", run_id)
    for number, frame in enumerate(frames):
        own = again[again["measurement"] == number]
        np.testing.assert_allclose(own[["purity", "stderr"]], frame[["purity", "stderr"]])


def test_circuits_that_twirling_makes_alike_are_each_measured_as_themselves(tmp_path):
    # Their one-qubit gates differ, and those are all in the sweep.
    encoder = sp.SubsystemEncoder(depth=0, fold="one-outcome").fit(X + 0.5)
    qubit = cirq.LineQubit(1)
    with sp.experiment("angles", tmp_path / "runs.db", backend=sp.google.virtual(seed=0)) as run:
        for angle in (0, np.pi, np.pi / 2):
            asked = {"figures": [], "observables": {"z": cirq.Z(qubit)}}
            asked["between"] = cirq.Circuit(cirq.ry(angle)(qubit))
            measured, exact = (
                encoder.evaluate(X[:3] + 0.5, backend=each, **asked)["z"]
                for each in (run.backend, sp.Exact())
            )
            # Gate errors are not corrected.
            np.testing.assert_allclose(measured, exact, atol=0.2)


def test_a_paid_calibration_also_ages_by_the_clock(tmp_path, encoder, monkeypatch):
    clock = iter(range(0, 10**6, 1000))
    monkeypatch.setattr(mitigated, "time", type("Clock", (), {"time": lambda: next(clock)}))
    backend = backend_with(check=False, repetitions=200)
    assert take_turns(tmp_path / "runs.db", backend, encoder, 2)[2]["purity calibration"] == 6


def test_a_plan_is_made_at_a_width_that_no_simulator_reaches(monkeypatch):
    monkeypatch.setattr(sp.SweepSimulator, "run_sweep", None)
    states, _ = sp.datasets.hidden_spins(30, depth=1, n_samples=2)
    encoder = sp.SubsystemEncoder("cone", depth=0, fold="one-outcome", align=False).fit(states)
    plan = sp.plan(
        lambda backend: encoder.evaluate(states, backend=backend, figures=["acceptance"]),
        backend=sp.google.virtual(),
    )
    fold = plan.stages.set_index("purpose").loc["fold"]
    assert fold["qubits"] == 31 and 0 < fold["error_free"] < 0.997 ** fold["two_qubit_gates"]


def test_the_chance_of_no_error_is_near_the_share_of_right_shots():
    line = cirq.LineQubit.range(4)
    # Every error in this circuit but a rare few shows in its bits.
    forward = [
        [cirq.ry(1 + i).on_each(line), [cirq.CZ(a, a + 1) for a in line[:-1]]] for i in range(6)
    ]
    circuit = cirq.Circuit(
        forward, cirq.inverse(cirq.Circuit(forward)), cirq.measure(*line, key="k")
    )
    backend = sp.google.virtual(seed=0)
    plan = sp.plan(lambda each: each.run(circuit), backend=backend)
    right = 1 - backend.run(circuit, repetitions=20_000).measurements["k"].any(axis=1).mean()
    assert abs(plan.stages["error_free"].item() - right) < 0.04


def test_trajectories_agree_with_the_density_matrix_and_say_how_long_they_take(monkeypatch, caplog):
    from cirq_subpure.simulation.sampler import outcomes

    line, angle = cirq.LineQubit.range(10), sympy.Symbol("t")
    gates = [cirq.ry(angle)(line[0]), [cirq.CNOT(a, a + 1) for a in line[:-1]]]
    circuit = cirq.Circuit(
        gates, cirq.amplitude_damp(0.2).on_each(line[::3]), cirq.measure(*line[::-1], key="k")
    )
    chances = sp.SweepSimulator(noise=cirq.depolarize(0.004)).probabilities(circuit, {"t": 1.0})[0]
    monkeypatch.setattr(outcomes, "_MOST_FOR_DENSITY_MATRICES", 0)
    simulator = sp.SweepSimulator(0, cirq.depolarize(0.004))
    bits = simulator.run(circuit, {"t": 1.0}, 10_000).measurements["k"]
    assert "qsim simulates each of 10,000 shots. That takes about" in caplog.text
    expected = chances @ (np.arange(1024)[:, None] >> np.arange(10)[::-1] & 1)
    np.testing.assert_allclose(bits.mean(axis=0), expected, atol=4 * 0.5 / 100)


def test_a_fidelity_and_an_observable_in_two_bases_are_reanalysed(tmp_path):
    a, b = cirq.LineQubit.range(2)
    asked = {"figures": ["fidelity"], "observables": {"h": 2 * cirq.X(a) - cirq.Z(a) * cirq.Z(b)}}
    encoder = sp.SubsystemEncoder(depth=0, fold="one-outcome").fit(X + 0.5)
    with sp.experiment("twice", tmp_path / "runs.db", backend=sp.google.virtual(seed=0)) as run:
        frames = [encoder.evaluate(X[:3] + 0.5, backend=run.backend, **asked) for _ in range(2)]
    columns = ["fidelity", "fidelity_stderr", "h", "h_stderr", "raw_h"]
    again = sp.reanalyse(tmp_path / "runs.db", run.run_id)
    np.testing.assert_allclose(again[columns], pd.concat(frames)[columns])


def test_data_on_a_qubit_that_fails_is_not_moved():
    circuit = cirq.Circuit(cirq.ry(sympy.Symbol("t")).on_each(PATCH), cirq.CZ(PATCH[0], PATCH[2]))
    states = sp.PreparedStates(circuit, cirq.Linspace("t", 0, 1, 3))
    encoder = sp.SubsystemEncoder(depth=0).fit(states)
    with pytest.warns(RuntimeWarning), pytest.raises(sp.SamplerError, match="failed 5_5, which"):
        encoder.score(states, backend=backend_with(Stuck(PATCH[0])))


@pytest.mark.parametrize("twirl", [False, True])
def test_readout_is_calibrated_where_a_circuit_ran_after_a_later_check_moved_it(monkeypatch, twirl):
    def measure(chip, qubits, start, original=health.measure):
        frame = original(chip, qubits, start)
        if backend.spent:
            checked.append(set(frame["part"]))
        # The round trip's check fails a qubit that the fold's has passed.
        failing = min(checked[0] & checked[1]) if len(checked) == 2 else None
        return frame.assign(ok=frame["part"] != failing)

    checked, willow = [], bad_chip.willow()
    monkeypatch.setattr(health, "measure", measure)
    outside = set(willow.chip.qubits) - set(G.rect(4, 4, top=4, left=4))
    options = {"name": "lab", "twirl": twirl, "exclude": outside}
    backend = sp.google.Processor(
        sp.SweepSimulator(0), willow.chip.device, willow.calibration, 100, **options
    )
    encoder = sp.SubsystemEncoder(depth=0, fold="one-outcome").fit(X + 0.5)
    with pytest.warns(RuntimeWarning, match="check of the chip"):
        encoder.evaluate(X[:2] + 0.5, backend=backend, figures=["acceptance", "fidelity"])
    jobs = [job for job, _ in backend.jobs if job.purpose != "check"]
    assert len({(job.detail.calibration, job.circuit[-1]) for job in jobs}) == 2


def test_references_have_the_echoes_of_samples_that_wait():
    line, turn = cirq.LineQubit.range(4), cirq.ry(sympy.Symbol("t"))
    busy = [cirq.CZ(*line[2:]), turn(line[3])] * 5
    gates = [turn.on_each(line), cirq.CZ(*line[:2]), cirq.CZ(*line[1:3]), busy]
    circuit = cirq.Circuit(gates, cirq.wait(*line, nanos=1), gates)
    states = sp.PreparedStates(circuit, cirq.Linspace("t", 0, 0.4, 6))
    backend = sp.google.virtual(seed=0, repetitions=100_000, twirl=False)
    measured, exact = (
        sp.PurityObjective(sp.Ansatz(cirq.Circuit()), states, backend=each).estimate([])
        for each in (backend, None)
    )
    sizes = {
        sum(isinstance(op.gate, cirq.PhasedXZGate) for op in job.circuit.all_operations())
        for job, _ in backend.jobs
        if job.purpose.startswith("purity")
    }
    assert len(sizes) == 1
    assert abs((measured["purity"] - exact["purity"]).mean()) < 2 * measured["common_stderr"].mean()
