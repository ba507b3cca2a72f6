"""What the pages say of nodes that are being drained already, from the cluster and from the journal."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from muster.model.cluster_view import DrainUnderWay, NodeHealth
from muster.model.journal import OperationStatus
from muster.model.note import Milestone
from muster.model.step import Cordon
from muster.operations.history import History
from muster.report.operation_progress import OperationProgress, progress_of
from muster.serve.snapshot_cache import CachedOperation, CachedState
from muster.text.wording import counted

_MOST_SHOWN = 3


class DrainNotice(Struct, frozen=True):
    words: str
    operation: OperationProgress | None

    @property
    def is_running(self) -> bool:
        """Whether muster itself is at work, and so would refuse a second drain."""
        return self.operation is not None and self.operation.record.status is OperationStatus.RUNNING


class _NodeWork(Struct, frozen=True):
    """An operation that has taken a node out, and is not finished with it."""

    operation: CachedOperation
    is_draining: bool

    @property
    def is_running(self) -> bool:
        return self.operation.record.status is OperationStatus.RUNNING


def drain_notices(state: CachedState, nodes: Sequence[str]) -> list[DrainNotice]:
    view, notices = state.require().cluster_view, []
    by_node = _work_by_node(state.operations.value)
    for node in nodes:
        drain, work = view.drains.get(node), by_node.get(node)
        # Somebody may have given the node back since the operation stopped.
        if work and (work.is_running or view.nodes[node].health is not NodeHealth.READY):
            progress = progress_of(work.operation.record, work.operation.entries)
            notices.append(DrainNotice(_of_operation(node, drain, work), progress))
        elif drain:
            notices.append(DrainNotice(_of_drain(node, drain), None))
    return notices


def fleet_notices(state: CachedState) -> list[DrainNotice]:
    """The operations that run, and other drains that are certain. One that is held up is a fault, and told as one."""
    running = [item for item in state.operations.value if item.record.status is OperationStatus.RUNNING]
    cached = state.require()
    drains, told = cached.cluster_view.drains, {f"node/{node}" for node in _work_by_node(running)}
    if drains:
        told.update(subject for finding in cached.check.findings if finding.is_alarm for subject in finding.subjects)
    others = [node for node, drain in sorted(drains.items()) if drain.is_certain and f"node/{node}" not in told]
    notices = [
        *(DrainNotice("muster is at work.", progress_of(item.record, item.entries)) for item in running[:_MOST_SHOWN]),
        *(DrainNotice(_of_drain(node, drains[node]), None) for node in others[:_MOST_SHOWN]),
    ]
    more = len(running) + len(others) - len(notices)
    return [*notices, DrainNotice(f"And {more:,} more under way.", None)] if more else notices


def _work_by_node(operations: Sequence[CachedOperation]) -> Mapping[str, _NodeWork]:
    """Of the newest operation, unless another is running."""
    found = {}
    unfinished = (operation for operation in operations if not operation.record.status.has_ended)
    for operation in sorted(unfinished, key=lambda operation: operation.record.status is OperationStatus.RUNNING):
        history = History(operation.entries)
        for node in (*history.wave, *history.unfinished(step.node for step in history.begun(Cordon))):
            is_draining = history.reached(node, Milestone.CLEARED) and not history.is_drained(node)
            found[node.name] = _NodeWork(operation, is_draining)
    return found


def _of_operation(node: str, drain: DrainUnderWay | None, work: _NodeWork) -> str:
    if not work.is_running:
        is_anothers = drain and drain.by not in (None, "muster")
        return _of_drain(node, drain) if drain and is_anothers else f"muster has not finished its work on {node}."
    if drain:
        return _of_drain(node, DrainUnderWay("muster", drain.replicas))
    return f"A drain of {node} by muster is under way." if work.is_draining else f"muster is working on {node}."


def _of_drain(node: str, drain: DrainUnderWay) -> str:
    left = f"with {counted(drain.replicas, 'replica')} yet to leave"
    if not drain.is_certain:
        return f"A drain may be under way: {node} was cordoned a short while ago, {left}."
    by = f" by {drain.by}" if drain.by else ""
    return f"A drain of {node}{by} is under way, {left}."
