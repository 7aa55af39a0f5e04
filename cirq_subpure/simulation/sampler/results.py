"""Shots as Cirq's results."""

import functools
from collections.abc import Iterator, Sequence

import cirq

from cirq_subpure.circuits.cirq_internals import ResultDict
from cirq_subpure.circuits.table import Table, TableSweep, is_plain_point
from cirq_subpure.simulation.sampler.compiled import Records


def to_results(
    params: cirq.Sweepable, table: Table, records: Sequence[Records]
) -> list[cirq.Result]:
    """A result for each point of `params`, whose values for the circuit's symbols are `table`."""
    if isinstance(params, TableSweep):
        return _lazy_results(params.table, records)
    if isinstance(params, cirq.Product | cirq.Zip) and set(params.keys) == set(table.names):
        return _lazy_results(table, records)
    points = zip(_resolvers(params), records, strict=True)
    return [cirq.ResultDict(params=resolver, records=own) for resolver, own in points]


def _lazy_results(table: Table, records: Sequence[Records]) -> list[cirq.Result]:
    return [
        ResultDict(functools.partial(_resolver_at, table, point), own)
        for point, own in enumerate(records)
    ]


def _resolver_at(table: Table, point: int) -> cirq.ParamResolver:
    values = table[point : point + 1].values[0].tolist()
    return cirq.ParamResolver(dict(zip(table.names, values, strict=True)))


def _resolvers(params: cirq.Sweepable) -> Iterator[cirq.ParamResolver]:
    """`cirq.to_resolvers`, without its detour from each plain dictionary through a sweep."""
    for part in params if isinstance(params, list | tuple) else [params]:
        if is_plain_point(part):
            yield cirq.ParamResolver(dict(part))
        else:
            yield from cirq.to_resolvers(part)
