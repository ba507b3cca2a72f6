"""The faults of pasted pods that have a node and do not serve, and whether the node or the workload is to blame.

A pod's STATUS says what is wrong, and its messages say why. Events outlive what they report, so one counts only if it
fits the state that the pod is in now: a failed mount explains ContainerCreating, but not a crash an hour later.
"""

from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta

from msgspec import Struct

from muster.engines.common.known_messages import RecognisedMessage, recognise
from muster.engines.common.node_or_workload import FailingRevision, NodeRole, faulty_nodes, who_is_at_fault
from muster.engines.kubernetes.input.pastes.paste_context import CodedFault, PasteRuleContext, command_for
from muster.engines.kubernetes.input.pastes.pasted_rows import PodRow
from muster.engines.kubernetes.messages import kubelet
from muster.engines.kubernetes.messages.catalogue import CATALOGUE
from muster.grouping import group_by
from muster.model.finding import Certainty, Remedy, Severity, Stage, Unknown
from muster.model.rule import Fault
from muster.text.secret_redaction import quoted_message
from muster.text.wording import counted, format_duration, listed, shell

_NODE_FAILS = "node-fails-workloads"
_LOOPING = 3
"""Restarts. A container that waits for another service often needs one or two."""
_RETRIED = timedelta(minutes=2)
"""The kubelet has tried a pull or a start several times by then."""
_RECENT = timedelta(minutes=10)
"""The kubelet forgets a container's failures once it has run for this long."""
_EXITED = ("Error", "Completed", "OOMKilled", "StartError", "ContainerCannotRun")
_STARTING = ("ContainerCreating", "PodInitializing", "Pending", "Waiting")
_BEFORE_START = (kubelet.ATTACHED_ELSEWHERE, kubelet.MOUNT_FAILED, kubelet.SANDBOX_FAILED, kubelet.CONFIG_MISSING)
_EXPLAINED_BY = {
    kubelet.CRASH_LOOP: (kubelet.OUT_OF_MEMORY, kubelet.CANNOT_START, kubelet.CRASH_LOOP),
    kubelet.CANNOT_START: (kubelet.CONFIG_MISSING, kubelet.OUT_OF_MEMORY, kubelet.CANNOT_START),
}
_NODE_ROLES = {
    kubelet.CONFIG_MISSING: NodeRole.NEVER,
    kubelet.ATTACHED_ELSEWHERE: NodeRole.NEVER,
    kubelet.SANDBOX_FAILED: NodeRole.LIKELY,
}


class _Failure(Struct, frozen=True):
    pod: PodRow
    code: str
    meaning: str
    advice: str
    stage: Stage | None
    message: str | None = None
    is_stated: bool = True
    """Whether the paste names the failure, or only shows that the pod does not serve."""


def pod_faults(context: PasteRuleContext) -> Iterator[CodedFault | Unknown]:
    failures = []
    for pod in context.rows.pods:
        if failure := _failure(pod, context):
            failures.append(failure)
        elif _may_still_restart(pod):
            reason = " ".join(_state(pod)).rstrip(".")
            yield Unknown(pod.subject, "whether it still restarts", command_for("get", "pod", pod), reason)
        elif pod.status != "Completed" and not (pod.status == "Running" and pod.is_ready):
            yield from _without_failure(pod, context)
    revisions = _revisions(failures, context.rows.pods)
    blamed = set()
    for node, faulty in faulty_nodes(revisions.values()).items():
        blamed |= {(node, revision) for revision in faulty.explains}
        names = sorted({revision.workload for revision in faulty.explains})
        elsewhere = sorted({revision.workload for revision in faulty.explains if revision.serving_on})
        summary = f"{counted(len(names), 'different workload')} fail on it: {listed(names)}."
        evidence = (f"The same pods of {listed(elsewhere)} serve on other nodes.",) if elsewhere else ()
        advice = "Cordon it, then check its network plugin, its disk and its container runtime."
        remedy = Remedy(advice, confirm=shell("kubectl", "describe", "node", node))
        because = tuple((code, f"node/{node}") for code in ("node-down", "node-pressure", "node-problem"))
        yield _NODE_FAILS, Fault(f"node/{node}", summary, evidence, remedy, faulty.certainty, because=because)
    for failure in failures:
        revision = revisions.get((failure.pod.revision, failure.code))
        yield failure.code, _fault(failure, revision, context, is_nodes=(failure.pod.node_name, revision) in blamed)


def _may_still_restart(pod: PodRow) -> bool:
    is_frequent = pod.restarts is None or pod.restarts >= _LOOPING
    return pod.status in ("Running", None) and bool(pod.exit_code) and pod.restarted is None and is_frequent


def _is_older(pod: PodRow, limit: timedelta) -> bool:
    """The time that it waited for a node does not count, where its events show it."""
    placed = next((event.age for event in pod.events if event.reason == "Scheduled" and event.age), None)
    return (placed or max(pod.age or timedelta(0), pod.lasted or timedelta(0))) >= limit


def _is_younger(pod: PodRow, limit: timedelta) -> bool:
    return bool(pod.age is not None or pod.lasted) and not _is_older(pod, limit)


def _failure(pod: PodRow, context: PasteRuleContext) -> _Failure | None:
    status, restarts = (pod.status or "").removeprefix("Init:"), pod.restarts or 0
    if pod.refusal or (status == "Pending" and not pod.node_name and not pod.events) or status == "Terminating":
        return None
    if status in _STARTING or status[:1].isdigit():
        return _still_starting(pod, context)
    if status == "Running":
        return _running(pod, context)
    if not status:
        return _by_events_alone(pod, context)
    if status in _EXITED or status.startswith(("ExitCode:", "Signal:")):
        # A pod that is not restarted has ended, as a Job's does.
        is_looping = restarts >= _LOOPING and status != "Completed" and (pod.restarted or timedelta(0)) < _RECENT
        return _explained(pod, "CrashLoopBackOff") if is_looping or (status == "OOMKilled" and restarts) else None
    failure = _explained(pod, status)
    if failure is None or failure.code not in {known.code for known in kubelet.MESSAGES}:
        return None
    patience = context.thresholds.replica_pending if status == "CrashLoopBackOff" else _RETRIED
    is_final = status in ("InvalidImageName", "ErrImageNeverPull")
    return None if _is_younger(pod, patience) and restarts < _LOOPING and not is_final else failure


def _known_messages(pod: PodRow) -> list[tuple[RecognisedMessage, str]]:
    """The most telling first. The catalogue has a cause before the message that wraps it."""
    since_start = pod.events
    for number, event in enumerate(pod.events):
        if event.reason == "SuccessfulAttachVolume":
            earlier = (other for other in pod.events[:number] if other.reason != "FailedAttachVolume")
            since_start = (*earlier, *pod.events[number:])
    events = (event.message for event in reversed(since_start) if event.is_warning or event.reason == "Killing")
    texts = filter(None, (pod.message, *events))
    found = [(known, text) for text in texts if (known := recognise(CATALOGUE, text))]
    return sorted(found, key=lambda pair: CATALOGUE.index(pair[0].known))


def _of(pod: PodRow, known: RecognisedMessage, message: str | None) -> _Failure:
    return _Failure(pod, known.code, known.meaning, known.advice, known.known.stage, message)


def _explained(pod: PodRow, status: str) -> _Failure | None:
    stated = recognise(CATALOGUE, status)
    if stated is None:
        return None
    codes = _EXPLAINED_BY.get(stated.code, (stated.code,))
    reasons = (recognise(CATALOGUE, reason or "") for reason in (pod.exit_reason, pod.status))
    causes: list[tuple[RecognisedMessage, str | None]] = [*_known_messages(pod)]
    causes += [(reason, None) for reason in reasons if reason]
    fitting = (cause for code in codes for cause in causes if cause[0].code == code)
    return _of(pod, *next(fitting, (stated, None)))


def _still_starting(pod: PodRow, context: PasteRuleContext) -> _Failure | None:
    has_sandbox = any(event.reason in ("Pulling", "Pulled", "Created", "Started") for event in pod.events[-1:])
    codes = (kubelet.IMAGE_PULL_FAILED,) if has_sandbox else (*_BEFORE_START, kubelet.IMAGE_PULL_FAILED)
    cause = next((pair for pair in _known_messages(pod) if pair[0].code in codes), None)
    if cause:
        # A volume is still attached to its old node for the first moments of any move.
        is_moving = cause[0].code == kubelet.ATTACHED_ELSEWHERE
        return (
            None
            if _is_younger(pod, context.thresholds.replica_pending if is_moving else _RETRIED)
            else _of(pod, *cause)
        )
    if not _is_older(pod, context.thresholds.pod_unready) or (pod.status == "Pending" and not pod.node_name):
        return None
    if pod.restarted is not None and pod.restarted < _RECENT and (pod.restarts or 0) < _LOOPING:
        return None
    is_init = (pod.status or "").startswith("Init:")
    advice = "Read its events" + (
        ", and the log of its init container." if is_init else " for what the kubelet waits for."
    )
    warning = next((event.message for event in reversed(pod.events) if event.is_warning), None)
    return _Failure(pod, kubelet.NEVER_READY, "Its containers have not started.", advice, Stage.START, warning, False)


def _running(pod: PodRow, context: PasteRuleContext) -> _Failure | None:
    """A pod between two crashes is Running. A reboot restarts every pod too, but only once."""
    restarts = pod.restarts or 0
    is_recent = pod.restarted is not None and pod.restarted < _RECENT
    is_frequent = not _is_older(pod, restarts * timedelta(hours=2))
    if is_recent and is_frequent and restarts >= (2 * _LOOPING if pod.is_ready else _LOOPING):
        return _explained(pod, "CrashLoopBackOff")
    if pod.is_ready is not False or is_recent or not _is_older(pod, context.thresholds.pod_unready):
        return None
    if cause := next((pair for pair in _known_messages(pod) if pair[0].code == kubelet.NEVER_READY), None):
        return _of(pod, *cause)
    advice = "Read its events for the probe that fails, and then its log."
    return _Failure(
        pod, kubelet.NEVER_READY, "It is not Ready, and so gets no traffic.", advice, Stage.SERVE, None, False
    )


def _by_events_alone(pod: PodRow, context: PasteRuleContext) -> _Failure | None:
    """What failed before the last start has passed, unless it is the container itself."""
    started = min((event.age for event in pod.events if event.reason == "Started" and event.age), default=timedelta.max)
    current = {event.message for event in pod.events if (event.age or timedelta(0)) <= started}
    for known, message in _known_messages(pod):
        is_probe = known.known.stage is Stage.SERVE
        repeated = (event for event in pod.events if event.message == message and event.first_age != event.age)
        if is_probe and (not any(repeated) or _is_younger(pod, context.thresholds.pod_unready)):
            continue
        if message in current and not _is_younger(pod, _RETRIED):
            return _of(pod, known, message)
    return None


def _without_failure(pod: PodRow, context: PasteRuleContext) -> Iterator[CodedFault | Unknown]:
    describe = command_for("describe", "pod", pod)
    node = context.rows.by_subject.get(f"node/{pod.node_name}")
    is_on_down_node = getattr(node, "is_ready", None) is False
    if pod.terminating_for and pod.terminating_for >= context.thresholds.pod_terminating and not is_on_down_node:
        summary = f"It has been Terminating for {format_duration(pod.terminating_for)} past its grace period."
        advice = "Look for a finalizer on it, and check that its node's kubelet runs."
        remedy = Remedy(advice, confirm=command_for("get", "pod", pod, "-o", "yaml"))
        yield "pod-finalizer-stuck", Fault(pod.subject, summary, (), remedy, Certainty.SUSPECTED)
    elif pod.status == "Terminating" and pod.terminating_for is None and not is_on_down_node:
        reason = "its AGE counts from its creation; if it stays, look for a finalizer, and check that its node is up"
        yield Unknown(pod.subject, "how long it has been Terminating, and what holds it", describe, reason)
    elif pod.status == "SchedulingGated" and _is_older(pod, context.thresholds.replica_pending):
        remedy = Remedy("Ask the controller that owns the gate why it waits.", confirm=describe)
        summary = "A scheduling gate keeps it from the scheduler."
        yield "scheduling-gated", Fault(pod.subject, summary, (), remedy, severity=Severity.INFO, alike=pod.revision)
    elif pod.message and pod.status == "Evicted" and (known := recognise(CATALOGUE, pod.message)):
        evidence = (f"It was Evicted: {quoted_message(pod.message)}",)
        remedy = Remedy(known.advice, confirm=describe)
        because = (("node-pressure", f"node/{pod.node_name}"),)
        yield known.code, Fault(pod.subject, known.meaning, evidence, remedy, Certainty.SUSPECTED, because=because)
    elif pod.status and pod.status not in ("Pending", "Terminating") and not is_on_down_node:
        is_unready = pod.status != "Running" or pod.is_ready is False
        if is_unready and not _is_younger(pod, context.thresholds.replica_pending):
            yield Unknown(pod.subject, f"why it is {'not Ready' if pod.status == 'Running' else pod.status}", describe)


def _revisions(failures: Sequence[_Failure], pods: Sequence[PodRow]) -> Mapping[tuple[str, str], FailingRevision]:
    placed = group_by((failure for failure in failures if failure.pod.node_name), lambda f: (f.pod.revision, f.code))
    serving = group_by((pod for pod in pods if placed and pod.is_ready and pod.node_name), lambda pod: pod.revision)
    failing = {failure.pod.subject for failure in failures}
    revisions = {}
    for (revision, code), alike in placed.items():
        first = alike[0]
        is_unstarted = (
            first.stage is Stage.START and not first.is_stated and not (first.pod.status or "").startswith("Init")
        )
        is_deployment = first.pod.workload.startswith("deployment/")
        revisions[revision, code] = FailingRevision(
            first.pod.workload,
            code,
            frozenset(failure.pod.node_name or "" for failure in alike),
            frozenset(pod.node_name or "" for pod in serving.get(revision, ()) if pod.subject not in failing),
            NodeRole.LIKELY if is_unstarted else _NODE_ROLES.get(code, NodeRole.POSSIBLE),
            f"ReplicaSet {revision.rpartition('/')[2]}" if is_deployment else "",
        )
    return revisions


def _fault(failure: _Failure, revision: FailingRevision | None, context: PasteRuleContext, *, is_nodes: bool) -> Fault:
    pod, node = failure.pod, f"node/{failure.pod.node_name}"
    is_exit = failure.code in (kubelet.CRASH_LOOP, kubelet.OUT_OF_MEMORY)
    container = ("-c", pod.container) if pod.container else ()
    confirm = (
        command_for("logs", None, pod, *container, "--previous") if is_exit else command_for("describe", "pod", pod)
    )
    # A description shows one pod, and says nothing of where the others run.
    is_compared = revision and pod.age is not None and (revision.serving_on or len(revision.failing_on) > 1)
    evidence = (
        *_state(pod),
        *([f"Kubernetes says: {quoted_message(failure.message)}"] if failure.message else ()),
        *([who_is_at_fault(revision)] if revision and is_compared and not is_nodes else ()),
    )
    return Fault(
        pod.subject,
        failure.meaning,
        evidence,
        Remedy(failure.advice, confirm=confirm),
        Certainty.PROVEN if failure.is_stated and pod.status else Certainty.SUSPECTED,
        because=(*([(_NODE_FAILS, node)] if is_nodes else ()), ("node-down", node)),
        alike=f"{pod.revision} {failure.meaning}",
        stage=failure.stage,
    )


def _state(pod: PodRow) -> Iterator[str]:
    if pod.status:
        where = f" on {pod.node_name}" if pod.node_name else ""
        age = f", {format_duration(pod.age)} old" if pod.age else ""
        restarts = f", after {counted(pod.restarts, 'restart')}" if pod.restarts else ""
        yield f"The paste shows it as {pod.status}{where}{age}{restarts}."
    if pod.exit_code is not None:
        container = f"Container {pod.container}" if pod.container else "Its container"
        reason = f" ({pod.exit_reason})" if pod.exit_reason else ""
        yield f"{container} last ended with exit code {pod.exit_code}{reason}."
