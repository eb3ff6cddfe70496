"""Rotate a thumbnail."""

import io

from PIL import Image


def rotate_jpeg(jpeg: bytes, degrees: float) -> bytes:
    """Return `jpeg` rotated anticlockwise about its centre, at the same size."""
    file = io.BytesIO()
    Image.open(io.BytesIO(jpeg)).rotate(degrees, Image.Resampling.BILINEAR).save(file, "JPEG")
    return file.getvalue()
