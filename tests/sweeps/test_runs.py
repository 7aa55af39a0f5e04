"""Sweeps of real runs, from Python and from the command line."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import cirq
import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import cirq_subpure as sp
from cirq_subpure.cli import app
from cirq_subpure.sweeps.sweep import FailedPointsWarning

SMALL = {"data": "bas:4", "restarts": 2, "max_steps": 8, "repetitions": 100, "baselines": False}
FIXED = "".join(f"{name} = {json.dumps(value)}\n" for name, value in SMALL.items())
GRID = FIXED + '[grid]\nbackend = ["exact", "shots"]\nseed = [0, 1]\n'
posix_only = pytest.mark.skipif(os.name != "posix", reason="Sends POSIX signals.")


def assert_same_results(first, second):
    """Every table is equal to the last bit, but for times and the order of runs."""
    for table in ("runs", "steps", "samples", "jobs", "counts"):
        frames = [
            getattr(sp.Store(store), table)()
            .drop(columns=["started", "finished", "seconds"], errors="ignore")
            .sort_values("run_id", kind="stable", ignore_index=True)
            for store in (first, second)
        ]
        pd.testing.assert_frame_equal(*frames, check_exact=True, check_like=True)


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reference")
    (folder / "grid.toml").write_text(GRID)
    results = sp.sweep(folder / "grid.toml", store=folder / "runs.db")
    assert results["status"].tolist() == ["done"] * 4
    return folder / "runs.db"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("grid.toml").write_text(GRID)
    return tmp_path


@pytest.mark.slow
def test_a_point_is_the_same_run_as_one_made_alone(reference):
    alone = sp.run(SMALL | {"seed": 1}, "alone.db")
    results = sp.sweep(cirq.Linspace("seed", 0, 1, 2), store=reference, **SMALL)
    assert results["seed"].tolist() == [0, 1]
    assert results.loc[1, ["run_id", "purity"]].tolist() == [alone["run_id"], alone["purity"]]
    assert len(sp.Store(reference).runs()) == 4


@pytest.mark.slow
@pytest.mark.usefixtures("shared_workers")
def test_two_jobs_give_the_same_results(reference):
    sp.sweep("grid.toml", store="runs.db", jobs=2)
    assert_same_results("runs.db", reference)


# Sends itself a signal as the shots of its tenth job come back, with every job written at once.
STOPPED_COMMAND = """
import itertools, signal, sys
from cirq_subpure.cli import main
from cirq_subpure.store import record

stop, calls, end_job = int(sys.argv.pop()), itertools.count(1), record.Record.end_job

def finish_or_stop(*args, **kwargs):
    if next(calls) == 10:
        signal.raise_signal(stop)
    end_job(*args, **kwargs)

record.Record.end_job, record.BATCH_SECONDS = finish_or_stop, 0
signal.signal(signal.SIGINT, signal.default_int_handler)
main()
"""


@pytest.mark.slow
@posix_only
def test_a_sweep_that_is_killed_and_interrupted_ends_the_same(reference, folder, start_python):
    errors = folder / "errors"
    for stop, status in ((signal.SIGKILL, -signal.SIGKILL), (signal.SIGINT, 130)):
        process = start_python(STOPPED_COMMAND, "sweep", "grid.toml", int(stop), stderr=errors)
        process.join()
        assert process.exitcode == status
    assert "run the same command again" in errors.read_text()
    assert "Traceback" not in errors.read_text()
    store = sp.Store("runs.db")
    assert store.runs()["status"].tolist() == ["done", "done", "interrupted", "interrupted"]
    before = store.jobs().query("status == 'done'")
    assert len(before) == 18

    assert CliRunner().invoke(app, ["sweep", "grid.toml"]).exit_code == 0
    assert_same_results(store, reference)
    # A job that had been sent again would have another duration.
    assert len(before.merge(store.jobs(), on=["job_id", "seconds"])) == len(before)
    assert list(folder.glob("runs.db-*")) == []


def test_a_missing_file_fails_its_point_and_a_changed_one_is_run_again(folder):
    def write(name, seed):
        np.save(name, np.random.default_rng(seed).normal(size=(12, 4)))

    grid = SMALL | {"data": ["a.npy", "b.npy"]}
    write("b.npy", 0)
    with pytest.warns(FailedPointsWarning, match="FileNotFoundError.*a.npy"):
        first = sp.sweep(grid, store="runs.db")
    assert first["status"].tolist() == ["failed", "done"]
    write("a.npy", 0)
    write("b.npy", 1)
    second = sp.sweep(grid, store="runs.db")
    assert second["input_purity"][0] == first["input_purity"][1] != second["input_purity"][1]


def test_a_file_that_changes_during_the_sweep_is_not_mixed_in():
    def write(progress=None):
        np.save("a.npy", np.ones((12 + (progress is not None), 4)))

    write()
    with pytest.warns(FailedPointsWarning, match="changed during the sweep"):
        sp.sweep({"data": "a.npy"}, on_progress=write)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("dpeth = [1, 2]", "Did you mean 'depth'"),
        ('ansatz = ["ladder", "brik"]', "Did you mean 'brick'"),
        ("depth = [1, 2.5]", "depth must be"),
        ("depth = [1, -1]", "depth must be a whole number of at least 0"),
        ("repetitions = [10, 0]", "repetitions must be a whole number of at least 1"),
        ('backend = ["exact", "shot"]', "backend must be"),
        ('data = ["bas:4", "bas:x"]', "Write bas:SIZE"),
        ("n_a = [1]\nn-a = [2]", "two spellings"),
    ],
)
def test_a_bad_grid_file_is_refused_before_anything_runs(line, message):
    Path("grid.toml").write_text(f"[grid]\n{line}")
    with pytest.raises(ValueError, match=message):
        sp.sweep("grid.toml", store="runs.db")
    assert not Path("runs.db").exists()


def test_the_command_lists_every_point_and_fails_if_one_did():
    Path("grid.toml").write_text(f"{FIXED}[grid]\nn-a = [9, 2]")
    result = CliRunner().invoke(app, ["sweep", "grid.toml"])
    assert result.exit_code == 1
    assert "2 points: 0 done before, 1 done since, 1 failed" in result.stdout
    assert "1 failed with ValueError: n_a must be" in result.stderr
    assert CliRunner().invoke(app, ["export", "out"]).exit_code == 0
    assert pd.read_csv("out/runs.csv")["status"].tolist() == ["failed", "done"]


def test_control_characters_are_shown_as_text():
    Path("grid.toml").write_text('[grid]\ndata = ["\\u001b[2J[red].csv"]')
    for command in (["sweep", "grid.toml"], ["runs"]):
        result = CliRunner().invoke(app, command, color=True)
        assert r"\x1b[2J[red].csv" in result.stdout
        assert "\x1b[2J" not in result.output


def test_a_finished_sweep_is_resumed_without_cirq_or_numba(reference):
    script = (
        "import sys, cirq_subpure as sp\n"
        "assert len(sp.sweep('grid.toml', store=sys.argv[1], jobs=2)) == 4\n"
        "assert not {'cirq', 'numba'} & set(sys.modules)"
    )
    before = reference.read_bytes()
    subprocess.run([sys.executable, "-c", script, reference], check=True)
    assert reference.read_bytes() == before


@pytest.mark.slow
def test_rows_finished_under_another_budget_are_not_passed_off_in_silence(tmp_path):
    fixed = {"data": "bas:4", "backend": "shots", "depth": 0, "classifier_depth": 0}
    fixed |= {"baselines": False, "store": tmp_path / "runs.db"}
    sp.sweep({"seed": [0]}, max_repetitions=1_000_000, **fixed)
    with pytest.warns(UserWarning, match="already finished, with max_repetitions=1000000"):
        sp.sweep({"seed": [0]}, **fixed)
    assert (
        len(sp.sweep({"max_repetitions": [1_000_000, 2_000_000]}, **fixed)["run_id"].unique()) == 2
    )
