"""The nodes as the scheduler sees them, with a cache of each need's verdicts.

A set of nodes is an integer with one bit for each node. Every change to a node is appended to a log, and each cached
entry records how much of the log it has seen, so a need is checked again only on the nodes that changed since. A fork
starts from its parent's verdicts, which makes it cheap to try a placement or a fix and throw it away.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from operator import attrgetter

from muster.engines.common.node_bitset import AmountIndex, NodeSet, all_nodes, first, members, node_set, nodes_by_value
from muster.engines.nomad.cluster import Cluster, ClusterChanges, Kind
from muster.engines.nomad.objects.allocation import Allocation
from muster.engines.nomad.objects.node import Node
from muster.engines.nomad.scheduler.allocation_usage import AllocationUsage, JobKey, usage_of, uses_resources
from muster.engines.nomad.scheduler.constraint_operators import is_variable, resolve
from muster.engines.nomad.scheduler.node_capacity import Dimension, SchedulerNode, implausible_mhz
from muster.engines.nomad.scheduler.node_requirements import MeetsConstraint, NodeRequirement
from muster.engines.nomad.scheduler.port_requirements import DynamicPorts, StaticPort
from muster.engines.nomad.scheduler.requirement import PlacementRequirement, UnknownReason, Verdict
from muster.engines.nomad.scheduler.resource_requirements import (
    AllocationSlot,
    DistinctHosts,
    DistinctProperty,
    OnePerNode,
    ResourceAmount,
    capacity_verdict,
    replicas_on,
)
from muster.engines.nomad.scheduler.volume_requirements import VolumeIndex
from muster.grouping import group_by

_JobScopedNeed = DistinctHosts | OnePerNode
_KEPT = NodeRequirement | OnePerNode | AllocationSlot | DynamicPorts | StaticPort
"""The needs that depend on one node alone, and that take a pass over all the nodes to check."""
_FEW_PORTS = 5000
_UsageReader = Callable[[Iterable[Allocation]], list[AllocationUsage]]


class Fleet:
    """To try a change, fork the fleet and change the fork. A fleet must not change while a fork of it is in use."""

    def __init__(self, volume_index: VolumeIndex, hosts: list[SchedulerNode], parent: "Fleet | None" = None) -> None:
        self.volume_index = volume_index
        self.cluster = volume_index.cluster
        self.hosts = hosts
        self.everywhere = all_nodes(len(hosts))
        self._job_nodes: dict[JobKey, NodeSet] = parent._job_nodes if parent else {}
        """The nodes on which each job was read."""
        self._arrivals: dict[JobKey, NodeSet] = dict(parent._arrivals) if parent else {}
        self._parent = parent
        self._changed: list[int] = []
        self._ignored: NodeSet = 0
        self._has_changed_nodes = False
        """Whether a change has touched a node itself, and not just what runs on it."""
        self._verdicts: dict[PlacementRequirement, tuple[int, dict[Verdict, NodeSet]]] = {}
        self._inherited: dict[PlacementRequirement, tuple[NodeSet, dict[Verdict, NodeSet]]] = {}
        """An earlier fleet's verdicts, with the nodes that have changed since."""
        self._nodes_by_variable: dict[str, list[NodeSet]] = {}

    @classmethod
    def of(cls, cluster: Cluster, earlier: "Fleet | None" = None) -> "Fleet":
        """What was worked out for an earlier state of the cluster is kept, for nodes that have not changed."""
        usages_of = _usage_reader(cluster)
        hosts = [_host(cluster, node, usages_of) for node in cluster.nodes]
        for index, old in enumerate(earlier.hosts if earlier else ()):
            node = cluster.nodes[index]
            if earlier and old.node is node and earlier.cluster.allocations_on(node) == cluster.allocations_on(node):
                hosts[index] = old
        return cls(VolumeIndex(cluster), hosts)

    def after(self, cluster: Cluster, changes: ClusterChanges) -> "Fleet":
        """As `of`, for a cluster that follows this fleet's. Verdicts are kept too, for the nodes that are as before."""
        positions, hosts, usages_of = cluster.node_positions, self.hosts.copy(), _usage_reader(cluster)
        arrivals = group_by(changes.added, attrgetter("node_id"))
        rebuilt = {*(node.id for node in changes.nodes), *(allocation.node_id for allocation in changes.edited)}
        changed = sorted(positions[node] for node in rebuilt | arrivals.keys() if node in positions)
        for index in changed:
            if (node := cluster.nodes[index]).id in rebuilt:
                hosts[index : index + 1] = [_host(cluster, node, usages_of)]
            else:
                hosts[index] = hosts[index].with_usages((*hosts[index].usages, *usages_of(arrivals[node.id])))
        fleet = Fleet(VolumeIndex(cluster), hosts)
        edited, stale = node_set(positions[node.id] for node in changes.nodes), node_set(changed)
        known = {need: (0, verdicts) for need, (_, verdicts) in self._verdicts.items() if isinstance(need, _KEPT)}
        for need, (before, verdicts) in (self._inherited | known).items():
            fleet._inherited[need] = before | (edited if isinstance(need, NodeRequirement) else stale), verdicts
        fleet._job_nodes = dict(self._job_nodes)
        for allocation in (*changes.edited, *changes.added):
            fleet._job_nodes.pop((allocation.namespace, allocation.job_id), None)
        if "limited" in vars(self):
            fleet.limited = self.limited & ~edited | node_set(at for at in members(edited) if _is_limited(hosts[at]))
        return fleet

    def fork(self) -> "Fleet":
        return Fleet(self.volume_index, self.hosts.copy(), self)

    def settled(self) -> "Fleet":
        """A copy with no parent, so that its verdicts can be computed in bulk."""
        settled = Fleet(self.volume_index, self.hosts.copy())
        settled._arrivals = dict(self._arrivals)
        return settled

    @cached_property
    def free(self) -> Mapping[Dimension, AmountIndex]:
        """Free resources by node. Use it only on a fleet that does not change."""
        return {dimension: AmountIndex([host.free[dimension] for host in self.hosts]) for dimension in Dimension}

    @cached_property
    def largest(self) -> Mapping[Dimension, int]:
        """The most that any one node offers."""
        return {dimension: max((host.capacity[dimension] for host in self.hosts), default=0) for dimension in Dimension}

    @cached_property
    def limited(self) -> NodeSet:
        """The nodes that may run out of slots or of ports before they run out of room, or whose room is inexact."""
        return node_set(index for index, host in enumerate(self.hosts) if _is_limited(host))

    @cached_property
    def stopping(self) -> NodeSet:
        """The nodes with an allocation that has been told to stop. Use it only on a fleet that does not change."""
        return node_set(i for i, host in enumerate(self.hosts) if not all(usage.wanted for usage in host.usages))

    @cached_property
    def mismeasured(self) -> NodeSet:
        """The nodes whose CPU was measured wrongly. Use it only on a fleet that does not change."""
        return node_set(index for index, host in enumerate(self.hosts) if implausible_mhz(host.node) is not None)

    def change(self, nodes: NodeSet, how: Callable[[SchedulerNode], SchedulerNode]) -> None:
        for index in members(nodes):
            before = self.hosts[index]
            if (after := how(before)) is not before:
                self.hosts[index] = after
                self._has_changed_nodes |= after.node is not before.node
                if not self._ignored >> index & 1:
                    self._changed.append(index)

    @contextmanager
    def ignoring(self, nodes: NodeSet) -> Iterator[None]:
        """Meanwhile the verdicts on these nodes may be out of date, so nothing may be placed on them."""
        self._ignored = nodes
        try:
            yield
        finally:
            self._ignored = 0
            self._changed += members(nodes)

    def add_usage(self, index: int, *replicas: AllocationUsage) -> None:
        self.hosts[index] = self.hosts[index].with_usages((*self.hosts[index].usages, *replicas))
        self._changed.append(index)
        for replica in replicas:
            self._arrivals[replica.job] = self._arrivals.get(replica.job, 0) | 1 << index

    def without(self, job: JobKey, group: str | None = None) -> "Fleet":
        """A fork from which a job, or one group of it, has gone."""
        fork = self.fork()
        fork.change(
            self._nodes_of_job(job),
            lambda host: host.without(lambda usage: usage.job == job and group in (None, usage.group)),
        )
        return fork

    def replicas(self, job: JobKey, group: str | None) -> Iterator[tuple[int, AllocationUsage]]:
        """The replicas that are meant to go on running, each with its node."""
        for index in members(self._nodes_of_job(job)):
            yield from ((index, replica) for replica in replicas_on(self.hosts[index], job, group))

    def verdicts(self, need: PlacementRequirement) -> Mapping[Verdict, NodeSet]:
        known = self._verdicts.get(need)
        if known and known[0] == len(self._changed):
            return known[1]
        seen, verdicts = known or self._first_verdicts(need)
        if seen < len(self._changed):
            verdicts = self._checked_again(need, verdicts, self._stale_nodes(need, seen))
        self._verdicts[need] = len(self._changed), verdicts
        return verdicts

    def passing(self, needs: Iterable[PlacementRequirement]) -> NodeSet:
        """The nodes that are known to meet every need."""
        nodes = self.everywhere
        for need in needs:
            if nodes:
                nodes &= self.verdicts(need).get(True, 0)
        return nodes

    def suitable(self, needs: Iterable[PlacementRequirement]) -> NodeSet:
        """The nodes that would meet every need if they had room."""
        return self.passing(need for need in needs if not need.cause.is_room)

    def failing(self, *needs: PlacementRequirement) -> NodeSet:
        """The nodes that are known to miss some need."""
        nodes = 0
        for need in needs:
            nodes |= self.verdicts(need).get(False, 0)
        return nodes

    def undecided(self, needs: Sequence[PlacementRequirement]) -> NodeSet:
        """The nodes that miss no need, and are not known to meet them all."""
        unknown = 0
        for need in needs:
            for verdict, nodes in self.verdicts(need).items():
                if isinstance(verdict, UnknownReason):
                    unknown |= nodes
        return unknown and unknown & ~self.failing(*needs)

    def by_failures(
        self, needs: Iterable[PlacementRequirement], among: NodeSet
    ) -> dict[tuple[PlacementRequirement, ...], NodeSet]:
        """Splits nodes by the needs that they are known to miss."""
        groups: dict[tuple[PlacementRequirement, ...], NodeSet] = {(): among} if among else {}
        for need in needs:
            if not (failing := self.failing(need) & among):
                continue
            halves = (
                ((failed, nodes & ~failing), ((*failed, need), nodes & failing)) for failed, nodes in groups.items()
            )
            groups = {failed: nodes for pair in halves for failed, nodes in pair if nodes}
        return groups

    def names(self, nodes: NodeSet) -> list[str]:
        return sorted(self.cluster.node_names[index] for index in members(nodes))

    def _checked_again(
        self, need: PlacementRequirement, verdicts: dict[Verdict, NodeSet], stale: Iterable[int]
    ) -> dict[Verdict, NodeSet]:
        for index in stale:
            verdict, bit = need.check(self.hosts[index]), 1 << index
            if not verdicts.get(verdict, 0) & bit:
                verdicts = {other: nodes & ~bit for other, nodes in verdicts.items()}
                verdicts[verdict] = verdicts.get(verdict, 0) | bit
        return verdicts

    def _stale_nodes(self, need: PlacementRequirement, seen: int) -> Iterable[int]:
        """The nodes whose verdict the later changes may have altered."""
        if not self._has_changed_nodes and isinstance(need, NodeRequirement):
            return ()
        if not isinstance(need, _JobScopedNeed):
            return set(self._changed[seen:])
        of_job = self._nodes_of_job(need.job)
        if of_job.bit_count() < len(self._changed) - seen:
            return members(of_job)
        return {index for index in self._changed[seen:] if of_job >> index & 1}

    def _first_verdicts(self, need: PlacementRequirement) -> tuple[int, dict[Verdict, NodeSet]]:
        if self._parent:
            return 0, dict(self._parent.verdicts(need))
        if self._inherited and (earlier := self._inherited.get(need)):
            return 0, self._checked_again(need, earlier[1], members(earlier[0]))
        if isinstance(need, _JobScopedNeed) and self.cluster.is_complete(Kind.ALLOCATIONS):
            of_job = members(self._nodes_of_job(need.job))
            taken = node_set(index for index in of_job if not need.check(self.hosts[index]))
            return len(self._changed), {True: self.everywhere & ~taken, False: taken}
        shortcut = None if self._changed else self._in_bulk(need)
        return len(self._changed), shortcut or nodes_by_value(need.check(host) for host in self.hosts)

    def _in_bulk(self, need: PlacementRequirement) -> dict[Verdict, NodeSet]:
        """There can be as many sizes and constraints as jobs, so these are not checked node by node."""
        if isinstance(need, ResourceAmount) and not need.cores and (with_room := self._verdicts_with_room):
            enough = self.free[need.dimension].at_least(need.size) | with_room.get(UnknownReason.NODE, 0)
            verdicts = {verdict: nodes & enough for verdict, nodes in with_room.items()}
            return verdicts | {False: self.everywhere & ~enough}
        if isinstance(need, MeetsConstraint) and not is_variable(need.constraint.right):
            return self._by_variable(need, need.constraint.left)
        return self._by_variable(need, need.target) if isinstance(need, DistinctProperty) else {}

    @cached_property
    def _verdicts_with_room(self) -> dict[Verdict, NodeSet]:
        """The verdicts on an amount that fits everywhere. Empty if a paste leaves some node's room inexact."""
        is_exact = not any(host.node.pasted for host in self.hosts)
        return nodes_by_value(capacity_verdict(host, True) for host in self.hosts) if is_exact else {}

    def _by_variable(self, need: PlacementRequirement, name: str) -> dict[Verdict, NodeSet]:
        if name not in self._nodes_by_variable:
            seen = ((host.node.hides(name), resolve(name, host.node)) for host in self.hosts)
            self._nodes_by_variable[name] = list(nodes_by_value(seen).values())
        verdicts: dict[Verdict, NodeSet] = {}
        for nodes in self._nodes_by_variable[name]:
            verdict = need.check(self.hosts[first(nodes)])
            verdicts[verdict] = verdicts.get(verdict, 0) | nodes
        return verdicts

    def _nodes_of_job(self, job: JobKey) -> NodeSet:
        if job not in self._job_nodes:
            positions = (self.cluster.node_positions.get(own.node_id) for own in self.cluster.allocations_under(job))
            self._job_nodes[job] = node_set(index for index in positions if index is not None)
        return self._job_nodes[job] | self._arrivals.get(job, 0)


def _usage_reader(cluster: Cluster) -> _UsageReader:
    jobs, quirks = {job.key: job for job in cluster.jobs}, cluster.quirks
    return lambda allocations: [usage_of(alloc, jobs, quirks) for alloc in allocations if uses_resources(alloc, quirks)]


def _host(cluster: Cluster, node: Node, usages_of: _UsageReader) -> SchedulerNode:
    usages = partial(usages_of, cluster.allocations_on(node))
    return SchedulerNode(node, usages, cluster.quirks, all_listed=cluster.is_complete(Kind.ALLOCATIONS))


def _is_limited(host: SchedulerNode) -> bool:
    return bool(host.node.node_max_allocs or host.node.pasted) or host.unreserved_ports < _FEW_PORTS
