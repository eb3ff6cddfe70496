"""Calling Pillow's decoders without its process-wide pixel limit.

Pillow's plugins compare each header with `Image.MAX_IMAGE_PIXELS`, even for a JPEG that is then
decoded at an eighth of its size, and have no per-call setting. That global belongs to the host
process. So our readers call copies of the plugins' functions, in whose globals `Image` is a proxy
with another limit. `Reservation` enforces our own.
"""

from collections.abc import Callable
from types import FunctionType
from typing import Any

from PIL import Image

from .layers import Size


class ImageModuleProxy:
    """`PIL.Image`, with `MAX_IMAGE_PIXELS` set to `max_pixels` and `check_size` as its check."""

    def __init__(
        self, max_pixels: int | None = None, check_size: Callable[[Size], None] | None = None
    ) -> None:
        self.MAX_IMAGE_PIXELS = max_pixels
        self._check_size = check_size

    def _decompression_bomb_check(self, size: Size, **options: bool) -> None:
        if self._check_size:
            self._check_size(size)

    def __getattr__(self, name: str) -> Any:
        return getattr(Image, name)


def override_globals(function: Any, **overrides: object) -> Any:
    """Return a copy of `function` that sees `overrides` in place of its module's globals."""
    return FunctionType(
        function.__code__,
        function.__globals__ | overrides,
        argdefs=function.__defaults__,
        closure=function.__closure__,
        kwdefaults=function.__kwdefaults__,
    )


def remove_pixel_limit(function: Any) -> Any:
    """Return a copy of a function of Pillow's, or of a plugin's, that skips the pixel limit."""
    proxy = ImageModuleProxy()
    return override_globals(
        function, Image=proxy, _decompression_bomb_check=proxy._decompression_bomb_check
    )
