"""Drains that need a node from an autoscaler, or the room that placeholders hold."""

import pytest

from muster import api
from tests.engines.kubernetes import autoscaler_builders as build
from tests.engines.kubernetes.autoscaler_builders import eks_nodes, karpenter, low_priority, status
from tests.engines.kubernetes.builders import (
    apart,
    by_zone,
    claim,
    expression,
    mounting,
    of,
    pending,
    placement,
    taint,
    term,
    volume,
)
from tests.engines.kubernetes.forecast.fleets import app, bare, drain, forecaster, short, warned, workers
from tests.engines.kubernetes.kubectl_json import list_of, read, told, with_meta
from tests.engines.kubernetes.rehearsal.harness import machine_for, machine_set
from tests.labs.kubernetes.objects import ZONE, budget, manifest, one_of, workload

WEB = app("web", "w1 w2", cpu="3")


def added(forecast):
    return [taken.summary.partition(",")[0] for taken in forecast.assumes if " adds " in taken.summary]


def condition(name, state):
    return {"conditions": [{"type": name, "status": state}]}


@pytest.mark.parametrize("version", ["v1", "v1beta1"])
def test_room_that_karpenter_adds_is_a_warning_an_assumption_and_a_delay(version):
    forecast = drain("w1", *karpenter(version=version), *WEB)
    assert (forecast.verdict, forecast.down, added(forecast)) == ("safe", (), ["Karpenter adds 1 node"])
    assert warned(forecast, "waits-for-new-node") == ["replicaset/default/web"]
    assert forecast.duration.likely > 60 > drain("w1", *workers(), *WEB).duration.likely


def test_no_node_is_added_where_there_is_room():
    assert added(drain("w1", *karpenter("a a a"), *WEB)) == []


@pytest.mark.parametrize(
    "pool",
    [
        {"limits": {"cpu": "11"}},
        {"limits": {"memory": "40Gi"}},
        {"limits": {"nodes": "2"}},
        {"limits": {"cpu": "lots"}},
        {"limits": {"cpu": "12"}, "status": {"resources": {"cpu": "10"}}},
        {"status": condition("Ready", "False")},
        {"status": condition("Ready", "Unknown")},
        {"status": condition("NodeRegistrationHealthy", "False")},
        {"replicas": 2},
        {"template": {"taints": [taint("batch")]}},
        {"template": {"requirements": [one_of(build.INSTANCE_TYPE, "m6i.large")]}},
        {"on": ""},
    ],
    ids=str,
)
def test_the_shortfall_stays_unless_the_pool_is_shown_to_help(pool):
    forecast = drain("w1", *karpenter(**pool), *WEB)
    assert (short(forecast), warned(forecast, "autoscaler-may-add-room")) == ({"web": 1}, ["cluster"])


def test_eks_auto_mode_needs_no_controller_in_the_cluster():
    pool = karpenter(on="", template={"nodeClassRef": {"group": "eks.amazonaws.com"}})
    assert drain("w1", *pool, *WEB).verdict == "safe"


@pytest.mark.parametrize(("fields", "verdict"), [({}, "safe"), ({"cpu": "1"}, "costly"), ({"unready": [0]}, "safe")])
def test_karpenter_cannot_add_the_node_that_its_only_pod_needs(fields, verdict):
    items = [
        *karpenter(on=""),
        *build.deployment("karpenter", "w1", **fields),
        *WEB,
        bare("filler", "w2", requests={"cpu": "500m"}),
    ]
    if "unready" in fields:
        items = [*karpenter(on=""), *build.deployment("karpenter", "w1 w2", **fields), *WEB]
    assert drain("w1", *items).verdict == verdict


def test_a_pod_that_has_long_waited_in_vain_shows_that_the_pool_does_not_grow():
    for age, missing in ((1, {}), (60, {"web": 1})):
        other = pending("other", age, requests={"cpu": "3"})
        assert short(drain("w1", *karpenter(), *WEB, other)) == missing


def test_daemon_sets_take_their_share_of_a_new_node():
    for cpu, missing in (("1", {}), ("1100m", {"web": 1})):
        assert short(drain("w1", *karpenter(), *WEB, workload("DaemonSet", "logs", requests={"cpu": cpu}))) == missing


def test_a_label_that_the_pool_does_not_give_is_not_on_a_new_node():
    nodes = [*build.nodes({build.POOL: "main", "disk": "ssd"}), *build.deployment("karpenter", "w2")]
    web = app("web", "w1 w2", cpu="3", nodeSelector={"disk": "ssd"})
    assert short(drain("w1", *nodes, build.node_pool(), *web)) == {"web": 1}
    assert short(drain("w1", *nodes, build.node_pool(labels={"disk": "ssd"}), *web)) == {}


@pytest.mark.parametrize(("size", "missing"), [("m6i.xlarge", {}), ("m6i.8xlarge", {"web": 1})])
def test_an_empty_pool_is_promised_only_a_size_that_some_node_shows(size, missing):
    pool = build.node_pool(template={"requirements": [one_of(build.INSTANCE_TYPE, size), one_of(ZONE, "a")]})
    assert short(drain("w1", *eks_nodes(), pool, *build.deployment("karpenter", "w2"), *WEB)) == missing


@pytest.mark.parametrize(("limit", "missing"), [(12, 2), (16, 1), (20, 0)])
def test_replacements_share_the_limit(limit, missing):
    items = [item for name in "abc" for item in app(name, "w1 w2", cpu="2100m")]
    assert sum(short(drain("w1", *karpenter(limits={"cpu": limit}), *items)).values()) == missing


def test_small_replacements_share_a_node():
    items = [item for name in "abc" for item in app(name, "w1 w2", cpu="1200m")]
    assert added(drain("w1", *karpenter(limits={"cpu": 12}), *items)) == ["Karpenter adds 1 node"]


def test_each_replica_that_keeps_apart_gets_its_own_node():
    web = app("web", "w1 w2 w3 w4", affinity=apart(term("web")))
    assert added(drain("w1 w3 w4", *karpenter("a a a a"), *web)) == ["Karpenter adds 3 nodes"]


def zonal_database():
    disk = volume("disk")
    disk["spec"]["nodeAffinity"] = {"required": {"nodeSelectorTerms": [expression(ZONE, "In", "a")]}}
    owner, *pods = app("db", "w1 w2", volumes=mounting("data"))
    return [owner, *pods, claim("data", "disk", mode="ReadWriteMany"), disk]


@pytest.mark.parametrize("items", [zonal_database(), app("db", "w1 w2", topologySpreadConstraints=by_zone("db"))])
@pytest.mark.parametrize(("zones", "missing"), [("ab", {}), ("b", {"db": 1})])
def test_the_pool_must_allow_the_zone_that_the_pod_needs(items, zones, missing):
    pool = karpenter("a b", template={"requirements": [one_of(ZONE, *zones)]})
    assert short(drain("w1", *pool, *items)) == missing


def test_no_new_node_reaches_a_local_volume():
    items = [
        *app("db", "w1 w2", volumes=mounting("data")),
        claim("data", "disk", mode="ReadWriteMany"),
        volume("disk", "w1"),
    ]
    forecast = drain("w1", *karpenter(), *items)
    assert (short(forecast), added(forecast)) == ({"db": 1}, [])


def test_a_budget_that_waits_for_the_new_node_is_no_hang():
    items = [*app("web", "w1 w1 w2 w2", cpu="1900m"), budget("web", maxUnavailable=1)]
    assert drain("w1", *karpenter(), *items).verdict == "safe"
    assert drain("w1", *karpenter(limits={"cpu": 8}), *items).verdict == "hangs"


@pytest.mark.parametrize("on", ["w1", "w1 w1"])
def test_a_workload_that_is_down_until_the_node_comes_stays_short(on):
    forecast = drain("w1", *karpenter(), *app("web", on, cpu="2"), bare("filler", "w2", requests={"cpu": "3"}))
    assert (forecast.verdict, forecast.down) == ("costly", ("replicaset/default/web",))
    assert "until a node is added to nodepool/main" in forecast.unplaced[0].summary


def test_the_scheduler_preempts_before_any_node_is_added():
    items = [*app("web", "w1 w3", cpu="3"), bare("debug", "w2", requests={"cpu": "3"}, priority=-5)]
    assert drain("w1", *karpenter("a a a"), *items).lost == ("pod/default/debug",)


def test_a_later_wave_has_less_of_the_limit_left():
    items = [*app("web", "w1 w2", cpu="3"), *app("api", "w1 w2", cpu="900m")]
    later = forecaster(*karpenter(limits={"cpu": 12}), *items).after(["w1"])
    assert sorted(later.pools) == ["new-node-1", "w1", "w2"]
    assert short(later.drain(["w1", "new-node-1"]))


@pytest.mark.parametrize(
    ("report", "grows"),
    [
        (status(), True),
        (build.text_status(), True),
        (status(most=2), False),
        (status(target=3), False),
        (status(health="Unhealthy"), False),
        (status(scale_up="Backoff"), False),
        (status(cluster="Unhealthy"), False),
        (status(age=60), False),
        (status(name=build.EKS_GROUP.replace("main", "main-two")), False),
        (build.text_status(most=2), False),
        (build.text_status(scale_up="Backoff"), False),
        (build.config_map("{ not: [yaml"), False),
        (build.config_map("- a list"), False),
        (with_meta(status(), name="something-else"), False),
    ],
)
def test_the_cluster_autoscaler_adds_a_node_to_a_healthy_group_below_its_size(report, grows):
    forecast = drain("w1", *eks_nodes(), report, *WEB)
    assert (forecast.verdict, added(forecast)) == (
        ("safe", ["The cluster autoscaler adds 1 node"]) if grows else ("costly", [])
    )


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("eksctl-prod-nodegroup-main-NodeGroup-1ABC", {"alpha.eksctl.io/nodegroup-name": "main"}),
        ("aks-main-31415926-vmss", {"kubernetes.azure.com/agentpool": "main"}),
        ("main.prod.example.com", {"kops.k8s.io/instancegroup": "main"}),
    ],
)
def test_a_groups_nodes_are_found_by_each_clouds_names(name, labels):
    assert drain("w1", *build.nodes(labels), status(name), *WEB).verdict == "safe"


def test_gke_names_nodes_after_their_instance_group():
    group = "https://example.invalid/compute/v1/projects/p/zones/a/instanceGroups/gke-prod-main-9a8b-grp"
    nodes = [with_meta(made, name=f"gke-prod-main-9a8b-{made['metadata']['name']}") for made in build.nodes({})]
    web = app("web", "gke-prod-main-9a8b-w1 gke-prod-main-9a8b-w2", cpu="3")
    assert drain("gke-prod-main-9a8b-w1", *nodes, status(group), *web).verdict == "safe"


def test_cluster_api_names_a_nodes_machine_set():
    nodes = [with_meta(made, annotations={"cluster.x-k8s.io/owner-name": "md-0-x7k2p"}) for made in build.nodes({})]
    assert drain("w1", *nodes, status("MachineDeployment/default/md-0"), *WEB).verdict == "safe"


def test_a_group_in_several_zones_cannot_be_asked_for_one_of_them():
    assert short(drain("w1", *eks_nodes("a b"), status(), *zonal_database())) == {"db": 1}
    assert short(drain("w1", *eks_nodes("a b"), status(), *WEB)) == {}


@pytest.mark.parametrize(("priority", "missing"), [(-10, {}), (-11, {"web": 1})])
def test_the_cluster_autoscaler_adds_nothing_for_a_pod_below_its_cutoff(priority, missing):
    web = app("web", "w1 w2", cpu="3", priority=priority, priorityClassName="low")
    assert short(drain("w1", *eks_nodes(), status(), manifest("PriorityClass", "low", value=priority), *web)) == missing


@pytest.mark.parametrize(
    ("most", "spec", "missing"),
    [(3, {}, 0), (2, {}, 1), (3, {"resourceLimits": {"maxNodesTotal": 2}}, 1), (3, {"podPriorityThreshold": 1}, 1)],
)
def test_openshift_scales_a_machine_set_within_its_bounds(most, spec, missing):
    assert missing_on_openshift(most, spec, build.nodes({})) == missing


@pytest.mark.parametrize(("gpu_type", "most", "missing"), [("t4", 2, 1), ("t4", 3, 0), ("a100", 2, 0)])
def test_openshift_adds_no_more_gpus_of_a_type_than_its_limit(gpu_type, most, missing):
    nodes = build.nodes({"cluster-api/accelerator": "t4"})
    for node in (item for item in nodes if item["kind"] == "Node"):
        node["status"]["allocatable"] = node["status"]["allocatable"] | {"nvidia.com/gpu": "1"}
    limits = {"gpus": [{"type": gpu_type, "min": 0, "max": most}]}
    assert missing_on_openshift(3, {"resourceLimits": limits}, nodes) == missing


@pytest.mark.parametrize(("key", "missing"), [("status-taint.cluster-autoscaler.kubernetes.io/sick", 0), ("own", 1)])
def test_a_new_node_lacks_the_taints_that_only_state_how_the_others_are(key, missing):
    nodes = build.nodes({})
    for node in (item for item in nodes if item["kind"] == "Node"):
        node["spec"]["taints"] = [{"key": key, "effect": "NoSchedule"}]
    assert missing_on_openshift(3, {}, nodes) == missing


def missing_on_openshift(most, spec, nodes):
    scaled, *machines = machine_set(machine_for("w1"), machine_for("w2"))
    bound = "machine.openshift.io/cluster-api-autoscaler-node-group-{}-size"
    scaled = with_meta(scaled, annotations={bound.format("min"): "1", bound.format("max"): str(most)})
    settings = {
        "apiVersion": "autoscaling.openshift.io/v1",
        "kind": "ClusterAutoscaler",
        "metadata": {"name": "default"},
    }
    items = [scaled, *machines, settings | {"spec": spec}, *build.deployment("cluster-autoscaler-default", "w2")]
    return len(drain("w1", *nodes, *items, *WEB).unplaced)


@pytest.mark.parametrize("anonymise", [False, True])
@pytest.mark.parametrize(
    "items",
    [
        [*karpenter(limits={"cpu": 12}, template={"requirements": [one_of(ZONE, "a")]}), *WEB],
        [*eks_nodes(), status(), build.config_map("hunter2", "passwords"), *WEB],
        [*workers(2), *low_priority("spare", "w1 w2")],
    ],
)
def test_a_saved_snapshot_gives_the_same_verdict(tmp_path, items, anonymise):
    api.save(read(list_of(*items), complete=True), path := tmp_path / "saved.json", anonymise=anonymise)
    assert "safe" in [forecast.verdict for forecast in api.forecast(api.load(path), each=True).forecasts]
    assert "hunter2" not in path.read_text()
    assert "passwords" not in path.read_text()


@pytest.mark.parametrize(("age", "cpu", "note"), [(1, "3", "can add a node"), (60, "3", "should have"), (1, "5", None)])
def test_why_says_whether_a_node_can_be_added(age, cpu, note):
    answer = placement("pod/default/big", *karpenter(), *WEB, pending("big", age, requests={"cpu": cpu}))
    assert [note in said for said in answer.notes] == ([True] if note else [])


def test_a_placeholder_that_is_preempted_or_left_pending_costs_nothing():
    items = [*workers(3), *app("web", "w1 w3", cpu="3"), *low_priority("spare", "w2")]
    for node in ("w1", "w2"):
        forecast = drain(node, *items)
        assert (forecast.verdict, forecast.down, forecast.warnings) == ("safe", (), ())


SMALL_APPS = [item for n in range(10) for item in app(f"app{n}", "w1 w2", cpu="150m")]


def test_many_pods_that_need_the_room_of_placeholders_are_proven_to_get_it():
    forecast = drain("w1", *workers(3), *SMALL_APPS, *app("big", "w2", cpu="2"), *low_priority("spare", "w3"))
    assert (forecast.verdict, forecast.moves >= 10) == ("safe", True)


def test_many_pods_that_need_a_new_node_are_proven_to_get_one():
    forecast = drain("w1", *karpenter(limits={"cpu": "12"}), *SMALL_APPS, *app("big", "w2", cpu="2"))
    assert (forecast.verdict, added(forecast)) == ("safe", ["Karpenter adds 1 node"])


def test_a_placeholder_is_also_known_by_its_name():
    items = low_priority("overprovisioning", "w1 w2", "example.invalid/sleep", terminationGracePeriodSeconds=0)
    assert drain("w1", *workers(2), *items).verdict == "safe"


@pytest.mark.parametrize(
    "items",
    [
        low_priority("spare", "w1 w2", "example.invalid/encoder"),
        low_priority("spare", "w1 w2", "example.invalid/pause-detector"),
        low_priority("spare", "w1 w2", kind="Job"),
    ],
)
def test_real_work_of_low_priority_is_no_placeholder(items):
    assert short(drain("w1", *workers(2), *items)) == {"spare": 1}


def test_a_budget_over_placeholders_still_holds_the_drain():
    items = [*low_priority("spare", "w1 w1 w2"), budget("spare", maxUnavailable=1)]
    assert drain("w1", *workers(2), *items).verdict == "hangs"
    assert drain("w1", *karpenter(), *items).verdict == "safe"


@pytest.mark.parametrize(("image", "findings"), [("pause:3.10", 0), ("encoder:1", 1)])
def test_check_is_quiet_about_a_pending_placeholder(image, findings):
    *items, last = low_priority("spare", "w1 w1", image)
    spec = {key: value for key, value in last["spec"].items() if key != "nodeName"}
    waiting = of("ReplicaSet", "spare", pending("spare-1", 60, labels={"app": "spare"}, **spec))
    assert len(told(*workers(1), *items, waiting)) == findings
