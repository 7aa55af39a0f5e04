"""The encoder: Stage 1 is trained, and Stage 2 follows from it."""

import dataclasses
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import cirq
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted

from cirq_subpure import datasets, limits
from cirq_subpure.arrays import Amplitudes, Reals
from cirq_subpure.backends import compact
from cirq_subpure.backends.encoded import Encoded, decoded_chains
from cirq_subpure.backends.exact import as_backend
from cirq_subpure.backends.form import InputForm
from cirq_subpure.backends.protocol import Backend
from cirq_subpure.backends.states import Data, States
from cirq_subpure.circuits import serialization, synthesis
from cirq_subpure.circuits.ansatz import Ansatz
from cirq_subpure.circuits.cut import Cut
from cirq_subpure.circuits.encoder import FittedEncoder
from cirq_subpure.datasets.matrix_products import as_matrix_products
from cirq_subpure.estimates.summary import figures_of
from cirq_subpure.models.base import circuit_name, digest, training_backend
from cirq_subpure.models.recorded import RecordedModel, angles_name, parameters_of
from cirq_subpure.options.settings import Settings
from cirq_subpure.recording.journal import StoreLike
from cirq_subpure.recording.results import Metrics, ModelState, Results
from cirq_subpure.seeds import RandomState, seed_of
from cirq_subpure.simulation.statevector import halves
from cirq_subpure.training.hooks import Angles, Callback, OwnOptimizer
from cirq_subpure.training.objectives import as_ansatz
from cirq_subpure.training.schedules import for_wide_registers
from cirq_subpure.training.stage_1 import OneAnsatz, Strategy, Task
from cirq_subpure.training.trace import Trace

if TYPE_CHECKING:
    from quimb.tensor import MatrixProductState


class SubsystemEncoder(TransformerMixin, RecordedModel):  # type: ignore[misc]
    """Compresses n qubits to max(n_a, n − n_a) + 1 by purifying two halves and folding them.

    Args:
        ansatz: "ladder" (the paper's), "brick", "complex-ladder", "complex-brick", "cone", "dense"
            (the best unitary of any depth), an `Ansatz`, or a symbolic circuit. "auto" is the
            ladder, or past 30 qubits the cone, and is complex for complex data.
        depth: The layers of a named ansatz, or "auto" to add layers until held-out purity stops
            improving. By default "auto", but 3 from shots, past 30 qubits, with `initial_angles`
            and with an `optimizer` that is a function.
        n_a: The qubits in A; half by default, rounded down.
        blocks: Purify more than two blocks: the most qubits in one (1 for single qubits), or a
            list of their sizes. `purity` is then the blocks' mean.
        cost: "purity" (the paper's Eq. 2) or "entropy" (Eq. 1).
        optimizer: "lbfgs", "gd", "adam", "adaptive", "spsa" or "rotosolve". "auto" is "lbfgs" on
            the exact backend. On a sampled one it races several starts, at two points a sample.
            Or a function `(objective, angles) -> angles` that minimises the loss which
            `objective.value(angles)` and `objective.value_and_gradient(angles)` give.
        initial_angles: The first start, and by default the only one: an array in the order of the
            ansatz's symbols, or a mapping or resolver with a value for each.
        callback: Called with each `Step`. If it raises StopIteration, training ends there.
        restarts: The most starting points. This and the next three default by optimiser.
        max_steps: The most steps from one start.
        learning_rate: The first step size.
        batch_size: The samples in a step.
        fine_tune: Finish by training on round-trip fidelity itself, which costs some acceptance.
            By default only the dense ansatz does, when it purifies two halves.
        align: Whether to end with shallow gates on each half that raise Stage 2's acceptance.
        train_on: "exact" fits by simulation, whatever backend the model is measured on.
        warm_start: Train the fitted circuit further, on this or another backend.
        backend: Exact by default, or a `Sampled`. It may be changed after fitting.
        store: A `Store`, or its path, that records the fit and resumes it if interrupted.
        random_state: A seed.

    Attributes:
        circuit_: The fitted circuit, alignment included, on `cirq.LineQubit.range(n_qubits_)`.
        ansatz_: The ansatz that was trained.
        angles_: The values of its symbols.
        depth_: Its layers, if it is a named one.
        depths_: With `depth="auto"`, the held-out purity at each depth tried.
        history_: A row for each step of training.
        n_qubits_: The qubits before compression.
        n_qubits_out_: The qubits after.
        n_qubits_run_: The most qubits that Stage 1 ran at once in training. A light cone of a wide
            register has few, and each bond at its ends counts as the qubits that hold it.
        run_id_: The run in `store`.
    """

    def __init__(
        self,
        ansatz: str | Ansatz | cirq.AbstractCircuit = Settings.ansatz,
        *,
        depth: int | str | None = Settings.depth,
        n_a: int | None = None,
        blocks: int | Sequence[int] | None = None,
        cost: str = Settings.cost,
        optimizer: str | OwnOptimizer = Settings.optimizer,
        initial_angles: Angles | None = None,
        callback: Callback | None = None,
        restarts: int | None = None,
        max_steps: int | None = None,
        learning_rate: float | None = None,
        batch_size: int | None = None,
        fine_tune: bool | None = None,
        align: bool = Settings.align,
        train_on: str | None = None,
        warm_start: bool = False,
        backend: Backend | None = None,
        store: StoreLike | None = None,
        random_state: RandomState = None,
    ) -> None:
        self.ansatz = ansatz
        self.depth = depth
        self.n_a = n_a
        self.blocks = blocks
        self.cost = cost
        self.optimizer = optimizer
        self.initial_angles = initial_angles
        self.callback = callback
        self.restarts = restarts
        self.max_steps = max_steps
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.fine_tune = fine_tune
        self.align = align
        self.train_on = train_on
        self.warm_start = warm_start
        self.backend = backend
        self.store = store
        self.random_state = random_state

    def fit(self, X: Data, y: object = None, *, backend: Backend | None = None) -> Self:
        """Trains Stage 1.

        Args:
            X: Anything that `amplitude_encode` takes, `PreparedStates`, or a list of quimb's
                matrix product states.
            y: Ignored.
            backend: Where to train, if not on the encoder's own backend.
        """
        backend, seed = as_backend(backend or self.backend), seed_of(self.random_state)
        strategy, task = self.prepare(States.of(X), backend, seed)
        start = None
        if self._check_warm_start("ansatz", "depth"):
            self.input_form_.check(task.states.form, self)
            start = self.fitted_

        def hashes(coarse: bool) -> dict[str, str]:
            named = {"fingerprint": task.states.fingerprint(coarse=coarse)}
            if start is not None:
                named["warm_start"] = self.fingerprint(coarse=coarse)
            if not isinstance(self.ansatz, str):
                named["ansatz"] = circuit_name(self.ansatz, coarse=coarse)
            if isinstance(strategy, OneAnsatz) and strategy.first_angles is not None:
                named["initial_angles"] = angles_name(strategy.first_angles, coarse=coarse)
            return named

        def train(backend: Backend) -> Trace:
            training = training_backend(backend, task.settings)
            trace = Trace("encoder", training, task.hooks.callback)
            fitted = strategy.fit(dataclasses.replace(task, backend=training, trace=trace), start)
            self._set_fitted(fitted, task.states.form)
            self.history_, self.depths_ = trace.to_frame(), strategy.depths
            return trace

        self._fit_on(
            backend,
            seed=seed,
            hashes=hashes,
            train=train,
            results=lambda backend: self._results(task.states, backend),
            restore=lambda state: self.restore(state["encoder"])._set_input_form(task.states.form),
        )
        self.n_qubits_run_ = task.backend.qubits_run(task.states, self.ansatz_, task.blocks)
        return self

    def prepare(self, states: States, backend: Backend, seed: int) -> tuple[Strategy, Task]:
        """Refuses what `fit` cannot do, before anything is recorded, and returns what it would do.

        Args:
            states: The training data.
            backend: Where it would be measured, and unless `train_on` says otherwise, trained.
            seed: What `random_state` stands for.
        """
        own_ansatz = (
            None if isinstance(self.ansatz, str) else as_ansatz(self.ansatz, states.n_qubits)
        )
        hooks = self._hooks(backend)
        settings = self._settings_beside(hooks, "blocks", *["ansatz"] * (own_ansatz is not None))
        training = training_backend(backend, settings)
        if training.has_state_vectors and not states.are_chains:
            limits.check_training(len(states), states.n_qubits, is_real=states.is_real)
        elif training.has_state_vectors and (settings.fine_tune or settings.ansatz == "dense"):
            states.check_vectors()
        if training.has_state_vectors and limits.is_wide(states.n_qubits) and not hooks.optimizer:
            settings = for_wide_registers(settings)
        cut = Cut.of(states.n_qubits, settings.n_a)
        rng, trace = np.random.default_rng(seed), Trace("encoder", training)
        blocks = cut.blocks(self.blocks)
        task = Task(states, cut, blocks, settings, training, rng, trace, backend.gate_error, hooks)
        return Strategy.choose(task, own_ansatz), task

    @property
    def circuit_(self) -> cirq.Circuit:
        return self.fitted_.circuit

    @property
    def ansatz_(self) -> Ansatz:
        return self.fitted_.ansatz

    @property
    def angles_(self) -> Reals:
        return self.fitted_.angles

    @angles_.setter
    def angles_(self, angles: Reals) -> None:
        raise AttributeError(
            "angles_ cannot be set, since the alignment was fitted after them. To use other "
            "angles, fit SubsystemEncoder(encoder.ansatz_.resolve(angles))."
        )

    def evaluate(
        self,
        X: Data,
        *,
        backend: Backend | None = None,
        amplify: bool = False,
        decode: bool = False,
    ) -> pd.DataFrame:
        """Measures both stages, a row a sample.

        Args:
            X: Data of the form that was fitted.
            backend: Where to measure, if not on the encoder's own backend.
            amplify: Also run amplitude amplification, adding `rounds` and `amplified`.
            decode: On a sampled backend, measure `fidelity` by running the decoder, which takes
                two copies of Stage 2 at once. Otherwise it is NaN there: not measured.

        Returns:
            `input_purity`, `purity` and its `stderr`, `acceptance`, `fidelity`, each one's error
            as `<name>_stderr`, `purity_b`, `purity_whole`, and Stage 2's `outcome` and `flip`.
            The exact backend adds `truncation`, which is 0 unless the states are matrix products.
        """
        states = self._states(X)

        def measure(backend: Backend) -> pd.DataFrame:
            return backend.evaluate(states, self.fitted_, amplify=amplify, decode=decode)

        backend = as_backend(backend or self.backend)
        return self._measure(states, backend, "evaluate", measure, amplify=amplify, decode=decode)

    def score(self, X: Data, y: object = None, *, backend: Backend | None = None) -> float:
        """The mean purity after encoding."""
        states = self._states(X)

        def measure(backend: Backend) -> pd.DataFrame:
            probe = backend.purity_probe(states, self.ansatz_, self.fitted_.blocks)
            return probe.estimate(self.angles_).set_axis(pd.Index(states.rows, name="sample"))

        samples = self._measure(states, as_backend(backend or self.backend), "score", measure)
        return float(samples["purity"].mean())

    def transform(self, X: Data) -> "Amplitudes | list[MatrixProductState]":
        """The compact state vectors, index qubit first.

        They are a list of matrix product states if `X` is, or if it is simulated as such.
        These are always simulated, since no sampler returns a state vector. On a sampled backend
        a warning says so.
        """
        states = self._states(X)
        if not as_backend(self.backend).has_state_vectors:
            message = "transform simulates the fitted circuit exactly; it uses none of the shots."
            warnings.warn(message, stacklevel=3)
        return Encoded.of(states, self.circuit_).compact(self.fitted_.cut)

    def inverse_transform(self, Z: ArrayLike) -> "Amplitudes | list[MatrixProductState]":
        """Unit vectors on `n_qubits_` qubits, decoded from compact states alone.

        A state has no global phase, so each is given the one that makes its largest amplitude
        positive. Matrix product states are decoded to matrix product states.
        """
        check_is_fitted(self)
        if as_matrix_products(Z) is not None:
            return decoded_chains(States.of(Z, "Z").chains, self.circuit_, self.fitted_.cut)
        folded = datasets.amplitude_encode(Z)
        width = np.shape(Z)[-1]
        if width != 2**self.n_qubits_out_:
            raise ValueError(
                f"Z has {width} amplitudes a row, and this encoder's compact states have "
                f"{2**self.n_qubits_out_}."
            )
        decoded = halves.evolve(self.circuit_, compact.unfold(folded, self.fitted_.cut), back=True)
        largest = np.take_along_axis(decoded, np.abs(decoded).argmax(axis=1, keepdims=True), axis=1)
        return decoded / np.sign(largest)  # type: ignore[no-any-return]

    def schmidt_spectra(self, X: Data) -> pd.DataFrame:
        """The Schmidt decomposition of each encoded state across the cut, by simulation.

        Returns:
            A row for each `sample` and `rank` (from 0): the `coefficient`, its square `weight`,
            and the `cumulative` weight, which is what entanglement forging keeps at that rank.
            For matrix product states the ranks stop at the largest bond.
        """
        states = self._states(X)
        values = Encoded.of(states, self.circuit_).schmidt_coefficients(self.fitted_.cut)
        sample, rank = np.meshgrid(states.rows, np.arange(values.shape[1]), indexing="ij")
        columns = {"sample": sample, "rank": rank, "coefficient": values, "weight": values**2}
        columns["cumulative"] = np.cumsum(values**2, axis=1)
        return pd.DataFrame({name: column.ravel() for name, column in columns.items()})

    def to_gates(self) -> cirq.Circuit:
        """`circuit_` in one- and two-qubit gates, equal to it up to global phase."""
        check_is_fitted(self)
        return synthesis.to_gates(self.circuit_)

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

    def fingerprint(self, *, coarse: bool = False) -> str:
        return digest(serialization.fingerprint(self.circuit_, coarse=coarse), self.fitted_.cut)

    def to_dict(self) -> dict[str, Any]:
        """The fitted state as JSON values and arrays, which `from_dict` reads."""
        depths = None if self.depths_ is None else self.depths_.to_dict("list")
        state = {"settings": self.settings_, "input": vars(self.input_form_), "depths": depths}
        return state | self.fitted_.to_dict()

    @classmethod
    def from_dict(cls, state: dict[str, Any]) -> Self:
        """A fitted encoder on the exact backend."""
        settings = parameters_of(state["settings"])
        if str(settings["ansatz"]).startswith("circuit:"):
            settings["ansatz"] = FittedEncoder.from_dict(state).ansatz
        encoder = cls(**settings).restore(state)
        encoder.settings_ |= state["settings"]
        return encoder

    def restore(self, state: dict[str, Any]) -> Self:
        """Takes on the fit that `to_dict` gave, and keeps its own parameters."""
        fitted = FittedEncoder.from_dict(state)
        if "resolved_at" in state and cirq.is_parameterized(self._own_circuit):
            # The store has the circuit only without its symbols.
            own = as_ansatz(self._own_circuit, fitted.cut.n_qubits)
            fitted = dataclasses.replace(fitted, ansatz=own, angles=state["resolved_at"])
        self._set_fitted(fitted, InputForm.from_dict(state["input"]))
        self.depths_ = pd.DataFrame(state["depths"]) if state.get("depths") else None
        return self

    @property
    def _own_circuit(self) -> Any:
        return getattr(self.ansatz, "circuit", self.ansatz)

    def _model_state(self) -> ModelState:
        return {"encoder": self.to_dict()}

    def _set_fitted(self, fitted: FittedEncoder, form: InputForm) -> None:
        self.fitted_, self.depth_ = fitted, fitted.depth
        self.n_qubits_, self.n_qubits_out_ = fitted.cut.n_qubits, fitted.cut.width + 1
        self._set_input_form(form)

    def _results(self, states: States, backend: Backend) -> Results:
        metrics = Metrics(
            n_qubits=self.n_qubits_, n_qubits_out=self.n_qubits_out_, fitted_depth=self.depth_
        )
        if backend.takes_shots:
            return Results(metrics, self._model_state())
        # These figures cost nothing, though they are on the training data.
        samples = self.evaluate(states, backend=backend)
        metrics = metrics.with_figures(figures_of(samples), evaluated_on="train")
        return Results(metrics, self._model_state(), samples)
