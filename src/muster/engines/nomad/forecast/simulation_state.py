"""The cluster that drains are simulated on. What is the same for every drain is worked out once, here."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain

from muster.engines.common.node_bitset import NodeSet, members, node_set, nodes_by_value
from muster.engines.nomad.cluster import Cluster
from muster.engines.nomad.controllers.migrate import drain_behavior_of
from muster.engines.nomad.forecast.group_migration import GroupMigration
from muster.engines.nomad.forecast.pending_allocations import PendingQueue, pending_queue
from muster.engines.nomad.forecast.task_groups import ForecastAllocation, ForecastGroup
from muster.engines.nomad.objects.allocation import Allocation
from muster.engines.nomad.objects.job import Job, TaskGroup
from muster.engines.nomad.objects.server import ServerMember
from muster.engines.nomad.scheduler.allocation_usage import GroupKey, group_key
from muster.engines.nomad.scheduler.constraint_operators import resolve
from muster.engines.nomad.scheduler.fleet import Fleet
from muster.engines.nomad.scheduler.group_requirements import GroupRequirements, requirements_of
from muster.engines.nomad.scheduler.no_fit_explanation import NoFitExplanation
from muster.engines.nomad.scheduler.node_capacity import Dimension
from muster.engines.nomad.scheduler.resource_requirements import ResourceAmount
from muster.engines.nomad.version_differences import Quirk
from muster.grouping import group_by
from muster.model.finding import FaultSummary
from muster.model.forecast import MoveTime
from muster.model.what_if import DrainOptions

_OF_THE_NODES = ("by_name", "ghost_at", "ghost_nodes", "silent", "draining", "servers")
"""The cached properties that do not depend on allocations."""


@dataclass(frozen=True, kw_only=True, eq=False)
class SimulationState:
    fleet: Fleet
    options: DrainOptions
    ghosts: tuple[FaultSummary, ...] = ()
    """The faults of nodes that Nomad calls ready, and that are not."""
    amended: Mapping[GroupKey, GroupRequirements] = field(default_factory=dict)
    """Groups whose needs a suggested change has altered."""
    cached_migrations: dict[ForecastGroup, dict[int, GroupMigration]] = field(default_factory=dict, init=False)
    """Migrations that have been simulated with room assured, by group and the number of replicas that leave."""
    refusals: dict[tuple[ForecastGroup, int | None], NoFitExplanation] = field(default_factory=dict, init=False)
    """On `queue.start`, by group and, where that matters, the replica's number."""
    move_times: dict[ForecastGroup, MoveTime] = field(default_factory=dict, init=False)
    _candidates: dict[ForecastGroup, NodeSet] = field(default_factory=dict, init=False)
    _by_node: dict[int, list[tuple[ForecastGroup, ForecastAllocation]]] = field(default_factory=dict, init=False)
    _by_property: dict[str, dict[str | None, NodeSet]] = field(default_factory=dict, init=False)

    @property
    def cluster(self) -> Cluster:
        return self.fleet.cluster

    def on(self, cluster: Cluster, amended: Mapping[GroupKey, GroupRequirements] | None = None) -> "SimulationState":
        """The same for a changed cluster, whose nodes keep their places, and perhaps with more groups amended.

        Where only nodes and allocations differ, what was worked out for the others is kept.
        """
        amended = amended or {}
        changes = cluster.follow(self.cluster)
        fleet = self.fleet.after(cluster, changes) if changes else Fleet.of(cluster, self.fleet)
        later = replace(self, fleet=fleet, amended={**self.amended, **amended})
        if changes and not changes.nodes:
            vars(later).update({name: vars(self)[name] for name in _OF_THE_NODES if name in vars(self)})
        if changes and later.silent == self.silent:
            moved = group_by((*changes.edited, *changes.added), group_key)
            later._take_groups(self, moved, {*amended, *self._with_volumes})
        return later

    def _take_groups(
        self,
        earlier: "SimulationState",
        moved: Mapping[GroupKey, Sequence[Allocation]],
        with_other_needs: Set[GroupKey],
    ) -> None:
        workloads, short = dict(earlier.workloads), set(earlier._short)
        self.cached_migrations.update(earlier.cached_migrations)
        self.move_times.update(earlier.move_times)
        for key in (moved.keys() | with_other_needs) & workloads.keys():
            old, same_needs = workloads[key], key not in with_other_needs
            new = workloads[key] = old.on(self.cluster, moved.get(key, ()), self._requirements, same_needs=same_needs)
            self.cached_migrations.pop(old, None)
            # Start times are measured on the allocations that were read, so supposed ones do not alter them.
            if old in self.move_times:
                self.move_times[new] = self.move_times.pop(old)
            if key in moved:
                (short.add if _is_short(new, len(new.replicas)) else short.discard)(key)
        vars(self).update(workloads=workloads, _short=short, _with_volumes=earlier._with_volumes)

    @cached_property
    def by_name(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.cluster.node_names)}

    @cached_property
    def ghost_at(self) -> dict[int, FaultSummary]:
        return {self.by_name[ghost.subject.removeprefix("node/")]: ghost for ghost in reversed(self.ghosts)}

    @cached_property
    def ghost_nodes(self) -> NodeSet:
        return node_set(self.ghost_at)

    @cached_property
    def silent(self) -> NodeSet:
        """The nodes whose agents do not respond."""
        return self.ghost_nodes | node_set(index for index, node in enumerate(self.cluster.nodes) if node.is_silent)

    @cached_property
    def draining(self) -> NodeSet:
        return node_set(index for index, node in enumerate(self.cluster.nodes) if node.drain)

    @cached_property
    def workloads(self) -> dict[GroupKey, ForecastGroup]:
        cluster = self.cluster
        replaces_batch = Quirk.REPLACES_BATCH in cluster.quirks and not self.options.for_operation
        found = {}
        for job in cluster.jobs:
            behavior = drain_behavior_of(job, replaces_batch=replaces_batch)
            for group in job.task_groups or ():
                workload = ForecastGroup(cluster, job, group, behavior, self.silent, self._requirements)
                found[job.key, group.name or ""] = workload
        return found

    @cached_property
    def queue(self) -> PendingQueue:
        return pending_queue(self.fleet, self.short_groups, ~self.ghost_nodes)

    @cached_property
    def short_groups(self) -> list[ForecastGroup]:
        """Those that are to have a number of allocations, and have fewer."""
        return [workload for key, workload in self.workloads.items() if key in self._short] if self._short else []

    @cached_property
    def autoscaler(self) -> str | None:
        """The subject of a running job that is named like the Nomad Autoscaler."""
        running = (job for job in self.cluster.jobs if not job.stop and job.status != "dead")
        return next((self.cluster.job_subject(job) for job in running if "autoscaler" in job.id.lower()), None)

    @cached_property
    def servers(self) -> list[tuple[ServerMember, NodeSet]]:
        """Each with the clients on its machine."""
        nodes = list(enumerate(self.cluster.nodes))
        return [
            (server, node_set(index for index, node in nodes if server.runs_beside(node)))
            for server in self.cluster.servers
        ]

    def replicas_on(self, nodes: NodeSet) -> Iterator[tuple[ForecastGroup, ForecastAllocation]]:
        return chain.from_iterable(map(self._replicas_on, members(nodes)))

    def _replicas_on(self, index: int) -> Sequence[tuple[ForecastGroup, ForecastAllocation]]:
        if (found := self._by_node.get(index)) is None:
            found, workloads = [], self.workloads
            for allocation in self.cluster.allocations_on(self.cluster.nodes[index]):
                workload = workloads.get(group_key(allocation))
                if workload and not workload.job.stop and (replica := workload.replicas.get(allocation.id)):
                    found.append((workload, replica))
            self._by_node[index] = found
        return found

    def preempts(self, workload: ForecastGroup) -> bool:
        """Not if the configuration was not read. The forecast is then unknown, where preempting would make room."""
        config = self.cluster.scheduler
        return bool(config and config.preempts_for(workload.job.type)) and workload.requirements.can_preempt_any(
            self.cluster
        )

    def candidate_nodes(self, workload: ForecastGroup) -> NodeSet:
        """The nodes with room for one more replica. The places of its siblings may narrow them further."""
        if (nodes := self._candidates.get(workload)) is None:
            nodes = self._candidates[workload] = self.queue.start.passing(workload.requirements.shared_needs)
        return nodes

    def nodes_by_property(self, target: str) -> Mapping[str | None, NodeSet]:
        if target not in self._by_property:
            self._by_property[target] = nodes_by_value(resolve(target, node) for node in self.cluster.nodes)
        return self._by_property[target]

    def most_taken_by(self, workload: ForecastGroup) -> tuple[int, ...]:
        """The most that a replica takes on any node, in each dimension."""
        if not workload.reserves_cores:
            return workload.size
        needs = workload.requirements.needs
        most = {need.dimension: self.most_of(need) for need in needs if isinstance(need, ResourceAmount)}
        return tuple(most.get(dimension, 0) for dimension in Dimension)

    def most_of(self, need: ResourceAmount) -> int:
        if not need.cores:
            return need.size
        return max(size + cores * self._fastest_core for size, cores in ((need.size, need.cores), *need.phases))

    @cached_property
    def _fastest_core(self) -> int:
        return max((mhz for host in self.fleet.hosts for mhz in host.free_cores.values()), default=0)

    @cached_property
    def _short(self) -> Set[GroupKey]:
        placed = Counter(group_key(allocation) for allocation in self.cluster.allocations if allocation.is_wanted)
        return {key for key, workload in self.workloads.items() if _is_short(workload, placed[key])}

    @cached_property
    def _with_volumes(self) -> Set[GroupKey]:
        """Their needs depend on which allocations claim the volumes."""
        return {
            key for key, workload in self.workloads.items() if workload.group.volumes or workload.job.earlier_versions
        }

    @cached_property
    def _requirements(self) -> Callable[[Job, TaskGroup], GroupRequirements]:
        """Groups outlive a state, so this does not refer to it."""
        amended, volume_index = self.amended, self.fleet.volume_index
        return lambda job, group: amended.get((job.key, group.name or "")) or requirements_of(job, group, volume_index)


def _is_short(workload: ForecastGroup, placed: int) -> bool:
    return placed < workload.count and not (workload.job.is_system or workload.job.is_parent)
