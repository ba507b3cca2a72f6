"""The pods that have a node in the snapshot, and two ways to ask for some of them."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import chain, zip_longest
from typing import TypeVar

from msgspec import Struct

from muster.kubernetes.objects.pod import Pod
from muster.kubernetes.objects.selector import Requirement
from muster.kubernetes.placement.replica import Replica, Resident, Term
from muster.kubernetes.placement.requests import requests_of
from muster.kubernetes.placement.terms import Terms

Key = TypeVar("Key", bound=Hashable)


class Residents:
    """A pod that is terminating is still here. One that has finished is not."""

    def __init__(self, pods: Iterable[Pod], nodes: Sequence[str], like: "Residents | None") -> None:
        node_number = {name: number for number, name in enumerate(nodes)}
        known = like._by_pod if like else {}
        self.on: list[list[Replica]] = [[] for _ in nodes]
        self.in_namespace: defaultdict[str, list[Resident]] = defaultdict(list)
        self.nominated: defaultdict[int, list[Replica]] = defaultdict(list)
        self._labelled: dict[str, Mapping[str | None, Sequence[Resident]]] = {}
        self._holding: dict[type, Mapping[Hashable, Sequence[Resident]]] = {}
        self._requested: Mapping[str, Sequence[int]] | None = None
        for pod in pods:
            if pod.is_finished:
                continue
            if (node := node_number.get(pod.spec.node_name)) is not None:
                replica = known.get(id(pod)) or Replica(pod)
                self.on[node].append(replica)
                self.in_namespace[pod.metadata.namespace].append(Resident(node, replica))
            elif pod.is_waiting and (node := node_number.get(pod.status.nominated_node_name)) is not None:
                self.nominated[node].append(Replica(pod))
        self._earlier: _Earlier | None = _Earlier(like, self.on) if like else None

    def joined_by(self, newcomers: Iterable[Resident]) -> "Residents":
        joined = Residents((), (), None)
        joined.on, joined.nominated = [list(replicas) for replicas in self.on], self.nominated
        joined.in_namespace.update((name, list(residents)) for name, residents in self.in_namespace.items())
        for resident in newcomers:
            joined.on[resident.node].append(resident.replica)
            joined.in_namespace[resident.replica.namespace].append(resident)
        joined._earlier = _Earlier(self, joined.on)
        return joined

    @cached_property
    def _by_pod(self) -> Mapping[int, Replica]:
        return {id(replica.pod): replica for replicas in self.on for replica in replicas}

    def everyone(self) -> Iterable[Resident]:
        return chain.from_iterable(self.in_namespace.values())

    @property
    def requested(self) -> Mapping[str, Sequence[int]]:
        """Of each resource, on each node."""
        if self._requested is None:
            totals: defaultdict[str, list[int]] = defaultdict(lambda: [0] * len(self.on))
            if (earlier := self._earlier) and earlier.requested is not None and len(earlier.on) == len(self.on):
                totals.update((name, list(amounts)) for name, amounts in earlier.requested.items())
                _add(totals, earlier.gone, -1)
                _add(totals, earlier.come, 1)
            else:
                _add(totals, list(self.everyone()), 1)
            self._requested = totals
        return self._requested

    def labelled(self, key: str) -> Mapping[str | None, Sequence[Resident]]:
        if key not in self._labelled:
            known = self._earlier.labelled.get(key) if self._earlier else None
            self._labelled[key] = self._index(known, lambda replica: (replica.pod.metadata.labels.get(key),))
        return self._labelled[key]

    def holding(self, kind: type) -> Mapping[Hashable, Sequence[Resident]]:
        if kind not in self._holding:
            known = self._earlier.holding.get(kind) if self._earlier else None
            self._holding[kind] = self._index(known, lambda replica: replica.holdings(kind))
        return self._holding[kind]

    def _index(
        self, known: Mapping[Key, Sequence[Resident]] | None, keys: Callable[[Replica], Iterable[Key]]
    ) -> Mapping[Key, Sequence[Resident]]:
        if known is None or self._earlier is None:
            return _filed(self.everyone(), keys)
        gone, come, index = _filed(self._earlier.gone, keys), _filed(self._earlier.come, keys), dict(known)
        for key in gone | come:
            left = set(gone.get(key, ()))
            index[key] = [*(it for it in known.get(key, ()) if it not in left), *come.get(key, ())]
            if not index[key]:
                del index[key]
        return index

    @cached_property
    def repulsions(self) -> Mapping[str | None, Terms]:
        """The distinct anti-affinity terms, by the namespace that they reach. Under None, those that select some."""
        terms: dict[str | None, list[Term]] = {}
        for term in self.holding(Term):
            if isinstance(term, Term):
                for namespace in term.namespaces if term.namespace_labels is None else (None,):
                    terms.setdefault(namespace, []).append(term)
        return {namespace: Terms(theirs) for namespace, theirs in terms.items()}


class _Earlier:
    """What was worked out for a like cluster, and how that one differs. It keeps no yet earlier one alive."""

    def __init__(self, like: Residents, now: Sequence[Sequence[Replica]]) -> None:
        self.on, self._now = like.on, now
        self.requested, self.labelled, self.holding = like._requested, like._labelled, like._holding

    @cached_property
    def gone(self) -> Sequence[Resident]:
        return _only_in(self.on, self._now)

    @cached_property
    def come(self) -> Sequence[Resident]:
        return _only_in(self._now, self.on)


def _only_in(ours: Sequence[Sequence[Replica]], theirs: Sequence[Sequence[Replica]]) -> list[Resident]:
    found: list[Resident] = []
    for node, (here, there) in enumerate(zip_longest(ours, theirs, fillvalue=())):
        if here != there:
            shared = set(there)
            found += (Resident(node, it) for it in here if it not in shared)
    return found


def _filed(residents: Iterable[Resident], keys: Callable[[Replica], Iterable[Key]]) -> dict[Key, list[Resident]]:
    index: dict[Key, list[Resident]] = {}
    for resident in residents:
        for key in keys(resident.replica):
            index.setdefault(key, []).append(resident)
    return index


def _add(totals: Mapping[str, list[int]], residents: Sequence[Resident], sign: int) -> None:
    for resident, amounts in zip(residents, requests_of([it.replica.pod for it in residents]), strict=True):
        for name, asked in amounts.items():
            totals[name][resident.node] += sign * asked


def topics(replica: Replica) -> Iterable[Hashable]:
    """A way to ask for pods has a topic, which is among those of every pod that it matches."""
    return None, replica.namespace, *replica.holdings(Term)


class Holding(Struct, frozen=True):
    """The pods that hold a port, a disk, a claim or an anti-affinity term."""

    held: Hashable

    @property
    def topic(self) -> Hashable:
        return self.held if isinstance(self.held, Term) else None

    def matches(self, replica: Replica) -> bool:
        return self.held in replica.holdings(type(self.held))

    def among(self, residents: Residents) -> Iterable[Resident]:
        return residents.holding(type(self.held)).get(self.held, ())


class Matching(Struct, frozen=True):
    """The pods that a selector picks."""

    labels: tuple[Requirement, ...]
    namespaces: frozenset[str] | None
    """None for all."""
    with_terminating: bool = True
    only_nominated: bool = False

    @property
    def topic(self) -> Hashable:
        return min(self.namespaces) if self.namespaces and len(self.namespaces) == 1 else None

    def matches(self, replica: Replica) -> bool:
        meta = replica.pod.metadata
        return (
            (self.namespaces is None or meta.namespace in self.namespaces)
            and (self.with_terminating or meta.deletion_timestamp is None)
            and (not self.only_nominated or replica.is_nominated)
            and all(each.accepts(meta.labels.get(each.key)) for each in self.labels)
        )

    def among(self, residents: Residents) -> Iterable[Resident]:
        """Searches only the shortest of the lists that hold every match."""
        namespaces = residents.in_namespace if self.namespaces is None else self.namespaces
        choices: list[list[Sequence[Resident]]] = [[residents.in_namespace.get(name, ()) for name in namespaces]]
        for each in self.labels:
            if each.operator == "In":
                choices.append([residents.labelled(each.key).get(value, ()) for value in set(each.values)])
        shortest = min(choices, key=lambda groups: sum(map(len, groups)))
        return (resident for group in shortest for resident in group if self.matches(resident.replica))
