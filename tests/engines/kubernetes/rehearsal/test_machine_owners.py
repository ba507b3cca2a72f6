"""`sets`, `retire` and `scale` through Cluster API and Karpenter, rehearsed on files."""

import json
from datetime import timedelta

import pytest

from muster.engines.kubernetes.rehearsal.simulated_cluster import SimulatedCluster
from muster.model.errors import StepRefusedError
from muster.model.step import DeleteMachine, NodeLock, SetNodeLock
from muster.model.thresholds import Thresholds
from muster.model.what_if import DrainOptions
from tests.command import muster
from tests.engines.kubernetes import kubectl_json
from tests.engines.kubernetes.kubectl_json import NOW, ago, lease, list_of, read, with_meta
from tests.labs.kubernetes import machine_owners, objects
from tests.labs.kubernetes.machine_owners import DELETE_FIRST, GROUP, REVISION, instance, record

TOPOLOGY = {f"topology.{GROUP}/owned": "", f"topology.{GROUP}/deployment-name": "workers"}
BOUNDS = f"{GROUP}/cluster-api-autoscaler-node-group-{{}}-size"
UNHEALTHY = {"status": {"conditions": [{"type": "NodeHealthy", "status": "False"}]}}


def ready(node):
    name = node["metadata"]["name"]
    return with_meta(node, uid=f"node-{name}") | {"status": kubectl_json.node(name)["status"]}


def fleet(version="v1beta2"):
    """The MachineDeployment md has the nodes a, b and c, and the NodePool general has k."""
    revision = {REVISION: "1"}
    deployment = record("MachineDeployment", "md", version, spec={"replicas": 3}, annotations=revision)
    machine_set = record("MachineSet", "md-1", version, deployment, {"replicas": 3}, annotations=revision)
    items = {"cluster": record("Cluster", "home", version), "md": deployment, "md-1": machine_set}
    for name in "abc":
        items[name] = machine_owners.machine(name, machine_set, version, creationTimestamp=ago(1000))
        items[f"node-{name}"] = ready(machine_owners.machine_node(name))
    items["pool"] = objects.manifest("NodePool", "general", spec={})
    items["claim"] = with_meta(machine_owners.node_claim("general-x", "k"), uid="claim")
    items["node-k"] = ready(machine_owners.claimed_node("k"))
    return items | {f"lease-{name}": lease(name) for name in "abck"}


def merged(old, new):
    """As a JSON merge patch does."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return {
        key: value
        for key, value in (old | {key: merged(old.get(key), new[key]) for key in new}).items()
        if value is not None
    }


def meta(**fields):
    return {"metadata": fields}


def cluster_with(changes, version="v1beta2", complete=True):
    items = merged(fleet(version), changes).values()
    return SimulatedCluster(read(list_of(*items), complete=complete).cluster, Thresholds())


def machine_of(cluster, name):
    look = cluster.observe()
    return look.machine_of(look.node_named(name).ref)


def delete(cluster, name):
    node = cluster.observe().node_named(name)
    lock = NodeLock(operation="op", holder="me", until=NOW + timedelta(hours=1))
    cluster.apply(SetNodeLock(node.ref, lock, node.lock), "op")
    cluster.apply(DeleteMachine(machine_of(cluster, name).ref), "op")


def members(cluster, name):
    """The set's count and the names of its members, two minutes later."""
    end = cluster.observe().now + timedelta(minutes=2)
    while cluster.observe().now < end:
        cluster.wait(timedelta(minutes=2))
    state = cluster.observe().machine_sets()[name]
    return state.desired, [member.name for member in state.members]


@pytest.fixture
def run(tmp_path):
    def run(*arguments, changes=None, exits=0, source=None):
        (path := tmp_path / "fleet.json").write_text(json.dumps(list_of(*merged(fleet(), changes or {}).values())))
        outcome = muster(*arguments, "--from", *([source] if source else [path, "--complete"]))
        assert outcome.exit_code == exits, outcome.stdout + outcome.stderr
        return " ".join(outcome.stdout.split())

    return run


def test_both_kinds_of_set_are_listed_and_their_machines_retired(run):
    listed = run("sets")
    assert "md: 3 machines of 3 wanted, 3 in service." in listed
    assert "general: 1 machine of 1 wanted, 1 in service." in listed
    said = run("retire", "c", "k")
    assert f"delete machine/default/c, which destroys the instance {instance('c')}, making md smaller by one" in said
    assert f"delete nodeclaim/general-x, which destroys the instance {instance('k')}, remove its record." in said
    assert "Retired c and k." in said


def test_a_machine_deployment_is_scaled_and_rolled_and_a_node_pool_is_not(run):
    assert "md has 5 machines." in run("scale", "md", "5")
    assert "md has 1 machine." in run("scale", "md", "1", "--max-out", "2")
    assert "Replaced 3 machines. md has 3 machines." in run("roll", "md", "--all")
    static = {"pool": {"spec": {"replicas": 1}}}
    assert "kubectl scale nodepools.karpenter.sh general" in run("scale", "general", "0", changes=static, exits=1)


def test_an_anonymised_snapshot_still_ties_machines_to_their_nodes(run, tmp_path):
    run("snapshot", "--anonymise", saved := tmp_path / "saved.json")
    listed = run("sets", source=saved)
    assert "3 machines of 3 wanted, 3 in service." in listed
    assert "1 machine of 1 wanted, 1 in service." in listed


def test_a_node_that_another_cluster_manages_is_refused_with_the_commands(run):
    elsewhere = dict.fromkeys(("cluster", "md", "md-1", "a", "b", "c"))
    said = run("retire", "a", changes=elsewhere, exits=1)
    assert f"kubectl annotate machines.{GROUP} a -n default {DELETE_FIRST}=yes" in said


@pytest.mark.parametrize("version", ["v1beta1", "v1beta2"])
def test_a_deletion_that_is_repeated_lowers_the_count_once(version):
    cluster = cluster_with({}, version)
    for _ in range(2):
        delete(cluster, "c")
    delete(cluster, "b")
    assert members(cluster, "md") == (1, ["a"])


SECOND_SET = record("MachineSet", "md-2", owner=fleet()["md"], spec={"replicas": 1})
REFUSALS = {
    "its Cluster home is paused. To resume it: kubectl patch": {"cluster": {"spec": {"paused": True}}},
    "md is paused. To resume it: kubectl patch": {"md": {"spec": {"paused": True}}},
    "md-1 is paused. To resume it: kubectl annotate": {"md-1": meta(annotations={f"{GROUP}/paused": ""})},
    "it is paused": {"c": meta(annotations={f"{GROUP}/paused": ""})},
    "md is rolling out": {"md-2": SECOND_SET},
    "is rolling out": {"md": meta(annotations={REVISION: "2"})},
    "has not yet acted": {"md": meta(generation=2)},
    "so it is changing": {"md": {"spec": {"replicas": 4}}},
    "md is replacing a": {"a": meta(deletionTimestamp=ago(1))},
    "keeps at least 3": {"md": meta(annotations={BOUNDS.format("min"): "3"})},
    "the topology of the Cluster home": {
        "md": meta(labels=TOPOLOGY),
        "cluster": {"spec": {"topology": {"workers": {"machineDeployments": [{"name": "workers", "replicas": 3}]}}}},
    },
    "the NodePool x sets the count": {
        "md": meta(ownerReferences=[{"kind": "NodePool", "name": "x", "controller": True}])
    },
    "control plane": {"c": meta(labels={f"{GROUP}/control-plane": ""})},
    "the MachinePool x would replace it": {"c": meta(ownerReferences=[{"kind": "MachinePool", "name": "x"}])},
    "the hook backup": {"c": meta(annotations={f"pre-terminate.delete.hook.machine.{GROUP}/backup": "x"})},
}


@pytest.mark.parametrize("reason", REFUSALS)
def test_a_machine_is_not_deleted_where_the_effect_would_be_another(reason):
    cluster = cluster_with(REFUSALS[reason])
    assert reason in machine_of(cluster, "c").cannot_delete
    with pytest.raises(StepRefusedError, match="cannot be deleted"):
        delete(cluster, "c")


@pytest.mark.parametrize(
    "changes",
    [
        {"md-0": record("MachineSet", "md-0", owner=fleet()["md"], spec={"replicas": 0}, annotations={REVISION: "0"})},
        {
            "md": meta(labels=TOPOLOGY),
            "cluster": {"spec": {"topology": {"workers": {"machineDeployments": [{"name": "workers"}]}}}},
        },
        {"md": meta(annotations={BOUNDS.format("min"): "1", BOUNDS.format("max"): "5"})},
        {"a": UNHEALTHY},
    ],
    ids=["an old empty set", "a topology without a count", "above the autoscaler's minimum", "an unhealthy sibling"],
)
def test_what_only_looks_like_an_obstacle_is_none(changes):
    delete(cluster := cluster_with(changes), "c")
    assert members(cluster, "md") == (2, ["a", "b"])


@pytest.mark.parametrize(
    ("version", "rival"), [("v1beta1", UNHEALTHY), ("v1beta2", meta(annotations={DELETE_FIRST: ""}))]
)
def test_a_machine_that_ranks_as_high_must_go_too(version, rival):
    cluster = cluster_with({"a": rival}, version)
    with pytest.raises(StepRefusedError, match="could take a instead"):
        delete(cluster, "c")
    delete(cluster, "a")
    assert members(cluster, "md") == (2, ["b", "c"])


def test_machines_that_go_in_one_write_keep_to_the_autoscalers_minimum():
    marked = meta(annotations={f"{GROUP}/delete-machine": "yes"})
    cluster = cluster_with({"a": marked, "b": marked, "md": meta(annotations={BOUNDS.format("min"): "2"})})
    with pytest.raises(StepRefusedError, match="could take b instead"):
        delete(cluster, "a")
    with pytest.raises(StepRefusedError, match="keeps at least 2"):
        delete(cluster, "b")
    assert members(cluster, "md") == (3, ["a", "b", "c"])


def test_a_machine_that_its_set_passed_over_is_deleted_without_lowering_the_count_again():
    delete(cluster := cluster_with({"md": meta(annotations={"muster/shrunk-for": "Machine-c"})}), "c")
    assert members(cluster, "md") == (3, ["a", "b", "md-1-new1"])


def test_machines_of_another_cluster_are_not_this_ones_though_names_and_provider_ids_agree():
    cluster = cluster_with({name: {"spec": {"clusterName": "edge"}} for name in ("md", "md-1", "a", "b", "c")})
    assert machine_of(cluster, "a") is None
    assert list(cluster.observe().machine_sets()) == ["general"]


def test_a_node_that_took_over_the_name_is_not_the_machines():
    cluster = cluster_with({"node-c": {"spec": {"providerID": instance("other")}}})
    look = cluster.observe()
    assert machine_of(cluster, "c") is None
    assert (
        "another machine's Node"
        in look.machine_of(look.member_node(look.machine_sets()["md"].members[2])).cannot_delete
    )


@pytest.mark.parametrize(("authority", "namespace"), [("MachineAPI", "api"), ("ClusterAPI", "default")])
def test_of_a_mirrored_pair_the_machine_that_is_not_paused_is_used(authority, namespace):
    paused = {"conditions": [{"type": "Paused", "status": "True"}]}
    spec = {"providerID": instance("c"), "authoritativeAPI": authority}
    changes = {"mirror": kubectl_json.machine("c", "c", spec=spec, status=paused if authority == "ClusterAPI" else {})}
    changes |= {"c": {"status": paused}} if authority == "MachineAPI" else {}
    assert machine_of(cluster_with(changes), "c").ref.subject == f"machine/{namespace}/c"


@pytest.mark.parametrize(
    ("reason", "changes"),
    [
        ("already disrupting", {"claim": {"status": {"conditions": [{"type": "DisruptionReason", "status": "True"}]}}}),
        ("would delete a and k", {"node-a": {"spec": {"providerID": instance("k")}}}),
    ],
)
def test_a_node_claim_is_not_deleted_under_karpenter_or_with_another_node(reason, changes):
    with pytest.raises(StepRefusedError, match=reason):
        delete(cluster_with(changes), "k")


def test_a_static_pool_replaces_its_node_claim():
    cluster = cluster_with({"pool": {"spec": {"replicas": 1}}})
    assert "launches another" in machine_of(cluster, "k").replacement
    delete(cluster, "k")
    assert members(cluster, "general") == (1, ["general-new1"])


def test_a_node_whose_claim_was_not_read_says_how_to_read_it():
    node = cluster_with({"claim": None}, complete=False).observe().node_named("k")
    assert "kubectl get nodeclaims.karpenter.sh" in node.out_of_reach


@pytest.mark.parametrize("target", ["machinedeployment/default/md", "md/md", "set/md"])
def test_why_a_machine_deployment_gives_the_faults_of_its_machines(target):
    snapshot = read(list_of(*merged(fleet(), {"a": {"status": {"phase": "Failed"}}}).values()), complete=True)
    assert [finding.code for finding in snapshot.why([target], Thresholds()).findings] == ["machine-failed"]


def test_a_node_that_karpenter_is_removing_counts_as_out_of_its_pool():
    taint = {"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}
    snapshot = cluster_with({"node-k": {"spec": {"taints": [taint]}}}).observe().snapshot
    assert snapshot.forecaster(DrainOptions(), Thresholds()).pools["k"].out == {"k"}


@pytest.mark.parametrize(("minutes", "left"), [(1, ["a", "b", "md-1-new1"]), (60, ["a", "b", "c"])])
def test_a_deletion_under_way_ends_unless_it_is_long_stuck(minutes, left):
    assert members(cluster_with({"c": meta(deletionTimestamp=ago(minutes))}), "md") == (3, left)


@pytest.mark.parametrize(("name", "changes"), [("md", {}), ("md-1", {"md": None, "md-1": meta(ownerReferences=None)})])
def test_the_last_machine_of_a_cluster_is_scaled_away(run, name, changes):
    assert f"{name} has 0 machines." in run("scale", name, "0", "--max-out", "3", changes=changes)


@pytest.mark.parametrize(("shrunk_in", "is_listed"), [("kubernetes/here", True), ("kubernetes/elsewhere", False)])
def test_an_empty_set_is_this_clusters_if_it_was_made_smaller_here(shrunk_in, is_listed):
    changes = dict.fromkeys(("a", "b", "c", "node-a", "node-b", "node-c"))
    changes["system"] = with_meta(objects.manifest("Namespace", "kube-system"), uid="here")
    changes["md"] = meta(annotations={"muster/shrunk-in": shrunk_in})
    assert ("md" in cluster_with(changes).observe().machine_sets()) is is_listed
