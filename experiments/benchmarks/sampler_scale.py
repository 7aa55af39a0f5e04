"""SweepSimulator on large swap tests, and on noisy ones beside Cirq and Google's virtual engine.

    python experiments/benchmarks/sampler_scale.py large [--qubits 12]
    python experiments/benchmarks/sampler_scale.py noisy [--qubits 4] [--peers density qsim]

"large" loads two copies of a random real state with gates and measures every pair. "noisy" runs on
two rows of willow_pink, with the halves of a product state loaded separately. Both use a ladder
of depth 3 and 1000 shots. Every symbol takes a new value at every point, so no work is shared
between points. Run each size in a process of its own, since the peak memory is the process's.
"""

import argparse
import resource
import time

import cirq
import cirq_google
import numpy as np
import pandas as pd
import scipy.stats
import sympy

from cirq_subpure.circuits.measuring import KEY, measured, swap_test
from cirq_subpure.circuits.table import Table
from cirq_subpure.loading.loaders import amplitude_loader
from cirq_subpure.simulation.sampler.simulator import SweepSimulator

REPETITIONS, DEPTH, PROCESSOR = 1000, 3, "willow_pink"


def swept_swap_test(states):
    """The circuit, and a table with a point for each state, at random weights."""
    loader = amplitude_loader(states)
    line = cirq.LineQubit.range(loader.n_qubits)
    names = tuple(f"w_{i}" for i in range(DEPTH * len(line)))
    ladder = [
        [
            [cirq.ry(w).on(q) for w, q in zip(layer, line, strict=True)],
            *map(cirq.CNOT, line, line[1:]),
        ]
        for layer in np.reshape(sympy.symbols(names), (DEPTH, -1))
    ]
    weights = np.random.default_rng(1).uniform(0, 2 * np.pi, (len(states), len(names)))
    copy = [loader.circuit, ladder]
    return swap_test(copy, copy, len(line)), loader.table.beside(Table(names, weights))


def unit_rows(rng, count, n_qubits):
    rows = rng.normal(size=(count, 2**n_qubits))
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def on_willow(circuit, n):
    """The circuit in PhasedXZ and CZ, the gates that the noise model has data for."""

    def y_power(exponent, z_exponent=0):
        return cirq.PhasedXZGate(
            x_exponent=exponent, z_exponent=z_exponent, axis_phase_exponent=0.5
        )

    places = {cirq.q(i): cirq.GridQubit(6 + i // n, 3 + i % n) for i in range(2 * n)}
    *gates, measurement = circuit.unfreeze().transform_qubits(places).all_operations()
    native = []
    for operation in gates:
        target = operation.qubits[-1]
        if operation.gate == cirq.CNOT:
            native += [y_power(-0.5)(target), cirq.CZ(*operation.qubits), y_power(0.5)(target)]
        elif operation.gate == cirq.H:
            native.append(y_power(-0.5, 1)(target))
        elif isinstance(operation.gate, cirq.Ry):
            native.append(y_power(operation.gate.exponent)(target))
        else:
            native.append(operation)
    return measured(native, measurement.qubits)


def timed(function, *args):
    start = time.perf_counter()
    result = function(*args)
    return result, time.perf_counter() - start


def our_figures(sampler, circuit, table):
    sweep = table.to_sweep()
    seconds = [timed(sampler.run_sweep, circuit, sweep, REPETITIONS)[1] for _ in range(4)]
    return {
        "two_qubit_gates": sum(len(op.qubits) == 2 for op in circuit.all_operations()),
        "points": len(table),
        "first_call_seconds": seconds[0],
        "seconds_per_point": np.median(seconds[1:]) / len(table),
        "peak_megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    }


def large(n):
    circuit, table = swept_swap_test(unit_rows(np.random.default_rng(0), 4, n))
    return our_figures(SweepSimulator(seed=0), circuit, table)


def against_density_matrix(circuit, point, noise, ours):
    (measurement,) = circuit[-1]
    # Only the simulation is timed, not adding the noise or drawing shots.
    noisy = cirq.resolve_parameters(circuit, point).unfreeze().with_noise(noise)
    gates = cirq.drop_terminal_measurements(noisy)
    simulator = cirq.DensityMatrixSimulator(dtype=np.complex128)
    result, seconds = timed(simulator.simulate, gates, None, measurement.qubits)
    difference = abs(result.final_density_matrix.diagonal().real - ours).max()
    return {"density_seconds_per_point": seconds, "density_largest_difference": difference}


def p_value(outcomes, probabilities):
    """A chi-squared test, on 20 pools of outcomes ordered by probability."""
    order = np.argsort(probabilities)
    pools = np.minimum(20 * np.cumsum(probabilities[order]), 19).astype(int)
    counts = np.bincount(outcomes, minlength=len(probabilities))
    seen, expected = (np.bincount(pools, x[order]) for x in (counts, len(outcomes) * probabilities))
    return scipy.stats.chisquare(seen[expected > 0], expected[expected > 0]).pvalue


def against_virtual_engine(circuit, point, noise, ours):
    engine = cirq_google.engine.create_default_noisy_quantum_virtual_machine(PROCESSOR, seed=0)
    result, seconds = timed(engine.get_sampler(PROCESSOR).run, circuit, point, REPETITIONS)
    # The second test shows that the first could have failed.
    noiseless = SweepSimulator().probabilities(circuit, point)[0]
    return {
        "qsim_seconds_per_point": seconds,
        "qsim_p_value": p_value(result.data[KEY], ours),
        "qsim_p_value_without_our_noise": p_value(result.data[KEY], noiseless),
    }


PEERS = {"density": against_density_matrix, "qsim": against_virtual_engine}


def noisy(n, peers):
    rng, count = np.random.default_rng(0), 32 if n <= 6 else 2
    first, second = unit_rows(rng, count, n // 2), unit_rows(rng, count, n - n // 2)
    circuit, table = swept_swap_test((first[:, :, None] * second[:, None]).reshape(count, -1))
    circuit = on_willow(circuit, n)
    properties = cirq_google.engine.load_device_noise_properties(PROCESSOR)
    noise = cirq_google.NoiseModelFromGoogleNoiseProperties(properties)
    sampler = SweepSimulator(seed=0, noise=noise)
    figures = our_figures(sampler, circuit, table)
    point = next(iter(table.to_sweep()))
    for peer in peers:
        figures |= PEERS[peer](circuit, point, noise, sampler.probabilities(circuit, point)[0])
    return figures


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("workload", choices=["large", "noisy"])
    parser.add_argument("--qubits", type=int, help="in each copy")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=[])
    options = parser.parse_args()
    if options.workload == "large":
        figures = large(options.qubits or 12)
    else:
        figures = noisy(options.qubits or 4, options.peers)
    print(pd.Series(figures).to_string(float_format="{:.3g}".format))


if __name__ == "__main__":
    main()
