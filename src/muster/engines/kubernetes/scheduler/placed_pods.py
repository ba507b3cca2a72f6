"""Indexes of the pods that have a node, by label, port, disk, claim and anti-affinity term, and queries over them."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain, zip_longest
from typing import TypeVar

from msgspec import Struct

from muster.engines.kubernetes.objects.label_selector import Requirement
from muster.engines.kubernetes.objects.pod import Pod
from muster.engines.kubernetes.scheduler.pod_info import AffinityTerm, PlacedPod, PodInfo
from muster.engines.kubernetes.scheduler.pod_requests import requests_of
from muster.grouping import group_by_each


class AffinityTermIndex:
    def __init__(self, terms: Iterable[AffinityTerm]) -> None:
        self._terms = list(dict.fromkeys(terms))
        self._needing = group_by_each(range(len(self._terms)), lambda number: self._terms[number].needed_labels)

    def met_by(self, labels: Mapping[str, str]) -> list[AffinityTerm]:
        """In the order in which they were given. Namespaces are not looked at."""
        if None not in self._needing and self._needing.keys().isdisjoint(labels.items()):
            return []
        likely = [number for label in (None, *labels.items()) for number in self._needing.get(label, ())]
        return [self._terms[number] for number in sorted(likely) if self._terms[number].is_met_by(labels)]


class AntiAffinityIndex:
    """Finds, among some pods, those that anti-affinity may keep apart from another."""

    def __init__(self, replicas: Collection[PodInfo]) -> None:
        self._replicas = replicas
        self._carrying = group_by_each(replicas, PodInfo.anti_affinity_terms)
        self._terms = AffinityTermIndex(self._carrying)

    def by(self, replica: PodInfo) -> set[PodInfo]:
        """By its terms or by theirs."""
        found: set[PodInfo] = set()
        for term in self._terms.met_by(replica.pod.metadata.labels):
            if term.may_reach(replica.namespace):
                found.update(self._carrying[term])
        for term in replica.anti_affinity_terms():
            found.update(self._meeting(term))
        return found

    def _meeting(self, term: AffinityTerm) -> Iterator[PodInfo]:
        likely = chain(*(self._labelled.get(label, ()) if label else self._replicas for label in term.needed_labels))
        return (pod for pod in likely if term.may_reach(pod.namespace) and term.is_met_by(pod.pod.metadata.labels))

    @cached_property
    def _labelled(self) -> Mapping[tuple[str, str], Sequence[PodInfo]]:
        return group_by_each(self._replicas, lambda replica: replica.pod.metadata.labels.items())


Key = TypeVar("Key", bound=Hashable)


class PlacedPods:
    """A pod that is terminating is still here. One that has finished is not."""

    def __init__(self, pods: Iterable[Pod], nodes: Sequence[str], like: "PlacedPods | None") -> None:
        node_number = {name: number for number, name in enumerate(nodes)}
        known = like._by_pod if like else {}
        self.on: list[list[PodInfo]] = [[] for _ in nodes]
        self.in_namespace: defaultdict[str, list[PlacedPod]] = defaultdict(list)
        self.nominated: defaultdict[int, list[PodInfo]] = defaultdict(list)
        self._labelled: dict[str, Mapping[str | None, Sequence[PlacedPod]]] = {}
        self._holding: dict[type, Mapping[Hashable, Sequence[PlacedPod]]] = {}
        self._requested: Mapping[str, Sequence[int]] | None = None
        for pod in pods:
            if pod.is_finished:
                continue
            if (node := node_number.get(pod.spec.node_name)) is not None:
                replica = known.get(id(pod)) or PodInfo(pod)
                self.on[node].append(replica)
                self.in_namespace[pod.metadata.namespace].append(PlacedPod(node, replica))
            elif pod.is_waiting and (node := node_number.get(pod.status.nominated_node_name)) is not None:
                self.nominated[node].append(PodInfo(pod))
        self._previous: _PreviousIndex | None = _PreviousIndex(like, self.on) if like else None

    def joined_by(self, added: Iterable[PlacedPod]) -> "PlacedPods":
        joined = PlacedPods((), (), None)
        joined.on, joined.nominated = [list(replicas) for replicas in self.on], self.nominated
        joined.in_namespace.update((name, list(placed_pods)) for name, placed_pods in self.in_namespace.items())
        for placed in added:
            joined.on[placed.node].append(placed.replica)
            joined.in_namespace[placed.replica.namespace].append(placed)
        joined._previous = _PreviousIndex(self, joined.on)
        return joined

    @cached_property
    def _by_pod(self) -> Mapping[int, PodInfo]:
        return {id(replica.pod): replica for replicas in self.on for replica in replicas}

    def everyone(self) -> Iterable[PlacedPod]:
        return chain.from_iterable(self.in_namespace.values())

    @property
    def requested(self) -> Mapping[str, Sequence[int]]:
        """Of each resource, on each node."""
        if self._requested is None:
            totals: defaultdict[str, list[int]] = defaultdict(lambda: [0] * len(self.on))
            if (previous := self._previous) and previous.requested is not None and len(previous.on) == len(self.on):
                totals.update((name, list(amounts)) for name, amounts in previous.requested.items())
                _add(totals, previous.gone, -1)
                _add(totals, previous.come, 1)
            else:
                _add(totals, list(self.everyone()), 1)
            self._requested = totals
        return self._requested

    def labelled(self, key: str) -> Mapping[str | None, Sequence[PlacedPod]]:
        if key not in self._labelled:
            known = self._previous.labelled.get(key) if self._previous else None
            self._labelled[key] = self._index(known, lambda placed: (placed.replica.pod.metadata.labels.get(key),))
        return self._labelled[key]

    def holding(self, kind: type) -> Mapping[Hashable, Sequence[PlacedPod]]:
        if kind not in self._holding:
            known = self._previous.holding.get(kind) if self._previous else None
            self._holding[kind] = self._index(known, lambda placed: placed.replica.holdings(kind))
        return self._holding[kind]

    def _index(
        self, known: Mapping[Key, Sequence[PlacedPod]] | None, keys: Callable[[PlacedPod], Iterable[Key]]
    ) -> Mapping[Key, Sequence[PlacedPod]]:
        if known is None or self._previous is None:
            return group_by_each(self.everyone(), keys)
        gone, come = group_by_each(self._previous.gone, keys), group_by_each(self._previous.come, keys)
        index = dict(known)
        for key in gone | come:
            left = set(gone.get(key, ()))
            index[key] = [*(pod for pod in known.get(key, ()) if pod not in left), *come.get(key, ())]
            if not index[key]:
                del index[key]
        return index

    @cached_property
    def anti_affinity_terms(self) -> Mapping[str | None, AffinityTermIndex]:
        """The distinct anti-affinity terms, by the namespace that they reach. Under None, those that select some."""
        terms = (term for term in self.holding(AffinityTerm) if isinstance(term, AffinityTerm))
        reaching = group_by_each(terms, lambda term: term.namespaces if term.namespace_labels is None else (None,))
        return {namespace: AffinityTermIndex(theirs) for namespace, theirs in reaching.items()}


class _PreviousIndex:
    """The indexes of a similar cluster, and how its pods differ. It keeps no older index alive."""

    def __init__(self, like: PlacedPods, now: Sequence[Sequence[PodInfo]]) -> None:
        self.on, self._now = like.on, now
        self.requested, self.labelled, self.holding = like._requested, like._labelled, like._holding

    @cached_property
    def gone(self) -> Sequence[PlacedPod]:
        return _only_in(self.on, self._now)

    @cached_property
    def come(self) -> Sequence[PlacedPod]:
        return _only_in(self._now, self.on)


def _only_in(ours: Sequence[Sequence[PodInfo]], theirs: Sequence[Sequence[PodInfo]]) -> list[PlacedPod]:
    found: list[PlacedPod] = []
    for node, (here, there) in enumerate(zip_longest(ours, theirs, fillvalue=())):
        if here != there:
            shared = set(there)
            found += (PlacedPod(node, pod) for pod in here if pod not in shared)
    return found


def _add(totals: Mapping[str, list[int]], placed_pods: Sequence[PlacedPod], sign: int) -> None:
    for placed, amounts in zip(placed_pods, requests_of([placed.replica.pod for placed in placed_pods]), strict=True):
        for name, asked in amounts.items():
            totals[name][placed.node] += sign * asked


def topics(replica: PodInfo) -> Iterable[Hashable]:
    """The change logs that a pod is entered in. A query's `topic` is among those of every pod that it matches."""
    return None, replica.namespace, *replica.holdings(AffinityTerm)


class PodsHolding(Struct, frozen=True):
    """The pods that hold a port, a disk, a claim or an anti-affinity term."""

    held: Hashable

    @property
    def topic(self) -> Hashable:
        return self.held if isinstance(self.held, AffinityTerm) else None

    def matches(self, replica: PodInfo) -> bool:
        return self.held in replica.holdings(type(self.held))

    def among(self, placed_pods: PlacedPods) -> Iterable[PlacedPod]:
        return placed_pods.holding(type(self.held)).get(self.held, ())


class PodsMatching(Struct, frozen=True):
    """The pods that a selector picks."""

    labels: tuple[Requirement, ...]
    namespaces: frozenset[str] | None
    """None for all."""
    with_terminating: bool = True
    only_nominated: bool = False

    @property
    def topic(self) -> Hashable:
        return min(self.namespaces) if self.namespaces and len(self.namespaces) == 1 else None

    def matches(self, replica: PodInfo) -> bool:
        meta = replica.pod.metadata
        return (
            (self.namespaces is None or meta.namespace in self.namespaces)
            and (self.with_terminating or meta.deletion_timestamp is None)
            and (not self.only_nominated or replica.is_nominated)
            and all(label.accepts(meta.labels.get(label.key)) for label in self.labels)
        )

    def among(self, placed_pods: PlacedPods) -> Iterable[PlacedPod]:
        """Searches only the shortest of the lists that hold every match."""
        namespaces = placed_pods.in_namespace if self.namespaces is None else self.namespaces
        choices: list[list[Sequence[PlacedPod]]] = [[placed_pods.in_namespace.get(name, ()) for name in namespaces]]
        for label in self.labels:
            if label.operator == "In":
                choices.append([placed_pods.labelled(label.key).get(value, ()) for value in set(label.values)])
        shortest = min(choices, key=lambda groups: sum(map(len, groups)))
        return (placed for group in shortest for placed in group if self.matches(placed.replica))
