"""The exact backend: state vectors, and adjoint gradients."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Self

import cirq
import numpy as np
import pandas as pd

from cirq_subpure.arrays import Amplitudes, Reals
from cirq_subpure.backends import compact
from cirq_subpure.backends.protocol import Backend, Batch
from cirq_subpure.backends.states import States
from cirq_subpure.circuits.ansatz import Ansatz
from cirq_subpure.circuits.cut import Cut, subdivide
from cirq_subpure.circuits.light_cone import LightCone
from cirq_subpure.circuits.measuring import shifted
from cirq_subpure.circuits.readouts import Readout
from cirq_subpure.estimates.postselection import amplification_rounds
from cirq_subpure.loading.alignment import shallow_alignment
from cirq_subpure.recording.details import Purpose
from cirq_subpure.recording.journal import Journal
from cirq_subpure.simulation.statevector import halves
from cirq_subpure.simulation.statevector.program import Program
from cirq_subpure.simulation.statevector.purity import MeanPurity, purities

# A larger block is aligned in pieces of this size, since the fit grows slow.
_ALIGNED_QUBITS = 7


@dataclasses.dataclass(frozen=True)
class Exact(Backend):
    """The default backend. Every standard error that it reports is 0."""

    journal: Journal | None = dataclasses.field(default=None, repr=False)

    takes_shots = False
    has_state_vectors = True

    def describe(self) -> dict[str, object]:
        return {"backend": "exact"}

    def recording(self, journal: Journal | None) -> Self:
        return dataclasses.replace(self, journal=journal)

    def purity_probe(self, states: States, ansatz: Ansatz, blocks: Sequence[range]) -> "_Purity":
        qubits = cirq.LineQubit.range(states.n_qubits)
        program = Program(LightCone.of(ansatz.circuit, blocks).kept, qubits, ansatz.names)
        return _Purity(states.vectors, program, blocks)

    def alignment(
        self,
        states: States,
        encoder: cirq.Circuit,
        blocks: Sequence[range],
        rng: np.random.Generator,
    ) -> cirq.Circuit:
        encoded = halves.evolve(encoder, states.vectors)
        return cirq.Circuit(
            shifted(shallow_alignment(summed_state(encoded, piece)), piece.start)
            for piece in subdivide(blocks, _ALIGNED_QUBITS)
        )

    def fold(
        self, states: States, encoder: cirq.Circuit, cut: Cut, *, amplify: bool, decode: bool
    ) -> pd.DataFrame:
        folded = compact.fold(halves.evolve(encoder, states.vectors), cut)
        choice = folded.choice
        frame = pd.DataFrame({"outcome": choice.outcome, "flip": choice.flip})
        frame = frame.assign(acceptance=np.minimum(choice.acceptance, 1), acceptance_stderr=0.0)
        frame = frame.assign(fidelity=folded.fidelity, fidelity_stderr=0.0)
        if not amplify:
            return frame
        rounds = amplification_rounds(choice.acceptance)
        lifted = np.sin((2 * rounds + 1) * np.arcsin(np.sqrt(frame["acceptance"]))) ** 2
        return frame.assign(rounds=rounds, amplified=lifted, amplified_stderr=0.0)

    def readout_probe(self, states: States, encoder: cirq.Circuit, readout: Readout) -> "_Readout":
        return _Readout(halves.evolve(encoder, states.vectors), readout)


def as_backend(backend: object) -> Backend:
    """The backend that a `backend=` argument stands for."""
    if backend is None:
        return Exact()
    if not isinstance(backend, Backend):
        raise ValueError(
            f"backend must be None for exact results, or sp.Sampled(sampler), got {backend!r}."
        )
    return backend


def compile_ansatz(ansatz: Ansatz, n_qubits: int) -> Program:
    """The ansatz as a program on a register of `n_qubits`."""
    return Program(ansatz.circuit, cirq.LineQubit.range(n_qubits), ansatz.names)


def matrix_gates(
    unitaries: Sequence[Amplitudes], blocks: Sequence[range], name: str
) -> cirq.Circuit:
    """A gate on each block."""
    return cirq.Circuit(
        cirq.MatrixGate(unitary, name=name, unitary_check=False).on(*map(cirq.LineQubit, block))
        for unitary, block in zip(unitaries, blocks, strict=True)
    )


def summed_state(encoded: Amplitudes, block: range) -> Amplitudes:
    """The sum over samples of the block's reduced state."""
    columns = halves.side_by_side(halves.as_matrices(encoded, block))
    rho: Amplitudes = columns @ halves.dagger(columns)
    return rho


def eigenbasis(encoded: Amplitudes, block: range) -> Amplitudes:
    """The unitary that takes the block's mean reduced state to a falling diagonal."""
    return halves.dagger(np.linalg.eigh(summed_state(encoded, block))[1][:, ::-1])


class _Purity:
    def __init__(self, vectors: Amplitudes, program: Program, blocks: Sequence[range]) -> None:
        self._vectors, self._program, self._blocks = vectors, program, blocks
        self._latest: tuple[Batch, MeanPurity] | None = None

    def estimate(self, angles: Reals, purpose: str = Purpose.PURITY) -> pd.DataFrame:
        encoded = self._program.apply(self._vectors, angles)
        if len(self._blocks) == 2:
            purity = purities(encoded, len(self._blocks[0]))
            return pd.DataFrame({"purity": purity, "stderr": 0.0}).assign(
                purity_b=purity, purity_b_stderr=0.0, purity_whole=1.0, purity_whole_stderr=0.0
            )
        each = [halves.purity(halves.as_matrices(encoded, block))[0] for block in self._blocks]
        return pd.DataFrame({"purity": np.mean(each, axis=0), "stderr": 0.0}).assign(
            purity_whole=1.0, purity_whole_stderr=0.0
        )

    def values(self, angle_sets: Reals, batch: Batch, repetitions: int | None) -> Reals:
        if len(self._blocks) == 2:
            return np.array([self._fused(batch).value(angles) for angles in angle_sets])
        return np.array([self.value_and_gradient(a, batch, None)[0] for a in angle_sets])

    def value_and_gradient(
        self, angles: Reals, batch: Batch, repetitions: int | None
    ) -> tuple[float, Reals]:
        if len(self._blocks) == 2:
            return self._fused(batch).value_and_gradient(angles)
        loss = functools.partial(halves.block_mean, halves.purity, self._blocks)
        return self._program.value_and_gradient(rows_of(self._vectors, batch), angles, loss)

    def _fused(self, batch: Batch) -> MeanPurity:
        # Laying states out for the kernels costs a copy, and L-BFGS keeps to one batch.
        if self._latest is None or self._latest[0] is not batch:
            vectors = rows_of(self._vectors, batch)
            self._latest = batch, MeanPurity(self._program, vectors, len(self._blocks[0]))
        return self._latest[1]


class _Readout:
    """Each branch holds a mixed state F F†, and V is small enough to multiply it as a matrix."""

    def __init__(self, encoded: Amplitudes, readout: Readout) -> None:
        self._program = compile_ansatz(readout.ansatz, readout.ansatz.n_qubits)
        self._identity = np.eye(2**readout.ansatz.n_qubits)
        if readout.postselects:
            self._factors = [compact.fold(encoded, readout.cut).states[:, :, None]]
        else:
            blocks = readout.cut.halves
            self._factors = [halves.as_matrices(encoded, b) / np.sqrt(2) for b in blocks]
        self._latest: tuple[Batch, list[Amplitudes]] | None = None

    def distributions(self, angle_sets: Reals, batch: Batch, repetitions: int | None) -> Reals:
        return np.array([self._distribution(angles, batch) for angles in angle_sets])

    def _distribution(self, angles: Reals, batch: Batch) -> Reals:
        branches = []
        for own, factor in self._branches(angles, batch):
            outputs = self._outputs(self._program.apply(self._identity, own), factor)
            branches.append(np.einsum("ozs,ozs->sz", outputs.conj(), outputs).real)
        return np.hstack(branches)

    def pullback(
        self, angles: Reals, weights: Reals, batch: Batch, repetitions: int | None
    ) -> Reals:
        def loss(factor: Amplitudes, weight: Reals, images: Amplitudes) -> tuple[float, Amplitudes]:
            weighted = self._outputs(images, factor)
            weighted *= weight
            cotangent = np.zeros(images.shape, weighted.dtype)
            cotangent[: factor.shape[1]] = (factor.conj() @ weighted.swapaxes(1, 2)).sum(axis=0)
            return 0.0, cotangent

        shares = np.split(np.ascontiguousarray(2 * weights.T), len(self._factors))
        gradients = [
            self._program.value_and_gradient(self._identity, own, functools.partial(loss, f, w))[1]
            for (own, f), w in zip(self._branches(angles, batch), shares, strict=True)
        ]
        return np.concatenate(gradients)

    def _branches(self, angles: Reals, batch: Batch) -> list[tuple[Reals, Amplitudes]]:
        """Each branch's angles, and its factors laid out as (column, row, sample)."""
        if self._latest is None or self._latest[0] is not batch:
            self._latest = batch, [rows_of(f, batch).T.copy() for f in self._factors]
        return list(zip(angles.reshape(len(self._factors), -1), self._latest[1], strict=True))

    @staticmethod
    def _outputs(images: Amplitudes, factor: Amplitudes) -> Amplitudes:
        # Row i of `images` is V|i⟩, and a padded half has no amplitude in the later rows.
        return images[: factor.shape[1]].T @ factor


def rows_of(array: Amplitudes, batch: Batch) -> Amplitudes:
    """The samples that `batch` selects."""
    return array if batch is None else array[batch]
