"""Machines whose deletion waits for a lifecycle hook, a volume, the provider or a drain, or for nothing visible."""

from collections.abc import Iterator
from datetime import timedelta

from muster.engines.kubernetes.cluster import Cluster
from muster.engines.kubernetes.controllers.control_plane_machine_set import awaits_its_turn, has_etcd_hook
from muster.engines.kubernetes.controllers.creation_failures import newest_events
from muster.engines.kubernetes.controllers.drainers import drain_deadline, skips_drain
from muster.engines.kubernetes.controllers.machine_controller import (
    ASSUMED_RELEASE,
    SKIPS_LOST_NODES,
    skips_missing_node,
)
from muster.engines.kubernetes.controllers.node_pools import is_control_plane
from muster.engines.kubernetes.objects.cluster_api import ClusterApiMachine
from muster.engines.kubernetes.objects.event import FAILED_DELETE
from muster.engines.kubernetes.objects.machine import DeletionStage, Machine
from muster.engines.kubernetes.objects.metadata import find_condition
from muster.engines.kubernetes.rules.context import RuleContext
from muster.engines.kubernetes.rules.control_plane_replacement import HookCause, etcd_hook_cause
from muster.engines.kubernetes.rules.drains import drain_blockers, is_moving
from muster.engines.kubernetes.rules.drains_in_progress import DrainInProgress, awaits_drain
from muster.engines.kubernetes.rules.machines import (
    AnyMachine,
    deleting_machine_without_node,
    event_evidence,
    failing_conditions,
    machine_remedy,
    sibling_key,
    timeout_for,
    unpaused_machines,
)
from muster.model.finding import Certainty, Severity, Unknown
from muster.model.rule import Fault, rule
from muster.text.wording import counted, format_duration, listed

ORDER = 90
_OWN_FINALIZERS = {"machine.machine.openshift.io", "machine.cluster.x-k8s.io"}
_ONE_INSTALL = timedelta(minutes=5)
"""Machines that were created this close together are siblings, and neither replaces the other."""
_CONDITIONS = ("Drained", "Deleting", "DrainingSucceeded")
_SETS_DRAINED = (4, 12)
_SLOW_DRAIN = timedelta(hours=6)
_KINDS_NEEDED = ("Node", "Pod", "PodDisruptionBudget")


def _machines_waiting_at(context: RuleContext, *stages: DeletionStage | None) -> Iterator[tuple[AnyMachine, timedelta]]:
    machines = unpaused_machines(context.cluster)
    deleting = [machine for machine in machines if machine.is_deleting and machine.metadata.finalizers]
    errors = newest_events(context.cluster, FAILED_DELETE) if deleting else {}
    for machine in deleting:
        if _stage(machine, context, has_provider_error=machine.subject in errors) in stages:
            yield machine, context.cluster.since(machine.stage_began)


def _stage(machine: AnyMachine, context: RuleContext, *, has_provider_error: bool) -> DeletionStage | None:
    """If its controller does not report the stage, a remaining hook or an error from the provider may show it."""
    if isinstance(machine, ClusterApiMachine):
        is_unreported = machine.stage is None and not find_condition(machine.conditions, "Deleting")
    else:
        drain = context.drains.get(machine.node_name) if machine.stage is DeletionStage.DRAIN else None
        is_empty = drain is not None and drain.node.spec.unschedulable and not drain.pods
        is_over = (is_empty and context.cluster.is_complete("Pod")) or _skips_its_missing_node(machine, context)
        is_unreported = is_over and not find_condition(machine.conditions, "Drained")
    if is_unreported and machine.hooks.pre_terminate:
        return DeletionStage.PRE_TERMINATE
    return DeletionStage.INSTANCE if is_unreported and has_provider_error else machine.stage


def _skips_its_missing_node(machine: Machine, context: RuleContext) -> bool:
    is_gone = machine.stage is DeletionStage.DRAIN and context.cluster.lacks_node(machine.node_name)
    return is_gone and bool(skips_missing_node(context.release, machine))


@rule("machine-hook-held", Severity.WARNING, about=["machine", "machineset"])
def deletion_held_by_hook(context: RuleContext) -> Iterator[Fault]:
    """A Machine cannot finish deleting, because the owner of a lifecycle hook has not removed the hook.

    Healthy control-plane Machines always have a hook. It is reported only once the deletion has reached it.
    """
    for machine, waited in _machines_waiting_at(context, DeletionStage.PRE_DRAIN, DeletionStage.PRE_TERMINATE):
        stage = DeletionStage.PRE_DRAIN if machine.stage is DeletionStage.PRE_DRAIN else DeletionStage.PRE_TERMINATE
        hooks = machine.hooks.pre_drain if stage is DeletionStage.PRE_DRAIN else machine.hooks.pre_terminate
        if not hooks or waited < context.thresholds.machine_held:
            continue
        advice = "Find out what the hook's owner waits for. Removing the hook by hand skips the work that it guards."
        cause, machines = HookCause(advice), context.cluster.machines
        if isinstance(machine, Machine) and stage is DeletionStage.PRE_DRAIN and has_etcd_hook(machine):
            peers = (peer for peer in machines if peer.is_control_plane and not peer.is_deleting)
            if awaits_its_turn(machine, machines) or any(_is_taking_over(peer, machine, context) for peer in peers):
                continue
            cause = etcd_hook_cause(machine, context.cluster)
        held = listed([f"{hook.name} (of {hook.owner})" if hook.owner else hook.name for hook in hooks])
        yield Fault(
            machine.subject,
            f"Its deletion has waited {format_duration(waited)} for the {stage} hook {held}.",
            (f"The hook {held} is still set.", *failing_conditions(machine, "Deleting"), *cause.evidence),
            machine_remedy(machine, cause.advice),
            Certainty.PROVEN if stage is machine.stage else Certainty.SUSPECTED,
            because=cause.because,
            alike=sibling_key(machine, held),
        )


def _is_taking_over(peer: Machine, old: AnyMachine, context: RuleContext) -> bool:
    """A new control-plane Machine must first join, and then copy etcd's data."""
    threshold = context.thresholds.machine_joining + context.thresholds.machine_held
    age = context.cluster.since(peer.metadata.creation_timestamp)
    is_newer = context.cluster.since(old.metadata.creation_timestamp) - age > _ONE_INSTALL
    return is_newer and peer.status.phase != "Failed" and age < timeout_for(peer, threshold, context)


@rule("machine-volumes-attached", Severity.WARNING, about=["machine", "machineset"])
def deletion_held_by_volumes(context: RuleContext) -> Iterator[Fault]:
    """A Cluster API Machine has been drained, and waits for volumes that do not detach from its Node.

    The first minutes of the wait are not reported, nor is a wait within the Machine's nodeVolumeDetachTimeout.
    """
    for machine, waited in _machines_waiting_at(context, DeletionStage.VOLUMES):
        if isinstance(machine, Machine) or waited < max(context.thresholds.volumes_detaching, machine.detach_timeout):
            continue
        node = machine.node_name or "its Node"
        advice = (
            "In the Node's cluster, find the pod or CSI driver that holds the volume. "
            "Skipping the wait is risky: some providers delete the disks that are still attached."
        )
        conditions = failing_conditions(machine, "Deleting", "VolumeDetachSucceeded")
        yield Fault(
            machine.subject,
            f"Its deletion has waited {format_duration(waited)} for volumes to detach from {node}.",
            (*conditions, *_attachment_evidence(machine, context.cluster)),
            machine_remedy(machine, advice),
        )


def _attachment_evidence(machine: ClusterApiMachine, cluster: Cluster) -> Iterator[str]:
    """A Node of the same name is the Machine's only if it is the same instance."""
    node = cluster.node_named.get(machine.node_name)
    if node and machine.spec.provider_id and node.spec.provider_id == machine.spec.provider_id:
        attachments = [attachment for attachment in cluster.attachments if attachment.spec.node_name == node.name]
        for attachment in attachments:
            volume = attachment.spec.source.persistent_volume_name or attachment.metadata.name
            yield f"{volume} is still attached, by {attachment.spec.attacher}."
        if len(node.status.volumes_attached) > len(attachments):
            yield f"The Node lists {listed([attached.name for attached in node.status.volumes_attached])} as attached."


@rule("machine-provider-stuck", Severity.WARNING, about=["machine", "machineset"])
def deletion_held_by_provider(context: RuleContext) -> Iterator[Fault]:
    """A Machine cannot finish deleting, because the provider does not destroy its instance.

    Bare metal is given longer, since its disks are wiped. A paused Machine is not reported.
    """
    failures = newest_events(context.cluster, FAILED_DELETE)
    for machine, waited in _machines_waiting_at(context, DeletionStage.INSTANCE):
        if waited < timeout_for(machine, context.thresholds.machine_held, context):
            continue
        finalizers = listed(machine.metadata.finalizers)
        awaited = "the provider to destroy its instance"
        advice = (
            "Read the log of the provider's controller, then repair its credentials or the instance. "
            "Removing the finalizer can leave a running instance behind."
        )
        if _OWN_FINALIZERS.isdisjoint(machine.metadata.finalizers):
            awaited = f"the finalizer {finalizers}"
            advice = "The machine controller has finished. Repair the controller that owns the finalizer."
        yield Fault(
            machine.subject,
            f"Its deletion has waited {format_duration(waited)} for {awaited}.",
            (
                f"It is past its drain and its hooks, and {finalizers} still holds it.",
                *failing_conditions(machine, "Deleting", "InstanceExists", "InfrastructureReady"),
                *event_evidence(failures.get(machine.subject)),
            ),
            machine_remedy(machine, advice),
            alike=sibling_key(machine, awaited),
        )


@rule("machine-drain-held", Severity.CRITICAL, about=["machine", "machineset"])
def deleting_machine_with_held_drain(context: RuleContext) -> Iterator[Fault | Unknown]:
    """A Machine cannot finish deleting, because something blocks the drain of its node.

    A slow drain that is making progress is not reported, nor is one that is done, skipped or waiting for a hook, or
    one that Cluster API's drain timeout will end.
    """
    cluster = context.cluster
    drain_of = {machine.subject: drain for drain in context.drains.values() for machine in drain.machines}
    for machine in filter(awaits_drain, cluster.every_machine):
        if drain_deadline(machine):
            continue
        drain, waited = drain_of.get(machine.subject), cluster.since(machine.stage_began)
        is_unread = not cluster.is_complete("Node") and machine in cluster.machines_of.get(machine.node_name, ())
        if waited < context.thresholds.machine_deleting or not (drain or is_unread):
            continue
        if drain and (held := _held_drain_fault(machine, drain, waited, context)):
            yield held
            continue
        unread = [kind for kind in _KINDS_NEEDED if not cluster.is_complete(kind)]
        yield from (cluster.unread(kind, machine.subject) for kind in unread)
        conditions = tuple(failing_conditions(machine, *_CONDITIONS))
        if isinstance(machine, ClusterApiMachine) and drain and not (drain.pods or unread):
            continue
        if conditions and waited >= context.thresholds.machine_held and not (drain and is_moving(drain, context)):
            note = "Too little was read to show why" if unread else "No budget, finalizer or pod shows why"
            yield Fault(
                machine.subject,
                f"Its deletion has waited {format_duration(waited)} for the drain of {machine.node_name}. {note}.",
                conditions,
                machine_remedy(machine, "Resolve the error that its controller reports."),
                Certainty.SUSPECTED,
                Severity.WARNING,
                related=(f"node/{machine.node_name}",),
                because=(("node-down", f"node/{machine.node_name}"),),
            )
    yield from (fault for fault in _workload_cluster_drains(context) if fault.subject not in drain_of)


def _held_drain_fault(
    machine: AnyMachine, drain: DrainInProgress, waited: timedelta, context: RuleContext
) -> Fault | None:
    name, causes = drain.node.name, tuple(drain_blockers(drain, context))
    if causes:
        evidence, advice = f"{counted(len(drain.pods), 'pod')} must still leave {name}.", "Clear what holds the drain."
    elif peers := _cordoned_peers(machine, drain, context):
        evidence = f"OpenShift drains no control-plane node while another is cordoned: {listed(peers)}."
        advice = f"Finish the work on {listed(peers)}, and uncordon."
    else:
        return None
    has_only_dead_pods = {code for code, _ in causes} == {"terminating-on-dead-node"} and isinstance(machine, Machine)
    is_assumed = has_only_dead_pods and context.release.at_least(SKIPS_LOST_NODES) is None
    assumption = f" This assumes {ASSUMED_RELEASE}: later ones do not wait for such pods." if is_assumed else ""
    return Fault(
        machine.subject,
        f"Its deletion has waited {format_duration(waited)}, because the drain of {name} is held.{assumption}",
        (evidence, *failing_conditions(machine, *_CONDITIONS)),
        machine_remedy(machine, advice),
        severity=None if causes else Severity.WARNING,
        related=(drain.node.subject,),
        because=causes,
    )


def _cordoned_peers(machine: AnyMachine, drain: DrainInProgress, context: RuleContext) -> list[str]:
    """A node that is already cordoned may continue its drain."""
    node, cluster = drain.node, context.cluster
    if node.spec.unschedulable or not is_control_plane(node) or machine not in cluster.machines_of.get(node.name, ()):
        return []
    return [peer.name for peer in cluster.nodes if peer.spec.unschedulable and is_control_plane(peer)]


@rule("machine-deletion-stalled", Severity.WARNING, about=["machine", "machineset"])
def deletion_stalled_without_visible_cause(context: RuleContext) -> Iterator[Fault]:
    """A Machine has been deleting for a long time, and no hook, pod, volume or provider appears to block it.

    A drain with pods left to move is given six hours, as in OpenShift's own alert. A paused Machine is not reported.
    """
    waiting = _machines_waiting_at(context, DeletionStage.DRAIN, None)
    late = [(machine, waited) for machine, waited in waiting if waited >= _patience(machine, context)]
    others = (deleting_machine_without_node, deleting_machine_with_held_drain) if late else ()
    reported = {fault.subject for other in others for fault in other.evaluate(context) if isinstance(fault, Fault)}
    advice = "Check that the machine controller is running, and read its log for the provider's errors."
    for machine, waited in late:
        if machine.subject not in reported and (symptom := _symptom(machine, waited, context)):
            yield Fault(
                machine.subject,
                f"Its deletion has waited {format_duration(waited)}, and {symptom}.",
                (
                    "No hook, pod or volume appears to block it.",
                    *filter(None, [_passed_over(machine, context)]),
                    *failing_conditions(machine, "Drained", "Deleting"),
                ),
                machine_remedy(machine, advice),
                Certainty.SUSPECTED,
                alike=sibling_key(machine),
            )


def abandoned_machines(context: RuleContext) -> set[str]:
    """Those whose nodes are lost, and that a working controller would have finished deleting by now."""
    lost = {
        machine.subject
        for machine in context.cluster.machines
        if machine.is_deleting and _passed_over(machine, context)
    }
    faults = deletion_stalled_without_visible_cause.evaluate(context) if lost else ()
    return lost.intersection(fault.subject for fault in faults)


def _passed_over(machine: AnyMachine, context: RuleContext) -> str | None:
    """What would hold an older controller, and so looks like the cause."""
    if not isinstance(machine, Machine):
        return None
    release = f" The cluster runs {context.release}." if context.release.releases else ""
    if _skips_its_missing_node(machine, context):
        return f"Since OpenShift 4.4 a missing Node counts as drained, so skipping the drain would not help.{release}"
    drain = context.drains.get(machine.node_name)
    is_dead = drain and drain.node.is_silent and not (drain.waits_for_dead_pods or drain.pods)
    if is_dead and any(pod.is_terminating for pod in context.cluster.pods_on.get(machine.node_name, ())):
        return f"Since OpenShift 4.4 the controller does not wait for terminating pods on an unreachable node.{release}"
    return None


def _patience(machine: AnyMachine, context: RuleContext) -> timedelta:
    """A lost node takes seconds to drain. A controller that does not set Drained may be wiping a host's disks."""
    thresholds = context.thresholds
    if not _passed_over(machine, context):
        return thresholds.machine_held
    is_reported = context.release.at_least(_SETS_DRAINED)
    return thresholds.machine_deleting if is_reported else timeout_for(machine, thresholds.machine_deleting, context)


def _symptom(machine: AnyMachine, waited: timedelta, context: RuleContext) -> str | None:
    if machine.stage and skips_drain(machine):
        return "its controller has not continued, although its drain is to be skipped"
    if not isinstance(machine, Machine):
        if machine.stage and context.cluster.since(drain_deadline(machine)) >= context.thresholds.machine_deleting:
            return "its controller has not continued, although its drain has timed out"
        if not machine.stage:
            return "its controller has not finished it"
        own = context.drains.get(machine.node_name)
        is_empty = own and machine in own.machines and not own.pods and context.cluster.is_complete("Pod")
        return (
            f"nothing is left to drain from {machine.node_name}" if is_empty and not drain_deadline(machine) else None
        )
    name = machine.node_name
    if _skips_its_missing_node(machine, context):
        return f"its controller has not continued, although its Node {name} is gone"
    drain = context.drains.get(name)
    if drain is None or not context.cluster.is_complete("Pod"):
        return None
    if not drain.pods:
        # A controller that is too old to set the condition Drained looks like this when its provider is stuck.
        return f"nothing is left to drain from {name}"
    if not drain.node.spec.unschedulable:
        return f"{name} has not even been cordoned"
    return f"{counted(len(drain.pods), 'pod')} must still leave {name}" if waited >= _SLOW_DRAIN else None


def _workload_cluster_drains(context: RuleContext) -> Iterator[Fault]:
    """The pods that Cluster API drains may be in another cluster, so only its controller can say what blocks them."""
    for machine, waited in _machines_waiting_at(context, DeletionStage.DRAIN):
        is_unbounded = awaits_drain(machine) and not drain_deadline(machine)
        if isinstance(machine, ClusterApiMachine) and is_unbounded and waited >= context.thresholds.machine_held:
            node = machine.node_name or "its Node"
            advice = f"Run muster check on the cluster {machine.spec.cluster_name} to see what holds the drain."
            yield Fault(
                machine.subject,
                f"Its deletion has waited {format_duration(waited)} for the drain of {node}.",
                tuple(failing_conditions(machine, "Deleting", "DrainingSucceeded")),
                machine_remedy(machine, advice),
                Certainty.SUSPECTED,
                Severity.WARNING,
            )
