"""What paper shows, read from the layout for print at the width of A4."""

import json

import pytest
from playwright.sync_api import expect

from tests.command import muster
from tests.engines.kubernetes.forecast.fleets import app
from tests.engines.kubernetes.kubectl_json import list_of
from tests.serve.web.fleets import fleet, watched
from tests.serve.web.serving import ENDLESS_DRAIN, served

pytestmark = pytest.mark.browser

A4_WITHIN_MARGINS = {"width": 703, "height": 1017}
LOST_ON_PAPER = """() => {
  const lost = [];
  const texts = document.createTreeWalker(document.querySelector("main"), NodeFilter.SHOW_TEXT);
  for (let text; (text = texts.nextNode()); ) {
    const holder = text.parentElement;
    const isForScreens = holder.closest("button, title, .unseen, .skip, .choice, .then, .what-ifs, .aside");
    if (!text.data.trim() || isForScreens) continue;
    const range = document.createRange();
    range.selectNode(text);
    const box = range.getBoundingClientRect();
    const frame = (holder.closest("svg, .scrolls") ?? document.body).getBoundingClientRect();
    const isLaidOut = getComputedStyle(holder).display === "contents" ? box.width > 0 : holder.checkVisibility();
    const isCut = box.left < frame.left - 1 || box.right > Math.min(frame.right, innerWidth) + 1;
    if (!isLaidOut || isCut) lost.push(text.data);
  }
  return lost;
}"""


@pytest.fixture(scope="module")
def paper(browser):
    """From a dark screen, and without scripts."""
    with browser.new_context(java_script_enabled=False, viewport=A4_WITHIN_MARGINS) as context:
        page = context.new_page()
        page.emulate_media(media="print", color_scheme="dark")
        yield page


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleets")
    wide = app("a-workload-with-a-name-so-long-that-the-picture-shortens-it", "w1 w2")
    pinned = app("db", "w1", nodeSelector={"topology.kubernetes.io/zone": "a"})
    (folder / "old.json").write_text(json.dumps(list_of(*fleet(20), *wide, *pinned)))
    (folder / "new.json").write_text(json.dumps(list_of(*fleet(20, down=["w1", "w4", "w5", "w6", "w7"]), *wide)))
    return folder


@pytest.mark.parametrize(
    "question",
    [
        "check --from new.json",
        "forecast w1 w2 --from old.json",
        "forecast --each --from new.json",
        "forecast --fail --each --by zone --from old.json",
        "forecast --fail --by zone=a --from old.json",
        "forecast --rolling --from new.json",
        "forecast --spare --from old.json",
        "diff old.json new.json",
    ],
)
def test_every_word_of_a_report_is_on_the_paper(paper, files, monkeypatch, question):
    monkeypatch.chdir(files)
    muster(*question.split(), "--complete", "--html", "report.html")
    paper.goto((files / "report.html").as_uri())
    assert paper.evaluate(LOST_ON_PAPER) == []
    expect(paper.locator("html")).to_have_css("color-scheme", "light")


def test_every_word_of_a_served_page_is_on_the_paper(paper):
    with served(ENDLESS_DRAIN) as visitor:
        for path in ("/", "/node?name=worker-c", "/forecast?node=worker-c", "/workloads"):
            paper.goto(visitor.url + path)
            assert paper.evaluate(LOST_ON_PAPER) == [], path


def test_ticked_nodes_and_a_zone_are_failed_from_the_map(page):
    with watched(fleet(4)) as (visitor, _):
        page.goto(visitor.url)
        page.get_by_role("link", name="If the zone fails").first.click()
        expect(page.locator("h1")).to_contain_text("recovers from the failure of a")
        page.go_back()
        page.get_by_label("Choose w2").check()
        page.get_by_role("button", name="If they fail").click()
        expect(page.locator("h1")).to_contain_text("recovers from the failure of w2")
