"""Testing whether one global edit explains the differences in tone and color of two images.

An edit maps every cell by the same function. Another colorway of a product changes only the
product and leaves a plain backdrop unchanged, so the limits are tighter where there is one.
Chroma is a complex number, (Cb - 128) + i (Cr - 128).
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..descriptors.planes import Plane
from .match import GRAY, SEPIA

# Constants are in 8-bit levels, unless they are fractions or ratios.
_BAND_LEVELS = 12
_MAX_GRAY_CHROMA = 2.0
_MAX_SEPIA_CHROMA = 45
# Chroma angles, from red-brown to yellow.
_SEPIA_HUES = np.radians([110, 170])
_LUMA_NOISE = 12
_CHROMA_NOISE = 4
_MAX_CAST = 30
_CLIPPED_LEVEL = 250
# The default fraction of cells that may violate a condition.
_MAX_OUTLIER_FRACTION = 0.004
# A cell on an edge averages two levels, so it deviates from a nonlinear curve by up to this
# fraction of its standard deviation.
_EDGE_TOLERANCE = 0.35
# A backdrop is uniform, is equal in both images, and covers at least this fraction of them.
_MIN_BACKDROP_FRACTION = 0.25
_BACKDROP_NOISE = 4
# Smaller mean changes are not reported.
_MIN_REPORTED_LUMA = 5
_MIN_REPORTED_CHROMA = 3


class _Limits(NamedTuple):
    # The maximum ratios of luma and of saturation.
    gain: float
    saturation: float
    # A cell's allowed residual, as a fraction of its chroma magnitude.
    luma_tolerance: float
    chroma_tolerance: float
    # JPEG subsamples and coarsely quantizes chroma, which blurs color edges. This is the additional
    # chroma residual, as a fraction of a cell's difference from an adjacent cell.
    bleed_tolerance: float
    # The additional chroma residual of a clipped cell, as a fraction of its change in luma.
    clipping_tolerance: float
    # The fraction of cells that may be off the tone curve, such as the faint ends of a watermark.
    outlier_fraction: float


_DEFAULT_LIMITS = _Limits(
    gain=2.2,
    saturation=2.2,
    luma_tolerance=0.5,
    chroma_tolerance=0.4,
    bleed_tolerance=0.35,
    clipping_tolerance=1.0,
    outlier_fraction=0.025,
)
_BACKDROP_LIMITS = _Limits(
    gain=1.42,
    saturation=1.45,
    luma_tolerance=0.15,
    chroma_tolerance=0.25,
    bleed_tolerance=0.15,
    clipping_tolerance=0.25,
    outlier_fraction=0.008,
)

_YCC_TO_RGB = np.array([[1, 0, 1.402], [1, -0.344, -0.714], [1, 1.772, 0]])
_REC_709 = np.array([0.2126, 0.7152, 0.0722])


class Tones(NamedTuple):
    # For each image, `GRAY` or `SEPIA` if it is so and the other image is not.
    monochrome: tuple[str | None, str | None]
    # The index of the lighter image, 0 or 1.
    lighter: int | None
    recolored: bool


def compare_tones(means: Plane, deviations: Plane, mask: NDArray[np.bool_]) -> Tones | None:
    """Return how the tones of two aligned images differ, or None if no global edit explains it.

    `means` has the shape (image, channel, row, column), with the channels Y, Cb and Cr.
    `deviations` (row, column) is the standard deviation of luma within each cell. Only the cells
    in `mask` are compared.
    """
    chroma_planes = (means[:, 1] - 128) + 1j * (means[:, 2] - 128)
    # An edge that only one image has is a change of color, so the lower contrast is used.
    contrast = _measure_local_contrast(chroma_planes).min(axis=0)[mask]
    cells, chromas, deviations = means[..., mask], chroma_planes[:, mask], deviations[mask]
    lumas = cells[:, 0]
    backdrop = _find_backdrop(lumas, chromas)
    limits = _BACKDROP_LIMITS if backdrop.any() else _DEFAULT_LIMITS
    luma_change = float(np.mean(lumas[1] - lumas[0]))
    lighter = int(luma_change > 0) if abs(luma_change) > _MIN_REPORTED_LUMA else None
    if not _fits_tone_curve(lumas, abs(chromas).max(axis=0), deviations, limits):
        return None
    kinds = [
        _classify_monochrome(luma, chroma, deviations, backdrop)
        for luma, chroma in zip(lumas, chromas, strict=True)
    ]
    is_comparable = kinds[0] == kinds[1] or GRAY not in kinds
    if is_comparable and _fits_color_model(lumas, chromas, contrast, limits):
        recolored = abs(chromas[1] - chromas[0]).mean() > _MIN_REPORTED_CHROMA
        return Tones((None, None), lighter, bool(recolored))
    if kinds == [None, None]:
        return None
    if backdrop.any() and GRAY in kinds:
        gray = kinds.index(GRAY)
        is_conversion = _is_grayscale_of(lumas[gray], cells[1 - gray], deviations)
        if kinds[1 - gray] is None and not is_conversion:
            return None
    return Tones((kinds[0], kinds[1]), None, False)


def fit_tone_curve(source: Plane, target: Plane) -> tuple[Plane, Plane]:
    """Return points (x, y) of the curve that maps `source` to `target`, for `np.interp`.

    Both have the same shape and levels in 0..255. Each point holds the medians of both planes over
    the positions at which `source` is within one band of levels.
    """
    bands = (source // _BAND_LEVELS).ravel()
    counts = np.bincount(bands.astype(np.intp))
    median_indices = (counts.cumsum() - (counts + 1) // 2)[counts > 0]
    # One sort key orders by band and then by level.
    targets = np.sort(bands * 512 + target.ravel())[median_indices] % 512
    return np.sort(source.ravel())[median_indices], targets


def _is_satisfied(
    condition: NDArray[np.bool_], outlier_fraction: float = _MAX_OUTLIER_FRACTION
) -> bool:
    return bool(np.count_nonzero(~condition) <= outlier_fraction * len(condition))


def _measure_local_contrast(planes: Plane) -> Plane:
    """Return each cell's largest difference from an adjacent cell in `planes` (image, y, x)."""
    vertical, horizontal = (abs(np.diff(planes, axis=axis)) for axis in (1, 2))
    contrast = np.zeros(planes.shape, np.float32)
    for cells, differences in (
        (contrast[:, 1:], vertical),
        (contrast[:, :-1], vertical),
        (contrast[..., 1:], horizontal),
        (contrast[..., :-1], horizontal),
    ):
        np.maximum(cells, differences, out=cells)
    return contrast


def _find_backdrop(lumas: Plane, chromas: Plane) -> NDArray[np.bool_]:
    """Return the mask of backdrop cells, for `lumas` and `chromas` of shape (image, cell)."""
    mode = np.bincount(lumas[0].astype(np.intp)).argmax()
    mask: NDArray[np.bool_] = abs(lumas - mode).max(axis=0) < _BACKDROP_NOISE
    mask &= abs(chromas[0] - chromas[1]) < _BACKDROP_NOISE
    return mask if mask.mean() >= _MIN_BACKDROP_FRACTION else np.zeros_like(mask)


def _fits_tone_curve(lumas: Plane, magnitudes: Plane, deviations: Plane, limits: _Limits) -> bool:
    """Return True if one moderate curve relates `lumas`. `magnitudes` are those of the chroma."""
    darker, lighter = np.sort(lumas, axis=0)
    tolerance = _LUMA_NOISE + limits.luma_tolerance * magnitudes
    is_moderate = _is_satisfied(lighter < (darker + tolerance) * limits.gain + _LUMA_NOISE)
    tolerance += _EDGE_TOLERANCE * deviations
    residuals = (
        abs(np.interp(source, *fit_tone_curve(source, target)) - target)
        for source, target in (lumas, lumas[::-1])
    )
    return is_moderate and any(
        _is_satisfied(residual < tolerance, limits.outlier_fraction) for residual in residuals
    )


def _fits_color_model(lumas: Plane, chromas: Plane, contrast: Plane, limits: _Limits) -> bool:
    """Return True if `chromas` differ only by saturation, white balance and compression.

    `contrast` is each cell's largest difference in chroma from an adjacent cell.
    """
    brightness, magnitudes = lumas.mean(axis=0) / 255, abs(chromas).max(axis=0)
    # Brightening destroys the color of the cells that it clips, so they get less weight.
    is_clipped = lumas.max(axis=0) + _YCC_TO_RGB.max() * magnitudes > _CLIPPED_LEVEL
    clipping = is_clipped * abs(lumas[0] - lumas[1])
    weights = 1 / (1 + clipping**2)
    weighted = weights * brightness

    def fit_cast(chroma: Plane) -> complex:
        return complex(weighted @ chroma / (weighted @ brightness + 1e-6))

    first, second = (chroma - brightness * fit_cast(chroma) for chroma in chromas)
    ratio = (np.vdot(first, weights * second).real + 1) / (np.vdot(first, weights * first).real + 1)
    residual = chromas[1] - chromas[0] * np.clip(ratio, 1 / limits.saturation, limits.saturation)
    cast = fit_cast(residual)
    tolerance = _CHROMA_NOISE + limits.chroma_tolerance * magnitudes
    tolerance += limits.bleed_tolerance * contrast + limits.clipping_tolerance * clipping
    return abs(cast) < _MAX_CAST and _is_satisfied(abs(residual - brightness * cast) < tolerance)


def _classify_monochrome(
    luma: Plane, chroma: Plane, deviations: Plane, backdrop: NDArray[np.bool_]
) -> str | None:
    """Return `GRAY`, `SEPIA` or None for one image. Every argument has one value per cell."""
    if _is_satisfied(abs(chroma) < _MAX_GRAY_CHROMA):
        return GRAY
    if not _SEPIA_HUES[0] < np.angle(chroma.mean()) < _SEPIA_HUES[1]:
        return None
    # A brown object on an untinted backdrop is not sepia.
    if backdrop.any() and abs(chroma[backdrop].mean()) < _MAX_GRAY_CHROMA:
        return None
    powers = np.vander(luma / 255, 5)
    tolerance = _CHROMA_NOISE + _EDGE_TOLERANCE * deviations
    tint = powers @ np.linalg.lstsq(powers / tolerance[:, None], chroma / tolerance)[0]
    is_tinted = _is_satisfied(abs(chroma - tint) < tolerance + abs(tint) / 4)
    return SEPIA if is_tinted and _is_satisfied(abs(tint) < _MAX_SEPIA_CHROMA) else None


def _is_grayscale_of(gray: Plane, colored: Plane, deviations: Plane) -> bool:
    """Return True if a common formula converts the YCbCr cells `colored` (3, n) to `gray` (n,)."""
    rgb = (_YCC_TO_RGB @ (colored - [[0], [128], [128]])).clip(0, 255)
    formulas = colored[0], _REC_709 @ rgb, rgb.mean(axis=0), (_REC_709 @ rgb**2.2) ** (1 / 2.2)
    tolerance = (_LUMA_NOISE + _EDGE_TOLERANCE * deviations) / 2
    return any(_is_satisfied(abs(gray - levels) < tolerance) for levels in formulas)
