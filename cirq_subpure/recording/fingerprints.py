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
import inspect
import site
import sys
import sysconfig
import types
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd

from cirq_subpure.options.option import function_name

_HASHED_BY_REPR = (type(None), bool, int, float, complex, str, bytes, type(...))
# Python's own book-keeping in a class, some of which changes with use or with line numbers.
_CLASS_BOOKKEEPING = frozenset(
    {"__dict__", "__weakref__", "__doc__", "__module__", "__slotnames__", "__firstlineno__"}
    | {"__annotations__", "__dataclass_fields__", "__dataclass_params__", "_abc_impl"}
)
_MODULE_BOOKKEEPING = frozenset(
    {"__builtins__", "__cached__", "__doc__", "__file__", "__loader__", "__path__", "__spec__"}
    | {"__annotations__", "__warningregistry__"}
)
_LOADING_NAMES = "LOAD_GLOBAL", "LOAD_NAME"
_LOADING_ATTRIBUTES = "LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM"
# With these, code can reach what no reading of it would find.
_DYNAMIC_GLOBALS = frozenset({"eval", "exec", "__import__", "import_module", "run_path"})
_DYNAMIC_ATTRIBUTES = frozenset({"import_module", "exec_module", "run_path", "run_module"})
# All that counts of an object of one of these types.
_FIELDS: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__func__", "__self__"),
    property: ("fget", "fset"),
    functools.cached_property: ("func",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
}
_LIBRARY_FOLDERS = (
    *(sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()),
    str(Path(__file__).parents[1]),
)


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

    A module of the user's counts whole, as it stands loaded. Code that may reach anything at all,
    as `eval` does, never has the same fingerprint twice.

    Attributes:
        modules: The names of the user's own modules met so far.
    """

    def __init__(self) -> None:
        self.modules: set[str] = set()
        self._is_strict = True
        # Holding each object keeps its id from being used again.
        self._seen: dict[int, tuple[object, str]] = {}
        self._first = self._seen.copy()
        # The ids of the objects that lead into a cycle, and how often one has been met again.
        self._cyclic: set[int] = set()
        self._n_cycles = 0

    def __call__(self, value: object) -> str:
        digest = self._digest(value)
        # Such a hash leaves out the object by which its cycle was entered, so it serves only once.
        while self._cyclic:
            key = self._cyclic.pop()
            self._first.setdefault(key, self._seen.pop(key))
        return digest

    def label(self, value: object) -> str:
        """The start of the first hash that an object had, by which stored paid runs know it."""
        digest = self(value)
        return self._first.get(id(value), (value, digest))[1][:8]

    def _digest(self, value: object) -> str:
        if type(value) in _HASHED_BY_REPR:
            return _hash(repr(value).encode())
        key, n_cycles = id(value), self._n_cycles
        self._n_cycles += key in self._cyclic
        if key not in self._seen:
            # This stands for the object wherever it contains itself.
            self._seen[key] = value, f"cycle {getattr(value, '__qualname__', '')}"
            self._cyclic.add(key)
            parts = [type(value).__qualname__, *map(self._digest, self._parts(value))]
            self._seen[key] = value, _hash(" ".join(parts).encode())
            if self._n_cycles == n_cycles:
                self._cyclic.remove(key)
        return self._seen[key][1]

    def _parts(self, value: Any) -> list[object]:
        """What `value` is made of."""
        kind = type(value)
        if kind in (list, tuple):
            return list(value)
        if kind in (dict, types.MappingProxyType):
            return list(value.items())
        if kind in (set, frozenset):
            return [*sorted(map(self._digest, value))]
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
        if kind in _FIELDS:
            return [getattr(value, name) for name in _FIELDS[kind]]
        if isinstance(value, types.ModuleType):
            return [value.__name__, self._is_users(value.__name__) and self._namespace(vars(value))]
        if isinstance(value, type):
            if not self._is_users(value.__module__):
                return [value.__module__, value.__qualname__]
            members = {k: v for k, v in vars(value).items() if k not in _CLASS_BOOKKEEPING}
            return [value.__qualname__, value.__bases__, members]
        if hasattr(kind, "as_argument"):
            # A backend counts by its settings, and not by what it has done.
            return [value.as_argument()]
        if kind.__module__.startswith("numba.") and hasattr(value, "py_func"):
            return [value.py_func]
        if kind.__module__.startswith(("cirq.", "cirq_google.")):
            # Not all of Cirq's objects have JSON.
            with contextlib.suppress(TypeError, ValueError):
                return [kind, _cirq_fields(value)]
        try:
            return [kind, *_pickled_parts(value)]
        except Exception as error:
            if not self._is_strict:
                return [kind]
            raise ValueError(
                f"The function refers to a {kind.__name__}, and there is no telling whether one "
                "has changed since an earlier sweep. Create it inside the function."
            ) from error

    def _function_parts(self, function: types.FunctionType) -> list[object]:
        code, namespace = function.__code__, function.__globals__
        cells = function.__closure__ or ()
        closure = [None if cell == types.CellType() else cell.cell_contents for cell in cells]
        defaults = [function.__defaults__, function.__kwdefaults__]
        # A decorator's wrapper bears the name of one module and has the globals of another.
        self._is_users(function.__module__)
        if not self._is_users(namespace.get("__name__")):
            # Its name, which an upgrade leaves alone, and what the user may have given it.
            parts: list[object] = [function.__module__, function.__qualname__]
            if "<" in code.co_qualname:
                # A lambda or a local function is not known by its name alone.
                parts.append(code)
            wrapped = getattr(function, "__wrapped__", None)
            if wrapped is not None and not self._is_users(getattr(wrapped, "__module__", None)):
                return parts
            return [
                *parts,
                wrapped,
                *(closure + defaults if "<locals>" in code.co_qualname else ()),
            ]
        steps = _instructions(code)
        loaded = {each.argval for each in steps if each.opname in _LOADING_NAMES}
        attributes = {each.argval for each in steps if each.opname in _LOADING_ATTRIBUTES}
        used = [namespace[name] for name in sorted(loaded & namespace.keys())]
        if "globals" in loaded or "__globals__" in attributes:
            used.append(self._namespace(namespace))
        reads_modules = "modules" in attributes and "sys" in {*loaded, *code.co_varnames}
        if loaded & _DYNAMIC_GLOBALS or attributes & _DYNAMIC_ATTRIBUTES or reads_modules:
            used.append(uuid.uuid4().hex)
        own = [each for each in _imported(steps, namespace) if self._is_users(each.__name__)]
        return [function.__qualname__, code, closure, defaults, used, vars(function), own]

    def _namespace(self, namespace: dict[str, object]) -> str:
        """A hash of all that a module holds, in which a lock or an open file counts by its type."""
        was_strict, self._is_strict = self._is_strict, False
        items = [item for item in sorted(namespace.items()) if item[0] not in _MODULE_BOOKKEEPING]
        whole = self._digest(items)
        self._is_strict = was_strict
        return whole

    def _is_users(self, name: Any) -> bool:
        """Whether a module holds the user's code. One that is in a file is added to `modules`."""
        if name == "__main__" or name not in sys.modules:
            return True
        module = sys.modules[name]
        # A namespace package has folders and no file, and a built-in module has neither.
        place = getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", ())), "")
        if place and not _is_library(place):
            self.modules.add(name)
        return name in self.modules


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


@functools.cache
def _is_library(path: str) -> bool:
    place = Path(path).resolve()
    return any(place.is_relative_to(Path(folder).resolve()) for folder in _LIBRARY_FOLDERS)


def _instructions(code: types.CodeType) -> list[dis.Instruction]:
    """Those of `code`, and then of any function defined in it."""
    steps = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            steps += _instructions(constant)
    return steps


def _imported(steps: list[dis.Instruction], where: dict[str, object]) -> Iterator[types.ModuleType]:
    """What code imports when it runs, but for libraries not yet loaded. It is imported now."""
    # An import is compiled as its level, the names that it takes, and then its module.
    for level, taken, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname == "IMPORT_NAME" and (level.argval or _is_loaded_or_users(step.argval)):
            # The call will meet the same error, and report it.
            with contextlib.suppress(Exception):
                yield __import__(step.argval, where, None, taken.argval, level.argval)


def _is_loaded_or_users(name: str) -> bool:
    top = name.partition(".")[0]
    if top in sys.modules:
        return True
    spec = importlib.util.find_spec(top)
    if spec is None:
        return False
    places = [spec.origin] if spec.has_location else spec.submodule_search_locations or ()
    return not all(map(_is_library, places))


def _cirq_fields(value: object) -> object:
    """The top level of a Cirq object's JSON, which leaves out the caches that it fills with use.

    The whole of `cirq.to_json` would name a gate of the user's without its code, or refuse it.
    """
    # Imported here because a function that uses no Cirq should not wait for it.
    from cirq.protocols.json_serialization import CirqEncoder

    fields = CirqEncoder().default(value)
    if not isinstance(fields, dict):
        return fields
    # Some classes leave an argument out, as ConstantQubitNoiseModel does `prepend`.
    for name, default in _plain_defaults(cast(Any, type(value))).items():
        held = getattr(value, f"_{name}", getattr(value, name, default))
        if name not in fields and type(held) in _HASHED_BY_REPR and held != default:
            fields = fields | {name: held}
    return fields


@functools.cache
def _plain_defaults(kind: type) -> dict[str, object]:
    parameters = inspect.signature(kind).parameters.values()
    return {each.name: each.default for each in parameters if type(each.default) in _HASHED_BY_REPR}


def _pickled_parts(value: object) -> list[object]:
    """What pickle would save of `value`."""
    reducer = copyreg.dispatch_table.get(type(value))
    recipe = reducer(value) if reducer else value.__reduce_ex__(4)
    if isinstance(recipe, str):
        # Known to pickle by name alone, as a function under functools.cache is.
        return [recipe, getattr(value, "__wrapped__", None)]
    return [list(part) if isinstance(part, Iterator) else part for part in recipe]
