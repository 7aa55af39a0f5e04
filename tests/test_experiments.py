"""Every script in experiments/ and analysis/, run small, with what it produces."""

import ast
import io
import re
import runpy
import types
from pathlib import Path

import cirq
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scipy.optimize

import cirq_subpure as sp

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parent.parent
EXAMPLES = "ising_grid", "randomised_purity", "overlap", "noise_depth_shots"
# In standard errors.
TOLERANCE = 4


@pytest.fixture
def store(tmp_path):
    # In a folder that is not there yet, as results/ is not in a new checkout.
    return sp.Store(tmp_path / "results" / "runs.db")


@pytest.fixture
def command(store, monkeypatch, capsys):
    """Runs a script on the store, with some of its constants made small. Returns what it prints."""
    monkeypatch.syspath_prepend(ROOT / "analysis")

    def run(path, *arguments, **constants):
        main = script(path)["main"]
        assert constants.keys() <= main.__globals__.keys()
        main.__globals__.update(constants)
        monkeypatch.setattr("sys.argv", [path, "--store", str(store.path), *map(str, arguments)])
        capsys.readouterr()
        main()
        return capsys.readouterr().out

    return run


def script(path):
    return runpy.run_path(ROOT / path)


def drawn(path, store):
    ax = script(path)["main"](store.path)
    plt.close(ax.figure)
    assert store.path.with_suffix(".png").exists()
    return ax


def markdown_tables(text):
    """Each table as a list of rows, with the cells under their headings."""
    tables = []
    for block in re.findall(r"(?:^\|.*\n)+", text, re.M):
        header, _, *rows = (line[2:-2].split(" | ") for line in block.splitlines())
        tables.append([dict(zip(header, row, strict=True)) for row in rows])
    return tables


def only_row(text):
    """Of a DataFrame that was printed."""
    ((_, row),) = pd.read_csv(io.StringIO(text), sep=r"\s+").iterrows()
    return row


def assert_within_errors(found, stderr, expected):
    assert (np.abs(found - np.asarray(expected)) <= TOLERANCE * stderr).all(), (found, expected)


def test_every_script_is_run_by_a_test():
    nodes = ast.walk(ast.parse(Path(__file__).read_text(encoding="utf-8")))
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    runs = [call for call in calls if ast.unparse(call.func) in ("script", "drawn", "command")]
    tested = {call.args[0].value for call in runs if isinstance(call.args[0], ast.Constant)}
    files = {
        path for folder in ("experiments", "analysis") for path in (ROOT / folder).rglob("*.py")
    }
    # The benchmark has tests of its own, and tables.py is only imported.
    scripts = files - {
        *(ROOT / "experiments/benchmarks").rglob("*.py"),
        ROOT / "analysis/tables.py",
    }
    assert {path.relative_to(ROOT).as_posix() for path in scripts} == tested
    for path in scripts:
        assert '\nif __name__ == "__main__":\n    main(' in path.read_text(encoding="utf-8")


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_is_short_and_uses_public_names(name):
    text = (ROOT / "experiments" / f"{name}.py").read_text(encoding="utf-8")
    assert len(text.splitlines()) <= 40
    assert not re.search(r"cirq_subpure\.|from cirq_subpure|\w\._", text)


def test_ising_states_are_planned_fitted_and_measured_on_two_backends(store):
    ising = script("experiments/ising_grid.py")
    plans = ising["main"](store, n_times=3, repetitions=4000)
    runs = store.runs().set_index("backend")
    exact = store.samples(runs["run_id"]["exact"])
    circuit = ising["ising_states"](2, 2, 3).circuit
    for t, purity in zip(exact["t"], exact["input_purity"], strict=True):
        state = cirq.final_state_vector(circuit, param_resolver={"t": t}, dtype=complex)
        assert purity == pytest.approx((np.linalg.svdvals(state.reshape(4, 4)) ** 4).sum())
    assert exact["purity"].mean() > exact["input_purity"].mean() + 0.1
    for name, plan in plans.items():
        assert runs["parent_run_id"][name] == runs["run_id"]["exact"]
        assert runs["total_repetitions"][name] == plan.repetitions
        samples = store.samples(runs["run_id"][name])
        assert_within_errors(samples["purity"], samples["stderr"], exact["purity"])
    assert runs["raw_purity"]["qvm:willow_pink"] < runs["purity"]["exact"] - 0.05
    assert len(drawn("analysis/ising_grid.py", store).get_legend().texts) == 5


def test_random_bases_and_the_swap_test_agree(store):
    script("experiments/randomised_purity.py")["main"](store, times=(0.3, 0.6, 1), n_bases=300)
    runs = store.runs()
    # Each of the two pairs across the cut has purity 1 − sin²(πt / 2) / 2.
    closed_form = (1 - np.sin(np.pi * runs["t"] / 2) ** 2 / 2) ** 2
    for name in ("randomised", "swap_test"):
        assert_within_errors(runs[name], runs[f"{name}_stderr"], closed_form)
    combined = np.hypot(runs["randomised_stderr"], runs["swap_test_stderr"])
    assert_within_errors(runs["randomised"], combined, runs["swap_test"])
    assert combined.max() < 0.04
    assert list(drawn("analysis/randomised_purity.py", store).lines[0].get_ydata()) == list(
        runs["randomised"]
    )


def test_the_overlap_of_two_data_sets_is_that_of_their_density_matrices(store):
    script("experiments/overlap.py")["main"](store, digits=(0, 1), n_samples=4)
    digits = sp.datasets.resolve("digits", resize=4)
    states = [sp.amplitude_encode(digits.X[digits.y == digit][:4]) for digit in (0, 1)]
    rho, sigma = (each.T @ each / 4 for each in states)
    expected = [np.trace(rho @ rho), np.trace(rho @ sigma), np.trace(sigma @ sigma)]
    runs = store.runs()
    assert_within_errors(runs["overlap"], runs["overlap_stderr"], expected)
    assert runs["overlap_stderr"].max() < 0.01
    assert drawn("analysis/overlap.py", store).images[0].get_array()[1, 0] == runs["overlap"][1]


def test_cobyla_trains_through_noise_that_lowers_the_measured_purity(store):
    grid = {"strength": (0, 0.01), "depth": (1,), "repetitions": (1000,)}
    script("experiments/noise_depth_shots.py")["main"](store, grid, n_train=4)
    clean, noisy = (store.run(run_id) for run_id in store.runs()["run_id"])
    for run in (clean, noisy):
        assert run["exact_purity"] > clean["input_purity"] + 0.05
    # A purity from 8 samples of 1,000 shots has a standard error of 0.011 at most.
    samples = store.samples(clean["run_id"])
    stderr = np.linalg.norm(samples["stderr"]) / len(samples)
    assert_within_errors(np.array(clean["purity"]), stderr, clean["exact_purity"])
    assert noisy["purity"] < noisy["exact_purity"] - TOLERANCE * 0.011
    assert list(drawn("analysis/noise_depth_shots.py", store).lines[0].get_xdata()) == [0, 0.01]


def test_the_papers_experiment_gives_its_figures_and_three_tables(command, store, tmp_path):
    small = {"IMAGES": {"bas:4": 3}, "ENTANGLED": {"scrambled:4:1": 1}, "SEEDS": [0]}
    command("experiments/paper.py", **small)
    figures = {4: ("bas:4", "encoder"), 8: ("bas:4", "classifier")}
    printed = command("analysis/paper.py", "--figures", tmp_path / "figures", FIGURES=figures)
    methods, (worst,), (entangled,) = markdown_tables(printed)
    assert [row["optimizer"] for row in methods] == 4 * ["auto"] + ["gd"]
    assert (methods[0]["readout"], methods[0]["accuracy"]) == ("indexed", "1.0000")
    assert float(worst["infidelity"]) < 1e-8 and 0 < float(worst["acceptance"]) <= 1
    assert entangled["seeds_solved"] == "1 of 1" and float(entangled["input_purity"]) < 0.9
    drawn_figures = {path.stem for path in (tmp_path / "figures").glob("*.png")}
    assert drawn_figures == {"fig4", "fig5", "fig8", "fig9", "paper"}


def test_the_baselines_are_tabled_for_built_in_data_and_a_file(command, store, monkeypatch):
    X, y = sp.datasets.digits()
    small = sp.datasets.resize(X[:12], 4).reshape(12, -1), y[:12]
    monkeypatch.setattr(sp.datasets, "digits", lambda: small)
    # Products of four qubits, which lose nothing in either round.
    products = np.array([np.kron(np.kron([1, t], [1, 0]), [1, 0, 0, 0]) for t in range(8)])
    monkeypatch.setattr(sp.datasets, "nested_products", lambda *_, **__: (products, None))
    h2, picture = store.path.parent.with_name("h2.npy"), store.path.with_name("digits.png")
    np.save(h2, np.random.default_rng(0).normal(size=(35, 4)))
    digits = {"data": "digits", "ansatz": "dense", "resize": 4, "n_samples": 20, "classes": "0,1"}
    command("experiments/baselines.py", "--h2", h2, BUILT_IN=[digits], SEEDS={"seed": [0]})
    printed = command("analysis/baselines.py", "--picture", picture)
    (images, states), accuracies = markdown_tables(printed)
    run = store.runs().iloc[0]
    assert images["Data, and qubits"] == "digits, classes 0,1, dense, 4→3"
    cost = f"[{run['copies_per_decode']:.3g}; {run['gates_per_decode']:,.0f}]"
    assert images["Fold"] == f"{run['fidelity']:.4f} {cost}"
    assert images["Autoencoder"].startswith(f"{run['autoencoder_fidelity']:.4f} [")
    assert states["Data, and qubits"].startswith("h2")
    assert [row["**Accuracy**"] for row in accuracies] == [f"{run['test_accuracy']:.4f}", "–"]
    assert re.search(r"nested_fidelity +1\.0000", printed)
    assert picture.exists()


def test_the_full_table_of_baselines_has_valid_settings():
    rows = script("experiments/baselines.py")["cases"](*map(Path, ("m.csv", "h.npz", "w.csv")))
    assert len({repr(sp.Settings(**row)) for row in rows}) == len(rows) == 16


def test_a_table_is_run_beside_an_svm_on_the_same_split(command, store):
    def load(as_frame):
        rng, target = np.random.default_rng(0), np.arange(20) % 2
        features = rng.normal(size=(20, 3)) + 10 * target[:, None]
        frame = pd.DataFrame(features, columns=["a", "b", "c"]).assign(target=target)
        return types.SimpleNamespace(frame=frame)

    command("experiments/ordinary_tables.py", "--seeds", 2, LOADERS={"apart": load})
    ((row,),) = markdown_tables(command("analysis/ordinary_tables.py"))
    assert (row["Table"], row["Standardised SVM"]) == ("apart", "1.0000(0)")
    first, second = store.runs()["constant_fidelity"].dropna()
    mean, error = (first + second) / 2, abs(first - second) / 2
    assert row["Constant state"] == f"{mean:.4f}({1e4 * error:.0f})"


def test_optimisers_are_counted_within_each_budget(command, store):
    grid = {"optimizer": ["auto"], "budget": [2000, 200_000], "seed": [100]}
    command("experiments/optimizers.py", PROBLEMS={"scrambled:4:1": 1}, GRID=grid)
    runs = store.runs()
    assert (runs["total_repetitions"] <= runs["budget"]).all()
    ((row,),) = markdown_tables(command("analysis/optimizers.py"))
    assert (row["2,000"], row["200,000"]) == ("0", "1")
    assert row["median_shots"] == f"{runs['total_repetitions'][1]:,.0f}"


def test_mitigation_is_scored_against_the_truth(command):
    options = "--families", "scrambled", "--repetitions", 4000, "--seeds", 100, 101
    row = only_row(command("experiments/processor_mitigation.py", *options, SAMPLES=2))
    assert row["error"] < row["raw_error"] and row["rms_z"] < TOLERANCE
    assert row["withheld"] == 0


def test_every_family_of_the_mitigation_has_six_states_for_its_ansatz():
    for family in script("experiments/processor_mitigation.py")["KINDS"]:
        X, ansatz = family(np.random.default_rng(0))
        assert len(X) == 6 and ansatz.n_qubits == 4


def test_a_size_is_measured_only_where_it_fits(command):
    small = {
        "CASES": [("scrambled:4:1", 1)],
        "WIDEST": {"willow_pink": 4, "weber": 3},
        "SAMPLES": 2,
    }
    row = only_row(command("experiments/processor_sizes.py", **small))
    assert (row["backend"], row["true_purity"]) == ("qvm:willow_pink", 1)
    assert row["raw_purity"] < row["purity"]
    assert_within_errors(row["purity"], row["purity_stderr"], 1)


def test_training_on_a_processor_is_scored_exactly(command, store):
    small = {"data": "scrambled:2:1", "depth": 1, "restarts": 1, "max_steps": 3, "align": False}
    row = only_row(command("experiments/processor_training.py", "--seeds", 1, CASES={"a": small}))
    run = store.runs().iloc[0]
    assert row["n_jobs"] == len(store.jobs()) > 3
    assert row["minutes"] == pytest.approx(store.jobs()["processor_seconds"].sum() / 60, abs=1e-4)
    assert_within_errors(row["mean_purity"], run["purity_stderr"], run["purity"])


def test_an_encoder_and_its_control_take_turns_on_one_patch(tmp_path, capsys):
    store = sp.Store(tmp_path / "patch.db")
    ax = script("experiments/patch.py")["main"](store.path, rows=2, columns=3)
    plt.close(ax.figure)
    assert (tmp_path / "patch.png").exists() and "Plan" in capsys.readouterr().out
    assert store.runs()["exact_purity"].item() > 0.99

    control, encoder = (bars.lines[0].get_xydata().T for bars in ax.containers)
    control, encoder = (each[:, ~np.isnan(each[1])] for each in (control, encoder))
    assert (np.diff(np.column_stack([encoder[0], control[0]]).ravel()) > 0).all()
    # Each has a standard error of about 0.015.
    assert encoder.shape == (2, 3) and encoder[1].min() > control[1].max() + 0.1

    jobs = store.jobs()
    is_fold = jobs["purpose"] == "fold"
    assert jobs["processor_seconds"][~is_fold].sum() < jobs["processor_seconds"].sum() / 3


def test_a_run_on_a_processor_is_tabled_beside_its_controls(command, store):
    small = {"data": "scrambled:4:1", "n_samples": 20, "depth": 1, "repetitions": 200}
    printed = command("experiments/processor_controls.py", "--seeds", 2, CASES={"a": small})
    for name in ("fidelity", "autoencoder_fidelity", "no_circuit_accuracy"):
        assert float(re.search(rf"^{name} +(\S+)", printed, re.M)[1]) == pytest.approx(
            store.runs()[name].mean(), abs=1e-4
        )
    main = script("analysis/processor_controls.py")["main"]
    main.__globals__["PANELS"] = {"First": "seed == 500", "Second": "seed == 501"}
    main(store.path)
    assert store.path.with_suffix(".png").exists()


def test_a_fault_of_the_bad_chip_is_scored_against_the_truth(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    found = script("experiments/bad_day.py")["coverage"]("correlated readout", 1)
    assert found["withheld"] == 0 and found["mean error"] < 2 * found["mean stderr"] < 0.1


def test_gradients_vanish_more_slowly_on_fewer_qubits(store):
    plateaus = script("experiments/barren_plateaus.py")
    X, y = sp.datasets.scrambled_products(2, 1, 4, random_state=0)
    ladder, gradient = plateaus["classifier_gradient"](X, y)

    def squared_error(angles):
        outputs = X @ cirq.unitary(ladder.resolve(angles)).T
        return np.mean((abs(outputs) ** 2 @ [1, 1, -1, -1] - y) ** 2)

    angles = np.arange(len(ladder.names)) / 3
    differences = scipy.optimize.approx_fprime(angles, squared_error)
    assert gradient(angles) == pytest.approx(differences, abs=1e-6)

    plateaus["main"](store, sizes=[4, 6], n_seeds=2, n_draws=20)
    ax = drawn("analysis/barren_plateaus.py", store)
    uncompressed, compressed, *_ = (bars.lines[0].get_ydata() for bars in ax.containers)
    assert compressed[1] > 2 * uncompressed[1] and uncompressed[0] > 2 * uncompressed[1]


def test_one_state_teaches_shared_angles_to_disentangle(store, capsys, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "analysis")
    script("experiments/disentangling.py")["main"](store, sizes=[4], n_train=[1], n_seeds=1)
    script("analysis/disentangling.py")["main"](store.path)
    ((free, shared),) = markdown_tables(capsys.readouterr().out)
    assert float(shared["test_loss"]) < 1e-8 and float(shared["product_infidelity"]) < 1e-7
    assert float(shared["no_encoder_loss"]) > 0.1
    assert (free["shared_angles"], shared["seeds_solved"]) == ("False", "1 of 1")
