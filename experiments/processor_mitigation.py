"""How far each kind of mitigation brings willow_pink's purities to the true ones.

    python experiments/processor_mitigation.py [--repetitions 1000 20000] [--store processors.db]

"random" is 40 draws of ladder weights (depth 3), each with 20 random real 4-qubit states.
"trained" is 40 sets of scrambled products, each with its exactly fitted encoder. Every draw has
shots and a calibration of its own. Zero-noise extrapolation also runs each CZ three times, and
extrapolates along a line; it gets the full repetitions at both levels.
"""

import argparse
import itertools

import cirq
import numpy as np
import pandas as pd

import cirq_subpure as sp

DRAWS, SAMPLES, QUBITS, DEPTH = 40, 20, 4, 3


def decoupled(circuit):
    """Dynamical decoupling, its pulses written as PhasedXZ so that the noise model sees them."""

    def as_pulse(operation, _):
        if not isinstance(operation.gate, cirq.XPowGate | cirq.YPowGate):
            return operation
        return cirq.PhasedXZGate.from_matrix(cirq.unitary(operation)).on(*operation.qubits)

    return cirq.map_operations(cirq.add_dynamical_decoupling(circuit), as_pulse).freeze()


def tripled(circuit):
    gates = [[moment] * (3 if len(moment) < len(moment.qubits) else 1) for moment in circuit[:-1]]
    return cirq.FrozenCircuit.from_moments(*itertools.chain(*gates), circuit[-1])


def backend_with(rewrite, repetitions):
    backend = sp.google.virtual("willow_pink", repetitions, seed=0)
    compile_plainly = backend.compile
    backend.compile = lambda circuit: rewrite(compile_plainly(circuit))
    return backend


def draws(kind, ansatz):
    for seed in range(DRAWS):
        rng = np.random.default_rng(seed)
        if kind == "random":
            X = rng.normal(size=(SAMPLES, 2**QUBITS))
            yield X, rng.uniform(0, 2 * np.pi, len(ansatz.names))
        else:
            X, _ = sp.datasets.scrambled_products(QUBITS, DEPTH, SAMPLES, seed)
            yield X, sp.SubsystemEncoder(ansatz, random_state=0).fit(X).angles_


def compare(cases, ansatz, repetitions):
    def estimates(backend):
        frames = [sp.PurityObjective(ansatz, X, backend=backend).estimate(a) for X, a in cases]
        return pd.concat(frames, ignore_index=True)

    truth = estimates(None)["purity"]
    plain, with_pulses, noisier = (
        estimates(backend_with(rewrite, repetitions))
        for rewrite in (lambda circuit: circuit, decoupled, tripled)
    )
    methods = {
        "raw": plain["raw_purity"],
        "decoupling": with_pulses["raw_purity"],
        "extrapolation": 1.5 * plain["raw_purity"] - 0.5 * noisier["raw_purity"],
        "default": plain["purity"],
        "default_decoupling": with_pulses["purity"],
        "default_extrapolation": 1.5 * plain["purity"] - 0.5 * noisier["purity"],
    }
    figures = {f"{name}_error": (value - truth).abs().mean() for name, value in methods.items()}
    misses = plain["purity"] - truth
    return figures | {
        "default_bias": misses.mean(),
        "default_stderr": plain["stderr"].mean(),
        "default_coverage": (misses.abs() <= 1.96 * plain["stderr"]).mean(),
    }


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--repetitions", nargs="+", type=int, default=[1000, 20_000])
    parser.add_argument("--store", default="processors.db")
    options = parser.parse_args()
    store, ansatz, table = sp.Store(options.store), sp.ladder_ansatz(QUBITS, DEPTH), {}
    for kind in ("random", "trained"):
        cases = list(draws(kind, ansatz))
        for repetitions in options.repetitions:
            table[kind, repetitions] = compare(cases, ansatz, repetitions)
            settings = {"experiment": "mitigation", "data": kind, "repetitions": repetitions}
            with store.record(settings, kind) as record:
                record.finish(table[kind, repetitions])
    print(pd.DataFrame(table).round(4).to_string())


if __name__ == "__main__":
    main()
