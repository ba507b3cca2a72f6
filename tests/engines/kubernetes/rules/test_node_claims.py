"""NodeClaims that never launch, register or initialize, and the young ones that look like them."""

import pytest

from muster.model.thresholds import Thresholds
from tests.engines.kubernetes.cluster_api_builders import condition
from tests.engines.kubernetes.kubectl_json import ago, check, list_of, node, read, told, with_meta
from tests.labs.kubernetes import objects

STEPS = ("Launched", "Registered", "Initialized")
INSTANCE = "aws:///us-east-2a/i-1"


def claim(step, reason, minutes, name="x", status="Unknown", labels=None, **metadata):
    """It has passed the steps before `step`, and has been at that one for `minutes`."""
    passed = [condition(earlier, "True", since=minutes) for earlier in STEPS[: STEPS.index(step)]]
    state = {"conditions": [*passed, condition(step, status, reason, "the provider's words", minutes)]}
    state |= {"providerID": INSTANCE} if passed else {}
    state |= {"nodeName": "n"} if step == "Initialized" else {}
    labels = {"karpenter.sh/nodepool": "general", **(labels or {})}
    made = objects.manifest("NodeClaim", name, labels=labels, status=state)
    return with_meta(made, creationTimestamp=ago(minutes), **metadata)


@pytest.mark.parametrize("status", ["Unknown", "False"])
@pytest.mark.parametrize(
    ("step", "reason", "young", "old"),
    [
        ("Launched", "LaunchFailed", 1, 3),
        ("Launched", "AwaitingReconciliation", 4, 6),
        ("Registered", "NodeNotFound", 9, 11),
        ("Initialized", "StartupTaintsExist", 14, 16),
    ],
)
def test_a_claim_is_reported_before_karpenter_gives_up_on_it_and_not_while_young(step, reason, young, old, status):
    assert told(claim(step, reason, young, status=status)) == []
    assert told(claim(step, reason, old, status=status, deletionTimestamp=ago(0))) == []
    (finding,) = check(claim(step, reason, old, status=status)).findings
    assert (finding.code, finding.subject) == (f"nodeclaim-not-{step.lower()}", "nodeclaim/x")
    assert f"{step}={status}: {reason}: the provider's words" in finding.evidence


def test_a_claim_that_passed_every_step_or_boots_bare_metal_is_not_reported():
    assert told(claim("Initialized", "", 1000, status="True")) == []
    assert told(claim("Registered", "NodeNotFound", 14, labels={"node.kubernetes.io/instance-type": "c5.metal"})) == []


def test_a_node_that_joined_is_not_said_to_be_missing():
    (finding,) = check(claim("Registered", "UnregisteredTaintNotFound", 11), node("n", providerID=INSTANCE)).findings
    assert "has joined as n" in finding.summary


def test_claims_of_one_pool_share_a_finding_that_why_gives_for_either_and_for_the_pool():
    unhealthy = {"conditions": [condition("NodeRegistrationHealthy", "False", "RegistrationFailed")]}
    pool = objects.manifest("NodePool", "general", status=unhealthy)
    snapshot = read(list_of(pool, *(claim("Registered", "NodeNotFound", 11, name) for name in "xy")), complete=True)
    (finding,) = snapshot.check(Thresholds()).findings
    assert "Its NodePool has NodeRegistrationHealthy=False: RegistrationFailed" in finding.evidence
    for target in ("nodeclaim/x", "y", "nodepool/general"):
        assert [found.code for found in snapshot.why([target], Thresholds()).findings] == [finding.code]


def test_why_a_node_gives_its_claims_fault():
    snapshot = read(list_of(claim("Initialized", "ResourceNotRegistered", 30), node("n")), complete=True)
    (finding,) = snapshot.why(["node/n"], Thresholds()).findings
    assert "device plugin" in finding.remedy.summary
