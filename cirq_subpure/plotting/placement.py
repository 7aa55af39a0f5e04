"""Where a circuit runs, on a processor's error map."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize

from cirq_subpure.arrays import Reals
from cirq_subpure.checks import counted
from cirq_subpure.plotting import drawing

if TYPE_CHECKING:
    import cirq

    from cirq_subpure.google import Processor

_USED = "#1565c0"


def placement(
    backend: "Processor", circuit: "cirq.AbstractCircuit", ax: Axes | None = None
) -> Axes:
    """Couplers shaded by gate error and qubits by readout error, with those in use outlined.

    A measured qubit shows which bit it gives. Qubits that may not be used are crossed out.

    Args:
        backend: A Google processor, real or virtual.
        circuit: One that ends in a measurement, before or after compilation.
        ax: Where to draw. A new figure by default.
    """
    chip = backend.chip
    compiled = backend.compile(circuit.freeze())
    couplers = np.argwhere(np.triu(np.isfinite(chip.coupler_error)))
    of_couplers = 100 * chip.coupler_error[*couplers.T]
    of_qubits = 100 * chip.readout_error
    # One broken qubit would otherwise leave all the rest the same colour.
    scale = Normalize(0, np.percentile([*of_couplers, *of_qubits], 97) or 1)
    every = chip.device.metadata.qubit_set
    size = 20 if len(every) < 60 else 13

    ax = drawing.axes(ax)
    gates = [op.qubits for op in compiled[:-1].all_operations() if len(op.qubits) == 2]
    used = list(map(_places, dict.fromkeys(gates)))
    ax.add_collection(LineCollection(used, colors=_USED, linewidths=0.65 * size, zorder=1))
    places = _places(chip.qubits)
    shades: dict[str, Any] = {"cmap": "YlOrRd", "norm": scale}
    lines = LineCollection([*places[couplers]], array=of_couplers, linewidths=0.3 * size, **shades)
    ax.add_collection(lines)
    in_use = compiled.all_qubits()
    xs, ys = places.T
    ax.scatter(xs, ys, s=size**2, c=of_qubits, ec="#b0b0b0", lw=0.5, zorder=3, **shades)
    ax.plot(*_places(in_use).T, "o", ms=size, mfc="none", mec=_USED, mew=2.2, zorder=3)
    ax.plot(*_places(every - {*chip.qubits}).T, "x", ms=size / 2, color="#b0b0b0")
    for bit, qubit in enumerate(compiled[-1].operations[0].qubits):
        site = chip.qubits.index(qubit)
        color = "white" if scale(of_qubits[site]) > 0.6 else "black"
        x, y = places[site]
        ax.text(x, y, str(bit), color=color, ha="center", va="center_baseline", size=0.6 * size)

    ax.set(xlabel="column", ylabel="row", aspect="equal")
    ax.invert_yaxis()
    ax.locator_params(integer=True)
    label = "error (%): two-qubit gate on couplers, readout on qubits"
    ax.figure.colorbar(lines, ax=ax, label=label, extend="max")
    counts = f"{counted(len(in_use), 'qubit')}, {counted(len(gates), 'two-qubit gate')}"
    drawing.note(ax, drawing.plain(backend.name), counts)
    return ax


def _places(qubits: Iterable[Any]) -> Reals:
    """The x and y of each of these grid qubits."""
    return np.reshape([(qubit.col, qubit.row) for qubit in qubits], (-1, 2))
