import re

import pytest
from support.serving import find_in_page, get, post, serve
from support.shop import API, IMAGES, PAGE

from datasette_colorhist.explain.scores import EXPLAINERS
from datasette_colorhist.search.methods.registry import METHODS

LEFT_HALF = "11110000" * 8
SKETCH = "2x1:285ad2,d7af7d"
# Each search, and the headings that explain it.
SEARCHES = {
    "_like=9": ["How it differs from the query", "A second look", "Its look-alikes"],
    "_like=9&_method=palette": ["What each colour adds"],
    "_like=9&_method=layout": ["Which colour lies where"],
    f"_sketch={SKETCH}": ["Which colour lies where"],
    f"_sketch={SKETCH}&_method=colorwise&_min_votes=0": ["The main colour of each block"],
    f"_like=9&_mask={LEFT_HALF}&_min_votes=0": ["The main colour of each block"],
    "_like=9&_method=euclid": ["Where their colours differ"],
    "_color=red&_method=quad": ["Where their colours differ"],
    "_like=9&_crop=0,0,0.5,0.5": ["Colours in common"],
    "_color=red": ["How well it has each colour"],
    "_color=not+red": ["How well it has each colour"],
    "_color=c81e1e,blue,not+black&_hist=lab": ["How well it has each colour"],
    "_like=9&_like=10&_unlike=3": ["Against each example"] + ["How it differs from the query"] * 3,
}


async def fetch_results(datasette, query):
    response = await get(datasette, f"{API}?{query}&_size=max")
    assert response.status_code == 200, response.text
    return response.json()["results"]


async def fetch_explanation(datasette, key, query):
    page = await get(datasette, f"{PAGE}/why/{key}?{query}")
    assert page.status_code == 200, page.text
    return page


def parse_verdict(page):
    [rank], [score] = (
        find_in_page(page, r"Why it is no\. (\d+)"),
        find_in_page(page, "Score <strong>(.*?)<"),
    )
    return int(rank), pytest.approx(float(score), abs=0.0005)


def parse_parts(page):
    """Each part's first word, and its values for this picture and for its rival."""
    return {
        re.sub("<.*?>", "", row.split("<small>")[0].split("</p>")[0]).strip(): [
            float(cell) for cell in re.findall(r"<td>([\d.]+)%?</td>", row)
        ]
        for row in find_in_page(page, '<th scope="row">(.*?)</tr>')
    }


@pytest.mark.parametrize("query", SEARCHES)
@pytest.mark.parametrize("narrowing", ["", "&year__gt=1904&_group=product&_size=2"])
async def test_the_rank_and_score_are_the_searchs_with_only_its_own_figures(shop, query, narrowing):
    hits = await fetch_results(shop, query + narrowing)
    for result in (hits[0], hits[4]):
        page = await fetch_explanation(shop, result["key"], query + narrowing)
        assert parse_verdict(page) == (result["rank"], result["score"])
        assert find_in_page(page, "<h3>([^<:]*)") == SEARCHES[query]


async def test_the_parts_of_a_signature_add_up_and_the_second_look_gives_the_order(shop):
    hits = await fetch_results(shop, "_like=9")
    pages = [await fetch_explanation(shop, result["key"], "_like=9") for result in hits]
    parts = list(map(parse_parts, pages))
    for item in parts:
        named = [item[name][0] for name in ("Colours", "Subject", "Layout", "Shading", "Texture")]
        assert sum(named) == pytest.approx(item["In all"][0], abs=0.3)
    assert {item["In all"][1] for item in parts[1:]} == {parts[0]["In all"][0]}
    final = [item["Final difference"][0] for item in parts]
    assert final == sorted(final)
    assert [100 / (100 + points) for points in final] == pytest.approx(
        [r["score"] for r in hits], abs=0.001
    )
    plain = [item["In all"][0] for item in parts]
    assert plain != sorted(plain)


async def test_a_picture_upside_down_differs_most_in_layout(shop):
    parts = parse_parts(await fetch_explanation(shop, 5, "_like=4"))
    assert parts["Colours"][0] < 1 < 20 < parts["Layout"][0]


async def test_the_colours_of_a_palette_add_up_to_its_score(shop):
    page = await fetch_explanation(shop, 12, "_like=9&_method=palette")
    total = sum(values[0] for values in parse_parts(page).values())
    assert total == pytest.approx(parse_verdict(page)[1].expected, abs=0.005)


async def test_colour_text_shows_what_is_there_and_what_is_missing(shop):
    parts = parse_parts(await fetch_explanation(shop, 3, "_color=blue,red,not+green"))
    assert {name: values[0] for name, values in parts.items()} == pytest.approx(
        {"blue": 1, "red": 0, "Coverage": 0.5, "not green": 1}, abs=0.03
    )


async def test_each_example_has_the_score_that_it_would_give_alone(shop):
    alone = []
    for like in (9, 10):
        hits = await fetch_results(shop, f"_like={like}&_method=euclid")
        alone += [result["score"] for result in hits if result["key"] == 12]
    page = await fetch_explanation(shop, 12, "_like=9&_like=10&_method=euclid")
    assert list(map(float, find_in_page(page, "Like: (.*?)<"))) == pytest.approx(alone, abs=0.0005)


async def test_the_region_and_the_mask_are_drawn_on_the_query(shop):
    page = await fetch_explanation(
        shop, 3, f"_like=4&_method=colorwise&_crop=0.25,0,0.5,0.4&_mask={LEFT_HALF}"
    )
    [(style, blocks)] = re.findall('ch-why-region" style="(.*?)">(.*?)</span>', page.text)
    assert style.startswith("left: 25%; top: 0%; width: 50%; height: 40%;")
    assert "".join("0" if item else "1" for item in re.findall("<i(.*?)>", blocks)) == LEFT_HALF
    assert "32 of 32 voted" in page.text


@pytest.mark.parametrize(
    ("key", "query", "reason"),
    [
        (1, "_like=1", "part of the query"),
        (2, "_like=1&year__gt=1910", "does not pass"),
        (3, "_like=1&_has_color=red", "does not pass"),
        (3, "_color=red&_min_score=0.5", "too poor a match"),
        (4, "_color=blue&_group=product", "another of its group"),
    ],
)
async def test_a_row_that_is_not_listed_gets_a_reason_and_no_rank(shop, key, query, reason):
    page = await fetch_explanation(shop, key, query)
    assert reason in page.text
    assert "Why it is no." not in page.text


async def test_an_upload_is_explained_and_its_absence_too(shop):
    [best] = (await post(shop, f"{API}?_size=1", content=IMAGES[9])).json()["results"]
    page = await post(shop, f"{PAGE}/why/9", content=IMAGES[9])
    assert page.status_code == 200
    assert parse_verdict(page) == (1, best["score"])
    assert 'src="data:image/jpeg' in page.text
    assert (
        "keeps no upload" in (await fetch_explanation(shop, 9, "_crop=0,0,1,1&_method=quad")).text
    )


async def test_a_method_that_explains_nothing_still_has_a_rank_and_a_score(shop, monkeypatch):
    monkeypatch.delitem(EXPLAINERS, "palette")
    second = (await fetch_results(shop, "_like=9&_method=palette"))[1]
    page = await fetch_explanation(shop, second["key"], "_like=9&_method=palette")
    assert parse_verdict(page) == (2, second["score"])
    assert "<h3>" not in page.text


@pytest.mark.parametrize("method", ["auto", "palette", "layout", "intersect", "euclid", "quad"])
async def test_a_near_copy_is_a_good_match_and_another_colour_a_weak_one(shop_file, method):
    shop = serve(shop_file)
    scores = {
        item["key"]: item["score"]
        for item in await fetch_results(shop, f"_like=1&_method={method}")
    }
    assert [METHODS[method].is_weak(scores[key]) for key in (2, 3)] == [False, True]
