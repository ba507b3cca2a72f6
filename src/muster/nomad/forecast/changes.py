"""Changes to a job, a node or the deadline that might mend a drain."""

from collections.abc import Iterator
from dataclasses import replace as changed
from datetime import timedelta
from itertools import chain, islice, zip_longest
from math import ceil

from msgspec.structs import replace

from muster.model.nodeset import members
from muster.model.phrases import listed, quoted
from muster.nomad.forecast.drain import Drain, Prospect
from muster.nomad.forecast.eviction import Treatment
from muster.nomad.forecast.migration import Migration
from muster.nomad.forecast.run import Run
from muster.nomad.forecast.scene import Scene
from muster.nomad.forecast.telling import refusal_of
from muster.nomad.objects.job import Rollout
from muster.nomad.placement.fixes import trials
from muster.nomad.placement.misses import easiest_first

_MOST_COPIED = 3
_MOST_FIXES = 3


def likely_copies(drain: Drain, run: Run) -> list[int]:
    """Nodes that suit the refused groups but for room: the drained ones, and the largest of the others."""
    fleet = run.fleet
    suited: list[int] = []
    for migration in (it for it in run.migrations if it.is_refused):
        lasting = [it for it in migration.workload.ask.needs if not it.cause.is_room]
        suited += (replica.node for replica in migration.unplaced if replica.node is not None)
        others = members(fleet.passing(lasting) & drain.targets)
        suited += sorted(others, key=lambda index: -sum(fleet.hosts[index].capacity.values()))[:1]
    unlike: dict[tuple[object, ...], int] = {}
    for index in suited:
        node, sizes = fleet.hosts[index].node, fleet.hosts[index].capacity.values()
        unlike.setdefault(
            (node.datacenter, node.pool, node.node_class, *sorted((node.meta or {}).items()), *sizes), index
        )
    return list(unlike.values())[:_MOST_COPIED]


def changes_for(drain: Drain, run: Run) -> Iterator[tuple[str, Scene]]:
    yield from _shun_ghosts(drain)
    yield from _longer_deadline(drain, run)
    for migration in run.migrations:
        if migration.held and migration.workload.treatment is Treatment.MIGRATED and not migration.was_refused:
            yield _more_parallel(drain.scene, migration)
    fixes = [islice(_fixes(drain, run, it), _MOST_FIXES) for it in run.migrations if it.is_refused]
    yield from filter(None, chain.from_iterable(zip_longest(*fixes)))


def _shun_ghosts(drain: Drain) -> Iterator[tuple[str, Scene]]:
    if Prospect.GHOST in drain.prospects.values():
        cluster, ghosts = drain.scene.cluster, list(members(drain.scene.haunted & drain.others))
        nodes = list(cluster.nodes)
        for index in ghosts:
            nodes[index] = replace(nodes[index], scheduling_eligibility="ineligible")
        names = listed([cluster.node_names[index] for index in ghosts])
        yield f"mark {names} ineligible", drain.scene.on(changed(cluster, nodes=tuple(nodes)))


def _longer_deadline(drain: Drain, run: Run) -> Iterator[tuple[str, Scene]]:
    if slow := [it.workload for it in run.migrations if it.is_slow]:
        minutes = ceil(max(it.head_start + it.pace * drain.demand[it] for it in slow) / 60)
        options = replace(drain.scene.options, deadline=timedelta(minutes=minutes))
        yield f"drain with --deadline {minutes}m", changed(drain.scene, options=options)


def _more_parallel(scene: Scene, migration: Migration) -> tuple[str, Scene]:
    workload = migration.workload
    job, group, limit = workload.job, workload.group, workload.limits.max_parallel
    least = limit + migration.held if migration.is_slow else max(limit, workload.count - workload.counted) + 1
    wider = replace(group, migrate=replace(group.migrate or Rollout(), max_parallel=least))
    mended = replace(job, task_groups=tuple(wider if it is group else it for it in job.task_groups or ()))
    jobs = tuple(mended if it is job else it for it in scene.cluster.jobs)
    summary = f"set migrate.max_parallel = {least} in group {quoted(group.name or '')} of {workload.subject}"
    return summary, scene.on(changed(scene.cluster, jobs=jobs))


def _fixes(drain: Drain, run: Run, migration: Migration) -> Iterator[tuple[str, Scene]]:
    scene, workload = drain.scene, migration.workload
    misses = easiest_first(run.fleet, refusal_of(drain, run, migration).needs, drain.targets)
    for trial in trials(run.fleet, workload.ask, misses):
        cluster = changed(scene.cluster, nodes=tuple(host.node for host in trial.fleet.hosts))
        amended = {**scene.amended, (trial.ask.job, trial.ask.group): trial.ask}
        summary = trial.summary.removesuffix("the job")
        yield (
            summary if summary == trial.summary else summary + workload.subject,
            changed(scene.on(cluster), amended=amended),
        )
