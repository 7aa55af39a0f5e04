"""How few states teach an encoder to make every qubit pure again after Ising dynamics.

The question is that of Sireesh, Alhajri, Kim and Haug, arXiv:2502.18580.
"""

import sys

import cirq
import numpy as np
import scipy.stats
import sympy

import cirq_subpure as sp

N_STEPS, N_TEST = 2, 100


def ising_steps(ring, angle):
    """Trotter steps of a transverse-field Ising ring, where `angle` takes a step, term and site."""
    bonds = list(zip(ring, ring[1:] + ring[:1], strict=True))
    return cirq.Circuit(
        [
            [cirq.ZZ(*bond) ** angle(step, "zz", site) for site, bond in enumerate(bonds)],
            [cirq.X(qubit) ** angle(step, "x", site) for site, qubit in enumerate(ring)],
        ]
        for step in range(N_STEPS)
    )


def evolved_products(ring, n_samples, rng):
    hidden = {(step, term): rng.uniform(0, 1) for step in range(N_STEPS) for term in ("zz", "x")}
    unitary = ising_steps(ring, lambda step, term, _: hidden[step, term]).unitary()
    spins = scipy.stats.unitary_group.rvs(2, n_samples * len(ring), rng)[:, 0]
    products = [cirq.kron(*own, shape_len=1) for own in spins.reshape(n_samples, len(ring), 2)]
    return products @ unitary.T


def losses(n_qubits, n_train, shared_angles, seed):
    """1 − the mean purity of a qubit, and how far the encoded states are from products."""
    ring = cirq.LineQubit.range(n_qubits)
    X = evolved_products(ring, N_TEST + n_train, np.random.default_rng(seed))
    test, train = X[:N_TEST], X[N_TEST:]
    steps = ising_steps(
        ring, lambda step, term, site: sympy.Symbol(f"{term}_{step}_{0 if shared_angles else site}")
    )
    encoder, unencoded = (
        sp.SubsystemEncoder(ansatz, blocks=1, align=False, random_state=seed).fit(train)
        for ansatz in (cirq.inverse(steps), cirq.Circuit())
    )
    halves = encoder.encode(test).reshape(N_TEST, 2 ** (n_qubits // 2), -1)
    return {
        "train_loss": 1 - encoder.block_purities(train)["purity"].mean(),
        "test_loss": 1 - encoder.block_purities(test)["purity"].mean(),
        "no_encoder_loss": 1 - unencoded.block_purities(test)["purity"].mean(),
        "product_infidelity": 1 - np.mean(np.linalg.svdvals(halves)[:, 0] ** 2),
    }


def main(store="results/disentangling.db", sizes=(4, 6, 8), n_train=(1, 2), n_seeds=10):
    grid = {"n_qubits": sizes, "n_train": n_train, "shared_angles": [True, False]}
    sp.sweep(grid | {"seed": range(n_seeds)}, function=losses, store=store)


if __name__ == "__main__":
    main(*sys.argv[1:2])
