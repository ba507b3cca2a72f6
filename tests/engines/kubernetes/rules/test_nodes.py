import pytest

from tests.engines.kubernetes.kubectl_json import ago, check, client_csr, lease, machine, node, pod, told, with_meta

DOWN = [("node-down", "node/old")]
UUID = "4c4c4544-0042-3010-8057-b4c04f564433"


@pytest.mark.parametrize("ready", ["Unknown", "False"])
def test_a_node_is_down_once_a_reboot_cannot_explain_it(ready):
    assert told(node("old", ready, since=4)) == []
    assert told(node("old", ready, since=6)) == DOWN


def test_a_node_being_updated_has_longer_but_not_for_ever():
    working = {"machineconfiguration.openshift.io/state": "Working"}
    assert told(with_meta(node("old", "Unknown", since=30), annotations=working)) == []
    assert told(with_meta(node("old", "Unknown", since=90), annotations=working)) == DOWN


def test_a_ready_node_may_have_a_heartbeat_of_five_minutes_ago():
    quiet = node("a")
    quiet["status"]["conditions"][0]["lastHeartbeatTime"] = ago(5)
    assert told(quiet, lease("a"), node("b"), lease("b")) == []


def test_a_shared_address_or_machine_id_supersedes_nothing():
    old, new = node("old", "Unknown"), node("new", age=55)
    for record in (old, new):
        record["status"] |= {"addresses": old["status"]["addresses"], "nodeInfo": {"machineID": "cloned"}}
    assert told(old, new) == DOWN


def test_two_live_nodes_with_one_id_are_clones():
    assert told(node("old", uuid=UUID), node("new", age=55, uuid=UUID)) == []


def test_a_leftover_taint_on_a_ready_node_is_no_fault():
    assert told(node("a", taints=[{"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"}])) == []


def test_a_ready_node_is_suspected_if_its_lease_lags_behind_the_others():
    nodes = [node("old"), node("b")]
    for record in nodes:
        record["status"]["conditions"][0]["lastHeartbeatTime"] = ago(30)
    (finding,) = check(*nodes, lease("old", renewed=30), lease("b")).findings
    assert (finding.subject, finding.certainty) == ("node/old", "suspected")
    assert told(*nodes, lease("old", renewed=30), lease("b", renewed=30)) == []


@pytest.mark.parametrize(("renewed", "findings"), [(30, DOWN), (2, [])])
def test_a_node_that_was_suspected_for_its_lease_is_still_reported_just_after_it_is_marked(renewed, findings):
    marked = node("old", "Unknown", since=1)
    marked["status"]["conditions"][0]["lastHeartbeatTime"] = ago(renewed)
    assert told(marked, lease("old", renewed), node("b"), lease("b")) == findings


def test_a_dead_node_its_terminating_pods_and_its_machine_are_one_finding():
    pods = [pod(name, on="old", deletionTimestamp=ago(20)) for name in ("db-0", "db-1")]
    (finding,) = check(node("old", "Unknown"), machine("m", "old", deleting=30), *pods).findings
    assert (finding.code, finding.severity) == ("node-down", "critical")
    assert [(link.code, link.subject) for link in finding.chain] == [
        ("terminating-on-dead-node", "pod/shop/db-0"),
        ("machine-drain-held", "machine/api/m"),
    ]
    assert finding.related == ("pod/shop/db-1",)


@pytest.mark.parametrize(
    ("ready", "overdue", "phase"), [("Unknown", -1, "Running"), ("False", 20, "Running"), ("Unknown", 20, "Succeeded")]
)
def test_a_pod_that_does_not_wait_on_a_silent_kubelet_is_not_stranded(ready, overdue, phase):
    (finding,) = check(node("old", ready), pod("db", on="old", phase=phase, deletionTimestamp=ago(overdue))).findings
    assert "terminating-on-dead-node" not in [link.code for link in finding.chain]


def test_an_expired_certificate_is_the_cause_of_a_silent_node():
    (finding,) = check(node("old", "Unknown"), client_csr("c", "old")).findings
    assert [finding.code, *(link.code for link in finding.chain)] == ["client-csr-existing-node", "node-down"]


@pytest.mark.parametrize("identity", [{"uuid": UUID}, {"providerID": "aws:///a/i-1"}])
def test_a_machine_that_joined_again_supersedes_its_old_node(identity):
    assert told(node("old", "Unknown", **identity), node("new", age=55, **identity)) == [
        ("superseded-node", "node/old")
    ]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        *((same, same) for same in ({}, {"uuid": "00000000-0000-0000"}, {"providerID": "xxxx"})),
        ({"uuid": UUID}, {"uuid": UUID, "age": 500}),
        ({"uuid": UUID, "providerID": "aws:///a/i-1"}, {"uuid": UUID, "providerID": "aws:///a/i-2"}),
        ({"providerID": "aws:///a/i-1"}, {"providerID": "aws:///a/i-1", "age": 2000}),
    ],
)
def test_blank_masked_and_cloned_identities_supersede_nothing(old, new):
    assert told(node("old", "Unknown", **old), node("new", **{"age": 55, **new})) == DOWN


def test_a_node_that_is_not_ready_since_no_stated_time_is_not_called_fine():
    undated = node("old") | {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}
    assert [unknown.subject for unknown in check(undated).unknown] == ["node/old"]


@pytest.mark.parametrize("since", [0, -60])
def test_a_node_is_not_called_fine_when_no_time_is_known_to_have_passed(since):
    assert check(node("old", "Unknown", since=since)).exit_code == 3
