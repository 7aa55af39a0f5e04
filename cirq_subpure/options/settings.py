"""Every option. A field here is a command-line option, a grid key and a column of the store."""

import dataclasses
import typing
from collections.abc import Mapping
from typing import Any

from cirq_subpure import checks
from cirq_subpure.options.option import (
    NamedObject,
    Option,
    Value,
    named_angles,
    spell_qubits,
    spell_qubits_and_couplers,
)

READING_OPTIONS = ("label", "header", "decimal", "drop", "keep")
BUDGETS = ("max_repetitions", "max_seconds")
_OTHER_WORDS = {"random_state": "seed", "shots": "repetitions"}
_OPTIMIZERS = ("auto", "lbfgs", "gd", "adam", "adaptive", "spsa", "rotosolve")


def _option(default: Value, group: str, help: str, **rules: object) -> Any:
    """A field, with the rest of its `Option`."""
    return dataclasses.field(default=default, metadata={"group": group, "help": help, **rules})


def _takes_shots(settings: "Settings") -> bool:
    return settings.backend_kind != "exact"


def _is_on_a_processor(settings: "Settings") -> bool:
    return settings.backend_kind in ("qvm", "engine")


def _is_on_an_engine(settings: "Settings") -> bool:
    return settings.backend_kind == "engine"


def _folds(settings: "Settings") -> bool:
    return settings.method == "fold"


def _has_trash(settings: "Settings") -> bool:
    return settings.method == "autoencoder"


def _has_layers(settings: "Settings") -> bool:
    return settings.ansatz != "dense" and not isinstance(settings.ansatz, NamedObject)


def _has_a_step_size(settings: "Settings") -> bool:
    is_lbfgs = not settings.trains_from_shots and settings.optimizer in ("auto", "lbfgs")
    is_own = isinstance(settings.optimizer, NamedObject)
    return not (is_lbfgs or is_own) and settings.optimizer != "rotosolve"


@dataclasses.dataclass(frozen=True, repr=False)
class Settings:
    """What `subpure run` is asked to do. A dict will do wherever it is taken.

    Each field is an option of that command, with underscores for hyphens, and is described there.

    Raises:
        ValueError: For a value that no data and no other setting could make right.
    """

    data: str = _option(
        "bas:8",
        "Data",
        "bas:SIZE, noisy-bas:SIZE, scrambled:QUBITS, digits, ising:QUBITS, spins:QUBITS, "
        "xxz:SPINS, or a path.",
        names_run=False,
    )
    label: int | str | None = _option(
        None, "Data", "A file's label column, by name or position.", least=None
    )
    header: bool | None = _option(None, "Data", "Whether a file's first row names its columns.")
    decimal: str | None = _option(None, "Data", "A file's decimal mark: . or ,", choices=(".", ","))
    drop: str | None = _option(
        None, "Data", "A file's columns to leave out, such as a,b.", is_list=True
    )
    keep: str | None = _option(
        None, "Data", "A file's columns to keep though they look like ids.", is_list=True
    )
    classes: str | None = _option(
        None, "Data", "Keep only these labels, such as 3,6.", is_list=True
    )
    n_samples: int | None = _option(None, "Data", "How many samples to generate or draw.")
    test_size: int | float | None = _option(None, "Data", "The share or number held out.")
    resize: int | None = _option(None, "Data", "Resize images to this side.")
    standardize: bool | None = _option(
        None, "Data", "Give each feature mean 0 and variance 1; by default if their units differ."
    )
    keep_norm: bool | None = _option(
        None, "Data", "Keep each row's norm and sign; by default if standardizing."
    )

    ansatz: str = _option(
        "auto",
        "Encoder",
        "One of {choices}. auto is a ladder, or on grid qubits or past 30 a cone, or for the "
        "autoencoder and the fidelity cost a wall. Or a .json file with a Cirq circuit.",
        file_suffix=".json",
        choices=(
            "auto",
            "ladder",
            "brick",
            "complex-ladder",
            "complex-brick",
            "wall",
            "cone",
            "dense",
        ),
    )
    depth: int | str | None = _option(
        None,
        "Encoder",
        "The ansatz's layers, or auto; by default auto, but 3 from shots or past 30 qubits.",
        choices=("auto",),
        least=0,
        has_effect=_has_layers,
    )
    n_a: int | None = _option(None, "Encoder", "The qubits in the first half.", has_effect=_folds)
    subsystem: str | None = _option(
        None,
        "Encoder",
        "The qubits in the first half, such as 0,1,4,5.",
        is_list=True,
        has_effect=_folds,
    )
    blocks: int | None = _option(
        None, "Encoder", "Purify blocks of at most this many qubits.", has_effect=_folds
    )
    cost: str = _option(
        "purity",
        "Encoder",
        "One of {choices}.",
        choices=("purity", "entropy", "fidelity"),
        has_effect=_folds,
    )
    optimizer: str = _option("auto", "Encoder", "One of {choices}.", choices=_OPTIMIZERS)
    initial_angles: str | None = _option(
        None,
        "Encoder",
        "The first start, in the order of the ansatz's symbols: 0.1,-2,0.",
        canonical=named_angles,
    )
    restarts: int | None = _option(None, "Encoder", "The most starting points.")
    max_steps: int | None = _option(None, "Encoder", "The most steps from one start.")
    learning_rate: float | None = _option(
        None, "Encoder", "The first step size.", has_effect=_has_a_step_size
    )
    batch_size: int | None = _option(None, "Encoder", "The samples in a step.")
    fine_tune: bool | None = _option(
        None, "Encoder", "Train on fidelity last; by default if dense.", has_effect=_folds
    )
    align: bool = _option(
        True, "Encoder", "End with shallow gates that raise acceptance.", has_effect=_folds
    )
    train_on: str | None = _option(
        None,
        "Encoder",
        "exact fits by simulation, and only measures on the backend.",
        choices=("exact",),
        has_effect=_takes_shots,
    )

    readout: str = _option(
        "auto",
        "Classifier",
        "One of {choices}. auto reads the compact states that are kept.",
        choices=("auto", "indexed", "split", "joint"),
    )
    observable: str = _option(
        "fitted", "Classifier", "fitted, or z for the paper's.", choices=("fitted", "z")
    )
    classifier_depth: int | None = _option(None, "Classifier", "The classifier's layers.", least=0)
    read_qubits: int | None = _option(
        None, "Classifier", "The qubits of each half that it reads; all up to 10, and then 4."
    )
    classifier_optimizer: str = _option(
        "auto", "Classifier", "As --optimizer.", choices=_OPTIMIZERS
    )

    backend: str = _option(
        "exact",
        "Backend",
        "One of {choices}.",
        choices=("exact", "shots", "qvm:NAME", "engine:PROJECT/NAME"),
        examples=("qvm:willow_pink", "qvm:weber", "qvm:rainbow"),
    )
    repetitions: int = _option(
        1000,
        "Backend",
        "The shots a point behind a reported figure, and that the classifier is fitted for.",
    )
    max_repetitions: int | None = _option(
        None,
        "Backend",
        "A budget for all the run's shots.",
        names_run=False,
        has_effect=_takes_shots,
    )
    max_seconds: float | None = _option(
        None,
        "Backend",
        "A budget of processor time.",
        names_run=False,
        has_effect=_is_on_a_processor,
    )
    loader_infidelity: float | None = _option(
        None,
        "Backend",
        "What a fitted loader may lose of each state; 1e-9 by default on a processor.",
        below=1,
        has_effect=_takes_shots,
    )
    light_cone: bool = _option(
        True,
        "Backend",
        "Leave out of swap tests the gates that cannot change the purity.",
        has_effect=_takes_shots,
    )
    decode: bool | None = _option(
        None,
        "Backend",
        "From shots, run the decoder on every held-out sample, or on none. By default on up to "
        "48, where it fits.",
    )
    mitigate: bool = _option(
        True, "Backend", "On a processor, mitigate errors.", has_effect=_is_on_a_processor
    )
    twirl: bool = _option(
        True,
        "Backend",
        "On a processor, put random Pauli frames round each CZ behind a reported figure.",
        has_effect=_is_on_a_processor,
    )
    spin_echoes: bool | None = _option(
        None,
        "Backend",
        "On a processor, put pulses on idle qubits; on by default.",
        has_effect=_is_on_a_processor,
    )
    optimize: bool = _option(
        False,
        "Backend",
        "On a processor, merge and cancel the gates of your own circuits.",
        has_effect=_is_on_a_processor,
    )
    qubits: str | None = _option(
        None,
        "Backend",
        "On a processor, use only these qubits, each as ROW_COLUMN: 4_3,4_4,5_3,5_4.",
        canonical=spell_qubits,
        has_effect=_is_on_a_processor,
    )
    exclude: str | None = _option(
        None,
        "Backend",
        "On a processor, qubits and couplers to avoid: 4_3,5_4-5_5.",
        canonical=spell_qubits_and_couplers,
        has_effect=_is_on_a_processor,
    )
    device_config: str | None = _option(
        None,
        "Backend",
        "An Engine processor's configuration.",
        has_effect=_is_on_an_engine,
    )
    yes: bool = _option(
        False, "Backend", "Spend shots on an Engine without asking.", names_run=False
    )

    repeat: int = _option(0, "Run", "Raise it to do a finished run again, beside the old.", least=0)
    baselines: bool = _option(
        True, "Run", "Compare with controls and other methods on the same split."
    )
    seed: int = _option(0, "Run", "Seeds the data, the split, the training and the shots.", least=0)

    # Last, so that the others keep their places as arguments.
    method: str = _option(
        "fold",
        "Run",
        "fold purifies two halves and folds them. autoencoder leaves trash qubits in 0.",
        choices=("fold", "autoencoder"),
    )
    check: bool | None = _option(
        None,
        "Backend",
        "On a processor, test qubits and couplers before using them; by default if it is paid.",
        names_run=False,
        has_effect=_is_on_a_processor,
    )
    fold: str = _option(
        "auto",
        "Encoder",
        "One of {choices}. auto keeps one outcome unless that takes over nine copies a decode.",
        choices=("auto", "one-outcome", "any-outcome", "per-sample"),
        has_effect=_folds,
    )
    n_trash: int | None = _option(
        None,
        "Encoder",
        "The qubits that the autoencoder drops; by default as many as the fold saves.",
        least=0,
        has_effect=_has_trash,
    )
    trash: str | None = _option(
        None, "Encoder", "Those qubits, such as 0,5.", is_list=True, has_effect=_has_trash
    )
    deadline: float = _option(
        3600.0,
        "Backend",
        "On an Engine, the most seconds to wait for one job.",
        names_run=False,
        has_effect=_is_on_an_engine,
    )
    jobs_in_flight: int = _option(
        100,
        "Backend",
        "On an Engine, the most jobs that are sent and not yet collected.",
        names_run=False,
        has_effect=_is_on_an_engine,
    )

    def __post_init__(self) -> None:
        for name, option in OPTIONS.items():
            object.__setattr__(self, name, option.check_in_run(getattr(self, name)))

    def __repr__(self) -> str:
        arguments = (f"{name}={getattr(self, name)!r}" for name in self.changed())
        return f"Settings({', '.join(arguments)})"

    @classmethod
    def from_mapping(cls, mapping: "Mapping[str, object] | Settings") -> "Settings":
        """Settings from keys such as `n_a` or `n-a`.

        Raises:
            ValueError: For an unknown key, with the nearest valid one, or a bad value.
        """
        if isinstance(mapping, Settings):
            return mapping
        if not isinstance(mapping, Mapping):
            raise ValueError(f"Settings are a dict, such as {{'data': 'bas:4'}}, got {mapping!r}.")
        values: dict[str, Any] = {setting_name(key): value for key, value in mapping.items()}
        return cls(**values)

    def to_mapping(self) -> dict[str, Value]:
        """Every field, as JSON values."""
        values = vars(self).items()
        return {
            name: str(value) if isinstance(value, NamedObject) else value for name, value in values
        }

    @property
    def backend_kind(self) -> str:
        """The part of `backend` before any colon."""
        return self.backend.partition(":")[0]

    @property
    def trains_from_shots(self) -> bool:
        """Whether fitting, and not only measuring, takes shots."""
        return _takes_shots(self) and self.train_on != "exact"

    def arguments(self, group: str) -> dict[str, Any]:
        """The options of the "Encoder" or the "Classifier", as that estimator takes them."""
        return {
            name.removeprefix("classifier_"): value.value
            if isinstance(value, NamedObject)
            else value
            for name, value in vars(self).items()
            if OPTIONS[name].group == group
        }

    def without_effect(self, *, has_labels: bool) -> list[str]:
        """The options that were changed from their defaults, and that the run makes no use of."""
        return [
            name
            for name in self.changed()
            if not OPTIONS[name].has_effect(self)
            or (OPTIONS[name].group == "Classifier" and not has_labels)
        ]

    def changed(self) -> list[str]:
        """The options that are not at their defaults."""
        return [name for name, option in OPTIONS.items() if getattr(self, name) != option.default]


OPTIONS = {
    field.name: Option(
        field.name,
        typing.get_args(field.type) or (typing.cast(type, field.type),),
        typing.cast(Value, field.default),
        **field.metadata,
    )
    for field in dataclasses.fields(Settings)
}


# A backend is made from these. The others of their group say what a run does with it.
BACKEND_OPTIONS = [
    name
    for name, option in OPTIONS.items()
    if option.group == "Backend" and name not in ("backend", "decode", "yes")
]


def setting_name(key: str) -> str:
    """The field that a key stands for.

    Raises:
        ValueError: With the nearest valid name.
    """
    name = {"optimiser": "optimizer"}.get(key, str(key).replace("-", "_"))
    if name not in OPTIONS:
        hint = checks.did_you_mean(_OTHER_WORDS.get(name, name), OPTIONS)
        hint = hint or " `subpure run --help` lists the settings."
        raise ValueError(f"There is no setting {key!r}.{hint}")
    return name
