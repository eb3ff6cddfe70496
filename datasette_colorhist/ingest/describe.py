"""Decode and describe original images, in a worker."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from ..descriptors.registry import ORIGINAL_COLUMNS, ColumnValues, DescriptorConfig
from ..errors import ColorhistError, UnreachableError
from ..imaging.decode import COMMAND_MAX_MEGAPIXELS, Decoded, decode
from ..store.listing import FileMetadata
from ..store.record import compute_digest
from ..store.side_rows import parse_stamp_digest
from ..store.worklist import PendingRow
from ..store.writing import Failed, Indexed, Outcome, Unchanged
from .files import (
    File,
    build_file_metadata,
    build_stat_stamp,
    compute_file_digest,
)
from .workers import Job, to_failure

_NO_METADATA = dict.fromkeys(["format", "width", "height", "taken"])


@dataclass(frozen=True)
class _DecodedJob:
    image: Decoded
    original_values: ColumnValues
    metadata: FileMetadata
    stamp: str = ""


@dataclass(frozen=True)
class Describer:
    """Computes each image's descriptors and thumbnail, unless its content is already indexed."""

    config: DescriptorConfig
    assumed_profile: bytes | None
    thumbnail_size: int

    def __call__(self, jobs: Iterable[Job[PendingRow]]) -> list[Outcome]:
        results = [self._decode_job(row, original) for row, original in jobs]
        decoded = [job for job in results if isinstance(job, _DecodedJob)]
        described = iter(self._describe_or_fail(decoded))
        return [next(described) if isinstance(job, _DecodedJob) else job for job in results]

    def _decode_job(
        self, row: PendingRow, original: File | bytes
    ) -> _DecodedJob | Unchanged | Failed:
        def build_job(image: Decoded) -> _DecodedJob:
            metadata = {name: getattr(image, name) for name in _NO_METADATA}
            return _DecodedJob(image, build_original_values(original, image), metadata)

        if isinstance(original, bytes):
            outcome = decode_or_fail(original, self.assumed_profile, build_job)
            return replace(outcome, stamp=compute_digest(original) or "")
        try:
            status = original.stat_checked()
            digest = compute_file_digest(original.path)
        except UnreachableError as error:
            return to_failure(error)
        except OSError as error:
            return Failed(f"the file cannot be read: {error.strerror}", retry=True)
        stamp, metadata = build_stat_stamp(status) + digest, build_file_metadata(status)
        if row.old_stamp and parse_stamp_digest(row.old_stamp) == digest:
            return Unchanged(stamp, metadata)
        outcome = decode_or_fail(original, self.assumed_profile, build_job)
        return replace(
            outcome, stamp=stamp, metadata={**_NO_METADATA, **outcome.metadata, **metadata}
        )

    def _describe_or_fail(self, jobs: list[_DecodedJob]) -> list[Outcome]:
        """If the batch fails, retry each image alone, so that only the faulty one fails."""
        outcomes = _call_or_fail(partial(self._describe_jobs, jobs))
        if not isinstance(outcomes, Failed):
            return outcomes
        if len(jobs) == 1:
            return [replace(outcomes, stamp=jobs[0].stamp, metadata=jobs[0].metadata)]
        return [self._describe_or_fail([job])[0] for job in jobs]

    def _describe_jobs(self, jobs: list[_DecodedJob]) -> list[Outcome]:
        size = self.thumbnail_size
        thumbnails = [job.image.encode_thumbnail(size) if size else None for job in jobs]
        descriptors = self.config.describe_many([job.image.pixels for job in jobs])
        return [
            Indexed(job.stamp, values | job.original_values, thumbnail, job.metadata)
            for job, values, thumbnail in zip(jobs, descriptors, thumbnails, strict=True)
        ]


def build_original_values(original: File | bytes, image: Decoded) -> ColumnValues:
    length = len(original) if isinstance(original, bytes) else original.stat_checked().st_size
    values = image.width, image.height, length, int(image.is_sequence)
    return dict(zip(ORIGINAL_COLUMNS, values, strict=True))


def decode_or_fail[Result](
    original: File | bytes, profile: bytes | None, use: Callable[[Decoded], Result]
) -> Result | Failed:
    def decode_and_use() -> Result:
        if isinstance(original, File):
            original.stat_checked()
        source = Path(original.path) if isinstance(original, File) else original
        return use(decode(source, max_megapixels=COMMAND_MAX_MEGAPIXELS, assume_profile=profile))

    return _call_or_fail(decode_and_use)


def _call_or_fail[Result](work: Callable[[], Result]) -> Result | Failed:
    try:
        return work()
    except ColorhistError as error:
        return to_failure(error)
    except MemoryError:
        return Failed("not enough memory to decode the image", retry=True)
    except Exception as error:  # a bug, but one unusual image must not stop every run
        return Failed(f"a fault in colorhist: {error!r}", retry=True)
