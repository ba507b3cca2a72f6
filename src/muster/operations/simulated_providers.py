"""Providers and node groups for a rehearsal. They read the real ones, and change only the rehearsal."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta

from msgspec.structs import replace

from muster.model.control import Rehearsal
from muster.model.provider import GroupMember, GroupState, Instance, LaunchRequest, NodeGroup, PowerState, Provider
from muster.model.sets import SetPolicy
from muster.model.step import NodeRef, RunCommand, UserCommand
from muster.operations.environment import Environment

_SIMULATED_PREFIX = "rehearsed:///sets/"


@dataclass
class SimulatedProvider:
    """Reads a real provider once for each instance, and keeps its writes to itself."""

    real: Provider | None
    """None for the machines that the rehearsal itself launches."""
    rehearsal: Rehearsal
    turned_off: dict[str, PowerState]
    _found: dict[str, Instance | None] = field(default_factory=dict)

    @property
    def scope(self) -> str:
        return self.real.scope if self.real else "the rehearsal"

    def owns(self, instance: str) -> bool:
        return self.real.owns(instance) if self.real else instance.startswith(_SIMULATED_PREFIX)

    def find(self, instance: str) -> Instance | None:
        if instance not in self._found:
            self._found[instance] = (
                self.real.find(instance) if self.real else Instance(id=instance, power=PowerState.RUNNING)
            )
        return self._found[instance]

    def stop(self, instance: str) -> None:
        self._turn_off(instance, PowerState.STOPPED)

    def destroy(self, instance: str) -> None:
        self._turn_off(instance, PowerState.TERMINATED)

    def _turn_off(self, instance: str, power: PowerState) -> None:
        self.turned_off[instance] = power
        if found := self.find(instance):
            self._found[instance] = replace(found, power=power)
        nodes = [node.ref for node in self.rehearsal.observe().nodes_on(instance)]
        # One that has yet to join must not do so.
        for node in nodes or [NodeRef(instance.rpartition("/")[2], instance, instance)]:
            self.rehearsal.power_off(node)


class SimulatedNodeGroup:
    """Reads the real group once. `turned_off` is what the simulated providers have done since."""

    def __init__(self, name: str, group: NodeGroup, rehearsal: Rehearsal, turned_off: dict[str, PowerState]) -> None:
        self._name = name
        self._group = group
        self._rehearsal = rehearsal
        self._turned_off = turned_off
        self._real: GroupState | None = None
        self._launched: dict[str, GroupMember] = {}
        self._suspended: set[str] = set()

    def group_state(self) -> GroupState:
        real = self._real = self._real or self._group.group_state()
        members = (*real.members, *self._launched.values())
        gone = sum(self._turned_off.get(member.id) is PowerState.TERMINATED for member in members)
        return replace(
            real,
            members=tuple(replace(member, power=self._turned_off.get(member.id, member.power)) for member in members),
            desired=None if real.desired is None else real.desired + len(self._launched) - gone,
            scaling_processes=tuple(process for process in real.scaling_processes if process not in self._suspended),
        )

    def launch(self, orders: Sequence[LaunchRequest], desired: int | None) -> None:
        members, cluster = self.group_state().members, self._rehearsal.observe()
        nodes = [node for member in members for node in cluster.nodes_on(member.id)]
        like = min(nodes, key=lambda node: len(node.troubles)).ref if nodes else None
        now, made = cluster.now, {member.token for member in members}.union(self._launched)
        for order in (order for order in orders if order.token not in made):
            instance = f"{_SIMULATED_PREFIX}{self._name}/{order.name}"
            member = GroupMember(
                id=instance, name=order.name, power=PowerState.RUNNING, launched_at=now, token=order.token
            )
            self._launched[order.token] = member
            self._rehearsal.join(instance, order.name, like)

    def suspend(self, processes: Sequence[str], *, suspended: bool) -> None:
        self._suspended = self._suspended.union(processes) if suspended else self._suspended.difference(processes)


def rehearsal_environment(
    rehearsal: Rehearsal,
    providers: Sequence[Provider] = (),
    node_groups: Mapping[str, NodeGroup] | None = None,
    policies: Mapping[str, SetPolicy] | None = None,
) -> Environment:
    """No command is run. Each is taken to succeed, and that of `maintain` to reboot the node."""

    def pretend(step: UserCommand, _: timedelta | None) -> None:
        if isinstance(step, RunCommand):
            rehearsal.reboot(step.node)

    turned_off: dict[str, PowerState] = {}
    return Environment(
        rehearsal,
        [SimulatedProvider(provider, rehearsal, turned_off) for provider in (None, *providers)],
        pretend,
        is_rehearsal=True,
        skips_conditions=True,
        node_groups={
            name: SimulatedNodeGroup(name, group, rehearsal, turned_off) for name, group in (node_groups or {}).items()
        },
        policies=policies or {},
    )
