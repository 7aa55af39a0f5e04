import pickle

import cirq
import numpy as np
import pytest
import sympy
from sklearn.base import clone

import cirq_subpure as sp
from cirq_subpure.backends import states
from cirq_subpure.circuits.measuring import measured
from cirq_subpure.circuits.table import Table
from tests.reference import Spy, random_states

a, b = cirq.LineQubit.range(2)
s, t = sympy.symbols("s t")
CIRCUIT = measured([cirq.X(a) ** s, cirq.X(b) ** t], [a, b])
DATA = Table(("s",), np.array([[0.0], [1], [0]]))
SETTINGS = Table(("t",), np.array([[1.0], [1], [0], [1]]))


def small_jobs(sampler, repetitions, most=4):
    backend = sp.Sampled(sampler, repetitions)
    backend.target.points_per_job = lambda job: most
    return backend


@pytest.mark.parametrize(("most", "n_jobs"), [(1, 12), (3, 6), (4, 3), (9, 2), (100, 1)])
def test_chunks_keep_the_order(most, n_jobs):
    backend = small_jobs(sp.SweepSimulator(), 5, most)
    counts = backend.start(CIRCUIT, DATA, SETTINGS, purpose="test")()
    assert counts.outcome.tolist() == [1, 1, 0, 1, 3, 3, 2, 3, 1, 1, 0, 1]
    assert (len(backend.jobs), backend.spent) == (n_jobs, 60)


def _rewritten(change):
    def spoil(results):
        return [
            cirq.ResultDict(params=r.params, measurements=change(r.measurements["m"]))
            for r in results
        ]

    return spoil


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda results: results[:-1], "3 results for 4 points"),
        (lambda results: results[1:] + results[:1], "out of order"),
        (_rewritten(lambda bits: {"m": bits[:2]}), "2 shots of 2 bits at point 0, for 5"),
        (_rewritten(lambda bits: {"m": bits[:, :1]}), "5 shots of 1 bits"),
        (_rewritten(lambda bits: {"other": bits}), "no measurement"),
        (_rewritten(lambda bits: {"m": bits + 2}), "other than 0 and 1"),
        (lambda results: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_a_bad_reply_is_refused_and_earlier_counts_are_kept(spoil, message):
    backend = small_jobs(Spy(sp.SweepSimulator(), spoil, on_call=2), 5)
    with pytest.raises(sp.SamplerError, match=message):
        backend.start(CIRCUIT, DATA, SETTINGS, purpose="test")()
    assert [counts.total().sum() for _, counts in backend.jobs] == [20]


def test_a_short_reply_leaves_the_counts_so_far_in_the_store(tmp_path):
    store, spy = sp.Store(tmp_path / "runs.db"), Spy(sp.SweepSimulator(0), lambda r: r[:-1], 3)
    with pytest.raises(sp.SamplerError):
        sp.SubsystemEncoder(depth=1, backend=sp.Sampled(spy), store=store).fit(random_states(4, 2))
    assert store.runs()["status"].tolist() == ["failed"]
    jobs = store.jobs()
    assert jobs["status"].tolist() == ["done", "done", "failed"]
    assert store.counts()["count"].sum() == (jobs["points"] * jobs["repetitions"])[:2].sum()


def test_nothing_is_sent_with_a_missing_symbol_a_nan_or_too_little_budget():
    spy = Spy(sp.SweepSimulator())
    backend = sp.Sampled(spy, 10, max_repetitions=119)
    with pytest.raises(ValueError, match="symbol t"):
        backend.start(CIRCUIT, DATA, purpose="test")()
    with pytest.raises(ValueError, match="theta_0_1 is nan"):
        sp.PurityObjective(sp.ladder_ansatz(2, 1), [1, 0, 0, 1], backend=backend).estimate(
            [0, np.nan]
        )
    with pytest.raises(sp.BudgetError, match="120 shots, and 119"):
        backend.start(CIRCUIT, DATA, SETTINGS, purpose="test")()
    assert spy.calls == 0


@pytest.mark.parametrize("budget", [20_000, 70_000, 300_000])
def test_a_whole_fit_keeps_within_the_budget(budget):
    X, y = sp.datasets.bars_and_stripes(4)
    spy = Spy(sp.SweepSimulator(0))
    encoder = sp.SubsystemEncoder(depth=2, backend=sp.Sampled(spy, 100, max_repetitions=budget))
    model = sp.CompressedClassifier(encoder, random_state=0).fit(X, y)
    assert budget / 10 < spy.shots == encoder.backend.spent <= budget
    assert len(model.encoder_.history_) > 0


def test_clones_share_a_budget_and_a_pickled_copy_has_none():
    backend = sp.Sampled(sp.SweepSimulator(), 10, max_repetitions=150)
    clone(sp.SubsystemEncoder(backend=backend)).backend.start(
        CIRCUIT, DATA, SETTINGS, purpose="test"
    )()
    assert backend.remaining == 30
    with pytest.raises(sp.BudgetError, match="pickled"):
        pickle.loads(pickle.dumps(backend)).start(CIRCUIT, DATA[:1], SETTINGS[:1], purpose="test")()


@pytest.mark.slow
@pytest.mark.parametrize("readout", ["split", "indexed", "joint"])
def test_a_sampled_backend_never_looks_at_a_state_vector(monkeypatch, readout):
    def refuse(self):
        raise AssertionError("A state vector was simulated.")

    monkeypatch.setattr(states.PreparedStates, "vectors", property(refuse))
    X = sp.PreparedStates(
        cirq.Circuit(cirq.ry(t).on(a), cirq.CNOT(a, b)), cirq.Linspace("t", 0.3, 2.8, 40)
    )
    y = np.arange(40) >= 20
    encoder = sp.SubsystemEncoder(
        depth=1, backend=sp.Sampled(sp.SweepSimulator(0), 300), random_state=0
    )
    model = sp.CompressedClassifier(encoder, readout=readout, random_state=0).fit(X[::2], y[::2])
    assert model.score(X[1::2], y[1::2]) >= 5 / 6
    assert model.encoder_.evaluate(X)["fidelity"].isna().all()


def test_two_samplers_that_cannot_be_told_apart_never_share_stored_shots(tmp_path):
    store = sp.Store(tmp_path / "runs.db")
    spies = [Spy(sp.SweepSimulator(0)) for _ in range(2)]
    for spy in spies:
        settings = {"depth": 1, "restarts": 1, "max_steps": 2, "random_state": 0}
        sp.SubsystemEncoder(backend=sp.Sampled(spy), store=store, **settings).fit([[1, 0, 0, 1]])
    assert spies[0].shots == spies[1].shots > 0
    assert len(store.runs()) == 2


@pytest.mark.parametrize("repetitions", [0, -1, 2.5, float("nan"), True, "10"])
def test_repetitions_must_be_a_positive_whole_number(repetitions):
    with pytest.raises(ValueError, match="repetitions"):
        sp.Sampled(cirq.Simulator(), repetitions)


def test_prepared_states_refuse_a_sweep_that_would_lose_samples():
    circuit = cirq.Circuit(cirq.ry(s).on(a), cirq.ry(t).on(b))
    uneven = cirq.Points("s", [1, 2]) + cirq.Points("t", [1, 2, 3])
    for sweep in (uneven, [{"s": 0, "t": 0}, uneven]):
        with pytest.raises(ValueError, match=r"lengths \[2, 3\]"):
            sp.PreparedStates(circuit, sweep)
    with pytest.raises(ValueError, match="symbol t"):
        sp.PreparedStates(circuit, cirq.Points("s", [1, 2]))


def test_jobs_in_flight_together_come_back_in_order():
    events = []

    backend = small_jobs(sp.SweepSimulator(), 5)

    def submit(job, original=backend.target.submit):
        events.append("submit")
        collect = original(job)
        return lambda: events.append("collect") or collect()

    backend.target.jobs_in_flight, backend.target.submit = 2, submit
    counts = backend.start(CIRCUIT, DATA, SETTINGS, purpose="test")()
    assert counts.outcome.tolist() == [1, 1, 0, 1, 3, 3, 2, 3, 1, 1, 0, 1]
    assert events == ["submit", "submit", "collect", "submit", "collect", "collect"]
