"""The encoder: Stage 1 is trained, and Stage 2 follows from it."""

import warnings
from collections.abc import Sequence
from typing import Any, Self

import cirq
import numpy as np
import pandas as pd
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted

from cirq_subpure import datasets, limits
from cirq_subpure.arrays import Amplitudes
from cirq_subpure.backends import compact
from cirq_subpure.backends.journal import Journal
from cirq_subpure.backends.protocol import Backend
from cirq_subpure.backends.states import States
from cirq_subpure.circuits import serialization, synthesis
from cirq_subpure.circuits.ansatz import Ansatz
from cirq_subpure.circuits.cut import Cut
from cirq_subpure.estimates.purity import as_input
from cirq_subpure.estimates.summary import summarize
from cirq_subpure.models.base import Model, digest, seed_of
from cirq_subpure.models.inputs import InputForm, read_input
from cirq_subpure.models.stage_1 import Encoding, Stage1, check_choices
from cirq_subpure.simulation.statevector import halves
from cirq_subpure.training.objectives import as_backend
from cirq_subpure.training.schedules import schedule_for

_FIRST_COLUMNS = ["input_purity", "purity", "stderr", "acceptance", "fidelity"]
# The data, its layout for the kernels, the encoded states and their temporaries.
_COPIES = 6


class SubsystemEncoder(TransformerMixin, Model):  # type: ignore[misc]
    """Compresses n qubits to max(n_a, n − n_a) + 1 by purifying two halves and folding them.

    Args:
        ansatz: "ladder" (the paper's), "brick", "complex-ladder", "complex-brick", "dense" (the
            best unitary of any depth), an `Ansatz`, or a symbolic circuit.
        depth: The layers of a named ansatz, or "auto" to add layers until held-out purity stops
            improving.
        n_a: The qubits in A; half by default, rounded down.
        blocks: Purify more than two blocks: the most qubits in one (1 for single qubits), or a
            list of their sizes. `purity` is then the blocks' mean.
        cost: "purity" (the paper's Eq. 2) or "entropy" (Eq. 1).
        optimizer: "lbfgs", "gd", "adam", "adaptive", "spsa" or "rotosolve". "auto" is "lbfgs" on
            the exact backend. On a sampled one it screens with "rotosolve", if the ansatz allows,
            and ends with "adaptive".
        restarts: The most starting points. This and the next three default by optimiser.
        max_steps: The most steps from one start.
        learning_rate: The first step size.
        batch_size: The samples in a step.
        fine_tune: Finish by training on round-trip fidelity itself, which costs some acceptance.
            By default only the dense ansatz does, when it purifies two halves.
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
        run_id_: The run in `store`.
    """

    def __init__(
        self,
        ansatz: str | Ansatz | cirq.AbstractCircuit = "ladder",
        *,
        depth: int | str = 3,
        n_a: int | None = None,
        blocks: int | Sequence[int] | None = None,
        cost: str = "purity",
        optimizer: str = "auto",
        restarts: int | None = None,
        max_steps: int | None = None,
        learning_rate: float | None = None,
        batch_size: int | None = None,
        fine_tune: bool | None = None,
        warm_start: bool = False,
        backend: Backend | None = None,
        store: Any = None,
        random_state: Any = None,
    ) -> None:
        self.ansatz = ansatz
        self.depth = depth
        self.n_a = n_a
        self.blocks = blocks
        self.cost = cost
        self.optimizer = optimizer
        self.restarts = restarts
        self.max_steps = max_steps
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.fine_tune = fine_tune
        self.warm_start = warm_start
        self.backend = backend
        self.store = store
        self.random_state = random_state

    def fit(self, X: Any, y: object = None) -> Self:
        """Trains on `X`: anything that `amplitude_encode` takes, or `PreparedStates`."""
        states, form = read_input(X)
        backend, seed = as_backend(self.backend), seed_of(self.random_state)
        if backend.repetitions is None:
            limits.check_states(len(states), form.n_qubits, _COPIES * (8 if states.is_real else 16))
        cut = Cut.of(form.n_qubits, self.n_a)
        blocks = cut.blocks(self.blocks)
        ansatz = check_choices(
            self.ansatz, self.depth, self.cost, self.fine_tune, cut.n_qubits, backend
        )
        is_sinusoidal = backend.repetitions is not None and (
            isinstance(ansatz, str) or ansatz.has_plain_angles
        )
        schedule = schedule_for(
            backend, self.optimizer, is_sinusoidal=is_sinusoidal, **self._overrides()
        )
        if ansatz == "dense" and (
            self.optimizer not in ("auto", "lbfgs") or self.learning_rate or self.batch_size
        ):
            raise ValueError(
                "The dense ansatz is trained by L-BFGS on all the samples, so it takes no other "
                "optimizer, and no learning_rate or batch_size."
            )
        start = None
        if self._check_warm_start("ansatz", "depth"):
            self.input_form_.check(form, self)
            start = self.encoding_

        def identify() -> tuple[dict[str, Any], str]:
            warm = {} if start is None else {"warm_start": self.fingerprint()}
            return {"seed": seed, **warm}, states.fingerprint()

        with self._run(backend, identify) as journal:
            backend, rng = backend.recording(journal), np.random.default_rng(seed)
            stage = Stage1(states, cut, blocks, self.cost, schedule, backend, journal, rng)
            if ansatz == "dense":
                encoding = stage.purify_densely(self.restarts, self.max_steps, start)
            else:
                encoding = stage.purify(ansatz, self.depth, start)
            by_default = ansatz == "dense" and len(blocks) == 2
            if by_default if self.fine_tune is None else self.fine_tune:
                encoding = stage.fine_tune(encoding, is_dense=ansatz == "dense")
            self._set_fitted(encoding, form)
            self.history_, self.depths_ = stage.trace.to_frame(), stage.depths
            if journal is not None and self._owns_run:
                journal.record.attach("model", {"encoder": self.to_dict()})
                metrics = {"n_qubits": self.n_qubits_, "n_qubits_out": self.n_qubits_out_}
                metrics |= {
                    "total_repetitions": stage.trace.spent,
                    **self._training_metrics(states, journal),
                }
                journal.record.finish(metrics)
        stage.trace.warn_if_cut_short()
        return self

    def evaluate(
        self, X: Any, *, backend: Backend | None = None, amplify: bool = False, decode: bool = False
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
        """
        states = self._states(X)
        encoding, backend = (
            self.encoding_,
            self._recording(as_backend(backend or self.backend)),
        )
        untouched = backend.purity_probe(states, Ansatz(cirq.Circuit()), encoding.blocks)
        before = untouched.estimate(np.zeros(0), "input purity")
        trained = backend.purity_probe(states, encoding.ansatz, encoding.blocks)
        parts = [
            trained.estimate(encoding.angles),
            as_input(before),
            backend.fold(states, self.circuit_, encoding.cut, amplify=amplify, decode=decode),
        ]
        frame = pd.concat(parts, axis=1).set_axis(pd.Index(states.rows, name="sample"))
        return frame[[*_FIRST_COLUMNS, *frame.columns.drop(_FIRST_COLUMNS)]]

    def score(self, X: Any, y: object = None) -> float:
        """The mean purity after encoding."""
        states = self._states(X)
        backend = self._recording(as_backend(self.backend))
        probe = backend.purity_probe(states, self.ansatz_, self.encoding_.blocks)
        return float(probe.estimate(self.angles_)["purity"].mean())

    def transform(self, X: Any) -> Amplitudes:
        """The compact state vectors, index qubit first.

        These are always simulated, since no sampler returns a state vector. On a sampled backend
        a warning says so.
        """
        states = self._states(X)
        if as_backend(self.backend).repetitions is not None:
            message = "transform simulates the fitted circuit exactly; it uses none of the shots."
            warnings.warn(message, stacklevel=3)
        return compact.fold(halves.evolve(self.circuit_, states.vectors), self.encoding_.cut).states

    def inverse_transform(self, Z: Any) -> Amplitudes:
        """Unit vectors on `n_qubits_` qubits, decoded from compact states alone.

        A state has no global phase, so each is given the one that makes its largest amplitude
        positive.
        """
        check_is_fitted(self)
        folded = datasets.amplitude_encode(Z)
        if (width := np.shape(Z)[-1]) != 2**self.n_qubits_out_:
            raise ValueError(
                f"Z has {width} amplitudes a row, and this encoder's compact states have "
                f"{2**self.n_qubits_out_}."
            )
        decoded = halves.evolve(
            self.circuit_, compact.unfold(folded, self.encoding_.cut), back=True
        )
        largest = np.take_along_axis(decoded, np.abs(decoded).argmax(axis=1, keepdims=True), axis=1)
        return decoded / np.sign(largest)  # type: ignore[no-any-return]

    def schmidt_spectra(self, X: Any) -> pd.DataFrame:
        """The Schmidt decomposition of each encoded state across the cut, by simulation.

        Returns:
            A row for each `sample` and `rank` (from 0): the `coefficient`, its square `weight`,
            and the `cumulative` weight, which is what entanglement forging keeps at that rank.
        """
        states = self._states(X)
        encoded = halves.evolve(self.circuit_, states.vectors)
        values = np.linalg.svdvals(halves.as_matrices(encoded, self.encoding_.cut.halves[0]))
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

    def get_feature_names_out(self, input_features: object = None) -> Any:
        """The basis state of each column of `transform`."""
        check_is_fitted(self)
        size = self.n_qubits_out_
        return np.array([f"{i:0{size}b}" for i in range(2**size)], dtype=object)

    def fingerprint(self) -> str:
        """A hash of the fitted circuit and its cut."""
        return digest(serialization.fingerprint(self.circuit_), self.encoding_.cut)

    def to_dict(self) -> dict[str, Any]:
        """The fitted state as JSON values and arrays, which `from_dict` reads."""
        state = {"settings": self.settings_, "input": vars(self.input_form_)}
        return state | self.encoding_.to_dict()

    @classmethod
    def from_dict(cls, state: dict[str, Any]) -> Self:
        """A fitted encoder on the exact backend."""
        encoder, encoding = cls(**state["settings"]), Encoding.from_dict(state)
        if str(encoder.ansatz).startswith("circuit:"):
            encoder.ansatz = encoding.ansatz
        encoder._set_fitted(encoding, InputForm.from_dict(state["input"]))
        return encoder

    def _set_fitted(self, encoding: Encoding, form: InputForm) -> None:
        self.encoding_, self.circuit_, self.depth_ = encoding, encoding.circuit, encoding.depth
        self.ansatz_, self.angles_ = encoding.ansatz, encoding.angles
        self.n_qubits_, self.n_qubits_out_ = encoding.cut.n_qubits, encoding.cut.width + 1
        self._set_input_form(form)

    def _training_metrics(self, states: States, journal: Journal) -> dict[str, Any]:
        """Figures on the training data, where they cost no shots."""
        if as_backend(self.backend).repetitions is not None:
            return {}
        frame = self.evaluate(states)
        journal.record.add_samples("train", frame.reset_index())
        return {"evaluated_on": "train", **summarize(frame)}
