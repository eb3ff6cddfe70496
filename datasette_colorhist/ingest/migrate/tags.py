"""Find the tags that a user edited in formats 1 and 2, which kept no record of what ingest wrote.

The tags of format 2 are a function of the stored swatches. That function is frozen here, because
today's gives other names to some of the same swatches, which would then pass for corrections.
"""

import json
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from ...color.naming import BASIC_COLORS, get_basic_weights, load_survey, predict_answers
from ...color.perception import apply_ramp
from ...color.spaces import Floats
from ...descriptors.registry import TAG_COLUMNS, TAG_STATE_COLUMN, fingerprint_tags
from ...descriptors.swatches.swatches import Swatches
from ...descriptors.swatches.tags import FINER_NAMES
from ...errors import ColorhistError
from ...store.store import Store
from ...store.tags import RowTags, iter_locked_pages, write_tags

# Format 1 chose a name of its palette, by votes that it did not store. A name with less than this
# fraction of the leading name's share is taken not to have won them.
_MIN_FRACTION_RATIO = 0.4


def add_tag_states(store: Store) -> None:
    """Give a state to each row that has none. No tag changes."""
    sql = (
        t"select _serial, swatches, {TAG_COLUMNS:name} from {store.record.descriptor_table:table} "
        t"where {TAG_STATE_COLUMN:name} is null"
    )
    for page in iter_locked_pages(store, sql, t"_serial"):
        write_tags(store, [(serial, _infer_state(blob, cells)) for serial, blob, *cells in page])


def _infer_state(swatches: bytes | None, cells: list[Any]) -> RowTags:
    tags = RowTags.from_cells(dict(zip(TAG_COLUMNS, cells, strict=True)))
    # Nothing can be inferred from a corrupt cell.
    with suppress(ColorhistError, ValueError, LookupError, TypeError):
        if swatches is None:
            return _infer_format_1_state(tags)
        computed = fingerprint_tags(tags.cells | _compute_format_2_tags(Swatches.unpack(swatches)))
        return replace(tags, computed=computed, written=(computed[0], computed[1]))
    return tags


def _infer_format_1_state(tags: RowTags) -> RowTags:
    """A doubtful name counts as written by ingest, and `write_migrated` keeps it all the same."""
    shares, main_color = Counter[Any](), tags.cells["main_color"]
    for entry in json.loads(str(tags.cells["palette"])):
        shares[entry["name"]] += entry["share"] * (0.7 if entry["name"] == "gray" else 1)
    [(leader, share)] = shares.most_common(1)
    written = main_color if shares[main_color] >= _MIN_FRACTION_RATIO * share else leader
    return replace(tags, computed=[leader, *tags.computed[1:]], written=(written, None))


def _compute_format_2_tags(swatches: Swatches) -> dict[str, Any]:
    """Return every tag of format 2 but the palette."""
    lab, fractions = swatches.colors.lab.copy(), swatches.get_fractions()
    lightness, chroma = lab[0].copy(), np.hypot(*lab[1:])
    darkness = (swatches.get_fractions(1) - fractions) @ apply_ramp(lightness, 35, 20)
    lab[0] *= min(1 + 0.5 * apply_ramp(darkness, 0.15, 0.45), max(1, 98 / max(lightness.max(), 1)))
    photographed, design = np.split(predict_answers(np.hstack([_map_to_screen(lab), lab])), 2, 1)
    flat = apply_ramp(fractions.max(), 0.9, 0.98)
    photographed += flat * (design - photographed)
    words = (get_basic_weights() @ photographed) ** 2
    words *= fractions * (1 + 0.45 * apply_ramp(chroma, 25, 60)) / words.sum(axis=0)
    votes = dict(zip(BASIC_COLORS, words, strict=True))
    totals = dict(zip(BASIC_COLORS, words.sum(axis=1), strict=True))
    for word, other, start, end, max_gain in (
        ("black", "gray", 65, 45, 1.4),
        ("white", "gray", 45, 65, 1.6),
        ("white", "brown", 50, 70, 1.6),
        ("yellow", "brown", 30, 50, 1.0),
        ("red", "pink", 45, 60, 0.6),
    ):
        gain = votes[other] @ apply_ramp(lab[0], start, end)
        totals[word] += min(gain, max_gain * votes[word].sum())
    discounts = {"gray": 0.6, "white": 0.75, "brown": 0.85}
    main = max(totals, key=lambda word: totals[word] * discounts.get(word, 1) ** (1 - flat))

    names, ranges = _get_finer_ranges(main)
    fits = (
        np.maximum(ranges @ photographed, 0.7 * ranges @ design) @ votes[main] / votes[main].sum()
    )
    is_neutral, hue = main in ("black", "white", "gray"), None
    weights = fractions * apply_ramp(chroma, 5, 20) if is_neutral else votes[main] * chroma
    if not is_neutral or weights.sum() >= 0.1:
        hues = swatches.colors.quantize_hue(3600) / 10
        offsets = (hues - hues[:, None] + 180) % 360 - 180
        groups = apply_ramp(np.abs(offsets), 40, 20) * weights
        peak = groups.sum(axis=1).argmax()
        hue = round(float(hues[peak] + groups[peak] @ offsets[peak] / groups[peak].sum()), 1) % 360
    return {
        "main_color": main,
        "color_name": names[fits.argmax()] if fits.max(initial=0) >= 0.55 else main,
        "hue": hue,
        "lightness": round(float(fractions @ lightness) / 100, 3),
        "colorfulness": round(min(float(fractions @ chroma) / 100, 1.0), 3),
    }


def _map_to_screen(lab: Floats) -> Floats:
    lightness = np.interp(lab[0], (9, 33, 54, 93, 100), (0, 25, 50, 100, 105))
    chroma, tint = np.hypot(lab[1], lab[2]), lab[1] + 1j * (lab[2] + 1.8)
    dullness = np.exp(-((chroma / 36) ** 2))
    gain = dullness * np.interp(lightness, (0, 100), (1.8, 0.6))
    lightness += 9 * dullness * apply_ramp(tint.imag, 0, 15)
    angle = np.interp(np.angle(tint, deg=True) % 360, (10, 70, 130, 190, 265), (0, 13, 5, -6, 0))
    rotation = np.exp(1j * np.radians(angle * (dullness + 0.35 * (1 - dullness))))
    tint *= (1 + gain * chroma**2 / (chroma**2 + 1.5**2)) * rotation
    return np.array([lightness, tint.real, tint.imag])


@cache
def _get_finer_ranges(main_color: str) -> tuple[list[str], Floats]:
    ranges = {
        "charcoal": {"darkgray": 1.0},
        "silver": {"lightgray": 1.0},
        "light blue": {"lightblue": 1.0},
        "navy": {"navy": 1.0, "darkblue": 0.8},
        "maroon": {"maroon": 1.0, "darkred": 0.65},
    }
    rows = [
        (name, weight * load_survey().get_range_weights(key))
        for name in FINER_NAMES[main_color]
        for key, weight in ranges.get(name, {name: 1.0}).items()
    ]
    weights = np.reshape([row[1] for row in rows], (-1, len(load_survey().answers)))
    return [row[0] for row in rows], weights
