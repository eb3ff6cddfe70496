"""Read one exact colour: a hex code, a CSS function, or the numbers of its channels."""

import colorsys
import math
import re
from typing import NamedTuple

import numpy as np
lazy from coloraide import Color

from ..errors import ColorhistError, format_value
from .spaces import Colors, Floats, Rgb, relative_xyz_to_rgb
from .terms import lab_to_rgb_tuple, parse_rgb

NUMBER = r"(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)"

_USAGE = {
    "rgb": "three numbers from 0 to 255, or percentages",
    "hsl": "a hue in degrees and two percentages, as in hsl(210, 50%, 40%)",
    "hsb": "a hue in degrees and two percentages, as in hsb(210, 50%, 40%)",
    "hsv": "a hue in degrees and two percentages, as in hsv(210, 50%, 40%)",
    "hwb": "a hue in degrees and two percentages, as in hwb(210 20% 40%)",
    "cmyk": "four percentages, as in cmyk(0, 50, 100, 10)",
    "lab-d65": "a lightness from 0 to 100 and two numbers, as in lab-d65(50 40 -20)",
    "lab": "a lightness from 0 to 100 and two numbers, as in lab(50 40 -20)",
    "lch": "a lightness from 0 to 100, a chroma and a hue in degrees, as in lch(50 40 250)",
    "oklab": "a lightness from 0 to 1 and two numbers, as in oklab(0.6 0.1 -0.1)",
    "oklch": "a lightness from 0 to 1, a chroma and a hue in degrees, as in oklch(0.6 0.15 250)",
    "color": "a colour space and three numbers, as in color(display-p3 1 0.5 0)",
}
# No real colour has a larger a* or b*.
_MAX_LAB_AXIS = 200

# Four digits need their #, or a word such as "fade" would be a colour. After 0x, alpha is first.
_HEX = re.compile(
    r"(?:#|0x(?:ff)?(?=[0-9a-f]{6}\b))?([0-9a-f]{8}|[0-9a-f]{6}|(?<=#)[0-9a-f]{4}|[0-9a-f]{3})"
    r"(?![\w.]| ?%)(?:-(?=[0-9a-f]{6}))?"
)
_FUNCTION = re.compile(rf"({'|'.join(_USAGE)})a?[ :=]*(?:\(([^()]*)\))?")
# A number, perhaps after the letter of its channel: `186`, `r: 186` or `a* -20`.
_CHANNEL = re.compile(rf'[\s,;/"]*(?:([a-z])[*":=\s]*)?(-?{NUMBER}(?: ?%|°|deg)?)')
_LEVEL = r"(?:[0-9]{1,3}(?:\.[0-9]*)?|\.[0-9]+)(?![\w.]| ?%)"
_LEVELS = re.compile(rf"{_LEVEL}(?:(?: ?[,;]\s?{_LEVEL}){{2,}}|(?:\s{_LEVEL}){{2,}})")


class ColorValue(NamedTuple):
    # Clipped to sRGB.
    rgb: Rgb
    # Unclipped CIELAB under D65, if the colour was not given in sRGB.
    lab_d65: tuple[float, ...] | None = None
    # CIELAB under D50, if the colour was given so.
    lab_d50: tuple[float, ...] | None = None

    @property
    def lab(self) -> Floats:
        return np.array(self.lab_d65) if self.lab_d65 else Colors(np.array(self.rgb, np.uint8)).lab


def read_value(text: str, start: int = 0) -> tuple[ColorValue, int] | None:
    """Return the colour at `start` of the lower-case `text` and its end, if there is one."""
    call = _FUNCTION.match(text, start)
    if call and call[2] is not None:
        return _parse_function(call[1], call[2]), call.end()
    if channels := _read_channels(text, call.end() if call else start, call[1] if call else None):
        return channels
    if (levels := _LEVELS.match(text, start)) and (result := _read_levels(levels)):
        return result
    if digits := _HEX.match(text, start):
        return ColorValue(parse_rgb(f"#{digits[1]}")), digits.end()
    return None


def parse_value(text: str) -> ColorValue | None:
    """Return the colour that is all of `text`, if it is one."""
    text = " ".join(text.lower().split())
    result = read_value(text)
    return result[0] if result and result[1] == len(text) else None


def _read_channels(text: str, start: int, function: str | None) -> tuple[ColorValue, int] | None:
    """Read `hsb 210 50 40` after its `function`, or `h:210 s:50 b:40`, whose letters name it."""
    channels: list[re.Match[str]] = []
    while len(channels) < 4 and (channel := _CHANNEL.match(text, start)):
        channels.append(channel)
        start = channel.end()
    letters = "".join(channel[1] or " " for channel in channels)
    function = function or next((name for name in _USAGE if letters.startswith(name)), None)
    count = 4 if function == "cmyk" or letters[3:] == "a" else 3
    if not function or len(channels) < count:
        return None
    numbers = [channel[2].replace(" ", "") for channel in channels[:count]]
    if function == "rgb":
        numbers = _scale_fractions(numbers[:3])
    return _parse_function(function, " ".join(numbers)), channels[count - 1].end()


def _read_levels(levels: re.Match[str]) -> tuple[ColorValue, int] | None:
    """Read the first RGB colour of a run of numbers. Return None for hex greys, as in 333,999."""
    matches = list(re.finditer(NUMBER, levels[0]))
    numbers = [match[0] for match in matches]
    is_in_range = max(map(float, numbers)) <= 255
    if not is_in_range and all(number == 3 * number[0] for number in numbers):
        return None
    has_alpha = len(numbers) == 4 and (0 < float(numbers[3]) <= 1 or numbers[3] == "255")
    if not is_in_range or (len(numbers) % 3 and not has_alpha):
        raise ColorhistError(
            f"{format_value(levels[0])} is not an RGB colour, which is three numbers from 0 to "
            "255: name any other notation, as in cmyk(0, 50, 100, 10), and put # before hex"
        )
    value = _parse_function("rgb", " ".join(_scale_fractions(numbers[:3])))
    return value, levels.start() + matches[3 if has_alpha else 2].end()


def _scale_fractions(numbers: list[str]) -> list[str]:
    """Convert RGB levels such as `1, 0.5, 0` to percentages."""
    if any("." in n for n in numbers) and all(n[-1].isdigit() and float(n) <= 1 for n in numbers):
        return [f"{100 * float(number):f}%" for number in numbers]
    return numbers


def _parse_function(function: str, arguments: str) -> ColorValue:
    """Return the colour `function(arguments)`. Alpha is ignored."""
    # Any mix of commas and spaces is accepted, as is a trailing decimal point. CSS is stricter.
    cleaned = re.sub(r"\.(?![0-9])| (?=%)", "", arguments.strip().replace("°", "deg"))
    parts = re.split(r"\s?[,/;]\s?|\s", cleaned)
    count = 4 if function in ("cmyk", "color") else 3
    try:
        if function in ("cmyk", "hsb", "hsv", "lab-d65"):
            if not count <= len(parts) <= count + 1:
                raise ValueError(f"expected {count} channels, got {len(parts)}")
            numbers = [float(part.removesuffix("%").removesuffix("deg")) for part in parts[:count]]
            return _convert_numbers(function, numbers)
        css = " / ".join([" ".join(parts[:count]), *parts[count:]])
        return _convert_css_color(Color(f"{function}({css})"))
    except ValueError, OverflowError:
        raise ColorhistError(
            f"{function}() takes {_USAGE[function]}, not {format_value(arguments)}"
        ) from None


def _convert_numbers(function: str, numbers: list[float]) -> ColorValue:
    """Convert a notation that CSS lacks. Raise ValueError for an out-of-range channel."""
    if function == "lab-d65":
        if not (0 <= numbers[0] <= 100 and all(abs(n) <= _MAX_LAB_AXIS for n in numbers)):
            raise ValueError(f"a channel is out of range: {numbers}")
        return ColorValue(lab_to_rgb_tuple(np.array(numbers)), tuple(numbers))
    fractions = [number / 100 for number in numbers[function != "cmyk" :]]
    if not all(0 <= fraction <= 1 for fraction in fractions):
        raise ValueError(f"a percentage is out of range: {numbers}")
    if function == "cmyk":
        return ColorValue(_round_levels(*((1 - ink) * (1 - fractions[3]) for ink in fractions[:3])))
    return ColorValue(_round_levels(*colorsys.hsv_to_rgb(numbers[0] % 360 / 360, *fractions)))


def _convert_css_color(color: Color) -> ColorValue:
    """Raise ValueError for an out-of-range channel or lightness."""
    # Rounding removes the error from scaling to 0..1, which would decide ties such as 127.5.
    values = [round(value, 14) for value in color.coords(nans=False)]
    for channel, value in zip(Color.CS_MAP[color.space()].CHANNELS, values, strict=True):
        is_bounded = channel.bound or channel == "l"
        if not math.isfinite(value) or (is_bounded and not channel.low <= value <= channel.high):
            raise ValueError(f"channel {channel} is out of range: {value}")
    if color.space() == "srgb":
        return ColorValue(_round_levels(*(round(255 * value, 9) / 255 for value in values)))
    if color.space() == "hsl":
        hue, saturation, lightness = values
        levels = colorsys.hls_to_rgb(hue % 360 / 360, lightness, saturation)
        return ColorValue(_round_levels(*levels))
    xyz, white = (c.convert("xyz-d65").coords() for c in (color, Color("white")))
    red, green, blue = relative_xyz_to_rgb(np.divide(xyz, white)).tolist()
    lab_d65, lab_d50 = (tuple(color.convert(s).coords(nans=False)) for s in ("lab-d65", "lab"))
    is_d50 = color.space() in ("lab", "lch")
    return ColorValue((red, green, blue), lab_d65, lab_d50 if is_d50 else None)


def _round_levels(*fractions: float) -> Rgb:
    red, green, blue = (round(255 * fraction) for fraction in fractions)
    return red, green, blue
