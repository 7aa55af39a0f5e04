"""A fingerprint of a user's function: its code, and all the code and data that it refers to.

Pickles will not do. They name an importable function without its code, and they differ between
processes for equal sets.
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

_ATOMS = (type(None), bool, int, float, complex, str, bytes, type(...))
# Python's own book-keeping in a class, some of which changes with use or with line numbers.
_CLASS_NOISE = frozenset(
    {"__dict__", "__weakref__", "__doc__", "__module__", "__slotnames__", "__firstlineno__"}
    | {"__annotations__", "__dataclass_fields__", "__dataclass_params__", "_abc_impl"}
)
_LIBRARY_FOLDERS = (
    *(sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()),
    str(Path(__file__).parents[1]),
)


class Fingerprinter:
    """Hashes objects by content. Installed libraries count by name, the user's code by its text.

    Attributes:
        modules: The user's own modules met so far.
    """

    def __init__(self) -> None:
        self.modules: set[types.ModuleType] = set()
        # Holding each object keeps its id from being used again.
        self._seen: dict[int, tuple[Any, str]] = {}

    def __call__(self, value: Any) -> str:
        if type(value) in _ATOMS:
            return _hash(repr(value).encode())
        if id(value) not in self._seen:
            self._seen[id(value)] = (value, f"cycle {getattr(value, '__qualname__', '')}")
            parts = [type(value).__qualname__, *map(self, self._parts(value))]
            self._seen[id(value)] = (value, _hash(" ".join(parts).encode()))
        return self._seen[id(value)][1]

    def _parts(self, value: Any) -> list[Any]:
        """What `value` is made of."""
        kind = type(value)
        if kind in (list, tuple):
            return list(value)
        if kind in (dict, types.MappingProxyType):
            return list(value.items())
        if kind in (set, frozenset):
            return sorted(map(self, value))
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
            self._is_users(value.__name__)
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
        # Cirq's objects fill caches as they are used, which their JSON leaves out.
        if kind.__module__.startswith(("cirq.", "cirq_google.")) and hasattr(kind, "_json_dict_"):
            with contextlib.suppress(TypeError, ValueError):
                return [kind, dict(value._json_dict_())]
        return [kind, *_reduced(value)]

    def _function_parts(self, function: types.FunctionType) -> list[Any]:
        code = function.__code__
        closure = [_contents(cell) for cell in function.__closure__ or ()]
        defaults = [function.__defaults__, function.__kwdefaults__]
        # A decorator's wrapper bears the name of one module and has the globals of another.
        self._is_users(function.__module__)
        if not self._is_users(function.__globals__.get("__name__")):
            name = [function.__module__, function.__qualname__, code]
            wrapped = getattr(function, "__wrapped__", None)
            if wrapped is not None and not self._is_users(getattr(wrapped, "__module__", None)):
                return name
            return [*name, wrapped, *(closure + defaults if "<locals>" in code.co_qualname else [])]
        instructions = list(_instructions(code))
        names = {each.argval for each in instructions if each.opcode in dis.hasname}
        loaded = {
            each.argval for each in instructions if each.opname in ("LOAD_GLOBAL", "LOAD_NAME")
        }
        used = [function.__globals__[name] for name in sorted(loaded & set(function.__globals__))]
        imports = [each.argval for each in instructions if each.opname == "IMPORT_NAME"]
        return [
            *(function.__qualname__, code, closure, defaults, used, vars(function)),
            self._members([*used, *closure], sorted(names)),
            [_sources(name.partition(".")[0]) for name in imports if name],
        ]

    def _members(self, values: list[Any], names: list[str]) -> list[Any]:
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

    def _class_parts(self, kind: type) -> list[Any]:
        if not self._is_users(kind.__module__):
            return [kind.__module__, kind.__qualname__]
        members = {name: member for name, member in vars(kind).items() if name not in _CLASS_NOISE}
        return [kind.__qualname__, kind.__bases__, members]

    def _is_users(self, module_name: str | None) -> bool:
        module = sys.modules.get(module_name or "")
        if module is None or module_name == "__main__":
            return True
        if hasattr(module, "__file__") or hasattr(module, "__path__"):
            places = [getattr(module, "__file__", None) or next(iter(module.__path__), "")]
            if not _is_library(places[0]):
                self.modules.add(module)
                return True
        return False


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


@functools.cache
def _is_library(path: str) -> bool:
    place = Path(path).resolve()
    return any(place.is_relative_to(Path(folder).resolve()) for folder in _LIBRARY_FOLDERS)


def _sources(package: str) -> list[str]:
    """The files of a module of the user's that a function imports only once it is called."""
    spec = None if package == "__main__" else importlib.util.find_spec(package)
    if spec is None:
        return []
    folders = [each for each in spec.submodule_search_locations or () if not _is_library(each)]
    files = [file for folder in folders for file in sorted(Path(folder).rglob("*.py"))]
    if spec.has_location and spec.origin and not _is_library(spec.origin):
        files.append(Path(spec.origin))
    return [file_digest(file) for file in files]


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _instructions(constant)


def _contents(cell: types.CellType) -> Any:
    return None if cell == types.CellType() else cell.cell_contents


def _reduced(value: Any) -> list[Any]:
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
