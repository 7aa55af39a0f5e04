import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import cirq_subpure as sp
from cirq_subpure import cli
from cirq_subpure.cli import display
from cirq_subpure.figures import FIGURES
from cirq_subpure.options.settings import OPTIONS


@pytest.fixture
def subpure(tmp_path, monkeypatch, capsys):
    """Runs the command in an empty folder, and returns its error message and standard output."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["subpure", *arguments])
        with pytest.raises(SystemExit) as ended:
            cli.main()
        return ended.value.code, capsys.readouterr().out

    return run


@pytest.mark.slow
def test_the_default_run_is_the_papers_experiment(subpure, tmp_path):
    code, out = subpure("run")
    assert not code
    for expected in (
        "400 samples",
        "108 held out",
        "6 → 4",
        "classical",
        "already a product state",
    ):
        assert expected in out
    assert len(list(tmp_path.glob("figures/*/*.png"))) >= 4
    row = json.loads(subpure("run", "--json")[1])
    assert min(row[name] for name in ("purity", "fidelity", "test_accuracy")) >= 0.99
    assert len(sp.Store("runs.db").runs()) == 1


@pytest.mark.slow
def test_shots_classify_8x8_and_can_leave_fidelity_unmeasured(subpure):
    flags = "--backend", "shots", "--no-decode", "--no-baselines", "--json"
    row = json.loads(subpure("run", *flags)[1])
    assert row["test_accuracy"] >= 0.97
    assert row["fidelity"] is None
    assert "autoencoder_fidelity" not in row


@pytest.mark.slow
def test_a_file_without_labels_is_compressed_and_applied(subpure):
    np.save(
        "states.npy", np.random.default_rng(0).normal(size=(10, 16)) * np.exp(1j * np.arange(16))
    )
    row = json.loads(
        subpure("run", "states.npy", "--ansatz", "ladder", "--depth", "1", "--json")[1]
    )
    assert row["test_accuracy"] is None
    assert "complex-ladder" in row["notes"]
    assert not subpure("apply", row["run_id"], "states.npy", "--output", "out.csv")[0]
    assert len(pd.read_csv("out.csv")) == 10
    assert row["run_id"] in subpure("runs")[1]
    assert (
        "overwrite out.csv" in subpure("apply", row["run_id"], "out.csv", "--output", "out.csv")[0]
    )
    assert "'db'" in subpure("apply", row["run_id"], "states.npy", "--output", "runs.db")[0]
    sampled = json.loads(
        subpure("apply", row["run_id"][:4], "states.npy", "--backend", "shots", "--json")[1]
    )
    assert (sampled["run_id"], sampled["fidelity"]) == (row["run_id"], None)
    np.save("narrow.npy", np.ones((2, 8)))
    assert "8 features" in subpure("apply", row["run_id"], "narrow.npy")[0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a,b\n1,2\n0,0\n3,1\n", "all zeros"),
        ("a,b\n1,2\nnan,1\n3,1\n", "'a'"),
        ("a,b\n1,2\n3,4,5\n3,1\n", "3"),
        (None, "no file"),
    ],
)
def test_bad_data_is_one_line_and_leaves_the_store_alone(subpure, tmp_path, text, cause):
    sp.SubsystemEncoder(depth=0, store="runs.db").fit([1, 2])
    before = sp.Store("runs.db").runs()
    if text:
        (tmp_path / "bad.csv").write_text(text)
    message, out = subpure("run", "bad.csv", "--json")
    assert cause in message
    assert "bad.csv" in message
    assert "\n" not in message
    assert out == ""
    pd.testing.assert_frame_equal(sp.Store("runs.db").runs(), before)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--ansatz=brik", "Did you mean 'brick'"),
        ("--depth=-1", "depth must be"),
        ("--test-size=1.0", "1.0"),
    ],
)
def test_a_typo_is_refused_and_not_recorded(subpure, tmp_path, option, message):
    assert message in subpure("run", "bas:4", option)[0]
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_standardizing_keeps_opposite_classes_apart(subpure):
    labels = np.arange(100) % 2
    blobs = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 6)) + 4 * labels[:, None])
    blobs.add_prefix("x").assign(y=labels).to_csv("blobs.csv", index=False)
    options = "--label", "y", "--standardize", "--max-repetitions", "5", "--json"
    row = json.loads(subpure("run", "blobs.csv", *options)[1])
    assert row["test_accuracy"] == 1
    assert "no effect: max_repetitions" in row["notes"]


@pytest.mark.slow
def test_a_plan_writes_nothing(subpure, tmp_path):
    code, out = subpure("plan", "bas:4", "--backend", "shots", "--error", "0.02")
    assert not code
    assert "2,500" in out
    assert "purity gradient" in out
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_processors_plan_breaks_no_word_on_80_columns(subpure, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    _, out = subpure("plan", "bas:4", "--backend", "qvm:willow_pink")
    assert "purity calibration" in out


@pytest.mark.slow
def test_help_and_reading_a_store_load_neither_cirq_nor_numba(tmp_path):
    sp.SubsystemEncoder(depth=0, store=tmp_path / "runs.db").fit([1, 2])
    script = (
        "import sys, cirq_subpure.cli, cirq_subpure as sp; assert 'numpy' not in sys.modules; "
        "print(len(sp.Store('runs.db').runs()), sp.reanalyse.__name__, "
        "{'cirq', 'numba'} & set(sys.modules))"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stdout == "1 reanalyse set()\n", done.stderr


def test_every_public_name_resolves():
    assert all(getattr(sp, name) is not None for name in sp.__all__)


@pytest.mark.slow
def test_an_escape_character_in_a_label_is_shown_as_text(subpure):
    rows = pd.DataFrame(np.random.default_rng(0).random((20, 4)), columns=list("abcd"))
    rows.assign(kind=["\x1b[31mred", "plain"] * 10).to_csv("odd.csv", index=False)
    row = json.loads(subpure("run", "odd.csv", "--label", "kind", "--depth", "0", "--json")[1])
    out = subpure("apply", row["run_id"], "odd.csv")[1]
    assert "\\x1b[31mred" in out
    assert "\x1b" not in out


def test_the_help_that_the_manual_shows_names_every_option(subpure, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    words = subpure("run", "--help")[1].split()
    flags = [f"--{name.replace('_', '-')}" for name in OPTIONS if name != "data"]
    assert [flag for flag in flags if flag not in words] == []


def test_what_a_run_lacks_is_blank_in_the_list(subpure):
    for settings in ({"seed": 7}, {}):
        with sp.Store("runs.db").record(settings, "") as record:
            record.finish({})
    rows = [line.split()[1:] for line in subpure("runs")[1].splitlines()[1:]]
    assert rows == [["done", "7"], ["done"]]


@pytest.mark.parametrize(("columns", "has_all"), [(80, False), (200, True)])
def test_the_list_fits_100_columns_or_a_wider_terminal(subpure, monkeypatch, columns, has_all):
    monkeypatch.setenv("COLUMNS", str(columns))
    settings = {"data": "some/long/folder/of/mine.csv", "backend": "qvm:willow_pink", "seed": 0}
    settings |= {"method": "autoencoder", "ansatz": "complex-ladder"}
    with sp.Store("runs.db").record(settings, "") as record:
        record.finish({"purity": 0.5, "fidelity": 0.25, "test_accuracy": 0.75, "fitted_depth": 3})
    head, row = subpure("runs")[1].splitlines()
    assert len(head) == len(row) <= max(columns, 100)
    assert {record.run_id, "autoencoder", "0.2500", "0.7500"} <= set(row.split())
    assert ({"ansatz", "purity"} <= set(head.split())) == (settings["data"] in row) == has_all


def test_the_widest_figures_fit_100_columns_with_no_line_folded(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    metrics = {name: 1.0 for name, spec in FIGURES.items() if spec.has_error}
    metrics |= {f"{name}_stderr": 1e-9 for name in metrics}
    display.show("", metrics | {"total_repetitions": 10**9, "repetitions": 10**6}, [])
    lines = capsys.readouterr().out.splitlines()
    assert max(map(len, lines)) <= 100
    assert any(line.rstrip().endswith("1.00000000 ± 0.00000000, noiseless") for line in lines)


def test_a_withheld_fidelity_is_not_called_unmeasured(capsys):
    display.show("", {"raw_fidelity": 0.8, "raw_fidelity_stderr": 0.01}, [])
    out = capsys.readouterr().out
    assert "withheld" in out
    assert "not measured" not in out
