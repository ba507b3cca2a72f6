"""Nodes that a health check is having rebooted, and remediations that do not end."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta

from muster.engines.kubernetes.controllers.node_remediation import NodeRemediation
from muster.engines.kubernetes.objects.cluster_api import ClusterApiMachine
from muster.engines.kubernetes.objects.machine import Machine
from muster.engines.kubernetes.objects.node import Node
from muster.engines.kubernetes.rules.context import RuleContext
from muster.model.finding import Certainty, Remedy, Severity
from muster.model.rule import Fault, rule
from muster.text.wording import format_duration

ORDER = 45
_STALLED = "remediation-stalled"
_ABOUT = ["node", "machine", "machineset"]


@dataclass(frozen=True)
class _Target:
    """What is being remediated: a Node, or a Machine that has none here."""

    subject: str
    node: Node | None
    machines: tuple[str, ...]
    remediation: NodeRemediation


def _targets(context: RuleContext) -> Iterator[_Target]:
    cluster = context.cluster
    for node in cluster.nodes:
        machines = context.machines_on(node)
        if found := context.remediators.of(node, machines):
            yield _Target(node.subject, node, tuple(machine.subject for machine in machines), found)
    for machine in cluster.every_machine:
        if not _node_of(machine, context) and (found := context.remediators.of(None, [machine])):
            yield _Target(machine.subject, None, (), found)


def _node_of(machine: Machine | ClusterApiMachine, context: RuleContext) -> Node | None:
    node = context.cluster.node_named.get(machine.node_name)
    return node if node and machine in context.machines_on(node) else None


def remedy_while_remediated(node: Node, context: RuleContext) -> Remedy | None:
    """For the other faults of a node, in place of advice to delete, taint or retire it."""
    found = context.remediators.under_way(node, context.machines_on(node))
    return _remedy(found, is_stalled=bool(_stall(found, node, context))) if found else None


def is_remediated(machine: Machine | ClusterApiMachine, context: RuleContext) -> bool:
    return context.remediators.under_way(_node_of(machine, context), [machine]) is not None


def _remedy(remediation: NodeRemediation, *, is_stalled: bool) -> Remedy:
    by = remediation.by
    if remediation.has_failed:
        advice = f"Check the host's power, management controller and console: {by} will not try again."
    elif is_stalled:
        advice = (
            f"Read the log of {by}, and check the host's power, management controller and console. "
            "To take over, first pause the health check and withdraw its request, or the host may start at any time."
        )
    else:
        advice = f"Leave it alone while {by} remediates it: that frees its pods and restarts the host."
    return Remedy(advice, confirm=remediation.command)


def _lasted(remediation: NodeRemediation, node: Node | None, context: RuleContext) -> timedelta | None:
    """Annotations have no time. A health check acts some minutes after the node stops being Ready."""
    cluster = context.cluster
    if remediation.began:
        return cluster.since(remediation.began)
    if node and not node.is_ready and (changed := cluster.readiness_changed(node)):
        return cluster.since(changed) - context.thresholds.node_down
    return None


def _stall(remediation: NodeRemediation, node: Node | None, context: RuleContext) -> str | None:
    """What shows that it will not end by itself."""
    if remediation.has_failed:
        return "has given up"
    if remediation.deadline:
        late = context.cluster.since(remediation.deadline)
        return f"passed its own deadline {format_duration(late)} ago" if late > timedelta(0) else None
    lasted = _lasted(remediation, node, context)
    is_late = lasted is not None and lasted >= context.thresholds.machine_held
    return f"has not finished after {format_duration(lasted)}" if lasted and is_late else None


@rule("remediation-in-progress", Severity.INFO, about=_ABOUT)
def node_being_remediated(context: RuleContext) -> Iterator[Fault]:
    """Metal3 or medik8s is rebooting an unhealthy node, and may delete its Node meanwhile.

    It is a warning if the Node is gone and nothing shows since when.
    """
    for target in _targets(context):
        found = target.remediation
        if _stall(found, target.node, context):
            continue
        is_undated = not (target.node or found.began or found.deadline)
        doubt = ("Nothing shows since when. If this lasts, check the host's power and console.",)
        yield Fault(
            target.subject,
            f"It is being rebooted by {found.by}{'' if target.node else ', which deletes its Node on purpose'}.",
            (found.sign, *(doubt if is_undated else ())),
            _remedy(found, is_stalled=False),
            severity=Severity.WARNING if is_undated else None,
            related=target.machines,
            because=(("node-down", target.subject),),
        )


@rule(_STALLED, Severity.WARNING, about=_ABOUT)
def remediation_does_not_end(context: RuleContext) -> Iterator[Fault]:
    """The reboot of an unhealthy node has failed, has passed its deadline, or has lasted half an hour.

    One that a health check has escalated to another is not reported, nor is one whose Machine is being deleted.
    """
    for target in _targets(context):
        found = target.remediation
        if stall := _stall(found, target.node, context):
            yield Fault(
                target.subject,
                f"Its remediation by {found.by} {stall}.",
                (found.sign,),
                _remedy(found, is_stalled=True),
                Certainty.PROVEN if found.has_failed or found.deadline or found.began else Certainty.SUSPECTED,
                related=target.machines,
                because=(("node-down", target.subject),),
                explains=(("machine-without-node", target.subject),),
            )
