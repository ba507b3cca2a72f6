"""A cluster as `diff` compares it with another reading."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from msgspec import Struct, structs

from muster.engines.nomad.cluster import NO_ID, SHORT_ID, Cluster, ClusterObject, Kind
from muster.engines.nomad.objects.allocation import Allocation, TaskState
from muster.engines.nomad.objects.job import Job, RolloutStrategy, Task, TaskGroup
from muster.engines.nomad.objects.node import Node, NodeEvent, NodeSection, NodeVolume, PasteCoverage
from muster.engines.nomad.objects.pasted_evidence import PastedEvidence
from muster.engines.nomad.objects.probe import instance_of
from muster.engines.nomad.objects.raft import Raft
from muster.engines.nomad.scheduler.node_capacity import Dimension, SchedulerNode
from muster.engines.nomad.selected_keys import SelectedKeys
from muster.model.inventory import ClusterTraits, InventoryNode, NodeAspect
from muster.snapshot.record_rewriter import without_fields

_COMPARED = (Dimension.CPU, Dimension.MEMORY)
"""A client reports as its disk what was free when it started."""
_CLASS = "node.class"
_LATEST_SECOND = 2**33
_DETAILS: Mapping[type[Struct], str] = {
    Allocation: "job preempted_by_allocation",
    Job: "stable earlier_versions",
    NodeEvent: "details",
    NodeVolume: "path",
    RolloutStrategy: "canary",
    Task: "config volume_mounts",
    TaskGroup: "reschedule_policy",
    TaskState: "events failed failure received",
}
"""The fields that findings and verdicts rest on, and that the snapshots of release 0.1.0 lack."""


class Inventory:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    @cached_property
    def nodes(self) -> Sequence[InventoryNode]:
        return [
            InventoryNode(
                name=self._cluster.node_name(node),
                id=_whole_id(node),
                existed_at=_time(node.status_updated_at),
                aspects=self._aspects(node),
            )
            for node in self._cluster.nodes
        ]

    @cached_property
    def traits(self) -> ClusterTraits:
        """Nomad has no ID for a cluster, and its servers get replaced. A job keeps the index that created it."""
        cluster = self._cluster
        servers = {server.tags.id for server in cluster.servers} - {""}
        jobs = {f"{cluster.job_subject(job)} {job.create_index}" for job in cluster.jobs if job.create_index}
        return ClusterTraits(
            name=next((server.tags.region for server in cluster.servers), ""),
            ids=frozenset({*servers, *jobs, *map(_whole_id, cluster.nodes)} - {""}),
            outlasts_nodes=bool(servers),
        )

    @property
    def cluster_ids(self) -> Sequence[str]:
        """Only the servers': a client may be moved to another cluster, and keeps its ID."""
        return sorted({server.tags.id for server in self._cluster.servers} - {""})

    def down_nodes(self) -> Mapping[str, Sequence[str]]:
        cluster = self._cluster
        return {
            cluster.node_subject(node): [
                cluster.allocation_subject(allocation)
                for allocation in cluster.allocations_on(node)
                if allocation.is_live or allocation.client_status == "lost"
            ]
            for node in cluster.nodes
            if node.is_silent
        }

    def stands_for(self, subject: str) -> str:
        cluster = self._cluster
        if subject.startswith("allocation/") and (allocation := cluster.allocation_by_subject.get(subject)):
            subject = f"job/{allocation.namespace}/{allocation.job_id}"
        job = cluster.job_by_subject.get(subject)
        return f"job/{job.namespace}/{job.parent_id}" if job and job.parent_id else subject

    def shown(self, aspect: NodeAspect, key: str, value: str) -> str:
        return self._selection.shown(key, value) if aspect is NodeAspect.LABEL and key != _CLASS else value

    @cached_property
    def _selection(self) -> SelectedKeys:
        return SelectedKeys(self._cluster)

    def _aspects(self, node: Node) -> Mapping[NodeAspect, Mapping[str, str]]:
        eligibility = "" if node.hides(PasteCoverage.ELIGIBILITY) else node.scheduling_eligibility
        stated = {
            NodeAspect.HEALTH: node.status,
            NodeAspect.CORDON: "draining" if node.drain else eligibility,
            NodeAspect.VERSION: (node.attributes or {}).get("nomad.version"),
            NodeAspect.ZONE: "" if node.hides("${node.datacenter}") else node.datacenter,
            NodeAspect.POOL: "" if node.hides("${node.pool}") else node.pool,
            NodeAspect.MACHINE: instance_of(node),
        }
        aspects = {aspect: {"": value} for aspect, value in stated.items() if value}
        if node.shows_all(NodeSection.META):
            meta = {f"meta.{key}": value for key, value in (node.meta or {}).items()}
            aspects[NodeAspect.LABEL] = meta | ({_CLASS: node.node_class} if node.node_class else {})
        host = SchedulerNode(node, tuple, self._cluster.quirks, all_listed=False)
        if host.resources and not node.pasted:
            aspects[NodeAspect.CAPACITY] = {str(part): part.amount(host.capacity[part]) for part in _COMPARED}
        return aspects


def _whole_id(node: Node) -> str:
    """Empty for a paste that shows only its start."""
    return "" if node.id.startswith(NO_ID) or (node.pasted and len(node.id) <= SHORT_ID) else node.id


def _time(epoch_seconds: int) -> datetime | None:
    return datetime.fromtimestamp(epoch_seconds, UTC) if 0 < epoch_seconds < _LATEST_SECOND else None


def limited_cluster(cluster: Cluster, other: Cluster) -> Cluster:
    """It keeps of each list that `other` did not read completely what `other` has too, and in no more detail."""
    parts: dict[str, Any] = {"missing_kinds": {**other.missing_kinds, **cluster.missing_kinds}}
    for kind in Kind:
        theirs = {_key(record): record for record in other.objects(kind)}
        kept = (record for record in cluster.objects(kind) if other.is_complete(kind) or _key(record) in theirs)
        parts[kind.field_name] = tuple(_in_no_more_detail(record, theirs.get(_key(record))) for record in kept)
    unread: dict[str, tuple[bool, object]] = {
        "scheduler": (other.scheduler is None, None),
        "quotas": (other.quotas is None, None),
        "servers": (not other.servers, ()),
        "raft": (other.raft == Raft(), Raft()),
        "pasted": (cluster.pasted != other.pasted, PastedEvidence()),
        "probes": (not other.probes, ()),
        # A live reading has these only where they matter, and it always has servers or probes.
        "checks": (not (other.checks or other.servers or other.probes), ()),
        "deployments": (not (other.deployments or other.servers), ()),
    }
    parts |= {name: nothing for name, (is_unread, nothing) in unread.items() if is_unread}
    if other.probes and all(probe.address is None for probe in other.probes):
        parts["probes"] = tuple(structs.replace(probe, address=None) for probe in cluster.probes)
    changes = {name: part for name, part in parts.items() if part != getattr(cluster, name)}
    return replace(cluster, **changes) if changes else cluster


def without_details(cluster: Cluster) -> Cluster:
    return replace(without_fields(cluster, _DETAILS), deployments=(), checks=())


def _key(record: ClusterObject) -> tuple[str, str]:
    """A paste shows only the start of a node's ID."""
    return (record.name, record.id[:SHORT_ID]) if isinstance(record, Node) else (record.namespace, record.id)


def _in_no_more_detail(record: ClusterObject, theirs: ClusterObject | None) -> ClusterObject:
    if isinstance(record, Job) and isinstance(theirs, Job) and theirs.is_stub:
        return structs.replace(record, task_groups=None)
    if isinstance(record, Node) and isinstance(theirs, Node) and theirs.is_stub and not record.is_stub:
        return structs.replace(
            record,
            address=record.host,
            http_addr="",
            status_updated_at=0,
            drain_strategy=None,
            events=None,
            attributes=None,
            meta=None,
            drivers=record.drivers if theirs.drivers is not None else None,
            node_resources=record.node_resources if theirs.node_resources else None,
            resources=None,
        )
    return record
