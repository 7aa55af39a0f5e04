"""Which sizes a processor can still measure.

    python experiments/processor_sizes.py [--processors NAME ...] [--store processors.db]

An encoder is fitted exactly, so that the true purity is known, and then measured on a virtual
processor: 8 samples of 4000 shots each. Bars and Stripes loads a half at a time; scrambled products
need the general loader. Stage 2's gates are those of loading, encoding and folding one copy.
"""

import argparse
import warnings

import pandas as pd

import cirq_subpure as sp
from cirq_subpure.backends.states import States
from cirq_subpure.circuits import folding
from cirq_subpure.circuits.measuring import measured
from cirq_subpure.errors import LimitError
from cirq_subpure.estimates.summary import shot_error

SAMPLES, REPETITIONS = 8, 4000
CASES = [
    ("bas:4", 3),
    ("bas:8", 3),
    ("bas:16", 5),
    ("scrambled:4", 3),
    ("scrambled:5", 3),
    ("scrambled:6", 3),
]
# These have no two parallel lines that long, and one noisy register of both copies is too slow.
TOO_WIDE = {"rainbow": 5}


def measure(backend, states, encoding):
    probe = backend.purity_probe(states, encoding.ansatz, encoding.blocks)
    swap_test = backend.figures(probe.circuit)
    fold = [states.preparation().circuit, encoding.ansatz.resolve(encoding.angles)]
    fold = measured([fold, folding.fold(encoding.cut)], folding.folded_qubits(encoding.cut))
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        frame = probe.estimate(encoding.angles)
    return {
        "gates": swap_test.two_qubit_gates,
        "microseconds": swap_test.nanos / 1000,
        "raw_purity": frame["raw_purity"].mean(),
        "purity": frame["purity"].mean(),
        "purity_stderr": shot_error(frame),
        "stage_2_gates": backend.figures(fold).two_qubit_gates,
    }


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--processors", nargs="+", default=["willow_pink", "weber", "rainbow"])
    parser.add_argument("--store", default="processors.db")
    options = parser.parse_args()
    store, rows = sp.Store(options.store), []
    for data, depth in CASES:
        X = sp.datasets.resolve(data, n_samples=28, seed=0).X
        encoder = sp.SubsystemEncoder(depth=depth, random_state=0).fit(X)
        states = States.of(X[:SAMPLES])
        for name in options.processors:
            if states.n_qubits >= TOO_WIDE.get(name, float("inf")):
                continue
            settings = {"experiment": "sizes", "processor": name, "data": data, "depth": depth}
            figures = {"true_purity": encoder.score(states)}
            try:
                backend = sp.google.virtual(name, REPETITIONS, seed=0)
                figures |= measure(backend, states, encoder.encoding_)
            except LimitError as error:
                figures["refused"] = str(error)
            with store.record(settings, states.fingerprint()) as record:
                record.finish(figures)
            rows.append(settings | figures)
    print(pd.DataFrame(rows).drop(columns="experiment").round(3).to_string(index=False))


if __name__ == "__main__":
    main()
