"""A server with a real authentication plugin, behind an HTTP proxy that mounts it at `base_url`."""

import re
import threading
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
from datasette_auth_passwords.utils import hash_password
from support.serving import find_in_page, get_card_keys, get_json_keys, run_server, serve
from support.shop import API, IMAGES, PAGE

PREFIX = "/proxied"
PASSWORD = "correct horse"
PRIVATE_PATHS = [
    "/shop/photos",
    "/shop/photos/1",
    f"{PAGE}?_like=1",
    f"{API}?_color=red",
    f"{PAGE}/thumbnail/1",
    f"{PAGE}/overview.json",
    "/shop/photos_colorhist.json",
    "/shop/photos_colorhist_thumbs/1.blob?_blob_column=thumbnail",
]


@contextmanager
def run_proxy(upstream_origin, *, strip_prefix):
    """Forward requests under `PREFIX` to `upstream_origin`, and yield the proxy's origin."""

    class ProxyHandler(BaseHTTPRequestHandler):
        def forward_request(self):
            if not self.path.startswith(f"{PREFIX}/"):
                self.send_error(502, "the path is outside the proxy's prefix")
                return
            path = self.path.removeprefix(PREFIX) if strip_prefix else self.path
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            with closing(HTTPConnection(upstream_origin.removeprefix("http://"))) as upstream:
                upstream.request(self.command, path, body, dict(self.headers))
                response = upstream.getresponse()
                self.send_response_only(response.status)
                for name, value in response.getheaders():
                    if name.lower() != "transfer-encoding":
                        self.send_header(name, value)
                self.end_headers()
                self.wfile.write(response.read())

        do_GET = do_POST = forward_request

    with ThreadingHTTPServer(("127.0.0.1", 0), ProxyHandler) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{proxy.server_port}"
        finally:
            proxy.shutdown()


@pytest.fixture(scope="module", params=[True, False], ids=["prefix stripped", "prefix forwarded"])
def base_url(request, shop_file):
    """Only ann may view `photos`."""
    password_hash = hash_password(PASSWORD, iterations=1)
    accounts = {f"{username}_password_hash": password_hash for username in ("ann", "bob")}
    config = {
        "plugins": {"datasette-auth-passwords": accounts},
        "databases": {"shop": {"tables": {"photos": {"allow": {"id": "ann"}}}}},
    }
    datasette = serve(shop_file, config=config, settings={"base_url": f"{PREFIX}/"})
    with (
        run_server(datasette.app()) as upstream_origin,
        run_proxy(upstream_origin, strip_prefix=request.param) as origin,
    ):
        yield origin + PREFIX


@contextmanager
def open_client(base_url, username=None):
    """Yield a client that has logged in through the form as `username`, if that is given."""
    with httpx.Client(base_url=base_url, follow_redirects=True, trust_env=False) as client:
        if username:
            form = {"username": username, "password": PASSWORD}
            tokens = find_in_page(client.get("/-/login"), 'name="csrftoken" value="(.*?)"')
            client.post("/-/login", data=form | {"csrftoken": tokens})
            assert client.get("/-/actor.json").json()["actor"] == {"id": username}
        yield client


@pytest.mark.parametrize(("username", "expected_status"), [(None, 403), ("bob", 403), ("ann", 200)])
def test_a_login_decides_access(base_url, username, expected_status):
    with open_client(base_url, username) as client:
        responses = [client.get(path) for path in PRIVATE_PATHS]
        responses.append(client.post(API, files={"image": IMAGES[3]}))
        assert [response.status_code for response in responses] == [expected_status] * len(
            responses
        )
        assert ("/-/colorhist" in client.get("/shop").text) == (username == "ann")
    if username:
        assert all("private" in response.headers["cache-control"] for response in responses)


def test_basic_credentials_identify_the_actor_in_sql_results(base_url):
    params = {"sql": "select id, thumbnail from photos_colorhist_thumbs where id = 1"}
    with open_client(base_url) as client:
        for username in ("ann", "bob"):
            page = client.get("/shop", params=params, auth=(username, PASSWORD))
            assert page.status_code == 200
            assert (f"{PREFIX}{PAGE}?_like=1" in page.text) == (username == "ann")


def test_an_upload_and_its_result_urls_work_through_the_proxy(base_url):
    with open_client(base_url, "ann") as client:
        assert get_card_keys(client.post(PAGE, files={"image": IMAGES[3]}))[0] == "3"
        first_page = client.get(f"{API}?_like=1&_size=2")
        thumbnail_url = first_page.json()["results"][0]["thumbnail"]
        next_url = first_page.json()["next_url"]
        assert thumbnail_url.startswith(base_url) and next_url.startswith(base_url)
        assert client.get(thumbnail_url).headers["content-type"] == "image/jpeg"
        expected = get_json_keys(client.get(f"{API}?_like=1&_size=4"))
        assert get_json_keys(first_page) + get_json_keys(client.get(next_url)) == expected


@pytest.mark.parametrize(
    "path",
    [
        "/-/colorhist",
        f"{PAGE}?_like=1&_size=1",
        f"{PAGE}/picture/1",
        "/shop/photos?_size=1&_has_color=red",
        "/shop/photos/1",
    ],
)
def test_every_url_of_the_plugin_works_through_the_proxy(base_url, path):
    origin = base_url.removesuffix(PREFIX)
    with open_client(base_url, "ann") as client:
        page = client.get(path)
        urls = {
            url.removeprefix(origin)
            for url in find_in_page(
                page, r'(?:href=|src=|action=|from )"([^"\\]*colorhist[^"\\]*)"'
            )
        }
        assert len(urls) > 1 and all(url.startswith(f"{PREFIX}/") for url in urls)
        # One URL for each path and first parameter.
        for url in {re.sub("=.*", "", url): url for url in sorted(urls)}.values():
            assert client.get(origin + url).status_code == 200, url
