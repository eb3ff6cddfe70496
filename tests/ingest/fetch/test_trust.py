import socket

import pytest

from datasette_colorhist.errors import ColorhistError, UnreachableError
from datasette_colorhist.ingest.fetch import assign_header_hosts, merge_url_settings, network
from datasette_colorhist.store.record import LocalSettings

OK = (200, {}, b"image")
KEY = {"X-Key": "hunter2"}


def redirect_to(to):
    return [(302, {"Location": to}, b"")]


def list_api_keys(site):
    return [headers["X-Key"] for _, headers in site.requests]


PRIVATE = """0.0.0.0 10.1.2.3 100.64.0.1 127.9.9.9 169.254.1.1 172.16.0.1 192.168.1.1 224.0.0.1
255.255.255.255 :: ::1 fe80::1 fe80::1%1 fec0::1 fd00::1 ff0e::1 ::ffff:10.0.0.1 ::ffff:100.64.0.1
::10.0.0.1 64:ff9b::a00:1 2002:a00:1::"""


def test_addresses_are_classified():
    public = ["11.0.0.1", "172.32.0.1", "2a00::1", "::ffff:11.0.0.1", "64:ff9b::b00:1"]
    assert list(filter(network.is_public, PRIVATE.split() + public)) == public


@pytest.mark.parametrize(
    "name",
    ["127.0.0.1", "nas.test", "both.test", "2130706433", "0x7f.1", "127.1", "[::ffff:127.0.0.1]"],
)
def test_a_later_row_cannot_name_a_private_host_however_it_is_spelt(name, site, make_fetch, dns):
    dns.names["both.test"] = [*dns.names["museum.test"], "127.0.0.1"]
    site.answers = {"/a": [OK]}
    host = f"{name}:{site.server_port}"
    with pytest.raises(UnreachableError) as rejection:
        make_fetch("https://museum.test/a")(f"http://{host}/a")
    assert f"`--allow-host {host}`" in str(rejection.value)
    assert dns.connections == []
    assert make_fetch(allow_host=[host])(f"http://{host}/a") == b"image"


def test_a_first_host_may_be_private_but_not_its_other_ports(serve, make_fetch):
    first, other, public = serve("nas.test"), serve("nas.test"), serve("cdn.test")
    first.answers = other.answers = public.answers = {"/b": [OK]}
    fetch = make_fetch(f" HTTP://me:pw@{first.host.upper()}/a?b", None, "http://[")
    assert fetch(first.url + "/b") == fetch(public.url + "/b") == b"image"
    with pytest.raises(UnreachableError, match="private address"):
        fetch(other.url + "/b")
    assert other.requests == []


def test_the_address_that_was_checked_is_the_one_connected_to(serve, make_fetch, dns):
    site = serve("museum.test")
    site.answers = {"/a": [OK]}
    assert make_fetch()(site.url + "/a") == b"image"
    assert dns.connections == dns.names["museum.test"]
    assert site.requests[0][1]["Host"] == site.host


def test_a_hosts_next_address_is_tried_if_one_is_dead(serve, make_fetch, dns, monkeypatch):
    site = serve("museum.test")
    site.answers = {"/a": [OK]}
    dns.names["museum.test"] *= 2
    connect, dead = socket.create_connection, [ConnectionRefusedError()]

    def create_connection(*args, **kwargs):
        if dead:
            raise dead.pop()
        return connect(*args, **kwargs)

    monkeypatch.setattr(socket, "create_connection", create_connection)
    monkeypatch.setattr("datasette_colorhist.ingest.fetch.fetcher.RETRIES", 0)
    assert make_fetch()(site.url + "/a") == b"image"


def test_no_redirect_leads_from_a_public_host_to_a_private_one(serve, make_fetch):
    public, private = serve("museum.test"), serve("nas.test")
    public.answers = {"/a": redirect_to(private.url + "/b")}
    private.answers = {"/out": redirect_to(public.url + "/a"), "/b": [OK]}
    fetch = make_fetch(public.url, private.url, allow_host=[private.host])
    for url in (public.url + "/a", private.url + "/out"):
        with pytest.raises(UnreachableError, match="a public host may not redirect"):
            fetch(url)
    assert [path for path, _ in private.requests] == ["/out"]


def test_a_private_host_redirects_to_its_own_name_or_to_an_admitted_host(serve, make_fetch):
    first, port, other = serve("nas.test"), serve("nas.test"), serve()
    first.answers = {"/port": redirect_to(port.url + "/a"), "/other": redirect_to(other.url + "/a")}
    port.answers = other.answers = {"/a": [OK]}
    assert make_fetch(first.url)(first.url + "/port") == b"image"
    with pytest.raises(UnreachableError, match=f"--allow-host {other.host}"):
        make_fetch(first.url)(first.url + "/other")
    assert make_fetch(first.url, allow_host=[other.url])(first.url + "/other") == b"image"


def test_a_proxy_is_no_way_to_a_private_host(site, make_fetch, monkeypatch):
    monkeypatch.setenv("http_proxy", site.url)
    with pytest.raises(UnreachableError, match="private address"):
        make_fetch()("http://nas.test/a")
    assert site.requests == []


def test_credentials_reach_neither_a_later_rows_host_nor_a_redirects(serve, make_fetch):
    first, later = serve("museum.test"), serve("cdn.test")
    first.answers = {"/a": redirect_to("/b"), "/b": redirect_to(later.url + "/c")}
    later.answers = {"/c": [OK]}
    fetch = make_fetch(first.url, headers=KEY | {"user-agent": "me"})
    fetch(first.url + "/a")
    fetch(later.url + "/c")
    fetch(f"http://{first.host}@{later.host}/c")
    assert list_api_keys(first) == ["hunter2"] * 2
    assert list_api_keys(later) == [None] * 3
    assert [headers.get_all("User-Agent") for _, headers in later.requests] == [["me"]] * 3


def test_among_several_hosts_the_user_names_the_one(serve, make_fetch):
    one, two = serve("museum.test"), serve("museum.test")
    one.answers = two.answers = {"/a": [OK]}
    with pytest.raises(ColorhistError, match=f"--header-host.*{two.host}"):
        make_fetch(one.url, two.url, headers=KEY)
    fetch = make_fetch(one.url, two.url, headers=KEY, header_host=[two.host.upper()])
    fetch(one.url + "/a")
    fetch(two.url + "/a")
    assert (list_api_keys(one), list_api_keys(two)) == ([None], ["hunter2"])


def test_the_hosts_of_all_tables_in_a_run_count_together():
    museum = merge_url_settings(
        LocalSettings(), ["http://museum.test:80/a", "https://museum.test:443/b"]
    )
    shop = merge_url_settings(LocalSettings(), ["https://cdn.test/a"])
    assert (
        assign_header_hosts(KEY, [], [museum, LocalSettings()]).format_notice()
        == "Sending X-Key only to museum.test"
    )
    assert assign_header_hosts({"User-Agent": "me"}, [], [museum, shop]).format_notice() is None
    with pytest.raises(ColorhistError, match="--header-host"):
        assign_header_hosts(KEY, [], [museum, shop])


def test_credentials_follow_a_redirect_up_to_https_but_not_down(serve, secure_site, make_fetch):
    plain = serve("museum.test")
    plain.answers = {"/a": redirect_to(secure_site.url + "/b"), "/d": [OK]}
    secure_site.answers = {"/b": redirect_to("/c"), "/c": redirect_to(plain.url + "/d")}
    assert make_fetch(plain.url, headers=KEY)(plain.url + "/a") == b"image"
    assert list_api_keys(secure_site) == ["hunter2"] * 2
    assert list_api_keys(plain) == ["hunter2", None]


def test_a_later_row_cannot_have_credentials_sent_in_the_clear(serve, make_fetch):
    site = serve("museum.test")
    site.answers = {"/a": [OK]}
    make_fetch(f"https://{site.host}/", headers=KEY)(site.url + "/a")
    assert list_api_keys(site) == [None]


def test_settings_are_stored_and_the_first_hosts_never_grow():
    first = merge_url_settings(
        LocalSettings(), [], allow_host=["NAS.test:81"], per_host=5, contact="me@museum.test"
    )
    assert merge_url_settings(first, ["http://nas.test/a"]) == first
    more = merge_url_settings(first, [], allow_host=["https://b.test/x"])
    assert more.allowed_hosts == ["b.test", "nas.test:81"]
    assert merge_url_settings(more, [], allow_host=[""]).allowed_hosts == []


@pytest.mark.parametrize(
    "option", [{"allow_host": ["*.test"]}, {"per_host": 0}, {"per_host": 17}, {"contact": "a\nb"}]
)
def test_bad_options_are_refused(option):
    with pytest.raises(ColorhistError):
        merge_url_settings(LocalSettings(), [], **option)
