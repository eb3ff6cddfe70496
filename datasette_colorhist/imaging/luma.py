"""Luma and chroma planes, in the YCbCr color space of JPEG."""

import io

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ..errors import ColorhistError
from .pixels import MAX_SIDE, Pixels


def compute_luma(pixels: Pixels) -> NDArray[np.uint8]:
    """Return the luma of `pixels` composited on white, resized to a long side of `MAX_SIDE`."""
    luma = Image.fromarray(pixels.rgb).convert("L")
    if pixels.alpha is not None:
        white = Image.new("L", luma.size, 255)
        luma = Image.composite(luma, white, Image.fromarray(pixels.alpha))
    return np.asarray(_resize_image(luma, MAX_SIDE))


def resize_luma(luma: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Resize `luma`, of shape (height, width), to a long side of `MAX_SIDE` pixels."""
    return np.asarray(_resize_image(Image.fromarray(luma), MAX_SIDE))


def read_planes(thumbnail: bytes, max_side: int) -> NDArray[np.uint8]:
    """Decode the JPEG `thumbnail` to Y, Cb and Cr planes of shape (3, height, width).

    A thumbnail whose long side exceeds `max_side` pixels is reduced to it.
    """
    try:
        with Image.open(io.BytesIO(thumbnail), formats=["JPEG"]) as image:
            image.draft("YCbCr", (max_side, max_side))
            reduced = _resize_image(image, min(max_side, max(image.size))).convert("YCbCr")
    except (OSError, Image.DecompressionBombError) as error:
        raise ColorhistError("this thumbnail is damaged: ingest its image again") from error
    return np.array([np.asarray(band) for band in reduced.split()])


def convert_to_pixels(planes: NDArray[np.uint8]) -> Pixels:
    """Convert YCbCr `planes` of shape (3, height, width) to RGB of at most `MAX_SIDE` a side."""
    image = Image.merge("YCbCr", [Image.fromarray(plane) for plane in planes])
    return Pixels(np.asarray(_resize_image(image, min(MAX_SIDE, max(image.size))).convert("RGB")))


def _resize_image(image: Image.Image, long_side: int) -> Image.Image:
    width, height = (max(round(length * long_side / max(image.size)), 1) for length in image.size)
    return image.resize((width, height), Image.Resampling.BILINEAR, reducing_gap=1)
