"""Turns the worst ending of a drain into its forecast: what it costs, what is unknown, and what was assumed."""

from collections.abc import Iterator, Mapping, Sequence

from muster.engines.common.node_bitset import node_set
from muster.engines.common.search import PENDING_GO_FIRST, no_improbable_packing, untried_orders
from muster.engines.common.temporary_shortfalls import worst_shortfalls
from muster.engines.kubernetes.forecast import scale_up
from muster.engines.kubernetes.forecast.drain_search import SearchResult
from muster.engines.kubernetes.forecast.duration import DrainTimes
from muster.engines.kubernetes.forecast.operator_effects import (
    failed_migrations,
    lost_dependents,
    operator_assumptions,
    operator_times,
    with_obstacles,
)
from muster.engines.kubernetes.forecast.replica_moves import pod_outcomes
from muster.engines.kubernetes.forecast.result import SimulationResult
from muster.engines.kubernetes.forecast.shared_claims import held_by_siblings
from muster.engines.kubernetes.forecast.simulation_state import EvictedPod, SimulationState
from muster.engines.kubernetes.forecast.unknowns import drain_unknowns, unlisted_namespaces, with_one_capture
from muster.engines.kubernetes.forecast.warnings import (
    ClusterWarnings,
    data_left_by,
    left_running_warnings,
    lost_work_warnings,
    service_gap_warnings,
)
from muster.engines.kubernetes.forecast.webhook_effects import (
    disproved_assumptions,
    possible_deadlocks,
)
from muster.engines.kubernetes.objects.pod import Pod
from muster.model.forecast import (
    Assumption,
    Finishes,
    Forecast,
    ForecastWarning,
    MoveOutcome,
    Shortfall,
    workloads_down,
)


class DrainDescriptions:
    def __init__(self, state: SimulationState, times: DrainTimes) -> None:
        self._state, self._cluster, self._for_operation = state, state.cluster, state.for_operation
        self._times, self._cluster_warnings = times, ClusterWarnings(state)

    def forecast(
        self,
        nodes: Sequence[str],
        to_evict: Sequence[EvictedPod],
        staying: Mapping[str, Sequence[Pod]],
        found: SearchResult,
        unplaced: Sequence[Shortfall],
    ) -> Forecast:
        """`staying` has the pods that the drain leaves on each node."""
        worst, order_dependent, proven = found
        scaled = scale_up.ScaleUp(worst)
        drained = node_set(self._state.fleet.labels.number[node] for node in nodes)
        pinned = held_by_siblings(self._state.fleet, drained, to_evict) if self._for_operation else ()
        unplaced = worst_shortfalls((*unplaced, *scaled.shortfalls, *pinned))
        evicted = [*proven, *(worst.simulation.evicted.values() if worst else ())]
        preempted = worst.simulation.preempted if worst else {}
        unknown = (*drain_unknowns(self._state, nodes, [*to_evict, *preempted]), *(worst.unknown if worst else ()))
        if self._cluster.pods or not self._for_operation:
            unknown += tuple(unlisted_namespaces(self._cluster))
        unmigrated = failed_migrations(worst.unplaced, to_evict) if worst else {}
        stuck = (*with_obstacles(worst.stuck, to_evict), *unmigrated.values()) if worst else ()
        warnings = self._warnings(nodes, to_evict, evicted, worst, unplaced)
        warnings += (warning for node in nodes for warning in left_running_warnings(node, staying[node]))
        warnings += scaled.warnings()
        if worst and worst.lacks_room:
            warnings += self._cluster_warnings.autoscalers
        assumes = [*self._cluster.release_assumptions, *_assumptions_about(evicted), *scaled.assumptions()]
        if worst:
            disproved = disproved_assumptions(evicted, worst.simulation.changes)
            assumes = [assumption for assumption in assumes if assumption not in disproved]
        is_sampled = bool(worst and worst.simulation.is_sampled)
        # An operation checks each batch of evictions against the live cluster.
        cut_short = is_sampled and not (self._for_operation or stuck or unplaced or (worst and any(worst.severity[:2])))
        if cut_short and worst and worst.simulation.leaves_out_only_improbable:
            cut_short = False
            assumes.append(no_improbable_packing(nodes))
        elif is_sampled and not cut_short:
            assumes.append(untried_orders(nodes))
        if to_evict and self._state.pending_placements:
            assumes.append(PENDING_GO_FIRST)
        outcomes = pod_outcomes(worst, to_evict) if worst else ()
        duration = None
        if not (stuck or unknown or unplaced or (worst and worst.severity[0])):
            duration = self._times.duration(to_evict, preempted, scaled.added_to(operator_times(to_evict)))
        return Forecast(
            nodes=tuple(nodes),
            finishes=Finishes.NO if stuck else Finishes.UNKNOWN if unknown else Finishes.YES,
            order_dependent=order_dependent,
            cut_short=cut_short,
            moves=len(proven) + sum(pod.outcome is MoveOutcome.MOVES for pod in outcomes),
            stuck=stuck,
            unplaced=tuple(shortfall for shortfall in unplaced if shortfall.subject not in unmigrated),
            lost=tuple(sorted({*(worst.lost if worst else ()), *lost_dependents(self._state, evicted)})),
            down=workloads_down(warnings),
            duration=duration,
            warnings=tuple(dict.fromkeys(warnings)),
            assumes=tuple(dict.fromkeys(assumes)),
            unknown=with_one_capture(unknown),
        )

    def _warnings(
        self,
        nodes: Sequence[str],
        to_evict: Sequence[EvictedPod],
        evicted: Sequence[EvictedPod],
        worst: SimulationResult | None,
        unplaced: Sequence[Shortfall],
    ) -> list[ForecastWarning]:
        warnings = [*self._cluster_warnings.quorum(nodes), *(worst.warnings() if worst else ())]
        preempted = worst.simulation.preempted if worst else ()
        warnings += service_gap_warnings(evicted, preempted, unplaced)
        if self._for_operation:
            warnings += possible_deadlocks(self._cluster, workloads_down(warnings))
        return [*warnings, *lost_work_warnings(evicted), *data_left_by(self._state, to_evict)]


def _assumptions_about(evicted: Sequence[EvictedPod]) -> Iterator[Assumption]:
    yield from (taken for pod in evicted if pod.replacement for taken in pod.replacement.replica.assumes)
    yield from (taken for pod in evicted if pod.review for taken in pod.review.assumes)
    yield from operator_assumptions(evicted)
