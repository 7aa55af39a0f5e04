"""The exact gradient for other ansätze than the ladder, and its memory for large inputs.

    python experiments/benchmarks/gradient_scale.py [--largest 26]

The first table is the CPU time of a mean purity with its gradient, for each gate of the circuit, as
a multiple of the real ladder's. In the second, each row is a new process, and `working_mb` is how
far its peak memory rose once the states were made.
"""

import argparse
import functools
import itertools
import multiprocessing
import resource
import time
import timeit
from concurrent.futures import ProcessPoolExecutor

import cirq
import numpy as np
import pandas as pd
import psutil
import sympy

from cirq_subpure.circuits.ansatz import Ansatz, brick_ansatz, ladder_ansatz
from cirq_subpure.simulation.statevector.program import Program
from cirq_subpure.simulation.statevector.purity import MeanPurity

SIZES = [(6, 3, 400), (8, 5, 1000), (12, 6, 64), (16, 6, 8)]


def layered(single, pair, n, depth):
    """Layers of `single` on every qubit, then `pair` on even and on odd neighbours.

    Both get a function that makes a new symbol, and `single` returns a list of gates.
    """
    qubits, numbers = cirq.LineQubit.range(n), itertools.count()
    pairs = list(itertools.pairwise(qubits))

    def new():
        return sympy.Symbol(f"t{next(numbers)}")

    circuit = cirq.Circuit()
    for _ in range(depth):
        circuit.append(gate.on(qubit) for qubit in qubits for gate in single(new))
        circuit.append(pair(new).on(*two) for two in pairs[::2] + pairs[1::2])
    return Ansatz(circuit)


def phased_xz(x, z, axis):
    return [cirq.PhasedXZGate(x_exponent=x, z_exponent=z, axis_phase_exponent=axis)]


LAYERS = {
    "Rx, CZ": (lambda t: [cirq.rx(t())], lambda t: cirq.CZ),
    "Rx, Rz, CNOT": (lambda t: [cirq.rx(t()), cirq.rz(t())], lambda t: cirq.CNOT),
    "H, controlled Ry": (lambda t: [cirq.H], lambda t: cirq.ry(t()).controlled()),
    "X**t, ZZ**t": (lambda t: [cirq.X ** t()], lambda t: cirq.ZZ ** t()),
    "Y**t, CZ**t": (lambda t: [cirq.Y ** t()], lambda t: cirq.CZ ** t()),
    "Ry, XX**t": (lambda t: [cirq.ry(t())], lambda t: cirq.XX ** t()),
    "Ry, sqrt iSWAP": (lambda t: [cirq.ry(t())], lambda t: cirq.SQRT_ISWAP),
    "Ry, FSim(s, t)": (lambda t: [cirq.ry(t())], lambda t: cirq.FSimGate(t(), t())),
    "Ry, constant FSim": (lambda t: [cirq.ry(t())], lambda t: cirq.FSimGate(0.4, 0.3)),
    "PhasedXZ(x, z, a), CZ": (lambda t: phased_xz(t(), t(), t()), lambda t: cirq.CZ),
    "constant PhasedXZ, CZ**t": (lambda t: phased_xz(0.2, 0.3, 0.4), lambda t: cirq.CZ ** t()),
    "PhasedXZ(x, z, a), sqrt iSWAP": (
        lambda t: phased_xz(t(), t(), t()),
        lambda t: cirq.SQRT_ISWAP,
    ),
}
ANSATZES = {
    "ladder": ladder_ansatz,
    "brick": brick_ansatz,
    "complex ladder": functools.partial(ladder_ansatz, complex_gates=True),
    "complex brick": functools.partial(brick_ansatz, complex_gates=True),
    **{name: functools.partial(layered, *layer) for name, layer in LAYERS.items()},
}


def random_states(n, count):
    states = np.random.default_rng(0).normal(size=(count, 2**n))
    states /= np.sqrt(np.einsum("ij,ij->i", states, states))[:, None]
    return states


def gradient_call(ansatz, states):
    n = ansatz.n_qubits
    program = Program(ansatz.circuit, cirq.LineQubit.range(n), ansatz.names)
    angles = np.random.default_rng(1).uniform(0, 2 * np.pi, len(ansatz.names))
    return functools.partial(MeanPurity(program, states, n // 2).value_and_gradient, angles)


def cost_per_gate(n, depth, count, names=tuple(ANSATZES)) -> pd.DataFrame:
    """For each ansatz the best of many calls, taken in turns, and its cost beside the ladder's.

    No gate is left out for lying outside the light cone.
    """
    states = random_states(n, count)
    ansatzes = {name: ANSATZES[name](n, depth) for name in ("ladder", *names)}
    calls = {name: gradient_call(ansatz, states) for name, ansatz in ansatzes.items()}
    rounds = [
        {k: timeit.timeit(call, timer=time.process_time, number=1) for k, call in calls.items()}
        for _ in range(20)
    ]
    seconds = pd.DataFrame(rounds).min()
    gates = pd.Series({k: len(list(a.circuit.all_operations())) for k, a in ansatzes.items()})
    cost = seconds / gates
    return pd.DataFrame({"cpu_seconds": seconds, "ratio": cost / cost["ladder"]})


def memory(n, depth, count) -> dict:
    """One gradient of the ladder. Call it in a new process."""
    for small in (4, 14):  # Loads the kernels of both paths.
        gradient_call(ladder_ansatz(small, 1), random_states(small, 1))()
    states = random_states(n, count)
    before = psutil.Process().memory_info().rss
    call = gradient_call(ladder_ansatz(n, depth), states)
    wall, cpu = time.perf_counter(), time.process_time()
    call()
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if psutil.MACOS else 1024)
    sizes = {"data_mb": states.nbytes, "working_mb": peak - before, "peak_mb": peak}
    row = {"qubits": n, "states": count, "seconds": wall, "cores": cpu / wall}
    return row | {name: round(size / 1e6) for name, size in sizes.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--largest", type=int, default=26, help="qubits of the largest state")
    largest = parser.parse_args().largest
    # Before anything else, since a new process starts with its parent's peak.
    sizes = [(8, 5, 131_068), (12, 6, 256), (16, 6, 32), (20, 4, 2), (largest, 4, 1)]
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        rows = [pool.submit(memory, *size).result() for size in sizes]
    costs = pd.DataFrame({f"{size[0]} qubits": cost_per_gate(*size)["ratio"] for size in SIZES})
    print(costs.to_string(float_format="{:.1f}".format), end="\n\n")
    print(pd.DataFrame(rows).to_string(index=False, float_format="{:.3g}".format))


if __name__ == "__main__":
    main()
