"""The search page's filter form, facet menus and embedded links, without JavaScript."""

from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest
from support.serving import find_in_page, get, get_card_keys, get_links, serve
from support.shop import PAGE, ingest_table, open_database


@pytest.fixture(scope="module")
def stock_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("stock") / "shop.db"
    cells = ["yes", "yes", "no", "No ", "Émail", "", "maybe"]
    with open_database(path) as db:
        rows = [{"id": n, "path": f"{n}.png", "stock": cell} for n, cell in enumerate(cells, 1)]
        db["photos"].insert_all(rows, pk="id")
        ingest_table(db, "photos", ["id"])
    return path


@pytest.mark.parametrize(
    "operator, value, expected",
    [
        ("exact", "Yes", [1, 2]),
        ("exact", "yes ", [1, 2]),
        ("exact", "NO", [3, 4]),
        ("exact", "émail", [5]),
        ("not", "No", [1, 2, 5, 6, 7]),
        ("contains", " May ", [7]),
        ("isblank", "", [6]),
        ("exact", "never", []),
        ("exact", " ", [1, 2, 3, 4, 5, 6, 7]),
    ],
)
async def test_a_typed_value_ignores_case_and_outer_spaces(stock_file, operator, value, expected):
    fields = {"_filter_column": "stock", "_filter_op": operator, "_filter_value": value}
    page = await get(serve(stock_file), f"{PAGE}?{urlencode(fields)}")
    assert sorted(map(int, get_card_keys(page))) == expected


async def test_a_menu_at_the_row_limit_says_that_it_is_incomplete(stock_file):
    datasette = serve(stock_file, settings={"max_returned_rows": 5})
    page = await get(datasette, f"{PAGE}?_facet=id&_facet=stock&_facet_size=max")
    assert find_in_page(page, r"These are the (\d+) most common") == ["5"]


@pytest.mark.parametrize("query", ["", "&_like=1", "&_color=red&_has_color=red", "&_color=rde"])
async def test_every_link_of_an_embedded_page_keeps_the_sites_filter(stock_file, query):
    datasette = serve(stock_file)
    page = await get(datasette, f"{PAGE}?_embed=1&stock=yes&_facet=stock{query}")
    urls = {url for url in get_links(page) if urlsplit(url).path == PAGE}
    assert urls
    for url in urls:
        pairs = parse_qsl(urlsplit(url).query)
        assert ("_embed", "1") in pairs
        if ("stock", "yes") not in pairs:
            assert set(get_card_keys(await get(datasette, url))) <= {"1", "2"}
