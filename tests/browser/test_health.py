import pytest
from playwright.sync_api import expect

from muster.serve.snapshot_cache import JournalAndSetPoller
from tests.engines.kubernetes.forecast.fleets import app
from tests.engines.kubernetes.kubectl_json import lease, node
from tests.serve.web.fleets import fleet, show, watched
from tests.serve.web.serving import ENDLESS_DRAIN, SILENT_JOB, new_cache, served
from tests.serve.web.test_pages import fill_books

pytestmark = pytest.mark.browser

PHONE = {"width": 390, "height": 700}
CUT_OFF = """() => [...document.querySelectorAll("tbody td")]
    .filter((cell) => cell.getBoundingClientRect().right > innerWidth).map((cell) => cell.innerText)"""


def test_the_tab_follows_the_fleet_and_nothing_is_well_while_the_server_does_not_answer(page):
    icon = page.locator("link[rel=icon]")
    page.set_viewport_size(PHONE)
    with watched([*fleet(30), node("x", ready="Unknown", since=1), lease("x", 1)]) as (visitor, cache):
        page.goto(visitor.url)
        expect(page).to_have_title("1 node is down · muster")
        show(cache, fleet(30))
        expect(icon).to_have_attribute("href", "./static/icon.svg")
        page.route("**/pulse", lambda route: route.abort())
        expect(icon).to_have_attribute("href", "./static/icon-unknown.svg")
        assert "No fault" not in page.content()
        page.locator("footer").scroll_into_view_if_needed()
        expect(page.get_by_text("muster does not answer.")).to_be_in_viewport(timeout=1000)
        page.unroute("**/pulse")
        expect(page).to_have_title("No fault found · muster")
        expect(page.locator(".tile").first).to_contain_text("No fault")
        expect(page.locator("#unheard")).to_be_hidden()


@pytest.mark.parametrize(
    ("example", "paths"),
    [
        (ENDLESS_DRAIN, ["workloads", "sets", "operations", "node?name=worker-c"]),
        (SILENT_JOB, ["workloads"]),
    ],
)
def test_on_a_phone_no_cell_is_out_of_view(page, example, paths):
    page.set_viewport_size(PHONE)
    with served(example, cache=(cache := new_cache())) as visitor:
        fill_books(cache, "worker-c")
        JournalAndSetPoller(cache, print).read_sets(cached := cache.cached_state().cached_snapshot)
        for path in (*paths, f"why?subject={cached.cluster_view.workloads[0]}"):
            page.goto(f"{visitor.url}/{path}")
            assert page.locator("tbody td").count(), path
            assert page.evaluate(CUT_OFF) == [], path


def test_a_wrong_address_is_a_styled_page_with_a_way_back(page):
    with watched(fleet()) as (visitor, _):
        assert page.goto(f"{visitor.url}/no/such/page").status == 404
        expect(page.locator(".verdict")).to_have_css("display", "flex")
        page.get_by_role("link", name="Back to the fleet").click()
        expect(page).to_have_url(f"{visitor.url}/")


def test_names_stay_whole_and_apart_from_the_words_around_them(page):
    lines_of = """(heading, name) => {
        const walker = document.createTreeWalker(heading, NodeFilter.SHOW_TEXT), range = new Range();
        while (!walker.nextNode().data.includes(name));
        const text = walker.currentNode, at = text.data.indexOf(name);
        range.setStart(text, at), range.setEnd(text, at + name.length);
        return range.getClientRects().length;
    }"""
    name = "pool-a-worker-1"
    page.set_viewport_size(PHONE)
    with watched([*fleet(), node(name), lease(name, 0)]) as (visitor, _):
        page.goto(f"{visitor.url}/forecast?node={name}")
        assert page.locator("h1").evaluate(lines_of, name) == 1
        page.goto(f"{visitor.url}/resilience?by=zone")
        expect(page.locator(".tile[data-key=a]")).to_contain_text("a 2 nodes")
    with watched([*fleet(2)[:4], *app("web", "w1 w2", cpu="3")]) as (visitor, _):
        page.goto(f"{visitor.url}/spare")
        expect(page.locator("#kept")).to_contain_text("replicaset/default/web", use_inner_text=True)
