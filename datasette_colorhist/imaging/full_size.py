"""An image at its full size, and the operations by which a reduced copy of it is simulated."""

import io
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from PIL.Image import Resampling, Transpose
from PIL.JpegImagePlugin import JpegImageFile

from .layers import Size
from .provenance import JpegEncoding

# The resampling filters of common programs. None is bilinear interpolation without antialiasing,
# the default of OpenCV and of browsers' canvases.
type Filter = Resampling | None
FILTERS: tuple[Filter, ...] = (
    Resampling.LANCZOS,
    Resampling.BICUBIC,
    Resampling.BILINEAR,
    Resampling.HAMMING,
    Resampling.BOX,
    Resampling.NEAREST,
    None,
)
ORIENTATIONS: tuple[Transpose | None, ...] = (None, *Transpose)
# Left, top, right and bottom, in pixels.
type Region = tuple[int, int, int, int]

_INVERSES: dict[Transpose | None, Transpose] = {
    Transpose.ROTATE_90: Transpose.ROTATE_270,
    Transpose.ROTATE_270: Transpose.ROTATE_90,
}


@dataclass(frozen=True)
class FullSizeImage:
    # In sRGB, with the mode RGB or RGBA.
    image: Image.Image

    @property
    def size(self) -> Size:
        return self.image.size

    @property
    def has_alpha(self) -> bool:
        return self.image.mode == "RGBA"

    def crop(self, region: Region) -> Self:
        return type(self)(self.image.crop(region))

    def transpose(self, orientation: Transpose | None) -> Self:
        return self if orientation is None else type(self)(self.image.transpose(orientation))

    def to_stored_orientation(self, encoding: JpegEncoding | None) -> Self:
        """Undo the EXIF orientation of `encoding`, so that its blocks start at the top left."""
        orientation = encoding.orientation if encoding else None
        return self.transpose(_INVERSES.get(orientation, orientation))

    def resize(
        self, size: Size, filter: Filter = Resampling.BICUBIC, region: Region | None = None
    ) -> Self:
        """Resample to `size`, and return only `region` of the result if it is given."""
        left, top, right, bottom = region = region or (0, 0, *size)
        if size == self.size:
            return self if region == (0, 0, *size) else self.crop(region)
        width, height = self.size
        box = (
            left * width / size[0],
            top * height / size[1],
            right * width / size[0],
            bottom * height / size[1],
        )
        output_size = right - left, bottom - top
        if filter is None:
            extent = Image.Transform.EXTENT
            return type(self)(self.image.transform(output_size, extent, box, Resampling.BILINEAR))
        return type(self)(self.image.resize(output_size, filter, box))

    def reduce(self, factor: int) -> Self:
        """Average squares of `factor` pixels. Partial squares at the edges count as whole ones."""
        return type(self)(self.image.reduce(factor))

    def shrink(self, size: Size) -> Self:
        """Resample to `size` quickly, without matching any program's filter."""
        return type(self)(self.image.resize(size, Resampling.BILINEAR, reducing_gap=3))

    def recompress(self, encoding: JpegEncoding) -> Self:
        """Return the pixels that saving as a JPEG with `encoding` would give."""
        file, tables = io.BytesIO(), encoding.tables.astype(int).reshape(2, -1).tolist()
        self.image.save(file, "JPEG", qtables=tables, subsampling=encoding.subsampling)
        file.seek(0)
        decoded = JpegImageFile(file)
        decoded.load()
        return type(self)(decoded)

    def to_planes(self) -> NDArray[np.uint8]:
        """Return Y, Cb and Cr on a grey backing, then any alpha, as (channels, height, width)."""
        image, alpha = self.image, []
        if self.has_alpha:
            alpha = [self.image.getchannel("A")]
            image = Image.new("RGB", self.size, "gray")
            image.paste(self.image, mask=alpha[0])
        # Pillow rounds luma in the mode L, but truncates it in YCbCr.
        bands = image.convert("L"), *image.convert("YCbCr").split()[1:], *alpha
        return np.array([np.asarray(band) for band in bands])

    def find_clipped(self) -> NDArray[np.bool_]:
        """Return whether each pixel has a colour channel at either end of its range."""
        bands = np.array([np.asarray(band) for band in self.image.split()[:3]])
        is_clipped: NDArray[np.bool_] = (bands.min(axis=0) == 0) | (bands.max(axis=0) == 255)
        return is_clipped
