"""The values kept with a run. A list that grows is kept in parts, each named `name/part`."""

import sqlite3
from typing import Any

from cirq_subpure.store import packing


def names(connection: sqlite3.Connection, run_id: str) -> list[str]:
    """What a run has attached, with one name for all the parts of a list."""
    rows = connection.execute(
        "SELECT name FROM attachments WHERE run_id = ? ORDER BY rowid", [run_id]
    )
    return list(dict.fromkeys(name.partition("/")[0] for (name,) in rows))


def read(connection: sqlite3.Connection, run_id: str, name: str) -> Any:
    """The value of that name, or its parts joined in the order last written, or None."""
    # "0" follows "/", so the range is the name and its parts. The index finds them at once.
    query = (
        "SELECT name, value FROM attachments WHERE run_id = :run_id "
        "AND name >= :name AND name < :name || '0' AND (name = :name OR name >= :name || '/') "
        "ORDER BY rowid"
    )
    rows = connection.execute(query, {"run_id": run_id, "name": name})
    values = {found: packing.unpack(text, connection) for found, text in rows}
    if values.keys() <= {name}:
        return values.get(name)
    return [item for part in values.values() for item in part]
