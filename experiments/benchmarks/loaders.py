"""Two-qubit gates and times of the fitted loader, beside Qiskit's and qclib's.

    python experiments/benchmarks/loaders.py [PATTERN] [--mnist FILE]

PATTERN is a regular expression that selects cases. FILE is a table of MNIST images with the label
in its last column. It needs the `peers` extra.

Our times cover the whole call, choosing the wall included. A peer makes a circuit for each sample,
so it is given only a few of the hardest: its count is their largest, after Qiskit's level 3 has
transpiled them to CZs on a line, and its time includes that.
"""

import argparse
import functools
import re
import time

import numpy as np
import pandas as pd
import qiskit
from qclib.state_preparation import BaaLowRankInitialize, LowRankInitialize
from qiskit.circuit.library import StatePreparation
from qiskit.transpiler import CouplingMap

import cirq_subpure as sp
from cirq_subpure.loading.search import hardest_first

EXACT = 1e-9
PEER_SAMPLES = 3


def random_states(n_qubits, kind):
    shape = (200 if n_qubits <= 6 else 40, 2**n_qubits)
    rng = np.random.default_rng(0)
    real = rng.normal(size=shape)
    return real if kind == "real" else real + 1j * rng.normal(size=shape)


def low_rank(rank):
    rng = np.random.default_rng(0)
    return (rng.normal(size=(40, 16, rank)) @ rng.normal(size=(40, rank, 16))).reshape(40, -1)


def dataset(spec, **options):
    return sp.datasets.resolve(spec, **options).X


def cases(mnist):
    """A name, a function that makes the data, and an infidelity."""
    for kind in ("real", "complex"):
        for n_qubits in (4, 5, 6, 7, 8):
            yield f"{kind} {n_qubits}", functools.partial(random_states, n_qubits, kind), EXACT
    yield "rank 4", functools.partial(low_rank, 4), EXACT
    yield "bas:8", functools.partial(dataset, "bas:8"), EXACT
    for infidelity in (EXACT, 0.001, 0.01):
        yield "digits", functools.partial(dataset, "digits"), infidelity
    if mnist:
        yield "mnist", functools.partial(dataset, mnist, label=-1, resize=16, classes=[0, 1]), 0.01


def two_qubit_gates(loader):
    return sum(len(op.qubits) == 2 for op in loader.circuit.all_operations())


def ours(states, infidelity):
    start, start_cpu = time.perf_counter(), time.process_time()
    loader = sp.amplitude_loader(states, infidelity)
    return {
        "ms": 1e3 * (time.perf_counter() - start) / len(states),
        "cpu_ms": 1e3 * (time.process_time() - start_cpu) / len(states),
        "mean_loss": 1 - loader.fidelities.mean(),
        "fitted": two_qubit_gates(loader),
        "closed": two_qubit_gates(sp.amplitude_loader(states)),
    }


def qclib_gate(state, infidelity):
    if infidelity <= EXACT:
        return LowRankInitialize(state)
    options = {"max_fidelity_loss": infidelity, "strategy": "greedy", "use_low_rank": True}
    return BaaLowRankInitialize(state, opt_params=options)


def peer(name, make_gate, states):
    start = time.perf_counter()
    counts = []
    for state in states[hardest_first(states)[:PEER_SAMPLES]]:
        gate = make_gate(state)
        circuit = qiskit.QuantumCircuit(gate.num_qubits)
        circuit.append(gate, circuit.qubits)
        native = qiskit.transpile(
            circuit,
            coupling_map=CouplingMap.from_line(gate.num_qubits),
            basis_gates=["u", "cz"],
            optimization_level=3,
            seed_transpiler=0,
        )
        counts.append(native.count_ops().get("cz", 0))
    return {name: max(counts), f"{name}_ms": 1e3 * (time.perf_counter() - start) / len(counts)}


def measure(states, infidelity):
    low_rank_gate = functools.partial(qclib_gate, infidelity=infidelity)
    peers = peer("qiskit", StatePreparation, states) | peer("qclib", low_rank_gate, states)
    return ours(states, infidelity) | peers


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--mnist", metavar="FILE")
    arguments = parser.parse_args()
    # Compiling and first imports are not counted.
    measure(sp.amplitude_encode(random_states(3, "real")), EXACT)
    rows = []
    for name, make, infidelity in cases(arguments.mnist):
        if re.search(arguments.pattern, name):
            states = sp.amplitude_encode(make())
            case = {"data": name, "samples": len(states), "infidelity": infidelity}
            rows.append(case | measure(states, infidelity))
    print(pd.DataFrame(rows).to_string(index=False, float_format="{:.3g}".format))


if __name__ == "__main__":
    main()
