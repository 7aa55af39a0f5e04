"""A stored result answers only the question that it was got for, with shots of its own."""

import contextlib
import importlib
import sys
import types

import cirq
import numpy as np
import pytest
import sympy

import cirq_subpure as sp
from tests.runs.paid_work import QUICK, RABI, RUN, Lab, X

pytestmark = pytest.mark.filterwarnings("ignore:.*stored shots")


@pytest.fixture
def store(tmp_path):
    return sp.Store(tmp_path / "runs.db")


def flips(backend, t=0):
    return backend.run(RABI, {"t": t}, 2000).measurements["m"].mean()


@pytest.mark.parametrize("simulator", [sp.SweepSimulator, cirq.DensityMatrixSimulator])
@pytest.mark.parametrize("is_beside_paid", [False, True])
def test_other_noise_gets_new_shots(store, simulator, is_beside_paid):
    lab = Lab()

    def script(chance, stops):
        noisy = sp.Sampled(simulator(seed=0, noise=cirq.bit_flip(chance)))
        with contextlib.suppress(KeyboardInterrupt), sp.experiment("noise", store) as run:
            if is_beside_paid:
                flips(run.using(sp.Sampled(lab, name="lab")))
            found = flips(run.using(noisy))
            if stops:
                raise KeyboardInterrupt
        return found

    # Four standard errors.
    assert script(0.01, stops=not is_beside_paid) == pytest.approx(0.01, abs=0.009)
    assert script(0.4, stops=False) == pytest.approx(0.4, abs=0.044)
    assert lab.calls == is_beside_paid


def test_an_edited_simulation_gets_the_shots_that_a_new_store_would(store, tmp_path):
    def script(store, angles, stops=False):
        backend = sp.Sampled(sp.SweepSimulator(seed=0))
        with contextlib.suppress(KeyError), sp.experiment("scan", store, backend=backend) as run:
            found = [flips(run.backend, t) for t in angles]
            if stops:
                raise KeyError
        return found

    script(store, [1, 2], stops=True)
    assert script(store, [1.5, 1, 2]) == script(tmp_path / "new.db", [1.5, 1, 2])


def test_an_exact_fit_in_an_edited_script_uses_no_stored_evaluation(store):
    def script(data, store, stops=False):
        with contextlib.suppress(KeyError), sp.experiment("fit", store) as run:
            encoder = sp.SubsystemEncoder(**QUICK, backend=run.backend, random_state=0).fit(data)
            if stops:
                raise KeyError
        return list(encoder.history_["loss"])

    script(X[:3], store, stops=True)
    alone = sp.SubsystemEncoder(**QUICK, random_state=0).fit(X[3:])
    assert script(X[3:], store) == list(alone.history_["loss"])


@pytest.mark.parametrize(
    "source",
    [
        "def f(x, module): return module.value()",
        "def f(x, by_default=inner): return by_default.value()",
        "holder = types.SimpleNamespace(m=inner)\ndef f(x): return holder.m.value()",
        "def f(x): return getattr(inner, 'val' + 'ue')()",
        "def f(x): return globals()['inner'].value()",
        "def f(x):\n    import outer_of_test\n    return outer_of_test.value()",
        "def f(x):\n    from outer_of_test import later\n    return later()",
        "def f(x): return importlib.import_module('inner_of_test').value()",
        "def f(x): return sys.modules['inner_of_test'].value()",
    ],
)
def test_a_changed_module_is_seen_however_it_is_reached(store, tmp_path, monkeypatch, source):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "outer_of_test.py").write_text(
        "import inner_of_test\n"
        "def value(): return inner_of_test.value()\n"
        "def later():\n    import inner_of_test as late\n    return late.value()\n"
    )

    def in_new_process(value):
        (tmp_path / "inner_of_test.py").write_text(
            f"import threading\nLOCK = threading.Lock()\ndef value(): return {value}\n"
        )
        importlib.invalidate_caches()
        namespace = {"__name__": "__main__"}
        try:
            exec(f"import importlib, sys, types, inner_of_test as inner\n{source}", namespace)
            fixed = {"module": namespace["inner"]} if "x, module" in source else {}
            return sp.sweep({"x": [0]}, function=namespace["f"], store=store, **fixed)
        finally:
            for name in ("inner_of_test", "outer_of_test"):
                sys.modules.pop(name, None)

    assert [in_new_process(value)["value"].item() for value in (1, 2, 2)] == [1, 2, 2]
    is_dynamic = "import_module" in source or "sys.modules" in source
    assert len(store.runs()) == 2 + is_dynamic


@pytest.mark.parametrize("as_argument", [True, False])
def test_a_switch_that_cirqs_json_leaves_out_makes_another_point(store, as_argument):
    for prepend in (False, True):
        model = cirq.ConstantQubitNoiseModel(cirq.bit_flip(1), prepend=prepend)

        def flipped(x, noise=model):
            return flips(sp.SweepSimulator(seed=0, noise=noise))

        fixed = {"noise": model} if as_argument else {}
        results = sp.sweep({"x": [0]}, function=flipped, store=store, **fixed)
        # A flip before each of the two moments, or after the first alone.
        assert results["value"].item() == 1 - prepend


def coin(trial, run):
    return flips(run.backend, np.pi / 2)


def coin_of_its_own(trial, run):
    backend = sp.Sampled(sp.SweepSimulator(seed=0))
    return flips(run.using(backend), np.pi / 2) - flips(run.using(backend), np.pi / 2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "backend"),
    [
        (coin, "shots"),
        (coin, sp.Sampled(sp.SweepSimulator())),
        (coin, sp.Sampled(cirq.Simulator(seed=0))),
        (coin_of_its_own, None),
    ],
)
def test_each_trial_draws_its_own_shots(function, backend):
    values = sp.sweep({"trial": range(40)}, function=function, backend=backend)["value"]
    # The scatter of 40 is good to 11%, so this is over four standard errors.
    expected = np.sqrt(0.25 / 2000 * (2 if backend is None else 1))
    assert values.std() == pytest.approx(expected, rel=0.5)


@pytest.mark.slow
@pytest.mark.parametrize("grid", [{"repeat": [0, 1, 2]}, {"classifier_depth": [0, 1, 2]}])
def test_each_run_draws_its_own_shots(grid, tmp_path):
    settings = {**RUN, "data": "scrambled:4"}
    results = sp.sweep(grid, backend="shots", **settings)
    assert results["input_purity"].nunique() == 3
    alone = sp.run({**settings, "backend": "shots", next(iter(grid)): 1}, tmp_path / "runs.db")
    assert alone["purity"] == results["purity"][1]


def test_a_repeated_measurement_draws_its_own_shots(store):
    run_id = sp.run(RUN, store)["run_id"]
    purities = {
        tuple(sp.apply(store, run_id, X, backend=sp.Sampled(sp.SweepSimulator(0)), repeat=n).purity)
        for n in range(3)
    }
    assert len(purities) == 3


def switches(trial, run):
    return {"on": run.backend.twirl + run.backend.mitigate, "shots": run.backend.repetitions}


def test_a_points_backend_has_the_options_that_its_row_shows():
    grid = {"trial": [0], "twirl": [False, True]}
    options = {"backend": "qvm:willow_pink", "mitigate": False, "repetitions": 7}
    results = sp.sweep(grid, function=switches, **options)
    assert results[["twirl", "on", "shots"]].to_numpy().tolist() == [[0, 0, 7], [1, 1, 7]]


@pytest.mark.parametrize("backend", ["shots", sp.Sampled(sp.SweepSimulator())])
def test_an_option_that_cannot_take_effect_is_refused(backend):
    with pytest.raises(ValueError, match=r"twirl=False (has no effect|contradicts)"):
        sp.sweep({"trial": [0]}, function=coin, backend=backend, twirl=False)


def test_a_parameter_may_share_an_options_name():
    def count(qubits, run):
        return qubits + run.backend.repetitions

    assert sp.sweep({"qubits": [4]}, function=count, backend="shots")["value"].item() == 1004


def test_a_point_that_is_deleted_while_its_sweep_runs_has_no_row(store):
    def delete_first(progress):
        if progress.done == 2:
            store.delete(store.runs()["run_id"][0])

    with pytest.warns(UserWarning, match="deleted during the sweep"):
        results = sp.sweep(
            {"x": [1, 2, 3]}, function=lambda x: x, store=store, on_progress=delete_first
        )
    assert list(results["value"]) == [2, 3]


def test_an_array_is_a_keyword_as_its_list_is(store):
    for k in (np.arange(3), [0, 1, 2]):
        with sp.experiment("k", store, k=k):
            pass
    assert list(store.runs()["k"]) == [[0, 1, 2]]


def test_a_value_in_seconds_is_not_taken_for_a_rounded_angle(store):
    circuit = cirq.resolve_parameters(RABI, {"t": sympy.Symbol("seconds") * np.pi * 1e7})

    def flipped(seconds):
        with sp.experiment("pulse", store, backend=sp.Sampled(Lab(), name="lab")) as run:
            return run.backend.run(circuit, {"seconds": seconds}, 100).measurements["m"].mean()

    assert (flipped(0.0), flipped(100e-9)) == (0, 1)


def test_a_free_fit_is_done_again_under_a_larger_budget(store):
    def fitted(budget, stops=False):
        backend = sp.Sampled(sp.SweepSimulator(seed=0), 200, max_repetitions=budget)
        with (
            contextlib.suppress(KeyboardInterrupt),
            sp.experiment("fit", store, backend=backend) as run,
        ):
            encoder = sp.SubsystemEncoder(depth=1, backend=run.backend, random_state=0).fit(X)
            if stops:
                raise KeyboardInterrupt
        return encoder

    starved = fitted(3000, stops=True)
    assert len(fitted(10**6).history_) > 2 * len(starved.history_)


def test_a_modules_getattr_is_part_of_its_code(store):
    def value(number):
        module = types.ModuleType("constants")
        source = f"def __getattr__(name): return {number} if name == 'K' else getattr(0, name)"
        exec(source, vars(module))
        return sp.sweep({"x": [0]}, function=lambda x: module.K, store=store)["value"].item()

    assert [value(1), value(2)] == [1, 2]
