import pytest

from cirq_subpure.plotting import drawing
from cirq_subpure.store import Store
from tests.plotting.stores import add_failure, add_run, method_figures
from tests.report.test_report import Page

FOLD = {"data": "digits", "backend": "exact", "method": "fold", "seed": 0}
AUTOENCODER = FOLD | {"method": "autoencoder"}


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setattr(drawing.Plot, "png", lambda plot: b"")
    return Store(tmp_path / "runs.db")


def page_of(store):
    page = Page(store, figures=0)
    page.rows = [[" ".join(cell.split()) for cell in row] for row in page.rows]
    return page


def test_the_page_opens_with_the_verdict_the_picture_and_a_table(tmp_path):
    store = Store(tmp_path / "runs.db")
    controls = method_figures(0.93, 50, 1.07, "autoencoder_") | {"constant_fidelity": 0.69}
    accuracies = {"test_accuracy": 0.96, "test_accuracy_stderr": 0.02, "no_circuit_accuracy": 0.98}
    run = add_run(store, FOLD, method_figures(0.8, 172, 4) | controls | accuracies)[:8]
    page = page_of(store)
    assert (
        "digits, on exact (noiseless) The autoencoder suits this data, with a round-trip fidelity "
        "of 0.930 ± 0.010 against the fold's 0.800 ± 0.010. A decoded state takes it 50 two-qubit "
        "gates, against 172. Held-out accuracy: fold 96.0% ± 2.0%, no compression 98.0%"
    ) in page.text
    order = [name for name, _ in page.tags if name in ("h2", "img", "table")]
    assert order[:3] == ["h2", "img", "table"]
    assert page.images[0]["alt"] == "Fidelity against cost"
    assert page.rows[1:4] == [
        ["autoencoder as a control", "0.930 ± 0.010", "50", "1.07", "", run],
        ["fold", "0.800 ± 0.010", "172", "4", "96.0% ± 2.0%", run],
        ["one constant state", "0.690", "", "", "", run],
    ]


@pytest.mark.parametrize(
    ("fidelity", "finding"),
    [
        (0.829, "The fold suits this data"),
        (0.827, "The autoencoder is the cheaper, and neither method has a clear lead"),
        (0.771, "The autoencoder suits this data"),
    ],
)
def test_runs_without_controls_are_compared_with_each_other(store, fidelity, finding):
    # The 95% interval of the gap is ±0.0277.
    add_run(store, FOLD, method_figures(fidelity, 100, 3))
    add_run(store, AUTOENCODER, method_figures(0.8, 20, 1))
    assert finding in page_of(store).text


def test_a_method_is_judged_by_its_best_mean_and_not_its_best_seed(store):
    for depth, fidelities in {1: (0.99, 0.51), 2: (0.8, 0.82)}.items():
        for seed, fidelity in enumerate(fidelities):
            add_run(store, FOLD | {"depth": depth, "seed": seed}, method_figures(fidelity, 9, 3))
    page = page_of(store)
    assert "Only the fold was measured, at a round-trip fidelity of 0.810 ± 0.010" in page.text
    assert "among 2 combinations of settings" in page.text
    assert page.rows[1][-1].endswith(" +1")


def test_a_control_is_never_given_the_accuracy_of_another_model(store):
    add_run(store, FOLD, method_figures(0.6, 90, 3) | {"test_accuracy": 0.5})
    add_run(store, AUTOENCODER, method_figures(0.7, 9, 1) | method_figures(0.9, 99, 3, "fold_"))
    page = page_of(store)
    assert [(row[0], row[4][:5]) for row in page.rows[1:4]] == [
        *(("fold as a control", ""), ("autoencoder", ""), ("fold", "50.0%"))
    ]
    assert "fold in its own run 50.0%" in page.text


def test_controls_that_do_as_well_and_noiseless_figures_are_named(store):
    controls = method_figures(0.62, 48, 3, "no_encoder_") | {"constant_fidelity": 0.69}
    figures = method_figures(0.63, 78, 3) | {"raw_fidelity": 0.6}
    add_run(store, FOLD | {"backend": "qvm:weber"}, figures | controls)
    page = page_of(store)
    assert "on qvm:weber (noisy, mitigated)" in page.text
    assert "fold, no encoder, at 0.620 ± 0.010; one constant state, at 0.690 without" in page.text
    assert page.rows[1][:2] == ["fold", "0.630 ± 0.010 raw 0.600"]
    assert page.rows[3][0] == "one constant state noiseless"


@pytest.mark.parametrize(
    ("settings", "metrics"),
    [
        ({"backend": "shots"}, {}),
        ({"classes": "3,6"}, {}),
        ({"sampler": {"seed": 0, "noise": "a"}}, {}),
        ({}, {"n_qubits": 6, "n_qubits_out": 5}),
    ],
)
def test_other_data_sizes_backends_or_noise_are_never_compared(store, settings, metrics):
    add_run(store, FOLD, method_figures(0.5, 90, 3))
    add_run(store, AUTOENCODER | settings, method_figures(0.9, 20, 1) | metrics)
    assert page_of(store).text.count("these runs cannot say which method") == 2


@pytest.mark.parametrize("size", [3, 4])
def test_a_fold_that_cannot_be_as_small_as_the_autoencoder_says_so(store, size):
    figures = method_figures(0.7, 9, 1) | method_figures(0.9, 99, 3, "fold_")
    add_run(store, AUTOENCODER, figures | {"n_qubits": 6, "n_qubits_out": size})
    assert ("the fold keeps 4 qubits" in page_of(store).text) == (size == 3)


def test_the_best_fidelity_counts_even_if_its_gates_were_too_many_to_count(store):
    add_run(store, FOLD, {"fidelity": 0.99})
    assert not page_of(store).images
    add_run(store, AUTOENCODER, method_figures(0.9, 20, 1))
    assert "The fold suits this data" in page_of(store).text


def test_what_no_verdict_covers_is_counted(store):
    add_run(store, {"data": "old", "backend": "exact"}, {"fidelity": 0.9})
    add_run(store, FOLD, {"purity": 0.9})
    add_failure(store, FOLD | {"seed": 1}, "No.")
    assert "No verdict covers 2 runs" in page_of(store).text
    for data in "abcdefg":
        add_run(store, FOLD | {"data": data}, method_figures(0.5, 90, 3))
    text = page_of(store).text
    assert "Shown: 6 of 7 verdicts" in text
    assert text.index("g, on exact") < text.index("b, on exact")


def test_users_text_stays_text(tmp_path):
    store, text = Store(tmp_path / "runs.db"), '"><b>$x^$'
    settings = dict.fromkeys(["data", "backend", "label", "chip"], text)
    add_run(store, FOLD | settings, method_figures(0.5, 90, 3))
    page = page_of(store)
    assert "b" not in {name for name, _ in page.tags}
    assert f"{text}, label={text}, on {text}" in page.text


def test_no_table_has_more_columns_than_fit_the_page(store):
    figures = {f"{raw}{name}": 0.5 for raw in ("", "raw_") for name in ("purity", "acceptance")}
    for prefix in ("", "autoencoder_", "fold_", "no_encoder_"):
        figures |= method_figures(0.5, 90, 3, prefix)
    add_run(store, FOLD, figures | {"test_accuracy": 1.0, "input_purity": 0.5})
    rows = page_of(store).rows
    assert max(map(len, rows)) <= 10
    headings = {cell.replace(" ", "_") for row in rows for cell in row}
    assert {name for name in figures if "stderr" not in name} <= headings
