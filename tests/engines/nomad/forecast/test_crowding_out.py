"""Every proof that replicas find room is compared with running the drain in every possible way."""

from dataclasses import replace
from random import Random

import pytest

from muster.engines.nomad.forecast import search
from muster.engines.nomad.forecast.fast_path import DrainAnalysis, ReplacementOutlook
from muster.engines.nomad.forecast.free_room import FreeRoom
from muster.engines.nomad.objects.volume import CsiVolume
from muster.engines.nomad.snapshot import Snapshot
from muster.model.forecast import Verdict
from muster.model.thresholds import Thresholds
from tests.engines.nomad.builders import constraint, node
from tests.engines.nomad.forecast.drain_builders import decoded, drained, forecaster, running, short

APART = constraint("", "distinct_hosts", "true")
EBS = tuple(
    decoded(CsiVolume, ID=name, PluginID="ebs", Schedulable=True, AccessMode="multi-node-multi-writer")
    for name in ("web", "api", "db")
)


def per_rack(most=1):
    return constraint("${meta.rack}", "distinct_property", str(most))


def only_on(pattern):
    return constraint("${node.unique.name}", "regexp", f"^({pattern})$")


def port(number):
    return {"Networks": [{"Mode": "host", "ReservedPorts": [{"Label": "p", "Value": number}]}]}


def rules(rng, name):
    return rng.choice(
        [
            {},
            {"Constraints": [APART]},
            {"Constraints": [only_on("a|b|c|d")]},
            {"Constraints": [per_rack(rng.choice([1, 2]))]},
            {"Constraints": [per_rack(rng.choice([1, 2])), APART]},
            port(rng.choice([80, 443])),
            {"Volumes": {"v": {"Type": "csi", "Source": name}}},
            {"Volumes": {"v": {"Type": "host", "Source": "data", "PerAlloc": True}}},
        ]
    )


def random_cluster(seed):
    rng = Random(seed)
    nodes = [
        node(
            name,
            memory=rng.choice([500, 800, 1200, 2000]),
            Meta={"rack": rng.choice("123")},
            NodeMaxAllocs=rng.choice([0, 0, 0, 0, 2]),
            HostVolumes={f"data[{number}]": {} for number in range(3) if rng.random() < 0.8},
            CSINodePlugins={"ebs": {"Healthy": True, "NodeInfo": {"MaxVolumes": rng.choice([1, 2, 9])}}},
        )
        for name in "abcde"
    ]
    work = [
        running(
            name,
            rng.choice(places),
            memory=rng.choice([100, 200, 300, 500, 700]),
            Migrate={"MaxParallel": rng.choice([1, 2])},
            **rules(rng, name),
        )
        for name, places in (("web", ["ab", "abc"]), ("api", ["a", "ad", "bc"]), ("db", ["b", "be"]))
    ]
    return forecaster(nodes, *work, csi_volumes=EBS)


@pytest.mark.parametrize("seed", range(40))
def test_the_shortcuts_end_as_trying_every_order_on_the_whole_fleet_does(seed, monkeypatch):
    proved = random_cluster(seed)._analysis("ab").outlooks
    quick = random_cluster(seed).drain("ab")
    monkeypatch.setattr(DrainAnalysis, "_outlook", lambda *_: ReplacementOutlook.CONTESTED)
    monkeypatch.setattr(DrainAnalysis, "_proved_one_by_one", lambda *_: ())
    monkeypatch.setattr(DrainAnalysis, "_is_tied_to_others", lambda *_: True)
    monkeypatch.setattr(FreeRoom, "_is_counted", lambda *_: False)
    monkeypatch.setattr(search, "SAMPLED_PLACEMENTS", 10**6)
    worst = random_cluster(seed)._search("ab")
    harmed = {own.workload.subject for run in (worst, *worst.other_endings()) for own in run.migrations if own.unplaced}
    assert not worst.is_sampled
    assert not harmed & {group.subject for group, outlook in proved.items() if outlook is ReplacementOutlook.FITS}
    assert (bool(quick.unplaced), quick.cut_short) == (bool(harmed), False)


def bystanders(count, memory=10):
    return [running(f"small-{number}", "a", memory=memory + number) for number in range(count)]


def roomy(name, **fields):
    return node(name, cpu=90_000, memory=fields.pop("memory", 9000), **fields)


def test_each_replica_of_a_distinct_property_is_sure_of_the_value_that_it_frees():
    nodes = [roomy(name, Meta={"rack": rack}) for name, rack in zip("abcdef", "123123", strict=True)]
    zk = running("zk", "abc", Constraints=[per_rack(), APART])
    assert forecaster(nodes, zk, *bystanders(20)).drain("ab").verdict is Verdict.SAFE


def test_only_the_same_static_port_closes_a_node():
    proxies = [running(f"proxy-{number}", "a", **port(8000 + number)) for number in range(10)]
    assert drained(map(roomy, "abc"), *proxies, *bystanders(10)).verdict is Verdict.SAFE


def test_many_small_replicas_are_not_taken_for_as_many_large_ones():
    nodes = [roomy("a"), *(roomy(name, memory=20_000) for name in "bc")]
    many = running("many", "a" * 250, memory=100, Migrate={"MaxParallel": 250}, EphemeralDisk={"SizeMB": 1})
    assert drained(nodes, running("large", "a", memory=6000), many).verdict is Verdict.SAFE


def test_the_one_way_to_share_out_the_rivals_that_closes_every_node_is_found():
    """Both of its nodes must get 450 + 350 + 200 MB."""
    nodes = [roomy("a"), roomy("b", memory=1000), roomy("c", memory=1000), roomy("d")]
    rivals = [running(f"rival-{at}", "a", memory=size) for at, size in enumerate((450, 450, 350, 350, 200, 200))]
    forecast = drained(nodes, running("victim", "a", memory=10, Constraints=[only_on("a|b|c")]), *rivals)
    assert (short(forecast), forecast.order_dependent) == ({"victim": 1}, True)


@pytest.mark.parametrize("for_operation", [False, True])
def test_a_sampled_search_that_finds_no_harm_is_not_safe_unless_an_operation_checks_again(for_operation):
    """No proof covers two properties at once."""
    nodes = [roomy(name, Meta={"rack": name, "row": name}) for name in "abcdef"]
    zk = running("zk", "ab", Constraints=[per_rack(), constraint("${meta.row}", "distinct_property")])
    forecast = forecaster(nodes, zk, *bystanders(20), for_operation=for_operation).drain("ab")
    expected = (Verdict.SAFE, False, 1) if for_operation else (Verdict.UNKNOWN, True, 0)
    assert (forecast.verdict, forecast.cut_short, len(forecast.assumes)) == expected
    assert forecast.finishes == "yes"


@pytest.mark.parametrize("seed", range(12))
def test_a_changed_cluster_that_keeps_its_indexes_forecasts_as_one_that_is_read_afresh(seed):
    cluster = random_cluster(seed)
    for change in (lambda now: now.after("a"), lambda now: now.with_nodes(1, "c"), lambda now: now.after("bc")):
        cluster.drain("ab")
        cluster = change(cluster)
        afresh = Snapshot(replace(cluster.state.cluster)).forecaster(cluster.state.options, Thresholds())
        assert [cluster.drain([name]) for name in afresh.pools] == [afresh.drain([name]) for name in afresh.pools]
        assert [host.usages for host in cluster.state.fleet.hosts] == [host.usages for host in afresh.state.fleet.hosts]


def test_a_packing_that_chance_would_hardly_give_is_assumed_away():
    nodes = [roomy("a"), roomy("b", memory=1000), roomy("c", memory=1000), *(roomy(f"x{at}") for at in range(40))]
    rivals = [running(f"rival-{at}", "a", memory=size) for at, size in enumerate((450, 450, 350, 350, 200, 200))]
    forecast = drained(nodes, running("victim", "a", memory=10, Constraints=[only_on("^(a|b|c)$")]), *rivals)
    assert forecast.verdict is Verdict.SAFE
    assert "does not pack" in forecast.assumes[0].summary
