"""Unusual names of columns, values and paths, and an output that cannot spell them."""

import contextlib
import io
import os
import sys
from pathlib import Path, PureWindowsPath

import numpy as np
import pandas as pd
import pytest

import cirq_subpure as sp
from cirq_subpure import cli
from cirq_subpure.store import database

X = np.random.default_rng(0).normal(size=(8, 4))
QUICK = {"depth": 1, "restarts": 1, "max_steps": 2, "random_state": 0}
LONE, SPELT = "\ud800", r"\ud800"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def in_cp1252(monkeypatch):
    """Runs a command as on Windows with redirected output, and returns that output."""

    def run(*arguments):
        out = io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True)
        monkeypatch.setattr(sys, "argv", ["subpure", *arguments])
        with contextlib.redirect_stdout(out), pytest.raises(SystemExit) as ended:
            cli.main()
        assert not ended.value.code
        return out.buffer.getvalue().decode("cp1252")

    return run


@pytest.mark.slow
def test_every_command_prints_in_a_code_page(in_cp1252):
    pd.DataFrame(X).assign(label=["ψ", "φ"] * 4).to_csv("ψ.csv", index=False)
    quick = ["ψ.csv", "--label", "label", "--depth", "1", "--restarts", "1", "--max-steps", "2"]
    assert "ngles" in in_cp1252("plan", *quick)
    assert "Output purity" in in_cp1252("run", *quick)
    (run_id,) = sp.Store("runs.db").runs()["run_id"]
    assert r"\u03c8" in in_cp1252("apply", run_id, "ψ.csv", "--label", "label")
    in_cp1252("tag", run_id, "ψ")
    assert r"\u03c8.csv" in in_cp1252("runs")
    in_cp1252("export", "ψ")
    in_cp1252("report", "--output", "ψ.html", "--figures", "0")
    for command in cli.app.registered_commands:
        assert "Usage" in in_cp1252(command.callback.__name__, "--help")


@pytest.mark.parametrize("has_labels", [False, True])
def test_the_same_values_under_other_names_load_with_those(has_labels):
    def fit(names):
        model = sp.SubsystemEncoder(store="runs.db", **QUICK)
        if has_labels:
            model = sp.CompressedClassifier(model, store="runs.db", **QUICK)
        return model.fit(pd.DataFrame(X, columns=list(names)), [0, 1] * 4).run_id_

    store, run_ids = sp.Store("runs.db"), {"abcd": fit("abcd"), "wxyz": fit("wxyz")}
    n_steps = len(store.steps())
    for names, run_id in run_ids.items():
        assert fit(names) == run_id
        assert list(sp.load_model(store, run_id).feature_names_in_) == list(names)
    assert len(store.steps()) == n_steps


def test_the_same_values_under_other_names_are_not_paid_for_again():
    def fit(names):
        backend = sp.Sampled(sp.SweepSimulator(seed=0), 50, name="lab")
        model = sp.SubsystemEncoder(store="runs.db", backend=backend, **QUICK)
        model.fit(pd.DataFrame(X, columns=list(names)))
        return len(sp.Store("runs.db").jobs())

    n_jobs = fit("abcd")
    with pytest.warns(UserWarning, match="stored shots"):
        assert fit("wxyz") == n_jobs > 0


@pytest.mark.skipif(os.name == "nt", reason="There it would ask the network.")
def test_the_path_of_a_share_reaches_the_system_unchanged():
    # Elsewhere it is an odd name of a local file.
    share = PureWindowsPath(r"\\server\share\50% #1\runs.db")
    database.connect(share, "rwc").close()
    assert [path.name for path in Path().iterdir()] == [str(share)]


def test_text_that_is_not_unicode_is_spelt_out(in_cp1252):
    frame = sp.sweep(
        {"k": [LONE, "a", 1]}, store="runs.db", function=lambda k: {LONE: 1.0, "text": LONE}
    )
    assert frame["k"].tolist() == [SPELT, "a", 1]
    table = pd.DataFrame({"label": pd.Series([LONE], dtype=object)})
    with sp.experiment(LONE, k=[LONE], **{LONE: LONE}) as run:
        run.record(**{LONE: table})
    assert run.run_id in in_cp1252("runs")
    in_cp1252("report")
    assert SPELT in Path("report.html").read_text("utf-8")
    in_cp1252("export")
    assert pd.read_csv("results/samples.csv")[["split", "label"]].values.tolist() == [[SPELT] * 2]
    assert pd.read_csv("results/runs.csv")["k"][0] == SPELT
    with pytest.raises(ValueError, match="A tag must be printable"):
        sp.Store("runs.db").tag(run.run_id, LONE)
    with pytest.raises(ValueError, match=r"label .* is not valid Unicode"):
        sp.CompressedClassifier(**QUICK).fit(X, [LONE, "a"] * 4)
