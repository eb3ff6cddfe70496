"""Render descriptors and palettes as HTML fragments that need no stylesheet."""

import json
import re
from collections.abc import Sequence
from itertools import repeat
from typing import NamedTuple

from markupsafe import Markup, escape

from ...descriptors.registry import Descriptor
from ...descriptors.swatches.palette import MAX_PALETTE_COLORS
from ...imaging.inline import to_png
from ..urls import build_data_url

SIMILAR = "Similar colours"
FRAME = "vertical-align:top;outline:1px solid #0003"


class Swatch(NamedTuple):
    hex: str
    share: float
    name: str


def parse_palette(text: str | None) -> list[Swatch]:
    """Parse a `palette` cell. Return an empty list if `text` is not a valid palette."""
    try:
        swatches = [Swatch(**entry) for entry in json.loads(text or "")]
        is_valid = len(swatches) <= MAX_PALETTE_COLORS and all(
            re.fullmatch("#[0-9a-f]{6}", swatch.hex) and 0 < swatch.share <= 1
            for swatch in swatches
        )
    except ValueError, TypeError, RecursionError:
        return []
    return swatches if is_valid else []


def render_palette(
    swatches: Sequence[Swatch],
    links: Sequence[str] | None = None,
    width: int = 150,
    height: int = 32,
) -> Markup:
    # A table page draws hundreds of these, and `Markup.format` takes five times as long.
    hrefs = [f' href="{escape(link)}" rel="nofollow"' for link in links] if links else repeat("")
    parts = "".join(
        f'<a{href} title="{escape(name)} {escape(hex)} {share:.0%}" '
        f'style="flex:{100 * share:.0f} 0 12px;background:{escape(hex)}"></a>'
        for (hex, share, name), href in zip(swatches, hrefs, strict=False)
    )
    return Markup('<span style="display:inline-flex;width:{}px;height:{}px;{}">{}</span>').format(
        width, height, FRAME, Markup(parts)
    )


def render_similar_link(url: str, content: Markup) -> Markup:
    return Markup('<a href="{0}" title="{1}" aria-label="{1}" rel="nofollow">{2}</a>').format(
        url, SIMILAR, content
    )


def render_gallery(figures: Sequence[Markup], link: tuple[str, str] | None) -> Markup:
    """Render `figures` in a row, followed by `link`, which is a label and a URL."""
    figure = Markup('<span style="display:grid;gap:3px;align-content:end">{}</span>')
    html = Markup(
        '<span style="display:flex;flex-wrap:wrap;gap:8px;margin:4px 0;width:max-content;'
        'max-width:min(80vw,830px)">{}</span>'
    ).format(Markup().join(map(figure.format, figures)))
    return html + (Markup('<a href="{1}" rel="nofollow">{0}</a>').format(*link) if link else "")


def render_thumbnail(url: str, side: int) -> Markup:
    """Render a square of `side` pixels, so that the layout does not shift as images load."""
    return Markup(
        '<img src="{0}" alt="Thumbnail" loading="lazy" width="{1}" height="{1}" '
        'style="object-fit:contain;object-position:left bottom;vertical-align:top">'
    ).format(url, side)


def render_preview(descriptor: Descriptor) -> Markup:
    pixels, label, width, height = descriptor.draw_preview()
    return Markup(
        '<img src="{0}" alt="{1}" title="{1}" width="{2}" height="{3}" '
        'style="image-rendering:pixelated;{4}">'
    ).format(build_data_url("image/png", to_png(pixels)), label, width, height, FRAME)
