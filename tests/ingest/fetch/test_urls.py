"""Columns of URLs, through the command."""

from collections import Counter
from hashlib import sha256

from support.commands import encode_color_image

RED, BLUE = ((200, {}, encode_color_image(color)) for color in ("red", "blue"))


def ingest(db, site, paths, *arguments, code=0):
    urls = [site.url + path if path.startswith("/") else path for path in paths]
    db.create_table("(id integer primary key, url text)", *enumerate(urls))
    return db.ingest("--table", "t", "--url-column", "url", *arguments, code=code)


def pop_request_counts(site):
    counts = Counter(path for path, _ in site.requests)
    site.requests.clear()
    return counts


def query_reasons(db):
    return [
        reason for (reason,) in db.execute_sql("select reason from t_colorhist_errors order by id")
    ]


def query_colors(db):
    return dict(db.execute_sql("select id, main_color from t_colorhist"))


def test_bad_urls_are_recorded_and_only_temporary_failures_are_retried(db, site, tmp_path):
    site.answers = {
        "/a%20b": [RED],
        "/page": [(200, {}, b"<html>Sorry")],
        "/down": [(500, {}, b"")],
        "/loop": [(302, {"Location": "/loop"}, b"")],
        "/file": [(302, {"Location": tmp_path.as_uri()}, b"")],
        "/cut": [(200, {"Content-Length": "999"}, b"BM")],
    }
    paths = ["/no?token=secret", "/page", "/down", "/loop", "/file", "/cut", tmp_path.as_uri()]
    output = ingest(db, site, [*paths, "http://[", f" {site.url}/a b\n", "", " "])
    assert query_reasons(db) == [
        "HTTP 404 Not Found",
        "not an image but an HTML page",
        "HTTP 500 Internal Server Error",
        "too many redirects",
        "redirected to what is not an http or https URL",
        "the connection broke off",
        "not an http or https URL",
        "not a valid URL",
    ]
    assert "secret" not in output
    assert db.read_counts() == (1, 0, 8, 2)
    pop_request_counts(site)
    site.answers |= {"/down": [BLUE], "/cut": [BLUE]}
    db.ingest()
    assert pop_request_counts(site) == {"/down": 1, "/cut": 1}
    assert query_colors(db) == {2: "blue", 5: "blue", 8: "red"}


def test_a_url_is_fetched_once_however_many_rows_come_to_share_it(db, site):
    site.answers = {"/r": [RED], "/b": [BLUE]}
    ingest(db, site, ["/r", "/b", "/r", "/no", "/no"])
    assert pop_request_counts(site) == {"/r": 1, "/b": 1, "/no": 1}
    assert db.read_counts() == (3, 0, 2, 0)
    db.execute_sql("update t set url = ? || iif(id = 0, '/b', '/r')", site.url)
    db.ingest()
    assert pop_request_counts(site) == {}
    assert query_colors(db) == {0: "blue", 1: "red", 2: "red", 3: "red", 4: "red"}
    assert db.execute_sql("select count(*) from t_colorhist_thumbs") == [(5,)]
    assert db.execute_sql("select _stamp from t_colorhist where id = 0") == [
        (sha256(BLUE[2]).hexdigest(),)
    ]


def test_what_failed_without_iiif_is_tried_again_with_it(db, site):
    site.answers = {"/a": [(200, {}, b"{}")], "/a/full/!400,400/0/default.jpg": [RED]}
    ingest(db, site, ["/a"], "--limit", 0)
    db.ingest(code=1)
    db.ingest("--iiif", "--limit", 0)
    db.ingest()
    assert query_colors(db) == {0: "red"}


def test_a_url_that_has_died_keeps_its_descriptors_through_a_change_of_settings(db, site):
    site.answers = {"/r": [RED, (404, {}, b"")]}
    ingest(db, site, ["/r"])
    assert "1 missing" in db.ingest("--grid", "4x4")
    assert query_colors(db) == {0: "red"}


def test_an_overloaded_host_is_left_for_the_next_run(db, site):
    site.otherwise = lambda *_: (503, {}, b"")
    ingest(db, site, [f"/{n}" for n in range(50)], code=1)
    assert len(site.requests) < 25
    site.otherwise = lambda *_: RED
    assert "50 indexed" in db.ingest()


def test_after_a_run_of_403s_the_next_run_starts_with_the_urls_not_yet_tried(db, site):
    site.otherwise = lambda *_: (403, {}, b"")
    ingest(db, site, [f"/{n}" for n in range(200)], "--per-host", 1, code=1)
    first = pop_request_counts(site).keys()
    assert db.read_counts() == (0, 180, 20, 0)
    db.ingest(code=1)
    assert len(pop_request_counts(site).keys() - first) == 20


def test_a_later_private_host_needs_admitting_and_never_gets_the_headers(db, site, serve):
    later = serve("nas.test")
    site.otherwise = later.otherwise = lambda *_: RED
    header = "--header", "X-Key: hunter2"
    ingest(db, site, ["/a"], *header)
    db.execute_sql("insert into t values (1, ?), (2, ?)", site.url + "/b", later.url + "/c")
    output = db.ingest(*header, code=1)
    assert f"Sending X-Key only to {site.host}" in output
    assert f"--allow-host {later.host}" in output
    assert later.requests == []
    db.ingest(*header, "--allow-host", later.host)
    assert set(query_colors(db)) == {0, 1, 2}
    list_api_keys = [headers["X-Key"] for _, headers in site.requests + later.requests]
    assert list_api_keys == ["hunter2", "hunter2", None]
    assert not any(b"hunter2" in file.read_bytes() for file in db.path.parent.iterdir())
    assert "hunter2" not in db.ingest("--header", "X: hunter2\r\nY: z", code=1)
