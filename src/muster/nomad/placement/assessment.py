"""Judges a job against the fleet: every failing check on every node, what fits, and what would help."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property, reduce
from operator import or_

from msgspec import Struct
from msgspec.structs import replace

from muster.model.finding import Unknown
from muster.model.nodeset import NodeSet, members, node_set
from muster.model.phrases import shell
from muster.model.placement import Check, Outlook, Placement, Result, sort_nodes
from muster.nomad.cluster import Cluster, Kind, node_argument
from muster.nomad.objects.job import Job
from muster.nomad.placement.ask import Ask, ask_of
from muster.nomad.placement.fixes import smallest_fixes
from muster.nomad.placement.fleet import Fleet
from muster.nomad.placement.need import Cause, Gap, Need
from muster.nomad.placement.notes import notes_on
from muster.nomad.placement.placing import depends_on_siblings, feasible, next_needs, place
from muster.nomad.placement.tally import Tally, asked_for, tally
from muster.nomad.placement.traits import open_question
from muster.nomad.placement.unread import unread


class Assessment(Struct, frozen=True):
    placement: Placement
    unknown: tuple[Unknown, ...]
    ask: Ask
    fleet: Fleet
    filled: Fleet
    """Unless all fit with ease, the fleet with every replica that does. What stops the next one shows here."""


class Assessor:
    """Of the jobs that a cluster holds. Its fleet is built only once some job is asked about."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self._last: tuple[Job, list[Assessment]] | None = None

    @cached_property
    def fleet(self) -> Fleet:
        return Fleet.of(self.cluster)

    def assess(self, job: Job) -> list[Assessment]:
        """The last is kept, since `why` tells both a job's placements and its finding."""
        if (last := self._last) is None or last[0] is not job:
            last = self._last = job, assess(self.fleet, job, submitted=True)
        return last[1]

    def explained(self, assessment: Assessment, job: Job) -> Assessment:
        known = self._last[1] if self._last and self._last[0] is job else ()
        same = (it for it in known if it.ask.group == assessment.ask.group)
        return next(same, None) or explained(assessment, job, submitted=True)


def assess(fleet: Fleet, job: Job, *, submitted: bool) -> list[Assessment]:
    """One for each group. A job that is not submitted takes the place of a running one of its name."""
    return [explained(each, job, submitted=submitted) for each in size_up(fleet, job, submitted=submitted)]


def size_up(fleet: Fleet, job: Job, *, submitted: bool) -> list[Assessment]:
    """With the counts and the outlook alone, which take no work for each node."""
    if not submitted:
        fleet = fleet.without((job.namespace, job.id))
    groups = job.task_groups or ()
    asks = [ask_of(job, group, fleet.catalog) for group in groups]
    tallies = [tally(fleet.cluster, job, group) if submitted else asked_for(job, group) for group in groups]
    filled, fits = _fill(fleet, asks, tallies)
    assessments = []
    for ask, count, fit in zip(asks, tallies, fits, strict=True):
        placement = _counted(fleet, job, ask, count, fit)
        is_open = placement.outlook is Outlook.UNKNOWN
        unknown = list(unread(filled, placement.subject, next_needs(filled, ask))) if is_open else []
        if submitted and count.is_short and not fleet.cluster.is_whole(Kind.ALLOCATIONS):
            unknown.append(fleet.cluster.unread(Kind.ALLOCATIONS))
        assessments.append(Assessment(placement, tuple(dict.fromkeys(unknown)), ask, fleet, filled))
    return assessments


def explained(assessment: Assessment, job: Job, *, submitted: bool) -> Assessment:
    ask, filled = assessment.ask, assessment.filled
    placement = _sorted(assessment.fleet, ask, assessment.placement)
    fixes = smallest_fixes(filled, ask, _worth_opening(filled, ask, placement))
    notes = tuple(notes_on(placement, job, ask, filled, submitted=submitted))
    return replace(assessment, placement=replace(placement, fixes=fixes, notes=notes))


def _fill(fleet: Fleet, asks: Sequence[Ask], tallies: Sequence[Tally]) -> tuple[Fleet, list[int]]:
    """Groups with the fewest nodes to choose from go first, and each spares the nodes that later ones could use."""
    choices, fits = [feasible(fleet, ask) for ask in asks], [0] * len(asks)
    if not any(choices):
        return fleet, fits
    lacking = [max(0, it.wanted - len(it.placed)) for it in tallies if it.wanted is not None]
    is_plain = len(lacking) == len(asks) and not any(depends_on_siblings(need) for ask in asks for need in ask.needs)
    # Each replica closes one node at most.
    if is_plain and all(nodes.bit_count() >= sum(lacking) for nodes in choices):
        return fleet, lacking
    filled = fleet.fork()
    waiting = sorted(range(len(asks)), key=lambda group: choices[group].bit_count())
    while waiting:
        group = waiting.pop(0)
        sparing = reduce(or_, (choices[later] for later in waiting), 0)
        wanted = tallies[group].wanted
        missing = len(fleet.hosts) if wanted is None else wanted - len(tallies[group].placed)
        while fits[group] < missing and place(filled, asks[group], sparing=sparing) is not None:
            fits[group] += 1
    return filled, fits


def _counted(fleet: Fleet, job: Job, ask: Ask, count: Tally, fits: int) -> Placement:
    cluster = fleet.cluster
    placement = Placement(
        subject=cluster.job_subject(job),
        group=ask.group,
        wanted=count.wanted,
        placed=len(count.placed),
        fits=fits,
        placed_on=(),
        feasible=(),
        undecided=(),
        rejected=(),
        nodes_unread=not cluster.is_whole(Kind.NODES),
    )
    if placement.outlook is not Outlook.SHORT:
        return placement
    undecided = fleet.undecided(next_needs(fleet, ask))
    return replace(placement, undecided=tuple(cluster.node_names[index] for index in members(undecided)))


def _sorted(fleet: Fleet, ask: Ask, placement: Placement) -> Placement:
    cluster, needs = fleet.cluster, next_needs(fleet, ask)
    own = node_set(index for index, _ in fleet.replicas(ask.job, ask.group))
    # A node that refuses one more replica is blamed only for what it would still lack without those that it has.
    crowded = own & fleet.failing(*needs)
    alone = fleet.without(ask.job, ask.group)
    lasting = [need for need in needs if not depends_on_siblings(need)]
    blamed = crowded & alone.failing(*lasting) if crowded else 0
    sorting = sort_nodes(
        cluster.node_names,
        fleet.everywhere & ~crowded | blamed,
        [
            *_objections(fleet, needs, fleet.everywhere & ~crowded),
            *(_objections(alone, lasting, blamed) if blamed else ()),
        ],
    )
    nearest = sorting.rejected and cluster.nodes[cluster.node_names.index(sorting.rejected[0].nodes[0])]
    return replace(
        placement,
        placed_on=tuple(sorted(cluster.node_names[index] for index in members(own))),
        feasible=sorting.feasible,
        undecided=sorting.undecided,
        rejected=sorting.rejected,
        confirm=shell("nomad", "node", "status", "-verbose", node_argument(nearest)[:8]) if nearest else None,
    )


def _objections(fleet: Fleet, needs: Sequence[Need], among: NodeSet) -> Iterator[tuple[NodeSet, Check]]:
    """Of the checks that are unknown, the likelier suspects come first."""
    for need in needs:
        alike: defaultdict[str, NodeSet] = defaultdict(int)
        for index in members(fleet.failing(need) & among):
            alike[need.observed(fleet.hosts[index])] |= 1 << index
        yield from ((nodes, Check(need.family, Result.FAIL, need.wanted, seen)) for seen, nodes in alike.items())
    for need in sorted(needs, key=lambda need: open_question(need) is None):
        for verdict, nodes in fleet.verdicts(need).items():
            if isinstance(verdict, Gap):
                yield nodes & among, Check(need.family, Result.UNKNOWN, need.wanted, verdict.value)


def _worth_opening(filled: Fleet, ask: Ask, placement: Placement) -> NodeSet:
    """A system job that has nodes is taken to skip the rest on purpose, where its scope or constraints say so."""
    if placement.outlook in (Outlook.SHORT, Outlook.UNKNOWN):
        return filled.everywhere
    if placement.wanted is not None:
        return 0
    chosen = filled.passing(need for need in ask.needs if need.cause in (Cause.SCOPE, Cause.CONSTRAINT))
    return chosen & ~node_set(index for index, _ in filled.replicas(ask.job, ask.group))
