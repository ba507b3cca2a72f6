"""Verifies a certificate request against the providers' machines. A `str` result is the reason for a refusal."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta
from ipaddress import ip_address

from msgspec.structs import replace

from muster.model.observation import MAX_LAUNCH_TO_REQUEST, SigningRequest, UnverifiedIdentity
from muster.model.provider import PowerState
from muster.model.sets import SetMachine, SetState
from muster.text.wording import format_duration, listed


class CsrVerifier:
    def __init__(self, sets: Sequence[SetState], now: datetime) -> None:
        self._now = now
        self._by_id = {machine.id: machine for state in sets for machine in state.machines}
        self._set_of = {machine.id: state.policy.name for state in sets for machine in state.machines}
        self._by_name: defaultdict[str, list[SetMachine]] = defaultdict(list)
        for machine in (known for known in self._by_id.values() if known.counts):
            for name in _names(machine):
                self._by_name[name].append(machine)

    def verify(self, request: SigningRequest) -> SigningRequest:
        if not (claim := request.unverified_identity):
            return request
        found = self._of_node(claim, claim.instance) if claim.instance else self._joining(claim, request)
        if isinstance(found, str):
            return replace(request, objection=found)
        if not found.counts or found.member.power is not PowerState.RUNNING:
            return replace(request, objection=f"{found.id} is {found.member.power}")
        step = replace(request.step, instance=found.id)
        return replace(request, step=step, objection=None, verifying_set=self._set_of[found.id])

    def _of_node(self, claim: UnverifiedIdentity, instance: str) -> SetMachine | str:
        if not (machine := self._by_id.get(instance)):
            return f"no set that could be read has {instance}, which {claim.node} says it runs on"
        names = _names(machine)
        # The provider ID is reported by the kubelet itself. Only the node's name is proven by its credentials.
        if _normalised(claim.node) not in names:
            return f"{claim.node} says that it runs on {instance}, which does not have that name"
        if extra := [name for name in claim.names if _normalised(name) not in names]:
            return f"it asks for {listed(extra)}, which {instance} does not have"
        return machine

    def _joining(self, claim: UnverifiedIdentity, request: SigningRequest) -> SetMachine | str:
        machines = self._by_name.get(_normalised(claim.node), [])
        if len(machines) != 1:
            return f"{'more than one' if machines else 'no'} machine of a set has the name {claim.node}"
        [machine] = machines
        if machine.node:
            return f"{machine.id} has that name, but is the node {machine.ref.name} already"
        if not (launched := machine.member.launched_at):
            return f"{machine.id} has that name, but no time of launch"
        if self._now - request.age - launched > MAX_LAUNCH_TO_REQUEST:
            limit = format_duration(MAX_LAUNCH_TO_REQUEST)
            return f"{machine.id} has that name, but was launched over {limit} before the request"
        # A cloud hands a name to one machine after another. A minute is allowed for its clock.
        if self._now - request.age < launched - timedelta(minutes=1):
            return f"{machine.id} has that name, but was launched after the request"
        return machine


def _names(machine: SetMachine) -> set[str]:
    """As for OpenShift's approver, a machine's name may end in a dot that a request's lacks, but not the reverse."""
    return {_normalised(form) for name in machine.member.names for form in (name, name.removesuffix("."))}


def _normalised(name: str) -> str:
    try:
        return str(ip_address(name))
    except ValueError:
        return name.lower()
