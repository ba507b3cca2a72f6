"""What operations ask of whatever runs the machines: a `Provider` for single instances, a `NodeGroup` for a set."""

import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from enum import StrEnum
from typing import Protocol

from msgspec import Struct

AZ_REBALANCE = "AZRebalance"
REDISTRIBUTION = "instance redistribution"
REBALANCING = frozenset({AZ_REBALANCE, REDISTRIBUTION})
"""The scaling process that evens out a group's zones, on EC2 and on Compute Engine."""


class ZoneSpread(Struct, frozen=True):
    """How a cloud's own group is spread over its zones.

    A group launches into the zone that has the fewest instances. When two zones differ by more than one, rebalancing
    launches in the emptier and terminates in the fuller, and nothing drains the instance that it picks.
    """

    counts: Mapping[str, int]
    """For each zone of the group, empty ones too."""

    @classmethod
    def of(cls, zones: Iterable[str], instances: Iterable[str | None]) -> "ZoneSpread":
        """`instances` holds the zone of each. One in a zone that the group has left is not counted."""
        held = list(instances)
        return cls({zone: held.count(zone) for zone in sorted(zones)})

    def without(self, instances: Iterable[str | None]) -> "ZoneSpread":
        gone = list(instances)
        return ZoneSpread({zone: count - gone.count(zone) for zone, count in self.counts.items()})

    @property
    def excess(self) -> int:
        """How many instances rebalancing would terminate."""
        fair, spare = divmod(sum(self.counts.values()), len(self.counts) or 1)
        fullest_first = sorted(self.counts.values(), reverse=True)
        return sum(max(0, count - fair - (rank < spare)) for rank, count in enumerate(fullest_first))

    def fullest(self, zones: Iterable[str | None]) -> set[str | None]:
        """Those of these zones from which an instance should go next."""
        beyond = max(self.counts.values(), default=0) + 1
        counts = {zone: self.counts.get(zone or "", beyond) for zone in zones}
        return {zone for zone, count in counts.items() if count == max(counts.values())}

    def __str__(self) -> str:
        return ", ".join(f"{count} in {zone}" for zone, count in self.counts.items())


class PowerState(StrEnum):
    STARTING = "starting"
    RUNNING = "running"
    STOPPING = "stopping"
    STOPPED = "stopped"
    TERMINATING = "terminating"
    TERMINATED = "terminated"

    @property
    def is_terminating_or_gone(self) -> bool:
        return self in (PowerState.TERMINATING, PowerState.TERMINATED)


class GroupMembership(Struct, frozen=True):
    """An instance's place in a cloud's own group."""

    group: str
    zone: str
    spread: ZoneSpread | None
    """None unless the group rebalances its zones."""
    stop_rebalancing: str
    """The command that turns that off."""


class AttachedDisk(Struct, frozen=True):
    name: str
    kind: str
    """Such as "local SSD"."""


class Instance(Struct, frozen=True, kw_only=True):
    id: str
    """The provider ID, as its node reports it."""
    power: PowerState
    protection: str | None = None
    """Why the provider would refuse to destroy it."""
    is_at_minimum: bool = False
    """Its only protection is that its group may not shrink, which ends when the group grows."""
    membership: GroupMembership | None = None
    disks: tuple[AttachedDisk, ...] = ()
    """Those for data that would be destroyed with it."""


class Provider(Protocol):
    """No call waits for a machine. `ProviderError` means no answer; a write raises `StepFailedError` on a refusal."""

    @property
    def scope(self) -> str:
        """The account and region, host or folder in which it looks."""

    def owns(self, instance: str) -> bool:
        """Whether the provider ID is of this provider's kind."""

    def find(self, instance: str) -> Instance | None: ...

    def stop(self, instance: str) -> None: ...

    def destroy(self, instance: str) -> None: ...


MACHINE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]*")
"""What is safe in a path, a host name and a template."""


class GroupMember(Struct, frozen=True, kw_only=True):
    """One machine of a set, as its provider or its MachineSet shows it."""

    id: str
    """The provider ID. For an OpenShift Machine, which may have none yet, its subject."""
    name: str
    power: PowerState
    launched_at: datetime | None
    token: str | None = None
    """That of the launch that made it. A group's members have none."""
    is_outdated: bool = False
    """It was not made from the template as it is now."""
    is_marked: bool = False
    """Somebody marked it for deletion, so it goes first."""
    failure: str | None = None
    """Why it will never run."""
    addresses: tuple[str, ...] = ()
    """Its host names and IP addresses, as the platform reports them, never as the machine does."""
    zone: str | None = None

    @property
    def names(self) -> tuple[str, ...]:
        return (self.name, *self.addresses)


class GroupState(Struct, frozen=True, kw_only=True):
    members: tuple[GroupMember, ...]
    """Terminated ones too, for as long as the provider shows them."""
    desired: int | None = None
    """The count that a group keeps by itself: an Auto Scaling group's, or a MachineSet's."""
    least: int = 0
    most: int | None = None
    obstacle: str | None = None
    """What another controller is doing to the set, such as an instance refresh."""
    autoscaler: str | None = None
    """Why a new size would be undone. `least` and `most` are then its bounds."""
    scaling_processes: tuple[str, ...] = ()
    """The group's own processes that would add or remove machines, and are not suspended."""
    zones: tuple[str, ...] = ()
    """Those over which a group spreads its machines."""


class LaunchRequest(Struct, frozen=True):
    token: str
    name: str


class NodeGroup(Protocol):
    """One set at one provider, for one cluster. Errors are as for `Provider`, and no call waits for a machine."""

    def group_state(self) -> GroupState:
        """All of it or an error, never a part. It can lag behind a launch."""

    def launch(self, orders: Sequence[LaunchRequest], desired: int | None) -> None:
        """Makes one machine for each order, once however often it is called, tagged with the cluster and the set.

        A group ignores the orders' names, and raises its count from `desired` by their number. It succeeds if the
        count is that already, and fails if it is anything else.
        """

    def suspend(self, scaling_processes: Sequence[str], *, suspended: bool) -> None:
        """Suspends or resumes these, and no others."""
