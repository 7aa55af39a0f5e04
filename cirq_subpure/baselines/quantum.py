"""Other ways to compress the same states.

The autoencoders match our output size only: our decoder consumes several copies, and theirs one.
"""

import functools

import numpy as np

from cirq_subpure.arrays import Amplitudes, Reals
from cirq_subpure.backends import compact
from cirq_subpure.backends.exact import as_backend, compile_ansatz, eigenbasis, matrix_gates
from cirq_subpure.backends.protocol import Backend
from cirq_subpure.circuits.cut import Cut
from cirq_subpure.models.encoder import SubsystemEncoder
from cirq_subpure.options.settings import Settings
from cirq_subpure.simulation.statevector import halves
from cirq_subpure.training.angles import best_angles
from cirq_subpure.training.matrices import MatrixCircuit
from cirq_subpure.training.objectives import VectorObjective
from cirq_subpure.training.schedules import schedule_for
from cirq_subpure.training.trace import Trace

# The angles and the halves' unitaries are then trained together, where those are small enough.
_JOINT_ROUNDS, _MOST_JOINT_QUBITS = 4, 7


def no_encoder_fidelity(train: Amplitudes, test: Amplitudes, cut: Cut) -> Reals:
    """The round trip through alignment and Stage 2 alone, which shows what Stage 1 adds."""
    alignment = matrix_gates([eigenbasis(train, half) for half in cut.halves], cut.halves, "Align")
    return compact.fold(halves.evolve(alignment, test), cut).fidelity


def autoencoder_ceiling(train: Amplitudes, test: Amplitudes, n_kept: int) -> Reals:
    """The weight in the training data's top 2**n_kept principal directions.

    No trash-qubit autoencoder that keeps `n_kept` qubits does better on the training data.
    """
    directions = _principal_factors(train)[: 2**n_kept]
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    weight: Reals = halves.squared(test @ halves.dagger(directions)).sum(axis=1)
    return weight


def autoencoder_fidelity(
    train: Amplitudes,
    test: Amplitudes,
    encoder: SubsystemEncoder,
    *,
    seed: int = 0,
    backend: Backend | None = None,
) -> Reals:
    """The trash-qubit autoencoder of Romero, Olson and Aspuru-Guzik, with a fitted encoder's means.

    It gets the encoder's ansatz, the same search, and as the encoder does a free unitary on each
    half, and is trained to leave all but `encoder.n_qubits_out_` qubits in |0⟩. The figure is the
    probability of that: its fidelity if it too may postselect, and an upper bound otherwise.
    """
    if encoder.ansatz == "dense":
        return autoencoder_ceiling(train, test, encoder.n_qubits_out_)
    backend, cut, ansatz = as_backend(backend), encoder.fitted_.cut, encoder.ansatz_
    # The loss is linear in the mean density matrix, so its factors can stand for the samples.
    factors, n_kept = _principal_factors(train), min(encoder.n_qubits_out_, cut.n_qubits)
    in_a = range(max(0, n_kept - cut.n_b), min(cut.n_a, n_kept) + 1)
    losses = [functools.partial(_lost, cut, kept, n_kept - kept) for kept in in_a]
    schedule = schedule_for(backend, Settings(restarts=12, batch_size=len(factors)))
    trace, rng = Trace("autoencoder", backend), np.random.default_rng(seed)
    starts = [encoder.angles_]
    # With all the trash in A, and with it shared between the halves.
    for loss in dict.fromkeys([losses[0], losses[len(losses) // 2]]):
        starts.append(
            best_angles(VectorObjective(ansatz, factors, loss, backend), schedule, rng, trace)
        )

    program, candidates = compile_ansatz(ansatz, cut.n_qubits), []
    # The ansatz has no angles that make it do nothing, so doing without it is tried as well.
    for first, angles in [*((program, angles) for angles in starts), (None, np.zeros(0))]:
        encoded = factors if first is None else first.apply(factors, angles)
        bases = [eigenbasis(encoded, half) for half in cut.halves]
        circuit = MatrixCircuit(first, angles, cut.halves, bases)
        aligned = circuit.apply(factors)
        candidates += [(loss(aligned)[0], circuit, loss) for loss in losses]
    _, circuit, loss = min(candidates, key=lambda candidate: candidate[0])
    trace.restart, trace.final = trace.next_restart, True
    for _ in range(_JOINT_ROUNDS if cut.width <= _MOST_JOINT_QUBITS else 0):
        circuit, _ = circuit.improved(factors, loss, trace)
    kept: Reals = 1 - halves.squared(loss(circuit.apply(test))[1] / 2).sum(axis=1)
    return kept


def _principal_factors(vectors: Amplitudes) -> Amplitudes:
    """Orthogonal rows, largest first, with the samples' mean density matrix."""
    if len(vectors) < vectors.shape[1]:
        weights, mixing = np.linalg.eigh(vectors @ halves.dagger(vectors))
        rows = halves.dagger(mixing) @ vectors
    else:
        weights, directions = np.linalg.eigh(vectors.T @ vectors.conj())
        rows = (directions * np.sqrt(np.maximum(weights, 0))).T
    factors: Amplitudes = rows[weights > 1e-12 * weights[-1]][::-1] / np.sqrt(len(vectors))
    return factors


def _lost(
    cut: Cut, kept_of_a: int, kept_of_b: int, encoded: Amplitudes
) -> tuple[float, Amplitudes]:
    """The weight where a half's leading qubits are not all 0, and its derivative."""
    trash = encoded.reshape(len(encoded), 2**cut.n_a, -1).copy()
    trash[:, : 2**kept_of_a, : 2**kept_of_b] = 0
    return float(np.vdot(trash, trash).real), 2 * trash.reshape(encoded.shape)
