"""Alignment from shots."""

from collections.abc import Sequence

import cirq
import numpy as np

from cirq_subpure.backends.sampled.runner import Runner
from cirq_subpure.backends.states import States
from cirq_subpure.circuits.cut import subdivide
from cirq_subpure.circuits.loader import Preparation
from cirq_subpure.circuits.measuring import basis_change, basis_table, measured, shifted
from cirq_subpure.circuits.synthesis import is_real_circuit
from cirq_subpure.estimates import tomography
from cirq_subpure.loading.alignment import shallow_alignment
from cirq_subpure.recording.details import JobDetail

# Tomography takes 3**qubits settings, so a larger block is aligned in pieces of this size.
_ALIGNED_QUBITS = 4
# The samples in each basis. A processor charges for points, and a simulator for shots.
_SAMPLES_ON_A_PROCESSOR, _SAMPLES_ON_A_SIMULATOR = 6, 32
_REPETITIONS = 100


def measure_alignment(
    runner: Runner,
    states: States,
    encoder: cirq.Circuit,
    blocks: Sequence[range],
    rng: np.random.Generator,
) -> cirq.Circuit:
    """`Backend.alignment` by tomography of the samples' mean state. Each basis draws its own."""
    pieces = subdivide(blocks, _ALIGNED_QUBITS)
    words = tomography.pauli_settings(max(map(len, pieces)))
    bases = basis_table("".join(word[: len(piece)] for piece in pieces) for word in words)
    qubits = cirq.LineQubit.range(states.n_qubits)

    def circuit_after(preparation: Preparation) -> cirq.FrozenCircuit:
        return measured([preparation.circuit, encoder, basis_change(qubits)], qubits)

    prices = runner.prices(circuit_after(states[0].preparation(runner.loader_infidelity)))
    wanted = _SAMPLES_ON_A_PROCESSOR if prices.point else _SAMPLES_ON_A_SIMULATOR
    repetitions = min(_REPETITIONS, runner.repetitions)
    n_each, repetitions = prices.affordable(
        runner.left, min(wanted, len(states)), len(words), repetitions, 1
    )
    chosen = states[np.concatenate([rng.permutation(len(states))[:n_each] for _ in words])]
    preparation = chosen.preparation(runner.loader_infidelity)
    counts = runner.measure(
        circuit_after(preparation),
        preparation.table.beside(bases[np.repeat(np.arange(len(words)), n_each)]),
        purpose="alignment",
        repetitions=repetitions,
        detail=JobDetail(sample=chosen.rows.tolist()),
    )
    is_real = states.is_real and is_real_circuit(encoder)
    circuit = cirq.Circuit()
    for piece in pieces:
        shots = counts.histogram(piece.start, piece.stop)
        rho = tomography.density_matrix(shots.reshape(3 ** len(piece), -1, shots.shape[1]).sum(1))
        circuit.append(shifted(shallow_alignment(rho.real if is_real else rho), piece.start))
    return circuit
