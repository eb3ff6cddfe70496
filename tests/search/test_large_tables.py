"""Searches of a table that is too large to score in full."""

import json
import shutil
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest
from sqlite_utils import Database
from support.images import generate_patchwork
from support.sql import add_images, query_scalar

from datasette_colorhist.descriptors.layout.colors import Layout
from datasette_colorhist.descriptors.registry import DescriptorConfig
from datasette_colorhist.descriptors.signature.vector import Signature
from datasette_colorhist.descriptors.swatches.swatches import Swatches
from datasette_colorhist.explain.rank import explain_rank
from datasette_colorhist.imaging.pixels import Pixels
from datasette_colorhist.indexes import candidates, segments
from datasette_colorhist.search import scorers
from datasette_colorhist.search.methods.layout import LayoutScorer
from datasette_colorhist.search.pipeline import search
from datasette_colorhist.search.query import ColorText, Like, Query, SketchText
from datasette_colorhist.store.scope import ResultCache
from datasette_colorhist.store.store import Store

INGESTED_ROWS, ROW_COUNT = 150, 2400
MAX_FULL_SCAN_ROWS = 600


def perturb_row(row, key, generator):
    """Return a copy of a descriptor row with its colours shifted."""

    def perturb(values, offset):
        noise = generator.integers(-4, 5, values.shape)
        return (values.astype(int) + offset + noise).clip(0, 250).astype(np.uint8)

    shift = generator.integers(-25, 26, 3)
    records = Swatches.unpack(row["swatches"]).records.copy()
    records["rgb"] = perturb(records["rgb"], shift)
    return row | {
        "_serial": key,
        "id": key,
        "signature": Signature(
            perturb(Signature.unpack(row["signature"]).values, shift[0] // 4)
        ).pack(),
        "swatches": Swatches(records).pack(),
        "layout": Layout(perturb(Layout.unpack(row["layout"]).planes, shift[:, None] // 2)).pack(),
    }


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    path = tmp_path_factory.mktemp("large") / "original.db"
    generator = np.random.default_rng(7)
    with closing(Database(path)) as db, pytest.MonkeyPatch.context() as patch:
        add_images(db, [generate_patchwork(generator) for _ in range(INGESTED_ROWS)])
        ingested = list(db["images_colorhist"].rows)
        keys = range(INGESTED_ROWS + 1, ROW_COUNT + 1)
        rows = [perturb_row(ingested[key % INGESTED_ROWS], key, generator) for key in keys]
        db["images_colorhist"].insert_all(rows)
        db["images"].insert_all(
            {"id": r["id"], "path": r["_source"], "shelf": r["id"] % 7} for r in rows
        )
        # Three segments, of which the last is short.
        patch.setattr(segments, "SEGMENT_ROWS", 1024)
        patch.setattr(segments, "BATCH_ROWS", 512)
        patch.setattr(candidates, "ROWS_PER_LIST", 128)
        patch.setattr(scorers, "MAX_FULL_SCAN_ROWS", MAX_FULL_SCAN_ROWS)
        yield path


@pytest.fixture(scope="module")
def large_db(original):
    with closing(Database(original)) as database:
        yield database


@pytest.fixture
def writable_db(original, tmp_path):
    with closing(Database(shutil.copy(original, tmp_path / "data.db"))) as database:
        yield database


def describe_images(column):
    generator = np.random.default_rng(8)
    images = (Pixels(generate_patchwork(generator)) for _ in range(3))
    return [DescriptorConfig().describe(pixels)[column] for pixels in images]


def generate_shades(count):
    colors = np.random.default_rng(count).integers(0, 256, (3, count, 3), np.uint8)
    return [",".join(f"#{color.tobytes().hex()}" for color in row) for row in colors]


def make_like(*keys):
    return Like(tuple((key,) for key in keys))


def list_hits(db, limit, offset=0, where=(), cache=None, target=None, **options):
    query = Query(target or make_like(1), options, limit, offset, where)
    return [(h.key[0], h.score) for h in search(Store.open(db.conn, "images"), query, cache).hits]


@pytest.mark.parametrize(
    ("score", "queries"),
    [
        ("palette_match(swatches, ?)", generate_shades(1)),
        ("palette_match(swatches, ?)", generate_shades(3)),
        ("palette_match(swatches, ?)", generate_shades(5)),
        ("palette_match(swatches, ?)", [f"{text}, green, not red" for text in generate_shades(1)]),
        ("palette_similarity(?, swatches)", describe_images("swatches")),
        ("layout_similarity(?, layout)", describe_images("layout")),
        ("layout_similarity(?, layout)", [f"2x2:{text},,red" for text in generate_shades(2)]),
    ],
    ids=["shade", "mix", "five", "with words", "palette", "layout", "sketch"],
)
def test_candidates_include_the_top_rows_and_each_has_its_exact_score(large_db, score, queries):
    recalled = []
    for query in queries[:2]:
        sql = f"select id, {score} from images_colorhist order by 2 desc, id"
        expected = dict(large_db.execute(sql, [query]))
        hits = json.loads(query_scalar(large_db, "colorhist_search('images', ?, 300)", query))
        assert [hit["score"] for hit in hits] == [expected[hit["key"]] for hit in hits]
        recalled += [hit["key"] in list(expected)[:20] for hit in hits[:20]]
    assert np.mean(recalled) >= 0.9


def test_auto_reranks_the_nearest_signatures_and_the_rest_keep_their_similarity(large_db):
    sql = "select id, signature_similarity(?, signature) from images_colorhist order by 2 desc"
    for query in describe_images("signature"):
        expected = dict(large_db.execute(sql, [query]))
        hits = json.loads(query_scalar(large_db, "colorhist_search('images', ?, 600)", query))
        assert len({hit["key"] for hit in hits[:400]} & set(list(expected)[:400])) >= 390
        assert [hit["score"] for hit in hits[400:]] == [expected[hit["key"]] for hit in hits[400:]]


@pytest.mark.parametrize("where", [(), ("shelf < 5",), ("id % 50 = 3",)])
@pytest.mark.parametrize(
    "query",
    [
        {},
        {"method": "palette"},
        {"method": "palette", "group": "path"},
        {"target": SketchText("2x2:a3f7f9,e65205,green,")},
        {"target": ColorText("#33333c,#97c07b")},
        {"target": make_like(1, 2), "method": "layout"},
    ],
    ids=["auto", "palette", "grouped", "sketch", "shades", "examples"],
)
def test_pages_are_slices_of_one_list_whose_scores_fall(large_db, where, query):
    whole = list_hits(large_db, 450, where=where, **query)
    cache = ResultCache()
    for offset in (0, 38, 165, 395):
        assert list_hits(large_db, 7, offset, where, cache, **query) == whole[offset : offset + 7]
    assert dict(whole).keys() <= {row["id"] for row in large_db["images"].rows_where(*where)}
    assert len(dict(whole)) == len(whole)
    assert [score for _, score in whole] == sorted(dict(whole).values(), reverse=True)


@pytest.mark.parametrize("method", ["auto", "palette", "layout"])
def test_a_table_a_few_times_the_limit_is_listed_whole(large_db, monkeypatch, method):
    monkeypatch.setattr(scorers, "MAX_FULL_SCAN_ROWS", ROW_COUNT // 2)
    keys = [key for key, _ in list_hits(large_db, ROW_COUNT, method=method)]
    assert sorted(keys) == list(range(2, ROW_COUNT + 1))


@pytest.mark.parametrize("where", ["id % 30 = 0", "id > 2390", "id % 150 not in (0, 1, 2)"])
def test_a_filter_gives_the_top_rows_among_those_that_it_keeps(large_db, where):
    sql = (
        "select id, palette_similarity(swatches, (select swatches from images_colorhist "
        f"where id = 1)) from images_colorhist where {where} order by 2 desc limit 5"
    )
    assert (
        list_hits(large_db, 5, where=[where], method="palette") == large_db.execute(sql).fetchall()
    )


def test_a_mask_that_keeps_many_rows_excludes_the_others(large_db):
    keys = [key for key in range(ROW_COUNT) if key % 3]
    expected = [key for key, _ in list_hits(large_db, 200, method="layout") if key % 3][:20]
    assert [key for key, _ in list_hits(large_db, 20, method="layout", keys=keys)] == expected


@pytest.mark.parametrize(
    ("method", "score"),
    [
        ("auto", "signature_similarity(q.signature, c.signature)"),
        ("layout", "layout_similarity(q.layout, c.layout)"),
        ("intersect", "hist_intersect(q.hsv, c.hsv)"),
    ],
)
def test_several_examples_find_the_top_mean_scores(large_db, method, score):
    sql = (
        f"select avg({score}) from images_colorhist q cross join images_colorhist c "
        "where q.id in (5, 6) and c.id not in (5, 6) group by +c.id order by 1 desc limit 10"
    )
    hits = list_hits(large_db, 10, target=make_like(5, 6), method=method)
    assert [score for _, score in hits] == pytest.approx([row[0] for row in large_db.execute(sql)])


def test_a_few_groups_are_all_found(large_db):
    hits = list_hits(large_db, 20, target=ColorText("#33333c,#97c07b"), group="shelf")
    assert sorted(key % 7 for key, _ in hits) == list(range(7))


def test_deleted_neighbours_do_not_affect_the_ranking(writable_db):
    nearest = tuple(key for key, _ in list_hits(writable_db, 10))
    expected = list_hits(writable_db, 25, keys=[*{*range(1, ROW_COUNT + 1)} - {*nearest}])
    writable_db.execute(f"delete from images where id in {nearest}")
    assert list_hits(writable_db, 25) == expected


@pytest.mark.parametrize("new_count", [1, 2, 5])
def test_a_segment_of_a_few_identical_rows_is_searched(writable_db, monkeypatch, new_count):
    # Segments of at least half this size are not merged with new rows.
    monkeypatch.setattr(segments, "SEGMENT_ROWS", 512)
    descriptors = DescriptorConfig().describe(Pixels(np.full((16, 16, 3), (201, 7, 93), np.uint8)))
    queries = ["#c9075d:90,#c9075e:10", *map(descriptors.get, ("signature", "swatches", "layout"))]

    def search_keys():
        call = "colorhist_search('images', ?, ?)"
        results = (
            json.loads(query_scalar(writable_db, call, query, new_count)) for query in queries
        )
        return [[hit["key"] for hit in hits] for hits in results]

    search_keys()
    keys = list(range(ROW_COUNT + 1, ROW_COUNT + 1 + new_count))
    writable_db["images"].insert_all({"id": key, "path": "new.png"} for key in keys)
    writable_db["images_colorhist"].insert_all(
        descriptors | {"id": key, "_source": "new.png"} for key in keys
    )
    assert search_keys() == [keys] * len(queries)


@pytest.mark.parametrize("column", ["signature", "swatches", "layout"])
def test_a_table_of_identical_rows_lists_them_all(writable_db, column):
    blob = query_scalar(writable_db, f"{column} from images_colorhist")
    writable_db.execute(f"update images_colorhist set {column} = ?", [blob])
    hits = json.loads(query_scalar(writable_db, "colorhist_search('images', ?, 9999)", blob))
    assert sorted(hit["key"] for hit in hits) == list(range(1, ROW_COUNT + 1))


def test_why_says_when_the_candidates_missed_a_row(large_db, monkeypatch):
    monkeypatch.setattr(scorers, "MAX_FULL_SCAN_ROWS", 0)
    monkeypatch.setattr(LayoutScorer, "compute_costs", lambda _, codes: codes.levels)
    scores = dict(list_hits(large_db, ROW_COUNT, method="layout"))
    missed = min(set(range(2, ROW_COUNT)) - scores.keys())
    query = Query(make_like(1), {"method": "layout"})
    explanation = explain_rank(Store.open(large_db.conn, "images"), query, missed, ResultCache())
    assert "did not pick it as a candidate" in explanation.absence


def test_faiss_is_imported_only_for_a_large_table(original):
    script = (
        "import sys; from datasette_colorhist import Collection; images = Collection(sys.argv[1]);"
        "images.search(like=1); print('faiss' in sys.modules);"
        "from datasette_colorhist.search import scorers; scorers.MAX_FULL_SCAN_ROWS = 0;"
        "images.search(like=1); print('faiss' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", script, original], text=True)
    assert output.split() == ["False", "True"]
