from collections import Counter
from random import Random

from muster.report.html.drain_diagram import drain_diagram_of
from tests.engines.kubernetes.forecast.fleets import app, bare, forecaster, workers
from tests.engines.kubernetes.forecast.test_fast_path import cluster_with_autoscaler
from tests.engines.kubernetes.kubectl_json import node, with_meta
from tests.labs.kubernetes.objects import budget, manifest


def legs(nodes, *items):
    found = forecaster(*items).replica_moves(nodes.split())
    return Counter((move.workload.rpartition("/")[2], move.outcome, move.to) for move in found)


def test_each_pod_has_the_outcome_that_the_forecast_reports():
    items = (
        *workers(2),
        *app("web", "w1 w1"),
        *app("big", "w1 w2", cpu="3"),
        *app("db", "w1"),
        budget("db", minAvailable=1),
        *app("agent", "w1", kind="DaemonSet"),
        bare("debug", "w1"),
    )
    assert legs("w1", *items) == {
        ("web", "moves", "w2"): 2,
        ("big", "stranded", None): 1,
        ("db", "blocks", None): 1,
        ("debug", "lost", None): 1,
        ("agent", "stays", None): 1,
    }


def test_a_pod_that_is_sure_of_room_is_sent_only_where_it_may_run():
    fleet = (*workers(2), node("fast", labels={"disk": "ssd"}), node("old", labels={"disk": "ssd"}))
    assert legs("old", *fleet, *app("db", "old", nodeSelector={"disk": "ssd"})) == {("db", "moves", "fast"): 1}


def test_replacements_do_not_overfill_a_node():
    assert legs("w1 w2", *workers(4), *app("big", "w1 w2", cpu="3")).keys() == {
        ("big", "moves", "w3"),
        ("big", "moves", "w4"),
    }


def random_drain(dice):
    """Tight on room, so that pods are stranded and preempted, and with pods that block in each way."""
    names = [f"w{number}" for number in range(1, dice.randint(2, 4) + 1)]
    items = [node(name, ready="Unknown" if dice.random() < 0.1 else "True") for name in names]
    items.append(manifest("PriorityClass", "high", value=1000))
    for name in "abcd"[: dice.randint(1, 4)]:
        fields = dice.choice(({}, {}, {"priority": 1000, "priorityClassName": "high"}))
        on = " ".join(dice.choices(names, k=dice.randint(1, 3)))
        fields |= {"tolerations": [{"operator": "Exists"}]} if dice.random() < 0.1 else {}
        kind = dice.choice(("ReplicaSet", "ReplicaSet", "StatefulSet", "Job"))
        spec = {"backoffLimit": dice.choice((0, 6))} if kind == "Job" else None
        owner, *pods = app(name, on, kind, dice.choice(("500m", "1500m", "3")), spec=spec, **fields)
        items += (owner, *(with_meta(pod, finalizers=["a/b"]) if dice.random() < 0.15 else pod for pod in pods))
        items += [budget(name, **{dice.choice(("minAvailable", "maxUnavailable")): 1})] * (dice.random() < 0.4)
    items += [bare("debug", dice.choice(names), requests={"cpu": "1"})] * (dice.random() < 0.4)
    return names[: dice.choice((1, 1, 2))], items


def test_the_picture_counts_what_the_forecast_says():
    seen = set()
    for seed in range(300):
        dice = Random(seed)
        nodes, items = random_drain(dice) if seed % 10 else (["w1"], cluster_with_autoscaler(dice))
        forecast, moves = forecaster(*items).drain(nodes), forecaster(*items).replica_moves(nodes)
        tally = drain_diagram_of(moves).tally
        stranded = Counter(move.workload for move in moves if move.outcome == "stranded")
        assert stranded == {shortfall.subject: shortfall.count for shortfall in forecast.unplaced}, seed
        blockers = {fault.subject for fault in forecast.stuck}
        assert (tally["moves"], tally["lost"], tally["blocks"]) == (
            forecast.moves,
            len(forecast.lost),
            len(blockers),
        ), seed
        on_nodes = sum(item["kind"] == "Pod" and item["spec"].get("nodeName") in nodes for item in items)
        assert sum(not move.is_elsewhere for move in moves) == on_nodes, seed
        seen |= {(move.outcome, "elsewhere" if move.is_elsewhere else move.holds_drain) for move in moves}
    assert seen >= {(outcome, way) for outcome in ("moves", "stranded", "lost") for way in (True, False, "elsewhere")}
