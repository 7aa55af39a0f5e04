"""The labels that a user puts on runs."""

import collections
import sqlite3
from collections.abc import Sequence


def check(tags: Sequence[object]) -> None:
    """Refuses anything but some tags that stay apart when they are joined by commas."""
    if not tags:
        raise ValueError("No tag was given. Name at least one, such as 'figure-3'.")
    for tag in tags:
        if not (isinstance(tag, str) and _is_plain(tag)):
            raise ValueError(
                "A tag must be printable text with no comma and no space at either end, got "
                f"{tag!r}. Pass each tag as an argument of its own."
            )


def _is_plain(tag: str) -> bool:
    return tag != "" and tag.isprintable() and tag == tag.strip() and "," not in tag


def add(connection: sqlite3.Connection, run_id: str, tags: Sequence[str]) -> None:
    """Gives a run those of `tags` that it lacks."""
    connection.executemany("INSERT OR IGNORE INTO tags VALUES (?, ?)", [(run_id, t) for t in tags])


def remove(connection: sqlite3.Connection, run_id: str, tags: Sequence[str]) -> None:
    """Takes tags from a run, which must have them all."""
    had = by_run(connection)[run_id]
    for tag in tags:
        if tag not in had:
            raise ValueError(f"Run {run_id} has no tag {tag!r}. It has {had}.")
        connection.execute("DELETE FROM tags WHERE run_id = ? AND tag = ?", [run_id, tag])


def by_run(connection: sqlite3.Connection) -> dict[str, list[str]]:
    """The tags of any run, in order."""
    tags = collections.defaultdict(list)
    for run_id, tag in connection.execute("SELECT run_id, tag FROM tags ORDER BY run_id, tag"):
        tags[run_id].append(tag)
    return tags
