import os

import cirq
import numpy as np
import pytest

from cirq_subpure.errors import StoreError
from cirq_subpure.store import Store
from cirq_subpure.sweeps.sweep import FailedPointsWarning, SweepProgress, sweep


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Store("runs.db")


def logged(x):
    with open("calls", "a") as log:  # noqa: PTH123
        print(x, file=log)
    if os.path.exists(f"break {x}"):  # noqa: PTH110
        raise ArithmeticError(f"{x} is broken")
    return {"square": x * x}


def calls(store):
    return [int(line) for line in store.path.with_name("calls").read_text().split()]


def test_a_row_for_each_point_in_order_and_only_missing_points_run(store):
    sweep({"x": [2, 1]}, function=logged, store=store)
    seen = []
    results = sweep({"x": [3, 1, 3, 2]}, function=logged, store=store, on_progress=seen.append)
    assert results["square"].tolist() == [9, 1, 9, 4]
    assert calls(store) == [2, 1, 3]
    assert seen == [SweepProgress(3, 2), SweepProgress(3, 2, done=1)]
    assert set(results["function"]) == {"logged"}


def test_a_failure_is_recorded_stops_nothing_and_is_tried_again_last(store, tmp_path):
    (tmp_path / "break 1").touch()
    with pytest.warns(FailedPointsWarning, match="1 of 2 points failed.*1 is broken"):
        results = sweep({"x": [1, 2]}, function=logged, store=store)
    assert results["status"].tolist() == ["failed", "done"]
    assert results["error"][0] == "ArithmeticError: 1 is broken"
    assert "in logged" in store.attachment(results["run_id"][0], "traceback")
    (tmp_path / "break 1").unlink()
    assert sweep({"x": [1, 2, 3]}, function=logged, store=store)["square"].tolist() == [1, 4, 9]
    assert calls(store) == [1, 2, 3, 1]
    assert len(store.runs()) == 3


def test_a_changed_function_array_or_file_is_run_again(store, tmp_path):
    def total(function, data):
        return sweep({}, function=function, store=store, data=data)["value"].item()

    assert total(lambda data: data.sum(), np.ones(3)) == 3
    assert total(lambda data: data.mean(), np.ones(3)) == 1
    assert total(lambda data: data.mean(), np.zeros(3)) == 0
    for value in (4, 55):
        (tmp_path / "data.txt").write_text(str(value))
        assert total(lambda data: np.loadtxt(data), "data.txt") == value


def test_linspace_gives_integers_to_parameters_that_ask_for_them():
    def count(n: int, x):
        return {"length": len(range(n)), "kind": type(x).__name__}

    results = sweep(cirq.Linspace("n", 1, 3, 3) * cirq.Points("x", [1.0]), function=count)
    assert results["length"].tolist() == [1, 2, 3]
    assert set(results["kind"]) == {"float"}


@pytest.mark.parametrize(
    ("grid", "options", "message"),
    [
        ({"dept": [1]}, {}, "no setting 'dept'. Did you mean 'depth'"),
        ({"seed": [1]}, {}, "missing a required argument: 'depth'"),
        ({"depth": [1]}, {"jobs": 0}, "jobs is 0"),
    ],
)
def test_mistakes_are_refused_before_a_store_is_made(store, grid, options, message):
    with pytest.raises(ValueError, match=message):
        sweep(grid, function=lambda depth, seed=0: 0, store=store, **options)
    assert not store.path.exists()


@pytest.mark.parametrize("result", [None, {"z": 1j}])
def test_a_result_that_cannot_be_kept_fails_its_point(result):
    with pytest.warns(FailedPointsWarning, match="ValueError"):
        assert sweep({}, function=lambda: result)["status"].item() == "failed"


def test_a_store_that_cannot_be_written_stops_the_sweep(store):
    def spoil(x):
        logged(x)
        os.truncate("runs.db", 5000)
        return 0

    with pytest.raises(StoreError):
        sweep({"x": [1, 2]}, function=spoil, store=store)
    assert calls(store) == [1]


def test_a_point_that_another_sweep_holds_is_left_until_last(store):
    seen = []
    with pytest.warns(FailedPointsWarning):
        for x in (1, 2):
            store.path.with_name(f"break {x}").touch()
        first = sweep({"x": [1, 2]}, function=logged, store=store).iloc[0]
    run_id = first["run_id"]
    holding = store.record(store.settings(run_id), first["data_fingerprint"], run_id=run_id)
    record = holding.__enter__()

    def finish_elsewhere(progress):
        seen.append(progress)
        if len(seen) == 2:
            record.finish({"square": 1})
            holding.__exit__(None, None, None)

    store.path.with_name("break 2").unlink()
    results = sweep({"x": [1, 2]}, function=logged, store=store, on_progress=finish_elsewhere)
    assert results["square"].tolist() == [1, 4]
    assert calls(store) == [1, 2, 2]


def test_an_edit_is_seen_from_each_of_two_functions_that_call_each_other(store):
    source = """
def even(n): return {} if n == 0 else odd(n - 1)
def odd(n): return 0 if n == 0 else even(n - 1)
"""
    for answer in (1, 2):
        exec(source.format(answer), names := {"__name__": "__main__"})
        grid = {"parity": [names["even"], names["odd"]]}
        results = sweep(grid, function=lambda parity: parity(3), store=store)
        assert results["value"].tolist() == [0, answer]
