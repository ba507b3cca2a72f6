"""Pods that keep a drain from finishing."""

from collections.abc import Iterator
from datetime import timedelta

from muster.engines.kubernetes.cluster import Cluster
from muster.engines.kubernetes.controllers.creation_failures import newest_events
from muster.engines.kubernetes.controllers.drainers import CLUSTER_API, KARPENTER, AwaitedPod, Treatment
from muster.engines.kubernetes.controllers.node_pools import is_control_plane
from muster.engines.kubernetes.controllers.operators import VIRTUAL_MACHINE, migration_veto
from muster.engines.kubernetes.objects.event import FAILED_KILL
from muster.engines.kubernetes.objects.pod import Pod
from muster.engines.kubernetes.rules.context import RuleContext
from muster.engines.kubernetes.rules.drains_in_progress import DrainInProgress
from muster.engines.kubernetes.rules.machines import event_evidence
from muster.engines.kubernetes.scheduler.fleet import CORDON
from muster.model.finding import Certainty, Remedy, Severity, Unknown
from muster.model.rule import Fault, rule
from muster.text.wording import format_duration, listed, quoted, shell

ORDER = 80
_BUDGET = "PodDisruptionBudget"
_DRAIN_RULE = "MachineDrainRule"
_TAINT_LAG = timedelta(seconds=2)
"""The taint that dates a cordon is added a moment after it, when an evicted pod may be back already."""


def drain_blockers(drain: DrainInProgress, context: RuleContext) -> Iterator[tuple[str, str]]:
    """The faults that keep pods on a node, as (code, subject)."""
    cluster, node = context.cluster, drain.node
    overdue = any(cluster.since(pod.metadata.deletion_timestamp) > timedelta(0) for pod in drain.pods)
    if overdue and drain.waits_for_dead_pods and cluster.since(node.silent_since) >= context.thresholds.node_down:
        yield from (("terminating-on-dead-node", pod.subject) for pod in cluster.pods_on[node.name])
    yield from (("pod-finalizer-stuck", pod.subject) for pod in drain.pods if _is_stuck(pod, context))
    yield from (("eviction-vetoed", veto.subject) for veto in _vetoes(drain, context))
    refusals = context.refusals_on.get(node.name, ())
    yield from ((refusal.code, refusal.subject) for refusal in refusals if not refusal.is_intentional)
    yield from (("evicted-pod-returns", context.owners.owner_chain(pod)[-1]) for pod in _returned_pods(drain, context))


def subjects_waiting_for(drain: DrainInProgress) -> tuple[str, ...]:
    """For `Fault.related`: a Machine can be in only one chain, but several faults may block its drain."""
    return (drain.node.subject, *(machine.subject for machine in drain.machines))


@rule("pod-finalizer-stuck", Severity.WARNING, about=["pod", "node", "upgrade"])
def pod_stuck_terminating(context: RuleContext) -> Iterator[Fault]:
    """A pod is still Terminating well after its grace period: a finalizer holds it, or its kubelet cannot stop it.

    A pod within a long grace period is not reported.
    """
    cluster = context.cluster
    stuck = [pod for pod in cluster.pods if pod.metadata.deletion_timestamp and _is_stuck(pod, context)]
    failures = newest_events(cluster, FAILED_KILL) if stuck else {}
    for pod in sorted(stuck, key=lambda pod: _drain_of(pod, context) is None):
        meta, host, drain = pod.metadata, pod.spec.node_name, _drain_of(pod, context)
        if meta.finalizers:
            cause = f"it stays until a controller removes {listed(meta.finalizers)}"
            advice = "Repair that controller. As a last resort remove the one finalizer; forced deletion leaves it."
        else:
            cause = f"the kubelet of {host} has not stopped it"
            advice = f"Read its events and the kubelet's log, and repair the container runtime or the mounts of {host}."
        yield Fault(
            pod.subject,
            f"Its grace period ended {format_duration(cluster.since(meta.deletion_timestamp))} ago, and {cause}.",
            (
                f"The drain of {host} waits for it." if drain else f"It is {pod.status.phase or 'Terminating'}.",
                *event_evidence(failures.get(pod.subject)),
            ),
            Remedy(advice, confirm=describe_pod(pod)),
            related=subjects_waiting_for(drain) if drain else (),
            because=() if meta.finalizers else (("node-down", f"node/{host}"),),
            alike=" ".join(meta.finalizers) or host,
        )


def _is_stuck(pod: Pod, context: RuleContext) -> bool:
    """An unreachable kubelet is a different fault, and one that has only just come back needs time to catch up."""
    cluster, threshold = context.cluster, context.thresholds.pod_terminating
    if not pod.is_terminating or cluster.since(pod.metadata.deletion_timestamp) < threshold:
        return False
    node = cluster.node_named.get(pod.spec.node_name)
    if pod.metadata.finalizers and (pod.is_finished or node is None):
        return True
    if node is None or node.condition("Ready") is None or node.is_silent:
        return False
    changed = cluster.readiness_changed(node)
    return changed is None or cluster.since(changed) >= threshold


def _drain_of(pod: Pod, context: RuleContext) -> DrainInProgress | None:
    drain = context.drains.get(pod.spec.node_name)
    return drain if drain and any(leaving is pod for leaving in drain.pods) else None


@rule("evicted-pod-returns", Severity.WARNING, about=["pod", "node", "upgrade"])
def evicted_pod_returns_to_node(context: RuleContext) -> Iterator[Fault]:
    """A controller has put a pod on a node since it was cordoned, so no drain can leave that node empty.

    The pods of DaemonSets and Jobs, static pods, pods without a controller and pods that the drainer skips do not
    count.
    """
    for drain in context.drains.values():
        for pod in _returned_pods(drain, context):
            owner, name = context.owners.owner_chain(pod)[-1], drain.node.name
            if _is_pinned(pod, context):
                cause, advice = "its template names the node", "Replace nodeName in its template with a selector."
            else:
                cause, advice = "it tolerates the cordon", f"Narrow its tolerations so that none covers {CORDON.key}."
            yield Fault(
                owner,
                f"Its pods come back to {name}, because {cause}.",
                (f"{pod.subject} was created after the cordon, and is on {name}.",),
                Remedy(advice, confirm=describe_pod(pod)),
                related=(pod.subject, *subjects_waiting_for(drain)),
                alike=owner,
            )


def _returned_pods(drain: DrainInProgress, context: RuleContext) -> Iterator[Pod]:
    for pod in drain.pods if drain.by.sees_new_pods else ():
        is_lasting = _owner_kind(pod) not in (None, "DaemonSet", "Job") and not (pod.is_finished or pod.is_terminating)
        if not (is_lasting and pod.subject in drain.evicted and _came_after(pod, drain)):
            continue
        # Karpenter keeps pods off with its own taint, and skips those that tolerate it.
        if _is_pinned(pod, context) or (_tolerates_cordon(pod) and drain.by is not KARPENTER):
            yield pod


def _came_after(pod: Pod, drain: DrainInProgress) -> bool:
    """Where its taint has no time, a cordon is dated by the deletion that caused it."""
    created, node = pod.metadata.creation_timestamp, drain.node
    cordoned = node.cordoned_at or (drain.began if node.spec.unschedulable or drain.by is KARPENTER else None)
    return created is not None and cordoned is not None and created >= cordoned - _TAINT_LAG


def _tolerates_cordon(pod: Pod) -> bool:
    return any(toleration.tolerates(CORDON) for toleration in pod.spec.tolerations)


def _is_pinned(pod: Pod, context: RuleContext) -> bool:
    owners = filter(None, map(context.owners.workloads.get, context.owners.owner_chain(pod)))
    return any(owner.template.spec.node_name == pod.spec.node_name for owner in owners)


@rule("drain-refuses-pod", Severity.WARNING, about=["pod", "node", "upgrade"])
def kubectl_drain_needs_a_flag(context: RuleContext) -> Iterator[Fault | Unknown]:
    """`kubectl drain` cordons a node and then stops, because a pod there has no controller or has an emptyDir.

    Finished pods do not stop it, nor do pods created after the cordon, such as for debugging. Drains by a controller
    skip both checks. A cordon that is new, or more than a day old, is assumed to be intended and is reported as `info`.
    """
    cluster = context.cluster
    for drain in context.drains.values():
        running = [pod for pod in drain.pods if not pod.is_finished]
        if running and not cluster.is_complete(_BUDGET):
            yield cluster.unread(_BUDGET, drain.node.subject)
        checked = [pod for pod in running if not (_tolerates_cordon(pod) and _came_after(pod, drain))]
        bare = [pod.subject for pod in checked if not pod.metadata.controller]
        scratch = [pod.subject for pod in checked if any(volume.empty_dir for volume in pod.spec.volumes)]
        # A virtual machine's pod has emptyDirs, and stays for as long as its migration takes.
        is_migrating = VIRTUAL_MACHINE in map(_owner_kind, running)
        if not drain.by.needs_flags or is_migrating or not (drain.node.is_ready and (bare or scratch)):
            continue
        # The drain may have been given both flags, so any other reason for the wait is more likely.
        if is_moving(drain, context) or any(drain_blockers(drain, context)):
            continue
        losses = {
            "--force": bare and f"deletes {listed(bare)} for good",
            "--delete-emptydir-data": scratch and f"erases the emptyDir of {listed(scratch)}",
        }
        flags = listed([flag for flag, loss in losses.items() if loss])
        yield Fault(
            drain.node.subject,
            f"It is cordoned, and kubectl will not drain it without {flags}.",
            tuple(f"{flag} {loss}." for flag, loss in losses.items() if loss),
            Remedy(
                f"If only a cordon was intended, nothing is wrong. To accept that loss, drain it with {flags}.",
                confirm=shell("kubectl", "drain", drain.node.name, "--ignore-daemonsets", "--dry-run=client"),
            ),
            Certainty.SUSPECTED,
            severity=None if _seems_stopped(drain, context) else Severity.INFO,
            related=(*bare, *scratch),
        )


def _seems_stopped(drain: DrainInProgress, context: RuleContext) -> bool:
    """Whether the cordon is more likely left from a failed drain than intended by itself."""
    if drain.began is None:
        # A node that registers as unschedulable has no time on its taint, and only control-plane nodes do that.
        return bool(drain.node.spec.taints) and not is_control_plane(drain.node)
    return context.thresholds.drain_idle <= context.cluster.since(drain.began) < context.thresholds.left_cordoned


def is_moving(drain: DrainInProgress, context: RuleContext) -> bool:
    """Whether a pod is leaving, or one that must leave waits for a young sibling to become Ready."""
    if any(pod.is_terminating for pod in drain.pods):
        return True
    owners = {context.owners.owner_chain(pod)[-1] for pod in drain.pods if pod.metadata.controller}
    return any(
        not (pod.is_ready or pod.is_finished)
        and pod.spec.node_name != drain.node.name
        and context.cluster.since(pod.metadata.creation_timestamp) < context.thresholds.pod_unready
        for owner in owners
        for pod in context.owners.pods_of(owner)
    )


@rule("eviction-vetoed", Severity.WARNING, about=["pod", "node", "upgrade"])
def operator_vetoes_eviction(context: RuleContext) -> Iterator[Fault | Unknown]:
    """A drain waits for a pod that it may not evict: one annotated do-not-disrupt for Karpenter, one marked
    wait-completed for Cluster API, or a virtual machine that KubeVirt must migrate and cannot.

    Other drains ignore those marks, and so does Karpenter once the annotation's duration or the node's
    terminationGracePeriod runs out. A virtual machine that can migrate blocks eviction only while it moves.
    """
    cluster = context.cluster
    for drain in context.drains.values():
        if not cluster.is_complete(VIRTUAL_MACHINE) and VIRTUAL_MACHINE in map(_owner_kind, drain.pods):
            yield cluster.unread(VIRTUAL_MACHINE, drain.node.subject)
        yield from (cluster.unread(kind, drain.node.subject) for kind in _unread_settings(drain, context))
        yield from _vetoes(drain, context)


def _unread_settings(drain: DrainInProgress, context: RuleContext) -> list[str]:
    """The kinds that could change what Cluster API does with a pod, once its drain has lasted or seems to be held."""
    kinds = {awaited.reason for awaited in drain.treated(Treatment.UNKNOWN)}
    if drain.by is CLUSTER_API and drain.machine and drain.evicted and not context.cluster.is_complete(_DRAIN_RULE):
        kinds.add(_DRAIN_RULE)
    return sorted(kinds) if kinds and (_has_lasted(drain, context) or any(drain_blockers(drain, context))) else []


def _has_lasted(drain: DrainInProgress, context: RuleContext) -> bool:
    return drain.began is None or context.cluster.since(drain.began) >= context.thresholds.machine_deleting


def _vetoes(drain: DrainInProgress, context: RuleContext) -> Iterator[Fault]:
    cluster, name = context.cluster, drain.node.name
    for awaited in drain.awaited:
        pod = awaited.pod
        if pod.is_terminating:
            continue
        if awaited.treatment is Treatment.WAIT:
            # Such a pod often leaves by itself, or is moved by its operator, once it sees the cordon.
            if drain.by is CLUSTER_API and not _has_lasted(drain, context):
                continue
            summary = f"{drain.by.name} is removing {name}, and will not evict this pod."
            evidence, advice = tuple(_wait_evidence(awaited, drain)), _wait_advice(pod, drain)
        elif pod.subject in drain.evicted and (reason := _cannot_migrate(pod, cluster)) is not None:
            summary = f"Its virtual machine may leave {name} only by live migration, and cannot migrate."
            evidence = (f"Its evictionStrategy is LiveMigrate, and LiveMigratable is False: {quoted(reason)}",)
            advice = "Have its owner stop the virtual machine, or make it able to migrate."
        else:
            continue
        remedy, alike = Remedy(advice, confirm=describe_pod(pod)), f"{name} {advice}"
        yield Fault(pod.subject, summary, evidence, remedy, related=subjects_waiting_for(drain), alike=alike)


def _wait_evidence(awaited: AwaitedPod, drain: DrainInProgress) -> Iterator[str]:
    since = drain.cluster.since
    ends = f", which runs out in {format_duration(-since(awaited.until))}" if awaited.until else ""
    yield f"It is protected by {awaited.reason}{ends}."
    if later := [other.pod.subject for other in drain.awaited if other.order > awaited.order]:
        yield f"Until it is gone, the drain does not evict {listed(later)}."
    if drain.deadline:
        yield f"In {format_duration(-since(drain.deadline))}, {drain.by.name} removes the node regardless."


def _wait_advice(pod: Pod, drain: DrainInProgress) -> str:
    if pod.is_finished:
        return "Delete it. It has finished, and Cluster API waits until it is gone."
    if drain.deadline:
        return "Wait, or have its owner finish or stop it."
    if drain.by is KARPENTER:
        return "Have its owner finish or stop it. A NodePool's terminationGracePeriod bounds this wait on new nodes."
    return "Have its owner finish or stop it. A drain timeout on the Machine bounds the wait."


def _cannot_migrate(pod: Pod, cluster: Cluster) -> str | None:
    """KubeVirt's reason, for the pod of a virtual machine that may not be stopped."""
    owner = pod.metadata.controller
    if owner is None or owner.kind != VIRTUAL_MACHINE or pod.is_finished:
        return None
    for machine in cluster.virtual_machines:
        if (machine.metadata.namespace, machine.metadata.name) == (pod.metadata.namespace, owner.name):
            return migration_veto(machine)
    return None


def _owner_kind(pod: Pod) -> str | None:
    return pod.metadata.controller.kind if pod.metadata.controller else None


def describe_pod(pod: Pod) -> str:
    return shell("kubectl", "describe", "pod", "-n", pod.metadata.namespace, pod.metadata.name)
