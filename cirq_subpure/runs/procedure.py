"""What a run does: fit on the training rows, then measure on the rows held out."""

import contextlib
import dataclasses
import functools
import itertools
import logging
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import cirq
import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning

from cirq_subpure.backends.protocol import Backend
from cirq_subpure.backends.sampled.backend import Sampled
from cirq_subpure.backends.states import PreparedStates, States
from cirq_subpure.baselines.classical import check_classical
from cirq_subpure.baselines.quantum import check_ceiling
from cirq_subpure.checks import counted
from cirq_subpure.circuits.measuring import measured, swap_test
from cirq_subpure.cost import NOTHING, Cost
from cirq_subpure.datasets.encoding import Labels
from cirq_subpure.errors import BudgetError, LimitError
from cirq_subpure.models.autoencoder import TrashAutoencoder
from cirq_subpure.models.classifier import CompressedClassifier
from cirq_subpure.models.compressor import Compressor
from cirq_subpure.models.encoder import SubsystemEncoder
from cirq_subpure.options.settings import Settings
from cirq_subpure.runs.inputs import Split, encoder_arguments
from cirq_subpure.tracking import as_stored, checkpointed, from_stored

# Of a budget, the most that is kept from training for the held-out samples.
_MOST_RESERVED = 0.8
# A longer circuit may be placed and routed otherwise, and so not be the slowest.
_MARGIN_IN_TIME = 1.01
# The scatter between this many samples leaves a mean fidelity an error of about 0.01.
_MOST_DECODED, _FEWEST_DECODED = 48, 4
_MOST_SECONDS_TO_DECODE = 60
_SECONDS_TO_ANNOUNCE = 120
_LOG = logging.getLogger(__name__)
NO_ENCODER = "no encoder"


class Needs(NamedTuple):
    """The least that each stage of a run costs, and what the evaluation costs in full."""

    encoder: Cost = NOTHING
    evaluation: Cost = NOTHING
    classifier: Cost = NOTHING
    prediction: Cost = NOTHING
    full_evaluation: Cost = NOTHING


class Procedure:
    """One run's models and measurements.

    Args:
        settings: The run.
        split: Its data.
        backend: Where it is done.
        control: If it is one, its name. It then measures only what it is compared by.

    Attributes:
        encoder: The encoder.
        classifier: The classifier around it, or None for data without labels.
        notes: The warnings that `measure` met, which may repeat.
        decoded: Once it has measured, the rows of the samples whose round trip was, if any.
        predicted: And the classifier's labels of the held-out samples.
    """

    def __init__(
        self, settings: Settings, split: Split, backend: Backend, control: str | None = None
    ) -> None:
        self.settings, self.split, self.backend, self._control = settings, split, backend, control
        self.notes: list[str] = []
        self.decoded: pd.DataFrame | None = None
        self.predicted: Labels | None = None
        arguments = encoder_arguments(settings)
        if settings.depth is None and settings.method == "fold":
            arguments["depth"] = split.dataset.depth
        method = SubsystemEncoder if settings.method == "fold" else TrashAutoencoder
        own = {name: arguments[name] for name in arguments.keys() & method().get_params()}
        self.encoder: Compressor = method(**own, backend=backend, random_state=settings.seed)
        self.classifier = None
        if split.has_labels and control in (None, NO_ENCODER):
            self.classifier = CompressedClassifier(
                self.encoder,
                **settings.arguments("Classifier"),
                repetitions=settings.repetitions,
                random_state=settings.seed,
            )
        if control is not None:
            # Their steps are kept apart from those of the run's own models.
            self.encoder.stage_name = control
            if self.classifier is not None:
                self.classifier.stage_name = f"{control} classifier"

    def check(self) -> None:
        """Refuses what a later stage would, before the encoder is trained."""
        settings, split, backend = self.settings, self.split, self.backend
        stage_2 = self.encoder.planned_stage_2(split.train)
        if isinstance(backend, Sampled) and backend.simulates_noise and stage_2.gates:
            # Bare gates may rule the run out, which fitting a wide loader is slow to show.
            folding = measured(stage_2.gates, [*stage_2.compact, *stage_2.discarded])
            backend.target.check_simulable(folding, len(split.test), "Stage 2")
            if settings.trains_from_shots and not isinstance(split.train, PreparedStates):
                line = cirq.LineQubit.range(split.train.n_qubits)
                least = [cirq.CZ(a, b) for a, b in itertools.pairwise(line)] * 2
                backend.target.check_simulable(swap_test(least, least, len(line)), 1, "Stage 1")
        has_vectors = split.can_simulate and not split.train.are_mps
        if self.classifier is not None:
            self.classifier.check(split.train_labels, len(split.train), backend)
            if has_vectors:
                self.classifier.check_memory(split.train, stage_2, backend)
        if has_vectors and settings.baselines and not self._control:
            sizes = len(split.train), len(split.test), 2**split.train.n_qubits
            if split.has_labels:
                check_classical(*sizes, is_real=split.train.is_real)
            check_ceiling(*sizes, is_real=split.train.is_real)

    def measure(self) -> pd.DataFrame:
        """Does everything that needs the backend, and returns a row for each held-out sample.

        Each stage is held to what the least of the later ones leaves, so none can run out.
        """
        self.check()
        split, classifier = self.split, self.classifier
        needs = self._needs()
        if self.settings.trains_from_shots:
            self._refuse_if_short(needs)
        most = self.backend.left * _MOST_RESERVED - needs.prediction
        to_evaluate = needs.full_evaluation.at_most(most).at_least(needs.evaluation)
        to_classify = needs.classifier + needs.prediction
        with self._noting_warnings():
            backend = self.backend.keeping(needs.encoder + to_evaluate + to_classify)
            self.encoder.fit(split.train, backend=backend)
        if not self.settings.trains_from_shots and self.backend.left.is_limited:
            # Nothing has been spent, and the length of the circuits is known only now.
            needs = self._needs()
            self._refuse_if_short(needs)
            to_classify = needs.classifier + needs.prediction

        evaluating = self.backend.keeping(to_classify)
        samples = self._once("evaluation", lambda: evaluating.within_share(1, self._evaluate))
        if classifier is not None:
            with self._noting_warnings():
                classifier.fit(
                    split.train, split.train_labels, backend=self.backend.keeping(to_classify)
                )
                with checkpointed(self.backend, "prediction"):
                    self.predicted = classifier.predict(split.test)
        if samples["fidelity"].notna().any():
            self.decoded = samples
        elif (decoded := self._round_trip()) is not None:
            self.decoded = decoded
            own = decoded.filter(like="fidelity").drop(columns="loader_fidelity")
            samples[own.columns] = own
        if classifier is None or self._control:
            return samples
        return samples.assign(label=split.test_labels, predicted=self.predicted)

    def _once(self, stage: str, measure: Callable[[], pd.DataFrame]) -> pd.DataFrame:
        with checkpointed(self.backend, stage) as saved:
            if not saved:
                with self._noting_warnings() as notes:
                    samples = measure()
                saved.update(samples=as_stored(samples), notes=notes)
        self.notes += saved["notes"]
        return from_stored(saved["samples"])

    def _evaluate(self, backend: Backend) -> pd.DataFrame:
        states, decode = self.split.test, self.settings.decode or backend.has_state_vectors
        if self._control is None:
            return self.encoder.evaluate(states, backend=backend, decode=bool(self.settings.decode))
        states = states if decode else self._some(_MOST_DECODED)
        return self.encoder.evaluate(states, backend=backend, figures=["acceptance"], decode=decode)

    def _some(self, n_samples: int) -> States:
        """Held-out samples at random, the same for a run and for its controls."""
        order = np.random.default_rng(self.settings.seed).permutation(len(self.split.test))
        return self.split.test[np.sort(order[:n_samples])]

    def _round_trip(self) -> pd.DataFrame | None:
        """The fidelity of as many samples as it is cheap to decode. If none, a note says why."""
        backend, why = self.backend, "It was turned off with --no-decode."
        if self.settings.decode:
            # Postselection kept nothing, which has been noted.
            return None
        if self.split.test.is_mixed:
            why = "The states are mixed, so their preparation cannot be run backwards."
        elif self.settings.decode is None and isinstance(backend, Sampled):
            try:
                return self._once("round trip", functools.partial(self._decode_some, backend))
            except (LimitError, BudgetError) as error:
                why = str(error)
        self.notes.append(f"The round trip was not measured. {why}")
        return None

    def _decode_some(self, backend: Sampled) -> pd.DataFrame:
        """Halves the samples until their jobs fit the budget, or a simulator's patience."""
        n_samples = min(_MOST_DECODED, len(self.split.test))
        while True:
            dry, states = backend.dry_run(unlimited=True), self._some(n_samples)
            self.encoder.evaluate(states, backend=dry, figures=["fidelity"])
            seconds = _simulated_seconds(dry)
            fits = dry.used.share_of(backend.left) <= 1 and seconds <= _MOST_SECONDS_TO_DECODE
            if fits or n_samples < 2 * _FEWEST_DECODED:
                break
            n_samples //= 2
        if seconds > _MOST_SECONDS_TO_DECODE:
            raise LimitError(
                f"Simulating {counted(n_samples, 'sample')} would take about {seconds:,.0f} s. "
                "--decode measures them all regardless."
            )
        return self.encoder.evaluate(states, backend=backend, figures=["fidelity"])

    @contextlib.contextmanager
    def _noting_warnings(self) -> Iterator[list[str]]:
        notes: list[str] = []
        with warnings.catch_warnings(record=True) as caught:
            # The record names a stalled fit or a failed qubit, whatever the user has silenced.
            for category in ConvergenceWarning, RuntimeWarning:
                warnings.simplefilter("always", category)
            yield notes
        notes += (str(warning.message) for warning in caught)
        self.notes += notes

    def _needs(self) -> Needs:
        """From a dry run with the least training, which also finds a circuit that will not fit."""
        if not (isinstance(self.backend, Sampled) and self.backend.may_refuse):
            return Needs()
        dry, split = self.backend.dry_run(unlimited=True), self.split
        trial = Procedure(self.settings, split, dry, self._control)
        is_limited = dry.assumes_longest = self.backend.left.is_limited

        def cost(work: Callable[[Backend], object], *, is_least: bool = is_limited) -> Cost:
            before = dry.used
            with warnings.catch_warnings(action="ignore"):
                work(dry.limited(Cost()) if is_least else dry)
            used = dry.used - before
            return dataclasses.replace(used, seconds=used.seconds * _MARGIN_IN_TIME)

        def fit(model: Any, *data: object) -> Cost:
            model.set_params(restarts=1, max_steps=1)
            return cost(lambda backend: model.fit(*data, backend=backend))

        encoder = Cost()
        if is_fitted := self.encoder.__sklearn_is_fitted__():
            trial.encoder.__dict__.update(vars(self.encoder), backend=dry)
        else:
            encoder = fit(trial.encoder, split.train)
        full = evaluation = cost(trial._evaluate, is_least=False)
        if dry.simulates_noise and not (is_fitted or self.backend.is_dry_run):
            _announce_if_slow(dry)
        if is_limited:
            # Calibrations shrink to a tenth of the shots that are left, so twice the rest will do.
            bare = cost(lambda backend: trial._evaluate(backend.minimal()))
            evaluation = dataclasses.replace(full, shots=min(full.shots, 2 * bare.shots))
        classifier = trial.classifier
        if classifier is None:
            return Needs(encoder, evaluation, full_evaluation=full)
        training = fit(classifier, split.train, split.train_labels)
        prediction = cost(lambda _: classifier.predict(split.test))
        return Needs(encoder, evaluation, training, prediction, full)

    def _refuse_if_short(self, needs: Needs) -> None:
        held_out = needs.evaluation + needs.prediction
        needed = (needs.encoder + needs.classifier + held_out).at_least(
            held_out * (1 / _MOST_RESERVED)
        )
        if not isinstance(self.backend, Sampled):
            return
        executor = self.backend.executor
        if needed.share_of(executor.available) > 1:
            what = f"Measuring {len(self.split.test):,} held-out samples, with a little training,"
            raise BudgetError(executor.budget.shortfall(what, needed, executor.available))


def _simulated_seconds(dry: Sampled) -> float:
    return sum(map(dry.target.simulated_seconds, dry.executor.planned or ()))


def _announce_if_slow(dry: Sampled) -> None:
    if (seconds := _simulated_seconds(dry)) > _SECONDS_TO_ANNOUNCE:
        _LOG.warning(
            "Simulating the held-out samples under noise takes about %.0f minutes, and any "
            "training from shots comes on top. Fewer samples or qubits would be quicker.",
            seconds / 60,
        )
