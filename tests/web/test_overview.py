import numpy as np
import pytest
from support.serving import find_in_page, get, get_json_keys, get_links, serve
from support.shop import PAGE, PHOTOS, ingest_table, make_shop, open_database

from datasette_colorhist.aggregates import overview

OVERVIEW = f"{PAGE}/overview"
MUSEUM = "/museum/images/-/colorhist"
RED, BLUE, SAND = "#c81e1e", "#285ad2", "#d7af7d"
MARKUP = "<b>Arms & 100%"


@pytest.fixture(scope="module")
def museum_file(tmp_path_factory):
    """Images 1 and 2 are red, 3 is blue, 4 and 5 are half blue and half sand, and 6 is sand."""
    path = tmp_path_factory.mktemp("museum") / "museum.db"
    departments = ["Prints", "Prints", MARKUP, MARKUP, MARKUP, None]
    years = [1889, 1890, 1899, 1900, -5, None]
    taken = ["2019-05-01T10:00:00", "2019-12-31", "2021-01-01", "2021-02-02", "2021-03-03", ""]
    dates = ["1650s", "1650", "ca. 1485\N{EN DASH}95", "probably 1659", "unknown", ""]
    directories = 3 * ["2023-06-14 Wedding"] + 2 * ["2023-08-02 Iceland"] + [""]
    with open_database(path) as db:
        db["objects"].insert_all(
            (
                {"id": n, "department": name, "date": dates[n - 1]}
                for n, name in enumerate(departments, 1)
            ),
            pk="id",
        )
        rows = [
            {
                "id": n,
                "object": n,
                "path": f"{n}.png",
                "year": year,
                "taken": date,
                "width": 1900 + n,
                "folder": directories[n - 1],
                "candidate_id": 1000 + 100 * n,
            }
            for n, (year, date) in enumerate(zip(years, taken, strict=True), 1)
        ]
        db["images"].insert_all(rows, pk="id", foreign_keys=[("object", "objects", "id")])
        ingest_table(db, "images", ["id"])
    return path


@pytest.fixture
def museum(museum_file):
    return serve(museum_file)


async def fetch_overview(datasette, path):
    response = await get(datasette, path)
    assert response.status_code == 200, response.text
    return response.json() if ".json" in path else response


def get_fractions(palette):
    return {item["hex"]: pytest.approx(item["share"], abs=0.02) for item in palette}


def parse_groups(page):
    return find_in_page(page, '<li>\\s*<a href="[^"]*" title="(.*?)"')


async def test_palettes_hold_the_images_own_colours_in_their_shares(museum):
    actual = await fetch_overview(
        museum, f"{MUSEUM}/overview.json?_by=objects.department&id__not=2"
    )
    assert actual["count"] == 5
    assert get_fractions(actual["palette"]) == {BLUE: 0.4, SAND: 0.4, RED: 0.2}
    assert [
        (item["value"], item["count"], get_fractions(item["palette"])) for item in actual["groups"]
    ] == [
        (MARKUP, 3, {BLUE: 2 / 3, SAND: 1 / 3}),
        ("Prints", 1, {RED: 1}),
        (None, 1, {SAND: 1}),
    ]
    assert actual["groups"][1]["palette"][0]["name"] == "red"


async def test_the_json_keeps_values_as_they_are_and_says_when_it_stops_short(shop):
    actual = await fetch_overview(shop, f"{OVERVIEW}.json?_by=year&_size=3")
    assert ([item["value"] for item in actual["groups"]], actual["truncated"]) == (
        [1901, 1902, 1903],
        True,
    )
    red = await fetch_overview(shop, f"{OVERVIEW}.json?_main_color=red&id__lt=7")
    assert (red["count"], red["groups"], red["truncated"]) == (2, [], False)


async def test_a_sample_is_the_same_each_time_and_leaves_counts_exact(shop, monkeypatch):
    whole = await fetch_overview(shop, f"{OVERVIEW}.json")
    monkeypatch.setattr(overview, "SAMPLE_ROWS", 4)
    first, second = [await fetch_overview(shop, f"{OVERVIEW}.json") for _ in range(2)]
    assert first == second != whole
    assert first["count"] == PHOTOS


@pytest.mark.parametrize(
    ("by", "groups", "keys"),
    [
        ("year", ["-5", "1889", "1890", "1899", "1900"], [[5], [1], [2], [3], [4]]),
        ("year&_bin=decade", ["-10 to -1", "1880s", "1890s", "1900s"], [[5], [1], [2, 3], [4]]),
        (
            "year&_bin=century&id__gt=1",
            ["-100 to -1", "1800 to 1899", "1900 to 1999"],
            [[5], [2, 3], [4]],
        ),
        ("objects.date&_bin=decade", ["1480s", "1650s"], [[3], [1, 2, 4]]),
        ("objects.date", ["1485", "1650", "1659"], [[3], [1, 2], [4]]),
        (
            "objects.date&_bin=none&id__lt=4",
            ["1650", "1650s", "ca. 1485\N{EN DASH}95"],
            [[2], [1], [3]],
        ),
        ("folder", ["2023-06-14 Wedding", "2023-08-02 Iceland", "Blank"], [[1, 2, 3], [4, 5], [6]]),
        ("folder&_bin=year", ["2023"], [[1, 2, 3, 4, 5]]),
        ("candidate_id&id__lt=3", ["1100", "1200"], [[1], [2]]),
        ("taken&_bin=none&id__lt=3", ["2019-05-01T10:00:00", "2019-12-31"], [[1], [2]]),
        ("taken", ["2019", "2021"], [[1, 2], [3, 4, 5]]),
        ("objects.department", [MARKUP, "Prints", "No value"], [[3, 4, 5], [1, 2], [6]]),
        ("width&id__lt=3", ["1901", "1902"], [[1], [2]]),
    ],
)
async def test_each_bar_leads_to_just_its_own_images(museum, by, groups, keys):
    page = await fetch_overview(museum, f"{MUSEUM}/overview?_by={by}")
    assert [title.rpartition(":")[0] for title in parse_groups(page)] == groups
    assert MARKUP not in page.text
    bars = find_in_page(page, '<ol class="ch-groups">(.*)</ol>')[0].split("<li>")[1:]
    for bar, expected in zip(bars, keys, strict=True):
        for link in bar.split('href="')[1:3]:
            url = link.split('"')[0].replace("colorhist?", "colorhist.json?")
            assert sorted(get_json_keys(await get(museum, url))) == expected


async def test_the_page_offers_the_columns_worth_choosing_and_takes_the_best(museum):
    page = await fetch_overview(museum, f"{MUSEUM}/overview")
    assert find_in_page(page, '#groups"[^>]*>(.*?)<') == [
        "objects.department",
        "folder",
        "year",
        "taken",
        "objects.date",
    ]
    assert find_in_page(page, "<h2>(.*?)<") == ["By department"]


async def test_the_default_period_is_the_shortest_that_fits_and_the_control_changes_it(shop):
    page = await fetch_overview(shop, f"{OVERVIEW}?_by=year")
    assert [title[:5] for title in parse_groups(page)] == ["1900s", "1910s", "1920s", "1930s"]
    assert find_in_page(page, 'aria-current="true">(.*?)<') == ["Decade"]
    [json_url] = find_in_page(page, 'href="([^"]*)"[^>]*>This data as JSON')
    groups = (await fetch_overview(shop, json_url))["groups"]
    assert [(item["value"], item["count"]) for item in groups] == [
        (1900, 9),
        (1910, 10),
        (1920, 10),
        (1930, 1),
    ]
    for label, group_count in ("Year", PHOTOS), ("Century", 1), ("Each value", 24):
        [url] = find_in_page(page, f'href="([^"]*)#groups"[^>]*>{label}<')
        assert len(parse_groups(await fetch_overview(shop, url))) == group_count
    assert len(parse_groups(await fetch_overview(shop, f"{OVERVIEW}?_by=year&id__lte=24"))) == 24


async def test_rows_without_a_year_are_counted_apart_from_omitted_groups(museum):
    query = "?_by=objects.date&_bin=decade&_size=1"
    page = await fetch_overview(museum, f"{MUSEUM}/overview{query}")
    assert "2 pictures with no readable year" in page.text
    assert "1 picture in smaller groups" in page.text
    actual = await fetch_overview(museum, f"{MUSEUM}/overview.json{query}")
    assert (
        [item["value"] for item in actual["groups"]],
        actual["no_year"],
        actual["truncated"],
    ) == ([1650], 2, True)
    actual = await fetch_overview(
        museum, f"{MUSEUM}/overview.json?_by=objects.department&_bin=year"
    )
    assert (actual["groups"], actual["no_year"]) == ([], 6)


@pytest.mark.parametrize("route", ["overview", "overview.json"])
@pytest.mark.parametrize(
    ("query", "hint"), [("_by=year&_bin=month", "decade"), ("_bin=year", "_by=")]
)
async def test_an_invalid_bin_is_refused(shop, route, query, hint):
    response = await get(shop, f"{PAGE}/{route}?{query}")
    assert (response.status_code, hint in response.text) == (400, True)


async def test_many_groups_are_capped_and_the_rest_counted(shop):
    page = await fetch_overview(shop, f"{OVERVIEW}?_by=title")
    assert len(parse_groups(page)) == 24
    assert "Not shown: 6 pictures" in page.text
    [more] = find_in_page(page, 'href="([^"]*)#groups"[^>]*>Show more')
    assert len(parse_groups(await fetch_overview(shop, more))) == PHOTOS


async def test_the_mosaic_follows_the_rainbow(museum):
    page = await fetch_overview(museum, f"{MUSEUM}/overview?id__in=1,3,6")
    assert find_in_page(page, r"_like=(\d+)") == ["1", "6", "3"]


async def test_a_hidden_table_or_parent_gives_nothing_away(museum_file):
    def build_deny_config(table):
        return serve(
            museum_file, config={"databases": {"museum": {"tables": {table: {"allow": False}}}}}
        )

    for route in ("overview", "overview.json"):
        assert (await get(build_deny_config("images"), f"{MUSEUM}/{route}")).status_code == 403
        requested = await get(
            build_deny_config("objects"), f"{MUSEUM}/{route}?_by=objects.department"
        )
        assert requested.status_code == 400
    assert (
        "department"
        not in (await fetch_overview(build_deny_config("objects"), f"{MUSEUM}/overview")).text
    )


async def test_no_rows_is_no_error(shop):
    assert "0 pictures" in (await fetch_overview(shop, f"{OVERVIEW}?_by=year&year=1")).text
    actual = await fetch_overview(shop, f"{OVERVIEW}.json?_by=year&year=1")
    assert (actual["palette"], actual["groups"]) == ([], [])


async def test_an_embedded_overview_has_no_frame(shop):
    assert "Powered by" in (await fetch_overview(shop, OVERVIEW)).text
    assert "Powered by" not in (await fetch_overview(shop, f"{OVERVIEW}?_embed=1")).text


async def test_every_link_respects_base_url(tmp_path):
    page = await fetch_overview(
        serve(make_shop(tmp_path), settings={"base_url": "/under/"}), OVERVIEW
    )
    own = [
        url for url in get_links(page) + find_in_page(page, 'src="(.*?)"') if url.startswith("/")
    ]
    assert len(own) > PHOTOS
    assert [url for url in own if not url.startswith("/under/")] == []


def test_rows_are_split_by_code_as_a_plain_loop_would():
    random = np.random.default_rng(0)
    codes, mask = random.integers(0, 400, 3000), random.random(3000) < 0.5
    included_codes = random.permutation(450)[:300].tolist()
    assert [item.tolist() for item in overview.split_by_code(codes, mask, included_codes)] == [
        np.flatnonzero(mask & (codes == code)).tolist() for code in included_codes
    ]


@pytest.mark.parametrize(
    "cells",
    [
        ["10", "10.0", "$10", 10, 10.5, " 10"],
        ["1650", "1650s", 1650, "1650-01-01", "c. 1650", None],
        ["[1]", "a,b", "A,B", "007", "7", " "],
    ],
)
async def test_links_keep_the_rows_of_untidy_values(tmp_path, cells):
    with open_database(tmp_path / "museum.db") as db:
        db.execute("create table images (id integer primary key, path, cell text)")
        for key, cell in enumerate(cells, 1):
            db.execute("insert into images values (?, ?, ?)", [key, f"{key}.png", cell])
        ingest_table(db, "images", ["id"])
    museum = serve(tmp_path / "museum.db")
    for bin_name in ("none", "decade"):
        page = await fetch_overview(museum, f"{MUSEUM}/overview?_by=cell&_bin={bin_name}")
        urls = find_in_page(page, r'<li>\s*<a href="([^"]*)" title=')
        counts = find_in_page(page, r"<small>(\d+)</small>")
        assert urls or bin_name == "decade"
        for url, count in zip(urls, counts, strict=True):
            results = await get(museum, url.replace("colorhist?", "colorhist.json?"))
            assert len(get_json_keys(results)) == int(count), url
