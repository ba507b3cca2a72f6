"""Machines of OpenShift or Cluster API that get no instance or no node, or have lost one."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta

from muster.engines.kubernetes.cluster import Cluster
from muster.engines.kubernetes.controllers.creation_failures import newest_events
from muster.engines.kubernetes.controllers.machine_controller import ASSUMED_RELEASE, skips_missing_node
from muster.engines.kubernetes.controllers.node_remediation import METAL3
from muster.engines.kubernetes.objects.cluster_api import ClusterApiMachine
from muster.engines.kubernetes.objects.csr import CSR, CertificatePurpose
from muster.engines.kubernetes.objects.event import FAILED_CREATE, Event
from muster.engines.kubernetes.objects.kinds import KINDS
from muster.engines.kubernetes.objects.machine import SKIP_DRAIN, Machine
from muster.engines.kubernetes.objects.metadata import find_condition
from muster.engines.kubernetes.rules.context import RuleContext
from muster.engines.kubernetes.rules.node_remediation import is_remediated
from muster.model.finding import Certainty, Remedy, Severity, Unknown
from muster.model.rule import Fault, rule
from muster.text.secret_redaction import without_secrets
from muster.text.wording import format_duration, listed, shell

ORDER = 20
_CSR = "CertificateSigningRequest"
_SPOT = "machine.openshift.io/interruptible-instance"
_REMEDIATED = "A health check is having its host rebooted. Let that end, or pause the check and withdraw its request."
_CONTROL_PLANE_SIZE = 3
"""If this many Machines all lack their Nodes, the lists are probably from different clusters."""

AnyMachine = Machine | ClusterApiMachine


def unpaused_machines(cluster: Cluster) -> list[AnyMachine]:
    """Controllers skip a paused Machine, so its lack of progress is intended."""
    return [machine for machine in cluster.every_machine if not machine.is_paused]


def timeout_for(machine: AnyMachine, usual: timedelta, context: RuleContext) -> timedelta:
    return max(usual, context.thresholds.bare_metal) if machine.is_bare_metal else usual


def failing_conditions(machine: AnyMachine, *types: str) -> Iterator[str]:
    """The failures that its controllers report, in conditions of these types and in the provider's own conditions."""
    own = machine.status.provider_status.conditions if isinstance(machine, Machine) else ()
    for condition in (*(condition for condition in machine.conditions if condition.type in types), *own):
        is_healthy = condition.status == "True" and condition.type != "Deleting" and "Failed" not in condition.reason
        if not is_healthy and (condition.reason or condition.message):
            parts = (f"{condition.type}={condition.status}", condition.reason, without_secrets(condition.message))
            yield ": ".join(filter(None, parts))


def event_evidence(event: Event | None) -> tuple[str, ...]:
    return (f"Event {event.reason}: {without_secrets(event.message)}",) if event else ()


def sibling_key(machine: AnyMachine, *cause: str) -> str | None:
    """For `Fault.alike`: Machines of one set that fail in the same way share a cause."""
    owner = machine.metadata.controller
    return " ".join((machine.metadata.namespace, owner.name, *cause)) if owner else None


def machine_remedy(machine: AnyMachine, advice: str) -> Remedy:
    tool, kind = ("oc", "Machine") if isinstance(machine, Machine) else ("kubectl", "ClusterApiMachine")
    meta = machine.metadata
    return Remedy(advice, confirm=shell(tool, "describe", KINDS[kind].resource, meta.name, "-n", meta.namespace))


@rule("machine-node-gone", Severity.CRITICAL, about=["machine", "machineset"])
def deleting_machine_without_node(context: RuleContext) -> Iterator[Fault | Unknown]:
    """A Machine cannot finish deleting, because the Node that it must drain no longer exists.

    OpenShift 4.4 and later do not wait for a missing Node, so there the deletion is reported as stalled. The last
    moments of a normal deletion are not reported. A Node counts as gone only if all Nodes were read.
    """
    cluster = context.cluster
    for machine in cluster.machines:
        deleting = cluster.since(machine.metadata.deletion_timestamp)
        if deleting < context.thresholds.machine_deleting or not machine.metadata.finalizers or machine.is_drained:
            continue
        if machine.is_paused or not machine.node_name or machine.node_name in cluster.node_named:
            continue
        if not cluster.is_complete("Node"):
            yield cluster.unread("Node", machine.subject)
            continue
        if skips_missing_node(context.release, machine):
            continue
        yield Fault(
            machine.subject,
            f"It has been deleting for {format_duration(deleting)}, and the Node that it must drain no longer exists.",
            tuple(_missing_node_evidence(machine, context)),
            _missing_node_remedy(machine),
            because=(("machine-hook-held", machine.subject),),
        )


def _missing_node_evidence(machine: Machine, context: RuleContext) -> Iterator[str]:
    yield f"Its nodeRef names {machine.node_name}, which is not in the list of Nodes."
    yield f"It is not marked Drained, and {listed(machine.metadata.finalizers)} still holds it."
    if state := machine.metadata.annotations.get("machine.openshift.io/instance-state"):
        yield f"Its instance was last seen {state}."
    if skips_missing_node(context.release, machine) is None:
        yield (
            f"This assumes {ASSUMED_RELEASE}, but the cluster runs {context.release}. "
            "Later releases do not wait for a missing Node: there, check that the Machine controller is running."
        )


def _missing_node_remedy(machine: Machine) -> Remedy:
    """Skipping the drain skips the pre-drain hooks too, and one of those keeps etcd's quorum."""
    confirm = shell("oc", "get", "node", machine.node_name)
    hooks = machine.spec.lifecycle_hooks
    if held := [f"{hook.name} (of {hook.owner})" for hook in (*hooks.pre_drain, *hooks.pre_terminate)]:
        advice = f"Have the owner release the hook {listed(held)}. Do not skip the drain, which skips pre-drain hooks."
    elif machine.is_control_plane:
        advice = "This is a control-plane Machine: replace its etcd member first. Do not skip its drain before that."
    elif SKIP_DRAIN in machine.metadata.annotations:
        advice = "Its drain is already skipped. Read the machine controller's log, and check the provider."
    else:
        advice = f"Confirm that the Node is gone, then set {SKIP_DRAIN}. The controller will destroy the instance."
        return Remedy(advice, shell("muster", "fix", machine.subject), confirm)
    return Remedy(advice, confirm=confirm)


@rule("machine-never-joined", Severity.WARNING, about=["machine", "machineset"])
def provisioned_machine_without_node(context: RuleContext) -> Iterator[Fault | Unknown]:
    """A Machine has an instance, but no node has joined the cluster from it.

    Bare metal is given longer to boot. A paused Machine is not reported.
    """
    cluster = context.cluster
    for machine in unpaused_machines(cluster):
        age = cluster.since(machine.metadata.creation_timestamp)
        if machine.status.phase != "Provisioned" or machine.node_name or machine.is_deleting:
            continue
        if age < timeout_for(machine, context.thresholds.machine_joining, context):
            continue
        summary = f"It was created {format_duration(age)} ago and has an instance, but no node has joined."
        phase = "Its phase is Provisioned, and it has no nodeRef."
        if isinstance(machine, ClusterApiMachine):
            # Its Node and its certificate requests are in the workload cluster, which may not be this one.
            advice = (
                f"Look for its Node in the cluster {machine.spec.cluster_name}. If it is there, compare the providerID "
                "of the two. If not, read the instance's console log for a failed boot or join."
            )
            evidence = (phase, *dict.fromkeys(failing_conditions(machine, "NodeHealthy")))
            yield Fault(machine.subject, summary, evidence, machine_remedy(machine, advice), alike=sibling_key(machine))
            continue
        requests = [
            request
            for request in context.unissued_csrs
            if request.csr.purpose is CertificatePurpose.CLIENT and request.node_name in machine.internal_names
        ]
        if not requests and not cluster.is_complete(_CSR):
            yield cluster.unread(_CSR, machine.subject)
            continue
        progress, advice = _join_progress(machine, cluster, context.client_requests)
        causes = tuple((request.code, request.csr.subject) for request in requests)
        yield Fault(machine.subject, summary, (phase, progress), machine_remedy(machine, advice), because=causes)


def _join_progress(machine: Machine, cluster: Cluster, client_requests: Mapping[str, Sequence[CSR]]) -> tuple[str, str]:
    if named := [name for name in machine.internal_names if name in cluster.node_named]:
        advice = "Compare the providerID and InternalIP of the two: the link needs one of them to match."
        return f"The Node {named[0]} has its name, but is not linked to it.", advice
    own = [csr for name in machine.internal_names for csr in client_requests.get(name, ())]
    if newest := max(own, key=lambda csr: csr.metadata.age_order, default=None):
        if newest.is_issued:
            advice = "The instance has booted. Read its kubelet's log to see why it registers no Node."
            return f"Its kubelet was issued a certificate, by {newest.name}.", advice
        return f"Its kubelet has only just asked for a certificate, by {newest.name}.", "Check again in a few minutes."
    unmatched = [
        name
        for name, requests in client_requests.items()
        if name not in cluster.node_named and name not in cluster.machines_called and requests[-1].is_pending
    ]
    hint = f" Some are for names that no Machine has: {listed(unmatched)}." if unmatched else ""
    advice = "Read the instance's console log: look for a failed boot or ignition, or a wrong host name."
    return f"No certificate request in its name is waiting.{hint}", advice


@rule("machine-provisioning-stuck", Severity.WARNING, about=["machine", "machineset"])
def machine_without_instance(context: RuleContext) -> Iterator[Fault]:
    """The provider has not created a Machine's instance.

    A new or paused Machine is not reported. Bare metal is given longer.
    """
    failures = newest_events(context.cluster, FAILED_CREATE)
    for machine in unpaused_machines(context.cluster):
        if machine.is_deleting or not _lacks_instance(machine):
            continue
        age = context.cluster.since(machine.metadata.creation_timestamp)
        if age < timeout_for(machine, context.thresholds.machine_provisioning, context):
            continue
        phase = "Its phase is Provisioning, and it has no providerID."
        advice = "Fix the error that the provider reports: most often quota, capacity or credentials."
        if not machine.status.phase:
            phase = "It has no phase and no providerID."
            advice = "Check that the machine controller is running, and read its log."
        conditions = dict.fromkeys(failing_conditions(machine, "InstanceExists", "InfrastructureReady"))
        yield Fault(
            machine.subject,
            f"It was created {format_duration(age)} ago, and still has no instance.",
            (phase, *conditions, *event_evidence(failures.get(machine.subject))),
            machine_remedy(machine, advice),
            alike=sibling_key(machine, machine.status.phase),
        )


def _lacks_instance(machine: AnyMachine) -> bool:
    if machine.spec.provider_id or machine.node_name:
        return False
    if isinstance(machine, ClusterApiMachine):
        # It is Pending until it has bootstrap data, which a worker gets only once its control plane is up.
        return machine.status.phase == "Provisioning"
    has_address = any(address.address for address in machine.status.addresses)
    return machine.status.phase in ("", "Provisioning") and not has_address


@rule("machine-failed", Severity.WARNING, about=["machine", "machineset"])
def failed_machine(context: RuleContext) -> Iterator[Fault]:
    """A Machine has failed permanently: its spec was rejected, or its instance no longer exists.

    A Machine that is being deleted is not reported, nor is a spot instance that has only just been reclaimed.
    """
    for machine in context.cluster.every_machine:
        status = machine.status
        if status.phase != "Failed" or machine.is_deleting:
            continue
        is_held = is_remediated(machine, context)
        exists = find_condition(machine.conditions, "InstanceExists")
        missing = exists if exists and exists.reason == "InstanceMissing" else None
        gone_for = context.cluster.since(missing.last_transition_time) if missing else None
        if gone_for is not None and gone_for < context.thresholds.machine_deleting and _is_spot(machine):
            continue
        error = ": ".join(filter(None, (status.error_reason, without_secrets(status.error_message))))
        yield Fault(
            machine.subject,
            "It has failed for good: its instance has vanished." if missing else "It has failed for good.",
            (
                "Its phase is Failed.",
                *filter(None, [error]),
                *failing_conditions(machine, "InstanceExists"),
                *(() if missing else _health_check_evidence(machine, context.cluster)),
            ),
            machine_remedy(machine, _REMEDIATED if is_held else _failure_advice(machine, has_vanished=bool(missing))),
            alike=None
            if is_held
            else sibling_key(machine, status.error_reason, str(bool(missing)), str(machine.is_control_plane)),
        )


def _health_check_evidence(machine: AnyMachine, cluster: Cluster) -> Iterator[str]:
    for check in cluster.health_checks if machine.metadata.controller else ():
        if check.selects(machine.metadata):
            yield f"{check.subject} replaces such Machines, so a bad template shows as an endless run of new ones."


def _is_spot(machine: AnyMachine) -> bool:
    return isinstance(machine, Machine) and _SPOT in (*machine.metadata.labels, *machine.spec.metadata.labels)


def _failure_advice(machine: AnyMachine, *, has_vanished: bool) -> str:
    if machine.is_control_plane:
        return "This is a control-plane Machine: follow the procedure for replacing an etcd member."
    if has_vanished:
        return "Confirm with the provider that the instance is gone, then delete the Machine."
    return "Correct the template that it was created from, then delete the Machine. Otherwise the next one fails too."


@rule("machine-without-node", Severity.WARNING, about=["machine", "machineset"])
def running_machine_without_node(context: RuleContext) -> Iterator[Fault]:
    """An OpenShift Machine is Running, but its Node no longer exists.

    A Node without a Machine is not reported, nor one that remediation has deleted. If no Machine finds its Node, the
    lists may be from different clusters.
    """
    cluster = context.cluster
    is_linked = any(name in cluster.node_named for name in cluster.machines_of)
    for machine in cluster.machines:
        name = machine.node_name
        if machine.status.phase != "Running" or machine.is_deleting or not name or not cluster.lacks_node(name):
            continue
        # A young Machine's Node may have joined after the Nodes were read. A Lease is deleted with its Node.
        is_young = cluster.since(machine.metadata.creation_timestamp) < context.thresholds.machine_joining
        if is_young or name in cluster.renewals or is_remediated(machine, context):
            continue
        evidence = [f"Its nodeRef names {name}, which is not in the list of Nodes."]
        if not is_linked:
            evidence.append("No Machine's Node is in that list. Check that both lists are from one cluster.")
        otherwise = "replace its etcd member" if machine.is_control_plane else "delete the Machine"
        advice = f"If the instance is up, restart its kubelet, which registers the Node again. If not, {otherwise}."
        confirm = shell("oc", "get", "node", name)
        if machine.is_bare_metal and not cluster.is_complete(METAL3):
            advice = "First see whether a Metal3Remediation is rebooting its host, which deletes the Node on purpose."
            confirm = KINDS[METAL3].command
        yield Fault(
            machine.subject,
            f"It is Running, but its Node {name} does not exist.",
            tuple(evidence),
            Remedy(advice, confirm=confirm),
            Certainty.PROVEN if is_linked else Certainty.SUSPECTED,
            Severity.INFO if not is_linked and len(cluster.machines_of) >= _CONTROL_PLANE_SIZE else None,
            alike=None if is_linked else "unlinked",
        )
