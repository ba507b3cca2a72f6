"""What an operator should know beside the checks."""

from collections.abc import Iterator

from muster.model.nodeset import members, node_set
from muster.model.phrases import listed, quoted
from muster.model.placement import Outlook, Placement
from muster.nomad.objects.job import Job
from muster.nomad.placement.ask import PRIORITY_GAP, Ask
from muster.nomad.placement.fleet import Fleet
from muster.nomad.placement.holding import Holding
from muster.nomad.placement.need import Cause
from muster.nomad.placement.placing import feasible, next_needs
from muster.nomad.placement.volumes import ONE_WRITER_MODES


def notes_on(placement: Placement, job: Job, ask: Ask, filled: Fleet, *, submitted: bool) -> Iterator[str]:
    if submitted and job.stop:
        yield "The job is stopped."
    elif submitted and job.is_batch and placement.wanted == 0:
        yield "The group has no work left."
    if job.is_parent:
        yield "The job runs nothing itself. This is how a job launched from it would fare now."
    if not submitted and any(each.is_live for each in filled.cluster.allocations_of(job)):
        yield "A job of this name is running. The room that it holds is counted as free."
    for volume in ask.volumes:
        shared = volume.type == "csi" and not volume.per_alloc and not volume.read_only
        if shared and volume.access_mode in ONE_WRITER_MODES and (placement.wanted or 0) > 1:
            yield f"CSI volume {quoted(volume.source)} allows one writer: further replicas will fail to claim it."
    if placement.outlook is Outlook.SHORT:
        yield from _crowding(placement, ask, filled)
        yield from _preemption(job, ask, filled)


def _crowding(placement: Placement, ask: Ask, filled: Fleet) -> Iterator[str]:
    """Nodes that the job itself fills are not among the rejected, so this says what stops the next replica there."""
    names = filled.cluster.node_names
    shown = {name for rejection in placement.rejected for name in rejection.nodes}
    rest = node_set(index for index, name in enumerate(names) if name not in shown)
    for needs, nodes in filled.by_failures(next_needs(filled, ask), rest).items():
        if needs:
            where = listed(sorted(names[index] for index in members(nodes)))
            yield f"Beside the job's own replicas, no more fit on {where}: {'; '.join(need.wanted for need in needs)}."


def _preemption(job: Job, ask: Ask, filled: Fleet) -> Iterator[str]:
    def yields(other: Holding) -> bool:
        return other.job != ask.job and other.priority is not None and other.priority <= ask.priority - PRIORITY_GAP

    if not ask.outranks_some(filled.cluster):
        return
    suited = filled.passing(need for need in ask.needs if need.cause not in (Cause.PORT, Cause.CAPACITY))
    cleared = filled.fork()
    cleared.change(suited, lambda host: host.without(yields))
    if not (opened := feasible(cleared, ask) & suited):
        return
    where = listed(sorted(filled.cluster.node_names[index] for index in members(opened)))
    config = filled.cluster.scheduler
    if config is None:
        state = f"if it is on for {job.type} jobs"
    else:
        state = (
            f"and it is on for {job.type} jobs"
            if config.preempts_for(job.type)
            else f"but it is off for {job.type} jobs"
        )
    yield f"Preemption of work of lower priority would make room on {where}, {state}."
