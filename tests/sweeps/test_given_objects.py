"""Grids that hold data, circuits and backends."""

import importlib
import subprocess
import sys

import cirq
import numpy as np
import pytest

import cirq_subpure as sp
from cirq_subpure.sweeps.runs import is_one_value
from tests.cli.test_cirq_files import STATES
from tests.runs.test_objects import QUICK, UNDO, X, prepared, shots, y


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("data", X.tolist(), True),
        ("data", list(X), True),
        ("data", [X, X], False),
        ("data", [prepared(), "bas:4"], False),
        ("data", np.array(["bas:4", "digits"]), False),
        ("labels", ["a", "b"], True),
        ("labels", [y, y], False),
        ("initial-angles", np.zeros(3), True),
        ("initial_angles", [[0.1], [0.2]], False),
        ("depth", [1, 2], False),
    ],
)
def test_which_lists_are_one_value(name, values, expected):
    assert is_one_value(name, values) == expected


def test_lists_of_circuits_and_data_sets_are_swept(tmp_path):
    ansatzes, store = [cirq.Circuit(cirq.CZ(*cirq.LineQubit.range(2))), "ladder"], tmp_path / "r.db"
    rows = sp.sweep({"data": X, "labels": y, "ansatz": ansatzes}, store=store, **QUICK)
    alone = sp.run({"data": X, "labels": y, "ansatz": ansatzes[0], **QUICK}, store)
    assert (len(rows), rows["run_id"][0]) == (2, alone["run_id"])
    sets = [sp.datasets.Dataset(X, y, name="bars"), prepared()]
    rows = sp.sweep({"data": sets}, **QUICK)
    assert list(rows["data"].str.partition(":")[0]) == ["bars", "20 states of 4 qubits"]
    with pytest.raises(ValueError, match="pair every data set"):
        sp.sweep({"data": [X, -X], "labels": [y, -y]})


@pytest.mark.slow
def test_points_have_equal_parts_of_a_backend_s_budget():
    backend = shots(max_repetitions=60_000)
    rows = sp.sweep({"seed": [0, 1, 2]}, data=X, backend=backend, baselines=False, max_steps=500)
    assert list(rows["max_repetitions"]) == 3 * [20_000]
    assert rows["total_repetitions"].between(5000, 20_000).all()
    assert backend.spent == rows["total_repetitions"].sum()


@pytest.mark.slow
@pytest.mark.usefixtures("shared_workers")
def test_processes_give_the_same_shots_and_no_two_points_do():
    grid = {"data": prepared(), "backend": shots(), "repeat": [0, 1], **QUICK}
    here, apart = sp.sweep(grid), sp.sweep(grid, jobs=2)
    # One mean of few shots can agree by chance.
    figures = ["input_purity", "input_purity_stderr", "purity"]
    assert here[figures].equals(apart[figures])
    assert not here[figures].duplicated().any()


@pytest.mark.parametrize(
    ("backend", "message"),
    [
        (shots(max_repetitions=10**6), "would not see what the others spend"),
        (sp.Sampled(cirq.Simulator(seed=0)), "could repeat each other's shots"),
    ],
)
def test_a_backend_that_cannot_be_copied_is_refused(backend, message):
    with pytest.raises(ValueError, match=message):
        sp.sweep({"seed": [0, 1]}, data=X, backend=backend, jobs=2)


@pytest.mark.slow
def test_files_beside_a_grid_are_found_and_a_finished_sweep_loads_no_cirq(tmp_path):
    cirq.to_json(STATES, tmp_path / "states.json")
    cirq.to_json(UNDO, tmp_path / "undo.json")
    fixed = 'data = "states.json"\nbaselines = false\ndepth = 0\n'
    (tmp_path / "grid.toml").write_text(f'{fixed}[grid]\nansatz = ["undo.json", "brick"]')
    code = (
        f"import sys, cirq_subpure as sp; store = {str(tmp_path / 'runs.db')!r}\n"
        f"rows = sp.sweep({str(tmp_path / 'grid.toml')!r}, store=store)\n"
        "sp.sweep({'data': [[1, 2, 3, 4], [4, 1, 0, 2], [0, 1, 1, 5]]}, depth=0, store=store)\n"
    )
    exec(code, found := {})
    assert found["rows"]["purity"][0] == pytest.approx(1)
    assert found["rows"]["purity"][1] < 0.99
    subprocess.run([sys.executable, "-c", f"{code}assert 'cirq' not in sys.modules"], check=True)


@pytest.mark.usefixtures("shared_workers")
def test_workers_run_the_optimizer_that_named_the_run(tmp_path, monkeypatch):
    source = tmp_path / "own_optimizer.py"
    source.write_text("def jump(objective, angles):\n    return [1.0]\n")
    monkeypatch.syspath_prepend(tmp_path)
    jump = importlib.import_module("own_optimizer").jump
    source.write_text("def jump(objective, angles):\n    return [0.25]\n")
    settings = {"data": prepared(), "ansatz": UNDO, "optimizer": jump, "baselines": False}
    rows = sp.sweep({"seed": [0, 1]}, jobs=2, **settings)
    assert list(rows["purity"]) == 2 * [pytest.approx(1)]
