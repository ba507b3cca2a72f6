"""How long a rehearsed controller takes to remove a node, given what runs on it."""

from datetime import timedelta

import pytest

from muster.engines.kubernetes.rehearsal.simulated_cluster import SimulatedCluster
from muster.model.thresholds import Thresholds
from tests.engines.kubernetes.forecast.fleets import app
from tests.engines.kubernetes.kubectl_json import NOW, ago, lease, list_of, node, read, with_meta
from tests.labs.kubernetes import machine_owners

WAITED_FOR = {"labels": {"cluster.x-k8s.io/drain": "wait-completed"}}
NEVER = None


def protected(value):
    return {"annotations": {"karpenter.sh/do-not-disrupt": value}}


def minutes_to_remove(record, kind, metadata):
    owner, pod = app("web", "a", kind)
    pod["status"]["startTime"] = ago(0)
    host = machine_owners.machine_node("a") | {"status": node("a")["status"]}
    items = [
        host,
        node("b"),
        lease("a"),
        lease("b"),
        owner,
        with_meta(pod, **metadata),
        record,
    ]
    cluster = SimulatedCluster(read(list_of(*items), complete=True).cluster, Thresholds())
    while (look := cluster.observe()).now < NOW + timedelta(minutes=20):
        if look.node_named("a") is None:
            return (look.now - NOW) // timedelta(minutes=1)
        cluster.wait(timedelta(seconds=10))
    return NEVER


@pytest.mark.parametrize(
    ("kind", "metadata", "grace", "minutes"),
    [
        ("ReplicaSet", WAITED_FOR, None, 0),
        ("DaemonSet", {}, None, 0),
        ("DaemonSet", protected("true"), None, NEVER),
        ("ReplicaSet", protected("5m"), None, 5),
        ("ReplicaSet", protected("true"), "10m30s", 10),
        ("ReplicaSet", {"finalizers": ["example.com/hold"]}, None, 1),
    ],
)
def test_karpenter_waits_for_a_protected_pod_until_a_time_runs_out(kind, metadata, grace, minutes):
    claim = with_meta(machine_owners.node_claim("general-x", "a"), deletionTimestamp=ago(0))
    assert minutes_to_remove(claim | {"spec": {"terminationGracePeriod": grace}}, kind, metadata) == minutes


@pytest.mark.parametrize(
    ("metadata", "timeout", "annotations", "minutes"),
    [
        (protected("true"), 0, {}, 0),
        (WAITED_FOR, 0, {}, NEVER),
        (WAITED_FOR, 300, {}, 5),
        (WAITED_FOR, 0, {"machine.cluster.x-k8s.io/exclude-node-draining": ""}, 0),
        ({"finalizers": ["example.com/hold"]}, 0, {}, NEVER),
        ({"finalizers": ["example.com/hold"], "labels": {"cluster.x-k8s.io/drain": "skip"}}, 0, {}, 0),
    ],
)
def test_cluster_api_waits_as_its_label_and_its_timeout_say(metadata, timeout, annotations, minutes):
    owner = machine_owners.record("MachineSet", "md-1", "v1beta2")
    machine = with_meta(machine_owners.machine("a", owner, annotations=annotations), deletionTimestamp=ago(0))
    machine["spec"]["deletion"] = {"nodeDrainTimeoutSeconds": timeout}
    assert minutes_to_remove(machine, "ReplicaSet", metadata) == minutes
