"""Parsing and redaction of URLs."""

import re

lazy import httpx

from ...errors import ColorhistError

MAX_REDACTED_LENGTH = 400
# Dotted labels of up to 63 characters, or an IPv6 address, which httpx has checked.
_HOST_NAME = re.compile(rb"([\w-]{1,63}\.)*[\w-]{1,63}\.?|.*:.*")
# The second form is a password with a `/`, `?` or `#` that should have been escaped.
_LOGIN = re.compile(r"(?<=//)([^/?#]*|[^/?#:\[]*:(?!\d+[/?#])[^@]*)@")


def parse_url(text: str, base: httpx.URL | None = None) -> httpx.URL:
    """Parse `text` as an http or https URL, relative to `base` if that is given."""
    try:
        url = base.join(text) if base else httpx.URL(text)
        is_http = url.scheme in ("http", "https") and bool(url.host)
    except (httpx.InvalidURL, ValueError) as error:
        raise ColorhistError("not a valid URL") from error
    if not is_http:
        raise ColorhistError("not an http or https URL")
    if not _HOST_NAME.fullmatch(url.raw_host) or not 0 <= (url.port or 0) < 2**16:
        raise ColorhistError("not a valid URL")
    return url


def get_host(url: httpx.URL) -> str:
    """Return the lower-case ASCII host name, with the port unless it is the default."""
    return url.netloc.decode("ascii")


def redact_url(address: str) -> str:
    """Remove the login, query and fragment from `address`. IIPImage's `IIIF=` path is kept."""
    address = _LOGIN.sub("", address.strip(), count=1)
    iiif = re.search(r"[?&](IIIF=[^&#;]*)", address, re.IGNORECASE)
    redacted = re.split(r"[?#]|;(?=\w+=)", address)[0] + (f"?{iiif[1]}" if iiif else "")
    return redacted[:MAX_REDACTED_LENGTH]
