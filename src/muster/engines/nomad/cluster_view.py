"""A cluster's nodes, jobs and allocations as the web pages show them."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from functools import cached_property

from muster.engines.nomad.cluster import NO_ID, Cluster, Kind
from muster.engines.nomad.objects.allocation import Allocation
from muster.engines.nomad.objects.node import Node, PasteCoverage
from muster.engines.nomad.objects.probe import instance_of
from muster.engines.nomad.objects.timestamps import exact_seconds
from muster.engines.nomad.rules.down_nodes import superseded_pairs
from muster.engines.nomad.search_terms import search_terms
from muster.engines.nomad.selected_keys import SelectedKeys
from muster.engines.nomad.workload_readiness import WorkloadReadiness, allocation_state, moment
from muster.model.cluster_view import (
    DrainUnderWay,
    NodeCondition,
    NodeDetails,
    NodeEvent,
    NodeHealth,
    NodeSummary,
    NodeTransit,
    ReplicaSummary,
    WorkloadSummary,
)
from muster.model.search_terms import SearchTerms
from muster.model.thresholds import Thresholds
from muster.text.secret_redaction import without_secrets
from muster.text.wording import listed

_HEALTH_BY_STATUS = {
    "ready": NodeHealth.READY,
    "initializing": NodeHealth.AILING,
    "down": NodeHealth.DOWN,
    "disconnected": NodeHealth.DOWN,
}


class ClusterView:
    def __init__(self, cluster: Cluster, thresholds: Thresholds) -> None:
        self._cluster, self._thresholds = cluster, thresholds
        self._readiness = WorkloadReadiness(cluster, thresholds.replica_pending)
        self._named = dict(zip(cluster.node_names, cluster.nodes, strict=True))

    @cached_property
    def nodes(self) -> Mapping[str, NodeSummary]:
        return {name: self._summary(name, node) for name, node in self._named.items()}

    @cached_property
    def workloads(self) -> Sequence[str]:
        return sorted(self._cluster.job_by_subject)

    @cached_property
    def search_terms(self) -> SearchTerms:
        return search_terms(self._cluster, self._selection)

    @cached_property
    def drains(self) -> Mapping[str, DrainUnderWay]:
        """muster, like some scripts, drains an ineligible node by stopping its allocations itself."""
        cluster, found = self._cluster, {}
        for name, node in self._named.items():
            if node.drain or node.scheduling_eligibility == "ineligible":
                live = ((own, cluster.job_of(own)) for own in cluster.allocations_on(node) if own.is_live)
                left = [own for own, job in live if not (job and job.type == "system")]
                if node.drain or any(own.is_migrating for own in left):
                    found[name] = DrainUnderWay("Nomad" if node.drain else None, len(left))
        return found

    @cached_property
    def _selection(self) -> SelectedKeys:
        return SelectedKeys(self._cluster)

    @property
    def has_machines(self) -> bool:
        return False

    def workload_summary(self, subject: str) -> WorkloadSummary | None:
        job = self._cluster.job_by_subject.get(subject)
        return self._readiness.of(job) if job else None

    def lone_unready_replicas(self) -> Mapping[str, datetime | None]:
        return {}

    def workloads_of(self, subject: str) -> Sequence[str]:
        cluster, (kind, _, name) = self._cluster, subject.partition("/")
        if kind == "allocation" and (allocation := cluster.allocation_by_subject.get(subject)):
            owner = f"job/{allocation.namespace}/{allocation.job_id}"
        elif kind == "group":
            owner = f"job/{name.rpartition('/')[0]}"
        elif (job := cluster.job_by_subject.get(subject)) and job.parent_id:
            return [f"job/{job.namespace}/{job.parent_id}"]
        else:
            return []
        return [owner, *self.workloads_of(owner)]

    def node_details(self, node: str) -> NodeDetails:
        cluster, found = self._cluster, self._named[node]
        unknown = [cluster.node_unread(found)] if found.is_stub else []
        unknown += () if cluster.is_complete(Kind.ALLOCATIONS) else [cluster.unread(Kind.ALLOCATIONS)]
        # Nomad ends a dead node's allocations at once, and only they tell what its death touched.
        shown = (
            own
            for own in cluster.allocations_on(found)
            if own.is_live or (found.is_silent and own.client_status == "lost")
        )
        return NodeDetails(
            instance=instance_of(found),
            facts=tuple((name, value) for name, value in _facts(found) if value),
            labels={
                f"meta.{key}": self._selection.shown(f"meta.{key}", value) for key, value in (found.meta or {}).items()
            },
            replicas=tuple(map(self._replica, shown)),
            conditions=tuple(_drivers(found)),
            events=tuple(_events(found)),
            unknown=tuple(unknown),
        )

    def replicas_of(self, subject: str) -> Sequence[ReplicaSummary]:
        cluster = self._cluster
        if job := cluster.job_by_subject.get(subject):
            return [self._replica(own) for own in cluster.allocations_of(job) if own.is_live]
        allocation = cluster.allocation_by_subject.get(subject) if subject.startswith("allocation/") else None
        return [self._replica(allocation)] if allocation else []

    def _summary(self, name: str, node: Node) -> NodeSummary:
        cluster = self._cluster
        health, state = _HEALTH_BY_STATUS.get(node.status, NodeHealth.UNKNOWN), node.status or "reports no state"
        if health is NodeHealth.READY and (drivers := self._failed_drivers(node)):
            health, state = NodeHealth.AILING, f"{state}, {listed(drivers)} unhealthy"
        if node.drain or node.scheduling_eligibility == "ineligible":
            health = NodeHealth.CORDONED if health is NodeHealth.READY else health
            state += ", draining" if node.drain else ", ineligible"
        elif health is NodeHealth.READY and node.hides(PasteCoverage.ELIGIBILITY):
            health = NodeHealth.UNKNOWN
        live = sum(allocation.is_live for allocation in cluster.allocations_on(node))
        return NodeSummary(
            name=name,
            zone=node.datacenter,
            pool=node.pool,
            health=health,
            state=state,
            replicas=live if cluster.is_complete(Kind.ALLOCATIONS) else None,
            since=self._unwell_since(node) if health in (NodeHealth.DOWN, NodeHealth.AILING) else None,
            transit=self._transit(node),
        )

    def _failed_drivers(self, node: Node) -> list[str]:
        """Those that its own allocations need. A host often has one that is unhealthy because nobody uses it."""
        failed = {name for name, driver in (node.drivers or {}).items() if driver.detected and not driver.healthy}
        own = self._cluster.allocations_on(node) if failed else ()
        groups = filter(None, (self._cluster.group_of(allocation) for allocation in own if allocation.is_wanted))
        return sorted(failed.intersection(task.driver for group in groups for task in group.tasks or ()))

    def _unwell_since(self, node: Node) -> datetime | None:
        if node.status != "ready":
            return moment(node.status_updated_at)
        return min(
            (driver.since for driver in _drivers(node) if driver.is_well is False and driver.since), default=None
        )

    def _transit(self, node: Node) -> NodeTransit | None:
        """The record of a machine that is gone stays down until garbage collection, a day later."""
        if node.status == "initializing":
            age = self._cluster.age(node.status_updated_at)
            return NodeTransit.JOINING if age is not None and age < self._thresholds.node_down else None
        if node.status != "down":
            return None
        drain = node.last_drain
        is_scaled_in = drain and drain.is_autoscalers and node.scheduling_eligibility == "ineligible"
        return NodeTransit.LEAVING if is_scaled_in or node.id in self._superseded else None

    @cached_property
    def _superseded(self) -> set[str]:
        return {old.id for old, _ in superseded_pairs(self._cluster)}

    def _replica(self, allocation: Allocation) -> ReplicaSummary:
        cluster = self._cluster
        node = cluster.node_by_id.get(allocation.node_id)
        state = allocation_state(cluster, allocation)
        return ReplicaSummary(
            subject=cluster.allocation_subject(allocation),
            workload=f"job/{allocation.namespace}/{allocation.job_id}",
            node=cluster.node_name(node) if node else allocation.node_name or None,
            state=state,
            is_ready=state == "running",
        )


def _drivers(node: Node) -> Iterator[NodeCondition]:
    """What a silent node last said of a driver may no longer hold."""
    changed = {event.driver: event.timestamp for event in node.events or ()}
    for name, driver in sorted((node.drivers or {}).items(), key=lambda pair: (not pair[1].detected, pair[0])):
        status = "not detected" if not driver.detected else "healthy" if driver.healthy else "unhealthy"
        message = without_secrets(driver.health_description)
        yield NodeCondition(
            name=name,
            status=status,
            is_well=driver.healthy if driver.detected and not node.is_silent else None,
            message="" if message.lower() == status else message,
            since=moment(exact_seconds(changed.get(name))),
        )


def _events(node: Node) -> Iterator[NodeEvent]:
    for event in reversed(node.events or ()):
        at, message = moment(exact_seconds(event.timestamp)), without_secrets(event.message)
        if event.driver:
            yield NodeEvent(at=at, reason=f"Driver {event.driver}", message=message)
        else:
            yield NodeEvent(at=at, reason=message)


def _facts(node: Node) -> Iterator[tuple[str, str]]:
    yield "ID", "" if node.id.startswith(NO_ID) else node.id
    yield "Address", node.http_addr or node.address
    yield "Class", node.node_class
    yield "Version", (node.attributes or {}).get("nomad.version", "")
    yield "Host volumes", ", ".join(sorted(node.host_volumes or ()))
    yield "Host networks", ", ".join(sorted(node.host_networks or ()))
