"""Validation of the types that a caller may pass as an image."""

import io
import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, cast

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from PIL.ImageFile import ImageFile

from ..errors import ColorhistError, UnreachableError, format_value
from .formats import READABLE_FORMATS

# A path, a file's bytes, an open file, a Pillow image, or an array of grey, RGB or RGBA pixels.
type ImageSource = (
    str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes] | Image.Image | NDArray[Any]
)
type CheckedSource = Path | bytes | IO[bytes] | Image.Image

# The tolerance for floats outside 0..1: less than half an 8-bit level.
_FLOAT_TOLERANCE = 1e-3


def validate_source(source: object) -> CheckedSource:
    """Return `source` as a file to decode or a Pillow image, or raise `ColorhistError`."""
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    if isinstance(source, str | os.PathLike):
        return _resolve_file(os.fsdecode(source))
    if isinstance(source, io.IOBase) and not isinstance(source, io.TextIOBase):
        if source.closed:
            raise ColorhistError("expected an image, but got a file that is closed")
        return cast(IO[bytes], source) if source.seekable() else bytes(source.read())
    if isinstance(source, np.ndarray):
        return _require_pixels(_from_array(source))
    if isinstance(source, Image.Image):
        return _read_unloaded_file(source) or _require_pixels(source)
    raise ColorhistError(
        "expected an image as a path, bytes, a Pillow image or a NumPy array, "
        f"but got {type(source).__name__}"
    )


def _resolve_file(path_text: str) -> Path:
    path = Path(path_text)
    with suppress(RuntimeError):  # A name such as ~old.jpg has no home directory.
        path = path.expanduser()
    try:
        if stat.S_ISREG(path.stat().st_mode):
            return path
        reason = "it is a folder or a device"
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", str(error))
    if "://" in path_text:
        raise ColorhistError("expected the path of an image, but got a URL: download it first")
    # Only the name, because ingest stores its failures in a database that may be published.
    raise UnreachableError(
        f"expected the path of an image, but {format_value(path.name)} cannot be read: {reason}"
    )


def _read_unloaded_file(image: Image.Image) -> bytes | None:
    """Return the file's bytes if `image` is opened but not loaded, and so is unedited."""
    if not (isinstance(image, ImageFile) and image.tile and image.format in READABLE_FORMATS):
        return None
    if image.fp is None or image.fp.closed:
        raise ColorhistError("expected a Pillow image with pixels, but its file was closed unread")
    if image.tell():
        return None
    position = image.fp.tell()
    image.fp.seek(0)
    content = image.fp.read()
    image.fp.seek(position)
    return content


def _require_pixels(image: Image.Image) -> Image.Image:
    if 0 in image.size:
        raise ColorhistError(f"expected an image, but its size is {image.width} x {image.height}")
    return image


def _from_array(array: NDArray[Any]) -> Image.Image:
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if not array.size or not (array.ndim == 2 or array.shape[2:] in [(3,), (4,)]):
        raise ColorhistError(
            "expected an array of shape (height, width), (height, width, 3) or "
            f"(height, width, 4), but got {array.shape}"
        )
    if array.dtype.kind == "f":
        low, high = array.min(), array.max()
        if not -_FLOAT_TOLERANCE <= low <= high <= 1 + _FLOAT_TOLERANCE:
            actual = "NaN" if np.isnan(low) else f"values from {low:g} to {high:g}"
            raise ColorhistError(f"expected an array of floats from 0 to 1, but got {actual}")
        array = np.rint(array * np.float32(255)).astype(np.uint8)
    if array.dtype != np.uint8:
        raise ColorhistError(
            f"expected an array of uint8, or of floats from 0 to 1, but got {array.dtype}"
        )
    return Image.fromarray(array)
