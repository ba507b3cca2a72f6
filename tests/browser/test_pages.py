import json
import shlex

import pytest
from playwright.sync_api import expect

from muster.model.sets import SetPolicy, SetState
from tests.command import muster
from tests.engines.kubernetes.kubectl_json import list_of
from tests.serve.web.fleets import HOSTILE_AS_TEXT, fleet, hostile_fleet, show, watched
from tests.serve.web.serving import ENDLESS_DRAIN, new_cache, served

pytestmark = pytest.mark.browser


def copied(page, label):
    button = page.get_by_role("button", name=f"Copy the command: {label}").first
    button.click()
    expect(button).to_have_text("Copied")
    return shlex.split(page.evaluate("navigator.clipboard.readText()"))


def test_an_update_leaves_focus_typing_ticks_selection_and_scroll_alone(page):
    with watched(fleet(40)) as (visitor, cache):
        page.goto(visitor.url)
        page.get_by_label("Search").fill("half a wo")
        tick = page.get_by_label("Choose w9", exact=True)
        tick.check()
        page.get_by_role("link", name="w9", exact=True).evaluate("it => getSelection().selectAllChildren(it)")
        tick.focus()
        place = tick.bounding_box()
        assert page.evaluate("scrollY") > 0

        show(cache, fleet(40, down=["w8"]))
        expect(page.locator("h1")).to_contain_text("1 fault")
        expect(page.locator(".tile.bad")).to_contain_text("w8")
        expect(tick).to_be_focused()
        expect(tick).to_be_checked()
        expect(page.get_by_label("Search")).to_have_value("half a wo")
        assert page.evaluate("getSelection().toString()") == "w9"
        assert tick.bounding_box() == pytest.approx(place, abs=1)


def test_an_open_page_says_when_the_cluster_or_the_server_is_lost(page):
    with watched(fleet()) as (visitor, cache):
        page.goto(visitor.url)
        assert page.get_by_role("alert").inner_text() == ""
        cache.snapshots.fail("connection refused")
        expect(page.get_by_text("The cluster cannot be read.")).to_be_visible()
        assert page.locator("h1").inner_text() == "Cannot tell whether all is well"
        show(cache, fleet())
        expect(page.get_by_text("The cluster cannot be read.")).to_be_hidden()
    expect(page.get_by_text("muster does not answer.")).to_be_visible()
    expect(page.locator(".tile .mark").first).to_have_css("background-color", "rgba(0, 0, 0, 0)")


def test_a_page_of_files_fills_in_what_was_not_read_yet_and_then_stops_asking(page):
    with served(ENDLESS_DRAIN, cache=(cache := new_cache())) as visitor:
        page.goto(f"{visitor.url}/sets")
        cache.sets.publish([SetState(policy=SetPolicy(name="workers"))], cache.clock())
        expect(page.locator("h2")).to_contain_text("workers")
        assert page.evaluate("Object.keys(document.body.dataset)") == []


def test_the_sets_age_by_their_own_reading(page):
    with watched(fleet()) as (visitor, cache):
        cache.sets.publish((), cache.clock())
        page.goto(f"{visitor.url}/sets")
        cache.sets.publish((), cache.clock() - 3 * 3600)
        expect(page.locator("main .age")).to_have_text("read 3 h ago")
        expect(page.get_by_text("The sets cannot be read.")).to_be_visible()
        expect(page.locator(".bar .age")).to_contain_text(" s ago")


def test_a_costly_page_rests_before_it_asks_again(page):
    asked = []

    def slowly(route):
        asked.append(route)
        page.clock.set_fixed_time(1005)
        route.continue_()

    with watched(fleet()) as (visitor, cache):
        page.clock.set_fixed_time(1000)
        page.goto(visitor.url)
        page.route(page.url, slowly)
        show(cache, fleet(down=["w3"]))
        expect(page.locator("h1")).to_contain_text("1 fault")
        show(cache, fleet())
        page.evaluate("listen().then(listen)")
        assert len(asked) == 1
        page.clock.set_fixed_time(1015)
        expect(page.locator("h1")).to_contain_text("No fault found")


def test_in_a_narrow_window_a_drain_is_reported_in_words_and_nothing_runs_off_the_page(page):
    page.set_viewport_size({"width": 360, "height": 700})
    with served(ENDLESS_DRAIN) as visitor:
        page.goto(f"{visitor.url}/node?name=worker-c")
        page.get_by_text("As a table").click()
        expect(page.locator("svg")).to_be_hidden()
        fate = page.get_by_role("cell", name="Blocks the drain").first.bounding_box()
        assert fate["x"] + fate["width"] < 360 == page.evaluate("document.documentElement.scrollWidth")


def test_without_scripts_nodes_are_searched_chosen_and_forecast_together(browser):
    with watched(fleet(4)) as (visitor, _), browser.new_context(java_script_enabled=False) as context:
        page = context.new_page()
        page.goto(visitor.url)
        page.get_by_label("Search").fill("w")
        page.get_by_label("Search").press("Enter")
        expect(page).to_have_url(f"{visitor.url}/search?q=w")
        for name in ("w1", "w2"):
            page.get_by_label(f"Choose {name}").check()
        page.get_by_role("button", name="Forecast the drain").click()
        expect(page.locator("h1")).to_contain_text("The drain of w1 and w2 together is safe: 2 replicas will move")


def test_a_large_map_is_one_stop_for_each_group_and_arrows_move_in_it(page):
    with watched(fleet(100, down=["w7"])) as (visitor, _):
        page.goto(visitor.url)
        page.get_by_role("link", name="If the zone fails").first.focus()
        page.keyboard.press("Tab")
        expect(page.get_by_role("link", name="w7: Down")).to_be_focused()
        page.keyboard.press("Tab")
        expect(page.get_by_role("link", name="b", exact=True)).to_be_focused()
        for key in ("Shift+Tab", "ArrowRight", "Enter"):
            page.keyboard.press(key)
        expect(page).to_have_url(f"{visitor.url}/node?name=w1")


def test_a_hostile_name_stays_text_through_links_forms_and_the_clipboard(page):
    with watched(hostile_fleet()) as (visitor, _):
        page.goto(visitor.url)
        page.locator(".tile.bad a").click()
        expect(page.locator("h1")).to_contain_text(HOSTILE_AS_TEXT)
        assert page.locator("img").count() == 0
        assert HOSTILE_AS_TEXT in copied(page, "Confirm")
        page.go_back()
        page.locator(".tile.bad input").check()
        page.get_by_role("button", name="Forecast the drain").click()
        expect(page.locator("h1")).to_contain_text(f"The drain of {HOSTILE_AS_TEXT} will hang.")


def test_a_report_has_its_styles_and_buttons_under_its_own_policy_and_fetches_nothing(page, tmp_path):
    (tmp_path / "dump.json").write_text(json.dumps(list_of(*hostile_fleet())))
    muster("check", "--from", tmp_path / "dump.json", "--complete", "--html", report := tmp_path / "report.html")
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(report.as_uri())
    expect(page.locator(".top")).to_have_css("position", "sticky")
    assert HOSTILE_AS_TEXT in copied(page, "Confirm")
    assert asked == [report.as_uri()]
