"""Encoding of thumbnails, on a background that contrasts with a transparent image."""

import io

import numpy as np
from PIL import Image, ImageFilter

from .layers import Layers

THUMBNAIL_QUALITY = 60
_WHITE = 255
# Both white and black are visible on this level.
_GREY = 110
# A colour within this many levels of the background, in every channel, is invisible.
_MIN_CONTRAST = 32
# The background is white unless that hides more than this fraction of the image.
_MAX_HIDDEN_FRACTION = 0.2


def encode_thumbnail(layers: Layers, quality: int = THUMBNAIL_QUALITY) -> bytes:
    """Return `layers` as a JPEG without metadata."""
    flattened = Image.new("RGB", layers.color.size, (_choose_background(layers),) * 3)
    flattened.paste(layers.color, mask=layers.alpha)
    output = io.BytesIO()
    flattened.save(output, "JPEG", quality=quality)
    return output.getvalue()


def _choose_background(layers: Layers) -> int:
    if layers.alpha is None:
        return _WHITE
    rgb, alpha = np.asarray(layers.color, np.int16), np.asarray(layers.alpha, float)
    outline = alpha - np.asarray(layers.alpha.filter(ImageFilter.MinFilter(3)))

    def measure_hidden_fraction(background: int) -> float:
        # Take the minimum, because white inside a dark outline, or a white fringe, is harmless.
        is_hidden = np.abs(rgb - background).max(axis=-1) < _MIN_CONTRAST
        return min(float(mask[is_hidden].sum() / max(mask.sum(), 1)) for mask in (alpha, outline))

    hidden_on_white = measure_hidden_fraction(_WHITE)
    return (
        _GREY
        if hidden_on_white > _MAX_HIDDEN_FRACTION
        and measure_hidden_fraction(_GREY) < hidden_on_white
        else _WHITE
    )
