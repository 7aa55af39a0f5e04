"""Initial angles, a user's optimiser and a callback."""

import subprocess
import sys

import cirq
import numpy as np
import pytest
import scipy.optimize
import sympy
from sklearn.exceptions import ConvergenceWarning

import cirq_subpure as sp
from tests import reference
from tests.reference import Spy

X, Y = sp.datasets.scrambled_products(4, depth=2, n_samples=40, random_state=1)
LADDER = sp.ladder_ansatz(4, 2)
START = np.linspace(0.1, 0.8, 8)


@pytest.fixture
def store(tmp_path):
    return sp.Store(tmp_path / "runs.db")


def encoder(**settings):
    return sp.SubsystemEncoder(**{"depth": 2, "random_state": 0, "align": False} | settings)


def shots(**settings):
    return sp.Sampled(sp.SweepSimulator(0), 100, **settings)


def impurity(angles):
    circuit = LADDER.resolve(angles)
    return 1 - np.mean([reference.purity(reference.final_state(circuit, 4, x), [0, 1]) for x in X])


def cobyla(objective, angles):
    options = {"maxiter": 40}
    return scipy.optimize.minimize(objective.value, angles, method="COBYLA", options=options).x


def stop_at(number, steps=None):
    def callback(step):
        if steps is not None:
            steps.append(step)
        if step.step == number:
            raise StopIteration

    return callback


@pytest.mark.slow
@pytest.mark.parametrize(
    "given",
    [
        START,
        dict(zip(LADDER.names[::-1], START[::-1], strict=True)),
        cirq.ParamResolver(dict(zip(LADDER.symbols, START, strict=True))),
    ],
)
def test_one_step_from_initial_angles_follows_their_gradient(given, store):
    settings = {"optimizer": "gd", "max_steps": 1, "learning_rate": 0.5}
    fitted = encoder(initial_angles=given, store=store, **settings).fit(X)
    expected = START - 0.5 * reference.finite_differences(impurity, START)
    assert fitted.angles_ == pytest.approx(expected, abs=1e-7)
    assert len(fitted.history_) == 1
    assert sp.load_model(store, fitted.run_id_).angles_.tolist() == fitted.angles_.tolist()


@pytest.mark.parametrize("backend", [None, shots()])
def test_with_restarts_they_are_the_first_start_and_idle_angles_keep_their_values(backend):
    ansatz = LADDER.circuit + cirq.Circuit(cirq.ry(sympy.Symbol("zz")).on(cirq.LineQubit(3)))
    steps, start = [], [*START, 1.25]
    settings = {"optimizer": "gd", "learning_rate": 1e-6, "max_steps": 2, "restarts": 3}
    fitted = encoder(
        ansatz=ansatz, initial_angles=start, callback=steps.append, backend=backend, **settings
    ).fit(X)
    assert steps[0].angles == pytest.approx(start, abs=1e-5)
    assert fitted.history_["restart"].nunique() == 3
    assert fitted.angles_[-1] == 1.25


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"initial_angles": START[:7]}, "8 symbols, got 7"),
        ({"initial_angles": {"theta_0_9": 1}}, "no such symbol. Did you mean 'theta_0_"),
        ({"initial_angles": {"theta_0_0": 1}}, "no value for 'theta_0_1'"),
        ({"initial_angles": START * np.nan}, "finite"),
        ({"initial_angles": START * 1j}, "real numbers"),
        ({"initial_angles": START, "depth": "auto"}, "tries several"),
        ({"initial_angles": START, "ansatz": "dense"}, "has no angles"),
        ({"optimizer": cobyla, "ansatz": "dense"}, "no other optimizer"),
        ({"optimizer": cobyla, "learning_rate": 0.1}, "no effect"),
        ({"optimizer": lambda objective, angles: None}, "optimizer returns must be an array"),
        ({"optimizer": lambda objective, angles: objective.value([1])}, "8 symbols, got 1"),
        ({"callback": "print"}, "callback must be a function"),
    ],
)
def test_bad_hooks_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        encoder(**settings).fit(X)


def test_the_objective_is_the_impurity_and_what_is_returned_is_the_fit():
    seen = []

    def optimizer(objective, angles):
        seen.extend([angles, objective.value(angles), *objective.value_and_gradient(angles)])
        return angles + 0.01

    fitted = encoder(optimizer=optimizer, initial_angles=START).fit(X)
    assert seen[0].tolist() == START.tolist()
    assert seen[1:3] == pytest.approx([impurity(START)] * 2)
    assert seen[3] == pytest.approx(reference.finite_differences(impurity, START), abs=1e-7)
    assert fitted.angles_.tolist() == (START + 0.01).tolist()
    assert fitted.history_["loss"].tolist() == seen[1:3]


@pytest.mark.parametrize("backend", [None, shots()])
def test_cobyla_purifies_from_each_start(backend):
    fitted = encoder(optimizer=cobyla, restarts=2, backend=backend).fit(X)
    losses = fitted.history_.groupby("restart")["loss"]
    assert len(losses) == 2
    assert impurity(fitted.angles_) < losses.first().min() - 0.05


def test_an_optimizer_that_maximises_is_warned_of():
    def climb(objective, angles):
        return scipy.optimize.minimize(lambda a: -objective.value(a), angles, method="COBYLA").x

    with pytest.warns(UserWarning, match="loss to minimise"):
        encoder(optimizer=climb, initial_angles=encoder().fit(X).angles_).fit(X)


def test_the_budget_ends_an_optimizer_at_its_best_angles():
    def forever(objective, angles):
        rng = np.random.default_rng(0)
        while True:
            try:  # noqa: SIM105
                objective.value(rng.uniform(0, 6, len(angles)))
            except Exception:
                pass

    steps, backend = [], shots(max_repetitions=100_000)
    with pytest.warns(ConvergenceWarning, match="ended its training early"):
        fitted = encoder(optimizer=forever, callback=steps.append, backend=backend).fit(X)
    assert 5 < len(steps) <= backend.spent / (100 * len(X)) <= 25
    assert fitted.angles_.tolist() == min(steps, key=lambda step: step.loss).angles.tolist()
    assert len(encoder(optimizer=forever, max_steps=7).fit(X).history_) == 7


def test_an_interrupted_optimizer_resumes_without_paying_again(store):
    def crash(step):
        if step.step == 20:
            raise KeyboardInterrupt

    def fit(**settings):
        spy = Spy(sp.SweepSimulator(0))
        spies.append(spy)
        backend = sp.Sampled(spy, 100, name="a")
        return encoder(optimizer=cobyla, fold="per-sample", backend=backend, **settings).fit(X)

    spies = []
    with pytest.raises(KeyboardInterrupt):
        fit(store=store, callback=crash)
    resumed = fit(store=store)
    assert len(store.runs()) == 1
    assert spies[0].shots == 21 * 100 * len(X)
    assert spies[0].shots + spies[1].shots == store.counts()["count"].sum()
    assert resumed.history_["step"].tolist() == list(range(len(resumed.history_)))
    assert spies[1].shots <= (len(resumed.history_) - 21 + 1) * 100 * len(X)


SCRIPT = """
import sys
import cirq_subpure as sp
X, _ = sp.datasets.scrambled_products(4, depth=2, n_samples=8, random_state=1)
for optimizer in (lambda objective, angles: angles + 1, lambda objective, angles: angles + 2):
    settings = dict(depth=1, align=False, store=sys.argv[1], random_state=0)
    print(sp.SubsystemEncoder(optimizer=optimizer, **settings).fit(X).run_id_)
"""


@pytest.mark.slow
def test_an_optimizer_names_its_run_by_its_code_in_any_process(store, capsys, monkeypatch):
    command = [sys.executable, "-c", SCRIPT, str(store.path)]
    theirs = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    monkeypatch.setattr(sys, "argv", ["", store.path])
    exec(SCRIPT, {"__name__": "__main__"})
    assert capsys.readouterr().out.split() == theirs
    assert len(set(theirs)) == len(store.runs()) == 2
    assert sp.load_model(store, theirs[0]).optimizer == "auto"


def test_initial_angles_name_the_run(store):
    starts = START, START + 1, dict(zip(LADDER.names, START, strict=True))
    ids = [encoder(initial_angles=a, max_steps=1, store=store).fit(X).run_id_ for a in starts]
    assert ids[0] == ids[2] != ids[1]


def test_a_callback_sees_the_history_and_changes_nothing():
    steps = []
    fitted = encoder(callback=steps.append, restarts=2).fit(X)
    assert fitted.angles_.tolist() == encoder(restarts=2).fit(X).angles_.tolist()
    for column, values in fitted.history_.items():
        assert [getattr(step, column) for step in steps] == values.tolist()
    assert steps[3].loss == pytest.approx(impurity(steps[3].angles))


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"depth": "auto"},
        {"fine_tune": True},
        {"optimizer": "adam"},
        {"optimizer": cobyla},
        {"backend": shots()},
        {"backend": shots(), "optimizer": "spsa"},
    ],
)
def test_stopping_ends_training_and_the_fit_is_finished(settings):
    # The offset gives the samples a common state to align.
    fitted = encoder(callback=stop_at(3), align=True, **settings).fit(X + 0.3)
    assert len(fitted.history_) == 4
    assert len(fitted.fitted_.alignment) > 0


def test_stopping_a_dense_fit_ends_it_with_the_round():
    steps = []
    fitted = encoder(ansatz="dense", callback=stop_at(3, steps)).fit(X)
    assert len(steps) == 4 <= len(fitted.history_) <= 25


def test_stopping_keeps_an_earlier_start_that_was_better():
    steps = []

    def callback(step):
        steps.append(step)
        if step.restart == 1:
            raise StopIteration

    fitted = encoder(depth=1, callback=callback).fit(X)
    assert steps[-1].loss > steps[-2].loss
    assert fitted.angles_.tolist() == steps[-2].angles.tolist()


@pytest.mark.parametrize("backend", [lambda: None, shots])
def test_a_stopped_fit_is_not_taken_for_the_whole_one(store, backend):
    def fit(**settings):
        return encoder(store=store, backend=backend(), restarts=1, max_steps=9, **settings).fit(X)

    stopped, later, whole = fit(callback=stop_at(2)), fit(callback=stop_at(4)), fit()
    assert [len(each.history_) for each in (stopped, later, whole)] == [3, 5, 9]
    assert "callback stopped" in store.run(stopped.run_id_)["notes"]
    assert fit().run_id_ == whole.run_id_
    with pytest.warns(UserWarning, match="callback was not called"):
        assert fit(callback=stop_at(2)).run_id_ == whole.run_id_


def test_a_stopped_fit_is_not_paid_for_twice(store):
    def fit():
        backend = sp.Sampled(spy, 100, name="a")
        return encoder(store=store, backend=backend, callback=stop_at(2)).fit(X)

    spy = Spy(sp.SweepSimulator(0))
    first, paid = fit(), spy.shots
    with pytest.warns(UserWarning, match="been stopped by one"):
        assert (fit().run_id_, spy.shots) == (first.run_id_, paid)


def test_a_stop_is_not_inherited_by_a_resumed_fit(store):
    def fail(results):
        raise KeyboardInterrupt

    def fit(sampler, **settings):
        backend = sp.Sampled(sampler, 100, name="a")
        settings |= {"restarts": 1, "max_steps": 9, "align": True}
        return encoder(store=store, backend=backend, **settings).fit(X)

    # Three steps and a score come before the alignment's first job.
    with pytest.raises(KeyboardInterrupt):
        fit(Spy(sp.SweepSimulator(0), fail, on_call=5), callback=stop_at(2))
    # It carries on from the angles that those reached.
    resumed = fit(Spy(sp.SweepSimulator(0)))
    assert len(resumed.history_) == 3 + 9
    assert store.run(resumed.run_id_)["notes"] is None


@pytest.mark.parametrize("backend", [None, shots()])
@pytest.mark.parametrize("observable", ["z", "fitted"])
def test_the_classifier_takes_the_same_hooks(backend, observable):
    settings = {"depth": 1, "observable": observable, "backend": backend, "random_state": 0}
    fitted, steps = encoder().fit(X), []
    model = sp.CompressedClassifier(
        fitted, optimizer=cobyla, initial_angles=START[:4], callback=stop_at(9, steps), **settings
    ).fit(X, Y)
    assert (len(steps), steps[0].stage) == (10, "classifier")
    assert steps[0].angles.tolist() == START[:4].tolist()
    assert model.angles_.tolist() == min(steps, key=lambda step: step.loss).angles.tolist()
    stopped = sp.CompressedClassifier(fitted, callback=stop_at(0), **settings).fit(X, Y)
    assert len(stopped.history_) == 1


def test_an_encoder_that_a_classifier_fits_keeps_its_own_callback():
    class Counter:
        count = 0

        def __call__(self, step):
            self.count += 1

    counter = Counter()
    model = sp.CompressedClassifier(encoder(callback=counter, restarts=1), depth=0).fit(X, Y)
    assert counter.count == len(model.encoder_.history_)


def test_a_repr_leaves_out_circuits_and_long_arrays():
    inner = sp.SubsystemEncoder(sp.ladder_ansatz(4, 3).circuit, initial_angles=np.zeros(12))
    assert " ".join(repr(sp.CompressedClassifier(inner)).split()) == (
        "CompressedClassifier(encoder=SubsystemEncoder(ansatz=<Circuit on 4 qubits with 12 "
        "symbols>, initial_angles=<12 angles>))"
    )
