"""What a run's figures mean: where they prove little, where the method loses, and what to try."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from cirq_subpure.runs.choices import without_effect
from cirq_subpure.runs.settings import Settings

_ROUNDING = 1e-6
_RIVALS = {
    "no_encoder_fidelity": "no encoder",
    "autoencoder_fidelity": "a trash-qubit autoencoder with the same ansatz",
    "autoencoder_ceiling": "the ceiling of trash-qubit autoencoders",
}


def remarks(
    settings: Settings, metrics: Mapping[str, Any], *, is_complex: bool, is_product: bool
) -> Iterator[str]:
    """Sentences to show beside the metrics."""
    if unused := without_effect(settings, has_labels=metrics["test_accuracy"] is not None):
        yield f"In this run these settings have no effect: {', '.join(unused)}."
    is_real_ansatz = settings.ansatz in ("ladder", "brick")
    if is_product:
        yield (
            "The input was already a product state, so this run cannot tell a working encoder "
            "from none. Try scrambled:6 or digits, which start entangled."
        )
    elif is_complex and is_real_ansatz and (metrics["purity"] or 0) < 1 - _ROUNDING:
        yield f"The data is complex and the ansatz real. Try --ansatz complex-{settings.ansatz}."
    if metrics["n_qubits_out"] >= metrics["n_qubits"]:
        yield "No qubit is saved: that takes at least 2 qubits in each half."
    elif "autoencoder_ceiling" in metrics:
        yield from _on_fidelity(settings, metrics)
    if how := _loss(metrics, "test_accuracy", "baseline_accuracy", "the classical baseline"):
        options = {
            "a larger --classifier-depth": True,
            "--ansatz dense": settings.ansatz != "dense" and settings.backend == "exact",
            "--readout joint": settings.readout != "joint",
            "--keep-norm, if a row's length or sign tells its class": not (
                settings.standardize if settings.keep_norm is None else settings.keep_norm
            ),
        }
        advice = ", or ".join(option for option, applies in options.items() if applies)
        yield f"On accuracy we lose to {how}. Try {advice}."


def _on_fidelity(settings: Settings, metrics: Mapping[str, Any]) -> Iterator[str]:
    # The dense autoencoder is its own ceiling.
    names = [n for n in _RIVALS if (n, settings.ansatz) != ("autoencoder_fidelity", "dense")]
    if losses := list(filter(None, (_loss(metrics, "fidelity", n, _RIVALS[n]) for n in names))):
        if settings.ansatz != "dense":
            advice = (
                "Try --depth auto, or --ansatz dense to see whether depth or the data is the limit."
            )
        elif settings.fine_tune is False:
            advice = "Depth is not the limit here. Try --fine-tune, or another --n-a."
        else:
            advice = "The data is the limit here. Try another --n-a, or use that method."
        yield f"On round-trip fidelity we lose to {' and to '.join(losses)}. {advice}"
    if metrics["autoencoder_fidelity"] > metrics["autoencoder_ceiling"] + _ROUNDING:
        yield "The ceiling binds on the training data only, so on held-out data it can be passed."
    yield (
        "The autoencoders match our output size only: our decoder consumes several copies of the "
        "compact state, and theirs one."
    )


def _loss(metrics: Mapping[str, Any], ours: str, theirs: str, rival: str) -> str | None:
    """The rival's name if its figure is the higher."""
    if metrics.get(theirs) is None or (gap := metrics[theirs] - metrics[ours]) <= _ROUNDING:
        return None
    error = math.hypot(*(metrics[f"{name}_stderr"] or 0 for name in (ours, theirs)))
    return f"{rival} (within the error)" if gap < error else rival
