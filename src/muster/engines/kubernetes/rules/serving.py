"""Workloads whose pods have a node and do not serve, and the nodes that are to blame for that."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from muster.engines.common.known_messages import RecognisedMessage, recognise
from muster.engines.common.node_or_workload import NodeRole, who_is_at_fault
from muster.engines.common.rule_discovery import declared_rules
from muster.engines.kubernetes.messages import kubelet
from muster.engines.kubernetes.objects.metadata import find_condition
from muster.engines.kubernetes.objects.pod import Pod
from muster.engines.kubernetes.objects.workload import Workload
from muster.engines.kubernetes.rules import placement
from muster.engines.kubernetes.rules.context import RuleContext
from muster.engines.kubernetes.rules.failing_workloads import WIDESPREAD, FailingWorkload
from muster.engines.kubernetes.rules.pod_failures import STUCK_STARTING, PodFailure
from muster.model.diagnosis import Diagnosis
from muster.model.finding import Certainty, Remedy, Severity, Stage, Unknown
from muster.model.placement import PlacementStatus
from muster.model.rule import Fault, rule
from muster.text.secret_redaction import quoted_message
from muster.text.wording import counted, format_duration, listed, shell

ORDER = 65
_NODE_FAILS = "node-fails-workloads"
_NODE_CAUSES = ("node-problem", "node-pressure")
_WORKLOADS_SHOWN = 3
_ZONE = "topology.kubernetes.io/zone"


@rule(_NODE_FAILS, Severity.WARNING, about=["node", "pod"])
def different_workloads_fail_on_one_node(context: RuleContext) -> Iterator[Fault]:
    """Different workloads fail on one node, and serve on others.

    Only pods of the same revision are compared. A workload that fails everywhere is no evidence against a node.
    Most nodes of a zone, or several on which the same workload fails, are one finding about what they share.
    """
    shared = _sharing_a_cause(context)
    by_revision = {workload.compared: workload for workload in context.failing.workloads}
    for name, faulty in context.failing.nodes.items():
        workloads = [by_revision[revision] for revision in faulty.explains]
        here = [failure for found in workloads for failure in found.failures if failure.pod.spec.node_name == name]
        subjects = list(dict.fromkeys(workload.subject for workload in workloads))
        elsewhere = "serve on other nodes" if faulty.certainty is Certainty.PROVEN else "fail on no other node"
        failing = f"{counted(len(subjects), 'workload')} fail on it"
        summary = f"{failing}, so the node is the likely cause: {listed(subjects)}."
        advice = "Cordon it, and read the logs of its kubelet, its container runtime and its plugins."
        may_be_chance = len({found.subject for found in workloads if not _may_fail_by_its_data(found)}) < 2
        if may_be_chance:
            summary = f"{failing}: {listed(subjects)}. The cause may be the node, or the data on their own volumes."
            advice = "Read the logs of the failing pods. If they point to the node, cordon it."
        if others := shared.get(name):
            summary = f"{failing}: {listed(subjects)}. It is one of {others}, so they likely share the cause."
            advice = "Before you cordon any, check what they share: a network, storage, an image or a recent change."
        yield Fault(
            f"node/{name}",
            summary,
            (
                f"At least two of them {elsewhere}, with the same revision.",
                *(line for failure in here[:_WORKLOADS_SHOWN] for line in failure.evidence),
            ),
            Remedy(
                advice,
                confirm=shell(
                    "kubectl", "get", "pods", "-A", "-o", "wide", "--field-selector", f"spec.nodeName={name}"
                ),
            ),
            Certainty.SUSPECTED if others or may_be_chance else faulty.certainty,
            related=tuple(failure.pod.subject for failure in here),
            because=tuple((code, f"node/{name}") for code in _NODE_CAUSES),
            alike=others,
        )


def _may_fail_by_its_data(workload: FailingWorkload) -> bool:
    """Each pod of a StatefulSet has a volume of its own, so that one may fail while the others serve."""
    volumes = workload.failures[0].pod.spec.volumes
    has_data = workload.subject.startswith("statefulset/") and any(volume.persistent_volume_claim for volume in volumes)
    return has_data and workload.code in (kubelet.CRASH_LOOP, kubelet.NEVER_READY)


def _sharing_a_cause(context: RuleContext) -> Mapping[str, str]:
    """By name, for each faulty node that is not alone: what completes "it is one of ..."."""
    faulty = context.failing.nodes
    if len(faulty) < 2:
        return {}
    sizes = Counter(node.metadata.labels.get(_ZONE) for node in context.cluster.nodes)
    zones = {name: _zone_of(context, [name]) for name in faulty}
    in_zone = Counter(zones.values())
    spread = Counter(workload for node in faulty.values() for workload in {found.workload for found in node.explains})
    shared = {}
    for name, zone in zones.items():
        count, workload = max((spread[found.workload], found.workload) for found in faulty[name].explains)
        if zone and len(sizes) > 1 and in_zone[zone] > max(1, sizes[zone] / 2):
            shared[name] = f"{in_zone[zone]:,} such nodes among the {sizes[zone]:,} in zone {zone}"
        elif count >= WIDESPREAD:
            shared[name] = f"{count:,} such nodes on which {workload} fails"
    return shared


def _zone_of(context: RuleContext, names: Iterable[str]) -> str | None:
    """The zone that these nodes are all in."""
    nodes = map(context.cluster.node_named.get, names)
    zones = {node.metadata.labels.get(_ZONE) if node else None for node in nodes}
    return zones.pop() if len(zones) == 1 else None


@rule(kubelet.CRASH_LOOP, Severity.WARNING, about=["pod"], stage=Stage.START)
def container_keeps_exiting(context: RuleContext) -> Iterator[Fault]:
    """A container keeps exiting, or keeps being killed by its liveness probe.

    Restarts that have stopped are not reported, nor is a Job that retries within its limit.
    """
    return _faults(context, kubelet.CRASH_LOOP, "Read the log of the container's last run.")


@rule(kubelet.OUT_OF_MEMORY, Severity.WARNING, about=["pod"], stage=Stage.START)
def container_keeps_running_out_of_memory(context: RuleContext) -> Iterator[Fault]:
    """A container keeps being killed for lack of memory.

    One kill from which it recovered is not reported.
    """
    return _faults(context, kubelet.OUT_OF_MEMORY, "Raise its memory limit, or make it use less.")


@rule(kubelet.IMAGE_PULL_FAILED, Severity.WARNING, about=["pod"], stage=Stage.START)
def image_cannot_be_pulled(context: RuleContext) -> Iterator[Fault]:
    """A container's image cannot be pulled.

    Workloads on several nodes that the registry fails in the same way are one finding.
    """
    return _faults(context, kubelet.IMAGE_PULL_FAILED, "Check the image's name, the pull secret and the registry.")


@rule(kubelet.CONFIG_MISSING, Severity.WARNING, about=["pod"], stage=Stage.START)
def secret_or_config_map_is_missing(context: RuleContext) -> Iterator[Fault]:
    """A Secret, a ConfigMap or a key that the pod needs does not exist."""
    return _faults(context, kubelet.CONFIG_MISSING, "Create it in the pod's namespace, or correct the reference.")


@rule(kubelet.CANNOT_START, Severity.WARNING, about=["pod"], stage=Stage.START)
def container_cannot_be_created_or_run(context: RuleContext) -> Iterator[Fault]:
    """The kubelet or the container runtime cannot create or run a container."""
    return _faults(context, kubelet.CANNOT_START, "Correct what the message names.")


@rule(kubelet.MOUNT_FAILED, Severity.WARNING, about=["pod"], stage=Stage.START)
def volume_cannot_be_attached_or_mounted(context: RuleContext) -> Iterator[Fault]:
    """A pod's volume cannot be attached or mounted.

    A failure in a pod's first two minutes is not reported, nor is one that the kubelet has stopped repeating.
    """
    return _faults(context, kubelet.MOUNT_FAILED, "Read the pod's events, and the log of the volume's driver.")


@rule(kubelet.ATTACHED_ELSEWHERE, Severity.WARNING, about=["pod"], stage=Stage.START)
def volume_is_attached_to_another_node(context: RuleContext) -> Iterator[Fault]:
    """A pod's volume is attached to another node.

    The six minutes that a volume may take to follow its pod are not reported.
    """
    return _faults(context, kubelet.ATTACHED_ELSEWHERE, "Stop the pod that uses it on the other node.")


@rule(kubelet.SANDBOX_FAILED, Severity.WARNING, about=["pod"], stage=Stage.START)
def sandbox_cannot_be_created(context: RuleContext) -> Iterator[Fault]:
    """A pod gets no sandbox, network or address.

    A failure in a pod's first two minutes is not reported, nor is one that the kubelet has stopped repeating.
    """
    return _faults(context, kubelet.SANDBOX_FAILED, "Read the logs of the network plugin and the container runtime.")


@rule(STUCK_STARTING, Severity.WARNING, about=["pod"], stage=Stage.START)
def pod_stays_in_creation_or_init(context: RuleContext) -> Iterator[Fault]:
    """A pod has long been in ContainerCreating or Init, and nothing that was read says why.

    A large image or an init container is given half an hour.
    """
    advice = "Find what it waits for: a volume, an address, a large image or an init container's work."
    return _faults(context, STUCK_STARTING, advice)


@rule(kubelet.NEVER_READY, Severity.WARNING, about=["pod"], stage=Stage.SERVE)
def pod_runs_and_is_not_ready(context: RuleContext) -> Iterator[Fault]:
    """A pod runs, and has long failed its readiness probe or a readiness gate.

    A pod is given as long as its probes or its Deployment's progress deadline allow. A Job's pod need not be Ready,
    nor one that is labelled as a standby while another serves.
    """
    return _faults(context, kubelet.NEVER_READY, "Read the container's log, and check its readiness probe.")


@rule("rollout-stalled", Severity.WARNING, about=["pod"], stage=Stage.SERVE)
def rollout_is_past_its_deadline(context: RuleContext) -> Iterator[Fault]:
    """A Deployment's rollout has passed its progress deadline, even if the old pods still serve.

    A rollout that is paused, has been replaced by a newer one, or waits only for pods on a dead node is not reported.
    """
    for workload in context.cluster.workloads:
        meta, progress = workload.metadata, find_condition(workload.status.conditions, "Progressing", "False")
        if not (progress and progress.reason == "ProgressDeadlineExceeded" and workload.wanted):
            continue
        if workload.spec.paused or meta.deletion_timestamp or 0 < workload.status.observed_generation < meta.generation:
            continue
        pods = _live_pods(context, workload.subject)
        serving, late = _serving(context, workload, pods), context.cluster.since(progress.last_transition_time)
        revision = meta.annotations.get("deployment.kubernetes.io/revision")
        unready = [pod for pod in pods if not context.failing.is_serving(pod)]
        if unready and all(
            context.failing.is_on_lost_node(pod) or context.failing.is_standing_by(pod) for pod in unready
        ):
            continue
        target = ("-n", meta.namespace, f"{workload.kind.lower()}/{meta.name}")
        what, when = f" of revision {revision}" if revision else "", f" {format_duration(late)} ago" if late else ""
        undo = f"Repair the new revision, or go back: {shell('kubectl', 'rollout', 'undo', *target)}"
        yield Fault(
            workload.subject,
            f"The rollout{what} passed its deadline{when}. It wants {workload.wanted:,}, and has {serving:,} serving.",
            (f"ProgressDeadlineExceeded: {quoted_message(progress.message)}", *map(_state_of, unready[:1])),
            Remedy(
                "Repair it. There is no earlier revision to go back to." if revision == "1" else undo,
                confirm=shell("kubectl", "describe", *target),
            ),
            severity=Severity.CRITICAL if not serving and (pods or context.cluster.is_complete("Pod")) else None,
            because=(
                *(cause for pod in unready for cause in context.failing.causes(pod)),
                *((placing.code, workload.subject) for placing in declared_rules(placement.__name__)),
                ("pods-never-created", workload.subject),
                *(("scheduling-gated", pod.subject) for pod in unready if pod.spec.scheduling_gates),
            ),
        )


def with_unserved(answer: Diagnosis, subjects: Collection[str], context: RuleContext) -> Diagnosis:
    """`check` is quiet about a workload that is only starting, but `why` must not pass it as fine."""
    explained = {subject for finding in answer.findings if finding.is_alarm for subject in finding.subjects}
    explained |= {found.subject for found in answer.placements if found.outlook is PlacementStatus.SHORT}
    asked = [subject for subject in sorted(subjects) if subject not in explained and subject.count("/") == 2]
    parts = dict.fromkeys(part for subject in asked for part in (subject, *_parts_of(context, subject)))
    unknown = (_unserved(context, part) for part in parts if part not in explained)
    return replace(answer, unknown=(*answer.unknown, *filter(None, unknown)))


def _parts_of(context: RuleContext, subject: str) -> list[str]:
    """What does its work: all the workloads of a custom resource, and the latest Job of a CronJob."""
    workload = context.owners.workloads.get(subject)
    if workload and workload.kind != "CronJob":
        return []
    owned = [
        other
        for other in context.cluster.workloads
        if any(owner.subject_in(other.metadata.namespace) == subject for owner in other.metadata.owner_references)
    ]
    owned.sort(key=lambda other: context.cluster.since(other.metadata.creation_timestamp))
    jobs = [other.subject for other in owned if other.kind == "Job"]
    return [other.subject for other in owned if other.kind != "Job"] + jobs[:1]


def _unserved(context: RuleContext, subject: str) -> Unknown | None:
    kind, namespace, name = subject.split("/")
    workload, pods = context.owners.workloads.get(subject), _live_pods(context, subject)
    describe = shell("kubectl", "describe", kind, "-n", namespace, name)
    if workload and (failed := find_condition(workload.status.conditions, "Failed", "True")):
        return Unknown(subject, "why it failed", describe, f"it has ended with {failed.reason or 'a failure'}")
    for itself in context.owners.pods_of(subject) if kind == "pod" else ():
        if itself.status.phase == "Failed":
            return Unknown(subject, "why it failed", describe, "it has ended in the phase Failed")
        if itself.is_terminating and not itself.is_finished:
            return Unknown(subject, "when it will be gone", describe, "it is being deleted, and no longer serves")
    if workload is None or workload.kind == "CronJob":
        wanted = len(pods)
    elif workload.kind == "Job":
        wanted = len(pods) or min(1, workload.wanted or 0)
    else:
        wanted = workload.status.desired_number_scheduled or len(pods) if workload.wanted is None else workload.wanted
    if (serving := _serving(context, workload, pods)) >= wanted:
        return None
    doing = "running" if kind in ("job", "cronjob") else "serving"
    reason = f"it wants {counted(wanted, 'pod')} and has {serving:,} {doing}. " * (kind != "pod")
    if pod := next((pod for pod in pods if not _does_its_work(context, pod)), None):
        describe = shell("kubectl", "describe", "pod", "-n", namespace, pod.metadata.name)
        may_be_starting = not (pod.subject in context.failing.of_pod or context.failing.is_on_lost_node(pod))
        reason += _state_of(pod) + " It may only be starting." * may_be_starting
    return Unknown(subject, "whether it will serve", describe, reason.strip())


def _live_pods(context: RuleContext, subject: str) -> list[Pod]:
    return [pod for pod in context.owners.pods_of(subject) if not (pod.is_finished or pod.is_terminating)]


def _serving(context: RuleContext, workload: Workload | None, pods: Sequence[Pod]) -> int:
    """Where pods may be missing from the input, the controller's count is believed."""
    seen = sum(_does_its_work(context, pod) for pod in pods)
    if workload is None or context.cluster.is_complete("Pod") or len(pods) >= (workload.wanted or len(pods) + 1):
        return seen
    return max(seen, workload.status.ready_replicas, workload.status.number_ready)


def _does_its_work(context: RuleContext, pod: Pod) -> bool:
    """A pod that runs to completion need not be Ready."""
    if pod.condition("Ready") and pod.spec.restart_policy in ("", "Always"):
        return context.failing.is_serving(pod) or context.failing.is_standing_by(pod)
    is_backing_off = any(status.state.waiting for status in pod.status.container_statuses)
    return pod.status.phase == "Running" and not is_backing_off


def _state_of(pod: Pod) -> str:
    name = pod.metadata.name
    if not pod.spec.node_name:
        return f"{name} has no node yet."
    statuses = pod.status.all_containers
    reason = next((status.state.waiting.reason for status in statuses if status.state.waiting), "")
    return f"{name}, on {pod.spec.node_name}, is {f'in {reason}' if reason else 'not serving'}."


def _faults(context: RuleContext, code: str, advice: str) -> Iterator[Fault]:
    """Many workloads without a sandbox or a registry share a cause, such as a full subnet, and so are one finding."""
    workloads = [workload for workload in context.failing.workloads if workload.code == code]
    is_widespread = code == kubelet.SANDBOX_FAILED and len(workloads) > _WORKLOADS_SHOWN
    outage = {workload.compared for workload in context.failing.in_registry_outage}
    nodes = {name for revision in outage for name in revision.failing_on}
    spread = (
        f"Pulls fail for {counted(len(outage), 'workload')} on {counted(len(nodes), 'node')}, "
        f"so the likely cause is a registry or the way to it: {listed(sorted(found.workload for found in outage))}."
    )
    for workload in workloads:
        is_in_outage = workload.compared in outage
        example, known = max(
            ((failure, _recognised(failure)) for failure in workload.failures[:_WORKLOADS_SHOWN]),
            key=lambda pair: (pair[0].is_proven, bool(pair[0].cause), len(pair[0].evidence)),
        )
        yield Fault(
            workload.subject,
            _summary(workload, example) + (f" {known.meaning}" if known and example.is_proven else ""),
            (*example.evidence, *([spread] if is_in_outage else _comparison(context, workload))),
            Remedy(known.advice if known else advice, confirm=example.command),
            Certainty.PROVEN if example.is_proven else Certainty.SUSPECTED,
            Severity.CRITICAL if workload.is_down else None,
            related=tuple(failure.pod.subject for failure in workload.failures),
            because=tuple(_causes(context, workload)),
            alike=known.meaning if known and (is_widespread or is_in_outage) else None,
            stage=known.known.stage if known else None,
        )


def _recognised(failure: PodFailure) -> RecognisedMessage | None:
    entries = [known for known in kubelet.MESSAGES if known.code == failure.code]
    return next(filter(None, (recognise(entries, message) for message in failure.messages)), None)


def _summary(workload: FailingWorkload, example: PodFailure) -> str:
    if workload.subject == example.pod.subject:
        return f"{workload.subject} is {example.state}."
    count, revision = len(workload.failures), workload.compared.revision
    failing = f"{counted(count, 'pod')} of {workload.subject}{f', {revision},' if revision else ''}"
    rest = f"{workload.serving:,} of its {workload.pods:,} {'serves' if workload.serving == 1 else 'serve'}"
    rest = "none serves" if workload.is_down else rest if workload.serving else ""
    return f"{failing} {'is' if count == 1 else 'are'} {example.state}{f'; {rest}' if rest else ''}."


def _comparison(context: RuleContext, workload: FailingWorkload) -> Iterator[str]:
    compared = workload.compared
    if not (workload.has_all_pods or compared.serving_on):
        yield "Not all of its pods were read, so it cannot be told whether a node or the workload is at fault."
        return
    if blamed := _blamed_nodes(context, workload):
        yield f"Other workloads fail on {listed(blamed)} too."
    if workload.is_new_revision and len(compared.failing_on) == 1 and not blamed:
        yield f"Only older pods of another revision serve, so {compared.revision or 'the new one'} is the likely cause."
        return
    if len(blamed) < len(compared.failing_on):
        yield who_is_at_fault(compared)
    zone = _zone_of(context, compared.failing_on) if len(compared.failing_on) > 1 and compared.serving_on else None
    if zone and all(_zone_of(context, [name]) != zone for name in compared.serving_on):
        yield f"It fails only in zone {zone}, and serves only outside it."
    if workload.serving and not compared.serving_on:
        yield "The pods that serve are of another revision."


def _blamed_nodes(context: RuleContext, workload: FailingWorkload) -> list[str]:
    faulty, compared = context.failing.nodes, workload.compared
    return [name for name in sorted(compared.failing_on) if name in faulty and compared in faulty[name].explains]


def _causes(context: RuleContext, workload: FailingWorkload) -> Iterator[tuple[str, str]]:
    """A node's fault explains a workload only if it can explain every pod of it that fails."""
    compared = workload.compared
    yield "claim-unbound", context.owners.owner_chain(workload.failures[0].pod)[-1]
    blamed = _blamed_nodes(context, workload)
    if len(blamed) == len(compared.failing_on):
        yield _NODE_FAILS, f"node/{blamed[0]}"
    elif len(compared.failing_on) == 1 and compared.node_role is not NodeRole.NEVER:
        (node,) = compared.failing_on
        if compared.serving_on and node not in compared.serving_on:
            yield from ((code, f"node/{node}") for code in _NODE_CAUSES)
