"""Reading users' files, beside pandas alone."""

import functools

import pandas as pd
from cases import Figures, case, median_seconds
from inputs import write_table

import cirq_subpure as sp

TOPIC = "Reading files"
TITLE = "{:,}×{:,} .{}"
PANDAS = {
    # We parse every digit, which pandas does only when asked.
    "csv": functools.partial(pd.read_csv, float_precision="round_trip"),
    "parquet": pd.read_parquet,
    "xlsx": pd.read_excel,
}


@case(TITLE, (200, 12, "csv"), (100_000, 64, "csv"))
@case(TITLE, (10, 200_000, "csv"), target="5 s")
@case(TITLE, (100_000, 64, "parquet"), (5000, 20, "xlsx"))
def load(n_rows, n_columns, suffix):
    path = f"table.{suffix}"
    write_table(path, n_rows, n_columns)
    ours = median_seconds(lambda: sp.datasets.load(path))
    plain = median_seconds(lambda: PANDAS[suffix](path))
    return Figures(ours, f"{ours / plain:.1f}× pandas' time")
