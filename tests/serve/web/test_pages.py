import re
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from html import unescape

import pytest

from muster.model.intent import DrainIntent, OperationOptions
from muster.model.journal import JournalEntry, OperationRecord, OperationStatus, StepOutcome
from muster.model.note import Milestone, MilestoneReached
from muster.model.provider import PowerState
from muster.model.sets import SetPolicy, SetState
from muster.model.step import Cordon, NodeRef
from muster.report.html.navigation import page_url
from muster.serve.snapshot_cache import CachedOperation, JournalAndSetPoller
from tests.engines.kubernetes.builders import of
from tests.engines.kubernetes.forecast.fleets import bare
from tests.operations.audit.fake_providers import ListingProvider, checked, kubernetes, member
from tests.serve.web.crawler import crawl
from tests.serve.web.fleets import HOSTILE, fleet, hostile_fleet, show, watched
from tests.serve.web.serving import ENDLESS_DRAIN, SILENT_JOB, new_cache, served

PAGES = ("/", "/workloads", "/why?subject=web", "/node?name=w1", "/forecast?node=w1", "/sets", "/operations")


def text(visitor, path):
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", visitor.get(path).data.decode())).split())


def fill_books(cache, name):
    first, second, at = NodeRef(id="1", name=name), NodeRef(id="2", name="w2"), datetime(2026, 1, 1, tzinfo=UTC)
    asked = {"asked_by": name, "asked_at": at, "engine": "kubernetes", "cluster": name, "terms": OperationOptions()}
    record = OperationRecord(
        id="op1",
        intent=DrainIntent((first, second)),
        plan=(name,),
        status=OperationStatus.STOPPED,
        summary=name,
        **asked,
    )
    entries = [
        JournalEntry(at=at, act=MilestoneReached(first, Milestone.FINISHED), outcome=StepOutcome.DONE),
        JournalEntry(at=at, act=Cordon(second), outcome=StepOutcome.FAILED, detail=name, evidence=(name,)),
    ]
    cache.operations.publish([CachedOperation(record, entries)], cache.clock())
    cache.sets.publish([SetState(policy=SetPolicy(name="workers"), unreadable=name)], cache.clock())


def test_markup_and_escapes_stay_text_on_every_page():
    with watched(hostile_fleet()) as (visitor, cache):
        fill_books(cache, HOSTILE)
        cache.snapshots.fail(HOSTILE)
        site = crawl(visitor, page_url("", q=HOSTILE, only=HOSTILE)[1:], page_url("search", q=HOSTILE)[1:])
    assert site.broken_links == []
    for path, page in site.pages.items():
        assert not re.search("<img|[\x07\x1b\u202e]| style=", page.html), path
        assert page.html.count("</script>") == bool(page.html), path


def test_while_the_cluster_cannot_be_read_every_page_says_so_and_offers_no_drain():
    with watched(fleet()) as (visitor, cache):
        assert "muster drain w1" in text(visitor, "/forecast?node=w1")
        edition = visitor.get("/pulse").json()["edition"]
        cache.snapshots.fail("connection refused")
        assert visitor.get("/pulse").json()["edition"] != edition
        assert all(re.search("cannot be read.*connection refused", text(visitor, page)) for page in PAGES)
        assert "muster drain w1" not in text(visitor, "/forecast?node=w1")


def test_before_the_first_reading_nothing_is_called_well():
    with served(cache=new_cache(is_live=True)) as visitor:
        assert visitor.get("/").status == 503
        assert "Cannot tell" in text(visitor, "/")


def test_a_partial_reading_shows_no_node_as_healthy_or_safe():
    with watched(fleet()[:3], complete=False) as (visitor, _):
        assert re.search("Cannot tell whether all is well.*Cannot tell 3 .*No fault 0", text(visitor, "/"))
        assert "Cannot tell 3 Safe 0" in text(visitor, "/?colour=drain")
        assert "0 Blocks" not in text(visitor, "/node?name=w1")


@pytest.mark.parametrize(
    ("query", "count"),
    [("", 130), ("q=W12", 11), ("only=bad", 1), ("by=zone&within=b", 65), ("view=list&page=3", 10), ("q=none", 0)],
)
def test_the_address_keeps_the_search_and_the_filters(query, count):
    with watched(fleet(130, down=["w7"])) as (visitor, _):
        nodes = visitor.get(f"/?{query}").data.decode().partition('id="nodes"')[2]
    assert nodes.count('href="./node?name=') == count


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("/node?name=w9", 'No node called "w9"'),
        ("/why?subject=pyproject.toml", "Nothing in this cluster is called"),
        ("/forecast", "Choose from 1 to 100 nodes"),
        ("/operation?id=x", 'no operation "x"'),
        ("/finding", "needs the parameter code"),
    ],
)
def test_a_wrong_address_gets_a_page_that_says_why(path, words):
    with watched(fleet()) as (visitor, cache):
        fill_books(cache, "w1")
        assert (visitor.get(path).status, words in text(visitor, path)) == (404, True)


def test_a_controller_that_was_not_read_shows_its_replicas_and_says_what_was_not_checked():
    with watched([*fleet(), of("Rollout", "shop", bare("shop-1", "w1"))]) as (visitor, _):
        page = visitor.get("/why?subject=rollout/default/shop").data.decode()
    assert re.search("(?s)and not its own status.*pod/default/shop-1", page)


def test_an_operation_shows_how_far_it_came_and_how_to_go_on():
    with watched(fleet()) as (visitor, cache):
        fill_books(cache, "w1")
        assert re.search("1 of 2 nodes.*muster resume op1.*cordon w2: failed", text(visitor, "/operation?id=op1"))


def test_a_journal_that_cannot_be_read_is_not_called_empty():
    with watched(fleet()) as (visitor, cache):
        cache.operations.fail("it is locked")
        assert re.search("The journal cannot be read.*it is locked.*Cannot tell", text(visitor, "/operations"))
        assert visitor.get("/operation?id=op1").status == 503


@pytest.mark.parametrize("path", ["/sets", "/sets?name=workers", "/operations"])
def test_books_that_are_not_read_yet_are_not_called_empty(path):
    with served(ENDLESS_DRAIN) as visitor:
        assert re.search("(?s)data-unfinished.*first reading is still under way", visitor.get(path).data.decode())


@pytest.mark.parametrize("path", ["/sets", "/operations"])
def test_a_provider_or_journal_that_hangs_shows_its_age_and_then_an_alarm(path):
    now = [0]
    with served(cache=(cache := new_cache(is_live=True, clock=lambda: now[0]))) as visitor:
        fill_books(cache, "w1")
        now[0] = 100
        show(cache, fleet())
        assert re.search("read 0 s ago.*read 100 s ago", text(visitor, path))
        before = visitor.get("/pulse").json()
        assert (before["ages"][path[1:]], "overdue" in text(visitor, path)) == (100, False)
        now[0] = 180
        assert re.search("read 3 min ago.*cannot be read.*overdue", text(visitor, path))
        assert visitor.get("/pulse").json()["edition"] != before["edition"]
        assert visitor.metrics()["muster_journal_readable"] == 0


def test_a_machine_that_is_stuck_deleting_is_a_fault_of_its_set():
    with served(ENDLESS_DRAIN.parent / "orphan-machines", cache=(cache := new_cache())) as visitor:
        JournalAndSetPoller(cache, print).read_sets(cache.cached_state().cached_snapshot)
        page = visitor.get("/sets").data.decode()
    assert re.findall(r'<h2><span class="mark (\w+)"></span> (\w+)', page) == [("bad", "ssd"), ("ok", "workers")]
    assert page.count("./finding?code=machine-node-gone") == 4


@pytest.mark.parametrize("example", [ENDLESS_DRAIN, SILENT_JOB])
def test_the_models_of_the_fleet_are_built_before_the_first_visit(example, monkeypatch):
    with served(example) as visitor:
        visitor.get("/api/v1/forecast?each")
        # Each way out is tried on a changed fleet, which cannot be made beforehand.
        monkeypatch.setattr("muster.forecast.prediction.ways_out", lambda *_: ())
        monkeypatch.setattr("muster.engines.kubernetes.scheduler.fleet.Fleet.__init__", None)
        monkeypatch.setattr("muster.engines.nomad.scheduler.fleet.Fleet.of", None)
        pages = "".join(visitor.get(path).data.decode() for path in ("/", "/workloads"))
        links = re.findall(r'href="\.(/(?:why|node)\?[^"]*)', pages)
        assert {visitor.get(unescape(link)).status for link in links} == {200}


def test_a_question_that_fails_does_not_keep_a_snapshot_back(monkeypatch):
    monkeypatch.setattr("muster.engines.kubernetes.snapshot.explain_subject", None)
    with watched(fleet()) as (visitor, _):
        assert [visitor.get(path).status for path in ("/readyz", "/", "/why?subject=web")] == [200, 200, 500]


def test_the_metrics_tell_how_far_the_forecasts_lag(monkeypatch):
    with watched(fleet()) as (visitor, cache):
        visitor.get("/api/v1/forecast?each")
        monkeypatch.setattr("muster.serve.cached_snapshot.BackgroundForecasts.begin", lambda *_: None)
        old = cache.cached_state().cached_snapshot.snapshot
        cache.publish(replace(old, cluster=replace(old.cluster, now=old.now + timedelta(seconds=9))), cache.clock())
        assert visitor.metrics()["muster_node_drains_lag_seconds"] == 9


def test_the_fleet_is_shown_while_its_drains_are_still_being_forecast(monkeypatch):
    monkeypatch.setattr("muster.serve.cached_snapshot.BackgroundForecasts.begin", lambda *_: None)
    with served(ENDLESS_DRAIN) as visitor:
        assert re.search("1 critical.*Safe 0 .*still being forecast.*worker-c", text(visitor, "/?colour=drain"))
        assert [b"data-unfinished" in visitor.get(path).data for path in ("/?colour=drain", "/")] == [True, False]


@pytest.mark.parametrize(
    ("path", "sought", "found"),
    [
        ("/node?name=worker-c", "a way out", "Way out"),
        ("/forecast?node=worker-c", "a way out", "Way out"),
        ("/forecast?node=worker-c&node=worker-b", "a way out and an order in waves", "No wave can take these"),
    ],
)
def test_in_a_large_fleet_ways_out_and_waves_are_a_link_away(monkeypatch, path, sought, found):
    monkeypatch.setattr("muster.serve.web.pages._MOST_NODES_WITH_WAYS_OUT", 1)
    with served(ENDLESS_DRAIN) as visitor:
        brief = visitor.get(path).data.decode()
        assert ("will hang" in brief, found in brief) == (True, False)
        (link,) = re.findall(f'href="\\.([^"]*)">Look for {sought}<', brief)
        assert found in text(visitor, unescape(link))


def test_a_drain_that_the_snapshot_has_forecast_is_not_forecast_again(monkeypatch):
    monkeypatch.setattr("muster.serve.web.pages._MOST_NODES_WITH_COMMANDS", 1)
    monkeypatch.setattr("muster.serve.web.pages._MOST_NODES_WITH_WAYS_OUT", 1)
    with served(ENDLESS_DRAIN) as visitor:
        visitor.get("/api/v1/forecast?each")
        monkeypatch.setattr("muster.engines.kubernetes.forecast.forecaster.Forecaster.drain", None)
        assert all(
            "will hang" in text(visitor, path) for path in ("/node?name=worker-c", "/forecast?node=node/worker-c")
        )


def test_a_page_never_tells_the_forecast_of_an_older_snapshot(monkeypatch):
    monkeypatch.setattr("muster.serve.web.pages._MOST_NODES_WITH_WAYS_OUT", 1)
    with watched(fleet()) as (visitor, cache):
        visitor.get("/api/v1/forecast?each")
        monkeypatch.setattr("muster.serve.cached_snapshot.BackgroundForecasts.begin", lambda *_: None)
        show(cache, fleet(down=["w1"]))
        assert "The drain of w1 will hang" in text(visitor, "/forecast?node=w1")


def test_a_question_about_a_node_takes_the_providers_word_from_the_held_snapshot(monkeypatch):
    cloud = ListingProvider(member("a"), member("d", PowerState.STOPPED))
    monkeypatch.setattr("muster.app.wiring.providers_of", lambda _: [cloud])
    with served(cache=(cache := new_cache(is_live=True))) as visitor:
        monkeypatch.setattr("muster.app.wiring.check_with_providers", lambda snapshot, *_: checked(snapshot, cloud))
        cache.publish(kubernetes(), cache.clock())
        monkeypatch.setattr("muster.app.wiring.check_with_providers", None)
        assert visitor.get("/api/v1/why?target=node/d").json()["findings"][0]["code"] == "instance-stopped"
