"""Alignment from shots."""

from collections.abc import Sequence

import cirq
import numpy as np

from cirq_subpure.backends.sampled.runner import Runner
from cirq_subpure.backends.states import States
from cirq_subpure.circuits.cut import subdivide
from cirq_subpure.circuits.loader import unloader
from cirq_subpure.circuits.measuring import basis_change, basis_table, measured, shifted
from cirq_subpure.circuits.synthesis import is_real_circuit
from cirq_subpure.estimates import tomography
from cirq_subpure.recording.details import JobDetail

# Tomography takes 3**qubits settings, so a larger block is aligned in pieces of this size.
_ALIGNED_QUBITS = 4
_ALIGNMENT_SAMPLES = 32
_ALIGNMENT_REPETITIONS = 100


def measure_alignment(
    runner: Runner,
    states: States,
    encoder: cirq.Circuit,
    blocks: Sequence[range],
    rng: np.random.Generator,
) -> cirq.Circuit:
    """Finds each block's commonest state by tomography, and returns gates that take it to |0⟩.

    They are an amplitude loader run backwards, which is far shallower on a processor than the
    whole change of basis that the exact backend makes.
    """
    pieces = subdivide(blocks, _ALIGNED_QUBITS)
    size = max(map(len, pieces))
    words = tomography.pauli_settings(size)
    qubits = cirq.LineQubit.range(states.n_qubits)
    rows = rng.permutation(len(states))[:_ALIGNMENT_SAMPLES]
    affordable = runner.remaining / (len(rows) * len(words))
    preparation = states[rows].preparation(runner.loader_infidelity)
    counts = runner.measure(
        measured([preparation.circuit, encoder, basis_change(qubits)], qubits),
        preparation.table,
        basis_table("".join(word[: len(piece)] for piece in pieces) for word in words),
        purpose="alignment",
        repetitions=int(max(1, min(_ALIGNMENT_REPETITIONS, runner.repetitions, affordable))),
        detail=JobDetail(sample=states.rows[rows].tolist()),
    )
    is_real = states.is_real and is_real_circuit(encoder)
    circuit = cirq.Circuit()
    for piece in pieces:
        shots = counts.histogram(piece.start, piece.stop)
        by_setting = shots.reshape(len(rows), 3 ** len(piece), -1, shots.shape[1]).sum(axis=(0, 2))
        rho = tomography.density_matrix(by_setting)
        commonest = np.linalg.eigh(rho.real if is_real else rho)[1][:, -1]
        circuit.append(shifted(unloader(commonest), piece.start))
    return circuit
