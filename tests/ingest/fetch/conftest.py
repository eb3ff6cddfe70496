"""Fixtures that send every connection to 127.0.0.1, and no name to DNS."""

import os
import socket
import ssl
import subprocess
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from support.image_site import serve_image_site

from datasette_colorhist.ingest.fetch import (
    Fetcher,
    Url,
    assign_header_hosts,
    fetcher,
    merge_url_settings,
    network,
    rate_limit,
)
from datasette_colorhist.store.record import LocalSettings

# A loopback address that stands for one on the internet.
PUBLIC = "127.0.0.2"


@pytest.fixture(autouse=True)
def dns(monkeypatch):
    """`names` holds the addresses of each name, and `connections` what was connected to."""
    dns = SimpleNamespace(
        names={"museum.test": [PUBLIC], "cdn.test": [PUBLIC], "nas.test": ["127.0.0.1"]},
        connections=[],
    )
    real, is_public = socket.getaddrinfo, network.is_public

    def getaddrinfo(name, port, *_, **__):
        entries = [
            entry
            for address in dns.names.get(name, [name])
            for entry in real(address, port, type=socket.SOCK_STREAM, flags=socket.AI_NUMERICHOST)
        ]
        if port is None:
            return entries
        dns.connections.append(name)
        return real("127.0.0.1", port, type=socket.SOCK_STREAM)

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    monkeypatch.setattr(network, "is_public", lambda ip: ip == PUBLIC or is_public(ip))
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    # With no variable at all, macOS and Windows would use the system's proxy.
    monkeypatch.setenv("no_proxy", "unused.test")
    return dns


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """A fake clock that advances only when the fetcher sleeps."""
    clock = SimpleNamespace(now=0.0)

    def sleep(seconds):
        clock.now += seconds + 1e-9

    monkeypatch.setattr(rate_limit, "monotonic", lambda: clock.now)
    monkeypatch.setattr(rate_limit, "sleep", sleep)
    monkeypatch.setattr(fetcher, "sleep", sleep)
    return clock


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda *args, **kwargs: stack.enter_context(serve_image_site(*args, **kwargs))


@pytest.fixture
def site(serve):
    return serve()


@pytest.fixture
def make_fetch():
    """Makes a function that fetches for a table which had `first_urls` when it was indexed."""
    with ExitStack() as stack:

        def make_fetch(*first_urls, headers=None, header_host=(), iiif=False, **options):
            settings = merge_url_settings(LocalSettings(), first_urls, **options)
            instance = Fetcher(
                settings, assign_header_hosts(headers or {}, header_host, [settings]), use_iiif=iiif
            )
            stack.callback(instance.close)
            return lambda address: instance.fetch(Url(address))

        yield make_fetch


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    """A self-signed certificate for museum.test, and a server's context that presents it."""
    directory = tmp_path_factory.mktemp("tls")
    command = (
        "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem"
        " -subj /CN=museum.test -addext subjectAltName=DNS:museum.test"
    )
    subprocess.run(command.split(), cwd=directory, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(directory / "cert.pem", directory / "key.pem")
    return SimpleNamespace(path=str(directory / "cert.pem"), context=context)


@pytest.fixture
def secure_site(serve, certificate, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", certificate.path)
    return serve("museum.test", certificate.context)
