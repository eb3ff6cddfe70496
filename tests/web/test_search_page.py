from urllib.parse import urlencode

import pytest
from datasette.utils import tilde_encode
from support.serving import find_in_page, get, get_card_keys, get_json_keys, serve
from support.shop import API, IMAGES, PAGE, PHOTOS, ingest_table, make_shop, open_database

MARKUP = '<b>"it\'s" `a` & 100% / ~é, :p0</b>'


def get_links_by_class(response, kind):
    return find_in_page(response, f'class="ch-{kind}" href="(.*?)"')


async def assert_sql_gives_the_results(datasette, page, query):
    results = (await get(datasette, f"{page}.json?{query}")).json()["results"]
    assert results
    [sql] = find_in_page(await get(datasette, f"{page}?{query}"), "<pre>(.*?)</pre>")
    rows = await datasette.get_database(page.split("/")[1]).execute(sql)
    keys = [item["key"] if isinstance(item["key"], list) else [item["key"]] for item in results]
    expected = [
        (pytest.approx(item["score"]), *key) for item, key in zip(results, keys, strict=True)
    ]
    assert [tuple(row)[: len(expected[0])] for row in rows] == expected


async def test_the_page_opens_on_every_row_that_passes_the_filters(shop):
    assert len(set(get_card_keys(await get(shop, PAGE)))) == PHOTOS
    assert sorted(get_card_keys(await get(shop, f"{PAGE}?year__lt=1904&_has_color=red"))) == [
        "1",
        "2",
    ]


async def test_the_page_shows_what_the_api_gives(shop):
    query = "_like=9&_method=quad&year__gt=1903&_size=8&_next=8"
    page = await get(shop, f"{PAGE}?{query}")
    keys = get_json_keys(await get(shop, f"{API}?{query}"))
    assert get_card_keys(page) == list(map(str, keys))
    assert get_links_by_class(page, "label") == [f"/shop/photos/{key}" for key in keys]
    more = f"{PAGE}?_like={keys[0]}&_method=quad&year__gt=1903&_size=8"
    assert get_links_by_class(page, "picture")[0] == more


@pytest.mark.parametrize(
    "query",
    [
        "_like=9",
        "_like=9&_next=5",
        "_like=9&_hist=lab",
        "_like=9&_method=quad&year__gt=1910&title__contains=odd",
        "_like=9&_method=euclid&_hist=subject&_search=even",
        f"_like=4&_mask={'01' * 32}&_dh=90&_ds=0.5&_min_votes=0",
        "_like=3&_group=product",
        "_like=3&_group=product&_method=intersect&_next=5&id__notin=5,7",
        "_color=navy:60,red:20&_where=id+%25+2+--+odd",
        "_color=102030&_has_color=blue:30,brown:10",
        "_color=red&_has_color=blue",
        "_color=red&_has_color=d7af7d&_has_color=285ad2",
        "_color=red&_method=quad",
        "_like=4&_crop=0,0,1,0.4&_min_score=0.01",
        "_like=4&_keys=[1,2,3,9]&year__gt=1901.5",
        "_sketch=2x1:285ad2,&_group=product",
    ],
)
async def test_the_sql_shown_gives_the_same_results(shop, query):
    await assert_sql_gives_the_results(shop, PAGE, f"{query}&_size=5")


async def test_the_sql_link_runs(shop):
    page = await get(shop, f"{PAGE}?_like=1&_size=1&year__gt=1900")
    [link] = find_in_page(page, 'href="([^"]*)">Run and edit')
    assert "Even photo 2" in (await get(shop, link, follow_redirects=True)).text


def rows(make):
    return [make(number) for number in (1, 2, 3)]


TABLES = {
    "compound": (
        rows(lambda n: {"rank": f"{MARKUP}{n}", "b c": n, "path": f"{n}.png"}),
        {"pk": ("rank", "b c")},
        {"keys": ["rank", "b c"]},
    ),
    MARKUP: (
        rows(lambda n: {"key": f"a.json/{n} +", "name": MARKUP, MARKUP: f"{n}.png"}),
        {"pk": "key"},
        {"keys": ["key"], "source": MARKUP},
    ),
    "hit": (rows(lambda n: {"path": f"a b/{n}.png"}), {}, {"keys": ["path"]}),
    "digits": (
        rows(lambda n: {"id": f"00{n}", "path": f"{n}.png"}),
        {"pk": "id"},
        {"keys": ["id"]},
    ),
    "blobs": (
        rows(lambda n: {"data": IMAGES[n]}),
        {},
        {"keys": [], "source": "data", "kind": "blob"},
    ),
}


@pytest.mark.parametrize("table", TABLES)
async def test_every_kind_of_key_and_name(tmp_path, table):
    content, creation, indexing = TABLES[table]
    with open_database(tmp_path / "odd.db") as db:
        db[table].insert_all(content, **creation)
        ingest_table(db, table, **indexing)
    odd, path = serve(tmp_path / "odd.db"), f"/odd/{tilde_encode(table)}/-/colorhist"
    red = await get(odd, f"{path}?_color=c81e1e")
    first, second, third = get_card_keys(red)
    assert max(map(len, find_in_page(red, 'class="ch-label".*?>(.*?)<'))) <= len(MARKUP)
    like = await get(odd, get_links_by_class(red, "picture")[0])
    assert get_card_keys(like) == [second, third]
    why = await get(odd, get_links_by_class(like, "score")[0])
    for page in (red, like, why, await get(odd, "/-/colorhist")):
        assert page.status_code == 200
        assert "<b>" not in page.text
    thumbnail = (await get(odd, f"{path}.json?_color=red")).json()["results"][0]["thumbnail"]
    for url in (
        thumbnail.removeprefix("http://localhost"),
        *find_in_page(red, '<img src="(.*?)"'),
        *get_links_by_class(red, "label"),
    ):
        assert (await get(odd, url)).status_code == 200, url
    column = next(iter(content[0]))
    filters = {"_like": first, f"{column}__notnull": 1, "_has_color": "red"}
    await assert_sql_gives_the_results(odd, path, urlencode(filters))


async def test_parameters_stay_text(shop):
    for name in ("_color", "_sketch", "_like", "_search", "_method", "title__not", MARKUP):
        for start in ("?", "?_like=1&", "/why/2?", "/why/2?_like=1&"):
            page = await get(shop, f"{PAGE}{start}{urlencode({name: MARKUP})}")
            assert page.status_code in (200, 400, 404)
            assert "<b>" not in page.text
            assert "&lt;b&gt;" in page.text or "/why/" in start
    await assert_sql_gives_the_results(
        shop, PAGE, urlencode({"_like": 1, "_size": 5, "title__not": MARKUP})
    )


async def test_labels_and_sources_of_a_table_without_thumbnails(tmp_path):
    with open_database(tmp_path / "web.db") as db:
        sources = ["https://example.com/a/1.png?x=y", "javascript:2.png", "a/3.png"]
        db["links"].insert_all(
            [
                {"id": n, "url": url, "note": "Blue" if n == 3 else None}
                for n, url in enumerate(sources, 1)
            ],
            pk="id",
        )
        ingest_table(db, "links", ["id"], "url", thumbnails=False)
    config = {"databases": {"web": {"tables": {"links": {"label_column": "note"}}}}}
    web = serve(tmp_path / "web.db", config=config)
    page = await get(web, "/web/links/-/colorhist?_color=c81e1e")
    assert find_in_page(page, 'class="ch-label".*?>(.*?)<') == ["1.png", "javascript:2.png", "Blue"]
    assert get_links_by_class(page, "source") == sources[:1]
    assert "<img" not in page.text
    answer = await get(web, "/web/links/-/colorhist.json?_like=1")
    assert answer.json()["results"][0]["thumbnail"] is None


async def test_an_error_keeps_the_page_and_offers_to_remove_the_filter(shop):
    page = await get(shop, f"{PAGE}?_like=1&yaer=1")
    assert page.status_code == 400
    assert "no column 'yaer'" in find_in_page(page, 'role="alert">(.*?)<')[0]
    assert find_in_page(page, 'href="([^"]*)" data-remove="[^"]*" title="Remove this filter"') == [
        f"{PAGE}?_like=1"
    ]


async def test_a_table_pages_sorting_is_not_shown_as_a_filter(shop):
    page = await get(shop, f"{PAGE}?_like=1&_sort=year&_facet=year&year__gt=1900")
    assert find_in_page(page, 'title="Remove this filter">(.*?) <') == ["year > 1900"]


async def test_the_page_says_when_nothing_has_the_colour(shop):
    for color, is_far_off in (("green", True), ("red", False)):
        page = await get(shop, f"{PAGE}?_color={color}&id__lt=7")
        assert ("No picture is a close match" in page.text) == is_far_off


async def test_the_list_of_tables_says_how_to_ingest_when_it_is_empty(shop):
    assert "colorhist ingest" in (await get(serve(), "/-/colorhist")).text
    assert "colorhist ingest" not in (await get(shop, "/-/colorhist")).text


async def test_every_link_respects_base_url(tmp_path):
    shop = serve(make_shop(tmp_path), settings={"base_url": "/under/"})
    for path in ("/-/colorhist", f"{PAGE}?_like=1&_size=2&_next=2", f"{PAGE}/why/2?_like=1"):
        urls = find_in_page(await get(shop, path), '(?:href|src|action|-url)="(/.*?)"')
        assert len(urls) > 5
        assert [url for url in urls if not url.startswith("/under/")] == []
    answer = (await get(shop, f"{API}?_like=1")).json()
    assert answer["next_url"].startswith(f"http://localhost/under{API}?")
    assert answer["results"][0]["thumbnail"] == f"http://localhost/under{PAGE}/thumbnail/2"
