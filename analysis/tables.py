"""Formatting that the analysis scripts share."""

import numpy as np
import pandas as pd

ACCURACIES = {
    "test_accuracy": "**Accuracy**",
    "test_accuracy_at_repetitions": "At 1000 shots",
    "no_encoder_accuracy": "No encoder",
    "no_circuit_accuracy": "No compression",
    "baseline_accuracy": "Classical",
}


def mean_and_error(values: pd.Series, runs: pd.DataFrame | None = None) -> str:
    """The mean over seeds, with its standard error in units of the last digit: 0.9541(5).

    A mitigated purity needs the `runs` that it is a column of, for the error that seeds share.
    """
    values = values.dropna()
    if values.empty:
        return "–"
    shared, column = 0.0, f"{values.name}_shared_stderr"
    if runs is not None and column in runs:
        shared = runs.loc[values.index, column].astype(float).fillna(0).mean()
    error = f"({1e4 * np.hypot(values.sem(), shared):.0f})" if len(values) > 1 else ""
    return f"{values.mean():.4f}{error}"


def markdown(table: pd.DataFrame) -> str:
    """A table with its index, as Markdown."""
    flat = table.reset_index()
    rows = [flat.columns, ["---"] * flat.shape[1], *flat.itertuples(index=False)]
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in rows)
