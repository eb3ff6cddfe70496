"""What the search page offers around its results: counts, objects, suggestions and settings."""

from urllib.parse import urlsplit

import pytest
from support.serving import find_in_page, get, get_card_keys, get_json_keys, serve
from support.shop import API, PAGE, ingest_table, open_database

MUSEUM = "/museum/images/-/colorhist"


@pytest.fixture(scope="module")
def museum_file(tmp_path_factory):
    """Objects 1 to 3 are paintings, and 4 is a vase. Each has two images."""
    path = tmp_path_factory.mktemp("museum") / "museum.db"
    with open_database(path) as db:
        objects = [
            {"id": n, "title": f"Work {n}", "department": "Vases" if n == 4 else "Paintings"}
            for n in range(1, 5)
        ]
        db["objects"].insert_all(objects, pk="id")
        images = [{"id": n, "object_id": (n + 1) // 2, "path": f"{n}.png"} for n in range(1, 9)]
        db["images"].insert_all(images, pk="id", foreign_keys=[("object_id", "objects", "id")])
        ingest_table(db, "images", ["id"], parent="objects")
    return path


def find_link(page, words):
    [url] = find_in_page(page, f'href="([^"]*)"[^>]*>{words}')
    return url


async def test_one_image_is_shown_for_each_object_until_all_are_requested(museum_file):
    museum = serve(museum_file)
    page = await get(museum, MUSEUM)
    assert sorted((int(key) + 1) // 2 for key in get_card_keys(page)) == [1, 2, 3, 4]
    assert "8 pictures, 4 shown" in page.text
    as_json = await get(museum, find_link(page, "JSON"))
    assert list(map(str, get_json_keys(as_json))) == get_card_keys(page)
    assert len(get_card_keys(await get(museum, find_link(page, "Show all")))) == 8


async def test_a_parents_values_are_offered_with_counts_and_lead_back_to_its_table(museum_file):
    museum = serve(museum_file)
    page = await get(museum, f"{MUSEUM}?_all=1")
    vases = await get(museum, find_link(page, "Vases <span>2<"))
    assert sorted(get_card_keys(vases)) == ["7", "8"]
    assert find_link(vases, "Filtered table") == "/museum/objects?department__exact=Vases"


async def test_a_hidden_parent_is_not_offered(museum_file):
    museum = serve(museum_file)
    assert "Vases" in (await get(museum, MUSEUM)).text
    config = {"databases": {"museum": {"tables": {"objects": {"allow": False}}}}}
    museum = serve(museum_file, config=config)
    for path in (MUSEUM, f"{MUSEUM}/picture/7"):
        page = await get(museum, path)
        assert page.status_code == 200
        assert not any(word in page.text for word in ("Vases", "department", "Work 4"))


async def test_settings_give_a_caption_and_a_link(museum_file):
    settings = {"caption": ["objects.department", "id"], "link": "https://a.test/{objects.title}"}
    config = {"plugins": {"datasette-colorhist": settings}}
    page = await get(serve(museum_file, config=config), f"{MUSEUM}?id=7")
    assert find_in_page(page, 'class="ch-details">(.*?)<') == ["Vases · 7"]
    assert find_link(page, "Work 4") == "https://a.test/Work%204"


async def test_a_group_applies_with_no_query(shop):
    page = await get(shop, f"{PAGE}?_group=product")
    assert sorted((int(key) + 1) // 2 for key in get_card_keys(page)) == list(range(1, 16))


async def test_links_to_the_table_and_the_overview_keep_the_filters(shop):
    page = await get(shop, f"{PAGE}?_like=1&_method=quad&_search=odd&_has_color=blue&id__lt=7")
    filters = "?_search=odd&_has_color=blue&id__lt=7"
    assert find_link(page, "Filtered table") == f"/shop/photos{filters}"
    assert find_link(page, "Overview") == f"{PAGE}/overview{filters}"


@pytest.mark.parametrize("words", ['"', '""', '" "', '"odd'])
async def test_stray_quotes_in_words_are_no_error(shop, words):
    page = await get(shop, PAGE, params={"_search": words, "id__lt": 3})
    assert sorted(get_card_keys(page)) == (["1"] if "odd" in words else ["1", "2"])


async def test_a_filter_on_words_joins_an_earlier_one(shop):
    form = "_filter_column=title&_filter_op=contains&_filter_value=photo+3"
    assert get_card_keys(await get(shop, f"{PAGE}?title__contains=odd&{form}")) == ["3"]


async def test_a_large_table_is_counted_only_on_request(shop, monkeypatch):
    monkeypatch.setattr("datasette_colorhist.web.render.counts.MAX_INLINE_COUNT_ROWS", 10)
    page = await get(shop, f"{PAGE}?id__lt=4")
    assert len(get_card_keys(page)) == 3
    assert 'id="ch-count"' not in page.text
    counted = await get(shop, find_link(page, "Count these"))
    assert find_in_page(counted, r'id="ch-count">\s*(\d+) pictures') == ["3"]


async def test_colour_counts_are_those_of_the_api(shop):
    page = await get(shop, f"{PAGE}?year__gt=1903")
    facets = (await get(shop, f"{API}?year__gt=1903&_facet_color=main_color")).json()["facets"]
    expected = [f"{item['value']} <span>{item['count']}" for item in facets["main_color"]]
    assert find_in_page(page, 'id="ch-named-.*?</i>(.*?)</span>') == expected


async def test_every_suggestion_on_the_demo_finds_a_good_match(demo_directory):
    demo, path = serve(demo_directory / "demo.db"), "/demo/images/-/colorhist"
    page = await get(demo, path)
    shades, sketches = (
        find_in_page(page, f'href="([^"]*)" data-ask="[^"]*" title="{title}"')
        for title in ("[a-z ]+ #[0-9a-f]{6}", r"Layout \d")
    )
    assert (len(shades), len(sketches)) == (11, 4)
    for url in shades + sketches:
        assert "No picture is a close match" not in (await get(demo, f"{url}&_size=1")).text
        answer = await get(demo, f"{path}.json?{urlsplit(url).query}&_size=1")
        assert answer.json()["results"][0]["score"] > 0.25, url
