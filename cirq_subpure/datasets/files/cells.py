"""The options of `load`, and cells as column names, numbers and labels."""

import cmath
import collections
import dataclasses
import functools
import numbers
import re
import shlex
import unicodedata
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cirq_subpure import limits
from cirq_subpure.arrays import Amplitudes
from cirq_subpure.checks import counted, did_you_mean, listed
from cirq_subpure.datasets.encoding import Labels, real_if_possible

Column = int | str
Cells = NDArray[np.object_]
_MOST_NAMES = 40


@dataclasses.dataclass(frozen=True)
class ReadRequest:
    """The options of `load`, and the notes on the source so far.

    Attributes:
        name: What messages call the source.
        part: The sheet or array that its path names, if any.
    """

    name: str
    part: str | None
    label: Column | None
    header: bool | None
    decimal: str | None
    drop: Sequence[Column]
    keep: Sequence[Column]
    resize: int | None
    notes: list[str] = dataclasses.field(default_factory=list)

    def __post_init__(self) -> None:
        if self.label is not None and not _is_column(self.label):
            raise ValueError(f"label must be one column's name or position, got {self.label!r}.")
        # In pandas header=0 means that there is one, which must not pass for False.
        if not isinstance(self.header, bool | None):
            raise ValueError(f"header must be True, False or None, got {self.header!r}.")
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', got {self.decimal!r}.")
        for option, given in (("drop", self.drop), ("keep", self.keep)):
            is_list = isinstance(given, Sequence) and not isinstance(given, str)
            if not is_list or not all(map(_is_column, given)):
                raise ValueError(f"{option} must be a list of names or positions, got {given!r}.")

    @property
    def names_columns(self) -> bool:
        """Whether any of label, drop and keep was given."""
        return self.label is not None or bool(self.drop or self.keep)

    def check_memory(self, n_bytes: int) -> None:
        """Refuses a source that would take more memory to read than there is."""
        limits.check_memory(n_bytes, f"Reading {self.name}")

    def find_columns(
        self, names: list[str], counted_columns: Sequence[int]
    ) -> tuple[int | None, set[int], set[int]]:
        """The indices of the label, of the columns to drop and of those to keep.

        Args:
            names: Each column's name, which is empty if it has none.
            counted_columns: The indices of the columns that a user's position counts.
        """

        def find(column: Column) -> int:
            index = match_name(column, names, self.name)
            if index is not None:
                return index
            if not is_position(column):
                raise ValueError(
                    f"{self.name} has no column {column!r}. Its columns are "
                    f"{listed(names, _MOST_NAMES)}.{did_you_mean(column, names)}"
                    if any(names)
                    else f"{self.name} has no header, so no column is called {column!r}. Give a "
                    "position (0 is the first column and -1 the last), or pass header=True "
                    "(--header)."
                )
            try:
                return counted_columns[int(column)]
            except IndexError:
                raise ValueError(
                    f"{self.name} has {counted(len(counted_columns), 'column')}, so there is none "
                    f"at position {column}. 0 is the first and -1 the last."
                ) from None

        label = None if self.label is None else find(self.label)
        drop, keep = set(map(find, self.drop)), set(map(find, self.keep))
        if twice := drop & keep or {label} & (drop | keep):
            raise ValueError(
                f"Column {counted_columns.index(twice.pop())} of {self.name} is named by two of "
                "label, drop and keep. Name it in one."
            )
        return label, drop, keep


def _is_column(value: object) -> bool:
    return isinstance(value, str | numbers.Integral) and not isinstance(value, bool)


def column_option(option: str, column: Column) -> str:
    """How to name `column` in `drop` or `keep`, in Python and in a command."""
    return f"{option}=[{column!r}] (--{option} {shlex.quote(str(column))})"


def name_key(name: object) -> str:
    """A column's name without the case, spaces and underscores that people vary."""
    folded = unicodedata.normalize("NFKC", str(name)).casefold()
    return "".join(folded.split()).replace("_", "").removeprefix("#") or folded.strip()


def match_name(wanted: Column | None, names: list[str], source: str) -> int | None:
    """Where the text `wanted` is among the `names` in `source`, exactly or else by `name_key`."""
    if not isinstance(wanted, str):
        return None
    for key in (str.strip, name_key):
        matches = [i for i, name in enumerate(names) if key(name) == key(wanted)]
        if len(matches) > 1:
            raise ValueError(
                f"{source} has the name {wanted!r} at positions {listed(matches)}. Rename all but "
                "one, or give a position."
            )
        if matches:
            return matches[0]
    return None


def is_position(column: Column) -> bool:
    """Whether `column` is a whole number, or spells one."""
    return bool(re.fullmatch(r"\s*[+-]?\d+\s*", str(column)))


_OTHER_MARK = {".": ",", ",": "."}
# The imaginary unit of Python, MATLAB, Julia and Mathematica.
UNIT = r" *\*? *(?:im|[ijIJ])"
_GROUPED = {
    mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}([{other}'’\s]\d{{3}})+([{mark}]\d*)?")
    for mark, other in _OTHER_MARK.items()
}
_COMPLEX = re.compile(rf"\(?([-+\d.eE\s]*[-+\d.]){UNIT}\)?")
# A character of no finite number, or a date. It spares parsing each cell of a column of text.
_SURELY_TEXT = re.compile(r"[^-−+\d\s.,'’()*dDeEijIJm]|\d-\d+-\d")
_FORTRAN_EXPONENT = re.compile(r"(?<=[\d.])[dD](?=[+-]\d)")
_NUMERAL = re.compile(
    r"""^\W* \d             # $5, 1/2
    | \w [(\[] \W* \d       # sqrt(2)
    | \s \d+ [.,] \d+ $     # USD 1.50
    | ^[-+]? inf(inity)? $""",
    re.IGNORECASE | re.VERBOSE,
)
_NOT_NUMERAL = re.compile(
    r"""\d{1,4} ([-./ ]) (\d\d?|[a-z]{3,9}) \1 \d  # 2024-01-05, 5 Jan 2024
    | \d+:\d\d                                     # 12:30
    | [\w-]+ \.[a-z]{3,4} $                        # 0001.png
    | [\w-]* [abcfghk-w_]\d [\w-]* $               # 1974Q1, 3fa85f64""",
    re.IGNORECASE | re.VERBOSE,
)
_MISSING_WORDS = {"na", "n/a", "#n/a", "nan", "+nan", "-nan", "null", "none", "?", "-", "--"}
TRUTH = {"true": True, "false": False}


def parse_number(cell: object, mark: str = ".") -> complex:
    """The cell's value if `mark` is the decimal mark, or NaN if it is then not a number."""
    if not isinstance(cell, str):
        return complex(cell) if isinstance(cell, numbers.Number | np.bool_) else np.nan  # type: ignore[arg-type]
    try:
        return float(with_points(cell, mark))
    except ValueError:
        text = _FORTRAN_EXPONENT.sub("e", cell.strip().replace("−", "-"))
    if _GROUPED[mark].fullmatch(text):
        text = re.sub(rf"[^-+\d{mark}]", "", text)
    text = with_points(text, mark)
    try:
        if parts := _COMPLEX.fullmatch(text):
            return complex(re.sub(r"\s*([-+])\s*", r"\1", parts[1]).replace("+-", "-") + "j")
        return float(text)
    except ValueError:
        return np.nan


def parse_features(cells: Cells, mark: str) -> Amplitudes:
    """`parse_number` of each cell, except that true and false are 1 and 0."""
    codes, distinct = pd.factorize(cells.ravel(), use_na_sentinel=False)
    values = [parse_number(TRUTH.get(cell_key(cell), cell), mark) for cell in distinct]
    return real_if_possible(np.array(values))[codes.reshape(cells.shape)]


def with_points(text: str, mark: str) -> str:
    """Text in which `float` reads only the numbers that have this decimal mark."""
    # A cell with the other mark must fail, and so must 12_3, which Python reads as 123.
    return text.replace(_OTHER_MARK[mark], "?").replace("_", "?").replace(",", ".")


def cell_key(cell: object) -> str:
    """The cell as text, without its case and the spaces round it."""
    return str(cell).strip().casefold()


def is_blank(cell: object) -> bool:
    """Whether the cell is empty."""
    return not cell.strip() if isinstance(cell, str) else pd.isna(cell) is True


def is_missing_word(cell: object) -> bool:
    """Whether the cell is one of the usual ways to write "no value"."""
    return cell_key(cell) in _MISSING_WORDS


# The top rows of a table of pixels spell a few numbers many thousands of times.
@functools.lru_cache(maxsize=1024)
def is_number(cell: object) -> bool:
    """Whether the cell is a finite number under either decimal mark."""
    if isinstance(cell, str) and _SURELY_TEXT.search(cell):
        return False
    return cmath.isfinite(parse_number(cell)) or cmath.isfinite(parse_number(cell, ","))


def is_word(cell: object) -> bool:
    """Whether the cell is text that could name a column."""
    if not isinstance(cell, str) or is_blank(cell) or is_missing_word(cell):
        return False
    return cmath.isnan(parse_number(cell)) and cmath.isnan(parse_number(cell, ","))


def is_numeral(cell: object) -> bool:
    """Whether the cell is text that spells a number, even one that `parse_number` cannot read."""
    text = str(cell).strip()
    return isinstance(cell, str) and bool(_NUMERAL.search(text)) and not _NOT_NUMERAL.match(text)


# Case tells short labels apart, as in the letters "a" and "A" or the genotypes "Aa" and "aa".
_LONGEST_CASED = 2


def clean_labels(
    cells: Labels | list[str],
    request: ReadRequest,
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
    values = np.array([parse_number(cell, decimal) for cell in distinct])
    blank, doubtful = np.array([(is_blank(cell), is_missing_word(cell)) for cell in distinct]).T
    are_numbers = (np.isfinite(values) & np.isreal(values) | blank | doubtful).all()
    for row in np.flatnonzero((blank | doubtful & are_numbers)[codes]).tolist():
        found = "" if is_blank(cells[row]) else f", only {cells[row]!r}"
        raise ValueError(f"{describe_row(row)} has no label{found}. Fill it in or delete the row.")
    texts = np.array(list(map(_as_text, distinct)))
    if set(map(cell_key, texts)) <= TRUTH.keys():
        return np.array([TRUTH[cell_key(text)] for text in texts])[codes]
    if are_numbers:
        reals = values.real[codes]
        if (reals % 1).any():
            return reals
        # Past this a float cannot tell whole numbers apart, so they stay text.
        if np.abs(reals).max() < 2**53:
            return reals.astype(np.int64)
    if doubtful.any():
        request.notes.append(
            f"Took {listed(texts[doubtful].tolist())} for a class, not for a missing label."
        )
    usual = _usual_spellings(texts[codes].tolist(), request)
    return np.array([usual.get(text, text) for text in texts])[codes]


def _as_text(cell: object) -> str:
    text = cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else str(cell)
    return " ".join(unicodedata.normalize("NFC", text).split())


def _usual_spellings(labels: list[str], request: ReadRequest) -> dict[str, str]:
    """For words that differ only in case, width or a final full stop, the commonest."""
    counts = collections.Counter(labels)
    spellings = collections.defaultdict(list)
    for text in counts:
        spellings[unicodedata.normalize("NFKC", text).casefold().rstrip(".")].append(text)
    chosen: dict[str, str] = {}
    for key, found in spellings.items():
        if len(found) > 1:
            taken = "different classes"
            if len(key) > _LONGEST_CASED:
                usual = max(found, key=lambda text: (counts[text], text == key, text))
                chosen |= dict.fromkeys(found, usual)
                taken = f"one class, {usual!r}"
            request.notes.append(f"Took the labels {listed(found)} for {taken}.")
    return chosen
