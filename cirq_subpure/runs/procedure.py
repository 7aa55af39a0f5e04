"""What a run does: fit on the training rows, then measure on the rows held out."""

import warnings

import pandas as pd
from sklearn.exceptions import ConvergenceWarning

from cirq_subpure.backends.protocol import Backend
from cirq_subpure.errors import BudgetError
from cirq_subpure.models.classifier import CompressedClassifier
from cirq_subpure.models.encoder import SubsystemEncoder
from cirq_subpure.options.settings import Settings
from cirq_subpure.recording.cost import Cost
from cirq_subpure.runs.data import Split

_MOST_RESERVED = 0.8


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
        self.encoder = SubsystemEncoder(
            **settings.arguments("Encoder"), backend=backend, random_state=settings.seed
        )
        self.classifier = None
        if split.has_labels:
            self.classifier = CompressedClassifier(
                self.encoder, **settings.arguments("Classifier"), random_state=settings.seed
            )

    def check(self) -> None:
        """Refuses labels or settings that the classifier would, before the encoder is trained."""
        if self.classifier is not None:
            labels = self.split.labels_of(self.split.train)
            self.classifier.check(labels, len(labels), self.backend)

    def measure(self) -> pd.DataFrame:
        """Does everything that needs the backend, and returns a row for each held-out sample."""
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", ConvergenceWarning)
            samples = self._measure()
        self.warnings = list(dict.fromkeys(str(warning.message) for warning in caught))
        return samples

    def _measure(self) -> pd.DataFrame:
        train, test, split = self.split.train, self.split.test, self.split
        self.check()
        to_evaluate, to_predict = self._reserves()
        self.encoder.fit(train, backend=self._keeping(to_evaluate + to_predict))
        samples = self.encoder.evaluate(test, decode=self.settings.decode)
        if self.classifier is None:
            return samples
        self.classifier.fit(train, split.labels_of(train), backend=self._keeping(to_predict))
        return samples.assign(label=split.labels_of(test), predicted=self.classifier.predict(test))

    def _keeping(self, reserve: Cost) -> Backend:
        return self.backend.limited(self.backend.left - reserve)

    def _reserves(self) -> tuple[Cost, Cost]:
        """What the held-out samples will need, which training must therefore leave."""
        settings, n_test = self.settings, len(self.split.test)
        to_evaluate = self.backend.evaluation_cost(n_test, decode=settings.decode)
        # The joint read-out has three pilots of its own.
        points = 0 if self.classifier is None else 4 if settings.readout == "joint" else 1
        to_predict = Cost(shots=n_test * points * (self.backend.repetitions or 0))
        needed = to_evaluate + to_predict
        if needed.share_of(self.backend.left) > _MOST_RESERVED:
            raise BudgetError(
                f"Measuring {n_test:,} held-out samples takes {needed.shots:,.0f} shots, which "
                f"leaves too few of max_repetitions={settings.max_repetitions:,} to train with. "
                f"Raise it to {needed.shots / _MOST_RESERVED:,.0f} or more, or lower repetitions."
            )
        return to_evaluate, to_predict
