"""HTML as a tree. The serialiser escapes every string, so users' text stays text."""

from collections.abc import Iterable, Sequence
from typing import Any
from xml.etree.ElementTree import Element


def tag(name: str, /, *children: Element | str, **attributes: str) -> Element:
    """An element. ``class_`` stands for ``class``, and ``http_equiv`` for ``http-equiv``."""
    element = Element(name, {k.strip("_").replace("_", "-"): v for k, v in attributes.items()})
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif len(element):
            element[-1].tail = (element[-1].tail or "") + child
        else:
            element.text = (element.text or "") + child
    return element


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> Element:
    """Text is aligned to the left, and numbers to the right."""
    rows = list(rows)
    sides = [
        "number" if any(isinstance(row[n], int | float) for row in rows) else "text"
        for n in range(len(header))
    ]

    def line(kind: str, cells: Sequence[Any]) -> Element:
        pairs = zip(cells, sides, strict=True)
        return tag("tr", *(tag(kind, _cell(value), class_=side) for value, side in pairs))

    return tag("table", line("th", header), *(line("td", row) for row in rows))


def _cell(value: Any) -> Element | str:
    if isinstance(value, float):
        return f"{value:,.4f}"
    return f"{value:,}" if isinstance(value, int) else "" if value is None else value
