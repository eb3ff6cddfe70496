"""The demo, built and served as `make demo` does it."""

import pytest
import yaml
from support.images import DEMO_IMAGES
from support.serving import find_in_page, get_links, get_with_redirects, serve

DEMO = DEMO_IMAGES.parent
QUERIES = yaml.safe_load((DEMO / "metadata.yml").read_text("utf-8"))["databases"]["demo"]["queries"]


@pytest.fixture
async def demo(demo_directory):
    return serve(config_dir=demo_directory)


async def fetch_rows(demo, path, **params):
    response = await get_with_redirects(demo, f"/demo/{path}.json", _shape="array", **params)
    assert response.status_code == 200, response.text
    return response.json()


async def test_every_picture_is_credited_and_indexed(demo):
    images = await fetch_rows(demo, "images")
    assert {row["path"] for row in images} == {path.name for path in DEMO_IMAGES.iterdir()}
    assert all(row["title"] and row["artist"] and row["licence"] for row in images)
    assert len(await fetch_rows(demo, "images_colorhist")) == len(images)
    years = {row["dated"]: row["year"] for row in images}
    assert (years["ca. 1670s"], years["1890"], years[None]) == (1670, 1890, None)


async def test_searches_take_filters_and_show_titles(demo):
    path = "/demo/images/-/colorhist"
    params = {"_color": "green", "_search": "garden", "year__gt": 1880}
    results = (await get_with_redirects(demo, f"{path}.json", **params)).json()["results"]
    assert {result["row"]["year"] for result in results} == {1884, 1893}
    assert "Chrysanthemums in the Garden" in (await get_with_redirects(demo, path, **params)).text


@pytest.mark.parametrize("name", QUERIES)
async def test_a_saved_query_shows_pictures_before_anything_is_typed(demo, name):
    assert len(await fetch_rows(demo, name)) >= 5
    page = await get_with_redirects(demo, f"/demo/{name}")
    assert QUERIES[name]["title"] in page.text
    assert "Binary:" not in page.text
    assert (
        sum("?_like=" in link for link in get_links(page)) >= 5 or name == "colours_of_each_century"
    )
    assert page.text.count("<img ") >= 5


async def test_saved_queries_use_what_is_typed(demo):
    assert (await fetch_rows(demo, "compare_measures", id=1))[0]["title"].startswith(
        "Still Life: Flow"
    )
    assert 1 not in [row["id"] for row in await fetch_rows(demo, "similar_pictures", id=1)]
    reddest = (await get_with_redirects(demo, "/demo/images/-/colorhist.json?_color=red")).json()[
        "results"
    ][0]
    assert (await fetch_rows(demo, "by_colour", colors="red"))[0]["title"] == reddest["row"][
        "title"
    ]
    assert all(row["year"] > 1880 for row in await fetch_rows(demo, "green_after_1880"))


async def test_the_landing_page_leads_to_good_matches(demo):
    page = await get_with_redirects(demo, "/")
    paths = [
        path for path in find_in_page(page, '(?:href|src)="([^"]*)"') if path.startswith("demo/")
    ]
    for path in paths:
        assert (await get_with_redirects(demo, f"/{path}")).status_code == 200, path
    searches = [path.replace("?", ".json?") for path in paths if "?" in path]
    assert len(searches) >= 12
    for path in searches:
        assert (await get_with_redirects(demo, f"/{path}")).json()["results"][0]["score"] > 0.4, (
            path
        )
    assert (
        find_in_page(await get_with_redirects(demo, "/demo/images"), 'id="facet-(.*?)"').count(
            "main_color"
        )
        == 1
    )


@pytest.mark.parametrize(
    ("name", "params", "words"),
    [
        ("by_colour", {"colors": "blu"}, "'blu' is not a colour"),
        ("by_colour", {"colors": "336699"}, "with a # before hex"),
        ("similar_pictures", {"id": "999"}, "999"),
    ],
)
async def test_a_saved_query_explains_a_mistake(demo, name, params, words):
    page = await get_with_redirects(demo, f"/demo/{name}", **params)
    assert words in "".join(find_in_page(page, 'class="message-error">(.*?)<'))
