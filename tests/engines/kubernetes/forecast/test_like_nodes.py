"""A wave that moves to empty nodes like its own leaves the cluster as it was, but for their names."""

from copy import deepcopy
from random import Random

import pytest

from muster.engines.kubernetes.forecast.forecaster import Forecaster
from muster.forecast.waves import WaveRules, plan_waves
from tests.engines.kubernetes.builders import (
    HOSTNAME,
    ZONE,
    by_zone,
    expression,
    listening,
    node_affinity,
    pending,
    taint,
    volume,
    zoned,
)
from tests.engines.kubernetes.forecast.fleets import app, forecaster, short, stuck, workers
from tests.engines.kubernetes.kubectl_json import node
from tests.labs.kubernetes.objects import one_per_host


def are_alike(*items):
    likenesses = forecaster(*items).likenesses()
    return "w1" in likenesses and likenesses["w1"] == likenesses.get("w2")


def test_nodes_that_differ_only_in_their_names_and_in_what_a_drain_moves_are_alike():
    assert are_alike(*workers(), *app("web", "w1"), *app("agent", "w1 w2", "DaemonSet"))


@pytest.mark.parametrize(
    "items",
    [
        zoned(w1="a", w2="b", w3="a", w4="b"),
        [node("w1", taints=[taint("db")]), node("w2")],
        [node("w1", unschedulable=True), node("w2")],
        [*workers(), *app("agent", "w1", "DaemonSet")],
        [*workers(), volume("data", "w1")],
        [*workers(), *app("web", "w3", affinity=node_affinity(expression(HOSTNAME, "NotIn", "w1")))],
        [
            node("w1", labels={"rack": "x"}),
            node("w2", labels={"rack": "y"}),
            *app("db", "", nodeSelector={"rack": "x"}),
        ],
    ],
    ids=["zone", "taint", "cordon", "daemon", "local volume", "affinity", "selector"],
)
def test_whatever_a_scheduler_heeds_tells_nodes_apart(items):
    assert not are_alike(*items)


def grown(owner, *pods):
    return [app("web", "w1", cpu="1")[0], *pods]


@pytest.mark.parametrize(
    "items",
    [
        [*workers(), *grown(*app("web", "w1"))],
        [*workers(), *app("web", "w1", unready=[0])],
        [*workers(), *app("web", "w1"), pending("other")],
        [node("w1", taints=[taint("retiring")]), node("w2"), *app("web", "w1")],
        [*workers(), *app("web", "w1 w1", affinity=one_per_host("web"))],
        [*zoned(w1="a", w2="b"), *app("web", "w1 w1", topologySpreadConstraints=by_zone("web"))],
        [*workers(), *app("web", "w1 w1 w1", cpu="3")],
    ],
    ids=["template has grown", "not ready", "a pod waits", "tainted since", "too close", "skewed", "overfull"],
)
def test_pods_that_would_not_come_back_as_they_are_must_be_followed(items):
    assert not forecaster(*items).can_move_whole("w1")


def random_fleet(chance):
    """w1 is empty."""
    names = [f"w{number}" for number in range(1, 6)]
    items = [node(name, labels={ZONE: chance.choice("aab")}) for name in names]
    for name in ("api", "db", "web"):
        rules = [
            {},
            {"affinity": one_per_host(name)},
            {"containers": listening(80)},
            {"topologySpreadConstraints": by_zone(name)},
            {"affinity": node_affinity(expression(HOSTNAME, "NotIn", chance.choice(names)))},
        ]
        hosts = " ".join(chance.sample(names[1:], chance.randint(1, 3)))
        items += app(name, hosts, cpu=chance.choice(["500m", "1", "2"]), **chance.choice(rules))
    return items


def test_other_drains_end_alike_once_a_node_has_moved_to_an_empty_one_like_it():
    compared = 0
    for seed in range(100):
        items = random_fleet(Random(seed))
        before = forecaster(*items)
        likenesses = before.likenesses()
        if likenesses.get("w1", -1) != likenesses.get("w2") or not before.can_move_whole("w2"):
            continue
        moved = deepcopy(items)
        for item in (item for item in moved if item["kind"] == "Pod" and item["spec"]["nodeName"] == "w2"):
            item["spec"]["nodeName"] = "w1"
        after = forecaster(*moved)
        assert after.can_move_whole("w1"), seed
        for other in ("w3", "w4", "w5"):
            expected, found = after.drain([other]), before.drain([other])
            assert (found.verdict, stuck(found), short(found)) == (expected.verdict, stuck(expected), short(expected))
        compared += 1
    assert compared > 20


def test_a_large_fleet_is_not_modelled_again_after_each_wave(monkeypatch):
    modelled, after = [], Forecaster.after
    monkeypatch.setattr(Forecaster, "after", lambda self, nodes: modelled.append(nodes) or after(self, nodes))
    names = [f"w{number}" for number in range(1, 61)]
    cluster = forecaster(*workers(60), *app("web", " ".join(names)))
    plan = plan_waves(cluster, names, WaveRules(cluster.pools)).plan
    assert ([len(wave) for wave in plan.waves], plan.held) == ([12] * 5, ())
    assert modelled == [list(plan.waves[0])]
