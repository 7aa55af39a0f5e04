"""However a script is edited or run again, a paid job is bought once and a budget holds."""

import concurrent.futures
import contextlib
import re

import cirq
import pandas as pd
import pytest

import cirq_subpure as sp
from tests.runs.paid_work import QUICK, RABI, RUN, Lab, X, y

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*(stored shots|already finished|points failed|stored fit|share of the budget)"
)


@pytest.fixture
def store(tmp_path):
    return sp.Store(tmp_path / "runs.db")


@pytest.fixture
def lab():
    return Lab()


def named(lab, budget=None, repetitions=50):
    return sp.Sampled(lab, repetitions, name="lab", max_repetitions=budget)


def flips(backend, t, repetitions=1000):
    return backend.run(RABI, {"t": t}, repetitions).measurements["m"].mean()


def cell(lab, *, budget=None, docstring="Three angles.", last="total"):
    """A swept function as a notebook would define it. It refers to a sampler that counts calls."""
    source = f"""
def three(point, run):
    {docstring!r}
    backend = run.using(sp.Sampled(lab, name="lab", max_repetitions={budget}))
    total = sum(flips(backend, t) for t in (1, 2, 3))
    return {last}
"""
    namespace = {"__name__": "__main__", "sp": sp, "lab": lab, "flips": flips}
    exec(source, namespace)
    return namespace["three"]


def sweep(function, store, points=(0,)):
    return sp.sweep({"point": list(points)}, function=function, store=store)


def assert_recorded_once(store, lab):
    jobs = store.jobs()
    assert (jobs["points"] * jobs["repetitions"]).sum() == lab.shots
    assert store.runs()["total_repetitions"].sum() == lab.shots


def test_a_swept_function_carries_on_under_a_larger_budget(store, lab):
    assert "max_repetitions=2,500" in sweep(cell(lab, budget=2500), store)["error"].item()
    assert sweep(cell(lab, budget=3000), store)["status"].item() == "done"
    assert lab.shots == 3000
    assert_recorded_once(store, lab)


@pytest.mark.parametrize("before", [{"docstring": "Tree angles."}, {"last": "totl"}, {}])
def test_a_swept_function_is_edited_or_run_again_for_nothing(store, lab, before):
    sweep(cell(lab, **before), store)
    values = {sweep(cell(lab), store)["value"].item() for _ in range(2)}
    assert (lab.shots, len(values)) == (3000, 1)
    assert_recorded_once(store, lab)


def test_an_edit_that_is_undone_gets_its_own_result(store, lab):
    sweep(cell(Lab([3]), last="1"), store)
    results = [sweep(cell(lab, last=last), store)["value"].item() for last in ("2", "1", "2")]
    assert (results, lab.shots) == ([2, 1, 2], 1000)


def test_each_point_has_the_budget_that_its_call_makes_and_shots_of_its_own(store, lab):
    results = sweep(cell(lab, budget=3000), store, range(3))
    assert (lab.shots, results["value"].nunique()) == (9000, 3)


def scan(store, backend, jobs, name="scan", stops=False, **keywords):
    with sp.experiment(name, store, backend=backend, **keywords) as run:
        found = [flips(run.backend, t, 100) for t in jobs]
        if stops:
            raise KeyboardInterrupt
        run.record(total=sum(found))
    return found


@pytest.mark.parametrize("stops", [True, False])
def test_a_job_that_is_put_first_is_the_only_one_bought(store, lab, stops):
    with contextlib.suppress(KeyboardInterrupt):
        scan(store, named(lab), [1, 2, 3], stops=stops)
    scan(store, named(lab), [0.5, 1, 2, 3])
    assert lab.shots == 400
    assert_recorded_once(store, lab)


def test_asking_twice_takes_new_shots_and_each_comes_back_once(store, lab):
    first = scan(store, named(lab), [1.5] * 3)
    assert scan(store, named(lab), [1.5] * 4)[:3] == first
    assert (lab.calls, len(set(first))) == (4, 3)
    scan(store, named(lab), [1.5], repeat=1)
    assert lab.calls == 5


def test_threads_get_their_jobs_back_in_any_order(store, lab):
    def threaded(angles):
        with (
            sp.experiment("threads", store, backend=named(lab)) as run,
            concurrent.futures.ThreadPoolExecutor(4) as pool,
        ):
            backend = run.backend
            found = dict(zip(angles, pool.map(lambda t: flips(backend, t), angles), strict=True))
        return found, run.run_id

    angles = [0.25 * n for n in range(1, 9)]
    assert threaded(angles) == threaded(angles[::-1])
    assert lab.calls == 8


def test_a_paid_version_outlives_the_free_one_before_it(store, lab):
    def script(backend):
        with sp.experiment("trial", store) as run:
            run.record(flips=flips(run.using(backend), 1))
        return run.run_id

    free, paid = script(sp.Sampled(sp.SweepSimulator(seed=1))), script(named(lab))
    store.delete(free)
    assert (script(named(lab)), lab.calls) == (paid, 1)


@pytest.mark.slow
@pytest.mark.parametrize("default", [{"depth": 3}, {"ansatz": "ladder"}, {"n_a": 1}])
@pytest.mark.parametrize("budget", [None, 30_000])
def test_a_default_that_is_written_out_costs_nothing(store, lab, default, budget):
    settings = {**RUN, "depth": None}
    first, shots = sp.run({**settings, "backend": named(lab, budget)}, store), lab.shots
    again = sp.run({**settings, **default, "backend": named(lab, budget)}, store)
    assert (lab.shots, again["purity"]) == (shots, first["purity"])
    assert sp.reanalyse(store, again["run_id"])["purity"].mean() == pytest.approx(first["purity"])
    assert_recorded_once(store, lab)


def test_an_estimator_with_its_default_written_out_costs_nothing(store, lab):
    def fit(**options):
        options |= {"restarts": 1, "max_steps": 3, "random_state": 0}
        return sp.SubsystemEncoder(**options, backend=named(lab), store=store).fit(X)

    first, shots = fit(), lab.shots
    assert (fit(depth=3).circuit_, lab.shots) == (first.circuit_, shots)


@pytest.mark.slow
def test_the_points_of_a_sweep_never_share_a_job(store, lab):
    sp.sweep({"n_a": [None, 1]}, store=store, backend=named(lab), **RUN)
    assert (store.runs()["total_repetitions"] > 0).all()


def test_a_paid_fit_with_no_seed_resumes(store):
    def fit(lab):
        encoder = sp.SubsystemEncoder(**QUICK, backend=named(lab), store=store)
        return sp.CompressedClassifier(encoder, restarts=1, max_steps=1).fit(X, y)

    whole, rest, again = Lab(), Lab(), Lab()
    with pytest.raises(sp.SamplerError):
        fit(Lab([3]))
    sp.SubsystemEncoder(**QUICK, backend=named(whole), random_state=0).fit(X)
    fit(rest)
    assert store.runs()["n_jobs"][0] == whole.calls + 1
    with pytest.warns(UserWarning, match="give a random_state"):
        fit(again)
    assert again.calls == 0


def test_an_interrupted_measurement_resumes_on_the_same_backend(store):
    encoder = sp.SubsystemEncoder(**QUICK, fold="per-sample", store=store, random_state=0).fit(X)
    backend = named(lab := Lab([3]))
    with pytest.raises(sp.SamplerError):
        encoder.evaluate(X, backend=backend)
    encoder.evaluate(X, backend=backend)
    assert lab.calls == 4 + 1


def test_one_budget_holds_whatever_the_order_of_its_experiments(store, lab):
    def script(names):
        backend, done = named(lab, 2000), []
        for name in names:
            with contextlib.suppress(sp.BudgetError):
                scan(store, backend, range(10), name)
                done.append(name)
        return done

    assert script("ab") == script("cdab") == ["a", "b"]
    assert lab.shots == 2000


def test_one_budget_holds_when_a_sweep_is_extended_at_its_front(store, lab):
    def point(t, run):
        return flips(run.backend, t)

    for angles in ([1, 2], [3, 4, 1, 2]):
        results = sp.sweep({"t": angles}, function=point, store=store, backend=named(lab, 2000))
    assert (list(results["status"]), lab.shots) == (["failed", "failed", "done", "done"], 2000)


def test_two_simulators_in_one_experiment_each_have_their_budget(store):
    one, other = (sp.Sampled(sp.SweepSimulator(seed=0), max_repetitions=1000) for _ in range(2))
    with sp.experiment("two", store) as run:
        flips(run.using(one), 1)
        flips(run.using(other), 1)
        with pytest.raises(sp.BudgetError):
            flips(run.using(one), 1)
    assert one.spent == other.spent == 1000


def test_a_fit_in_a_script_is_kept_when_the_budget_is_raised(store, lab):
    def script(budget, jobs):
        with sp.experiment("fit", store, backend=named(lab, budget)) as run:
            for t in jobs:
                flips(run.backend, t, 100)
            return sp.SubsystemEncoder(depth=1, backend=run.backend, random_state=0).fit(X)

    first, shots = script(3000, []), lab.shots
    again = script(100_000, [1])
    assert (lab.shots, again.circuit_) == (shots + 100, first.circuit_)
    pd.testing.assert_frame_equal(again.history_, first.history_)


def test_an_edited_optimizer_buys_only_the_jobs_that_differ(store, lab):
    def fit(optimizer):
        options = {"depth": 1, "optimizer": optimizer, "random_state": 0}
        return sp.SubsystemEncoder(**options, backend=named(lab), store=store).fit(X)

    def descend(objective, angles):
        return angles - objective.value_and_gradient(angles)[1]

    first, shots = fit(descend), lab.shots

    def descend(objective, angles):
        """One step."""
        return angles - objective.value_and_gradient(angles)[1]

    assert (fit(descend).circuit_, lab.shots) == (first.circuit_, shots)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("option", "budgets", "changes"),
    [
        ("max_seconds", [30, 45, 62, 66, 70, 74, 78], {}),
        ("max_seconds", [30, 45, 50, 56, 62, 78], {"train_on": "exact"}),
        ("max_repetitions", [2000, 20_000, 30_000, 45_000], {"observable": "z"}),
    ],
)
def test_a_run_is_refused_before_any_job_with_its_true_need(tmp_path, option, budgets, changes):
    def need(budget):
        """None if the run is done within the budget."""
        store = sp.Store(tmp_path / f"{budget}.db")
        backend = sp.google.virtual("willow_pink", 300, seed=0, **{option: budget})
        settings = {"data": "scrambled:2", "n_samples": 20, "depth": 1, "baselines": False}
        try:
            row = sp.run({**settings, **changes, "backend": backend}, store)
        except sp.BudgetError as error:
            assert store.jobs().empty
            return int(re.search(r"needs ([\d,]+)", str(error))[1].replace(",", ""))
        assert (
            row["processor_seconds" if option == "max_seconds" else "total_repetitions"] <= budget
        )
        return None

    least = need(budgets[0])
    assert budgets[0] < least <= budgets[-1]
    for budget in {*budgets[1:], least - 1, least}:
        assert need(budget) == (least if budget < least else None)


def test_a_plain_sampler_cannot_be_given_a_budget_of_time():
    with pytest.raises(ValueError, match="max_seconds=1e-06 could not be kept"):
        sp.Sampled(cirq.Simulator(), max_seconds=1e-6)


def test_a_script_whose_free_backend_cannot_be_recognised_still_pays_once(store, lab):
    for _ in range(2):
        with sp.experiment("beside", store, backend=sp.Sampled(cirq.Simulator())) as run:
            run.record(free=flips(run.backend, 1), paid=flips(run.using(named(lab)), 1))
    assert (lab.calls, store.runs()["paid"].nunique()) == (1, 1)


def test_a_colleagues_older_fit_does_not_replace_ones_own(store, tmp_path):
    def fit(store, seed):
        backend = sp.Sampled(cirq.Simulator(seed=seed), 50, name="lab")
        return sp.SubsystemEncoder(**QUICK, backend=backend, store=store, random_state=0).fit(X)

    theirs, own = fit(tmp_path / "theirs.db", 1), fit(store, 2)
    store.merge(tmp_path / "theirs.db")
    assert fit(store, 3).circuit_ == own.circuit_ != theirs.circuit_


def test_equal_jobs_come_back_in_the_order_that_the_versions_sent_them(store, lab):
    first = scan(store, named(lab), [1.5])
    with contextlib.suppress(KeyboardInterrupt):
        scan(store, named(lab), [1.5] * 3, stops=True)
    assert (scan(store, named(lab), [1.5] * 3)[:1], lab.calls) == (first, 3)


@pytest.mark.slow
def test_an_earlier_run_answers_only_one_point_of_a_sweep(store, lab):
    settings = {name: value for name, value in RUN.items() if name != "max_steps"}
    sp.run({**settings, "backend": named(lab)}, store)
    results = sp.sweep({"max_steps": [3, 4, 5]}, store=store, backend=named(lab), **settings)
    assert sum("jobs_used" in store.attachments(each) for each in results["run_id"]) <= 1


def test_a_swept_functions_default_is_written_out_and_its_helper_edited_for_nothing(store, lab):
    def measure(analyse, run, shots=1000):
        return analyse(flips(run.backend, 1, shots))

    values = []
    for body, grid in [("x", {}), ("1 - x", {"shots": [1000]})]:
        namespace = {"__name__": "__main__"}
        exec(f"def analyse(x): return {body}", namespace)
        grid["analyse"] = [namespace["analyse"]]
        values += list(sp.sweep(grid, function=measure, store=store, backend=named(lab))["value"])
    assert (sum(values), lab.shots) == (pytest.approx(1), 1000)


SMALL_RUN = {"data": "noisy-bas:2", "n_samples": 12, "depth": 1, "baselines": False}


@pytest.mark.slow
@pytest.mark.parametrize("changes", [{"decode": True}, {"optimizer": "adam"}])
def test_no_budget_above_the_need_runs_out(tmp_path, changes):
    def run(budget):
        store = sp.Store(tmp_path / f"{budget}.db")
        return sp.run({**SMALL_RUN, **changes, "backend": named(Lab(), budget)}, store)

    with pytest.raises(sp.BudgetError) as refusal:
        run(10)
    need = int(re.search(r"needs ([\d,]+)", str(refusal.value))[1].replace(",", ""))
    for factor in (1, 1.046, 1.2, 1.5):
        assert run(int(need * factor))["total_repetitions"] <= need * factor


def test_a_run_that_is_resumed_under_a_larger_budget_does_not_run_out(store):
    lab, settings = Lab([2]), {**SMALL_RUN, "optimizer": "adam"}
    with pytest.raises(sp.SamplerError):
        sp.run({**settings, "backend": named(lab, 1611)}, store)
    assert (
        sp.run({**settings, "backend": named(lab, 2416)}, store)["total_repetitions"] == lab.shots
    )
    assert lab.shots <= 2416
