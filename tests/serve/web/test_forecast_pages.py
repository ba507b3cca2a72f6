import re

import pytest

from tests.engines.kubernetes.builders import terminating
from tests.engines.kubernetes.drain_builders import aged, cordoned
from tests.engines.kubernetes.forecast.fleets import app
from tests.engines.kubernetes.forecast.test_expected_pods import nodes, web
from tests.engines.kubernetes.kubectl_json import node
from tests.labs.kubernetes.objects import budget
from tests.serve.web.fleets import fleet, watched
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
