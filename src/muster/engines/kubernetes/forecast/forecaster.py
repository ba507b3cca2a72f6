"""Forecasts `kubectl drain --ignore-daemonsets --delete-emptydir-data --force`."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from msgspec import structs

from muster.engines.common.node_bitset import NodeSet, node_set
from muster.engines.kubernetes.cluster import Cluster
from muster.engines.kubernetes.controllers.eviction import is_skipped_by_drain
from muster.engines.kubernetes.controllers.new_nodes import NewNodes, Offer, offers_in
from muster.engines.kubernetes.controllers.node_liveness import NodeLiveness
from muster.engines.kubernetes.controllers.node_pools import pools_of
from muster.engines.kubernetes.controllers.workloads import fails_pod_work
from muster.engines.kubernetes.forecast import scale_up
from muster.engines.kubernetes.forecast.candidate_nodes import CandidateNodeCache
from muster.engines.kubernetes.forecast.cluster_edits import with_nodes
from muster.engines.kubernetes.forecast.demands import headroom_of
from muster.engines.kubernetes.forecast.drain_descriptions import DrainDescriptions
from muster.engines.kubernetes.forecast.drain_search import DrainSearch, SearchResult
from muster.engines.kubernetes.forecast.duration import DrainTimes
from muster.engines.kubernetes.forecast.expected_pods import ExpectedPod, ExpectedPods, after_waiting
from muster.engines.kubernetes.forecast.failure.forecasts import Failures
from muster.engines.kubernetes.forecast.failure.suggested_changes import FailureChanges
from muster.engines.kubernetes.forecast.like_nodes import can_move_as_they_are, is_empty, likenesses
from muster.engines.kubernetes.forecast.operator_effects import (
    as_operators_act,
    lost_dependents,
    operator_times,
)
from muster.engines.kubernetes.forecast.own_node import shortfalls_until_given_back, with_pods_returned
from muster.engines.kubernetes.forecast.pending_pods import PendingPods
from muster.engines.kubernetes.forecast.placeholder_room import PlaceholderRoom
from muster.engines.kubernetes.forecast.replica_moves import PodOutcome, pod_outcomes
from muster.engines.kubernetes.forecast.result import SimulationResult
from muster.engines.kubernetes.forecast.search import simulate_likely_order
from muster.engines.kubernetes.forecast.simulation import Simulation, cluster_after
from muster.engines.kubernetes.forecast.simulation_state import AdmittedPods, EvictedPod, SimulationState
from muster.engines.kubernetes.forecast.slice_orders import SliceOrder, adverse_slice_orders
from muster.engines.kubernetes.forecast.suggested_changes import DrainProblems, scale_up_candidates, suggest_changes
from muster.engines.kubernetes.objects.pod import Pod
from muster.engines.kubernetes.scheduler.fleet import Fleet
from muster.model.errors import InputError
from muster.model.finding import Unknown
from muster.model.forecast import (
    MAX_MOVES_WITH_DESTINATION,
    Disruption,
    Forecast,
    MoveOutcome,
    MoveTime,
    ReplicaMove,
    TemporaryShortfall,
)
from muster.model.forecaster import MANY_PENDING_REPLICAS, NodePool, ServingReplicas
from muster.model.spare import Headroom
from muster.model.thresholds import Thresholds
from muster.model.what_if import WhatIf
from muster.text.label_selectors import parse_selector
from muster.text.wording import closest_spelling, quoted

_FIRST_COPIES = 2


class Forecaster:
    def __init__(
        self, cluster: Cluster, thresholds: Thresholds, like: Fleet | None = None, *, for_operation: bool = False
    ) -> None:
        self._for_operation = for_operation
        self._cluster, self._thresholds, self._like = cluster, thresholds, like
        self._pods_by_node: dict[str, tuple[list[EvictedPod], list[Pod]]] = {}
        self._new_nodes: NewNodes | None = None
        self._admitted = AdmittedPods(cluster)
        self._with_copies: dict[tuple[int, ...], Forecaster] = {}
        self._with_slice_order: dict[SliceOrder, Forecaster] = {}
        self._later: dict[frozenset[ExpectedPod], Forecaster] = {}
        self._has_waited = False
        self._last_search: tuple[Sequence[EvictedPod], NodeSet, SearchResult] | None = None
        self._last_proof: tuple[Sequence[EvictedPod], NodeSet, DrainSearch] | None = None

    @cached_property
    def pools(self) -> Mapping[str, NodePool]:
        return pools_of(self._cluster, NodeLiveness(self._cluster, self._thresholds.stale_lease).dead)

    @property
    def unread_nodes(self) -> Unknown | None:
        return None if self._cluster.is_complete("Node") else self._cluster.unread("Node")

    def named(self, target: str) -> str:
        name = target.removeprefix("node/")
        if name in self._cluster.node_named:
            return name
        near = closest_spelling(name, self._cluster.node_named)
        advice = f"Did you mean {near}?" if near else "`muster forecast --each` lists the nodes."
        if unread := self.unread_nodes:
            advice = f"Not all nodes were read. Fetch them with: {unread.command}"
        raise InputError(f"No node is called {quoted(name)}. {advice}")

    def selected(self, selector: str) -> Sequence[str]:
        matches = parse_selector(selector)
        return [node.name for node in self._cluster.nodes if matches(node.metadata.labels)]

    def grouped_by(self, key: str) -> Mapping[str, str]:
        if key == "pool":
            return {node: pool.name for node, pool in self.pools.items()}
        is_zone = key in ("zone", "datacenter")
        # A cluster without the standard label may have one of its own with that name.
        found = ((node.name, (is_zone and node.zone) or node.metadata.labels.get(key)) for node in self._cluster.nodes)
        return {name: value for name, value in found if value}

    def fail(self, nodes: Sequence[str]) -> Forecast:
        return self._failures.forecast(nodes)

    def drain(self, nodes: Sequence[str], *, gives_back: bool = False) -> Forecast:
        if awaited := self._awaited(nodes):
            later = self._once_ready(nodes).drain(nodes, gives_back=gives_back)
            return after_waiting(later, awaited, self._split_pods(nodes)[0])
        forecast = self._drain(nodes, gives_back=gives_back)
        if forecast.cut_short and self._is_safe_without_placeholders(nodes):
            forecast = structs.replace(forecast, cut_short=False)
        others = (other._drain(nodes, gives_back=gives_back) for other in self._with_other_devices_chosen(nodes))
        worst = max((forecast, *others), key=_harm)
        return forecast if worst is forecast else structs.replace(worst, order_dependent=True)

    def _awaited(self, nodes: Sequence[str]) -> Sequence[ExpectedPod]:
        """The replacements on their way that may be what keeps this drain from going well."""
        if self._has_waited or not self._expected.has_any:
            return ()
        to_evict = self._split_pods(nodes)[0]
        awaited = self._expected.awaited_by(to_evict, nodes)
        if not awaited or self._expected.hold_a_budget(awaited, to_evict):
            return awaited
        worst = self._search(self._node_set(nodes), to_evict)[0]
        return awaited if worst and any(worst.severity[:2]) else ()

    def _once_ready(self, nodes: Sequence[str]) -> "Forecaster":
        if (own := self._expected.terminating_on(nodes)) not in self._later:
            # Each holds a model of the whole cluster, and only the one without exceptions is asked for often.
            self._later = {key: later for key, later in self._later.items() if not key}
            later = self._later[own] = self._of(self._expected.cluster_later(but_for=own))
            later._has_waited = True
        return self._later[own]

    def _is_safe_without_placeholders(self, nodes: Sequence[str]) -> bool:
        if not self._placeholder_room.is_free_to([*self._split_pods(nodes)[0], *self._state.pending_pods]):
            return False
        forecast = self._without_placeholders.drain(nodes)
        return not (forecast.cut_short or forecast.order_dependent or forecast.stuck or forecast.missing)

    def _with_other_devices_chosen(self, nodes: Sequence[str]) -> Iterator["Forecaster"]:
        if len(slices := self._cluster.resource_slices) < 2:
            return
        pods = (*self._split_pods(nodes)[0], *self._state.pending_pods)
        replicas = [pod.replacement.replica for pod in pods if pod.replacement]
        for order in adverse_slice_orders(self._state.fleet, replicas):
            if order not in self._with_slice_order:
                reordered = replace(self._cluster, resource_slices=tuple(slices[number] for number in order))
                self._with_slice_order[order] = self._of(reordered)
            yield self._with_slice_order[order]

    def _drain(self, nodes: Sequence[str], *, gives_back: bool) -> Forecast:
        to_evict, staying = self._split_pods(nodes)
        found = self._search(self._node_set(nodes), to_evict, gives_back=gives_back)
        worst = found[0]
        unplaced = (shortfalls_until_given_back(worst, to_evict) if gives_back else worst.unplaced) if worst else ()
        # Replicas that can wait for their own node need no other.
        is_routine = (
            worst
            and unplaced
            and not worst.severity[0]
            and all(isinstance(short, TemporaryShortfall) for short in unplaced)
        )
        if not is_routine and (grown := self._autoscaled(nodes, worst)):
            return grown._drain(nodes, gives_back=gives_back)
        return self._descriptions.forecast(nodes, to_evict, staying, found, unplaced)

    def replica_moves(self, nodes: Sequence[str]) -> Sequence[ReplicaMove]:
        if self._awaited(nodes):
            return self._once_ready(nodes).replica_moves(nodes)
        if others := list(self._with_other_devices_chosen(nodes)):
            worst = max((self, *others), key=lambda other: _harm(other._drain(nodes, gives_back=False)))
            return worst._replica_moves(nodes)
        return self._replica_moves(nodes)

    def _replica_moves(self, nodes: Sequence[str]) -> Sequence[ReplicaMove]:
        (to_evict, staying), drained = self._split_pods(nodes), self._node_set(nodes)
        worst, _, proven = self._search(drained, to_evict, with_destinations=True)
        if grown := self._autoscaled(nodes, worst):
            return grown._replica_moves(nodes)
        run = worst.simulation if worst else Simulation(self._state, drained, (), ())
        moves = [pod.as_move(run) for pod in (pod_outcomes(worst, to_evict) if worst else ())]
        dependents = set(lost_dependents(self._state, [*proven, *run.evicted.values()]))
        dependents.difference_update(worst.lost if worst else ())
        moves += (ReplicaMove(subject, MoveOutcome.LOST, is_elsewhere=True) for subject in sorted(dependents))
        # The pods that are proven to find a node take it from the room that the others leave.
        if len(proven) <= MAX_MOVES_WITH_DESTINATION:
            run = run.fork()
            run.to_evict, run.waiting = list(proven), []
            run = simulate_likely_order(run)
        moves += (PodOutcome(evicted, MoveOutcome.MOVES).as_move(run) for evicted in proven)
        left = (self._state.owners.owner_chain(pod)[-1] for pods in staying.values() for pod in pods)
        return moves + [ReplicaMove(subject, MoveOutcome.STAYS) for subject in left]

    def move_times(self, nodes: Sequence[str]) -> Mapping[str, MoveTime]:
        to_evict = self._split_pods(nodes)[0]
        worst = self._search(self._node_set(nodes), to_evict)[0] if self._offers or self._new_nodes else None
        if grown := self._autoscaled(nodes, worst):
            return grown.move_times(nodes)
        return self._times.by_workload(to_evict, scale_up.ScaleUp(worst).added_to(operator_times(to_evict)))

    def serving_on(self, node: str) -> Sequence[ServingReplicas]:
        owners = [pod.owner for pod in self._split_pods_on(node)[0] if pod.is_serving and pod.owner]
        here = Counter(owner.subject for owner in owners if not owner.is_batch)
        totals = {owner.subject: owner.serving for owner in owners}
        return [ServingReplicas(subject, "", count, totals[subject]) for subject, count in here.items()]

    def nodes_short_of_room(self, nodes: Sequence[str]) -> Sequence[str]:
        to_evict, drained = self._split_pods(nodes)[0], self._node_set(nodes)
        search = DrainSearch(self._candidates, self._pending, drained, to_evict, is_quick=True)
        self._last_proof = (to_evict, drained, search) if search.has_proven_all else self._last_proof
        return search.nodes_short_of_room

    def is_hopeless(self, nodes: Sequence[str]) -> bool:
        to_evict, drained = self._split_pods(nodes)[0], self._node_set(nodes)
        # New nodes, and the room that placeholders hold, may yet save the drain.
        if self._offers or self._placeholder_room.is_free_to([*to_evict, *self._state.pending_pods]):
            return False
        search = DrainSearch(self._candidates, self._pending, drained, to_evict)
        if not search.contested or self._expected.awaited_by(to_evict, nodes):
            return False
        if found := search.run_unless_hopeless():
            self._last_search = to_evict, drained, found
        return found is None

    def after(self, nodes: Sequence[str]) -> "Forecaster":
        if self._awaited(nodes):
            return self._once_ready(nodes).after(nodes)
        start = Simulation(self._state, self._node_set(nodes), self._split_pods(nodes)[0], self._state.pending_pods)
        ending = simulate_likely_order(start)
        if ending.waiting and (grown := self._autoscaled(nodes, SimulationResult(ending))):
            return grown.after(nodes)
        return self._of(cluster_after(with_pods_returned(ending)))

    def likenesses(self) -> Mapping[str, int]:
        return likenesses(self._state)

    def is_empty(self, node: str) -> bool:
        return is_empty(self._state, node)

    def can_move_whole(self, node: str) -> bool:
        return can_move_as_they_are(
            self._candidates, self._state.fleet.labels.number[node], self._split_pods([node])[0]
        )

    def headroom(self) -> Headroom:
        out = self._node_set([name for name, pool in self.pools.items() if name in pool.out])
        # The pods that are pending must not have been placed in advance.
        state = SimulationState(self._cluster, self._thresholds) if self._state.pending_placements else self._state
        return headroom_of(state, out)

    def supposing(self, what_if: WhatIf) -> "Forecaster":
        return self if what_if.like is None else self.with_nodes(what_if.add_nodes, self.named(what_if.like))

    def with_nodes(self, count: int, like: str) -> "Forecaster":
        return self._of(with_nodes(self._cluster, count, like))

    def scale_up_candidates(self, forecast: Forecast) -> Sequence[str]:
        if forecast.disruption is Disruption.FAILURE:
            return FailureChanges(self._failures, forecast).scale_up_candidates()
        return scale_up_candidates(DrainProblems(self._state.fleet, self._state.owners, forecast))

    def suggested_changes(self, forecast: Forecast) -> Iterator[tuple[str, "Forecaster"]]:
        if forecast.disruption is Disruption.FAILURE:
            changes = FailureChanges(self._failures, forecast).suggestions()
        else:
            changes = suggest_changes(DrainProblems(self._state.fleet, self._state.owners, forecast))
        for summary, cluster in changes:
            yield summary, self._of(cluster)

    @cached_property
    def _state(self) -> SimulationState:
        state = SimulationState(self._cluster, self._thresholds, self._like)
        state.for_operation, state.new_nodes, state.admitted = self._for_operation, self._new_nodes, self._admitted
        if len(state.pending_pods) > MANY_PENDING_REPLICAS:
            state.place_pending_pods()
        return state

    @cached_property
    def _expected(self) -> ExpectedPods:
        return ExpectedPods(self._state, self._thresholds)

    @cached_property
    def _failures(self) -> Failures:
        return Failures(self._state, self._thresholds)

    @cached_property
    def _candidates(self) -> CandidateNodeCache:
        return CandidateNodeCache(self._state)

    @cached_property
    def _placeholder_room(self) -> PlaceholderRoom:
        return PlaceholderRoom(self._state)

    @cached_property
    def _without_placeholders(self) -> "Forecaster":
        return self._of(self._placeholder_room.cluster())

    @cached_property
    def _times(self) -> DrainTimes:
        return DrainTimes(self._state)

    @cached_property
    def _pending(self) -> PendingPods:
        return PendingPods(self._state)

    @cached_property
    def _descriptions(self) -> DrainDescriptions:
        return DrainDescriptions(self._state, self._times)

    @cached_property
    def _offers(self) -> Sequence[Offer]:
        """A great many pending pods are placed in advance, and may use up any limit."""
        has_many_pending = len(self._state.unscheduled_pods) > MANY_PENDING_REPLICAS
        return () if self._new_nodes or has_many_pending else offers_in(self._cluster)

    def _autoscaled(self, nodes: Sequence[str], worst: SimulationResult | None) -> "Forecaster | None":
        """A forecaster that has the nodes which autoscalers could add, if they make this drain less bad."""
        if not (worst and worst.pending and self._offers):
            return None
        copies = (_FIRST_COPIES,) * len(self._offers)
        while True:
            if (grown := self._with_copies.get(copies)) is None:
                new = NewNodes(self._cluster, self._offers, copies)
                grown = self._with_copies[copies] = self._of(new.cluster)
                grown._new_nodes = new
            ending = grown._search(self._node_set(nodes), grown._split_pods(nodes)[0])[0]
            if ending is None or grown._new_nodes is None:
                return None
            more = grown._new_nodes.more_copies(ending.simulation.launched)
            if more == copies:
                return grown if ending.severity[:2] < worst.severity[:2] else None
            copies = more

    def _of(self, changed: Cluster) -> "Forecaster":
        other = Forecaster(changed, self._thresholds, self._state.fleet, for_operation=self._for_operation)
        other._admitted = self._state.admitted.valid_in(changed)
        return other

    def _node_set(self, nodes: Sequence[str]) -> NodeSet:
        return node_set(self._state.fleet.labels.number[node] for node in nodes)

    def _split_pods(self, nodes: Sequence[str]) -> tuple[list[EvictedPod], dict[str, list[Pod]]]:
        """The pods that the drain evicts, and those that it leaves on each node."""
        to_evict = [evicted_pod for node in nodes for evicted_pod in self._split_pods_on(node)[0]]
        job_pods = [
            (index, pod.owner.controller)
            for index, pod in enumerate(to_evict)
            if pod.replacement and pod.owner and pod.owner.kind == "Job"
        ]
        per_job = Counter(id(job) for _, job in job_pods)
        for index, job in job_pods:
            if job and fails_pod_work(job, to_evict[index].pod, per_job[id(job)]):
                to_evict[index] = structs.replace(to_evict[index], replacement=None)
        return as_operators_act(self._state, nodes, to_evict), {node: self._split_pods_on(node)[1] for node in nodes}

    def _split_pods_on(self, node: str) -> tuple[list[EvictedPod], list[Pod]]:
        """Shared by every drain of the node, so none may change them."""
        if node not in self._pods_by_node:
            cluster, state = self._cluster, self._state
            to_evict, staying = list[EvictedPod](), list[Pod]()
            for pod in cluster.pods_on.get(node, ()):
                if is_skipped_by_drain(pod, cluster, state.owners.workloads):
                    staying.append(pod)
                else:
                    to_evict.append(state.evicted_pod(pod))
            if cluster.webhooks:
                # The worst order stops a webhook before the pods that need it.
                to_evict.sort(key=state.serves_webhook, reverse=True)
            self._pods_by_node[node] = to_evict, staying
        return self._pods_by_node[node]

    def _search(
        self,
        nodes: NodeSet,
        to_evict: Sequence[EvictedPod],
        *,
        with_destinations: bool = False,
        gives_back: bool = False,
    ) -> SearchResult:
        """The worst outcome, whether there are others, and the pods that the fast path proves will move."""
        if (last := self._last_search) and last[:2] == (to_evict, nodes):
            return last[2]
        if (proof := self._last_proof) and proof[:2] == (to_evict, nodes):
            search = proof[2]
        else:
            search = DrainSearch(self._candidates, self._pending, nodes, to_evict)
        found = search.run(with_destinations=with_destinations, gives_back=gives_back)
        # A forecast is often followed by `replica_moves`.
        self._last_search = (to_evict, nodes, found) if search.contested and not gives_back else None
        return found


def _harm(forecast: Forecast) -> tuple[bool, int, bool]:
    missing = sum(shortfall.count for shortfall in forecast.unplaced) + len(forecast.lost)
    return bool(forecast.stuck), missing, bool(forecast.unknown)
