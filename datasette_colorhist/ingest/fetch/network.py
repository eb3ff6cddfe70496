"""HTTP transports, direct or through a proxy, that reject private addresses by default."""

import socket
import ssl
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import Any
from urllib.request import getproxies, proxy_bypass

import httpcore
import httpx

from ...errors import UnreachableError
from .urls import get_host

# IPv6 ranges whose last 32 bits are the IPv4 address that is reached: mapped, and NAT64.
_IPV4_EMBEDDING_NETWORKS = (ip_network("::ffff:0:0/96"), ip_network("64:ff9b::/96"))
# The rest of IPv6 is local, multicast or unassigned, whatever `is_global` says of it.
_IPV6_UNICAST = ip_network("2000::/3")


class PrivateAddressError(Exception):
    """A host resolves to a private address. No connection was made."""


@dataclass(frozen=True)
class Hop:
    """One request in a redirect chain, with its credentials and permissions."""

    url: httpx.URL
    credentials: httpx.Headers = field(repr=False)
    may_be_private: bool
    follows_public_host: bool = False

    def explain_rejection(self) -> str:
        host = get_host(self.url)
        if self.follows_public_host:
            return f"{host} is a private address, to which a public host may not redirect"
        return f"{host} is a private address: `--allow-host {host}` admits it"


def is_public(address: str) -> bool:
    """Return True if the IP `address` is globally routable and unicast."""
    ip = ip_address(address)
    if isinstance(ip, IPv6Address):
        if any(ip in network for network in _IPV4_EMBEDDING_NETWORKS):
            ip = IPv4Address(ip.packed[-4:])
        elif ip.sixtofour or ip not in _IPV6_UNICAST:
            return False
    return ip.is_global and not ip.is_multicast


def has_private_address(url: httpx.URL) -> bool:
    """Return True if the host resolves to a private address, and False if it does not resolve."""
    try:
        return not all(map(is_public, _resolve(url.raw_host.decode("ascii"))))
    except OSError:
        return False


class Network:
    """Sends single requests without following redirects. Thread-safe."""

    def __init__(self) -> None:
        self._proxies = getproxies()
        self._transports: dict[tuple[str | None, bool], httpx.HTTPTransport] = {}
        self._lock = threading.Lock()

    def send(self, request: httpx.Request, *, may_be_private: bool) -> httpx.Response:
        """Return the response to `request`, with its body unread."""
        proxy = self._select_proxy(request.url)
        # The proxy makes the connection, so our own look-up is all that can be checked.
        if proxy and not may_be_private and has_private_address(request.url):
            raise PrivateAddressError
        route = proxy, may_be_private
        with self._lock:
            if route not in self._transports:
                self._transports[route] = _create_transport(*route)
            transport = self._transports[route]
        response = transport.handle_request(request)
        response.request = request
        return response

    def close(self) -> None:
        """Close the connections. A later request opens new ones."""
        with self._lock:
            while self._transports:
                self._transports.popitem()[1].close()

    def _select_proxy(self, url: httpx.URL) -> str | None:
        proxy = self._proxies.get(url.scheme) or self._proxies.get("all")
        return None if not proxy or proxy_bypass(get_host(url)) else proxy


def _create_transport(proxy: str | None, may_be_private: bool) -> httpx.HTTPTransport:
    if not proxy:
        return httpx.HTTPTransport(_create_tls_context()) if may_be_private else _PublicTransport()
    try:
        address = proxy if "://" in proxy else f"http://{proxy}"
        return httpx.HTTPTransport(_create_tls_context(), proxy=address)
    except ImportError as error:
        raise UnreachableError("a SOCKS proxy needs `pip install httpx[socks]`") from error
    except (httpx.InvalidURL, ValueError) as error:
        raise UnreachableError("the proxy variable does not hold a valid URL") from error


def _create_tls_context() -> ssl.SSLContext:
    """Trust the system's certificate authorities, and certifi's, as some Pythons have none."""
    context = httpx.create_ssl_context(trust_env=False)
    context.load_default_certs()
    return context


class _PublicTransport(httpx.HTTPTransport):
    def __init__(self) -> None:
        # httpx has no argument for a backend, so the pool that it would make is made here.
        self._pool = httpcore.ConnectionPool(
            _create_tls_context(),
            max_connections=100,
            max_keepalive_connections=20,
            keepalive_expiry=5,
            network_backend=_PublicBackend(),
        )


class _PublicBackend(httpcore.SyncBackend):
    """Connects to the addresses that it checked, because a second lookup might return others."""

    def connect_tcp(self, host: str, *args: Any, **kwargs: Any) -> httpcore.NetworkStream:
        try:
            *others, last = addresses = _resolve(host)
        except OSError as error:
            raise httpcore.ConnectError(error) from error
        if not all(map(is_public, addresses)):
            raise PrivateAddressError
        for address in others:
            with suppress(httpcore.ConnectError, httpcore.ConnectTimeout):
                return super().connect_tcp(address, *args, **kwargs)
        return super().connect_tcp(last, *args, **kwargs)


def _resolve(name: str) -> list[str]:
    return [str(entry[4][0]) for entry in socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)]
