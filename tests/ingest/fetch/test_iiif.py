import pytest

from datasette_colorhist.errors import ColorhistError, UnreachableError

OK = (200, {}, b"image")
INFO = (200, {}, b'{"width": 900}')
SMALL = "/full/!400,400/0/default.jpg"


def list_requested_paths(site):
    return [path for path, _ in site.requests]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("/i/a%2Fb", "/i/a%2Fb" + SMALL),
        ("/i/a.tif/", "/i/a.tif" + SMALL),
        ("/i/a/info.json?key=1", f"/i/a{SMALL}?key=1"),
        ("/i/a/full/max/0/default.jpg", "/i/a" + SMALL),
        ("/i/a/full/%5E!2000,2000/0/gray.jpg", "/i/a" + SMALL),
        ("/i/a/square/full/!90/native.png", "/i/a/square/!400,400/!90/native.png"),
        ("/i/a/1%2C2%2c3%2C4/max/0/color.jpg", "/i/a/1%2C2%2c3%2C4/!400,400/0/color.jpg"),
        ("/i/a/pct%3A0,0,5.5,9/max/0/default.jpg", "/i/a/pct%3A0,0,5.5,9/!400,400/0/default.jpg"),
        ("/iip.fcgi?IIIF=a.jpg", "/iip.fcgi?IIIF=a.jpg" + SMALL),
        ("/iip.fcgi?IIIF=/b/a.tif/info.json&k=1", f"/iip.fcgi?IIIF=/b/a.tif{SMALL}&k=1"),
        ("/iip.fcgi?k=1&iiif=a.tif/full/full/0/default.jpg", "/iip.fcgi?k=1&iiif=a.tif" + SMALL),
        ("/plain/a.JPG?v=2", "/plain/a.JPG?v=2"),
    ],
)
def test_each_shape_of_url_takes_one_request_at_level_2(given, expected, site, make_fetch):
    site.answers = {expected: [OK]}
    assert make_fetch(site.url, iiif=True)(site.url + given) == b"image"
    assert list_requested_paths(site) == [expected]


@pytest.mark.parametrize("rejection", [400, 403, 404, 501])
def test_a_level_1_host_gets_later_requests_by_width(rejection, site, make_fetch):
    site.otherwise = lambda path, _: OK if "/400,/" in path else (rejection, {}, b"")
    fetch = make_fetch(site.url, iiif=True)
    for number in range(10):
        fetch(f"{site.url}/{number}/full/max/0/default.jpg")
    assert list_requested_paths(site) == ["/0" + SMALL] + [
        f"/{n}/full/400,/0/default.jpg" for n in range(10)
    ]


@pytest.mark.parametrize("full_size", ["max", "full"])
@pytest.mark.parametrize("suffix", ["", "/info.json", "/full/{}/0/default.jpg"])
def test_a_level_0_host_gives_the_whole_image(suffix, full_size, site, make_fetch):
    for number in range(40):
        site.answers[f"/{number}"] = site.answers[f"/{number}/info.json"] = [INFO]
        site.answers[f"/{number}/full/{full_size}/0/default.jpg"] = [OK]
    fetch = make_fetch(site.url, iiif=True)
    assert {fetch(f"{site.url}/{n}{suffix.format(full_size)}") for n in range(40)} == {b"image"}
    assert sum("!400,400" in path for path in list_requested_paths(site)) < 10


def test_small_images_do_not_make_a_host_send_its_large_ones_whole(site, make_fetch):
    site.otherwise = lambda path, _: (403, {}, b"") if "small" in path and "400" in path else OK
    fetch = make_fetch(site.url, iiif=True)
    for name in ["small"] * 3 + ["large"] * 3 + ["small"] * 30 + ["large"]:
        assert fetch(f"{site.url}/{name}/full/max/0/default.jpg") == b"image"
    assert list_requested_paths(site).count("/large/full/max/0/default.jpg") <= 1


def test_a_file_name_may_be_an_identifier_and_a_plain_file_may_have_none(site, make_fetch):
    site.answers = {
        "/i/a.jpg": [(303, {"Location": "/i/a.jpg/info.json"}, b"")],
        "/i/a.jpg/info.json": [INFO],
        "/i/a.jpg" + SMALL: [OK],
        "/plain/b.jpg": [OK],
        "/image?id=7": [OK],
    }
    fetch = make_fetch(site.url, iiif=True)
    for path in ("/i/a.jpg", "/plain/b.jpg", "/image?id=7"):
        assert fetch(site.url + path) == b"image"


def test_a_failure_shows_the_requested_url_and_is_temporary_if_any_attempt_was(site, make_fetch):
    fetch = make_fetch(site.url, iiif=True)
    with pytest.raises(ColorhistError) as failure:
        fetch(f"http://me:secret@{site.host}/a/info.json?token=secret")
    assert str(failure.value).startswith(f"{site.url}/a{SMALL}: HTTP 404 Not Found")
    assert "secret" not in str(failure.value)
    assert not isinstance(failure.value, UnreachableError)
    site.answers = {"/a/full/400,/0/default.jpg": [(502, {}, b"")]}
    with pytest.raises(UnreachableError, match=r"/400,/0/default\.jpg: HTTP 502"):
        fetch(site.url + "/a")
