"""Any fitted model to and from JSON, with the scaler that a run may have put before it."""

from pathlib import Path
from typing import Any

from sklearn.pipeline import Pipeline

from cirq_subpure.datasets.scaling import Scaler
from cirq_subpure.models.autoencoder import compressor_from_dict
from cirq_subpure.models.base import FilePath, Model, read_model, write_model
from cirq_subpure.models.classifier import CompressedClassifier
from cirq_subpure.models.repeated import RepeatedEncoder

_PARTS = {"scaler", "encoder", "classifier", "repeated"}


def to_json(model: Model | Pipeline, path: FilePath | None = None) -> str:
    """A fitted model as plain JSON, which `read_json` reads.

    It gives the same results bit for bit on the exact backend.

    Args:
        model: One of the estimators, or a `Pipeline` of a `Scaler` and then one of them.
        path: A file to write it to as well.
    """
    steps = [step for _, step in model.steps] if isinstance(model, Pipeline) else [model]
    match steps:
        case [Model() as estimator]:
            return estimator.to_json(path)
        case [Scaler() as scaler, Model() as estimator]:
            return write_model({"scaler": scaler.to_dict(), **estimator.parts()}, path)
    raise ValueError(
        "to_json saves one of this package's estimators, with at most a Scaler before it, and "
        f"got {' then '.join(type(step).__name__ for step in steps)}."
    )


def read_json(source: FilePath) -> Any:
    """The fitted model that `to_json` wrote, on the exact backend and with no store.

    Args:
        source: The file's path, or the JSON itself.

    Raises:
        ValueError: If it is not such a model, or is of a later version of the format.
    """
    if isinstance(source, str) and source.lstrip().startswith("{"):
        name, content = "The text", source.encode()
    else:
        name, content = str(source), Path(source).expanduser().read_bytes()
    parts = read_model(content, name)
    try:
        return _assembled(parts)
    except KeyError as error:
        raise ValueError(f"{name} is a damaged model: it lacks {error}.") from error
    except (ValueError, TypeError, AttributeError, IndexError) as error:
        raise ValueError(f"{name} is a damaged model: {error}") from error


def _assembled(parts: dict[str, Any]) -> Model | Pipeline:
    unknown = sorted(parts.keys() - _PARTS)
    if unknown:
        raise ValueError(f"it has a part {unknown[0]!r}, which no model has.")
    model: Model
    if "repeated" in parts:
        model = RepeatedEncoder.from_dict(parts["repeated"])
    else:
        model = encoder = compressor_from_dict(parts["encoder"])
        if "classifier" in parts:
            model = CompressedClassifier.from_dict(parts["classifier"], encoder)
    if "scaler" not in parts:
        return model
    return Pipeline([("scaler", Scaler.from_dict(parts["scaler"])), ("model", model)])
