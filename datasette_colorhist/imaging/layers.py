"""Colour and alpha as separate images, and their alpha-weighted reduction in strips."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Size = tuple[int, int]


@dataclass(frozen=True)
class Layers:
    # In mode L, RGB or CMYK.
    color: Image.Image
    alpha: Image.Image | None = None
    # The low bytes of 16-bit colour, if the conversion to sRGB needs them.
    low: Image.Image | None = None

    def map(self, function: Callable[[Image.Image], Image.Image]) -> Layers:
        return Layers(
            function(self.color),
            self.alpha and function(self.alpha),
            self.low and function(self.low),
        )

    def reduce(self, size: Size) -> Layers:
        if size == self.color.size:
            return self
        return reduce_strips([self], self.color.height, size, weighted=self.alpha is not None)


def reduce_strips(strips: Iterable[Layers], height: int, size: Size, *, weighted: bool) -> Layers:
    """Box-filter `strips`, `height` rows in total, to `size`. Alpha counts only if `weighted`."""
    if not weighted:
        return Layers(*_resize_strips(([strip.color] for strip in strips), height, size))
    levels, alpha = average_levels(strips, height, size, weighted=True)
    mode = {1: "L", 3: "RGB", 4: "CMYK"}[levels.shape[2]]
    return Layers(Image.frombytes(mode, size, np.rint(levels).astype(np.uint8).tobytes()), alpha)


def average_levels(
    strips: Iterable[Layers], height: int, size: Size, *, weighted: bool
) -> tuple[NDArray[np.float32], Image.Image | None]:
    """Like `reduce_strips`, but return floats in 0..255 of shape (height, width, channels)."""

    def to_planes(strip: Layers) -> list[Image.Image]:
        # In floats, because premultiplying in 8 bits ruins the colour of faint pixels.
        bands = np.array(strip.color.split(), np.float32)
        if strip.low:
            bands += (np.array(strip.low.split(), np.float32) - bands) / 257
        if not (weighted and strip.alpha):
            return [*map(Image.fromarray, bands)]
        weight = np.asarray(strip.alpha, np.float32)
        return [*map(Image.fromarray, [*(bands * weight), weight]), strip.alpha]

    means = _resize_strips(map(to_planes, strips), height, size)
    if not weighted:
        return np.moveaxis(np.array(means), 0, -1).clip(0, 255), None
    sums = np.moveaxis(np.array(means[:-1]), 0, -1)
    return (sums[..., :-1] / sums[..., -1:].clip(1e-9)).clip(0, 255), means[-1]


def _resize_strips(
    strips: Iterable[list[Image.Image]], height: int, size: Size
) -> list[Image.Image]:
    """Resize each strip horizontally, then all vertically, so the full image is never copied."""
    narrowed: list[Image.Image] = []
    top = 0
    for planes in strips:
        narrowed = narrowed or [Image.new(plane.mode, (size[0], height)) for plane in planes]
        for target, plane in zip(narrowed, planes, strict=True):
            target.paste(plane.resize((size[0], plane.height), Image.Resampling.BOX), (0, top))
        top += planes[0].height
    return [plane.resize(size, Image.Resampling.BOX) for plane in narrowed]
