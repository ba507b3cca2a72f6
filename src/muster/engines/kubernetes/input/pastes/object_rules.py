"""The faults that rows of workloads, budgets, storage, pools, operators and other kinds show.

Most rows hold only counts, and a rollout or a scale-up has the counts of a fault for a while. So a count is a fault
only if nothing at all is ready, and any other shortfall is an open question. Conditions and events settle it. They are
looked up in the catalogue of messages for every kind, with a reader or without.
"""

from collections.abc import Callable, Iterator, Mapping
from datetime import timedelta
from typing import TypeAlias

from msgspec.structs import replace

from muster.engines.common.known_messages import recognise
from muster.engines.kubernetes.controllers.eviction import UNHEALTHY_PODS
from muster.engines.kubernetes.input.pastes.paste_context import CodedFault, PasteRuleContext, command_for
from muster.engines.kubernetes.input.pastes.pasted_rows import WORKLOADS, MachineRow, NodeRow, ObjectRow
from muster.engines.kubernetes.messages import kubelet, progress
from muster.engines.kubernetes.messages.catalogue import CATALOGUE
from muster.engines.kubernetes.objects.metadata import Condition, find_condition
from muster.engines.kubernetes.rules.machine_config_pools import PAUSED, STALLED
from muster.model.finding import Certainty, Remedy, Severity, Stage, Unknown
from muster.model.rule import Fault
from muster.text.secret_redaction import quoted_message
from muster.text.wording import counted, format_duration, listed

_Results: TypeAlias = Iterator[CodedFault | Unknown]
_NEVER_CREATED = "pods-never-created"
_GOOD = ("Ready", "Available", "Healthy", "Synced", "Established", "Complete")
_SETTLED = timedelta(minutes=2)
"""Controllers complain of a new object until what it needs has been created too."""
_NODE_CONDITIONS = ("node-down", "node-pressure", "node-problem")


def object_faults(context: PasteRuleContext, earlier: Mapping[str, list[str]]) -> _Results:
    """`earlier` has the codes that other rules gave each subject. A fault's messages are not a second fault."""
    for row in context.rows.others:
        own = list(_RULES.get(row.kind, _any_kind)(row, context))
        faults = [result for result in own if not isinstance(result, Unknown)]
        pods = context.rows.pods_of.get(row.subject, ())
        causes = tuple((code, pod.subject) for pod in pods for code in earlier.get(pod.subject, ()))
        told = [] if faults or _is_well(row) or _is_young(row, _SETTLED) else list(_by_messages(row))
        for code, fault in faults or told:
            yield code, replace(fault, because=(*fault.because, *causes))
        yield from (result for result in own if isinstance(result, Unknown) and not (told or causes))
    for machine in context.rows.machines:
        if machine.subject not in earlier and machine.phase != "Running":
            yield from _by_messages(machine)
    for node in context.rows.nodes:
        for code, fault in _by_messages(node) if node.subject not in earlier and node.name not in context.down else ():
            # Its conditions are the present, and have rules of their own.
            if not (node.conditions and code in _NODE_CONDITIONS):
                yield code, fault


def _is_well(row: ObjectRow) -> bool:
    """Then its events are of the past. A claim's rule reads them itself, and a Ready NodeClaim may still be held."""
    good = [condition.status == "True" for condition in row.conditions if condition.type in _GOOD]
    if row.kind in ("nodeclaim", "persistentvolumeclaim"):
        return row.kind == "persistentvolumeclaim"
    if row.kind in WORKLOADS and row.desired is not None:
        return (row.current if row.ready is None else row.ready) == row.desired
    return bool(good) and all(good)


def _by_messages(row: ObjectRow | MachineRow | NodeRow) -> Iterator[CodedFault]:
    conditions = () if isinstance(row, NodeRow) else row.conditions
    said = (
        *((condition.reason, condition.message) for condition in conditions if condition.message),
        *((event.reason, event.message) for event in reversed(row.events)),
    )
    seen: set[str] = set()
    for reason, message in said:
        if step := recognise(progress.MESSAGES, message):
            seen |= progress.ENDED_BY.get(step.code, set())
            continue
        known = recognise(CATALOGUE, message) or recognise(CATALOGUE, f"{reason} {message}")
        if known and known.code not in seen:
            seen.add(known.code)
            remedy = Remedy(known.advice, confirm=_describe(row))
            evidence = (f"Kubernetes says: {quoted_message(message or reason)}",)
            yield (
                known.code,
                Fault(row.subject, known.meaning, evidence, remedy, Certainty.SUSPECTED, stage=known.known.stage),
            )


def _describe(row: ObjectRow | MachineRow | NodeRow) -> str:
    kind = row.subject.partition("/")[0]
    return command_for("describe", "KIND" if kind == "object" else kind, row)


def _fault(row: ObjectRow, summary: str, advice: str, *evidence: str, is_proven: bool = False) -> Fault:
    certainty = Certainty.PROVEN if is_proven else Certainty.SUSPECTED
    return Fault(row.subject, summary, evidence, Remedy(advice, confirm=_describe(row)), certainty)


def _says(condition: Condition) -> str:
    said = condition.message or condition.reason
    return f"{condition.type} is {condition.status}" + (f": {quoted_message(said)}" if said else ".")


def _last_warning(row: ObjectRow, *reasons: str) -> list[str]:
    events = [event for event in row.events if event.reason in reasons or (event.is_warning and not reasons)]
    return [f"Kubernetes says: {quoted_message(event.message)}" for event in events[-1:]]


def _is_young(row: ObjectRow, limit: timedelta) -> bool:
    return row.age is not None and row.age < limit


def _any_kind(row: ObjectRow, _: PasteRuleContext) -> _Results:
    for condition in [
        condition for condition in row.conditions if condition.type in _GOOD and condition.status != "True"
    ][:1]:
        yield Unknown(row.subject, f"why it is not {condition.type}", _describe(row), _says(condition).rstrip("."))


def _workload(row: ObjectRow, context: PasteRuleContext) -> _Results:
    refused = find_condition(row.conditions, "ReplicaFailure", "True")
    warning = _last_warning(row, "FailedCreate")
    is_short = row.desired is None or (row.current or 0) < row.desired
    was_created = bool(row.events) and row.events[-1].reason == "SuccessfulCreate"
    stalled = find_condition(row.conditions, "Progressing", "False")
    if refused or (warning and is_short and not was_created):
        messages = (event.message for event in reversed(row.events) if event.reason == "FailedCreate")
        known = recognise(CATALOGUE, next(messages, ""))
        advice = known.advice if known else "Read the events of the ReplicaSet or the workload for what refuses them."
        evidence = (*([_says(refused)] if refused else ()), *warning)
        fault = _fault(row, "Its pods are refused when they are created.", advice, *evidence, is_proven=bool(refused))
        yield _NEVER_CREATED, replace(fault, stage=Stage.ADMIT, because=_of_replica_sets(row, context))
    elif stalled and stalled.reason == "ProgressDeadlineExceeded":
        advice = "Describe its newest pods for the cause, or roll it back."
        fault = _fault(row, "Its rollout has passed its progress deadline.", advice, _says(stalled), is_proven=True)
        yield "rollout-stalled", replace(fault, because=_of_replica_sets(row, context))
    elif row.kind == "job":
        if row.state == "Failed":
            yield Unknown(row.subject, "why it failed", _describe(row))
    elif row.desired and not _is_young(row, context.thresholds.pod_unready):
        yield from _by_counts(row, row.desired, context)


def _of_replica_sets(row: ObjectRow, context: PasteRuleContext) -> tuple[tuple[str, str], ...]:
    own = context.replica_sets.get((row.namespace, row.name), ()) if row.kind == "deployment" else ()
    return tuple((_NEVER_CREATED, replica_set.subject) for replica_set in own)


def _by_counts(row: ObjectRow, desired: int, context: PasteRuleContext) -> _Results:
    """Where its pods are in the paste too, they tell more."""
    has_pods = row.subject in context.rows.pods_of
    owner = "/".join(filter(None, ("deployment", row.namespace, row.name.rpartition("-")[0])))
    if (row.updated if row.current is None else row.current) == 0 and not (row.ready or has_pods):
        summary = f"It wants {counted(desired, 'pod')}, and none has been created."
        fault = _fault(row, summary, "Read its events, or its ReplicaSet's, for the quota or policy that refuses them.")
        yield _NEVER_CREATED, replace(fault, stage=Stage.ADMIT, because=_of_replica_sets(row, context))
    elif has_pods or row.ready is None or (row.kind == "replicaset" and owner in context.rows.by_subject):
        return
    elif row.ready == 0 and desired == 1:
        yield Unknown(row.subject, "why its pod is not ready", _describe(row), "any restart of it looks the same")
    elif row.ready == 0 and row.age is not None:
        evidence = (
            f"It is at least {format_duration(row.age)} old. A restart of all its pods looks the same for a while."
        )
        fault = _fault(
            row, f"It wants {counted(desired, 'pod')}, and none is ready.", "List its pods, and describe one.", evidence
        )
        yield kubelet.NEVER_READY, replace(fault, because=_of_replica_sets(row, context))
    elif row.ready < desired:
        yield Unknown(row.subject, f"why only {row.ready:,} of its {counted(desired, 'pod')} are ready", _describe(row))


def _budget(row: ObjectRow, context: PasteRuleContext) -> _Results:
    """A budget that selects no pod allows no eviction either, and blocks nothing."""
    if row.allowed or row.current == 0:
        return
    limit = f"maxUnavailable {row.max_unavailable}" if row.max_unavailable else f"minAvailable {row.min_available}"
    loosen = "Allow at least one pod to be unavailable, or run more replicas than the budget requires."
    failed = _last_warning(row, "CalculateExpectedPodCountFailed")
    is_counted = row.current is not None and row.desired is not None and row.ready is not None
    if row.max_unavailable in ("0", "0%") or row.min_available == "100%" or (row.desired or 0) >= (row.current or 1):
        summary = f"With {limit}, it requires all of its pods, and so never allows an eviction."
        yield "pdb-never-allows", _fault(row, summary, loosen, is_proven=is_counted)
    elif failed:
        yield "pdb-cannot-compute", _fault(row, "Its status cannot be computed.", "Use a whole minAvailable.", *failed)
    elif row.allowed is None or _is_young(row, context.thresholds.pod_unready):
        return
    elif is_counted and (row.ready or 0) < (row.current or 0):
        summary = (
            f"It allows no eviction, because only {row.ready} of its {counted(row.current or 0, 'pod')} are healthy."
        )
        yield UNHEALTHY_PODS, _fault(row, summary, "Unless they are being replaced just now, repair the others.")
    elif row.min_available not in (None, "0", "0%") and not is_counted:
        reason = f"with {limit}, it blocks a drain now unless it selects no pod, which a table does not show"
        yield Unknown(row.subject, "why it allows no eviction", _describe(row), reason)
    else:
        yield Unknown(row.subject, "why it allows no eviction", _describe(row))


def _claim(row: ObjectRow, context: PasteRuleContext) -> _Results:
    if row.state == "Lost":
        yield (
            "claim-unbound",
            _fault(row, "It is Lost: its volume no longer exists.", "Restore the volume.", is_proven=True),
        )
    if (
        row.state not in ("Pending", None)
        or (row.state is None and not row.events)
        or _is_young(row, context.thresholds.replica_pending if not _last_warning(row) else timedelta(minutes=1))
    ):
        return
    storage_class = context.rows.by_subject.get(f"storageclass/{row.storage_class}")
    is_late_binding = isinstance(storage_class, ObjectRow) and storage_class.state == "WaitForFirstConsumer"
    last = row.events[-1].reason if row.events else "WaitForFirstConsumer" * is_late_binding
    if last == "ProvisioningSucceeded":
        return
    if last in ("WaitForFirstConsumer", "WaitForPodScheduled") and not _last_warning(row):
        yield Unknown(
            row.subject, "whether a pod uses it", _describe(row), "it is bound only once such a pod has a node"
        )
        return
    if row.storage_class and not (row.events or storage_class or _seems_used(row, context)):
        yield Unknown(row.subject, "why it is Pending", _describe(row), "its class may wait for a pod to use it")
        return
    said = _last_warning(row) or _last_warning(row, last)
    events = sorted(row.events, key=lambda event: event.is_warning)[::-1]
    known = next((known for event in events if (known := recognise(CATALOGUE, event.message))), None)
    age = f" for {format_duration(row.age)}" if row.age else ""
    has_no_class = row.storage_class == ""
    advice = (
        "Give it a storage class, or create a volume without one."
        if has_no_class
        else "Check the provisioner of its class."
    )
    evidence = said or ([] if has_no_class else ["That is normal if its class waits for a pod, and no pod uses it."])
    summary = f"It has been Pending{age}{', and has no storage class' if has_no_class else ''}."
    fault = _fault(
        row, summary, known.advice if known else advice, *evidence, *_free_volumes(context), is_proven=bool(said)
    )
    waiting = (pod.subject for pod in context.rows.pods if pod.refusal and pod.namespace == row.namespace)
    yield "claim-unbound", replace(fault, explains=tuple(("claim-unbound", pod) for pod in waiting))


def _seems_used(claim: ObjectRow, context: PasteRuleContext) -> bool:
    """A StatefulSet makes its numbered claims together with their pods."""
    is_numbered = claim.name.count("-") > 1 and claim.name.rpartition("-")[2].isdigit()
    return is_numbered or claim.namespace in context.namespaces_with_pending_pods


def _free_volumes(context: PasteRuleContext) -> list[str]:
    free = [f"{row.name} (class {row.storage_class or 'none'})" for row in context.free_volumes[:100]]
    return [f"A claim binds only to a volume of its own class. Available: {listed(free)}."] if free else []


def _volume(row: ObjectRow, _: PasteRuleContext) -> _Results:
    if row.state == "Failed":
        yield Unknown(row.subject, "why it could not be reclaimed", _describe(row))


def _quota(row: ObjectRow, _: PasteRuleContext) -> _Results:
    if row.exhausted:
        summary = f"It is used up for {listed(row.exhausted)}, so it refuses whatever needs more."
        fault = _fault(row, summary, "Raise it, or free some of it. A rollout needs room for its extra pods.")
        yield _NEVER_CREATED, replace(fault, severity=Severity.INFO)


def _config_pool(row: ObjectRow, _: PasteRuleContext) -> _Results:
    degraded = [
        condition for condition in row.conditions if condition.type.endswith("Degraded") and condition.status == "True"
    ]
    if degraded or row.degraded:
        where = f" on {row.degraded:,} of its {counted(row.desired, 'machine')}" if row.degraded and row.desired else ""
        evidence = [_says(condition) for condition in degraded if condition.message]
        advice = "Correct what the message names." if evidence else "Describe the pool for the node and the reason."
        yield (
            STALLED,
            _fault(row, f"It is degraded{where}, so it cannot finish an update.", advice, *evidence, is_proven=True),
        )
    elif row.state == "Paused":
        fault = _fault(
            row, "It is paused, so its nodes keep their config.", "Unpause it when they may update.", is_proven=True
        )
        yield PAUSED, replace(fault, severity=Severity.INFO)
    elif find_condition(row.conditions, "Updating", "True"):
        yield Unknown(row.subject, "whether its update is advancing", _describe(row))


def _operator(row: ObjectRow, context: PasteRuleContext) -> _Results:
    """SINCE is of the condition Available, so it does not say how long an operator has been degraded."""
    unavailable = find_condition(row.conditions, "Available", "False")
    bad = list(filter(None, (unavailable, find_condition(row.conditions, "Degraded", "True"))))
    if bad and row.since is not None and row.since < context.thresholds.pod_unready:
        yield Unknown(row.subject, "whether it recovers by itself", _describe(row))
    elif bad:
        summary = (
            f"It is {'unavailable' if unavailable else 'degraded'}, and an upgrade cannot pass it while it stays so."
        )
        fault = _fault(row, summary, "Correct what its conditions name, and read its operator's log.", _says(bad[0]))
        pools = (other.subject for other in context.rows.others if other.kind == "machineconfigpool")
        because = tuple((STALLED, pool) for pool in pools) if row.name == "machine-config" else ()
        yield "operator-holds-upgrade", replace(fault, because=because)


def _version(row: ObjectRow, context: PasteRuleContext) -> _Results:
    progressing = find_condition(row.conditions, "Progressing", "True")
    failing = find_condition(row.conditions, "Failing", "True")
    cause = failing or (progressing if progressing and progressing.message.startswith("Unable to apply") else None)
    if progressing and cause:
        fault = _fault(row, "The upgrade is failing.", "Describe the operator that the message names.", _says(cause))
        named = (
            other for other in context.rows.others if other.kind == "clusteroperator" and other.name in cause.message
        )
        yield (
            "upgrade-stalled",
            replace(fault, because=tuple(("operator-holds-upgrade", other.subject) for other in named)),
        )


def _machine_set(row: ObjectRow, _: PasteRuleContext) -> _Results:
    if row.state == "Failed":
        yield (
            "machine-failed",
            _fault(row, "Its phase is Failed.", "Read the error in its status, and in its Machines'."),
        )
    elif row.desired and row.ready is not None and row.ready < row.desired:
        yield Unknown(
            row.subject, f"why only {row.ready:,} of its {counted(row.desired, 'machine')} are ready", _describe(row)
        )


def _node_claim(row: ObjectRow, context: PasteRuleContext) -> _Results:
    step = find_condition(row.conditions, (row.state or "").removeprefix("Not"))
    evidence = (*([_says(step)] if step else ()), *_last_warning(row))
    is_refused = bool(step and step.reason.endswith(("Failed", "Error")))
    if row.state is None or find_condition(row.conditions, "Ready", "True"):
        return
    if not is_refused and (row.age is None or row.age < context.thresholds.node_joining):
        yield Unknown(row.subject, "whether its node joins in time", _describe(row))
    elif row.state == "NotLaunched":
        advice = "Read its conditions for what the provider objects to."
        yield "machine-provisioning-stuck", _fault(row, "Karpenter has launched no instance for it.", advice, *evidence)
    elif row.state == "NotRegistered":
        advice = "Read the instance's console log, and check its role and its route to the API server."
        yield "machine-never-joined", _fault(row, "It has an instance, but no node has joined.", advice, *evidence)
    else:
        advice = "Describe its node for a startup taint, a missing resource or a condition."
        yield "machine-never-joined", _fault(row, "Its node has registered, but is not initialized.", advice, *evidence)


_RULES: Mapping[str, Callable[[ObjectRow, PasteRuleContext], _Results]] = {
    **dict.fromkeys(WORKLOADS, _workload),
    "pdb": _budget,
    "persistentvolumeclaim": _claim,
    "persistentvolume": _volume,
    "resourcequota": _quota,
    "machineconfigpool": _config_pool,
    "clusteroperator": _operator,
    "clusterversion": _version,
    "machineset": _machine_set,
    "machinedeployment": _machine_set,
    "nodeclaim": _node_claim,
}
