"""Draws the method's picture from the package's own circuits: python docs/draw_circuits.py"""

from pathlib import Path

import cirq
import matplotlib.pyplot as plt

import cirq_subpure as sp
from cirq_subpure.circuits.cut import Cut
from cirq_subpure.circuits.measuring import shifted
from cirq_subpure.circuits.readout import Readout
from cirq_subpure.circuits.stage_2 import Fold, symbolic_fold

CUT = Cut.of(4)
NAMES = ["A₀", "A₁", "B₀", "B₁"]
INK, FIXED, TRAINED, FOR_EACH_SAMPLE, MEASURED = "#222222", "white", "#a9d3f5", "#ffd98a", "#dddddd"


def draw_gate(ax, x, y, symbol, colour):
    if symbol == "@":
        ax.plot(x, y, "o", color=INK, markersize=7)
    elif symbol == "X":
        ax.plot(x, y, "o", color=INK, markersize=13, fillstyle="none")
        ax.plot(x, y, "+", color=INK, markersize=13)
    elif symbol == "×":
        ax.plot(x, y, "x", color=INK, markersize=9, markeredgewidth=2)
    else:
        box = {"boxstyle": "square,pad=0.25", "facecolor": colour, "edgecolor": INK}
        ax.text(x, y, symbol.partition("(")[0], ha="center", va="center", bbox=box)


def colour_of(operation):
    if any(name.startswith("ancilla") for name in cirq.parameter_names(operation)):
        return FOR_EACH_SAMPLE
    return TRAINED if cirq.is_parameterized(operation) else FIXED


def draw_gates(ax, operations, rows, start):
    """Draws each gate as early as it fits from column `start`, and returns the next free column."""
    first_free = [start] * len(rows)
    for operation in operations:
        ys = [rows[qubit] for qubit in operation.qubits]
        crossed = range(min(ys), max(ys) + 1)
        x = max(first_free[y] for y in crossed)
        for y in crossed:
            first_free[y] = x + 1
        ax.plot([x, x], [min(ys), max(ys)], color=INK, linewidth=1)
        for y, symbol in zip(ys, cirq.circuit_diagram_info(operation).wire_symbols, strict=True):
            draw_gate(ax, x, y, symbol, colour_of(operation))
    return max(first_free)


def draw(ax, title, parts, wires, endings):
    """Draws parts of a circuit in turn, on `wires` (qubit: name) that end in `endings`."""
    rows = {qubit: row for row, qubit in enumerate(wires)}
    end = draw_gates(ax, parts[0], rows, 0)
    for part in parts[1:]:
        ax.axvline(end - 0.4, color="grey", linestyle="dashed", linewidth=1)
        end = draw_gates(ax, part, rows, end + 0.2)

    for y, (name, ending) in enumerate(zip(wires.values(), endings, strict=True)):
        ax.plot([-0.7, end], [y, y], color=INK, linewidth=1, zorder=0)
        ax.text(-0.8, y, name, ha="right", va="center")
        is_measured = ending.startswith(("read", "keep"))
        box = {"boxstyle": "round", "facecolor": MEASURED, "edgecolor": INK}
        ax.text(end + 0.1, y, ending, va="center", bbox=box if is_measured else None)
    ax.set_title(title, loc="left", fontweight="bold", fontsize=11)
    ax.set(xlim=(-1.8, max(end + 1.2, 7.5)), ylim=(len(rows) - 0.4, -0.6))
    ax.axis("off")


def main():
    layout = {"figsize": (9.5, 4.8), "width_ratios": (5, 4), "layout": "constrained"}
    figure, axes = plt.subplot_mosaic("TF;TC", **layout)

    ladder = list(sp.ladder_ansatz(CUT.n_qubits, depth=1).circuit.all_operations())
    ladders = ladder + shifted(ladder, CUT.n_qubits)
    # The last moment is the measurement.
    test = sp.swap_test([], [], CUT.n_qubits)[:-1].all_operations()
    copies = dict(zip(cirq.LineQubit.range(8), NAMES + [f"{name}′" for name in NAMES], strict=True))
    title = "Stage 1: the ladder on two copies, then the swap test"
    draw(axes["T"], title, [ladders, test], copies, ["read"] * 8)

    wires = {CUT.index: "index"} | dict(zip(CUT.a + CUT.b, NAMES, strict=True))
    title = "Stage 2: the fold, after the encoder"
    draw(axes["F"], title, [symbolic_fold(CUT)], wires, ["compact state"] * 3 + ["keep if g"] * 2)

    readout = Readout("indexed", Fold(CUT), depth=1).circuit
    title = "The classifier: its read-out, after the encoder"
    draw(axes["C"], title, [readout.all_operations()], wires, ["read"] * 3 + ["ignored"] * 2)

    legend = {"trained": TRAINED, "chosen for each sample": FOR_EACH_SAMPLE}
    patches = [plt.Rectangle((0, 0), 1, 1, facecolor=c, edgecolor=INK) for c in legend.values()]
    figure.legend(patches, legend, loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(Path(__file__).parent / "guides" / "circuits.png", dpi=110)


if __name__ == "__main__":
    main()
