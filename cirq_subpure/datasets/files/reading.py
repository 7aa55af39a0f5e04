"""Reading a user's file or folder, whatever its format."""

import contextlib
import os
import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.lib import format as npy
from PIL import Image, ImageOps

from cirq_subpure import limits
from cirq_subpure.arrays import Amplitudes, Reals
from cirq_subpure.checks import counted, dimensions, listed
from cirq_subpure.datasets import encoding
from cirq_subpure.datasets.encoding import (
    Dataset,
    Labels,
    as_numbers,
    check_finite,
    describe_row,
    double_type,
)
from cirq_subpure.datasets.files.cells import (
    ReadRequest,
    clean_labels,
    is_blank,
    is_number,
    is_position,
    match_name,
)
from cirq_subpure.datasets.files.columns import Table, assemble, to_dataset
from cirq_subpure.datasets.files.layout import HEAD_ROWS, column_names, find_layout
from cirq_subpure.datasets.files.text import read_text
from cirq_subpure.errors import LimitError


@contextlib.contextmanager
def library_errors(name: str, kind: str) -> Iterator[None]:
    """Turns whatever a library raises on a damaged file into one line."""
    try:
        yield
    except (LimitError, MemoryError, PermissionError):
        raise
    except ImportError as error:
        raise ValueError(
            f"Reading {name} needs a package that is not installed ({_one_line(error)}). "
            "Installing pyarrow adds Parquet, and openpyxl .xlsx; or save the table as CSV."
        ) from error
    # Their parsers raise anything from KeyError to zlib.error.
    except Exception as error:
        raise ValueError(
            f"{name} cannot be read as {kind} ({_one_line(error)}). Save it again."
        ) from error


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())[:200].rstrip(".")


def read_npy(path: Path, request: ReadRequest) -> Dataset:
    """Reads one array. It is mapped, so that its size is known before it is loaded."""
    with library_errors(request.name, "a NumPy array of numbers"):
        array = npy.open_memmap(path, mode="r")
    return _from_array(array, request)


def read_npz(path: Path, request: ReadRequest) -> Dataset:
    """Reads the array named, or else the only table, with labels from an array or a column."""
    arrays: dict[str, Amplitudes] = {}
    with library_errors(request.name, "a NumPy archive"), path.open("rb") as stream:
        archive = np.lib.npyio.NpzFile(stream, allow_pickle=False)
        request.check_memory(_unpacked_size(path))
        names = list(archive)
        for name in names:
            try:
                arrays[name] = np.asarray(archive[name])
            except ValueError as error:
                if "allow_pickle" not in str(error):
                    raise
                arrays[name] = np.empty((), object)

    position = match_name(request.label, names, request.name)
    label = None if position is None else names[position]
    if not (label or request.label is None or is_position(request.label)):
        raise ValueError(
            f"{request.name} has no array {request.label!r}. Its arrays are {listed(names)}."
        )
    # A table outranks a vector or a single column, which outranks a scalar or text.
    ranks = {
        name: min(array.squeeze().ndim, 2) if array.dtype.kind not in "SU" else 0
        for name, array in arrays.items()
        if name != label
    }
    chosen = _choose_part(names, ranks, "array", request)
    for name in filter(None, (chosen, label)):
        if arrays[name].dtype.hasobject:
            raise ValueError(
                f"The array {name!r} of {request.name} holds pickled objects, which are never "
                "loaded. Save it as numbers or with dtype=str."
            )
    if label is None:
        return _from_array(arrays[chosen], request)
    request = replace(request, label=None)
    return _from_array(arrays[chosen], request, arrays[label], f"the array {label!r}")


def _unpacked_size(path: Path) -> int:
    with zipfile.ZipFile(path) as archive:
        return sum(member.file_size for member in archive.infolist())


def _choose_part(names: list[str], ranks: dict[str, int], noun: str, request: ReadRequest) -> str:
    """The array or sheet that was named, or else the only one of the highest rank above 0."""
    name, part = request.name, request.part
    if part is None:
        highest = max([1, *ranks.values()])
        found = [each for each, rank in ranks.items() if rank == highest]
    else:
        position = match_name(part, names, name)
        found = [] if position is None else [names[position]]
    if not found:
        wanted = "with rows of numbers" if part is None else repr(part)
        raise ValueError(f"{name} has no {noun} {wanted}. It has {listed(names) or 'none'}.")
    chosen, *rivals = found
    if rivals:
        raise ValueError(
            f"{name} has data in the {noun}s {listed(found)}. Name one after a colon, as in "
            f"{name}:{chosen}."
        )
    if others := [each for each in ranks if each != chosen]:
        request.notes.append(f"Read the {noun} {chosen!r}, and left out {listed(others)}.")
    return chosen


def _from_array(
    array: Amplitudes, request: ReadRequest, labels: Labels | None = None, source: str = ""
) -> Dataset:
    """The array's samples, with any `labels` from another array, which `source` describes."""
    name = request.name
    if array.dtype.names and labels is None:
        with library_errors(name, "a table of records"):
            frame = pd.DataFrame(array)
        return _from_frame(frame, request)
    samples = as_numbers(array, name)
    dtype = double_type(samples)
    request.check_memory(2 * samples.size * dtype.itemsize)
    if labels is not None and labels.shape not in ((len(samples),), (len(samples), 1)):
        raise ValueError(
            f"{name} has {len(samples):,} samples, and {source} has shape {labels.shape}. Give an "
            "array with one label a sample."
        )
    numbered = None
    if samples.ndim == 3:
        _refuse_columns(request, "Save them and their labels as two arrays of an .npz file.")
    elif request.names_columns:
        columns = range(samples.shape[1])
        label, drop, _ = request.find_columns([], columns)
        if label is not None:
            labels, source = samples[:, label], f"column {label}"
        kept = [at for at in columns if at != label and at not in drop]
        # The frame lets an error count the columns as the file does.
        samples, numbered = as_numbers(samples[:, kept], name), pd.DataFrame(columns=kept)
    check_finite(samples, numbered, name)
    if labels is not None:
        labels = clean_labels(labels.ravel(), request, lambda row: describe_row(row, name))
    return assemble(np.array(samples, dtype, order="C"), labels, request, source)


def _refuse_columns(request: ReadRequest, advice: str) -> None:
    if request.names_columns:
        raise ValueError(
            f"{request.name} holds images, which have no columns for label, drop or keep. {advice}"
        )


def read_parquet(path: Path, request: ReadRequest) -> Dataset:
    """Reads a Parquet table, in which a column of equally long lists is that many features."""
    with library_errors(request.name, "a Parquet file"):
        # Imported here because it is an optional extra.
        from pyarrow import parquet

        metadata = parquet.read_metadata(path)
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        n_cells = sum(g.column(i).num_values for g in groups for i in range(g.num_columns))
        request.check_memory(64 * n_cells)
        frame = pd.read_parquet(path)
    return _from_frame(_with_lists_spread(_without_index(frame, request), request), request)


def _without_index(frame: pd.DataFrame, request: ReadRequest) -> pd.DataFrame:
    """Numbers the rows from 0. A level of the index becomes a column only if it is the label."""
    levels = column_names(frame.index.names)
    is_own_index = any(levels) or not isinstance(frame.index, pd.RangeIndex)
    at = match_name(request.label, levels, request.name)
    if at is not None and levels[at] not in frame:
        frame = frame.reset_index(level=at)
        del levels[at]
    if levels and is_own_index:
        request.notes.append(
            f"Left out the index {listed(filter(None, levels)) or 'of the table'}."
        )
    return frame.reset_index(drop=True)


def _with_lists_spread(frame: pd.DataFrame, request: ReadRequest) -> pd.DataFrame:
    for name in frame.columns[frame.dtypes == np.dtype(object)]:
        cells = frame[name].tolist()
        if any(isinstance(cell, np.ndarray | dict) for cell in cells):
            vectors = as_numbers(cells, f"column {name!r} of {request.name}")
            spread = pd.DataFrame(vectors.reshape(len(cells), -1)).add_prefix(f"{name}[")
            at = list(frame).index(name)
            parts = [frame.iloc[:, :at], spread.add_suffix("]"), frame.iloc[:, at + 1 :]]
            frame = pd.concat(parts, axis=1)
    return frame


def _from_frame(frame: pd.DataFrame, request: ReadRequest) -> Dataset:
    frame.index += 1
    return to_dataset(Table(frame.dropna(how="all"), column_names(list(frame)), request))


def read_workbook(path: Path, request: ReadRequest) -> Dataset:
    """Reads the sheet named, or else the only sheet with a table of numbers."""
    with library_errors(request.name, "a workbook"), warnings.catch_warnings():
        # openpyxl warns of styles and extensions that it skips, which do not touch the values.
        warnings.filterwarnings("ignore", module="openpyxl")
        if zipfile.is_zipfile(path):
            request.check_memory(4 * _unpacked_size(path))
        book = pd.read_excel(path, sheet_name=None, header=None, dtype=object, na_filter=False)
    sheets = {str(name): sheet[~sheet.map(is_blank).all(axis=1)] for name, sheet in book.items()}
    # A sheet of notes may hold a number, but hardly two in a row.
    ranks = {
        name: min(sheet.head(HEAD_ROWS).map(is_number).sum(axis=1).max(), 2)
        for name, sheet in sheets.items()
        if len(sheet)
    }
    sheet = sheets[_choose_part(list(sheets), ranks, "sheet", request)]
    sheet.index += 1
    head = sheet.head(HEAD_ROWS).to_numpy().tolist()
    header, start = find_layout(head, request)
    names = [""] * sheet.shape[1] if header is None else column_names(head[header])
    return to_dataset(Table(sheet.iloc[start:].infer_objects(), names, request))


IMAGE_SUFFIXES = {
    ".bmp", ".gif", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp",
}  # fmt: skip


def files_under(folder: Path) -> list[Path]:
    """The files that are not hidden, sorted by path, down to one level more than is read."""
    found = (path for pattern in ("*", "*/*", "*/*/*") for path in folder.glob(pattern))
    return sorted(
        path
        for path in found
        if path.is_file()
        and not any(part.startswith((".", "__MACOSX")) for part in path.relative_to(folder).parts)
    )


def read_images(path: Path, request: ReadRequest) -> Dataset:
    """Reads a folder's images, or one image, in grey, and resizes them if asked to."""
    _refuse_columns(request, "Leave those out: the subfolders' names are the labels.")
    folder, found = (path, files_under(path)) if path.is_dir() else (path.parent, [path])
    names = _image_names([file.relative_to(folder) for file in found], request)
    size = request.resize
    changes: set[str] = set()
    for row, name in enumerate(names):
        pixels = _grey(folder / name, changes)
        check_finite(pixels[None], name=str(name))
        if size is not None:
            pixels = encoding.resize(pixels[None], size).reshape(size, size)
        if row == 0:
            limits.check_states(len(names), (pixels.size - 1).bit_length())
            X = np.empty((len(names), *pixels.shape))
        elif pixels.shape != X[0].shape:
            raise ValueError(
                f"In {request.name}, {name} is {dimensions(pixels.shape)} and {names[0]} is "
                f"{dimensions(X[0].shape)}. Use resize to give the images one size."
            )
        X[row] = pixels
    request.notes.extend(sorted(changes))
    classes = [name.parent.name for name in names]
    y = clean_labels(classes, request, lambda row: str(names[row])) if classes[0] else None
    remarks = [] if size is None else ["resized by area averaging"]
    return assemble(X, y, request, "the subfolders", remarks)


def _image_names(found: list[Path], request: ReadRequest) -> list[Path]:
    """Those of the files that are images, which must be all in subfolders or none."""
    names = [name for name in found if name.suffix.lower() in IMAGE_SUFFIXES]
    if not names:
        raise ValueError(
            f"The folder {request.name} has no images ({', '.join(sorted(IMAGE_SUFFIXES))}). Give "
            "a data file, or a folder with a subfolder of images for each class."
        )
    at_depth = {len(name.parts) - 1: name for name in reversed(names)}
    if 2 in at_depth:
        raise ValueError(
            f"In {request.name}, {at_depth[2]} is two folders down, so its class is unclear. Give "
            "the folder whose subfolders are the classes."
        )
    if len(at_depth) > 1:
        raise ValueError(
            f"In {request.name}, {at_depth[0]} is in no subfolder, so it has no class. Move it "
            "into one, or out of the folder."
        )
    if others := sorted(map(str, set(found) - set(names))):
        request.notes.append(
            f"Left out {counted(len(others), 'file')} of other kinds: {listed(others, 5)}."
        )
    return names


def _grey(path: Path, changes: set[str]) -> Reals:
    with library_errors(str(path), "an image"), Image.open(path) as stored:
        if getattr(stored, "n_frames", 1) > 1:
            changes.add("Read only the first frame of images that have several.")
        image = ImageOps.exif_transpose(stored)
        if image.has_transparency_data:
            image = image.convert("RGBA")
            if image.getchannel("A").getextrema() != (255, 255):
                changes.add("Laid transparent images on white.")
                image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
        if Image.getmodebase(image.mode) != "L":
            changes.add("Converted colour to grey.")
            image = image.convert("RGB")
        return np.asarray(image.convert("F"), dtype=np.float64)


# Any other suffix is read as text.
_READERS = {
    ".npy": read_npy,
    ".npz": read_npz,
    **dict.fromkeys((".parquet", ".pq"), read_parquet),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), read_workbook),
}
_UNSUPPORTED = {
    ".bz2", ".feather", ".h5", ".hdf5", ".joblib", ".json", ".jsonl", ".mat", ".pickle", ".pkl",
    ".pt", ".tar", ".tgz", ".xz", ".zip",
}  # fmt: skip
# What a clone or a download leaves under the name of the data.
_PLACEHOLDERS = {
    rb"\Z": "empty (0 bytes), so it has no rows. Save it again.",
    rb"version https://git-lfs": "a Git LFS pointer, not the data. Run `git lfs pull`.",
    rb"/annex/objects/": "a git-annex pointer, not the data. Run `git annex get`.",
    rb"(?i)\s*<(!doctype )?html": "a web page, not the data. Download the raw file.",
}


def load(
    path: str | os.PathLike[str],
    label: str | int | None = None,
    *,
    header: bool | None = None,
    decimal: str | None = None,
    drop: Sequence[int | str] = (),
    keep: Sequence[int | str] = (),
    resize: int | None = None,
) -> tuple[Amplitudes, Labels | None]:
    """Reads features and labels, and warns of anything that was left out or assumed.

    Text is UTF-8, with cells between commas, semicolons, tabs, bars or spaces. In Parquet, a column
    of equally long lists is that many features. Images are read as grey levels, in the order of
    their paths.

    - Numbers may have decimal commas or thousands separators, or be spelled like `1.5D+00`, `true`,
      `1+2j`, `1 - 2i` or `1 + 2im`. An empty cell, NaN, `1/2`, `12%` or `5 kg` among numbers is an
      error. So is `1,234`, if no other number shows the decimal mark.
    - Titles, units and comments above the data, and totals and notes below it, are left out. A last
      row that is merely the sum of the others is kept.
    - A first row such as `0,1,2` or `00,01,10,11` is the header if it has 16 numbers or more, or
      the rows below it are of another kind. Any other first row that rises evenly, above ten rows
      or more, needs `header`. So does a row like `0,1,0,1` under repeated names, which may be
      the second level of a pandas MultiIndex.
    - Columns of text, row counters, and columns named like `date`, `id`, `sample_id` or `Unnamed:
      0` are left out. Codes, which are mostly distinct whole numbers that dwarf the other columns,
      are left out as the first column of a file with no header. They are a feature if named and not
      first, and otherwise need `drop` or `keep`.
    - Labels of three characters or more are one class if they differ only in case or a final full
      stop.
    - Without a label, a single column is one sample. So are two columns of real and imaginary
      parts, if they are headed `re` and `im`, or have no header, a length that is a power of two
      and norm 1.

    Args:
        path: CSV, TSV or whitespace text (also gzipped), .npy, .npz, Parquet, Excel, or a folder
            with a subfolder of images for each class. `book.xlsx:Sheet2` and `data.npz:states`
            pick one sheet or array.
        label: The label column's name, whatever its case and spaces, or its position: 0 is the
            first column of the file and -1 the last. In an .npz file, the label array's name.
        header: Whether a table has a header. By default its cells decide.
        decimal: "." or ",". By default the table's numbers decide.
        drop: Columns to leave out, each given as `label` is.
        keep: Columns to keep as features, though they look like ids or dates.
        resize: Resize images, or rows of square width, to this side.

    Returns:
        X, as float64 or complex128, and y, which is None for a file without `label`.

    Raises:
        FileNotFoundError: If there is nothing at `path`.
        ValueError: If the content is damaged or ambiguous, naming the place, the value and the fix.
        LimitError: If the content is too large for this machine.
    """
    dataset = read(path, label, header=header, decimal=decimal, drop=drop, keep=keep, resize=resize)
    for note in dataset.notes[1:]:
        warnings.warn(f"{dataset.name}: {note}", stacklevel=2)
    return dataset.X, dataset.y


def read(
    path: str | os.PathLike[str],
    label: str | int | None = None,
    *,
    header: bool | None = None,
    decimal: str | None = None,
    drop: Sequence[int | str] = (),
    keep: Sequence[int | str] = (),
    resize: int | None = None,
) -> Dataset:
    """As `load`, but returns a `Dataset` and gives no warnings.

    Its first note says what was read, and the others what was left out or assumed.
    """
    file, part = locate(path)
    name = Path(os.path.normpath(file.absolute())).name
    request = ReadRequest(name, part, label, header, decimal, drop, keep, resize)
    suffix = file.suffix.lower()
    if file.is_file():
        _refuse_placeholder(file, name)
    if file.is_dir() or suffix in IMAGE_SUFFIXES:
        return read_images(file, request)
    if suffix in _UNSUPPORTED:
        raise ValueError(
            f"{name} is a {suffix} file, which is not read. Unpack it, or save the data as "
            "CSV, .npy, .npz, .parquet or .xlsx."
        )
    dataset = _READERS.get(suffix, read_text)(file, request)
    return dataset if resize is None else encoding.resize_dataset(dataset, resize)


def _refuse_placeholder(file: Path, name: str) -> None:
    with file.open("rb") as stream:
        start = stream.read(100)
    for signature, fault in _PLACEHOLDERS.items():
        if re.match(signature, start):
            raise ValueError(f"{name} is {fault}")


def locate(path: str | os.PathLike[str]) -> tuple[Path, str | None]:
    """The file or folder that `path` names, and the sheet or array after its colon, if any.

    Raises:
        FileNotFoundError: If there is none.
    """
    spelled = os.fspath(path)
    whole = Path(spelled).expanduser()
    if spelled and whole.exists():
        return whole, None
    start, _, part = spelled.rpartition(":")
    file = Path(start).expanduser()
    if _READERS.get(file.suffix.lower()) in (read_npz, read_workbook) and file.is_file():
        return file, part
    raise FileNotFoundError(f"There is no file or folder {spelled!r}. Check the path.")
