"""What a forecast's pages say of nodes that are being drained already, from the cluster and from the journal."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from muster.model.cluster_view import DrainUnderWay, NodeHealth
from muster.model.journal import OperationStatus
from muster.model.step import Cordon
from muster.operations.history import History
from muster.report.operation_progress import OperationProgress, progress_of
from muster.serve.snapshot_cache import CachedOperation, CachedState
from muster.text.wording import counted


class DrainNotice(Struct, frozen=True):
    words: str
    operation: OperationProgress | None


def drain_notices(state: CachedState, nodes: Sequence[str]) -> list[DrainNotice]:
    view, notices = state.require().cluster_view, []
    operations = _operations_by_node(state.operations.value)
    for node in nodes:
        drain, operation = view.drains.get(node), operations.get(node)
        is_running = operation is not None and operation.record.status is OperationStatus.RUNNING
        # Somebody may have given the node back since the operation stopped.
        if not is_running and view.nodes[node].health is NodeHealth.READY:
            operation = None
        if drain or operation:
            progress = progress_of(operation.record, operation.entries) if operation else None
            notices.append(DrainNotice(_words(node, drain, operation, is_running=is_running), progress))
    return notices


def _operations_by_node(operations: Sequence[CachedOperation]) -> Mapping[str, CachedOperation]:
    """The newest that has taken each node out and is not finished with it. One that is running comes first."""
    found: dict[str, CachedOperation] = {}
    unfinished = (operation for operation in operations if not operation.record.status.has_ended)
    for operation in sorted(unfinished, key=lambda operation: operation.record.status is OperationStatus.RUNNING):
        history = History(operation.entries)
        cordoned = history.unfinished(step.node for step in history.begun(Cordon))
        found |= {node.name: operation for node in (*history.wave, *cordoned)}
    return found


def _words(node: str, drain: DrainUnderWay | None, operation: CachedOperation | None, *, is_running: bool) -> str:
    left = f", with {counted(drain.replicas, 'replica')} yet to leave" if drain else ""
    if is_running:
        return f"A drain of {node} by muster is under way{left}." if drain else f"muster is working on {node}."
    if drain and drain.by not in (None, "muster"):
        return f"A drain of {node} by {drain.by} is under way{left}."
    if operation or drain is None:
        return f"muster began work on {node}, and has not finished."
    if drain.is_certain:
        return f"A drain of {node}{' by muster' * bool(drain.by)} is under way{left}."
    return f"A drain may be under way: {node} was cordoned a short while ago{left}."
