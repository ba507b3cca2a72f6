import re

import pytest

from muster.model.intent import DrainIntent
from muster.model.journal import OperationStatus
from muster.model.note import Milestone, MilestoneReached, WaveStarted
from muster.model.step import NodeRef
from muster.serve.snapshot_cache import CachedOperation
from tests.command import muster
from tests.engines.kubernetes.builders import terminating
from tests.engines.kubernetes.drain_builders import aged, cordoned
from tests.engines.kubernetes.forecast.fleets import app
from tests.engines.kubernetes.forecast.test_expected_pods import nodes, web
from tests.engines.kubernetes.kubectl_json import node
from tests.labs.kubernetes.objects import budget
from tests.operations.journal.memory_store import record
from tests.report.test_operation_progress import done
from tests.serve.web.fleets import fleet, watched
from tests.serve.web.serving import ENDLESS_DRAIN, served
from tests.serve.web.test_pages import fill_books, text

AUTOSCALER = [{"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}]


def test_every_blocker_gets_its_reason_and_those_that_share_one_are_named_together():
    apps = [item for number in range(37) for item in app(f"a{number}", "w1 w1", cpu="10m")]
    budgets = [budget(f"a{number}", minAvailable=2) for number in range(37)]
    with watched([*fleet(), *apps, *budgets]) as (visitor, _):
        page = text(visitor, "/forecast?node=w1")
    for name in (f"a{number}" for number in range(37)):
        assert re.search(rf"{name}-0 , \S+{name}-1 pdb-never-allows Its budget {name} needs", page), name


@pytest.mark.parametrize("path", ["/node?name=w1", "/forecast?node=w1"])
@pytest.mark.parametrize(
    ("first", "work", "words"),
    [
        (cordoned("w1", 1), web(), "A drain of w1 is under way, with 1 replica yet to leave."),
        (cordoned("w1", 60), web("w1 w2", change=terminating), "A drain of w1 is under way"),
        (node("w1", taints=AUTOSCALER), web(), "A drain of w1 by the cluster autoscaler is under way"),
        (cordoned("w1", 1), aged(600, *app("web", "w1")), "A drain may be under way"),
        (cordoned("w1", 60), aged(600, *app("web", "w1")), None),
        (node("w1"), web(), None),
    ],
)
def test_a_drain_under_way_is_told_from_a_cordon(path, first, work, words):
    with watched([first, *nodes()[1:], *work]) as (visitor, _):
        page = text(visitor, path)
    assert words in page if words else "under way" not in page
    assert "will hang" not in page


def test_the_map_and_the_metrics_see_no_hang_in_a_healthy_drain():
    with watched([*nodes(), *web()]) as (visitor, _):
        assert [forecast["verdict"] for forecast in visitor.get("/api/v1/forecast?each").json()["forecasts"]] == [
            "safe"
        ] * 3
        assert not any(count for series, count in visitor.metrics().items() if "hangs" in series)


def test_the_list_of_operations_says_which_journal_it_reads():
    with watched(fleet()) as (visitor, cache):
        fill_books(cache, "w1")
        assert f"From the journal in {cache.app_context.journal_path}" in text(visitor, "/operations")


@pytest.mark.parametrize(
    ("status", "first", "milestones", "words"),
    [
        ("running", cordoned("w1"), ["cleared"], "A drain of w1 by muster is under way"),
        ("running", cordoned("w1"), ["cleared", "drained"], "muster is working on w1"),
        ("stopped", cordoned("w1"), ["cleared"], "muster has not finished its work on w1"),
        ("stopped", node("w1"), ["cleared"], None),
        ("running", cordoned("w1"), ["cleared", "drained", "finished"], None),
        ("cancelled", cordoned("w1"), ["cleared"], None),
    ],
)
def test_a_node_links_to_the_operation_that_is_not_finished_with_it(status, first, milestones, words):
    ref = NodeRef(id="1", name="w1")
    entries = done(WaveStarted((ref,)), *(MilestoneReached(ref, Milestone(name)) for name in milestones))
    operation = record("op1", intent=DrainIntent((ref,)), status=OperationStatus(status))
    with watched([first, *nodes()[1:]]) as (visitor, cache):
        cache.operations.publish([CachedOperation(operation, entries)], cache.clock())
        page = text(visitor, "/node?name=w1")
    assert re.search(f"{words}.*Operation op1", page) if words else "op1" not in page


def test_the_first_page_does_not_call_a_held_drain_under_way():
    with served(ENDLESS_DRAIN) as visitor:
        assert "machine-drain-held" in text(visitor, "/")
        assert "under way" not in text(visitor, "/")


def test_a_report_has_every_reason_for_a_refusal(tmp_path):
    report = tmp_path / "drain.html"
    muster("forecast", "worker-a", "worker-b", "--from", ENDLESS_DRAIN, "--complete", "--html", report)
    refusals = report.read_text().partition('padded refusals"')[2].partition("</ul>")[0]
    assert refusals.count("<li>") == 5
