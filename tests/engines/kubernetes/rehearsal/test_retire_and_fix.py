"""`retire` and `fix`, rehearsed."""

import pytest

from muster.engines.kubernetes.controllers.eviction import is_out_of_service
from muster.engines.kubernetes.snapshot import Snapshot
from muster.model.intent import FixIntent, RetireIntent
from muster.model.journal import OperationStatus
from muster.model.step import DeleteMachine, Evict, ReleaseReplicas, RemoveNodeRecord, SkipMachineDrain
from muster.model.thresholds import Thresholds
from tests.engines.kubernetes.builders import volume
from tests.engines.kubernetes.forecast.fleets import app, bare
from tests.engines.kubernetes.kubectl_json import ago, serving_csr, with_meta
from tests.engines.kubernetes.rehearsal.harness import (
    RehearsalHarness,
    deployment,
    machine_for,
    machine_set,
    worker,
    workers,
)
from tests.labs.kubernetes.objects import one_per_host

HOOK = [{"name": "quorum", "owner": "etcd"}]


def machines(count=3):
    return [machine_for(f"w{number}") for number in range(1, count + 1)]


def stuck_database():
    """Its third pod cannot end on the dead node `w3`."""
    *rest, last = app("db", "w1 w2 w3", "StatefulSet", affinity=one_per_host("db"))
    return [*workers(2), *worker("w3", dead=True), *rest, with_meta(last, deletionTimestamp=ago(30))]


def test_retire_drains_before_it_deletes_the_machine_and_shrinks_its_set():
    harness = RehearsalHarness(*workers(), *machine_set(*machines()), *deployment("web", "w1 w2"))
    assert harness.run(RetireIntent, "w1").status is OperationStatus.DONE
    assert [type(step) for step in harness.steps if isinstance(step, Evict | DeleteMachine)] == [Evict, DeleteMachine]
    harness.let_pass(60)
    assert [machine.name for machine in harness.cluster.machines] == ["m-w2", "m-w3"]
    assert (harness.node("w1"), harness.cluster.machine_sets[0].spec.replicas, harness.findings()) == (None, 2, [])


def test_two_machines_of_one_set_retire_in_one_wave():
    harness = RehearsalHarness(*workers(4), *machine_set(*machines(4)))
    assert harness.run(RetireIntent, "w1 w2", most_out=2).status is OperationStatus.DONE
    assert (len(harness.cluster.machines), harness.cluster.machine_sets[0].spec.replicas) == (2, 2)


def test_a_node_with_a_local_volume_is_retired_only_by_name():
    harness = RehearsalHarness(*workers(), *machines(), volume("disk", "w1", local={"path": "/d"}))
    assert "--accept data:w1" in harness.refusal(RetireIntent, "w1")
    assert harness.run(RetireIntent, "w1", accept=("data:w1",)).status is OperationStatus.DONE


def test_a_dead_node_is_retired_on_the_operators_word():
    harness = RehearsalHarness(*workers(), *worker("w4", dead=True), *app("db", "w4", "StatefulSet"))
    assert harness.run(RetireIntent, "w4").status is OperationStatus.STOPPED
    assert harness.run(RetireIntent, "w4", off=("uid-w4",)).status is OperationStatus.DONE
    harness.let_pass(60)
    assert (harness.node("w4"), len(harness.observe.workload("statefulset/default/db").ready)) == (None, 1)


def test_an_orphan_machine_stays_until_its_drain_is_skipped():
    state = {"providerStatus": {"instanceState": "running"}}
    harness = RehearsalHarness(*workers(), machine_for("gone", state, deleting=60))
    harness.let_pass(600)
    assert harness.findings() == ["machine-node-gone"]
    record = harness.run(FixIntent, "m-gone")
    assert "aws:///a/i-gone (last seen running)" in record.plan[0]
    assert (record.status, harness.cluster.machines) == (OperationStatus.DONE, ())


@pytest.mark.parametrize(
    ("fields", "others", "reason"),
    [
        ({"spec": {"lifecycleHooks": {"preDrain": HOOK}}}, [], "pre-drain hook quorum"),
        ({"spec": {"lifecycleHooks": {"preTerminate": HOOK}}}, [], "hook would still hold"),
        ({"labels": {"machine.openshift.io/cluster-api-machine-role": "master"}}, [], "control plane"),
        ({"spec": {"providerID": "aws:///a/i-w1"}}, [], "its Node w1 exists"),
        ({}, [bare("left", "gone")], "still bound"),
    ],
)
def test_a_drain_that_matters_is_not_skipped(fields, others, reason):
    harness = RehearsalHarness(*workers(), *others, machine_for("gone", deleting=60, **fields))
    assert reason in harness.refusal(FixIntent, "m-gone")


def test_stuck_pods_are_released_only_once_the_machine_is_off():
    doomed = machine_for("w3", deleting=30)
    harness = RehearsalHarness(*stuck_database(), *machine_set(*machines(2), doomed, replicas=3))
    assert "--machine-is-off w3" in harness.refusal(FixIntent, "db-2")
    assert harness.run(FixIntent, "db-2", off=("uid-w3",)).status is OperationStatus.DONE
    assert (harness.findings(), harness.node("w3")) == ([], None)
    assert len(harness.observe.workload("statefulset/default/db").ready) == 3


def on_release(version, *items):
    for item in items:
        if item["kind"] == "Node":
            item["status"]["nodeInfo"]["kubeletVersion"] = version
    return RehearsalHarness(*items)


def cures(harness):
    kinds = ReleaseReplicas | RemoveNodeRecord | SkipMachineDrain
    return [type(step) for step in harness.steps if isinstance(step, kinds)]


@pytest.mark.parametrize(
    ("version", "expected"),
    [("v1.16.2", [RemoveNodeRecord, SkipMachineDrain]), ("v1.25.4", []), ("v1.26.0", [ReleaseReplicas])],
)
@pytest.mark.parametrize("is_deleting", [True, False])
def test_a_dead_node_is_retired_by_what_its_release_heeds(version, expected, is_deleting):
    last = machine_for("w3", deleting=1 if is_deleting else None)
    harness = on_release(version, *stuck_database(), *machine_set(*machines(2), last, replicas=3 - is_deleting))
    assert harness.run(RetireIntent, "w3", off=("uid-w3",)).status is OperationStatus.DONE
    assert cures(harness) == expected
    assert (harness.node("w3"), len(harness.cluster.machines)) == (None, 2)


def test_before_the_taint_was_heeded_fix_deletes_the_node_and_skips_the_drain():
    doomed = machine_for("w3", deleting=30)
    harness = on_release("v1.14.6", *stuck_database(), *machine_set(*machines(2), doomed, replicas=3))
    assert "--machine-is-off w3" in harness.refusal(FixIntent, "db-2")
    record = harness.run(FixIntent, "db-2", off=("uid-w3",))
    assert (record.status, cures(harness)) == (OperationStatus.DONE, [RemoveNodeRecord, SkipMachineDrain])
    assert "will then destroy the instance aws:///a/i-w3" in record.plan[-1]
    assert (harness.findings(), len(harness.observe.workload("statefulset/default/db").ready)) == ([], 3)


def test_a_machine_that_nobody_deleted_survives_the_deletion_of_its_dead_node():
    harness = on_release("v1.16.2", *stuck_database(), *machines())
    assert harness.run(FixIntent, "db-2", off=("uid-w3",)).status is OperationStatus.DONE
    assert (cures(harness), len(harness.cluster.machines)) == ([RemoveNodeRecord], 3)


@pytest.mark.parametrize(
    ("metadata", "reason"),
    [
        ({"finalizers": ["karpenter.sh/termination"]}, "may then destroy its machine"),
        ({"labels": {"node-role.kubernetes.io/master": ""}}, "control plane"),
    ],
)
def test_a_dead_node_whose_deletion_does_more_than_end_its_pods_needs_a_person(metadata, reason):
    items = [with_meta(item, **metadata) if item["kind"] == "Node" else item for item in stuck_database()]
    assert reason in on_release("v1.25.4", *items).refusal(FixIntent, "db-2", off=("uid-w3",))


@pytest.mark.parametrize(("version", "is_heeded"), [("v1.25.4", False), ("v1.26.0", True)])
def test_the_taint_ends_pods_only_on_a_release_that_heeds_it(version, is_heeded):
    items = stuck_database()
    items[4]["spec"]["taints"] = [{"key": "node.kubernetes.io/out-of-service", "effect": "NoExecute"}]
    harness = on_release(version, *items)
    cluster = harness.cluster
    assert is_out_of_service(cluster.node_named["w3"], cluster) is is_heeded
    findings = Snapshot(cluster).check(Thresholds()).findings
    assert any("taint it" in finding.remedy.summary for finding in findings) is is_heeded
    harness.let_pass(60)
    assert ("w3" not in harness.hosts("db")) is is_heeded


def test_a_machine_that_shows_its_instance_stopped_is_the_second_source():
    harness = RehearsalHarness(*stuck_database(), machine_for("w3", {"providerStatus": {"instanceState": "stopped"}}))
    assert harness.run(FixIntent, "node/w3").status is OperationStatus.DONE
    assert any(isinstance(step, ReleaseReplicas) for step in harness.steps)


def test_a_superseded_node_is_purged_and_its_successor_keeps_the_machine():
    old = worker("old", dead=True, spec={"providerID": "aws:///a/i-w1"}, creationTimestamp=ago(5000))
    harness = RehearsalHarness(*workers(), *machines(), *old, bare("left", "old"))
    assert harness.observe.machine_of(harness.node("old").ref) is None
    assert harness.run(FixIntent, "node/old").status is OperationStatus.DONE
    harness.let_pass(60)
    assert (harness.node("old"), harness.findings(), harness.hosts("left")) == (None, [], [])


def test_only_the_request_that_was_named_is_approved():
    harness = RehearsalHarness(*workers(), *machines(), serving_csr("first", "w1", age=30), serving_csr("second", "w1"))
    assert harness.run(FixIntent, "csr/second").status is OperationStatus.DONE
    assert [csr.name for csr in harness.cluster.csrs if csr.is_issued] == ["second"]


def test_a_request_for_a_strange_name_needs_a_person():
    harness = RehearsalHarness(*workers(), *machines(), serving_csr("c", "w1", ["w1", "bank.example"]))
    assert "Do not approve a name that you cannot explain" in harness.refusal(FixIntent, "csr/c")
