"""A cluster's nodes, workloads and pods as the web pages show them."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from functools import cached_property

from muster.engines.kubernetes.cluster import Cluster
from muster.engines.kubernetes.controllers.node_liveness import NodeLiveness
from muster.engines.kubernetes.controllers.node_pools import pools_of
from muster.engines.kubernetes.controllers.workloads import Owners
from muster.engines.kubernetes.drain_signs import drains_under_way
from muster.engines.kubernetes.objects.cluster_api import ClusterApiMachine
from muster.engines.kubernetes.objects.csr import CSR, node_name_of_user, parse_x509_request
from muster.engines.kubernetes.objects.kinds import owner_of
from muster.engines.kubernetes.objects.machine import Machine
from muster.engines.kubernetes.objects.metadata import Condition
from muster.engines.kubernetes.objects.node import KARPENTER_KEYS, SCALING_DOWN_KEY, Node
from muster.engines.kubernetes.objects.node_conditions import pressure_of, problem_of
from muster.engines.kubernetes.objects.pod import Pod
from muster.engines.kubernetes.search_terms import search_terms
from muster.engines.kubernetes.selected_keys import SelectedKeys
from muster.engines.kubernetes.workload_readiness import WorkloadReadiness
from muster.grouping import group_by
from muster.model.cluster_view import (
    DrainUnderWay,
    NodeCondition,
    NodeDetails,
    NodeEvent,
    NodeHealth,
    NodeRelatedObject,
    NodeSummary,
    NodeTransit,
    ReplicaSummary,
    WorkloadSummary,
)
from muster.model.search_terms import SearchTerms
from muster.model.thresholds import Thresholds
from muster.text.secret_redaction import without_secrets
from muster.text.wording import format_duration

_KINDS_IN_DETAILS = ("Pod", "Machine", "CertificateSigningRequest")
_FIRST_REPORT = timedelta(seconds=10)
"""A Node that was never ready has had its Ready condition since this soon after it was created."""


class ClusterView:
    def __init__(self, cluster: Cluster, thresholds: Thresholds) -> None:
        self._cluster = cluster
        self._kubelets = NodeLiveness(cluster, thresholds.stale_lease)
        self._owners, self._thresholds = Owners(cluster), thresholds

    @cached_property
    def nodes(self) -> Mapping[str, NodeSummary]:
        pools = pools_of(self._cluster, self._kubelets.dead)
        return {node.name: self._summary(node, pools[node.name].name) for node in self._cluster.nodes}

    @cached_property
    def workloads(self) -> Sequence[str]:
        known = self._owners.workloads
        return sorted(subject for subject, workload in known.items() if owner_of(workload) not in known)

    @cached_property
    def search_terms(self) -> SearchTerms:
        return search_terms(self._cluster, self._selection)

    @cached_property
    def drains(self) -> Mapping[str, DrainUnderWay]:
        return dict(drains_under_way(self._cluster, self._owners, self._thresholds))

    @cached_property
    def _selection(self) -> SelectedKeys:
        return SelectedKeys(self._cluster)

    @property
    def has_machines(self) -> bool:
        return bool(self._cluster.every_machine or self._cluster.node_claims)

    def workload_summary(self, subject: str) -> WorkloadSummary | None:
        workload = self._owners.workloads.get(subject)
        return self._readiness.of(workload, self._owners.pods_of(subject)) if workload else None

    def lone_unready_replicas(self) -> Mapping[str, datetime | None]:
        known = self._owners.workloads
        unready = (pod for pod in self._cluster.pods if not pod.is_ready and self._readiness.has_stopped_serving(pod))
        return {
            pod.subject: self._cluster.readiness_changed(pod)
            for pod in unready
            if self._owners.owner_chain(pod)[-1] not in known
        }

    def workloads_of(self, subject: str) -> Sequence[str]:
        known = self._owners.workloads
        if subject.startswith("pod/") and (pod := self._pods.get(subject)):
            return self._owners.owner_chain(pod)[1:]
        owner = owner_of(known[subject]) if subject in known else None
        return [owner] if owner else []

    @cached_property
    def _pods(self) -> Mapping[str, Pod]:
        return {pod.subject: pod for pod in self._cluster.pods}

    @cached_property
    def _readiness(self) -> WorkloadReadiness:
        in_transit = {name for name, node in self.nodes.items() if node.transit}
        return WorkloadReadiness(self._cluster, self._kubelets, self._thresholds.replica_pending, in_transit)

    def node_details(self, node: str) -> NodeDetails:
        cluster = self._cluster
        found = cluster.node_named[node]
        return NodeDetails(
            instance=found.spec.provider_id or None,
            facts=tuple((name, value) for name, value in self._facts(found) if value),
            labels={key: self._selection.shown(key, value) for key, value in found.metadata.labels.items()},
            replicas=tuple(self._replica(pod) for pod in cluster.pods_on.get(node, ()) if not pod.is_finished),
            conditions=tuple(self._condition(found, condition) for condition in found.status.conditions),
            events=self._events(node),
            machines=tuple(_machine(machine) for machine in cluster.every_machine if machine.node_name == node),
            certificates=tuple(map(self._certificate, self._requests.get(node, ()))),
            unknown=tuple(cluster.unread(kind) for kind in _KINDS_IN_DETAILS if not cluster.is_complete(kind)),
        )

    def replicas_of(self, subject: str) -> Sequence[ReplicaSummary]:
        pods = self._owners.pods_of(subject) if "/" in subject else ()
        return [self._replica(pod) for pod in pods if not pod.is_finished]

    def _summary(self, node: Node, pool: str) -> NodeSummary:
        cluster = self._cluster
        health, state = self._health(node)
        if node.spec.unschedulable:
            health, state = NodeHealth.CORDONED if health is NodeHealth.READY else health, f"{state}, cordoned"
        pods = cluster.pods_on.get(node.name, ())
        return NodeSummary(
            name=node.name,
            zone=node.zone,
            pool=pool,
            health=health,
            state=state,
            replicas=sum(not pod.is_finished for pod in pods) if cluster.is_complete("Pod") else None,
            since=self._unwell_since(node) if health in (NodeHealth.DOWN, NodeHealth.AILING) else None,
            transit=None if health in (NodeHealth.READY, NodeHealth.CORDONED) else self._transit(node),
        )

    def _unwell_since(self, node: Node) -> datetime | None:
        cluster = self._cluster
        if node.name in self._kubelets.dead:
            return min(filter(None, (cluster.renewals.get(node.name), node.silent_since)), default=None)
        conditions = (self._condition(node, condition) for condition in node.status.conditions)
        return min((found.since for found in conditions if found.is_well is False and found.since), default=None)

    def _transit(self, node: Node) -> NodeTransit | None:
        """Only for as long as a node takes to come or to go."""
        cluster, created = self._cluster, node.metadata.creation_timestamp
        is_removed = (
            node.is_deleting
            or any(taint.key in (SCALING_DOWN_KEY, *KARPENTER_KEYS) for taint in node.spec.taints)
            or node.name in self._losing_their_machine
        )
        if is_removed and not self._holds_replicas(node):
            return NodeTransit.LEAVING if cluster.since(self._unwell_since(node)) < self._thresholds.node_down else None
        is_new = created and cluster.now and cluster.since(created) < self._thresholds.node_down
        changed = cluster.readiness_changed(node)
        was_ready = node.is_ready or (created and changed and changed - created > _FIRST_REPORT)
        is_silent = node.name in self._kubelets.dead and node.condition("Ready") is not None
        return NodeTransit.JOINING if is_new and not (was_ready or is_silent) else None

    @cached_property
    def _losing_their_machine(self) -> set[str]:
        return {machine.node_name for machine in self._cluster.every_machine if machine.is_deleting}

    def _holds_replicas(self, node: Node) -> bool:
        owners = (pod.metadata.controller for pod in self._cluster.pods_on.get(node.name, ()) if not pod.is_finished)
        return any(not owner or owner.kind not in ("DaemonSet", "Node") for owner in owners)

    def _condition(self, node: Node, condition: Condition) -> NodeCondition:
        name, status, changed = condition.type, condition.status, condition.last_transition_time
        is_well: bool | None = None
        if pressure_of(name, status) or problem_of(name, status) or (name == "Ready" and status != "True"):
            is_well = False
        elif node.name not in self._kubelets.dead and status in ("True", "False"):
            opposite = str(status == "False")
            is_well = True if name == "Ready" or pressure_of(name, opposite) or problem_of(name, opposite) else None
        return NodeCondition(
            name=name,
            status=status,
            is_well=is_well,
            message=without_secrets(condition.message) or condition.reason,
            # It is the node controller that says Unknown, by its own clock.
            since=changed if status == "Unknown" else self._cluster.kubelet_time(node, changed),
        )

    def _events(self, node: str) -> tuple[NodeEvent, ...]:
        cluster = self._cluster
        about = ((event, event.involved_object) for event in cluster.events)
        own = [event for event, subject in about if subject.name == node and subject.kind == "Node"]
        own.sort(key=lambda event: cluster.since(event.last_seen))
        return tuple(
            NodeEvent(at=event.last_seen, reason=event.reason, message=without_secrets(event.message)) for event in own
        )

    def _health(self, node: Node) -> tuple[NodeHealth, str]:
        if node.condition("Ready") is None:
            return NodeHealth.UNKNOWN, "reports no state"
        if sign := self._kubelets.dead.get(node.name):
            return NodeHealth.DOWN, f"kubelet {sign}"
        if not node.is_ready:
            return NodeHealth.DOWN, "not ready"
        stated = ((condition.type, condition.status) for condition in node.status.conditions)
        faults = (pair for pair in stated if pressure_of(*pair) or problem_of(*pair))
        if problems := [name if status == "True" else f"{name}={status}" for name, status in faults]:
            return NodeHealth.AILING, ", ".join(problems)
        return NodeHealth.READY, "ready"

    def _facts(self, node: Node) -> Iterator[tuple[str, str]]:
        cluster, room = self._cluster, node.status.allocatable
        addresses = dict.fromkeys(entry.address for entry in node.status.addresses if entry.address)
        yield "Addresses", ", ".join(addresses)
        yield "Allocatable", ", ".join(f"{name} {room[name]}" for name in ("cpu", "memory", "pods") if name in room)
        yield "Taints", ", ".join(map(str, node.spec.taints))
        if cluster.now and (renewed := cluster.renewals.get(node.name)):
            yield "Lease renewed", f"{format_duration(cluster.since(renewed))} before the reading"
        if cluster.now and (created := node.metadata.creation_timestamp):
            yield "Age", format_duration(cluster.since(created))

    def _replica(self, pod: Pod) -> ReplicaSummary:
        is_ready = self._kubelets.is_serving(pod)
        return ReplicaSummary(
            subject=pod.subject,
            workload=self._owners.owner_chain(pod)[-1],
            node=pod.spec.node_name or None,
            state="ready" if is_ready else _why_not_ready(pod),
            is_ready=is_ready,
        )

    @cached_property
    def _requests(self) -> Mapping[str, Sequence[CSR]]:
        """By node name, newest first."""
        requests = (csr for csr in self._cluster.csrs if csr.purpose)
        return group_by(sorted(requests, key=lambda csr: -csr.metadata.age_order), _requesting_node)

    def _certificate(self, csr: CSR) -> NodeRelatedObject:
        if csr.is_issued or csr.is_pending:
            state = "issued" if csr.is_issued else "pending"
        else:
            state = csr.refusal.type.lower() if csr.refusal else "approved, not issued"
        if self._cluster.now and (asked := csr.metadata.creation_timestamp):
            state += f", asked {format_duration(self._cluster.since(asked))} before the reading"
        return NodeRelatedObject(csr.subject, f"{csr.purpose}, {state}")


def _requesting_node(csr: CSR) -> str:
    request = parse_x509_request(csr)
    return (request.node_name if request else "") or node_name_of_user(csr.spec.username)


def _why_not_ready(pod: Pod) -> str:
    if pod.is_terminating:
        return "terminating"
    if pod.is_waiting:
        return "waits for a node"
    if pod.is_ready:
        return "on a silent node"
    statuses = pod.status.all_containers
    return next((status.state.waiting.reason for status in statuses if status.state.waiting), "") or "not ready"


def _machine(machine: Machine | ClusterApiMachine) -> NodeRelatedObject:
    phase = "Deleting" if machine.is_deleting else machine.status.phase or "no phase"
    power = machine.status.provider_status.instance_state if isinstance(machine, Machine) else ""
    return NodeRelatedObject(machine.subject, f"{phase}, instance {power}" if power else phase)
