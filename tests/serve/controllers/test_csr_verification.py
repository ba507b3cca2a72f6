from datetime import UTC, datetime, timedelta

import pytest

from muster.model.intent import FixIntent, FixTarget
from muster.model.observation import AgentLiveness, Cordoned, NodeState, SigningRequest, UnverifiedIdentity
from muster.model.provider import GroupMember, PowerState
from muster.model.sets import MachinePhase, SetMachine, SetPolicy, SetState
from muster.model.step import ApproveCsr, NodeRef
from muster.serve.controllers.csr_verification import CsrVerifier
from tests.operations.fleets import Kubernetes, instance
from tests.operations.sets.set_harness import SMALL, SetHarness

NOW = datetime(2026, 1, 15, tzinfo=UTC)
ASKED_AGO = timedelta(minutes=10)


def machine(key="cloud://1", *, has_node=False, minutes=20, power=PowerState.RUNNING):
    launched = NOW - timedelta(minutes=minutes) if minutes else None
    member = GroupMember(id=key, name="a", power=power, launched_at=launched, addresses=("A.internal.", "fd00:0::1"))
    ref = NodeRef("a", key, key)
    node = NodeState(ref=ref, agent=AgentLiveness.ALIVE, cordoned=Cordoned.NO) if has_node else None
    return SetMachine(
        member=member, phase=MachinePhase.RUNNING, lasted=None, is_overdue=False, trouble=None, ref=ref, node=node
    )


def judged(unverified_identity, *machines):
    request = SigningRequest(
        step=ApproveCsr("csr/x", "x"),
        identity="a",
        age=ASKED_AGO,
        objection="no",
        unverified_identity=unverified_identity,
    )
    return CsrVerifier([SetState(policy=SetPolicy(name="web"), machines=machines)], NOW).verify(request)


def test_names_and_addresses_match_in_any_spelling():
    request = judged(UnverifiedIdentity("a", "cloud://1", ("a.internal", "fd00::1")), machine(has_node=True))
    assert (request.objection, request.step.instance, request.verifying_set) == (None, "cloud://1", "web")


def test_a_dot_that_only_the_request_has_makes_another_name():
    assert "it asks for a." in judged(UnverifiedIdentity("a", "cloud://1", ("a.",)), machine(has_node=True)).objection
    assert "no machine" in judged(UnverifiedIdentity("a."), machine()).objection


def test_a_terminated_machine_does_not_contest_a_name_that_was_used_again():
    assert (
        judged(UnverifiedIdentity("a"), machine("cloud://0", power=PowerState.TERMINATED), machine()).step.instance
        == "cloud://1"
    )


@pytest.mark.parametrize(
    ("machines", "objection"),
    [
        ([machine(), machine("cloud://2")], "more than one machine"),
        ([machine(has_node=True)], "is the node a already"),
        ([machine(minutes=None)], "no time of launch"),
        ([machine(minutes=131)], "before the request"),
        ([machine(minutes=5)], "after the request"),
        ([machine(power=PowerState.STOPPED)], "is stopped"),
    ],
)
def test_a_first_certificate_needs_one_new_running_machine_of_that_name(machines, objection):
    request = judged(UnverifiedIdentity("a"), *machines)
    assert objection in request.objection
    assert request.step.instance is None


def test_the_provider_is_asked_again_before_the_approval():
    yard = SetHarness(Kubernetes(SMALL))
    approval = FixIntent((FixTarget("csr/x", write=ApproveCsr("csr/x", "x", instance("a"))),))
    assert not yard.refused(approval)
    yard.cloud.turn_off(instance("a"))
    assert "does not show running" in yard.refused(approval)
