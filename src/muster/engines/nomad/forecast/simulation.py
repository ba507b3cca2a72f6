"""Simulates one of the ways in which a drain can go.

Nomad stops an allocation first and looks for a node afterwards, so a drain can finish and still leave a service short.
For a service, the only limit is that at most `max_parallel` of a group may be missing or without a health result.

Each task group therefore advances in waves (`group_migration.py`). A wave stops as many replicas as the limit allows,
offers the replacements to the scheduler model, and adds the time that they take to get a health result. A replacement
that finds no node stays pending and uses up part of the limit. When no group can advance, the replicas still on the
nodes are "held". If the drain has a deadline they are then stopped all at once, as Nomad would stop them.

Which group goes next, which replica stops and which node it gets are Nomad's free choices. A `PlacementStrategy` makes
them here, and `search.py` tries several. A replica is placed only where it is known to fit, and only in the run's own
`FreeRoom`, so no simulation affects another.

For example, a node runs three replicas with `max_parallel = 1`, and there is room elsewhere for one. The first moves.
The second is stopped and stays pending, which uses up the limit. The third is held until the deadline.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cache
from itertools import islice

from msgspec import Struct

from muster.engines.common.search import no_improbable_packing, untried_orders
from muster.engines.nomad.forecast.fast_path import DrainAnalysis, ReplacementOutlook
from muster.engines.nomad.forecast.free_room import FreeRoom, PlacedAllocation, apply_to
from muster.engines.nomad.forecast.group_migration import GroupMigration
from muster.engines.nomad.forecast.placement_strategies import GreedyStrategy, PlacementStrategy
from muster.engines.nomad.forecast.task_groups import ForecastAllocation, ForecastGroup
from muster.engines.nomad.scheduler.allocation_usage import AllocationUsage
from muster.engines.nomad.scheduler.fleet import Fleet
from muster.engines.nomad.scheduler.node_selection import MAX_CANDIDATE_NODES, next_requirements, preemption_options
from muster.engines.nomad.scheduler.quotas import QuotaLedger
from muster.model.forecast import Assumption
from muster.model.what_if import DrainOptions

_MOST_CHOSEN = 40
"""The strategy chooses turn by turn among this many groups. Any more are sorted once, and go first."""


class Simulation(Struct, frozen=True):
    drain: DrainAnalysis
    migrations: Sequence[GroupMigration]
    get_fleet: Callable[[], Fleet]
    arrivals: Sequence[PlacedAllocation] = ()
    stopped: Sequence[ForecastAllocation] = ()
    is_all_placed: bool = False
    """Whether `arrivals` and `stopped` cover the groups that were sure of room too."""
    order_dependent: bool = False
    """Whether the search found that the drain can end otherwise."""
    other_endings: Callable[[], Iterable["Simulation"]] = tuple
    """On the worst run of a search, one for each other outcome."""
    is_sampled: bool = False
    """Whether the search left out some endings that may be worse."""
    is_cut_short: bool = False
    """Whether it did so for groups in which it found no harm."""
    leaves_out_only_improbable: bool = False
    """Whether, for those groups, such endings need an improbable packing. It is then not cut short."""

    @property
    def fleet(self) -> Fleet:
        """As the drain leaves it, wherever room was contested. Only to explain a shortfall is it put together."""
        return self.get_fleet()

    def assumption(self, names: Sequence[str]) -> Assumption:
        """Of a sampled search that gives a verdict."""
        return no_improbable_packing(names) if self.leaves_out_only_improbable else untried_orders(names)


def simulate(drain: DrainAnalysis, strategy: PlacementStrategy) -> Simulation:
    """Places every replica."""
    return simulation_of(drain, [Run(drain, list(drain.demand), strategy)])


def simulation_of(drain: DrainAnalysis, runs: Sequence["Run"]) -> Simulation:
    """Joins runs of groups that cannot affect one another. Any other group goes its own way, and is not placed."""
    start = drain.state.queue.start
    if not runs:
        return Simulation(drain, [_migrate_alone(drain, group) for group in drain.moving], lambda: start)
    placed = {migration.workload: migration for run in runs for migration in run.migrations}
    is_all_placed = all(workload in placed for workload in drain.moving)
    migrations = [
        placed.pop(workload) if workload in placed else _migrate_alone(drain, workload)
        for workload in drain.demand
        if workload in placed or workload in drain.outlooks
    ]
    arrivals = [arrival for run in runs for arrival in run.room.arrivals]

    @cache
    def fleet() -> Fleet:
        if len(runs) == 1:
            return runs[0].room.fleet
        apply_to(joined := start.fork(), (replica for run in runs for replica in run.room.removed), arrivals)
        return joined

    stopped = [replica for run in runs for replica in run.stopped]
    return Simulation(drain, [*migrations, *placed.values()], fleet, arrivals, stopped, is_all_placed)


def _migrate_alone(drain: DrainAnalysis, workload: ForecastGroup) -> GroupMigration:
    """With room assured, it makes no difference which of a group's healthy replicas leave, only how many."""
    fits, leaving = drain.outlooks[workload] is ReplacementOutlook.FITS, len(drain.on_drained_nodes[workload])
    is_routine = fits and workload.is_fully_healthy and leaving == drain.demand[workload]
    known = drain.state.cached_migrations.setdefault(workload, {}) if is_routine else {}
    if leaving not in known:
        _run_waves([migration := drain.migration(workload)], _FixedOutcomeScheduler(fits), drain.state.options)
        known[leaving] = migration
    return known[leaving]


class _FixedOutcomeScheduler(Struct, frozen=True):
    fits: bool
    preemptions: int = 0

    def next_groups(self, ready: Sequence[GroupMigration]) -> Sequence[GroupMigration]:
        return ready

    def take(self, migration: GroupMigration) -> ForecastAllocation:
        return migration.leaving.pop(0)

    def place(self, migration: GroupMigration, replica: ForecastAllocation) -> bool:
        return self.fits or replica.assigned_node is not None


class Run:
    """Takes these groups through the drain once, with the choices that the strategy makes."""

    def __init__(self, drain: DrainAnalysis, workloads: Sequence[ForecastGroup], strategy: PlacementStrategy) -> None:
        self.room = FreeRoom(drain.state, workloads)
        self.migrations = [drain.migration(workload) for workload in workloads]
        self._is_in_order = isinstance(strategy, GreedyStrategy)
        """Its ranks never change, so the groups are sorted once. Only a preemption adds more."""
        if self._is_in_order:
            self.migrations.sort(key=strategy.rank)
        self.stopped: list[ForecastAllocation] = []
        self.preemptions = 0
        self._drain = drain
        self._strategy = strategy
        self._quotas = QuotaLedger(drain.state.cluster) if drain.state.cluster.quotas else None
        with self.room.behind.ignoring(drain.nodes):
            _run_waves(self.migrations, self, drain.state.options)
        ends = [(migration.workload, migration.held, len(migration.unplaced)) for migration in self.migrations]
        held = sum(held for _, held, _ in ends)
        self.harm = bool(held), sum(unplaced for _, _, unplaced in ends), held
        self.outcome = frozenset((group, bool(held), unplaced) for group, held, unplaced in ends if held or unplaced)

    def _progress(self) -> Hashable:
        """Two runs that have got as far can end in the same ways."""
        placed = Counter((arrival.node, _without_numbers(arrival.usage)) for arrival in self.room.arrivals)
        stopped = Counter((replica.allocation and replica.allocation.id, replica.node) for replica in self.stopped)
        groups = [(own.workload, own.waves, own.held, own.has_new_pending, len(own.pending)) for own in self.migrations]
        return frozenset(placed.items()), frozenset(stopped.items()), tuple(groups)

    def next_groups(self, ready: Sequence[GroupMigration]) -> Sequence[GroupMigration]:
        if len(ready) > _MOST_CHOSEN:
            return sorted(ready, key=self._strategy.rank)[:-_MOST_CHOSEN]
        if self._is_in_order and not self.preemptions:
            return ready[:1]
        return [ready[self._strategy.group(ready, self._progress)]]

    def take(self, migration: GroupMigration) -> ForecastAllocation:
        leaving = migration.leaving
        differ = migration.workload.requirements.per_replica_needs or (
            self._drain.state.draining and len(set(map(migration.is_moved_by_drain, leaving))) > 1
        )
        replica = leaving.pop(self._strategy.replica(len(leaving)) if differ else 0)
        self.room.removed.append((migration.workload, replica))
        self.stopped.append(replica)
        return replica

    def place(self, migration: GroupMigration, replica: ForecastAllocation) -> bool:
        workload, room, targets, quotas = migration.workload, self.room, self._drain.targets, self._quotas
        if replica.assigned_node is not None:
            return True
        # A system job's replica belongs to its node.
        if workload.job.is_system or self._drain.may_go_to_ghost(workload):
            return False
        if quotas and replica.allocation and replica.node is not None:
            quotas.release(workload.job, workload.group, replica.allocation)
        if quotas and (refusal := quotas.refusal(workload.job, workload.group)):
            migration.quota_refusal = refusal
            return False
        number, favoured = replica.number, self._strategy.favoured(room, workload)
        parts = (targets & favoured, targets & ~favoured) if favoured else (targets,)
        offered = room.nodes_for(workload, number, parts, MAX_CANDIDATE_NODES)
        node = self._choose(offered, workload) if offered else self._preempt(workload, replica)
        if node is None:
            return False
        if quotas:
            quotas.take(workload.job, workload.group)
        room.add(workload, node, workload.count + len(room.arrivals) if number is None else number)
        return True

    def _choose(self, nodes: Sequence[int], workload: ForecastGroup) -> int:
        return nodes[self._strategy.node(nodes, workload, self.room)]

    def _preempt(self, workload: ForecastGroup, replica: ForecastAllocation) -> int | None:
        if not self._drain.state.preempts(workload):
            return None
        fleet = self.room.fleet
        needs = next_requirements(fleet, workload.requirements, replica.number)
        found = preemption_options(fleet, needs, workload.requirements.priority, self._drain.targets)
        if not (options := dict(islice(found, MAX_CANDIDATE_NODES))):
            return None
        node = self._choose(list(options), workload)
        for usage in options[node]:
            self._evict(node, usage, workload)
        return node

    def _evict(self, node: int, usage: AllocationUsage, by: ForecastGroup) -> None:
        self.room.preempt(node, usage)
        self.preemptions += 1
        if (workload := self._drain.state.workloads.get((usage.job, usage.group))) is None:
            return
        migration = next((migration for migration in self.migrations if migration.workload is workload), None)
        if migration is None:
            self.migrations.append(migration := self._drain.migration(workload))
        there = (other for other in workload.replicas.values() if (other.node, other.number) == (node, usage.index))
        victim = next(there, ForecastAllocation(node=node, counted=True, serving=True))
        migration.victims.append(victim)
        migration.preempted_by.add(by.subject)
        migration.stop(victim)
        self.stopped.append(victim)


def _without_numbers(usage: AllocationUsage) -> Hashable:
    """Which ports or cores a replica got matters to no other, and nor does its number unless it has volumes."""
    return usage.job, usage.group, usage.index if usage.volumes else 0, usage.cpu, usage.devices


def _run_waves(
    migrations: list[GroupMigration], scheduler: _FixedOutcomeScheduler | Run, options: DrainOptions
) -> None:
    """The scheduler makes the choices that Nomad is free to make. It may add to the list, as it preempts."""

    def advance(due: Callable[[GroupMigration], int]) -> None:
        ready = [migration for migration in migrations if migration.has_new_pending or due(migration)]
        while ready:
            # Every group's first replicas are placed before any replacement has had the time to become healthy.
            chosen = scheduler.next_groups([other for other in ready if not other.waves] or ready)
            preemptions, resting = scheduler.preemptions, set()
            for migration in chosen:
                for _ in range(due(migration)):
                    migration.stop(scheduler.take(migration))
                migration.replace(scheduler.place)
                if not due(migration):
                    resting.add(migration)
            # Only by preempting does one group's turn change what another is ready for.
            if scheduler.preemptions > preemptions:
                ready = [migration for migration in migrations if migration.has_new_pending or due(migration)]
            elif len(resting) == 1:
                ready.remove(resting.pop())
            elif resting:
                ready = [migration for migration in ready if migration not in resting]

    advance(lambda migration: migration.due)
    for migration in migrations:
        migration.record_held()
    if options.deadline is not None:
        advance(lambda migration: len(migration.leaving))
