"""A neural model's embedding of an image: a unit vector, stored in half precision."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NoReturn

import numpy as np
from numpy.typing import NDArray

from .blob import Header, Kind, make_corrupt_error, parse_blob, parse_payloads, serialize_blob
from .preview import Preview

_STORED_TYPE = np.dtype("<f2")
_PREVIEW_WIDTH = 120


@dataclass(frozen=True, eq=False)
class Embedding:
    # Shape (dimensions,).
    values: NDArray[np.float32]

    @classmethod
    def unpack(cls, blob: object) -> Embedding:
        return cls(unpack_embeddings([blob])[0])

    @classmethod
    def from_pixels(cls, pixels: object) -> NoReturn:
        raise NotImplementedError("an embedding needs the table's model")

    def pack(self) -> bytes:
        header = Header(Kind.EMBEDDING, 0, (len(self.values), 0, 0))
        return serialize_blob(header, self.values.astype(_STORED_TYPE).tobytes())

    def draw_preview(self) -> Preview:
        """Draw the signs of the first values as a bar code."""
        levels = np.where(self.values[:_PREVIEW_WIDTH] > 0, 90, 220).astype(np.uint8)
        return Preview(levels[None, :, None].repeat(3, axis=2), "Embedding", _PREVIEW_WIDTH, 32)


def unpack_embeddings(blobs: Sequence[object]) -> NDArray[np.float32]:
    """Return shape (blobs, dimensions). All must have the dimensions of the first."""
    header, _ = parse_blob(blobs[0], Kind.EMBEDDING)
    payloads = parse_payloads(blobs, header, header.shape[0] * _STORED_TYPE.itemsize)  # type: ignore[arg-type]
    values = np.ascontiguousarray(payloads).view(_STORED_TYPE).astype(np.float32)
    if not (values.size and np.isfinite(values).all()):
        raise make_corrupt_error()
    return values
