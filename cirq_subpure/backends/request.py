"""What one call of `evaluate` asks for, and the frame that answers it."""

import dataclasses
import re
from collections.abc import Iterable, Mapping

import cirq
import numpy as np
import pandas as pd

from cirq_subpure.backends.states import States
from cirq_subpure.circuits import serialization
from cirq_subpure.circuits.ansatz import Ansatz
from cirq_subpure.digests import short_digest
from cirq_subpure.estimates.counts import as_input
from cirq_subpure.estimates.details import Purpose

ASKABLE = ("input_purity", "purity", "acceptance", "fidelity", "amplified")
_FIRST_COLUMNS = ["input_purity", "purity", "stderr", "acceptance", "fidelity"]
_OWN = re.compile(
    "purity|stderr|acceptance|fidelity|amplified|qubits|^symbol_|^raw_"
    "|^(outcome|flip|rounds|copies|truncation|label|predicted|sample|split|run_id)$"
)


@dataclasses.dataclass(frozen=True, eq=False)
class Request:
    """The arguments of `evaluate` that say what to measure.

    Attributes:
        figures: Some of `ASKABLE`.
        between: Acts on the compact state, as `cirq.LineQubit.range` of its qubits.
        observables: On the same qubits, by the names of their columns.
    """

    figures: frozenset[str]
    between: cirq.AbstractCircuit = dataclasses.field(default_factory=cirq.Circuit)
    observables: Mapping[str, cirq.PauliSum] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(
        cls,
        figures: Iterable[str],
        between: cirq.AbstractCircuit | None,
        observables: Mapping[str, cirq.PauliSumLike] | None,
        n_qubits: int,
    ) -> "Request":
        """Checks a user's arguments, for a compact state of `n_qubits`."""
        figures = frozenset([figures] if isinstance(figures, str) else figures)
        for name in figures.difference(ASKABLE):
            raise ValueError(f"figures has {name!r}. Choose from {', '.join(ASKABLE)}.")
        if not isinstance(observables, Mapping | None):
            raise ValueError(
                "observables must be a dict of names and Pauli sums, as in {'z': ...}."
            )
        sums = {name: _pauli_sum(name, each) for name, each in (observables or {}).items()}
        if not (figures or sums):
            raise ValueError("Nothing is asked for. Give figures or observables.")
        if between is None:
            between = cirq.Circuit()
        elif not isinstance(between, cirq.AbstractCircuit) or cirq.is_parameterized(between):
            raise ValueError(
                f"between must be a cirq.Circuit with no symbols, got {between!r:.80}."
            )
        elif not (sums or "fidelity" in figures):
            raise ValueError("between acts before the fidelity or an observable. Ask for one.")
        # Refuses measurements.
        Ansatz(between, channels=True)
        line = cirq.LineQubit.range(n_qubits)
        for qubit in between.all_qubits().union(*(s.qubits for s in sums.values())) - set(line):
            raise ValueError(
                f"The compact state is on cirq.LineQubit.range({n_qubits}), and between or an "
                f"observable acts on {qubit!r}."
            )
        return cls(figures, between, sums)

    @property
    def acts_on_compact_state(self) -> bool:
        return bool(self.between or self.observables)

    def describe(self) -> dict[str, object]:
        """Its circuit and observables, as they name a stored measurement."""
        terms = {name: sorted(map(repr, terms_of(each))) for name, each in self.observables.items()}
        return {
            "between": serialization.fingerprint(self.between, rounded=True)
            if self.between
            else None,
            "observables": short_digest(sorted(terms.items())) if terms else None,
        }

    def frame(self, states: States, parts: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
        """The result, from the columns that each purpose gave. The others are NaN."""
        named = [
            as_input(part) if of == Purpose.INPUT_PURITY else part for of, part in parts.items()
        ]
        frame = pd.concat(named, axis=1).assign(loader_fidelity=1.0)
        frame.index = pd.Index(states.rows, name="sample")
        errors = [f"{name}_stderr" for name in ("input_purity", "acceptance", "fidelity")]
        frame = frame.reindex(columns=list(dict.fromkeys([*_FIRST_COLUMNS, *frame, *errors])))
        swept = states.parameters
        # A symbol must never be read as a figure, even one that was not measured this time.
        taken = [name for name in map(str, swept) if _OWN.search(name) or name in self.observables]
        return pd.concat([frame, swept.rename(columns={n: f"symbol_{n}" for n in taken})], axis=1)


def terms_of(observable: cirq.PauliSum) -> list[tuple[float, dict[cirq.Qid, cirq.Pauli]]]:
    """Each term's weight and operators.

    Cirq orders a term's qubits anew in each process, which would then find no stored shots.
    """
    return [(complex(term.coefficient).real, dict(sorted(term.items()))) for term in observable]


def _pauli_sum(name: str, observable: cirq.PauliSumLike) -> cirq.PauliSum:
    if not isinstance(name, str) or _OWN.search(name):
        raise ValueError(f"The observable {name!r} could be taken for a figure. Rename it.")
    if not isinstance(observable, cirq.PauliSum | cirq.PauliString):
        raise ValueError(f"The observable {name} must be a cirq.PauliSum, got {observable!r:.80}.")
    terms = cirq.PauliSum.wrap(observable)
    weights = [term.coefficient for term in terms]
    if (
        not weights
        or cirq.is_parameterized(weights)
        or np.iscomplex(weights).any()
        or not np.isfinite(weights).all()
    ):
        raise ValueError(f"The observable {name} must have terms with real weights, got {terms}.")
    return terms
