"""Formatting that the analysis scripts share."""

import pandas as pd

ACCURACIES = {
    "test_accuracy": "**Accuracy**",
    "test_accuracy_at_repetitions": "At 1000 shots",
    "no_circuit_accuracy": "No circuit",
    "baseline_accuracy": "Classical",
}


def mean_and_error(values: pd.Series) -> str:
    """The mean over seeds, with its standard error in units of the last digit: 0.9541(5)."""
    values = values.dropna()
    if values.empty:
        return "–"
    error = f"({1e4 * values.sem():.0f})" if len(values) > 1 else ""
    return f"{values.mean():.4f}{error}"


def markdown(table: pd.DataFrame) -> str:
    """A table with its index, as Markdown."""
    flat = table.reset_index()
    rows = [flat.columns, ["---"] * flat.shape[1], *flat.itertuples(index=False)]
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in rows)
