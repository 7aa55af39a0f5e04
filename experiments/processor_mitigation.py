"""Whether mitigated purities are right, and whether their errors say how right.

    python experiments/processor_mitigation.py [--processor willow_pink] [--store processors.db]

Each family is drawn once for each seed, on 4 + 4 qubits, and measured with its ansatz trained
exactly and with it untrained. Every measurement has its own shots, frames and calibration. The
truth is the exact backend's. Coverage is the share of true purities inside the 95% interval.

    python experiments/processor_mitigation.py --runs digits scrambled:7 --seeds 0 10

This makes whole runs in their place, trained exactly, and tests the report's mean over seeds.
"""

import argparse
import itertools
import warnings

import cirq
import numpy as np
import pandas as pd
import sympy

import cirq_subpure as sp
from cirq_subpure.estimates.counts import ERRORS_IN_INTERVAL
from cirq_subpure.plotting.drawing import means

SAMPLES = 6
PURITIES = ["purity", "input_purity"]
RUN_SETTINGS = {"digits": {"loader_infidelity": 0.01}}
LINE = A, B, C, D = cirq.LineQubit.range(4)
BONDS = [(A, B), (C, D), (B, C)]
LADDER, BRICK = sp.ladder_ansatz(4, 3), sp.brick_ansatz(4, 2)


def evolved(circuit, rng):
    return sp.PreparedStates(circuit, cirq.Points("t", rng.uniform(0.1, 0.6, SAMPLES)))


def ising(rng):
    """Two Trotter steps of an anneal from |++++⟩."""
    t, circuit = sympy.Symbol("t"), cirq.Circuit(cirq.H.on_each(LINE))
    for share in (1 / 3, 2 / 3):
        circuit.append((cirq.ZZ ** (share * t)).on_each(BONDS))
        circuit.append((cirq.X ** ((1 - share) * t)).on_each(LINE))
    return evolved(circuit, rng), BRICK


def heisenberg(rng):
    """Two Trotter steps of an XXZ quench from |0101⟩."""
    t, circuit = sympy.Symbol("t"), cirq.Circuit(cirq.X(B), cirq.X(D))
    for bond in 2 * BONDS:
        circuit.append([cirq.ISWAP(*bond) ** t, cirq.ZZ(*bond) ** (t / 4)])
    return evolved(circuit, rng), sp.brick_ansatz(4, 2, complex_gates=True)


def digits(rng):
    images = sp.datasets.resolve("digits", resize=4).X
    return rng.permutation(images)[:SAMPLES], LADDER


def bars(rng):
    X, _ = sp.datasets.bars_and_stripes(4, noise=0.1, random_state=rng)
    return rng.permutation(X)[:SAMPLES], BRICK


def scrambled(rng):
    return sp.datasets.scrambled_products(4, 3, SAMPLES, rng)[0], LADDER


def complex_states(rng):
    real, imaginary = rng.normal(size=(2, SAMPLES, 16))
    return real + 1j * imaginary, sp.ladder_ansatz(4, 2, complex_gates=True)


def iswap_ansatz(rng):
    s, u = sympy.symbols("s u")
    swap = cirq.PhasedISwapPowGate(phase_exponent=s, exponent=u).on(B, C)
    circuit = cirq.Circuit(swap, cirq.ry(0.8).on_each(LINE), cirq.CNOT(B, C), cirq.CNOT(D, A))
    return rng.normal(size=(SAMPLES, 16)), sp.Ansatz(circuit)


def fsim_ansatz(rng):
    s = sympy.symbols("s:7")
    circuit = cirq.Circuit(
        [cirq.rx(angle).on(qubit) for angle, qubit in zip(s, LINE, strict=False)],
        cirq.FSimGate(s[4], s[5]).on(B, C),
        cirq.T.on_each(LINE),
        cirq.SQRT_ISWAP.on_each(BONDS[:2]),
        cirq.YY(B, C) ** s[6],
    )
    return rng.normal(size=(SAMPLES, 16)), sp.Ansatz(circuit)


KINDS = (ising, heisenberg, digits, bars, scrambled, complex_states, iswap_ansatz, fsim_ansatz)
FAMILIES = {family.__name__: family for family in KINDS}


def cases(family, seeds):
    """Each draw untrained, at angles that are 0 or random in turn, and trained."""
    for seed in seeds:
        rng = np.random.default_rng(seed)
        X, ansatz = family(rng)
        untrained = seed % 2 * rng.uniform(-np.pi, np.pi, len(ansatz.names))
        trained = sp.SubsystemEncoder(ansatz, restarts=2, random_state=seed).fit(X).angles_
        yield from ((X, ansatz, angles) for angles in (untrained, trained))


def measure(drawn, backend):
    frames = []
    for X, ansatz, angles in drawn:
        truth = sp.PurityObjective(ansatz, X).estimate(angles)["purity"]
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            frame = sp.PurityObjective(ansatz, X, backend=backend).estimate(angles)
        frames.append(frame.assign(truth=truth))
    frame = pd.concat(frames, ignore_index=True)
    given = frame.dropna(subset="purity")
    misses = given["purity"] - given["truth"]
    return {
        "raw_error": (frame["raw_purity"] - frame["truth"]).abs().mean(),
        "error": misses.abs().mean(),
        "bias": misses.mean(),
        "mean_stderr": given["stderr"].mean(),
        "rms_z": np.sqrt(np.mean((misses / given["stderr"]) ** 2)),
        "coverage": (misses.abs() <= ERRORS_IN_INTERVAL * given["stderr"]).mean(),
        "withheld": 1 - len(given) / len(frame),
    }


def over_seeds(data, options):
    """The mean of each purity over whole runs, beside the exact one on the same samples."""
    settings = {"data": data, "backend": f"qvm:{options.processor}", "train_on": "exact"}
    settings |= {"baselines": False, "decode": False, **RUN_SETTINGS.get(data, {})}
    rows, truths = [], []
    for seed in range(*options.seeds):
        rows.append(sp.run(settings | {"seed": seed}, options.store))
        dataset = sp.datasets.resolve(data, seed=seed)
        _, held_out, _ = sp.datasets.split(dataset, seed=seed)
        model = sp.load_model(options.store, rows[-1]["run_id"])
        encoder = getattr(model, "encoder_", model)
        truths.append(encoder.evaluate(dataset.X[held_out], backend=sp.Exact(), figures=PURITIES))
    runs = pd.DataFrame(rows)
    for name in PURITIES:
        truth = np.array([each[name].mean() for each in truths])
        misses = runs.assign(**{name: runs[name] - truth})
        # Seeds differ in their true purity too, which widens the report's interval.
        mean, miss = (means(each, name, [np.zeros(len(runs))]).iloc[0] for each in (runs, misses))
        yield {
            "data": data,
            "figure": name,
            "truth": truth.mean(),
            "raw": runs[f"raw_{name}"].mean(),
            "bias": miss["mean"],
            "half_width": ERRORS_IN_INTERVAL * mean["stderr"],
            "paired_half_width": ERRORS_IN_INTERVAL * miss["stderr"],
        }


def by_family(options):
    """A row for each family and number of shots."""
    shot_seeds = itertools.count(100 * options.seeds[0])
    switches = {"twirl": options.twirl, "spin_echoes": options.spin_echoes}
    for name in options.families:
        drawn = list(cases(FAMILIES[name], range(*options.seeds)))
        for repetitions in options.repetitions:
            backend = sp.google.virtual(
                options.processor, repetitions, next(shot_seeds), **switches
            )
            row = {"family": name, "repetitions": repetitions}
            settings = row | {"seeds": options.seeds}
            with sp.experiment("mitigation", options.store, backend=backend, **settings) as run:
                figures = measure(drawn, run.backend)
                run.record(**figures)
            yield row | figures


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--processor", default="willow_pink")
    parser.add_argument("--runs", nargs="+", default=[], metavar="DATA")
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=list(FAMILIES))
    parser.add_argument("--repetitions", nargs="+", type=int, default=[1000, 20_000, 200_000])
    parser.add_argument("--seeds", nargs=2, type=int, default=[100, 108], metavar=("FIRST", "STOP"))
    parser.add_argument("--twirl", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--spin-echoes", action="store_true")
    parser.add_argument("--store", default="processors.db")
    options = parser.parse_args()
    rows = [row for data in options.runs for row in over_seeds(data, options)]
    rows = rows or list(by_family(options))
    print(pd.DataFrame(rows).round(4).to_string(index=False))


if __name__ == "__main__":
    main()
