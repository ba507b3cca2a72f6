"""A job's group as a drain finds it: its replicas, and how many of them the `migrate` limit counts."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from msgspec import Struct

from muster.engines.common.node_bitset import NodeSet
from muster.engines.nomad.cluster import Cluster, Kind
from muster.engines.nomad.controllers.allocation_health import GroupHealth, VersionHealth, is_plainly_ready
from muster.engines.nomad.controllers.migrate import (
    DrainBehavior,
    MigrateLimits,
    awaits_health_result,
    counts_toward_limit,
    migrate_limits_of,
)
from muster.engines.nomad.controllers.replacement import (
    MAX_PENDING_PER_GROUP,
    TASK_TRANSITION_SECONDS,
    count_replicas,
    is_unreplaced_failure,
    replacements_fail,
)
from muster.engines.nomad.objects.allocation import Allocation, CheckResults
from muster.engines.nomad.objects.job import Job, TaskGroup
from muster.engines.nomad.objects.local_volumes import data_written_by
from muster.engines.nomad.scheduler.allocation_usage import AllocationUsage, JobKey, usage_of
from muster.engines.nomad.scheduler.fleet import Fleet
from muster.engines.nomad.scheduler.group_requirements import GroupRequirements
from muster.engines.nomad.scheduler.node_capacity import Dimension
from muster.engines.nomad.scheduler.node_requirements import Eligible, NodeRequirement, Ready
from muster.engines.nomad.scheduler.port_requirements import DynamicPorts, StaticPort, TaskPorts
from muster.engines.nomad.scheduler.resource_requirements import (
    AllocationSlot,
    DeviceRequests,
    DistinctHosts,
    ReservedCores,
    ResourceAmount,
)
from muster.engines.nomad.scheduler.volume_requirements import HasHostVolume

_COUNTED_NEEDS = NodeRequirement | ResourceAmount | DistinctHosts | DynamicPorts | AllocationSlot | HasHostVolume
_PORT_NEEDS = (StaticPort, DynamicPorts, TaskPorts)
_OF_THE_JOB = ("subject", "count", "limits", "health", "may_write_data")
_OF_THE_NEEDS = (
    "requirements",
    "amounts",
    "size",
    "keeps_apart",
    "is_exclusive",
    "port_needs",
    "needs_only_amounts",
    "usage",
)
"""Cached properties, by what they depend on."""


class ForecastAllocation(Struct, frozen=True, gc=False):
    allocation: Allocation | None = None
    """None for one that waits for its first node."""
    node: int | None = None
    counted: bool = False
    """Whether the `migrate` limit counts it, now or as soon as it has started."""
    serving: bool = False
    fails: bool = False
    """It takes the place of one that failed, and cannot be relied on to do better."""
    assigned_node: int | None = None
    """For one that waits in a long queue, the node on which a drain finds it placed."""
    is_plainly_ready: bool = False
    """Nothing about its health needs a closer look."""

    @property
    def is_canary(self) -> bool:
        return bool(self.allocation and self.allocation.is_canary)

    @property
    def is_migrating(self) -> bool:
        return bool(self.allocation and self.allocation.is_migrating)

    @property
    def number(self) -> int | None:
        return self.allocation.index if self.allocation else None


@dataclass(frozen=True, eq=False)
class ForecastGroup:
    cluster: Cluster
    job: Job
    group: TaskGroup
    behavior: DrainBehavior
    silent: NodeSet
    """The nodes whose agents do nothing."""
    requirements_for: Callable[[Job, TaskGroup], GroupRequirements]

    def on(
        self,
        cluster: Cluster,
        changed: Iterable[Allocation],
        requirements_for: Callable[[Job, TaskGroup], GroupRequirements],
        *,
        same_needs: bool,
    ) -> "ForecastGroup":
        """The same group, in a cluster in which these allocations of it are new or different."""
        later = ForecastGroup(cluster, self.job, self.group, self.behavior, self.silent, requirements_for)
        known = vars(self)
        kept = _OF_THE_JOB + _OF_THE_NEEDS if same_needs and not self.job.earlier_versions else _OF_THE_JOB
        vars(later).update({name: known[name] for name in kept if name in known})
        if "replicas" in known:
            replicas = vars(later)["replicas"] = self.replicas.copy()
            for allocation in changed:
                if allocation.is_wanted:
                    replicas[allocation.id] = later._replica(allocation)
                else:
                    replicas.pop(allocation.id, None)
        return later

    @cached_property
    def subject(self) -> str:
        return self.cluster.job_subject(self.job)

    @cached_property
    def count(self) -> int:
        return self.group.wanted

    @cached_property
    def requirements(self) -> GroupRequirements:
        """Those of the version that Nomad would place, or else of the latest."""
        earlier = self.job.at_version(self.next_version[0]) if self.job.earlier_versions else None
        group = earlier.group(self.group.name or "") if earlier else None
        if earlier and group:
            return self.requirements_for(earlier, group)
        return self.requirements_for(self.job, self.group)

    @cached_property
    def amounts(self) -> dict[Dimension, int]:
        """What a replica asks for, without the MHz of reserved cores."""
        return {need.dimension: need.size for need in self.requirements.needs if isinstance(need, ResourceAmount)}

    @cached_property
    def size(self) -> tuple[int, ...]:
        """Its amounts, with one for each dimension."""
        return tuple([self.amounts.get(dimension, 0) for dimension in Dimension])

    @cached_property
    def keeps_apart(self) -> tuple[tuple[JobKey, str | None], ...]:
        """The job, or the group of it, with which a replica shares no node."""
        return tuple([(need.job, need.group) for need in self.requirements.needs if isinstance(need, DistinctHosts)])

    @cached_property
    def is_exclusive(self) -> bool:
        """Whether a replica may take something that a node has only one of."""
        needs = self.requirements.needs
        return bool(self.requirements.volumes or self.static_ports) or any(
            isinstance(need, TaskPorts | DeviceRequests) for need in needs
        )

    @cached_property
    def port_needs(self) -> Sequence[StaticPort | DynamicPorts | TaskPorts]:
        return [need for need in self.requirements.needs if isinstance(need, _PORT_NEEDS)]

    @cached_property
    def static_ports(self) -> frozenset[int]:
        needs = self.port_needs
        of_tasks = (port for need in needs if isinstance(need, TaskPorts) for port in need.static)
        return frozenset((*(need.port for need in needs if isinstance(need, StaticPort)), *of_tasks))

    @cached_property
    def reserves_cores(self) -> bool:
        return any(isinstance(need, ReservedCores) for need in self.requirements.needs)

    @cached_property
    def needs_only_amounts(self) -> bool:
        """Whether arrivals close a node to it only by taking CPU, memory or disk, or as its siblings.

        That leaves out the nodes that are short of slots or ports.
        """
        needs = self.requirements.needs
        if self.requirements.per_replica_needs or Dimension.BANDWIDTH in self.amounts:
            return False
        return all(isinstance(need, _COUNTED_NEEDS) for need in needs) and not any(
            need.has_one_writer for need in needs if isinstance(need, HasHostVolume)
        )

    @cached_property
    def usage(self) -> AllocationUsage:
        """What a replica takes on any node, if it `needs_only_amounts`."""
        requirements, (cpu, memory, disk, _) = self.requirements, self.size
        priority, volumes = requirements.priority, requirements.volumes
        return AllocationUsage(*requirements.key, priority=priority, volumes=volumes, cpu=cpu, memory=memory, disk=disk)

    @cached_property
    def may_write_data(self) -> bool:
        """On a purged node every volume counts, so without any there the group leaves none anywhere."""
        return bool(data_written_by(self.job, self.group, 0, None))

    @cached_property
    def limits(self) -> MigrateLimits:
        return migrate_limits_of(self.group)

    @cached_property
    def allocations(self) -> Sequence[Allocation]:
        return self.cluster.allocations_of(self.job, self.group)

    @cached_property
    def health(self) -> GroupHealth:
        cluster = self.cluster
        return GroupHealth(self.job, self.group, cluster.now, cluster.checks_by_allocation_id, cluster.probe_by_node_id)

    @cached_property
    def next_version(self) -> tuple[int | None, VersionHealth]:
        return self.health.next_version(self.allocations)

    def changes_version(self, replicas: Iterable[ForecastAllocation]) -> bool:
        """Whether one of these serves, and would be replaced by a version that is not known to."""
        number, version = self.next_version
        working = (replica.allocation for replica in replicas if replica.serving and replica.allocation)
        return version is not VersionHealth.WORKS and any(alloc.version not in (None, number) for alloc in working)

    @cached_property
    def is_known_to_work(self) -> bool:
        """Whether all of it was read, and its replacements run a version that serves. Most groups are like that."""
        if self.next_version[1] is not VersionHealth.WORKS or self.is_next_version_unread:
            return False
        return not (self.unread_checks or self.cluster.drain_settings_unread(self.job, self.group))

    @property
    def is_next_version_unread(self) -> bool:
        """Whether Nomad would place an earlier version, of which only the allocations are known."""
        return self.job.at_version(self.next_version[0]) is None

    def differs_from_latest(self, replicas: Sequence[ForecastAllocation], fleet: Fleet) -> bool:
        """Whether one of these is larger than the latest version, or is on a node that the latest could not use."""
        fixed = (need for need in self.requirements.shared_needs if not isinstance(need, Ready | Eligible))
        unsuitable = fleet.failing(*(need for need in fixed if not need.cause.is_room))
        if any(replica.node is not None and unsuitable >> replica.node & 1 for replica in replicas):
            return True
        amounts = (need for need in self.requirements.needs if isinstance(need, ResourceAmount) and not need.cores)
        latest = {amount.dimension: amount.size for amount in amounts}
        held = (replica.allocation for replica in replicas if replica.allocation and not replica.is_canary)
        usages = [usage_of(allocation, {}, self.cluster.quirks) for allocation in held]
        latest.pop(Dimension.BANDWIDTH, None)
        return any(getattr(usage, dimension) > size for usage in usages for dimension, size in latest.items())

    def will_serve(self, replaced: ForecastAllocation) -> bool:
        """Whether its replacement will serve. A canary is replaced by a canary."""
        return not replaced.is_canary and self.next_version[1] is not VersionHealth.FAILS

    @cached_property
    def unread_checks(self) -> CheckResults | None:
        """The first check results that could not be read, if any."""
        if not self.cluster.checks:
            return None
        known = (self.health.checks.get(key) for key, replica in self.replicas.items() if not replica.is_canary)
        return next((checks for checks in known if checks and checks.unread), None)

    @cached_property
    def replicas(self) -> dict[str, ForecastAllocation]:
        """By allocation ID."""
        return {allocation.id: self._replica(allocation) for allocation in self.allocations if allocation.is_wanted}

    @cached_property
    def counted(self) -> int:
        if not self.cluster.is_complete(Kind.ALLOCATIONS):
            return max(self.count, len(self.replicas))
        return sum(replica.counted for replica in self.replicas.values())

    @cached_property
    def serving(self) -> int:
        return sum(replica.serving for replica in self.replicas.values())

    @cached_property
    def is_fully_healthy(self) -> bool:
        return self.counted == self.serving == len(self.replicas)

    @cached_property
    def has_migrating_allocations(self) -> bool:
        """Whether some replica has been told to migrate already."""
        return any(replica.is_migrating for replica in self.replicas.values() if not replica.is_plainly_ready)

    @cached_property
    def unhealthy(self) -> int:
        doubtful = [replica.allocation for replica in self.replicas.values() if not replica.is_plainly_ready]
        return sum(bool(alloc and not alloc.is_canary and self.health.failure(alloc)) for alloc in doubtful)

    @cached_property
    def failed(self) -> list[Allocation]:
        """Those that nothing has replaced."""
        running = {allocation.name for allocation in self.allocations if allocation.is_wanted}
        failed = filter(is_unreplaced_failure, self.allocations)
        return list({allocation.name: allocation for allocation in failed if allocation.name not in running}.values())

    @cached_property
    def seconds_per_wave(self) -> float:
        """Seconds from stopping a replica until its replacement has a health result."""
        limits = self.limits
        # Counting the unhealthy is costly, and matters only if none serves.
        failing = 0 if self.serving else self.unhealthy
        will_fail = replacements_fail(self.next_version[1], failing=failing, working=self.serving)
        until_result = limits.healthy_deadline if will_fail else limits.min_healthy_time
        return limits.shutdown_delay + TASK_TRANSITION_SECONDS + until_result

    @cached_property
    def head_start(self) -> float:
        """Seconds until the replicas that are starting now have a health result."""
        is_awaited = any(
            replica.counted and replica.allocation and replica.allocation.health is None
            for replica in self.replicas.values()
            if not replica.is_plainly_ready
        )
        return self.limits.min_healthy_time if is_awaited and self.limits.max_parallel < self.count else 0

    def missing(self) -> list[ForecastAllocation]:
        """The replicas that the scheduler would place now, drain or no drain."""
        wanted = count_replicas(self.cluster, self.job, self.group).wanted or 0
        absent = wanted - len(self.replicas)
        new = [ForecastAllocation()] * min(absent - len(self.failed), MAX_PENDING_PER_GROUP)
        retried = [ForecastAllocation(failed, fails=True) for failed in self.failed if failed.followup_eval_id]
        return (new + retried)[: max(min(absent, MAX_PENDING_PER_GROUP), 0)]

    def _replica(self, allocation: Allocation) -> ForecastAllocation:
        node = self.cluster.node_positions.get(allocation.node_id)
        is_reachable = node is None or not (self.silent and self.silent >> node & 1)
        if is_reachable and is_plainly_ready(allocation, self.cluster.checks_by_allocation_id.get(allocation.id)):
            return ForecastAllocation(allocation, node, counted=True, serving=True, is_plainly_ready=True)
        soon = is_reachable and awaits_health_result(allocation, self.job, self.group, self.cluster.now)
        is_starting = soon and not allocation.is_canary and self.health.is_starting(allocation)
        serves = is_reachable and (is_starting or self.health.serves(allocation))
        return ForecastAllocation(allocation, node, soon or counts_toward_limit(allocation), serves)
