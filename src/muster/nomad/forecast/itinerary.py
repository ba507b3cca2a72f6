"""Follows each allocation through the run that a forecast tells of."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, islice, repeat

from muster.model.itinerary import MOST_ROUTED, Fate, Leg
from muster.nomad.forecast.choices import Packing
from muster.nomad.forecast.drain import Drain
from muster.nomad.forecast.eviction import Treatment
from muster.nomad.forecast.migration import Migration
from muster.nomad.forecast.run import Run, played
from muster.nomad.forecast.scene import GroupKey
from muster.nomad.forecast.telling import doubts
from muster.nomad.forecast.workload import Replica


def legs_of(drain: Drain, run: Run) -> Iterator[Leg]:
    migrations = {it.workload: it for it in run.migrations}
    destinations = _destinations(drain, run)
    for workload, replicas in drain.ours.items():
        if migration := migrations.get(workload):
            fates = _fates(drain, run, migration, replicas)
        else:
            fates = [Fate.STAYS if workload.treatment is Treatment.STOPPED_LAST else Fate.BLOCKS] * len(replicas)
        nodes = iter(destinations.get((workload.ask.job, workload.ask.group), ()))
        yield from (Leg(workload.subject, it, next(nodes, None) if it is Fate.MOVES else None) for it in fates)


def _fates(drain: Drain, run: Run, migration: Migration, replicas: Sequence[Replica]) -> list[Fate]:
    """Each replica is given the worst that befalls it: one that holds the drain may still move at the deadline."""
    unheard = sum(it.node is not None and bool(drain.scene.silent >> it.node & 1) for it in replicas)
    is_undecided = migration.is_refused and bool(doubts(drain, run, migration))
    held = 0 if is_undecided else migration.held
    fates = chain(
        repeat(Fate.BLOCKS, max(unheard, held)),
        repeat(Fate.UNDECIDED, len(replicas)) if is_undecided else repeat(Fate.STRANDED, len(migration.unplaced)),
        repeat(Fate.MOVES, migration.moved),
        repeat(Fate.ENDS),
    )
    return list(islice(fates, len(replicas)))


def _destinations(drain: Drain, run: Run) -> dict[GroupKey, list[str]]:
    """A run in which no room is contested has placed nothing."""
    arrivals = run.arrivals or (played(drain, Packing()).arrivals if drain.total <= MOST_ROUTED else ())
    found: defaultdict[GroupKey, list[str]] = defaultdict(list)
    for it in arrivals:
        found[it.holding.job, it.holding.group].append(drain.scene.cluster.node_names[it.node])
    return found
