"""Which caches may store a thumbnail, and for how long."""

import pytest
from datasette import hookimpl
from support.commands import write_file
from support.serving import (
    build_actor_headers,
    find_in_page,
    get,
    get_with_redirects,
    register_plugin,
    serve,
)
from support.shop import IMAGES, PAGE, open_database

from datasette_colorhist import Collection

THUMBNAIL = f"{PAGE}/thumbnail/1"
ANN_ONLY = {"allow": {"id": "ann"}}


async def get_versioned_url(datasette, headers):
    etag = (await get(datasette, THUMBNAIL, headers=headers)).headers["etag"]
    return f"{THUMBNAIL}?v={etag.strip('"')}"


@pytest.mark.parametrize("client", ["anonymous", "cookie", "authorization", "actor"])
async def test_a_public_thumbnail_is_cached_under_its_version(shop, client):
    headers = {
        "anonymous": {},
        "cookie": {"cookie": "theme=dark"},
        "authorization": {"authorization": "Basic eDp5"},
        "actor": build_actor_headers(shop, {"id": "ann"}),
    }[client]
    scope, url = "private" if headers else "public", await get_versioned_url(shop, headers)
    response = await get(shop, url, headers=headers)
    revalidated = await get(
        shop, url, headers=headers | {"if-none-match": response.headers["etag"]}
    )
    assert (response.status_code, revalidated.status_code) == (200, 304)
    for item in response, revalidated:
        assert item.headers["cache-control"] == f"{scope}, max-age=300"
        assert ("Cookie" in item.headers["vary"]) == (scope == "public")
    for url in THUMBNAIL, f"{THUMBNAIL}?v=old":
        response = await get(shop, url, headers=headers)
        assert response.headers["cache-control"] == f"{scope}, no-cache"


@pytest.mark.parametrize(
    "config",
    [
        ANN_ONLY,
        {"databases": {"shop": ANN_ONLY}},
        {"databases": {"shop": {"tables": {"photos": ANN_ONLY}}}},
    ],
    ids=["instance", "database", "table"],
)
async def test_a_private_thumbnail_is_never_stored(shop_file, config):
    shop = serve(shop_file, config=config)
    headers = build_actor_headers(shop, {"id": "ann"})
    response = await get(shop, await get_versioned_url(shop, headers), headers=headers)
    assert (response.status_code, response.headers["cache-control"]) == (200, "private, no-store")


async def test_a_response_that_sets_a_cookie_is_not_stored(shop_file):
    class SessionPlugin:
        __name__ = "session"

        @hookimpl(tryfirst=True)
        def asgi_wrapper(self):
            def wrap_app(app):
                async def handle_request(scope, receive, send):
                    async def send_with_cookie(message):
                        if "headers" in message:
                            message["headers"].append((b"set-cookie", b"session=1"))
                        await send(message)

                    await app(scope, receive, send_with_cookie)

                return handle_request

            return wrap_app

    with register_plugin(SessionPlugin()):
        response = await get(serve(shop_file), THUMBNAIL, headers={"cookie": "theme=dark"})
    assert response.headers["cache-control"] == "private, no-store"


async def test_replacing_an_image_changes_its_thumbnail_url_on_datasettes_pages(tmp_path):
    pages = (
        "/photos/images",
        "/photos/images/1",
        "/photos/images_colorhist_thumbs",
        "/photos?sql=select+*+from+images_colorhist_thumbs",
    )
    urls_by_version = []
    for image in IMAGES[1], IMAGES[4]:
        write_file(tmp_path / "root", "a.png", image)
        with open_database(tmp_path / "photos.db") as db:
            db["images"].upsert({"id": 1, "path": "a.png"}, pk="id")
            Collection(db, "images").ingest(path_column="path", root=tmp_path / "root", workers=1)
        site, urls = serve(tmp_path / "photos.db"), set()
        for page in pages:
            response = await get_with_redirects(site, page)
            [url] = find_in_page(response, r'<img src="([^"]*/thumbnail/[^"]*)"')
            assert (await get(site, url)).headers["cache-control"] == "public, max-age=300"
            urls.add(url)
        urls_by_version.append(urls)
    assert urls_by_version[0].isdisjoint(urls_by_version[1])
