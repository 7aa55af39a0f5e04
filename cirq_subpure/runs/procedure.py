"""The experiment itself: fit on the training rows, then measure on the rows held out."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning

from cirq_subpure import baselines
from cirq_subpure.backends.journal import Journal
from cirq_subpure.backends.protocol import Backend
from cirq_subpure.circuits.synthesis import most_two_qubit_gates
from cirq_subpure.datasets.encoding import padded_shape
from cirq_subpure.errors import BudgetError
from cirq_subpure.estimates.summary import accuracy, mean_with_error, shot_error, summarize
from cirq_subpure.models.classifier import CompressedClassifier
from cirq_subpure.models.encoder import SubsystemEncoder
from cirq_subpure.runs.data import Split
from cirq_subpure.runs.remarks import remarks
from cirq_subpure.runs.settings import Settings

_ENCODER_SETTINGS = (
    *("ansatz", "depth", "n_a", "blocks", "cost", "optimizer", "restarts"),
    *("max_steps", "learning_rate", "batch_size", "fine_tune"),
)
_PICTURES = 8
_CALIBRATION_POINTS = 150
_MOST_RESERVED = 0.8


class Experiment:
    """One run's models and measurements.

    Attributes:
        encoder: The encoder.
        classifier: The classifier around it, or None for data without labels.
    """

    def __init__(
        self, settings: Settings, split: Split, backend: Backend, journal: Journal | None = None
    ) -> None:
        self._settings, self._split, self._journal = settings, split, journal
        self._backend, self._test = backend.recording(journal), split.states[split.test]
        self._warnings: list[str] = []
        shared: dict[str, Any] = {
            "backend": backend,
            "store": journal,
            "random_state": settings.seed,
        }
        chosen = {name: getattr(settings, name) for name in _ENCODER_SETTINGS}
        self.encoder = SubsystemEncoder(**chosen, **shared)
        self.classifier = None
        if split.dataset.y is not None:
            self.classifier = CompressedClassifier(
                self.encoder,
                readout=settings.readout,
                depth=settings.classifier_depth,
                observable=settings.observable,
                optimizer=settings.classifier_optimizer,
                **shared,
            )

    def check(self) -> None:
        """Refuses labels or settings that the classifier would, before the encoder is trained."""
        if self.classifier is not None and (labels := self._split.dataset.y) is not None:
            self.classifier.check(labels[self._split.train], len(self._split.train))

    def measure(self) -> pd.DataFrame:
        """Does everything that needs the backend, and returns a row for each held-out sample."""
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", ConvergenceWarning)
            samples = self._measure()
        self._warnings = list(dict.fromkeys(str(warning.message) for warning in caught))
        return samples.reset_index()

    def _measure(self) -> pd.DataFrame:
        split, labels, backend = self._split, self._split.dataset.y, self._backend
        X, classifier = split.X_train, self.classifier
        self.check()
        to_evaluate, to_predict = self._reserves()
        self.encoder.set_params(
            backend=backend.limited(backend.remaining - to_evaluate - to_predict)
        )
        self.encoder.fit(X).set_params(backend=backend)
        samples = self.encoder.evaluate(self._test, decode=self._settings.decode)
        if classifier is None or labels is None:
            return samples
        classifier.set_params(backend=backend.limited(backend.remaining - to_predict))
        classifier.fit(X, labels[split.train]).set_params(backend=backend)
        return samples.assign(label=labels[split.test], predicted=classifier.predict(self._test))

    def _reserves(self) -> tuple[float, float]:
        """The shots that the held-out samples will need, which training must therefore leave."""
        settings, a_point = self._settings, self._backend.repetitions or 0
        # Two swap tests, a pilot and a fold; the joint read-out has three pilots of its own.
        to_evaluate = float(len(self._test) * a_point * (4 + settings.decode))
        points = 0 if self.classifier is None else 4 if settings.readout == "joint" else 1
        to_predict = len(self._test) * a_point * points
        if getattr(self._backend, "mitigate", False):
            to_evaluate += min(to_evaluate / 2, _CALIBRATION_POINTS * max(a_point, 100))
        if (needed := to_evaluate + to_predict) > _MOST_RESERVED * self._backend.remaining:
            raise BudgetError(
                f"Measuring {len(self._test):,} held-out samples takes {needed:,.0f} shots, which "
                f"leaves too few of max_repetitions={settings.max_repetitions:,} to train with. "
                f"Raise it to {needed / _MOST_RESERVED:,.0f} or more, or lower repetitions."
            )
        return to_evaluate, to_predict

    def metrics(self, samples: pd.DataFrame) -> dict[str, Any]:
        """The figures of `Store.runs`, with baselines and remarks."""
        encoder, split = self.encoder, self._split
        metrics: dict[str, Any] = summarize(samples)
        for name in ("accuracy", "accuracy_stderr"):
            metrics[f"test_{name}"] = metrics.pop(name, None)
        if self._settings.baselines:
            metrics |= self._classical_baselines() | self._quantum_baselines()
        metrics |= {
            "evaluated_on": "test",
            "n_qubits": encoder.n_qubits_,
            "n_qubits_out": encoder.n_qubits_out_,
            "fitted_depth": encoder.depth_,
            "two_qubit_gates": most_two_qubit_gates(encoder.circuit_),
            "n_train": len(split.train),
            "n_test": len(split.test),
            "total_repetitions": self._backend.spent,
        }
        noise = shot_error(
            samples["input_purity_stderr"], samples.get("input_purity_common_stderr", 0.0)
        )
        is_product = 1 - samples["input_purity"].mean() < np.clip(2 * noise, 1e-6, 0.03)
        found = remarks(
            self._settings, metrics, is_complex=not split.states.is_real, is_product=is_product
        )
        return metrics | {"notes": "\n".join([*split.notes, *self._warnings, *found])}

    def model(self) -> dict[str, Any]:
        """What `load_model` reads."""
        parts = {
            "scaler": self._split.scaler,
            "encoder": self.encoder,
            "classifier": self.classifier,
        }
        return {name: part.to_dict() for name, part in parts.items() if part is not None}

    def pictures(self) -> dict[str, Any] | None:
        """A few held-out samples beside their round trips, where simulating them is allowed."""
        if self._backend.repetitions is not None:
            return None
        states = self._test[np.unique(np.linspace(0, len(self._test) - 1, _PICTURES).astype(int))]
        original = states.vectors
        decoded = self.encoder.inverse_transform(self.encoder.transform(states))
        decoded = decoded * np.exp(1j * np.angle(np.vecdot(decoded, original)))[:, None]
        shape, image = np.shape(self._split.X)[1:], self._split.dataset.image_shape
        padded = padded_shape(shape)
        if len(shape) == 1:
            is_image = image is not None and image[0] * image[1] == padded[0]
            shape, padded = (image, image) if image and is_image else ((1, *shape), (1, *padded))
        shown = np.real if states.is_real else np.abs
        return {
            name: shown(vectors).reshape(-1, *padded)[:, : shape[0], : shape[1]].copy()
            for name, vectors in (("original", original), ("decoded", decoded))
        }

    def _classical_baselines(self) -> dict[str, Any]:
        split, labels = self._split, self._split.dataset.y
        if labels is None:
            return {}
        known, truth = labels[split.train], labels[split.test]
        # From the numbers themselves: this baseline is classical on every backend.
        vectors = split.states.vectors
        predicted = baselines.classical_predictions(
            vectors[split.train], known, vectors[split.test], self._settings.seed
        )
        commonest = pd.Series(known).mode()[0]
        return accuracy("baseline_accuracy", predicted, truth) | accuracy(
            "majority_accuracy", commonest, truth
        )

    def _quantum_baselines(self) -> dict[str, Any]:
        if self._backend.repetitions is not None:
            return {}
        encoder, kept = self.encoder, self.encoder.n_qubits_out_
        train, test = self._split.states.vectors[self._split.train], self._test.vectors
        ceiling = trained = baselines.autoencoder_ceiling(train, test, kept)
        if self._settings.ansatz != "dense":
            trained = baselines.autoencoder_fidelity(
                train, test, encoder, seed=self._settings.seed, journal=self._journal
            )
        figures = {
            "no_encoder_fidelity": baselines.no_encoder_fidelity(
                train, test, encoder.encoding_.cut
            ),
            "autoencoder_fidelity": trained,
            "autoencoder_ceiling": ceiling,
        }
        metrics: dict[str, Any] = {}
        for name, values in figures.items():
            metrics[name], metrics[f"{name}_stderr"] = mean_with_error(values)
        return metrics
