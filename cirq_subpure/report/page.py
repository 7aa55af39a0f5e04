"""The page as a whole."""

import os
from pathlib import Path
from xml.etree.ElementTree import Element, tostring

import pandas as pd

from cirq_subpure.plotting.drawing import counted
from cirq_subpure.report import baselines, figures, listings
from cirq_subpure.report.family import Family, families
from cirq_subpure.report.markup import aside, left_out, tag
from cirq_subpure.report.style import CSS
from cirq_subpure.store import Store

_MOST_FAMILIES = 6
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_SECTIONS = {
    "Settings": listings.what_varies,
    "Means over seeds": listings.means_over_seeds,
    "Results": listings.results,
    "Round-trip fidelity beside the baselines": baselines.round_trip,
    "Test accuracy beside the baselines": baselines.accuracy,
    "Remarks": listings.remarks,
    "Swept settings": figures.sweeps,
    "Runs that did not finish": listings.unfinished,
}


def write(
    store: Store | str | os.PathLike[str],
    path: str | os.PathLike[str] = "report.html",
    *,
    figures: int = 4,
) -> Path:
    """Writes one HTML page that compares a store's runs, and needs no other file or network.

    Args:
        store: The store, or its path.
        path: The page. Its folder is made if missing, and an earlier page is replaced.
        figures: How many runs, from the latest back, have their own figures drawn.

    Returns:
        The page's path.

    Raises:
        FileNotFoundError: If there is no such store.
        ValueError: If it has no runs, or `path` does not end in `.html`.
    """
    path = Path(path).expanduser()
    store = Store(store)
    if path.suffix.lower() not in (".html", ".htm") or path.resolve() == store.path:
        raise ValueError(
            f"A report needs an .html file of its own, not {path}. Choose another name."
        )
    if figures < 0:
        raise ValueError(f"figures={figures} is negative. Pass 0 to draw no run's figures.")
    runs = store.runs()
    if runs.empty:
        raise ValueError(f"{store.path} has no runs to report. Record one with `subpure run`.")
    html = tostring(_page(store, runs, figures), encoding="unicode", method="html")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"<!DOCTYPE html>\n{html}\n", encoding="utf-8", errors="backslashreplace")
    return path


def _page(store: Store, runs: pd.DataFrame, most_figures: int) -> Element:
    found = families(runs)
    shown = found[:_MOST_FAMILIES]
    content = [part for family in shown for part in _family(family, len(found) > 1)]
    if single := figures.single_runs(store, shown, most_figures):
        content += [tag("h2", "Figures of single runs"), *single]
    # With one family its sections are the page's outline, and with several, the families are.
    marks = [part for part in content if part.tag == "h2"]
    if len(found) == 1:
        marks = [part for part in content if part.text in _SECTIONS] + marks[1:]
    for number, mark in enumerate(marks):
        mark.set("id", f"part-{number}")
    title = f"Runs in {store.path.name}"
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        Element("meta", {"http-equiv": "Content-Security-Policy", "content": _POLICY}),
        Element("meta", {"name": "viewport", "content": "width=device-width, initial-scale=1"}),
        tag("title", title),
        tag("style", CSS),
    )
    header = tag(
        "header",
        tag("h1", title),
        tag("p", _statuses(runs), f" The latest began at {runs['started'].max():%F %H:%M} UTC."),
        tag("nav", *(tag("a", mark.text or "", href=f"#{mark.get('id')}") for mark in marks)),
        *left_out(len(found), "group", "the largest", most=_MOST_FAMILIES),
    )
    return tag("html", head, tag("body", header, tag("main", *content)), lang="en")


def _family(family: Family, is_one_of_several: bool) -> list[Element]:
    parts = [tag("h2", family.name)] + [aside(_statuses(family.runs))] * is_one_of_several
    if (versions := family.done["versions"].nunique()) > 1:
        parts.append(aside(f"They used {versions} sets of package versions: see Store.runs()."))
    for title, section in _SECTIONS.items():
        if content := section(family):
            parts += [tag("h3", title), *content]
    return parts


def _statuses(runs: pd.DataFrame) -> str:
    counts = (f"{count:,} {status}" for status, count in runs["status"].value_counts().items())
    return f"{counted(len(runs), 'run')}: {', '.join(counts)}."
