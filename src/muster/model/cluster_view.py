"""A snapshot's nodes, workloads and replicas as the web pages show them, whichever engine it runs."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from enum import StrEnum
from typing import Protocol

from msgspec import Struct

from muster.model.finding import Unknown
from muster.model.search_terms import SearchTerms


class NodeHealth(StrEnum):
    """As the engine reports it. A finding may contradict that."""

    READY = "ready"
    CORDONED = "cordoned"
    AILING = "ailing"
    DOWN = "down"
    UNKNOWN = "unknown"


class NodeTransit(StrEnum):
    """Why it is ordinary that a node is not ready."""

    JOINING = "joining"
    LEAVING = "leaving"


class NodeSummary(Struct, frozen=True, kw_only=True):
    name: str
    zone: str
    """Empty if it names none."""
    pool: str
    health: NodeHealth
    state: str
    """Such as `not ready, cordoned`."""
    replicas: int | None
    """Without the finished. None unless all replicas were read."""
    since: datetime | None = None
    """When it went down or began to ail, if that is known."""
    transit: NodeTransit | None = None


class Readiness(StrEnum):
    READY = "ready"
    CHANGING = "changing"
    """It lacks only replicas that are on their way, or whose absence harms no service, as a batch job's."""
    FAILING = "failing"
    """It has what it wants, but a further replica fails, as in the rollout of a bad version."""
    SHORT = "short"
    UNKNOWN = "unknown"


class WorkloadSummary(Struct, frozen=True):
    readiness: Readiness
    ready: int | None
    """None unless all replicas were read."""
    wanted: int
    since: datetime | None = None
    """When it fell short, if that is known."""


class DrainUnderWay(Struct, frozen=True):
    by: str | None
    """None if nothing shows who drains it, as with kubectl."""
    replicas: int
    """Those that have yet to leave."""
    is_certain: bool = True
    """False if a recent cordon is the only sign."""


class ReplicaSummary(Struct, frozen=True, kw_only=True):
    subject: str
    workload: str
    node: str | None
    state: str
    is_ready: bool


class NodeRelatedObject(Struct, frozen=True):
    """A Machine or a certificate request of a node."""

    subject: str
    state: str


class NodeCondition(Struct, frozen=True, kw_only=True):
    """A condition of a Kubernetes node, or a driver of a Nomad node."""

    name: str
    status: str
    is_well: bool | None
    """None if its status says neither."""
    message: str = ""
    since: datetime | None = None


class NodeEvent(Struct, frozen=True, kw_only=True):
    at: datetime | None
    reason: str
    message: str = ""
    """Without secrets. A saved snapshot may have left it out."""


class NodeDetails(Struct, frozen=True, kw_only=True):
    instance: str | None
    """The provider ID that it claims."""
    facts: tuple[tuple[str, str], ...]
    """Whatever else is worth a line, each under the engine's name for it."""
    labels: Mapping[str, str]
    replicas: tuple[ReplicaSummary, ...]
    conditions: tuple[NodeCondition, ...]
    events: tuple[NodeEvent, ...]
    """Those that were read, newest first."""
    machines: tuple[NodeRelatedObject, ...] | None = None
    """None where the engine has no such thing, as for `certificates`."""
    certificates: tuple[NodeRelatedObject, ...] | None = None
    unknown: tuple[Unknown, ...] = ()
    """What may be missing from these details."""


class ClusterView(Protocol):
    @property
    def nodes(self) -> Mapping[str, NodeSummary]:
        """By their names in reports."""

    @property
    def workloads(self) -> Sequence[str]:
        """The subjects of those that no other workload owns, in order."""

    @property
    def drains(self) -> Mapping[str, DrainUnderWay]:
        """By node."""

    @property
    def has_machines(self) -> bool:
        """Whether the cluster keeps records of its machines, as Machines or NodeClaims."""

    def workload_summary(self, subject: str) -> WorkloadSummary | None:
        """None unless the subject is a workload that was read."""

    def lone_unready_replicas(self) -> Mapping[str, datetime | None]:
        """Those that have stopped serving on a live node and belong to none of `workloads`, each with when it did."""

    def workloads_of(self, subject: str) -> Sequence[str]:
        """The subjects of the workloads that a replica, or another workload, is part of."""

    @property
    def search_terms(self) -> SearchTerms: ...

    def node_details(self, node: str) -> NodeDetails:
        """Of one of `nodes`."""

    def replicas_of(self, subject: str) -> Sequence[ReplicaSummary]:
        """A workload's unfinished replicas, or the replica itself. Any other subject has none."""
