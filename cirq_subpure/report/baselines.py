"""The sections that set our figures beside the baselines', and say who wins."""

from collections.abc import Mapping
from xml.etree.ElementTree import Element

import numpy as np
import pandas as pd

from cirq_subpure.plotting import columns
from cirq_subpure.plotting.drawing import counted
from cirq_subpure.report import cells
from cirq_subpure.report.family import Family
from cirq_subpure.report.markup import MOST_ROWS, Content, aside, left_out, table, tag

_TIE = 1e-6
_FIDELITIES = {
    "no_encoder_fidelity": "no encoder",
    "autoencoder_fidelity": "trash-qubit autoencoder",
    "autoencoder_ceiling": "autoencoder ceiling",
}
_ACCURACIES = {"baseline_accuracy": "classical baseline", "majority_accuracy": "commonest class"}


def round_trip(family: Family) -> list[Element]:
    """Round-trip fidelity beside no encoder, a trash-qubit autoencoder, and its ceiling."""
    caveat = tag(
        "p",
        "The comparison with an autoencoder is of output size only: our decoder consumes several "
        "copies of the compressed state, a trash-qubit decoder one. The ceiling is the weight of "
        "the data in as many of the training set's principal directions as the output can hold.",
    )
    return _beside(family, "fidelity", _FIDELITIES, caveat)


def accuracy(family: Family) -> list[Element]:
    """Test accuracy beside a classical classifier's, and beside always guessing one class."""
    return _beside(family, "test_accuracy", _ACCURACIES)


def _beside(
    family: Family, ours: str, baselines: Mapping[str, str], *caveats: Element
) -> list[Element]:
    runs = family.done
    baselines = {
        name: title
        for name, title in baselines.items()
        if {ours, name} <= set(family.numeric) and columns.is_measured(runs, ours, name)
    }
    if not baselines:
        return []
    leads = pd.DataFrame(
        {name: columns.numbers(runs, ours) - columns.numbers(runs, name) for name in baselines},
        runs.index,
    )
    errors = pd.DataFrame(
        {
            name: np.hypot(columns.errors(runs, ours), columns.errors(runs, name))
            for name in baselines
        },
        runs.index,
    )
    worst = leads.min(axis=1).dropna().sort_values(kind="stable")
    order = family.agreeing(runs.loc[worst.index[:MOST_ROWS]], family.varied).sort_values().index
    rows = []
    for run, lead, error in zip(
        *(frame.loc[order].to_dict("records") for frame in (runs, leads, errors)), strict=True
    ):
        theirs = [
            tag("span", cells.metric(run, name), " ", _verdict(lead[name], error[name]))
            for name in baselines
        ]
        named = [cells.run_id(run["run_id"]), *cells.settings(family, run, family.varied)]
        rows.append([*named, tag("strong", cells.metric(run, ours)), *theirs])
    head = ["run", *cells.setting_heads(family, family.varied), "ours", *baselines.values()]
    return [
        tag("ul", *(_tally(title, leads[name], errors[name]) for name, title in baselines.items())),
        *caveats,
        table(head, rows),
        aside("“Within error” is a gap of less than two standard errors, taken as independent."),
        *left_out(len(worst), "run", "those where we do worst. The counts above cover all"),
    ]


def _verdict(lead: float, error: float) -> Content:
    if np.isnan(lead):
        return ""
    if abs(lead) <= _TIE:
        return tag("span", "tie", kind="verdict")
    outcome = "win" if lead > 0 else "lose"
    if abs(lead) < 2 * error:
        return tag("span", f"we {outcome}, within error", kind="verdict")
    return tag("span", f"we {outcome}", kind=f"verdict {outcome}")


def _tally(title: str, leads: "pd.Series[float]", errors: "pd.Series[float]") -> Element:
    def count(chosen: "pd.Series[bool]") -> str:
        unsure = (chosen & (leads.abs() < 2 * errors)).sum()
        return f"{chosen.sum():,}" + (f" ({unsure:,} within error)" if unsure else "")

    lost, won = leads < -_TIE, leads > _TIE
    losses: Content = "we lose none"
    if lost.any():
        losses = tag("strong", f"we lose {count(lost)} by up to {-leads.min():.2g}", kind="lose")
    return tag(
        "li",
        f"{title.capitalize()}, {counted(leads.count(), 'run')}: ",
        losses,
        f", tie {(leads.abs() <= _TIE).sum():,} and win {count(won)}.",
    )
