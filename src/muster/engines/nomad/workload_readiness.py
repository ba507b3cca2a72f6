"""How many of the allocations that a job wants are running, and whether a lack is only that of an ordinary change.

A deployment or a drain leaves a job with fewer running allocations than it wants, for a while. That is ordinary as long
as each of those that do not run is starting for the first time. Any other makes the job short at once, and so does a
missing allocation. Groups are counted apart, so that the canaries of one do not make up for another's lack.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from functools import cached_property

from muster.engines.nomad.cluster import Cluster, Kind
from muster.engines.nomad.controllers.failing_allocations import is_running_in_full
from muster.engines.nomad.controllers.replacement import count_replicas, is_unreplaced_failure
from muster.engines.nomad.controllers.system_jobs import SystemJobs
from muster.engines.nomad.objects.allocation import Allocation
from muster.engines.nomad.objects.job import Job
from muster.engines.nomad.objects.timestamps import NANOSECONDS
from muster.grouping import group_by
from muster.model.cluster_view import Readiness, WorkloadSummary

_SCHEDULING = timedelta(seconds=5)
"""The scheduler has placed a new version of a job by then."""


def moment(epoch_seconds: float) -> datetime | None:
    return datetime.fromtimestamp(epoch_seconds, UTC) if 0 < epoch_seconds < 2**37 else None


def allocation_state(cluster: Cluster, allocation: Allocation) -> str:
    """Only one that serves is called `running`."""
    if allocation.client_status != "running":
        return allocation.client_status or "unknown"
    if not allocation.is_wanted:
        return "stopping"
    if allocation.health is False:
        return "unhealthy"
    if (node := cluster.node_by_id.get(allocation.node_id)) and node.is_silent:
        return "on a silent node"
    return "running" if is_running_in_full(cluster, allocation) else "not ready"


class WorkloadReadiness:
    def __init__(self, cluster: Cluster, patience: timedelta) -> None:
        self._cluster, self._patience = cluster, patience

    def of(self, job: Job) -> WorkloadSummary:
        cluster = self._cluster
        own = group_by(cluster.allocations_of(job), lambda allocation: allocation.task_group)
        counts = self._wanted(job, own)
        if not cluster.is_complete(Kind.ALLOCATIONS):
            return WorkloadSummary(Readiness.UNKNOWN, None, sum(counts.values()))
        total, readiness = 0, Readiness.READY
        times: list[datetime | None] = []
        for name, wanted in counts.items():
            placed = [allocation for allocation in own.get(name, ()) if allocation.is_wanted]
            unready = [allocation for allocation in placed if allocation_state(cluster, allocation) != "running"]
            ready = len(placed) - len(unready)
            total += min(ready, wanted)
            troubled = [allocation for allocation in unready if not self._is_starting(allocation)]
            if ready >= wanted:
                # One on a disconnected node stays beside its replacement, and it is the node that is at fault.
                failing = [allocation for allocation in troubled if allocation.client_status != "unknown"]
                if failing and not job.is_batch and readiness is not Readiness.SHORT:
                    readiness = Readiness.FAILING
                    times += map(self._unready_since, failing)
                continue
            lacks_one = len(placed) < wanted and not self._is_placing(job, placed)
            if not job.is_batch and (troubled or lacks_one):
                readiness = Readiness.SHORT
                times += map(self._unready_since, (*troubled, *filter(is_unreplaced_failure, own.get(name, ()))))
            elif readiness is Readiness.READY:
                readiness = Readiness.CHANGING
        return WorkloadSummary(readiness, total, sum(counts.values()), min(filter(None, times), default=None))

    def _wanted(self, job: Job, own: Mapping[str, Sequence[Allocation]]) -> dict[str, int]:
        """By group."""
        if job.stop or job.is_parent:
            return {}
        if job.is_stub:
            summary = (job.job_summary.summary or {}) if job.job_summary else {}
            stated = {name: counts.queued for name, counts in summary.items()}
            return {
                name: stated.get(name, 0) + sum(allocation.is_wanted for allocation in own.get(name, ()))
                for name in (*stated, *own)
            }
        counts = {}
        for group in job.task_groups or ():
            name, wanted = group.name or "", count_replicas(self._cluster, job, group).wanted
            if wanted is None:
                hosts = {allocation.node_id for allocation in own.get(name, ()) if allocation.is_wanted}
                wanted = len(hosts | self._suited_nodes.get((job.key, name), set()))
            counts[name] = wanted
        return counts

    @cached_property
    def _suited_nodes(self) -> Mapping[tuple[tuple[str, str], str], set[str]]:
        """By system job and group, the IDs of the nodes on which it should run now."""
        system_jobs, suited = SystemJobs(self._cluster), defaultdict(set)
        for job in self._cluster.jobs:
            system_jobs.set(job.key, job)
        for node in self._cluster.nodes:
            for requirements in system_jobs.suited_to(node):
                suited[requirements.key].add(node.id)
        return suited

    def _is_starting(self, allocation: Allocation) -> bool:
        tasks = filter(None, (allocation.task_states or {}).values())
        node = self._cluster.node_by_id.get(allocation.node_id)
        return (
            self._is_within(allocation.create_time, self._patience)
            and allocation.health is None
            and not (node and node.is_silent)
            and not any(task.has_crashed or task.failure for task in tasks)
        )

    def _is_placing(self, job: Job, placed: Sequence[Allocation]) -> bool:
        """A larger count takes effect only once the canaries are promoted."""
        has_canaries = any(allocation.is_canary for allocation in placed)
        return has_canaries or self._is_within(job.submit_time or 0, _SCHEDULING)

    def _is_within(self, nanoseconds: int, span: timedelta) -> bool:
        age = self._cluster.age(nanoseconds / NANOSECONDS)
        return age is not None and age < span

    def _unready_since(self, allocation: Allocation) -> datetime | None:
        node = self._cluster.node_by_id.get(allocation.node_id)
        if node and node.is_silent:
            return moment(node.status_updated_at)
        checks = self._cluster.checks_by_allocation_id.get(allocation.id)
        if checks and checks.failing:
            return moment(checks.failing_since)
        is_pending = allocation.client_status == "pending" and allocation.health is None
        return moment((allocation.create_time if is_pending else allocation.modify_time) / NANOSECONDS)
