"""Formatting that the analysis scripts share."""

import pandas as pd


def mean_and_error(values: pd.Series) -> str:
    """The mean over seeds and its standard error, or a dash if nothing was measured."""
    values = values.dropna()
    return f"{values.mean():.4f} ± {values.sem():.4f}" if len(values) else "–"


def markdown(table: pd.DataFrame) -> str:
    """A table with its index, as Markdown."""
    flat = table.reset_index()
    rows = [flat.columns, ["---"] * flat.shape[1], *flat.itertuples(index=False)]
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in rows)
