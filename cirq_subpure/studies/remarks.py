"""What a run's figures mean: where they prove little, where the method loses, and what to try."""

from collections.abc import Mapping
from typing import Any

from cirq_subpure.studies.settings import Settings

_ROUNDING = 1e-6


def remarks(settings: Settings, metrics: Mapping[str, Any], *, is_complex: bool) -> list[str]:
    """Sentences to show beside the metrics."""
    found = []
    if metrics["input_purity"] is None or metrics["purity"] is None:
        found.append(
            "Noise left too little signal to mitigate a purity. Try more --repetitions, a smaller "
            "--depth, or fewer qubits."
        )
    elif 1 - metrics["input_purity"] < max(
        _ROUNDING, min(0.03, 2 * metrics["input_purity_stderr"])
    ):
        found.append(
            "The input was already a product state, so this run cannot tell a working encoder "
            "from none. Try scrambled:6 or digits, which start entangled."
        )
    elif (
        is_complex and settings.ansatz in ("ladder", "brick") and metrics["purity"] < 1 - _ROUNDING
    ):
        found.append(
            f"The data is complex and the ansatz real. Try --ansatz complex-{settings.ansatz}."
        )
    if metrics["n_qubits_out"] >= metrics["n_qubits"]:
        found.append("No qubit is saved: that takes at least 2 qubits in each half.")

    rivals = {
        "no_encoder_fidelity": "no encoder",
        "autoencoder_fidelity": "a trash-qubit autoencoder with the same ansatz",
        "autoencoder_ceiling": "the best possible trash-qubit autoencoder",
    }
    if settings.ansatz == "dense":
        del rivals["autoencoder_fidelity"]
    if winners := [rival for name, rival in rivals.items() if _beats(metrics, name, "fidelity")]:
        found.append(
            f"On round-trip fidelity we lose to {' and to '.join(winners)}. {_advice(settings)}"
        )
    if "autoencoder_ceiling" in metrics:
        found.append(
            "The autoencoders match our output size only: our decoder consumes several copies of "
            "the compact state, and theirs one."
        )
    if _beats(metrics, "baseline_accuracy", "test_accuracy"):
        gap = metrics["baseline_accuracy"] - metrics["test_accuracy"]
        close = ", within the error" if gap < metrics["test_accuracy_stderr"] else ""
        options = ["a larger --classifier-depth"]
        options += ["--ansatz dense"] * (settings.ansatz != "dense" and settings.backend == "exact")
        options += ["--readout joint"] * (settings.readout != "joint")
        found.append(
            f"On accuracy we lose to the classical baseline{close}. Try {', or '.join(options)}."
        )
    return found


def _beats(metrics: Mapping[str, Any], rival: str, ours: str) -> bool:
    return metrics.get(rival) is not None and bool(metrics[rival] > metrics[ours] + _ROUNDING)


def _advice(settings: Settings) -> str:
    if settings.ansatz != "dense":
        return "Try --depth auto, or --ansatz dense to see whether depth or the data is the limit."
    if settings.fine_tune is False:
        return "Depth is not the limit here. Try --fine-tune, or another --n-a."
    return "The data is the limit here. Try another --n-a, or use that method."
