import pytest
from playwright.sync_api import expect

from tests.serve.web.fleets import fleet, show, watched

pytestmark = pytest.mark.browser


def ticked(page):
    return page.get_by_role("form", name="Ticked nodes").locator(".name")


def test_ticks_survive_a_search_a_change_of_page_or_view_and_an_update_and_can_be_cleared(page):
    page.set_viewport_size({"width": 390, "height": 800})
    with watched(fleet(70)) as (visitor, cache):
        page.goto(f"{visitor.url}/?view=list")
        page.get_by_label("Choose w1", exact=True).check()
        page.get_by_role("link", name="Next").click()
        page.get_by_label("Choose w9", exact=True).check()
        page.get_by_role("link", name="Map", exact=True).click()
        expect(page.locator(".dots .ticked")).to_have_count(2)
        page.get_by_role("link", name="Workloads").click()
        page.get_by_role("searchbox").fill("w70")
        page.keyboard.press("Enter")
        page.get_by_label("Choose w70").check()
        expect(ticked(page)).to_have_text(["w1", "w9", "w70"])
        expect(ticked(page).last).to_be_in_viewport()
        assert page.evaluate("document.documentElement.scrollWidth") == 390

        # The update moves w9 from the second page to the first.
        page.goto(f"{visitor.url}/?view=list")
        show(cache, fleet(70, down=["w9"]))
        expect(page.get_by_label("Choose w9", exact=True)).to_be_checked()
        page.get_by_label("Untick w9").click()
        expect(page.get_by_label("Choose w9", exact=True)).not_to_be_checked()
        page.get_by_role("button", name="Forecast the drain").click()
        expect(page).to_have_url(f"{visitor.url}/forecast?pick=w1&pick=w70")

        page.get_by_role("button", name="Clear").click()
        page.go_back()
        expect(page.get_by_label("Choose w1", exact=True)).not_to_be_checked()
        expect(page.get_by_role("form", name="Ticked nodes")).to_be_hidden()


def test_the_forecast_of_the_selection_edits_it_and_another_forecast_does_not(page):
    with watched(fleet(4)) as (visitor, _):
        page.goto(visitor.url)
        page.get_by_label("Choose w1").check()
        page.get_by_role("button", name="Forecast the drain").click()
        page.get_by_label("Another node").fill("w33")
        page.keyboard.press("Enter")
        page.locator(".left-out").get_by_role("link", name="w3").click()
        expect(ticked(page)).to_have_text(["w1", "w3"])
        page.goto(f"{visitor.url}/forecast?node=w2&node=w4")
        page.get_by_label("Leave out w4").click()
        expect(page).to_have_url(f"{visitor.url}/forecast?node=w2")
        expect(ticked(page)).to_have_text(["w1", "w3"])
