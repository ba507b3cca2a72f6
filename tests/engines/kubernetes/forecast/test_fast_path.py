from random import Random

import pytest
from msgspec import structs

from muster.engines.kubernetes.forecast import drain_search, related_pods, search
from muster.engines.kubernetes.forecast.fast_path import Contention, PlacementRisk
from muster.engines.kubernetes.forecast.simulation import Simulation
from muster.engines.kubernetes.scheduler.feasibility import feasible, objections
from muster.engines.kubernetes.scheduler.fleet import Fleet
from muster.engines.kubernetes.scheduler.objections import objecting_nodes
from muster.engines.kubernetes.scheduler.pod_info import PodInfo
from tests.engines.kubernetes.autoscaler_builders import karpenter
from tests.engines.kubernetes.builders import apart, by_zone, claim, mounting, near, pending, term, volume, zoned
from tests.engines.kubernetes.forecast.fleets import app, forecaster, short, stuck, workers
from tests.engines.kubernetes.kubectl_json import list_of, node, read
from tests.labs.kubernetes.objects import HOSTNAME, ZONE, budget, one_per_host


def disk_in(zone, name):
    return claim(name, name), volume(name, labels={ZONE: zone})


def random_cluster(dice):
    zones = {f"w{number}": dice.choice("ab") for number in range(1, dice.randint(3, 5) + 1)}
    items = zoned(**zones)
    for name in ("web", "api", "db")[: dice.randint(2, 3)]:
        hosts = ["w1", *dice.choices(list(zones), k=dice.randint(0, 2))]
        other = dice.choice([name, name, "web"])
        rule = dice.choice(
            [
                {},
                {},
                {"affinity": one_per_host(other)},
                {"affinity": apart(term(other, ZONE))},
                {"nodeSelector": {ZONE: dice.choice("ab")}},
                {"topologySpreadConstraints": by_zone(other)},
                {"topologySpreadConstraints": by_zone(other, nodeTaintsPolicy="Honor")},
                {"topologySpreadConstraints": by_zone(other), "volumes": mounting(name)},
            ]
        )
        kind, cpu = dice.choice(["ReplicaSet", "StatefulSet"]), dice.choice(["300m", "700m", "1", "1500m", "2"])
        items += [*app(name, " ".join(hosts), kind, cpu, **rule), *disk_in(zones["w1"], name)]
        items += [budget(name, maxUnavailable=1)] * (dice.random() < 0.3)
    return items + [pending("queued", requests={"cpu": "2"})] * (dice.random() < 0.2)


def cluster_with_rules(dice):
    """More nodes, unevenly full, and every kind of rule about other pods."""
    zones = {f"w{number}": dice.choice("abc") for number in range(1, dice.randint(3, 7) + 1)}
    items = zoned(**zones)
    for host in list(zones)[1:]:
        items += app(f"on-{host}", host, cpu=dice.choice(["1m", "1m", "1", "2", "2500m"]))
    for name in ("web", "api", "db")[: dice.randint(1, 3)]:
        hosts = ["w1"] * dice.choice([1, 1, 2]) + dice.choices(list(zones), k=dice.randint(0, 2))
        other, rules = dice.choice([name, name, "web"]), {}
        choices = [
            {},
            {"affinity": one_per_host(other)},
            {"affinity": apart(term(other, ZONE))},
            {"affinity": near(term(other, ZONE))},
            {"affinity": near(term(other))},
            {"nodeSelector": {ZONE: dice.choice("ab")}},
            {"topologySpreadConstraints": by_zone(other)},
            {"topologySpreadConstraints": by_zone(other, minDomains=3, maxSkew=2)},
            {"topologySpreadConstraints": by_zone(other, topologyKey=HOSTNAME, nodeTaintsPolicy="Honor")},
            {"topologySpreadConstraints": by_zone(other) + by_zone(other, topologyKey=HOSTNAME)},
        ]
        for rule in dice.choices(choices, k=2):
            rules |= rule
        kind, cpu = dice.choice(["ReplicaSet", "ReplicaSet", "StatefulSet"]), dice.choice(["10m", "300m", "700m", "1"])
        items += app(name, " ".join(hosts), kind, cpu, **rules)
        items += [budget(name, maxUnavailable=1)] * (dice.random() < 0.3)
    return items + [pending("queued", requests={"cpu": "1"})] * (dice.random() < 0.1)


def cluster_with_autoscaler(dice):
    items = karpenter(dice.choice(["a a", "a b", "a a b"]), limits={"cpu": str(dice.choice([12, 16, 20, 99]))})
    for name in ("web", "api", "db")[: dice.randint(1, 3)]:
        rules = [{}, {}, {"affinity": one_per_host(name)}, {"topologySpreadConstraints": by_zone(name)}]
        hosts = dice.choice(["w1 w2", "w1 w2", "w1 w1 w2", "w1"])
        items += app(name, hosts, cpu=dice.choice(["700m", "1500m", "2", "3"]), **dice.choice(rules))
    return items


@pytest.mark.parametrize(
    ("cluster", "cases"), [(random_cluster, 100), (cluster_with_rules, 120), (cluster_with_autoscaler, 40)]
)
def test_the_proof_never_says_safe_where_simulating_every_pod_finds_harm(cluster, cases, monkeypatch):
    # One node then stands for its class even in a small cluster, and only a proof can say safe.
    monkeypatch.setattr(related_pods, "_SMALL_CLASS", 1)
    dice, drains = Random(0), []
    with monkeypatch.context() as patch:
        patch.setattr(search, "_MAX_STATES", 0)
        for _ in range(cases):
            items, nodes = cluster(dice), ["w1", "w2"][: dice.choice([1, 1, 2])]
            drains += [(items, nodes)] * (forecaster(*items).drain(nodes).verdict == "safe")
    monkeypatch.setattr(Contention, "_risk", lambda *_: PlacementRisk.UNDECIDED)
    monkeypatch.setattr(drain_search, "always_get_new_nodes", lambda *_: False)
    searched = [forecaster(*items).drain(nodes) for items, nodes in drains]
    assert len(drains) > cases // 10
    assert [forecast for forecast in searched if structs.replace(forecast, cut_short=False).verdict != "safe"] == []


def test_the_feasible_nodes_are_those_in_no_objection():
    dice = Random(3)
    for _ in range(60):
        cluster = read(list_of(*dice.choice([random_cluster, cluster_with_rules])(dice)), complete=True).cluster
        fleet = Fleet(cluster).fork()
        fleet.cordon(1)
        for pod in cluster.pods:
            replica = PodInfo(pod).with_spec(node_name="")
            assert feasible(fleet, replica) == fleet.everywhere & ~objecting_nodes(objections(fleet, replica))


def test_a_drain_that_is_simulated_once_ends_as_the_worst_of_all_orders(monkeypatch):
    def gist(items, nodes):
        forecast = forecaster(*items).drain(nodes)
        return forecast.finishes, stuck(forecast), short(forecast), forecast.order_dependent

    dice = Random(1)
    cases = [(random_cluster(dice), ["w1", "w2"][: dice.choice([1, 1, 2])]) for _ in range(200)]
    quick = [(case, gist(*case)) for case in cases if not forecaster(*case[0]).nodes_short_of_room(case[1])]
    harmed = [(case, told) for case, told in quick if told[1] or told[2]]
    monkeypatch.setattr(Contention, "_risk", lambda *_: PlacementRisk.UNDECIDED)
    assert len(harmed) > 10
    assert [(case, told) for case, told in harmed if gist(*case) != told] == []


def test_a_silent_node_without_a_taint_may_strand_a_pod_in_a_roomy_fleet_and_no_search_is_needed():
    silent = node("silent")
    silent["status"]["conditions"] = [{"type": "Ready", "status": "Unknown"}]
    fleet = forecaster(*workers(9), silent, *app("web", "w1 w1 w2"), budget("web", maxUnavailable=1))
    forecast = fleet.drain(["w1"])
    assert fleet.nodes_short_of_room(["w1"]) == []
    assert (forecast.finishes, short(forecast), forecast.order_dependent) == ("no", {"web": 1}, True)


@pytest.mark.parametrize(("count", "crowded"), [(8, []), (9, ["w1"])])
def test_few_nodes_with_much_room_need_no_simulation(count, crowded):
    items = app("web", "w1 " * count, cpu="1")
    assert forecaster(*workers(3), *items).nodes_short_of_room(["w1"]) == crowded


@pytest.mark.parametrize(("others", "missing"), [("w3", {}), ("w2", {"db": 1})])
def test_a_spread_pod_that_its_volume_ties_to_a_zone_must_keep_to_the_skew_there(others, missing):
    tied = app("db", "w1", topologySpreadConstraints=by_zone("db"), volumes=mounting("data"))
    counted = app("db", others)[1] | {"metadata": {"name": "old", "namespace": "default", "labels": {"app": "db"}}}
    fleet = forecaster(*zoned(w1="a", w2="a", w3="b"), *tied, counted, *disk_in("a", "data"))
    assert (fleet.nodes_short_of_room(["w1"]), short(fleet.drain(["w1"]))) == ([], missing)


def test_pods_are_still_placed_after_many_have_been_refused():
    refused = [item for n in range(60) for item in app(f"big{n}", "w1", cpu="5")]
    items = [*refused, *app("web", "w2 w2", cpu="1"), budget("web", maxUnavailable=1)]
    forecast = forecaster(*workers(3), *items).drain(["w1", "w2"])
    assert (forecast.finishes, forecast.moves, len(forecast.unplaced)) == ("yes", 2, 60)


def test_objections_that_drains_share_equal_what_each_drain_would_find_for_itself(monkeypatch):
    def each_drain(items):
        fleet = forecaster(*items)
        return [fleet.drain([name]) for name in fleet.pools]

    dice = Random(2)
    cases = [random_cluster(dice) for _ in range(40)]
    shared = list(map(each_drain, cases))
    monkeypatch.setattr(Fleet, "is_settled", False)
    assert sum(bool(forecast.unplaced) for forecasts in shared for forecast in forecasts) > 10
    assert list(map(each_drain, cases)) == shared


def cluster_with_ports(dice):
    items = zoned(w1="a", w2="a", w3="b", w4="b")
    for name in ("web", "api", "db"):
        made = app(name, dice.choice(["w1", "w1 w1", "w1 w2"]), cpu="1", priority=dice.choice([0, 0, 9]))
        port = dice.choice([0, 80, 80, 81])
        for item in made:
            spec = item["spec"]["template"]["spec"] if "template" in item["spec"] else item["spec"]
            spec["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": port}]
        items += made
    return items + app("old", "w3 w4", cpu=dice.choice(["1", "2500m"]))


@pytest.mark.parametrize("cluster", [random_cluster, cluster_with_rules, cluster_with_autoscaler, cluster_with_ports])
def test_a_pod_that_only_room_limits_gets_the_nodes_that_every_filter_would_give(cluster, monkeypatch):
    quick, compared = Simulation.feasible_nodes, []

    def checked(run, evicted):
        nodes = quick(run, evicted)
        if run.limited_by_room and run.limited_by_room(evicted) is not None and evicted in run.waiting:
            compared.append((nodes, feasible(run.fleet, evicted.replacement.replica)))
        return nodes

    monkeypatch.setattr(Simulation, "feasible_nodes", checked)
    monkeypatch.setattr(Contention, "_risk", lambda *_: PlacementRisk.UNDECIDED)
    monkeypatch.setattr(search, "_MAX_STATES", 0)
    monkeypatch.setattr(search, "_MAX_SAMPLES", 6)
    dice = Random(4)
    for _ in range(40):
        forecaster(*cluster(dice)).drain(["w1", "w2"][: dice.choice([1, 1, 2])])
    assert len(compared) > 100
    assert [pair for pair in compared if pair[0] != pair[1]] == []


def test_a_fork_and_its_parent_each_count_only_their_own_changes():
    dice = Random(5)
    for _ in range(20):
        cluster = read(list_of(*cluster_with_rules(dice)), complete=True).cluster
        replicas = [PodInfo(pod).with_spec(node_name="") for pod in cluster.pods]
        forks = [(Fleet(cluster).fork(), [])]
        for _ in range(12):
            fleet, added = dice.choice(forks)
            if dice.random() < 0.4:
                forks.append((fleet := fleet.fork(), added := list(added)))
            added.append((dice.choice(replicas), dice.randrange(len(cluster.nodes))))
            fleet.add(*added[-1])
            (asked, its_changes), afresh = dice.choice(forks), Fleet(cluster).fork()
            for change in its_changes:
                afresh.add(*change)
            assert [feasible(asked, pod) for pod in replicas] == [feasible(afresh, pod) for pod in replicas]
