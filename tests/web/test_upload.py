import asyncio
import threading

import numpy as np
import pytest
from PIL.PngImagePlugin import PngImageFile
from support.image_files import build_blank_webp
from support.images import create_solid_pixels, encode_pixels
from support.serving import build_actor_headers, get, get_card_keys, get_json_keys, post, serve
from support.shop import API, BLUE, IMAGES, PAGE, make_shop

from datasette_colorhist.web.request import upload
from datasette_colorhist.web.views import search_json

LIMITS = {"plugins": {"datasette-colorhist": {"max_upload_mb": 1, "max_megapixels": 0.1}}}
FORM = {"content-type": "multipart/form-data; boundary=cut"}
CHUNK = bytes(2**16)


@pytest.fixture
def shop(tmp_path):
    return serve(make_shop(tmp_path), config=LIMITS)


def encode_part(name, content):
    return b'--cut\r\nContent-Disposition: form-data; name="%s"\r\n\r\n%s\r\n' % (name, content)


@pytest.mark.parametrize("has_cookie", [False, True])
@pytest.mark.parametrize("content_type", ["image/png", "application/x-www-form-urlencoded", "form"])
async def test_an_upload_finds_itself(shop, content_type, has_cookie):
    headers = build_actor_headers(shop, {"id": "ann"}) if has_cookie else {}
    if content_type == "form":
        body = {"files": {"image": ("a.png", IMAGES[9])}, "headers": headers}
    else:
        body = {"content": IMAGES[9], "headers": {**headers, "content-type": content_type}}
    response = await post(shop, API, **body)
    assert get_json_keys(response)[0] == 9
    assert response.json()["results"][0]["score"] == 1
    assert get_card_keys(await post(shop, PAGE, **body))[0] == "9"


async def test_form_fields_are_parameters(shop):
    fields = {"_crop": "0,0,1,0.5", "year__gt": "1902", "_size": "1"}
    response = await post(shop, API, files={"image": ("a.png", IMAGES[4])}, data=fields)
    assert get_json_keys(response) == [3]
    assert "year__gt=1902" in response.json()["next_url"]


@pytest.mark.parametrize(
    "body, status, message",
    [
        ({"content": b""}, 400, "no image"),
        ({"content": b"not a picture"}, 400, "image"),
        ({"content": IMAGES[9][:100]}, 400, "cut short"),
        (
            {"content": encode_pixels(create_solid_pixels((1, 2, 3), (400, 400)))},
            413,
            "0.1 megapixels",
        ),
        ({"content": bytes(2**20 + 1)}, 413, "1 MB"),
        ({"files": {"image": ("a", bytes(2**20 + 1))}}, 413, "1 MB"),
        ({"files": {"photo": ("a", IMAGES[1])}}, 400, "'image'"),
        ({"files": {"image": ("a", IMAGES[1])}, "data": {"_like": "1"}}, 400, "one query"),
        ({"content": IMAGES[1], "params": {"_size": 1001}}, 400, "max_returned_rows"),
        ({"content": b"x", "headers": {"content-type": "multipart/form-data"}}, 400, "malformed"),
        ({"content": b"--cut\r\n:\r\n\r\n", "headers": FORM}, 400, "malformed"),
        ({"content": encode_part(b"image", IMAGES[1]), "headers": FORM}, 400, "no image"),
        ({"content": encode_part(b"a", b"") * 200, "headers": FORM}, 413, "100 parts"),
        ({"content": encode_part(b"a", CHUNK) + b"--cut--", "headers": FORM}, 413, "form's text"),
    ],
    ids=lambda value: "" if isinstance(value, dict) else value,
)
async def test_bad_uploads_are_explained(shop, monkeypatch, body, status, message):
    response = await post(shop, API, **body)
    assert (response.status_code, response.json()["ok"]) == (status, False)
    assert message in response.json()["error"]
    assert (await post(shop, PAGE, **body)).status_code == status
    # A failed upload must release its part of the spool limit.
    monkeypatch.setattr(upload, "MAX_SPOOLED_UPLOADS", len(IMAGES[9]) / 2**20)
    assert (await post(shop, API, content=IMAGES[9])).status_code == 200


@pytest.mark.parametrize("ending", [b"\r\n--cut--\r\n", b""], ids=["complete", "truncated"])
async def test_an_upload_leaves_no_file_on_disk(shop, tmp_path, monkeypatch, ending):
    spool_directory = tmp_path / "spool"
    spool_directory.mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(spool_directory))
    header = b'--cut\r\nContent-Disposition: form-data; name="image"; filename="a"\r\n\r\n'
    content = header + IMAGES[9] + bytes(2**19) + ending
    response = await post(shop, API, content=content, headers=FORM)
    assert response.status_code == (200 if ending else 400)
    assert list(spool_directory.iterdir()) == []


async def test_no_corruption_of_a_form_is_a_server_error(shop):
    valid_body = encode_part(b"_size", b"2") + encode_part(b"image", IMAGES[1]) + b"--cut--\r\n"
    assert get_json_keys(await post(shop, API, content=valid_body, headers=FORM)) == [1, 2]
    for position in range(len(valid_body)):
        corrupt = (
            valid_body[:position] + (b"", b"\xff", b'"')[position % 3] + valid_body[position + 1 :]
        )
        assert (await post(shop, API, content=corrupt, headers=FORM)).status_code < 500, corrupt


@pytest.mark.parametrize("declared, max_chunks", [({"content-length": "9999999"}, 0), ({}, 17)])
async def test_an_oversized_upload_is_not_read_to_its_end(shop, declared, max_chunks):
    sent = 0

    async def generate_endless_body():
        nonlocal sent
        while True:
            sent += 1
            yield CHUNK

    assert (
        await post(shop, API, content=generate_endless_body(), headers=declared)
    ).status_code == 413
    assert sent == max_chunks


async def start_stalled_uploads(shop, count, start):
    """Uploads that have sent `start`, and the event that lets them end."""
    all_started, resume = asyncio.Barrier(count + 1), asyncio.Event()

    async def body():
        yield start
        await all_started.wait()
        await resume.wait()

    tasks = [asyncio.create_task(post(shop, API, content=body())) for _ in range(count)]
    await all_started.wait()
    return tasks, resume


async def test_slow_senders_block_no_other_upload(shop):
    await shop.invoke_startup()
    tasks, resume = await start_stalled_uploads(shop, 10, IMAGES[8])
    assert get_json_keys(await post(shop, API, content=IMAGES[9]))[0] == 9
    resume.set()
    assert {get_json_keys(response)[0] for response in await asyncio.gather(*tasks)} == {8}


async def test_waiting_uploads_are_bounded(shop, monkeypatch):
    monkeypatch.setattr(upload, "MAX_SPOOLED_UPLOADS", 2)
    await shop.invoke_startup()
    tasks, resume = await start_stalled_uploads(shop, 2, bytes(2**20))
    assert (await post(shop, API, content=IMAGES[9])).status_code == 429
    resume.set()
    await asyncio.gather(*tasks)
    assert (await post(shop, API, content=IMAGES[9])).status_code == 200


async def test_small_images_pass_large_ones_which_share_a_queue_with_sql(tmp_path, monkeypatch):
    shop, large = (
        serve(make_shop(tmp_path)),
        encode_pixels(create_solid_pixels(BLUE, (2600, 2600)), compress_level=1),
    )
    started, release, load = threading.Semaphore(0), threading.Event(), PngImageFile.load_prepare

    def wait_then_call(image):
        if image.width == 2600:
            started.release()
            release.wait()
        load(image)

    monkeypatch.setattr(PngImageFile, "load_prepare", wait_then_call)
    await shop.invoke_startup()
    call = shop.get_database("shop").execute_fn(
        lambda conn: conn.execute("select hist_from_image(?)", [large]).fetchone()[0]
    )
    histogram = asyncio.create_task(call)
    uploads = [asyncio.create_task(post(shop, API, content=large)) for _ in range(4)]
    try:
        async with asyncio.timeout(30):
            await asyncio.to_thread(started.acquire, timeout=30)
            assert get_json_keys(await post(shop, API, content=IMAGES[9]))[0] == 9
            assert not started.acquire(blocking=False)
    finally:
        release.set()
    assert {get_json_keys(response)[0] for response in await asyncio.gather(*uploads)} == {3}
    assert await histogram


async def test_an_image_past_the_memory_budget_is_refused(tmp_path):
    response = await post(serve(make_shop(tmp_path)), API, content=build_blank_webp(7000, 7000))
    assert response.status_code == 413
    assert "MB of memory" in response.json()["error"]


@pytest.mark.parametrize("format", ["TIFF", "WEBP", "JPEG2000"])
async def test_readers_can_use_an_upload_that_waits_on_disk(tmp_path, format):
    options = {"compression": "tiff_lzw", "lossless": True}
    noise = np.random.default_rng(0).integers(-9, 9, (600, 600, 3))
    content = encode_pixels((np.array(BLUE) + noise).clip(0, 255), format, **options)
    assert len(content) > 2**18
    shop = serve(make_shop(tmp_path))
    as_png = await post(shop, API, content=encode_pixels((np.array(BLUE) + noise).clip(0, 255)))
    for body in {"content": content}, {"files": {"image": content}}:
        assert get_json_keys(await post(shop, API, **body))[0] == get_json_keys(as_png)[0]


async def test_a_stalled_upload_is_dropped(shop, monkeypatch):
    async def generate_stalled_body():
        yield await asyncio.Future()

    monkeypatch.setattr(upload, "IDLE_TIMEOUT_SECONDS", 0)
    assert (await post(shop, API, content=generate_stalled_body())).status_code == 408


async def test_slow_searches_leave_a_thread_for_other_pages(shop, monkeypatch):
    started, release, search = threading.Semaphore(0), threading.Event(), search_json.search

    def wait_then_call(*arguments):
        started.release()
        release.wait()
        return search(*arguments)

    monkeypatch.setattr(search_json, "search", wait_then_call)
    await shop.invoke_startup()
    searches = [asyncio.create_task(get(shop, f"{API}?_like=1")) for _ in range(8)]
    try:
        async with asyncio.timeout(30):
            for _ in range(shop.setting("num_sql_threads") - 1):
                await asyncio.to_thread(started.acquire, timeout=30)
            for path in ("/shop/products.json", f"{PAGE}/thumbnail/1"):
                assert (await get(shop, path)).status_code == 200
    finally:
        release.set()
    assert {get_json_keys(response)[0] for response in await asyncio.gather(*searches)} == {2}
