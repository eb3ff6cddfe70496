import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from datasette_colorhist.errors import ColorhistError
from datasette_colorhist.ingest.fetch import HostSuspendedError

OK = (200, {}, b"image")


def fetch_outcomes(fetch, site, count):
    """Fetch `count` URLs, and return "ok", "failed" or "not tried" for each."""

    def fetch_outcome(number):
        try:
            fetch(f"{site.url}/{number}")
        except ColorhistError as error:
            return "not tried" if isinstance(error, HostSuspendedError) else "failed"
        return "ok"

    return [fetch_outcome(number) for number in range(count)]


@pytest.mark.parametrize(("option", "expected"), [(None, 2), (1, 1), (5, 5)])
def test_requests_at_once_also_to_the_host_that_redirects_lead_to(
    option, expected, serve, make_fetch
):
    together, running, peaks = threading.Barrier(expected, timeout=20), [], []

    def respond(path, headers):
        running.append(None)
        peaks.append(len(running))
        together.wait()
        running.pop()
        return OK

    site, one, two = serve("cdn.test"), serve("museum.test"), serve("museum.test")
    site.otherwise = respond
    one.answers = two.answers = {"/": [(302, {"Location": site.url}, b"")]}
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(make_fetch(per_host=option), [one.url, two.url] * 10))
    assert max(peaks) == expected


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Retry-After": "7"}, 7),
        (
            {
                "Retry-After": "Sun, 06 Nov 1994 08:49:37 GMT",
                "Date": "Sun, 06 Nov 1994 08:49:07 GMT",
            },
            30,
        ),
        ({"Retry-After": "whenever"}, 0.5),
        ({"Retry-After": "Sun, 06 Nov 99999 08:49:37 GMT"}, 0.5),
    ],
)
def test_a_short_retry_after_delays_the_retry(headers, seconds, site, make_fetch, clock):
    site.answers = {"/0": [(429, headers, b""), OK]}
    assert fetch_outcomes(make_fetch(site.url), site, 1) == ["ok"]
    assert clock.now == pytest.approx(seconds)


def test_a_long_retry_after_stops_the_whole_host_and_no_other(serve, make_fetch, clock):
    site, other = serve("museum.test"), serve("cdn.test")
    site.answers = {"/0": [(429, {"Retry-After": "600"}, b""), OK]}
    site.otherwise = other.otherwise = lambda *_: OK
    fetch = make_fetch()
    assert fetch_outcomes(fetch, site, 30) == ["failed"] + ["not tried"] * 29
    assert (len(site.requests), clock.now) == (1, 0)
    assert fetch_outcomes(fetch, other, 2) == ["ok"] * 2
    clock.now = 601
    assert fetch_outcomes(fetch, site, 2) == ["ok"] * 2


@pytest.mark.parametrize("status", [429, 503])
def test_a_host_that_allows_one_request_a_second_gives_every_image(status, site, make_fetch, clock):
    served = [-1]

    def respond(path, headers):
        if clock.now < served[-1] + 1:
            return status, {}, b""
        served.append(clock.now)
        return OK

    site.otherwise = respond
    assert fetch_outcomes(make_fetch(site.url), site, 60) == ["ok"] * 60
    assert len(site.requests) < 70
    assert clock.now < 90


@pytest.mark.parametrize("status", [401, 403, 429, 502, 503])
def test_a_host_that_refuses_everything_is_suspended(status, site, make_fetch, clock):
    site.otherwise = lambda *_: (status, {}, b"")
    assert set(fetch_outcomes(make_fetch(site.url), site, 500)[20:]) == {"not tried"}
    assert len(site.requests) <= 20
    assert clock.now < 60


@pytest.mark.parametrize("status", [403, 404, 500, 503])
def test_scattered_failures_do_not_stop_a_host(status, site, make_fetch):
    site.otherwise = lambda path, _: OK if int(path[1:]) % 2 else (status, {}, b"")
    assert fetch_outcomes(make_fetch(site.url), site, 50) == ["failed", "ok"] * 25
