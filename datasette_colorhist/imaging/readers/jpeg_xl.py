"""JPEG XL, through the optional imagecodecs."""

from collections.abc import Iterator
from typing import IO, Any

from imagecodecs import JPEGXL, brotli_decode, jpegxl_decode, jpegxl_info
from PIL import Image

from ..metadata import parse_exif, read_metadata
from ..profiles import HDR_CURVES, ColorSpace, get_cicp_color_space
from ..raster import Raster, ReadRequest, from_samples
from .common import get_file_size, iter_boxes

_CODESTREAM_SIGNATURE = b"\xff\x0a"
_MAX_EXIF_BYTES = 2**20
# The ITU-T H.273 code of the P3 primaries with a D65 white point.
_DISPLAY_P3 = 12


def read(file: IO[bytes], request: ReadRequest) -> Iterator[Raster]:
    request.reservation.reserve_bytes(2 * get_file_size(file))
    content = file.read()
    info = jpegxl_info(content)
    output_options: dict[str, Any] = {}
    if info["xyb"] and info["transfer"] == JPEGXL.TRANSFER_FUNCTION.LINEAR:
        # libjxl decodes a lossy image with an ICC profile to linear light by default, which
        # loses the shadows at 8 bits.
        output_options["transfer"] = JPEGXL.TRANSFER_FUNCTION.SRGB
        info = jpegxl_info(content, **output_options)

    height, width, channel_count = (*info["shape"][info["frames"] > 1 :], 1)[:3]
    # libjxl stores an animation's reference frames as floats.
    bytes_per_sample = (23 if info["animation"] else 8) + info["dtype"].itemsize
    request.reservation.reserve_pixels((width, height), channel_count * bytes_per_sample)
    samples = jpegxl_decode(content, index=0, **output_options).reshape(height, width, -1)

    extra_channels = info["extrachannels"]
    color_count = channel_count - len(extra_channels)
    if extra_channels[:1] == (JPEGXL.CHANNEL.ALPHA,):
        samples = samples[..., : color_count + 1]
    elif JPEGXL.CHANNEL.ALPHA in extra_channels:
        alpha_index = color_count + extra_channels.index(JPEGXL.CHANNEL.ALPHA)
        samples = samples[..., [*range(color_count), alpha_index]]
    else:
        samples = samples[..., :color_count]

    metadata = read_metadata((width, height), lambda: _read_exif(file), {})
    metadata.transposition = None  # the decoder has applied the orientation
    metadata.color_space = _get_color_space(info)
    max_value = 1 if samples.dtype.kind == "f" else 2 ** info["bitspersample"] - 1
    yield from_samples(samples, "L" if color_count == 1 else "RGB", metadata, request, max_value)


def _get_color_space(info: dict[str, Any]) -> ColorSpace | None:
    """Return the colour space of the decoded samples, given the result of `jpegxl_info`."""
    primaries, transfer = info["primaries"] or JPEGXL.PRIMARIES.SRGB, info["transfer"]
    if (primaries, info["whitepoint"]) == (JPEGXL.PRIMARIES.P3, JPEGXL.WHITE_POINT.D65):
        primaries = _DISPLAY_P3
    # HDR and BT.709 curves are interpreted as in HEIC and AVIF, not by libjxl's profile.
    is_rgb_video = transfer == JPEGXL.TRANSFER_FUNCTION.BT709 and info["primaries"] is not None
    if transfer in HDR_CURVES or (is_rgb_video and primaries != JPEGXL.PRIMARIES.CUSTOM):
        return get_cicp_color_space(int(primaries), int(transfer))
    profile: bytes | None = info["iccprofile"]
    return profile


def _read_exif(file: IO[bytes]) -> Image.Exif:
    """Parse the container's Exif box, which may be Brotli-compressed. imagecodecs skips it."""
    file.seek(0)
    for box_type, size in () if file.read(2) == _CODESTREAM_SIGNATURE else iter_boxes(file):
        if box_type == b"Exif":
            payload = file.read(min(size, _MAX_EXIF_BYTES))
        elif box_type == b"brob" and size > 4 and file.read(4) == b"Exif":
            compressed = file.read(min(size - 4, _MAX_EXIF_BYTES))
            payload = bytes(brotli_decode(compressed, out=_MAX_EXIF_BYTES))
        else:
            continue
        # The first four bytes are the offset of the TIFF header in the rest.
        return parse_exif(payload[4 + int.from_bytes(payload[:4]) :])
    return Image.Exif()
