"""Turns the worst simulation of a drain into its forecast: what is stuck, what is unplaced, and what is unknown.

It also says what happens in that simulation to each allocation on the drained nodes.
"""

from collections.abc import Iterator, Sequence
from itertools import chain

from msgspec.structs import replace

from muster.engines.common.node_bitset import first, members
from muster.engines.common.search import PENDING_GO_FIRST
from muster.engines.common.temporary_shortfalls import judged
from muster.engines.nomad.controllers.allocation_health import VersionHealth
from muster.engines.nomad.controllers.migrate import DrainBehavior
from muster.engines.nomad.forecast.duration import drain_duration
from muster.engines.nomad.forecast.fast_path import DrainAnalysis, ReplacementOutlook
from muster.engines.nomad.forecast.free_room import PlacedAllocation
from muster.engines.nomad.forecast.group_migration import GroupMigration
from muster.engines.nomad.forecast.own_node import Endings
from muster.engines.nomad.forecast.placement_strategies import GreedyStrategy
from muster.engines.nomad.forecast.simulation import Simulation, simulate
from muster.engines.nomad.forecast.task_groups import ForecastGroup
from muster.engines.nomad.forecast.unknowns import (
    room_unknowns,
    same_needs_assumed,
    serving_unknowns,
    sibling_network_unknowns,
    unread_work,
)
from muster.engines.nomad.forecast.warnings import drain_warnings
from muster.engines.nomad.scheduler.allocation_usage import GroupKey
from muster.engines.nomad.scheduler.no_fit_explanation import NoFitExplanation
from muster.engines.nomad.scheduler.node_selection import next_requirements
from muster.engines.nomad.scheduler.quotas import unread_quota
from muster.grouping import group_by
from muster.model.finding import FaultSummary, Severity, Unknown
from muster.model.forecast import (
    MAX_MOVES_WITH_DESTINATION,
    WAITS_FOR_BATCH,
    Finishes,
    Forecast,
    ForecastWarning,
    MoveOutcome,
    ReplicaMove,
    Shortfall,
    workloads_down,
)
from muster.text.wording import counted, quoted


def forecast_of(run: Simulation, names: Sequence[str]) -> Forecast:
    drain, cluster, options = run.drain, run.drain.state.cluster, run.drain.state.options
    decided, undecided = _decided(run)
    in_doubt = [workload for workload in drain.on_drained_nodes if not workload.is_known_to_work]
    moving_in_doubt = [workload for workload in in_doubt if workload in drain.outlooks]
    namespaces = dict.fromkeys(workload.job.namespace for workload in drain.moving)
    quotas = filter(None, (unread_quota(cluster, name) for name in namespaces))
    unknown = [*unread_work(drain.state, drain.nodes), *undecided, *quotas]
    has_deadline = options.deadline is not None
    batch = [workload for workload in drain.on_drained_nodes if workload.behavior is DrainBehavior.KILLED]
    awaited, killed = (batch, []) if options.for_operation else ([], batch)
    unreachable = list(_unreachable_nodes(drain))
    stuck = (
        *unreachable,
        *(_stalled(run, migration) for migration in decided if migration.held),
        *(_batch_fault(drain, workload) for workload in killed),
    )
    unplaced = tuple(_shortfall(run, migration) for migration in decided if migration.unplaced)
    failing = [migration for migration in decided if migration.never_serving]
    # An operation asks for `--accept version-fails`, and stops at the first replacement that fails.
    unplaced += () if options.for_operation else tuple(map(_failing_shortfall, failing))
    if stuck:
        finishes = Finishes.AT_DEADLINE if has_deadline else Finishes.NO
    else:
        finishes = Finishes.UNKNOWN if unknown else Finishes.YES
    warnings = (*_broken_versions(drain, in_doubt), *drain_warnings(run, decided), *map(_batch_wait_warning, awaited))
    # An operation checks each batch against the live cluster again.
    cut_short = run.is_cut_short and not options.for_operation
    assumes = [run.assumption(names)] if run.is_sampled and not cut_short else []
    assumes += (same_needs_assumed(workload) for workload in moving_in_doubt if workload.is_next_version_unread)
    if drain.moving and drain.state.queue.assigned:
        assumes.append(PENDING_GO_FIRST)
    # Not even the deadline makes a silent client report.
    ends = finishes is not Finishes.NO and not (unknown or unplaced or failing or unreachable)
    return Forecast(
        nodes=tuple(names),
        finishes=finishes,
        order_dependent=run.order_dependent,
        cut_short=cut_short,
        moves=sum(migration.moved_and_serving for migration in decided),
        stuck=stuck,
        unplaced=unplaced,
        lost=tuple(sorted({workload.subject for workload in killed})) if has_deadline else (),
        down=workloads_down(warnings),
        duration=drain_duration(drain, decided, is_held=bool(stuck)) if ends else None,
        warnings=tuple(dict.fromkeys(warnings)),
        assumes=(*cluster.release_assumptions, *assumes),
        unknown=(
            *dict.fromkeys((*unknown, *_serving_unknowns(drain, moving_in_doubt))),
            *_sibling_network_unknowns(drain),
        ),
    )


def _decided(run: Simulation) -> tuple[list[GroupMigration], list[Unknown]]:
    """The migrations whose outcome is known, and what is lacking for the others."""
    cluster, decided, unknown, unsure = run.drain.state.cluster, [], [], set()
    for workload in run.drain.on_drained_nodes:
        if not workload.is_known_to_work and (unread := cluster.drain_settings_unread(workload.job, workload.group)):
            unsure.add(workload)
            unknown.append(unread)
    for migration in (migration for migration in run.migrations if migration.workload not in unsure):
        if migration.is_refused and (missing := _unknowns_for_unplaced(run, migration)):
            unknown += missing
        else:
            decided.append(migration)
    return decided, unknown


def shortfalls_until_given_back(worst: Simulation) -> Iterator[Shortfall]:
    """Each job's worst in any ending: the largest that lasts, or else the largest. Only that one is put into words."""
    endings = Endings(worst)
    short = (
        (at, migration) for at, run in enumerate(endings.runs) for migration in run.migrations if migration.unplaced
    )
    for cases in group_by(short, lambda case: case[1].workload.subject).values():
        cases.sort(key=lambda case: -len(case[1].unplaced))
        for at, migration in chain((case for case in cases if endings.objection(*case)), cases):
            if not _unknowns_for_unplaced(run := endings.runs[at], migration):
                yield judged(_shortfall(run, migration), endings.objection(at, migration))
                break


def _broken_versions(drain: DrainAnalysis, workloads: Sequence[ForecastGroup]) -> Iterator[ForecastWarning]:
    """A system job is placed afresh too, when the node is given back."""
    for workload in workloads:
        is_kept = workload.job.is_batch or (workload.job.is_system and drain.state.options.ignore_system)
        number, version = workload.next_version
        if (
            version is VersionHealth.FAILS
            and not is_kept
            and workload.changes_version(drain.on_drained_nodes[workload])
        ):
            summary = (
                f"Group {_name(workload)} of {workload.subject} would have a working allocation replaced by version "
                f"{number}, which has failed wherever it was placed. Revert or fix the job first."
            )
            yield ForecastWarning("version-fails", workload.subject, summary, Severity.CRITICAL)


def _serving_unknowns(drain: DrainAnalysis, moving: Sequence[ForecastGroup]) -> Iterator[Unknown]:
    """They do not affect whether the drain finishes."""
    is_watched = drain.state.options.for_operation
    for workload in moving:
        yield from serving_unknowns(drain.state, workload, drain.on_drained_nodes[workload], is_watched=is_watched)


def _batch_wait_warning(workload: ForecastGroup) -> ForecastWarning:
    summary = f"Wait for the batch work of {workload.subject} to finish, up to the deadline. It is not stopped."
    return ForecastWarning(WAITS_FOR_BATCH, workload.subject, summary, Severity.INFO)


def explain_no_fit(run: Simulation, migration: GroupMigration) -> NoFitExplanation:
    """Why the group's first pending replica found no node."""
    state, workload = run.drain.state, migration.workload
    number = (migration.unplaced or migration.pending)[0].number if workload.requirements.per_replica_needs else None
    known = state.refusals if run.fleet is state.queue.start else {}
    if (workload, number) not in known:
        needs = next_requirements(run.fleet, workload.requirements, number)
        known[workload, number] = NoFitExplanation(run.fleet, needs)
    return known[workload, number]


def _unknowns_for_unplaced(run: Simulation, migration: GroupMigration) -> list[Unknown]:
    if migration.quota_refusal:
        return []
    return room_unknowns(run.fleet, migration.workload, explain_no_fit(run, migration), run.drain.targets)


def _unreachable_nodes(drain: DrainAnalysis) -> Iterator[FaultSummary]:
    """A drain waits for the client to report that each allocation has stopped."""
    state, cluster = drain.state, drain.state.cluster
    for index in members(drain.nodes & state.silent):
        node = cluster.nodes[index]
        live = (allocation for allocation in cluster.allocations_on(node) if allocation.is_live)
        if count := sum(job is None or job.type != "system" for job in map(cluster.job_of, live)):
            ghost = state.ghost_at.get(index)
            problem = ghost.summary if ghost else f"{cluster.node_name(node)} is {node.status}."
            summary = f"{problem} The drain waits for it to report that {counted(count, 'allocation')} stopped."
            yield FaultSummary("alloc-will-not-stop", cluster.node_subject(node), summary)


def _batch_fault(drain: DrainAnalysis, workload: ForecastGroup) -> FaultSummary:
    if drain.state.options.deadline is None:
        outcome = "With no deadline, it waits for as long as that takes."
    elif workload.behavior is DrainBehavior.RESTARTED:
        outcome = "At the deadline the work is killed, and Nomad before 1.11 starts it afresh elsewhere."
    else:
        outcome = "At the deadline the work is killed, and not replaced."
    count = counted(len(drain.on_drained_nodes[workload]), f"{workload.job.type} allocation")
    summary = f"The drain waits for {count} of group {_name(workload)} to finish. {outcome}"
    return FaultSummary("batch-holds-drain", workload.subject, summary)


def _stalled(run: Simulation, migration: GroupMigration) -> FaultSummary:
    workload = migration.workload
    if workload.behavior is DrainBehavior.RESTARTED:
        return _batch_fault(run.drain, workload)
    limit = workload.limits.max_parallel
    if not limit:
        cause = "migrate.max_parallel is 0"
    elif migration.is_slow:
        cause = f"each wave of {limit} takes {workload.seconds_per_wave:,.0f} s, and the deadline comes first"
    elif workload.counted <= workload.count - limit and not migration.was_refused:
        failed = f" ({len(workload.failed)} failed)" if workload.failed else ""
        cause = f"only {workload.counted} of its {workload.count} count as healthy{failed}, and max_parallel is {limit}"
    else:
        cause = f"max_parallel is {limit}, and a replacement does not start"
    summary = f"Group {_name(workload)} keeps {counted(migration.held, 'allocation')} in place: {cause}."
    return FaultSummary("migration-stalled", workload.subject, summary)


def _shortfall(run: Simulation, migration: GroupMigration) -> Shortfall:
    drain, workload = run.drain, migration.workload
    cause = "is preempted to make room" if migration.victims else "finds no node"
    if drain.outlooks.get(workload) is ReplacementOutlook.GHOST:
        ghosts = drain.state.candidate_nodes(workload) & drain.state.ghost_nodes & drain.others
        summary = f"may be placed on a node that will not run it. {drain.state.ghost_at[first(ghosts)].summary}"
    elif migration.quota_refusal:
        summary = f"is refused a replacement. {migration.quota_refusal}"
    elif workload.job.is_system:
        summary = f"{cause}."
    else:
        summary = f"{cause}. {explain_no_fit(run, migration).nearest(drain.targets)}"
    return Shortfall(workload.subject, len(migration.unplaced), f"Group {_name(workload)} {summary}")


def _failing_shortfall(migration: GroupMigration) -> Shortfall:
    workload = migration.workload
    summary = f"Group {_name(workload)} is replaced by version {workload.next_version[0]}, which does not serve."
    return Shortfall(workload.subject, migration.never_serving, summary)


def _name(workload: ForecastGroup) -> str:
    return quoted(workload.group.name or "")


def _sibling_network_unknowns(drain: DrainAnalysis) -> Iterator[Unknown]:
    return sibling_network_unknowns(drain.state, drain.moving, drain.demand, drain.targets, drain.has_room)


def replica_moves_of(run: Simulation) -> Iterator[ReplicaMove]:
    by_group = _by_group(run.arrivals)
    # What is sure of room is not placed, so its destinations come from one extra simulation.
    if not run.is_all_placed and run.drain.replica_count <= MAX_MOVES_WITH_DESTINATION:
        by_group = _by_group(simulate(run.drain, GreedyStrategy()).arrivals) | by_group
    migrations = {migration.workload: migration for migration in run.migrations}
    decided = set(_decided(run)[0])
    for workload in dict.fromkeys((*run.drain.on_drained_nodes, *migrations)):
        migration = migrations.get(workload)
        nodes = (run.fleet.cluster.node_names[arrival.node] for arrival in by_group.get(workload.requirements.key, ()))
        for move in _group_moves(run.drain, workload, migration, is_decided=migration in decided):
            yield replace(move, to=next(nodes, None)) if move.outcome is MoveOutcome.MOVES else move


def _by_group(arrivals: Sequence[PlacedAllocation]) -> dict[GroupKey, list[PlacedAllocation]]:
    return group_by(arrivals, lambda arrival: (arrival.usage.job, arrival.usage.group))


def _group_moves(
    drain: DrainAnalysis, workload: ForecastGroup, migration: GroupMigration | None, *, is_decided: bool
) -> Iterator[ReplicaMove]:
    """From the counts that the forecast gives. One that holds the drain may yet move, or be killed, at the deadline."""
    replicas, victims = drain.on_drained_nodes.get(workload, ()), len(migration.victims) if migration else 0
    held = sum(replica.node is not None and bool(drain.state.silent >> replica.node & 1) for replica in replicas)
    stopped: list[MoveOutcome] = []
    if migration and is_decided:
        stopped += [MoveOutcome.MOVES] * migration.moved_and_serving
        stopped += [MoveOutcome.STRANDED] * (len(migration.unplaced) + migration.never_serving)
        held = max(held, migration.held)
    rest = MoveOutcome.UNDECIDED if migration and not is_decided else MoveOutcome.ENDS
    if workload.behavior is DrainBehavior.KILLED:
        held, rest = len(replicas), MoveOutcome.ENDS if drain.state.options.deadline is None else MoveOutcome.LOST
    elif workload.behavior is DrainBehavior.STOPPED_LAST:
        held, rest = 0, MoveOutcome.STAYS
    # The counts do not tell replicas apart. Victims are given the worst outcomes, and the last to leave the next worst.
    own = max(0, len(stopped) - victims)
    for number, outcome in enumerate([*stopped[:own], *[rest] * (len(replicas) - own)]):
        holds = number >= len(replicas) - held
        shown = MoveOutcome.BLOCKS if holds and outcome is MoveOutcome.ENDS else outcome
        yield ReplicaMove(workload.subject, shown, holds_drain=holds)
    for outcome in [*stopped[own:], *[rest] * (victims - len(stopped))]:
        yield ReplicaMove(workload.subject, outcome, is_elsewhere=True)
