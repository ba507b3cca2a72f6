import pytest

from muster.model.intent import DrainIntent, RetireIntent
from tests.engines.kubernetes.builders import of
from tests.engines.kubernetes.cluster_api_builders import codes
from tests.engines.kubernetes.kubectl_json import check, machine, node, told, with_meta
from tests.engines.kubernetes.rehearsal.harness import RehearsalHarness
from tests.engines.kubernetes.upgrade_builders import condition

MASTER = {"machine.openshift.io/cluster-api-machine-role": "master"}
ETCD = {"lifecycleHooks": {"preDrain": [{"name": "EtcdQuorumOperator", "owner": "clusteroperator/etcd"}]}}


def master(name, *, is_managed=True, spec=ETCD, **fields):
    """The Machine and its Node, which has the same name."""
    made = machine(name, name, spec=spec, labels=MASTER, **fields)
    host = with_meta(node(name), labels={"node-role.kubernetes.io/master": ""})
    return [of("ControlPlaneMachineSet", "cluster", made) if is_managed else made, *[host] * fields.get("joined", True)]


def operator(name, *conditions):
    head = {"apiVersion": "config.openshift.io/v1", "kind": "ClusterOperator", "metadata": {"name": name}}
    return head | {"status": {"conditions": list(conditions)}}


def degraded(reason, since=60):
    return operator("control-plane-machine-set", condition("Degraded", since=since, reason=reason, message="Observed"))


OTHERS = [*master("old-1"), *master("old-2")]
FAILED = master("new-0", joined=False, age=60, status={"phase": "Failed"})


@pytest.mark.parametrize(
    "fleet",
    [
        [*master("old-0"), *master("new-0", joined=False, age=10)],
        [*master("old-0"), *master("new-0", age=12), degraded("UnmanagedNodes", since=1)],
        [*master("old-0", deleting=35), *master("new-0", age=50)],
    ],
)
def test_a_healthy_replacement_is_no_fault_and_no_control_plane_node_is_taken_out_meanwhile(fleet):
    assert told(*OTHERS, *fleet) == []
    assert "the control-plane Machine old-0 is being replaced" in RehearsalHarness(*OTHERS, *fleet).refusal(
        DrainIntent, "old-1"
    )


@pytest.mark.parametrize("fleet", [master("old-0"), [*master("old-0"), *FAILED]])
def test_otherwise_one_may_be_drained_but_is_left_to_its_set_to_replace(fleet):
    stage = RehearsalHarness(*OTHERS, *fleet)
    assert stage.node("old-1").busy is None
    assert "it is in the control plane" in stage.refusal(RetireIntent, "old-1")


def test_a_deleted_machine_waits_its_turn_while_the_one_before_it_is_drained():
    released = {"conditions": [condition("Drainable", since=5)]}
    first = [*master("old-0", deleting=70, spec={}, status=released), *master("new-0", age=70)]
    assert told(*first, *master("old-1", deleting=70), *master("old-2")) == []


@pytest.mark.parametrize(
    ("fleet", "advice"),
    [
        (master("old-0", deleting=90, is_managed=False), "Add the replacement"),
        (master("old-0", deleting=90), "has created no replacement"),
        ([*master("old-0", deleting=90), *master("new-0", age=90)], "etcd operator"),
    ],
)
def test_a_held_machine_says_who_has_not_acted(fleet, advice):
    (finding,) = check(*OTHERS, *fleet, operator("etcd", condition("Degraded", message="learner lags"))).findings
    assert finding.code == "machine-hook-held"
    assert advice in finding.remedy.summary
    assert ("learner lags" in finding.evidence[-1]) is (advice == "etcd operator")


def test_a_failed_replacement_is_the_root_of_the_whole_stall():
    assert codes(*OTHERS, *master("old-0", deleting=60), *FAILED, degraded("FailedReplacement")) == [
        ["machine-failed", "control-plane-set-degraded", "machine-hook-held"]
    ]


def test_the_node_that_degrades_the_set_is_named():
    (finding,) = check(*OTHERS, master("stray")[1], degraded("UnmanagedNodes")).findings
    assert (finding.code, finding.evidence[-1]) == ("control-plane-set-degraded", "No Machine refers to stray.")
