"""A set of machines: the policy that an operator declares, and the state of each machine and its node."""

from collections.abc import Sequence
from datetime import timedelta
from enum import StrEnum

from msgspec import Struct

from muster.model.diagnosis import ExitCode
from muster.model.finding import Unknown
from muster.model.observation import Cordoned, NodeState
from muster.model.provider import GroupMember, GroupState, PowerState
from muster.model.step import NodeRef


class DeletePolicy(StrEnum):
    NEWEST = "newest"
    OLDEST = "oldest"
    RANDOM = "random"
    CHEAPEST = "cheapest"
    """To drain, by the forecast."""


class MachinePhase(StrEnum):
    PROVISIONING = "provisioning"
    PROVISIONED = "provisioned"
    """It is on, and has no node, or none that has been healthy yet."""
    RUNNING = "running"
    DELETING = "deleting"
    FAILED = "failed"


class CountOrPercent(Struct, frozen=True):
    """A number of machines, or a percentage of the set."""

    amount: int
    is_percent: bool = False

    def of(self, size: int, *, round_up: bool) -> int:
        if not self.is_percent:
            return self.amount
        return -(-size * self.amount // 100) if round_up else size * self.amount // 100


class HealthPolicy(Struct, frozen=True, kw_only=True):
    provision_within: timedelta = timedelta(minutes=10)
    join_within: timedelta = timedelta(minutes=15)
    delete_within: timedelta = timedelta(hours=1)
    unhealthy_after: timedelta = timedelta(minutes=5)
    """How long a node may be dead or in trouble before it is repaired."""
    repairs_per_hour: int = 3


class SetPolicy(Struct, frozen=True, kw_only=True):
    name: str
    size: int | None = None
    """None leaves a group's count as it is."""
    delete_policy: DeletePolicy = DeletePolicy.CHEAPEST
    max_surge: CountOrPercent = CountOrPercent(10, is_percent=True)
    max_unavailable: CountOrPercent = CountOrPercent(0)
    health: HealthPolicy = HealthPolicy()
    disposable_volumes: tuple[str, ...] = ()
    """Names or patterns of the volumes that may be destroyed with a machine."""
    before_drain: tuple[str, ...] = ()
    before_terminate: tuple[str, ...] = ()
    """Each is a program and its arguments. It never passes through a shell."""


class SetMachine(Struct, frozen=True, kw_only=True):
    member: GroupMember
    phase: MachinePhase
    lasted: timedelta | None
    """In this phase, or since its launch where no operation has watched it. None if unknown."""
    is_overdue: bool
    """Past its phase's deadline. For a running one, that needs somebody to have seen when its trouble began."""
    trouble: str | None
    """What keeps it from being a healthy node."""
    ref: NodeRef
    """Its node, or what stands for the node that it does not have."""
    node: NodeState | None
    remediation: str | None = None
    """For a Machine without a Node: who is rebooting it for a health check."""
    replicas: int = 0
    """Without the system's. Counted only for a `SetState`."""

    @property
    def id(self) -> str:
        return self.member.id

    @property
    def counts(self) -> bool:
        """Towards the size of its set. One that is terminated is shown only while its node's record is left."""
        return self.phase is not MachinePhase.DELETING and self.member.power is not PowerState.TERMINATED

    @property
    def is_healthy(self) -> bool:
        return self.phase is MachinePhase.RUNNING and not self.trouble

    @property
    def serves(self) -> bool:
        return self.is_healthy and self.node is not None and self.node.cordoned is Cordoned.NO


class SetState(Struct, frozen=True, kw_only=True):
    policy: SetPolicy
    wanted: int | None = None
    group_state: GroupState | None = None
    machines: tuple[SetMachine, ...] = ()
    unreadable: str | None = None
    """Why it cannot be read, or why its list cannot be trusted."""
    operation: str | None = None
    """The one that is running on it, or was interrupted."""

    @property
    def size(self) -> int:
        return sum(machine.counts for machine in self.machines)

    @property
    def is_at_fault(self) -> bool:
        """A machine has failed, or is past its phase's deadline."""
        return any(machine.is_overdue or machine.phase is MachinePhase.FAILED for machine in self.machines)


def exit_code_of_sets(sets: Sequence[SetState], unknowns: Sequence[Unknown]) -> ExitCode:
    if any(state.is_at_fault for state in sets):
        return ExitCode.FAULT
    return ExitCode.COULD_NOT_TELL if unknowns or any(state.unreadable for state in sets) else ExitCode.FINE
