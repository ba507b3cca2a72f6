"""The faults that pasted rows of nodes, Machines and certificate requests show, and the scheduler's refusals.

Their codes are those of the full rules, which describe them. Where a part of a node's description has the times that
those rules need, they judge it themselves.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from msgspec.structs import replace

from muster.engines.common.known_messages import recognise
from muster.engines.common.rule_discovery import declared_rules
from muster.engines.kubernetes import rules
from muster.engines.kubernetes.input.pastes.paste_context import CodedFault, PasteRuleContext, command_for
from muster.engines.kubernetes.input.pastes.pasted_rows import (
    MachineRow,
    NodeRow,
    PodRow,
    RequestRow,
)
from muster.engines.kubernetes.messages import scheduler
from muster.engines.kubernetes.messages.catalogue import CATALOGUE
from muster.engines.kubernetes.objects.csr import CertificatePurpose, node_name_of_user
from muster.engines.kubernetes.objects.kinds import KINDS
from muster.engines.kubernetes.objects.metadata import find_condition
from muster.engines.kubernetes.objects.node import UNINITIALIZED
from muster.engines.kubernetes.objects.node_conditions import PRESSURES
from muster.engines.kubernetes.rules.context import RuleContext
from muster.model.finding import Certainty, Remedy, Severity, Stage, Unknown
from muster.model.rule import Fault, rule
from muster.text.secret_redaction import quoted_message, without_secrets
from muster.text.wording import format_duration, listed, shell

_FEW_NODES = 3
_NO_NEW_NODE = ("NotTriggerScaleUp", "FailedScaleUp", "FailedScheduling")
"""The reasons of the autoscaler's events, and of Karpenter's."""
_NO_TIME = timedelta(0)


def partly_described_faults(context: PasteRuleContext) -> Iterator[CodedFault]:
    full = RuleContext(context.partly_described, context.thresholds)
    for each in declared_rules(rules.__name__) if full.cluster.nodes else ():
        for fault in each.evaluate(full) if "node" in each.about else ():
            if isinstance(fault, Fault):
                yield (
                    each.code,
                    replace(fault, severity=fault.severity or each.severity, stage=fault.stage or each.stage),
                )


def _unready(context: PasteRuleContext) -> list[NodeRow]:
    """A node that is younger than a reboot is still joining. One that has a time is left to the full rule."""
    old = (node for node in context.rows.nodes if node.age is None or node.age >= context.thresholds.node_down)
    return [row for row in old if row.is_ready is False and not context.has_passed(row, _unready_since(row))]


def _unready_since(row: NodeRow) -> datetime | None:
    ready = find_condition(row.conditions, "Ready")
    return ready.last_transition_time if ready else None


@rule("node-down", Severity.WARNING)
def _node_not_ready(context: PasteRuleContext) -> Iterator[Fault]:
    unready = _unready(context)
    many = (f"{len(unready):,} of {len(context.rows.nodes):,} nodes are not Ready. Look for a shared cause first.",)
    for row in unready:
        since, known = _unready_since(row), recognise(CATALOGUE, row.message or "")
        yield Fault(
            row.subject,
            f"It has not been Ready since {since:%Y-%m-%d %H:%M} UTC, which is the latest time in the paste."
            if since
            else "It is not Ready. The paste does not show for how long, so it may only be rebooting.",
            (
                f"Ready says: {quoted_message(row.message)}" if row.message else "The paste shows it as not Ready.",
                *(("It is cordoned too, as during an update.",) if row.is_cordoned else ()),
                *(many if len(unready) > _FEW_NODES else ()),
            ),
            Remedy(
                known.advice if known else "If it stays so, repair its kubelet or its machine.",
                confirm=shell("kubectl", "describe", "node", row.name),
            ),
            Certainty.SUSPECTED,
            alike="many" if len(unready) > _FEW_NODES else None,
        )


@rule("node-pressure", Severity.WARNING)
def _pressure_by_taint(context: PasteRuleContext) -> Iterator[Fault]:
    for row in context.rows.nodes:
        keys = {taint.key for taint in row.taints} if row.is_ready is not False else set()
        for name, pressure in PRESSURES.items():
            if pressure.taint in keys and not find_condition(row.conditions, name):
                yield Fault(
                    row.subject,
                    f"It is tainted for {name}. {pressure.effect}",
                    (f"It has the taint {pressure.taint}. The paste does not show since when.",),
                    Remedy(pressure.advice, confirm=command_for("describe", "node", row)),
                    Certainty.SUSPECTED,
                    alike=row.subject,
                )


@rule("uninitialized-taint", Severity.WARNING)
def _uninitialized_without_times(context: PasteRuleContext) -> Iterator[Fault]:
    for row in context.rows.nodes:
        is_old = row.age is None or row.age >= context.thresholds.node_joining
        for key in (taint.key for taint in row.taints if taint.key in UNINITIALIZED):
            if is_old and not context.has_passed(row, row.created):
                advice = f"Unless it has just joined, repair {UNINITIALIZED[key]}. Do not remove the taint."
                yield Fault(
                    row.subject,
                    f"It still waits for {UNINITIALIZED[key]} to initialize it.",
                    (f"It still has the taint {key}.",),
                    Remedy(advice, confirm=command_for("describe", "node", row)),
                    Certainty.SUSPECTED,
                    alike=key,
                )


@rule("terminating-on-dead-node", Severity.WARNING)
def _terminating_on_unready_node(context: PasteRuleContext) -> Iterator[Fault | Unknown]:
    timed = (row for row in context.rows.nodes if context.has_passed(row, _unready_since(row)))
    unready = {row.name for row in _unready(context)} | ({row.name for row in timed} & context.down)
    for pod in context.rows.pods:
        if pod.status == "Terminating" and pod.node_name in unready:
            yield Fault(
                pod.subject,
                f"It is Terminating on {pod.node_name}, and stays so if that node's kubelet is silent.",
                (),
                Remedy("Bring the kubelet back.", confirm=_get("pod", pod)),
                Certainty.SUSPECTED,
                because=(("node-down", f"node/{pod.node_name}"),),
            )
        elif pod.status == "Pending" and not pod.refusal and _is_older(pod, context.thresholds.replica_pending):
            yield Unknown(pod.subject, "why it is Pending", _get("pod", pod))


def refusal_faults(context: PasteRuleContext) -> Iterator[CodedFault]:
    for pod in context.rows.pods:
        if not pod.refusal or pod.node_name or pod.status not in (None, "Pending") or _awaits_new_node(pod, context):
            continue
        known = recognise(CATALOGUE, pod.refusal)
        others = (event.message for event in reversed(pod.events) if event.reason in _NO_NEW_NODE)
        scaler = next(
            (message for message in others if pod.refusal not in message and "nodes are available" not in message), None
        )
        evidence = (
            f"The scheduler says: {without_secrets(pod.refusal)}",
            scheduler.explained_counts(pod.refusal) or "It names only the first check that each node fails.",
            *([f"No node is added for it: {quoted_message(scaler)}"] if scaler else ()),
        )
        remedy = Remedy(known.advice if known else "Fetch the objects, and ask again.", confirm=_get("pod", pod))
        cause = f" {known.meaning}" if known and known.code != scheduler.UNPLACED else ""
        summary = f"The scheduler found no node for it.{cause}"
        fault = Fault(pod.subject, summary, evidence, remedy, Certainty.SUSPECTED, alike=pod.refusal, stage=Stage.PLACE)
        yield known.code if known else "replica-unplaced", fault


def _awaits_new_node(pod: PodRow, context: PasteRuleContext) -> bool:
    asked = [event.first_age for event in pod.events if event.reason in ("TriggeredScaleUp", "Nominated")]
    has_failed = any(event.reason == "FailedScaleUp" for event in pod.events)
    return (
        not has_failed
        and bool(asked)
        and all(age is not None and age < context.thresholds.node_joining for age in asked)
    )


def _is_older(row: MachineRow | PodRow | RequestRow, limit: timedelta) -> bool:
    return row.age is not None and row.age >= limit


def _get(resource: str, row: MachineRow | PodRow) -> str:
    return command_for("get", resource, row, "-o", "yaml")


def _get_machine(row: MachineRow) -> str:
    return _get(KINDS["Machine" if row.is_openshift else "ClusterApiMachine"].resource, row)


def _machine_fault(row: MachineRow, summary: str, advice: str) -> Fault:
    """A set names its Machines alike but for the end. Only the phase Failed is final, and so needs no second look."""
    return Fault(
        row.subject,
        summary,
        (f"The paste shows {f'the phase {row.phase}' if row.phase else 'no phase'} for it.", *_complaints(row)),
        Remedy(advice, confirm=_get_machine(row)),
        Certainty.PROVEN if row.phase == "Failed" else Certainty.SUSPECTED,
        alike=f"{row.namespace} {row.name.rpartition('-')[0] or row.name}",
    )


def _complaints(row: MachineRow) -> list[str]:
    unmet = (condition.message for condition in row.conditions if condition.status == "False")
    warnings = (event.message for event in reversed(row.events) if event.is_warning)
    said = dict.fromkeys(filter(None, (row.error, *unmet, *warnings)))
    return [f"It says: {quoted_message(message)}" for message in said][:2]


def _overdue(context: PasteRuleContext, limit: timedelta, *phases: str) -> Iterator[tuple[MachineRow, str]]:
    for row in context.rows.machines:
        is_metal = (row.provider_id or "").startswith(("baremetal", "metal3"))
        if row.phase in phases and _is_older(row, max(limit, context.thresholds.bare_metal) if is_metal else limit):
            yield row, format_duration(row.age or _NO_TIME)


@rule("machine-failed", Severity.WARNING)
def _failed(context: PasteRuleContext) -> Iterator[Fault]:
    for row in context.rows.machines:
        if row.phase == "Failed":
            yield _machine_fault(row, "It has failed for good.", "Read the error in its status before you delete it.")


@rule("machine-provisioning-stuck", Severity.WARNING)
def _without_instance(context: PasteRuleContext) -> Iterator[Fault]:
    for row, age in _overdue(context, context.thresholds.machine_provisioning, "", "Pending", "Provisioning"):
        if not (row.provider_id or row.node_name):
            advice = "Read its conditions for what the provider objects to. Bare metal may only be slow."
            yield _machine_fault(row, f"It was created {age} ago, and seems to have no instance.", advice)


@rule("machine-provisioning-stuck", Severity.WARNING)
def _never_linked(context: PasteRuleContext) -> Iterator[Fault]:
    """Cluster API's bootstrap providers name a node after its Machine."""
    nodes = {row.name.partition(".")[0]: row for row in context.rows.nodes}
    for row in context.rows.machines:
        node = nodes.get(row.name) if row.phase in ("Provisioning", "Provisioned") and not row.is_openshift else None
        is_told = not row.provider_id and _is_older(row, context.thresholds.machine_provisioning)
        if node and node.age and node.age >= context.thresholds.machine_joining and not is_told:
            summary = f"It is still {row.phase}, although its node {node.name} joined {format_duration(node.age)} ago."
            advice = "Compare the node's providerID with the Machine's, and read the infrastructure provider's log."
            yield replace(
                _machine_fault(row, summary, advice),
                related=(node.subject,),
                explains=(("machine-never-joined", row.subject),),
            )


@rule("machine-never-joined", Severity.WARNING)
def _without_node(context: PasteRuleContext) -> Iterator[Fault | Unknown]:
    for row in context.rows.machines:
        if row.phase == "Provisioned" and not row.node_name:
            reason = "it has an instance, and may still be booting or waiting for a certificate"
            yield Unknown(row.subject, "whether its node joins in time", _get_machine(row), reason)
    for row, age in _overdue(context, context.thresholds.machine_joining, "Provisioned"):
        advice = "Look for a pending certificate request, then at its console log. Bare metal may only be slow."
        yield _machine_fault(row, f"It was created {age} ago and has an instance, but no node has joined.", advice)


@rule("machine-without-node", Severity.WARNING)
def _running_without_node(context: PasteRuleContext) -> Iterator[Fault]:
    for row, _ in _overdue(context, context.thresholds.machine_joining, "Running"):
        if context.seems_to_lack(row.node_name):
            summary = f"It is Running, but its Node {row.node_name} is not among the nodes."
            yield _machine_fault(
                row, summary, "Confirm that the Node is gone. If the instance lives, restart its kubelet."
            )


@rule("machine-node-gone", Severity.WARNING)
def _deleting_without_node(context: PasteRuleContext) -> Iterator[Fault | Unknown]:
    cluster = context.cluster
    late = [
        MachineRow(
            name=machine.name, namespace=machine.metadata.namespace, phase="Deleting", node_name=machine.node_name
        )
        for machine in (() if cluster.is_complete("Node") else cluster.machines)
        if cluster.since(machine.metadata.deletion_timestamp) >= context.thresholds.machine_deleting
        and not machine.is_drained
    ]
    for row in (*late, *context.rows.machines):
        if row.phase == "Deleting" and context.seems_to_lack(row.node_name):
            yield Fault(
                row.subject,
                "It is being deleted, and the Node that it must drain seems to be gone.",
                (
                    f"{row.node_name} is not among the nodes shown.",
                    "The last moments of any deletion look the same.",
                    "That holds a deletion only before OpenShift 4.4. On later releases, suspect the controller.",
                ),
                Remedy("If it stays, ask again on the live cluster.", confirm=_get_machine(row)),
                Certainty.SUSPECTED,
            )
        elif row.phase == "Deleting" and row.subject in context.rows.by_subject:
            yield Unknown(row.subject, "how long it has been deleting, and what holds it", _get_machine(row))


def _is_from_node(row: RequestRow) -> bool:
    """Before Kubernetes 1.18 a table has no signers, and only the requestor tells."""
    if row.signer:
        return row.purpose is not None
    return bool(node_name_of_user(row.requestor or "")) or "bootstrap" in (row.requestor or "")


def _requests_by_sender(context: PasteRuleContext) -> Iterator[list[RequestRow]]:
    """Each sender's requests that no issued one supersedes, newest first. Many hosts share a bootstrap account."""
    sent: defaultdict[tuple[str | None, CertificatePurpose | None], list[RequestRow]] = defaultdict(list)
    for row in sorted(filter(_is_from_node, context.rows.requests), key=lambda request: request.age or _NO_TIME):
        sent[row.requestor, row.purpose].append(row)
    for (sender, _), rows in sent.items():
        issued = [
            row.age
            for row in rows
            if "Issued" in row.conditions and row.age is not None and node_name_of_user(sender or "")
        ]
        cutoff = min(issued, default=timedelta.max)
        yield [row for row in rows if "Issued" not in row.conditions and (row.age or _NO_TIME) <= cutoff]


def _request_fault(rows: Sequence[RequestRow], state: str, advice: str, *, is_proven: bool) -> Fault:
    row, oldest = rows[0], max(row.age or _NO_TIME for row in rows)
    node = node_name_of_user(row.requestor or "")
    sent = f"{len(rows):,} such requests, the first" if rows[1:] else "it"
    what = " ".join(filter(None, ("The", row.purpose, "certificate request", node and f"for {node}")))
    return Fault(
        row.subject,
        f"{what} {state}.",
        (
            f"{row.requestor or 'Its sender'} sent {sent} {format_duration(oldest)} ago.",
            *(() if node else ("A table does not name the host behind a bootstrap request.",)),
        ),
        Remedy(advice, confirm=shell("kubectl", "get", "csr", row.name, "-o", "yaml")),
        Certainty.PROVEN if is_proven and node else Certainty.SUSPECTED,
        related=(*(row.subject for row in rows[1:]), *([f"node/{node}"] if node else ())),
    )


@rule("csr-pending", Severity.WARNING)
def _pending(context: PasteRuleContext) -> Iterator[Fault]:
    series = ([row for row in rows if "Pending" in row.conditions] for rows in _requests_by_sender(context))
    late = [rows for rows in series if any(_is_older(row, context.thresholds.certificate_pending) for row in rows)]
    advice = "Do not approve it unchecked: the table does not show the names that it asks for."
    faults = [_request_fault(rows, "is pending, and a table cannot tell why", advice, is_proven=True) for rows in late]
    if len(faults) > _FEW_NODES:
        summary = (
            f"{len(faults):,} senders are waiting: {listed([rows[0].requestor or rows[0].name for rows in late])}."
        )
        faults = [replace(fault, evidence=(*fault.evidence, summary), alike="many") for fault in faults]
    yield from faults


@rule("csr-approved-not-issued", Severity.WARNING)
def _not_issued(context: PasteRuleContext) -> Iterator[Fault]:
    for rows in filter(None, _requests_by_sender(context)):
        old = [row for row in rows if _is_older(row, context.thresholds.certificate_pending)]
        if old and {"Denied", "Failed"} & set(rows[0].conditions):
            advice = "Read its conditions for the reason, then restart the kubelet so that it asks again."
            yield _request_fault(rows[:1], f"is marked {listed(rows[0].conditions)}", advice, is_proven=True)
        elif unsigned := [row for row in old if row.conditions == ("Approved",)]:
            advice = "Unless it was approved just now, repair the signer, which runs in the controller manager."
            yield _request_fault(unsigned, "was approved, but no certificate was issued", advice, is_proven=False)
