"""The benchmark's runner, and its cases at sizes that take no time. Peers are not run."""

import dataclasses
import importlib
import re
import runpy
from pathlib import Path

import pytest
from typer.testing import CliRunner

import cirq_subpure as sp
from cirq_subpure.cli import app

FOLDER = Path(__file__).parent.parent / "experiments" / "benchmarks"
# The small arguments of each case, under its module and function.
SMALL = {
    "commands.run": ("run bas:4 --no-baselines",),
    "commands.on_a_table": ("plan table.csv", 10, 20),
    "commands.run_on_cirq_json": (2, 10),
    "commands.merge": (2,),
    "gradients.gradient_by_gate": ("Ry, FSim(s, t)", [(3, 1, 2)]),
    "gradients.gradient_through_a_basis": ("bas:4", 1, 20),
    "gradients.largest_gradient": (4,),
    "compressors.fit_autoencoder": ("bas:4",),
    "compressors.export_codec": ("bas:4",),
    "compressors.noisy_round_trip": ("scrambled:2:1", 1),
    "compressors.stored_and_observed": (1, "scrambled:4:1"),
    "models.fit": ("bas:4", 1),
    "models.fit_with_hooks": ("scrambled:4:1", [0, 2]),
    "models.whole_job": (20, 4),
    "models.round_trip": (3, 3),
    "models.classify": ("bas:4",),
    "files.load": (5, 3, "xlsx"),
    "shots.large_swap_test": (2,),
    "shots.fit_from_shots": ("scrambled:2:1", 1),
    "shots.three_steps": (2, 2),
    "shots.evaluate_from_shots": ("bas:4",),
    "shots.classify_from_shots": ("bas:4",),
    "processors.compile_swap_test": (2, "weber"),
    "processors.compile_lattice": (2, 2),
    "processors.mitigated_products": (2, 2),
    "processors.mitigated_purities": (2, 1),
    "processors.check_of_the_chip": (2,),
    "processors.cat_state": (3,),
    "wide.plan_under_noise": (4,),
    "wide.fit_prepared_states": (32, 2),
    "wide.evaluate_from_shots": (4,),
    "wide.purity_under_noise": (2,),
    "scripting.experiment": (2, 2),
    "scripting.plan": (2, 2),
    "scripting.resume": (2, 2),
    "scripting.run_on_a_lattice": (1, 2, 10),
    "sweeps.own_function": (2,),
    "sweeps.recording": ("bas:4", "exact", 1),
    "stores.list_runs": (2,),
    "stores.join_counts": ("bas:4",),
    "stores.reanalyse": ("bas:4", "shots"),
    "refusals.refused_command": ("scrambled:28:1",),
}


@pytest.fixture
def module(monkeypatch):
    """Imports a module of the benchmark, whose timer then makes only one call."""
    monkeypatch.syspath_prepend(FOLDER)
    monkeypatch.setattr("cases.LONG_SECONDS", 0)
    return importlib.import_module


@pytest.fixture
def benchmark(module, monkeypatch, capsys):
    """Runs the entry, and returns its exit status and its lines."""

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["benchmarks", *arguments])
        try:
            runpy.run_path(str(FOLDER), run_name="__main__")
        except SystemExit as stop:
            return stop.code, capsys.readouterr().out.splitlines()
        return 0, capsys.readouterr().out.splitlines()

    return run


@pytest.fixture
def in_this_process(module, monkeypatch):
    """Saves each case and each command the seconds that a new process spends on imports."""

    def python(flag, package, *arguments, **options):
        result = CliRunner().invoke(app, arguments)
        if result.exit_code:
            raise module("processes").ProcessError(str(result.exception))
        return 1

    monkeypatch.setattr("processes.python", python)
    monkeypatch.setattr("runner.measure_apart", module("runner").measure)


@pytest.mark.slow
def test_a_command_is_measured_apart_with_its_own_memory(benchmark):
    status, (heading, _, header, _, row, _) = benchmark("subpure --help")
    assert (status, heading) == (0, "### The command line")
    assert header == "| Case | Time | Peak MB | Beside it |"
    peak = re.fullmatch(r"\| `subpure --help` \| [\d.]+ m?s \| (\d+) \|  \|", row)[1]
    # Cirq alone takes more, and both this process and the case's have imported it.
    assert 5 < int(peak) < 150


def test_a_failed_case_is_shown_and_the_others_go_on(
    benchmark, module, in_this_process, monkeypatch
):
    load = module("cases").CASES[module("topics.files").__name__][0]
    broken = dataclasses.replace(load, title="Broken", arguments=(2, 2, "doc"))
    aimed = dataclasses.replace(load, title="Aimed", target="5 s")
    monkeypatch.setattr("runner.all_cases", lambda: [broken, aimed])
    status, (*_, first, second, _) = benchmark()
    assert (status, first) == (1, "| Broken | failed |  | KeyError('doc') |")
    assert second.startswith("| Aimed |") and second.endswith("pandas' time; **target** 5 s |")


def test_slow_cases_wait_for_their_option(benchmark):
    name = "The command line: `subpure run xxz:102 --ansatz cone`"
    assert benchmark("run xxz:102 --ansatz cone", "--list") == (2, [])
    assert benchmark("run xxz:102 --ansatz cone", "--list", "--slow") == (0, [name])


def test_every_topic_is_listed_and_no_two_cases_share_a_name(benchmark, module):
    topics = {path.stem for path in (FOLDER / "topics").glob("[a-z]*.py")}
    assert topics == set(module("runner").TOPICS)
    _, names = benchmark("--list", "--slow")
    assert len(set(names)) == len(names) > len(topics)


@pytest.mark.parametrize(
    ("times", "expected"), [([9, 0.25, 0.5, 1], 0.5), ([0.1, 2], 2), ([100], 100)]
)
def test_the_first_call_is_not_counted_unless_it_is_long(module, monkeypatch, times, expected):
    monkeypatch.setattr("cases.LONG_SECONDS", 30)
    monkeypatch.setattr("cases.seconds", lambda call: call())
    assert module("cases").median_seconds(iter(times).__next__) == expected


def test_a_request_that_is_not_refused_fails_its_case(module):
    refusal = module("topics.refusals").refusal
    with pytest.raises(AssertionError, match="not refused"):
        refusal(lambda: None, sp.LimitError)()
    with pytest.raises(ValueError, match="invalid literal"):
        refusal(lambda: int("x"), ValueError)()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("name", SMALL)
def test_a_case_runs_small(module, in_this_process, name):
    topic, function = name.split(".")
    cases = module("cases").CASES[module(f"topics.{topic}").__name__]
    case = next(case for case in cases if case.function.__name__ == function)
    figures = module("runner").measure(dataclasses.replace(case, arguments=SMALL[name]))
    assert figures.seconds > 0
