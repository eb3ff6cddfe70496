"""The options of a search. This is their one declaration.

Each is `name` in Python and in SQL's JSON, `_name` in a URL and `--name` in the command.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Any, TypedDict, cast

from ..imaging.decode import Crop
from ..options import FloatRange, Option, collect_options, parse_flag, parse_text, parse_values

MAX_REPEATS = 8


def _parse_crop(value: Any) -> Crop:
    try:
        x, y, width, height = map(float, value.split(",") if isinstance(value, str) else value)
    except TypeError, ValueError, OverflowError:
        raise ValueError("x,y,w,h in fractions, such as 0.25,0,0.5,1") from None
    return x, y, width, height


def _parse_array(value: Any) -> list[Any]:
    with suppress(ValueError, RecursionError):
        # Some versions of SQLite turn the JSON that a subquery returns into a string.
        items = json.loads(value) if isinstance(value, str) else value
        if isinstance(items, Iterable) and not isinstance(items, str | bytes | Mapping):
            return list(items)
    raise ValueError("a JSON array")


class Options(TypedDict, total=False):
    method: Annotated[
        str, Option(parse_text, "NAME", "How to rank. By default it suits the query.")
    ]
    hist: Annotated[
        str, Option(parse_text, "SPEC", "The stored histogram to compare, such as lab.")
    ]
    crop: Annotated[Crop, Option(_parse_crop, "X,Y,W,H", "The region to search for, in fractions.")]
    mask: Annotated[
        str, Option(parse_text, "BITS", "1 for each block that counts, 0 for the others.")
    ]
    dh: Annotated[
        float, Option(FloatRange(0, 360), "DEGREES", "How far a voting block's hue may be.")
    ]
    ds: Annotated[float, Option(FloatRange(0, 1), "SHARE", "How far its saturation may be.")]
    min_votes: Annotated[float, Option(FloatRange(0, 1), "SHARE", "How many blocks must vote.")]
    min_score: Annotated[float, Option(FloatRange(), "SCORE", "Drop results that score worse.")]
    within: Annotated[
        float,
        Option(
            FloatRange(0, 100), "DELTA_E", "Keep rows with each colour this near, in CIEDE2000."
        ),
    ]
    group: Annotated[
        str, Option(parse_text, "COLUMN", "Keep only the best row for each value.", is_filter=True)
    ]
    fold_copies: Annotated[
        bool, Option(parse_flag, "", "Show each group of copies as its leader.", is_filter=True)
    ]
    has_color: Annotated[
        Sequence[str],
        Option(
            parse_text, "TEXT", "Keep rows with this colour.", is_filter=True, is_repeatable=True
        ),
    ]
    main_color: Annotated[
        Sequence[str],
        Option(
            parse_text,
            "WORD",
            "Keep rows with any of these main colours or colour names.",
            is_filter=True,
            is_repeatable=True,
        ),
    ]
    keys: Annotated[
        Sequence[Any],
        Option(_parse_array, "JSON", "Keep only the rows with these keys.", is_filter=True),
    ]
    order: Annotated[
        str,
        Option(
            parse_text,
            "TAG",
            "With no query: hue, lightness, colorfulness, disagreement or shuffle.",
        ),
    ]


OPTIONS = collect_options(Options)
# Those that mean nothing without a query.
RANKING_OPTIONS = [
    name for name, option in OPTIONS.items() if not option.is_filter and name != "order"
]
# Those that only some methods use.
METHOD_OPTIONS = ("hist", "mask", "dh", "ds", "min_votes")


def parse_options(
    values_by_name: Mapping[str, Any], prefix: str = "", keywords: Sequence[str] = ()
) -> Options:
    """Check and convert options. None stands for one not given.

    Messages put `prefix` before names. For an unknown name they suggest options and `keywords`.
    """
    options = parse_values(
        OPTIONS,
        values_by_name,
        lambda name: prefix + name,
        keywords=keywords,
        max_repeats=MAX_REPEATS,
    )
    return cast(Options, {k: v for k, v in options.items() if v != () and v is not False})
