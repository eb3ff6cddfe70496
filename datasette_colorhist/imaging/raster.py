"""A decoder's output in any mode and bit depth, read in strips as `Layers`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from .budget import Reservation
from .layers import Layers, Size
from .metadata import Metadata
from .profiles import ColorSpace, Conversion, convert_lab_to_srgb, get_conversion

# Left, top, right and bottom, in pixels.
Box = tuple[int, int, int, int]
# Of shape (height, width, channels): the colour's channels, and then alpha if there is any.
Samples = NDArray[Any]

_STRIP_PIXELS = 2**16
# Opaque 8-bit pixels are never converted to floats, so their strips can be larger.
_PLAIN_STRIP_PIXELS = 2**18
_WHITE_IS_ZERO = 0
_UNSIGNED = 1


@dataclass(frozen=True)
class ReadRequest:
    """The parameters that a reader receives."""

    reservation: Reservation
    # The factor by which an upright image of a given size may be reduced while decoding.
    get_reduction_factor: Callable[[Size], float]
    assumed_profile: bytes | None

    def get_conversion(self, metadata: Metadata, mode: str) -> Conversion | None:
        declared: ColorSpace | None = metadata.color_space
        return get_conversion(self.assumed_profile if declared is None else declared, mode)


@dataclass(frozen=True)
class Raster:
    # As decoded: possibly reduced, and not yet transposed.
    size: Size
    read_box: Callable[[Box], Layers]
    metadata: Metadata
    conversion: Conversion | None


def iter_strip_boxes(box: Box, *, is_plain: bool = False) -> Iterator[Box]:
    left, top, right, bottom = box
    rows = max((_PLAIN_STRIP_PIXELS if is_plain else _STRIP_PIXELS) // (right - left), 1)
    return ((left, y, right, min(y + rows, bottom)) for y in range(top, bottom, rows))


def get_color_mode(image: Image.Image) -> str:
    """Return the mode that the colour of `image` has in `Layers`: L, RGB or CMYK."""
    if image.mode == "CMYK":
        return "CMYK"
    return "L" if Image.getmodebase(image.mode) == "L" else "RGB"


def from_pillow(
    image: Image.Image, metadata: Metadata, request: ReadRequest, low: Image.Image | None = None
) -> Raster:
    """Wrap a loaded `image`. Pillow keeps 8 bits of colour, so `low` may supply the low 8."""
    conversion = request.get_conversion(metadata, get_color_mode(image))
    if image.mode == "F" or image.mode.startswith("I"):
        return Raster(image.size, _create_deep_grey_reader(image), metadata, conversion)

    def read_box(box: Box) -> Layers:
        return split_image(image.crop(box), low and low.crop(box).convert(get_color_mode(image)))

    return Raster(image.size, read_box, metadata, conversion)


def from_samples(
    samples: Samples,
    mode: str,
    metadata: Metadata,
    request: ReadRequest,
    max_value: float | None = None,
) -> Raster:
    """Wrap `samples`, an array of unsigned integers or floats whose colour mode is `mode`.

    `max_value` is the sample value of white. By default it is inferred from `samples`.
    """
    size = samples.shape[1], samples.shape[0]

    def read_samples(box: Box) -> Samples:
        return samples[box[1] : box[3], box[0] : box[2]]

    white = max_value or _infer_white_level(read_samples, size)
    conversion = request.get_conversion(metadata, mode)
    return Raster(
        size, lambda box: split_samples(read_samples(box), mode, white), metadata, conversion
    )


def split_image(image: Image.Image, low: Image.Image | None = None) -> Layers:
    mode, transparent_color = get_color_mode(image), image.info.get("transparency")
    if image.mode == "LAB":
        return Layers(convert_lab_to_srgb(image))
    if transparent_color is not None and image.mode in ("L", "RGB"):
        samples = np.atleast_3d(np.asarray(image))
        if low:
            samples = samples.astype(np.uint16) << 8 | np.asarray(low)
        return Layers(image, _to_mask((samples != np.asarray(transparent_color)).any(axis=-1)), low)
    if not image.has_transparency_data:
        return Layers(image if image.mode == mode else image.convert(mode), None, low)
    with_alpha = image if image.mode in ("LA", "RGBA") else image.convert("RGBA")
    return Layers(with_alpha.convert(mode), with_alpha.getchannel("A"), low)


def split_samples(samples: Samples, mode: str, white: float) -> Layers:
    """Scale `samples` so that `white` is 255. Pillow's conversion would clip them."""
    size, channels = (samples.shape[1], samples.shape[0]), len(mode)
    if samples.dtype == np.uint8 and white == 255:
        high, low = samples, None
    else:
        levels = np.nan_to_num(samples.astype(np.float32), posinf=white).clip(0) / np.float32(white)
        # A colour above white is scaled down in all channels, which preserves its hue.
        levels[..., :channels] /= levels[..., :channels].max(axis=-1, keepdims=True).clip(1)
        deep = np.rint(levels.clip(0, 1) * 65535).astype(np.uint16)
        high = (deep >> 8).astype(np.uint8)
        low = Image.frombytes(mode, size, deep[..., :channels].astype(np.uint8).tobytes())
    alpha = Image.fromarray(high[..., channels]) if samples.shape[2] > channels else None
    return Layers(Image.frombytes(mode, size, high[..., :channels].tobytes()), alpha, low)


def _infer_white_level(read_samples: Callable[[Box], Samples], size: Size) -> float:
    """Infer the sample value of white, which files of floats or 32-bit integers do not state."""
    dtype = read_samples((0, 0, 1, 1)).dtype
    if dtype.kind != "f" and dtype.itemsize < 4:
        return float(np.iinfo(dtype).max)
    strips = (np.nan_to_num(read_samples(box), posinf=1) for box in iter_strip_boxes((0, 0, *size)))
    peak = max(float(strip.max()) for strip in strips)
    if dtype.kind == "f":
        return 1 if peak < 16 else 255 if peak <= 255 else 65535
    # Programs widen samples of 8 or 16 bits to 32 without scaling them.
    return 255 if peak <= 255 else 65535 if peak <= 65535 else float(np.iinfo(dtype).max)


def _create_deep_grey_reader(image: Image.Image) -> Callable[[Box], Layers]:
    tags, tag = getattr(image, "tag_v2", {}), ExifTags.Base
    is_unsigned = image.mode == "I" and tags.get(tag.SampleFormat, (_UNSIGNED,))[0] == _UNSIGNED
    bits, transparent_color = tags.get(tag.BitsPerSample, (32,))[0], image.info.get("transparency")

    def read_samples(box: Box) -> Samples:
        samples = np.asarray(image.crop(box))[..., None]
        return samples.view(np.uint32) if is_unsigned else samples

    white = (
        2**bits - 1
        if bits < 32 and image.mode != "F"
        else _infer_white_level(read_samples, image.size)
    )

    def read_box(box: Box) -> Layers:
        samples = read_samples(box)
        layers = split_samples(samples, "L", white)
        if tags.get(tag.PhotometricInterpretation) == _WHITE_IS_ZERO:
            layers = layers.map(lambda layer: Image.fromarray(~np.asarray(layer)))
        alpha = (
            None if transparent_color is None else _to_mask(samples[..., 0] != transparent_color)
        )
        return Layers(layers.color, alpha, layers.low)

    return read_box


def _to_mask(is_opaque: NDArray[np.bool_] | np.bool_) -> Image.Image:
    return Image.fromarray(np.asarray(is_opaque)).convert("L")
