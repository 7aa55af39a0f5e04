"""Prepared states and ansätze, read from Cirq JSON that anyone may have written.

`cirq.read_json` calls the constructor of any class that it knows with the file's arguments, and
SymPy evaluates text as Python wherever it expects a formula. So a file may build only circuits and
sweeps, and may have text only where that is a name.
"""

import contextlib
import json
from collections.abc import Iterator
from typing import Any

import cirq

from cirq_subpure.backends.states import PreparedStates
from cirq_subpure.checks import did_you_mean
from cirq_subpure.circuits.ansatz import Ansatz
from cirq_subpure.limits import MAX_SAMPLES

_STATES_FORMAT = 'cirq.to_json({"circuit": circuit, "sweep": sweep, "labels": labels}, path)'
_STATES_KEYS = ("circuit", "sweep", "labels")
_PARTS = cirq.AbstractCircuit, cirq.Moment, cirq.Operation, cirq.Gate, cirq.Qid, cirq.Sweep
# Cirq builds these with functions, or from classes that are none of the parts above.
_OTHER_TYPES = frozenset(
    {"VAL", "REF", "complex", "ParamResolver", "Duration", "ProductOfSums", "SumOfProducts"}
    | {f"sympy.{name}" for name in ("Symbol", "Add", "Mul", "Pow", "Float", "Integer")}
    | {f"sympy.{name}" for name in ("Rational", "pi", "E", "EulerGamma")}
)
# Its expressions are text.
_REFUSED_TYPES = frozenset({"BooleanHamiltonianGate"})
_NUMBERED_TYPES = frozenset({"LineQubit", "LineQid", "GridQubit", "GridQid"})
_TEXT_FIELDS = frozenset({"cirq_type", "name", "key", "tags", "metadata", "pauli_mask"})
_RESOLVER_FIELDS = frozenset({"param_resolver", "resolver_list"})


def read_states(content: bytes, name: str) -> tuple[PreparedStates, list[object] | None]:
    """The states in a file, and their labels if it has any. Errors call the file `name`."""
    found = _read(content, name)
    if not isinstance(found, dict):
        raise ValueError(f"{name} holds a {type(found).__name__}. Write it with {_STATES_FORMAT}.")
    for key in found:
        if key not in _STATES_KEYS:
            raise ValueError(
                f"{name} has an unknown entry {key!r}.{did_you_mean(key, _STATES_KEYS)} A .json "
                f"file holds prepared states, as written by {_STATES_FORMAT}; save a table as CSV."
            )
    circuit, sweep, labels = map(found.get, _STATES_KEYS)
    if not isinstance(circuit, cirq.AbstractCircuit):
        raise ValueError(f"{name} has no circuit. Write it with {_STATES_FORMAT}.")
    if not _is_sweep(sweep):
        raise ValueError(
            f"{name} has no sweep. Give a cirq.Sweep, or for each sample a dict of numbers."
        )
    if sum(len(each) for each in _as_list(sweep) if isinstance(each, cirq.Sweep)) > MAX_SAMPLES:
        raise ValueError(f"The sweep in {name} has over {MAX_SAMPLES:,} points. Give fewer.")
    if not isinstance(labels, list | None):
        raise ValueError(f"The labels in {name} are {labels!r}. Give a list, one for each sample.")
    with _explained(f"The states in {name} cannot be prepared"):
        states = PreparedStates(circuit, sweep)
        _try_out(states.circuit)
    return states, labels


def read_ansatz(content: bytes, name: str) -> Ansatz:
    """The circuit in a file. Errors call the file `name`."""
    found = _read(content, name)
    if not isinstance(found, cirq.AbstractCircuit):
        raise ValueError(
            f"{name} holds a {type(found).__name__}, and an ansatz is a circuit. Write it with "
            "cirq.to_json(circuit, path)."
        )
    with _explained(f"The circuit in {name} cannot be an ansatz"):
        ansatz = Ansatz(found)
        _try_out(ansatz.circuit)
    return ansatz


def _read(content: bytes, name: str) -> object:
    with _explained(f"Cannot read {name} as Cirq JSON"):
        plain = json.loads(content, object_pairs_hook=_checked, parse_constant=_refuse_constant)
        return cirq.read_json(json_text=json.dumps(plain))


@contextlib.contextmanager
def _explained(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # An object that was built from the wrong arguments may raise anything.
        reason = f"It lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise ValueError(f"{what}. {reason}.") from error


def _try_out(circuit: cirq.Circuit) -> None:
    """Meets now what Cirq's constructors let through, such as an exponent of null."""
    for operation in circuit.all_operations():
        if isinstance(operation.gate, cirq.EigenGate) and operation.gate.exponent is None:
            raise ValueError(f"A {type(operation.gate).__name__} has no exponent")


def _refuse_constant(word: str) -> None:
    raise ValueError(f"It has the number {word}, and numbers must be finite")


def _checked(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """One JSON object, if Cirq may build it."""
    fields = dict(pairs)
    if len(fields) < len(pairs):
        keys = [key for key, _ in pairs]
        raise ValueError(f"It gives {max(keys, key=keys.count)!r} twice. Keep one")
    if "cirq_type" not in fields:
        return fields
    kind = fields["cirq_type"]
    if kind in _REFUSED_TYPES or not (kind in _OTHER_TYPES or _is_a_part(kind)):
        raise ValueError(f"It holds a {kind}, and only gates, circuits and sweeps are read")
    for field, value in fields.items():
        # Cirq keeps one object for equal qubits, so a qubit 3.0 would stand in for every qubit 3.
        if kind in _NUMBERED_TYPES and isinstance(value, float):
            raise ValueError(f"The {field} of a {kind} must be written without a decimal point")
        if field == "param_dict":
            value = [number for _, number in value]
        elif field in _RESOLVER_FIELDS:
            value = [each for each in _as_list(value) if not _is_resolver(each)]
        if field not in _TEXT_FIELDS and _has_text(value):
            raise ValueError(f"The {field!r} of a {kind} holds text or an object with no cirq_type")
    return fields


def _as_list(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]


def _is_resolver(value: object) -> bool:
    return isinstance(value, dict) and value.get("cirq_type") == "ParamResolver"


def _is_a_part(kind: str) -> bool:
    try:
        known = cirq.cirq_type_from_json(kind)
    except ValueError:
        # Cirq knows Google's gates only once their package is loaded, which is slow.
        import cirq_subpure.google  # noqa: F401

        known = cirq.protocols.json_serialization.factory_from_json(kind)  # type: ignore[assignment]
    return isinstance(known, type) and issubclass(known, _PARTS)


def _has_text(value: object) -> bool:
    """Whether a field would give text, also to a constructor that iterates over it."""
    if isinstance(value, dict):
        # Any other of Cirq's objects has been checked already, and keeps its names to itself.
        return bool(value) and value.get("cirq_type") in (None, "ParamResolver")
    if isinstance(value, list):
        return any(map(_has_text, value))
    return isinstance(value, str)


def _is_sweep(sweep: object) -> bool:
    if isinstance(sweep, list):
        return all(map(_is_sweep, sweep))
    if isinstance(sweep, dict):
        return all(type(value) in (int, float) for value in sweep.values())
    return isinstance(sweep, cirq.Sweep | cirq.ParamResolver)
