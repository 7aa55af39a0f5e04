"""DataFrames in, plots out. Each plot takes an optional `ax`, returns it, and shows nothing."""

from cirq_subpure.plotting.costs import fidelity_against_cost
from cirq_subpure.plotting.curves import (
    cost_against_movement,
    landscape,
    metric_against_setting,
    training_curves,
)
from cirq_subpure.plotting.placement import placement
from cirq_subpure.plotting.run_figures import save_run_figures
from cirq_subpure.plotting.samples import (
    acceptance,
    confusion_matrix,
    purity_before_and_after,
    reconstructions,
)

__all__ = [
    "acceptance",
    "confusion_matrix",
    "cost_against_movement",
    "fidelity_against_cost",
    "landscape",
    "metric_against_setting",
    "placement",
    "purity_before_and_after",
    "reconstructions",
    "save_run_figures",
    "training_curves",
]
