"""Which sizes a processor can still measure.

    python experiments/processor_sizes.py [--processors NAME ...] [--store processors.db]

An encoder is fitted exactly, so that the true purity is known, and then measured on a virtual
processor: 8 samples of 4000 shots each. Stage 2's gates are those of loading, encoding and folding
one copy.
"""

import argparse
import warnings

import cirq_subpure as sp
from cirq_subpure.estimates.summary import shot_error

SAMPLES, REPETITIONS = 8, 4000
CASES = [
    ("bas:4", 3),
    ("bas:8", 3),
    ("bas:16", 5),
    ("scrambled:4", 3),
    ("scrambled:5", 3),
    ("scrambled:6", 3),
    ("scrambled:7", 3),
]
# rainbow has no two parallel lines longer than 4, and past 6 qubits weber leaves no signal.
WIDEST = {"willow_pink": 8, "weber": 6, "rainbow": 4}
COLUMNS = ["true_purity", "gates", "raw_purity", "purity", "purity_stderr", "stage_2_gates"]


def measure(run, encoder, X):
    """Records the purity, and what its circuits and Stage 2's cost."""
    backend = run.backend
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        frame = sp.PurityObjective(encoder.ansatz_, X, backend=backend).estimate(encoder.angles_)
    plan = sp.plan(lambda rehearsal: encoder.evaluate(X, backend=rehearsal), backend=backend)
    gates = plan.stages.set_index("purpose")["two_qubit_gates"]
    run.record(
        true_purity=encoder.score(X),
        gates=gates["purity"],
        raw_purity=frame["raw_purity"].mean(),
        purity=frame["purity"].mean(),
        purity_stderr=shot_error(frame),
        stage_2_gates=gates["fold"],
    )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--processors", nargs="+", choices=WIDEST, default=list(WIDEST))
    parser.add_argument("--store", type=sp.Store, default="processors.db")
    options = parser.parse_args()
    run_ids = []
    for data, depth in CASES:
        X = sp.datasets.resolve(data, n_samples=28, seed=0).X
        encoder = sp.SubsystemEncoder(depth=depth, random_state=0).fit(X)
        for name in options.processors:
            if encoder.n_qubits_ > WIDEST[name]:
                continue
            backend = sp.google.virtual(name, REPETITIONS, seed=0)
            settings = {"data": data, "depth": depth}
            with sp.experiment("sizes", store=options.store, backend=backend, **settings) as run:
                measure(run, encoder, X[:SAMPLES])
            run_ids.append(run.run_id)
    table = options.store.runs(run_ids)
    print(table[["backend", "data", "depth", *COLUMNS]].round(3).to_string(index=False))


if __name__ == "__main__":
    main()
