"""The descriptors of the images under evaluation: as stored, or computed for the sweep."""

from collections.abc import Iterator
from dataclasses import replace

from ..descriptors.histogram.counts import Histogram
from ..descriptors.registry import STANDARD_SPECS
from ..errors import ColorhistError
from ..imaging.decode import decode
from ..imaging.pixels import Pixels
from ..ingest.originals import map_originals
from ..store.keys import key_to_json
from ..store.record import Key
from ..store.scope import Scope
from ..store.store import Store
from ..store.writing import Failed
from .models import Model
from .sweep import ScaledModel, compute_scaled_histograms, track_progress

# An original is still the image that was indexed if it gives this stored histogram again.
_CHECK_COLUMN = "rgb"


class Images:
    """Some indexed rows, by serial. Nothing is written to the database."""

    def __init__(self, store: Store, serials: list[int], *, sweep: bool) -> None:
        self.store = store
        self.serials = serials
        self.notes: list[str] = []
        self._scaled = compute_scaled_histograms(self._iter_pixels()) if sweep else {}

    def read_blobs(self, model: Model) -> list[bytes]:
        if isinstance(model, ScaledModel):
            return [self._scaled[serial][model] for serial in self.serials]
        return [self._read_descriptor(serial, model.column) for serial in self.serials]

    def _read_descriptor(self, serial: int, column: str) -> bytes:
        blob = self.store.read_descriptor(serial, column)
        if blob is None:
            raise ColorhistError(f"some rows have no {column} yet: run ingest again")
        return bytes(blob)

    def _iter_pixels(self) -> Iterator[tuple[int, Pixels]]:
        """Yield each serial with the pixels of its original, or else of its thumbnail."""
        members = Scope(self.store).find_members(self.serials, verify_digest=False)
        unread = {member.key: serial for serial, member in members.items()}
        originals = map_originals(self.store, _attach_histogram, keys=set(unread))
        for key, result in track_progress(originals, "Reading images", len(unread)):
            if not isinstance(result, Failed):
                pixels, histogram = result
                if histogram == self._read_descriptor(unread[key], _CHECK_COLUMN):
                    yield unread.pop(key), pixels
        if unread:
            self.notes.append(
                f"{len(unread):,} of {len(members):,} originals are unreadable or have changed, "
                "so the sweep's histograms of them come from their JPEG thumbnails."
            )
        for key, serial in track_progress(unread.items(), "Reading thumbnails"):
            yield serial, self._decode_thumbnail(key, serial)

    def _decode_thumbnail(self, key: Key, serial: int) -> Pixels:
        thumbnail = self.store.read_thumbnail(serial)
        if thumbnail is None:
            raise ColorhistError(
                f"--sweep needs the images, but that of row {key_to_json(key)!r:.200} is "
                "unreadable or has changed, and has no thumbnail: run ingest again"
            )
        return decode(thumbnail).pixels


def _attach_histogram(pixels: Pixels) -> tuple[Pixels, bytes]:
    # A fresh object leaves its cached conversions behind in the worker.
    return replace(pixels), Histogram.from_pixels(pixels, STANDARD_SPECS[_CHECK_COLUMN]).pack()
