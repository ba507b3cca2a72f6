"""What becomes of each pod in one ending of a drain. The forecast's counts and the drain's picture both use this."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from muster.engines.kubernetes.forecast.operator_effects import failed_migrations
from muster.engines.kubernetes.forecast.result import SimulationResult, workload_subject
from muster.engines.kubernetes.forecast.scale_up import ScaleUp
from muster.engines.kubernetes.forecast.simulation import Simulation
from muster.engines.kubernetes.forecast.simulation_state import EvictedPod
from muster.model.forecast import MoveOutcome, ReplicaMove


class PodOutcome(NamedTuple):
    evicted: EvictedPod
    outcome: MoveOutcome
    holds_drain: bool = False

    def as_move(self, run: Simulation) -> ReplicaMove:
        """`run` has placed the pod, if it is to have a destination."""
        evicted, labels = self.evicted, run.fleet.labels
        arrival = run.placed.get(evicted) if self.outcome is MoveOutcome.MOVES else None
        return ReplicaMove(
            workload_subject(evicted),
            self.outcome,
            labels.names[arrival.node] if arrival else None,
            holds_drain=self.holds_drain,
            is_elsewhere=not run.nodes >> labels.number[evicted.pod.spec.node_name] & 1,
        )


def pod_outcomes(ending: SimulationResult, to_evict: Sequence[EvictedPod]) -> Iterator[PodOutcome]:
    """Of the pods that were simulated, with those on other nodes that the drain stops."""
    run, unplaced = ending.simulation, ending.unplaced
    unmigrated = {fault.subject for fault in failed_migrations(unplaced, to_evict).values()}
    stuck = {fault.subject for fault in ending.stuck} | unmigrated
    scaled = ScaleUp(ending)
    # A workload that is down until its new node has joined counts as short.
    late = Counter({shortfall.subject: shortfall.count for shortfall in scaled.shortfalls})
    late.subtract({shortfall.subject: shortfall.count for shortfall in unplaced})
    for evicted in run.evicted.values():
        outcome, subject = ending.outcome_of(evicted), evicted.pod.subject
        if subject in unmigrated or (outcome is MoveOutcome.ENDS and subject in stuck):
            outcome = MoveOutcome.BLOCKS
        elif outcome is MoveOutcome.MOVES and scaled.delays(evicted) and late[workload_subject(evicted)] > 0:
            late[workload_subject(evicted)] -= 1
            outcome = MoveOutcome.STRANDED
        yield PodOutcome(evicted, outcome, subject in stuck)
    for evicted in run.to_evict:
        if evicted.pod.subject in stuck:
            yield PodOutcome(evicted, MoveOutcome.BLOCKS, holds_drain=True)
        else:
            yield PodOutcome(evicted, MoveOutcome.WAITS if stuck else MoveOutcome.UNDECIDED)
