"""Proves by counting that some nodes can be removed, and that the rest can then lose any one node as well as today.

Nobody knows where the scheduler will put the replicas of the removed nodes, so the proof must hold wherever they go.
Take one workload, and one further node that is lost. The replicas that look for room are those of the removed nodes,
those of the lost node, and those that wait for a node already. A replica that moves twice is still only one of them.

Give each replica a *weight*: its largest request, as a share of what a typical node has free. The *cost* of a node is
the least weight that leaves it without room for a replica of the workload. If the costs of the workload's nodes add up
to more than the weight of all the other replicas that could go there, one node is left open in any order. This allows
for room that is wasted on every node, which is the margin. For example, three nodes each have 2 CPUs free, and all
replicas ask for 1. Each node costs two replicas, so up to six are sure of a node.

A replica that *conflicts* with the workload, by a port or by anti-affinity, closes a node whatever its weight, and is
taken to close the costliest. A workload that is spread over zones needs the proof in each zone that it can use.

A replica that has nowhere to go today, such as one with a local volume, is no worse off afterwards. So it needs no
proof, unless its workload has a replica among those that must move. Every workload also keeps two of the nodes that
suit it, or the only one, even if it runs nothing now.

The proof errs one way only: a shortage means that nothing was proved.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import accumulate
from math import gcd
from typing import TypeAlias

from msgspec import Struct, structs

from muster.engines.common.node_bitset import AmountIndex, NodeSet, members, node_set
from muster.grouping import group_by
from muster.model.finding import Unknown

Requests: TypeAlias = tuple[tuple[str, int], ...]
ANYWHERE: tuple[NodeSet, ...] = (-1,)
_FEWEST_SUITABLE = 2
_ROUNDING = 1e-9


class Demand(Struct, frozen=True, kw_only=True, eq=False):
    """Like replicas of one workload. In `hosts` and `conflicts`, the number after the last node stands for none."""

    subject: str
    reach: NodeSet
    """All the nodes that it might be given, if they were empty."""
    requests: Requests = ()
    """Each above zero."""
    hosts: Mapping[int, int] = {}
    """How many are on each node. Empty for a workload that runs nothing now."""
    suitable: NodeSet = 0
    """The nodes that are sure to take it, given room and no conflict."""
    possible: NodeSet = 0
    """The nodes that are not ruled out as the cluster is now."""
    zones: tuple[NodeSet, ...] = ANYWHERE
    """Each needs room. There are none for a workload whose replicas belong to their nodes."""
    conflicts: Mapping[int, int] = {}
    """On each node, how many replicas there are that it cannot share a node with."""
    conflicts_with_itself: bool = False


class NodeRoom(Struct, frozen=True, kw_only=True):
    names: Sequence[str]
    usable: NodeSet
    """The nodes that are in service. The replicas of the others are taken to need room too."""
    capacity: Callable[[str, int], int]
    """Of a resource, on a node."""
    free: Callable[[str, int], int]
    cpu_unit: str
    memory_unit: int
    """In bytes."""
    indispensable: Mapping[str, str] = {}
    assumes: Sequence[str] = ()


class Headroom:
    def __init__(self, room: NodeRoom, demands: Iterable[Demand], unknown: Sequence[Unknown]) -> None:
        self.unknown, self.cpu_unit = unknown, room.cpu_unit
        self.indispensable, self.assumes = room.indispensable, room.assumes
        self._room, count = room, len(room.names)
        self._numbers = {name: number for number, name in enumerate(room.names)}
        free = cache(lambda resource: [room.free(resource, node) for node in range(count)])
        sizes = cache(lambda resource: AmountIndex([room.capacity(resource, node) for node in range(count)]))
        self._taken = {resource: Counter[int]() for resource in ("cpu", "memory")}
        by_reach = defaultdict[NodeSet, list[Demand]](list)
        for demand in demands:
            reach = demand.reach & room.usable
            for resource, amount in demand.requests:
                reach &= sizes(resource).at_least(amount)
                for node, replicas in demand.hosts.items() if resource in self._taken else ():
                    self._taken[resource][node] += amount * replicas
            zones = tuple(zone for zone in demand.zones if zone & reach) or demand.zones[:1]
            if len(demand.hosts) == 1 and node_set(demand.hosts) == reach:
                zones = ()
            by_reach[reach].append(structs.replace(demand, reach=reach, suitable=demand.suitable & reach, zones=zones))

        @cache
        def competition(nodes: NodeSet) -> _Competition:
            sharing = (demand for reach, alike in by_reach.items() if reach & nodes for demand in alike)
            return _Competition([demand for demand in sharing if demand.hosts], nodes, free, count)

        self._groups = [
            _Group(alike, competition(reach if alike[0].zones else 0), ~room.usable)
            for reach, sharing in by_reach.items()
            for alike in group_by(sharing, _likeness).values()
        ]

    def size(self, node: str) -> tuple[int, int]:
        room, number = self._room, self._numbers[node]
        return room.capacity("cpu", number), room.capacity("memory", number) * room.memory_unit

    def fullness(self, node: str) -> float:
        number = self._numbers[node]
        return max(taken[number] / max(1, self._room.capacity(name, number)) for name, taken in self._taken.items())

    def shortage(self, nodes: Collection[str]) -> str | None:
        removed = node_set(map(self._numbers.__getitem__, nodes))
        for position, group in enumerate(self._groups):
            if reason := group.shortage(removed):
                # What fell short once is the likeliest to do so again.
                self._groups.insert(0, self._groups.pop(position))
                return reason
        return None


def _likeness(demand: Demand) -> tuple[object, ...]:
    return demand.suitable, demand.zones, sum(demand.conflicts.values()).bit_length()


class _Competition:
    """The replicas that may go to some nodes, weighed, and what those nodes cost."""

    def __init__(
        self, rivals: Sequence[Demand], nodes: NodeSet, free: Callable[[str], Sequence[int]], count: int
    ) -> None:
        self._free, self._count, self._nodes = free, count, list(members(nodes))
        self._costs: dict[Requests, Sequence[float]] = {}
        self._with_room: dict[Requests, NodeSet] = {}
        sizes = {rival.requests for rival in rivals}
        self._steps = defaultdict[str, int](int)
        """Whatever arrives on a node takes a multiple of this."""
        for resource, amount in (request for requests in sizes for request in requests):
            self._steps[resource] = gcd(self._steps[resource], amount)
        # The median, since a node with no limit on a resource has any amount of it free.
        typical = {
            resource: _median_above_zero(map(free(resource).__getitem__, self._nodes)) for resource in self._steps
        }
        self.weights = {
            requests: max((amount / typical[resource] for resource, amount in requests), default=0.0)
            for requests in sizes
        }
        self._prices: dict[str, float] = {}
        """The least weight that takes one unit of each resource."""
        for requests, weight in self.weights.items():
            for resource, amount in requests:
                self._prices[resource] = min(self._prices.get(resource, weight / amount), weight / amount)
        self.loads = [0.0] * (count + 1)
        """The weight on each node, and last, on none."""
        for rival in rivals:
            for node, replicas in rival.hosts.items():
                self.loads[node] += replicas * self.weights[rival.requests]
        self.hosts = node_set(node for node, load in enumerate(self.loads) if load)
        self.heaviest = max(self.loads[:count], default=0.0)
        self._beyond_all = sum(self.loads) + 1

    def costs(self, requests: Requests) -> Sequence[float]:
        """By node. One that has no room costs nothing."""
        if requests not in self._costs:
            costs = self._costs[requests] = [self._beyond_all] * self._count
            for resource, amount in requests:
                free, step, price = self._free(resource), self._steps.get(resource), self._prices.get(resource, 0)
                for node in self._nodes:
                    if (left := free[node] - amount) < 0:
                        costs[node] = 0
                    elif step and (cost := (left // step + 1) * step * price) < costs[node]:
                        costs[node] = cost
        return self._costs[requests]

    def with_room(self, requests: Requests) -> NodeSet:
        """In a full cluster they are few, and the others add nothing to any sum."""
        if requests not in self._with_room:
            self._with_room[requests] = node_set(filter(self.costs(requests).__getitem__, self._nodes))
        return self._with_room[requests]


def _median_above_zero(amounts: Iterable[int]) -> int:
    ordered = sorted(amount for amount in amounts if amount > 0)
    return ordered[len(ordered) // 2] if ordered else 1


class _Group:
    """Demands on the same nodes. Where there is room for one as large as all of them, none needs its own proof."""

    def __init__(self, demands: list[Demand], competition: _Competition, out: NodeSet) -> None:
        self._demands, self._competition, self._out = demands, competition, out
        largest = Counter[str]()
        for requests in {demand.requests for demand in demands}:
            largest |= Counter(dict(requests))
        self._largest = tuple(sorted(largest.items()))
        self._most_conflicts = max(sum(demand.conflicts.values()) for demand in demands)
        own_hosts = node_set({node for demand in demands for node in demand.hosts})
        self._affected_by = demands[0].reach | own_hosts | competition.hosts
        self._proven: set[NodeSet] = {0}

    def shortage(self, removed: NodeSet) -> str | None:
        removed &= self._affected_by
        if removed in self._proven:
            return None
        first = self._demands[0]
        if (first.reach & ~removed).bit_count() < min(_FEWEST_SUITABLE, first.reach.bit_count()):
            return f"among the last nodes that {first.subject} can run on"
        gone, loads = removed | self._out, self._competition.loads
        load = sum(loads[node] for node in members(gone & self._competition.hosts))
        for zone in first.zones:
            for demand in self._in_doubt(first.suitable & zone & ~gone, load):
                if not self._has_room(demand, zone, gone, load):
                    self._demands.remove(demand)
                    self._demands.insert(0, demand)
                    return _lack_of_room(demand, gone)
        self._proven.add(removed)
        return None

    def _in_doubt(self, nodes: NodeSet, load: float) -> Iterator[Demand]:
        """Those that a rough count does not settle. It lets every conflict, and the lost node, cost the most."""
        competition, numbers = self._competition, list(members(nodes))

        @cache
        def is_ample(requests: Requests, conflicts: int) -> bool:
            costs = sorted(map(competition.costs(requests).__getitem__, numbers), reverse=True)
            return sum(costs[conflicts + 1 :]) > load + competition.heaviest + _ROUNDING

        if is_ample(self._largest, self._most_conflicts):
            return
        for demand in self._demands:
            if not is_ample(demand.requests, self._most_conflicts):
                yield demand

    def _has_room(self, demand: Demand, zone: NodeSet, gone: NodeSet, load: float) -> bool:
        competition, hosts, taken = self._competition, node_set(demand.hosts), node_set(demand.conflicts)
        must_move, possible = hosts & gone, demand.possible & zone & ~self._out
        may_be_lost = (hosts | demand.reach if must_move or not hosts else hosts) & ~gone
        if not must_move and possible.bit_count() <= 1:
            # To lose a node is no worse than today if no other has room today.
            may_be_lost &= ~possible if possible else 0
        if not may_be_lost:
            return not must_move
        costs = competition.costs(demand.requests)
        open_nodes = demand.suitable & zone & ~gone & ~taken & competition.with_room(demand.requests)
        ranks = {node: rank for rank, node in enumerate(sorted(members(open_nodes), key=costs.__getitem__))}
        cheapest = list(accumulate(map(costs.__getitem__, ranks), initial=0.0))
        conflicts = sum(count for node, count in demand.conflicts.items() if gone >> node & 1)
        conflicts -= bool(hosts) and demand.conflicts_with_itself
        load -= competition.weights.get(demand.requests, 0) if hosts else 0
        # A lost node that has neither room nor a conflict only adds its load.
        if cheapest[max(0, len(ranks) - max(0, conflicts))] > load + competition.heaviest + _ROUNDING:
            may_be_lost &= open_nodes | taken
        for lost in members(may_be_lost):
            # The conflicts close the costliest nodes. If the lost node is one of those, they close one more.
            left = len(ranks) - max(0, conflicts + demand.conflicts.get(lost, 0))
            cost = cheapest[max(0, left)]
            if left > 0 and lost in ranks:
                cost = cost - costs[lost] if ranks[lost] < left else cheapest[left - 1]
            if cost <= load + competition.loads[lost] + _ROUNDING:
                return False
        return True


def _lack_of_room(demand: Demand, gone: NodeSet) -> str:
    if not demand.suitable & ~gone:
        return f"no other node is sure to take {demand.subject}"
    return f"{demand.subject} may lack room once one more node is lost"


def split_topology(domains: Iterable[NodeSet], reach: NodeSet) -> tuple[NodeSet, ...] | None:
    """The domains of a topology key that a workload can use. None if each is one node, which makes it a conflict."""
    zones = tuple(domain for domain in domains if domain & reach)
    return None if all(zone.bit_count() == 1 for zone in zones) else zones
