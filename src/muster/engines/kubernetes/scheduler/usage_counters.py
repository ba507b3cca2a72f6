"""Running totals over the pods on the nodes. Each is built once for a snapshot, and is cheap to copy and amend."""

from collections.abc import Callable, Iterable, Sequence
from copy import copy
from typing import NamedTuple, Self

from muster.engines.common.node_bitset import AmountIndex, NodeSet
from muster.engines.kubernetes.scheduler.cluster_indexes import NodeLabels
from muster.engines.kubernetes.scheduler.placed_pods import PodsHolding, PodsMatching
from muster.engines.kubernetes.scheduler.pod_info import PlacedPod, PodInfo
from muster.grouping import group_by


class PodChange(NamedTuple):
    node: int
    replica: PodInfo
    arrives: bool
    after: Sequence[PodInfo]
    """The pods on the node once it has happened."""

    def takes(self, resource: str) -> int:
        return self.replica.requests.get(resource, 0) * (1 if self.arrives else -1)


class FreeCapacity:
    """What each node has left of one resource."""

    def __init__(self, initial: Sequence[int], left_after: Callable[[int, PodChange], int]) -> None:
        """`left_after` is given what a node had left, and a change to its pods."""
        self._initial, self._left_after = initial, left_after
        self._sorted = AmountIndex(self._initial)
        self._changed: dict[int, int] = {}
        self._history: list[tuple[int, int, int]] = []
        """The node of each change, and what it had left before and after."""
        self._enough: dict[int, tuple[NodeSet, int]] = {}
        """For each amount asked about: the answer, and how much of the history it took in."""

    def left(self, node: int) -> int:
        return self._changed.get(node, self._initial[node])

    def at_least(self, amount: int) -> NodeSet:
        if not self._history:
            return self._sorted.at_least(amount)
        nodes, seen = self._enough.get(amount) or (self._sorted.at_least(amount), 0)
        for node, before, after in self._history[seen:]:
            if (before < amount) is not (after < amount):
                nodes ^= 1 << node
        self._enough[amount] = nodes, len(self._history)
        return nodes

    def copy(self) -> Self:
        other = copy(self)
        other._changed, other._history, other._enough = dict(self._changed), list(self._history), {}
        return other

    def record(self, changes: Sequence[PodChange]) -> None:
        for change in changes:
            before = self.left(change.node)
            after = self._changed[change.node] = self._left_after(before, change)
            self._history.append((change.node, before, after))


class DomainCounts:
    """Some pods, counted in each domain of a topology key, or on each node if there is no key."""

    def __init__(self, pods: PodsHolding | PodsMatching, key: str | None, within: NodeSet, labels: NodeLabels) -> None:
        self._pods, self._key, self._labels = pods, key, labels
        self._keyed = labels.everywhere if key is None else labels.having(key)
        self._counted = within & self._keyed
        self._members: dict[str | None, tuple[PodInfo, ...]] = {}
        self.by_count: dict[int, NodeSet] = {0: self._keyed}
        """The nodes whose domain holds each number of the pods."""

    @property
    def occupied(self) -> NodeSet:
        return self._keyed & ~self.by_count.get(0, 0)

    def beside(self, node: int) -> Sequence[PodInfo]:
        return self._members.get(self._domain(node), ())

    def filled(self, placed_pods: Iterable[PlacedPod]) -> Self:
        counted = (placed for placed in placed_pods if self._counted >> placed.node & 1)
        for group in group_by(counted, lambda placed: self._domain(placed.node)).values():
            self._set(group[0].node, tuple(placed.replica for placed in group))
        return self

    def copy(self) -> Self:
        other = copy(self)
        other._members, other.by_count = dict(self._members), dict(self.by_count)
        return other

    def record(self, changes: Sequence[PodChange]) -> None:
        for node, replica, arrives, _ in changes:
            if self._counted >> node & 1 and self._pods.matches(replica):
                now = list(self.beside(node))
                if arrives:
                    now.append(replica)
                else:
                    now.remove(replica)
                self._set(node, tuple(now))

    def _domain(self, node: int) -> str | None:
        return self._labels.names[node] if self._key is None else self._labels.value(node, self._key)

    def _set(self, node: int, members: tuple[PodInfo, ...]) -> None:
        domain, before = self._domain(node), len(self.beside(node))
        nodes = 1 << node if self._key is None else self._labels.values(self._key)[domain]
        self._members[domain] = members
        if rest := self.by_count.pop(before) & ~nodes:
            self.by_count[before] = rest
        self.by_count[len(members)] = self.by_count.get(len(members), 0) | nodes
