"""The progress of one task group through a drain, wave by wave."""

from collections.abc import Callable, Sequence
from math import inf

from muster.engines.common.node_bitset import NodeSet
from muster.engines.nomad.controllers.migrate import DrainBehavior, stops_allowed
from muster.engines.nomad.controllers.replacement import is_replaced_when_stopped
from muster.engines.nomad.forecast.task_groups import ForecastAllocation, ForecastGroup
from muster.model.what_if import DrainOptions


class GroupMigration:
    def __init__(self, workload: ForecastGroup, drained: NodeSet, options: DrainOptions) -> None:
        self.workload = workload
        self.leaving: list[ForecastAllocation] = []
        """Still running on a draining node, either one of `drained` or one that was already draining."""
        self.pending: list[ForecastAllocation] = []
        self.victims: list[ForecastAllocation] = []
        """Preempted to make room for others."""
        self.preempted_by: set[str] = set()
        self.quota_refusal: str | None = None
        self.never_serving = 0
        """Of those that moved, how many served before, and are replaced by a version that fails."""
        self.has_new_pending = False
        """Whether some of `pending` have not been offered to the scheduler."""
        self.counted, self.serving = workload.counted, workload.serving
        self.waves = self.moved = self.held = 0
        self.has_outage = self.is_slow = self.was_refused = False
        self._drained = drained
        self._deadline = inf if options.deadline is None else options.deadline.total_seconds()
        self._clock = workload.head_start

    def is_moved_by_drain(self, replica: ForecastAllocation) -> bool:
        """Whether this drain is what takes it away."""
        return replica.node is not None and (bool(self._drained >> replica.node & 1) or replica in self.victims)

    @property
    def unplaced(self) -> list[ForecastAllocation]:
        return [replica for replica in self.pending if self.is_moved_by_drain(replica)] if self.pending else []

    @property
    def moved_and_serving(self) -> int:
        return self.moved - self.never_serving

    @property
    def is_refused(self) -> bool:
        """Whether a replica found no node, and that stalls this drain or leaves the group short."""
        return bool(self.pending and (self.held or self.unplaced))

    @property
    def due(self) -> int:
        """How many replicas are stopped next."""
        return self._allowed if self.leaving and (not self.waves or self._clock < self._deadline) else 0

    @property
    def _allowed(self) -> int:
        workload = self.workload
        if workload.behavior is DrainBehavior.MOVED_LAST:
            return len(self.leaving)
        migrating = sum(replica.is_migrating for replica in self.leaving) if workload.has_migrating_allocations else 0
        if workload.behavior is not DrainBehavior.MIGRATED:
            return migrating
        # Every group's first wave is chosen as the drain begins, before a replacement can have preempted anything.
        counted = self.counted if self.waves else workload.counted
        more = stops_allowed(workload.count, workload.limits.max_parallel, counted)
        return min(len(self.leaving), migrating + more)

    def expect(self, replicas: Sequence[ForecastAllocation]) -> None:
        self.pending += replicas
        self.has_new_pending = True

    def stop(self, replica: ForecastAllocation) -> None:
        self.counted -= replica.counted
        self.serving -= replica.serving
        self.has_outage |= replica.serving and not self.serving and self.is_moved_by_drain(replica)
        if replica.allocation is None or is_replaced_when_stopped(replica.allocation):
            self.expect([replica])

    def replace(self, place: Callable[["GroupMigration", ForecastAllocation], bool]) -> None:
        """Offers the pending replicas to the scheduler, and waits until those that start have a health result."""
        offered, self.pending, self.has_new_pending = self.pending, [], False
        self.waves += 1
        self._clock += self.workload.seconds_per_wave
        for replica in offered:
            if not place(self, replica):
                self.pending.append(replica)
                self.was_refused = True
            elif not replica.fails:
                is_moved, will_serve = self.is_moved_by_drain(replica), self.workload.will_serve(replica)
                self.moved += is_moved
                self.counted += 1
                self.never_serving += is_moved and replica.serving and not will_serve
                self.serving += will_serve and self._clock <= self._deadline

    def record_held(self) -> None:
        """Counts the replicas still on the drained nodes when the drain stalls or reaches its deadline."""
        if self.leaving:
            self.held = sum(map(self.is_moved_by_drain, self.leaving))
            self.is_slow = bool(self.held and self._allowed)
