"""Registers that are too wide for a state vector."""

import dataclasses

import cirq
import numpy as np
from cases import Figures, beside, case, median_seconds, seconds
from inputs import SEED, new_stores, quench, shots

import cirq_subpure as sp
from cirq_subpure.backends.states import States
from cirq_subpure.runs.inputs import load_split
from cirq_subpure.simulation.mps.state import MPS

TOPIC = "Wide registers"
ANSATZES = {"cone": sp.cone_ansatz, "brick": sp.brick_ansatz}


@case("Gradient a sample: xxz:{}, {}, depth {}", (102, "cone", 3), (102, "brick", 2), slow=True)
def gradient_beside_quimb(n_spins, name, depth):
    # Here, since only these cases need the `peers` extra.
    import wide_peers

    states, _ = sp.datasets.xxz_ground_states(n_spins, 8, random_state=SEED)
    ansatz = ANSATZES[name](n_spins, depth)
    angles = np.random.default_rng(SEED).uniform(0, 2 * np.pi, len(ansatz.names))
    expected = np.hstack(sp.PurityObjective(ansatz, states[:1]).value_and_gradient(angles))
    objective = sp.PurityObjective(ansatz, states)
    ours = median_seconds(lambda: objective.value_and_gradient(angles)) / len(states)

    def ratio(on_window):
        peer = wide_peers.quimb_gradient(states[0], ansatz, on_window=on_window)
        np.testing.assert_allclose(np.hstack(peer(angles)), expected, atol=1e-9)
        return median_seconds(lambda: peer(angles)) / ours

    ratios = {"quimb": ratio(on_window=False), "on our window": ratio(on_window=True)}
    return Figures(ours, beside(ratios), peak_bytes=0)


@case("Short run on {0}×{1} qubits", (11, 102), slow=True)
def joined_chains(copies, n_spins):
    """A run on copies of a few chains end to end, which DMRG would take far longer over.

    An odd number of copies keeps the cut on a strong bond. The search is short, since its cost does
    not grow with the width and would hide the costs that do.
    """
    settings = sp.Settings(data=f"xxz:{n_spins}", n_samples=5, restarts=1, max_steps=30, seed=SEED)
    split, stores = load_split(settings), new_stores()
    mps_list = States.of(split.dataset.X).mps_list
    wide = States.of([MPS.of(mps.sites * copies).state for mps in mps_list])
    joined = dataclasses.replace(split, train=wide[split.train.rows], test=wide[split.test.rows])
    narrow = median_seconds(lambda: sp.run(settings, next(stores), split=split))
    rows = [sp.run(settings, next(stores), split=split)]
    whole = seconds(lambda: rows.append(sp.run(settings, next(stores), split=joined)))
    changes = ", ".join(
        f"{name} {rows[0][name]:.3f}→{rows[1][name]:.3f}"
        for name in ("fidelity", "acceptance", "constant_fidelity")
    )
    return Figures(whole, f"{whole / narrow:.1f}× one chain's time; {changes}")


def quenched_line(n_qubits, n_times):
    """States, and a shallow encoder for them that is not yet fitted."""
    encoder = sp.SubsystemEncoder("cone", depth=1, restarts=1, random_state=SEED)
    return quench(cirq.LineQubit.range(n_qubits), n_times), encoder


@case("Fit and evaluate {1} {0}-qubit circuits", (100, 4))
def fit_prepared_states(n_qubits, n_times):
    states, encoder = quenched_line(n_qubits, n_times)
    return lambda: encoder.fit(states).evaluate(states)


@case("Evaluate {} qubits from shots", (40,))
def evaluate_from_shots(n_qubits):
    states, encoder = quenched_line(n_qubits, 1)
    encoder.fit(states)
    return lambda: encoder.evaluate(states, backend=shots())


@case("Purity of {} qubits on willow_pink", (100,))
def purity_under_noise(n_qubits):
    states, encoder = quenched_line(n_qubits, 1)
    encoder.fit(states)
    return lambda: encoder.score(states, backend=sp.google.virtual("willow_pink", seed=SEED))


@case("Plan an evaluation of {} qubits on willow_pink", (100,))
def plan_under_noise(n_qubits):
    states, encoder = quenched_line(n_qubits, 1)
    encoder.fit(states)
    return lambda: sp.plan(
        lambda backend: encoder.evaluate(states, backend=backend),
        backend=sp.google.virtual("willow_pink", seed=SEED),
    )
