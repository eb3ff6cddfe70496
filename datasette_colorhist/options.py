"""Declare and parse options. `search/options.py` and `ingest/options.py` hold the declarations."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from difflib import get_close_matches
from typing import Any

from .errors import ColorhistError, TooLargeError, format_value


@dataclass(frozen=True)
class Option:
    """The metadata of an `Annotated` field that is an option."""

    # Converts one value. It raises `ValueError` with a description of the expected value, or
    # `ColorhistError` with a whole explanation, to which the value is not added.
    parse: Callable[[Any], Any]
    # Empty for a flag.
    metavar: str
    help: str
    _: KW_ONLY
    is_repeatable: bool = False
    # For a flag: whether the command also has `--no-NAME`.
    is_negatable: bool = False
    # For a search: whether it selects rows, as opposed to ranking them.
    is_filter: bool = False


def parse_text(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError("text")
    return value


def parse_flag(value: Any) -> bool:
    if (text := str(value).lower()) not in ("1", "true", "on", "0", "false", "off"):
        raise ValueError("1 or 0")
    return text in ("1", "true", "on")


@dataclass(frozen=True)
class FloatRange:
    """Parses a finite number or its text."""

    minimum: float = -math.inf
    maximum: float = math.inf

    def __call__(self, value: Any) -> float:
        with suppress(TypeError, ValueError, OverflowError):
            number = float(value)
            is_number = math.isfinite(number) and not isinstance(value, bool)
            if is_number and self.minimum <= number <= self.maximum:
                return number
        bounds = f" from {self.minimum} to {self.maximum}" if self.maximum < math.inf else ""
        raise ValueError(f"a number{bounds}")


@dataclass(frozen=True)
class IntRange:
    minimum: int
    maximum: int = 2**31 - 1

    def __call__(self, value: Any) -> int:
        is_integer = isinstance(value, int) and not isinstance(value, bool)
        if not (is_integer and self.minimum <= value <= self.maximum):
            raise ValueError(f"a whole number from {self.minimum} to {self.maximum}")
        return int(value)


def collect_options(declaration: type) -> dict[str, Option]:
    """Return the `Option` of each `Annotated` field of the class `declaration`."""
    hints = declaration.__annotations__.items()
    return {name: hint.__metadata__[0] for name, hint in hints if hasattr(hint, "__metadata__")}


def format_flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def parse_values(
    options: Mapping[str, Option],
    values: Mapping[str, Any],
    format_name: Callable[[str], str],
    *,
    keywords: Sequence[str] = (),
    max_repeats: float = math.inf,
) -> dict[str, Any]:
    """Convert `values`, omitting None. A repeatable option takes one or several, and gives a tuple.

    Messages spell names with `format_name`. For an unknown one they also suggest `keywords`.
    """
    parsed = {}
    for name, value in values.items():
        if name not in options:
            suggestions = get_close_matches(name[:60], [*options, *keywords], 1) or options
            raise ColorhistError(f"there is no option {name[:60]!r}: use {', '.join(suggestions)}")
        if value is not None:
            parsed[name] = _parse_value(options[name], format_name(name), value, max_repeats)
    return parsed


def _parse_value(option: Option, name: str, value: Any, max_repeats: float) -> Any:
    is_list = isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)
    items = list(value) if option.is_repeatable and is_list else [value]
    if len(items) > max_repeats:
        raise TooLargeError(f"{name} is given {len(items)} times; the limit is {max_repeats}")
    try:
        parsed = tuple(map(option.parse, items))
    except (ColorhistError, OSError) as error:
        raise ColorhistError(f"{name}: {error}") from error
    except ValueError as expected:
        raise ColorhistError(f"{name} must be {expected}, not {format_value(value)}") from None
    return parsed if option.is_repeatable else parsed[0]
