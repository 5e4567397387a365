"""HTML for pages that need no server and no network. Every string is text, unless it is `Html`."""

from __future__ import annotations

import base64
import html
from collections.abc import Iterable, Mapping, Sequence
from importlib import resources
from string import Template

from lanseg.classes import Color
from lanseg.system.names import printable


class Html(str):
    """Markup that is escaped already."""


def text(*parts: str) -> Html:
    return Html("".join(part if isinstance(part, Html) else html.escape(printable(part)) for part in parts))


def tag(name: str, *parts: str, **attributes: str) -> Html:
    """An HTML element. An attribute's trailing underscore is dropped, as in `class_`."""
    stated = "".join(f' {key.rstrip("_")}="{text(value)}"' for key, value in attributes.items() if value)
    return Html(f"<{name}{stated}>{text(*parts)}</{name}>")


def page(
    title: str,
    subtitle: str,
    headlines: Mapping[str, str],
    sections: Iterable[Html],
    script: str = "",
    *,
    style: str = "",
    media: bool = False,
) -> str:
    """A whole page. `headlines` maps labels to figures, `style` is more CSS, and `media` allows local video."""
    return Template(asset("page.html")).substitute(
        # A page that is opened from the disk has no origin that 'self' could match.
        media="media-src 'self' file:; " if media else "",
        style=asset("style.css") + style,
        title=text(title),
        subtitle=text(subtitle),
        headlines=text(*(tag("div", tag("b", value), label) for label, value in headlines.items())),
        sections=text(*sections),
        script=script,
    )


def section(anchor: str, heading: str, *parts: str, wide: bool = False) -> Html:
    return tag("section", tag("h2", heading), *parts, id=anchor, class_="wide" if wide else "")


def note(*parts: str) -> Html:
    return tag("p", *parts, class_="note")


def bullets(items: Iterable[str]) -> Html:
    return tag("ul", *(tag("li", item) for item in items))


def table(head: Sequence[str], rows: Iterable[Sequence[str]], style: str = "") -> Html:
    """An HTML table. Each row's first cell is its heading."""

    def row(cells: Sequence[str]) -> Html:
        return tag("tr", tag("th", cells[0]), *(tag("td", cell) for cell in cells[1:]))

    whole = tag("table", tag("thead", row(head)), tag("tbody", *map(row, rows)), class_=style)
    return tag("div", whole, class_="scroll")


def score_text(value: float | None) -> str:
    """A score with three decimals, or n/a for None and NaN."""
    return "n/a" if value is None or value != value else f"{value:.3f}"


def bar(fraction: float | None) -> Html:
    return tag("span", class_="bar", style=f"--fraction:{fraction if fraction and fraction > 0 else 0:.1%}")


def definitions(entries: Mapping[str, str]) -> Html:
    return tag("dl", *(text(tag("dt", key), tag("dd", value)) for key, value in entries.items()))


def legend(entries: Iterable[tuple[str, Color]]) -> Html:
    return tag("p", *(tag("span", swatch(name, color)) for name, color in entries), class_="legend")


def swatch(name: str, color: Color) -> Html:
    return text(tag("i", style=f"background:rgb{tuple(color)}"), name)


def image(jpeg: bytes, alt: str, hidden: bool = False) -> Html:
    source = f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"
    return Html(f'<img alt="{text(alt)}"{" hidden" if hidden else ""} src="{source}">')


def asset(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")
