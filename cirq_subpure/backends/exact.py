"""The exact backend: state vectors or matrix product states, and adjoint gradients."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self, TypeVar

import cirq
import numpy as np
import pandas as pd

from cirq_subpure import limits
from cirq_subpure.arrays import Amplitudes, Reals
from cirq_subpure.backends.encoded import (
    Encoded,
    EncodedMPS,
    factor_of,
    kept_amplitudes,
    stacked,
    thinned,
)
from cirq_subpure.backends.protocol import Backend, Batch, Probe, PurityProbe, purity_tests
from cirq_subpure.backends.request import Request
from cirq_subpure.backends.states import PreparedStates, States
from cirq_subpure.backends.wide_alignment import brick_alignment
from cirq_subpure.circuits.ansatz import Ansatz
from cirq_subpure.circuits.codec import FittedEncoder
from cirq_subpure.circuits.cut import Cut, LightCone, couplers_in
from cirq_subpure.circuits.measuring import shifted
from cirq_subpure.circuits.readout import Readout
from cirq_subpure.circuits.stage_2 import Trash
from cirq_subpure.circuits.written import is_channel
from cirq_subpure.errors import LimitError
from cirq_subpure.estimates.counts import as_input
from cirq_subpure.estimates.details import Purpose
from cirq_subpure.estimates.postselection import Marginals, amplification_rounds, warn_of_guesses
from cirq_subpure.loading.alignment import shallow_alignment
from cirq_subpure.recording.open_run import OpenRun
from cirq_subpure.simulation import threads
from cirq_subpure.simulation.statevector import halves
from cirq_subpure.simulation.statevector.program import Program
from cirq_subpure.simulation.statevector.purity import MeanPurity, purities

# A larger block is aligned in pieces of this size, since the fit grows slow.
_ALIGNED_QUBITS = 7
# Every pair of these is compared, to find the commonest state of a wide half.
_SAMPLES_FOR_BRICKS = 16
_AMPLITUDES_AT_ONCE = 2**17
# Roughly the least work in a gradient, for deciding whether threads will pay.
_PASSES = 32

# A light cone of up to this many qubits is quick to run as a state vector.
_FEW_QUBITS = 14
# With more, one gradient of a matrix product state takes seconds a sample.
_MOST_QUBITS = 24


Layout = TypeVar("Layout")


@dataclasses.dataclass(frozen=True)
class Exact(Backend):
    """The default backend. Every standard error that it reports is 0."""

    _run: OpenRun | None = dataclasses.field(default=None, repr=False)

    takes_shots = False
    has_state_vectors = True

    def describe(self) -> dict[str, object]:
        return {"backend": "exact"}

    @property
    def open_run(self) -> OpenRun | None:
        return self._run

    def in_run(self, run: OpenRun) -> Self:
        return dataclasses.replace(self, _run=run)

    def purity_probe(self, states: States, ansatz: Ansatz, blocks: Sequence[range]) -> PurityProbe:
        probes = [_Purity(window) for window in windows(states, ansatz, blocks)]
        return probes[0] if len(probes) == 1 else _MeanOfProbes(probes)

    def block_purities(self, states: States, encoder: FittedEncoder) -> pd.DataFrame:
        each = []
        for window in windows(states, encoder.ansatz, encoder.blocks):
            encoded = window.program.apply(window.vectors, encoder.angles)
            each += [halves.purity(halves.as_matrices(encoded, run))[0] for run in window.blocks]
        frame = pd.DataFrame(np.transpose(each)).add_prefix("block_")
        errors = (0 * frame).add_suffix("_stderr")
        return frame.join(errors).assign(purity=frame.mean(axis=1), stderr=0.0)

    def trash_probe(self, states: States, ansatz: Ansatz, trash: Trash) -> Probe:
        if not states.are_mps:
            return _TrashAtZero(states.vectors, compile_ansatz(ansatz, states.n_qubits), trash)
        probes = []
        for qubit in trash.qubits:
            cone = LightCone.of(ansatz.circuit, [range(states.n_qubits)], reached=[qubit])
            span = range(min([qubit, *cone.qubits]), max([qubit, *cone.qubits]) + 1)
            _check_cone(len(span), len(span))
            factors = np.hstack([factor_of(mps.window(span)) for mps in states.mps_list])
            rows = factors.T * np.sqrt(factors.shape[1] / len(states))
            program = Program(cone.kept, cirq.LineQubit.range(span.start, span.stop), ansatz.names)
            probes.append(
                _TrashAtZero(rows, program, Trash(len(span), (qubit - span.start,)), False)
            )
        return _MeanOfProbes(probes)

    def qubits_run(self, states: States, ansatz: Ansatz, blocks: Sequence[range]) -> int:
        return max(window.program.n_qubits for window in windows(states, ansatz, blocks))

    def alignment(
        self,
        states: States,
        encoder: cirq.Circuit,
        blocks: Sequence[range],
        rng: np.random.Generator,
    ) -> cirq.Circuit:
        operations: list[cirq.Operation] = []
        if limits.is_wide(states.n_qubits) and len(blocks) == 2:
            some = states[rng.permutation(len(states))[:_SAMPLES_FOR_BRICKS]]
            mps_list = list(EncodedMPS(some, encoder).mps_list())
            for half in blocks:
                if len(half) > _ALIGNED_QUBITS:
                    operations += brick_alignment(mps_list, half, states.couplers)
            blocks = [half for half in blocks if len(half) <= _ALIGNED_QUBITS]
        encoded = Encoded.of(states, encoder)
        for block in blocks:
            for piece in _pieces(encoded, block):
                rho = _summed(encoded.factors(piece))
                gates = shallow_alignment(rho, couplers_in(states.couplers, piece))
                operations += shifted(gates, piece.start)
        return cirq.Circuit(operations)

    def marginals(
        self, states: States, encoder: cirq.Circuit, cut: Cut, rng: np.random.Generator
    ) -> Marginals:
        return Encoded.of(states[rng.permutation(len(states))], encoder).marginals(cut)

    def evaluate(self, states: States, encoder: FittedEncoder, request: Request) -> pd.DataFrame:
        if any(map(is_channel, request.between.all_operations())):
            raise ValueError("between has channels, which only a sampled backend can apply.")
        parts = {
            purpose: self.purity_probe(*arguments).estimate(angles)
            for purpose, (arguments, angles) in purity_tests(states, encoder, request).items()
        }
        if Purpose.INPUT_PURITY in parts:
            parts[Purpose.INPUT_PURITY] = as_input(parts[Purpose.INPUT_PURITY])
        if request.observables or request.figures - {"input_purity", "purity"}:
            frame = Encoded.of(states, encoder.circuit).figures(encoder.stage_2, request)
            if "amplified" in request.figures:
                frame["rounds"] = amplification_rounds(frame["acceptance"].to_numpy())
                turned = (2 * frame["rounds"] + 1) * np.arcsin(np.sqrt(frame["acceptance"]))
                frame["amplified"] = np.sin(turned) ** 2
            asked = [
                *request.figures,
                *request.observables,
                *["copies"] * ("acceptance" in request.figures),
            ]
            frame = frame.drop(columns=list({"acceptance", "copies", "fidelity"}.difference(asked)))
            parts[Purpose.FOLD] = frame.assign(**{f"{n}_stderr": 0.0 for n in frame if n in asked})
        return request.frame(states, parts.values())

    def readout_probe(
        self, states: States, encoder: cirq.Circuit, readout: Readout
    ) -> "ExactReadout":
        return ExactReadout(Encoded.of(states, encoder), readout)


def as_backend(backend: object) -> Backend:
    """The backend that a `backend=` argument stands for."""
    if backend is None:
        return Exact()
    if not isinstance(backend, Backend):
        raise ValueError(
            "backend must be None for exact results, or an object such as sp.Sampled(sampler) or "
            f"sp.google.virtual('willow_pink'), got {backend!r}."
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


def _pieces(encoded: Encoded, block: range) -> Iterator[range]:
    """The runs to align. One ends a qubit early where it would part an entangled pair."""

    def commonest_weight(*runs: range) -> float:
        return math.prod(np.linalg.eigvalsh(_summed(encoded.factors(run)))[-1] for run in runs)

    while len(block) > _ALIGNED_QUBITS:
        start = block[: _ALIGNED_QUBITS + 1]
        is_pair = commonest_weight(start[:-2], start[-2:]) > 2 * commonest_weight(
            start[:-1], start[-1:]
        )
        size = _ALIGNED_QUBITS - 1 if is_pair else _ALIGNED_QUBITS
        yield block[:size]
        block = block[size:]
    yield block


def _in_groups(samples: Amplitudes) -> list[Amplitudes]:
    """A few at a time, so that copies of them stay in the cache."""
    size = max(1, _AMPLITUDES_AT_ONCE // samples[0].size)
    return np.split(samples, range(size, len(samples), size))


def _summed(factors: Amplitudes) -> Amplitudes:
    """The sum over samples of their reduced states."""
    rho = np.zeros((factors.shape[1],) * 2, factors.dtype)
    for some in _in_groups(factors):
        columns = halves.side_by_side(some)
        rho += columns @ halves.dagger(columns)
    return rho


def eigenbasis(encoded: Amplitudes, block: range) -> Amplitudes:
    """The unitary that takes the block's mean reduced state to a falling diagonal."""
    rho = _summed(halves.as_matrices(encoded, block))
    return halves.dagger(np.linalg.eigh(rho)[1][:, ::-1])


class _Purity:
    def __init__(self, window: "Window") -> None:
        self._vectors, self._program, self._blocks = window.vectors, window.program, window.blocks
        self._fused = remembering(functools.partial(_mean_purity, window))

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


def _mean_purity(window: "Window", batch: Batch) -> MeanPurity:
    return MeanPurity(window.program, rows_of(window.vectors, batch), len(window.blocks[0]))


class _TrashAtZero:
    """The chance is linear in the mean density matrix, so its factor stands for all the rows."""

    def __init__(
        self, rows: Amplitudes, program: Program, trash: Trash, are_samples: bool = True
    ) -> None:
        self._program, self._is_lost = program, 1.0 - kept_amplitudes(trash)
        self._samples = rows if are_samples else None
        every = rows if len(rows) <= rows.shape[1] else thinned(rows.T[None])[0].T
        self._every = np.ascontiguousarray(every / np.sqrt(len(rows)))

    def values(self, angle_sets: Reals, batch: Batch, repetitions: int | None) -> Reals:
        def lost(rows: Amplitudes) -> Reals:
            return np.array([self._lost(self._program.apply(rows, a))[0] for a in angle_sets])

        return 1 - self._summed(lost, batch)

    def value_and_gradient(
        self, angles: Reals, batch: Batch, repetitions: int | None
    ) -> tuple[float, Reals]:
        sums = self._summed(
            lambda rows: np.append(*self._program.value_and_gradient(rows, angles, self._lost)),
            batch,
        )
        return 1 - float(sums[0]), -2 * sums[1:]

    def _summed(self, function: Callable[[Amplitudes], Reals], batch: Batch) -> Reals:
        """Over groups of rows, each of which stays in the cache from the circuit to its adjoint."""
        rows = self._rows(batch)
        groups = _in_groups(rows)
        sums: Reals = np.sum(threads.share_map(function, groups, _PASSES * rows.size), axis=0)
        return sums

    def _rows(self, batch: Batch) -> Amplitudes:
        if batch is None or self._samples is None or len(batch) >= len(self._every):
            return self._every
        rows: Amplitudes = self._samples[batch] / np.sqrt(len(batch))
        return rows

    def _lost(self, encoded: Amplitudes) -> tuple[float, Amplitudes]:
        """The weight where the trash is not 0, and half its derivative."""
        lost = encoded * self._is_lost
        return float(np.vdot(lost, lost).real), lost


class _MeanOfProbes:
    def __init__(self, probes: Sequence[Any]) -> None:
        self._probes = probes

    def estimate(self, angles: Reals, purpose: str = Purpose.PURITY) -> pd.DataFrame:
        frames: list[pd.DataFrame] = [probe.estimate(angles) for probe in self._probes]
        return pd.concat(frames).groupby(level=0).mean()

    def values(self, angle_sets: Reals, batch: Batch, repetitions: int | None) -> Reals:
        mean: Reals = np.mean([each.values(angle_sets, batch, None) for each in self._probes], 0)
        return mean

    def value_and_gradient(
        self, angles: Reals, batch: Batch, repetitions: int | None
    ) -> tuple[float, Reals]:
        pairs = [probe.value_and_gradient(angles, batch, None) for probe in self._probes]
        values, gradients = zip(*pairs, strict=True)
        return float(np.mean(values)), np.mean(gradients, axis=0)


@dataclasses.dataclass(frozen=True, eq=False)
class Window:
    """States and a program, after which some blocks are as pure as those of the whole register.

    Attributes:
        vectors: A row a sample.
        program: The ansatz's light cone, with all the ansatz's symbols.
        blocks: The runs of the program's qubits whose mean purity is meant.
    """

    vectors: Amplitudes
    program: Program
    blocks: tuple[range, ...]

    @classmethod
    def whole(cls, states: States, ansatz: Ansatz, blocks: Sequence[range]) -> "Window":
        """Every qubit."""
        vectors, qubits = states.vectors, cirq.LineQubit.range(states.n_qubits)
        program = Program(LightCone.of(ansatz.circuit, blocks).kept, qubits, ansatz.names)
        return cls(vectors, program, tuple(blocks))


def windows(states: States, ansatz: Ansatz, blocks: Sequence[range]) -> list[Window]:
    """The least to simulate. The mean of their purities is that of the blocks.

    Args:
        states: The samples.
        ansatz: What follows their preparation.
        blocks: Runs of qubits that together are the whole register.

    Raises:
        LimitError: If the ansatz's light cone is too wide.
    """
    if isinstance(states, PreparedStates) and len(blocks) == 2:
        cone = LightCone.of(ansatz.circuit, blocks)
        needed = {*cone.qubits, blocks[0][-1], blocks[1][0]}
        past = LightCone.of(states.gates, blocks, reached=needed)
        qubits = sorted({*needed, *past.qubits})
        if len(qubits) <= (_FEW_QUBITS if states.are_mps else states.n_qubits - 1):
            program = Program(cone.kept, [cirq.LineQubit(x) for x in qubits], ansatz.names)
            halves = _halves(len(qubits), qubits.index(blocks[1][0]))
            return [Window(states.vectors_after(past.kept, qubits), program, halves)]
    if not states.are_mps:
        return [Window.whole(states, ansatz, blocks)]
    if len(blocks) == 2:
        return [_of_halves(states, ansatz, blocks)]
    return [_of_block(states, ansatz, block, len(blocks)) for block in blocks]


def _of_halves(states: States, ansatz: Ansatz, halves: Sequence[range]) -> Window:
    cone, n_a = LightCone.of(ansatz.circuit, halves), len(halves[0])
    is_a_in_cone = cone.qubits.issuperset(halves[0])
    if limits.is_wide(states.n_qubits) and is_a_in_cone and n_a > _FEW_QUBITS:
        raise LimitError(
            f"The ansatz's light cone takes in all {n_a} qubits of A, as a ladder's does at any "
            "depth, so its cost doubles with each of them. Use ansatz='cone' (--ansatz cone)."
        )
    vectors, program, offset = _with_bonds(states, ansatz, cone, range(n_a - 1, n_a + 1), 1)
    return Window(vectors, program, _halves(program.n_qubits, n_a + offset))


def _of_block(states: States, ansatz: Ansatz, block: range, n_windows: int) -> Window:
    rest = [qubit for qubit in range(states.n_qubits) if qubit not in block]
    cone = LightCone.of(ansatz.circuit, [block, rest])
    vectors, program, offset = _with_bonds(states, ansatz, cone, block, n_windows)
    return Window(vectors, program, (range(block.start + offset, block.stop + offset),))


def _with_bonds(
    states: States, ansatz: Ansatz, cone: LightCone, also: range, n_windows: int
) -> tuple[Amplitudes, Program, int]:
    """The cone's qubits between their two bonds, and what was added to each qubit's number."""
    span = range(min([*cone.qubits, *also]), max([*cone.qubits, *also]) + 1)
    _check_cone(len(span))
    # A bond is held in whole qubits, which no gate touches.
    n_left, n_right = (
        max((mps.bond_before(qubit) - 1).bit_length() for mps in states.mps_list)
        for qubit in (span.start, span.stop)
    )
    n_qubits = n_left + len(span) + n_right
    _check_cone(len(span), n_left + n_right)
    limits.check_training(n_windows * len(states), n_qubits, is_real=states.is_real)
    arrays = [mps.window(span) for mps in states.mps_list]
    padded = stacked(arrays, (2**n_left, 2 ** len(span), 2**n_right))
    offset = n_left - span.start
    program = Program(shifted(cone.kept, offset), cirq.LineQubit.range(n_qubits), ansatz.names)
    return padded.reshape(len(arrays), -1), program, offset


def _check_cone(n_in_cone: int, n_in_bonds: int = 0) -> None:
    if n_in_cone + n_in_bonds > _MOST_QUBITS:
        bonds = f", and its bonds take {n_in_bonds} more" if n_in_bonds else ""
        raise LimitError(
            f"The purity depends on a light cone that spans {n_in_cone} qubits{bonds}. The limit "
            f"is {_MOST_QUBITS} in all. Use ansatz='cone', a smaller depth, or smaller blocks."
        )


def _halves(n_qubits: int, n_a: int) -> tuple[range, range]:
    return range(n_a), range(n_a, n_qubits)


class ExactReadout:
    """Each branch holds a mixed state F F†, and V is small enough to multiply it as a matrix.

    The work follows the columns of F, so the purer the encoder leaves a half, the less there is.
    """

    def __init__(self, encoded: Encoded, readout: Readout) -> None:
        ansatz = readout.ansatz
        self._program = compile_ansatz(ansatz, ansatz.n_qubits)
        self._identity = np.eye(2**ansatz.n_qubits)
        if readout.is_joint:
            factors = [thinned(encoded.compact_factors(readout.stage_2, readout.width))]
            # As from shots, a sample that is never kept reads every outcome alike.
            lost = np.flatnonzero(~factors[0].any(axis=(1, 2)))
            if len(lost):
                warn_of_guesses(len(lost))
                factors = [stacked(list(factors[0]), self._identity.shape)]
                factors[0][lost] = self._identity / np.sqrt(len(self._identity))
        else:
            scale = np.sqrt(len(readout.blocks))
            factors = [thinned(encoded.factors(block)) / scale for block in readout.blocks]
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


def rows_of(array: Amplitudes, batch: Batch) -> Amplitudes:
    """The samples that `batch` selects."""
    return array if batch is None else array[batch]


def remembering(lay_out: Callable[[Batch], Layout]) -> Callable[[Batch], Layout]:
    """Keeps the last two results. A search goes between its batch and the one that scores it."""

    @functools.lru_cache(maxsize=2)
    def cached(positions: bytes | None) -> Layout:
        return lay_out(None if positions is None else np.frombuffer(positions, np.int64))

    return lambda batch: cached(None if batch is None else np.asarray(batch, np.int64).tobytes())
