"""Swap-test circuits per second: SweepSimulator beside cirq.Simulator, qsim and Lightning.

    python experiments/benchmarks/sampler_peers.py [--qubits 6 --depth 3] [--seconds 2]

Two random real states, each at 32 sets of ladder weights, with 1000 shots a circuit. The pairs of
the first half of the qubits are measured, and every tool returns bitstrings. With "gates" the
copies are prepared by Ry and CNOT, as on hardware; with "state" the tool is handed the state in
the cheapest way it has. `z` is the root-mean-square error of the estimated purities, in standard
errors, so about 1 for a tool that is right. The peers need the `lightning` extra.
"""

import argparse
import dataclasses
import itertools
import os
import time
from collections.abc import Callable

import cirq
import numpy as np
import pandas as pd
import scipy.linalg
import sympy

from cirq_subpure.simulation.sampler.simulator import SweepSimulator

REPETITIONS, N_STATES, N_POINTS = 1000, 2, 32
# Runs the whole workload, and returns (repetitions, bits) for each state and then each point.
Job = Callable[[], list[np.ndarray]]


def ladder(weights, ry, cnot, offset=0):
    gates = []
    for layer in weights:
        gates += [ry(angle, offset + q) for q, angle in enumerate(layer)]
        gates += [cnot(offset + q, offset + q + 1) for q in range(len(layer) - 1)]
    return gates


def loader(state, ry, cnot, offset=0):
    """Möttönen's preparation of a real vector: 2**n - 1 Ry and 2**n - 2 CNOT."""
    n, gates = len(state).bit_length() - 1, []
    for k in range(n):
        halves = state.reshape(2**k, 2, -1)
        sizes = halves[..., 0] if k == n - 1 else np.linalg.norm(halves, axis=2)
        angles = scipy.linalg.hadamard(2**k) @ (2 * np.arctan2(sizes[:, 1], sizes[:, 0])) / 2**k
        gray = [i ^ (i >> 1) for i in range(2**k)]
        for code, following in itertools.pairwise([*gray, 0]):
            gates.append(ry(float(angles[code]), offset + k))
            if k:
                gates.append(cnot(offset + k - (code ^ following).bit_length(), offset + k))
    return gates


CIRQ_GATES = (
    lambda angle, q: cirq.ry(angle).on(cirq.q(q)),
    lambda control, target: cirq.CNOT(cirq.q(control), cirq.q(target)),
)


@dataclasses.dataclass
class Workload:
    n: int
    depth: int

    def __post_init__(self):
        rng = np.random.default_rng(0)
        self.states = rng.normal(size=(N_STATES, 2**self.n))
        self.states /= np.linalg.norm(self.states, axis=1, keepdims=True)
        centre = rng.uniform(0, 2 * np.pi, (self.depth, self.n))
        self.points = centre + np.random.default_rng(1).normal(size=(N_POINTS, *centre.shape))
        self.names = [f"t{i}" for i in range(centre.size)]
        self.measured = [q for a in range(self.n // 2) for q in (a, self.n + a)]

    def sweep(self):
        return [dict(zip(self.names, point.ravel().tolist(), strict=True)) for point in self.points]

    def body(self):
        symbols = np.array(sympy.symbols(self.names)).reshape(self.depth, self.n)
        circuit = cirq.Circuit(ladder(symbols, *CIRQ_GATES, offset) for offset in (0, self.n))
        half = cirq.LineQubit.range(self.n // 2)
        return circuit + cirq.Circuit([cirq.CNOT(a, a + self.n), cirq.H(a)] for a in half)

    def exact_purities(self):
        purities = []
        for state, weights in itertools.product(self.states, self.points):
            encoded = cirq.Circuit(ladder(weights, *CIRQ_GATES)).final_state_vector(
                initial_state=state.astype(complex)
            )
            purities.append(sum(scipy.linalg.svdvals(encoded.reshape(2 ** (self.n // 2), -1)) ** 4))
        return np.array(purities)


def with_gates(state, offset):
    return loader(state, *CIRQ_GATES, offset)


def with_reflection(state, offset):
    """One dense gate, since StatePreparationChannel would make Cirq simulate every shot."""
    normal = state - np.eye(1, len(state))[0]
    matrix = np.eye(len(state)) - 2 * np.outer(normal, normal) / (normal @ normal)
    qubits = cirq.LineQubit.range(offset, offset + len(state).bit_length() - 1)
    return cirq.MatrixGate(matrix, unitary_check=False).on(*qubits)


def through_run_sweep(work, sampler, prepare=with_gates) -> Job:
    ending = work.body() + cirq.Circuit(cirq.measure(map(cirq.q, work.measured), key="m"))
    circuits = [cirq.Circuit(prepare(x, 0), prepare(x, work.n)) + ending for x in work.states]
    return lambda: [
        result.measurements["m"]
        for circuit in circuits
        for result in sampler.run_sweep(circuit, work.sweep(), REPETITIONS)
    ]


def qsim(work):
    import qsimcirq

    threads = int(os.environ.get("OMP_NUM_THREADS", os.cpu_count())) if work.n > 6 else 1
    options = qsimcirq.QSimOptions(max_fused_gate_size=3, cpu_threads=threads)
    return qsimcirq.QSimSimulator(options, seed=1)


def qsim_with_state(work) -> Job:
    """run_sweep takes no initial state, and qsim no gate above 6 qubits: simulate, then sample."""
    simulator, body, rng = qsim(work), work.body(), np.random.RandomState(1)
    qubits = cirq.LineQubit.range(2 * work.n)
    starts = [np.kron(state, state).astype(np.complex64) for state in work.states]
    return lambda: [
        cirq.sample_state_vector(
            result.final_state_vector, work.measured, repetitions=REPETITIONS, seed=rng
        )
        for start in starts
        for result in simulator.simulate_sweep(body, work.sweep(), qubits, start)
    ]


def lightning(work, *, given_state) -> Job:
    """Tapes go straight to the device, which skips the overhead of a QNode."""
    import pennylane as qml

    n, gates = work.n, (qml.RY, lambda control, target: qml.CNOT([control, target]))
    device = qml.device("lightning.qubit", wires=2 * n, seed=1)
    starts = [
        [qml.StatePrep(np.kron(state, state), wires=range(2 * n))]
        if given_state
        else loader(state, *gates) + loader(state, *gates, n)
        for state in work.states
    ]
    bell = [gate for a in range(n // 2) for gate in (qml.CNOT([a, a + n]), qml.Hadamard(a))]

    def run():
        bodies = [ladder(point, *gates) + ladder(point, *gates, n) + bell for point in work.points]
        read = [qml.sample(wires=work.measured)]
        tapes = [
            qml.tape.QuantumScript(start + body, read, shots=REPETITIONS)
            for start, body in itertools.product(starts, bodies)
        ]
        return list(device.execute(tapes))

    return run


TOOLS: dict[tuple[str, str], Callable[[Workload], Job]] = {
    ("SweepSimulator", "gates"): lambda work: through_run_sweep(work, SweepSimulator(seed=1)),
    ("cirq.Simulator", "gates"): lambda work: through_run_sweep(work, cirq.Simulator(seed=1)),
    ("cirq.Simulator", "state"): lambda work: through_run_sweep(
        work, cirq.Simulator(seed=1), with_reflection
    ),
    ("qsim", "gates"): lambda work: through_run_sweep(work, qsim(work)),
    ("qsim", "state"): qsim_with_state,
    ("Lightning", "gates"): lambda work: lightning(work, given_state=False),
    ("Lightning", "state"): lambda work: lightning(work, given_state=True),
}


def estimated_purities(job):
    purities = []
    for bits in job():
        bits = np.asarray(bits, np.int8)
        purities.append(1 - 2 * ((bits[:, ::2] & bits[:, 1::2]).sum(axis=1) % 2).mean())
    return np.array(purities)


def measure(job, exact, seconds):
    """The first call, then the median of the calls that fit in `seconds`, estimates included."""
    times = []
    while len(times) < 2 or sum(times[1:]) < seconds:
        start = time.perf_counter()
        estimates = estimated_purities(job)
        times.append(time.perf_counter() - start)
    errors = (estimates - exact) / np.sqrt((1 - exact**2) / REPETITIONS)
    return {
        "circuits_per_second": len(exact) / np.median(times[1:]),
        "in_best_call": len(exact) / min(times[1:]),
        "first_call_seconds": times[0],
        "z": np.sqrt(np.mean(errors**2)),
    }


def compare(n, depth, seconds):
    """A row for each tool."""
    work = Workload(n, depth)
    exact = work.exact_purities()
    table = pd.DataFrame(
        {"tool": tool, "preparation": preparation, **measure(build(work), exact, seconds)}
        for (tool, preparation), build in TOOLS.items()
    )
    return table.assign(our_speedup=table.circuits_per_second[0] / table.circuits_per_second)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--qubits", type=int, default=6, help="in each copy")
    parser.add_argument("--depth", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=2, help="of timing for each tool")
    options = parser.parse_args()
    print(compare(options.qubits, options.depth, options.seconds).round(2).to_string(index=False))


if __name__ == "__main__":
    main()
