"""Noise strength × depth × repetitions, under a noise model of our own, trained by COBYLA."""

import itertools
import sys

import cirq
import scipy.optimize

import cirq_subpure as sp

GRID = {"strength": (0, 0.003, 0.01), "depth": (1, 2), "repetitions": (100, 1000)}


class DampedAfterEntangling(cirq.NoiseModel):
    def __init__(self, strength):
        self.damping = cirq.amplitude_damp(strength)

    def noisy_operation(self, operation):
        entangles = len(operation.qubits) == 2 and not cirq.is_measurement(operation)
        return [operation, self.damping.on_each(operation.qubits)] if entangles else operation


def cobyla(objective, angles):
    return scipy.optimize.minimize(objective.value, angles, method="COBYLA", tol=0.02).x


def main(store="results/noise_depth_shots.db", grid=GRID, n_train=8):
    X, _ = sp.datasets.scrambled_products(4, 1, 16, random_state=0)
    for seed, (strength, depth, shots) in enumerate(itertools.product(*grid.values())):
        noisy = sp.Sampled(sp.SweepSimulator(seed, DampedAfterEntangling(strength)), shots)
        with sp.experiment("noise", store, backend=noisy, strength=strength, depth=depth) as run:
            encoder = sp.SubsystemEncoder(depth=depth, optimizer=cobyla, random_state=0)
            encoder.fit(X[:n_train], backend=run.backend)
            held_out = encoder.evaluate(X[8:], backend=run.backend)
            run.record(**sp.summarize(held_out), exact_purity=encoder.score(X[8:]))


if __name__ == "__main__":
    main(*sys.argv[1:2])
