"""Conversions from 8-bit sRGB. Arrays are planar: the first axis is the channel."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Rgb = tuple[int, int, int]

D65 = np.array([0.95047, 1.0, 1.08883])

_XYZ_FROM_LINEAR = np.array(
    [
        [0.4124564, 0.3575761, 0.1804375],
        [0.2126729, 0.7151522, 0.0721750],
        [0.0193339, 0.1191920, 0.9503041],
    ]
)
# Rows scaled to sum to 1, so that every grey is neutral.
_RELATIVE_XYZ_FROM_LINEAR = _XYZ_FROM_LINEAR / _XYZ_FROM_LINEAR.sum(axis=1, keepdims=True)
# Smith and Pokorny's cone responses, with the coefficients that Lee, Xin and Westland print.
_LMS_FROM_XYZ = np.array(
    [[0.15515, 0.54312, -0.03286], [-0.15514, 0.45684, 0.03280], [0.0, 0.0, 0.00801]]
)
# The fraction of white added to every colour, without which black has no chromaticity.
FLARE = 0.004

_LAB_KNEE = 6 / 29
# Up to this bin count, the product with a hue of at most 6 * 255 is exact in float32.
_MAX_FLOAT32_BINS = 2**24 // (6 * 255)


def srgb_to_linear(signal: Floats) -> Floats:
    """Decode sRGB levels to linear light, both in 0..1."""
    return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)


_LINEAR = srgb_to_linear(np.arange(256) / 255)


class Colors:
    """sRGB colours, uint8 of shape (3, ...), with cached conversions."""

    def __init__(self, rgb: NDArray[np.uint8]) -> None:
        self.rgb = rgb

    @property
    def relative_xyz(self) -> Floats:
        """X, Y and Z, each as a fraction of the D65 white's."""
        return _apply_matrix(_RELATIVE_XYZ_FROM_LINEAR, _LINEAR.take(self.rgb))

    @cached_property
    def lab(self) -> Floats:
        """CIE 1976 L*a*b* under D65."""
        xyz = self.relative_xyz
        root = xyz.clip(_LAB_KNEE**3, np.inf)
        np.cbrt(root, out=root)
        # The line below the knee is the cube root's tangent, so above the knee it is the greater.
        xyz *= 1 / (3 * _LAB_KNEE**2)
        xyz += 4 / 29
        x, y, z = np.minimum(root, xyz, out=root)
        return np.array([116 * y - 16, 500 * (x - y), 200 * (y - z)])

    @cached_property
    def lch(self) -> Floats:
        """L*, C* and the hue angle in degrees, which is 0 for greys."""
        lightness, a, b = self.lab
        hue = np.where(self.spread == 0, 0, np.degrees(np.arctan2(b, a)) % 360)
        return np.stack([lightness, np.hypot(a, b), hue])

    @cached_property
    def opponent(self) -> Floats:
        """MacLeod and Boynton's L+M, L/(L+M) and S/(L+M)."""
        long, medium, short = _apply_matrix(_LMS_FROM_XYZ * D65, self.relative_xyz + FLARE)
        luminance = long + medium
        return np.stack([luminance, long / luminance, short / luminance])

    @cached_property
    def value(self) -> NDArray[np.uint8]:
        """The largest of R, G and B: HSV's value, in 0..255."""
        return self.rgb.max(axis=0)

    @cached_property
    def spread(self) -> NDArray[np.uint8]:
        """The largest of R, G and B less the smallest: HSV's chroma, in 0..255."""
        return self.value - self.rgb.min(axis=0)

    def quantize_hue(self, bin_count: int) -> NDArray[np.int32]:
        """Return floor(bin_count * H / 360) exactly, for HSV's hue H. Greys give 0."""
        return _compute_floor_ratio(
            self._hue_times_spread, bin_count, 6 * self.spread.astype(np.int16)
        )

    def quantize_saturation(self, bin_count: int) -> NDArray[np.int32]:
        """Return floor(bin_count * S) exactly, for HSV's saturation S: 0..bin_count."""
        return _compute_floor_ratio(self.spread, bin_count, self.value)

    @cached_property
    def _hue_times_spread(self) -> NDArray[np.int16]:
        """The hue in units of 60 degrees, times `spread`, which makes it an integer."""
        red, green, blue = self.rgb.astype(np.int16)
        spread = self.spread.astype(np.int16)
        is_red_max = self.rgb[0] == self.value
        is_green_max = (self.rgb[1] == self.value) & ~is_red_max
        is_blue_max = ~(is_red_max | is_green_max)
        hue: NDArray[np.int16] = (
            is_red_max * (green - blue + 6 * spread * (green < blue))
            + is_green_max * (blue - red + 2 * spread)
            + is_blue_max * (red - green + 4 * spread)
        )
        return hue


def lab_to_rgb(lab: Floats) -> NDArray[np.uint8]:
    """Convert L*a*b* to 8-bit sRGB, clipped to the gamut."""
    y = (lab[0] + 16) / 116
    root = np.stack([y + lab[1] / 500, y, y - lab[2] / 200])
    return relative_xyz_to_rgb(
        np.where(root > _LAB_KNEE, root**3, 3 * _LAB_KNEE**2 * (root - 4 / 29))
    )


def relative_xyz_to_rgb(xyz: Floats) -> NDArray[np.uint8]:
    """Invert `Colors.relative_xyz`, clipping to the gamut."""
    linear = _apply_matrix(np.linalg.inv(_RELATIVE_XYZ_FROM_LINEAR), xyz)
    return np.rint(np.interp(linear, _LINEAR, np.arange(256))).astype(np.uint8)


def opponent_to_rgb(opponent: Floats) -> NDArray[np.uint8]:
    """Invert `Colors.opponent`, clipping to the gamut."""
    luminance, red_green, yellow_blue = opponent
    cones = luminance * np.stack([red_green, 1 - red_green, yellow_blue])
    return relative_xyz_to_rgb(_apply_matrix(np.linalg.inv(_LMS_FROM_XYZ * D65), cones) - FLARE)


def hsv_to_rgb(hsv: Floats) -> NDArray[np.uint8]:
    """Convert hue (degrees), saturation and value (0..1) to 8-bit sRGB."""
    hue, saturation, value = hsv
    sectors = np.stack([(hue / 60 + offset) % 6 for offset in (5, 3, 1)])
    rgb = value * (1 - saturation * np.clip(np.minimum(sectors, 4 - sectors), 0, 1))
    levels: NDArray[np.uint8] = np.rint(255 * rgb).astype(np.uint8)
    return levels


def _apply_matrix(matrix: NDArray[Any], planes: Floats) -> Floats:
    transformed: Floats = (matrix @ planes.reshape(3, -1)).reshape(planes.shape)
    return transformed


def _compute_floor_ratio(
    numerator: NDArray[Any], factor: int, denominator: NDArray[Any]
) -> NDArray[np.int32]:
    # Division of integer-valued floats is correctly rounded, so its floor is exact. // is slower.
    dtype = np.float32 if factor <= _MAX_FLOAT32_BINS else np.float64
    ratio: NDArray[Any] = (
        numerator.astype(dtype) * factor / np.maximum(denominator, 1).astype(dtype)
    )
    return ratio.astype(np.int32)
