"""The room that is left on the nodes as one simulation places replicas.

A `Fleet` can check any need, but it rebuilds a node for each arrival and then checks every need on it again. Most
groups need only CPU, memory and disk, and perhaps to be kept apart. For those, this keeps the free amounts as plain
numbers, and for each size that is asked for, the set of nodes that still have so much. The nodes with room are then the
intersection of three sets.

What stops and what arrives is written down, and applied to the fleet only when somebody asks for that: a group with
other needs, a preemption, or the report of the worst run. Both ways always give the same nodes.
"""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from functools import lru_cache, partial
from itertools import islice
from operator import itemgetter

from msgspec import Struct
from msgspec.structs import replace

from muster.engines.common.node_bitset import NodeSet, first, members
from muster.engines.nomad.forecast.simulation_state import SimulationState
from muster.engines.nomad.forecast.task_groups import ForecastAllocation, ForecastGroup
from muster.engines.nomad.scheduler.allocation_usage import AllocationUsage, JobKey
from muster.engines.nomad.scheduler.fleet import Fleet
from muster.engines.nomad.scheduler.node_capacity import Dimension, SchedulerNode
from muster.engines.nomad.scheduler.node_selection import add_replica, nodes_with_room

_COUNTED = (Dimension.CPU, Dimension.MEMORY, Dimension.DISK)
_COUNTED_AMOUNTS = itemgetter(*_COUNTED)
_WINDOW = 2**30 - 1

StoppedReplica = tuple[ForecastGroup, ForecastAllocation]


class PlacedAllocation(Struct, frozen=True, gc=False):
    node: int
    usage: AllocationUsage


class _FreeAmounts(dict[int, list[int]]):
    """CPU, memory and disk by node, read from the fleet when they are first asked for."""

    def __init__(self, fleet: Fleet) -> None:
        self._hosts = fleet.hosts

    def __missing__(self, node: int) -> list[int]:
        free = self[node] = list(_COUNTED_AMOUNTS(self._hosts[node].free))
        return free


class FreeRoom:
    def __init__(self, state: SimulationState, workloads: Collection[ForecastGroup]) -> None:
        start = state.queue.start
        self.behind = start.fork()
        """The fleet, which may lack the latest changes."""
        self.arrivals: list[PlacedAllocation] = []
        self.removed: list[StoppedReplica] = []
        self._counted = {own: state.candidate_nodes(own) for own in workloads if self._is_counted(state, own)}
        """The groups whose room is kept as numbers, with the nodes that fit each at the start."""
        self._applied = 0, 0
        self.free = _FreeAmounts(self.behind)
        self._sizes = [sorted({workload.size[at] for workload in workloads}) for at in range(len(_COUNTED))]
        self._with_room = [
            {size: start.free[dimension].at_least(size) for size in sizes}
            for dimension, sizes in zip(_COUNTED, self._sizes, strict=True)
        ]
        self._taken: dict[tuple[JobKey, str | None], NodeSet] = {}

    @property
    def fleet(self) -> Fleet:
        removed, arrived = self._applied
        apply_to(self.behind, self.removed[removed:], self.arrivals[arrived:])
        self._applied = len(self.removed), len(self.arrivals)
        return self.behind

    def candidates(self, workload: ForecastGroup) -> NodeSet:
        """The nodes with room for one more replica. The places of its siblings may narrow them further."""
        if (nodes := self._counted.get(workload)) is None:
            return self.fleet.passing(workload.requirements.shared_needs)
        (cpu, memory, disk), size = self._with_room, workload.size
        nodes &= cpu[size[0]] & memory[size[1]] & disk[size[2]]
        for scope in workload.keeps_apart:
            nodes &= ~self._taken.get(scope, 0)
        return nodes

    def nodes_for(self, workload: ForecastGroup, number: int | None, parts: Iterable[NodeSet], most: int) -> list[int]:
        """The first nodes on which this replica fits, from one part of the fleet after another."""
        if workload not in self._counted:
            return list(islice(nodes_with_room(self.fleet, workload.requirements, *parts, number=number), most))
        nodes = self.candidates(workload)
        found: list[int] = []
        for part in parts:
            if len(found) < most:
                found += _first_members(nodes & part, most - len(found))
        return found

    def add(self, workload: ForecastGroup, node: int, number: int) -> None:
        free = self.free[node]
        if workload in self._counted:
            self.arrivals.append(PlacedAllocation(node, usage := replace(workload.usage, index=number)))
        else:
            usage = add_replica(self.fleet, workload.requirements, node, number)
            self.arrivals.append(PlacedAllocation(node, usage))
            self._applied = len(self.removed), len(self.arrivals)
        bit, taken = 1 << node, self._taken
        for scope in ((usage.job, None), (usage.job, usage.group)):
            taken[scope] = taken.get(scope, 0) | bit
        for at, amount in enumerate((usage.cpu, usage.memory, usage.disk)):
            before, sizes = free[at], self._sizes[at]
            free[at] = after = before - amount
            if after < sizes[-1]:
                for size in sizes[bisect_right(sizes, after) : bisect_right(sizes, before)]:
                    self._with_room[at][size] &= ~bit

    def preempt(self, node: int, usage: AllocationUsage) -> None:
        """Room then grows again, which only the fleet can follow."""
        self.fleet.change(1 << node, lambda host: host.without(lambda other: other is usage))
        self.arrivals = [arrival for arrival in self.arrivals if arrival.usage is not usage]
        self._applied = len(self.removed), len(self.arrivals)
        self._counted.clear()
        self.free.pop(node, None)

    @staticmethod
    def _is_counted(state: SimulationState, workload: ForecastGroup) -> bool:
        limited = state.fleet.limited
        return workload.needs_only_amounts and not (limited and limited & state.candidate_nodes(workload))


@lru_cache(maxsize=4096)
def _first_members(nodes: NodeSet, most: int) -> tuple[int, ...]:
    """Only a few are wanted, so this reads a large set one machine word at a time. Runs often ask for the same."""
    found: list[int] = []
    offset = 0
    while nodes and len(found) < most:
        nodes >>= (skipped := first(nodes))
        offset += skipped
        found += [offset + bit for bit in _bits_of(nodes & _WINDOW)]
        nodes &= ~_WINDOW
    return tuple(found[:most])


@lru_cache(maxsize=4096)
def _bits_of(word: int) -> tuple[int, ...]:
    return tuple(members(word))


def apply_to(fleet: Fleet, removed: Iterable[StoppedReplica], arrivals: Iterable[PlacedAllocation] = ()) -> None:
    leaving: defaultdict[int, Counter[tuple[object, ...]]] = defaultdict(Counter)
    for workload, replica in removed:
        if replica.node is not None:
            leaving[replica.node][*workload.requirements.key, replica.number] += 1
    for node, gone in leaving.items():
        fleet.change(1 << node, partial(_without, gone))
    arriving: defaultdict[int, list[AllocationUsage]] = defaultdict(list)
    for arrival in arrivals:
        arriving[arrival.node].append(arrival.usage)
    for node, usages in arriving.items():
        fleet.add_usage(node, *usages)


def _without(gone: Counter[tuple[object, ...]], host: SchedulerNode) -> SchedulerNode:
    kept = []
    for usage in host.usages:
        if usage.wanted and gone.get(key := (usage.job, usage.group, usage.index)):
            gone[key] -= 1
        else:
            kept.append(usage)
    return host.with_usages(kept)
