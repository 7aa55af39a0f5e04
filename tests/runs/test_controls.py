"""A run's rivals are measured as it is, and what it says of them can be acted on."""

import shlex

import cirq
import pytest
from typer.testing import CliRunner

import cirq_subpure as sp
from cirq_subpure.cli import app
from cirq_subpure.runs import procedure

QUICK = {"data": "noisy-bas:4", "n_samples": 20, "depth": 1, "restarts": 1, "max_steps": 2}
CONTROLS = ["autoencoder", "no encoder", "no compression"]


@pytest.fixture
def store(tmp_path):
    return sp.Store(tmp_path / "runs.db")


def two_qubit_gates(circuit):
    # A controlled swap is a Toffoli gate, of six, between two CNOTs.
    return sum({2: 1, 3: 8}.get(len(op.qubits), 0) for op in circuit.all_operations())


@pytest.mark.slow
def test_each_control_takes_shots_and_is_in_the_plan(store):
    settings = {**QUICK, "backend": "shots", "train_on": "exact", "repetitions": 200}
    plan, row = sp.plan(settings), sp.run(settings, store)
    planned, jobs = plan.stages.set_index("purpose")["repetitions"], store.jobs()
    for name in CONTROLS:
        own = jobs[jobs["stage"].str.startswith(f"control {name}")]
        assert 0 < (own["points"] * own["repetitions"]).sum() <= planned[f"control: {name}"]
    assert (
        "noiseless, and were not run on the backend: the ceiling, the constant state, the "
        "classical model." in row["notes"]
    )


@pytest.mark.parametrize("method", [{"fold": "one-outcome"}, {"method": "autoencoder"}])
def test_a_decode_costs_the_gates_of_every_copy_and_of_the_decoder(store, method):
    row = sp.run({**QUICK, **method, "baselines": False}, store)
    codec = sp.load_model(store, row["run_id"]).encoder_.codec()
    each, once = two_qubit_gates(codec.compress), two_qubit_gates(codec.decode)
    assert row["gates_per_decode"] == pytest.approx(row["copies_per_decode"] * each + once)


def test_the_verdict_says_when_the_fold_keeps_more_qubits(store):
    row = sp.run({**QUICK, "method": "autoencoder", "n_trash": 2}, store)
    assert "the fold keeps 3 qubits and the autoencoder only 2" in row["verdict"]


@pytest.mark.slow
def test_a_tie_goes_to_the_cheaper_method_and_says_so(store):
    row = sp.run({"data": "ising:4", "n_samples": 20}, store)
    assert row["fidelity"] == pytest.approx(row["autoencoder_fidelity"], abs=1e-3)
    assert row["autoencoder_gates_per_decode"] < row["gates_per_decode"]
    assert row["verdict"].startswith("The autoencoder") and "no clear gap" in row["verdict"]


def test_an_autoencoder_may_keep_one_qubit():
    X, _ = sp.datasets.scrambled_products(3, depth=1, n_samples=8, random_state=0)
    encoder = sp.TrashAutoencoder(n_trash=2, depth=1, random_state=0).fit(X)
    overlaps = (encoder.inverse_transform(encoder.transform(X)).conj() * X).sum(axis=1)
    assert abs(overlaps) ** 2 == pytest.approx(encoder.evaluate(X)["fidelity"].to_numpy())


@pytest.mark.slow
def test_the_verdicts_command_gives_the_controls_figure(store):
    settings = {**QUICK, "data": "ising:4", "readout": "split", "subsystem": "0,2", "max_steps": 20}
    row = sp.run(settings, store)
    assert "was not told --subsystem" in row["notes"]
    _, *words = shlex.split(row["verdict"].partition("To run it: ")[2])
    result = CliRunner().invoke(app, [*words, "--no-baselines", "--store", str(store.path)])
    assert result.exit_code == 0, result.output
    again = store.runs().set_index("method").loc["autoencoder"]
    assert again["fidelity"] == row["autoencoder_fidelity"]


@pytest.mark.slow
def test_a_slow_simulation_of_noise_is_announced_before_any_job(store, monkeypatch, caplog):
    def stop(*args):
        raise KeyboardInterrupt

    def start(n_samples):
        backend = sp.Sampled(sp.SweepSimulator(0, cirq.depolarize(0.001)))
        settings = {**QUICK, "data": "scrambled:2:1", "n_samples": n_samples, "backend": backend}
        sp.plan(settings | {"baselines": False, "test_size": 0.5})
        assert not caplog.text
        with pytest.raises(KeyboardInterrupt):
            sp.run(settings | {"test_size": 0.5}, store)
        return caplog.text

    monkeypatch.setattr(sp.SweepSimulator, "run_sweep", stop)
    assert not start(4)
    monkeypatch.setattr(procedure, "_SECONDS_TO_ANNOUNCE", 0)
    assert start(6).count("held-out samples under noise takes about") == 1
