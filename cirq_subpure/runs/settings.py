"""The settings of one run. The command line's options and a grid file's keys are these fields."""

import dataclasses
import difflib
import numbers
import os
import typing
from collections.abc import Mapping
from typing import Any


def _setting(default: Any, group: str, help: str) -> Any:
    return dataclasses.field(default=default, metadata={"group": group, "help": help})


@dataclasses.dataclass(frozen=True)
class Settings:
    """What `subpure run` is asked to do. `subpure run --help` describes each field."""

    data: str = _setting(
        "bas:8",
        "Data",
        "bas:SIZE, noisy-bas:SIZE, scrambled:QUBITS, digits, ising:QUBITS, or a path.",
    )
    label: int | str | None = _setting(None, "Data", "A file's label column, by name or position.")
    classes: str | None = _setting(None, "Data", "Keep only these labels, such as 3,6.")
    n_samples: int | None = _setting(None, "Data", "How many samples to generate or draw.")
    test_size: int | float | None = _setting(None, "Data", "The share or number held out.")
    resize: int | None = _setting(None, "Data", "Resize images to this side.")
    standardize: bool = _setting(False, "Data", "Give each feature mean 0 and variance 1.")
    keep_norm: bool | None = _setting(
        None, "Data", "Keep each row's norm and sign; by default if standardizing."
    )

    ansatz: str = _setting(
        "ladder", "Encoder", "ladder, brick, complex-ladder, complex-brick or dense."
    )
    depth: int | str = _setting(3, "Encoder", "The ansatz's layers, or auto.")
    n_a: int | None = _setting(None, "Encoder", "The qubits in the first half.")
    blocks: int | None = _setting(None, "Encoder", "Purify blocks of at most this many qubits.")
    cost: str = _setting("purity", "Encoder", "purity or entropy.")
    optimizer: str = _setting("auto", "Encoder", "lbfgs, gd, adam, adaptive, spsa or rotosolve.")
    restarts: int | None = _setting(None, "Encoder", "The most starting points.")
    max_steps: int | None = _setting(None, "Encoder", "The most steps from one start.")
    learning_rate: float | None = _setting(None, "Encoder", "The first step size.")
    batch_size: int | None = _setting(None, "Encoder", "The samples in a step.")
    fine_tune: bool | None = _setting(
        None, "Encoder", "Train on fidelity last; by default if dense."
    )

    readout: str = _setting("split", "Classifier", "split, indexed or joint.")
    observable: str = _setting("fitted", "Classifier", "fitted, or z for the paper's.")
    classifier_depth: int | None = _setting(None, "Classifier", "The classifier's layers.")
    classifier_optimizer: str = _setting("auto", "Classifier", "As --optimizer.")

    backend: str = _setting("exact", "Backend", "exact, shots, qvm:NAME or engine:PROJECT/NAME.")
    repetitions: int = _setting(1000, "Backend", "The shots a point behind a reported figure.")
    max_repetitions: int | None = _setting(None, "Backend", "A budget for all the run's shots.")
    decode: bool = _setting(
        False, "Backend", "From shots, measure fidelity by running the decoder."
    )
    mitigate: bool = _setting(True, "Backend", "On a processor, mitigate errors.")
    device_config: str | None = _setting(None, "Backend", "An Engine processor's configuration.")
    yes: bool = _setting(False, "Backend", "Spend shots on an Engine without asking.")

    baselines: bool = _setting(True, "Run", "Compare with other methods on the same split.")
    seed: int = _setting(0, "Run", "Seeds the data, the split, the training and the shots.")

    def __post_init__(self) -> None:
        for name, kinds in KINDS.items():
            object.__setattr__(self, name, _converted(name, getattr(self, name), kinds))

    @classmethod
    def from_mapping(cls, mapping: "Mapping[str, Any] | Settings") -> "Settings":
        """Settings from keys such as `n_a` or `n-a`.

        Raises:
            ValueError: For an unknown key, with the nearest valid one, or a value of a wrong type.
        """
        if isinstance(mapping, Settings):
            return mapping
        if not isinstance(mapping, Mapping):
            raise ValueError(f"Settings are a dict, such as {{'data': 'bas:4'}}, got {mapping!r}.")
        return cls(**{setting_name(key): value for key, value in mapping.items()})

    def to_mapping(self) -> dict[str, Any]:
        """Every field, as JSON values."""
        return dict(vars(self))


KINDS: dict[str, tuple[type, ...]] = {
    field.name: typing.get_args(field.type) or (typing.cast(type, field.type),)
    for field in dataclasses.fields(Settings)
}
_NOUNS = {int: "a whole number", float: "a number", str: "text", bool: "true or false"}


def setting_name(key: str) -> str:
    """The field that a key stands for.

    Raises:
        ValueError: With the nearest valid name.
    """
    name = {"optimiser": "optimizer"}.get(key, str(key).replace("-", "_"))
    if name not in KINDS:
        nearest = difflib.get_close_matches(name.lower(), KINDS, n=1, cutoff=0)[0]
        raise ValueError(f"There is no setting {key!r}. Did you mean {nearest!r}?")
    return name


def _converted(name: str, value: Any, kinds: tuple[type, ...]) -> Any:
    """`value` in one canonical form, so that 3, 3.0 and "3" name the same run."""
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if name == "classes" and isinstance(value, list | tuple):
        value = ",".join(map(str, value))
    if getattr(value, "shape", ()):
        raise ValueError(
            f"{name} cannot be an array. Save it to a file, or fit an estimator on it."
        )
    value = value.item() if hasattr(value, "item") else value
    # A label column may be named "3", so that text stays text.
    if isinstance(value, str) and name != "label" and (int in kinds or float in kinds):
        value = _number(value)
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        # As a test size, 1.0 is a share and 1 a count.
        is_share = float in kinds and isinstance(value, float) and value <= 1
        if int in kinds and float(value).is_integer() and not is_share:
            return value if isinstance(value, int) else int(float(value))
        if bool in kinds and value in (0, 1):
            return bool(value)
        value = float(value)
    if type(value) not in kinds:
        wanted = _NOUNS[next(kind for kind in (float, int, bool, str) if kind in kinds)]
        raise ValueError(f"{name} must be {wanted}, got {value!r}.")
    return value


def _number(text: str) -> float | str:
    try:
        return int(text) if text.isdecimal() else float(text)
    except ValueError:
        return text
