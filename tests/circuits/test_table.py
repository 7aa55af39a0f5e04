"""Tables that share their rows, against plain arrays."""

import cirq
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cirq_subpure.circuits.table import Table, TableSweep


@given(st.integers(0, 2**32 - 1), st.integers(0, 5))
def test_rows_and_columns_are_those_of_an_array(seed, n_names):
    rng, names = np.random.default_rng(seed), "abcde"
    outer, inner = rng.random((4, 3)), rng.random((2, 2))
    rows, columns = rng.integers(8, size=9), rng.permutation(5)[:n_names]
    table = Table(tuple(names[:3]), outer).times(Table(tuple(names[3:]), inner))
    expected = np.array([[*a, *b] for a in outer for b in inner])[rows][1::2][:, columns]
    sweep, wanted = TableSweep(table[rows][1::2]), [names[i] for i in columns]
    np.testing.assert_array_equal(Table.from_sweep(sweep, wanted).values, expected)
    assert [
        [each[name] for name in wanted] for each in cirq.to_resolvers(sweep)
    ] == expected.tolist()


def test_a_missing_symbol_is_named():
    with pytest.raises(ValueError, match="no value for the symbol b"):
        Table(("a",), np.zeros((1, 1))).select(["a", "b"])
