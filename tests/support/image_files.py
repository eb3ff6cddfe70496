"""Files of each format, some of them built byte by byte."""

import io
import struct
import zlib

import numpy as np
import pillow_heif
import tifffile
from PIL import Image

from datasette_colorhist.imaging.decode import decode

from .images import DEMO_IMAGES

PHOTO = DEMO_IMAGES / "coffee.jpg"


def load_photo(width=96, height=64):
    with Image.open(PHOTO) as image:
        return np.asarray(image.resize((width, height)))


def encode_image(image_data, format="PNG", **options):
    image = image_data if isinstance(image_data, Image.Image) else Image.fromarray(image_data)
    output = io.BytesIO()
    image.save(output, format, **options)
    return output.getvalue()


def encode_heic(image_data, **options):
    output = io.BytesIO()
    pillow_heif.from_pillow(Image.fromarray(image_data)).save(output, **options)
    return output.getvalue()


def build_exif(tags):
    exif = Image.Exif()
    exif.update(tags)
    return exif


def build_png_chunk(name, body):
    return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))


def build_png(size, depth, kind, rows, extra=b""):
    header = build_png_chunk(b"IHDR", struct.pack(">IIBBBBB", *size, depth, kind, 0, 0, 0))
    data = build_png_chunk(b"IDAT", zlib.compress(b"".join(b"\0" + row for row in rows)))
    return b"\x89PNG\r\n\x1a\n" + header + extra + data + build_png_chunk(b"IEND", b"")


def measure_error(content, expected, **options):
    return np.abs(decode(content, **options).pixels.rgb.astype(int) - expected).mean()


def to_linear(rgb):
    level = rgb / 255
    return np.where(level <= 0.04045, level / 12.92, ((level + 0.055) / 1.055) ** 2.4)


def encode_tiff(samples, **options):
    output = io.BytesIO()
    tifffile.imwrite(output, samples, **options)
    return output.getvalue()


def build_blank_webp(width, height):
    """A solid colour takes no bits per pixel, so only the size in the header has to change."""
    content = encode_image(Image.new("RGB", (1, 1), "red"), "WEBP", lossless=True)
    return content[:21] + struct.pack("<I", width - 1 | height - 1 << 14) + content[25:]
