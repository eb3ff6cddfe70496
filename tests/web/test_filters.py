"""Filters and options on our own addresses are applied as meant, or refused."""

import json
from itertools import zip_longest
from urllib.parse import urlencode

import pytest
from datasette import hookimpl
from datasette.filters import FilterArguments
from support.serving import find_in_page, get, get_card_keys, get_json_keys, register_plugin, serve
from support.shop import API, IMAGES, PAGE, ingest_table, open_database

CENTS = [500, 1999, 2000, 4999, 5000, 129950, None]
TYPED = ["5", "$19.99", "20,00 €", "49.99", "50.00", "1,299.50", "ask"]


@pytest.fixture(scope="module")
def prices(tmp_path_factory):
    """The same seven prices as a REAL column, as a view works them out and as a CSV has them."""
    path = tmp_path_factory.mktemp("prices") / "shop.db"
    with open_database(path) as db:
        db.execute(
            "create table stock (id integer primary key, path, cents, real real, csv text, "
            "code text, seen datetime)"
        )
        for id, (cents, text) in enumerate(zip(CENTS, TYPED, strict=True), 1):
            real = "" if cents is None else cents / 100
            row = id, f"{id}.png", cents, real, text, f"00{id}", f"{2016 + id}-06-01"
            db.execute("insert into stock values (?, ?, ?, ?, ?, ?, ?)", row)
        db.create_view(
            "photos", "select *, cents / 100.0 as computed, id > 4 as in_stock from stock"
        )
        ingest_table(db, "photos", ["id"])
    return serve(path)


async def fetch_filtered_keys(site, **filters):
    return sorted(get_json_keys(await get(site, f"{API}?_color=red&{urlencode(filters)}")))


@pytest.mark.parametrize("column", ["real", "computed", "csv"])
@pytest.mark.parametrize(
    "operator, text, expected",
    [
        ("lt", "49.99", [1, 2, 3]),
        ("lte", "49.99", [1, 2, 3, 4]),
        ("gt", "19.99", [3, 4, 5, 6]),
        ("gte", " 50 ", [5, 6]),
        ("gt", "-1", [1, 2, 3, 4, 5, 6]),
        ("lt", ".5e1", []),
        ("exact", "20", [3]),
        ("in", "5,49.990", [1, 4]),
        ("in", "[50, 1299.5]", [5, 6]),
    ],
)
async def test_numbers_are_compared_as_numbers(prices, column, operator, text, expected):
    assert await fetch_filtered_keys(prices, **{f"{column}__{operator}": text}) == expected


async def test_other_columns_keep_their_meaning(prices):
    assert await fetch_filtered_keys(prices, in_stock=1) == [5, 6, 7]
    assert await fetch_filtered_keys(prices, in_stock__not=1) == [1, 2, 3, 4]
    assert await fetch_filtered_keys(prices, csv="ask") == [7]
    assert await fetch_filtered_keys(prices, csv__not="20") == [1, 2, 4, 5, 6, 7]
    assert await fetch_filtered_keys(prices, code="002") == [2]
    assert await fetch_filtered_keys(prices, code="2") == []
    assert await fetch_filtered_keys(prices, seen__gt="2022") == [7]
    assert await fetch_filtered_keys(prices, seen__lt="2018-12") == [1, 2]


@pytest.mark.parametrize("column", ["real", "computed", "csv"])
@pytest.mark.parametrize("text", ["$50", "49,99", "", "nan", "inf", "1_000"])
async def test_what_is_no_number_is_refused(prices, column, text):
    answer = await get(prices, f"{API}?_color=red&{urlencode({f'{column}__lt': text})}")
    assert answer.status_code == 400
    assert column in answer.json()["error"]


def serve_prices(tmp_path, cells, column_type="text"):
    with open_database(tmp_path / "shop.db") as db:
        db.execute(f"create table photos (id integer primary key, path, price {column_type})")
        for id, cell in enumerate(cells, 1):
            db.execute("insert into photos values (?, ?, ?)", [id, f"{id}.png", cell])
        ingest_table(db, "photos", ["id"])
    return serve(tmp_path / "shop.db")


@pytest.mark.parametrize(
    "cells",
    [
        ["$9", "$120", "$1,299"],
        ["9", "120", "1,299"],
        ["9.50", "120.00", "1,299"],
        ["9.00 USD", "120.00 USD", "1299.00 USD"],
        ["$9.00 CAD", "US$120", "USD 1,299"],
        ["9 €", "120 €", "1.299 €"],
        ["9,50", "120", "1.299"],
        ["9,- kr.", "120,50 kr", "1\xa0299,00\xa0kr"],
        ["CHF 9.-", "Fr. 120.50", "CHF 1'299.00"],
        ["-$90.00", "R$ 120,00", "₩1,299"],
        ["9", "120", "1299", "N/A", "N/A", "sold", "on request"],
    ],
    ids=" ".join,
)
async def test_prices_as_exports_write_them(tmp_path, cells):
    site = serve_prices(tmp_path, cells)
    assert await fetch_filtered_keys(site, price__lt=50) == [1]
    assert await fetch_filtered_keys(site, price__gt=50) == [2, 3]
    assert await fetch_filtered_keys(site, price__gte=1299, price__lte=1299) == [3]


DATES = ["1467", "1650s", "ca. 1485\u201395", "17th century", "500 BC", "June 1889", "n.d.", ""]
TIMESTAMPS = ["2023-12-31", "2024-06-01T10:00", "2024:06:02 09:00:00", "06/01/2024", None]


@pytest.fixture(scope="module")
def dates(tmp_path_factory):
    path = tmp_path_factory.mktemp("dates") / "shop.db"
    prices = ["9", "120", "1299", "$20", "sold June 2019"]
    with open_database(path) as db:
        db.execute("create table photos (id integer primary key, path, year, added, price)")
        for id, cells in enumerate(zip_longest(DATES, TIMESTAMPS, prices), 1):
            db.execute("insert into photos values (?, ?, ?, ?, ?)", [id, f"{id}.png", *cells])
        ingest_table(db, "photos", ["id"])
    return serve(path)


@pytest.mark.parametrize(
    "query, expected, expected_unreadable",
    [
        ("year__lt=1700", [1, 2, 3, 4, 5], {"year": 1}),
        ("year__gt=1467&year__lte=1889", [2, 3, 4, 6], {"year": 1}),
        ("year__lt=0&id__lt=7", [5], {"year": 0, "id": 0}),
        ("year__century=1600", [2, 4], {"year": 1}),
        ("year__decade=1480", [3], {"year": 1}),
        ("year__year=-500", [5], {"year": 1}),
        ("added__gte=2024", [2, 3, 4], {"added": 0}),
        ("added__gte=2024-06-01", [2, 3], {"added": 1}),
        ("added__lte=2024-06-01", [1, 2], {"added": 1}),
        ("added__gt=2024/06/01", [3], {"added": 1}),
        ("added__lt=2024-06-01 11:00", [1, 2], {"added": 1}),
        ("price__gt=50", [2, 3], {"price": 1}),
        ("path__gte=7.p", [7, 8], None),
    ],
)
async def test_comparisons_count_unreadable_cells(dates, query, expected, expected_unreadable):
    response = await get(dates, f"{API}?{query}")
    assert sorted(get_json_keys(response)) == expected
    assert response.json().get("unreadable") == expected_unreadable
    notices = find_in_page(await get(dates, f"{PAGE}?{query}"), r"out (\d+) picture whose (\w+)")
    assert notices == [("1", name) for name, count in (expected_unreadable or {}).items() if count]


@pytest.mark.parametrize(
    "query, expected_hint",
    [
        ("added__gte=06/01/2024", "2024-06-01"),
        ("added__gte=1 June 2024", "2024-06-01"),
        ("added__gte=2024-6-1", "2024-06-01"),
        ("added__gte=2024-13-01", "2024-06-01"),
        ("added__gte=20240601", "2024-06-01"),
        ("added__gte=yesterday", "2024-06-01"),
        ("added__date=06/01/2024", "2024-06-01"),
        ("year__lt=17th century", "1890"),
        ("year__lt=1700-01-01", "use a year"),
        ("year__decade=1650s", "first year"),
    ],
)
async def test_an_unreadable_value_is_refused_with_the_form_to_use(dates, query, expected_hint):
    response = await get(dates, f"{API}?{query}")
    assert response.status_code == 400 and expected_hint in response.json()["error"]


async def test_text_late_in_a_column_of_numbers_is_read_too(tmp_path):
    site = serve_prices(tmp_path, [5, "1,299.00"], "real")
    with open_database(tmp_path / "shop.db") as db:
        db["photos"].insert_all({"id": -n, "price": n} for n in range(1, 500))
    assert await fetch_filtered_keys(site, price__gt=50) == [2]


@pytest.mark.parametrize("cell", ["1,299", "1.299 €", "12 cm", "SKU 120", "1975.1.123"])
async def test_a_cell_that_is_not_plainly_one_number_is_named(tmp_path, cell):
    answer = await get(serve_prices(tmp_path, [cell]), f"{API}?_color=red&price__lt=5")
    assert answer.status_code == 400
    assert repr(cell) in answer.json()["error"]


@pytest.mark.parametrize("path", [API, PAGE])
@pytest.mark.parametrize("name", ["_threshold", "_has_colour", "_has_color__nope"])
async def test_an_unknown_option_is_refused(shop, path, name):
    answer = await get(shop, f"{path}?_like=1&{name}=red")
    assert answer.status_code == 400
    assert name.removesuffix("__nope") in answer.text


async def test_another_plugins_option_is_not_unknown(shop):
    class Before:
        @hookimpl
        def filters_from_request(self, request):
            if year := request.args.get("_before"):
                return FilterArguments(["year < :year"], {"year": int(year)})
            return None

    with register_plugin(Before()):
        assert get_json_keys(await get(shop, f"{API}?_like=1&_before=1904")) == [2, 3]


async def test_a_shared_link_opens_whatever_was_added_to_it(shop):
    plain = get_card_keys(await get(shop, f"{PAGE}?_like=1"))
    tracked = "_like=1&ref=x&igshid=y&mc_cid=z&_ga=2"
    assert get_json_keys(await get(shop, f"{API}?{tracked}")) == list(map(int, plain[:20]))
    page = await get(shop, f"{PAGE}?{tracked}&campaign=spring&cid=4")
    assert get_card_keys(page) == plain
    assert find_in_page(page, 'id="ch-ignored">.*?: (.*?)<') == ["campaign, cid"]
    assert (await get(shop, f"{API}?_like=1&campaign=spring")).status_code == 400


async def test_odd_keys_each_have_their_own_address(tmp_path):
    keys = [7, "7", 7.5, "7.50", "", float("inf"), "inf", "~", -3, "-3"]
    with open_database(tmp_path / "shop.db") as db:
        db.execute("create table photos (id primary key, path)")
        for number, key in enumerate(keys, 1):
            db.execute("insert into photos values (?, ?)", [key, f"{number}.png"])
        ingest_table(db, "photos", ["id"])
        stored = dict(db.execute("select id, thumbnail from photos_colorhist_thumbs"))
    site = serve(tmp_path / "shop.db")
    answer = await site.client.post(API, content=IMAGES[1])
    results = json.loads(answer.text, parse_constant=pytest.fail)["results"]
    assert {result["key"] for result in results} == set(keys)
    for result in results:
        path = result["thumbnail"].removeprefix("http://localhost")
        assert (await get(site, path)).content == stored[result["key"]]
        like = urlencode({"_like": path.rpartition("/")[2]})
        assert set(get_json_keys(await get(site, f"{API}?{like}"))) == set(keys) - {result["key"]}
