"""The search page with the query `_text`. The shop's titles are `Odd photo 1` and so on."""

from importlib.util import find_spec
from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest
from support.serving import find_in_page, get, get_card_keys, get_json_keys, serve
from support.shop import PAGE, PHOTOS, make_shop
from support.tiny_model import save_tiny_model

from datasette_colorhist import Collection
from datasette_colorhist.web.render import counts

ODD_KEYS = [str(key) for key in range(1, PHOTOS + 1, 2)]


async def search_text(datasette, text, **parameters):
    return await get(datasette, f"{PAGE}?{urlencode({'_text': text, **parameters})}")


def get_text(response, element_id):
    """Return the text of an element, up to its first child element."""
    [text] = find_in_page(response, f'id="{element_id}"[^>]*>([^<]*)')
    return " ".join(text.split())


def parse_url_query(url):
    return dict(parse_qsl(urlsplit(url).query))


@pytest.mark.parametrize(
    ("text", "heading", "count", "is_ranked"),
    [
        ("blue odd", "Matching “odd” in this colour", "15 pictures with your words", True),
        ("odd", "Matching “odd”", "15 pictures with your words", False),
        ("blue and red", "In these colours", "30 pictures searched", True),
        ("not red", "Without this colour", "30 pictures searched", True),
    ],
)
async def test_the_page_and_its_links_agree_on_a_text(shop, text, heading, count, is_ranked):
    page = await search_text(shop, text, _size=4, _next=4)
    assert get_text(page, "ch-title") == heading
    assert get_text(page, "ch-count") == count
    assert find_in_page(page, "<title>(.*?)<") == [f"photos: {text}"]
    assert ("Without your words" in page.text) == ("odd" in text)
    assert ('aria-label="Order"' in page.text) != is_ranked
    why_urls = find_in_page(page, 'class="ch-score" href="(.*?)"')
    assert len(why_urls) == 4 * is_ranked
    for url in why_urls[:1]:
        assert "Why it is no. 5" in (await get(shop, url)).text

    keys = list(map(int, get_card_keys(page)))
    [json_url] = find_in_page(page, 'href="([^"]*)">JSON')
    assert get_json_keys(await get(shop, json_url)) == keys
    [sql] = find_in_page(page, "<pre>(.*?)</pre>")
    assert [row["id"] for row in await shop.get_database("shop").execute(sql)] == keys


async def test_words_alone_are_listed_in_the_pages_order(shop):
    def select_odd_keys(page):
        return [key for key in get_card_keys(page) if key in ODD_KEYS]

    page = await search_text(shop, "odd")
    assert get_card_keys(page) == select_odd_keys(await get(shop, PAGE)) != ODD_KEYS
    [url] = find_in_page(page, 'id="ch-by-hue" href="(.*?)"')
    expected = select_odd_keys(await get(shop, f"{PAGE}?_order=hue"))
    assert get_card_keys(await get(shop, url)) == expected


async def test_a_link_switches_a_word_and_keeps_only_the_filters(shop):
    page = await search_text(shop, "red rose in photos", year__gt=1901, _within=5, _min_score=0.2)
    assert find_in_page(page, r"<b>(.*?)</b>") == ["red", "rose", "photos"]
    assert find_in_page(page, r"</b> <span>(.*?)<") == ["colour", "word", "word"]
    urls = find_in_page(page, 'href="([^"]*)"[^>]*>Read as a')
    assert list(map(parse_url_query, urls)) == [
        {"_text": '"red" "rose" in photos', "year__gt": "1901"},
        {"_text": "red, rose, in photos", "year__gt": "1901"},
    ]


@pytest.mark.parametrize("is_embedded", [False, True])
async def test_a_misspelt_colour_has_a_link_to_its_correction(shop, is_embedded):
    page = await search_text(shop, "bleu odd", _embed=int(is_embedded))
    assert get_card_keys(page) == []
    assert "No pictures match" in page.text
    assert ("No row has the word" in page.text) != is_embedded
    [url] = find_in_page(page, 'Did you mean <a href="(.*?)"')
    assert get_card_keys(await get(shop, url))[0] == "3"


async def test_a_deferred_count_covers_the_rows_with_the_words(shop, monkeypatch):
    monkeypatch.setattr(counts, "MAX_INLINE_COUNT_ROWS", 0)
    page = await search_text(shop, "blue odd", year__lt=1910, _next=2)
    [url] = find_in_page(page, 'id="ch-count-link" data-url="(.*?)"')
    assert get_text(await get(shop, url), "ch-count") == "5 pictures with your words"


async def test_the_text_is_escaped(shop):
    text = "red <script>alert</script> ' onfocus=\"x"
    page = await search_text(shop, text)
    assert "<script>alert" not in page.text
    assert find_in_page(page, 'id="ch-text"[^>]* value="([^"]*)"') == [text]


async def test_the_example_is_taken_from_the_tables_titles(demo_directory):
    demo = serve(demo_directory / "demo.db")
    url = "/demo/images/-/colorhist"
    [text] = find_in_page(await get(demo, url), 'placeholder="Words and colours: (.*?)"')
    body = (await get(demo, f"{url}.json?{urlencode({'_text': text})}")).json()
    assert body["query"]["color"]
    assert body["query"]["terms"][0] in body["results"][0]["row"]["title"].lower()


@pytest.mark.skipif(not find_spec("transformers"), reason="needs the extra semantic")
async def test_with_embeddings_the_model_ranks_words_and_images(tmp_path):
    path = make_shop(tmp_path)
    Collection(path, "photos").embed(save_tiny_model(tmp_path / "model"))
    shop = serve(path)
    page = await search_text(shop, "car")
    assert get_text(page, "ch-title") == "Like “car”"
    assert get_text(page, "ch-count") == "30 pictures searched"
    why_url = find_in_page(page, 'class="ch-score" href="(.*?)"')[0]
    assert "Why it is no. 1" in (await get(shop, why_url)).text
    page = await search_text(shop, "odd", _method="match")
    assert sorted(get_card_keys(page)) == sorted(ODD_KEYS)
    [json_url] = find_in_page(page, 'href="([^"]*)">JSON')
    assert list(map(str, get_json_keys(await get(shop, json_url)))) == get_card_keys(page)

    page = await get(shop, f"{PAGE}?_like=1&_method=intersect&_hist=subject&_min_score=0.5")
    for link_id in ("ch-same-thing", "ch-but-blue"):
        [url] = find_in_page(page, f'id="{link_id}" href="(.*?)"')
        page = await get(shop, url)
    assert parse_url_query(url) == {"_like": "1", "_method": "semantic", "_has_color": "blue"}
    assert get_text(page, "ch-title") == "The same kind of thing as"
    assert "3" in get_card_keys(page)
