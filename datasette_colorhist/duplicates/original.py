"""One image under comparison: its row's stored metadata, and its original if that can be read."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ..errors import ColorhistError
from ..imaging.decode import COMMAND_MAX_MEGAPIXELS, decode, decode_full_size
from ..imaging.full_size import FullSizeImage
from ..imaging.provenance import Provenance, read_provenance
from .records import Size, Source

# Two larger images would take over a gigabyte to compare, so they are never reductions.
MAX_COMPARED_PIXELS = 80_000_000


class Inspection(NamedTuple):
    sha256: str
    provenance: Provenance


@dataclass(frozen=True, eq=False)
class Original:
    serial: int
    size: Size
    # In nanoseconds. None for a blob or a URL.
    modified_at: int | None
    thumbnail: bytes | None
    # None if the original is missing, or is at a URL.
    source: Source | None
    assumed_profile: bytes | None = None
    # Whether the user chose it to lead its group.
    is_chosen: bool = False

    @cached_property
    def inspection(self) -> Inspection | None:
        """None if the original cannot be read."""
        if not (content := self.source and self.source.read_content()):
            return None
        try:
            provenance = read_provenance(content) or _decode_provenance(content)
        except ColorhistError:
            return None
        return Inspection(hashlib.sha256(content).hexdigest(), provenance)

    @property
    def provenance(self) -> Provenance:
        return self.inspection.provenance if self.inspection else Provenance("")

    def decode_pixels(self) -> FullSizeImage | None:
        """Return None for camera RAW, whose preview is no evidence of what the sensor recorded."""
        if self.provenance.format in ("", "RAW") or self.size.pixels > MAX_COMPARED_PIXELS:
            return None
        try:
            content = self.source and self.source.read_content()
            return decode_full_size(content, self.assumed_profile) if content else None
        except ColorhistError, MemoryError:
            return None


def _decode_provenance(content: bytes) -> Provenance:
    image = decode(content, max_megapixels=COMMAND_MAX_MEGAPIXELS)
    return Provenance(image.format, image.taken, camera_rank=2 if image.taken else 0)
