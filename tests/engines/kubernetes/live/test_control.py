"""Watches and conditional writes on a real API server, with others' changes slipped in between."""

import json
import os
import threading
from contextlib import closing, suppress
from datetime import timedelta

import pytest

from muster.engines.kubernetes import engine
from muster.engines.kubernetes.live import watch_cache as watching
from muster.model.document import Document
from muster.model.engine import ConnectionOptions
from muster.model.errors import ClusterError, StepFailedError, StepRefusedError
from muster.model.observation import Cordoned
from muster.model.snapshot import WorkloadFile
from muster.model.step import (
    Cordon,
    DeleteMachine,
    Evict,
    NodeLock,
    RemoveNodeRecord,
    RenewNodeLock,
    ScaleWorkload,
    SetNodeLock,
)
from muster.model.thresholds import Thresholds
from tests.command import muster
from tests.labs.kubernetes import machines, objects
from tests.labs.kubernetes.intercepting_proxy import InterceptingProxy
from tests.labs.kubernetes.lab import Lab
from tests.labs.kubernetes.muster_user import USER, grant_roles
from tests.labs.processes import wait_for

pytestmark = pytest.mark.kubernetes

OPERATION = "0a1b2c3d"


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    users = [USER, "reader", "watcher"]
    with Lab(
        tmp_path_factory.mktemp("lab"), controllers=False, scheduler=False, openshift=True, token_users=users
    ) as lab:
        lab.kubectl("create", "clusterrole", "listing", "--verb=list", "--resource=*.*")
        lab.create(objects.binding("listing", "User", "reader"), objects.binding("muster-read-only", "User", "watcher"))
        grant_roles(lab)
        yield lab


@pytest.fixture
def lab(running):
    running.reset()
    running.create(objects.node("a"))
    return running


@pytest.fixture
def relay(lab):
    with InterceptingProxy(lab, USER) as relay:
        yield relay


@pytest.fixture
def control(relay):
    with connected(relay.kubeconfig) as control:
        yield control


@pytest.fixture
def node(control):
    return claim(control, "a")


def connected(kubeconfig):
    connection = ConnectionOptions(environ=os.environ, kubeconfig=str(kubeconfig))
    return closing(engine.control(connection, lambda *_: None, Thresholds()))


def claim(control, name):
    seen = control.reread(None)
    node = seen.node_named(name).ref
    control.apply(SetNodeLock(node, NodeLock(operation=OPERATION, holder="me", until=seen.now), None), OPERATION)
    return node


def before_the_next_write(relay, change):
    def once(request):
        if request.command != "GET":
            relay.before = lambda _: False
            change()

    relay.before = once


def break_watches(relay):
    relay.before = lambda request: "watch=" in request.path
    relay.cut_watches()


def test_the_identity_and_the_time_are_the_servers(lab, control):
    assert lab.api.get("Namespace", "kube-system")["metadata"]["uid"] in control.identity
    before = control.observe().now
    lab.let_pass(days=2)
    assert control.reread([]).now > before + timedelta(days=1)


def test_a_broken_watch_is_an_unknown_until_it_has_caught_up_with_a_restarted_server(lab, relay, control, monkeypatch):
    monkeypatch.setattr(watching, "_GRACE_SECONDS", 0)
    monkeypatch.setattr(watching, "_LONGEST_PAUSE", 0.5)
    break_watches(relay)
    wait_for(lambda: "a watch of nodes" in [unknown.needs for unknown in control.observe().unknowns], "the doubt")

    lab.api.delete(objects.node("a"))
    lab.create(objects.node("b"))
    # A new server has no changes from before its start, so the watch expires.
    lab.control_plane.restart_api_server()
    relay.before = lambda _: False
    wait_for(lambda: (seen := control.observe()).node_named("b") and not seen.unknowns, "the watches to recover")
    assert control.observe().node_named("a") is None
    lab.create(objects.node("c"))
    wait_for(lambda: control.observe().node_named("c"), "the next event")


def test_confirming_needs_no_watch_and_an_unanswered_read_is_not_an_absence(lab, relay, control, node):
    break_watches(relay)
    control.apply(Cordon(node), OPERATION)
    lab.create(objects.pod("late", nodeName="a"))
    seen = control.reread([node])
    assert (seen.node(node).cordoned, len(seen.replicas_on(node))) == (Cordoned.BY_MUSTER, 1)

    relay.before = lambda request: "/pods" in request.path
    with pytest.raises(ClusterError, match="Cannot read the pods"):
        control.reread([node])
    assert len(control.observe().replicas_on(node)) == 1


def test_a_renewal_leaves_a_look_as_it_was(lab, control, node):
    seen = control.reread([node])
    before = seen.node(node)
    lab.api.patch(objects.node("a"), {"spec": {"unschedulable": True}})
    control.apply(RenewNodeLock(node, seen.now + timedelta(hours=1)), OPERATION)
    assert seen.node(node) == before
    assert control.reread([node]).node(node).lock.until == seen.now + timedelta(hours=1)


def test_closing_ends_every_thread(lab):
    def watches():
        return {thread for thread in threading.enumerate() if thread.name.startswith("watch-")}

    with connected(lab.users[USER].kubeconfig):
        assert watches()
    wait_for(lambda: not watches(), "the watches to end", timeout=20)


def test_a_missing_permission_is_named(lab, tmp_path):
    flags = ["--yes", "--state", tmp_path / "journal", "--kubeconfig", lab.users["reader"].kubeconfig]
    outcome = muster("drain", "a", *flags)
    assert (outcome.exit_code, "read-only.yaml" in outcome.stdout) == (1, True)
    with connected(lab.users["watcher"].kubeconfig) as control, pytest.raises(StepFailedError, match="patch nodes"):
        claim(control, "a")


@pytest.mark.parametrize(
    ("change", "subresource", "is_retried"),
    [
        ({"status": {"nodeInfo": {"kernelVersion": "7"}}}, "status", True),
        ({"metadata": {"annotations": {"machineconfiguration.openshift.io/state": "Working"}}}, None, False),
        ({"spec": {"taints": [{"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}]}}, None, False),
    ],
)
def test_only_a_conflict_with_the_kubelet_is_retried(lab, relay, control, node, change, subresource, is_retried):
    before_the_next_write(relay, lambda: lab.api.patch(objects.node("a"), change, subresource))
    try:
        control.apply(Cordon(node), OPERATION)
    except StepRefusedError:
        assert not is_retried
    assert lab.api.get("Node", "a")["spec"].get("unschedulable", False) == is_retried


def test_a_node_whose_kubelet_speaks_at_the_last_moment_is_not_removed(lab, relay, control, node):
    status = {"status": {"nodeInfo": {"bootID": "new"}}}
    before_the_next_write(relay, lambda: lab.api.patch(objects.node("a"), status, "status"))
    with pytest.raises(StepRefusedError):
        control.apply(RemoveNodeRecord(node), OPERATION)
    assert lab.api.get("Node", "a")

    control.apply(RemoveNodeRecord(node), OPERATION)
    assert control.reread([node]).node(node) is None


def test_an_eviction_heeds_the_budget_and_takes_no_namesake(lab, relay, control, node):
    pod = {**objects.pod("db-0", labels={"app": "db"}, nodeName="a"), "status": {"phase": "Running"}}

    def eviction():
        (replica,) = control.reread([node]).replicas_on(node)
        return Evict(node=node, replica=replica.subject, id=replica.id, workload=None)

    def remove():
        lab.api.delete(pod, gracePeriodSeconds=0)

    control.apply(Cordon(node), OPERATION)
    budget = lab.create(pod, objects.budget("db", minAvailable=1))
    with pytest.raises(StepRefusedError, match="disruption budget"):
        control.apply(eviction(), OPERATION)
    lab.api.delete(budget)

    before_the_next_write(relay, lambda: (remove(), lab.create(pod)))
    # It is a success, and no refusal, if the watch has shown by then that the first pod is gone.
    with suppress(StepRefusedError):
        control.apply(eviction(), OPERATION)
    assert objects.is_active(lab.api.get("Pod", "db-0"))

    before_the_next_write(relay, remove)
    control.apply(eviction(), OPERATION)


def test_a_count_that_a_person_sets_at_the_last_moment_stays(lab, relay, control):
    web = lab.create(objects.workload("Deployment", "web", replicas=2))
    control.reread(None)
    before_the_next_write(relay, lambda: lab.api.patch(web, {"spec": {"replicas": 5}}))
    with pytest.raises(StepRefusedError):
        control.apply(ScaleWorkload("deployment/default/web", 2, 1), OPERATION)
    assert lab.api.get("Deployment", "web")["spec"]["replicas"] == 5


def test_a_machine_set_shrinks_once_though_the_reply_was_lost(lab, relay, control):
    owner = lab.create(machines.machine_set("workers", 2))
    labels = owner["spec"]["selector"]["matchLabels"]
    for name in ("b", "c"):
        lab.create(objects.owned_by(owner, machines.machine(name, lab.create(objects.node(name)), labels=labels)))
    node = claim(control, "b")
    deletion = DeleteMachine(control.observe().machine_of(node).ref)

    relay.after = lambda request: request.command == "PATCH" and "/machinesets/" in request.path
    with pytest.raises(ClusterError):
        control.apply(deletion, OPERATION)
    control.apply(deletion, OPERATION)
    assert lab.api.get("MachineSet", "workers", machines.NAMESPACE)["spec"]["replicas"] == 1


def test_a_cluster_that_has_gone_back_in_time_is_not_confirmed_from_memory(lab, relay, control):
    before = json.loads(lab.kubectl("get", "--raw", "/api/v1/nodes").stdout)["metadata"]["resourceVersion"]
    lab.create(objects.node("b"))
    control.reread(None)

    def restored(request):
        if request.path == "/api/v1/nodes?limit=500":
            request.path += f"&resourceVersion={before}&resourceVersionMatch=Exact"

    relay.before = restored
    with pytest.raises(ClusterError, match=r"nodes .* have gone back"):
        control.reread(None)


def test_a_manifest_is_judged_in_the_contexts_namespace(relay):
    config = json.loads(relay.kubeconfig.read_text())
    config["contexts"][0]["context"]["namespace"] = "shop"
    relay.kubeconfig.write_text(json.dumps(config))
    pod = objects.pod("new") | {"metadata": {"name": "new"}}
    snapshot = engine.read_live(ConnectionOptions(environ={}, kubeconfig=str(relay.kubeconfig)), lambda *_: None, None)
    file = WorkloadFile("new.json", (Document("new.json", json.dumps(pod).encode()),))
    assert snapshot.why([file], Thresholds()).subjects == ("pod/shop/new",)
