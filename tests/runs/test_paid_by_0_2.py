"""What release 0.2.0 paid for, in each documented way, is found and not paid for again."""

import gzip

import pytest

import cirq_subpure as sp
from tests.google.engine_service import Service
from tests.runs import paid_work
from tests.runs.paid_work import FAULT, Lab

pytestmark = pytest.mark.filterwarnings("ignore:.*(stored shots|already finished):UserWarning")


@pytest.fixture
def store(tmp_path):
    path = tmp_path / "runs.db"
    path.write_bytes(gzip.decompress(paid_work.FIXTURE.read_bytes()))
    return sp.Store(path)


def paid_rows(store, name):
    jobs = store.jobs()
    return store.runs(list(jobs["run_id"][jobs["backend"] == name].unique())).dropna(
        axis=1, how="all"
    )


# These fit their model again, and today's defaults give it another fold and read-out.
NEW_JOBS = {
    paid_work.evaluate: ["fold"],
    paid_work.apply: ["fold", "read-out"],
    paid_work.experiment: ["pilot"],
}


def ask_for_the_old_defaults(monkeypatch):
    old = {"fold": "per-sample"}
    monkeypatch.setattr(paid_work, "QUICK", paid_work.QUICK | old)
    old |= {"readout": "indexed", "decode": False}
    monkeypatch.setattr(paid_work, "RUN", paid_work.RUN | old)


@pytest.mark.parametrize("way", NEW_JOBS)
def test_new_defaults_buy_only_circuits_that_were_never_sent(store, way):
    before = set(store.jobs()["job_id"])
    way(store, sp.Sampled(Lab(), 50, name="finished"))
    new = store.jobs()[lambda jobs: ~jobs["job_id"].isin(before)]
    assert len(new) > 0 and set(new["purpose"]) <= set(NEW_JOBS[way])


@pytest.mark.parametrize("way", [paid_work.run, paid_work.fit])
def test_spelling_out_the_old_defaults_buys_nothing(store, way, monkeypatch):
    ask_for_the_old_defaults(monkeypatch)
    way(store, sp.Sampled(lab := Lab(), 50, name="finished"))
    assert lab.calls == 0


@pytest.mark.parametrize("way", paid_work.ON_A_SAMPLER)
def test_finished_work_sends_nothing_and_stays_as_it_was(store, way, monkeypatch):
    if way in NEW_JOBS:
        ask_for_the_old_defaults(monkeypatch)
    before, lab = paid_rows(store, "finished"), Lab()
    way(store, sp.Sampled(lab, 50, name="finished"))
    assert lab.calls == 0
    assert paid_rows(store, "finished").equals(before)


@pytest.mark.slow
@pytest.mark.parametrize("way", paid_work.ON_A_SAMPLER)
def test_interrupted_work_buys_only_the_rest(store, way, tmp_path, monkeypatch):
    if way in (paid_work.evaluate, paid_work.apply):
        ask_for_the_old_defaults(monkeypatch)
    whole, rest = Lab(), Lab()
    way(tmp_path / "other.db", sp.Sampled(whole, 50, name="interrupted"))
    # Its later shots, and so its later jobs, are then those of the run that was never stopped.
    for _ in range(FAULT - 1):
        rest.simulator.skip_call()
    way(store, sp.Sampled(rest, 50, name="interrupted"))
    assert rest.calls == whole.calls - (FAULT - 1)


@pytest.mark.parametrize("way", paid_work.LATE_FAULTS)
def test_a_classifier_that_was_interrupted_goes_on_with_its_read_out(way, tmp_path):
    store = sp.Store(tmp_path / "runs.db")
    store.path.write_bytes(gzip.decompress(paid_work.LATE_FIXTURE.read_bytes()))
    before = store.jobs().query("purpose == 'read-out' and status == 'done'")
    way(store, sp.Sampled(Lab(), 50, name="interrupted"))
    runs = store.runs(list(before["run_id"].unique()))
    (run,) = runs.query("status == 'done'").itertuples()
    assert (run.fitted_readout, run.classifier_reads) == ("indexed", "halves")
    assert "outdated" not in set(store.jobs(run.run_id)["status"])


@pytest.mark.slow
def test_the_engine_is_sent_only_the_twirled_jobs_that_were_not_done(store):
    service = Service()
    try:
        paid_work.engine_run(store, service, seed=0)
        assert not service.executions
        stopped = store.runs().query("backend.str.startswith('engine') and status != 'done'")
        before = store.jobs(stopped["run_id"].item())
        paid_work.engine_run(store, service, seed=1)
    finally:
        service.stop()
    after = store.jobs(stopped["run_id"].item())
    assert "outdated" not in set(after["status"])
    assert (before["purpose"] == "fold").sum() == (after["purpose"] == "fold").sum() > 0
    assert store.run(stopped["run_id"].item())["status"] == "done"
