import csv
import os

import pytest
from PIL import ImageOps
from support.commands import Db
from support.copies import crop_image, encode_jpeg, load_photo
from support.serving import find_in_page, get, serve

from datasette_colorhist import Collection
from datasette_colorhist.web.views import duplicates

SEARCH = "/photos/t/-/colorhist"
PAGE = f"{SEARCH}/duplicates"
MARKUP = '=<b>"crop" & co.jpg'


@pytest.fixture
def indexed(tmp_path):
    """Rows 1 to 3 are one photo, 4 and 5 another, 6 is alone, and 7 names the file of 4."""
    directory = tmp_path
    coffee, cat = load_photo("coffee"), load_photo("chelsea")
    files = {
        "coffee.jpg": encode_jpeg(coffee),
        MARKUP: encode_jpeg(crop_image(coffee, 0.1, 0.1, 0.9, 0.9)),
        "mirror.jpg": encode_jpeg(ImageOps.mirror(coffee), 80),
        "cat.jpg": encode_jpeg(cat, 30),
        "cat again.jpg": encode_jpeg(cat, 30),
        "alone.jpg": encode_jpeg(load_photo("seeding")),
    }
    db = Db(directory / "photos.db")
    db.create_table("(id integer primary key, path text)")
    for name, content in files.items():
        (directory / name).write_bytes(content)
    for name in (*files, "cat.jpg"):
        db.execute_sql("insert into t (path) values (?)", name)
    Collection(directory / "photos.db", "t").ingest(path_column="path", workers=1)
    return directory


@pytest.fixture
def directory(indexed):
    Collection(indexed / "photos.db", "t").duplicates(workers=1)
    return indexed


@pytest.fixture
def site(directory):
    return serve(directory / "photos.db")


def sum_file_sizes(directory, *names):
    return sum((directory / name).stat().st_size for name in names)


async def fetch_groups(site, query=""):
    return [group["keys"] for group in (await get(site, f"{PAGE}.json?{query}")).json()["groups"]]


async def test_json_lists_the_groups_with_the_most_to_spare_first(site, directory):
    answer = (await get(site, f"{PAGE}.json")).json()
    assert (answer["count"], answer["current"], answer["next"]) == (2, True, None)
    assert answer["groups"][1] == {
        "keys": [1, 3, 2],
        "exact": False,
        "differences": [[], ["mirrored"], ["cropped"]],
        "redundant": [],
        "spare_bytes": 0,
    }
    assert answer["groups"][0]["exact"] and answer["groups"][0]["redundant"] == [5]
    assert answer["spare_bytes"] == sum_file_sizes(directory, "cat again.jpg")


async def test_groups_come_in_pages(site):
    assert (await get(site, f"{PAGE}.json?_size=1")).json()["next"] == "1"
    assert await fetch_groups(site, "_size=1&_next=1") == [[1, 3, 2]]
    assert "_next=1" in (await get(site, f"{PAGE}?_size=1")).text
    assert (await get(site, f"{PAGE}.json?_size=many")).status_code == 400


@pytest.mark.parametrize(
    ("query", "expected"),
    [("id__gt=3", [[4, 5]]), ("id__in=2,3,4", [[3, 2]]), ("_has_color=green&id__lt=4", [])],
)
async def test_filters_apply_per_image(site, query, expected):
    assert await fetch_groups(site, query) == expected


async def test_the_page_shows_sizes_words_and_paths_as_text(site):
    page = await get(site, PAGE)
    assert find_in_page(page, "<figcaption>\\s*<strong[^>]*>(.*?)<") == [
        *("best", "identical"),
        *("best", "mirrored", "cropped"),
    ]
    assert find_in_page(page, "Because (.*?)<")[1].startswith("it is the most complete")
    assert page.text.count("ch-redundant") == 1
    assert find_in_page(page, "· (.*?) to spare") == find_in_page(page, "taking <strong>(.*?)<")
    assert f", {find_in_page(page, '· (.*?) to spare')[0]}<" in page.text
    assert "{} \N{MULTIPLICATION SIGN} {}".format(*load_photo("coffee").size) in page.text
    assert "<b>" not in page.text


async def test_only_exact_redundant_paths_can_be_copied(directory):
    for name in "x\ncat.jpg", "-f.jpg":
        (directory / name).write_bytes((directory / "cat.jpg").read_bytes())
        Db(directory / "photos.db").execute_sql("insert into t (path) values (?)", name)
    Collection(directory / "photos.db", "t").ingest(workers=1)
    Collection(directory / "photos.db", "t").duplicates()
    page = await get(serve(directory / "photos.db"), PAGE)
    assert find_in_page(page, 'data-copy="([^"]*)"') == ["cat again.jpg\n./-f.jpg"] * 2
    assert "--print0" in page.text


async def test_the_page_has_links_to_choose_the_leader(site):
    link = find_in_page(await get(site, PAGE), 'class="ch-keep"[^>]*href="([^"#]*)')[0]
    page = await get(site, link)
    assert find_in_page(page, 'data-copy="([^"]*)"') == ["cat.jpg"] * 2
    assert "Because you chose it" in page.text


async def test_the_csv_has_every_image_under_a_path_that_is_no_formula(site, directory):
    rows = list(csv.DictReader((await get(site, f"{PAGE}.csv")).text.splitlines()))
    columns = "group", "rank", "path", "differences", "redundant"
    assert [tuple(row[column] for column in columns) for row in rows] == [
        ("1", "1", "cat.jpg", "best", "0"),
        ("1", "2", "cat again.jpg", "identical", "1"),
        ("2", "1", "coffee.jpg", "best", "0"),
        ("2", "2", "mirror.jpg", "mirrored", "0"),
        ("2", "3", f"./{MARKUP}", "cropped", "0"),
    ]
    assert all(int(row["bytes"]) == sum_file_sizes(directory, row["path"]) for row in rows)


async def test_the_page_says_when_copies_were_never_sought(indexed):
    site = serve(indexed / "photos.db")
    assert "have not been looked for" in (await get(site, PAGE)).text
    assert not (await get(site, f"{PAGE}.json")).json()["current"]
    assert "/duplicates" not in (await get(site, SEARCH)).text


async def test_the_page_says_when_newer_rows_await(site, directory):
    assert "ch-newer" not in (await get(site, PAGE)).text
    Db(directory / "photos.db").execute_sql("insert into t (path) values ('alone.jpg')")
    Collection(directory / "photos.db", "t").ingest(workers=1)
    assert "ch-newer" in (await get(site, PAGE)).text


@pytest.mark.parametrize("ending", ["", ".json", ".csv"])
async def test_the_groups_are_as_private_as_the_table(directory, ending):
    config = {"databases": {"photos": {"tables": {"t": {"allow": {"id": "root"}}}}}}
    response = await get(serve(directory / "photos.db", config=config), PAGE + ending)
    assert response.status_code == 403
    assert "coffee" not in response.text


async def test_a_search_marks_its_copies(site):
    page = await get(site, f"{SEARCH}?_like=2")
    assert find_in_page(page, '<p class="ch-copy"><strong>(.*?)</strong>')[0] == "Original"
    assert "the query: cropped" in page.text
    assert "No copy of this picture" in (await get(site, f"{SEARCH}?_like=6&_method=copy")).text


async def test_folded_copies_are_one_card_that_leads_to_the_rest(site):
    page = await get(site, f"{SEARCH}?_like=6&_fold_copies=1")
    assert page.text.count('class="ch-card"') == 2
    assert find_in_page(page, ">and (\\d+) copies<") == ["2", "2"]


async def test_counts_agree_with_the_folded_results(site):
    query = f"{SEARCH}.json?_fold_copies=1&_facet_color=main_color"
    answer = (await get(site, query)).json()
    assert [result["key"] for result in answer["results"]] == [1, 4, 6]
    assert answer["count"] == 3
    for item in answer["facets"]["main_color"]:
        chosen = (await get(site, f"{query}&_main_color={item['value']}")).json()
        assert len(chosen["results"]) == chosen["count"] == item["count"]
    page = await get(site, f"{SEARCH}?_fold_copies=1")
    assert find_in_page(page, 'id="ch-count">\\s*(\\d+)') == ["3"]


async def test_a_copy_with_more_pixels_than_the_best_is_not_among_the_paths(site, directory):
    coffee = load_photo("coffee")
    master = coffee.convert("L").resize((2 * coffee.width, 2 * coffee.height))
    (directory / "master.jpg").write_bytes(encode_jpeg(master))
    Db(directory / "photos.db").execute_sql("insert into t (path) values ('master.jpg')")
    collection = Collection(directory / "photos.db", "t")
    collection.ingest(workers=1)
    assert 8 in collection.duplicates()[0]["keys"]
    page = await get(site, PAGE)
    assert "master.jpg" not in "".join(find_in_page(page, 'data-copy="([^"]*)"'))


@pytest.fixture
def cached_listing(directory, monkeypatch):
    """A site that takes its list for a long one, and its database for one that is at rest."""
    monkeypatch.setattr(duplicates, "MAX_ALWAYS_CHECKED_MEMBERS", 0)
    for file in directory.glob("photos.db*"):
        os.utime(file, (0, 0))
    return serve(directory / "photos.db")


async def test_a_short_list_is_checked_whole_on_each_request(directory):
    for file in directory.glob("photos.db*"):
        os.utime(file, (0, 0))
    site = serve(directory / "photos.db")
    assert (await get(site, f"{PAGE}.json?_size=1")).json()["count"] == 2
    (directory / "cat again.jpg").unlink()
    assert (await get(site, f"{PAGE}.json?_size=1")).json()["count"] == 1


async def test_a_long_list_checks_the_files_of_the_groups_that_it_shows(cached_listing, directory):
    async def fetch_first_page():
        answer = (await get(cached_listing, f"{PAGE}.json?_size=1")).json()
        return answer["count"], answer["groups"][0]["keys"]

    assert await fetch_first_page() == (2, [4, 5])
    (directory / "coffee.jpg").unlink()
    assert "coffee" not in (await get(cached_listing, f"{PAGE}.csv")).text
    (directory / "mirror.jpg").unlink()
    assert await fetch_first_page() == (2, [4, 5])
    (directory / "cat.jpg").unlink()
    assert (await get(cached_listing, f"{PAGE}.json")).json()["groups"] == []


async def test_a_long_list_is_cached_per_filter(cached_listing):
    for _ in range(2):
        assert await fetch_groups(cached_listing, "id__gt=3") == [[4, 5]]
        assert await fetch_groups(cached_listing, "id__gt=1") == [[4, 5], [3, 2]]
        assert await fetch_groups(cached_listing, "_keys=[4,5]") == [[4, 5]]
        assert await fetch_groups(cached_listing) == [[4, 5], [1, 3, 2]]
