"""Nodes that are down, alone or most at once, or have been replaced, and the pods that are stuck on them."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from statistics import median_high

from muster.engines.common.findings import apply_rules
from muster.engines.common.known_messages import recognise
from muster.engines.common.mass_outage import find_mass_outage
from muster.engines.kubernetes.cluster import Cluster
from muster.engines.kubernetes.controllers.eviction import is_mirror
from muster.engines.kubernetes.controllers.machine_config_operator import NodeUpdate
from muster.engines.kubernetes.controllers.machine_controller import skips_missing_node
from muster.engines.kubernetes.messages.nodes import NOT_READY
from muster.engines.kubernetes.objects.machine import DeletionStage, Machine
from muster.engines.kubernetes.objects.node import OUT_OF_SERVICE, Node
from muster.engines.kubernetes.objects.node_conditions import pressure_of, problem_of
from muster.engines.kubernetes.objects.pod import Pod
from muster.engines.kubernetes.rules.context import RuleContext
from muster.engines.kubernetes.rules.node_remediation import remedy_while_remediated
from muster.engines.kubernetes.version_differences import Quirk
from muster.grouping import group_by, group_by_each
from muster.model.finding import Certainty, Finding, Remedy, Severity, Unknown
from muster.model.rule import Fault, Rule, rule
from muster.text.accept_flags import unless_machine_is_off
from muster.text.secret_redaction import quoted_message
from muster.text.wording import counted, format_duration, listed, shell

ORDER = 10
_EXPIRED = "client-csr-existing-node"


@rule("superseded-node", Severity.WARNING, about=["node", "upgrade"])
def node_registered_again(context: RuleContext) -> Iterator[Fault]:
    """A machine has joined again under another name, and its old Node still exists.

    Clones that run side by side are not reported, nor are Nodes that share only an address, or a blank or masked ID.
    """
    sharing = group_by_each(context.cluster.nodes, _identities)
    for old in context.cluster.nodes:
        for field, value in () if old.is_ready else _identities(old):
            if new := _successor(old, field, sharing[field, value], context):
                yield Fault(
                    old.subject,
                    f"Its machine has joined again as {new.name}, and this Node is left over.",
                    (f"Both have the {field} {value}.", f"Of the two only {new.name}, the newer, is Ready."),
                    remedy_while_remediated(old, context)
                    or Remedy(
                        "Delete the old Node only, and pin the machine's host name.",
                        shell("muster", "fix", old.subject) if field == "providerID" else None,
                        shell("kubectl", "get", "node", old.name, new.name, "-o", "wide"),
                    ),
                    related=(new.subject,),
                )
                break


def _identities(node: Node) -> Iterator[tuple[str, str]]:
    """Firmware leaves UUIDs all zeros or ones, and archives mask them with x."""
    uuid = node.status.node_info.system_uuid.lower()
    if node.has_usable_provider_id:
        yield "providerID", node.spec.provider_id
    if uuid.strip("x0f-") and uuid not in ("03000200-0400-0500-0006-000700080009", "not settable", "not present"):
        yield "systemUUID", uuid


def _successor(old: Node, field: str, sharing: Sequence[Node], context: RuleContext) -> Node | None:
    """An ID that two live nodes have had at the same time identifies no machine: clones share a systemUUID."""
    live = [node for node in sharing if node.is_ready]
    if len(live) != 1:
        return None
    new = live[0]
    joined, created = new.metadata.creation_timestamp, old.metadata.creation_timestamp
    if joined is None or created is None or joined < created:
        return None
    if field == "providerID":
        return new
    if old.spec.provider_id and new.spec.provider_id and old.spec.provider_id != new.spec.provider_id:
        return None
    ready = old.condition("Ready")
    posted = context.cluster.kubelet_time(old, ready.last_heartbeat_time if ready else None)
    signs_of_life = (created, posted, context.cluster.renewals.get(old.name))
    return new if max(filter(None, signs_of_life)) - joined < context.thresholds.node_down else None


@rule("node-down", Severity.WARNING, about=["node", "upgrade"])
def node_not_ready(context: RuleContext) -> Iterator[Fault | Unknown]:
    """A node has been unreachable, or has reported that it is not ready, for longer than a reboot takes.

    An old heartbeat or a leftover taint on a Ready node is not reported. Nor is a reboot during an OpenShift update, or
    the shutdown of a drained node whose Machine is being deleted.
    """
    cluster = context.cluster
    rejoining = (request for request in context.unissued_csrs if request.code == _EXPIRED)
    expired = group_by(rejoining, lambda request: request.node_name)
    for node in cluster.nodes:
        if node.condition("Ready") and not node.is_ready and _not_ready_for(node, cluster) <= timedelta(0):
            reason = "the input has no time later than the change; --now sets the time"
            yield Unknown(node.subject, "how long it has not been Ready", describe_node(node), reason)
        down = down_for(node, context)
        machines = cluster.machines_of.get(node.name, ())
        if down is None or (machines and all(_is_shutting_down(machine, context) for machine in machines)):
            continue
        if node.is_silent:
            summary = f"Its kubelet has been silent for {format_duration(down)}."
            advice = f"Bring the machine or its kubelet back. {_fencing_advice(node, context)}"
        else:
            summary = f"Its kubelet has reported for {format_duration(down)} that it is not ready."
            ready = node.condition("Ready")
            cause = recognise(NOT_READY, ready.message) if ready else None
            advice = f"{cause.meaning} {cause.advice}" if cause else "Fix the problem that the kubelet reports."
        yield Fault(
            node.subject,
            summary,
            tuple(_readiness_evidence(node, cluster)),
            remedy_while_remediated(node, context) or _remedy(advice, node, cluster, describe_node(node)),
            related=tuple(machine.subject for machine in machines),
            because=(
                ("superseded-node", node.subject),
                *((request.code, request.csr.subject) for request in expired.get(node.name, ()) if node.is_silent),
                *(("machine-provider-stuck", machine.subject) for machine in machines if len(machines) == 1),
                *(("machine-failed", machine.subject) for machine in machines if len(machines) == 1),
            ),
        )
    yield from _ready_with_stale_lease(context)


def recently_not_ready(context: RuleContext) -> tuple[Finding, ...]:
    """Nodes that are not ready, but may still be rebooting. `why` reports them, and `check` does not."""
    return apply_rules([Rule("node-down", Severity.INFO, _possibly_rebooting)], context)[0]


def _possibly_rebooting(context: RuleContext) -> Iterator[Fault]:
    for node in context.cluster.nodes:
        if node.condition("Ready") and not node.is_ready and down_for(node, context) is None:
            summary = "It is not Ready, and may still be rebooting."
            advice = f"It counts as down after {format_duration(_down_threshold(node, context))}."
            evidence = tuple(_readiness_evidence(node, context.cluster))
            yield Fault(node.subject, summary, evidence, Remedy(advice, confirm=describe_node(node)))


def _is_shutting_down(machine: Machine, context: RuleContext) -> bool:
    """Its Node is deleted only once the provider has destroyed the instance, which takes minutes."""
    is_timely = context.cluster.since(machine.stage_began) < context.thresholds.machine_held
    return machine.is_deleting and machine.stage is DeletionStage.INSTANCE and is_timely


def describe_node(node: Node) -> str:
    return shell("kubectl", "describe", "node", node.name)


def _ready_with_stale_lease(context: RuleContext) -> Iterator[Fault]:
    """Without a node controller, Ready stays True. Leases are compared with their peers, as the input may be old.

    A node that was reported so stays reported once it is marked, or its finding would clear and then appear again.
    """
    cluster = context.cluster
    if not cluster.renewals or cluster.now is None:
        return
    usual = min(cluster.now, median_high(cluster.renewals.values()))
    for node in cluster.nodes:
        ready, renewed = node.condition("Ready"), cluster.renewals.get(node.name)
        is_just_marked = node.is_silent and down_for(node, context) is None
        if not (ready and renewed and (node.is_ready or is_just_marked)):
            continue
        last_heard = max(renewed, cluster.kubelet_time(node, ready.last_heartbeat_time) or renewed)
        last_ready = min(usual, cluster.now - _not_ready_for(node, cluster))
        if last_ready - last_heard >= _down_threshold(node, context):
            silence = format_duration(cluster.since(renewed))
            marked = "It is marked Ready" if node.is_ready else "It was marked Ready until lately"
            yield Fault(
                node.subject,
                f"{marked}, but its kubelet has not renewed its Lease for {silence}.",
                (f"Other nodes renewed theirs {format_duration(usual - renewed)} later.",),
                Remedy(
                    "Check the kubelet and its clock, and the controller manager, which should have marked the node.",
                    confirm=shell("kubectl", "get", "lease", node.name, "-n", "kube-node-lease", "-o", "yaml"),
                ),
                Certainty.SUSPECTED,
            )


def _down_threshold(node: Node, context: RuleContext) -> timedelta:
    is_updating = NodeUpdate(node).annotation("state") == "Working"
    return context.thresholds.node_updating if is_updating else context.thresholds.node_down


def down_for(node: Node, context: RuleContext) -> timedelta | None:
    """None for a node that is ready, or that may still be rebooting."""
    down = _not_ready_for(node, context.cluster)
    return down if down and down >= _down_threshold(node, context) else None


def _not_ready_for(node: Node, cluster: Cluster) -> timedelta:
    ready = node.condition("Ready")
    if ready is None or node.is_ready:
        return timedelta(0)
    return cluster.since(cluster.readiness_changed(node) or cluster.kubelet_time(node, ready.last_heartbeat_time))


def _readiness_evidence(node: Node, cluster: Cluster) -> Iterator[str]:
    if ready := node.condition("Ready"):
        yield f"Ready is {ready.status}" + (f": {quoted_message(ready.message)}" if ready.message else ".")
    stated = ((condition.type, condition.status) for condition in node.status.conditions)
    if faults := ["=".join(pair) for pair in stated if pressure_of(*pair) or problem_of(*pair)]:
        yield f"It {'last reported' if node.is_silent else 'also reports'} {listed(faults, len(faults))}."
    if renewed := cluster.renewals.get(node.name):
        yield f"Its Lease was last renewed {format_duration(cluster.since(renewed))} ago."
    if bound := sum(not pod.is_finished for pod in cluster.pods_on.get(node.name, ())):
        yield f"It still holds {counted(bound, 'pod')}."
    for machine in cluster.machines_of.get(node.name, ()):
        if machine.is_deleting:
            deleting = format_duration(cluster.since(machine.metadata.deletion_timestamp))
            yield f"Its Machine {machine.name} has been deleting for {deleting}."


@rule("terminating-on-dead-node", Severity.CRITICAL, about=["node", "upgrade"])
def pods_terminating_on_silent_node(context: RuleContext) -> Iterator[Fault]:
    """Pods stay Terminating on an unreachable node, because only its kubelet can finish deleting them.

    A pod within its grace period is not reported, nor is a node in a brief reboot.
    """
    cluster = context.cluster
    for node in cluster.nodes:
        if not node.is_silent or down_for(node, context) is None:
            continue
        overdue = [pod for pod in cluster.pods_on.get(node.name, ()) if _overdue(pod, cluster) > timedelta(0)]
        if not overdue:
            continue
        first, *others = sorted(overdue, key=lambda pod: -_overdue(pod, cluster))
        drain = context.drains.get(node.name)
        holds_drain = drain is None or drain.waits_for_dead_pods
        machines = cluster.machines_of.get(node.name, ()) if holds_drain else ()
        deleting = [machine.subject for machine in machines if machine.is_deleting]
        effect = ", so no drain of it can end" if holds_drain else ""
        yield Fault(
            first.subject,
            f"{counted(len(overdue), 'pod')} cannot finish terminating on {node.name}{effect}.",
            (
                f"The grace period of {first.metadata.name} ended {format_duration(_overdue(first, cluster))} ago.",
                "Until its pod is gone, a StatefulSet creates no replacement and volumes stay attached.",
            ),
            remedy_while_remediated(node, context)
            or _remedy(
                f"{_fencing_advice(node, context)} Forcing sooner risks two writers on one volume.",
                node,
                cluster,
                shell("kubectl", "get", "pods", "-A", "--field-selector", f"spec.nodeName={node.name}"),
            ),
            related=(*(pod.subject for pod in others), *deleting),
            because=(("node-down", node.subject),),
        )


def _remedy(advice: str, node: Node, cluster: Cluster, confirm: str) -> Remedy:
    """The command leaves out --machine-is-off: the operator must check that and type it, not paste it."""
    is_stuck = any(_overdue(pod, cluster) > timedelta(0) for pod in cluster.pods_on.get(node.name, ()))
    if not (is_stuck and node.is_silent):
        return Remedy(advice, confirm=confirm)
    return Remedy(f"{advice} {unless_machine_is_off(node.name)}", shell("muster", "fix", node.subject), confirm)


def _fencing_advice(node: Node, context: RuleContext) -> str:
    advice = "Only once its machine is known to be off, delete the Node"
    if Quirk.IGNORES_OUT_OF_SERVICE not in context.cluster.quirks:
        return f"{advice} or taint it {OUT_OF_SERVICE}."
    deleting = (machine for machine in context.cluster.machines_of.get(node.name, ()) if machine.is_deleting)
    is_held = any(
        isinstance(machine, Machine) and not skips_missing_node(context.release, machine) for machine in deleting
    )
    return f"{advice}, and then skip the drain of its Machine." if is_held else f"{advice}."


def _overdue(pod: Pod, cluster: Cluster) -> timedelta:
    """A finished pod needs no kubelet to be deleted, and no drain waits for a mirror pod."""
    return timedelta(0) if pod.is_finished or is_mirror(pod) else cluster.since(pod.metadata.deletion_timestamp)


@rule("mass-unreachable", Severity.CRITICAL, about=["node"])
def most_nodes_silent_together(context: RuleContext) -> Iterator[Fault]:
    """Most nodes became unreachable within two minutes, so the cause is in the control plane or the network.

    Nodes that failed at different times, or were being removed or updated, do not count. If the nodes are requesting
    new client certificates, that is reported instead.
    """
    cluster = context.cluster
    outage, total = _outage(context)
    names = {node.name for _, node in outage}
    expired = (request for request in context.unissued_csrs if request.code == _EXPIRED)
    asking = {request.node_name: request.csr for request in expired if request.node_name in names}
    if 2 * len(asking) >= len(outage):
        return
    spread, ago = format_duration(outage[-1][0] - outage[0][0]), format_duration(cluster.since(outage[0][0]))
    subjects = sorted(node.subject for _, node in outage)
    yield Fault(
        "cluster",
        f"{len(outage):,} of {counted(total, 'node')} in service fell silent together.",
        (f"{listed(sorted(names))} turned Ready=Unknown within {spread}, {ago} ago.",),
        Remedy(
            "Check the API server, its load balancer and certificates, and the network to the nodes. "
            "Leave the Nodes and their pods alone: the machines may still be running.",
            confirm=shell("kubectl", "get", "--raw", "/readyz?verbose"),
        ),
        Certainty.PROVEN if cluster.is_complete("Node") else Certainty.SUSPECTED,
        related=tuple(subjects),
        because=tuple((_EXPIRED, csr.subject) for csr in asking.values()),
        explains=tuple(("node-down", subject) for subject in subjects),
    )


def _outage(context: RuleContext) -> tuple[list[tuple[datetime, Node]], int]:
    in_service = [node for node in context.cluster.nodes if not _is_expected_out(node, context)]
    silent = [(time, node) for node in in_service if (time := node.silent_since)]
    reachable = len(in_service) - len(silent)
    if len(silent) <= reachable:
        return [], reachable
    superseded = {fault.subject for fault in node_registered_again.evaluate(context)}
    dated = ((time.timestamp(), (time, node)) for time, node in silent if node.subject not in superseded)
    return find_mass_outage(dated, reachable)


def _is_expected_out(node: Node, context: RuleContext) -> bool:
    is_leaving = node.metadata.deletion_timestamp or node.name in context.drains
    return bool(is_leaving) or NodeUpdate(node).is_under_way
