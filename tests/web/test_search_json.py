import io
import json
import random
import sqlite3
from contextlib import closing
from urllib.parse import urlencode

import pytest
from datasette import hookimpl
from datasette.filters import FilterArguments
from PIL import Image
from support.serving import (
    IS_1_0,
    get,
    get_json_keys,
    get_with_redirects,
    register_plugin,
    serve,
)
from support.shop import API, IMAGES, PAGE, PHOTOS, ingest_table, make_shop, open_database


async def test_answer_has_the_documented_shape(shop):
    answer = (await get(shop, f"{API}?_like=1&_method=intersect&_size=1")).json()
    [result] = answer.pop("results")
    red = {"hex": "#c81e1e", "share": 1, "name": "red"}
    assert answer.pop("query") == {"palette": [red], "main_color": "red"}
    assert answer == {
        "ok": True,
        "method": "intersect",
        "higher_is_better": True,
        "next": "1",
        "next_url": f"http://localhost{API}?_next=1&_like=1&_method=intersect&_size=1",
    }
    assert [swatch["name"] for swatch in result.pop("palette")] == ["red"]
    assert result == {
        "rank": 1,
        "key": 2,
        "score": 1.0,
        "row": {"id": 2, "title": "Even photo 2", "year": 1902, "product": 1, "path": "2.png"},
        "thumbnail": f"http://localhost{PAGE}/thumbnail/2",
    }


@pytest.mark.parametrize(
    "query, best",
    [
        ("_like=1", {2}),
        ("_color=%23285ad2", {3}),
        ("_color=285ad2:50,d7af7d:50", {4, 5}),
        ("_sketch=2x1:285ad2,d7af7d", {4}),
        ("_sketch=2x1:d7af7d,285ad2", {5}),
        ("_like=4&_crop=0,0,1,0.4", {3}),
        ("_like=4&_crop=0,0.6,1,0.4", {6}),
        (f"_like=4&_method=colorwise&_mask={'1' * 32}{'0' * 32}", {3}),
        ("_like=1&_color=&_method=&_search=&utm_source=x&fbclid=y&gclid=z", {2}),
    ],
)
async def test_each_kind_of_query(shop, query, best):
    assert set(get_json_keys(await get(shop, f"{API}?{query}"))[: len(best)]) == best


@pytest.mark.parametrize("query", ["_like=9", "_like=9&_method=quad&year__gt=1903", "_color=red"])
async def test_pages_join_up(shop, query):
    keys, url = [], f"http://localhost{API}?{query}&_size=7"
    while url:
        response = await get(shop, url.removeprefix("http://localhost"))
        keys += get_json_keys(response)
        url = response.json()["next_url"]
    assert len(keys) > 7
    assert keys == get_json_keys(await get(shop, f"{API}?{query}&_size=max"))


async def test_an_empty_page_has_no_next(shop):
    answer = (await get(shop, f"{API}?_like=1&_size=0")).json()
    assert (answer["results"], answer["next"], answer["next_url"]) == ([], None, None)


SALE = json.dumps({"table": "tags", "column": "tag", "value": "sale"})


@pytest.mark.parametrize(
    "filters",
    [
        {"year__gt": 1925},
        {"year": 1907},
        {"id__in": "3,4,20", "title__contains": "even"},
        {"rowid__lt": 4},
        {"_search": "odd"},
        {"_search_title": "even", "year__lte": 1910},
        {"_where": "id % 10 = 0"},
        {"_through": SALE},
        {"_has_color": "blue"},
        {"_has_color__not": "blue"},
        {"_main_color": "Red"},
        [("_has_color", "d7af7d"), ("_has_color", "285ad2")],
    ],
    ids=str,
)
async def test_filters_keep_the_rows_of_the_table_page(shop, filters):
    table = await get_with_redirects(shop, f"/shop/photos.json?_shape=array&{urlencode(filters)}")
    expected = {row["id"] for row in table.json()}
    assert 0 < len(expected) < PHOTOS
    actual = await get(shop, f"{API}?_color=red&_size=max&{urlencode(filters)}")
    assert set(get_json_keys(actual)) == expected


async def test_filters_do_not_share_their_parameters(shop):
    query = urlencode({"_color": "red", "_through": SALE, "year__gt": 1910})
    assert get_json_keys(await get(shop, f"{API}?{query}")) == [20]


async def test_another_plugins_filter_applies(shop):
    class OnlyEarly:
        @hookimpl
        def filters_from_request(self):
            return FilterArguments(["photos.year < :before"], {"before": 1904})

    with register_plugin(OnlyEarly()):
        assert get_json_keys(await get(shop, f"{API}?_like=1")) == [2, 3]


async def test_products_like_this_one_in_stock_with_one_photo_each(tmp_path):
    with open_database(make_shop(tmp_path)) as db:
        db.create_view(
            "stock",
            "select photos.id as photo, path, product, in_stock "
            "from photos join products on products.id = product",
        )
        ingest_table(db, "stock", ["photo"])
    shop = serve(tmp_path / "shop.db")
    url = "/shop/stock/-/colorhist.json?_like=3&_method=intersect&_size=max"
    best = {}
    for result in (await get(shop, url)).json()["results"]:
        if result["row"]["in_stock"] and result["row"]["product"] != 2:
            best.setdefault(result["row"]["product"], result["key"])
    assert len(best) == 9
    assert get_json_keys(await get(shop, f"{url}&in_stock=1&_group=product")) == list(best.values())


@pytest.mark.parametrize(
    "query, status, words",
    [
        ("_method=quad", 400, "needs a query"),
        ("_like=1&_order=hue", 400, "no query"),
        ("_order=size", 400, "lightness"),
        ("_upload=abc", 400, "POST"),
        ("_unlike=1", 400, "more like"),
        ("_main_color=teel", 400, "teal"),
        ("_facet_color=hue", 400, "color_name"),
        ("_facet=yaer", 400, "did you mean year"),
        ("_like=1&_color=red", 400, "one query only"),
        ("_like=999", 404, "999"),
        ("_like=1,2", 404, "no indexed row"),
        ("_color=teel", 400, "teal"),
        ("_color=red&_crop=0,0,1,1", 400, "a crop"),
        ("_sketch=99x99:red", 400, "32x32"),
        ("_like=1&_method=best", 400, "intersect"),
        ("_like=1&_hist=lab:3x3x3", 400, "--hist"),
        ("_like=1&_mask=10", 400, "64 characters"),
        ("_like=1&_dh=nan", 400, "_dh must be a number"),
        ("_like=1&_crop=0,0,2", 400, "x,y,w,h"),
        ("_like=1&_size=1001", 400, "max_returned_rows"),
        ("_like=1&_next=-1", 400, "_next"),
        ("_like=1&_next=100001", 400, "100,000"),
        ("_like=1&_group=nope", 400, "nope"),
        ("_like=1&yaer__gt=1", 400, "yaer"),
        ("color=red", 400, "did you mean _color"),
        ("_like=1&_has_colour=red", 400, "did you mean _has_color"),
        ("_colour=red", 400, "did you mean _color"),
        ("_like=1&year__bigger=1", 400, "bigger"),
        ("_like=1&id__in=[", 400, "malformed"),
        ("_like=1&_through=1", 400, "malformed"),
        ("_like=1&_search_nope=x", 400, "column"),
        ("_like=1&_where=nope=1", 400, "no such column"),
        (f"_like=1&year__gt={'9' * 30}", 400, "cannot be compared"),
    ],
)
async def test_bad_parameters_are_explained(shop, query, status, words):
    response = await get(shop, f"{API}?{query}")
    assert response.status_code == status
    assert response.json()["ok"] is False
    assert words in response.json()["error"]


async def test_no_mixture_of_parameters_is_a_server_error(shop):
    names = [
        *("_like", "_color", "_sketch", "_method", "_hist", "_mask", "_dh", "_ds", "_min_votes"),
        *("_crop", "_group", "_size", "_next", "_has_color", "_search", "_searchmode", "_where"),
        *("_through", "year", "year__in", "title__like", "id__arraycontains", "_filter_column"),
        *("_filter_op", "__", "_search_", "_searchx"),
    ]
    values = [
        *("", " ", "0", "1", "-1", "1e999", "²", "\0", "'", '"', "~", "~FF", "%", ",", "[", "[{}]"),
        *('["\\ud800"]', "raw", "red", "year", "quad", "colorwise", "lab", "0,0,1,1", "0" * 64),
        *("1x1:red", "1x1:", "9" * 5000, "1) or (1", "1; select 1", ":p0", "{}"),
    ]
    choose = random.Random(0)
    for attempt in range(400):
        pairs = [(choose.choice(names), choose.choice(values)) for _ in range(choose.randint(1, 2))]
        target = choose.choice(["", "_like=4", "_like=4", "_color=red", "_sketch=1x2:red,"])
        path = (API, API, API, PAGE, f"{PAGE}/why/3")[attempt % 5]
        response = await get(shop, f"{path}?{target}&{urlencode(pairs)}")
        assert response.status_code < 500, (path, target, pairs)


async def test_custom_sql_is_stopped_at_datasettes_time_limit(tmp_path):
    shop = serve(make_shop(tmp_path), settings={"sql_time_limit_ms": 50})
    endless = (
        "(with recursive n(i) as (select 1 union all select i + 1 from n) select max(i) from n)"
    )
    response = await get(shop, f"{API}?{urlencode({'_like': 1, '_where': endless})}")
    assert response.status_code == 400
    assert "time limit of 50 ms" in response.json()["error"]
    assert get_json_keys(await get(shop, f"{API}?_like=1"))[0] == 2


async def test_words_cannot_be_searched_without_a_full_text_index(tmp_path):
    with open_database(make_shop(tmp_path)) as db:
        db["photos"].disable_fts()
    response = await get(serve(tmp_path / "shop.db"), f"{API}?_like=1&_search=odd")
    assert response.status_code == 400
    assert "enable-fts" in response.json()["error"]


@pytest.mark.parametrize(
    "table, words",
    [("shop/products", "ingest"), ("shop/nope", "table"), ("nope/photos", "database")],
)
async def test_tables_that_cannot_be_searched(shop, table, words):
    response = await get(shop, f"/{table}/-/colorhist.json?_color=red")
    assert response.status_code == 404
    assert words in response.json()["error"]
    for route in ("", "/thumbnail/1", "/why/1?_color=red"):
        assert (await get(shop, f"/{table}/-/colorhist{route}")).status_code == 404


@pytest.mark.parametrize(
    "change",
    ["alter table photos rename column path to file", "drop table photos_colorhist_thumbs"],
)
async def test_a_table_that_sqlite_cannot_read_is_explained_and_hides_no_other(tmp_path, change):
    with open_database(make_shop(tmp_path)) as db:
        db["others"].insert({"id": 1, "path": "1.png"}, pk="id")
        ingest_table(db, "others", ["id"])
        db.execute(change)
    shop = serve(tmp_path / "shop.db")
    for route in ("", ".json?_like=1", "/thumbnail/1", "/why/2?_like=1"):
        response = await get(shop, PAGE + route)
        assert response.status_code == 404
        assert "ingest" in response.text
    assert "/shop/others/-/colorhist" in (await get(shop, "/-/colorhist")).text


async def test_a_locked_database_is_a_temporary_error(tmp_path):
    class Impatient:
        @hookimpl
        def prepare_connection(self, conn):
            conn.execute("pragma busy_timeout = 0")

    shop = serve(make_shop(tmp_path), settings={"num_sql_threads": 1})
    with register_plugin(Impatient()), closing(sqlite3.connect(tmp_path / "shop.db")) as writer:
        assert get_json_keys(await get(shop, f"{API}?_like=1"))[0] == 2
        writer.execute("begin exclusive")
        for path in (f"{API}?_like=1", f"{PAGE}/thumbnail/1"):
            assert (await get(shop, path)).status_code == 503
    assert get_json_keys(await get(shop, f"{API}?_like=1"))[0] == 2


@pytest.mark.parametrize("setup", ["no threads", "one thread", "immutable", "wal", "crossdb"])
async def test_ways_of_serving(tmp_path, setup):
    path = make_shop(tmp_path)
    if setup == "wal":
        sqlite3.connect(path).execute("pragma journal_mode = wal").connection.close()
    threads = {"no threads": 0, "one thread": 1}.get(setup, 3)
    shop = serve(
        *[path] * (setup != "immutable"),
        immutables=[str(path)] * (setup == "immutable"),
        crossdb=setup == "crossdb",
        settings={"num_sql_threads": threads},
    )
    assert get_json_keys(await get(shop, f"{API}?_like=1"))[0] == 2
    assert get_json_keys(await shop.client.post(API, content=IMAGES[9]))[0] == 9
    assert (await get(shop, "/-/colorhist")).text.count(f'href="{PAGE}"') == 1


async def test_databases_that_share_a_table_name(tmp_path):
    with open_database(tmp_path / "other.db") as db:
        db["photos"].insert_all([{"id": 1, "path": "3.png"}, {"id": 2, "path": "1.png"}], pk="id")
        ingest_table(db, "photos", ["id"])
    both = serve(make_shop(tmp_path), tmp_path / "other.db")
    assert get_json_keys(await get(both, f"{API}?_color=285ad2"))[0] == 3
    assert get_json_keys(await get(both, "/other/photos/-/colorhist.json?_color=285ad2")) == [1, 2]


@pytest.mark.parametrize("cors", [True, False])
async def test_cors(tmp_path, cors):
    shop = serve(make_shop(tmp_path), cors=cors)
    answers = [await get(shop, path) for path in (f"{API}?_like=1", API, f"{PAGE}/thumbnail/1")]
    preflight = await shop.client.options(API)
    assert preflight.status_code == 200
    for response in (*answers, preflight):
        assert response.headers.get("access-control-allow-origin") == ("*" if cors else None)
    assert ("Content-Type" in preflight.headers.get("access-control-allow-headers", "")) == cors
    assert (await shop.client.put(API)).status_code == 405


@pytest.mark.skipif(not IS_1_0, reason="Datasette 0.65 has no list of CORS origins")
@pytest.mark.parametrize(
    ("origin", "expected"),
    [("https://a.example", "https://a.example"), ("https://b.example", None)],
)
async def test_cors_origins(shop_file, origin, expected):
    shop = serve(shop_file, config={"cors": {"origins": ["https://a.example"]}})
    headers = {"origin": origin}
    paths = (f"{API}?_like=1", f"{API}?_like=999", f"{PAGE}/thumbnail/1")
    responses = [await get(shop, path, headers=headers) for path in paths]
    for response in (*responses, await shop.client.options(API, headers=headers)):
        assert response.headers.get("access-control-allow-origin") == expected
        assert "Origin" in response.headers["vary"]


async def test_a_cached_thumbnail_does_not_outlive_its_row(tmp_path):
    shop, url = serve(make_shop(tmp_path)), f"{PAGE}/thumbnail/4"
    first = await get(shop, url)
    assert first.headers["content-type"] == "image/jpeg"
    assert Image.open(io.BytesIO(first.content)).size == (32, 24)
    cached = {"if-none-match": first.headers["etag"]}
    assert (await get(shop, url, headers=cached)).status_code == 304

    with open_database(tmp_path / "shop.db") as db:
        other = db["photos_colorhist_thumbs"].get(1)["thumbnail"]
        db["photos_colorhist_thumbs"].update(4, {"thumbnail": other})
    assert (await get(shop, url, headers=cached)).content == other
    with open_database(tmp_path / "shop.db") as db:
        db["photos"].update(4, {"path": "other.png"})
    assert (await get(shop, url, headers=cached)).status_code == 404
