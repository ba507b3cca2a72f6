"""What an operation sees of a Kubernetes cluster at one moment, including the certificate requests that wait."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta

from msgspec.structs import replace

from muster.engines.kubernetes.actions import local_data_search, machine_owners
from muster.engines.kubernetes.actions.node_locks import LOCK_ANNOTATION
from muster.engines.kubernetes.actions.node_state import daemon_sets_on, find_node, may_need, node_state
from muster.engines.kubernetes.actions.object_index import ObjectIndex, by_owner, identity
from muster.engines.kubernetes.actions.remediations import remediation_for
from muster.engines.kubernetes.actions.workload_state import WorkloadObserver
from muster.engines.kubernetes.cluster import Cluster
from muster.engines.kubernetes.controllers.csr_approval import CsrReview, CsrVerdict, identity_to_confirm, unissued_csrs
from muster.engines.kubernetes.objects.csr import CSR, node_name_of_user, parse_x509_request
from muster.engines.kubernetes.objects.node import MACHINE_ANNOTATION, Node
from muster.engines.kubernetes.snapshot import Snapshot
from muster.model.control import Rehearsal
from muster.model.finding import Finding, Unknown
from muster.model.forecast import LocalVolume
from muster.model.observation import MachineState, NodeState, Remediation, ReplicaState, SigningRequest, WorkloadState
from muster.model.provider import GroupMember, GroupState
from muster.model.step import ApproveCsr, MachineRef, NodeRef
from muster.model.thresholds import Thresholds

_APPROVED_LIFETIME = timedelta(hours=1)
"""The controller manager deletes an approved request after this."""
_HEARTBEAT = timedelta(seconds=10)
_OWNED_KINDS = {
    "Deployment": "ReplicaSet",
    "DeploymentConfig": "ReplicationController",
    **dict.fromkeys(("ReplicaSet", "ReplicationController", "StatefulSet", "DaemonSet", "Job"), "Pod"),
}


class Observation:
    """Making one costs nothing. It reads the index on demand, so the index must not change meanwhile."""

    def __init__(
        self,
        index: ObjectIndex,
        now: datetime,
        thresholds: Thresholds,
        simulate: Callable[[Cluster, Thresholds], Rehearsal],
        unknowns: Sequence[Unknown] = (),
    ) -> None:
        self._index, self._thresholds, self._watch_unknowns = index, thresholds, unknowns
        self._workloads = WorkloadObserver(index, now, thresholds)
        self._simulate = simulate
        self.now = now
        self.heartbeat = _HEARTBEAT

    @property
    def unknowns(self) -> Sequence[Unknown]:
        return [*filter(None, map(self._index.unread, self._kinds_needed())), *self._watch_unknowns]

    @property
    def snapshot(self) -> Snapshot:
        return Snapshot(self._index.cluster(self.now))

    @property
    def locked_nodes(self) -> Sequence[NodeState]:
        return [self._state(node) for node in self._index.nodes.lookup(_by_annotation, LOCK_ANNOTATION)]

    def node_named(self, name: str) -> NodeState | None:
        node = self._index.nodes.get(name)
        return self._state(node) if node else None

    def deleted_node(self, name: str) -> NodeRef | None:
        return machine_owners.deleted_node(self._index, name)

    def node(self, node: NodeRef) -> NodeState | None:
        found = find_node(self._index, node)
        return self._state(found) if found else None

    def nodes_with_same_name(self, node: NodeRef) -> Sequence[NodeState]:
        found = self._index.nodes.get(node.name)
        return [self._state(found)] if found and not find_node(self._index, node) else []

    def nodes_on(self, instance: str) -> Sequence[NodeState]:
        return [self._state(node) for node in self._index.nodes_on(instance)]

    def replicas_on(self, node: NodeRef) -> Sequence[ReplicaState]:
        """Pods are bound by name, so those of a name that was used again are the new Node's."""
        if self._index.nodes.get(node.name) is not find_node(self._index, node):
            return []
        return [self._workloads.replica(pod) for pod in self._workloads.on(node.name)]

    def system_workloads_on(self, node: NodeRef) -> Mapping[str, bool]:
        return daemon_sets_on(self._index, node.name) if find_node(self._index, node) else {}

    def may_need(self, node: NodeRef, key: str) -> bool:
        found = find_node(self._index, node)
        return found is not None and may_need(self._index, found, key)

    def data_in_use(self, node: NodeRef) -> Sequence[LocalVolume]:
        return list(local_data_search.data_in_use(self._index, node.name))

    def data_on(self, node: NodeRef, member: GroupMember | None) -> Sequence[LocalVolume]:
        return local_data_search.data_on(self._index, node, member)

    def workload(self, key: str) -> WorkloadState | None:
        return self._workloads.state(key)

    def machine_of(self, node: NodeRef) -> MachineState | None:
        return machine_owners.machine_of(self._index, node, self.now)

    def machine(self, machine: MachineRef) -> MachineState | None:
        return machine_owners.machine(self._index, machine, self.now)

    def machine_sets(self) -> Mapping[str, GroupState]:
        return machine_owners.group_states(self._index)

    def unread_sets(self) -> Sequence[Unknown]:
        return machine_owners.unread_sets(self._index)

    def left_behind(self) -> Mapping[str, Sequence[GroupMember]]:
        return machine_owners.left_behind(self._index)

    def member_node(self, member: GroupMember) -> NodeRef:
        return machine_owners.member_node(self._index, member)

    def signing_requests(self) -> Sequence[SigningRequest]:
        return _pending_csrs(self._index.cluster(self.now))

    def remediation_for(self, finding: Finding, subject: str) -> Remediation:
        return remediation_for(self._index, self.now, finding, subject)

    def rehearsal(self) -> Rehearsal:
        return self._simulate(self.snapshot.cluster, self._thresholds)

    def _state(self, node: Node) -> NodeState:
        index = self._index
        state = node_state(index, node, self.now, self._thresholds.stale_lease, machine_owners.deleting(index, node))
        reason = machine_owners.out_of_reach(index, node)
        return replace(state, out_of_reach=reason) if reason else state

    def _kinds_needed(self) -> Iterator[str]:
        """A kind of owner matters only if something has such an owner."""
        index = self._index
        yield from ("Node", "Pod", "PodDisruptionBudget")
        for owner, owned in _OWNED_KINDS.items():
            if owner in index.missing_kinds and index.tables[owned].lookup(by_owner, owner):
                yield owner
        if index.machines or index.machine_sets or index.nodes.lookup(_by_annotation, MACHINE_ANNOTATION):
            yield "Machine"


def _by_annotation(node: Node) -> Iterator[str]:
    return (key for key in (LOCK_ANNOTATION, MACHINE_ANNOTATION) if key in node.metadata.annotations)


def _pending_csrs(cluster: Cluster) -> list[SigningRequest]:
    pending = [unissued for unissued in unissued_csrs(cluster, timedelta(0)) if unissued.csr.is_pending]
    approved = (
        csr
        for csr in cluster.csrs
        if csr.approval and cluster.since(csr.metadata.creation_timestamp) < _APPROVED_LIFETIME
    )
    granted = Counter(map(_identity_asked, approved) if pending else ())
    return [
        SigningRequest(
            step=ApproveCsr(unissued.csr.subject, identity(unissued.csr.metadata)),
            identity=(asked := _identity_asked(unissued.csr)),
            age=cluster.since(unissued.csr.metadata.creation_timestamp),
            objection=_objection(unissued.review),
            granted=granted[asked],
            unverified_identity=identity_to_confirm(unissued.csr, unissued.request, unissued.review, cluster),
        )
        for unissued in pending
    ]


def _identity_asked(csr: CSR) -> str:
    request = parse_x509_request(csr)
    name = (request.node_name if request else "") or node_name_of_user(csr.spec.username)
    return f"the {csr.purpose} certificate of {name.lower() or csr.spec.username}"


def _objection(review: CsrReview) -> str | None:
    if review.verdict is CsrVerdict.NO_APPROVER:
        return "no Machine vouches for it, and its Node reports no provider ID"
    return None if review.verdict is CsrVerdict.APPROVABLE else review.reason
