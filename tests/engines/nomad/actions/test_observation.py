from datetime import timedelta

import pytest
from msgspec.structs import replace

from muster.engines.nomad.actions.cordon_ownership import DRAIN_COMPLETE, DRAIN_SET, ELIGIBLE, INELIGIBLE, SWEEP_META
from muster.engines.nomad.actions.object_index import ObjectIndex
from muster.engines.nomad.actions.observation import Observation
from muster.engines.nomad.actions.task_group_view import parse_workload_key, workload_key
from muster.engines.nomad.objects.volume import HostVolume
from muster.engines.nomad.rehearsal.simulated_cluster import SimulatedCluster
from muster.model.observation import AgentLiveness, Cordoned, DrainRole
from muster.model.step import NodeRef
from tests.engines.nomad.builders import constraint, node
from tests.engines.nomad.forecast.drain_builders import NOW, SECOND, running
from tests.engines.nomad.rehearsal.harness import MARK, WEB, answering, cluster, system, unanswered

A = NodeRef("a", "a")
UNJUDGED = {"DeploymentStatus": None}
MANUAL = {"Update": {"MaxParallel": 1, "HealthCheck": "manual"}}
AWS = {"platform.aws.placement.availability-zone": "eu-west-1a", "unique.platform.aws.instance-id": "i-1"}


def seen(nodes, *work, **fields):
    return Observation(ObjectIndex(cluster(nodes, *work, **fields)), NOW, SimulatedCluster)


def task(state="running", restarts=0, age=60):
    started = NOW - timedelta(seconds=age)
    tasks = {"main": {"State": state, "Restarts": restarts, "StartedAt": started.isoformat()}}
    return {"TaskStates": tasks, "ModifyTime": int(started.timestamp()) * SECOND}


def ineligible(*messages, meta=None, **fields):
    events = [{"Message": message, "CreateIndex": 11 + index} for index, message in enumerate(messages)]
    a = node("a", SchedulingEligibility="ineligible", Events=events, LastDrain={"Meta": meta}, **fields)
    return seen([a], node_locks={"a": replace(MARK, cordon="10")}).node(A)


@pytest.mark.parametrize(
    ("messages", "meta", "whose"),
    [
        ([INELIGIBLE, "Node heartbeat missed"], None, Cordoned.BY_MUSTER),
        ([INELIGIBLE, DRAIN_SET, DRAIN_COMPLETE], SWEEP_META, Cordoned.BY_MUSTER),
        ([INELIGIBLE, DRAIN_SET, DRAIN_COMPLETE], None, Cordoned.BY_OTHERS),
        ([INELIGIBLE, DRAIN_SET, DRAIN_COMPLETE, DRAIN_SET], SWEEP_META, Cordoned.BY_OTHERS),
        ([INELIGIBLE, ELIGIBLE, INELIGIBLE], None, Cordoned.BY_OTHERS),
        ([], None, Cordoned.BY_OTHERS),
        ([INELIGIBLE, *["Node heartbeat missed"] * 9], None, Cordoned.BY_OTHERS),
    ],
)
def test_a_cordon_is_musters_only_while_the_events_prove_it(messages, meta, whose):
    assert ineligible(*messages, meta=meta).cordoned is whose


def test_a_drain_is_anothers_unless_muster_set_it_and_nobody_changed_it():
    ours = ineligible(INELIGIBLE, DRAIN_SET, meta=SWEEP_META, Drain=True)
    changed = ineligible(INELIGIBLE, DRAIN_SET, "Node drain strategy updated", meta=SWEEP_META, Drain=True)
    assert (ours.is_engine_draining, ours.busy) == (True, None)
    assert (changed.is_engine_draining, changed.busy) == (False, "someone else is draining it")
    assert "Autoscaler" in ineligible(DRAIN_SET, DRAIN_COMPLETE, meta={"drained_by": "nomad-autoscaler"}).busy


@pytest.mark.parametrize(
    ("status", "probes", "agent"),
    [
        ("ready", (answering("a"),), AgentLiveness.UNSURE),
        ("ready", (unanswered("a"), unanswered("b")), AgentLiveness.UNSURE),
        ("ready", (unanswered("a"), answering("b")), AgentLiveness.SILENT),
        ("disconnected", (), AgentLiveness.SILENT),
        ("down", (), AgentLiveness.DEAD),
    ],
)
def test_nothing_on_a_silent_node_is_ready(status, probes, agent):
    look = seen([node("a", Status=status), "b"], running("web", "a"), probes=probes)
    assert (look.node(A).agent, bool(look.workload(WEB).ready)) == (agent, agent is AgentLiveness.UNSURE)


def test_a_node_names_its_machine_its_data_and_its_boot():
    volumes = {"certs": {"ReadOnly": True}, "db": {}}
    nodes = [node("a", Attributes=AWS, HostVolumes=volumes), node("b", Attributes=AWS, Meta={"muster.instance": "x"})]
    look = seen(nodes, host_volumes=(HostVolume(id="1", name="logs", node_id="a"),), probes=(answering("a"),))
    (a,) = look.nodes_on("aws:///eu-west-1a/i-1")
    assert [volume.name for volume in look.data_on(a.ref, None)] == ["db", "logs"]
    assert a.booted_at == NOW - timedelta(minutes=10)
    assert look.node_named("b").ref.instance == "x"


@pytest.mark.parametrize(
    ("hostname", "instance"),
    [
        ("web-1.us-east1-b.c.shop.internal", "gce://shop/us-east1-b/web-1"),
        ("web-1.c.shop.internal", "gce://shop/us-east1-b/web-1"),
        ("web-1.c.shop.example.com.internal", "gce://example.com:shop/us-east1-b/web-1"),
        ("web-1.us-east1-c.c.shop.internal", None),
        ("web-1.example.com", None),
    ],
)
def test_only_a_default_host_name_names_a_compute_engine_instance(hostname, instance):
    attributes = {"platform.gce.zone": "us-east1-b", "unique.platform.gce.hostname": hostname}
    assert seen([node("a", Attributes=attributes)]).node_named("a").ref.instance == instance


def test_a_node_that_was_only_listed_may_hold_data():
    (unread,) = seen([node("a", Attributes=None)]).data_on(A, None)
    assert ("not read" in unread.description, unread.name) == (True, None)


def test_a_system_job_is_a_trouble_only_where_it_could_run():
    picky = running("gpu", "", count=1, of_job={"Type": "system"}, Constraints=[constraint("${meta.gpu}", "is_set")])
    nodes = ["a", "b", node("c", SchedulingEligibility="ineligible"), node("d", Drivers={"exec": {}})]
    look = seen(nodes, system("logs", "b"), picky)
    assert [look.node_named(name).troubles for name in "abcd"] == [
        ("job/default/logs[app] is not running on it",),
        (),
        (),
        ('driver "exec" is not healthy',),
    ]


@pytest.mark.parametrize(
    ("state", "group", "is_ready", "is_failing"),
    [
        (UNJUDGED | task(), {}, False, False),
        (UNJUDGED | task(), MANUAL, True, False),
        (UNJUDGED | task(age=5), MANUAL, False, False),
        (UNJUDGED | task(), MANUAL | {"Services": [{"Checks": [{}]}]}, False, False),
        (UNJUDGED | task(restarts=1, age=30), {}, False, True),
        (task(restarts=1), {}, True, False),
        ({"ClientStatus": "failed"}, {}, False, True),
        ({"DesiredTransition": {"Migrate": True}}, {}, False, False),
    ],
)
def test_only_a_healthy_sibling_leaves_the_budget_whole(state, group, is_ready, is_failing):
    look = seen("ab", running("web", "ba", states=[state], **group))
    (replica,), workload = look.replicas_on(A), look.workload(WEB)
    assert (len(workload.ready), replica.budget.allows, len(workload.failing)) == (1 + is_ready, is_ready, is_failing)


def test_a_sibling_that_was_judged_unhealthy_is_not_ready_but_counts_for_the_limit_as_in_nomad():
    look = seen("ab", running("web", "ba", states=[{"DeploymentStatus": {"Healthy": False}}]))
    (replica,), workload = look.replicas_on(A), look.workload(WEB)
    assert (workload.ready, replica.budget.allows, len(workload.failing)) == ({replica.id}, 1, 1)


@pytest.mark.parametrize(
    ("lifecycle", "judgement", "is_failing"),
    [
        ({"Hook": "prestart"}, UNJUDGED, False),
        ({"Hook": "poststart"}, UNJUDGED, False),
        ({"Hook": "prestart", "Sidecar": True}, UNJUDGED, True),
        ({"Hook": "prestart"}, {"DeploymentStatus": {"Healthy": False}}, True),
    ],
)
def test_a_task_that_runs_once_may_try_again_until_its_allocation_is_judged(lifecycle, judgement, is_failing):
    tasks = [{"Name": "main", "Driver": "exec", "Lifecycle": lifecycle}, {"Name": "server", "Driver": "exec"}]
    state = judgement | task("pending", restarts=1, age=1)
    workload = seen("ab", running("web", "ba", states=[state], Tasks=tasks)).workload(WEB)
    assert (len(workload.ready), bool(workload.failing)) == (1, is_failing)


def test_unhealthy_allocations_do_not_wait_for_one_another():
    look = seen("ab", running("web", "aab", states=[{"DeploymentStatus": {"Healthy": False}}] * 3))
    assert [replica.budget.allows for replica in look.replicas_on(A)] == [1, 1]


def test_an_allocation_whose_job_was_not_read_may_not_be_stopped():
    (replica,) = seen("a", (None, running("web", "a")[1])).replicas_on(A)
    assert (replica.role, replica.budget.allows) == (DrainRole.MOVES, 0)


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"Scaling": {"Max": 5, "Policy": {"cooldown": "1m"}}}, "autoscaler"),
        ({"Scaling": {"Max": 1}}, "at most 1"),
        ({"Volumes": {"v": {"Type": "host", "Source": "db"}}}, "host volume"),
        ({"Volumes": {"v": {"Type": "csi", "AccessMode": "multi-node-single-writer"}}}, "CSI volume"),
        ({"Volumes": {"v": {"Type": "csi", "AccessMode": "single-node-reader-only", "ReadOnly": True}}}, "CSI volume"),
        ({"EphemeralDisk": {"Sticky": True}}, "sticky"),
        ({"of_job": {"Type": "batch"}}, "batch"),
        ({"states": [{"DeploymentStatus": {"Healthy": True, "Canary": True}}]}, "deployment"),
    ],
)
def test_a_second_allocation_is_ruled_out_with_the_reason(fields, reason):
    assert reason in seen("a", running("web", "a", **fields)).workload(WEB).cannot_surge


def test_shared_volumes_allow_a_second_allocation_until_a_deployment_runs():
    volumes = {"v": {"Type": "host", "ReadOnly": True}, "w": {"Type": "csi", "AccessMode": "multi-node-multi-writer"}}
    work = running("web", "a", Volumes=volumes, Scaling={"Max": 2})
    assert seen("a", work).workload(WEB).cannot_surge is None
    assert "deployment" in seen("a", work, deploying={("default", "web")}).workload(WEB).cannot_surge


def test_names_follow_the_store_as_they_do_the_snapshot():
    store = ObjectIndex(cluster("a"))
    store.put(twin := node("b", Name="a"))
    assert store.cluster(NOW) is store.cluster(NOW)
    assert tuple(map(store.node_name, store.nodes.values())) == store.cluster(NOW).node_names == ("a@a", "a@b")
    store.remove(twin)
    assert tuple(map(store.node_name, store.nodes.values())) == store.cluster(NOW).node_names == ("a",)


def test_a_workloads_key_survives_odd_names():
    key = ("default", "a/b[c]"), "d[0]%41"
    assert parse_workload_key(workload_key(key)) == key
