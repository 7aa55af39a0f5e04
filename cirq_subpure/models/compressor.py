"""What both ways to compress share: their fit, their measurements and their circuits."""

import abc
import dataclasses
import functools
import warnings
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Self

import cirq
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted

from cirq_subpure import datasets, limits, tracking
from cirq_subpure.arrays import Amplitudes, Reals
from cirq_subpure.backends.encoded import Encoded, EncodedMPS, decoded_mps_list, decoded_vectors
from cirq_subpure.backends.exact import as_backend
from cirq_subpure.backends.protocol import Backend
from cirq_subpure.backends.request import Request
from cirq_subpure.backends.states import Data, InputForm, States, as_given, reordered
from cirq_subpure.circuits import lowering, serialization
from cirq_subpure.circuits.ansatz import Ansatz, reordered_ansatz
from cirq_subpure.circuits.codec import Codec, FittedEncoder
from cirq_subpure.circuits.cut import Cut, Order
from cirq_subpure.circuits.stage_2 import PER_SAMPLE, Stage2
from cirq_subpure.datasets.matrix_products import as_matrix_products
from cirq_subpure.digests import short_digest
from cirq_subpure.estimates.summary import figures_of
from cirq_subpure.models.base import TrainedModel, parameters_of, training_backend
from cirq_subpure.options.settings import Settings
from cirq_subpure.simulation.statevector.halves import evolve
from cirq_subpure.training import stage_1
from cirq_subpure.training.hooks import Trace
from cirq_subpure.training.objectives import as_ansatz
from cirq_subpure.training.schedules import for_wide_registers
from cirq_subpure.training.stage_1 import Task

if TYPE_CHECKING:
    from quimb.tensor import MatrixProductState


class Compressor(TransformerMixin, TrainedModel):  # type: ignore[misc]
    """The base of `SubsystemEncoder` and `TrashAutoencoder`."""

    stage_name = "encoder"
    ansatz: str | Ansatz | cirq.AbstractCircuit
    n_qubits_run_: int | None
    _fixed_by_warm_start: tuple[str, ...] = ("ansatz", "depth")

    def fit(self, X: Data, y: object = None, *, backend: Backend | None = None) -> Self:
        """Trains the encoder.

        Args:
            X: Anything that `amplitude_encode` takes, `PreparedStates`, or a list of quimb's
                matrix product states.
            y: Ignored.
            backend: Where to train, if not on the encoder's own backend.
        """
        backend = self._backend(backend)
        seed = tracking.seed_for(self, backend)
        task = self.prepare(States.of(X), backend, seed)
        start = self._warm_start(task)
        with tracking.fitting(self, backend, seed, task.states, self._inputs(task, start)) as fit:
            if fit.stored:
                self.restore(fit.stored["encoder"])
            else:
                training = training_backend(fit.backend, task.settings)
                fit.trace = Trace(self.stage_name, training, task.hooks.callback)
                task = dataclasses.replace(task, backend=training, trace=fit.trace, start=start)

                train = functools.partial(stage_1.train, task)
                fitted = self._finished(task, training.within_share(stage_1.TRAINING_SHARE, train))
                self._set_fitted(dataclasses.replace(fitted, subsystem=task.subsystem))
                self.history_, self.depths_ = fit.trace.to_frame(), fit.trace.depths
                self.n_qubits_run_ = stage_1.qubits_run(task, fitted.ansatz)
            self._set_input_form(task.states.form)
        return self

    def _finished(self, task: Task, trained: FittedEncoder) -> FittedEncoder:
        """What is fitted after the ansatz."""
        return trained

    def _inputs(self, task: Task, start: FittedEncoder | None) -> dict[str, object]:
        """What decides the fit, beside the data and the settings."""
        return {
            "warm_start": start and self,
            "ansatz": None if isinstance(self.ansatz, str) else self.ansatz,
            "initial_angles": task.initial_angles,
        }

    def _warm_start(self, task: Task) -> FittedEncoder | None:
        """The circuit to train further, if any."""
        if not self._check_warm_start(*self._fixed_by_warm_start):
            return None
        self.input_form_.check(task.states.form, self)
        return self.fitted_

    def prepare(self, states: States, backend: Backend, seed: int) -> Task:
        """Chooses the circuit, and refuses what `fit` cannot do before anything is recorded.

        Args:
            states: The training data.
            backend: Where it would be measured, and unless `train_on` says otherwise, trained.
            seed: What `random_state` stands for.
        """
        own_ansatz = (
            None if isinstance(self.ansatz, str) else as_ansatz(self.ansatz, states.n_qubits)
        )
        hooks, settings = self._hooks(backend), self._own_settings()
        training = training_backend(backend, settings)
        if training.has_state_vectors and not states.are_mps:
            limits.check_training(len(states), states.n_qubits, is_real=states.is_real)
        elif training.has_state_vectors and (
            settings.fine_tune or settings.ansatz == "dense" or settings.cost == "fidelity"
        ):
            states.check_vectors()
        if training.has_state_vectors and limits.is_wide(states.n_qubits) and not hooks.optimizer:
            settings = for_wide_registers(settings)
        rng, trace = np.random.default_rng(seed), Trace(self.stage_name, training)
        cut = Cut.of(states.n_qubits)
        task = Task(
            states, cut, None, cut.halves, settings, training, rng, trace, backend.gate_error, hooks
        )
        task = self._divided(task)
        order = Order.of(task.subsystem or (), cut.n_qubits)
        task = stage_1.choose_circuit(task, own_ansatz and reordered_ansatz(order, own_ansatz))
        stage_1.check_work(task)
        return task

    @abc.abstractmethod
    def planned_stage_2(self, states: States) -> Stage2:
        """One with the qubits that a fit to these states would give, or one like it."""

    @abc.abstractmethod
    def _divided(self, task: Task) -> Task:
        """The task with this method's halves or its trash."""

    def _own_settings(self) -> Settings:
        # These may be more than an option can, and are checked against the data.
        richer = ["blocks", "subsystem", "trash", *["ansatz"] * (not isinstance(self.ansatz, str))]
        return self._checked_settings(*richer)

    @property
    def circuit_(self) -> cirq.Circuit:
        return self.fitted_.users_circuit

    @property
    def ansatz_(self) -> Ansatz:
        return self.fitted_.users_ansatz

    @property
    def angles_(self) -> Reals:
        return self.fitted_.angles

    @angles_.setter
    def angles_(self, angles: Reals) -> None:
        raise AttributeError(
            "angles_ cannot be set, since more was fitted after them. To use other angles, fit "
            f"{type(self).__name__}(encoder.ansatz_.resolve(angles))."
        )

    def codec(self) -> Codec:
        """The compressor and the decoder as plain Cirq circuits, which export to QASM.

        Raises:
            ValueError: For the paper's fold, which is another circuit for each sample.
        """
        check_is_fitted(self)
        if self.fitted_.stage_2.kind == PER_SAMPLE:
            raise ValueError(
                "This encoder's fold is chosen for each sample, from many copies of it, so it is "
                "no one circuit. Fit with fold='auto'."
            )
        return self.fitted_.codec()

    def evaluate(
        self,
        X: Data,
        *,
        backend: Backend | None = None,
        figures: Iterable[str] | None = None,
        between: cirq.AbstractCircuit | None = None,
        observables: Mapping[str, cirq.PauliSumLike] | None = None,
        amplify: bool = False,
        decode: bool = False,
    ) -> pd.DataFrame:
        """Measures the compressor, a row a sample.

        From shots, each circuit takes the backend's `repetitions`. The paper's fold first takes as
        many pilot shots, which no estimate reuses. A symbol of `PreparedStates` gets a column,
        called `symbol_<name>` if its name could be taken for a figure's.

        Args:
            X: Data of the form that was fitted.
            backend: Where to measure, if not on the encoder's own backend.
            figures: Any of "input_purity", "purity", "acceptance", "fidelity" and "amplified". By
                default the first three, and the fidelity where it takes no shots. An autoencoder's
                purities are those of its compact qubits, and by default only state vectors give
                them. From shots, the fidelity is measured by running the decoder. A fold's has
                2n + 2 qubits, and keeps about (acceptance / 2)² of its shots.
            between: Acts on the compact state, as written, before the decoder or an observable.
                It sees that state as `cirq.LineQubit.range(n_qubits_out_)`. With neither `figures`
                nor `observables`, it adds "fidelity".
            observables: Pauli sums on the same qubits. Each gives a column of its name: its mean
                over the shots that are kept.
            amplify: Adds "amplified": the acceptance after `rounds` of amplitude amplification.
                m rounds lift an acceptance of sin²t to sin²((2m + 1)t).
            decode: Adds "fidelity".

        Returns:
            `input_purity`, `purity`, `acceptance` and `fidelity`, which are NaN unless asked for.
            Each error is `<name>_stderr`, but the purity's is `stderr`. With the purity come
            `purity_b` and `purity_whole`. With the acceptance come Stage 2's `outcome` and `flip`,
            and the `copies` that a decoded state takes beside any pilots. The exact backend adds
            `truncation`, which is 0 unless the states are matrix products.
        """
        states, backend = self._states(X), self._backend(backend)
        asked: dict[str, Any] = {"measurement": "evaluate", "amplify": amplify, "decode": decode}
        if figures is None:
            wanted = self._usual_figures(states, backend)
            decode = decode or backend.has_state_vectors or bool(between and not observables)
        else:
            wanted = [figures] if isinstance(figures, str) else list(figures)
            asked["figures"] = ",".join(sorted(set(wanted)))
        wanted += ["fidelity"] * bool(decode) + ["amplified"] * amplify
        request = Request.of(wanted, between, observables, self.n_qubits_out_)
        asked |= {name: value for name, value in request.describe().items() if value is not None}
        return tracking.measured(
            self, backend, states, lambda on: on.evaluate(states, self.fitted_, request), asked
        )

    def _usual_figures(self, states: States, backend: Backend) -> list[str]:
        return ["input_purity", "purity", "acceptance"]

    def transform(self, X: Data) -> "Amplitudes | list[MatrixProductState]":
        """The compact state vectors, with a fold's index qubit first.

        A fold with any outcome leaves a mixed state, so each branch is given as its heaviest state.
        That decodes alike if the halves are pure, and otherwise better than `evaluate` reports.

        They are a list of matrix product states if `X` is, or if it is simulated as such.
        These are always simulated, since no sampler returns a state vector. On a sampled backend
        a warning says so.
        """
        states = self._simulated(X, "transform")
        return Encoded.of(states, self.fitted_.circuit).compact(self.fitted_.stage_2)

    def encode(self, X: Data) -> "Amplitudes | list[MatrixProductState]":
        """The states on all `n_qubits_` after `circuit_`, before anything is folded or dropped.

        They are simulated, and may be matrix product states, as for `transform`. The circuit ends
        with the alignment, which acts within each block. To leave that out, fit with `align=False`.
        """
        states = as_given(self._simulated(X, "encode"))
        if states.are_mps:
            return [mps.state for mps in EncodedMPS(states, self.circuit_).mps_list()]
        return evolve(self.circuit_, states.vectors)

    def _simulated(self, X: Data, method: str) -> States:
        states = self._states(X)
        if not as_backend(self.backend).has_state_vectors:
            message = f"{method} simulates the fitted circuit exactly; it uses none of the shots."
            warnings.warn(message, stacklevel=4 if method == "transform" else 3)
        return states

    def inverse_transform(self, Z: ArrayLike) -> "Amplitudes | list[MatrixProductState]":
        """Unit vectors on `n_qubits_` qubits, decoded from compact states alone.

        A state has no global phase, so each is given the one that makes its largest amplitude
        positive. Matrix product states are decoded to matrix product states.
        """
        check_is_fitted(self)
        if as_matrix_products(Z) is None:
            compact, size = datasets.amplitude_encode(Z), np.shape(Z)[-1]
            if size == 2**self.n_qubits_out_:
                # Amplitude encoding pads a single qubit to two.
                return decoded_vectors(compact[:, :size], self.fitted_)
            has, wanted = f"{size} amplitudes a row", 2**self.n_qubits_out_
        else:
            states = States.of(Z, "Z")
            if states.n_qubits == self.n_qubits_out_:
                return decoded_mps_list(states.mps_list, self.fitted_)
            has, wanted = f"states of {states.n_qubits} qubits", self.n_qubits_out_
        raise ValueError(f"Z has {has}, and this encoder's compact states have {wanted}.")

    def to_gates(self) -> cirq.Circuit:
        """`circuit_` in one- and two-qubit gates, equal to it up to global phase."""
        check_is_fitted(self)
        return self.fitted_.order.inverse.circuit(lowering.to_gates(self.fitted_.circuit))

    def gate_counts(self) -> dict[str, int]:
        """The numbers of `one_qubit` and `two_qubit` gates in `to_gates()`."""
        sizes = [len(operation.qubits) for operation in self.to_gates().all_operations()]
        return {"one_qubit": sizes.count(1), "two_qubit": sizes.count(2)}

    def get_feature_names_out(self, input_features: object = None) -> NDArray[np.object_]:
        """The basis state of each column of `transform`."""
        check_is_fitted(self)
        size = self.n_qubits_out_
        limits.check_states(1, size, size)
        return np.array([f"{i:0{size}b}" for i in range(2**size)], dtype=object)

    def _states(self, X: Data) -> States:
        return reordered(super()._states(X), self.fitted_.order)

    def fingerprint(self, *, rounded: bool = False) -> str:
        fitted = self.fitted_
        circuit = serialization.fingerprint(fitted.circuit, rounded=rounded)
        own = [] if fitted.stage_2.kind == PER_SAMPLE else [fitted.stage_2.to_dict()]
        if rounded and own and "angle" in own[0]:
            own[0]["angle"] = round(own[0]["angle"], 5)
        return short_digest(circuit, fitted.cut, *fitted.subsystem or (), *own)

    def to_dict(self) -> dict[str, Any]:
        """The fitted state as JSON values and arrays, which `from_dict` reads."""
        check_is_fitted(self)
        depths = (
            None if self.depths_ is None else self.depths_.replace(np.nan, None).to_dict("list")
        )
        state = {"settings": self.settings_, "input": vars(self.input_form_), "depths": depths}
        return state | self.fitted_.to_dict() | {"n_qubits_run": self.n_qubits_run_}

    @classmethod
    def from_dict(cls, state: dict[str, Any]) -> Self:
        """A fitted encoder on the exact backend."""
        settings = parameters_of(state["settings"])
        if str(settings["ansatz"]).startswith("circuit:"):
            settings["ansatz"] = FittedEncoder.from_dict(state).users_ansatz
        encoder = cls(**settings).restore(state)
        encoder._own_settings()
        encoder.settings_ |= state["settings"]
        return encoder

    def restore(self, state: dict[str, Any]) -> Self:
        """Takes on the fit that `to_dict` gave, and keeps its own parameters."""
        fitted = FittedEncoder.from_dict(state)
        circuit: Any = getattr(self.ansatz, "circuit", self.ansatz)
        if "resolved_at" in state and cirq.is_parameterized(circuit):
            # The store has the circuit only without its symbols.
            own = reordered_ansatz(fitted.order, as_ansatz(circuit, fitted.cut.n_qubits))
            fitted = dataclasses.replace(fitted, ansatz=own, angles=state["resolved_at"])
        form = InputForm.from_dict(state["input"])
        if form.n_qubits != fitted.cut.n_qubits:
            raise ValueError(f"Its data has {form.n_qubits} qubits, and its blocks do not.")
        self._set_fitted(fitted)
        self._set_input_form(form)
        self.depths_ = pd.DataFrame(state["depths"]) if state.get("depths") else None
        self.n_qubits_run_ = state.get("n_qubits_run")
        return self

    def parts(self) -> dict[str, Any]:
        return {"encoder": self.to_dict()}

    def _set_fitted(self, fitted: FittedEncoder) -> None:
        self.fitted_, self.depth_ = fitted, fitted.depth
        self.n_qubits_, self.n_qubits_out_ = fitted.cut.n_qubits, len(fitted.stage_2.compact)

    def figures_of_fit(
        self, states: States, labels: object, backend: Backend
    ) -> tuple[dict[str, Any], pd.DataFrame | None]:
        """What the fit's own run shows. Figures that cost no shots are on the training data."""
        figures = {
            "n_qubits": self.n_qubits_,
            "n_qubits_out": self.n_qubits_out_,
            "fitted_depth": self.depth_,
            "fitted_fold": getattr(self, "fold_", None),
        }
        if backend.takes_shots:
            return figures, None
        samples = self.evaluate(states, backend=backend)
        return {**figures, **figures_of(samples), "evaluated_on": "train"}, samples
