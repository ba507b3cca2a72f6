"""The nodes and the pods on them, with any changes that a simulation has made.

A search forks a fleet thousands of times, so a fork copies no index. It keeps a log of the pods added and removed.
Each usage counter is built once for the snapshot, and a fork applies its log to a copy only when a filter asks for it.
It starts from the counters that its parent had, so a change is applied once, however many forks descend from it.
"""

from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from copy import copy
from typing import Self, TypeVar, cast

from muster.engines.common.node_bitset import NodeSet, node_set
from muster.engines.kubernetes.cluster import Cluster
from muster.engines.kubernetes.objects.node import CORDON_KEY, Node, Taint
from muster.engines.kubernetes.objects.pod import Pod
from muster.engines.kubernetes.objects.storage import PersistentVolume
from muster.engines.kubernetes.scheduler.cluster_indexes import NodeLabels, ObjectsByName
from muster.engines.kubernetes.scheduler.device_claims import ClaimUsage
from muster.engines.kubernetes.scheduler.device_inventory import DeviceInventory
from muster.engines.kubernetes.scheduler.objections import EVERYWHERE
from muster.engines.kubernetes.scheduler.placed_pods import PlacedPods, PodsHolding, PodsMatching, topics
from muster.engines.kubernetes.scheduler.pod_info import AffinityTerm, ClaimKey, PlacedPod, PodInfo
from muster.engines.kubernetes.scheduler.usage_counters import DomainCounts, FreeCapacity, PodChange

CORDON = Taint(CORDON_KEY, effect="NoSchedule")

UsageCounter = FreeCapacity | DomainCounts | ClaimUsage
T = TypeVar("T")
CounterT = TypeVar("CounterT", FreeCapacity, DomainCounts, ClaimUsage)


class Fleet:
    """Change only a `fork`. Forks share the snapshot's indexes, so each costs only as much as it changes."""

    def __init__(self, cluster: Cluster, like: "Fleet | None" = None) -> None:
        """`like` is the fleet of a similar cluster, whose indexes are reused for the pods that they share."""
        self.cluster = cluster
        self.objects = ObjectsByName(cluster)
        self.labels = NodeLabels(cluster.nodes)
        self.devices = DeviceInventory(cluster, self.labels)
        self.everywhere = self.labels.everywhere
        self.cordoned = node_set(number for number, node in enumerate(cluster.nodes) if node.spec.unschedulable)
        self.taints: dict[Taint, NodeSet] = {}
        """Only those that keep a pod out."""
        for number, node in enumerate(cluster.nodes):
            self._add_taints(number, node)
        self.bound: dict[ClaimKey, PersistentVolume | int] = {}
        """For each claim that the what-if has bound: its volume, or the node that one is provisioned for."""
        known = like._placed if like else None
        self._placed: PlacedPods = PlacedPods(cluster.pods, self.labels.names, known)
        self.nominated_nodes = node_set(self._placed.nominated)
        self._fixed: dict[Hashable, NodeSet] = {}
        self._indexes: dict[Hashable, object] = {}
        self._base_counters: dict[Hashable, UsageCounter] = {}
        self._counters: dict[Hashable, tuple[UsageCounter, int]] = {}
        """Each with how many changes it has taken in."""
        self._unshared: set[Hashable] = set()
        """The counters that no other fork has, and that can be amended in place."""
        self._changes: dict[Hashable, list[PodChange]] = {}
        """By topic, so that a counter skips most changes that do not concern it."""
        self._on: dict[int, Sequence[PodInfo]] = {}
        self._added_terms: dict[tuple[str, str] | None, dict[AffinityTerm, None]] = {}
        """By a label that a pod needs to meet them."""
        self._added_pods: set[str] = set()

    def fork(self) -> Self:
        other = copy(self)
        other.bound, other._counters = dict(self.bound), dict(self._counters)
        self._unshared, other._unshared = set(), set()
        other._changes, other._on = {topic: list(changes) for topic, changes in self._changes.items()}, dict(self._on)
        other._added_terms, other._added_pods = dict(self._added_terms), set(self._added_pods)
        return other

    def with_placed(self, pods: Iterable[PlacedPod]) -> Self:
        """Of a fleet as it was read: the same, as if these pods had been read on their nodes."""
        other = self.fork()
        other._placed, other._base_counters = self._placed.joined_by(pods), {}
        return other

    @property
    def is_settled(self) -> bool:
        """Whether no pod has come or gone."""
        return not self._changes

    def add(self, replica: PodInfo, node: int) -> None:
        for term in replica.anti_affinity_terms():
            for label in term.needed_labels:
                self._added_terms[label] = self._added_terms.get(label, {}) | {term: None}
        self._added_pods.add(replica.pod.subject)
        self._record(PodChange(node, replica, True, (*self.on(node), replica)))

    def remove(self, replica: PodInfo, node: int) -> None:
        after = list(self.on(node))
        after.remove(replica)
        self._record(PodChange(node, replica, False, after))

    def discard(self, pod: Pod) -> None:
        if (node := self.labels.number.get(pod.spec.node_name)) is not None:
            for replica in self.on(node):
                if replica.pod is pod:
                    self.remove(replica, node)

    def cordon(self, nodes: NodeSet) -> None:
        """The node controller adds the taint, which spread constraints and tolerations look at."""
        self.cordoned |= nodes
        self.taints = {**self.taints, CORDON: self.taints.get(CORDON, 0) | nodes}

    def update_taints(self, number: int, node: Node) -> None:
        """Follows a change to the node's cordon and taints."""
        bit = 1 << number
        self.cordoned = self.cordoned & ~bit | (bit if node.spec.unschedulable else 0)
        self.taints = {taint: rest for taint, on in self.taints.items() if (rest := on & ~bit)}
        self._add_taints(number, node)

    def without(self, pods: Iterable[Pod]) -> Self:
        other = self.fork()
        for pod in pods:
            other.discard(pod)
        return other

    def untainted(self, nodes: NodeSet, taints: Collection[Taint]) -> Self:
        other = self.fork()
        other.taints = {taint: on & ~nodes if taint in taints else on for taint, on in self.taints.items()}
        if CORDON in taints:
            other.cordoned &= ~nodes
        return other

    def on(self, node: int) -> Sequence[PodInfo]:
        return self._on.get(node, self._placed.on[node])

    def nominated(self) -> Iterable[tuple[int, list[PodInfo]]]:
        """The pods that wait for room which preemption is making, node by node."""
        for node, replicas in self._placed.nominated.items():
            yield node, [replica for replica in replicas if replica.pod.subject not in self._added_pods]

    def anti_affinity_terms_against(self, replica: PodInfo) -> list[AffinityTerm]:
        """The anti-affinity terms of the pods here that its labels meet, and that may reach its namespace."""
        meta, old, new = replica.pod.metadata, self._placed.anti_affinity_terms, self._added_terms
        found = [term for key in (meta.namespace, None) if key in old for term in old[key].met_by(meta.labels)]
        if new:
            likely = (term for label in (None, *meta.labels.items()) for term in new.get(label, ()))
            found += (term for term in likely if term.may_reach(meta.namespace) and term.is_met_by(meta.labels))
        return list(dict.fromkeys(found))

    def fixed(self, name: Hashable, find: Callable[[], NodeSet]) -> NodeSet:
        """A set of nodes that no what-if changes is found once."""
        if name not in self._fixed:
            self._fixed[name] = find()
        return self._fixed[name]

    def index(self, build: Callable[[Cluster], T]) -> T:
        """What a function or class makes of the cluster as it was read. It is built once, for all forks."""
        if build not in self._indexes:
            self._indexes[build] = build(self.cluster)
        return cast(T, self._indexes[build])

    def capacity(self, name: Hashable, measure: Callable[[int, Sequence[PodInfo]], int]) -> FreeCapacity:
        """`measure` says what is left of something on a node, given the pods there."""

        def build() -> FreeCapacity:
            left = [measure(node, replicas) for node, replicas in enumerate(self._placed.on)]
            return FreeCapacity(left, lambda _, change: measure(change.node, change.after))

        return self._counter(name, build)

    def resource(self, name: str, total: Callable[[int], int]) -> FreeCapacity:
        """The room that pods take by their requests, given each node's total."""

        def build() -> FreeCapacity:
            left = [total(node) - used for node, used in enumerate(self._placed.requested[name])]
            return FreeCapacity(left, lambda before, change: before - change.takes(name))

        return self._counter(name, build)

    def domain_counts(
        self, pods: PodsHolding | PodsMatching, key: str | None = None, within: NodeSet = EVERYWHERE
    ) -> DomainCounts:
        """Counts only the pods on the nodes `within`."""
        return self._counter(
            (pods, key, within),
            lambda: DomainCounts(pods, key, within, self.labels).filled(pods.among(self._placed)),
            pods.topic,
        )

    def claim_usage(self) -> ClaimUsage:
        return self._counter(ClaimUsage, lambda: ClaimUsage(self.devices, self._placed.everyone()))

    def _add_taints(self, number: int, node: Node) -> None:
        for taint in node.spec.taints:
            if taint.effect in ("NoSchedule", "NoExecute"):
                self.taints[taint.without_time] = self.taints.get(taint.without_time, 0) | 1 << number

    def _record(self, change: PodChange) -> None:
        for topic in topics(change.replica):
            self._changes.setdefault(topic, []).append(change)
        self._on[change.node] = change.after

    def _counter(self, name: Hashable, build: Callable[[], CounterT], topic: Hashable = None) -> CounterT:
        """The counter, brought up to date with the changes in this fork."""
        if known := self._counters.get(name):
            counter, seen = known
        elif base := self._base_counters.get(name):
            counter, seen = base, 0
        else:
            counter, seen = self._base_counters.setdefault(name, build()), 0
        if seen < len(changes := self._changes.get(topic, ())):
            if name not in self._unshared:
                counter = counter.copy()
                self._unshared.add(name)
            counter.record(changes[seen:])
            self._counters[name] = counter, len(changes)
        return cast(CounterT, counter)
