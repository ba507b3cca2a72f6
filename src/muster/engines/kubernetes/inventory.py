"""A cluster as `diff` compares it with another reading."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar

from msgspec import Struct

from muster.engines.kubernetes.cluster import Cluster
from muster.engines.kubernetes.cluster_view import ClusterView
from muster.engines.kubernetes.controllers.workloads import Owners
from muster.engines.kubernetes.input.pastes.pasted_evidence import PastedEvidence
from muster.engines.kubernetes.input.pastes.pasted_rows import AnyRow, NodeRow
from muster.engines.kubernetes.objects.csr import node_name_of_user, parse_x509_request
from muster.engines.kubernetes.objects.kinds import KINDS, owner_of
from muster.engines.kubernetes.objects.metadata import OwnerReference
from muster.engines.kubernetes.objects.node import OUT_OF_SERVICE, Node
from muster.engines.kubernetes.objects.pod import Container, ContainerStatus, PodSpec, PodStatus
from muster.engines.kubernetes.objects.quantity import amount, format_thousandths
from muster.engines.kubernetes.objects.workload import Workload, WorkloadSpec, WorkloadStatus
from muster.engines.kubernetes.selected_keys import SelectedKeys
from muster.grouping import group_by
from muster.model.cluster_view import NodeHealth, NodeSummary
from muster.model.inventory import ClusterTraits, InventoryNode, NodeAspect
from muster.model.thresholds import Thresholds
from muster.snapshot.record_rewriter import without_fields
from muster.text.secret_redaction import shown_value

RowT = TypeVar("RowT", bound=AnyRow)

_MIRRORS_A_CONDITION = "node.kubernetes.io/"
"""Such taints repeat a node's health or its cordon, a moment later."""
_DETAILS: Mapping[type[Struct], str] = {
    Container: "liveness_probe readiness_probe startup_probe security_context",
    ContainerStatus: "restart_count",
    OwnerReference: "api_version",
    PodSpec: "is_idle restart_policy security_context service_account_name unknown_fields",
    PodStatus: "reason report start_time",
    WorkloadSpec: "progress_deadline_seconds",
    WorkloadStatus: "number_ready observed_generation ready_replicas",
}
"""The fields that findings and verdicts rest on, and that the snapshots of release 0.1.0 lack."""


class Inventory:
    def __init__(self, cluster: Cluster, pasted: PastedEvidence, thresholds: Thresholds) -> None:
        self._cluster, self._rows, self._thresholds = cluster, pasted.rows, thresholds

    @cached_property
    def nodes(self) -> Sequence[InventoryNode]:
        cluster = self._cluster
        summaries = ClusterView(cluster, self._thresholds).nodes
        return [
            *(_node(node, summaries[node.name]) for node in cluster.nodes),
            *(_pasted_node(row) for row in self._rows.nodes if row.name not in cluster.node_named),
        ]

    @cached_property
    def traits(self) -> ClusterTraits:
        cluster = self._cluster
        spaces = {namespace.metadata.name: namespace.metadata.uid for namespace in cluster.namespaces}
        ids = {item.metadata.uid for item in (*cluster.nodes, *cluster.workloads, *cluster.every_machine)}
        return ClusterTraits(
            name=spaces.get("kube-system", ""),
            ids=frozenset({*ids, *spaces.values()} - {""}),
            outlasts_nodes=bool(spaces.get("kube-system")),
        )

    @property
    def cluster_ids(self) -> Sequence[str]:
        """Some nodes' too, since the namespaces may be unreadable."""
        nodes = sorted(node.metadata.uid for node in self._cluster.nodes)
        return [uid for uid in (self.traits.name, *nodes[:8]) if uid]

    def down_nodes(self) -> Mapping[str, Sequence[str]]:
        cluster = self._cluster
        return {
            node.subject: [pod.subject for pod in cluster.pods_on.get(node.name, ()) if not pod.is_finished]
            for node in cluster.nodes
            if node.condition("Ready") and not node.is_ready
        }

    def stands_for(self, subject: str) -> str:
        # Most findings that last are about nodes, and need no index of every pod.
        return subject if subject.startswith("node/") else self._lasting.get(subject, subject)

    def shown(self, aspect: NodeAspect, key: str, value: str) -> str:
        if aspect is NodeAspect.LABEL:
            return self._selection.shown(key, value)
        return shown_value(key.rpartition(":")[0], value) if aspect is NodeAspect.TAINT else value

    @cached_property
    def _selection(self) -> SelectedKeys:
        return SelectedKeys(self._cluster)

    @cached_property
    def _lasting(self) -> Mapping[str, str]:
        cluster, owners = self._cluster, Owners(self._cluster)
        lasting = {row.subject: row.workload for row in self._rows.pods}
        lasting |= {subject: owner_of(workload) or subject for subject, workload in owners.workloads.items()}
        for pod in cluster.pods:
            top = owners.owner_chain(pod)[-1]
            lasting[pod.subject] = lasting.get(top, top)
        # A kubelet that gets no answer asks again under another name.
        for csr in (csr for csr in cluster.csrs if csr.purpose):
            request = parse_x509_request(csr)
            node = (request.node_name if request else "") or node_name_of_user(csr.spec.username)
            lasting[csr.subject] = f"csr/{csr.purpose}/{node or csr.spec.username}"
        return lasting


def _node(node: Node, summary: NodeSummary) -> InventoryNode:
    info, taints = node.status.node_info, node.spec.taints
    health = summary.state.removesuffix(", cordoned") if summary.health is NodeHealth.AILING else _health(summary)
    aspects: dict[NodeAspect, Mapping[str, str]] = {
        NodeAspect.CORDON: _cordon(is_cordoned=node.spec.unschedulable),
        NodeAspect.TAINT: {
            f"{taint.key}:{taint.effect}": taint.value
            for taint in taints
            if taint.key == OUT_OF_SERVICE.key or not taint.key.startswith(_MIRRORS_A_CONDITION)
        },
        NodeAspect.ZONE: {"": summary.zone} if summary.zone else {},
        NodeAspect.POOL: {"": summary.pool},
        NodeAspect.LABEL: node.metadata.labels,
    }
    stated = {NodeAspect.HEALTH: health, NodeAspect.VERSION: info.kubelet_version, NodeAspect.MACHINE: info.system_uuid}
    aspects |= {aspect: {"": value} for aspect, value in stated.items() if value}
    if node.status.allocatable:
        aspects[NodeAspect.CAPACITY] = dict(_capacity(node))
    meta = node.metadata
    return InventoryNode(name=node.name, id=meta.uid, existed_at=meta.creation_timestamp, aspects=aspects)


def _health(summary: NodeSummary) -> str:
    return {NodeHealth.UNKNOWN: "", NodeHealth.DOWN: "down"}.get(summary.health, "ready")


def _cordon(*, is_cordoned: bool) -> Mapping[str, str]:
    return {"": "cordoned" if is_cordoned else "schedulable"}


def _capacity(node: Node) -> Iterator[tuple[str, str]]:
    """In one spelling, since `4` and `4000m` are the same."""
    for resource, quantity in node.status.allocatable.items():
        if units := amount(resource, quantity):
            yield resource, format_thousandths(resource, units if resource == "cpu" else 1000 * units)


def _pasted_node(row: NodeRow) -> InventoryNode:
    aspects: dict[NodeAspect, Mapping[str, str]] = {}
    if row.is_ready is not None:
        aspects[NodeAspect.HEALTH] = {"": "ready" if row.is_ready else "down"}
    if row.is_cordoned is not None:
        aspects[NodeAspect.CORDON] = _cordon(is_cordoned=row.is_cordoned)
    return InventoryNode(name=row.name, aspects=aspects)


def limited_cluster(cluster: Cluster, other: Cluster) -> Cluster:
    """Of each kind that `other` did not read completely, it keeps the objects that `other` has too."""
    changes: dict[str, Any] = {}
    unread = [KINDS[name] for name in other.missing_kinds]
    for field, kinds in group_by(unread, lambda kind: kind.field).items():
        names, held = {kind.name for kind in kinds}, getattr(cluster, field)
        shared = set(map(_key, getattr(other, field)))
        kept = [
            item for item in held if _key(item) in shared or (isinstance(item, Workload) and item.kind not in names)
        ]
        if len(kept) < len(held):
            changes[field] = tuple(kept)
    if cluster.eviction_answers and not other.is_complete("ValidatingWebhookConfiguration"):
        changes["eviction_answers"] = ()
    if not changes and other.missing_kinds.keys() <= cluster.missing_kinds.keys():
        return cluster
    return replace(cluster, missing_kinds={**other.missing_kinds, **cluster.missing_kinds}, **changes)


def without_details(cluster: Cluster) -> Cluster:
    return replace(without_fields(cluster, _DETAILS), custom_owners=(), eviction_answers=())


def _key(item: Any) -> tuple[str, str, str]:
    return item.kind if isinstance(item, Workload) else "", item.metadata.namespace, item.metadata.name


def limited_pastes(pasted: PastedEvidence, other: PastedEvidence) -> PastedEvidence:
    """The rows about subjects that `other` has a row for. A message that is not repeated shows nothing."""
    shared = {*other.rows.by_subject, *(row.workload for row in other.rows.pods)}

    def kept(rows: tuple[RowT, ...]) -> tuple[RowT, ...]:
        return tuple(row for row in rows if row.subject in shared)

    rows = pasted.rows
    return PastedEvidence(
        replace(
            rows,
            nodes=kept(rows.nodes),
            machines=kept(rows.machines),
            requests=kept(rows.requests),
            pods=tuple(row for row in rows.pods if row.workload in shared),
            others=kept(rows.others),
            node_list=rows.node_list if rows.node_list == other.rows.node_list else frozenset(),
        )
    )
