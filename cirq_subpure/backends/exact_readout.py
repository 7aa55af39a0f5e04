"""A read-out's exact distributions, and their gradient."""

import functools

import cirq
import numpy as np

from cirq_subpure.arrays import Amplitudes, Reals
from cirq_subpure.backends.batches import remembering
from cirq_subpure.backends.encoded import Encoded, thinned
from cirq_subpure.backends.protocol import Batch
from cirq_subpure.circuits.readouts import Readout
from cirq_subpure.simulation.statevector.program import Program


class ExactReadout:
    """Each branch holds a mixed state F F†, and V is small enough to multiply it as a matrix.

    The work follows the columns of F, so the purer the encoder leaves a half, the less there is.
    """

    def __init__(self, encoded: Encoded, readout: Readout) -> None:
        ansatz = readout.ansatz
        self._program = Program(ansatz.circuit, cirq.LineQubit.range(ansatz.n_qubits), ansatz.names)
        self._identity = np.eye(2**ansatz.n_qubits)
        if readout.postselects:
            factors = [thinned(encoded.compact_factors(readout.cut, readout.width))]
        else:
            factors = [thinned(encoded.factors(block)) / np.sqrt(2) for block in readout.blocks]
        # As (row, column, sample), so that V meets them all in one product.
        laid_out = [np.ascontiguousarray(each.transpose(1, 2, 0)) for each in factors]
        self._n_branches = len(factors)
        self._factors = remembering(functools.partial(_selected, laid_out))

    def distributions(self, angle_sets: Reals, batch: Batch, repetitions: int | None) -> Reals:
        return np.array([self._distribution(angles, batch) for angles in angle_sets])

    def pullback(
        self, angles: Reals, weights: Reals, batch: Batch, repetitions: int | None
    ) -> Reals:
        shares = np.split(np.ascontiguousarray(2 * weights.T), self._n_branches)
        gradients = []
        for (own, factor), share in zip(self._branches(angles, batch), shares, strict=True):
            loss = functools.partial(_weighted_outcomes, factor, share)
            gradients.append(self._program.value_and_gradient(self._identity, own, loss)[1])
        return np.concatenate(gradients)

    def _distribution(self, angles: Reals, batch: Batch) -> Reals:
        branches = []
        for own, factor in self._branches(angles, batch):
            outputs = _outputs(self._program.apply(self._identity, own), factor)
            branches.append(np.einsum("zos,zos->sz", outputs.conj(), outputs).real)
        return np.hstack(branches)

    def _branches(self, angles: Reals, batch: Batch) -> list[tuple[Reals, Amplitudes]]:
        """Each branch's angles and factors."""
        by_branch = angles.reshape(self._n_branches, -1)
        return list(zip(by_branch, self._factors(batch), strict=True))


def _selected(factors: list[Amplitudes], batch: Batch) -> list[Amplitudes]:
    return factors if batch is None else [factor.take(batch, axis=2) for factor in factors]


def _outputs(images: Amplitudes, factor: Amplitudes) -> Amplitudes:
    """V F, where row i of `images` is V|i⟩. A padded half has no amplitude in the later rows."""
    product: Amplitudes = images[: len(factor)].T @ factor.reshape(len(factor), -1)
    return product.reshape(-1, *factor.shape[1:])


def _weighted_outcomes(
    factor: Amplitudes, weights: Reals, images: Amplitudes
) -> tuple[float, Amplitudes]:
    """The derivative by `images` of half the weighted sum of probabilities. Its value is unused."""
    weighted = _outputs(images, factor)
    weighted *= weights[:, None, :]
    cotangent = np.zeros(images.shape, weighted.dtype)
    rows, outcomes = factor.reshape(len(factor), -1), weighted.reshape(len(weighted), -1)
    cotangent[: len(factor)] = rows.conj() @ outcomes.T
    return 0.0, cotangent
