"""Plays a drain on, to see which of the allocations that it leaves unplaced start again once their node is eligible.

An allocation that finds no node leaves a blocked evaluation, which Nomad runs again when a node becomes eligible. It
does so for every job that is short, and keeps no place for what ran on the node before. So the others are offered the
emptied node first, as that is the worst for its own. The nodes of a wave come back in any order, so each is tried
alone. System jobs keep their room, since they return too.

Whether an allocation could start on another node, away from its host volume, is a warning of its own (`warnings.py`).
`engines/common/temporary_shortfalls.py` says how many replicas must serve meanwhile.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import starmap

from msgspec.structs import replace

from muster.engines.common.node_bitset import first, members
from muster.engines.common.temporary_shortfalls import too_few_serving
from muster.engines.nomad.forecast.free_room import PlacedAllocation
from muster.engines.nomad.forecast.group_migration import GroupMigration
from muster.engines.nomad.forecast.simulation import Simulation
from muster.engines.nomad.forecast.simulation_state import SimulationState
from muster.engines.nomad.forecast.task_groups import ForecastAllocation, ForecastGroup
from muster.engines.nomad.forecast.warnings import may_leave
from muster.engines.nomad.scheduler.fleet import Fleet
from muster.engines.nomad.scheduler.node_capacity import SchedulerNode
from muster.engines.nomad.scheduler.node_selection import add_replica, next_requirements
from muster.grouping import group_by

_Waiting = tuple[ForecastGroup, ForecastAllocation]


class Endings:
    """The ways in which one drain can end. Each is played on only if somebody asks about it."""

    def __init__(self, worst: Simulation) -> None:
        self.runs = [worst, *worst.other_endings()]
        self._returning: dict[int, Counter[ForecastGroup]] = {}

    def objection(self, ending: int, migration: GroupMigration) -> str | None:
        """Why the group's shortfall is more than a wait for its node. None if it is not."""
        run = self.runs[ending]
        if ending not in self._returning:
            by_node = _unplaced_by_node(run)
            groups = Counter(workload for own in by_node.values() for workload, _ in own)
            self._returning[ending] = groups if groups <= self._sure_to_return else _returning(run, by_node)
        if self._returning[ending][migration.workload] < len(migration.unplaced):
            return "Giving the node back may not bring it back."
        return _objection(run, migration)

    @cached_property
    def _sure_to_return(self) -> Counter[ForecastGroup]:
        """A node that nothing else waits for, and that has room for all these together, has room for any of them."""
        run = self.runs[0]
        if len(self.runs) == 1 or run.drain.nodes.bit_count() > 1 or any(_blocked(run.drain.state)):
            return Counter()
        plain = (pair for pair in run.drain.state.replicas_on(run.drain.nodes) if pair[0].needs_only_amounts)
        return _returning(run, {first(run.drain.nodes): [pair for pair in plain if pair[0] in run.drain.outlooks]})


def returned_allocations(run: Simulation) -> Iterator[PlacedAllocation]:
    """The unplaced allocations that fit their own nodes again, once those are eligible."""
    if by_node := _unplaced_by_node(run):
        emptied = _emptied(run)
        for node, own in by_node.items():
            yield from filter(None, starmap(_GivenBack(run.drain.state, emptied, node).place, own))


def _objection(run: Simulation, migration: GroupMigration) -> str | None:
    workload, unplaced = migration.workload, migration.unplaced
    if migration.quota_refusal:
        return "Giving the node back does not raise the quota."
    if not all(replica.serving and workload.will_serve(replica) for replica in unplaced):
        return "Its replacement may not serve, even once the node is back."
    disk, leaving = workload.group.ephemeral_disk, run.drain.on_drained_nodes.get(workload, ())
    if disk and disk.migrate and any(may_leave(run.drain.state, workload, replica, leaving) for replica in unplaced):
        return "If it finds room while the node is down, it starts without its disk."
    # Replicas that differ can move in any order, so one may be on its way while the others wait.
    is_one_moving = bool(migration.moved and workload.requirements.per_replica_needs)
    return too_few_serving(workload.serving - len(unplaced) - is_one_moving, workload.count, has_budget=False)


def _returning(run: Simulation, by_node: Mapping[int, Sequence[_Waiting]]) -> Counter[ForecastGroup]:
    """How many of each group's unplaced allocations come back. A sibling that takes one's place does as well."""
    emptied, blocked = _emptied(run), list(_blocked(run.drain.state))
    returning: Counter[ForecastGroup] = Counter()
    for node, own in by_node.items():
        given_back = _GivenBack(run.drain.state, emptied, node)
        rivals = [*blocked, *(waiting for other, theirs in by_node.items() if other != node for waiting in theirs)]
        placed: Counter[ForecastGroup] = Counter()
        refused: set[ForecastGroup] = set()
        for workload, replica in (*rivals, *own):
            if workload not in refused and given_back.place(workload, replica):
                placed[workload] += 1
            elif not workload.requirements.per_replica_needs:
                refused.add(workload)
        returning += placed & Counter(workload for workload, _ in own)
    return returning


def _unplaced_by_node(run: Simulation) -> dict[int, list[_Waiting]]:
    """Leaves out the nodes that would start nothing."""
    unplaced = [(migration.workload, replica) for migration in run.migrations for replica in migration.unplaced]
    by_node = group_by(unplaced, lambda waiting: waiting[1].node)
    return {node: by_node[node] for node in members(run.drain.nodes & ~run.drain.state.silent) if node in by_node}


def _blocked(state: SimulationState) -> Iterator[_Waiting]:
    """What was waiting before the drain, and may still be."""
    for workload in state.short_groups:
        with_room = len(state.queue.assigned.get(workload, ()))
        yield from ((workload, replica) for replica in workload.missing()[with_room:])


def _emptied(run: Simulation) -> Fleet:
    workloads = run.drain.state.workloads

    def emptied(host: SchedulerNode) -> SchedulerNode:
        groups = ((usage, workloads.get((usage.job, usage.group))) for usage in host.usages)
        return host.with_usages(usage for usage, workload in groups if workload and workload.job.type == "system")

    fleet = run.fleet.fork()
    fleet.change(run.drain.nodes, emptied)
    return fleet


class _GivenBack:
    """One emptied node that is eligible again, while the others of its wave are not."""

    def __init__(self, state: SimulationState, emptied: Fleet, node: int) -> None:
        self._fleet, self._node = emptied.fork(), node
        self._is_limited = state.fleet.limited >> node & 1
        self._fleet.change(
            1 << node, lambda host: host.as_node(replace(host.node, drain=False, scheduling_eligibility="eligible"))
        )

    def place(self, workload: ForecastGroup, replica: ForecastAllocation) -> PlacedAllocation | None:
        fleet, node = self._fleet, self._node
        # What fails is most often an amount, and those come last.
        needs = reversed(next_requirements(fleet, workload.requirements, replica.number))
        if not all(need.check(fleet.hosts[node]) is True for need in needs):
            return None
        if self._is_limited or not workload.needs_only_amounts:
            return PlacedAllocation(node, add_replica(fleet, workload.requirements, node, replica.number))
        fleet.add_usage(node, usage := replace(workload.usage, index=replica.number or 0))
        return PlacedAllocation(node, usage)
