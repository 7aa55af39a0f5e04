"""Other ways to compress the same states.

The autoencoders match our output size only: our decoder consumes several copies, and theirs one.
"""

import dataclasses

import numpy as np
import scipy.sparse.linalg

from cirq_subpure import limits
from cirq_subpure.arrays import Amplitudes, Reals
from cirq_subpure.backends.exact import as_backend, compile_ansatz, eigenbasis
from cirq_subpure.backends.protocol import Backend
from cirq_subpure.circuits.cut import Cut
from cirq_subpure.circuits.light_cone import trimmed
from cirq_subpure.circuits.synthesis import most_two_qubit_gates, shannon_count
from cirq_subpure.models.encoder import SubsystemEncoder
from cirq_subpure.options.settings import Settings
from cirq_subpure.simulation.statevector import halves
from cirq_subpure.training.angles import best_angles
from cirq_subpure.training.depth import restarts_at
from cirq_subpure.training.matrices import MatrixCircuit
from cirq_subpure.training.objectives import VectorObjective
from cirq_subpure.training.schedules import schedule_for
from cirq_subpure.training.trace import Trace

# The angles and the halves' unitaries are then trained together, where those are small enough.
_JOINT_ROUNDS, _MOST_JOINT_QUBITS = 4, 7
_MOST_EXACT_DIRECTIONS = 256


def constant_fidelity(train: Amplitudes, test: Amplitudes) -> Reals:
    """The fidelity to the one state that suits the training data best, which takes no qubits."""
    if min(train.shape) <= _MOST_EXACT_DIRECTIONS:
        return autoencoder_ceiling(train, test, 0)
    _, _, best = scipy.sparse.linalg.svds(train, k=1, rng=0)
    return halves.squared(test @ best[0].conj())


def no_encoder_fidelity(train: Amplitudes, test: Amplitudes, cut: Cut) -> Reals:
    """The round trip through alignment and Stage 2 alone, which shows what Stage 1 adds."""
    encoder = SubsystemEncoder(depth=0, n_a=cut.n_a).fit(train)
    fidelity: Reals = encoder.evaluate(test)["fidelity"].to_numpy()
    return fidelity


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

    It gets the encoder's ansatz, the same search for each way to share the trash between the
    halves, and a free unitary on each half, which covers every choice of trash qubits within one.
    It is trained to leave all but `encoder.n_qubits_out_` qubits in |0⟩. The figure is the
    probability of that: its fidelity if it too may postselect, and an upper bound otherwise.

    Args:
        train: Unit vectors to train on.
        test: Those to give a figure for.
        encoder: A fitted encoder.
        seed: Seeds the search.
        backend: The exact backend, if the steps are to be recorded in its run.
    """
    limits.check_autoencoder(len(train), len(test), test.shape[1], is_real=np.isrealobj(train))
    if encoder.ansatz == "dense":
        return autoencoder_ceiling(train, test, encoder.n_qubits_out_)
    backend, cut = as_backend(backend), encoder.fitted_.cut
    train, test = map(encoder.fitted_.order.vectors, (train, test))
    # The loss is linear in the mean density matrix, so its factors can stand for the samples.
    factors, n_kept = _principal_factors(train), min(encoder.n_qubits_out_, cut.n_qubits)
    in_a = range(max(0, n_kept - cut.n_b), min(cut.n_a, n_kept) + 1)
    ansatz = trimmed(encoder.fitted_.ansatz, cut.halves)
    program = compile_ansatz(ansatz, cut.n_qubits)
    was_grown = encoder.depth_ is not None and encoder.depth in (None, "auto")
    restarts = restarts_at(encoder.depth_ or 0) if was_grown else None
    schedule = schedule_for(backend, Settings(restarts=restarts, batch_size=len(factors)))
    trace, rng = Trace("autoencoder", backend), np.random.default_rng(seed)
    candidates = []
    for trash in (_Trash(cut, kept, n_kept - kept) for kept in in_a):
        objective = VectorObjective(program, factors, trash.least_loss, backend)
        angles = best_angles(objective, schedule, rng, trace)
        # The ansatz has no angles that make it do nothing, so doing without it is tried as well.
        for first, own in ((program, angles), (None, np.zeros(0))):
            encoded = factors if first is None else first.apply(factors, own)
            circuit = MatrixCircuit(first, own, cut.halves, trash.best_bases(encoded))
            candidates.append((trash.loss(circuit.apply(factors))[0], circuit, trash))
    _, circuit, trash = min(candidates, key=lambda candidate: candidate[0])
    trace.restart, trace.final = trace.next_restart, True
    for _ in range(_JOINT_ROUNDS if cut.width <= _MOST_JOINT_QUBITS else 0):
        circuit, _ = circuit.improved(factors, trash.loss, trace)
    kept: Reals = 1 - halves.squared(trash.loss(circuit.apply(test))[1] / 2).sum(axis=1)
    return kept


def autoencoder_gates(encoder: SubsystemEncoder) -> int:
    """A bound on the two-qubit gates of the autoencoder that `autoencoder_fidelity` trains."""
    cut = encoder.fitted_.cut
    if encoder.ansatz == "dense":
        return shannon_count(cut.n_qubits)
    in_ansatz = most_two_qubit_gates(trimmed(encoder.fitted_.ansatz, cut.halves).circuit)
    return in_ansatz + shannon_count(cut.n_a) + shannon_count(cut.n_b)


@dataclasses.dataclass(frozen=True)
class _Trash:
    """How many qubits of each half are kept. The rest, its leading ones, should be left in |0⟩."""

    cut: Cut
    kept_of_a: int
    kept_of_b: int

    def loss(self, encoded: Amplitudes) -> tuple[float, Amplitudes]:
        """The weight where the trash is not all 0, and its derivative."""
        lost = self._matrices(encoded).copy()
        lost[:, : 2**self.kept_of_a, : 2**self.kept_of_b] = 0
        return float(np.vdot(lost, lost).real), 2 * lost.reshape(encoded.shape)

    def least_loss(self, encoded: Amplitudes) -> tuple[float, Amplitudes]:
        """`loss` after the best unitary on each half, whose own change is of second order."""
        of_a, of_b = self.best_bases(encoded)
        rows, columns = of_a[: 2**self.kept_of_a], of_b[: 2**self.kept_of_b]
        matrices = self._matrices(encoded)
        lost = matrices - halves.dagger(rows) @ rows @ matrices @ (columns.T @ columns.conj())
        return float(np.vdot(lost, lost).real), 2 * lost.reshape(encoded.shape)

    def best_bases(self, encoded: Amplitudes) -> list[Amplitudes]:
        """The best unitary on A, and then the best on B given that."""
        in_a, in_b = self.cut.halves
        of_a = eigenbasis(encoded, in_a)
        kept = of_a[: 2**self.kept_of_a] @ self._matrices(encoded)
        return [of_a, eigenbasis(kept.reshape(-1, 2 ** len(in_b)), range(len(in_b)))]

    def _matrices(self, encoded: Amplitudes) -> Amplitudes:
        return encoded.reshape(len(encoded), 2**self.cut.n_a, -1)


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
