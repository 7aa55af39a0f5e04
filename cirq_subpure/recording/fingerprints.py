"""A fingerprint of a user's function: its code, and all the code and data that it refers to.

Pickles will not do, nor will `joblib.hash`, which rests on them. They name an importable function
without its code, differ between processes for equal frozen sets, and differ for equal DataFrames.
"""

import contextlib
import copyreg
import dis
import functools
import hashlib
import importlib.util
import site
import sys
import sysconfig
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cirq_subpure.digests import file_digest

_HASHED_BY_REPR = (type(None), bool, int, float, complex, str, bytes, type(...))
# Python's own book-keeping in a class, some of which changes with use or with line numbers.
_CLASS_BOOKKEEPING = frozenset(
    {"__dict__", "__weakref__", "__doc__", "__module__", "__slotnames__", "__firstlineno__"}
    | {"__annotations__", "__dataclass_fields__", "__dataclass_params__", "_abc_impl"}
)
_NAMING_OPERATIONS = [dis.opname[opcode] for opcode in dis.hasname]
_LIBRARY_FOLDERS = (
    *(sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()),
    str(Path(__file__).parents[1]),
)

# What the setting of an optimiser that is a function begins with.
FUNCTION = "function:"


def function_name(function: object) -> str:
    """What stands for a user's function among a model's settings."""
    return FUNCTION + getattr(function, "__qualname__", type(function).__qualname__)


def optimizer_name(optimizer: object) -> str:
    """`function_name` with a hash of the code, which is what names a run."""
    try:
        return f"{function_name(optimizer)}:{Fingerprinter()(optimizer)[:16]}"
    except ValueError as error:
        raise ValueError(
            "A run is named by its optimizer's code and all that the code refers to, and something "
            f"there cannot be compared with an earlier one ({error.__cause__}). Create it inside "
            "the optimizer, or use it in a callback."
        ) from error


class Fingerprinter:
    """Hashes objects by content. Installed libraries count by name, the user's code by its text.

    Attributes:
        modules: The names of the user's own modules met so far.
    """

    def __init__(self) -> None:
        self.modules: set[str] = set()
        # Holding each object keeps its id from being used again.
        self._seen: dict[int, tuple[object, str]] = {}

    def __call__(self, value: object) -> str:
        if type(value) in _HASHED_BY_REPR:
            return _hash(repr(value).encode())
        if id(value) not in self._seen:
            # This stands for the object wherever it contains itself.
            self._seen[id(value)] = (value, f"cycle {getattr(value, '__qualname__', '')}")
            parts = [type(value).__qualname__, *map(self, self._parts(value))]
            self._seen[id(value)] = (value, _hash(" ".join(parts).encode()))
        return self._seen[id(value)][1]

    def _parts(self, value: Any) -> list[object]:
        """What `value` is made of."""
        kind = type(value)
        if kind in (list, tuple):
            return list(value)
        if kind in (dict, types.MappingProxyType):
            return list(value.items())
        if kind in (set, frozenset):
            return [*sorted(map(self, value))]
        if kind in (np.ndarray, np.memmap):
            content = value.tolist() if value.dtype.hasobject else _hash(value.tobytes())
            return [str(value.dtype), value.shape, content]
        if kind is pd.DataFrame:
            return [value.columns, *(column for _, column in value.items())]
        if kind is pd.Series:
            return [value.name, repr(value.dtype), value.index, value.to_numpy()]
        if isinstance(value, pd.Index):
            return [list(value.names), value.to_numpy()]
        if kind is types.CodeType:
            signature = (value.co_argcount, value.co_kwonlyargcount, value.co_varnames)
            names = (value.co_names, value.co_freevars)
            return [value.co_code, value.co_exceptiontable, value.co_consts, names, signature]
        if kind is types.FunctionType:
            return self._function_parts(value)
        if kind is types.MethodType:
            return [value.__func__, value.__self__]
        if isinstance(value, types.ModuleType):
            self._note_module(value.__name__)
            return [value.__name__]
        if isinstance(value, type):
            return self._class_parts(value)
        if kind is property:
            return [value.fget, value.fset]
        if kind is functools.cached_property:
            return [value.func]
        if kind in (staticmethod, classmethod):
            return [value.__func__]
        if kind.__module__.startswith("numba.") and hasattr(value, "py_func"):
            return [value.py_func]
        if kind.__module__.startswith(("cirq.", "cirq_google.")):
            # Not all of Cirq's objects have JSON.
            with contextlib.suppress(TypeError, ValueError):
                return [kind, _cirq_fields(value)]
        return [kind, *_pickled_parts(value)]

    def _function_parts(self, function: types.FunctionType) -> list[object]:
        closure = [_cell_contents(cell) for cell in function.__closure__ or ()]
        defaults = [function.__defaults__, function.__kwdefaults__]
        # A decorator's wrapper bears the name of one module and has the globals of another.
        self._note_module(function.__module__)
        if not self._is_users(function.__globals__.get("__name__")):
            return self._library_function_parts(function, [*closure, *defaults])
        names = _names_in(function.__code__, *_NAMING_OPERATIONS)
        loaded = set(_names_in(function.__code__, "LOAD_GLOBAL", "LOAD_NAME"))
        used = [function.__globals__[name] for name in sorted(loaded & set(function.__globals__))]
        imports = _names_in(function.__code__, "IMPORT_NAME")
        return [
            *(function.__qualname__, function.__code__, closure, defaults, used, vars(function)),
            self._members([*used, *closure], sorted(set(names))),
            [_source_digests(name.partition(".")[0]) for name in imports if name],
        ]

    def _library_function_parts(
        self, function: types.FunctionType, captured: list[object]
    ) -> list[object]:
        """Its name, which an upgrade leaves alone, and what it may have been given by the user."""
        parts: list[object] = [function.__module__, function.__qualname__]
        if "<" in function.__code__.co_qualname:
            # A lambda or a local function is not known by its name alone.
            parts.append(function.__code__)
        wrapped = getattr(function, "__wrapped__", None)
        if wrapped is not None and not self._is_users(getattr(wrapped, "__module__", None)):
            return parts
        parts.append(wrapped)
        if "<locals>" in function.__code__.co_qualname:
            parts += captured
        return parts

    def _members(self, values: list[object], names: list[str]) -> list[object]:
        """Whatever `module.name` could mean, for the user's modules among `values`."""
        found = list(values)
        visited = set()
        for value in found:
            if not isinstance(value, types.ModuleType) or value in visited:
                continue
            visited.add(value)
            if self._is_users(value.__name__):
                found += [vars(value)[name] for name in names if name in vars(value)]
        return found[len(values) :]

    def _class_parts(self, kind: type) -> list[object]:
        if not self._is_users(kind.__module__):
            return [kind.__module__, kind.__qualname__]
        members = {
            name: member for name, member in vars(kind).items() if name not in _CLASS_BOOKKEEPING
        }
        return [kind.__qualname__, kind.__bases__, members]

    def _is_users(self, module_name: str | None) -> bool:
        """Whether a module holds the user's code, as a script or a notebook does."""
        self._note_module(module_name)
        return module_name not in sys.modules or module_name in ("__main__", *self.modules)

    def _note_module(self, module_name: str | None) -> None:
        """Adds a module to `modules` if it is in the user's files."""
        if module_name is None or module_name == "__main__":
            return
        module = sys.modules.get(module_name)
        # A namespace package has folders and no file, and a built-in module has neither.
        place = getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", ())), "")
        if place and not _is_library(place):
            self.modules.add(module_name)


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


@functools.cache
def _is_library(path: str) -> bool:
    place = Path(path).resolve()
    return any(place.is_relative_to(Path(folder).resolve()) for folder in _LIBRARY_FOLDERS)


def _source_digests(package: str) -> list[str]:
    """Hashes of the files of a module of the user's, which a function imports when called."""
    spec = None if package == "__main__" else importlib.util.find_spec(package)
    if spec is None:
        return []
    folders = [each for each in spec.submodule_search_locations or () if not _is_library(each)]
    files = [file for folder in folders for file in sorted(Path(folder).rglob("*.py"))]
    if spec.has_location and spec.origin and not _is_library(spec.origin):
        files.append(Path(spec.origin))
    return [file_digest(file) for file in files]


def _names_in(code: types.CodeType, *operations: str) -> list[str]:
    """The names on which `code`, and any function defined in it, does these operations."""
    names = [each.argval for each in dis.get_instructions(code) if each.opname in operations]
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            names += _names_in(constant, *operations)
    return names


def _cell_contents(cell: types.CellType) -> object:
    return None if cell == types.CellType() else cell.cell_contents


def _cirq_fields(value: object) -> object:
    """The top level of a Cirq object's JSON, which leaves out the caches that it fills with use.

    The whole of `cirq.to_json` would name a gate of the user's without its code, or refuse it.
    """
    # Imported here because a function that uses no Cirq should not wait for it.
    from cirq.protocols.json_serialization import CirqEncoder

    return CirqEncoder().default(value)


def _pickled_parts(value: object) -> list[object]:
    """What pickle would save of `value`."""
    reducer = copyreg.dispatch_table.get(type(value))
    try:
        recipe = reducer(value) if reducer else value.__reduce_ex__(4)
    except Exception as error:
        raise ValueError(
            f"The function refers to a {type(value).__name__}, and there is no telling whether one "
            "has changed since an earlier sweep. Create it inside the function."
        ) from error
    if isinstance(recipe, str):
        # Known to pickle by name alone, as a function under functools.cache is.
        return [recipe, getattr(value, "__wrapped__", None)]
    return [list(part) if isinstance(part, Iterator) else part for part in recipe]
