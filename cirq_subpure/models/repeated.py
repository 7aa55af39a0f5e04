"""The protocol applied again to its own output: n qubits, then ⌈n/2⌉ + 1, and so on down to 3."""

from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import TransformerMixin, clone
from sklearn.utils.validation import check_is_fitted

from cirq_subpure import datasets
from cirq_subpure.arrays import Amplitudes, Reals
from cirq_subpure.backends.exact import as_backend
from cirq_subpure.backends.states import Data, InputForm, States
from cirq_subpure.circuits.stage_2 import ANY_OUTCOME, PER_SAMPLE
from cirq_subpure.models.base import Model
from cirq_subpure.models.encoder import SubsystemEncoder
from cirq_subpure.simulation.statevector.halves import squared

_SMALLEST = 3
# What was chosen for the data does not fit a later round's smaller register.
_OF_FIRST_ROUND = ("n_a", "subsystem", "blocks", "initial_angles")


class RepeatedEncoder(TransformerMixin, Model):  # type: ignore[misc]
    """Compresses in rounds, for as long as the whole round trip stays above a fidelity floor.

    Most data do not survive a second round; `rounds_` shows where they stopped.

    Args:
        encoder: Cloned for each round, on the exact backend. The default has the dense ansatz.
            A fold of "auto" is the paper's here, since a later round needs pure compact states.
        min_fidelity: The least mean round-trip fidelity on held-out samples for a round to be
            kept. If the first round misses it, `transform` only amplitude-encodes.
        max_rounds: The most rounds.
        validation_fraction: The share of the samples held out to judge each round, evenly spaced.

    Attributes:
        encoders_: The fitted encoder of each round kept.
        rounds_: A row for each round tried: `n_qubits`, `n_qubits_out`, the held-out `fidelity`
            of all rounds so far, and whether it was `kept`.
        n_qubits_out_: The qubits after the last round kept.
    """

    def __init__(
        self,
        encoder: SubsystemEncoder | None = None,
        *,
        min_fidelity: float = 0.99,
        max_rounds: int | None = None,
        validation_fraction: float = 0.2,
    ) -> None:
        self.encoder = encoder
        self.min_fidelity = min_fidelity
        self.max_rounds = max_rounds
        self.validation_fraction = validation_fraction

    def fit(self, X: Data, y: object = None) -> Self:
        """Adds rounds until one misses the floor or no qubit can be saved."""
        states = States.of(X)
        template = SubsystemEncoder("dense") if self.encoder is None else self.encoder
        if not isinstance(template, SubsystemEncoder) or template.fold == ANY_OUTCOME:
            raise ValueError(
                f"encoder must be a SubsystemEncoder with pure compact states, got {template!r}."
            )
        if template.fold == "auto":
            template = clone(template).set_params(fold=PER_SAMPLE)
        as_backend(template.backend).require_state_vectors("The repeated protocol")
        if not 0 <= self.min_fidelity <= 1:
            raise ValueError(f"min_fidelity must be from 0 to 1, got {self.min_fidelity!r}.")
        n_held_out = max(1, round(self.validation_fraction * len(states)))
        if not 0 < self.validation_fraction < 1 or n_held_out >= len(states):
            raise ValueError(
                f"validation_fraction={self.validation_fraction!r} of {len(states)} samples must "
                "leave some to train on and some to judge by."
            )
        rows = np.linspace(0, len(states) - 1, n_held_out).round().astype(int)
        held_out, current = states.vectors[rows], np.delete(states.vectors, rows, axis=0)
        self.encoders_: list[SubsystemEncoder] = []
        self.n_qubits_out_ = states.n_qubits
        tried: list[tuple[int, int, float, bool]] = []
        while self.n_qubits_out_ > _SMALLEST and len(tried) != self.max_rounds:
            later = dict.fromkeys(_OF_FIRST_ROUND if tried else ())
            encoder = clone(template).set_params(**later).fit(current)
            fidelity = float(_fidelities([*self.encoders_, encoder], held_out).mean())
            kept = fidelity >= self.min_fidelity
            tried.append((encoder.n_qubits_, encoder.n_qubits_out_, fidelity, kept))
            if not kept:
                break
            self.encoders_.append(encoder)
            self.n_qubits_out_, current = encoder.n_qubits_out_, encoder.transform(current)
        self.rounds_ = pd.DataFrame(tried, columns=["n_qubits", "n_qubits_out", "fidelity", "kept"])
        self._set_input_form(states.form)
        return self

    def transform(self, X: Data) -> Amplitudes:
        """The compact state vectors after every round kept."""
        vectors = self._states(X).vectors
        return _compress(self.encoders_, vectors)

    def inverse_transform(self, Z: ArrayLike) -> Amplitudes:
        """Unit vectors on the original qubits, decoded round by round."""
        check_is_fitted(self)
        return (
            _decode(self.encoders_, np.asarray(Z))
            if self.encoders_
            else datasets.amplitude_encode(Z)
        )

    def evaluate(self, X: Data) -> pd.DataFrame:
        """A row a sample: the whole round trip's `fidelity`, and the `acceptance` of all rounds."""
        states = self._states(X)
        acceptance, current = np.ones(len(states)), states.vectors
        for encoder in self.encoders_:
            acceptance *= encoder.evaluate(current)["acceptance"].to_numpy()
            current = np.asarray(encoder.transform(current))
        columns = {
            "fidelity": _fidelities(self.encoders_, states.vectors),
            "acceptance": acceptance,
        }
        return pd.DataFrame(columns, index=pd.Index(states.rows, name="sample"))

    def parts(self) -> dict[str, Any]:
        return {"repeated": self.to_dict()}

    def to_dict(self) -> dict[str, Any]:
        """The fitted state as JSON values and arrays, which `from_dict` reads."""
        check_is_fitted(self)
        return {
            "settings": self.settings_,
            "input": vars(self.input_form_),
            "encoders": [encoder.to_dict() for encoder in self.encoders_],
            "rounds": self.rounds_.to_dict("list"),
        }

    @classmethod
    def from_dict(cls, state: dict[str, Any]) -> Self:
        """A fitted model, whose `encoder` has the parameters of its first round if it kept one."""
        encoders = [SubsystemEncoder.from_dict(each) for each in state["encoders"]]
        model = cls(clone(encoders[0]) if encoders else None, **state["settings"])
        form = InputForm.from_dict(state["input"])
        model.encoders_, model.rounds_ = encoders, pd.DataFrame(state["rounds"])
        model.n_qubits_out_ = encoders[-1].n_qubits_out_ if encoders else form.n_qubits
        model._set_input_form(form)
        return model


def _compress(encoders: list[SubsystemEncoder], vectors: Amplitudes) -> Amplitudes:
    for encoder in encoders:
        vectors = np.asarray(encoder.transform(vectors))
    return vectors


def _decode(encoders: list[SubsystemEncoder], vectors: Amplitudes) -> Amplitudes:
    for encoder in reversed(encoders):
        vectors = np.asarray(encoder.inverse_transform(vectors))
    return vectors


def _fidelities(encoders: list[SubsystemEncoder], vectors: Amplitudes) -> Reals:
    return squared(np.vecdot(vectors, _decode(encoders, _compress(encoders, vectors))))
