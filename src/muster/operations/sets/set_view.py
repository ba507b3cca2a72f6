"""Joins a set's members to their nodes, by provider identity alone, and gives each its phase from `LIFECYCLE`."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from enum import Enum, auto
from functools import cached_property
from typing import cast

from muster.model.note import InitialSetState, LaunchHalted, PhaseEntered
from muster.model.observation import DrainRole, NodeState
from muster.model.provider import GroupMember, PowerState
from muster.model.sets import HealthPolicy, MachinePhase, SetMachine
from muster.model.step import GrowMachineSet, LaunchInstances, NodeRef, RemoveNodeRecord
from muster.operations.decision import Wait, wait
from muster.operations.observed_state import ObservedState
from muster.operations.sets import system_workloads
from muster.operations.sets.set_reading import unlisted_tokens
from muster.text.accept_flags import accept_flag
from muster.text.wording import listed


class MachineSignal(Enum):
    """What a machine shows now. One that a phase does not list leaves it in that phase."""

    BOOTING = auto()
    ON = auto()
    HEALTHY = auto()
    BROKEN = auto()
    GOING = auto()


_STARTING = (MachinePhase.PROVISIONING, MachinePhase.PROVISIONED)
_JOINS = {MachineSignal.HEALTHY: MachinePhase.RUNNING}
_FAILS = {MachineSignal.BROKEN: MachinePhase.FAILED}
_GOES = {MachineSignal.GOING: MachinePhase.DELETING}

LIFECYCLE: Mapping[MachinePhase, Mapping[MachineSignal, MachinePhase]] = {
    MachinePhase.PROVISIONING: {MachineSignal.ON: MachinePhase.PROVISIONED, **_JOINS, **_FAILS, **_GOES},
    MachinePhase.PROVISIONED: {**_JOINS, **_FAILS, **_GOES},
    MachinePhase.RUNNING: {**_FAILS, **_GOES},
    MachinePhase.FAILED: {**_JOINS, **_GOES},
    MachinePhase.DELETING: {},
}


def _deadline(phase: MachinePhase, health: HealthPolicy) -> timedelta:
    return {
        MachinePhase.PROVISIONING: health.provision_within,
        MachinePhase.PROVISIONED: health.join_within,
        MachinePhase.RUNNING: health.unhealthy_after,  # It runs only while the node is unhealthy.
        MachinePhase.FAILED: timedelta(0),
        MachinePhase.DELETING: health.delete_within,
    }[phase]


class SetView:
    """One reading of a set, for an operation whose `ObservedState` has a reading."""

    def __init__(self, seen: ObservedState) -> None:
        assert seen.reading
        self.seen, self.reading = seen, seen.reading
        self.policy, self.group_state = seen.reading.policy, seen.reading.group_state
        self.name = self.policy.name
        self.initial_state = next(iter(seen.history.done(InitialSetState)), None)
        self.launches = seen.history.attempts(LaunchInstances) or seen.history.attempts(GrowMachineSet)
        self.listed = {member.id: member for member in self.group_state.members}
        self._before = frozenset(self.initial_state.members if self.initial_state else ())
        self._tokens = unlisted_tokens(seen.history)
        self._notes = {cast(PhaseEntered, entry.act).member: entry for entry in seen.history.entries(PhaseEntered)}

    @cached_property
    def machines(self) -> list[SetMachine]:
        """Those that have left a node behind too, and new ones whose end has yet to be noted."""
        every = map(self._machine, (*self.group_state.members, *self._unlisted()))
        return [
            machine
            for machine in every
            if machine.node or machine.member.power is not PowerState.TERMINATED or self._has_just_ended(machine)
        ]

    @cached_property
    def members(self) -> list[SetMachine]:
        """Those that count towards the size."""
        return [machine for machine in self.machines if machine.counts]

    @cached_property
    def new_machines(self) -> list[SetMachine]:
        """Those that this operation launched, and is not removing."""
        return [
            machine
            for machine in self.machines
            if self._is_new(machine.member) and machine.phase is not MachinePhase.DELETING
        ]

    @cached_property
    def old_nodes(self) -> list[NodeState]:
        """Those of the machines that this operation did not launch."""
        old = (member for member in (*self.group_state.members, *self._unlisted()) if not self._is_new(member))
        return [node for member in old if (node := self._node_of(member))]

    @cached_property
    def awaited(self) -> dict[str, datetime]:
        """The tokens of this operation's launches that are not listed yet. Those are neither missing nor gone."""
        tokens = {member.token for member in self.group_state.members}
        return {token: at for token, at in self._tokens.items() if token not in tokens}

    @cached_property
    def unreadable_reason(self) -> str | None:
        """Why the list is not reliable."""
        if self.reading.failure:
            return self.reading.failure
        if self.group_state.desired is not None and self.listed:
            return None
        history = self.seen.history
        for member in self._known_and_unlisted:
            node = self._node_on(member)
            if history.has_destroyed(member) or self.seen.accepts("unlisted", member):
                continue
            if node and not node.agent.is_unresponsive:
                way = accept_flag("unlisted", member)
                return f"{member} is not listed in {self.name}, but {node.ref.name} is alive. If it has left: {way}"
            if not (self.listed or node) and member in self._before and not history.tried(RemoveNodeRecord, member):
                return f"{self.name} suddenly lists no machine."
        return None

    def await_reliable_listing(self) -> Wait | None:
        reason = self.unreadable_reason
        return wait(f"a reliable list of machines: {reason}", polls=True) if reason else None

    @property
    def obstacle(self) -> str | None:
        return f"Leaving {self.name} alone: {self.group_state.obstacle}." if self.group_state.obstacle else None

    def replica_count(self, machine: SetMachine) -> int:
        """How many replicas it holds, without the system's."""
        return sum(replica.role is not DrainRole.SYSTEM for replica in self.seen.cluster.replicas_on(machine.ref))

    def last_note(self, member: str) -> PhaseEntered | None:
        return cast(PhaseEntered, self._notes[member].act) if member in self._notes else None

    def _is_new(self, member: GroupMember) -> bool:
        if member.id in self._notes or member.token in self._tokens:
            return True
        is_groups = self.group_state.desired is not None and bool(self.launches)
        return is_groups and member.id not in self._before and not member.power.is_terminating_or_gone

    def _has_just_ended(self, machine: SetMachine) -> bool:
        note = self.last_note(machine.id)
        is_given_up = self.seen.history.tried(LaunchHalted, machine.id)
        return self._is_new(machine.member) and machine.phase is MachinePhase.FAILED and not (note and is_given_up)

    @cached_property
    def _known_and_unlisted(self) -> list[str]:
        known = self._before if self.initial_state else self.reading.past.members
        return sorted(known.union(self._notes).difference(self.listed))

    def _unlisted(self) -> Iterator[GroupMember]:
        for member in self._known_and_unlisted:
            note, node, history = self.last_note(member), self._node_on(member), self.seen.history
            if note and note.phase in _STARTING and not history.tried(LaunchHalted, member):
                # A list can drop a new machine for a while. Its deadline still runs.
                if not history.has_destroyed(member):
                    yield GroupMember(
                        id=member, name=note.name, power=PowerState.STARTING, launched_at=None, token=note.token
                    )
            elif node and (node.agent.is_unresponsive or history.has_destroyed(member)):
                failure = "its provider no longer lists it"
                yield GroupMember(
                    id=member, name=node.ref.name, power=PowerState.TERMINATED, launched_at=None, failure=failure
                )

    def _node_on(self, instance: str) -> NodeState | None:
        """A machine that has joined again under a new ID leaves a dead node behind."""
        return min(self.seen.cluster.nodes_on(instance), key=lambda node: node.agent.is_unresponsive, default=None)

    def _node_of(self, member: GroupMember) -> NodeState | None:
        cluster = self.seen.cluster
        return cluster.node(cluster.member_node(member)) if self.reading.is_machine_set else self._node_on(member.id)

    @cached_property
    def _failing_anyway(self) -> Sequence[str]:
        """The system workloads whose troubles say nothing of a machine."""
        if self.initial_state:
            return self.initial_state.failing
        return system_workloads.failing_everywhere(self.seen, self.old_nodes)

    def _ref_without_node(self, member: GroupMember) -> NodeRef:
        """Replicas stay bound to a deleted node's name, which may be any of its machine's."""
        refs = [NodeRef(name, member.id, member.id) for name in member.names]
        return next(filter(self.seen.cluster.replicas_on, refs), refs[0])

    def _machine(self, member: GroupMember) -> SetMachine:
        cluster = self.seen.cluster
        node = self._node_of(member)
        if self.reading.is_machine_set:
            ref = cluster.member_node(member)
        else:
            ref = node.ref if node else self._ref_without_node(member)
        is_new, note = self._is_new(member), self.last_note(member.id)
        signal, trouble = self._signal(member, node, is_new=is_new)
        first = MachinePhase.RUNNING if node and not is_new else MachinePhase.PROVISIONING
        before = note.phase if note else first
        phase = LIFECYCLE[before].get(signal, before)
        is_healthy = signal is MachineSignal.HEALTHY
        since: datetime | None
        if note and (note.phase, note.is_healthy) == (phase, is_healthy):
            since = self._notes[member.id].at
        elif phase is MachinePhase.DELETING:
            since = self.seen.history.destroyed_at(member.id)
        else:
            since = cluster.now if is_new else member.launched_at
        lasted = cluster.now - since if since else None
        is_timed = not is_healthy and (is_new or phase is not MachinePhase.RUNNING)
        is_late = is_timed and lasted is not None and lasted >= _deadline(phase, self.policy.health)
        nodeless = cluster.machine_of(ref) if self.reading.is_machine_set and not node else None
        return SetMachine(
            member=member,
            phase=phase,
            lasted=lasted,
            is_overdue=is_late or phase is MachinePhase.FAILED,
            trouble=trouble,
            ref=ref,
            node=node,
            remediation=nodeless.remediation if nodeless else None,
        )

    def _signal(self, member: GroupMember, node: NodeState | None, *, is_new: bool) -> tuple[MachineSignal, str | None]:
        if self.seen.history.has_destroyed(member.id) or (member.power is PowerState.TERMINATING and not is_new):
            return MachineSignal.GOING, "it is being deleted"
        if member.failure or member.power not in (PowerState.STARTING, PowerState.RUNNING):
            return MachineSignal.BROKEN, member.failure or f"it is {member.power}"
        if not node:
            return MachineSignal.ON if member.power is PowerState.RUNNING else MachineSignal.BOOTING, "it has no node"
        usual = self.initial_state.lacks if is_new and self.initial_state else None
        troubles = [
            trouble
            for trouble in node.troubles
            if trouble not in node.lacks or (usual is not None and trouble not in usual)
        ]
        troubles = [trouble for trouble in troubles if not system_workloads.is_about(trouble, self._failing_anyway)]
        if is_new and self.initial_state and not troubles:
            troubles += system_workloads.missing_on_new_node(self.seen, self.initial_state, node, self.old_nodes)
        if troubles or node.agent.is_unresponsive:
            return MachineSignal.ON, listed(troubles) or "its agent is silent"
        return MachineSignal.HEALTHY, None
