"""The policy for which hosts may be private, and which receive the user's headers.

Others may be able to add rows to a table. So trust goes to the hosts that it had when it was
first indexed and to those that the user names, and never to a host because a row names it.
"""

import base64
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

lazy import httpx

from ...errors import ColorhistError, format_value
from ...store.record import LocalSettings
from .urls import get_host, parse_url
lazy from .network import Hop, has_private_address

MAX_PER_HOST = 16
_MAX_HOSTS_IN_MESSAGE = 5
# Headers that any host may receive. Every other header is treated as a credential.
_PUBLIC_HEADERS = frozenset({"user-agent", "from", "accept", "accept-language"})
_ORIGIN = re.compile(r"[^/]*//[^/?#]*")


def merge_url_settings(
    stored: LocalSettings,
    urls: Iterable[object] | None,
    *,
    allow_host: Sequence[str] = (),
    per_host: int | None = None,
    contact: str | None = None,
) -> LocalSettings:
    """Return the settings to store. If `stored` has no origins yet, those of `urls` are trusted."""
    if per_host is not None and not 1 <= per_host <= MAX_PER_HOST:
        raise ColorhistError(f"--per-host must be from 1 to {MAX_PER_HOST}, not {per_host}")
    if contact and not (contact.isascii() and contact.isprintable()):
        raise ColorhistError(
            f"--contact must be an email address or a URL, in ASCII, not {format_value(contact)}"
        )
    origins = stored.initial_origins
    if origins is None and urls is not None:
        origins = _collect_origins(urls)
    allowed = [] if "" in allow_host else stored.allowed_hosts
    return stored.replace_source_settings(
        initial_origins=origins,
        allowed_hosts=sorted({*allowed, *map(_parse_host_option, filter(None, allow_host))}),
        max_requests_per_host=per_host or stored.max_requests_per_host,
        contact=stored.contact if contact is None else contact.strip(),
    )


@dataclass(frozen=True)
class Headers:
    """The user's headers: `public` for any host, and `credentials` only for `hosts`."""

    public: Mapping[str, str] = field(default_factory=dict)
    credentials: Mapping[str, str] = field(default_factory=dict, repr=False)
    hosts: tuple[str, ...] = ()

    def format_notice(self) -> str | None:
        """Return a message that names the credentials and their hosts, if there are any."""
        if not self.credentials:
            return None
        return f"Sending {', '.join(self.credentials)} only to {', '.join(self.hosts)}"


def assign_header_hosts(
    headers: Mapping[str, str], header_host: Sequence[str], tables: Iterable[LocalSettings]
) -> Headers:
    """Decide which hosts receive `headers`, given the settings of all `tables` in the run."""
    if header_host and not headers:
        raise ColorhistError("--header-host says where --header goes: give a --header too")
    public = {name: value for name, value in headers.items() if name.lower() in _PUBLIC_HEADERS}
    credentials = {name: value for name, value in headers.items() if name not in public}
    if header_host or not credentials:
        return Headers(
            public, credentials, tuple(dict.fromkeys(map(_parse_host_option, header_host)))
        )
    hosts = sorted({host for settings in tables for host in _get_first_hosts(settings)})
    if len(hosts) != 1:
        host_list = ", ".join(hosts[:_MAX_HOSTS_IN_MESSAGE]) + (
            ", …" if hosts[_MAX_HOSTS_IN_MESSAGE:] else ""
        )
        raise ColorhistError(
            f"say which host is to get {', '.join(credentials)}, with --header-host HOST"
            + (f": the URLs name {host_list}" if hosts else "")
        )
    return Headers(public, credentials, tuple(hosts))


class TrustPolicy:
    """Decides whether each request may reach a private address, and with which credentials."""

    def __init__(self, settings: LocalSettings, headers: Headers) -> None:
        self._headers = headers
        self._first_origins = frozenset(settings.initial_origins or ())
        self._allowed_hosts = _get_first_hosts(settings) | set(settings.allowed_hosts)

    def create_first_hop(self, url: httpx.URL) -> Hop:
        """Return the request for a row's `url`."""
        credentials = self._get_credentials(url)
        return Hop(_strip_login(url), credentials, get_host(url) in self._allowed_hosts)

    def create_next_hop(self, last: Hop, url: httpx.URL) -> Hop:
        """Return the request that follows a redirect from `last` to `url`."""
        same_name = url.host == last.url.host
        schemes = last.url.scheme, url.scheme
        credentials = (
            httpx.Headers() if schemes == ("https", "http") else self._get_credentials(url)
        )
        if _get_origin(url) == _get_origin(last.url) or (
            same_name and schemes == ("http", "https")
        ):
            credentials, target_credentials = last.credentials.copy(), credentials
            credentials.update(target_credentials)
        from_private = last.may_be_private and has_private_address(last.url)
        may_be_private = from_private and (same_name or get_host(url) in self._allowed_hosts)
        return Hop(_strip_login(url), credentials, may_be_private, not from_private)

    def _get_credentials(self, url: httpx.URL) -> httpx.Headers:
        """Return the login in `url`, and the user's credentials if they are for its host."""
        credentials = httpx.Headers()
        if url.userinfo:
            login = base64.b64encode(f"{url.username}:{url.password}".encode()).decode()
            credentials["Authorization"] = f"Basic {login}"
        host = get_host(url)
        # A later row must not have them sent in the clear to a host that was known by https.
        downgraded = (
            url.scheme == "http"
            and f"https://{host}" in self._first_origins
            and f"http://{host}" not in self._first_origins
        )
        if host in self._headers.hosts and not downgraded:
            credentials.update(self._headers.credentials)
        return credentials


def _strip_login(url: httpx.URL) -> httpx.URL:
    return url.copy_with(userinfo=b"")


def _get_origin(url: httpx.URL) -> str:
    return f"{url.scheme}://{get_host(url)}"


def _collect_origins(urls: Iterable[object]) -> list[str]:
    """Return the distinct origins of `urls`. Parsing every URL in full would be far slower."""
    starts = {start[0] for url in urls if (start := _ORIGIN.match(str(url).strip()))}
    origins = set()
    for text in starts:
        with suppress(ColorhistError):
            origins.add(_get_origin(parse_url(text)))
    return sorted(origins)


def _get_first_hosts(settings: LocalSettings) -> set[str]:
    return {origin.partition("://")[2] for origin in settings.initial_origins or ()}


def _parse_host_option(name: str) -> str:
    """Return the host in `name`, an option's value that is a host or a URL."""
    scheme = "" if "://" in name else "https://" if name.endswith(":443") else "http://"
    with suppress(ColorhistError):
        return get_host(parse_url(scheme + name))
    raise ColorhistError("write a host as images.example.org, or with its port: nas.local:8080")
