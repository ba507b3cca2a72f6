"""Which pods start again once their own node is given back."""

from random import Random

import pytest

from muster.engines.kubernetes.forecast import search
from muster.engines.kubernetes.forecast.drain_search import DrainSearch
from muster.model.forecast import TemporaryShortfall
from tests.engines.kubernetes.builders import by_zone, claim, listening, of, pending, taint, volume, zoned
from tests.engines.kubernetes.forecast.fleets import app, forecaster, workers
from tests.engines.kubernetes.kubectl_json import node, with_meta
from tests.labs.kubernetes.objects import budget, manifest, one_per_host

EACH = "w1 w2 w3"


def waits(*items, nodes="w1"):
    """For each workload that runs short, whether that is temporary."""
    forecast = forecaster(*items).drain(nodes.split(), gives_back=True)
    return {short.subject.rpartition("/")[2]: isinstance(short, TemporaryShortfall) for short in forecast.unplaced}


def apart(name="web", on=EACH, kind="ReplicaSet", **fields):
    return app(name, on, kind, affinity=one_per_host(name), **fields)


def on_local_volumes(on=EACH):
    template = {"metadata": {"name": "data"}, "spec": claim("data")["spec"]}
    items = app("db", on, "StatefulSet", spec={"volumeClaimTemplates": [template]})
    for number, host in enumerate(on.split()):
        items += [volume(f"pv-{number}", host, local={"path": "/data"}), claim(f"data-db-{number}", f"pv-{number}")]
    return items


@pytest.mark.parametrize(
    "items",
    [apart("db"), app("db", EACH, containers=listening(80)), app("db", EACH, cpu="3"), on_local_volumes()],
    ids=["anti-affinity", "host port", "no other room", "local volume"],
)
def test_a_pod_that_only_waits_for_its_node_comes_back(items):
    assert waits(*workers(), *items) == {"db": True}
    assert not any(
        isinstance(short, TemporaryShortfall) for short in forecaster(*workers(), *items).drain(["w1"]).unplaced
    )


def test_the_only_node_of_a_zone_is_waited_for():
    web = app("web", EACH, topologySpreadConstraints=by_zone("web"))
    assert waits(*zoned(w1="a", w2="b", w3="c"), *web) == {"web": True}


def test_a_node_that_was_tainted_since_does_not_take_its_pod_again():
    assert waits(node("w1", taints=[taint("retiring")]), *workers()[1:], *apart()) == {"web": False}


def test_a_template_that_has_outgrown_the_node_does_not_come_back():
    _, *pods = apart()
    assert waits(*workers(), apart(cpu="5")[0], *pods) == {"web": False}


def test_a_replacement_that_admission_refuses_does_not_come_back():
    assert waits(*workers(), *apart(priorityClassName="gone"), manifest("PriorityClass", "high", value=9)) == {
        "web": False
    }


@pytest.mark.parametrize(("cpu", "returns"), [("2", False), ("5", True)])
def test_a_pending_pod_that_fits_the_emptied_node_takes_it_first(cpu, returns):
    assert waits(*workers(), *app("web", EACH, cpu="3"), pending("batch", requests={"cpu": cpu})) == {"web": returns}


def test_a_pending_sibling_that_takes_the_node_does_as_well():
    owner, *pods = apart()
    owner["spec"]["replicas"] = 4
    sibling = pending("web-3", labels={"app": "web"}, affinity=one_per_host("web"))
    assert waits(*workers(), owner, *pods, of("ReplicaSet", "web", sibling), budget("web", minAvailable=2)) == {
        "web": True
    }


def test_a_sibling_that_is_not_ready_does_not_count_as_serving():
    assert waits(*workers(), *apart(unready=[1])) == {"web": False}


def test_a_stateful_set_makes_its_waiting_pods_again_in_order():
    assert waits(*workers(4), *on_local_volumes("w1 w1 w2 w3 w4")) == {"db": True}


@pytest.mark.parametrize(("revisions", "returns"), [("111", False), ("112", True), ("222", True)])
def test_a_stateful_set_comes_back_only_at_a_revision_that_serves(revisions, returns):
    owner, *pods = apart("db", kind="StatefulSet")
    for pod, revision in zip(pods, revisions, strict=True):
        pod["metadata"]["labels"]["controller-revision-hash"] = revision
    assert waits(*workers(), owner | {"status": {"updateRevision": "2"}}, *pods) == {"db": returns}


def test_a_single_replica_that_loses_the_last_room_in_some_order_is_no_routine():
    """w2 has room for one of the two."""
    solo, web = app("solo", "w1", cpu="1500m"), app("web", "w1 w3 w3", cpu="1500m")
    assert waits(*workers(), *solo, *web, *app("filler", "w2", cpu="2")) == {"solo": False, "web": True}


@pytest.mark.parametrize("has_operator", [True, False])
def test_the_single_replicas_of_one_custom_resource_serve_for_each_other_under_one_budget(has_operator):
    items = [budget("osd", minAvailable=2)]
    for host in EACH.split():
        owner, pod = app(f"osd-{host}", host, nodeSelector={"kubernetes.io/hostname": host})
        owner["spec"]["template"]["metadata"]["labels"] = {"app": "osd"}
        items += [of("CephCluster", "ceph", owner) if has_operator else owner, with_meta(pod, labels={"app": "osd"})]
    assert waits(*workers(), *items) == {"osd-w1": has_operator}


def test_the_next_wave_is_forecast_with_the_pod_back():
    later = forecaster(*workers(), *on_local_volumes()).after(["w1"])
    (shortfall,) = later.drain(["w2"], gives_back=True).unplaced
    assert isinstance(shortfall, TemporaryShortfall)


def crowded_cluster(dice):
    """Little room, and pods on w1 that can or cannot wait, some of which would not fit it again."""
    items = zoned(w1="a", w2="a", w3="b", w4="b")
    for host in ("w2", "w3", "w4"):
        items += app(f"on-{host}", host, cpu=dice.choice(["1500m", "2", "2500m"]))
    for name in ("web", "api", "db"):
        hosts = ["w1"] * dice.choice([1, 1, 2]) + dice.sample(["w2", "w3", "w4"], dice.randint(0, 3))
        rule = dice.choice([{}, {}, {}, {"affinity": one_per_host(name)}, {"topologySpreadConstraints": by_zone(name)}])
        kind, cpu = dice.choice(["ReplicaSet", "ReplicaSet", "StatefulSet"]), dice.choice(["400m", "700m", "1200m"])
        items += app(name, " ".join(hosts), kind, cpu, **rule)
        items += [budget(name, maxUnavailable=dice.choice([1, 1, 2]))] * (dice.random() < 0.5)
    return items


def test_a_sample_that_ends_at_its_bound_names_the_same_harm_as_every_order(monkeypatch):
    def harm(forecast):
        lasting = {(short.subject, short.count) for short in forecast.unplaced if type(short) is not TemporaryShortfall}
        return forecast.finishes, lasting, forecast.lost, forecast.unknown

    def noting(self, runs, until_bound_is_met=DrainSearch._until_bound_is_met):
        kept = list(until_bound_is_met(self, iter(runs := list(runs))))
        is_bounded.append(kept != runs)
        return iter(kept)

    dice, bounded = Random(0), []
    with monkeypatch.context() as patch:
        patch.setattr(search, "_MAX_STATES", 0)
        patch.setattr(DrainSearch, "_until_bound_is_met", noting)
        for _ in range(60):
            items, is_bounded = crowded_cluster(dice), []
            forecast = forecaster(*items).drain(["w1"], gives_back=True)
            bounded += [(items, forecast)] * any(is_bounded)
    monkeypatch.setattr(search, "_MAX_STATES", 100_000)
    assert len(bounded) > 8
    for items, forecast in bounded:
        exact = forecaster(*items).drain(["w1"], gives_back=True)
        assert harm(forecast) == harm(exact)
        assert len(forecast.stuck) >= len(exact.stuck)
        assert {short.subject for short in forecast.unplaced} >= {short.subject for short in exact.unplaced}


@pytest.mark.parametrize(("others", "is_temporary"), [("w2 w3", True), ("w2", False)])
def test_a_full_node_is_not_sampled_further_once_no_order_could_be_worse(others, is_temporary, monkeypatch):
    items = [*workers(4), *app("filler", "w2 w3 w4", cpu="1"), *app("db", f"w1 {others}", cpu="300m")]
    items += (item for n in range(8) for item in app(f"web{n}", EACH, cpu="300m"))
    items += app("large", "w4", cpu="2")
    runs, finish = [], search._finish
    monkeypatch.setattr(search, "_finish", lambda *run: runs.append(run) or finish(*run))
    assert waits(*items) == {"db": is_temporary} | {f"web{n}": True for n in range(8)}
    assert len(runs) < 10
