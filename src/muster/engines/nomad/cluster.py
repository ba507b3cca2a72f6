"""Everything read from one Nomad region at one time, with a record of what could not be read."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from datetime import datetime, timedelta
from enum import Enum
from functools import cached_property
from itertools import chain, compress
from operator import attrgetter, is_not
from typing import Annotated, NamedTuple, TypeAlias, TypeVar

from msgspec import Meta

from muster.engines.nomad.objects.allocation import Allocation, CheckResults, Evaluation
from muster.engines.nomad.objects.deployment import Deployment
from muster.engines.nomad.objects.job import DEFAULT_PRIORITY, Job, TaskGroup
from muster.engines.nomad.objects.node import Node
from muster.engines.nomad.objects.pasted_evidence import PastedEvidence
from muster.engines.nomad.objects.probe import Probe
from muster.engines.nomad.objects.quorum import Quorum, quorum_of
from muster.engines.nomad.objects.quota import Quota
from muster.engines.nomad.objects.raft import Raft
from muster.engines.nomad.objects.server import NO_LEADER, SchedulerConfig, ServerMember
from muster.engines.nomad.objects.volume import CsiVolume, HostVolume
from muster.engines.nomad.version_differences import Quirks, quirks_of, release_assumptions
from muster.grouping import group_by
from muster.model.finding import Unknown
from muster.model.forecast import Assumption
from muster.model.step import NodeLock
from muster.text.wording import shell

SHORT_ID = 8
NO_ID = "?"
"""Begins what stands in for an ID that a paste does not show."""

ClusterObject: TypeAlias = Node | Job | Allocation | Evaluation | HostVolume | CsiVolume
ObjectKey: TypeAlias = tuple[type, str, str]
_Record = TypeVar("_Record")
_Key = TypeVar("_Key")

_NODE_OF, _JOB_OF = attrgetter("node_id"), attrgetter("namespace", "job_id")
_NODE_PLACE, _ALLOCATION_PLACE = attrgetter("id", "name"), attrgetter("node_id", "namespace", "job_id", "task_group")
_OF_JOBS = ("job_by_subject", "lowest_priority", "probe_by_node_id", "checks_by_allocation_id")
_OF_NAMES = ("node_names", "node_positions", "_nodes_called", "_short_node_ids")
_OF_NODES = ("node_by_id", "quirks", "release_assumptions")
"""Cached properties, by what they depend on."""


class Kind(Enum):
    """A kind of object. Decoding, listing, watching and indexing all follow from this table.

    A new kind also needs a field of the same name in `Cluster`, a place in `ClusterObject`, and a test in
    `IdentifyingKeys.kind` by which files are recognised.
    """

    NODES = Node, "nodes", "/v1/nodes", "node", None
    JOBS = Job, "jobs", "/v1/jobs?namespace=*", "job", "list-jobs"
    ALLOCATIONS = Allocation, "allocations", "/v1/allocations?namespace=*&resources=true", "allocation", "read-job"
    EVALUATIONS = Evaluation, "evaluations", "/v1/evaluations?namespace=*", "evaluation", None
    HOST_VOLUMES = HostVolume, "host volumes", "/v1/volumes?type=host&namespace=*", "volume/host", "host-volume-read"
    CSI_VOLUMES = CsiVolume, "CSI volumes", "/v1/volumes?type=csi&namespace=*", "volume/csi", "list-jobs"

    def __init__(
        self, record_type: type[ClusterObject], noun: str, listing: str, collection: str, capability: str | None
    ) -> None:
        self.record_type = record_type
        self.noun = noun
        self.listing = listing
        self.collection = collection
        """One object is at `/v1/COLLECTION/ID`."""
        self.capability = capability
        """What a token needs in every namespace for the list to be complete."""
        self.field_name = self.name.lower()


KIND_OF_TYPE = {kind.record_type: kind for kind in Kind}
ESSENTIAL_KINDS = (Kind.NODES, Kind.JOBS, Kind.ALLOCATIONS)


def object_key(record: ClusterObject) -> ObjectKey:
    return type(record), "" if isinstance(record, Node) else record.namespace, record.id


class ClusterChanges(NamedTuple):
    """What is new or different, as it is now."""

    nodes: Sequence[Node]
    edited: Sequence[Allocation]
    added: Sequence[Allocation]


@dataclass(frozen=True, kw_only=True)
class Cluster:
    nodes: tuple[Node, ...] = ()
    jobs: tuple[Job, ...] = ()
    allocations: tuple[Allocation, ...] = ()
    evaluations: tuple[Evaluation, ...] = ()
    host_volumes: tuple[HostVolume, ...] = ()
    csi_volumes: tuple[CsiVolume, ...] = ()
    deployments: tuple[Deployment, ...] = ()
    """Those that were read. A live cluster is asked only for those that are active or have failed."""
    scheduler: SchedulerConfig | None = None
    quotas: tuple[Quota, ...] | None = None
    """None if the namespaces were not read."""
    servers: tuple[ServerMember, ...] = ()
    """Empty if they were not read."""
    raft: Raft = field(default_factory=Raft)
    probes: tuple[Probe, ...] = ()
    checks: tuple[CheckResults, ...] = ()
    """Only a live cluster shows these."""
    node_locks: Mapping[str, NodeLock] = field(default_factory=dict)
    """By node ID. Only operations read these, and `deploying`."""
    deploying: frozenset[tuple[str, str]] = frozenset()
    """The namespace and ID of each job with a deployment under way."""
    now: Annotated[datetime, Meta(tz=True)] | None = None
    missing_kinds: Mapping[Kind, str | None] = field(default_factory=dict)
    """The kinds that may have more objects than were read, each with the reason if one is known."""
    pasted: PastedEvidence = field(default_factory=PastedEvidence)

    def objects(self, kind: Kind) -> Sequence[ClusterObject]:
        records: Sequence[ClusterObject] = getattr(self, kind.field_name)
        return records

    def is_complete(self, kind: Kind) -> bool:
        return kind not in self.missing_kinds

    def follow(self, earlier: "Cluster") -> ClusterChanges | None:
        """Takes over the indexes of a cluster from which this one was made, so that they cost only what changed.

        None, with nothing taken over, unless it was made by editing nodes and allocations in place and appending more.
        """
        others = (each.name for each in fields(self) if each.name not in ("nodes", "allocations"))
        if any(getattr(self, name) is not getattr(earlier, name) for name in others):
            return None
        if len(self.nodes) < len(earlier.nodes) or len(self.allocations) < len(earlier.allocations):
            return None
        nodes, edited = _edited(earlier.nodes, self.nodes), _edited(earlier.allocations, self.allocations)
        if any(_NODE_PLACE(old) != _NODE_PLACE(new) for old, new in nodes):
            return None
        if any(_ALLOCATION_PLACE(old) != _ALLOCATION_PLACE(new) for old, new in edited):
            return None
        new_nodes, added = self.nodes[len(earlier.nodes) :], self.allocations[len(earlier.allocations) :]
        if (nodes or new_nodes) and self.quirks != earlier.quirks:
            return None
        kept = chain(_OF_JOBS, () if new_nodes else _OF_NAMES, () if nodes or new_nodes else _OF_NODES)
        vars(self).update(
            {name: vars(earlier)[name] for name in kept if name in vars(earlier)},
            _allocations_by_node=_regrouped(earlier._allocations_by_node, _NODE_OF, edited, added),
            _allocations_by_job=_regrouped(earlier._allocations_by_job, _JOB_OF, edited, added),
        )
        return ClusterChanges([*(new for _, new in nodes), *new_nodes], [new for _, new in edited], added)

    def unread(self, kind: Kind) -> Unknown:
        command = shell("nomad", "operator", "api", kind.listing)
        return Unknown("cluster", kind.noun, command, self.missing_kinds.get(kind))

    def node_unread(self, node: Node, needs: str = "the whole node") -> Unknown:
        """Someone who pasted a short status is asked for the long one, which can be pasted as well."""
        form = "-verbose" if node.pasted and not node.pasted.is_verbose else "-json"
        return Unknown(self.node_subject(node), needs, shell("nomad", "node", "status", form, node_cli_argument(node)))

    def job_unread(self, job: Job) -> Unknown:
        command = shell("nomad", "job", "inspect", "-namespace", job.namespace, job.id)
        return Unknown(self.job_subject(job), "the whole job", command)

    def drain_settings_unread(self, job: Job, group: TaskGroup | None) -> Unknown | None:
        """What a job in HCL leaves open of how its group is drained. A default in its place would be a guess."""
        parts = (group and group.unevaluated) or ()
        setting = next((part for part in parts if part.affects_drains), None)
        if setting is None:
            return None
        needs = f"{setting.part} from {setting.name} ({setting.file}, line {setting.line})"
        return Unknown(self.job_subject(job), needs, self.job_unread(job).command, setting.reason)

    def unread_job_of(self, allocation: Allocation) -> Unknown | None:
        """None if the allocation's job was read in full, or is known to be gone."""
        if (job := self.job_of(allocation)) is None:
            return None if self.is_complete(Kind.JOBS) else self.unread(Kind.JOBS)
        return self.job_unread(job) if job.is_stub else self.drain_settings_unread(job, self.group_of(allocation))

    def age(self, epoch_seconds: float) -> timedelta | None:
        """How long ago that was, if both it and the current time are known."""
        if self.now is None or not 0 < epoch_seconds < 2**40:
            return None
        return timedelta(seconds=self.now.timestamp() - epoch_seconds)

    @cached_property
    def quorum(self) -> Quorum:
        return quorum_of(self.servers, self.raft)

    @property
    def leader_refusal(self) -> str | None:
        """The error with which the servers refused to list the nodes, for want of a leader."""
        refusal = self.missing_kinds.get(Kind.NODES) or ""
        return refusal if NO_LEADER in refusal else None

    @property
    def is_leaderless(self) -> bool:
        """Where nothing says whether there is a leader, too few voters to elect one show that there is none."""
        if self.leader_refusal or self.raft.has_leader is False:
            return True
        return self.raft.has_leader is None and bool(self.quorum.voters) and self.quorum.failure_tolerance < 0

    @cached_property
    def quirks(self) -> Quirks:
        return quirks_of(self.servers, self.nodes)

    @cached_property
    def release_assumptions(self) -> tuple[Assumption, ...]:
        return release_assumptions(self.servers, self.nodes)

    @cached_property
    def lowest_priority(self) -> int:
        return min((job.priority or DEFAULT_PRIORITY for job in self.jobs), default=DEFAULT_PRIORITY)

    @cached_property
    def node_names(self) -> tuple[str, ...]:
        """One for each node, in order. Nodes that share a name are told apart by their IDs."""
        return tuple(self.node_name(node) for node in self.nodes)

    def node_name(self, node: Node) -> str:
        if node.name and self._nodes_called[node.name] == 1:
            return node.name
        return f"{node.name}@{short_id(node.id, self._short_node_ids)}"

    def node_subject(self, node: Node) -> str:
        return f"node/{self.node_name(node)}"

    def job_subject(self, job: Job) -> str:
        return f"job/{job.namespace}/{job.id}"

    def allocation_subject(self, allocation: Allocation) -> str:
        return f"allocation/{allocation.namespace}/{short_id(allocation.id, self._short_allocation_ids)}"

    @cached_property
    def node_by_id(self) -> Mapping[str, Node]:
        return {node.id: node for node in self.nodes}

    @cached_property
    def node_positions(self) -> Mapping[str, int]:
        """By ID, each node's bit in a set of nodes."""
        return {node.id: index for index, node in enumerate(self.nodes)}

    @cached_property
    def job_by_subject(self) -> Mapping[str, Job]:
        return {self.job_subject(job): job for job in self.jobs}

    @cached_property
    def allocation_by_subject(self) -> Mapping[str, Allocation]:
        return {self.allocation_subject(allocation): allocation for allocation in self.allocations}

    @cached_property
    def probe_by_node_id(self) -> Mapping[str, Probe]:
        return {probe.node_id: probe for probe in self.probes}

    @cached_property
    def checks_by_allocation_id(self) -> Mapping[str, CheckResults]:
        return {checks.allocation_id: checks for checks in self.checks}

    def job_of(self, allocation: Allocation) -> Job | None:
        return self.job_by_subject.get(f"job/{allocation.namespace}/{allocation.job_id}")

    def group_of(self, allocation: Allocation) -> TaskGroup | None:
        return job.group(allocation.task_group) if (job := self.job_of(allocation)) else None

    def allocations_on(self, node: Node) -> Sequence[Allocation]:
        return self._allocations_by_node.get(node.id, ())

    def allocations_of(self, job: Job, group: TaskGroup | None = None) -> Sequence[Allocation]:
        allocations = self.allocations_under(job.key)
        return [alloc for alloc in allocations if alloc.task_group == group.name] if group else allocations

    def current_launches(self, parent: Job) -> list[Job]:
        """The jobs launched from a periodic or parameterized one that are not over, and the latest even if it is."""
        launched = [job for job in self.jobs if (job.namespace, job.parent_id) == parent.key]
        latest = max(launched, key=lambda job: job.create_index or 0, default=None)
        return [job for job in launched if job.status != "dead" or job is latest]

    def allocations_under(self, job: tuple[str, str]) -> Sequence[Allocation]:
        """By namespace and ID, for a job that may not have been read."""
        return self._allocations_by_job.get(job, ())

    @cached_property
    def evaluations_by_job_subject(self) -> Mapping[str, Sequence[Evaluation]]:
        return group_by(self.evaluations, lambda evaluation: f"job/{evaluation.namespace}/{evaluation.job_id}")

    @cached_property
    def _nodes_called(self) -> Counter[str]:
        return Counter(node.name for node in self.nodes)

    @cached_property
    def _short_node_ids(self) -> Counter[str]:
        return Counter(node.id[:SHORT_ID] for node in self.nodes)

    @cached_property
    def _short_allocation_ids(self) -> Counter[str]:
        return Counter(allocation.id[:SHORT_ID] for allocation in self.allocations)

    @cached_property
    def _allocations_by_node(self) -> Mapping[str, Sequence[Allocation]]:
        return group_by(self.allocations, _NODE_OF)

    @cached_property
    def _allocations_by_job(self) -> Mapping[tuple[str, str], Sequence[Allocation]]:
        return group_by(self.allocations, _JOB_OF)


def _edited(before: Sequence[_Record], after: Sequence[_Record]) -> list[tuple[_Record, _Record]]:
    return [] if before is after else list(compress(zip(before, after, strict=False), map(is_not, before, after)))


def _regrouped(
    groups: Mapping[_Key, Sequence[Allocation]],
    key_of: Callable[[Allocation], _Key],
    edited: Sequence[tuple[Allocation, Allocation]],
    added: Sequence[Allocation],
) -> Mapping[_Key, Sequence[Allocation]]:
    regrouped, instead = dict(groups), {id(old): new for old, new in edited}
    for key in {key_of(new) for _, new in edited}:
        regrouped[key] = [instead.get(id(allocation), allocation) for allocation in groups[key]]
    for key, more in group_by(added, key_of).items():
        regrouped[key] = [*regrouped.get(key, ()), *more]
    return regrouped


def node_cli_argument(node: Node) -> str:
    """The command takes no name. Where the ID was not shown, it is to be run on the node itself."""
    return "-self" if node.id.startswith(NO_ID) else node.id


def short_id(identifier: str, taken: Counter[str]) -> str:
    """Among 150,000 random IDs, a few begin with the same eight characters."""
    short = identifier[:SHORT_ID]
    return short if taken[short] <= 1 else identifier
