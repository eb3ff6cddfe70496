"""The limits on the time, threads and memory that concurrent requests may use."""

import asyncio
import hashlib
import threading
import tracemalloc
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
from support.serving import get, get_with_redirects, serve
from support.shop import API, IMAGES, PAGE, ingest_table, open_database

from datasette_colorhist import time_limit
from datasette_colorhist.imaging import allocator
from datasette_colorhist.search import color_filters
from datasette_colorhist.store import record
from datasette_colorhist.web import concurrency, spool
from datasette_colorhist.web.host import facet, filter_sql

BLOBS = "/blobs/images/-/colorhist"
LARGE_BLOB = IMAGES[1] + bytes(range(256)) * 2**13
BLOB_SQL = "select+length(hist_from_image(data)),colorhist_digest(data)+from+images"


@pytest.fixture(scope="module")
def blob_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("bounds") / "blobs.db"
    with open_database(path) as db:
        db["images"].insert_all(
            [{"id": 1, "data": LARGE_BLOB}, {"id": 2, "data": IMAGES[3]}], pk="id"
        )
        db["notes"].insert({"text": "hello"})
        ingest_table(db, "images", ["id"], "data", "blob")
    return path


class BlockedFunction:
    """Wraps `function` so that each call blocks its thread until `block_requests` exits."""

    def __init__(self, function):
        self.function = function
        self.started, self.released = threading.Semaphore(0), threading.Event()

    def __call__(self, *arguments):
        self.started.release()
        self.released.wait()
        return self.function(*arguments)

    @asynccontextmanager
    async def block_requests(self, datasette, path, request_count):
        """Enter once two requests are blocked. On exit, check that no third one started."""
        await datasette.invoke_startup()
        requests = [
            asyncio.create_task(get_with_redirects(datasette, path)) for _ in range(request_count)
        ]
        try:
            async with asyncio.timeout(60):
                for _ in range(2):
                    assert await asyncio.to_thread(self.started.acquire, timeout=60)
                yield
            assert not self.started.acquire(blocking=False)
        finally:
            self.released.set()
            responses = await asyncio.gather(*requests)
        assert {response.status_code for response in responses} == {200}


def block_color_filter(monkeypatch):
    color_filter = filter_sql.COLOR_FILTERS["_has_color"]
    blocked = BlockedFunction(color_filter.compute_mask)
    monkeypatch.setitem(
        filter_sql.COLOR_FILTERS, "_has_color", color_filter._replace(compute_mask=blocked)
    )
    return blocked


@pytest.mark.parametrize("extension", ["", ".json", ".csv"])
async def test_table_filters_leave_a_thread_free(shop_file, monkeypatch, extension):
    shop, blocked = serve(shop_file), block_color_filter(monkeypatch)
    async with blocked.block_requests(shop, f"/shop/photos{extension}?_has_color=red", 4):
        for path in ("/shop/products", f"{PAGE}/thumbnail/1"):
            assert (await get(shop, path)).status_code == 200


async def test_the_color_facet_leaves_a_thread_free(shop_file, monkeypatch):
    shop, blocked = serve(shop_file), BlockedFunction(facet.compute_color_facet)
    monkeypatch.setattr(facet, "compute_color_facet", blocked)
    async with blocked.block_requests(shop, "/shop/photos?_facet_color=main_color", 4):
        assert (await get(shop, "/shop/products")).status_code == 200


async def test_filters_and_searches_share_a_bounded_queue(shop_file, monkeypatch):
    monkeypatch.setattr(concurrency, "MAX_QUEUED_SEARCHES", 2)
    shop, blocked = serve(shop_file), block_color_filter(monkeypatch)
    paths = (
        f"{API}?_like=1",
        "/shop/photos.json?_main_color=red",
        "/shop/photos?_facet_color=main_color",
    )
    async with blocked.block_requests(shop, "/shop/photos.json?_has_color=red", 2):
        for path in paths:
            response = await get(shop, path)
            assert response.status_code == 429
            assert "2 searches are waiting" in response.text
    for path in paths:
        assert (await get(shop, path)).status_code == 200


@pytest.mark.parametrize("path", ["/shop/photos", "/shop/photos.json", "/shop/photos.csv", API])
async def test_a_color_filter_stops_at_the_time_limit(shop, monkeypatch, path):
    """Each word advances a fake clock by a minute."""
    terms, get_memberships = [], color_filters.get_cell_memberships
    monkeypatch.setattr(time_limit, "time", SimpleNamespace(perf_counter=lambda: 60 * len(terms)))
    monkeypatch.setattr(
        color_filters,
        "get_cell_memberships",
        lambda term: terms.append(term) or get_memberships(term),
    )
    response = await get(shop, f"{path}?_has_color=dark+puce,pale+ochre,dull+sepia")
    assert response.status_code == 400
    assert "time limit of 10,000 ms" in response.text
    assert len(terms) == 1


@pytest.mark.parametrize(
    "path",
    [
        f"{BLOBS}/original/2",
        f"{BLOBS}/thumbnail/2",
        f"{BLOBS}/picture/2",
        f"{BLOBS}/why/2?_color=red",
        f"{BLOBS}.csv?_color=red",
        "/blobs/images.json?_has_color=blue&_col=id",
        "/blobs/images_colorhist_thumbs.json",
        f"/blobs.json?sql={BLOB_SQL}",
    ],
)
async def test_at_most_two_requests_hold_a_blob(blob_file, monkeypatch, path):
    site = serve(blob_file, settings={"sql_time_limit_ms": 60_000})
    blocked = BlockedFunction(hashlib.sha256)
    monkeypatch.setattr(record, "hashlib", SimpleNamespace(sha256=blocked))
    async with blocked.block_requests(site, path, 4):
        assert (await get(site, "/blobs/notes")).status_code == 200


@pytest.mark.parametrize(
    "path",
    [
        f"{BLOBS}/original/1",
        f"{BLOBS}/thumbnail/1",
        "/blobs/images_colorhist_thumbs.json",
        f"/blobs.json?sql={BLOB_SQL}",
    ],
)
async def test_the_thread_that_read_a_large_blob_trims_its_heap(blob_file, monkeypatch, path):
    reading_threads, trimming_threads = set(), set()

    def hash_content(content):
        if content == LARGE_BLOB:
            reading_threads.add(threading.get_ident())
        return hashlib.sha256(content)

    monkeypatch.setattr(record, "hashlib", SimpleNamespace(sha256=hash_content))
    monkeypatch.setattr(allocator, "MIN_TRIM_BYTES", len(LARGE_BLOB) - 1)
    monkeypatch.setattr(allocator, "trim_heap", lambda: trimming_threads.add(threading.get_ident()))
    assert (await get_with_redirects(serve(blob_file), path)).status_code == 200
    assert trimming_threads == reading_threads != set()


async def start_stalled_download(datasette, path, resume):
    """Return a task whose client stops reading at the first chunk, until `resume` is set.

    Its result is the body's digest, or None if the response was left incomplete.
    """
    stalled, digest, messages = asyncio.Event(), hashlib.sha256(), [None]

    async def send(message):
        if message["type"] == "http.response.body":
            stalled.set()
            await resume.wait()
            digest.update(message["body"])
            messages[0] = message

    async def download():
        path_only, _, query = path.partition("?")
        scope = {
            "type": "http",
            "method": "GET",
            "path": path_only,
            "query_string": query.encode(),
            "headers": [(b"host", b"localhost")],
        }
        await datasette.app()(scope, asyncio.Future, send)
        return digest.digest() if messages[0] and not messages[0].get("more_body") else None

    task = asyncio.create_task(download())
    await asyncio.wait_for(stalled.wait(), 60)
    return task


async def test_stalled_downloads_hold_little_memory_and_block_no_request(blob_file):
    site, path, resume = serve(blob_file), f"{BLOBS}/original/1", asyncio.Event()
    assert (await get(site, path)).content == LARGE_BLOB
    tracemalloc.start()
    try:
        downloads = [await start_stalled_download(site, path, resume) for _ in range(16)]
        allocated_bytes, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    response = await get(site, path)
    resume.set()
    assert set(await asyncio.gather(*downloads)) == {hashlib.sha256(LARGE_BLOB).digest()}
    assert (response.headers["content-length"], response.content) == (
        str(len(LARGE_BLOB)),
        LARGE_BLOB,
    )
    assert allocated_bytes < spool.MAX_MEMORY_BYTES + 2 * len(LARGE_BLOB)


async def test_spooled_downloads_are_bounded_but_small_responses_pass(blob_file, monkeypatch):
    monkeypatch.setattr(spool, "MAX_DOWNLOAD_BYTES", 1)
    site, path, resume = serve(blob_file), f"{BLOBS}/original/1", asyncio.Event()
    await site.invoke_startup()
    download = await start_stalled_download(site, path, resume)
    statuses = [(await get(site, url)).status_code for url in (path, f"{BLOBS}/original/2", BLOBS)]
    resume.set()
    assert await download
    assert statuses == [429, 200, 200]
    assert (await get(site, path)).status_code == 200


async def test_an_idle_download_is_dropped_and_frees_its_spool(blob_file, monkeypatch):
    monkeypatch.setattr(spool, "MAX_DOWNLOAD_BYTES", 1)
    site, path = serve(blob_file), f"{BLOBS}/original/1"
    await site.invoke_startup()
    with monkeypatch.context() as patch:
        patch.setattr(spool, "IDLE_TIMEOUT_SECONDS", 0.01)
        assert await (await start_stalled_download(site, path, asyncio.Event())) is None
    assert (await get(site, path)).status_code == 200


@pytest.mark.parametrize("suffix", ["", ".json", ".csv"])
async def test_a_response_is_unchanged_by_spooling_to_disk(shop, monkeypatch, suffix):
    path = f"{PAGE}{suffix}?_color=red"
    monkeypatch.setattr(spool, "CHUNK_BYTES", 2**30)
    expected = await get(shop, path)
    monkeypatch.setattr(spool, "CHUNK_BYTES", 100)
    monkeypatch.setattr(spool, "MAX_MEMORY_BYTES", 0)
    response = await get(shop, path)
    assert len(response.content) == int(response.headers.pop("content-length")) > 100
    assert dict(response.headers) == dict(expected.headers)
    assert response.content == expected.content
