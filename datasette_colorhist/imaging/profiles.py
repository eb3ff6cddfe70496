"""Conversion from an image's colour space to sRGB, by an ICC profile or by HDR tone mapping."""

import io
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import product

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms

from ..color.spaces import Floats, srgb_to_linear
from ..errors import ColorhistError
from . import icc


def _decode_pq(signal: Floats) -> Floats:
    """Decode SMPTE ST 2084 to linear light, with white at 203 of its 10,000 cd/m²."""
    root = signal ** (32 / 2523)
    light = (np.maximum(root - 107 / 128, 0) / (2413 / 128 - 2392 / 128 * root)) ** (8192 / 1305)
    return light * 10_000 / 203


def _decode_hlg(signal: Floats) -> Floats:
    """Decode hybrid log-gamma to linear light, with white at 75% of the signal."""
    bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    return np.where(signal <= 0.5, signal**2 / 3, bright) / 0.265


# By their numbers in ITU-T H.273.
HDR_CURVES = {16: _decode_pq, 18: _decode_hlg}


@dataclass(frozen=True)
class Hdr:
    """An HDR colour space, by its ITU-T H.273 codes. A profile would clip it and shift hues."""

    primaries: int
    transfer: int

    def to_srgb(self, levels: NDArray[np.float32]) -> NDArray[np.uint8]:
        """Convert `levels` in 0..255. A colour above white is scaled down in all channels."""
        signal = np.broadcast_to(levels.astype(np.float64) / 255, (*levels.shape[:2], 3))
        light = HDR_CURVES[self.transfer](signal) @ icc.compute_matrix_to_srgb(self.primaries).T
        light /= light.max(axis=-1, keepdims=True).clip(1)
        codes = np.arange(256)
        return np.asarray(np.rint(np.interp(light, srgb_to_linear(codes / 255), codes)), np.uint8)


Transform = ImageCms.ImageCmsTransform
# An empty profile means that the file declares sRGB.
ColorSpace = bytes | Hdr
Conversion = Transform | Hdr

_MODES = {b"RGB ": "RGB", b"GRAY": "L", b"CMYK": "CMYK"}
# Larger profiles are not cached.
_CACHED_PROFILE_BYTES = 2**20
_TEST_COLORS = np.array([[*product(range(0, 256, 51), repeat=3), *[(v, v, v) for v in range(256)]]])


def get_cicp_color_space(primaries: int, transfer: int) -> ColorSpace:
    """Return the colour space for the ITU-T H.273 codes `primaries` and `transfer`."""
    return (
        Hdr(primaries, transfer)
        if transfer in HDR_CURVES
        else icc.build_nclx_profile(primaries, transfer)
    )


def check_profile(profile: bytes) -> None:
    """Raise `ColorhistError` unless `profile` is a usable RGB, grey or CMYK profile."""
    if _build_transform(profile) is None:
        raise ColorhistError("not an ICC profile for RGB, grey or CMYK images")


def get_conversion(space: ColorSpace | None, mode: str) -> Conversion | None:
    """Return the conversion to sRGB, or None if `space` is sRGB, corrupt or not for `mode`."""
    if isinstance(space, Hdr):
        return space
    if not space or _MODES.get(space[16:20]) != mode:
        return None
    return (_build_cached if len(space) <= _CACHED_PROFILE_BYTES else _build_unless_srgb)(space)


def convert_lab_to_srgb(image: Image.Image) -> Image.Image:
    return _build_lab_transform().apply(image)


def to_srgb(color: Image.Image, transform: Transform | None) -> Image.Image:
    if transform is not None:
        return transform.point(color)
    return color if color.mode == "RGB" else color.convert("RGB")


def interpolate_to_srgb(levels: NDArray[np.float32], transform: Conversion) -> Image.Image:
    """Convert fractional `levels` in 0..255, of shape (height, width, channels), to sRGB.

    Pillow transforms 8 bits only, at which a linear image has no shadows left. So this
    interpolates between the corners of the simplex of 8-bit colours around each pixel.
    """
    if isinstance(transform, Hdr):
        return Image.fromarray(transform.to_srgb(levels))
    floor = np.minimum(levels, 254).astype(np.uint8)
    fraction = levels - floor
    size = levels.shape[1], levels.shape[0]
    result = np.zeros((*levels.shape[:2], 3), np.float32)
    ones = np.ones_like(fraction[..., :1])
    steps = np.concatenate([0 * ones, np.sort(fraction), ones], axis=-1)
    for step in range(steps.shape[-1] - 1):
        low, high = steps[..., step, None], steps[..., step + 1, None]
        corner = floor + (fraction > low)
        color = Image.frombytes(transform.input_mode, size, corner.tobytes())
        result += (high - low) * np.asarray(transform.point(color))
    return Image.fromarray(np.rint(result).astype(np.uint8))


@cache
def _build_lab_transform() -> Transform:
    lab, srgb = ImageCms.createProfile("LAB"), ImageCms.createProfile("sRGB")
    return ImageCms.buildTransform(lab, srgb, "LAB", "RGB")


def _build_unless_srgb(profile: bytes) -> Transform | None:
    transform = _build_transform(profile)
    if transform is None or transform.input_mode == "CMYK":
        return transform
    # The many sRGB profiles differ by rounding, which would move pixels across bin edges.
    test_colors = Image.fromarray(_TEST_COLORS.astype(np.uint8)).convert(transform.input_mode)
    change = np.asarray(transform.point(test_colors), int) - np.asarray(test_colors.convert("RGB"))
    return transform if np.abs(change).mean() > 0.25 else None


_build_cached = lru_cache(maxsize=8)(_build_unless_srgb)


def _build_transform(profile: bytes) -> Transform | None:
    try:
        return ImageCms.buildTransform(
            ImageCms.ImageCmsProfile(io.BytesIO(profile)),
            ImageCms.createProfile("sRGB"),
            _MODES[profile[16:20]],
            "RGB",
            ImageCms.Intent.RELATIVE_COLORIMETRIC,
            ImageCms.Flags.BLACKPOINTCOMPENSATION,
        )
    except KeyError, OSError, ImageCms.PyCMSError:
        return None
