"""The IIIF URLs that may return a small image, and which forms of them a host accepts.

The Image API guarantees the size `!w,h` only at compliance level 2, `w,` from level 1, and at level
0 only the full image: `max`, or `full` before version 3. A server may also reject a size that is
larger than the image.
"""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import takewhile
from typing import NamedTuple

SMALL_SIZES = ("!400,400", "400,")
FULL_SIZES = ("max", "full")
UNCHANGED = "as given"

# The IIIF path is the URL's own, or on an IIPImage server the value of a parameter.
_IIPIMAGE = re.compile(r"([^#]*?[?&]IIIF=)([^&#]*)(.*)", re.IGNORECASE | re.DOTALL)
_PATH = re.compile(r"([^/]*//[^/?#]*)([^?#]*)(.*)", re.DOTALL)
_IMAGE_REQUEST = re.compile(
    r"""(?P<base>.+)
    /(?P<region>full|square|(pct(:|%3A))?[\d.]+((,|%2C)[\d.]+){3})
    /[^/]+
    /(?P<rotation>(!|%21)?[\d.]+)
    /(?P<quality>\w+)(?P<format>\.\w+)""",
    re.IGNORECASE | re.VERBOSE,
)
_FILE_NAME = re.compile(r"\.(jpe?g|png|gif|webp|avif)$", re.IGNORECASE)
# A search by colour needs the colours, whatever the column's URL asks for.
_COLORLESS = frozenset({"gray", "grey", "bitonal"})


class Form(NamedTuple):
    """A form of request: the kind of the column's URL, and the size that is inserted."""

    shape: str
    size: str


def list_renditions(address: str) -> dict[Form, str]:
    """Return the URLs to try for `address`, in order of preference."""
    parts = _IIPIMAGE.fullmatch(address) or _PATH.fullmatch(address)
    assert parts is not None
    start, path, end = parts.groups()
    base, region = path.removesuffix("/info.json").rstrip("/"), "full"
    last_parts = "0/default.jpg"
    if request := _IMAGE_REQUEST.fullmatch(path):
        base, region = request["base"], request["region"]
        quality = "default" if request["quality"] in _COLORLESS else request["quality"]
        last_parts = f"{request['rotation']}/{quality}{request['format']}"
        shape, sizes = "request", [*SMALL_SIZES, UNCHANGED]
    elif path.endswith("/info.json"):
        shape, sizes = "info", [*SMALL_SIZES, *FULL_SIZES]
    elif parts.re is _PATH and _FILE_NAME.search(path):
        # Most likely a plain file, though some servers use a file's name as its identifier.
        shape, sizes = "file", [UNCHANGED, *SMALL_SIZES]
    else:
        shape, sizes = "base", [*SMALL_SIZES, UNCHANGED, *FULL_SIZES]
    forms: dict[str, Form] = {}
    for size in sizes:
        sized = f"{start}{base}/{region}/{size}/{last_parts}{end}"
        forms.setdefault(address if size == UNCHANGED else sized, Form(shape, size))
    return {form: url for url, form in forms.items()}


class KnownForms:
    """The forms that one host has accepted and rejected."""

    def __init__(self) -> None:
        self._accepted: set[Form] = set()
        self._rejected: set[Form] = set()
        self._misses: Counter[Form] = Counter()

    def sort_forms(self, forms: Iterable[Form]) -> list[Form]:
        """Return `forms` with those that the host probably rejects last."""
        return sorted(forms, key=self._is_unlikely)

    def record_success(self, forms: Iterable[Form], accepted: Form) -> None:
        """Record that `accepted` returned the image, and the `forms` before it did not."""
        self._accepted.add(accepted)
        preferred = takewhile(accepted.__ne__, forms)
        (self._rejected if accepted.size in SMALL_SIZES else self._misses).update(preferred)

    def _is_unlikely(self, form: Form) -> bool:
        # An image that was returned at full size may have been too small for a size that the host
        # accepts. So that size is retried after 1, 2, 4, 8… such images.
        should_retry = self._misses[form].bit_count() <= 1
        return form not in self._accepted and (form in self._rejected or not should_retry)
