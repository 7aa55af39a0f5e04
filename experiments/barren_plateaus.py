"""The variance of gradients at random angles, against the qubits, with and without compression."""

import sys

import cirq
import numpy as np

import cirq_subpure as sp
from cirq_subpure.simulation.statevector.program import Program

HIDDEN_DEPTH, N_SAMPLES = 2, 16


def classifier_gradient(states, labels):
    """The paper's: the squared error of one qubit's ⟨Z⟩, after a ladder of two layers a qubit."""
    n_qubits = states.shape[1].bit_length() - 1
    ladder = sp.ladder_ansatz(n_qubits, 2 * n_qubits)
    program = Program(ladder.circuit, cirq.LineQubit.range(n_qubits), ladder.names)
    z = np.repeat([1.0, -1.0], states.shape[1] // 2)

    def squared_error(outputs):
        residuals = abs(outputs) ** 2 @ z - labels
        return np.mean(residuals**2), 4 * residuals[:, None] * z * outputs / len(labels)

    return ladder, lambda angles: program.value_and_gradient(states, angles, squared_error)[1]


def stage_1_gradient(states, depth):
    ladder = sp.ladder_ansatz(states.shape[1].bit_length() - 1, depth)
    objective = sp.PurityObjective(ladder, states)
    return ladder, lambda angles: objective.value_and_gradient(angles)[1]


def variances(n_qubits, seed, n_draws):
    """Each cost's variance over uniform angles, as a mean over its partial derivatives."""
    X, y = sp.datasets.scrambled_products(n_qubits, HIDDEN_DEPTH, 64 + N_SAMPLES, seed)
    train, X, y = X[N_SAMPLES:], X[:N_SAMPLES], y[:N_SAMPLES]
    encoder, unencoded = (
        sp.SubsystemEncoder(depth=depth, fold="per-sample", random_state=seed).fit(train)
        for depth in (HIDDEN_DEPTH, 0)
    )
    gradients = {
        "uncompressed": classifier_gradient(X, y),
        "compressed": classifier_gradient(encoder.transform(X), y),
        "no_encoder": classifier_gradient(unencoded.transform(X), y),
        "shallow_stage_1": stage_1_gradient(X, HIDDEN_DEPTH),
        "deep_stage_1": stage_1_gradient(X, 2 * n_qubits),
    }
    rng, figures = np.random.default_rng(seed), {"purity": encoder.score(X)}
    for name, (ladder, gradient) in gradients.items():
        draws = rng.uniform(0, 2 * np.pi, (n_draws, len(ladder.names)))
        figures[name] = np.var([gradient(angles) for angles in draws], axis=0, ddof=1).mean()
    return figures


def main(store="results/barren_plateaus.db", sizes=range(4, 15, 2), n_seeds=5, n_draws=100):
    grid = {"n_qubits": list(sizes), "seed": range(n_seeds)}
    sp.sweep(grid, function=variances, store=store, n_draws=n_draws)


if __name__ == "__main__":
    main(*sys.argv[1:2])
