import gzip
import re
from http.server import ThreadingHTTPServer

import certifi
import pytest
from support.image_site import Handler

from datasette_colorhist.errors import ColorhistError, TooLargeError, UnreachableError
from datasette_colorhist.ingest.fetch import fetcher, redact_url, responses

OK = (200, {}, b"image")


def test_the_user_agent_has_a_version_and_the_contact(site, make_fetch):
    site.answers = {"/a": [OK]}
    make_fetch(site.url)(site.url + "/a")
    make_fetch(site.url, contact="me@museum.test")(site.url + "/a")
    plain, with_contact = (headers["User-Agent"] for _, headers in site.requests)
    assert re.fullmatch(r"datasette-colorhist/\d+\.\d+\S*", plain)
    assert with_contact == f"{plain} (me@museum.test)"


@pytest.mark.parametrize(
    ("location", "path"),
    [
        ("/été à".encode(), "/%C3%A9t%C3%A9%20%C3%A0"),
        ("/été".encode("latin-1"), "/%E9t%E9"),
        (b"/%C3%A9?a=%2F", "/%C3%A9?a=%2F"),
    ],
)
def test_a_location_is_escaped_once(location, path, site, make_fetch):
    site.answers = {"/a": [(302, {"Location": location.decode("latin-1")}, b"")], path: [OK]}
    assert make_fetch(site.url)(site.url + "/a") == b"image"


def test_a_login_in_the_url_and_cookies_follow_redirects_within_the_host(serve, make_fetch):
    site, other = serve("museum.test"), serve("cdn.test")
    site.answers = {
        "/a": [(302, {"Location": site.url + "/b", "Set-Cookie": "visit=été"}, b"")],
        "/b": [(302, {"Location": other.url + "/c"}, b"")],
    }
    other.answers = {"/c": [OK]}
    fetch = make_fetch(site.url, headers={"cookie": "mine=2"})
    assert fetch(f"http://Aladdin:open%20sesame@{site.host}/a") == b"image"
    basic = "Basic QWxhZGRpbjpvcGVuIHNlc2FtZQ=="  # the example in RFC 7617
    assert [(h["Authorization"], h["Cookie"]) for _, h in site.requests + other.requests] == [
        (basic, "mine=2"),
        (basic, "mine=2; visit=été"),
        (None, None),
    ]


def test_proxy_variables_are_obeyed(serve, make_fetch, monkeypatch):
    proxy, direct = serve(), serve("cdn.test")
    proxy.answers = {"http://only-the-proxy-knows.test/a": [OK]}
    direct.answers = {"/a": [OK]}
    monkeypatch.setenv("http_proxy", proxy.url)
    monkeypatch.setenv("HTTPS_PROXY", proxy.host)
    monkeypatch.setenv("no_proxy", "cdn.test")
    fetch = make_fetch()
    assert fetch("http://only-the-proxy-knows.test/a") == fetch(direct.url + "/a") == b"image"
    assert len(proxy.requests) == 1
    with pytest.raises(UnreachableError, match="the proxy would not connect"):
        fetch("https://museum.test/a")
    assert proxy.requests[-1][0] == "museum.test:443"


def test_certificates_verify_where_python_has_no_authorities_of_its_own(
    serve, certificate, make_fetch, monkeypatch, tmp_path
):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "none"))
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path))
    site = serve("museum.test", certificate.context)
    site.answers = {"/a": [OK]}
    with pytest.raises(UnreachableError, match=r"certificate is not trusted \(self.signed"):
        make_fetch()(site.url + "/a")
    monkeypatch.setattr(certifi, "where", lambda: certificate.path)
    assert make_fetch()(site.url + "/a") == b"image"
    with pytest.raises(UnreachableError, match="Hostname mismatch"):
        make_fetch()(f"https://cdn.test:{site.server_port}/a")


def test_a_failure_shows_where_a_redirect_led_but_no_secret(site, make_fetch):
    target = f"http://me:secret@{site.host}/b;jsessionid=secret?token=secret"
    site.answers = {"/a": [(302, {"Location": target}, b"")]}
    with pytest.raises(ColorhistError) as failure:
        make_fetch(site.url)(site.url + "/a")
    assert str(failure.value) == f"{site.url}/b: HTTP 404 Not Found"


@pytest.mark.parametrize(
    ("address", "shown"),
    [
        ("https://me:p@ss@a.test/b@2x.jpg#c", "https://a.test/b@2x.jpg"),
        ("https://me:pa/s#s@a.test/b", "https://a.test/b"),
        ("https://a.test:81/b@2x.jpg", "https://a.test:81/b@2x.jpg"),
        ("https://a.test?me=b@c.test&token=1", "https://a.test"),
        (
            "https://a.test/iip?key=k&IIIF=b.tif/info.json&t=1",
            "https://a.test/iip?IIIF=b.tif/info.json",
        ),
    ],
)
def test_shown_addresses(address, shown):
    assert redact_url(address) == shown


@pytest.mark.parametrize(
    "address",
    [
        "http://[",
        "http://a..test/",
        "http://a.test:99999/",
        "http://a.test/\0",
        "http:///a",
        "a.jpg",
        "http://xn--/",
        "http://0177.0.0.1/",
        "http://a.test/\udce9",
    ],
)
def test_what_is_no_url_fails_permanently(address, make_fetch, dns):
    with pytest.raises(ColorhistError, match=r"^not a.* URL$") as failure:
        make_fetch(address, iiif=True)(address)
    assert not isinstance(failure.value, UnreachableError)
    assert dns.connections == []


def test_failed_connections_name_their_cause(site, make_fetch, monkeypatch):
    with pytest.raises(UnreachableError, match="name could not be resolved"):
        make_fetch()("http://unknown.test/")
    monkeypatch.setitem(fetcher.TIMEOUT_SECONDS, "read", 0.01)
    # It listens, but nothing ever accepts.
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as silent:
        url = f"http://127.0.0.1:{silent.server_port}/"
        with pytest.raises(UnreachableError, match="timed out"):
            make_fetch(url)(url)
    with pytest.raises(UnreachableError, match="could not connect"):
        make_fetch(url)(url)


@pytest.mark.parametrize(
    ("headers", "body"),
    [
        ({"Content-Length": "5000000"}, b""),
        ({}, bytes(1_000_001)),
        ({"Content-Encoding": "gzip"}, gzip.compress(bytes(1_000_001))),
    ],
    ids=["declared", "undeclared", "compressed"],
)
def test_the_limit_on_size(headers, body, site, make_fetch, monkeypatch):
    monkeypatch.setattr(responses, "MAX_MEGABYTES", 1)
    site.answers = {"/a": [(200, headers, body)]}
    with pytest.raises(TooLargeError, match="limit of 1 MB"):
        make_fetch(site.url)(site.url + "/a")


def test_gzip_is_unpacked_once_only(site, make_fetch):
    once = gzip.compress(b"image")
    site.answers = {
        "/once": [(200, {"Content-Encoding": "gzip"}, once)],
        "/twice": [(200, {"Content-Encoding": "gzip, gzip"}, gzip.compress(once))],
    }
    assert make_fetch(site.url)(site.url + "/once") == b"image"
    with pytest.raises(ColorhistError, match="compressed"):
        make_fetch(site.url)(site.url + "/twice")
