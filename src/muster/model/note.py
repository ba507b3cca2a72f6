"""A note is what an operation must remember and cannot see again. It changes nothing but the journal.

Journals store notes as they store steps: add fields only with defaults, and rename nothing.
"""

from datetime import datetime
from enum import StrEnum
from typing import TypeAlias

from msgspec import Struct, field

from muster.model.sets import MachinePhase
from muster.model.step import NodeRef


class Milestone(StrEnum):
    CLEARED = "cleared"
    """Cordoned, and forecast again."""
    DRAINED = "drained"
    ABSENT = "absent"
    """Its record is gone while its machine runs, so its agent may yet register it again."""
    FINISHED = "finished"


class _Note(Struct, frozen=True, tag_field="step"):
    pass


class WorkloadBaseline(Struct, frozen=True):
    """A workload's counts before the operation disturbed it."""

    workload: str
    wanted: int
    ready: int


class WaveStarted(_Note, frozen=True, tag="Wave"):
    """These nodes are worked on next, with a deadline of their own."""

    nodes: tuple[NodeRef, ...]
    baselines: tuple[WorkloadBaseline, ...] = ()
    """For the workloads of several replicas on all the nodes still to do, except those that an earlier wave has."""


class WaveDeferred(_Note, frozen=True, tag="Deferred"):
    """No wave is under way. One that had started, and had moved nothing, is given up."""

    until: str | None = None
    """When the next window opens, as the clocks of its time zone show it."""


class ConditionsSet(_Note, frozen=True, tag="Conditions"):
    """The first entry of an operation that has windows or gates.

    A release that does not know those would ignore them in the intent. It cannot read this, and so cannot resume.
    """

    summary: str


class MilestoneReached(_Note, frozen=True, tag="Reached"):
    node: NodeRef
    milestone: Milestone
    to_surge: tuple[str, ...] = ()
    """When it is cleared, the keys of the workloads that get a second replica first."""
    not_to_surge: tuple[str, ...] = ()
    """And of those that `--surge` passes over."""
    waiting: tuple[str, ...] = ()
    """When it is drained, the keys of the workloads with a replica that waits until it is given back."""


class PreMaintenanceState(_Note, frozen=True, tag="Before"):
    """A node as it was before maintenance."""

    node: NodeRef
    troubles: tuple[str, ...]
    boot_id: str | None
    booted_at: datetime | None
    last_heartbeat: str | None = None
    """Set in a second note, once the command has ended. Only a later heartbeat shows that the node is back."""
    uptime: int | None = None


class InstanceSeen(_Note, frozen=True, tag="Sighted"):
    """A provider showed this instance. Only after that, and in the same scope, does not finding it mean anything."""

    instance: str
    scope: str


class MachineDeclaredOff(_Note, frozen=True, tag="Vouched"):
    """The operator says that the node's machine is off."""

    node: NodeRef


class InitialSetState(_Note, frozen=True, tag="Census"):
    """A set as it was before the operation changed it."""

    members: tuple[str, ...]
    desired: int | None = None
    lacks: tuple[str, ...] | None = None
    """The `NodeState.lacks` of its nodes. None if it had no node to compare with."""
    system_workloads: tuple[str, ...] = ()
    """For a roll, the keys of the system jobs and DaemonSets that belonged on all of its nodes."""
    failing: tuple[str, ...] = ()
    """The keys of those that belonged on some of its nodes, and ran on none."""
    excess: int = 0
    """How many machines its group would have terminated to even out its zones."""


class PhaseEntered(_Note, frozen=True, tag="Entered"):
    """A machine that the operation launched is in this phase from now on."""

    member: str
    name: str
    phase: MachinePhase
    is_healthy: bool = field(default=False, name="is_well")
    token: str | None = None


class SurplusChosen(_Note, frozen=True, tag="Chosen"):
    """These members are to be removed as surplus."""

    members: tuple[str, ...]


class LaunchHalted(_Note, frozen=True, tag="Halted"):
    """The operation gives up on its new machines. These of them are to be destroyed."""

    reason: str
    members: tuple[str, ...]


Note: TypeAlias = (
    WaveStarted
    | WaveDeferred
    | ConditionsSet
    | MilestoneReached
    | PreMaintenanceState
    | InstanceSeen
    | MachineDeclaredOff
    | InitialSetState
    | PhaseEntered
    | SurplusChosen
    | LaunchHalted
)
