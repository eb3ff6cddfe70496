import json
from urllib.parse import urlencode

import pytest
from support.serving import IS_1_0, build_actor_headers, get, get_json_keys, post, serve
from support.shop import API, IMAGES, PAGE, make_shop, open_database

ANN = {"allow": {"id": "ann"}}
ROUTES = ["", "?_like=1", ".json?_like=1", ".json?_like=999", "/thumbnail/1", "/why/2?_like=1"]


def build_shop_config(rules):
    return {"databases": {"shop": rules}}


DENIALS = {
    "instance": ANN,
    "database": build_shop_config(ANN),
    "table": build_shop_config({"tables": {"photos": ANN, "products": ANN}}),
}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return make_shop(tmp_path_factory.mktemp("shop"))


@pytest.mark.parametrize("level", DENIALS)
async def test_a_denied_table_shows_nothing_not_even_whether_it_is_indexed(path, level):
    shop = serve(path, config=DENIALS[level])
    assert (await get(shop, "/shop/photos")).status_code == 403
    for route in ROUTES:
        indexed = await get(shop, PAGE + route)
        plain = await get(shop, f"/shop/products/-/colorhist{route}")
        assert (indexed.status_code, plain.status_code) == (403, 403)
        assert indexed.text == plain.text
    assert (await post(shop, API, content=IMAGES[1])).status_code == 403
    assert (await get(shop, "/shop/PHOTOS/-/colorhist/thumbnail/1")).status_code in (403, 404)
    listing = await get(shop, "/-/colorhist")
    assert listing.status_code == (403 if level == "instance" else 200)
    assert "shop" not in listing.text


@pytest.mark.parametrize("level", DENIALS)
async def test_the_allowed_actor_sees_it_uncached_by_others(path, level):
    shop = serve(path, config=DENIALS[level])
    ann = build_actor_headers(shop, {"id": "ann"})
    assert get_json_keys(await get(shop, f"{API}?_like=1", headers=ann))[0] == 2
    assert PAGE in (await get(shop, "/-/colorhist", headers=ann)).text
    thumbnail = await get(shop, f"{PAGE}/thumbnail/1", headers=ann)
    assert thumbnail.status_code == 200
    assert "private" in thumbnail.headers["cache-control"]


async def test_an_allowed_table_in_a_denied_database_is_searchable_but_not_with_sql(path):
    shop = serve(path, config=build_shop_config({**ANN, "tables": {"photos": {"allow": True}}}))
    assert get_json_keys(await get(shop, f"{API}?_like=1"))[0] == 2
    assert (await get(shop, f"{API}?_like=1&_where=1")).status_code == 403


async def test_sql_needs_execute_sql_and_filters_do_not(path):
    shop = serve(path, config={"allow_sql": {"id": "ann"}})
    assert get_json_keys(await get(shop, f"{API}?_like=1&year=1903&_search=odd")) == [3]
    for url in (API, PAGE):
        assert (await get(shop, f"{url}?_like=1&_where=id=3")).status_code == 403
    form = {"files": {"image": ("a.png", IMAGES[1])}, "data": {"_where": "id = 3"}}
    assert (await post(shop, API, **form)).status_code == 403
    assert "Run and edit" not in (await get(shop, f"{PAGE}?_like=1")).text
    ann = build_actor_headers(shop, {"id": "ann"})
    assert get_json_keys(await post(shop, API, **form, headers=ann)) == [3]
    assert "Run and edit" in (await get(shop, f"{PAGE}?_like=1", headers=ann)).text


async def test_a_filter_cannot_go_through_a_denied_table(path):
    shop = serve(path, config=build_shop_config({"tables": {"tags": ANN}}))
    through = json.dumps({"table": "tags", "column": "tag", "value": "sale"})
    response = await get(shop, f"{API}?{urlencode({'_like': 1, '_through': through})}")
    # Datasette 1.0 responds as if the denied table did not exist.
    assert (response.status_code, response.json()["ok"]) == (400 if IS_1_0 else 403, False)
    path = f"{API}?{urlencode({'_like': 1, '_through': through})}"
    assert (
        await get(shop, path, headers=build_actor_headers(shop, {"id": "ann"}))
    ).status_code == 200


async def test_words_cannot_be_looked_up_in_a_denied_tables_index(tmp_path):
    with open_database(make_shop(tmp_path)) as db:
        db["tags"].enable_fts(["tag"])
    config = {"allow_sql": False, **build_shop_config({"tables": {"tags": ANN}})}
    shop = serve(tmp_path / "shop.db", config=config)
    response = await get(shop, f"{API}?_color=red&_search=sale&_fts_table=tags_fts")
    assert response.status_code == 403


async def test_datasettes_own_forms_keep_their_csrf_check(path):
    shop = serve(path)
    headers = {**build_actor_headers(shop, {"id": "ann"}), "sec-fetch-site": "cross-site"}
    response = await post(shop, f"/-/logout?{PAGE}", data={"a": "b"}, headers=headers)
    assert response.status_code == 403
