"""Reference colour conversions from ColorAide, for arrays whose last axis is the channel."""

import numpy as np
from coloraide import Color


def convert_rgb(rgb, space):
    """Convert 8-bit sRGB values of shape (..., 3) to the ColorAide colour space `space`."""
    rgb = np.asarray(rgb)
    unique, inverse = np.unique(rgb.reshape(-1, 3), axis=0, return_inverse=True)
    converted = [Color("srgb", row).convert(space).coords(nans=False) for row in unique / 255]
    return np.array(converted)[inverse].reshape(rgb.shape)


def rgb_to_xyz(rgb):
    return convert_rgb(rgb, "xyz-d65")


def rgb_to_lab(rgb):
    return convert_rgb(rgb, "lab-d65")


def rgb_to_lch(rgb):
    """Return L*, C* and the hue in degrees."""
    return convert_rgb(rgb, "lch-d65")


def rgb_to_hsv(rgb):
    """Return hue, saturation and value, each in 0..1."""
    return convert_rgb(rgb, "hsv") / (360, 1, 1)


def compute_ciede2000(left_lab, right_lab):
    """Return the CIEDE2000 difference of each row of two Lab arrays that broadcast to (n, 3)."""
    pairs = zip(*np.broadcast_arrays(left_lab, right_lab), strict=True)
    return np.array(
        [
            Color("lab-d65", left).delta_e(Color("lab-d65", right), method="2000")
            for left, right in pairs
        ]
    )
