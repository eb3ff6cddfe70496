"""The colours that the page offers, and example queries drawn from the table."""

import colorsys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...color.spaces import Colors, Floats, lab_to_rgb
from ...color.terms import Term
from ...color.text import parse_term
from ...descriptors.layout.colors import GRID, Layout, decode_lab
from ...descriptors.layout.sketch import Sketch
from ...errors import ColorhistError
from ...store.scope import Scope
from ...store.sql import fetch_value
from ...store.store import Store
from ..request.table import IndexedTable

# A typical shade for each basic colour word. The search itself goes by the word.
WORDS = {
    "red": "d0312d",
    "orange": "ee8422",
    "yellow": "f5d327",
    "green": "3c9a46",
    "blue": "2b6bd0",
    "purple": "7d45b5",
    "pink": "f29bbd",
    "brown": "7d5030",
    "black": "141414",
    "gray": "8d8d8d",
    "white": "ffffff",
}


_HUES = (0, 22, 40, 54, 85, 135, 175, 202, 224, 272, 330)
# Saturation and value of each row, and the grey at its end.
_TONES = (
    (0.18, 0.97, 1.0),
    (0.42, 0.94, 0.82),
    (0.8, 0.88, 0.62),
    (0.4, 0.64, 0.44),
    (0.8, 0.58, 0.25),
    (0.7, 0.3, 0.05),
)
CHART = [
    [
        bytes(round(255 * level) for level in rgb).hex()
        for rgb in (
            *(colorsys.hsv_to_rgb(hue / 360, saturation, value) for hue in _HUES),
            [grey] * 3,
        )
    ]
    for saturation, value, grey in _TONES
]

_SAMPLED_ROWS = 150
# Without a key, finding a row means hashing its blob.
_SAMPLED_KEYLESS_ROWS = 20
_SHADE_COUNT = 11
_SKETCH_COUNT = 4
_SKETCH_SIDE = 4
# A suggested shade covers at least this fraction of an image's subject.
_MIN_SWATCH_FRACTION = 0.25
# Added to a swatch's chroma, in CIELAB units, so that greys have a nonzero weight.
_CHROMA_OFFSET = 4


def get_display_hex(color: Term | str) -> str:
    """Return the six hex digits in which to draw `color`."""
    term = parse_term(color) if isinstance(color, str) else color
    return WORDS.get(term.label) or bytes(term.rgb).hex()


def list_sketch_hexes(text: str | None) -> list[str | None]:
    """Return the display hex of each cell, or None if it is unpainted. Invalid `text` has none."""
    with suppress(ColorhistError):
        return [get_display_hex(term) if term else None for term in Sketch.parse(text or "").cells]
    return []


@dataclass(frozen=True)
class Suggestions:
    """Example queries taken from the table's images, so that each has a close match."""

    shades: Sequence[dict[str, Any]] = ()
    # The hex of each cell, row by row.
    sketches: Sequence[list[list[str]]] = ()


def get_suggestions(store: Store, table: IndexedTable) -> Suggestions:
    def compute_suggestions() -> Suggestions:
        details = Scope(store).read_details(_sample_serials(store))
        swatches = [swatch for _, palette in details.values() for swatch in palette]
        sketches = [
            grid for serial in details if (grid := _read_layout_cells(store, serial)) is not None
        ]
        return Suggestions(_select_shades(swatches), _select_sketches(sketches))

    return table.cache.get_or_compute("suggestions", compute_suggestions)


def _sample_serials(store: Store) -> list[int]:
    """Return evenly spaced serials, without scanning the table."""
    size = _SAMPLED_ROWS if store.record.key_columns else _SAMPLED_KEYLESS_ROWS
    starts = np.unique(np.linspace(0, store.get_last_serial(), size, dtype=int)).tolist()
    sql = t"select min(_serial) from {store.record.descriptor_table:table} where _serial >="
    return sorted({fetch_value(store.conn, t"{sql} {start}") for start in starts} - {None})


def _select_shades(swatches: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return large, saturated and mutually distinct swatches, sorted by hue."""
    large = [swatch for swatch in swatches if swatch["share"] >= _MIN_SWATCH_FRACTION]
    if not large:
        return []
    colors = Colors(
        np.array([list(bytes.fromhex(swatch["hex"][1:])) for swatch in large], np.uint8).T
    )
    _, chroma, hue = colors.lch
    weights = np.sqrt(chroma + _CHROMA_OFFSET) * [swatch["share"] for swatch in large]
    selected = _select_diverse(colors.lab.T, weights, _SHADE_COUNT)
    return [large[index] for index in sorted(selected, key=lambda index: hue[index])]


def _read_layout_cells(store: Store, serial: int) -> Floats | None:
    """Return a row's layout in CIELAB, shape (3, side, side), or None if it is invalid."""
    try:
        layout = Layout.unpack(store.read_descriptor(serial, "layout"))
    except ColorhistError:
        return None
    blocks = decode_lab(layout.planes).reshape(
        3, _SKETCH_SIDE, GRID.rows // _SKETCH_SIDE, _SKETCH_SIDE, -1
    )
    cells: Floats = blocks.mean(axis=(2, 4), dtype=np.float64)
    return cells


def _select_sketches(layouts: list[Floats]) -> list[list[list[str]]]:
    """Return the hex cells of distinct layouts with the most spatial colour variation."""
    if not layouts:
        return []
    cells = np.stack(layouts).reshape(len(layouts), 3, -1)
    weights = cells[:, 1:].std(axis=2).sum(axis=1) + 1
    selected = _select_diverse(cells.reshape(len(layouts), -1), weights, _SKETCH_COUNT)
    rgb = [lab_to_rgb(cells[index]).T.reshape(*layouts[0].shape[1:], 3) for index in selected]
    return [[[cell.tobytes().hex() for cell in row] for row in grid] for grid in rgb]


def _select_diverse(points: Floats, weights: Floats, count: int) -> list[int]:
    """Return up to `count` indexes into `points`, by weighted farthest-point sampling."""
    selected = [int(weights.argmax())]
    distances = np.full(len(points), np.inf)
    while len(selected) < count:
        distances = np.minimum(distances, np.linalg.norm(points - points[selected[-1]], axis=1))
        if not distances.any():
            break
        selected.append(int((distances * weights).argmax()))
    return selected
