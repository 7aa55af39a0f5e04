"""What follows Stage 1 from shots: the alignment, the fold and the classifier's read-out."""

import dataclasses
import functools
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

import cirq
import numpy as np
import pandas as pd

from cirq_subpure.arrays import Amplitudes, Integers, Reals
from cirq_subpure.backends.protocol import Batch
from cirq_subpure.backends.request import Request, terms_of
from cirq_subpure.backends.states import States
from cirq_subpure.checks import counted
from cirq_subpure.circuits.cut import ALWAYS_WHOLE, Cut, LightCone, couplers_in, subdivide
from cirq_subpure.circuits.loader import opened_operations
from cirq_subpure.circuits.lowering import RotationForm, is_real_circuit
from cirq_subpure.circuits.measuring import basis_change, basis_table, measured, placed, shifted
from cirq_subpure.circuits.readout import Readout
from cirq_subpure.circuits.stage_2 import (
    PER_SAMPLE,
    Fold,
    Stage2,
    amplified,
    bit_table,
    fold_table,
    symbolic_fold,
)
from cirq_subpure.circuits.table import ONE_POINT, Table
from cirq_subpure.cost import Cost, Prices
from cirq_subpure.estimates import postselection
from cirq_subpure.estimates.counts import (
    Counts,
    Outcomes,
    as_outcomes,
    density_matrix,
    pauli_settings,
    z_expectation,
)
from cirq_subpure.estimates.details import JobDetail, Purpose
from cirq_subpure.estimates.mitigation import (
    Columns,
    Copies,
    ReadoutErrors,
    Share,
    Shots,
    in_basis,
    shares_in,
    summed_over_bases,
)
from cirq_subpure.estimates.postselection import Marginals
from cirq_subpure.execution.executor import Pending
from cirq_subpure.loading.alignment import longest_alignment, shallow_alignment

if TYPE_CHECKING:
    from cirq_subpure.backends.sampled.backend import Sampled

# Tomography takes 3**qubits settings, so a larger block is aligned in pieces of this size.
_ALIGNED_QUBITS = 4
# The samples in each basis. A processor charges for points, and a simulator for shots.
_SAMPLES_ON_A_PROCESSOR, _SAMPLES_ON_A_SIMULATOR = 6, 32
_REPETITIONS = 100
# What a fold for every sample is fitted to.
_PILOT_SAMPLES, _LIKELY_OUTCOMES = 32, 64


def measure_alignment(
    backend: "Sampled",
    states: States,
    encoder: cirq.Circuit,
    blocks: Sequence[range],
    rng: np.random.Generator,
) -> cirq.Circuit:
    """`Backend.alignment` by tomography of the samples' mean state. Each basis draws its own."""
    pieces = subdivide(blocks, _ALIGNED_QUBITS)
    batches = [pieces]
    # A processor measures all at once for the price of one, but a simulator may not hold them all.
    if backend.light_cone and backend.target.simulator is not None:
        before = [backend.preparation(states[0]).circuit, encoder]
        widest = max(len(LightCone.past(before, piece).qubits) for piece in pieces)
        if states.n_qubits > ALWAYS_WHOLE and widest < states.n_qubits:
            batches = [(piece,) for piece in pieces]

    is_real = states.is_real and is_real_circuit(encoder)
    align = longest_alignment if backend.assumes_longest else shallow_alignment
    circuit = cirq.Circuit()
    for done, batch in enumerate(batches):
        share = backend.left * (1 / (len(batches) - done))
        rhos = _tomography(backend, states, encoder, batch, share, rng)
        for piece, rho in zip(batch, rhos, strict=True):
            gates = align(rho.real if is_real else rho, couplers_in(states.couplers, piece))
            circuit.append(shifted(gates, piece.start))
    return circuit


def _tomography(
    backend: "Sampled",
    states: States,
    encoder: cirq.Circuit,
    pieces: Sequence[range],
    allowance: Cost,
    rng: np.random.Generator,
) -> Iterator[Amplitudes]:
    """The mean state of each of some neighbouring pieces, from one sweep."""
    words = pauli_settings(max(map(len, pieces)))
    bases = basis_table("".join(word[: len(piece)] for piece in pieces) for word in words)
    span = range(pieces[0].start, pieces[-1].stop)
    qubits = cirq.LineQubit.range(span.start, span.stop)

    def after(loader: cirq.FrozenCircuit) -> cirq.FrozenCircuit:
        past = LightCone.past([loader, encoder], span)
        return measured([past.kept, basis_change(qubits)], qubits)

    prices = backend.prices(states, after)
    wanted = _SAMPLES_ON_A_PROCESSOR if prices.point else _SAMPLES_ON_A_SIMULATOR
    repetitions = min(_REPETITIONS, backend.repetitions)
    n_each, repetitions = prices.affordable(
        allowance, min(wanted, len(states)), len(words), repetitions, 1
    )
    chosen = states[np.concatenate([rng.permutation(len(states))[:n_each] for _ in words])]
    own = bases[np.repeat(np.arange(len(words)), n_each)]
    counts = backend.measure(chosen, after, "alignment", repetitions, own=own)
    for piece in pieces:
        shots = counts.histogram(piece.start - span.start, piece.stop - span.start)
        yield density_matrix(shots.reshape(3 ** len(piece), -1, shots.shape[1]).sum(1))


PendingColumns = Callable[[], Columns]


@dataclasses.dataclass(eq=False)
class ShareCircuit:
    """What is run to measure figures of Stage 2, for the samples that share a circuit.

    Attributes:
        figures: What its shots give.
        purpose: That of its jobs.
        rows: The positions of the samples.
        circuit: Before any compilation.
        table: The circuit's symbols, a row a sample.
        detail: What to record with its jobs.
    """

    figures: Sequence[Share | Copies]
    purpose: str
    rows: Integers
    circuit: cirq.FrozenCircuit
    table: Table
    detail: JobDetail

    def described(self, **details: Any) -> "ShareCircuit":
        """With figures that its record says, so that `reanalyse` finds the same."""
        self.detail = dataclasses.replace(self.detail, **details)
        self.figures = shares_in(self.detail, len(self.circuit[-1].qubits))
        return self

    def counts(self, backend: "Sampled", settings: Table = ONE_POINT) -> Pending:
        """Sends it as it is."""
        return backend.start(
            self.circuit, self.table, settings, purpose=self.purpose, detail=self.detail
        )

    def columns(self, shots: Shots, readout: ReadoutErrors | None = None) -> Columns:
        """Those of all its figures."""
        return dict(pair for each in self.figures for pair in each.columns(shots, readout).items())


def measure_marginals(
    backend: "Sampled", states: States, encoder: cirq.Circuit, cut: Cut, rng: np.random.Generator
) -> Marginals:
    """`Backend.marginals` from pilot shots of some of the samples."""
    after = functools.partial(_pilot, encoder, cut)
    n_samples, repetitions = backend.prices(states, after).affordable(
        backend.left, min(_PILOT_SAMPLES, len(states)), 1, backend.repetitions, _REPETITIONS
    )
    chosen = states[rng.permutation(len(states))[:n_samples]]
    pilot = backend.measure(chosen, after, "pilot", repetitions)
    outcomes, ranks = _ranked_outcomes(pilot, cut)
    totals = np.bincount(ranks.ravel(), np.tile(pilot.count, 2))
    likely = np.sort(np.argsort(-totals, kind="stable")[:_LIKELY_OUTCOMES])
    in_a, in_b = (
        np.column_stack([pilot.total(own == rank) for rank in likely]) / repetitions
        for own in ranks
    )
    return Marginals(outcomes[likely], in_a, in_b, least=0.5 / repetitions)


def _pilot(encoder: cirq.Circuit, cut: Cut, loader: cirq.FrozenCircuit) -> cirq.FrozenCircuit:
    return measured([loader, encoder], cirq.LineQubit.range(cut.n_qubits))


def _ranked_outcomes(pilot: Counts, cut: Cut) -> tuple[Outcomes, Integers]:
    """Those that either half showed, and which of them each entry has in A and in B."""
    read = [as_outcomes(pilot.bits(half.start, half.stop), cut.width) for half in cut.halves]
    return np.unique(read, return_inverse=True)


class SampledStage2:
    """Stage 2 of some states. Making one for the paper's fold spends its pilot shots.

    Attributes:
        outcome: What each sample's heralds must read.
        choice: For the paper's fold, what its pilot chose.
    """

    def __init__(
        self, backend: "Sampled", states: States, encoder: cirq.Circuit, stage_2: Stage2
    ) -> None:
        self._backend, self._states, self._stage_2 = backend, states, stage_2
        self._encoder, self._preparation = encoder, backend.preparation(states)
        self._every, self._n_heralds = np.arange(len(states)), len(stage_2.heralds)
        self.outcome, self._flip = (
            as_outcomes([bits or 0] * len(states), self._n_heralds)
            for bits in (stage_2.outcome, stage_2.flip)
        )
        self._phase, self.choice = np.zeros(len(states)), None
        if isinstance(stage_2, Fold) and stage_2.kind == PER_SAMPLE:
            cut = self._cut = stage_2.cut
            pilot = backend.measure(states, functools.partial(_pilot, encoder, cut), "pilot")
            self.choice = _choice(pilot, cut, backend.repetitions)
            self.outcome = self.choice.outcome
            self._flip = self.choice.flip | backend.assumes_longest

    def operations(self, rows: Integers) -> list[cirq.OP_TREE]:
        """The loader, the encoder and the gates of Stage 2, for the symbols of `table(rows)`."""
        gates = self._stage_2.gates
        if self.choice is not None:
            gates = symbolic_fold(self._cut, remedy=bool(self._flip[rows].any()))
        return [self._preparation.circuit, self._encoder, gates]

    def table(self, rows: Integers) -> Table:
        """The symbols of the loader and the fold."""
        table = self._preparation.table[rows]
        if self.choice is None:
            return table
        angle, phase, flip = self.choice.angle[rows], self._phase[rows], self._flip[rows]
        return table.beside(fold_table(self._cut, angle, phase, flip))

    def measure_phase(self) -> None:
        """For the paper's fold, sets the ancilla's phase from ⟨X⟩ and ⟨Y⟩ of the index qubit.

        Acceptance and the decoder do not depend on it; what acts on the compact state does.
        """
        if self.choice is None:
            return
        job = self._job("phase pilot", self._every, basis_change([self._cut.index]))
        counts = job.counts(self._backend, basis_table("XY"))()
        kept = postselection.postselect(counts, np.repeat(self.outcome, 2), self._n_heralds)
        x, y = z_expectation(kept).value.reshape(-1, 2).T
        # Real branches have no ⟨Y⟩, so there it would be noise alone.
        is_real = self._states.is_real and is_real_circuit(self._encoder)
        self._phase = self._phase - np.arctan2(0 if is_real else y, x)

    def start(self, request: Request) -> Callable[[], pd.DataFrame]:
        """Sends the jobs of a request, and returns a function that waits for a row a sample."""
        if request.acts_on_compact_state:
            self.measure_phase()
        frame = pd.DataFrame({"outcome": self.outcome, "flip": self._flip})
        then, jobs = self._stage_2.on_compact(request.between), []
        groups = list(self._groups(0 * self._every))
        if not self._n_heralds:
            frame["outcome"] = self._stage_2.outcome if self._stage_2.outcome == 0 else np.nan
            frame = frame.assign(**_without_heralds(self._stage_2, request))
            if "acceptance" in request.figures and self._stage_2.gates:
                unsent = self._job(Purpose.FOLD, self._every)
                self._backend.executor.list_unsent(unsent.circuit, unsent.purpose)
        elif "acceptance" in request.figures:
            jobs += [self._acceptance(rows) for rows in groups]
        if "fidelity" in request.figures:
            jobs += [self._fidelity(rows, then) for rows in groups]
        if "amplified" in request.figures and self._n_heralds:
            frame["rounds"] = rounds = postselection.amplification_rounds(self._expected())
            jobs += [self._amplified(rows, rounds[rows[0]]) for rows in self._groups(rounds)]
        for basis in pauli_bases(request.observables):
            turns = placed(cirq.PauliString(basis.paulis).to_z_basis_ops(), self._stage_2.compact)
            jobs += [
                self._job(Purpose.OBSERVABLE, rows, [then, turns]).described(terms=basis.terms)
                for rows in groups
            ]
        # All are compiled first, so that one which does not fit costs nothing more.
        starts = list(map(self._backend.share_starter, jobs))
        pending = [start() for start in starts]

        def collect() -> pd.DataFrame:
            for job, columns in zip(jobs, pending, strict=True):
                for name, values in columns().items():
                    frame.loc[frame.index[job.rows], name] = values
            result = summed_over_bases(frame)
            for name in [*request.figures & {"fidelity"}, *request.observables]:
                n_lost = result.get(f"raw_{name}", result[name]).isna().sum()
                if n_lost and not self._backend.is_dry_run:
                    message = (
                        f"Postselection kept no shot of {counted(n_lost, 'sample')}, so their "
                        f"{name} is NaN. Use more repetitions."
                    )
                    warnings.warn(message, RuntimeWarning, stacklevel=2)
            return result

        return collect

    def _groups(self, rounds: Integers) -> Iterator[Integers]:
        """Samples that share a circuit, so that none pays for gates that only another needs."""
        # A dry run knows nothing of flips, so a tight budget has no room for a second circuit.
        kinds = 2 * rounds + (self._flip != 0) * (not self._backend.is_tight)
        return (np.flatnonzero(kinds == kind) for kind in np.unique(kinds))

    def _job(
        self,
        purpose: str,
        rows: Integers,
        then: cirq.OP_TREE = (),
        circuit: cirq.FrozenCircuit | None = None,
    ) -> ShareCircuit:
        """One with no figures yet. By default it measures after Stage 2 and `then`."""
        detail = JobDetail(
            width=self._n_heralds,
            sample=self._states.rows[rows].tolist(),
            outcome=self.outcome[rows].tolist(),
            flip=self._flip[rows].tolist(),
        )
        circuit = circuit or measured([self.operations(rows), then], self._stage_2.to_measure)
        return ShareCircuit([], purpose, rows, circuit, self.table(rows), detail)

    def _acceptance(self, rows: Integers) -> ShareCircuit:
        kept = self.outcome[rows], self._n_heralds
        job = self._job(Purpose.FOLD, rows)
        job.figures = [Share("acceptance", *kept), Copies(*kept, self._stage_2.n_branches)]
        return job

    def _expected(self) -> Reals:
        """Each sample's acceptance, from shots that no estimate reuses."""
        if self.choice is not None:
            return self.choice.acceptance
        counts = self._job("pilot", self._every).counts(self._backend)()
        return postselection.acceptance(counts, self.outcome, self._n_heralds).value

    def _amplified(self, rows: Integers, rounds: int) -> ShareCircuit:
        job, outcome = self._job("amplified", rows), self.outcome[rows]
        job.figures = [Share("amplified", outcome, self._n_heralds)]
        if rounds:
            gates = amplified(opened_operations(self.operations(rows)), self._stage_2, rounds)
            job.circuit = measured(gates, self._stage_2.to_measure)
            job.table = job.table.beside(bit_table("outcome", outcome, self._n_heralds))
        return job

    def _fidelity(self, rows: Integers, then: cirq.OP_TREE) -> ShareCircuit:
        loader, encoder, gates = self.operations(rows)
        circuit = self._stage_2.round_trip(list(opened_operations(loader)), encoder, [gates, then])
        job = self._job(Purpose.ROUND_TRIP, rows, circuit=circuit)
        return job.described(n_decoded=self._states.n_qubits)


def _without_heralds(stage_2: Stage2, request: Request) -> dict[str, float]:
    """Every shot is kept, which takes no job to show."""
    columns: dict[str, float] = {}
    if "acceptance" in request.figures:
        copies = 3.0 if isinstance(stage_2, Fold) else 1.0
        columns.update(acceptance=1.0, acceptance_stderr=0.0, copies=copies, copies_stderr=0.0)
    if "amplified" in request.figures:
        columns.update(rounds=0, amplified=1.0, amplified_stderr=0.0)
    return columns


@dataclasses.dataclass(eq=False)
class PauliBasis:
    """The Pauli operator that each qubit is read in, and the terms of each observable it gives."""

    paulis: dict[cirq.Qid, cirq.Pauli] = dataclasses.field(default_factory=dict)
    terms: dict[str, list[tuple[float, list[int]]]] = dataclasses.field(default_factory=dict)


def pauli_bases(observables: Mapping[str, cirq.PauliSum]) -> list[PauliBasis]:
    """Few bases that between them measure every term."""
    bases: list[PauliBasis] = []
    for name, observable in observables.items():
        for weight, term in terms_of(observable):
            fits = (b for b in bases if all(b.paulis.get(q, p) == p for q, p in term.items()))
            if (basis := next(fits, None)) is None:
                bases.append(basis := PauliBasis())
            basis.paulis.update(term)
            places = [cast(cirq.LineQubit, qubit).x for qubit in term]
            basis.terms.setdefault(in_basis(name, bases.index(basis)), []).append((weight, places))
    return bases


def _choice(pilot: Counts, cut: Cut, repetitions: int) -> postselection.FoldChoice:
    """`choose_fold` among the outcomes that each sample showed, since a wide half has too many."""
    outcomes, ranks = _ranked_outcomes(pilot, cut)
    keys, entry = np.unique(pilot.point * len(outcomes) + ranks, return_inverse=True)
    points = keys // len(outcomes)
    firsts = np.searchsorted(points, np.arange(pilot.n_points))
    places = np.arange(len(keys)) - firsts[points]
    marginals = np.zeros((2, pilot.n_points, places.max() + 1))
    for marginal, own in zip(marginals, entry, strict=True):
        marginal[points, places] = np.bincount(own, pilot.count, len(keys)) / repetitions

    by_place = postselection.choose_fold(*marginals)
    seen = outcomes[keys % len(outcomes)]
    of_b, of_a = seen[firsts + by_place.outcome], seen[firsts + (by_place.outcome ^ by_place.flip)]
    return dataclasses.replace(by_place, outcome=of_b, flip=of_a ^ of_b)


_READ_OUT = "read-out"
# Training asks for enough shots to keep about this many, so that no point keeps none.
_KEPT_SHOTS, _USUAL_ACCEPTANCE = 40, 0.5


class SampledReadout:
    """Outcome frequencies of a read-out, and their gradient by the shift rule."""

    def __init__(
        self, backend: "Sampled", states: States, encoder: cirq.Circuit, readout: Readout
    ) -> None:
        self._backend, self._readout, self._samples = backend, readout, states.rows
        self._form = RotationForm(readout.circuit, readout.names, "v")
        preparation, self._fewest = backend.preparation(states), 1
        before: list[cirq.OP_TREE] = [preparation.circuit, encoder]
        self._table = preparation.table
        if readout.is_joint:
            own = SampledStage2(backend, states, encoder, readout.stage_2)
            own.measure_phase()
            every, self._outcomes = np.arange(len(states)), own.outcome
            before, self._table = own.operations(every), own.table(every)
            if readout.postselects:
                least = _USUAL_ACCEPTANCE if own.choice is None else own.choice.acceptance.min()
                self._fewest = int(min(backend.repetitions, _KEPT_SHOTS / least))
        self._circuit = measured([before, self._form.circuit], readout.qubits)

    def distributions(self, angle_sets: Reals, batch: Batch, repetitions: int | None) -> Reals:
        return self._run(_READ_OUT, self._form.angles(angle_sets), batch, repetitions)

    def pullback(
        self, angles: Reals, weights: Reals, batch: Batch, repetitions: int | None
    ) -> Reals:
        moved = self._form.shift_points(angles)[1:]
        frequencies = self._run("read-out gradient", moved, batch, repetitions)
        return self._form.shift_gradient(angles, np.einsum("asz,sz->a", frequencies, weights))

    def prices(self) -> Prices:
        return self._backend.target.prices(self._circuit)

    def point_distributions(
        self, angles: Reals, samples: Integers, repetitions: int | None
    ) -> Reals:
        data = self._table[samples].beside(Table(self._form.names, self._form.angles(angles)))
        return self._frequencies("read-out gradient", samples, data, ONE_POINT, repetitions)

    def _run(self, purpose: str, rotations: Reals, batch: Batch, repetitions: int | None) -> Reals:
        rows = slice(None) if batch is None else batch
        settings = Table(self._form.names, rotations)
        frequencies = self._frequencies(purpose, rows, self._table[rows], settings, repetitions)
        return frequencies.reshape(-1, len(rotations), self._readout.n_outcomes).swapaxes(0, 1)

    def _frequencies(
        self,
        purpose: str,
        rows: slice | Integers,
        data: Table,
        settings: Table,
        repetitions: int | None,
    ) -> Reals:
        """A row a point. `data` has a row for each of the samples at `rows`."""
        readout, width = self._readout, self._readout.width
        outcomes = self._outcomes[rows].tolist() if readout.postselects else None
        detail = JobDetail(
            readout=readout.kind, width=width, sample=self._samples[rows].tolist(), outcome=outcomes
        )
        sweep = self._circuit, data, settings
        if purpose == _READ_OUT and repetitions is None:
            counts = self._backend.measure_reported(*sweep, purpose=purpose, detail=detail)
        else:
            shots_each = repetitions and max(repetitions, self._fewest)
            counts = self._backend.start(
                *sweep, purpose=purpose, repetitions=shots_each, detail=detail
            )()
        if readout.postselects:
            wanted = np.repeat(self._outcomes[rows], len(settings))
            is_kept = postselection.matches(counts, wanted, len(readout.stage_2.heralds))
            counts = dataclasses.replace(counts, count=counts.count * is_kept)
        if readout.kind == "split":
            shots = np.hstack([counts.histogram(0, width), counts.histogram(width, 2 * width)])
        else:
            shots = counts.histogram(0, width + 1)
        is_lost = ~shots.any(axis=1)
        shots[is_lost] = 1
        if is_lost.any() and repetitions is None and not self._backend.is_dry_run:
            postselection.warn_of_guesses(int(is_lost.sum()))
        frequencies: Reals = shots / shots.sum(axis=1, keepdims=True)
        return frequencies
