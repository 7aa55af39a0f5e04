"""Values to and from what the store holds: JSON text and `.npy` bytes, never a pickle."""

import dataclasses
import hashlib
import io
import json
import re
from collections.abc import Mapping, Sequence
from sqlite3 import Connection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cirq_subpure.arrays import Integers, Reals
from cirq_subpure.checks import valid_unicode
from cirq_subpure.estimates.counts import NARROW_BITS, Counts, from_packed
from cirq_subpure.store.database import Statement, blob_writes, read_blob, select

# From this many numbers, a row is worth an array of its own.
LONG_ROW = 256
_ARRAY_ID = re.compile(r'\{"\$array":"([0-9a-f]{32})"\}')


@dataclasses.dataclass(frozen=True, eq=False)
class SharedRows:
    """A matrix in blocks of columns, in each of which row i is `rows[row_of[i]]`.

    A long row is stored once, however many points and jobs have it. It is read back as an array.
    """

    blocks: Sequence[tuple[Reals, Integers]]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.blocks[0][1]), sum(rows.shape[1] for rows, _ in self.blocks)

    def __array__(self, dtype: None = None, copy: bool | None = None) -> Reals:
        return np.hstack([rows[row_of] for rows, row_of in self.blocks])

    def tobytes(self) -> bytes:
        return np.asarray(self).tobytes()


def digest(data: bytes) -> str:
    """A name for `data` that depends on nothing else."""
    return hashlib.sha256(data).hexdigest()[:32]


def error_line(error: BaseException) -> str:
    """An exception's type and message, on one line of valid Unicode."""
    return valid_unicode(" ".join(f"{type(error).__name__}: {error}".split()))


def to_json(value: object, *, sort_keys: bool = False) -> str:
    """JSON text, with NumPy's numbers and arrays as plain ones."""
    return json.dumps(value, sort_keys=sort_keys, separators=(",", ":"), default=_plain)


def _plain(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray) and value.dtype.kind in "biufU":
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    raise ValueError(
        f"A store cannot hold a value of type {type(value).__name__} here. Use real numbers, text, "
        "booleans, None, or lists and dicts of them."
    )


def to_npy(*arrays: NDArray[np.generic]) -> bytes:
    """The `.npy` files of `arrays`, end to end."""
    buffer = io.BytesIO()
    for array in arrays:
        # Equal arrays must have equal bytes, whatever their layout in memory.
        np.save(buffer, np.asarray(array, order="C"), allow_pickle=False)
    return buffer.getvalue()


def from_npy(data: bytes) -> list[NDArray[Any]]:
    """Undoes `to_npy`."""
    buffer = io.BytesIO(data)
    arrays = []
    while buffer.tell() < len(data):
        arrays.append(np.load(buffer, allow_pickle=False))
    return arrays


def pack(value: object) -> tuple[str, list[Statement]]:
    """A nest of dicts, lists, scalars and arrays as JSON, and the writes of the arrays it names."""
    arrays: dict[str, list[Statement]] = {}

    def visit_block(rows: Reals, row_of: Integers) -> object:
        if rows.shape[1] < LONG_ROW:
            return visit(rows[row_of])
        named = list(map(visit, rows))
        return [named[i] for i in row_of]

    def visit(item: object) -> object:
        if isinstance(item, SharedRows):
            return {"$columns": [visit_block(*block) for block in item.blocks]}
        if isinstance(item, Mapping):
            for key in item:
                if not isinstance(key, str) or key in ("$array", "$objects", "$columns"):
                    raise ValueError(f"A store cannot hold the key {key!r}. Use plain text keys.")
            return {key: visit(item[key]) for key in item}
        if isinstance(item, list | tuple):
            return list(map(visit, item))
        if not isinstance(item, np.ndarray | complex):
            return item
        array = np.asarray(item)
        if array.dtype == object:
            return {"$objects": array.tolist()}
        data = to_npy(array)
        array_id = digest(data)
        arrays[array_id] = blob_writes("arrays", data, array_id)
        return {"$array": array_id}

    return to_json(visit(value)), [write for writes in arrays.values() for write in writes]


def unpack(text: str, connection: Connection) -> Any:
    """Undoes `pack`, with the arrays of the store that `connection` reads."""

    def restore(item: dict[str, Any]) -> object:
        if "$columns" in item:
            return np.hstack(item["$columns"])
        if "$objects" in item:
            return np.array(item["$objects"], dtype=object)
        if "$array" in item:
            # The empty index makes a number of an array with no axes.
            return from_npy(read_blob(connection, "arrays", item["$array"]))[0][()]
        return item

    return json.loads(text, object_hook=restore)


def arrays_in_use(connection: Connection, run_id: str | None = None) -> set[str]:
    """The ids of the arrays that one run names, or that any does."""
    return {
        array_id
        for column, table in (("value", "samples"), ("sweep", "jobs"), ("value", "attachments"))
        for (text,) in select(connection, column, table, run_id)
        for array_id in _ARRAY_ID.findall(text)
    }


def pack_counts(counts: Counts) -> bytes:
    """The entries at each point, their outcomes and their counts, each in its narrowest type."""
    entries = np.diff(np.searchsorted(counts.point, np.arange(counts.n_points + 1)))
    outcomes = counts.packed if counts.is_wide else _narrowest(counts.outcome)
    return to_npy(_narrowest(entries), outcomes, _narrowest(counts.count))


def _narrowest(column: NDArray[np.int64]) -> NDArray[np.generic]:
    return column.astype(np.min_scalar_type(column.max(initial=0)))


def n_entries(data: bytes) -> int:
    """The length of the arrays of the `Counts` that `pack_counts` made `data` of."""
    return int(np.load(io.BytesIO(data), allow_pickle=False).sum())


def unpack_counts(data: bytes, n_bits: int) -> Counts:
    """Undoes `pack_counts`."""
    entries, stored, count = from_npy(data)
    point = np.repeat(np.arange(len(entries)), entries.astype(np.int64))
    outcome = from_packed(stored, n_bits) if n_bits > NARROW_BITS else stored.astype(np.int64)
    return Counts(len(entries), n_bits, point, outcome, count.astype(np.int64))


def read_attachment(connection: Connection, run_id: str, name: str) -> Any:
    """The value of that name, or None. Parts named `name/part` are joined as last written."""
    # "0" follows "/", so the range is the name and its parts. The index finds them at once.
    query = (
        "SELECT name, value FROM attachments WHERE run_id = ?1 "
        "AND name >= ?2 AND name < ?2 || '0' AND (name = ?2 OR name >= ?2 || '/') ORDER BY rowid"
    )
    rows = connection.execute(query, [run_id, name])
    values = {found: unpack(text, connection) for found, text in rows}
    if values.keys() <= {name}:
        return values.get(name)
    return [item for part in values.values() for item in part]
