"""What a run does: fit on the training rows, then measure on the rows held out."""

import functools
import warnings
from collections.abc import Callable
from typing import TypeVar

import pandas as pd
from sklearn.exceptions import ConvergenceWarning

from cirq_subpure.backends.protocol import Backend
from cirq_subpure.backends.sampled.runner import Runner
from cirq_subpure.errors import BudgetError
from cirq_subpure.models.classifier import CompressedClassifier
from cirq_subpure.models.encoder import SubsystemEncoder
from cirq_subpure.models.own_runs import SAVING_SAMPLES
from cirq_subpure.options.settings import Settings
from cirq_subpure.recording.cost import UNLIMITED, Cost
from cirq_subpure.recording.journal import Saving
from cirq_subpure.runs.data import Split
from cirq_subpure.runs.memory import check_later_stages
from cirq_subpure.runs.objects import encoder_arguments

_MOST_RESERVED = 0.8
# A trained encoder's circuits may be a little longer than the rehearsed one's.
_MARGIN = 1.05
Result = TypeVar("Result")


class Procedure:
    """One run's models and measurements.

    Attributes:
        encoder: The encoder.
        classifier: The classifier around it, or None for data without labels.
        warnings: Those that `measure` met.
    """

    def __init__(self, settings: Settings, split: Split, backend: Backend) -> None:
        self.settings, self.split, self.backend = settings, split, backend
        self.warnings: list[str] = []
        self._reserves = Cost(), Cost()
        self._evaluated = self._predicted = Cost()
        arguments = encoder_arguments(settings)
        if settings.depth is None:
            arguments["depth"] = split.dataset.depth
        self.encoder = SubsystemEncoder(**arguments, backend=backend, random_state=settings.seed)
        self.classifier = None
        if split.has_labels:
            self.classifier = CompressedClassifier(
                self.encoder,
                **settings.arguments("Classifier"),
                repetitions=settings.repetitions,
                random_state=settings.seed,
            )

    def check(self) -> None:
        """Refuses what a later stage would, before the encoder is trained."""
        check_later_stages(self.settings, self.split, self.backend)
        if self.classifier is not None:
            labels = self.split.train_labels
            self.classifier.check(labels, len(labels), self.backend)

    def measure(self) -> pd.DataFrame:
        """Does everything that needs the backend, and returns a row for each held-out sample."""
        self.check()
        if isinstance(self.backend, Runner) and self.backend.may_refuse:
            self._reserve(self.backend)
        return self._measure()

    def _measure(self) -> pd.DataFrame:
        saving_encoder = Saving(SubsystemEncoder.to_dict, self.encoder.restore)
        self._stage("encoder", self._fit_encoder, saving_encoder)
        samples = self._stage("evaluation", self._evaluate, SAVING_SAMPLES)
        classifier = self.classifier
        if classifier is None:
            return samples
        restore = functools.partial(classifier.restore, encoder=self.encoder)
        saving_classifier = Saving(CompressedClassifier.to_dict, restore)
        self._stage("classifier", lambda: self._fit_classifier(classifier), saving_classifier)
        return self._stage("prediction", lambda: self._predict(classifier, samples), SAVING_SAMPLES)

    def _stage(self, name: str, compute: Callable[[], Result], saving: Saving[Result]) -> Result:
        """`Backend.stage`, with the warnings of the stage kept beside its result."""

        def with_warnings() -> tuple[Result, list[str]]:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", ConvergenceWarning)
                result = compute()
            return result, [str(warning.message) for warning in caught]

        both: Saving[tuple[Result, list[str]]] = Saving(
            lambda pair: [saving.save(pair[0]), pair[1]],
            lambda pair: (saving.load(pair[0]), pair[1]),
        )
        result, messages = self.backend.stage(name, with_warnings, both)
        self.warnings = list(dict.fromkeys([*self.warnings, *messages]))
        return result

    def _fit_encoder(self) -> SubsystemEncoder:
        to_evaluate, to_predict = self._reserves
        return self.encoder.fit(self.split.train, backend=self._keeping(to_evaluate + to_predict))

    def _evaluate(self) -> pd.DataFrame:
        before = self.backend.used
        samples = self.encoder.evaluate(self.split.test, decode=self.settings.decode)
        self._evaluated = self.backend.used - before
        return samples

    def _fit_classifier(self, classifier: CompressedClassifier) -> CompressedClassifier:
        train, backend = self.split.train, self._keeping(self._reserves[1])
        return classifier.fit(train, self.split.train_labels, backend=backend)

    def _predict(self, classifier: CompressedClassifier, samples: pd.DataFrame) -> pd.DataFrame:
        before = self.backend.used
        predicted = classifier.predict(self.split.test)
        self._predicted = self.backend.used - before
        return samples.assign(label=self.split.test_labels, predicted=predicted)

    def _keeping(self, reserve: Cost) -> Backend:
        return self.backend.limited(self.backend.left - reserve)

    def _reserve(self, backend: Runner) -> None:
        """Rehearses the held-out measurements, which must fit the device and the budget."""
        try:
            trial = self._trial(backend.rehearsal())
        except BudgetError:
            # This finds by how much it falls short.
            trial = self._trial(backend.rehearsal(UNLIMITED))
        self._reserves = trial._evaluated * _MARGIN, trial._predicted * _MARGIN
        needed = (trial._evaluated + trial._predicted) * (1 / _MOST_RESERVED)
        if needed.share_of(backend.left) > 1:
            what = f"Measuring {len(self.split.test):,} held-out samples, with a little training,"
            raise BudgetError(backend.budget.shortfall(what, needed, backend.left))
        if backend.left.is_limited:
            # The least training must fit beside the reserves, or it would fail after spending.
            self._trial(backend.rehearsal())

    def _trial(self, rehearsal: Backend) -> "Procedure":
        trial = Procedure(self.settings, self.split, rehearsal)
        trial._reserves = self._reserves
        for model in (trial.encoder, trial.classifier):
            if model is not None:
                model.set_params(restarts=1, max_steps=1)
        trial._measure()
        return trial
