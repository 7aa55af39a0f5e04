"""A fitted model's state as plain JSON. An array is written as {"real": ..., "imag": ...}."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

import cirq_subpure

FilePath = str | os.PathLike[str]
_FORMAT, _VERSION = "cirq_subpure model", 1


def write(parts: Mapping[str, object], path: FilePath | None) -> str:
    """The JSON of a model's parts, which is also written to `path` if there is one."""
    header = {"format": _FORMAT, "version": _VERSION, "release": cirq_subpure.__version__}
    text = json.dumps({**header, "model": parts}, default=_plain, allow_nan=False)
    if path is not None:
        Path(path).expanduser().write_text(text + "\n", encoding="utf-8")
    return text


def read(content: bytes, name: str) -> Any:
    """The parts that `write` was given. Errors call the content `name`."""
    try:
        document = json.loads(content, object_hook=_with_arrays)
    except (ValueError, TypeError, RecursionError) as error:
        raise ValueError(
            f"{name} is not JSON that to_json wrote: {error}. For a model in a store, use "
            "load_model."
        ) from error
    if not isinstance(document, dict) or document.get("format") != _FORMAT:
        raise ValueError(
            f'{name} is JSON, but not a model: it lacks "format": "{_FORMAT}". For a circuit, use '
            "cirq.read_json."
        )
    if document.get("version") != _VERSION:
        raise ValueError(
            f"{name} is in version {document.get('version')!r} of the format, and this release "
            f"reads version {_VERSION}. Install the release that wrote it, "
            f"{document.get('release')!r}."
        )
    return document.get("model")


def _plain(value: object) -> object:
    if isinstance(value, np.generic):
        return value.item()
    if not isinstance(value, np.ndarray):
        raise TypeError(f"{value!r} has no JSON form.")
    imaginary = value.imag.tolist() if np.iscomplexobj(value) else None
    return {"real": value.real.tolist(), "imag": imaginary}


def _with_arrays(members: dict[str, Any]) -> object:
    if members.keys() != {"real", "imag"} or not isinstance(members["real"], list):
        return members
    array = np.array(members["real"], dtype=np.float64)
    if members["imag"] is not None:
        array = array + 1j * np.array(members["imag"], dtype=np.float64)
    if not np.isfinite(array).all():
        raise ValueError("an array has an entry that is not a finite number")
    return array
