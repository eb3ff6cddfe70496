"""Generation of ICC profiles for colour spaces that a file names but does not embed."""

import struct
from functools import lru_cache

import numpy as np

from ..color.spaces import Floats, srgb_to_linear

# The x and y of white, red, green and blue, in the order of PNG's cHRM chunk.
Chromaticities = tuple[float, ...]

_D65 = (0.3127, 0.3290)
_SRGB = (*_D65, 0.64, 0.33, 0.30, 0.60, 0.15, 0.06)
_ADOBE_RGB = (*_D65, 0.64, 0.33, 0.21, 0.71, 0.15, 0.06)
_PROPHOTO_RGB = (0.3457, 0.3585, 0.7347, 0.2653, 0.1596, 0.8404, 0.0366, 0.0001)
# By their numbers in ITU-T H.273.
_PRIMARIES = {
    9: (*_D65, 0.708, 0.292, 0.170, 0.797, 0.131, 0.046),
    11: (0.314, 0.351, 0.680, 0.320, 0.265, 0.690, 0.150, 0.060),
    12: (*_D65, 0.680, 0.320, 0.265, 0.690, 0.150, 0.060),
}
_D50_XYZ = np.array([0.9642, 1.0, 0.8249])
_BRADFORD = np.array(
    [[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]]
)
_LINEAR_TRANSFER = 8
_SIGNAL = np.linspace(0, 1, 1021)


def _get_chromaticities(primaries: int) -> Chromaticities:
    return _PRIMARIES.get(primaries, _SRGB)


@lru_cache(maxsize=16)
def build_nclx_profile(primaries: int, transfer: int) -> bytes:
    """Build a profile from ITU-T H.273 codes. Video curves are treated as sRGB's, as on screen."""
    curve = _SIGNAL if transfer == _LINEAR_TRANSFER else srgb_to_linear(_SIGNAL)
    return _build_matrix_profile(_get_chromaticities(primaries), curve)


def compute_matrix_to_srgb(primaries: int) -> Floats:
    """Return the (3, 3) matrix from linear RGB with the H.273 `primaries` to linear sRGB."""
    matrix: Floats = np.linalg.inv(_compute_colorants(_SRGB)) @ _compute_colorants(
        _get_chromaticities(primaries)
    )
    return matrix


@lru_cache(maxsize=16)
def build_png_profile(chromaticities: Chromaticities, gamma: float) -> bytes:
    """Build a profile from PNG's cHRM and gAMA chunks. A `gamma` of 1/2.2 means sRGB's curve."""
    if abs(gamma - 1 / 2.2) < 0.01:
        return _build_matrix_profile(chromaticities, srgb_to_linear(_SIGNAL))
    return _build_gamma_profile(chromaticities, gamma)


def _build_gamma_profile(chromaticities: Chromaticities, gamma: float) -> bytes:
    """Build a profile for `signal = light ** gamma`."""
    return _build_matrix_profile(chromaticities, _SIGNAL ** (1 / gamma))


@lru_cache(maxsize=1)
def build_adobe_rgb_profile() -> bytes:
    return _build_gamma_profile(_ADOBE_RGB, 256 / 563)


@lru_cache(maxsize=1)
def build_prophoto_rgb_profile() -> bytes:
    return _build_gamma_profile(_PROPHOTO_RGB, 1 / 1.8)


def _build_matrix_profile(chromaticities: Chromaticities, curve: Floats) -> bytes:
    """Build a version 2 display profile with three colorants and one tone `curve`."""
    red, green, blue = _compute_colorants(chromaticities).T
    table = np.rint(curve.clip(0, 1) * 65535).astype(">u2")
    tone = struct.pack(">4s4xI", b"curv", len(table)) + table.tobytes()
    points = {b"wtpt": _D50_XYZ, b"rXYZ": red, b"gXYZ": green, b"bXYZ": blue}
    tags = {name: b"XYZ \0\0\0\0" + _to_fixed_point(xyz) for name, xyz in points.items()}
    tags |= dict.fromkeys([b"rTRC", b"gTRC", b"bTRC"], tone)
    start = 128 + 4 + 12 * len(tags)
    directory, body = struct.pack(">I", len(tags)), b""
    for name, content in tags.items():
        directory += struct.pack(">4sII", name, start + len(body), len(content))
        body += content + bytes(-len(content) % 4)
    header = struct.pack(
        ">I4xI12s12x4s28x12s48x",
        *(start + len(body), 0x02100000, b"mntrRGB XYZ ", b"acsp", _to_fixed_point(_D50_XYZ)),
    )
    return header + directory + body


def _compute_colorants(chromaticities: Chromaticities) -> Floats:
    """Return the matrix from linear RGB to XYZ, adapted to D50 by the Bradford transform."""
    x, y = np.reshape(chromaticities, (4, 2)).T
    points = np.stack([x, y, 1 - x - y])
    white, primaries = points[:, 0] / chromaticities[1], points[:, 1:]
    to_xyz = primaries * np.linalg.solve(primaries, white)
    gains = (_BRADFORD @ _D50_XYZ) / (_BRADFORD @ white)
    return np.linalg.solve(_BRADFORD, gains[:, None] * _BRADFORD @ to_xyz).astype(np.float64)


def _to_fixed_point(values: Floats) -> bytes:
    return np.rint(values * 65536).astype(">i4").tobytes()
