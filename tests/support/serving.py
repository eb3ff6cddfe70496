"""Start a Datasette of either version, and parse its responses."""

import html
import re
import socket
import threading
from contextlib import contextmanager

import uvicorn
from datasette.app import Datasette
from datasette.plugins import pm
from jinja2 import BytecodeCache

IS_1_0 = hasattr(Datasette, "allowed")


class MemoryBytecodeCache(BytecodeCache):
    """Shares compiled templates between instances. Compiling is most of a first page's cost."""

    def __init__(self):
        self._code = {}

    def load_bytecode(self, bucket):
        bucket.code = self._code.get((bucket.key, bucket.checksum))

    def dump_bytecode(self, bucket):
        self._code[bucket.key, bucket.checksum] = bucket.code


_BYTECODE_CACHE = MemoryBytecodeCache()


def serve(*files, config=None, **options):
    datasette = Datasette(
        list(map(str, files)), **{"config" if IS_1_0 else "metadata": config}, **options
    )
    environment = datasette.get_jinja_environment() if IS_1_0 else datasette.jinja_env
    environment.bytecode_cache = _BYTECODE_CACHE
    return datasette


def build_actor_headers(datasette, actor):
    return {"cookie": "ds_actor=" + datasette.sign({"a": actor}, "actor")}


@contextmanager
def register_plugin(hooks):
    pm.register(hooks, name="colorhist-test")
    try:
        yield
    finally:
        pm.unregister(name="colorhist-test")


@contextmanager
def run_server(app):
    """Serve the ASGI `app` on a free local port, and yield its origin."""
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
    # The socket is already listening, so a request waits until the server starts.
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


async def get(datasette, path, **options):
    await datasette.invoke_startup()
    return await datasette.client.get(path, **options)


async def post(datasette, path, **options):
    await datasette.invoke_startup()
    return await datasette.client.post(path, **options)


async def get_with_redirects(datasette, path, actor=None, **params):
    """GET `path`, following the redirects in which the two Datasette versions differ."""
    headers = build_actor_headers(datasette, actor) if actor else {}
    return await get(datasette, path, headers=headers, params=params or None, follow_redirects=True)


def get_json_keys(response):
    assert response.status_code == 200, response.text
    return [result["key"] for result in response.json()["results"]]


def find_in_page(response, pattern):
    """Return the unescaped text of each match of `pattern` in the page."""
    return [html.unescape(text) for text in re.findall(pattern, response.text, re.DOTALL)]


def get_card_keys(response):
    assert response.status_code == 200, find_in_page(response, 'role="alert">(.*?)<')
    return find_in_page(response, 'data-key="(.*?)"')


def get_links(response):
    return find_in_page(response, 'href="([^"]*)"')
