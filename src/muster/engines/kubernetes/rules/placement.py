"""Workloads whose pods cannot be scheduled. The scheduler model finds the cause, and each cause has a rule."""

from collections.abc import Hashable, Iterator, Sequence
from functools import cache, reduce
from operator import and_

from msgspec.structs import replace

from muster.engines.common.findings import max_detailed_findings
from muster.engines.common.node_bitset import AmountIndex, members
from muster.engines.common.why import group_by_feasibility
from muster.engines.kubernetes.controllers.drainers import KUBECTL
from muster.engines.kubernetes.controllers.scale_up_failures import ScaleUpFailures
from muster.engines.kubernetes.messages.quoting import shortened
from muster.engines.kubernetes.rules.context import RuleContext
from muster.engines.kubernetes.rules.drains import describe_pod
from muster.engines.kubernetes.scheduler.device_filters import awaits_claim
from muster.engines.kubernetes.scheduler.fixes import smallest_fixes
from muster.engines.kubernetes.scheduler.objections import Cause, scheduler_message
from muster.engines.kubernetes.scheduler.resource_filters import allocatable
from muster.engines.kubernetes.scheduler.unschedulable_pods import UnschedulablePods
from muster.grouping import group_by
from muster.model.finding import Certainty, Remedy, Severity, Stage, Unknown
from muster.model.placement import PlacementFix
from muster.model.rule import Fault, rule
from muster.text.wording import counted, format_duration, listed, shell

ORDER = 60
_GROUPS_SHOWN = 3


@rule("one-per-host-exhausted", Severity.WARNING, about=["pod"], stage=Stage.PLACE)
def anti_affinity_excludes_every_node(context: RuleContext) -> Iterator[Fault]:
    """Required pod anti-affinity excludes every node that could otherwise run the pod.

    Preferred anti-affinity excludes no node. A pod that waits its turn in a progressing rollout is not reported.
    """
    advice = "Add a node or run fewer replicas; for a rollout, set maxUnavailable: 1."
    why = "anti-affinity rules out every usable node"
    return _faults(context, _stopped_by(context, Cause.ANTI_AFFINITY), why, advice)


@rule("pod-affinity-unmet", Severity.WARNING, about=["pod"], stage=Stage.PLACE)
def affinity_matches_no_node(context: RuleContext) -> Iterator[Fault]:
    """Required pod affinity is not met on any node that could otherwise run the pod."""
    why = "no usable node is near the pods that its affinity requires"
    advice = "Start the pods that it must run beside, or correct the term."
    return _faults(context, _stopped_by(context, Cause.AFFINITY), why, advice)


@rule("capacity-exhausted", Severity.WARNING, about=["pod"], stage=Stage.PLACE)
def no_node_has_room(context: RuleContext) -> Iterator[Fault]:
    """No suitable node has room for the pod, has the devices that it claims, or can attach its volumes.

    It is not reported while room is being made: by preemption, by terminating pods, or by a node that is being added.
    """

    @cache
    def sizes_of(resource: str) -> AmountIndex:
        return AmountIndex([allocatable(context.fleet, node, resource) for node in members(context.fleet.everywhere)])

    nodes_full: list[UnschedulablePods] = []
    too_big: list[UnschedulablePods] = []
    stopped = _stopped_by(context, Cause.ROOM)
    for workload in (candidate for candidate in stopped if not candidate.is_reported):
        sizes = (
            sizes_of(resource).at_least(asked) | context.fleet.devices.served_by_class(resource)
            for resource, asked in workload.replica.requests.items()
        )
        (nodes_full if reduce(and_, sizes, workload.nearest) else too_big).append(workload)
    yield from _faults(context, nodes_full, "every usable node is too full", "Add a node, or free room on one.")
    yield from _faults(context, too_big, "it is too big for any usable node, even an empty one", "Add a larger node.")
    reported = [workload for workload in stopped if workload.is_reported]
    yield from _faults(context, reported, "no usable node has room for it", "Add a node with room, or ask for less.")
    advice = "Check its resource claims and the driver, free a device, or add a node that has one."
    yield from _faults(context, _stopped_by(context, Cause.DEVICE), "no usable node can give it its devices", advice)
    attaching = _stopped_by(context, Cause.ATTACH_LIMIT)
    yield from _faults(context, attaching, "no usable node can attach more volumes", "Add a node.")


@rule("port-taken", Severity.WARNING, about=["pod"], stage=Stage.PLACE)
def host_port_is_taken(context: RuleContext) -> Iterator[Fault]:
    """The pod's host port is in use on every node that could otherwise run it.

    A finished pod uses no port, and one that is terminating on schedule will soon release it.
    """
    why = "its host port is taken on every usable node"
    return _faults(context, _stopped_by(context, Cause.PORT), why, "Add a node, or run fewer replicas.")


@rule("selector-or-taint-excludes", Severity.WARNING, about=["pod"], stage=Stage.PLACE)
def selector_or_taint_excludes_every_node(context: RuleContext) -> Iterator[Fault]:
    """Every node fails the pod's selectors, or has a taint that it does not tolerate.

    PreferNoSchedule excludes no node. A Pending pod that has a node has already been scheduled.
    """
    advice = "Label a node, or add one that matches."
    stopped = _stopped_by(context, Cause.SELECTOR)
    modelled = [workload for workload in stopped if not workload.is_reported]
    yield from _faults(context, modelled, "no node matches its selectors", advice)
    reported = [workload for workload in stopped if workload.is_reported]
    # The scheduler does not try the selectors on a node that a taint rules out.
    yield from _faults(context, reported, "no usable node matches its selectors", advice)
    why = "every node that it selects is tainted, cordoned or down"
    yield from _faults(context, _stopped_by(context, Cause.TAINT), why, "Add a node that it can use.")


@rule("spread-counts-unusable-domain", Severity.WARNING, about=["pod"], stage=Stage.PLACE)
def spread_allows_no_usable_node(context: RuleContext) -> Iterator[Fault]:
    """A topology spread constraint allows the pod only in a domain that cannot run it.

    ScheduleAnyway excludes no node, and a domain outside the pod's node affinity is not counted.
    """
    why = "its spread constraint allows only nodes that cannot take it"
    return _faults(context, _stopped_by(context, Cause.SPREAD), why, "Give the emptiest domain a usable node.")


@rule("volume-pins-pod", Severity.WARNING, about=["pod"], stage=Stage.PLACE)
def volume_pins_pod_to_unusable_node(context: RuleContext) -> Iterator[Fault]:
    """The pod's volume is available only on nodes that are gone or cannot run the pod.

    A conflict on some nodes is not reported if a node that has the volume can run the pod.
    """
    why = "no node that can reach its volume can take it"
    advice = "Restore a node where the volume is. Deleting the claim can destroy its data."
    return _faults(context, _stopped_by(context, Cause.VOLUME_ELSEWHERE), why, advice)


@rule("volume-in-use", Severity.WARNING, about=["pod"], stage=Stage.PLACE)
def another_pod_uses_volume(context: RuleContext) -> Iterator[Fault]:
    """Another pod is using a volume that cannot be shared."""
    advice = "Stop the pod that holds it, or give each pod its own volume."
    return _faults(context, _stopped_by(context, Cause.VOLUME_IN_USE), "another pod holds its volume", advice)


@rule("claim-unbound", Severity.WARNING, about=["pod"], stage=Stage.PLACE)
def claim_has_no_volume(context: RuleContext) -> Iterator[Fault]:
    """The pod's PersistentVolumeClaim is missing, or cannot be bound to a volume.

    A claim that waits for its first consumer is not reported, nor is one that is still being provisioned.
    """
    stopped, why = _stopped_by(context, Cause.CLAIM), "its claim has no volume"
    advice = "Create the claim or a volume for it, or repair its class or provisioner."
    young = [workload for workload in stopped if _may_be_provisioning(workload, context)]
    unassigned = (workload for workload in stopped if not workload.replica.spec.node_name)
    old = [workload for workload in unassigned if not _may_be_provisioning(workload, context)]
    yield from _faults(context, old, why, advice)
    yield from (replace(fault, severity=Severity.INFO) for fault in _faults(context, young, f"{why} yet", advice))
    advice = "Choose its node with a selector in place of nodeName, or bind the claim by hand."
    yield from _faults(context, [workload for workload in stopped if workload.replica.spec.node_name], why, advice)


@rule("scheduler-not-running", Severity.CRITICAL, about=["pod"], stage=Stage.PLACE)
def scheduler_not_running(context: RuleContext) -> Iterator[Fault]:
    """No scheduler has tried to schedule the pod. Pods that name the same scheduler are reported together."""
    for workload in context.unplaced:
        if _is_untried(context, workload):
            name = workload.replica.spec.scheduler_name or "default-scheduler"
            yield Fault(
                workload.subject,
                f"{_waiting(workload)}: {name} has not looked at it.",
                (f"{workload.pods[0].subject} has no PodScheduled condition{_age(context, workload, ' after ')}.",),
                Remedy(f"Restore {name}, or correct schedulerName.", confirm=describe_pod(workload.pods[0])),
                related=tuple(pod.subject for pod in workload.pods),
                alike=name,
            )


@rule("scheduling-gated", Severity.INFO, about=["pod"], stage=Stage.PLACE)
def scheduling_gate_holds_pod(context: RuleContext) -> Iterator[Fault]:
    """A scheduling gate has kept a pod from the scheduler for minutes. That is usually intended, as by a job queue.

    A gate that is removed soon after the pod is created is not reported.
    """
    for pod in context.cluster.pods:
        if not pod.spec.scheduling_gates or pod.is_terminating:
            continue
        meta, gates = pod.metadata, listed([gate.name for gate in pod.spec.scheduling_gates])
        if (held := context.cluster.since(meta.creation_timestamp)) > context.thresholds.replica_pending:
            yield Fault(
                pod.subject,
                f"It has been held on purpose for {format_duration(held)}, by {gates}.",
                ("No scheduler looks at a pod until its schedulingGates are removed.",),
                Remedy("If it should run by now, ask the controller that owns the gate.", confirm=describe_pod(pod)),
                alike=gates,
            )


@rule("replica-unplaced", Severity.WARNING, about=["pod"], stage=Stage.PLACE)
def pod_unschedulable_for_unknown_reason(context: RuleContext) -> Iterator[Fault | Unknown]:
    """The scheduler cannot place a pod, and muster's model of the scheduler cannot show why."""
    cluster = context.cluster
    undetermined: list[UnschedulablePods] = []
    passing: list[UnschedulablePods] = []
    reported = (workload for workload in context.unplaced if workload.is_reported)
    for workload in (*_stopped_by(context, None), *reported):
        objections = [objection for objection in workload.objections if objection.nodes & workload.nearest]
        kinds = [objection.unread for objection in objections if objection.unread]
        kinds += [] if cluster.is_complete("Node") else ["Node"]
        yield from map(cluster.unread, kinds)
        if workload.is_reported:
            continue
        if kinds or objections:
            undetermined.append(workload)
        # A refused pod is tried again when room appears, and at the latest after five minutes.
        elif cluster.since(workload.pods[0].metadata.creation_timestamp) > context.thresholds.replica_pending:
            passing.append(workload)
    advice = "Read the scheduler's events for the pod."
    yield from _faults(context, undetermined, "too little was read to find the cause", advice)
    yield from _faults(context, passing, "a node passes every check that muster makes", advice)


def _stopped_by(context: RuleContext, cause: Cause | None) -> list[UnschedulablePods]:
    stopped = (workload for workload in context.unplaced if workload.cause is cause)
    return [workload for workload in stopped if not _is_untried(context, workload)]


def _may_be_provisioning(unplaced: UnschedulablePods, context: RuleContext) -> bool:
    """If nothing later than the refusal was read, the input does not show that the pod is young."""
    pod, since = unplaced.pods[0], context.cluster.since
    refused = pod.condition("PodScheduled") if unplaced.is_reported else None
    is_dated = refused is not None and bool(since(refused.last_transition_time))
    return is_dated and since(pod.metadata.creation_timestamp) < context.thresholds.replica_pending


def _is_untried(context: RuleContext, unplaced: UnschedulablePods) -> bool:
    """A scheduler that runs also keeps silent on a pod that lacks a claim, or that waits for the rest of its group."""
    is_tried = any(pod.spec.node_name or pod.condition("PodScheduled") for pod in unplaced.pods)
    is_held_back = unplaced.replica.spec.unknown_fields or awaits_claim(context.fleet, unplaced.replica)
    return not (is_tried or unplaced.awaited or is_held_back)


def _faults(context: RuleContext, stopped: Sequence[UnschedulablePods], why: str, advice: str) -> Iterator[Fault]:
    """Workloads that wait for the same reason become one finding, so fixes are computed only for the first."""
    most, node_faults = max_detailed_findings(len(context.cluster.nodes)), cache(_node_down_faults)
    for number, group in enumerate(group_by(stopped, _reason).values()):
        first, *others = sorted(group, key=lambda workload: not workload.is_outage)
        fix = _fix_advice(context, first, in_full=number < most)
        evidence = tuple(_evidence(context, first, in_full=number < most))
        failures = map(context.fleet.index(ScaleUpFailures).of, first.pods)
        if failure := next(filter(None, failures), None):
            evidence += (failure.recognised.meaning, f"It says: {shortened(failure.recognised, failure.message)}")
            fix += f" To get a new node: {failure.recognised.advice}"
        remedy = Remedy(advice + fix, confirm=describe_pod(first.pods[0]))
        more = sum(len(other.pods) for other in others)
        likewise = f" The same stops {counted(more, 'other pod')}." if more else ""
        for workload in (first, *others):
            cordoned = workload.cordoned if workload is first else ()
            yield Fault(
                workload.subject,
                f"{_waiting(workload)}: {why}.{likewise if workload is first else ''}",
                evidence,
                remedy,
                severity=Severity.CRITICAL if workload.is_outage else None,
                certainty=Certainty.PROVEN if workload.cause and not workload.is_reported else Certainty.SUSPECTED,
                related=(*(pod.subject for pod in workload.pods), *(f"node/{name}" for name in cordoned)),
                because=node_faults(workload.down),
                alike=f"{first.subject} {why}",
            )


def _node_down_faults(down: tuple[str, ...]) -> tuple[tuple[str, str], ...]:
    return tuple(("node-down", f"node/{name}") for name in down)


def _fix_advice(context: RuleContext, unplaced: UnschedulablePods, *, in_full: bool) -> str:
    if unplaced.is_reported:
        return ""
    if not in_full:
        return f" `{shell('muster', 'why', unplaced.subject)}` finds the smallest fix."
    fixes = _lasting_fixes(context, unplaced)
    return f" Or {fixes[0].summary}: that opens {counted(fixes[0].opens, 'node')}." if fixes else ""


def _lasting_fixes(context: RuleContext, unplaced: UnschedulablePods) -> list[PlacementFix]:
    """A controller that drains a node would only cordon it again."""
    drains = [context.drains.get(name) for name in unplaced.cordoned]
    is_futile = drains and all(drain and drain.by is not KUBECTL for drain in drains)
    fixes = smallest_fixes(context.fleet, unplaced.replica, unplaced.objections)
    return [fix for fix in fixes if not (is_futile and "uncordon " in fix.summary)]


def _reason(unplaced: UnschedulablePods) -> Hashable:
    """Equal for workloads that have the same remedy. Pods of any size wait for the same full nodes."""
    nearby = (objection for objection in unplaced.objections if objection.nodes & unplaced.nearest)
    blamed = [objection for objection in nearby if objection.cause is unplaced.cause]
    if unplaced.cause is None or unplaced.is_reported:
        wants: Hashable = scheduler_message(unplaced.pods[0]) or unplaced.subject
    elif unplaced.cause is Cause.ROOM:
        wants = frozenset(objection.about for objection in blamed)
    else:
        classes = frozenset(claim.class_name for claim in unplaced.awaited)
        wants = frozenset(objection.wanted() for objection in blamed), classes
    return wants, unplaced.nearest, unplaced.down


def _waiting(unplaced: UnschedulablePods) -> str:
    verb = "cannot start" if unplaced.replica.spec.node_name else "cannot be placed"
    if unplaced.subject == unplaced.pods[0].subject:
        return f"{unplaced.subject} {verb}"
    return f"{counted(len(unplaced.pods), 'pod')} of {unplaced.subject} {verb}"


def _evidence(context: RuleContext, unplaced: UnschedulablePods, *, in_full: bool) -> Iterator[str]:
    pod, fleet = unplaced.pods[0], context.fleet
    age = _age(context, unplaced, " for ")
    yield f"{pod.subject} {'has been' if age else 'is'} Pending{age}."
    known = () if unplaced.is_reported else unplaced.objections
    shown = unplaced.nearest if in_full else unplaced.nearest & -unplaced.nearest
    checks = (check for objection in known for check in objection.within(shown).checks())
    near = group_by_feasibility(fleet.labels.names, shown, checks).rejected
    blamed = unplaced.cause.family if unplaced.cause else None
    groups = sorted(near, key=lambda group: all(check.check != blamed for check in group.checks))
    for group in groups[:_GROUPS_SHOWN]:
        needs = "; ".join(f"{check.wanted} ({check.observed})" for check in group.checks)
        yield f"On {listed(group.nodes)} it needs {needs}."
    if rest := sum(len(group.nodes) for group in groups[_GROUPS_SHOWN:]):
        yield f"`{shell('muster', 'why', pod.subject)}` shows {counted(rest, 'more node')} like these."
    if unplaced.cordoned:
        yield f"Only a cordon keeps it from {listed(unplaced.cordoned)}."
    for claim in unplaced.awaited:
        yield f"A node is chosen for {claim.metadata.name}, but its class {claim.class_name} has provisioned no volume."
    if message := scheduler_message(pod):
        yield f"The scheduler says: {message}"
    if unplaced.is_reported:
        yield "The cause is taken from that message: too little was read to check it."


def _age(context: RuleContext, unplaced: UnschedulablePods, lead: str) -> str:
    span = context.cluster.since(unplaced.pods[0].metadata.creation_timestamp)
    return f"{lead}{format_duration(span)}" if span else ""
