"""The variational classifier on compressed states."""

import copy
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Self, cast

import cirq
import numpy as np
import pandas as pd
import scipy.special
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, clone
from sklearn.metrics import accuracy_score
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d

from cirq_subpure import tracking
from cirq_subpure.arrays import Reals
from cirq_subpure.backends.exact import Exact, as_backend
from cirq_subpure.backends.protocol import Backend
from cirq_subpure.backends.states import Data, States, reordered
from cirq_subpure.circuits.cut import ALWAYS_WHOLE
from cirq_subpure.circuits.lowering import is_real_circuit
from cirq_subpure.circuits.readout import Readout, default_width
from cirq_subpure.circuits.stage_2 import ANY_OUTCOME, Stage2
from cirq_subpure.datasets.encoding import Labels
from cirq_subpure.digests import short_digest, to_hash
from cirq_subpure.estimates.summary import accuracy
from cirq_subpure.models.autoencoder import TrashAutoencoder
from cirq_subpure.models.base import TrainedModel, parameters_of, training_backend
from cirq_subpure.models.compressor import Compressor
from cirq_subpure.models.encoder import SubsystemEncoder
from cirq_subpure.models.readout_fit import (
    Reader,
    ReadoutFit,
    Targets,
    best_class,
    check_readout_memory,
    simulated_frequencies,
)
from cirq_subpure.options.settings import Settings
from cirq_subpure.tracking import StoreLike
from cirq_subpure.training.hooks import Trace
from cirq_subpure.training.schedules import classifier_schedule


@dataclasses.dataclass(repr=False, eq=False)
class CompressedClassifier(ClassifierMixin, TrainedModel):  # type: ignore[misc]
    """Classifies states by a trained circuit V on their compressed form.

    It wraps an encoder, instead of following one in a `Pipeline`, because a sampler cannot hand
    state vectors from one step to the next.

    Args:
        encoder: A `SubsystemEncoder`, which is the default, or a `TrashAutoencoder`. A fitted one
            is used as it is; otherwise a clone is fitted first.
        readout: "joint" applies one V to the compact states that are kept (the paper's §3).
            "indexed" applies V₀ or V₁ as the index qubit says, and keeps every shot (Appendix A).
            That is the compact state only of a fold with any outcome, and otherwise a random half.
            "split" reads both halves, with no fold (§5). "auto" reads the kept compact states:
            it is "indexed" for a fold with any outcome, and otherwise "joint".
        depth: The ladder layers in V; by default one for each of `read_qubits`, or two for "z", or
            three for more than two classes (two from shots). "joint" doubles that, but not if it
            is read on a processor, where it has at most one layer a qubit.
        read_qubits: How many qubits of each half V acts on and the shots read. By default all if
            a half has up to 10, and otherwise 4.
        observable: "z" is the paper's: the sign of one qubit's ⟨Z⟩, for two classes. "fitted"
            reads every qubit in the same shots, and learns a weight for each outcome.
        repetitions: The shots that the model will be read with. Weights that are fitted on the
            exact backend allow for their noise; on any other they are fitted to its own shots.
        optimizer: As for `SubsystemEncoder`, and so are the arguments that follow. A function is
            given the squared error to ±1 labels.
        initial_angles: The first start, by the symbols in `readout_.names`.
        callback: Called with each `Step` of training V.
        restarts: The most starting points.
        max_steps: The most steps from one start.
        learning_rate: The first step size.
        batch_size: The samples in a step.
        train_on: "exact" trains V by simulation, and fits only the weights on the backend. The
            encoder's by default.
        warm_start: Train the fitted V further, on this or another backend.
        backend: The encoder's by default. It may be changed after fitting.
        store: A `Store`, or its path. The encoder's by default.
        random_state: A seed.

    Attributes:
        classes_: The labels, sorted.
        encoder_: The fitted encoder.
        readout_: The circuit V and its symbols.
        angles_: Their values.
        observables_: The value of each outcome, a column a class (one column for two classes).
        history_: A row for each step of training V.
        run_id_: The run in `store`.
    """

    encoder: Compressor | None = None
    _: dataclasses.KW_ONLY
    readout: str = Settings.readout
    depth: int | None = None
    read_qubits: int | None = None
    observable: str = Settings.observable
    repetitions: int = Settings.repetitions

    stage_name = "classifier"
    _option_prefix = "classifier_"

    def _set_fitted(
        self, encoder: Compressor, readout: Readout, angles: Reals, observables: Reals
    ) -> None:
        self.encoder_, self.readout_ = encoder, readout
        self.angles_, self.observables_ = angles, observables

    def fit(
        self,
        X: Data,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        backend: Backend | None = None,
    ) -> Self:
        """Trains V and its observables.

        V is trained on the squared error to ±1 labels, on at most 4,096 samples. From shots it
        takes at most 12 for each outcome, or 48 a class if that is more. A fitted observable is
        then found by logistic regression. V's starting angles are kept if they do better than the
        trained ones.

        Args:
            X: As for `SubsystemEncoder.fit`.
            y: The labels, which may be of any type.
            sample_weight: How much each sample counts for V and its observables. Only the ratios
                matter. A sample of weight 0 is left out, of an encoder that is fitted here too.
            backend: Where to train, if not on the classifier's own backend.
        """
        states, where = States.of(X), self._backend(backend)
        seed = tracking.seed_for(self, where)
        settings, targets = self.check(y, len(states), where, sample_weight)
        classes, hooks = targets.classes, self._hooks(where)
        if len(targets.rows) < len(states):
            states = states[targets.rows]
        start = None
        if self._check_warm_start("readout", "depth", "read_qubits"):
            encoder, readout, start = self.encoder_, self.readout_, self.angles_
        else:
            encoder = self._own_encoder(seed)
            readout_of = functools.partial(_readout, settings, len(classes), where)
            if not encoder.__sklearn_is_fitted__():
                _check_readout(states, encoder, encoder._backend(backend), where, readout_of)
                encoder.fit(states, backend=backend)
            is_real = states.is_real and is_real_circuit(encoder.fitted_.circuit)
            readout = readout_of(encoder.fitted_.stage_2, is_real)
        encoder.input_form_.check(states.form, encoder)
        states = reordered(states, encoder.fitted_.order)
        inputs = {
            "encoder": encoder,
            "warm_start": start,
            "initial_angles": hooks.first_angles(readout.names),
            "sample_weight": targets.weights if (targets.weights != 1).any() else None,
        }
        with tracking.fitting(self, where, seed, states, inputs, classes[targets.codes]) as fit:
            if fit.stored:
                self.restore(fit.stored["classifier"], encoder)
            else:
                is_open = start is None and settings.readout == "auto"
                if is_open and fit.has_paid_for("readout", "indexed", "split"):
                    # Release 0.2 began it with its own default, and those shots must not be lost.
                    readout = readout_of(encoder.fitted_.stage_2, is_real, "indexed")
                training = training_backend(fit.backend, settings)
                fit.trace = Trace(self.stage_name, training, hooks.callback)
                reader, rng = Reader(encoder.fitted_.circuit, readout), np.random.default_rng(seed)
                fitted = ReadoutFit(
                    reader, states, targets.codes, targets.weights, settings, rng, fit.trace, hooks
                )
                self._set_fitted(encoder, readout, *fitted.run(fit.backend, start))
                self.history_ = fit.trace.to_frame()
            # As they were given, which a store does not keep.
            self.classes_ = classes
            self._set_input_form(states.form)
        return self

    def check(
        self, y: ArrayLike, n_samples: int, backend: Backend, sample_weight: ArrayLike | None = None
    ) -> tuple[Settings, Targets]:
        """Refuses bad labels or settings, which is best done before shots go on the encoder.

        Args:
            y: The labels.
            n_samples: How many there must be.
            backend: Where it would train.
            sample_weight: As for `fit`.
        """
        hooks, settings = self._hooks(backend), self._own_settings()
        classifier_schedule(training_backend(backend, settings), settings, hooks.optimizer)
        targets = Targets.of(y, sample_weight, n_samples)
        if isinstance(self.encoder, TrashAutoencoder) and settings.readout not in ("auto", "joint"):
            raise ValueError(
                f"The {settings.readout} read-out acts on two halves, and an autoencoder has none. "
                "Leave readout out."
            )
        if settings.observable == "z" and len(targets.classes) > 2:
            raise ValueError(
                f"The sign of ⟨Z⟩ tells two classes apart, and there are {len(targets.classes)}. "
                "Use observable='fitted'."
            )
        return settings, targets

    def check_memory(self, states: States, stage_2: Stage2, backend: Backend) -> None:
        """Refuses, before the encoder is trained, a fit whose state vectors would not fit."""
        settings = self._own_settings()
        readout = _readout(settings, 2, backend, stage_2, states.is_real)
        check_readout_memory(training_backend(backend, settings), states, readout, trains=True)

    def _own_settings(self) -> Settings:
        settings = self._checked_settings()
        train_on = settings.train_on or getattr(self.encoder, "train_on", None)
        return dataclasses.replace(settings, train_on=train_on)

    def decision_function(self, X: Data, *, backend: Backend | None = None) -> Reals:
        """Each class's expectation; for two classes one column, positive for `classes_[1]`.

        Args:
            X: Data of the form that was fitted.
            backend: Where to measure, if not on the classifier's own backend.
        """
        scores = self._scores(X, backend)
        return scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: Data, *, backend: Backend | None = None) -> Labels:
        """The labels, as they were given to `fit`."""
        best = best_class(self._scores(X, backend))
        return self.classes_[best]

    def predict_proba(self, X: Data, *, backend: Backend | None = None) -> Reals:
        """A probability for each of `classes_`. The largest is that of the class predicted.

        With a fitted observable they are its logistic regression's. With "z" they are the chances
        that one shot names each class, (1 ∓ ⟨Z⟩) / 2, which nothing has calibrated.
        """
        scores = self._scores(X, backend)
        if len(self.classes_) > 2:
            return np.asarray(scipy.special.softmax(scores, axis=1))
        if self.settings_["observable"] == "z":
            # Mitigation can take an expectation past ±1.
            second = np.clip((1 + scores) / 2, 0, 1)
        else:
            second = scipy.special.expit(scores)
        return np.hstack([1 - second, second])

    def score(
        self,
        X: Data,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        backend: Backend | None = None,
    ) -> float:
        """The share of right predictions."""
        states = self._states(X)
        check_consistent_length(states, y, sample_weight)
        best = best_class(self._scores(states, backend, column_or_1d(y)))
        return float(accuracy_score(y, self.classes_[best], sample_weight=sample_weight))

    def readout_circuit(self) -> cirq.Circuit:
        """V and its measurement "m", on the compact state as `cirq.LineQubit.range(n_qubits_out_)`.

        The frequencies of its outcomes, times `observables_`, are the `decision_function`.

        Raises:
            ValueError: If the model reads the halves, and not the compact state.
        """
        check_is_fitted(self)
        if not self.readout_.reads_compact_state:
            raise ValueError(
                f"The {self.readout_.kind} read-out reads the halves, and not the compact states "
                "that this fold keeps. Fit with readout='auto'."
            )
        angles = dict(zip(self.readout_.names, self.angles_.tolist(), strict=True))
        return cirq.resolve_parameters(self.readout_.on_compact(), angles)

    def simulated_predictions(self, X: Data, seed: int = 0) -> Labels:
        """The labels that `repetitions` noiseless shots might give, as (draws, samples)."""
        states, rng = self._states(X), np.random.default_rng(seed)
        (measured,) = self._reader.distributions(Exact(), states, self.angles_)
        shots = self._reader.kept_shots(states, self.repetitions)
        draws = simulated_frequencies(measured, shots, self.readout_, rng)
        return np.take(self.classes_, best_class(draws @ self.observables_))

    @property
    def _reader(self) -> Reader:
        return Reader(self.encoder_.fitted_.circuit, self.readout_)

    def _scores(self, X: Data, backend: Backend | None, labels: Labels | None = None) -> Reals:
        """A column for each of `observables_`. The `labels` are only for the record."""

        def measure(backend: Backend, states: States) -> pd.DataFrame:
            (measured,) = self._reader.distributions(backend, states, self.angles_)
            scores = measured @ self.observables_
            samples = pd.DataFrame(scores).add_prefix("score_")
            samples["predicted"] = self.classes_[best_class(scores)]
            return samples if labels is None else samples.assign(label=labels)

        samples = self._measured("predict", measure, X, backend)
        return samples[[f"score_{i}" for i in range(self.observables_.shape[1])]].to_numpy(
            copy=True
        )

    def _states(self, X: Data) -> States:
        return reordered(super()._states(X), self.encoder_.fitted_.order)

    def to_dict(self) -> dict[str, Any]:
        """The fitted state, without the encoder's, as JSON values and arrays."""
        check_is_fitted(self)
        return {
            # A stored fit may have had another default.
            "settings": self.settings_ | {"readout": self.readout_.kind},
            "classes": self.classes_.tolist(),
            "depth": int(self.readout_.depth),
            "complex_gates": self.readout_.complex_gates,
            "width": self.readout_.width,
            "angles": self.angles_,
            "observables": self.observables_,
        }

    @classmethod
    def from_dict(cls, state: dict[str, Any], encoder: Compressor) -> Self:
        """A fitted classifier around a fitted encoder."""
        model = cls(encoder, **parameters_of(state["settings"]))
        model._checked_settings()
        model.restore(state, encoder)
        model.settings_ |= state["settings"]
        return model

    def restore(self, state: dict[str, Any], encoder: Compressor) -> Self:
        """Takes on the fit that `to_dict` gave, and keeps its own parameters."""
        self.classes_ = np.array(state["classes"])
        if state["settings"]["readout"] == "auto":
            raise ValueError("The classifier does not say which read-out was fitted.")
        readout = Readout(
            state["settings"]["readout"],
            encoder.fitted_.stage_2,
            state["depth"],
            complex_gates=state["complex_gates"],
            width=state.get("width"),
        )
        self._set_fitted(encoder, readout, state["angles"], state["observables"])
        n_columns = 1 if len(self.classes_) == 2 else len(self.classes_)
        shapes = (len(readout.names),), (readout.n_outcomes, n_columns)
        if (self.angles_.shape, self.observables_.shape) != shapes:
            raise ValueError(f"The classifier's angles and observables must have shapes {shapes}.")
        self._set_input_form(encoder.input_form_)
        return self

    def fingerprint(self, *, rounded: bool = False) -> str:
        own = (to_hash(values, rounded=rounded) for values in (self.angles_, self.observables_))
        return short_digest(self.encoder_.fingerprint(rounded=rounded), *own)

    def parts(self) -> dict[str, Any]:
        check_is_fitted(self)
        return {"encoder": self.encoder_.to_dict(), "classifier": self.to_dict()}

    def _backend(self, given: Backend | None) -> Backend:
        return as_backend(given or self.backend or getattr(self.encoder, "backend", None))

    def own_store(self) -> StoreLike | None:
        return getattr(self.encoder, "store", None) if self.store is None else self.store

    def _own_encoder(self, seed: int) -> Compressor:
        """A copy of the encoder if it is fitted, and otherwise one to fit."""
        encoder = SubsystemEncoder() if self.encoder is None else self.encoder
        if not isinstance(encoder, Compressor):
            raise ValueError(
                f"encoder must be a SubsystemEncoder or a TrashAutoencoder, got {encoder!r}."
            )
        if encoder.__sklearn_is_fitted__():
            # A snapshot, so that fitting the encoder again does not change this model.
            return copy.copy(encoder)
        inherited = {name: getattr(self, name) for name in ("backend", "store", "train_on")}
        inherited["random_state"] = seed
        unset = {name: value for name, value in inherited.items() if getattr(encoder, name) is None}
        # The backend's clone would be held to the rules of a search, and a hook's would keep what
        # it collects from the user.
        shared = {name: getattr(encoder, name) for name in ("backend", "optimizer", "callback")}
        return cast(Compressor, clone(encoder).set_params(**shared | unset))

    def description(self) -> dict[str, Any]:
        """The columns of a run that say what the fitted model reads."""
        reads = "compact state" if self.readout_.reads_compact_state else "halves"
        return {"fitted_readout": self.readout_.kind, "classifier_reads": reads}

    def figures_of_fit(
        self, states: States, labels: Labels | None, backend: Backend
    ) -> tuple[dict[str, Any], None]:
        """What the fit's own run shows. An accuracy that costs no shots is on the training data."""
        figures = {"encoder_run_id": getattr(self.encoder_, "run_id_", None), **self.description()}
        if not backend.takes_shots:
            right = accuracy(self.predict(states, backend=backend), np.asarray(labels))
            figures |= {"accuracy": right, "evaluated_on": "train"}
        return figures, None


def _check_readout(
    states: States,
    encoder: Compressor,
    encoder_backend: Backend,
    backend: Backend,
    readout_of: Callable[..., Readout],
) -> None:
    """Refuses a read-out that is too wide to simulate under noise, before `encoder` is trained."""
    if not backend.simulates_noise or backend.is_dry_run:
        return
    if not encoder_backend.takes_shots or states.n_qubits <= ALWAYS_WHOLE:
        return
    # One step of a dry run gives the encoder's wiring, and so the read-out's light cone.
    trial = copy.copy(encoder).set_params(
        restarts=1, max_steps=1, optimizer=Settings.optimizer, callback=None, store=None
    )
    fitted = trial.fit(states, backend=encoder_backend.dry_run(unlimited=True)).fitted_
    readout = readout_of(fitted.stage_2, is_real=True)
    backend.readout_prices(reordered(states, fitted.order), fitted.circuit, readout)


def _readout(
    settings: Settings,
    n_classes: int,
    backend: Backend,
    stage_2: Stage2,
    is_real: bool,
    kind: str | None = None,
) -> Readout:
    kind, depth = kind or settings.readout, settings.classifier_depth
    if kind == "auto":
        kind = "indexed" if stage_2.kind == ANY_OUTCOME else "joint"
    width = min(settings.read_qubits or default_width(stage_2), len(stage_2.compact) - 1)
    if depth is None:
        # Layers for each qubit of a half. From shots, more angles take more training.
        layers = 2 if settings.observable == "z" else 1
        if n_classes > 2:
            layers = 2 if training_backend(backend, settings).takes_shots else 3
        depth = layers * max(width, 1)
        if kind == "joint":
            depth = min(depth, width + 1) if backend.gate_error else 2 * depth
    return Readout(kind, stage_2, depth, complex_gates=not is_real, width=width)
