"""No link or form of the search page carries an option to a search that refuses it."""

from html.parser import HTMLParser
from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest
from support.serving import get, post
from support.shop import API, IMAGES, PAGE

MASK = "0" * 8 + "1" * 56


class ControlParser(HTMLParser):
    """Collects the query strings that a page's search controls send without JavaScript."""

    def __init__(self):
        super().__init__()
        self.queries, self.upload_query = {}, None
        self.hidden_fields, self.select_name = [], None

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        name = attributes.get("name")
        if tag == "a" and (url := urlsplit(attributes.get("href", ""))).path == PAGE:
            # Links that differ only in their colour or key are tested once.
            self.queries[tuple(dict(parse_qsl(url.query)))] = url.query
        elif attributes.get("id") == "ch-upload":
            self.upload_query = urlsplit(attributes["action"]).query
        elif tag == "form":
            self.hidden_fields = []
        elif attributes.get("type") == "hidden":
            self.hidden_fields.append((name, attributes["value"]))
        elif tag == "select":
            self.select_name = name
        elif tag == "option" and self.select_name in ("_method", "_hist"):
            query = urlencode([*self.hidden_fields, (self.select_name, attributes["value"])])
            self.queries[query] = query


@pytest.mark.parametrize(
    "query",
    [
        "_like=4&_method=intersect&_hist=rgb",
        "_like=4&_crop=0,0,1,0.5&_hist=rgb",
        f"_like=4&_mask={MASK}",
        f"_like=4&_method=colorwise&_mask={MASK}&_dh=30&_ds=0.5&_min_votes=0.1",
        "_like=4&_unlike=1&_hist=rgb",
        "_color=red&_method=intersect&_hist=rgb",
        "_sketch=2x1:blue,tan&_dh=30",
    ],
)
async def test_every_control_leads_to_a_valid_search(shop, query):
    page = await get(shop, f"{PAGE}?{query}&_size=2")
    assert page.status_code == 200
    controls = ControlParser()
    controls.feed(page.text)
    assert len(controls.queries) > 5
    for next_query in controls.queries.values():
        response = await get(shop, f"{API}?{next_query}")
        assert response.status_code == 200, (next_query, response.text)
    # Image 1 is a plain swatch, which has a different default method.
    for key in (1, 4):
        response = await post(shop, f"{API}?{controls.upload_query}", content=IMAGES[key])
        assert response.status_code == 200, (controls.upload_query, response.text)
