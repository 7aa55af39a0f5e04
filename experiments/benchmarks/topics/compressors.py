"""Both methods as compressors: the autoencoder's training, codecs, and noisy round trips."""

import cirq
import cirq_google
import numpy as np
import trash_peers
from cases import Figures, beside, case, median_seconds, seconds
from inputs import SEED, fitted, random_states

import cirq_subpure as sp

TOPIC = "Compressors"
GRADIENT = "Autoencoder's gradient: {} qubits, depth {}, {} states"


@case(GRADIENT, (6, 3, 400))
@case(GRADIENT, (8, 5, 1000), (12, 6, 256), (16, 6, 32), (20, 4, 2), target="10×")
def trash_gradient(n_qubits, depth, n_samples):
    states = sp.amplitude_encode(random_states(n_samples, n_qubits))
    angles = np.random.default_rng(SEED).uniform(0, 2 * np.pi, (2 * depth + 1, n_qubits))
    ours, peer = (
        make(states, n_qubits, depth) for make in (trash_peers.ours, trash_peers.jax_hand)
    )
    for found, expected in zip(ours(angles), peer(angles), strict=True):
        np.testing.assert_allclose(np.ravel(found), np.ravel(expected), atol=1e-10)
    own, other = median_seconds(lambda: ours(angles)), median_seconds(lambda: peer(angles))
    return Figures(own, beside({"jax-hand": other / own}), peak_bytes=0)


@case("Fit an autoencoder to {}", ("noisy-bas:4",), ("ising:12",))
def fit_autoencoder(data):
    X = sp.datasets.resolve(data, seed=SEED).X
    return lambda: sp.TrashAutoencoder(random_state=SEED).fit(X)


@case("Codec of {} as QASM", ("scrambled:6:2",), ("spins:100",))
def export_codec(data):
    encoder, _, _ = fitted(data)
    return lambda: encoder.codec().compress.to_qasm()


def willow(**options):
    return sp.google.virtual("willow_pink", seed=SEED, **options)


@case("Noisy round trip of {}, a sample", ("scrambled:4:2",), ("scrambled:6:2",), target="20×")
def noisy_round_trip(data, n_samples=48):
    """Ours is the whole of `evaluate`, with its compiling. qsim is handed one compiled point."""
    encoder, X, _ = fitted(data, depth=2)

    def evaluate():
        backend = willow(twirl=False, mitigate=False)
        encoder.evaluate(X[:n_samples], backend=backend, figures=["fidelity"])
        return backend.jobs[0]

    (job, counts), ours = evaluate(), median_seconds(evaluate) / n_samples
    engine = cirq_google.engine.create_default_noisy_quantum_virtual_machine("willow_pink", seed=0)
    point, results = next(iter(job.sweep)), []
    sampler = engine.get_sampler("willow_pink")
    theirs = seconds(lambda: results.append(sampler.run(job.circuit, point, job.repetitions)))
    # Each bit's mean, to five standard errors of the difference.
    bits = results[0].measurements["m"]
    own = [sp.z_expectation(counts, bit).value[0] for bit in range(bits.shape[1])]
    np.testing.assert_allclose(own, 1 - 2 * bits.mean(axis=0), atol=5 * (2 / len(bits)) ** 0.5)
    return Figures(ours, beside({"qsim": theirs / ours}))


@case("Store {} samples of {} for 20 µs, twirled", (8, "scrambled:6:2"))
def stored_and_observed(n_samples, data):
    encoder, X, _ = fitted(data, depth=2)
    compact = cirq.LineQubit.range(encoder.n_qubits_out_)
    asked = {
        "between": cirq.Circuit(cirq.wait(*compact, micros=20)),
        "figures": ["fidelity"],
        "observables": {"z": cirq.Z(compact[1])},
    }
    return lambda: encoder.evaluate(X[:n_samples], backend=willow(), **asked)
