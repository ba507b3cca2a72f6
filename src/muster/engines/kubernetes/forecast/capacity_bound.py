"""Proves that the other pods of a drain cannot take all the nodes that one pod fits, or shows how they can.

Each test costs more and proves more than the one before:

1. There are more nodes than other pods.
2. `engines/common/capacity_bound.py`, which takes every other pod to be as large as the largest.
3. The same count by weight. A pod weighs the largest share that it takes of a typical node's free resources. To close a
   node takes at least the weight of what it has to spare, so one stays open if they have more to spare than all the
   pods weigh. Any typical node would do for the proof; a good choice only makes it succeed more often.
4. For a few nodes and pods, `bin_covering.py` tries every way. If one closes all the nodes, it is kept in `plans`, and
   the search simulates it: budgets and the other pods' own rules may yet make it impossible.

A pod is a conflict if it may close a node whatever room that has: by anti-affinity, a port, a disk or a device.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from functools import cache, cached_property, partial
from itertools import islice
from math import ceil
from typing import NamedTuple

from muster.engines.common.capacity_bound import one_node_stays_open
from muster.engines.common.node_bitset import NodeSet, members, node_set
from muster.engines.common.search import is_improbable
from muster.engines.kubernetes.forecast.bin_covering import Bin, Item, NoCover, find_cover
from muster.engines.kubernetes.forecast.simulation_state import EvictedPod
from muster.engines.kubernetes.objects.quantity import QuantityError
from muster.engines.kubernetes.scheduler.device_filters import uses_devices
from muster.engines.kubernetes.scheduler.fleet import Fleet
from muster.engines.kubernetes.scheduler.node_filters import selected_nodes, taints
from muster.engines.kubernetes.scheduler.objections import rejected_nodes
from muster.engines.kubernetes.scheduler.placed_pods import AntiAffinityIndex
from muster.engines.kubernetes.scheduler.pod_info import PodInfo
from muster.engines.kubernetes.scheduler.resource_filters import free_capacity
from muster.engines.kubernetes.scheduler.volume_filters import able_to_attach, limited_attachments
from muster.grouping import group_by, group_by_each

_NODES_SAMPLED = 12
_STEPS_PER_NODE, _MOST_STEPS = 12, 48
"""What a node has to spare is measured in steps, of which a typical node has twelve."""
_MOST_NODES_COVERED, _MOST_PODS_COVERING = 12, 120
_MOST_FAILED_COVERS = 4

Plan = Mapping[EvictedPod, int]
"""A node for each of some pods."""


class Demand(NamedTuple):
    """What a replacement may take from the others, wherever it goes."""

    replica: PodInfo
    allowed: NodeSet
    """By its selectors and tolerations. A drain only adds taints."""
    requests: Mapping[str, int]
    exclusive: frozenset[Hashable]
    """Two pods that share none of these can share a node, as far as ports, inline disks and devices go."""
    drivers: Sequence[str]
    """One for each disk that counts towards a node's limit."""

    @staticmethod
    def of(fleet: Fleet, replica: PodInfo) -> "Demand":
        exclusive: set[Hashable] = {port.number for port in replica.host_ports()}
        exclusive.update(disk.name for disk in replica.inline_disks())
        if uses_devices(fleet, replica):
            exclusive.add(uses_devices)
        try:
            requests = replica.requests
        except QuantityError:
            requests = {}  # It is placed nowhere.
        allowed = selected_nodes(fleet, replica) & ~rejected_nodes(taints(fleet, replica))
        return Demand(replica, allowed, requests, frozenset(exclusive), limited_attachments(fleet, replica))


class CapacityBound:
    def __init__(
        self,
        fleet: Fleet,
        demands: Mapping[EvictedPod, Demand],
        reach: Callable[[EvictedPod], NodeSet],
        *,
        is_quick: bool = False,
    ) -> None:
        """`demands` holds every pod that may be placed, and `reach` gives all the nodes that one may be placed on."""
        self._fleet, self._demands, self._reach = fleet, demands, reach
        self._is_quick = is_quick
        self._find_cover = cache(partial(find_cover, is_quick=is_quick))
        """The pods of a StatefulSet each have their own replacement, but often pose the same problem."""
        by_allowed = group_by(demands, lambda pod: demands[pod].allowed)
        self._groups = {allowed: _Group({pod: demands[pod] for pod in pods}) for allowed, pods in by_allowed.items()}
        self._answers: dict[Hashable, bool] = {}
        """For the pods that share a replacement."""
        self._results: dict[Hashable, bool] = {}
        """For all the pods that ask for as much."""
        self._covers: dict[Hashable, bool] = {}
        self._weights: dict[Hashable, tuple[Mapping[str, float], float]] = {}
        self._failed_covers = 0
        self.plans: dict[EvictedPod, Plan] = {}
        """For a pod that may be left without a node, where the others must go for that."""
        self.only_by_improbable_plan: set[Hashable] = set()
        """The replacements whose plan is not among those, since chance would hardly give it."""

    def leaves_room(
        self, pod: EvictedPod, nodes: NodeSet, *, besides: frozenset[EvictedPod] = frozenset(), taken: int = 0
    ) -> bool:
        """Given nodes that fit the pod now, whether counting shows that one still does once the rest are placed.

        The caller has allowed for the anti-affinity of the pods `besides`. Any `taken` nodes may be closed already.
        """
        if nodes.bit_count() >= len(self._demands) + taken:
            return True
        asked = (pod.replacement, nodes, besides, pod in besides, taken)
        if (answer := self._answers.get(asked)) is None:
            answer = self._answers[asked] = self._count(pod, nodes, besides, taken)
        return answer

    def _count(self, pod: EvictedPod, nodes: NodeSet, besides: frozenset[EvictedPod], taken: int) -> bool:
        requests, groups = self._demands[pod].requests, self._groups_on(nodes)
        conflicts = len(self._conflicts(pod, nodes, besides)) + taken
        case = (nodes, conflicts, taken, *requests.items())
        if case not in self._results:
            self._results[case] = one_node_stays_open(
                nodes,
                requests,
                arrivals=sum(len(group.demands) for group in groups) + taken,
                largest={name: max((group.largest[name] for group in groups), default=0) for name in requests},
                conflicts=conflicts,
                fragile=self._fleet.nominated_nodes,
                free=partial(free_capacity, self._fleet),
            ) or self._outweigh(nodes & ~self._fleet.nominated_nodes, requests, groups, conflicts)
        return self._results[case]

    def leaves_room_in_any_packing(
        self, pod: EvictedPod, nodes: NodeSet, *, besides: frozenset[EvictedPod] = frozenset(), taken: int = 0
    ) -> bool:
        """As `leaves_room`, but where counting fails it tries every way to place the rest."""
        if self.leaves_room(pod, nodes, besides=besides, taken=taken):
            return True
        nodes &= ~self._fleet.nominated_nodes
        if not 0 < nodes.bit_count() <= _MOST_NODES_COVERED:
            return False
        case = (pod.replacement, nodes, besides, taken)
        if case not in self._covers:
            is_worth_trying = self._failed_covers < (1 if self._is_quick else _MOST_FAILED_COVERS)
            self._covers[case] = is_worth_trying and self._cannot_cover(pod, nodes, besides, taken)
            self._failed_covers += not self._covers[case]
        return self._covers[case]

    def always_open(self, pod: EvictedPod, nodes: NodeSet, besides: frozenset[EvictedPod]) -> NodeSet:
        """Those of these nodes that could take the pod and all the rest at once."""
        if pod not in self._demands or self._conflicts(pod, nodes, besides):
            return 0
        groups = self._groups_on(nodes)
        for name in self._demands[pod].requests:
            nodes &= free_capacity(self._fleet, name).at_least(sum(group.total[name] for group in groups))
        return nodes & ~self._fleet.nominated_nodes

    def has_conflicts(self, pod: EvictedPod, nodes: NodeSet) -> bool:
        """Whether another pod may close one of these nodes to it, whatever room that has."""
        return bool(nodes & self._fleet.nominated_nodes or self._conflicts(pod, nodes, ()))

    def _groups_on(self, nodes: NodeSet) -> tuple["_Group", ...]:
        return tuple(group for allowed, group in self._groups.items() if allowed & nodes)

    def _conflicts(self, pod: EvictedPod, nodes: NodeSet, besides: Collection[EvictedPod]) -> set[EvictedPod]:
        demand, groups = self._demands[pod], self._groups_on(nodes)
        scarce = [
            driver
            for driver in demand.drivers
            if nodes & ~able_to_attach(self._fleet, driver, sum(group.disks[driver] for group in groups))
        ]
        found: set[EvictedPod] = set()
        for group in groups:
            found.update(other for other in group.repelling(demand.replica) if other not in besides)
            found.update(*(group.holding.get(held, ()) for held in (*demand.exclusive, *scarce)))
        return found - {pod}

    def _outweigh(
        self, nodes: NodeSet, requests: Mapping[str, int], groups: tuple["_Group", ...], conflicts: int
    ) -> bool:
        if nodes.bit_count() <= conflicts:
            return False
        free = {name: free_capacity(self._fleet, name) for name in requests}
        if (key := (groups, *requests)) not in self._weights:
            sample = list(islice(members(nodes), _NODES_SAMPLED))
            steps = {name: sum(map(free[name].left, sample)) / len(sample) / _STEPS_PER_NODE for name in requests}
            self._weights[key] = steps, sum(_weight(other, steps) * n for group in groups for other, n in group.sizes)
        step, weight = self._weights[key]
        # The margin is for rounding.
        others = weight - _weight(requests, step) + 1e-6
        for depth in range(1, _MOST_STEPS + 1):
            for name, amount in requests.items():
                nodes &= free[name].at_least(amount + ceil(depth * step[name]))
            # At worst, the conflicts go to the nodes with the most room.
            if (still_open := nodes.bit_count() - conflicts) <= 0:
                break
            if (others := others - still_open) <= 0:
                return True
        return False

    def _cannot_cover(self, pod: EvictedPod, nodes: NodeSet, besides: Collection[EvictedPod], taken: int) -> bool:
        others = [other for group in self._groups_on(nodes) for other in group.demands if other is not pod]
        if len(others) > _MOST_PODS_COVERING:
            return False
        requests, numbers = self._demands[pod].requests, list(members(nodes))
        conflicts = self._conflicts(pod, nodes, besides)

        def kind(other: EvictedPod) -> tuple[tuple[int, ...], NodeSet]:
            asked = self._demands[other].requests
            return (*(asked.get(name, 0) for name in requests), other in conflicts), self._reach(other) & nodes

        # Being a conflict is one more dimension, in which any amount covers a node.
        alike = {key: pods for key, pods in group_by(others, kind).items() if key[1]}
        items = [
            Item(sizes, node_set(index for index, node in enumerate(numbers) if reach >> node & 1), len(pods))
            for (sizes, reach), pods in alike.items()
        ]
        items.append(Item((*(0 for _ in requests), 1), -1, taken))
        bins = []
        for node in numbers:
            room = [free_capacity(self._fleet, name).left(node) for name in requests]
            needs = [left - asked + 1 for left, asked in zip(room, requests.values(), strict=True)]
            bins.append(Bin((*needs, 1), (*room, len(others) + taken)))
        cover = self._find_cover(tuple(bins), tuple(items))
        if not (isinstance(cover, NoCover) or taken):
            unused = list(map(iter, alike.values()))
            plan = {next(unused[item]): numbers[index] for item, index in cover}
            if is_improbable(nodes, (self._reach(other) & self._fleet.labels.everywhere for other in plan)):
                self.only_by_improbable_plan.add(pod.replacement)
            else:
                self.plans[pod] = plan
        return cover is NoCover.IMPOSSIBLE


def _weight(requests: Mapping[str, int], step: Mapping[str, float]) -> float:
    return max(requests.get(name, 0) / amount for name, amount in step.items())


class _Group:
    """The pods that are allowed on the same nodes."""

    def __init__(self, demands: Mapping[EvictedPod, Demand]) -> None:
        self.demands = demands
        # Equal requests are nearly always one object.
        alike = group_by((demand.requests for demand in demands.values()), id).values()
        self.sizes = [(requests[0], len(requests)) for requests in alike]
        self.largest, self.total = defaultdict[str, int](int), defaultdict[str, int](int)
        for requests, count in self.sizes:
            for name, amount in requests.items():
                self.largest[name] = max(self.largest[name], amount)
                self.total[name] += amount * count
        self._made_from = group_by(demands, lambda pod: demands[pod].replica)
        self._anti_affinity = AntiAffinityIndex(self._made_from)
        self._repelling: dict[PodInfo, Sequence[EvictedPod]] = {}

    def repelling(self, replica: PodInfo) -> Sequence[EvictedPod]:
        if replica not in self._repelling:
            others = self._anti_affinity.by(replica)
            self._repelling[replica] = [pod for other in others for pod in self._made_from[other]]
        return self._repelling[replica]

    @cached_property
    def holding(self) -> Mapping[Hashable, Sequence[EvictedPod]]:
        return group_by_each(self.demands, lambda pod: (*self.demands[pod].exclusive, *self.demands[pod].drivers))

    @cached_property
    def disks(self) -> Counter[str]:
        return Counter(driver for demand in self.demands.values() for driver in demand.drivers)
