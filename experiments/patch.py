"""One Trotter step on a patch of willow_pink: its encoder and a control take turns under noise."""

import sys
from pathlib import Path

import cirq
import pandas as pd
import sympy

import cirq_subpure as sp


def main(path="results/patch.db", rows=4, columns=3, n_turns=3):
    qubits, tilt = cirq.GridQubit.rect(rows, columns, top=4, left=3), sympy.Symbol("tilt")
    bonds = [(a, b) for a in qubits for b in qubits if a < b and a.is_adjacent(b)]
    step = cirq.ry(tilt).on_each(qubits), (cirq.ZZ**0.25).on_each(bonds), cirq.rx(1).on_each(qubits)
    states = sp.PreparedStates(cirq.Circuit(step), cirq.Linspace("tilt", 1.4, 1.7, 16))
    encoder = sp.SubsystemEncoder(random_state=0).fit(states)
    control = sp.SubsystemEncoder(cirq.Circuit(), random_state=0).fit(states)  # Only aligns.

    def take_turns(backend):
        # A swap test's 24 noisy qubits are too many to simulate. The fold's acceptance takes 13.
        turns = [("encoder", encoder), ("control", control)] * n_turns
        asked = {"backend": backend, "figures": ["acceptance"]}
        return pd.concat(each.evaluate(states[8], **asked).assign(model=n) for n, each in turns)

    willow = sp.google.virtual("willow_pink", seed=0, twirl=False)  # Each frame is a simulation.
    print(sp.plan(take_turns, backend=willow))
    with sp.experiment("patch", path, backend=willow) as run:
        run.record(exact_purity=encoder.score(states))
        results = take_turns(run.backend)
    ends = sp.Store(path).jobs(run.run_id).query("purpose == 'fold'")["finished"]
    table = results.set_index(ends).pivot(columns="model")
    ax = table["acceptance"].plot(yerr=table["acceptance_stderr"], marker="o")
    ax.set(xlabel="time (UTC)", ylabel="acceptance", ylim=(0, 1))
    ax.figure.savefig(Path(path).with_suffix(".png"))
    return ax


if __name__ == "__main__":
    main(*sys.argv[1:2])
