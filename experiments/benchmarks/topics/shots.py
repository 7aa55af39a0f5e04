"""The sweep simulator, with and without noise, and the estimators on it."""

from pathlib import Path

import sampler_peers
import sampler_scale
from cases import Figures, beside, case, median_seconds
from inputs import SEED, fitted, new_stores, random_states, shots

import cirq_subpure as sp

TOPIC = "Shots and noise"


@case("S: {0}+{0} qubits, depth {1}, a circuit", (6, 3), (8, 5))
def sampler_beside_peers(n_qubits, depth):
    table = sampler_peers.compare(n_qubits, depth, 2).set_index(["tool", "preparation"])
    peers = ("Lightning", "state"), ("qsim", "gates"), ("cirq.Simulator", "gates")
    ratios = {tool: table["our_speedup"][tool, preparation] for tool, preparation in peers}
    return Figures(1 / table["circuits_per_second"].iloc[0], beside(ratios), peak_bytes=0)


@case("{0}+{0} qubits, a point", (12,))
def large_swap_test(n_qubits):
    return Figures(sampler_scale.large(n_qubits)["seconds_per_point"])


@case("Noisy {0}+{0} qubits, a point", (4, ["density", "qsim"]), (6, ["qsim"]), (8, []))
def noisy_swap_test(n_qubits, peers):
    figures = sampler_scale.noisy(n_qubits, peers)
    ours = figures["seconds_per_point"]
    names = {"density": "DensityMatrixSimulator", "qsim": "qsim"}
    ratios = {names[peer]: figures[f"{peer}_seconds_per_point"] / ours for peer in peers}
    return Figures(ours, beside(ratios), 1e6 * figures["peak_megabytes"])


@case("Fit {}, depth {}", ("scrambled:4:2", 2))
def fit_from_shots(data, depth):
    return lambda: fitted(data, depth=depth, backend=shots())


@case("Three steps on {} general states of {} qubits, stored", (40, 12), target="3 s")
def three_steps(n_samples, n_qubits):
    X, stores, used = random_states(n_samples, n_qubits), new_stores(), []

    def fit():
        used.append(Path(next(stores)))
        sp.SubsystemEncoder(max_steps=3, backend=shots(), store=used[-1], random_state=SEED).fit(X)

    seconds = median_seconds(fit)
    return Figures(seconds, f"a store of {used[-1].stat().st_size / 1e6:,.0f} MB")


@case("Evaluate {}, with the decoder", ("bas:8",))
def evaluate_from_shots(data):
    encoder, X, _ = fitted(data, depth=3)
    return lambda: encoder.evaluate(X, backend=shots(2000), decode=True)


@case("Classifier on {}", ("bas:8",))
def classify_from_shots(data):
    encoder, X, y = fitted(data, depth=3)
    model = sp.CompressedClassifier(encoder, backend=shots(), random_state=SEED)
    return lambda: model.fit(X, y).predict(X)
