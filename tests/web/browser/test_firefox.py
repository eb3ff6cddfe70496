"""What differs most between browsers, in a stock Firefox, which Playwright cannot drive."""

from urllib.parse import parse_qsl, urlsplit

import pytest
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.wait import WebDriverWait
from support.browsing import build_transparent_png, find_program

HOLD_ANSWERS = """
const [fetch, held] = [window.fetch, new Promise((resolve) => (window.release = resolve))];
window.fetch = (...request) => held.then(() => fetch(...request));
"""


class Firefox(webdriver.Firefox):
    def find(self, selector):
        waiting = WebDriverWait(self, 15, poll_frequency=0.05)
        return waiting.until(lambda _: self.find_element("css selector", selector))

    def settle(self):
        self.find("#ch[data-ready] #ch-results:not([aria-busy])")

    def pairs(self):
        self.settle()
        return parse_qsl(urlsplit(self.current_url).query)

    def ranking(self):
        self.settle()
        return self.execute_script(
            "return [...document.querySelectorAll('.ch-card')]"
            ".map((card) => [card.dataset.key, card.querySelector('.ch-score').textContent])"
        )

    def drag(self, selector, start, end):
        target, actions = self.find(selector), ActionChains(self, duration=0)
        for (x, y), press in ((start, actions.click_and_hold), (end, actions.release)):
            offset = (x - 0.5) * target.rect["width"], (y - 0.5) * target.rect["height"]
            actions.move_to_element_with_offset(target, *offset)
            press()
        actions.perform()


@pytest.fixture(scope="module")
def firefox():
    options = webdriver.FirefoxOptions()
    options.binary_location = find_program("firefox-esr", "firefox")
    options.add_argument("--headless")
    with Firefox(options, webdriver.FirefoxService(find_program("geckodriver"))) as driver:
        driver.set_window_size(1280, 1000)
        yield driver


def test_no_change_is_lost_while_answers_are_delayed(firefox, url):
    firefox.get(f"{url}?_color=red")
    firefox.execute_script(HOLD_ANSWERS)
    for selector in ("#ch-filter-summary", "#ch-has-blue", "#ch-has-brown"):
        firefox.find(selector).click()
    firefox.find("#ch-words").send_keys("odd")
    firefox.execute_script("release()")
    assert firefox.pairs() == [("_color", "red"), ("_has_color", "blue"), ("_has_color", "brown")]
    assert firefox.find("#ch-words").get_property("value") == "odd"
    firefox.back()
    assert firefox.pairs() == [("_color", "red"), ("_has_color", "blue")]


def test_an_upload_outlasts_a_reload_and_an_error(firefox, url, tmp_path):
    (tmp_path / "a.png").write_bytes(build_transparent_png())
    firefox.get(url)
    firefox.find("#ch-file").send_keys(str(tmp_path / "a.png"))
    firefox.find("#ch-stage")
    first = firefox.ranking()
    firefox.refresh()
    assert firefox.ranking() == first
    firefox.find("[data-tool=crop]").click()
    firefox.drag("#ch-stage", (0.03, 0.03), (0.2, 0.2))
    assert "transparent" in firefox.find("[role=alert]").text
    firefox.drag("#ch-stage", (0.4, 0.4), (0.6, 0.6))
    assert firefox.ranking()[0][0] == "3"


def test_painting_and_mixing(firefox, url):
    firefox.get(f"{url}?_color=red,blue")
    firefox.drag("#ch-mix", (0.5, 0.5), (0.2, 0.5))
    assert firefox.pairs() == [("_color", "red:20,blue:80")]
    firefox.find("#ch-tab-sketch").click()
    firefox.drag("#ch-canvas", (0.1, 0.1), (0.9, 0.1))
    brush = firefox.find("#ch-brush").get_property("value")[1:]
    assert firefox.pairs() == [("_sketch", "4x4:" + ",".join([brush] * 4 + [""] * 12))]


def test_the_viewer_and_copying(firefox, url):
    firefox.get(f"{url}?id__in=1,3&_order=hue")
    firefox.find(".ch-enlarge").click()
    ActionChains(firefox).send_keys(Keys.RIGHT).perform()
    firefox.find("#ch-view[data-key='3'] [data-copy]").click()
    firefox.find("#ch-viewer .ch-close").click()
    firefox.find("#ch-filter-summary").click()
    firefox.find("#ch-words").send_keys(Keys.CONTROL, "v")
    assert firefox.find("#ch-words").get_property("value") == "#285ad2"
