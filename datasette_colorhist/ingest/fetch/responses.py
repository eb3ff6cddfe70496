"""Parsing of HTTP responses, and error messages for failed requests."""

import socket
import ssl
import time
from datetime import UTC
from email.utils import parsedate_to_datetime
from urllib.parse import quote_from_bytes

lazy import httpx

from ...errors import ColorhistError, TooLargeError, UnreachableError

MAX_MEGABYTES = 100
MAX_BODY_SECONDS = 120

# Statuses to retry at once, statuses of rate limiting, and statuses that a --header may fix.
RETRYABLE = frozenset({408, 425, 500, 502, 504})
THROTTLED = frozenset({429, 503})
DENIED = frozenset({401, 403, 407})
# A 500 is not among these: it is how many servers answer for one bad file.
HOST_FAILURES = (RETRYABLE | THROTTLED | DENIED) - {500}
_ASCII = bytes(range(128))


def format_status(status: int) -> str:
    return f"HTTP {status} {httpx.codes.get_reason_phrase(status)}".strip()


def get_location(response: httpx.Response) -> str:
    """Return the Location header. Non-ASCII bytes are escaped once, whatever their encoding."""
    value = next(value for name, value in response.headers.raw if name.lower() == b"location")
    return quote_from_bytes(value, safe=_ASCII)


def parse_retry_after(response: httpx.Response) -> float:
    """Return the Retry-After header in seconds, or 0 if it is missing or invalid."""
    value = response.headers.get("Retry-After", "")
    if value.replace(".", "", 1).isdecimal():
        return float(value)
    try:
        # By the server's own clock, which may not agree with ours.
        now = (
            _parse_http_date(response.headers["Date"])
            if "Date" in response.headers
            else time.time()
        )
        return _parse_http_date(value) - now
    except ValueError, OverflowError:
        return 0


def _parse_http_date(http_date: str) -> float:
    return parsedate_to_datetime(http_date).replace(tzinfo=UTC).timestamp()


def read_body(response: httpx.Response) -> bytes:
    """Return the body, within `MAX_MEGABYTES` and `MAX_BODY_SECONDS`."""
    encodings = response.headers.get("Content-Encoding", "").lower()
    # One pass of gzip expands a chunk at most 1,000 times. These encodings have no bound.
    if "," in encodings or encodings in ("br", "zstd"):
        raise ColorhistError("the answer is compressed in a way that was not asked for")
    deadline = time.monotonic() + MAX_BODY_SECONDS
    _check_size(int(response.headers.get("Content-Length", 0)))
    body = bytearray()
    for chunk in response.iter_bytes():
        _check_size(len(body) + len(chunk))
        if time.monotonic() > deadline:
            raise UnreachableError(f"the download took more than {MAX_BODY_SECONDS} seconds")
        body += chunk
    return bytes(body)


def _check_size(size: int) -> None:
    if size > MAX_MEGABYTES * 1e6:
        raise TooLargeError(f"the download is larger than the limit of {MAX_MEGABYTES} MB")


def format_request_error(error: httpx.RequestError) -> str:
    """Return a message for `error`. httpx's own may contain a URL or a header."""
    cause: BaseException = error
    while not isinstance(cause, OSError) and (earlier := cause.__cause__ or cause.__context__):
        cause = earlier
    match error, cause:
        case httpx.TimeoutException(), _:
            return "the request timed out"
        case httpx.ProxyError(), _:
            return "the proxy would not connect to the host"
        case _, socket.gaierror():
            return "the host's name could not be resolved"
        case _, ssl.SSLCertVerificationError(verify_message=reason):
            return f"the host's certificate is not trusted ({reason})"
        case httpx.ConnectError(), ssl.SSLError():
            return "the secure connection failed"
        case httpx.ConnectError(), _:
            return "could not connect to the host"
        case _:
            return "the connection broke off"
