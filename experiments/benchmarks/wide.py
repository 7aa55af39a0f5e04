"""Wide registers: the gradient beside quimb with JAX, a whole run, and its growth with width.

    python experiments/benchmarks/wide.py gradient      # needs the `peers` extra
    python experiments/benchmarks/wide.py run
    python experiments/benchmarks/wide.py widths

Times are CPU seconds. Each gradient is called once before it is timed, so compiling is not counted.
"""

import argparse
import dataclasses
import functools
import resource
import tempfile
import time
from pathlib import Path

import cirq
import numpy as np
import pandas as pd
import quimb.tensor as qtn

import cirq_subpure as sp
from cirq_subpure.backends.states import States
from cirq_subpure.circuits.light_cone import LightCone
from cirq_subpure.runs.data import load_split
from cirq_subpure.simulation.mps.chain import Chain

FIGURES = ["input_purity", "purity", "acceptance", "fidelity", "constant_fidelity", "truncation"]
FIGURES += ["test_accuracy", "test_accuracy_at_repetitions", "no_circuit_accuracy"]


def seconds(action, least=2.0):
    """The time of one call, after a first that is not timed."""
    action()
    start, calls = time.process_time(), 0
    while time.process_time() - start < least:
        action()
        calls += 1
    return (time.process_time() - start) / calls


def quimb_gradient(state, ansatz, *, on_window):
    """The purity and its gradient as one compiled JAX function of the angles and the state.

    Args:
        state: A sample.
        ansatz: Of Ry and CZ.
        on_window: Cut the network down to the light cone first, as this package does.
    """
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)
    n_a, operations = state.L // 2, list(ansatz.circuit.all_operations())
    in_a = {state.site_ind(site) for site in range(n_a)}
    network = state.copy()
    if on_window:
        cone = LightCone.of(operations, [range(n_a), range(n_a, state.L)])
        operations, first = cone.kept, min(cone.qubits)
        network.canonicalize_(first)
        in_a.add(network.bond(first - 1, first))
        network = network.select_any([state.site_tag(site) for site in cone.qubits])
    arrays, skeleton = qtn.pack(qtn.TensorNetwork(network))

    def matrix(operation, angles):
        if not cirq.is_parameterized(operation):
            return jnp.asarray(cirq.unitary(operation).real)
        (name,) = cirq.parameter_names(operation)
        half = angles[ansatz.names.index(name)] / 2
        return jnp.array([[jnp.cos(half), -jnp.sin(half)], [jnp.sin(half), jnp.cos(half)]])

    def purity(angles, arrays):
        ket = qtn.unpack(arrays, skeleton)
        for operation in operations:
            indices = [state.site_ind(qubit.x) for qubit in operation.qubits]
            ket.gate_inds_(matrix(operation, angles), indices, contract=len(indices) == 1)
        # Tr (M M†)², as a ring of four copies that share A and B in turn.
        ring = qtn.TensorNetwork()
        for a, b in ("00", "10", "11", "01"):
            names = {index: f"{index}_{a if index in in_a else b}" for index in ket.outer_inds()}
            ring |= ket.reindex(names).mangle_inner_()
        return ring.contract(all, optimize="auto-hq", backend="jax")

    compiled = jax.jit(jax.value_and_grad(purity))
    arrays = jax.tree.map(jnp.asarray, arrays)
    return lambda angles: jax.block_until_ready(compiled(angles, arrays))


def gradients(n_spins, seed):
    """A row for each circuit and each way to use quimb."""
    states, _ = sp.datasets.xxz_ground_states(n_spins, 8, random_state=seed)
    ansatzes = {
        "cone, depth 3": sp.cone_ansatz(n_spins, 3),
        "brick, depth 2": sp.brick_ansatz(n_spins, 2),
    }
    for name, ansatz in ansatzes.items():
        angles = np.random.default_rng(0).uniform(0, 2 * np.pi, len(ansatz.names))
        expected = np.hstack(sp.PurityObjective(ansatz, states[:1]).value_and_gradient(angles))
        objective = sp.PurityObjective(ansatz, states)
        ours = seconds(functools.partial(objective.value_and_gradient, angles)) / len(states)
        for on_window in (True, False):
            start = time.process_time()
            peer = quimb_gradient(states[0], ansatz, on_window=on_window)
            np.testing.assert_allclose(np.hstack(peer(angles)), expected, atol=1e-9)
            compiling = time.process_time() - start
            theirs = seconds(functools.partial(peer, angles))
            yield {
                "circuit": name,
                "quimb is given": "the window" if on_window else "the chain",
                "ours, ms a sample": round(1000 * ours, 3),
                "quimb, ms": round(1000 * theirs, 3),
                "ratio": round(theirs / ours, 1),
                "quimb compiling, s": round(compiling),
            }


def timed_run(settings, split):
    """What `subpure run` does once it has its data, without the plots."""
    start = time.process_time()
    with tempfile.TemporaryDirectory() as folder:
        row = sp.run(settings, Path(folder) / "runs.db", split=split)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return {"run, s": time.process_time() - start, "peak, GB": peak} | {x: row[x] for x in FIGURES}


def whole_run(n_spins, seed):
    settings = sp.Settings(data=f"xxz:{n_spins}", ansatz="cone", seed=seed)
    start = time.process_time()
    split = load_split(settings)
    yield {"making, s": time.process_time() - start, **timed_run(settings, split)}


def widths(n_spins, seed):
    """A run on a few chains, and on 11 of each end to end, which DMRG would take far longer over.

    An odd number of copies keeps the cut on a strong bond. The search is short, since its cost does
    not grow with the width and would hide the costs that do.
    """
    settings = sp.Settings(data=f"xxz:{n_spins}", n_samples=5, restarts=1, max_steps=30, seed=seed)
    split = load_split(settings)
    chains = States.of(split.dataset.X).chains
    # The first run loads the kernels, so it is done again.
    for copies in (1, 1, 11):
        wide = States.of([Chain.of(chain.sites() * copies).state for chain in chains])
        own = dataclasses.replace(split, train=wide[split.train.rows], test=wide[split.test.rows])
        yield {"qubits": wide.n_qubits, **timed_run(settings, own)}


def main():
    cases = {"gradient": gradients, "run": whole_run, "widths": widths}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=cases)
    parser.add_argument("--spins", type=int, default=102)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    for row in cases[arguments.what](arguments.spins, arguments.seed):
        print(pd.Series(row).to_string(float_format="{:.4g}".format), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
