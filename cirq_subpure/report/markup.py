"""HTML as a tree. Text only ever enters as text, so nothing in a store can become markup."""

import base64
from collections.abc import Iterable, Sequence
from xml.etree.ElementTree import Element

from cirq_subpure.plotting.drawing import clipped, counted

Content = Element | str
MOST_ROWS = 100


def tag(name: str, *children: Content, kind: str = "", **attributes: str) -> Element:
    """An element, whose CSS class is `kind`."""
    element = Element(name, attributes | ({"class": kind} if kind else {}))
    for child in children:
        if not isinstance(child, str):
            element.append(child)
        elif len(element):
            element[-1].tail = (element[-1].tail or "") + child
        else:
            element.text = (element.text or "") + child
    return element


def aside(text: str) -> Element:
    """A paragraph in small print."""
    return tag("p", text, kind="aside")


def table(head: Sequence[str], rows: Iterable[Sequence[Content]]) -> Element:
    """A table that scrolls when it is too large for its place."""
    header = tag("thead", tag("tr", *(tag("th", name, scope="col") for name in head)))
    body = tag("tbody", *(tag("tr", *(tag("td", cell) for cell in row)) for row in rows))
    return tag("div", tag("table", header, body), kind="scroll", tabindex="0")


def left_out(total: int, noun: str, which: str, *, most: int = MOST_ROWS) -> list[Element]:
    """A line that owns up to a bound, if `total` is past it."""
    if total <= most:
        return []
    return [aside(f"Shown: {most:,} of {counted(total, noun)}, {which}.")]


def picture(png: bytes, description: str) -> Element:
    """An image held in the page itself."""
    return tag(
        "img", src=f"data:image/png;base64,{base64.b64encode(png).decode()}", alt=description
    )


def shortened(text: str, width: int) -> Content:
    """`text`, or its two ends with all of it shown on hover."""
    if len(text) <= width:
        return text
    return tag("span", clipped(text, width), title=text[:2000])
