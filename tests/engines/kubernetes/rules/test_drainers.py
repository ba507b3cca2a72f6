"""The same pods under each program that drains nodes."""

import pytest

from muster import api
from muster.model.thresholds import Thresholds
from tests.engines.kubernetes.builders import of, taint
from tests.engines.kubernetes.cluster_api_builders import cluster_api_machine, condition
from tests.engines.kubernetes.drain_builders import aged, budget, cordoned
from tests.engines.kubernetes.forecast.fleets import app, bare, ready
from tests.engines.kubernetes.kubectl_json import NOW, ago, check, list_of, node, read, with_meta
from tests.engines.kubernetes.upgrade_builders import member
from tests.snapshot.comparing import saved

TOLERANT = [{"operator": "Exists"}]
VETOED, RETURNS, NEVER, HELD = "eviction-vetoed", "evicted-pod-returns", "pdb-never-allows", "machine-drain-held"
STALLED = "machine-deletion-stalled"
STRICT = budget(1, 1, 1, minAvailable=1)
INSTANCE = "aws:///zone/i-a"
LABEL = "cluster.x-k8s.io/drain"


def faults(*items):
    findings = [finding for finding in check(*items).findings if finding.severity != "info"]
    return {code for finding in findings for code in finding.codes}


def web(kind="ReplicaSet", labels=None, annotations=None, started=30, **fields):
    owner, pod = app("web", "a", kind, **fields)
    pod = with_meta(pod, labels={"app": "web", **(labels or {})}, annotations=annotations or {})
    pod["status"]["startTime"] = None if started is None else ago(started)
    return owner, pod


def protected(value, **fields):
    return web(annotations={"karpenter.sh/do-not-disrupt": value}, **fields)


def karpenter(deleted=10, grace=None):
    made = node("a", labels={"karpenter.sh/nodepool": "general"}, taints=[taint("karpenter.sh/disrupted")])
    pool = {"apiVersion": "karpenter.sh/v1", "kind": "NodePool", "metadata": {"name": "general"}}
    pool["spec"] = {"template": {"spec": {"terminationGracePeriod": grace}}}
    return with_meta(made, deletionTimestamp=ago(deleted), finalizers=["karpenter.sh/termination"]), pool


@pytest.mark.parametrize(
    ("value", "started", "is_held"),
    [
        ("true", 30, True),
        ("4h", 30, True),
        ("0.5h1m", 30, True),
        ("10m", None, True),
        ("30m", 30, False),
        *((invalid, 30, False) for invalid in ("True", "false", "1d", "4H", "-4h", "0s", "240", "9" * 30 + "h")),
    ],
)
def test_do_not_disrupt_lasts_for_its_duration_from_the_start_of_the_pod(value, started, is_held):
    assert faults(*karpenter(), *protected(value, started=started)) == ({VETOED} if is_held else set())


def test_a_veto_says_when_it_ends():
    (finding,) = check(*karpenter(grace="2h10m"), *protected("4h30m")).findings
    assert "runs out in 4 h" in finding.evidence[0]
    assert finding.evidence[-1] == "In 2 h, Karpenter removes the node regardless."


@pytest.mark.parametrize("items", [protected("true"), (*web(), STRICT)])
def test_karpenter_deletes_a_pod_in_time_for_the_end_of_the_nodes_grace_period(items):
    assert faults(*karpenter(grace="11m"), *items)
    assert faults(*karpenter(grace="10m20s"), *items) == set()


@pytest.mark.parametrize(
    ("own", "stated", "of_pool", "expected"),
    [(None, "", "1m", {VETOED}), ("1m", "", None, set()), ("9h", ago(1), None, set()), ("9h", "soon", "1m", {VETOED})],
)
def test_the_node_claim_and_not_its_pool_says_when_karpenter_gives_up(own, stated, of_pool, expected):
    host, pool = karpenter(grace=of_pool)
    host["spec"]["providerID"] = INSTANCE
    claim = with_meta(pool, name="x", deletionTimestamp=ago(10))
    claim = with_meta(claim, annotations={"karpenter.sh/nodeclaim-termination-timestamp": stated})
    claim |= {"kind": "NodeClaim", "spec": {"terminationGracePeriod": own}}
    claim["status"] = {"providerID": INSTANCE, "nodeName": "a"}
    assert faults(host, pool, claim, *protected("true")) == expected


def test_karpenter_skips_a_pod_that_tolerates_its_taint_and_evicts_that_of_a_daemon_set():
    assert faults(*karpenter(), *aged(5, *protected("true", tolerations=TOLERANT)), STRICT) == set()
    assert faults(*karpenter(), *protected("true", kind="DaemonSet")) == {VETOED}
    assert faults(*karpenter(), *web("DaemonSet"), STRICT) == {NEVER}
    assert faults(cordoned("a"), *web("DaemonSet"), STRICT) == set()


def test_a_pod_pinned_to_the_node_comes_back_under_karpenter_too():
    assert faults(*karpenter(), *aged(5, *web(nodeName="a"))) == {RETURNS}


def test_a_stuck_pod_holds_kubectl_but_not_karpenter():
    stuck = of("ReplicaSet", "web", with_meta(bare("p", "a"), deletionTimestamp=ago(30), finalizers=["a.example/hold"]))
    assert "The drain of a waits for it." in check(cordoned("a"), stuck).findings[0].evidence
    findings = check(*karpenter(deleted=40), stuck).findings
    assert {finding.codes for finding in findings} == {("pod-finalizer-stuck",), ("node-finalizer-stuck",)}
    assert "waits for it" not in str(findings)


def cluster_api(minutes=40, reason="DrainingNode", spec=None, host=None, **fields):
    deleting = condition("Deleting", "True", reason, since=minutes)
    spec, status = {"providerID": INSTANCE, **(spec or {})}, {"nodeRef": {"name": "a"}}
    machine = cluster_api_machine(deleting, deleting=minutes, spec=spec, status=status, labels={"os": "x"}, **fields)
    return host or cordoned("a", minutes, providerID=INSTANCE), machine


def drain_rule(name, behavior, order=None, namespace="api", version="v1beta2", **spec):
    made = {"apiVersion": f"cluster.x-k8s.io/{version}", "kind": "MachineDrainRule"}
    spec["drain"] = {"behavior": behavior, "order": order}
    return made | {"metadata": {"name": name, "namespace": namespace}, "spec": spec}


def having(**labels):
    return {"matchLabels": labels}


EDGE = {"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Cluster"}
EDGE["metadata"] = {"name": "edge", "namespace": "api", "labels": {"stage": "live"}}
DEFAULT = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "default", "labels": {"team": "shop"}}}
WAITS = {VETOED, HELD}


@pytest.mark.parametrize(
    ("value", "expected"),
    [("wait-completed", WAITS), ("WaitCompleted", WAITS), ("Skip", {STALLED}), ("other", {NEVER, RETURNS, HELD})],
)
def test_the_label_of_a_pod_decides_what_cluster_api_does_with_it(value, expected):
    pods = aged(20, *web(labels={LABEL: value}, tolerations=TOLERANT))
    assert faults(*cluster_api(90), *pods, STRICT) == expected
    assert faults(cordoned("a"), *pods, STRICT) == {NEVER, RETURNS}


def test_a_pod_that_is_waited_for_holds_the_drain_until_it_is_deleted():
    done = with_meta(ready(bare("backup", "a"), "False", "Succeeded"), labels={LABEL: "wait-completed"})
    assert check(*cluster_api(), done).findings[0].remedy.summary.startswith("Delete it.")
    assert faults(*cluster_api(minutes=1), done) == set()


@pytest.mark.parametrize(
    ("fields", "applies"),
    [
        ({}, True),
        ({"version": "v1beta1"}, True),
        ({"namespace": "other"}, False),
        ({"pods": [{"selector": having(app="db")}, {"selector": having(app="web")}]}, True),
        ({"pods": [{"selector": having(app="web"), "namespaceSelector": having(team="bank")}]}, False),
        ({"pods": [{"namespaceSelector": having(team="shop")}]}, True),
        ({"machines": [{"selector": having(os="x"), "clusterSelector": having(stage="live")}]}, True),
        ({"machines": [{"selector": having(os="x"), "clusterSelector": having(stage="test")}]}, False),
        ({"machines": [{"selector": having(os="y")}]}, False),
    ],
)
def test_a_rule_must_select_both_the_machine_and_the_pod(fields, applies):
    items = (*cluster_api(), *web(), STRICT, EDGE, DEFAULT, drain_rule("r", "WaitCompleted", **fields))
    assert faults(*items) == (WAITS if applies else {NEVER, HELD})


def test_the_label_comes_first_then_the_first_rule_by_name_and_neither_reaches_a_daemon_set():
    rules = (drain_rule("b", "WaitCompleted"), drain_rule("a", "Drain"))
    assert faults(*cluster_api(), *web(), STRICT, *rules) == {NEVER, HELD}
    assert faults(*cluster_api(), *web(labels={LABEL: "wait-completed"}), STRICT, *rules) == WAITS
    assert VETOED not in faults(*cluster_api(), *web("DaemonSet", labels={LABEL: "wait-completed"}), rules[0])


@pytest.mark.parametrize(("order", "is_kept"), [(10, True), (-10, False)])
def test_a_wait_keeps_back_the_pods_of_a_later_order(order, is_kept):
    items = (*cluster_api(), *web(labels={LABEL: "wait-completed"}), *app("db", "a"), drain_rule("r", "Drain", order))
    assert ("does not evict pod/default/db-0" in str(check(*items).findings[0].evidence)) == is_kept


def test_a_rule_that_selects_by_labels_that_were_not_read_blames_nothing():
    rule = drain_rule("r", "Skip", machines=[{"clusterSelector": having(stage="live")}])
    answer = check(*cluster_api(), *web(), STRICT, rule, complete=False)
    assert NEVER not in {finding.code for finding in answer.findings}
    assert "clusters.cluster.x-k8s.io" in str(answer.unknown)


@pytest.mark.parametrize(
    "spec",
    [{"nodeDrainTimeout": "1h40m0s"}, {"deletion": {"nodeDrainTimeoutSeconds": 6000}}],
    ids=["v1beta1", "v1beta2"],
)
def test_a_drain_timeout_ends_the_wait_or_else_the_controller_is_at_fault(spec):
    assert faults(*cluster_api(90, spec=spec), *web(), STRICT) == {NEVER}
    assert faults(*cluster_api(101, spec=spec), *web(), STRICT) == set()
    assert faults(*cluster_api(200, spec=spec), *web(), STRICT) == {STALLED}
    assert faults(cluster_api(90, spec=spec)[1]) == set()


@pytest.mark.parametrize(("group", "expected"), [("cluster.x-k8s.io", {STALLED}), ("openshift.io", {NEVER, HELD})])
def test_cluster_api_reads_only_its_own_annotation_to_skip_the_drain(group, expected):
    annotations = {f"machine.{group}/exclude-node-draining": ""}
    items = cluster_api(90, host=node("a", providerID=INSTANCE), annotations=annotations)
    assert faults(*items, *web(), STRICT) == expected


def test_what_a_finished_drain_left_on_the_node_holds_nothing():
    left = (bare("debug", "a"), *aged(1, *web(tolerations=TOLERANT)), STRICT)
    assert faults(*cluster_api(3, "WaitingForInfrastructureDeletion"), *left) == set()
    rebooting = member("a", state="Working", draining=20)
    said = rebooting["metadata"]["annotations"]
    said["machineconfiguration.openshift.io/lastAppliedDrain"] = said["machineconfiguration.openshift.io/desiredDrain"]
    assert faults(rebooting, *left) == set()


def test_in_a_workload_cluster_the_rollouts_taint_shows_that_cluster_api_drains():
    host = cordoned("a")
    host["spec"]["taints"].append({"key": "node.cluster.x-k8s.io/outdated-revision", "effect": "PreferNoSchedule"})
    assert faults(host, bare("debug", "a"), *aged(20, *web(labels={LABEL: "skip"}, tolerations=TOLERANT))) == set()


def scaled_down(minutes):
    mark = {"key": "ToBeDeletedByClusterAutoscaler", "value": str(int(NOW.timestamp()) - 60 * minutes)}
    host = cordoned("a", minutes)
    host["spec"]["taints"].append(mark | {"effect": "NoSchedule"})
    return host


def test_the_autoscaler_waits_for_no_pod_that_came_later_and_its_old_taint_is_reported():
    assert check(scaled_down(5), *aged(1, *web(tolerations=TOLERANT))).findings == ()
    (finding,) = check(scaled_down(3000)).findings
    assert (finding.code, "autoscaler began to remove it 2 d" in finding.summary) == ("left-cordoned", True)


def test_why_upgrade_names_the_drainer_and_counts_only_its_pods():
    snapshot = read(list_of(*karpenter(), *web(tolerations=TOLERANT), *app("db", "a")), complete=True)
    assert "It is being removed by Karpenter. 1 pod must still leave it." in str(api.why(snapshot, "upgrade"))


@pytest.mark.parametrize("anonymise", [False, True])
@pytest.mark.parametrize(
    "items",
    [
        (*cluster_api(), *web(labels={LABEL: "wait-completed"})),
        (
            *cluster_api(),
            *web(),
            EDGE,
            drain_rule("r", "WaitCompleted", machines=[{"clusterSelector": having(stage="live")}]),
        ),
        (*cluster_api(90, annotations={"machine.cluster.x-k8s.io/exclude-node-draining": ""}), *web()),
        (*karpenter(grace="2h"), *protected("4h")),
        (scaled_down(3000),),
    ],
)
def test_a_saved_snapshot_gives_the_same_findings(items, anonymise):
    source = read(list_of(*items), complete=True)
    before, after = (found.check(Thresholds()).findings for found in (source, saved(source, anonymise=anonymise)))
    assert [finding.codes for finding in after] == [finding.codes for finding in before] != []
