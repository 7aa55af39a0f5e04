"""Finding the label column, and turning its cells into labels."""

import collections
import re
import unicodedata
from collections.abc import Callable

import numpy as np
import pandas as pd

from cirq_subpure.checks import counted, listed
from cirq_subpure.datasets.dataset import Labels
from cirq_subpure.datasets.files.layout import Request, name_key
from cirq_subpure.datasets.files.numerals import is_blank, is_missing_word, parse_number

# Case tells short labels apart, as in the letters "a" and "A" or the genotypes "Aa" and "aa".
_LONGEST_CASED = 2


def match_name(wanted: str, names: list[str], source: str) -> int | None:
    """The position of `wanted` among `names`, exactly or else but for case and spaces."""
    for key in (str.strip, name_key):
        matches = [i for i, name in enumerate(names) if key(name) == key(wanted)]
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise ValueError(
                f"{source} has the name {wanted!r} at positions {listed(matches)}. Rename all but "
                "one, or give a label by its position."
            )
    return None


def as_position(label: str | int) -> int | None:
    """`label` as a whole number, if it is one or spells one."""
    return int(label) if re.fullmatch(r"\s*[+-]?\d+\s*", str(label)) else None


def find_label(label: str | int, names: list[str] | None, width: int, source: str) -> int:
    """The position of the label column. Text is tried as a name first, then as a position."""
    if isinstance(label, str) and (named := match_name(label, names or [], source)) is not None:
        return named
    position = as_position(label)
    if position is None:
        if names is None:
            raise ValueError(
                f"{source} has no header, so no column is called {label!r}. Give the label's "
                "position: 0 is the first column and -1 the last."
            )
        raise ValueError(f"{source} has no column {label!r}. Its columns are {listed(names)}.")
    if not -width <= position < width:
        raise ValueError(
            f"{source} has {counted(width, 'column')}, so there is none at position {position}. "
            f"Give 0 to {width - 1}, or -1 for the last."
        )
    return position % width


def clean_labels(
    cells: Labels | list[str],
    request: Request,
    describe_row: Callable[[int], str],
    decimal: str = ".",
) -> Labels:
    """Labels as whole numbers, floats, booleans or text, whichever they all are.

    Args:
        cells: A cell for each sample.
        request: Collects the notes.
        describe_row: The opening words of an error about a sample.
        decimal: The decimal mark.

    Raises:
        ValueError: If a label is missing.
    """
    codes, distinct = pd.factorize(np.asarray(cells, dtype=object), use_na_sentinel=False)
    texts = [_as_text(cell) for cell in distinct]
    values = [parse_number(cell, decimal) for cell in distinct]
    absent = [is_blank(cell) or is_missing_word(cell) for cell in distinct]
    numeric = all(
        gone or (value is not None and np.isfinite(value) and not value.imag)
        for gone, value in zip(absent, values, strict=True)
    )
    for code, cell in enumerate(distinct):
        if absent[code] and (numeric or is_blank(cell)):
            found = "" if is_blank(cell) else f", only {cell!r}"
            raise ValueError(
                f"{describe_row(int(np.argmax(codes == code)))} has no label{found}. Fill it in or "
                "delete the row."
            )
    if {text.casefold() for text in texts} <= {"true", "false"}:
        return np.array([text.casefold() == "true" for text in texts])[codes]
    if numeric:
        reals = np.real(np.array(values))
        if (reals % 1).any():
            return reals[codes]
        # Past this a float cannot tell whole numbers apart, so they stay text.
        if np.abs(reals).max() < 2**53:
            return reals.astype(np.int64)[codes]
    doubtful = [text for text, gone in zip(texts, absent, strict=True) if gone]
    if doubtful:
        request.notes.append(f"Took {listed(doubtful)} for a class, not for a missing label.")
    return np.array(_one_spelling(texts, np.bincount(codes).tolist(), request))[codes]


def _as_text(cell: object) -> str:
    text = cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else str(cell)
    return " ".join(unicodedata.normalize("NFC", text).split())


def _one_spelling(texts: list[str], counts: list[int], request: Request) -> list[str]:
    """Replaces words that differ only in case, width or a final full stop by the commonest."""
    spellings: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for text, count in zip(texts, counts, strict=True):
        spellings[unicodedata.normalize("NFKC", text).casefold().rstrip(".")][text] += count
    chosen = {}
    for key, found in spellings.items():
        if len(found) > 1 and len(key) <= _LONGEST_CASED:
            request.notes.append(f"Took the labels {listed(found)} for different classes.")
        elif len(found) > 1:
            usual = max(found, key=lambda text: (found[text], text == key, text))
            chosen.update(dict.fromkeys(found, usual))
            request.notes.append(f"Took the labels {listed(found)} for one class, {usual!r}.")
    return [chosen.get(text, text) for text in texts]
