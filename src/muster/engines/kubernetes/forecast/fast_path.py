"""Proves that a pod will find a node whatever the order of the drain, so that it need not be simulated.

The result of a drain can depend on the order of evictions and on which node the scheduler picks for each replacement.
Simulating many orders is slow, and `forecast --each` does it for every node. Most clusters have so much room that the
order cannot matter, and this module shows that by counting. It must never prove a pod safe that is not. Failing to
prove one costs only a simulation.

**A node remains.** Take the nodes that a replacement fits before the drain begins: its candidates. For most pods an
eviction cannot rule out a candidate, and placing another pod can rule out only the node that it lands on, by using its
resources, ports or disks, or by anti-affinity per node. The cordon rules out the drained nodes. So a pod with at least
as many candidates as there are pods in the drain, plus drained nodes, has one left in any order. Pending pods count as
pods in the drain. Where there are too few candidates for that, `CapacityBound` works out whether the others can fill
them all. For example, w1 holds 30 pods. A pod that fits 31 nodes needs nothing more. One that fits only w2 and w3 is
still proven if each could take 14 of the largest pods and then this one, and no port or anti-affinity is involved.

A topology spread constraint breaks the argument, since one placement can rule out a whole zone. But the zone with the
fewest pods always satisfies `maxSkew`, so it is enough to prove, ignoring the constraint, that a node remains in every
zone. Where that fails, `RelatedPods` follows the rule itself. So it does for a pod with pod affinity, anti-affinity
wider than a node (its own or another pod's), several spread constraints, `minDomains`, an unbound or ReadWriteOncePod
claim, or a device that several nodes reach. Nothing is proven for a pod with a way back to a cordoned node.

**Nothing else holds it up.** The pod must also be evictable, terminate, and be replaced. A budget that allows one
disruption is enough if the replacement falls under the same budget: each replacement that becomes ready returns the
disruption that its predecessor used. A StatefulSet must have all its pods ready. One pod that fails these tests can
block any that shares its budget or owner, so `pods_to_simulate` takes those too, transitively. Where a quota or a
webhook may hold a replacement back, the pods that bear on that are simulated as well, in several orders.

**What is left.** A pod without a proof has a `PlacementRisk`. If any is `UNDECIDED`, the whole drain is simulated and
searched. Otherwise workloads do not compete for nodes. Most pods then get their worst node in advance
(`Contention.fixed_choices`), and one run is enough if the pods of each owner and budget are interchangeable
(`is_order_independent`). Even in a search, most pods can lose a node only to a lack of room, so no other filter is
run for them (`Contention.limited_by_room`). The tests compare these shortcuts with the slow way on random clusters.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from enum import Enum, auto
from functools import cache, cached_property
from itertools import filterfalse
from operator import attrgetter

from muster.engines.common.node_bitset import NodeSet
from muster.engines.kubernetes.forecast.candidate_nodes import CandidateNodeCache, CandidateNodes, spread_domains
from muster.engines.kubernetes.forecast.capacity_bound import CapacityBound, Plan
from muster.engines.kubernetes.forecast.related_pods import RelatedPods
from muster.engines.kubernetes.forecast.simulation import replacement_of
from muster.engines.kubernetes.forecast.simulation_state import (
    EvictedPod,
    OwnerOrBudget,
    Replacement,
    dependencies_at_risk,
)
from muster.engines.kubernetes.objects.pod import Pod
from muster.engines.kubernetes.scheduler.placed_pods import AffinityTermIndex
from muster.engines.kubernetes.scheduler.pod_info import PodInfo
from muster.grouping import group_by

_MANY_UNDECIDED = 4


class PlacementRisk(Enum):
    """Of a pod that is not proven to start elsewhere."""

    MAY_NOT_START = auto()
    """It will find a node, but may be given one whose kubelet will not start it."""
    UNSCHEDULABLE = auto()
    """It is proven to find none."""
    CONSTRAINED = auto()
    """Whether it finds a node depends only on the pods of its own workload."""
    UNDECIDED = auto()
    """Whether it finds a node may depend on the pods of other workloads."""


class Contention:
    """The competition for nodes in one drain, among the pods that it evicts and those that are pending."""

    def __init__(
        self,
        candidates: CandidateNodeCache,
        pods: Sequence[EvictedPod],
        pending_pods: Sequence[EvictedPod],
        nodes: NodeSet,
        *,
        is_quick: bool = False,
    ) -> None:
        """A quick one is only asked what is undecided. It gives up early on a hard packing, so it may prove less."""
        self._is_quick = is_quick
        self._candidates, self._state, self._nodes = candidates, candidates.state, nodes
        self._pods, self._pending = (*pods, *pending_pods), pending_pods
        self._of = {pod: candidates.of(pod.replacement) for pod in self._pods if pod.replacement}
        # Each pod rules out at most one node, and the cordon rules out the drained ones.
        self._enough = len(self._pods) + nodes.bit_count()
        wide_terms = [term for found in self._of.values() for term in found.wide_terms]
        self._terms = AffinityTermIndex(wide_terms) if wide_terms else None
        self._stable: dict[Replacement, bool] = {}
        self._counted: dict[PodInfo, list[EvictedPod]] = {}
        self._proven_together: dict[EvictedPod, EvictedPod] = {}
        """The pods of each group that `RelatedPods` has proven, with the first of the group."""
        self._undecided_so_far = 0
        self.at_risk = self.risks_of(pods)

    @property
    def undecided(self) -> list[EvictedPod]:
        return [evicted for evicted, risk in self.at_risk.items() if risk is PlacementRisk.UNDECIDED]

    @property
    def may_not_start(self) -> set[EvictedPod]:
        return {evicted for evicted, risk in self.at_risk.items() if risk is PlacementRisk.MAY_NOT_START}

    @property
    def plans(self) -> Mapping[EvictedPod, Plan]:
        """For some of the undecided pods, where the others must go to leave them no node."""
        return {pod: plan for pod, plan in self._bound.plans.items() if pod in self.at_risk}

    @property
    def fails_only_improbably(self) -> bool:
        """Whether all that is left unproven is a packing that chance would hardly give."""
        return all(pod.replacement in self._bound.only_by_improbable_plan for pod in self.at_risk)

    def risks_of(self, pods: Sequence[EvictedPod]) -> dict[EvictedPod, PlacementRisk]:
        """The pods that need a node and are not proven to start on one. They may be pending pods."""
        found = {}
        for pod in pods:
            if pod.replacement and (risk := self._risk(pod, self._of[pod])):
                found[pod] = risk
                self._undecided_so_far += risk is PlacementRisk.UNDECIDED
        if self._is_quick:
            return found
        # These come last, since to follow their rules is slow, and futile if many others are undecided.
        for pod, risk in list(found.items()):
            if risk is PlacementRisk.CONSTRAINED and not self._risk_by_rules(pod, risk):
                del found[pod]
        return found

    def without_nodes(self) -> dict[EvictedPod, NodeSet]:
        """The pods that find no node whatever becomes of the undecided ones, as fixed choices."""
        if self._may_free_room or any(map(self._may_preempt, self.undecided)) or self._state.new_nodes:
            return {}
        unschedulable = (pod for pod, risk in self.at_risk.items() if risk is PlacementRisk.UNSCHEDULABLE)
        # A pod with a fixed choice stays in the fleet, where another's rule would go on counting it.
        return {pod: 0 for pod in unschedulable if all(map(self._has_no_node, self._related.group_of(pod)))}

    def fixed_choices(
        self, pods: Sequence[EvictedPod], at_risk: Mapping[EvictedPod, PlacementRisk]
    ) -> dict[EvictedPod, NodeSet]:
        """For each pod whose node affects no other: one node, unready if it may get such a node, or none at all."""
        # A Job that fails frees room.
        if PlacementRisk.UNDECIDED in at_risk.values() or any(map(_fails_a_job, pods)):
            return {}
        constrained = {evicted.owner for evicted, risk in at_risk.items() if risk is PlacementRisk.CONSTRAINED}
        found, others = {}, ~self._nodes
        healthy = self._state.fleet.everywhere & others & ~self._state.unready & ~self._state.new_node_set
        for evicted in pods:
            if evicted.replacement and (evicted.owner not in constrained or evicted in self._proven_together):
                candidates = self._of[evicted]
                nodes = candidates.unready_nodes & others if evicted in at_risk else candidates.reach & healthy
                found[evicted] = nodes & -nodes
        return found

    def links(self, evicted: EvictedPod) -> Sequence[Hashable]:
        """Pods that share one of these must be simulated together."""
        together = self._proven_together.get(evicted)
        return (*evicted.owner_and_budgets, together) if together else evicted.owner_and_budgets

    def nodes_in_any_order(self, evicted: EvictedPod) -> Sequence[NodeSet] | None:
        """Sets of nodes such that it is placed if one of each keeps room for it. None if that is not known."""
        candidates = self._of[evicted]
        if self._may_free_room or self._may_preempt(evicted) or candidates.reach & self._state.unready & ~self._nodes:
            return None
        if not self._is_repelled(evicted) and candidates.by_domain and not candidates.is_spread:
            return [candidates.reach]
        if (nodes := self._related.nodes_if_alone(evicted)) is not None:
            return [nodes]
        if self._is_repelled(evicted) or not candidates.by_domain:
            return None
        return [
            candidates.reach & domain for domain in spread_domains(self._state.fleet, replacement_of(evicted).replica)
        ]

    def limited_by_room(self) -> Callable[[EvictedPod], NodeSet | None] | None:
        """For a pod that the others can keep from a node only by filling it, gives the nodes that it starts with."""

        # A large drain that hangs early asks about few of its pods.
        @cache
        def nodes_of(pod: EvictedPod) -> NodeSet | None:
            if (candidates := self._of.get(pod)) is None:
                return None
            is_local = candidates.by_domain and not (candidates.is_spread or self._is_repelled(pod))
            nodes = candidates.reach & ~self._nodes if is_local else self._related.nodes_if_alone(pod)
            return None if nodes and self._bound.has_conflicts(pod, nodes) else nodes

        return None if self._may_free_room or self._state.pending_placements is not None else nodes_of

    def always_open(self, evicted: EvictedPod, nodes: NodeSet) -> NodeSet:
        """Those of the nodes that it fits, which could take it and all the rest at once."""
        return self._bound.always_open(evicted, nodes, frozenset())

    def _is_repelled(self, evicted: EvictedPod) -> bool:
        return bool(self._terms and self._terms.met_by(replacement_of(evicted).replica.pod.metadata.labels))

    def _risk(self, evicted: EvictedPod, candidates: CandidateNodes) -> PlacementRisk | None:
        if (self._terms and self._is_repelled(evicted)) or not candidates.by_domain:
            return self._risk_by_rules(evicted, PlacementRisk.UNDECIDED)
        if candidates.unready_nodes and candidates.unready_nodes & ~self._nodes:
            return PlacementRisk.MAY_NOT_START if candidates.fewest >= self._enough else PlacementRisk.UNDECIDED
        if candidates.fewest >= self._enough:
            return None
        by_domain = [domain & ~self._nodes for domain in candidates.by_domain]
        if not any(by_domain):
            return PlacementRisk.UNDECIDED if self._may_preempt(evicted) else PlacementRisk.UNSCHEDULABLE
        if not candidates.is_spread:
            return None if self._bound.leaves_room_in_any_packing(evicted, by_domain[0]) else PlacementRisk.UNDECIDED
        if not self._is_stable(evicted, by_domain):
            return self._risk_by_rules(evicted, PlacementRisk.UNDECIDED)
        # The emptiest domain always keeps to the skew, so it is enough that every domain has room.
        if all(by_domain):
            return None
        is_shared = any(other.owner is not evicted.owner for other in self._counted_by(replacement_of(evicted).replica))
        if is_shared or self._may_preempt(evicted):
            return self._risk_by_rules(evicted, PlacementRisk.UNDECIDED)
        return PlacementRisk.CONSTRAINED

    def _risk_by_rules(self, evicted: EvictedPod, otherwise: PlacementRisk) -> PlacementRisk | None:
        """For a pod whose nodes depend on where certain other pods are."""
        nodes = self._related.nodes_if_alone(evicted)
        if nodes is None:
            # The whole drain is searched by now, so it gains little to prove one more group.
            is_futile = self._undecided_so_far >= _MANY_UNDECIDED
            if is_futile or not self._related.always_find_nodes(evicted, self._bound):
                return otherwise
            group = self._related.group_of(evicted)
            self._proven_together |= dict.fromkeys(group, group[0])
            return None
        if not (nodes := nodes & ~self._state.new_node_set):
            return otherwise if self._may_preempt(evicted) or self._may_free_room else PlacementRisk.CONSTRAINED
        is_proven = not nodes & self._state.unready and self._bound.leaves_room_in_any_packing(evicted, nodes)
        return None if is_proven else otherwise

    def _is_stable(self, evicted: EvictedPod, by_domain: Sequence[NodeSet]) -> bool:
        """Whether each domain either keeps a node for it to the end, or has none from the start."""
        if (replacement := replacement_of(evicted)) not in self._stable:
            self._stable[replacement] = all(self._bound.leaves_room(evicted, domain) for domain in by_domain if domain)
        return self._stable[replacement]

    def _counted_by(self, replica: PodInfo) -> list[EvictedPod]:
        """Those that its spread counts, as they are or as they will be."""
        if replica not in self._counted:
            self._counted[replica] = [
                other
                for other in self._in_namespace.get(replica.namespace, ())
                if _is_counted(other.pod, replica)
                or (other.replacement and _is_counted(other.replacement.replica.pod, replica))
            ]
        return self._counted[replica]

    def _may_preempt(self, evicted: EvictedPod) -> bool:
        return self._state.preemption.is_possible(replacement_of(evicted).replica)

    def _has_no_node(self, evicted: EvictedPod) -> bool:
        return self.at_risk.get(evicted) is PlacementRisk.UNSCHEDULABLE

    def _reach(self, evicted: EvictedPod) -> NodeSet:
        """Every node that it may be placed on, until some pod is left without one."""
        candidates = self._of[evicted]
        if self._may_free_room:
            return self._candidates.demand(replacement_of(evicted)).allowed
        if candidates.by_domain and not candidates.is_spread:
            return candidates.reach
        nodes = self._related.nodes_if_alone(evicted)
        return candidates.reach & self._candidates.demand(replacement_of(evicted)).allowed if nodes is None else nodes

    @cached_property
    def _may_free_room(self) -> bool:
        """On the nodes that are not drained."""
        return any(map(_fails_a_job, self._pods)) or any(map(self._may_preempt, self._pending))

    @cached_property
    def _bound(self) -> CapacityBound:
        others = ~self._nodes
        arriving = (pod for pod, found in self._of.items() if self._may_free_room or found.reach & others)
        demands = {pod: self._candidates.demand(replacement_of(pod)) for pod in arriving}
        return CapacityBound(self._state.fleet, demands, self._reach, is_quick=self._is_quick)

    @cached_property
    def _related(self) -> RelatedPods:
        return RelatedPods(self._state, self._pods, self._nodes)

    @cached_property
    def _in_namespace(self) -> Mapping[str, Sequence[EvictedPod]]:
        return group_by(self._pods, lambda evicted: evicted.pod.metadata.namespace)


def _is_counted(pod: Pod, replica: PodInfo) -> bool:
    return any(
        constraint.label_selector and constraint.label_selector.matches(pod.metadata.labels)
        for constraint in replica.spec.topology_spread_constraints
    )


def _fails_a_job(evicted: EvictedPod) -> bool:
    return evicted.replacement is None and evicted.owner is not None and evicted.owner.kind == "Job"


def is_order_independent(
    pods: Sequence[EvictedPod], pending_pods: Sequence[EvictedPod], fixed_choices: Mapping[EvictedPod, NodeSet]
) -> bool:
    """Given that no pod is `UNDECIDED`: whether all that share a budget or an owner are interchangeable."""
    if any(pod not in fixed_choices for pod in pending_pods) or any(map(_fails_a_job, pods)):
        return False
    waiting = {pod.owner for pod in pending_pods}
    firsts: dict[OwnerOrBudget, EvictedPod] = {}
    for evicted in pods:
        is_open = evicted.replacement is not None and evicted not in fixed_choices
        if is_open and evicted.owner in waiting:
            return False
        for link in evicted.owner_and_budgets:
            first = firsts.setdefault(link, evicted)
            if first is not evicted and (is_open or _equivalence_key(first) != _equivalence_key(evicted)):
                return False
    return True


_equivalence_key = attrgetter("replacement", "budgets", "is_serving", "is_stuck", "pod.is_terminating")


def bearing_on_admission(pods: Sequence[EvictedPod]) -> list[EvictedPod]:
    """The pods whose replacements admission may hold back, and those that it depends on."""
    at_risk = dependencies_at_risk(pods)
    namespaces = {namespace for dependency in at_risk for namespace in dependency.namespaces}
    return [
        evicted
        for evicted in (pods if at_risk else ())
        if evicted.pod.metadata.namespace in namespaces
        or (evicted.replacement and not at_risk.isdisjoint(evicted.replacement.replica.dependencies))
    ]


Links = Callable[[EvictedPod], Sequence[Hashable]]


def pods_to_simulate(pods: Sequence[EvictedPod], at_risk: Iterable[EvictedPod], links: Links) -> list[EvictedPod]:
    """The pods without a proof, and those linked to one."""
    return linked_pods(pods, [*at_risk, *filterfalse(_moves_freely, pods)], links)


def linked_pods(pods: Sequence[EvictedPod], some: Iterable[EvictedPod], links: Links) -> list[EvictedPod]:
    """Some of the pods, and all that a chain of links joins to them."""
    found = set(some)
    while found:
        shared = {link for evicted in found for link in links(evicted)}
        if not (linked := {pod for pod in pods if pod not in found and not shared.isdisjoint(links(pod))}):
            return [evicted for evicted in pods if evicted in found]
        found |= linked
    return []


def _moves_freely(evicted: EvictedPod) -> bool:
    """Whether, given a node, it is evicted and replaced, and leaves its budget and its owner as they were."""
    owner, replacement, budgets = evicted.owner, evicted.replacement, evicted.budgets
    if evicted.stuck_terminating or owner is None or replacement is None:
        return False
    if owner.kind == "StatefulSet" and not owner.is_all_serving:
        return False
    return not budgets or (
        len(budgets) == 1 and evicted.is_serving and budgets == replacement.budgets and budgets[0].spare() > 0
    )
