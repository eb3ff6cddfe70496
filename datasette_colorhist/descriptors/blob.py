"""The binary format of every descriptor: a header, a payload and a CRC-32 checksum."""

import struct
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

# The same checksums as zlib's, but several times faster, which matters when every row is checked.
from zlib_ng.zlib_ng import crc32

from ..errors import ColorhistError

MAGIC = b"\x89CH"
VERSION = 1

_HEADER = struct.Struct("<3sBBB3H")
HEADER_BYTES = _HEADER.size
CHECKSUM_BYTES = 4
ENVELOPE_BYTES = HEADER_BYTES + CHECKSUM_BYTES
# The CRC-32 of any bytes followed by their own CRC-32, which lets one call check a blob.
CRC_RESIDUE = 0x2144DF1C


class Kind(IntEnum):
    HISTOGRAM = 1
    BLOCKS = 2
    SIGNATURE = 3
    SWATCHES = 4
    LAYOUT = 5
    KEYPOINTS = 6
    EMBEDDING = 7


class Header(NamedTuple):
    """The descriptor's own module defines the meaning of `variant` and `shape`."""

    kind: Kind
    variant: int
    shape: tuple[int, int, int]

    def pack(self) -> bytes:
        return _HEADER.pack(MAGIC, VERSION, self.kind, self.variant, *self.shape)


_KIND_NAMES = {
    Kind.HISTOGRAM: "a histogram",
    Kind.BLOCKS: "Color-WISE blocks",
    Kind.SIGNATURE: "a signature",
    Kind.SWATCHES: "swatches",
    Kind.LAYOUT: "a layout",
    Kind.KEYPOINTS: "keypoints",
    Kind.EMBEDDING: "an embedding",
}


def serialize_blob(header: Header, payload: bytes) -> bytes:
    body = header.pack() + payload
    return body + crc32(body).to_bytes(CHECKSUM_BYTES, "little")


def parse_blob(blob: object, expected: Kind | None = None) -> tuple[Header, bytes]:
    """Validate `blob`, and its kind if `expected` is given. Return its header and payload."""
    expected_name = _KIND_NAMES[expected] if expected else "a descriptor"
    if not isinstance(blob, bytes):
        type_name = "text" if isinstance(blob, str) else "NULL" if blob is None else "a number"
        raise ColorhistError(f"expected {expected_name}, which is a blob, but got {type_name}")
    if not blob.startswith(MAGIC) or len(blob) < ENVELOPE_BYTES:
        raise ColorhistError(
            f"expected {expected_name}, but got a blob that colorhist did not write"
        )
    _, version, kind, variant, *shape = _HEADER.unpack_from(blob)
    if version > VERSION:
        raise ColorhistError(
            f"this descriptor has format version {version}, and this release reads up to "
            f"{VERSION}: upgrade datasette-colorhist"
        )
    if version < 1 or crc32(blob) != CRC_RESIDUE or kind not in _KIND_NAMES:
        raise make_corrupt_error()
    if expected and kind != expected:
        raise ColorhistError(f"expected {expected_name}, but got {_KIND_NAMES[kind]}")
    return Header(Kind(kind), variant, tuple(shape)), blob[HEADER_BYTES:-CHECKSUM_BYTES]


def make_corrupt_error() -> ColorhistError:
    return ColorhistError("this descriptor is damaged or cut short: ingest its image again")


def parse_payloads(blobs: Sequence[bytes], header: Header, size: int) -> NDArray[np.uint8]:
    """Validate that each blob has `header` and a payload of `size` bytes. Return (blobs, size)."""
    verify_checksums(blobs)
    joined = np.frombuffer(b"".join(blobs), np.uint8)
    if len(joined) != len(blobs) * (size + ENVELOPE_BYTES):
        raise make_corrupt_error()
    rows = joined.reshape(len(blobs), size + ENVELOPE_BYTES)
    if (rows[:, :HEADER_BYTES] != np.frombuffer(header.pack(), np.uint8)).any():
        raise make_corrupt_error()
    return rows[:, HEADER_BYTES:-CHECKSUM_BYTES]


def verify_checksums(blobs: Sequence[bytes]) -> None:
    if set(map(crc32, blobs)) - {CRC_RESIDUE}:
        raise make_corrupt_error()
