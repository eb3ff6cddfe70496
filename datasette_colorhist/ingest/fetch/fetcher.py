"""Downloading of a URL, with IIIF fallbacks, redirects and retries."""

import re
from contextlib import closing
from dataclasses import dataclass
from importlib.metadata import version
from threading import Semaphore
from time import sleep

lazy import httpx

from ...errors import ColorhistError, UnreachableError
from ...store.record import LocalSettings
from . import responses
from .iiif import KnownForms, list_renditions
from .rate_limit import HostSuspendedError, RateLimiter
from .trust import Headers, TrustPolicy
from .urls import get_host, parse_url, redact_url
lazy from .network import Hop, Network, PrivateAddressError

DEFAULT_PER_HOST = 2
TIMEOUT_SECONDS = {"connect": 10, "read": 20, "write": 20, "pool": 20}
MAX_REDIRECTS = 8
RETRIES = 2
RETRIES_WHEN_THROTTLED = 3
BACKOFF_SECONDS = 0.5

# A cookie must go back as it came, and httpx would guess an encoding each way.
_HEADER_ENCODING = "latin-1"
# The start of a JSON, HTML or XML document. No image format matches it.
_DOCUMENT = re.compile(rb"(\xef\xbb\xbf)?\s*[<{]")


@dataclass(frozen=True)
class Url:
    address: str


class RefusedHostError(UnreachableError):
    """A private host that `--allow-host` would admit."""


class _ResponseError(ColorhistError):
    """The response has no image. Another IIIF URL may succeed."""


class _TemporaryResponseError(_ResponseError, UnreachableError):
    """The response has no image, for a reason that may be temporary."""


class _RetryableError(Exception):
    """A request failed in a way that justifies an immediate retry."""

    def __init__(
        self, error: UnreachableError, status: int = 0, is_throttled: bool = False
    ) -> None:
        self.error, self.status, self.is_throttled = error, status, is_throttled


class _Host:
    def __init__(self, name: str, max_concurrency: int) -> None:
        self.limiter = RateLimiter(name, max_concurrency)
        self.known_forms = KnownForms()
        # Held for a whole fetch, so that waiting URLs use the IIIF forms that earlier ones found.
        self.fetch_slots = Semaphore(max_concurrency)


class Fetcher:
    """Downloads the URLs of a table that has `settings`. Thread-safe."""

    def __init__(
        self, settings: LocalSettings, headers: Headers | None = None, *, use_iiif: bool = False
    ) -> None:
        headers = headers or Headers()
        self._iiif = use_iiif
        self._per_host = settings.max_requests_per_host or DEFAULT_PER_HOST
        self._headers = httpx.Headers({"Accept": "*/*", "Accept-Encoding": "identity"})
        self._headers["User-Agent"] = _build_user_agent(settings.contact)
        self._headers.update(headers.public)
        self._trust = TrustPolicy(settings, headers)
        self._network = Network()
        self._hosts: dict[str, _Host] = {}

    def fetch(self, url: Url) -> bytes:
        """Return the body. Only an `UnreachableError` is temporary, among `ColorhistError`s."""
        source_url = parse_url(url.address)
        with self._get_host(source_url).fetch_slots:
            return (
                self._fetch_iiif(source_url)
                if self._iiif
                else self._follow_redirects(source_url, source_url)
            )

    def close(self) -> None:
        """Close the connections. The hosts' rate limits and IIIF forms are kept."""
        self._network.close()

    def _get_host(self, url: httpx.URL) -> _Host:
        name = get_host(url)
        return self._hosts.setdefault(name, _Host(name, self._per_host))

    def _fetch_iiif(self, source_url: httpx.URL) -> bytes:
        addresses = list_renditions(str(source_url))
        known_forms = self._get_host(source_url).known_forms
        errors: list[_ResponseError] = []
        for form in known_forms.sort_forms(addresses):
            try:
                body = self._follow_redirects(parse_url(addresses[form]), source_url)
            except _ResponseError as error:
                errors.append(error)
            else:
                known_forms.record_success(addresses, form)
                return body
        primary_error = next(
            (error for error in errors if isinstance(error, UnreachableError)), errors[0]
        )
        raise type(primary_error)(f"{primary_error} (no other IIIF address gave a picture either)")

    def _follow_redirects(self, url: httpx.URL, source_url: httpx.URL) -> bytes:
        """Return the body after redirects. An error names its URL, unless it is `source_url`."""
        hop = self._trust.create_first_hop(url)
        cookies = httpx.Cookies()
        try:
            for _ in range(MAX_REDIRECTS + 1):
                if isinstance(result := self._request_with_retries(hop, cookies), bytes):
                    return result
                hop = self._trust.create_next_hop(hop, result)
            raise ColorhistError("too many redirects")
        except HostSuspendedError:
            raise
        except ColorhistError as error:
            failed_url = redact_url(str(hop.url))
            if failed_url == redact_url(str(source_url)):
                raise
            raise type(error)(f"{failed_url}: {error}") from error

    def _request_with_retries(self, hop: Hop, cookies: httpx.Cookies) -> bytes | httpx.URL:
        """Return the body or a redirect's target, retrying after temporary failures."""
        limiter = self._get_host(hop.url).limiter
        failures: list[_RetryableError] = []
        while True:
            try:
                return self._request_once(hop, cookies, limiter)
            except HostSuspendedError as error:
                raise (failures[-1].error if failures else error) from None
            except _RetryableError as failure:
                failures.append(failure)
            last = failures[-1]
            if len(failures) > (RETRIES_WHEN_THROTTLED if last.is_throttled else RETRIES):
                if last.status != httpx.codes.TOO_MANY_REQUESTS:
                    limiter.reduce_backoff(sum(failure.is_throttled for failure in failures))
                raise last.error
            if not last.is_throttled:
                sleep(BACKOFF_SECONDS * len(failures))

    def _request_once(
        self, hop: Hop, cookies: httpx.Cookies, limiter: RateLimiter
    ) -> bytes | httpx.URL:
        with limiter.acquire_slot() as start_time:
            try:
                with closing(self._send(hop, cookies)) as response:
                    _check_status(response, limiter, start_time)
                    return self._read(response)
            except httpx.RequestError as error:
                message = responses.format_request_error(error)
                limiter.record_failure(message)
                raise _RetryableError(UnreachableError(message)) from error

    def _send(self, hop: Hop, cookies: httpx.Cookies) -> httpx.Response:
        request = httpx.Request("GET", hop.url, headers=self._headers)
        request.extensions["timeout"] = TIMEOUT_SECONDS
        request.headers.encoding = _HEADER_ENCODING
        cookies.set_cookie_header(request)
        redirect_cookies = request.headers.get("Cookie")
        request.headers.update(hop.credentials)
        if redirect_cookies and "Cookie" in hop.credentials:
            request.headers["Cookie"] += f"; {redirect_cookies}"
        try:
            response = self._network.send(request, may_be_private=hop.may_be_private)
        except PrivateAddressError:
            error_type = UnreachableError if hop.follows_public_host else RefusedHostError
            raise error_type(hop.explain_rejection()) from None
        response.headers.encoding = _HEADER_ENCODING
        cookies.extract_cookies(response)
        return response

    def _read(self, response: httpx.Response) -> bytes | httpx.URL:
        if response.has_redirect_location:
            try:
                return parse_url(responses.get_location(response), response.url)
            except ColorhistError as error:
                raise _ResponseError(f"redirected to what is {error}") from error
        body = responses.read_body(response)
        if self._iiif and (not body or _DOCUMENT.match(body)):
            raise _ResponseError("the answer is not a picture")
        return body


def _check_status(response: httpx.Response, limiter: RateLimiter, start_time: float) -> None:
    """Report the status to `limiter`, and raise unless it is a success or a redirect."""
    status = response.status_code
    message = responses.format_status(status)
    if status in responses.HOST_FAILURES:
        limiter.record_failure(message)
    else:
        limiter.record_response()
    if response.is_success or response.has_redirect_location:
        return
    retry_after = responses.parse_retry_after(response)
    if status in responses.THROTTLED or (retry_after > 0 and status in responses.HOST_FAILURES):
        limiter.record_throttling(start_time, retry_after)
        raise _RetryableError(UnreachableError(message), status, is_throttled=True)
    if status in responses.RETRYABLE:
        raise _RetryableError(_TemporaryResponseError(message), status)
    if status in responses.DENIED or response.is_server_error:
        raise _TemporaryResponseError(message)
    raise _ResponseError(message)


def _build_user_agent(contact: str | None) -> str:
    product = f"datasette-colorhist/{version('datasette-colorhist')}"
    return f"{product} ({contact})" if contact else product
