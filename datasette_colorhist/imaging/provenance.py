"""What an image file records about its origin: camera metadata, compression and integrity."""

import hashlib
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, JpegImagePlugin
from PIL.ExifTags import IFD
from PIL.ExifTags import Base as Tag
lazy import pillow_heif

from .formats import detect_format
from .metadata import TRANSPOSITIONS, parse_exif_time, read_pillow_metadata
from .pillow_limit import remove_pixel_limit
from .profiles import get_conversion

UNEDITED_CAMERA_RANK = 3
_PILLOW_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "GIF", "BMP", "TIFF")
_EIGHT_BIT_MODES = ("1", "L", "LA", "P", "PA", "RGB", "RGBA")
# Tags that describe a file's layout or encoder, and so say nothing about its image.
_STRUCTURAL_TAGS = frozenset(
    Tag[name]
    for name in """
    NewSubfileType ImageWidth ImageLength BitsPerSample Compression PhotometricInterpretation
    FillOrder StripOffsets Orientation SamplesPerPixel RowsPerStrip StripByteCounts XResolution
    YResolution PlanarConfiguration ResolutionUnit Software DateTime Predictor ColorMap TileWidth
    TileLength TileOffsets TileByteCounts ExtraSamples SampleFormat JPEGTables YCbCrSubSampling
    YCbCrPositioning ReferenceBlackWhite InterColorProfile ExifOffset GPSInfo ExifVersion
    ComponentsConfiguration CompressedBitsPerPixel FlashPixVersion ColorSpace ExifImageWidth
    ExifImageHeight ExifInteroperabilityOffset
    """.split()  # noqa: SIM905
)
# The same for JPEG's application segments and for the chunks of PNG and WebP. EXIF and the
# colour space are compared separately.
_STRUCTURAL_SEGMENTS = (b"JFIF\0", b"Adobe\0", b"Exif\0", b"ICC_PROFILE\0")
_STRUCTURAL_CHUNKS = frozenset(
    b"IHDR|PLTE|IDAT|IEND|tRNS|cHRM|gAMA|iCCP|sBIT|sRGB|cICP|bKGD|pHYs|tIME|eXIf"
    b"|VP8 |VP8L|VP8X|ALPH|ICCP|EXIF".split(b"|")
)
_PNG_BIT_DEPTH_OFFSET = 24
# In a JPEG: a marker with a length, or the end of the image.
_JPEG_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")
_END_OF_IMAGE = 0xD9
# Under the standard Huffman table, which starts with these code lengths, no image encodes to a
# long run of zeros. Recovery tools write such runs in place of unreadable sectors.
_STANDARD_AC_TABLE = bytes([0x10, 0, 2, 1, 3, 3, 2, 4, 3, 5, 5, 4, 4, 0, 0, 1, 0x7D])
_ZEROED_SECTOR = bytes(512)

_open_image = remove_pixel_limit(Image.open)


@dataclass(frozen=True, eq=False)
class JpegEncoding:
    """How a JPEG was encoded."""

    # Quantization steps of shape (2, 8, 8): luma, then chroma.
    tables: NDArray[np.float32]
    # 0 for 4:4:4, 1 for 4:2:2 and 2 for 4:2:0.
    subsampling: int
    # The transposition that makes the stored pixels upright.
    orientation: Image.Transpose | None


@dataclass(frozen=True, eq=False)
class Provenance:
    format: str
    # ISO 8601 by the camera's clock, and the digits of its fraction of a second.
    capture_time: str | None = None
    capture_fraction: str | None = None
    # 0 without camera metadata, and 1 with it. It is 2 if the recorded size, if any, is the
    # image's, and 3 if the maker's private notes, which editors drop, are there too.
    camera_rank: int = 0
    # Digests of each piece of descriptive metadata, and of any data after the image.
    metadata: frozenset[bytes] = field(default_factory=frozenset)
    names_camera: bool = False
    # Whether 8-bit sRGB pixels and `metadata` capture all that the file holds.
    is_plain: bool = False
    is_lossy: bool = True
    is_corrupt: bool = False
    jpeg: JpegEncoding | None = None


def read_provenance(content: bytes) -> Provenance | None:
    """Parse a file's headers. Return None if its format needs a decoder, as camera RAW does."""
    file = io.BytesIO(content)
    format = detect_format(file)
    file.seek(0)
    try:
        if format == "HEIC":
            return _parse_headers(pillow_heif.HeifImageFile(file), format, content)  # type: ignore[no-untyped-call]
        if format in _PILLOW_FORMATS:
            return _parse_headers(_open_image(file, formats=[format]), format, content)
    except Exception:  # Pillow raises many types for damaged metadata.
        return None
    return None


def _parse_headers(image: Image.Image, format: str, content: bytes) -> Provenance | None:
    exif = image.getexif()
    if format == "TIFF" and (Tag.DNGVersion in exif or Tag.SubIFDs in exif):
        return None
    camera, location = exif.get_ifd(IFD.Exif), exif.get_ifd(IFD.GPSInfo)
    tags = {tag: value for tag, value in {**exif, **camera}.items() if tag not in _STRUCTURAL_TAGS}
    items = [repr(item).encode() for item in (*tags.items(), *location.items())]
    jpeg_length = _find_jpeg_end(content) if format == "JPEG" else None
    items += _list_other_metadata(image, format, content, jpeg_length)
    capture_time = parse_exif_time(camera.get(Tag.DateTimeOriginal))
    # The time of saving may be the only date that a scan has.
    if capture_time is None and Tag.DateTime in exif:
        items.append(repr(exif[Tag.DateTime]).encode())
    # Pixels are compared in sRGB, so colours outside it would go unnoticed.
    color_space = read_pillow_metadata(image).color_space
    if get_conversion(color_space, "RGB"):
        items.append(repr(color_space).encode())
    return Provenance(
        format,
        capture_time,
        str(camera.get(Tag.SubsecTimeOriginal, "")).strip("\0 ") or None,
        _rank_camera_metadata(image, tags, camera),
        frozenset(hashlib.sha256(item).digest() for item in items),
        names_camera=Tag.Make in tags or Tag.Model in tags,
        is_plain=_is_plain(image, format, content),
        is_lossy=_is_lossy(image, format, content),
        is_corrupt=format == "JPEG" and _is_corrupt_jpeg(content, jpeg_length),
        jpeg=_read_jpeg_encoding(image),
    )


def _rank_camera_metadata(image: Image.Image, tags: dict[int, Any], camera: dict[int, Any]) -> int:
    if tags.keys().isdisjoint((Tag.Make, Tag.Model, Tag.DateTimeOriginal)):
        return 0
    recorded_size = {camera.get(Tag.ExifImageWidth), camera.get(Tag.ExifImageHeight)}
    if recorded_size not in ({None}, set(image.size)):
        return 1
    return UNEDITED_CAMERA_RANK if Tag.MakerNote in tags else 2


def _list_other_metadata(
    image: Any, format: str, content: bytes, jpeg_length: int | None
) -> list[bytes]:
    """Return the metadata other than EXIF, such as XMP, comments and a motion photo's video."""
    if format == "JPEG":
        items = [data for _, data in image.applist if not data.startswith(_STRUCTURAL_SEGMENTS)]
        items.append(content[jpeg_length:].strip(b"\0\xff") if jpeg_length else b"")
    elif format in ("PNG", "WEBP"):
        items = [data for name, data in _iter_chunks(content) if name not in _STRUCTURAL_CHUNKS]
    else:
        items = [image.info.get(name) for name in ("xmp", "comment")]
    return [item for item in items if item]


def _iter_chunks(content: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield the name and data of each chunk of a PNG or WebP. The data of pixels is left empty."""
    is_png = not content.startswith(b"RIFF")
    offset = 8 if is_png else 12
    while header := content[offset : offset + 8]:
        name = header[4:] if is_png else header[:4]
        length = int.from_bytes(header[:4]) if is_png else int.from_bytes(header[4:], "little")
        offset += 8
        yield name, b"" if name in _STRUCTURAL_CHUNKS else name + content[offset : offset + length]
        offset += length + (4 if is_png else length % 2)


def _is_plain(image: Image.Image, format: str, content: bytes) -> bool:
    if format == "HEIC" or image.mode not in _EIGHT_BIT_MODES or getattr(image, "n_frames", 1) > 1:
        return False
    if format == "PNG":
        return content[_PNG_BIT_DEPTH_OFFSET] <= 8
    if format == "AVIF":
        # This flag in the codec's configuration means 10 or 12 bits.
        return not any(flags[0] & 0x40 for flags in re.findall(rb"(?s)av1C\x81.(.)", content))
    return bool(np.max(image.getexif().get(Tag.BitsPerSample, 8)) <= 8)


def _is_lossy(image: Image.Image, format: str, content: bytes) -> bool:
    if format == "WEBP":
        return b"VP8L" not in (name for name, _ in _iter_chunks(content))
    return format in ("JPEG", "AVIF", "HEIC") or image.info.get("compression") == "jpeg"


def _read_jpeg_encoding(image: Image.Image) -> JpegEncoding | None:
    if not isinstance(image, JpegImagePlugin.JpegImageFile):
        return None
    luma, *others = (image.quantization[table_index] for *_, table_index in image.layer)
    tables = np.array([luma, others[0] if others else luma], np.float32).reshape(2, 8, 8)
    subsampling = JpegImagePlugin.get_sampling(image)
    orientation = TRANSPOSITIONS.get(image.getexif().get(Tag.Orientation))
    return JpegEncoding(tables.clip(1), 2 if subsampling < 0 else subsampling, orientation)


def _find_jpeg_end(content: bytes) -> int | None:
    """Return the offset after the main image's end marker, or None if it has none."""
    offset = 0
    while marker := _JPEG_MARKER.search(content, offset):
        if marker[0][1] == _END_OF_IMAGE:
            return marker.end()
        offset = marker.end() + int.from_bytes(content[marker.end() : marker.end() + 2])
    return None


def _is_corrupt_jpeg(content: bytes, length: int | None) -> bool:
    if length is None:
        return True
    scan_offset = content.rfind(b"\xff\xda", 0, length)
    has_standard_table = content.find(_STANDARD_AC_TABLE, 0, scan_offset) >= 0
    return has_standard_table and content.find(_ZEROED_SECTOR, scan_offset, length) >= 0
