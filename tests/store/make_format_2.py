"""The script that wrote format_2.db. Once the format is released, that file stays as it is."""

import contextlib
from pathlib import Path

import cirq
import sympy

import cirq_subpure as sp

SETTINGS = {"data": "bas:4", "depth": 1, "restarts": 1, "max_steps": 3, "repetitions": 100}


def flip_all(store, angle, *, stops):
    qubits = cirq.LineQubit.range(70)
    circuit = cirq.Circuit(cirq.X.on_each(qubits[:-1]), cirq.X(qubits[-1]) ** sympy.Symbol("t"))
    circuit.append(cirq.measure(*qubits, key="all"))
    backend = sp.Sampled(sp.SweepSimulator(seed=0), name="fridge")
    with sp.experiment("wide", store=store, backend=backend, width=70) as run:
        run.backend.run_sweep(circuit, {"t": angle}, 5)
        if stops:
            raise KeyboardInterrupt
        run.record(answer=42)


if __name__ == "__main__":
    store = sp.Store(Path(__file__).with_name("format_2.db"))
    exact = sp.run(SETTINGS, store)["run_id"]
    sp.run({**SETTINGS, "backend": "shots"}, store)
    sp.apply(store, exact, "bas:4", backend=sp.Sampled(sp.SweepSimulator(seed=0), 100))
    store.tag(exact, "figure-3")
    with contextlib.suppress(KeyboardInterrupt):
        flip_all(store, 0, stops=True)
    flip_all(store, 1, stops=False)
