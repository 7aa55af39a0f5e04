"""A processor's qubits as text: 4_3 is row 4 and column 3, and 4_3-4_4 is a coupler."""

import re
from collections.abc import Iterable

Qubit = tuple[int, int]
_ENTRY = re.compile(r"\d+_\d+(-\d+_\d+)?", re.ASCII)


def spell_qubits(name: str, value: object) -> str:
    """`spell_qubits_and_couplers`, for at least one qubit and no coupler."""
    text = spell_qubits_and_couplers(name, value)
    if text is None or "-" in text:
        raise ValueError(f"{name} must list qubits, such as 4_3,4_4, got {value!r}.")
    return text


def spell_qubits_and_couplers(name: str, value: object) -> str | None:
    """One spelling for any order of the same entries, or None if there are none.

    Args:
        name: What an error calls the option.
        value: Text with commas, or a list of such text, `cirq.GridQubit`s, (row, column) pairs,
            and pairs of qubits.
    """
    given = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    words = " ".join(map(_written, given)).replace(",", " ").split()
    for word in words:
        if not _ENTRY.fullmatch(word):
            raise ValueError(
                f"Cannot read {word!r} in {name}. Write a qubit as ROW_COLUMN, such as 4_3, with "
                "commas between qubits. A coupler is written 4_3-4_4."
            )
    entries = sorted({tuple(sorted(_ends(word))) for word in words})
    return ",".join(map(_written, entries)) or None


def qubits_in(text: str) -> list[Qubit]:
    """The qubits that `spell_qubits` wrote."""
    return [qubit for word in text.split(",") for qubit in _ends(word)]


def entries_in(text: str) -> list[Qubit | list[Qubit]]:
    """The qubits and the couplers that `spell_qubits_and_couplers` wrote."""
    entries = [_ends(word) for word in text.split(",") if word]
    return [ends[0] if len(ends) == 1 else ends for ends in entries]


def _ends(word: str) -> list[Qubit]:
    places = (end.split("_") for end in word.split("-"))
    return [(int(row), int(column)) for row, column in places]


def _written(entry: object) -> str:
    if hasattr(entry, "row") and hasattr(entry, "col"):
        return f"{entry.row}_{entry.col}"
    if isinstance(entry, str) or not isinstance(entry, Iterable):
        return str(entry)
    parts = [_written(part) for part in entry]
    return ("_" if all(map(str.isdecimal, parts)) else "-").join(parts)
