import itertools
import json
import re
import shutil
import statistics
import threading
from contextlib import closing
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from click.testing import CliRunner
from sqlite_utils import Database
from sqlite_utils.cli import cli as sqlite_utils
from support.images import create_solid_pixels, encode_pixels, generate_patchwork
from support.sql import add_images, query_scalar

from datasette_colorhist import Collection
from datasette_colorhist.cli import colorhist
from datasette_colorhist.cli.evaluate import evaluate
from datasette_colorhist.evaluate import labels
from datasette_colorhist.evaluate.metrics import (
    compute_r_squared,
    compute_rank_correlation,
    measure_retrieval,
)
from datasette_colorhist.store.store import Store

HOSTILE = "<script>alert(1)</script>\x1b[2J{{ 7 * 7 }}"


def run(*arguments):
    return CliRunner().invoke(evaluate, list(map(str, arguments)), catch_exceptions=False)


def run_evaluation(*arguments):
    result = run(*arguments, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def ingest(*arguments):
    result = CliRunner().invoke(colorhist, ["ingest", *map(str, arguments), "--workers", "1"])
    assert result.exit_code == 0, result.output


def execute_write(path, sql, *parameters):
    db = Database(path)
    with db.conn:
        db.execute(sql, parameters)
    db.close()


def insert_ratings(path, rows, **options):
    db = Database(path)
    db["rated"].insert_all(rows, **options)
    db.close()


@pytest.fixture(scope="module")
def shelves_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("shelves")
    random = np.random.default_rng(0)
    db = Database(directory / "shelves.db")
    add_images(db, [generate_patchwork(random) for _ in range(28)])
    db.conn.commit()
    db.close()
    return directory


@pytest.fixture
def shelves(shelves_directory, tmp_path):
    """A new copy of a database of 28 images with the keys 1 to 28, on 7 shelves."""
    shutil.copytree(shelves_directory, tmp_path, dirs_exist_ok=True)
    return tmp_path / "shelves.db"


@pytest.fixture
def image_directory(tmp_path):
    random = np.random.default_rng(1)
    for number in range(9):
        path = tmp_path / "photos" / str(number % 3) / f"{number}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(encode_pixels(generate_patchwork(random)))
    return tmp_path / "photos"


def test_a_ranking_worked_by_hand():
    result = measure_retrieval(
        np.array([0, 1, 1, 0, 0, 1], bool), relevant_count=4, candidate_count=20
    )
    assert result.mean_average_precision == pytest.approx((1 / 2 + 2 / 3 + 3 / 6 + 0) / 4)
    assert (result.precision_at_10, result.first_hit_error) == (0.3, 1)
    assert result.precision == pytest.approx([2 / 3] * 6 + [1 / 2] * 2 + [0] * 3)


def test_an_empty_ranking_is_a_miss():
    assert measure_retrieval(np.array([], bool), relevant_count=2, candidate_count=5)[:3] == (
        0,
        0,
        1,
    )


def test_correlations():
    x, y = np.array([1.0, 2, 2, 9, 4]), np.array([3.0, 1, 5, 5, 8])
    assert compute_r_squared(x, y) == pytest.approx(statistics.correlation(x, y) ** 2)
    of_ranks = statistics.correlation([1, 2.5, 2.5, 5, 4], [2, 1, 3.5, 3.5, 5])
    assert compute_rank_correlation(x, y) == pytest.approx(of_ranks)
    assert compute_r_squared(x, np.ones(5)) is compute_rank_correlation(x[:2], y[:2]) is None


def test_the_figures_are_those_of_real_searches(shelves):
    evaluation = run_evaluation(shelves, "--label", "shelf")
    assert [evaluation[count] for count in ("images", "classes", "queries")] == [28, 7, 28]
    names = {entry["name"] for entry in evaluation["methods"]}
    assert {"auto", "colorwise", "intersect hsv:18x3x3", "quad rgb:8x8x8"} <= names
    db = Database(shelves)
    for entry in evaluation["methods"]:
        averages, tops, errors = [], [], []
        for key in range(1, 29):
            hits = Collection(db).search(like=key, k=99, method=entry["method"], hist=entry["hist"])
            ranks = [hit.rank for hit in hits if hit.key % 7 == key % 7]
            averages.append(sum(hits / rank for hits, rank in enumerate(ranks, 1)) / 3)
            tops.append(sum(rank <= 10 for rank in ranks) / 10)
            errors.append(1 not in ranks)
        assert entry["mean_average_precision"] == pytest.approx(np.mean(averages))
        assert entry["precision_at_10"] == pytest.approx(np.mean(tops))
        assert entry["first_hit_error"] == pytest.approx(np.mean(errors))
        by_class = {group["label"]: group["mean_average_precision"] for group in entry["classes"]}
        assert by_class[1] == pytest.approx(np.mean(averages[::7]))
    db.close()


def test_three_images_are_enough(db):
    add_images(
        db,
        [
            create_solid_pixels((200, 20, 20)),
            create_solid_pixels((20, 20, 200)),
            create_solid_pixels((205, 25, 20)),
        ],
    )
    db.execute("update images set shelf = id % 2")
    evaluation = labels.evaluate_labels(Store.open(db.conn, "images"), "shelf")
    assert evaluation["queries"] == 2
    assert {entry["mean_average_precision"] for entry in evaluation["methods"]} == {1}


def test_rows_without_a_label_or_a_current_descriptor_are_left_out(shelves):
    execute_write(shelves, "update images set shelf = iif(id = 1, null, 'NaN') where id < 3")
    execute_write(shelves, "update images set path = 'another.png' where id = 3")
    execute_write(shelves, "update images set shelf = 'alone' where id = 4")
    evaluation = run_evaluation(shelves, "--label", "shelf")
    assert (evaluation["images"], evaluation["queries"]) == (25, 24)
    assert len(evaluation["notes"]) == 2


def test_stray_spaces_make_no_class_and_a_single_class_is_pointed_out(shelves):
    execute_write(
        shelves,
        "update images set shelf = iif(id % 2, ?, ?)",
        "chêne clair",
        "\ufeffche\u0302ne\xa0clair\u200b ",
    )
    execute_write(shelves, "update images set shelf = ' ' where id < 3")
    evaluation = run_evaluation(shelves, "--label", "shelf")
    assert (evaluation["images"], evaluation["classes"]) == (26, 1)
    assert "the same label" in evaluation["notes"][-1]
    execute_write(shelves, "update images set shelf = ''")
    assert "empty for all 28" in run(shelves, "--label", "shelf").stderr


def test_a_large_collection_gets_a_seeded_sample(shelves, monkeypatch):
    monkeypatch.setattr(labels, "MIN_QUERIES", 5)
    monkeypatch.setattr(labels, "DEFAULT_COMPARISON_COUNT", 280)
    first, again, other = (
        run_evaluation(shelves, "--label", "shelf", "--seed", s) for s in (0, 0, 1)
    )
    assert (first["images"], first["queries"]) == (28, 10)
    assert first == again and first["methods"] != other["methods"]
    assert run_evaluation(shelves, "--label", "shelf", "--queries", 99)["queries"] == 28


def test_a_sweep_scales_each_axis_to_the_collection_and_writes_nothing(tmp_path):
    """All these colours share one of the 4x4x4 bins that span the whole of RGB."""
    random = np.random.default_rng(2)
    images = random.integers((70, 130, 10), (90, 170, 40), (5, 6, 6, 3)).astype(np.uint8)
    for number, image in enumerate(images):
        (tmp_path / f"{number}.png").write_bytes(encode_pixels(image))
    path = tmp_path / "a.db"
    ingest(path, *sorted(tmp_path.glob("*.png")))
    colors = images.reshape(5, -1, 3)
    ranges = list(zip(colors.min(axis=(0, 1)), colors.max(axis=(0, 1)), strict=True))
    counts = [np.histogramdd(item, 4, ranges)[0] for item in colors]
    pairs = itertools.combinations(range(5), 2)
    shared = {(a + 1, b + 1): np.minimum(counts[a], counts[b]).sum() for a, b in pairs}
    insert_ratings(
        path, [{"a": a, "b": b, "rating": float(count)} for (a, b), count in shared.items()]
    )
    before = path.read_bytes()
    sweep_entries = run_evaluation(path, "--judgments", "rated", "--sweep")["sweep"]
    assert path.read_bytes() == before
    fits = {entry["hist"]: entry["r_squared"] for entry in sweep_entries}
    assert len(fits) == 36 and None not in (fits["lab:4x4x4"], fits["opponent:1x8x8"])
    assert fits["rgb:4x4x4"] == pytest.approx(1) and fits["rgb:8x8x8"] < 0.9


def test_a_sweep_reads_blobs(tmp_path, image_directory):
    db = Database(tmp_path / "blobs.db")
    rows = (
        {"kind": path.parent.name, "data": path.read_bytes()}
        for path in image_directory.glob("*/*")
    )
    db["things"].insert_all(rows)
    db.close()
    ingest(tmp_path / "blobs.db", "--table", "things", "--blob-column", "data")
    evaluation = run_evaluation(tmp_path / "blobs.db", "--label", "kind", "--sweep")
    assert (evaluation["images"], evaluation["notes"]) == (9, [])


def test_a_sweep_of_urls_equals_one_of_the_same_files(tmp_path, image_directory):
    files = sorted(path.relative_to(image_directory) for path in image_directory.glob("*/*"))

    def run_sweep(kind, base):
        path = tmp_path / f"{kind}.db"
        db = Database(path)
        rows = ({"id": key, "source": f"{base}/{file}"} for key, file in enumerate(files))
        db["images"].insert_all(rows, pk="id")
        db.close()
        ingest(path, "--table", "images", f"--{kind}-column", "source")
        insert_ratings(
            path,
            [{"a": a, "b": b, "rating": a * b} for a, b in itertools.combinations(range(9), 2)],
        )
        return run_evaluation(path, "--judgments", "rated", "--sweep")

    handler = partial(SimpleHTTPRequestHandler, directory=image_directory)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as site:
        threading.Thread(target=site.serve_forever, args=[0.01], daemon=True).start()
        downloaded = run_sweep("url", f"http://127.0.0.1:{site.server_port}")
        site.shutdown()
    assert (downloaded["images"], downloaded["notes"]) == (9, [])
    assert downloaded["sweep"] == run_sweep("path", image_directory)["sweep"]


def test_a_sweep_says_when_thumbnails_stand_in(tmp_path, image_directory):
    ingest(tmp_path / "a.db", image_directory)
    ingest(tmp_path / "bare.db", image_directory, "--thumbnail-size", 0)
    (image_directory / "0" / "0.png").unlink()
    (image_directory / "1" / "1.png").write_bytes(encode_pixels(create_solid_pixels((1, 2, 3))))
    assert re.search(
        r"2 of 9 .* thumbnails", run(tmp_path / "a.db", "--label=folder", "--sweep").stdout
    )
    refused = run(tmp_path / "bare.db", "--label=folder", "--sweep")
    assert refused.exit_code == 1 and "no thumbnail" in refused.stderr


def test_a_large_sweep_samples_its_images(tmp_path, image_directory, monkeypatch):
    ingest(tmp_path / "a.db", image_directory)
    monkeypatch.setattr(labels, "MAX_SWEEP_IMAGES", 6)
    evaluation = run_evaluation(tmp_path / "a.db", "--label", "folder", "--sweep")
    assert evaluation["images"] == 6 and "sample" in evaluation["notes"][0]


@pytest.mark.parametrize(
    "name, score, sign",
    [
        ("auto", "signature_similarity(a.signature, b.signature)", 1),
        ("colorwise", "colorwise_similarity(a.blocks, b.blocks)", 1),
        ("intersect hsv:18x3x3", "hist_intersect(a.hsv, b.hsv)", 1),
        ("euclid rgb:8x8x8", "hist_euclid(a.rgb, b.rgb)", -1),
        ("quad hsv:18x3x3", "quad_dist(a.hsv, b.hsv)", -1),
    ],
)
def test_ratings_made_from_a_method_fit_it_perfectly(shelves, name, score, sign):
    db = Database(shelves)
    rows = []
    for number, (a, b) in enumerate(itertools.combinations(range(1, 11), 2)):
        tables = "images_colorhist a, images_colorhist b where a.id = ? and b.id = ?"
        rating = sign * query_scalar(db, f"{score} from {tables}", a, b)
        # Two raters who err opposite ways, and name the pair in either order, as CSV text.
        for keys, error in (((a, b), number), ((b, a), -number)):
            rows.append(
                {
                    "x": str(keys[0]),
                    "y": str(keys[1]),
                    "rating": str(rating + error),
                    "group": "with",
                }
            )
        rows.append({"x": a, "y": b, "rating": -rating, "group": "against"})
    db.close()
    insert_ratings(shelves, rows)
    evaluation = run_evaluation(shelves, "--judgments", "rated")
    [entry] = (entry for entry in evaluation["methods"] if entry["name"] == name)
    against, along = entry["groups"]
    assert (against["group"], against["pairs"], along["pairs"]) == ("against", 45, 45)
    assert (against["r_squared"], along["r_squared"]) == pytest.approx((1, 1))
    assert against["rank_correlation"] == pytest.approx(-1) and along["rank_correlation"] > 0.9


@pytest.mark.parametrize(
    "names, options, expected",
    [
        ("left right Rating", [], "left right Rating"),
        ("a b score rater Group", [], "a b score Group"),
        ("group rating b observer a", [], "a b rating group"),
        ("a b rating rater", [], "a b rating"),
        ("who stars a b", ["--columns", "a, b, stars"], "a b stars"),
    ],
)
def test_which_columns_hold_the_judgments(shelves, names, options, expected):
    rows = [{name: n + 5 * (name in ("b", "right")) for name in names.split()} for n in range(1, 5)]
    insert_ratings(shelves, rows)
    evaluation = run_evaluation(shelves, "--judgments", "rated", *options)
    assert (evaluation["columns"], evaluation["pairs"]) == (expected.split(), 4)


RATED = [(1, 2, 4.5), (2, 1, 3), (1, 3, 2.25), (1, 4, 1), (5, 6, 5), (7, 3, 2)]


def import_csv(path, table, header, line, *options, more=""):
    with closing(Database(path)) as db:
        paths = dict(db.execute("select id, path from images"))
    lines = [
        line.format(
            paths[a],
            paths[b],
            a=a,
            b=b,
            r=r,
            n=n,
            comma=str(r).replace(".", ","),
            pad=" " * (n % 2),
        )
        for n, (a, b, r) in enumerate(RATED, 1)
    ]
    text = "\r\n".join([header, *lines, more])
    command = ["insert", str(path), table, "-", "--csv", *options]
    assert CliRunner().invoke(sqlite_utils, command, text.encode("utf-8-sig")).exit_code == 0


@pytest.mark.parametrize(
    "header, line, options, more",
    [
        (",a,b,rating,group", "{n},{a},{b},{r},x", [], ""),
        ("a,b,Rating,Observer,Group", "{a},{b},{r},{n},x", [], ""),
        ("a, b, who, rating, group", "{a}, {b}, {n}, {r}, x", ["--columns=a,b,rating,group"], ""),
        ("a;b;rating;group", "{a};{b};{comma};x{pad}", [], ";;;"),
        ("a,b,rating,group", "{a},{b},{r},x", [], "1,2,NA,x\r\n1,2,NaN,x\r\n1,2, ,x"),
        ("a,b,rating,group", "{0},\xa0{1},{r},x", [], "\uff11,\uff14,7,x\r\n1,4,-5,x"),
    ],
    ids=["pandas", "observer", "spaces", "decimal comma", "missing", "paths"],
)
def test_ratings_are_read_as_people_save_them(shelves, header, line, options, more):
    import_csv(shelves, "clean", "a,b,rating,group", "{a},{b},{r},x")
    import_csv(shelves, "saved", header, line, *["--delimiter=;"] * (";" in header), more=more)
    saved = run_evaluation(shelves, "--judgments", "saved", *options)
    assert saved["ratings"] == [3.75, 2.25, 1, 5, 2]
    assert saved["methods"] == run_evaluation(shelves, "--judgments", "clean")["methods"]


@pytest.mark.parametrize(
    "header, line, message",
    [
        ("subject,a,b,score", "{n},{a},{b},{r}", "--columns"),
        ("score,a,b", "{n},{a},{b}", "--columns"),
        ("who,left,right,rating", "{n},{a},{b},{r}", "--columns"),
        ("a,b,who,score,group", "{a},{b},{n},{r},x", "--columns"),
        ("a;b;rating", "{a};{b};{r}", "--delimiter"),
        ("a,b,rating", '{a},{b},"1,250"', "holds '1,250'"),
        ("a,b,rating", "{a},{b},1.7e308", "must be a number"),
    ],
)
def test_doubtful_ratings_are_refused_not_guessed(shelves, header, line, message):
    import_csv(shelves, "saved", header, line)
    result = run(shelves, "--judgments", "saved")
    assert result.exit_code == 1 and message in result.stderr


@pytest.mark.parametrize("column, options", [("rank", []), ("score", ["--ranks"])])
def test_rankings_made_from_a_method_agree_with_it(shelves, column, options):
    db = Database(shelves)
    rows = []
    for target in (1, 2):
        sql = """select b.id from images_colorhist a, images_colorhist b
        where a.id = ? and b.id != a.id and b.id < 7 order by hist_intersect(a.rgb, b.rgb) desc"""
        for rank, (other,) in enumerate(db.execute(sql, [target]).fetchall(), 1):
            # Two observers, whose mean is the place.
            rows += [{"target": target, "image": other, column: rank + error} for error in (-1, 1)]
    db.close()
    insert_ratings(shelves, rows)
    evaluation = run_evaluation(shelves, "--judgments", "rated", *options)
    # 2 as seen from 1 is another judgment than 1 as seen from 2.
    assert evaluation["ratings"] == [1, 2, 3, 4, 5] * 2
    [entry] = (item for item in evaluation["methods"] if item["name"] == "intersect rgb:8x8x8")
    assert entry["rank_correlation_by_target"] > 0.97 and entry["rank_correlation"] > 0
    expected = statistics.correlation(entry["scores"], evaluation["ratings"]) ** 2
    assert entry["r_squared"] == pytest.approx(expected)
    assert f"ranked by {column}" in run(shelves, "--judgments", "rated", *options).stdout


def test_groups_too_small_for_a_figure_get_a_note_and_no_table(shelves):
    import_csv(shelves, "saved", "a,b,rating,group", "{a},{b},{r},big", more="1,9,3,tiny")
    printed = run(shelves, "--judgments", "saved").stdout
    assert "big (5 pairs)" in printed and "no figures: 1." in printed and "tiny" not in printed


def test_unusable_judgments_are_counted_or_refused(shelves):
    rows = [(1, 2, 1), (1, 3, 2), (1, 4, 2), (1, 5, ""), (1, 99, 3), (None, 2, 3)]
    insert_ratings(shelves, [dict(zip(("a", "b", "rating"), row, strict=True)) for row in rows])
    evaluation = run_evaluation(shelves, "--judgments", "rated")
    assert evaluation["pairs"] == 3
    assert [note[-2] for note in evaluation["notes"]] == ["1", "2"]
    execute_write(shelves, "update rated set rating = 'inf' where b = 3")
    assert "must be a number" in run(shelves, "--judgments", "rated").stderr
    execute_write(shelves, "update rated set a = 'cat.jpg'")
    assert "hold keys of 'images' (id)" in run(shelves, "--judgments", "rated").stderr


def test_judgments_with_compound_keys_and_a_sweep(tmp_path, image_directory):
    path = tmp_path / "compound.db"
    db = Database(path)
    files = sorted(image_directory.glob("*/*"))
    rows = ({"box": "x", "n": n, "file": str(file)} for n, file in enumerate(files))
    db["things"].insert_all(rows, pk=("box", "n"))
    db.close()
    ingest(path, "--table", "things", "--path-column", "file")
    insert_ratings(path, [{"a": ["x", 0], "b": b, "rating": len(b)} for b in ("x", "[[], 1]")])
    insert_ratings(path, [{"a": ["x", 0], "b": ["x", n], "rating": n} for n in range(6)])
    evaluation = run_evaluation(path, "--judgments", "rated", "--sweep")
    assert (evaluation["pairs"], len(evaluation["sweep"])) == (6, 36)
    assert all(0 <= entry["r_squared"] <= 1 for entry in evaluation["sweep"])


@pytest.mark.parametrize("mode", [("--label", HOSTILE), ("--judgments", HOSTILE)])
def test_the_report_stands_alone_and_names_stay_text(shelves, tmp_path, mode):
    execute_write(shelves, "update images set shelf = ? where shelf = 1", HOSTILE)
    execute_write(
        shelves,
        f"create view `{HOSTILE}` as select 1, id, id % 3 rating, shelf `group` from images",
    )
    execute_write(shelves, f"alter table images add column `{HOSTILE}` as (shelf)")
    result = run(shelves, *mode, "--report", tmp_path / "report.html")
    assert "\\x1b[2J" in result.stdout and "\x1b" not in result.stdout
    html = (tmp_path / "report.html").read_text("utf-8")
    assert "&lt;script&gt;" in html and "{{ 7 * 7 }}" in html
    assert not re.search(r"<script|src=|href=|url\(", html)
    evaluation = run_evaluation(shelves, *mode)
    plots = 1 + evaluation["classes"] if "label" in evaluation else len(evaluation["methods"])
    assert html.count("<figure") == plots
    for method in evaluation["methods"]:  # a curve without a colour is not drawn
        assert f".{method['method']} {{ stroke: #" in html


@pytest.mark.parametrize(
    "arguments, message",
    [
        ([], "exactly one"),
        (["--label=shelf", "--judgments=images"], "exactly one"),
        (["--label=shelf", "--columns=a,b,c"], "go with"),
        (["--label=nope"], "choose from id, path, shelf"),
        (["--label=path"], "no two indexed images"),
        (["--judgments=nope"], "no table 'nope'"),
        (["--judgments=images"], "--columns"),
        (["--label=shelf", "--report=photos.db"], "must end in .html"),
        (["--label=shelf", "--report=no/such/report.html"], "no folder"),
    ],
)
def test_mistakes_get_a_clear_error(shelves, arguments, message):
    result = run(shelves, *arguments)
    assert result.exit_code != 0 and message in result.stderr
