"""Which method suits each data set on each backend, judged over all of a store's runs."""

import itertools
import math
from functools import partial
from typing import Any, NamedTuple

import pandas as pd

from cirq_subpure.estimates.summary import Comparison
from cirq_subpure.figures import NEGLIGIBLE_FIDELITY
from cirq_subpure.plotting import costs, drawing
from cirq_subpure.report.family import NOISE, Family, Run

_MOST_VERDICTS = 6
# The controls that are no compressor, by column.
_REFERENCES = {
    "autoencoder_ceiling": "autoencoder ceiling",
    "constant_fidelity": "one constant state",
    "no_circuit_accuracy": "no compression",
    "baseline_accuracy": "best classical model",
    "majority_accuracy": "commonest class",
}
_ACCURACIES = {"": "test_accuracy", "no_encoder_": "no_encoder_accuracy"}
_COMPANIONS = "raw_fidelity", "test_accuracy_at_repetitions"


class Entry(NamedTuple):
    """A method or a control, and the columns of `run` that hold its figures, if it has them."""

    name: str
    run: Run
    fidelity: str = ""
    accuracy: str = ""

    @property
    def figure(self) -> tuple[float, float]:
        """Its fidelity and the standard error."""
        return self.run[self.fidelity], self.run[f"{self.fidelity}_stderr"]

    @property
    def gates(self) -> float:
        """Those behind a decoded state. They go uncounted only where they are too many."""
        gates: Any = self.run.get(self.fidelity.replace("fidelity", "gates_per_decode"))
        return math.inf if drawing.is_missing(gates) else float(gates)

    def beats(self, other: "Entry") -> bool:
        """Whether its fidelity is the higher by more than the errors, and by enough to matter."""
        comparison = Comparison.of(*self.figure, *other.figure)
        return comparison.lead >= NEGLIGIBLE_FIDELITY and not comparison.is_within_error


class Verdict(NamedTuple):
    """The methods on one data set and one backend.

    Attributes:
        entries: Each method at its best fidelity, and then the other controls.
        winner: Of the fold and the autoencoder, the one that beats the other, or else the cheaper.
        rival: The other one, if it ran.
        unbeaten: The controls with no encoder or no qubits that the winner does not beat.
        n_settings: How many combinations of settings the best were chosen from.
        plot: Fidelity against cost, if a cost is known.
    """

    entries: list[Entry]
    winner: Entry
    rival: Entry | None
    unbeaten: list[Entry]
    n_settings: int
    plot: drawing.Plot | None


def verdicts(family: Family) -> tuple[list[Verdict], int, int]:
    """The verdicts with the latest runs, how many there could be, and the runs that none covers."""
    runs = family.done
    runs = drawing.measured(runs, "fidelity") if "fidelity" in family.numeric else runs[:0]
    # Runs of releases 0.1 and 0.2 have no method, and their costs leave out the pilot copies.
    runs = runs[runs.reindex(columns=["method", "backend"]).notna().all(axis=1)]
    n_left_out = len(family.done) - len(runs)
    if runs.empty:
        return [], 0, n_left_out
    others = *_ACCURACIES.values(), *_COMPANIONS, *_REFERENCES
    rows = costs.over_seeds(runs, [*family.settings, *NOISE], *others).sort_index(ascending=False)
    groups = rows.groupby(drawing.combinations(rows, ["data", "where", *NOISE]), sort=False)
    latest = itertools.islice(groups, _MOST_VERDICTS)
    return [_verdict(own) for _, own in latest], groups.ngroups, n_left_out


def _verdict(rows: pd.DataFrame) -> Verdict:
    points = costs.points_of(rows)
    # Of settings that are as good as each other, the cheapest stands for a method.
    points["loss"] = (-points["fidelity"] / NEGLIGIBLE_FIDELITY).round()
    points = points.sort_values(["loss", "gates_per_decode"])
    # A control has no classifier, so a method's own best run stays in sight below a better control.
    is_first_own = (points["prefix"] == "") & ~points.duplicated(["method", "prefix"])
    shown = points.loc[is_first_own | ~points.duplicated("method"), ["method", "prefix"]]
    entries = [
        Entry(method, rows.loc[row].to_dict(), f"{prefix}fidelity", _ACCURACIES.get(prefix, ""))
        for row, method, prefix in shown.itertuples()
    ]
    for column, name in _REFERENCES.items():
        if drawing.has_numbers(rows, column):
            run = costs.with_most_seeds(rows, column).to_dict()
            entries.append(
                Entry(name, run, **{"accuracy" if "accuracy" in column else "fidelity": column})
            )

    best = {entry.name: entry for entry in reversed(entries)}
    # The paper's fold needs a known state, so it stands for the fold only if no other ran.
    methods = best.get("fold", best.get("per-sample fold")), best.get("autoencoder")
    winner, *others = sorted(filter(None, methods), key=lambda entry: entry.gates)
    rival = others[0] if others else None
    if rival and rival.beats(winner):
        winner, rival = rival, winner
    trivial = [each for each in entries if each.fidelity.startswith(("no_encoder", "constant"))]
    unbeaten = [each for each in trivial if not winner.beats(each)]
    plot = drawing.Plot("Fidelity against cost", partial(costs.draw, rows), below=0.8)
    has_costs = points["gates_per_decode"].notna().any()
    return Verdict(entries, winner, rival, unbeaten, len(rows), plot if has_costs else None)
