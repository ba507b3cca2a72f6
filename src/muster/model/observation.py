"""A cluster as operations see it, whichever engine it runs: nodes, replicas, Machines, CSRs and remediations."""

from datetime import datetime, timedelta
from enum import Enum, auto
from typing import TypeAlias

from msgspec import Struct

from muster.model.step import ApproveCsr, MachineRef, NodeLock, NodeRef, SkipMachineDrain


class AgentLiveness(Enum):
    ALIVE = auto()
    """It was heard from just now."""
    UNSURE = auto()
    """The engine calls it ready, which proves nothing: in Nomad, a clone's heartbeats do that too."""
    SILENT = auto()
    """It has missed heartbeats, and the engine has not given up on it yet."""
    DEAD = auto()

    @property
    def is_unresponsive(self) -> bool:
        return self in (AgentLiveness.SILENT, AgentLiveness.DEAD)


class Cordoned(Enum):
    NO = auto()
    BY_MUSTER = auto()
    """And nobody has changed that since."""
    BY_OTHERS = auto()


class NodeState(Struct, frozen=True, kw_only=True):
    ref: NodeRef
    agent: AgentLiveness
    cordoned: Cordoned
    lock: NodeLock | None = None
    busy: str | None = None
    """What another controller is doing to it, such as `the machine config operator is updating it`."""
    remediation: str | None = None
    """Says who is rebooting it for a health check. Its machine may be off now, and on a moment later."""
    troubles: tuple[str, ...] = ()
    """What keeps it from being healthy, each in words that stay the same: its agent, its drivers, and those of its
    system workloads that could run in its present state."""
    lacks: tuple[str, ...] = ()
    """Those of its troubles that may be by design: a driver that is not installed."""
    boot_id: str | None = None
    booted_at: datetime | None = None
    """By the machine's own clock."""
    uptime: int | None = None
    """In seconds, as last measured."""
    heartbeat: str | None = None
    """Changes with each heartbeat, and means nothing else. None where heartbeats cannot be read."""
    answers: bool = False
    """Some agent answered a probe for it: its own, or a clone's."""
    is_engine_draining: bool = False
    """The engine's own drain is under way."""
    is_released: bool = False
    can_release: bool = True
    """False for a dead node whose replicas end only when its record is removed."""
    out_of_reach: str | None = None
    """Why its machine cannot be removed from here, although a controller owns it."""


class DrainRole(Enum):
    """What a drain does with a replica."""

    MOVES = auto()
    """It is evicted, and its replacement is waited for."""
    ENDS = auto()
    """It is evicted, and nothing is waited for: a bare pod, or one that does a piece of work."""
    FINISHES = auto()
    """It is left to finish: a Nomad batch allocation."""
    SYSTEM = auto()
    """It goes last, by a `StopSystemReplicas`."""


class EvictionBudget(Struct, frozen=True):
    """A disruption budget, or a group's `migrate` limit."""

    name: str
    allows: int
    """How many more of the replicas that spend it may be evicted now."""
    state: str
    """Why no more, in words."""


class ReplicaState(Struct, frozen=True, kw_only=True):
    subject: str
    id: str
    role: DrainRole
    workload: str | None = None
    """The key of its `WorkloadState`, if it moves."""
    is_ready: bool = True
    """It may be serving, so stopping it has a cost. That holds on a node that has only just fallen silent, too."""
    is_leaving: bool = False
    returns: bool = False
    """It ends with the drain, and is made again on the same node once that is uncordoned."""
    is_placeholder: bool = False
    """It only holds room for others, so no work is lost when it ends."""
    budget: EvictionBudget | None = None
    """None if its eviction spends none."""


class ReplicaFailure(Struct, frozen=True):
    id: str
    summary: str


class WorkloadState(Struct, frozen=True, kw_only=True):
    key: str
    """The subject, and for a Nomad group its name too."""
    subject: str
    wanted: int
    declares_count: bool = True
    """False for an owner that was not read, or that gives no count. `wanted` then only counts what exists now."""
    ready: frozenset[str]
    """The IDs of the replicas that serve, have done so for as long as the workload asks, and are not leaving."""
    unplaced: int = 0
    """Missing replicas that wait for room, or behind one that does. They are not about to start."""
    failing: tuple[ReplicaFailure, ...] = ()
    """Replicas that crash, cannot start, or were found unhealthy."""
    cannot_surge: str | None = None
    """Why a second replica would be unsafe, or cannot be asked for."""
    shrinks_newest: bool = False
    """Lowering the count stops the added replica, whether or not the other is ready."""


class MachineState(Struct, frozen=True, kw_only=True):
    """A Machine of OpenShift or Cluster API, or a NodeClaim."""

    ref: MachineRef
    instance: str
    """In words, with its state."""
    is_off: bool = False
    is_deleting: bool = False
    skips_drain: bool = False
    waits_for_lost_node: bool = False
    """Its controller's drain may never end while the node is dead or gone."""
    cannot_skip_drain: str | None = None
    cannot_delete: str | None = None
    """Why deleting it would hang, or cost another Machine."""
    remediation: str | None = None
    """As for a node. Its Node may have been deleted on purpose."""
    set_name: str | None = None
    shrinks_set: bool = True
    replacement: str | None = None
    """Who makes another when it is deleted, and why."""
    deleted_first: tuple[MachineRef, ...] = ()
    """Failed or marked Machines that its MachineSet could take instead, unless they are deleted with it."""


MAX_LAUNCH_TO_REQUEST = timedelta(hours=2)
"""From a machine's launch to its first request, as for OpenShift's approver."""


class UnverifiedIdentity(Struct, frozen=True):
    """What a provider's machine must confirm of a request that is sound in every other way."""

    node: str
    instance: str | None = None
    """The provider ID that its node reports. None for the first certificate of a node that does not exist yet."""
    names: tuple[str, ...] = ()


class SigningRequest(Struct, frozen=True, kw_only=True):
    """One that is pending, and that a node may still be waiting on."""

    step: ApproveCsr
    identity: str
    """The kind of certificate, and whose it would be."""
    age: timedelta
    objection: str | None
    """Why only a person may approve it. None if a machine vouches for all that it asks."""
    granted: int = 0
    """How many of the last hour's requests for this identity were approved, by anyone."""
    unverified_identity: UnverifiedIdentity | None = None
    verifying_set: str | None = None
    """The set of the provider's machine that confirms `unverified_identity`."""


class PurgeRemediation(Struct, frozen=True):
    """Remove the node's record, and watch for its return."""

    node: NodeRef
    second_source: str | None
    """What shows, apart from what the engine reports, that the record has no machine. Without it, that must be off."""


class ReleaseRemediation(Struct, frozen=True):
    """Release the replicas of a dead node, once its machine is known to be off."""

    node: NodeRef


class StepRemediation(Struct, frozen=True):
    step: ApproveCsr | SkipMachineDrain
    summary: str
    """What the step does, and what follows from it."""


class ManualRemediation(Struct, frozen=True):
    """No remedy is safe without a person."""

    why: str
    steps: tuple[str, ...]


Remediation: TypeAlias = PurgeRemediation | ReleaseRemediation | StepRemediation | ManualRemediation
