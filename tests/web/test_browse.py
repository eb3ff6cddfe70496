"""Listing with no query, facets, several examples and CSV."""

import csv
import io
import sqlite3
from collections import Counter
from contextlib import closing

import pytest
from support.serving import get, get_json_keys, serve
from support.shop import API, PAGE, PHOTOS, make_shop, open_database

from datasette_colorhist import Collection


@pytest.fixture(scope="module")
def tags(shop_file):
    with closing(sqlite3.connect(shop_file)) as conn:
        conn.row_factory = sqlite3.Row
        return conn.execute("select * from photos join photos_colorhist using (id)").fetchall()


async def fetch_all_keys(shop, query):
    keys, url = [], f"{API}?{query}&_size=7"
    while url:
        response = await get(shop, url.removeprefix("http://localhost"))
        keys += get_json_keys(response)
        assert {result["score"] for result in response.json()["results"]} == {None}
        url = response.json()["next_url"]
    return keys


async def test_with_no_query_every_row_is_listed(shop):
    everything = list(range(1, PHOTOS + 1))
    assert await fetch_all_keys(shop, "") == everything
    assert await fetch_all_keys(shop, "year__gt=1920&_group=product") == everything[20::2]
    shuffles = [await fetch_all_keys(shop, f"_order=shuffle:{seed}") for seed in (1, 2)]
    assert everything != shuffles[0] != shuffles[1]
    assert sorted(shuffles[0]) == everything


@pytest.mark.parametrize("tag", ["hue", "lightness", "colorfulness"])
@pytest.mark.parametrize("sign", ["", "-"])
async def test_orders(shop, tags, tag, sign):
    values = {row["id"]: row[tag] for row in tags}
    keys_listed = [values[key] for key in await fetch_all_keys(shop, f"_order={sign}{tag}")]
    known = sorted((item for item in values.values() if item is not None), reverse=bool(sign))
    assert keys_listed == known + [None] * (PHOTOS - len(known))


@pytest.mark.parametrize("query", ["", "_like=3", "_color=red"])
async def test_facets_count_the_rows_that_pass_the_filters(shop, tags, query):
    facets = "_facet_color=main_color&_facet_color=color_name&_facet=product"
    answer = (await get(shop, f"{API}?{query}&year__lte=1919&{facets}")).json()
    filtered = [row for row in tags if row["year"] <= 1919]
    assert answer["count"] == 19
    assert answer["facets"].keys() == {"main_color", "color_name", "product"}
    for name, facet in answer["facets"].items():
        assert {item["value"]: item["count"] for item in facet} == Counter(
            r[name] for r in filtered
        )
        assert facet == sorted(facet, key=lambda item: -item["count"])


async def test_each_colour_of_a_facet_filters_down_to_its_count(shop):
    facet = (await get(shop, f"{API}?_facet_color=main_color")).json()["facets"]["main_color"]
    for item in facet:
        assert len(await fetch_all_keys(shop, f"_main_color={item['value']}")) == item["count"]


async def test_counts_follow_the_table(tmp_path, monkeypatch):
    monkeypatch.setattr("datasette_colorhist.store.changes.MIN_FILE_AGE_SECONDS", -1)
    shop = serve(make_shop(tmp_path))
    for count in (PHOTOS, PHOTOS - 1):
        answer = (await get(shop, f"{API}?_facet=product&_facet_size=max")).json()
        assert (
            answer["count"] == sum(item["count"] for item in answer["facets"]["product"]) == count
        )
        with open_database(tmp_path / "shop.db") as db:
            db.execute("delete from photos where id = 1")


@pytest.mark.parametrize("method", ["intersect", "quad", "colorwise", "palette", "layout"])
async def test_more_like_these_and_less_like_those(shop, method):
    url = f"{API}?_method={method}&_keys=[1,2,3,4,5,6]"
    if method == "colorwise":
        url += "&_min_votes=0"
    # Blue over sand, and sand over blue, are each something like both blue and sand.
    assert set(get_json_keys(await get(shop, f"{url}&_like=3&_like=6"))[:2]) == {4, 5}
    plain, steered = [
        get_json_keys(await get(shop, f"{url}&_like=4{more}")) for more in ("", "&_unlike=1")
    ]
    assert 1 in plain and 1 not in steered
    assert steered[-1] == 2


async def test_csv_has_the_rows_of_the_json(tmp_path):
    with open_database(make_shop(tmp_path)) as db:
        db["photos"].update(2, {"title": '=cmd|"a,b"\nc'})
        db["photos"].add_column("score", float, not_null_default=-1.5)
    shop = serve(tmp_path / "shop.db")
    results = (await get(shop, f"{API}?_like=1&_size=5")).json()["results"]
    response = await get(shop, f"{PAGE}.csv?_like=1&_size=5")
    assert response.headers["content-type"] == "text/csv; charset=utf-8"
    rows = list(csv.DictReader(io.StringIO(response.text)))
    assert [(int(r["id"]), float(r["_score"])) for r in rows] == [
        (r["key"], r["score"]) for r in results
    ]
    assert [rows[0][name] for name in ("title", "score", "palette")] == [
        '\'=cmd|"a,b"\nc',
        "-1.5",
        "#cd231e:100",
    ]
    assert (await get(shop, f"{PAGE}.csv?_like=999")).status_code == 404


def test_several_examples_bring_what_is_like_each(demo_directory):
    demo = Collection(demo_directory / "demo.db")
    alone = [{hit.key: hit.rank for hit in demo.search(like=key, k=72)} for key in (3, 40)]
    both = [hit.key for hit in demo.search(like=[3, 40], k=5)]
    assert not {3, 40} & set(both)
    assert all(min(ranks[key] for ranks in alone) <= 10 for key in both)
