"""Proves that pods with affinity, wide anti-affinity or spread constraints find nodes, one small group at a time.

Such a rule ties a pod to the few pods that it selects, and to no others. So the pods of a drain fall into groups that
affect one another only by the room that they take. Most groups are one pod, since these rules keep replicas apart.

Every order of evicting and placing a group's pods is tried, whatever their budgets allow, and with the rest of the
drain left out. In each state the rules give the nodes that a waiting pod may have, and `CapacityBound` must show that
the drain's other pods cannot fill them all. A state is harmless if that holds for every waiting pod, or if the drain
is sure to go on, by placing one of them or evicting another. The group is proven if every state is harmless.

Nodes that no rule tells apart form a class, and only one node of a large class is tried. Where a rule is per node, it
matters which nodes are left, and the one that was tried may have had less room than the one that the scheduler picks.
So the bound then gives up the roomiest node for each such choice.

For example, db-0 is on w1 in zone a, and repels db-1 and db-2 from its zone. Its group has two states: before its
eviction, and after. In the second it may go to the other nodes of zone a, and it is proven if one of those stays open.
"""

from collections import Counter
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import NamedTuple

from muster.engines.common.node_bitset import NodeSet, first, members, node_set, union
from muster.engines.kubernetes.controllers.workloads import ordinal
from muster.engines.kubernetes.forecast.capacity_bound import CapacityBound
from muster.engines.kubernetes.forecast.simulation import replacement_of
from muster.engines.kubernetes.forecast.simulation_state import EvictedPod, SimulationState
from muster.engines.kubernetes.forecast.webhook_effects import held_by_webhooks
from muster.engines.kubernetes.objects.storage import PersistentVolumeClaim
from muster.engines.kubernetes.scheduler.affinity_filters import (
    affinity,
    anti_affinity,
    required_spreads,
    spread,
    spread_partitions,
)
from muster.engines.kubernetes.scheduler.device_filters import shares_devices_across_nodes, uses_devices
from muster.engines.kubernetes.scheduler.feasibility import feasible, objections
from muster.engines.kubernetes.scheduler.fleet import CORDON, Fleet
from muster.engines.kubernetes.scheduler.node_filters import tolerates
from muster.engines.kubernetes.scheduler.objections import Cause, Objection, objecting_nodes
from muster.engines.kubernetes.scheduler.placed_pods import AffinityTermIndex
from muster.engines.kubernetes.scheduler.pod_info import AffinityTerm, PodInfo
from muster.grouping import group_by
from muster.model.placement import CheckResult

_MOST_STATES = 600
_MOST_FAILED_SEARCHES = 3
_SMALL_CLASS = 4
_BY_RULES = (Cause.AFFINITY, Cause.ANTI_AFFINITY, Cause.SPREAD)


class RelatedPods:
    def __init__(self, state: SimulationState, pods: Sequence[EvictedPod], drained: NodeSet) -> None:
        """`pods` are those that the drain evicts, and those that are pending."""
        self._state, self._pods, self._drained = state, pods, drained
        self._alone: dict[EvictedPod, NodeSet | None] = {}
        self._proven: dict[int, bool] = {}
        self._failed_searches = 0

    def nodes_if_alone(self, pod: EvictedPod) -> NodeSet | None:
        """The nodes that it fits once it is evicted, if the drain's other pods can change that only by taking room."""
        if pod not in self._alone:
            replica, nodes = replacement_of(pod).replica, None
            is_placed_in_advance = pod in (self._state.pending_placements or ())
            if len(self._groups[pod]) == 1 and not (is_placed_in_advance or _may_return(replica)):
                fleet = self._state.fleet.without(() if pod.is_stuck else [pod.pod])
                fleet.cordon(self._drained)
                nodes = feasible(fleet, replica)
            self._alone[pod] = nodes
        return self._alone[pod]

    def group_of(self, pod: EvictedPod) -> Sequence[EvictedPod]:
        return self._groups[pod]

    def always_find_nodes(self, pod: EvictedPod, bound: CapacityBound) -> bool:
        """Whether this is proven for a group of several, of which the pod is one."""
        group = self._groups[pod]
        if id(group) not in self._proven:
            is_worth_trying = self._failed_searches < _MOST_FAILED_SEARCHES and len(group) < _MOST_STATES**0.5
            is_searchable = is_worth_trying and all(map(self._is_searchable, group))
            is_proven = (
                is_searchable
                and _Search(self._state, group, self._drained, bound, self._in_turn(group), self._evictable).run()
            )
            self._proven[id(group)] = is_proven
            self._failed_searches += is_searchable and not is_proven
        return self._proven[id(group)]

    def _in_turn(self, group: Sequence[EvictedPod]) -> set[EvictedPod]:
        """The pods of StatefulSets that wait for nothing but their siblings in this group."""
        others = {pod.owner for pod in self._pods if self._groups[pod] is not group or pod.is_stuck}
        return {pod for pod in group if pod.owner and pod.owner.is_all_serving and pod.owner not in others}

    def _is_searchable(self, pod: EvictedPod) -> bool:
        if pod.replacement is None:
            # A Job that fails takes its pods from other nodes too.
            return pod.owner is None or pod.owner.kind != "Job"
        replica = pod.replacement.replica
        is_placed_in_advance = pod in (self._state.pending_placements or ())
        # The search binds no claim and allocates no device.
        is_scarce = bool(_scarce_storage(self._state.fleet, replica))
        return not (
            is_placed_in_advance or is_scarce or _may_return(replica) or uses_devices(self._state.fleet, replica)
        )

    @cached_property
    def _evictable(self) -> set[EvictedPod]:
        """The pods that are evicted as soon as the drain comes to their node."""
        asked = Counter(budget for pod in self._pods for budget in pod.budgets)
        held = held_by_webhooks(self._pods)
        return {
            pod
            for pod in self._pods
            if len(pod.budgets) <= 1
            and all(budget.spare() >= asked[budget] for budget in pod.budgets)
            and pod not in held
            and not (self._state.for_operation and self._state.serves_webhook(pod))
        }

    @cached_property
    def _by_scarce_thing(self) -> Mapping[Hashable, Sequence[EvictedPod]]:
        """Claims, volumes and devices that one pod can keep from another, on any node."""
        fleet, found = self._state.fleet, dict[Hashable, list[EvictedPod]]()
        replicas = [(pod, pod.replacement.replica if pod.replacement else PodInfo(pod.pod)) for pod in self._pods]
        with_devices = [(pod, replica) for pod, replica in replicas if uses_devices(fleet, replica)]
        if any(shares_devices_across_nodes(fleet, replica) for _, replica in with_devices):
            found[uses_devices] = [pod for pod, _ in with_devices]
        for pod, replica in replicas:
            for thing in _scarce_storage(fleet, replica) if replica.spec.volumes else ():
                found.setdefault(thing, []).append(pod)
        return found

    @cached_property
    def _groups(self) -> Mapping[EvictedPod, Sequence[EvictedPod]]:
        carrying: dict[AffinityTerm, list[EvictedPod]] = {}
        # Siblings nearly always share these parts, so the rules are matched about once for each workload.
        siblings = group_by(
            self._pods, lambda pod: (pod.replacement or pod, id(pod.pod.metadata.labels), id(pod.pod.spec.affinity))
        ).values()
        for pods in siblings:
            for term in rules_of(pods[0]):
                if not (term.is_repelling and self._state.is_per_node(term.term.topology_key)):
                    carrying.setdefault(term.term, []).extend(pods)
        index, selected = AffinityTermIndex(carrying), dict[AffinityTerm, list[EvictedPod]]()
        for pods in siblings if carrying else ():
            pod = pods[0]
            for form in (pod.pod, pod.replacement.replica.pod) if pod.replacement else (pod.pod,):
                for met in index.met_by(form.metadata.labels):
                    if met.may_reach(form.metadata.namespace):
                        selected.setdefault(met, []).extend(pods)
        groups = {pod: [pod] for pod in self._pods}
        for linked in (*([*carrying[term], *pods] for term, pods in selected.items()), *self._by_scarce_thing.values()):
            largest = max(map(groups.__getitem__, linked), key=len)
            for pod in linked:
                if (other := groups[pod]) is not largest:
                    largest += other
                    groups.update(dict.fromkeys(other, largest))
        return groups


class _Rule(NamedTuple):
    term: AffinityTerm
    is_repelling: bool


def rules_of(pod: EvictedPod) -> Iterator[_Rule]:
    """Its replacement's, and the anti-affinity that ends with its eviction. A spread constraint is given as a term."""
    if pod.pod.spec.affinity.pod_anti_affinity.required:
        yield from (_Rule(term, True) for term in PodInfo(pod.pod).anti_affinity_terms())
    if pod.replacement is None:
        return
    replica = pod.replacement.replica
    if replica.spec.affinity.pod_anti_affinity.required or replica.spec.affinity.pod_affinity.required:
        yield from (_Rule(term, True) for term in replica.anti_affinity_terms())
        yield from (_Rule(term, False) for term in replica.affinity_terms())
    for constraint in required_spreads(replica) if replica.spec.topology_spread_constraints else ():
        if selector := constraint.label_selector:
            yield _Rule(AffinityTerm(constraint.topology_key, selector.requirements, (replica.namespace,), None), False)


def _scarce_storage(fleet: Fleet, replica: PodInfo) -> set[Hashable]:
    found: set[Hashable] = set()
    for key, volume in replica.claims():
        if claim := fleet.objects.claim(replica, key):
            is_unbound = not claim.spec.volume_name
            if not volume.ephemeral and (is_unbound or "ReadWriteOncePod" in claim.spec.access_modes):
                found.add(key)
            if (is_unbound or volume.ephemeral) and _has_free_volumes(fleet, claim):
                found.add(claim.class_name)
    return found


def _has_free_volumes(fleet: Fleet, claim: PersistentVolumeClaim) -> bool:
    return any(volume.spec.claim_ref is None for volume in fleet.objects.volumes_of_class.get(claim.class_name, ()))


def _may_return(replica: PodInfo) -> bool:
    return bool(replica.spec.node_name) or tolerates(replica, CORDON)


class _State(NamedTuple):
    fleet: Fleet
    to_evict: tuple[EvictedPod, ...]
    waiting: tuple[EvictedPod, ...]
    placed: tuple[tuple[int, int], ...] = ()
    """The id of each replacement that has a node, and that node."""
    guessed: NodeSet = 0
    """The nodes that stand for any of their class."""


class _Search:
    def __init__(
        self,
        state: SimulationState,
        group: Sequence[EvictedPod],
        drained: NodeSet,
        bound: CapacityBound,
        in_turn: Container[EvictedPod],
        evictable: Container[EvictedPod],
    ) -> None:
        self._state, self._group, self._bound = state, group, bound
        self._in_turn, self._evictable = in_turn, evictable
        self._fleet = state.fleet.fork()
        self._fleet.cordon(drained)
        keys = dict.fromkeys(rule.term.topology_key for pod in group for rule in rules_of(pod))
        self._keys, self._has_rule_per_node = keys, any(map(state.is_per_node, keys))
        self._besides = frozenset(group)
        self._replicas = {replacement_of(pod).replica: pod for pod in group if pod.replacement}
        self._fitting = {replica: self._nodes_apart_from_rules(replica) for replica in self._replicas}

    def run(self) -> bool:
        pending = tuple(pod for pod in self._group if not pod.pod.spec.node_name)
        stack = [_State(self._fleet, tuple(pod for pod in self._group if pod not in pending), pending)]
        seen: set[Hashable] = set()
        # Whichever of the pods are evicted so far, that is a state of its own.
        if 2 ** len(_distinct(stack[0].to_evict)) - 1 > _MOST_STATES:
            return False
        while stack:
            now = stack.pop()
            nodes = {pod: self._nodes(now.fleet, replacement_of(pod).replica) for pod in _distinct(now.waiting)}
            if not self._is_harmless(now, nodes):
                return False
            for later, change in self._next_states(now, nodes):
                if (key := (later.to_evict, frozenset(later.waiting), later.placed, later.guessed)) not in seen:
                    seen.add(key)
                    change(fleet := now.fleet.fork())
                    stack.append(later._replace(fleet=fleet))
            if len(seen) > _MOST_STATES:
                return False
        return True

    def _nodes_apart_from_rules(self, replica: PodInfo) -> NodeSet:
        found = objections(self._fleet, replica)
        lasting = (seen for seen in found if seen.cause not in _BY_RULES or seen.result is not CheckResult.FAIL)
        return self._fleet.everywhere & ~objecting_nodes(lasting)

    def _nodes(self, fleet: Fleet, replica: PodInfo) -> NodeSet:
        return self._fitting[replica] & ~objecting_nodes(_by_rules(fleet, replica))

    def _is_harmless(self, now: _State, nodes: Mapping[EvictedPod, NodeSet]) -> bool:
        if union(nodes.values()) & self._state.unready:
            return False
        evicted = [pod for pod in nodes if pod.pod.spec.node_name]
        unsure = [pod for pod in evicted if not self._has_node(pod, nodes[pod], now.guessed)]
        if any(self._state.preemption.is_possible(replacement_of(pod).replica) for pod in unsure):
            return False
        if not unsure or any(self._is_created(pod, now.waiting) for pod in evicted if pod not in unsure):
            return True
        reached = {pod.pod.spec.node_name for pod in now.waiting}
        return any(pod.pod.spec.node_name in reached and pod in self._evictable for pod in now.to_evict)

    def _has_node(self, pod: EvictedPod, nodes: NodeSet, guessed: NodeSet) -> bool:
        if nodes & self._always_open[replacement_of(pod).replica]:
            return True
        nodes &= ~guessed & ~self._state.new_node_set
        return bool(nodes) and self._bound.leaves_room_in_any_packing(
            pod, nodes, besides=self._besides, taken=guessed.bit_count()
        )

    def _is_created(self, pod: EvictedPod, waiting: Sequence[EvictedPod]) -> bool:
        if replacement_of(pod).replica.dependencies:
            return False
        if pod.owner is None or pod.owner.kind != "StatefulSet":
            return True
        lowest = min((other for other in waiting if other.owner is pod.owner), key=lambda other: ordinal(other.pod))
        return pod is lowest and pod in self._in_turn

    def _next_states(
        self, now: _State, nodes: Mapping[EvictedPod, NodeSet]
    ) -> Iterator[tuple[_State, Callable[[Fleet], None]]]:
        for pod in _distinct(now.to_evict):
            waiting = (*now.waiting, pod) if pod.replacement else now.waiting
            later = now._replace(to_evict=_without(now.to_evict, pod), waiting=waiting)
            yield later, partial(_evict, pod)
        if len(now.waiting) + len(now.to_evict) == 1:
            return
        used = node_set(node for _, node in now.placed) if self._has_rule_per_node else 0
        for pod, open_nodes in nodes.items():
            replacement = replacement_of(pod)
            for node, is_guess in self._choices(open_nodes, used):
                placed = tuple(sorted((*now.placed, (id(replacement), node))))
                later = _State(
                    now.fleet, now.to_evict, _without(now.waiting, pod), placed, now.guessed | is_guess << node
                )
                yield later, partial(Fleet.add, replica=replacement.replica, node=node)

    def _choices(self, nodes: NodeSet, used: NodeSet) -> Iterator[tuple[int, bool]]:
        yield from ((node, False) for node in members(nodes & used))
        for alike in self._classes:
            if not (unused := alike & nodes & ~used):
                continue
            if self._has_rule_per_node and alike.bit_count() <= _SMALL_CLASS:
                yield from ((node, False) for node in members(unused))
            else:
                yield first(unused), self._has_rule_per_node

    @cached_property
    def _always_open(self) -> Mapping[PodInfo, NodeSet]:
        fitting = {replica: nodes & ~self._state.new_node_set for replica, nodes in self._fitting.items()}
        return {
            replica: self._bound.always_open(pod, fitting[replica], self._besides) if fitting[replica] else 0
            for replica, pod in self._replicas.items()
        }

    @cached_property
    def _classes(self) -> Sequence[NodeSet]:
        fleet, state = self._fleet, self._state
        splits: list[NodeSet] = []
        for key in self._keys:
            splits += [fleet.labels.having(key)] if state.is_per_node(key) else fleet.labels.values(key).values()
        for replica in self._replicas:
            splits += spread_partitions(fleet, replica)
            if self._has_rule_per_node:
                splits += (self._fitting[replica], self._always_open[replica], state.unready, state.new_node_set)
                splits += (objection.nodes for objection in _by_rules(fleet, replica))
        classes = [union(self._fitting.values())]
        for split in set(splits):
            classes = [part for nodes in classes for part in (nodes & split, nodes & ~split) if part]
        return classes


def _by_rules(fleet: Fleet, replica: PodInfo) -> Iterator[Objection]:
    for run_filter in (affinity, anti_affinity, spread):
        yield from run_filter(fleet, replica)


def _evict(pod: EvictedPod, fleet: Fleet) -> None:
    if not pod.is_stuck:
        fleet.discard(pod.pod)


def _without(pods: tuple[EvictedPod, ...], gone: EvictedPod) -> tuple[EvictedPod, ...]:
    return tuple(pod for pod in pods if pod is not gone)


def _distinct(pods: Iterable[EvictedPod]) -> list[EvictedPod]:
    """One of each kind that the rules cannot tell apart."""

    def kind(evicted: EvictedPod) -> Hashable:
        pod = evicted.pod
        labels, rules = tuple(pod.metadata.labels.items()), tuple(PodInfo(pod).anti_affinity_terms())
        stage = evicted.is_stuck, pod.is_terminating, pod.is_finished
        return evicted.replacement, evicted.budgets, pod.spec.node_name, stage, labels, rules

    return [alike[0] for alike in group_by(pods, kind).values()]
