"""Finds the worst ending of one drain, and simulates no more of it than the proofs leave open.

`fast_path.py` says which pods are proven to move. If workloads compete for nodes, the whole drain is searched.
Otherwise only the pods without a proof are simulated: once if their order cannot matter, and else in every order, one
independent part at a time. Sampling is the last resort, and marks its result `is_sampled`.

If a single node is to be given back, most of its pods can wait for it, and it does not matter which of those find no
other. So the run in which they all wait bounds the harm, and a sample ends once it has found as much. For example, w1
holds 20 pods that may find no room, and 19 can wait. The first run that leaves the other one waiting is the last.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache
from itertools import chain

from muster.engines.common.node_bitset import NodeSet
from muster.engines.common.search import worst_run
from muster.engines.kubernetes.forecast import scale_up
from muster.engines.kubernetes.forecast.candidate_nodes import CandidateNodeCache
from muster.engines.kubernetes.forecast.fast_path import (
    Contention,
    bearing_on_admission,
    is_order_independent,
    linked_pods,
    pods_to_simulate,
)
from muster.engines.kubernetes.forecast.new_node_proof import always_get_new_nodes
from muster.engines.kubernetes.forecast.own_node import unable_to_wait
from muster.engines.kubernetes.forecast.pending_pods import PendingPods
from muster.engines.kubernetes.forecast.result import SimulationResult, workload_subject
from muster.engines.kubernetes.forecast.search import (
    always_ends_alike,
    does_harm,
    simulate_likely_order,
    simulate_orders,
    simulate_plans,
)
from muster.engines.kubernetes.forecast.simulation import Simulation
from muster.engines.kubernetes.forecast.simulation_state import EvictedPod
from muster.engines.kubernetes.forecast.webhook_effects import held_by_webhooks

SearchResult = tuple[SimulationResult | None, bool, Sequence[EvictedPod]]
"""The worst ending, whether there are others, and the pods that are proven to move."""


class DrainSearch:
    def __init__(
        self,
        candidates: CandidateNodeCache,
        pending: PendingPods,
        nodes: NodeSet,
        to_evict: Sequence[EvictedPod],
        *,
        is_quick: bool = False,
    ) -> None:
        """A quick one gives up early on a hard packing, so it is worth running only if it `has_proven_all`."""
        self._state, self._pending, self._nodes, self._to_evict = candidates.state, pending, nodes, to_evict
        self._competing = pending.competing_with(to_evict, nodes)
        self._contention = Contention(candidates, to_evict, self._competing, nodes, is_quick=is_quick)
        # Pods that no real node takes still compete for those that an autoscaler adds.
        self.contested = list(self._contention.at_risk) if self._state.new_nodes else self._contention.undecided

    @property
    def has_proven_all(self) -> bool:
        return not (self._contention.at_risk or self._competing)

    @property
    def nodes_short_of_room(self) -> list[str]:
        return list(dict.fromkeys(evicted.pod.spec.node_name for evicted in self._contention.undecided))

    def run(self, *, with_destinations: bool = False, gives_back: bool = False) -> SearchResult:
        """`with_destinations` gives each simulated pod a node that it may really get."""
        contention, to_evict = self._contention, self._to_evict
        if self.contested:
            start, runs = self._contested_runs()
            if gives_back and start.is_sampled:
                runs = self._until_bound_is_met(runs)
            return self._worst_of(to_evict, start, runs)
        entangled = self._entangled()
        simulated = pods_to_simulate(to_evict, (*contention.at_risk, *entangled), contention.links)
        if not simulated:
            return None, False, to_evict
        start, runs = self._uncontested_runs(simulated, entangled, with_destinations=with_destinations)
        return self._worst_of(simulated, start, runs)

    def run_unless_hopeless(self) -> SearchResult | None:
        """As `run`, where pods are contested. None as soon as it is plain that the drain will not pass as harmless."""
        (start, runs), seen = self._contested_runs(), list[Simulation]()
        for_operation = self._state.for_operation
        if start.is_sampled and not (for_operation or start.leaves_out_only_improbable):
            return None
        for run in runs:
            # An operation may let a replica wait for its node, unless the drain gets stuck meanwhile.
            if (run.waiting and SimulationResult(run).stuck) if for_operation else does_harm(run):
                return None
            seen.append(run)
        return self._worst_of(self._to_evict, start, iter(seen))

    def with_all_waiting(self) -> tuple[Simulation, Counter[str]] | None:
        """A run in which no pod at risk finds a node, if no ending is worse, and its pods that are `unable_to_wait`.

        A pod that does find a node spends less of its budget, and leaves more room on its own node for the others.
        That holds only if it starts there and displaces nothing, and no rule ties it to where the others have gone.
        """
        state, contention, at_risk = self._state, self._contention, self._contention.at_risk
        if self._nodes.bit_count() > 1 or state.unscheduled_pods or state.new_nodes or self._entangled():
            return None
        if any(len(contention.nodes_in_any_order(pod) or ()) != 1 for pod in at_risk):
            return None
        linked = pods_to_simulate(self._to_evict, at_risk, contention.links)
        if not is_order_independent(linked, (), dict.fromkeys(linked, 1)):
            return None
        run = simulate_likely_order(Simulation(state, self._nodes, self._to_evict, (), dict.fromkeys(at_risk, 0)))
        unable = unable_to_wait(run, self._to_evict)
        return None if unable is None else (run, unable)

    def _until_bound_is_met(self, runs: Iterator[Simulation]) -> Iterator[Simulation]:
        """The bound alone, if the runs do all its harm between them.

        Pods that merely lack a proof are not said to wait: some packing must be known that leaves one without a node.
        """
        tried, waited = list[Simulation](), Counter[str]()
        find_bound = cache(self.with_all_waiting)
        for run in runs:
            tried.append(run)
            waited |= Counter(map(workload_subject, run.waiting))
            if (waited or self._contention.fails_only_improbably) and (bound := find_bound()):
                all_waiting, unable = bound
                if waited >= unable and any(len(other.to_evict) == len(all_waiting.to_evict) for other in tried):
                    return iter([all_waiting])
        return iter(tried)

    def _worst_of(self, simulated: Sequence[EvictedPod], start: Simulation, runs: Iterator[Simulation]) -> SearchResult:
        contention, to_evict = self._contention, self._to_evict
        worst, others = worst_run(map(SimulationResult, runs), scale_up.severity, scale_up.comparison_key)
        worst.simulation.is_sampled, worst.other_endings = start.is_sampled, others
        worst.simulation.leaves_out_only_improbable = start.leaves_out_only_improbable
        may_not_start = not self.contested and not contention.may_not_start.isdisjoint(worst.simulation.placed)
        left_out = set(to_evict).difference(simulated)
        return worst, bool(others) or may_not_start, [evicted for evicted in to_evict if evicted in left_out]

    def _entangled(self) -> Sequence[EvictedPod]:
        """The pods that a webhook or a quota may tie to others, with which they share no owner or budget."""
        return self._to_evict if held_by_webhooks(self._to_evict) else bearing_on_admission(self._to_evict)

    def _sharing(self, pods: Sequence[EvictedPod]) -> Sequence[EvictedPod]:
        if not self._state.pending_pods:
            return ()
        return self._pending.sharing({link for pod in pods for link in pod.owner_and_budgets})

    def _contested_runs(self) -> tuple[Simulation, Iterator[Simulation]]:
        contention, to_evict = self._contention, self._to_evict
        pending_pods = dict.fromkeys((*self._competing, *self._sharing(to_evict)))
        start = Simulation(self._state, self._nodes, to_evict, pending_pods, contention.without_nodes())
        start.limited_by_room = contention.limited_by_room()
        if self._state.new_nodes and always_get_new_nodes(start, contention) and self._only_room_matters():
            return start, chain([simulate_likely_order(start)], simulate_plans(start, contention.plans))
        start.leaves_out_only_improbable = contention.fails_only_improbably and self._only_room_matters()
        return start, simulate_orders(start, self.contested, contention.plans)

    def _only_room_matters(self) -> bool:
        """Whether the drain would end alike in any order, if every pod were sure of a node."""
        rest = pods_to_simulate(self._to_evict, self._entangled(), self._contention.links)
        return not self._entangled() and is_order_independent(rest, self._sharing(rest), dict.fromkeys(rest, 1))

    def _uncontested_runs(
        self, pods: Sequence[EvictedPod], entangled: Sequence[EvictedPod], *, with_destinations: bool
    ) -> tuple[Simulation, Iterator[Simulation]]:
        contention, sharing = self._contention, self._sharing(pods)
        pending_pods = list(set(sharing).intersection(self._competing))
        choices = contention.fixed_choices(
            [*pods, *pending_pods], contention.at_risk | contention.risks_of(pending_pods)
        )
        given = choices
        if with_destinations:
            given = {pod: choices[pod] for pod in contention.may_not_start & choices.keys()}
        start = Simulation(self._state, self._nodes, pods, sharing, given)
        likely = simulate_likely_order(start)
        if not entangled and is_order_independent(pods, pending_pods, choices):
            return start, iter([likely])
        # Where one part hangs, it decides how far the others get.
        if not does_harm(likely) and all(self._ends_alike(part, choices) for part in self._parts(pods, entangled)):
            return start, iter([likely])
        return start, simulate_orders(start, (), {}, likely)

    def _parts(self, pods: Sequence[EvictedPod], entangled: Collection[EvictedPod]) -> Iterator[Sequence[EvictedPod]]:
        while pods:
            part = linked_pods(pods, entangled or pods[:1], self._contention.links)
            yield part
            pods, entangled = [pod for pod in pods if pod not in set(part)], ()

    def _ends_alike(self, part: Sequence[EvictedPod], choices: Mapping[EvictedPod, NodeSet]) -> bool:
        return always_ends_alike(Simulation(self._state, self._nodes, part, self._sharing(part), choices))
