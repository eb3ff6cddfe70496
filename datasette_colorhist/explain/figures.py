"""The kinds of figure that explain a score. They say what to show, and templates draw them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from ..descriptors.histogram.counts import Histogram


@dataclass(frozen=True)
class Figure:
    """By itself, only text. `kind` names the macro that draws a subclass."""

    kind: ClassVar[str] = ""
    title: str
    note: str


@dataclass(frozen=True)
class Part:
    label: str
    # As text, and as the length of its bar, if it has one.
    value: str
    amount: float | None = None
    detail: str = ""
    # Hex codes: a colour of the query, and then any that matches it in the row.
    colors: Sequence[str] = ()


@dataclass(frozen=True)
class Parts(Figure):
    """The parts of a score. Every row of a search has the same ones, so two can be compared."""

    kind = "parts"
    parts: Sequence[Part]
    # The amount that fills a bar, unless one is larger.
    full: float = 1


@dataclass(frozen=True)
class Histograms(Figure):
    """Two overlaid histograms."""

    kind = "histograms"
    query: Histogram
    result: Histogram


@dataclass(frozen=True)
class Cell:
    """It has a hex code, or a similarity in 0..1. With neither, it does not count."""

    color: str | None = None
    similarity: float | None = None
    text: str = ""
    is_marked: bool = False


@dataclass(frozen=True)
class Panel:
    caption: str
    columns: int
    # Row by row.
    cells: Sequence[Cell]


@dataclass(frozen=True)
class Panels(Figure):
    """Grids side by side."""

    kind = "panels"
    panels: Sequence[Panel]


@dataclass(frozen=True)
class Thumbnails(Figure):
    """Serials of rows, each with a caption. None stands for the query."""

    kind = "thumbnails"
    captions: Sequence[tuple[int | None, str]]


def format_percent(fraction: float) -> str:
    return "under 1%" if 0 < fraction < 0.005 else f"{fraction:.0%}"


def format_score(score: float) -> str:
    """Use enough decimals to tell neighbouring results apart, also among small distances."""
    return f"{score:.3f}" if abs(score) >= 0.1 or not score else f"{score:.4f}"


def format_hex(rgb: Iterable[Any]) -> str:
    return f"#{bytes(map(int, rgb)).hex()}"
