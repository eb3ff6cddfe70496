"""Driving the search page with Playwright."""

import os
import re
import shutil
from contextlib import contextmanager
from urllib.parse import parse_qsl, urlsplit

import numpy as np
import pytest
from playwright.sync_api import expect

from support.images import encode_pixels
from support.shop import BLUE

SEARCHES = re.compile(r"/-/colorhist(\?|$)")


def find_program(*names):
    """Return the path of the first of `names` on the PATH. If none is, skip, or fail in CI."""
    path = next(filter(None, map(shutil.which, names)), None)
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{names[0]} is not on the PATH")
    return path


def build_transparent_png():
    """A large noisy blue square in the middle of a transparent PNG, which a preview would spoil."""
    pixels = np.zeros((400, 400, 4))
    pixels[120:280, 120:280] = (*BLUE, 255)
    pixels[120:280, 120:280, :3] += np.random.default_rng(1).integers(-30, 30, (160, 160, 3))
    return encode_pixels(pixels)


def wait_until_ready(page):
    expect(page.locator("#ch[data-ready] #ch-results:not([aria-busy])")).to_be_attached()


def expect_first(page, key):
    first = page.locator("#ch-results:not([aria-busy]) .ch-card").first
    expect(first).to_have_attribute("data-key", str(key))


def get_url_pairs(page):
    """Return the URL's parameters after any pending search has finished."""
    wait_until_ready(page)
    return parse_qsl(urlsplit(page.evaluate("location.href")).query)


def get_url_parameters(page):
    return dict(get_url_pairs(page))


def get_result_keys(page):
    wait_until_ready(page)
    return page.locator(".ch-card").evaluate_all("cards => cards.map((c) => Number(c.dataset.key))")


def get_ranking(page):
    return list(
        zip(get_result_keys(page), page.locator(".ch-score").all_text_contents(), strict=True)
    )


def choose_file(page, content):
    page.set_input_files("#ch-file", {"name": "a.png", "mimeType": "image/png", "buffer": content})


def upload_image(page, content):
    choose_file(page, content)
    expect(page.locator("#ch-title")).to_have_text("Like your picture")
    page.wait_for_function("document.querySelector('#ch-stage').style.getPropertyValue('--shape')")


def search_like(page, key):
    page.click(f".ch-card[data-key='{key}'] .ch-picture")
    expect(page.locator("#ch-title")).to_have_text(re.compile(f"photo {key}$"))


def drag_pointer(page, selector, start, end):
    box = page.locator(selector).bounding_box()
    for (x, y), press in ((start, page.mouse.down), (end, page.mouse.up)):
        page.mouse.move(box["x"] + x * box["width"], box["y"] + y * box["height"], steps=2)
        press()


def add_filter(page, column, operator, value):
    page.select_option("#ch-filter-column", column)
    page.select_option("#ch-filter-op", operator)
    page.fill("#ch-filter-value", value)
    page.click("#ch-filter-add")


@contextmanager
def delay_responses(page, pattern=SEARCHES):
    """Delay every response until the block ends, then release them in reverse order."""
    pending_routes, is_delaying = [], True
    page.route(
        pattern, lambda route: pending_routes.append(route) if is_delaying else route.continue_()
    )
    yield
    is_delaying = False
    for route in reversed(pending_routes):
        route.continue_()
    wait_until_ready(page)
