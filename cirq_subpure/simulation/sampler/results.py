"""Shots as Cirq's results."""

from collections.abc import Iterable, Sequence
from typing import Any

import cirq
import numpy as np

from cirq_subpure.circuits.table import Table
from cirq_subpure.simulation.sampler.compiled import Records


class ResultDict(cirq.ResultDict):
    """A result that makes its resolver when asked, which costs as much as simulating its point.

    It has Cirq's name and namespace, so that Cirq's JSON reads it back as Cirq's own class.
    """

    def __init__(self, table: Table, point: int, records: Records) -> None:
        super().__init__(params=_NOT_MADE, records=records)
        self._table, self._point = table, point

    @property
    def params(self) -> cirq.ParamResolver:
        if self._params is _NOT_MADE:
            values = self._table.values[self._point].tolist()
            self._params = cirq.ParamResolver(dict(zip(self._table.names, values, strict=True)))
        return self._params

    @classmethod
    def _json_namespace_(cls) -> str:
        return ""

    def __reduce__(self) -> tuple[Any, ...]:
        return _plain, (self.params, self.records)


_NOT_MADE = cirq.ParamResolver({})


def to_results(
    params: cirq.Sweepable, table: Table, records: Sequence[Records]
) -> list[cirq.Result]:
    """A result for each point of `params`, whose values for the circuit's symbols are `table`."""
    if isinstance(params, cirq.Product | cirq.Zip) and set(params.keys) == set(table.names):
        return [ResultDict(table, point, own) for point, own in enumerate(records)]
    return [_plain(*pair) for pair in zip(_resolvers(params), records, strict=True)]


def _plain(resolver: cirq.ParamResolver, records: Records) -> cirq.Result:
    return cirq.ResultDict(params=resolver, records=records)


def _resolvers(params: cirq.Sweepable) -> Iterable[cirq.ParamResolver]:
    """`cirq.to_resolvers`, without its detour from each plain dictionary through a sweep."""
    for part in params if isinstance(params, list | tuple) else [params]:
        if isinstance(part, dict) and set(map(type, part.values())) <= {float, int, np.float64}:
            yield cirq.ParamResolver(dict(part))
        else:
            yield from cirq.to_resolvers(part)
