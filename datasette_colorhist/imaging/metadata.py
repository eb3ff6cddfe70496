"""Parsing of an image's size, orientation, colour space and capture time."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from PIL import ExifTags, Image
from PIL.Image import Transpose

from . import icc
from .layers import Size
from .profiles import ColorSpace, get_cicp_color_space

# The transposition for each EXIF orientation.
TRANSPOSITIONS: dict[object, Transpose] = {
    2: Transpose.FLIP_LEFT_RIGHT,
    3: Transpose.ROTATE_180,
    4: Transpose.FLIP_TOP_BOTTOM,
    5: Transpose.TRANSPOSE,
    6: Transpose.ROTATE_270,
    7: Transpose.TRANSVERSE,
    8: Transpose.ROTATE_90,
}
_SIDEWAYS = [TRANSPOSITIONS[orientation] for orientation in (5, 6, 7, 8)]
# The transpositions that put the stored image's last column, or its last row, first.
_LAST_COLUMN_FIRST = [TRANSPOSITIONS[orientation] for orientation in (2, 3, 7, 8)]
_LAST_ROW_FIRST = [TRANSPOSITIONS[orientation] for orientation in (3, 4, 6, 7)]
_UNCALIBRATED = 0xFFFF
# The further images of a JPEG or a HEIC are previews and depth maps of the first.
_SEQUENCE_FORMATS = ("AVIF", "GIF", "PNG", "TIFF", "WEBP")


@dataclass
class Metadata:
    # Before any reduction or transposition.
    stored_size: Size
    # The transposition that makes the decoded pixels upright.
    transposition: Transpose | None = None
    # ISO 8601, by the camera's clock.
    taken: str | None = None
    # None if the file declares none.
    color_space: ColorSpace | None = None
    # Set if the file's signature does not determine it.
    format: str | None = None
    # Whether it has more pages or frames than the one that is read.
    is_sequence: bool = False

    @property
    def full_size(self) -> Size:
        return self.transpose_size(self.stored_size)

    def transpose_size(self, size: Size) -> Size:
        return (size[1], size[0]) if self.transposition in _SIDEWAYS else size

    def to_stored_box(
        self, box: tuple[int, int, int, int], size: Size
    ) -> tuple[int, int, int, int]:
        """Map `box` from the upright image to the stored pixels, whose size is `size`."""
        (left, top), (right, bottom) = self.transpose_size(box[:2]), self.transpose_size(box[2:])
        if self.transposition in _LAST_COLUMN_FIRST:
            left, right = size[0] - right, size[0] - left
        if self.transposition in _LAST_ROW_FIRST:
            top, bottom = size[1] - bottom, size[1] - top
        return left, top, right, bottom


def read_pillow_metadata(image: Image.Image) -> Metadata:
    metadata = read_metadata(image.size, image.getexif, image.info)
    if image.format == "TIFF":  # Pillow has already transposed it.
        metadata.transposition = None
    if image.format in _SEQUENCE_FORMATS:
        with suppress(Exception):  # A corrupt later frame must not fail the first.
            metadata.is_sequence = getattr(image, "is_animated", False)
    return metadata


def read_metadata(
    size: Size, read_exif: Callable[[], Image.Exif], info: Mapping[Any, Any]
) -> Metadata:
    """Return the metadata that is readable. Corrupt EXIF is common, and is ignored.

    `info` has the keys that Pillow gives it, and `cicp` for the colour codes of ITU-T H.273.
    """
    metadata, is_adobe_rgb = Metadata(size), False
    with suppress(Exception):
        exif = read_exif()
        metadata.transposition = TRANSPOSITIONS.get(exif.get(ExifTags.Base.Orientation))
        camera = exif.get_ifd(ExifTags.IFD.Exif)
        metadata.taken = parse_exif_time(camera.get(ExifTags.Base.DateTimeOriginal))
        # Cameras set to Adobe RGB say so here, and embed no profile.
        if camera.get(ExifTags.Base.ColorSpace) == _UNCALIBRATED:
            interop_index = exif.get_ifd(ExifTags.IFD.Interop).get(ExifTags.Interop.InteropIndex)
            is_adobe_rgb = interop_index == "R03"
    metadata.color_space = _find_color_space(info, is_adobe_rgb)
    return metadata


def parse_exif(content: bytes | None) -> Image.Exif:
    exif = Image.Exif()
    exif.load(content or b"")
    return exif


def _find_color_space(info: Mapping[Any, Any], is_adobe_rgb: bool) -> ColorSpace | None:
    if "cicp" in info:
        return get_cicp_color_space(*info["cicp"])
    if isinstance(embedded := info.get("icc_profile"), bytes) and embedded:
        return embedded
    if "srgb" in info:
        return b""
    if is_adobe_rgb:
        return icc.build_adobe_rgb_profile()
    if nclx := info.get("nclx_profile"):
        return get_cicp_color_space(nclx["color_primaries"], nclx["transfer_characteristics"])
    # A gamma without primaries is no colour space, and programs have often written it wrongly.
    if info.get("gamma") and "chromaticity" in info:
        with suppress(ValueError, ZeroDivisionError):
            return icc.build_png_profile(info["chromaticity"], info["gamma"])
    return None


def parse_exif_time(text: object) -> str | None:
    try:
        return datetime.fromisoformat(str(text)[:19].replace(":", "-", 2)).isoformat()
    except ValueError:
        return None
