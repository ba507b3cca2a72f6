import re
import shlex
import threading

import pytest

from muster import api
from muster.app.offered_commands import forecast_command
from muster.app.wiring import Context
from muster.model.what_if import WhatIf
from muster.text.source_options import SourceOptions
from tests.command import muster
from tests.engines.kubernetes.forecast.fleets import app
from tests.engines.kubernetes.kubectl_json import node
from tests.labs.processes import wait_for
from tests.serve.web.crawler import Page
from tests.serve.web.fleets import fleet, show, watched
from tests.serve.web.serving import ENDLESS_DRAIN, SILENT_JOB, new_cache, served


def text_of(html):
    return " ".join(re.sub(r"<[^>]+>", " ", html.partition("<main")[2]).split())


def finished(visitor, path):
    def page():
        reply = visitor.get(path)
        assert reply.status == 200, text_of(reply.data.decode())
        return b"data-unfinished" not in reply.data and Page(200, reply.data.decode(), path)

    return wait_for(page, f"the answer of {path}")


@pytest.mark.parametrize("example", [ENDLESS_DRAIN, SILENT_JOB], ids=["kubernetes", "nomad"])
def test_each_what_if_is_linked_from_the_first_page_and_its_command_gives_the_same_answer(example):
    with served(example) as visitor:
        links = {link[1:] for link in finished(visitor, "/").links}
        groups = sorted(link for link in links if link.startswith("/fail?"))
        assert groups
        assert {"/resilience", "/upgrade", "/spare"} <= links
        for path in ("/upgrade", "/spare", *groups):
            page = finished(visitor, path)
            said = " ".join(muster(*shlex.split(page.commands[-1])[1:]).stdout.split())
            headline = re.sub("<[^>]*>", "", re.search(r"reading: </span>(.+)</h1>", page.html)[1])
            assert said.startswith(headline)
            for sentence in re.findall(r"takes about [^.]+|(?<=Way out: )[^.`\"]+", said):
                assert sentence in text_of(page.html)


def test_resilience_shows_every_zone_and_leads_to_its_failure_with_the_time_and_a_way_out():
    pinned = app("db", "w1", nodeSelector={"topology.kubernetes.io/zone": "a"})
    with watched([*fleet(4), *pinned]) as (visitor, _):
        page = finished(visitor, "/resilience")
        assert "1 safe, of 2 zones" in text_of(page.html)
        assert re.search(r"a 2 nodes Costly .* b 2 nodes Safe .* Recovery takes about", text_of(page.html))
        assert "./fail?by=zone&group=a" in page.links
        failure = text_of(finished(visitor, "/fail?by=zone&group=a").html)
        assert "The failure of a will leave 1 replica missing" in failure
        assert "Way out" in failure
        assert re.search(r"1 replica back after about \d+ s, 1 replica still missing", failure)


def test_ticked_nodes_fail_together_and_nodes_without_a_zone_are_a_group():
    with watched([*fleet(), node("bare")]) as (visitor, _):
        page = finished(visitor, "/fail?pick=w1&pick=w2&node=typo")
        assert "failure of w1 and w2" in text_of(page.html)
        assert "The forecast leaves it out" in page.html
        assert page.commands[-1] == "muster forecast --fail w1 w2"
        assert "1 node dies, with no drain: bare" in text_of(finished(visitor, "/fail?by=zone").html)
        wait_for(lambda: visitor.get("/fail?by=zone&group=c").status == 404, "the refusal")
        assert visitor.get("/fail?by=rack").status == visitor.get("/fail").status == 404


def test_a_command_carries_every_option_of_its_what_if():
    what_if = WhatIf(nodes=("-a",), selector="x=y", add_nodes=2, like="b", deadline=None, ignore_system=True)
    expected = "muster forecast --selector x=y --add-nodes 2 --like b --deadline none --ignore-system --context c -- -a"
    assert forecast_command(SourceOptions(context="c"), what_if) == expected


class SlowForecasts:
    """Each rolling forecast waits to be released, and costs 10 s of the cache's clock."""

    def __init__(self, monkeypatch):
        self.now, self.begun, self.release = 0.0, 0, threading.Semaphore(0)
        real = Context.forecast

        def forecast(context, snapshot, what_if, *progress):
            if what_if.rolling:
                self.begun += 1
                assert self.release.acquire(timeout=60)
                self.now += 10
            return real(context, snapshot, what_if, *progress)

        monkeypatch.setattr(Context, "forecast", forecast)


def test_a_slow_what_if_holds_up_no_page_and_is_kept_with_its_age_until_it_is_due(monkeypatch):
    slow = SlowForecasts(monkeypatch)
    with served(cache=(cache := new_cache(is_live=True, clock=lambda: slow.now))) as visitor:
        show(cache, fleet())
        assert "This is being worked out" in text_of(visitor.get("/upgrade").data.decode())
        assert "drain of w1 is safe" in visitor.get("/forecast?node=w1").data.decode()
        assert "failure of w1" in finished(visitor, "/fail?node=w1").html
        slow.release.release()
        assert "This answer is" not in finished(visitor, "/upgrade").html

        slow.now += 20
        show(cache, fleet())
        kept = finished(visitor, "/upgrade")
        assert "This answer is 30 s old. Work it out again" in text_of(kept.html)
        assert (slow.begun, "muster maintain" in kept.html) == (1, True)

        (again,) = (link[1:] for link in kept.links if "replacing" in link)
        slow.release.release()
        assert "This answer is" not in finished(visitor, again).html
        show(cache, fleet())
        assert "This answer is" in finished(visitor, again).html
        assert slow.begun == 2

        slow.now += 10
        show(cache, fleet(down=["w3"]))
        outdated = visitor.get("/upgrade").data.decode()
        assert "nodes or faults have changed since. A new one is being worked out" in text_of(outdated)
        assert 'id="answer" class="stale"' in outdated
        assert "muster maintain" not in outdated
        slow.release.release()
        assert "This answer is" not in finished(visitor, "/upgrade").html


def test_a_quick_what_if_follows_each_snapshot():
    with served(cache=(cache := new_cache(is_live=True, clock=lambda: 0.0))) as visitor:
        for count in (3, 4):
            show(cache, fleet(count))
            assert f"rolling upgrade of {count} nodes" in finished(visitor, "/upgrade").html


def test_one_group_is_forecast_as_among_the_others():
    snapshot = api.load(SILENT_JOB, complete=True)
    for among in api.forecast(snapshot, fail=True, each=True, by="datacenter").forecasts:
        (alone,) = api.forecast(snapshot, fail=True, by=f"datacenter={among.group}").forecasts
        assert (alone.nodes, alone.verdict, alone.quorum) == (among.nodes, among.verdict, among.quorum)
