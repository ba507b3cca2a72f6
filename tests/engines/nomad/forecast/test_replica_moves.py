from collections import Counter
from datetime import timedelta
from itertools import product
from random import Random

from muster.engines.nomad.objects.server import SchedulerConfig
from muster.report.html.drain_diagram import drain_diagram_of
from tests.engines.nomad.builders import node
from tests.engines.nomad.forecast.drain_builders import decoded, forecaster, running


def legs(nodes, *work, **fields):
    found = forecaster(nodes, *work, **fields).replica_moves(["a"])
    return Counter((move.workload.rpartition("/")[2], move.outcome, move.to) for move in found)


def test_services_move_batch_work_is_killed_and_system_jobs_stay():
    batch = running("report", "a", memory=10, of_job={"Type": "batch"})
    system = running("agent", "a", memory=10, of_job={"Type": "system"})
    assert legs("ab", running("web", "aa"), batch, system) == {
        ("web", "moves", "b"): 2,
        ("report", "lost", None): 1,
        ("agent", "stays", None): 1,
    }


def test_without_room_the_first_is_stranded_and_the_rest_block():
    assert legs(["a", node("b", memory=100)], running("web", "aaa"), deadline=None) == {
        ("web", "stranded", None): 1,
        ("web", "blocks", None): 2,
    }


def test_allocations_on_a_silent_node_block():
    (move,) = forecaster([node("a", Status="down"), "b"], running("web", "a")).replica_moves(["a"])
    assert move.holds_drain


def random_drain(dice):
    """Tight on room, with preemption, batch work and silent nodes."""
    names = "abcd"[: dice.randint(2, 4)]
    nodes = [
        node(name, memory=dice.choice((600, 1000, 1000)), Status="down" if dice.random() < 0.1 else "ready")
        for name in names
    ]
    work = []
    for number in range(dice.randint(1, 4)):
        kind = dice.choice(("service", "service", "service", "batch", "system"))
        on = dice.sample(names, 2) if kind == "system" else dice.choices(names, k=dice.randint(1, 3))
        priority, memory = dice.choice(((20, 200), (20, 400), (80, 700), (80, 900)))
        of_job = {"Type": kind, "Priority": priority}
        work.append(running(f"job{number}", "".join(on), memory=memory, of_job=of_job))
    scheduler = decoded(SchedulerConfig, PreemptionConfig={"ServiceSchedulerEnabled": True})
    return nodes, work, {"scheduler": scheduler, "deadline": dice.choice((None, timedelta(hours=1)))}


def test_the_picture_counts_what_the_forecast_says():
    seen = set()
    for seed in range(400):
        nodes, work, fields = random_drain(Random(seed))
        forecast = forecaster(nodes, *work, **fields).drain(["a"])
        moves = forecaster(nodes, *work, **fields).replica_moves(["a"])
        tally = drain_diagram_of(moves).tally
        stranded = Counter(move.workload for move in moves if move.outcome == "stranded")
        assert stranded == {shortfall.subject: shortfall.count for shortfall in forecast.unplaced}, seed
        assert {move.workload for move in moves if move.outcome == "lost"} == set(forecast.lost), seed
        assert (tally["moves"], bool(tally["blocks"])) == (forecast.moves, bool(forecast.stuck)), seed
        holding = {move.workload for move in moves if move.holds_drain}
        assert holding >= {fault.subject for fault in forecast.stuck} - {"node/a"}, seed
        seen |= {(move.outcome, "elsewhere" if move.is_elsewhere else move.holds_drain) for move in moves}
    assert seen >= {("lost", True), *product(("moves", "stranded"), (True, False, "elsewhere"))}
