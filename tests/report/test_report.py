import base64
import itertools
import subprocess
import sys
from html.parser import HTMLParser

import hypothesis
import pytest
import typer
from hypothesis import strategies as st
from typer.testing import CliRunner

from cirq_subpure import report
from cirq_subpure.cli.stored import report as command
from cirq_subpure.report import family
from cirq_subpure.report import page as sections
from cirq_subpure.store import Store
from tests.plotting.stores import add_failure, add_run, sample_frame


class Page(HTMLParser):
    """The tags, text and table rows of a report, as a parser other than its writer reads them."""

    def __init__(self, store, **options):
        super().__init__()
        self.tags, self.text, self.rows, self._in_cell = [], "", [], False
        path = report.write(store, store.path.parent / "out" / "report.html", **options)
        self.feed(path.read_text(encoding="utf-8"))
        self.text = " ".join(self.text.split())
        self.images = [attributes for name, attributes in self.tags if name == "img"]

    def handle_starttag(self, name, attributes):
        self.tags.append((name, dict(attributes)))
        if name == "tr":
            self.rows.append([])
        if name in ("td", "th"):
            self.rows[-1].append("")
            self._in_cell = True

    def handle_endtag(self, name):
        self._in_cell &= name not in ("td", "th")

    def handle_data(self, data):
        self.text += data
        if self._in_cell:
            self.rows[-1][-1] += data


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "runs.db")


def test_a_sweep(store):
    ids = {}
    for depth in (1, 2):
        for seed in (0, 1):
            metrics = {"purity": 0.4 * depth + 0.1 * seed, "purity_stderr": 0.012}
            settings = {"data": "bas:4", "depth": depth, "seed": seed}
            notes = {"notes": f"Always said.\nSaid at depth {depth}."}
            steps = {"encoder": [1, 0.5]}
            ids[depth, seed] = add_run(store, settings, metrics | notes, steps=steps)[:8]
    failed = add_failure(store, {"data": "bas:4", "depth": 3, "seed": 0}, "Too deep.")
    page = Page(store, figures=1)
    assert "5 runs: 4 done, 1 failed." in page.text
    assert ["depth", "1, 2, 3"] in page.rows
    assert "In every run: data=bas:4" in page.text
    assert ["2", "2", "0.850 ± 0.050"] in page.rows
    assert [ids[2, 1], "2", "1", "0.900 ± 0.012"] in page.rows
    assert ["Said at depth 1.", f"{ids[1, 1]} {ids[1, 0]} "] in page.rows
    assert page.text.count("Always said.") == 1
    assert [failed[:8], "3", "0", "failed", "RuntimeError: Too deep."] in page.rows
    assert [image["alt"] for image in page.images] == ["purity against depth", "Training: encoder"]
    assert "Shown: 1 of 4 finished runs" in page.text
    targets = {f"#{attributes.get('id')}" for _, attributes in page.tags}
    assert {attributes["href"] for name, attributes in page.tags if name == "a"} <= targets
    for image in page.images:
        assert base64.b64decode(image["src"].removeprefix("data:image/png;base64,"))[1:4] == b"PNG"


def test_says_where_we_lose(store):
    baselines = {"no_encoder_fidelity": 0.5, "autoencoder_ceiling": 0.9, "baseline_accuracy": 1.0}
    for seed, fidelity in enumerate([0.7, 0.89, 0.9, 0.99, None]):
        ours = {"fidelity": fidelity, "fidelity_stderr": 0.01, "test_accuracy": 1.0}
        add_run(store, {"seed": seed}, ours | baselines)
    page = Page(store, figures=0)
    lost = "ceiling, 4 runs: we lose 2 (1 within error) by up to 0.2, tie 1 and win 1."
    assert lost in page.text
    assert "No encoder, 4 runs: we lose none, tie 0 and win 4." in page.text
    assert "Classical baseline, 5 runs: we lose none, tie 5 and win 0." in page.text
    verdicts = [row[-1] for row in page.rows if row[-2] == "0.5000 we win"]
    assert verdicts == [
        f"0.9000 {v}" for v in ("we lose", "we lose, within error", "tie", "we win")
    ]
    assert "decoder consumes several copies" in page.text
    assert "several copies" in page.text


@pytest.mark.slow
def test_a_long_store_is_cut_short_but_never_its_losses_or_rare_errors(store):
    rare = add_failure(store, {"seed": -1}, "Rare.")
    lost = add_run(store, {"seed": -2}, {"fidelity": 0.1, "autoencoder_ceiling": 0.5})
    for seed in range(110):
        add_run(store, {"seed": seed}, {"fidelity": 0.9, "autoencoder_ceiling": 0.5})
        add_failure(store, {"seed": 1000 + seed}, "Common.")
    page = Page(store, figures=0)
    assert [lost[:8], "-2", "0.1000", "0.5000 we lose"] in page.rows
    assert [rare[:8], "-1", "failed", "RuntimeError: Rare."] in page.rows
    assert page.text.count("Common.") == 99
    for noun in ("finished runs", "unfinished runs", "runs"):
        assert f"Shown: 100 of 111 {noun}" in page.text


@pytest.mark.parametrize("text", ["<script>alert(1)</script>", '"><b>&amp;$x^$'])
def test_users_text_stays_text(store, text):
    samples = {"test": sample_frame(4, [text, "b"])[["sample", "label", "predicted"]]}
    for value in (text, "b"):
        metrics = {"notes": text, f"m{text}": 1.5, "said": text}
        add_run(store, {"model": text, text: value}, metrics, samples=samples)
    add_failure(store, {"model": text, text: "c"}, text)
    page = Page(store, figures=1)
    assert not {"script", "b"} & {name for name, _ in page.tags}
    assert [row[-1] for row in page.rows].count(f"RuntimeError: {text}") == 1
    assert [row[0] for row in page.rows].count(text) == 2
    assert page.images[0]["alt"] == f"m{text} against {text}"


def test_functions_and_estimators_are_reported_apart(store):
    for model in ("small", "large"):
        metrics = {"value": len(model), "trace": [1, 2], "ok": True}
        add_run(store, {"function": "score", "model": model, "sizes": [1, 2]}, metrics)
    for data in ("aaaa", "bbbb"):
        metrics = {"purity": 0.5, "evaluated_on": "train"}
        add_run(store, {"model": "SubsystemEncoder", "random_state": 2**70}, metrics, data=data)
    encoders, scores = sorted(family.families(store.runs()), key=lambda each: each.name)
    assert (encoders.name, encoders.varied) == ("SubsystemEncoder", ["data or code"])
    assert (scores.name, scores.varied) == ("score", ["model"])
    assert scores.settings == ["function", "model", "sizes"]
    assert scores.metrics == ["value", "trace", "ok"]
    rows = [row[1:] for row in Page(store).rows]
    assert ["large", "5", "[1, 2]", "True"] in rows
    assert ["bbbb", "0.5000", "train"] in rows


def test_only_comparable_runs_are_plotted_together(store, monkeypatch):
    calls = []
    monkeypatch.setattr(sections, "metric_against_setting", lambda *a, hue: calls.append(a))
    for data, depth in [("bas:4", 1), ("bas:4", 2), ("digits", 9)]:
        add_run(store, {"data": data, "depth": depth}, {"purity": 0.5})
    assert "no run to compare with: 1 run." in Page(store).text
    ((runs, metric, setting, _),) = calls
    assert (list(runs["data"]), metric, setting) == (["bas:4", "bas:4"], "purity", "depth")


def test_a_store_of_failures_or_of_bare_runs(store):
    add_failure(store, {"depth": 1}, "No.")
    assert "RuntimeError: No." in Page(store).text
    add_run(store, {})
    assert "2 runs" in Page(store).text


@pytest.mark.parametrize(
    ("value", "stderr", "text"),
    [
        (0.95351, 0.0021, "0.9535 ± 0.0021"),
        (1 - 3e-9, 0, "1 − 3.0e-09"),
        (1 - 1e-15, 1e-17, "1.0000"),
        (2e-7, 3e-8, "2.000e-07 ± 3.0e-08"),
        (12345.678, 25, "12,346 ± 25"),
        (0.0, float("nan"), "0.0000"),
        (float("nan"), 0.1, "–"),
    ],
)
def test_estimates(value, stderr, text):
    cell = family.estimate_cell(value, stderr)
    assert " ± ".join(filter(None, [cell.text, cell.error])) == text


@pytest.mark.parametrize(
    ("lead", "verdict"), [(0.0195, "we win, within error"), (0.0197, "we win")]
)
def test_within_error_is_the_95_percent_interval(store, lead, verdict):
    ours = {"fidelity": 0.5 + lead, "fidelity_stderr": 0.006}
    add_run(store, {}, ours | {"autoencoder_ceiling": 0.5, "autoencoder_ceiling_stderr": 0.008})
    assert Page(store, figures=0).rows[-1][-1] == f"0.5000 ± 0.0080 {verdict}"


def test_refusals_write_nothing(store, tmp_path):
    with pytest.raises(FileNotFoundError, match="no store"):
        report.write(store, tmp_path / "report.html")
    store.path.touch()
    with pytest.raises(ValueError, match="no runs"):
        report.write(store, tmp_path / "report.html")
    add_run(store, {})
    with pytest.raises(ValueError, match=r"\.html file of its own"):
        report.write(store, store.path)
    with pytest.raises(ValueError, match="figures=-1"):
        report.write(store, tmp_path / "report.html", figures=-1)
    assert len(store.runs()) == 1
    assert not list(tmp_path.glob("*.html"))


def test_the_command(store, tmp_path):
    add_run(store, {})
    app = typer.Typer()
    app.command()(command)
    output = tmp_path / "page.html"
    result = CliRunner().invoke(app, ["--store", str(store.path), "--output", str(output)])
    assert (result.exit_code, result.stdout) == (0, f"{output}\n")
    assert output.read_text(encoding="utf-8").startswith("<!DOCTYPE html>")


@pytest.mark.slow
def test_a_report_needs_no_simulator_and_no_pyplot(store, tmp_path):
    add_run(store, {}, steps={"encoder": [1, 0.5]})
    script = (
        "import sys; from cirq_subpure.report import write; write('runs.db');"
        "print({'cirq', 'numba', 'sklearn', 'matplotlib.pyplot'} & set(sys.modules))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert printed == "set()\n"


def test_rarely_changed_settings_share_a_column(store):
    usual = dict.fromkeys("abcdef", 0)
    for value in range(3):
        add_run(store, usual | dict.fromkeys("abc", value), {"value": 1})
    odd = add_run(store, usual | {"d": 4, "e": 5, "f": 6}, {"value": 2})
    rows = Page(store, figures=0).rows
    assert ["run", "a", "b", "c", "unusual settings", "value"] in rows
    assert [odd[:8], "0", "0", "0", "d=4, e=5, f=6", "2"] in rows
    assert ["d", "0, 4", "0"] in rows


def test_runs_from_before_an_edit_are_not_averaged_with_those_after(store):
    for version in (1, 2):
        for seed in (0, 1):
            settings = {"function": "score", "seed": seed}
            add_run(store, settings, {"value": version + seed}, data=f"{version}{seed}")
    rows = Page(store).rows
    assert ["latest", "2", "2.50 ± 0.50"] in rows
    assert ["older (1)", "2", "1.50 ± 0.50"] in rows


def beside(page, heading, count=1):
    """In each table that has this column, the first row's cells from there on, by heading."""
    found = []
    for head, row in itertools.pairwise(page.rows):
        if heading in head and ("run" in head or "runs" in head):
            at = head.index(heading)
            found.append(dict(zip(head[at : at + count + 1], row[at:], strict=False)))
    return found


@pytest.mark.parametrize("name", ["input_purity", "purity", "acceptance", "fidelity"])
@pytest.mark.parametrize("maker", [{"data": "bas:4"}, {"function": "score"}])
def test_a_raw_figure_follows_its_mitigated_one_in_means_and_results(store, name, maker):
    for seed in (0, 1):
        raw = {f"raw_{name}": 0.6 + 0.1 * seed, f"raw_{name}_stderr": 0.02}
        add_run(store, maker | {"seed": seed}, {name: 0.9} | dict.fromkeys("abcdefg", 1) | raw)
    heading = name.replace("_", " ")
    assert beside(Page(store, figures=0), heading) == [
        {heading: "0.9000", f"raw {heading}": "0.650 ± 0.050"},
        {heading: "0.9000", f"raw {heading}": "0.600 ± 0.020"},
    ]


def test_a_raw_figure_stays_when_the_mitigated_one_is_withheld(store):
    run = add_run(store, {}, {"input_purity": 0.5, "purity": None, "raw_purity": 0.25})
    assert [run[:8], "0.5000", "0.2500"] in Page(store).rows


def test_fidelity_never_stands_without_its_costs(store):
    ours = {"fidelity": 0.95, "raw_fidelity": 0.8, "constant_fidelity": 0.99}
    costs = {"two_qubit_gates": 1868, "copies_per_decode": 6.0, "copies_per_decode_stderr": 0.5}
    for depth, seed in itertools.product((1, 2), (0, 1)):
        add_run(store, {"depth": depth, "seed": seed}, ours | costs)
    page = Page(store, figures=0)
    shown = {
        "raw fidelity": "0.8000",
        "two qubit gates": "1,868",
        "copies per decode": "6.00 ± 0.50",
    }
    assert beside(page, "fidelity", 3) == [
        {"fidelity": "0.9500"} | shown | {"copies per decode": "6.00 ± 0.35"},
        {"fidelity": "0.9500"} | shown,
    ]
    assert beside(page, "ours", 4) == [
        {"ours": "0.9500"} | shown | {"one constant state": "0.9900 we lose"}
    ]
    assert "One constant state, 4 runs: we lose 4 by up to 0.04" in page.text
    assert "and ancilla for each sample, from pilot copies" in page.text
    assert [image["alt"] for image in page.images] == [
        f"{name} against depth" for name in ("fidelity", "two qubit gates", "copies per decode")
    ]


def test_accuracy_from_shots_and_its_rivals_beside_an_old_run_without_them(store):
    old = {"test_accuracy": 0.97, "baseline_accuracy": 0.67}
    new = {"test_accuracy_at_repetitions": 0.56, "no_circuit_accuracy": 0.99}
    first = add_run(store, {"seed": 0}, old | new | {"baseline_model": "<i>SVM"})[:8]
    second = add_run(store, {"seed": 1}, old)[:8]
    page = Page(store, figures=0)
    assert [[cell.strip() for cell in row] for row in page.rows[-3:]] == [
        [
            *("run", "seed", "ours", "test accuracy at repetitions"),
            *("classical baseline", "baseline model", "no compression"),
        ],
        [first, "0", "0.9700", "0.5600", "0.6700 we win", "<i>SVM", "0.9900 we lose"],
        [second, "1", "0.9700", "–", "0.6700 we win", "–", "–"],
    ]
    assert ["2", "0.9700", "0.5600 (of 1)"] in page.rows
    assert "No compression, 1 run: we lose 1" in page.text


def test_loading_and_processor_costs(store):
    costs = {"n_jobs": 12, "n_points": 3400, "processor_seconds": 612.5}
    many = {f"m{index}": 0 for index in range(50)}
    add_run(store, {"seed": 0}, {"purity": 0.9, "loader_fidelity": 0.99} | many | costs)
    add_run(store, {"seed": 1}, {"purity": 0.9})
    page = Page(store, figures=0)
    assert beside(page, "purity")[-1] == {"purity": "0.9000", "loader fidelity": "0.9900"}
    assert beside(page, "processor seconds", 2) == [
        {"processor seconds": "612.5", "n jobs": "12", "n points": "3,400"}
    ]


def test_old_runs_get_no_empty_columns_or_idle_notes(store):
    add_run(store, {}, {"fidelity": 0.9, "no_encoder_fidelity": 0.5, "raw_fidelity": None})
    page = Page(store, figures=0)
    assert [row for row in page.rows if row[0] == "run"] == [
        ["run", "fidelity"],
        ["run", "seconds", "no encoder fidelity"],
        ["run", "ours", "no encoder"],
    ]
    assert "mitigated" not in page.text
    assert "ancilla" not in page.text


VALUES = st.sampled_from(
    [None, True, 0, 2, 2**70, -0.5, 1e-9, float("inf"), "", "a", [1], {"a": 1}]
)
SETTINGS = st.dictionaries(st.sampled_from(["data", "seed", "x", "status"]), VALUES, max_size=2)
METRICS = st.dictionaries(
    st.sampled_from(["fidelity", "raw_fidelity", "autoencoder_ceiling", "n_jobs", "notes", "x"]),
    VALUES,
    max_size=3,
)


@pytest.mark.slow
@hypothesis.given(st.lists(st.tuples(SETTINGS, METRICS), min_size=1, max_size=4))
def test_any_runs_give_a_page_that_lists_them_all(tmp_path_factory, runs):
    store = Store(tmp_path_factory.mktemp("any") / "runs.db")
    ids = {add_run(store, settings, metrics)[:8] for settings, metrics in runs}
    assert ids <= {row[0] for row in Page(store, figures=1).rows}
