"""Why the replacement of an OpenShift control-plane Machine does not finish."""

from collections.abc import Iterator
from typing import NamedTuple

from muster.engines.kubernetes.cluster import Cluster
from muster.engines.kubernetes.controllers.control_plane_machine_set import OPERATOR, is_managed, replacements_of
from muster.engines.kubernetes.controllers.node_pools import is_control_plane
from muster.engines.kubernetes.objects.machine import Machine
from muster.engines.kubernetes.objects.metadata import find_condition
from muster.engines.kubernetes.rules.context import RuleContext
from muster.model.finding import Remedy, Severity
from muster.model.rule import Fault, rule
from muster.text.secret_redaction import quoted_message
from muster.text.wording import format_duration, listed, shell

ORDER = 85
_DEGRADED = "control-plane-set-degraded"
_JOIN_FAULTS = ("machine-failed", "machine-provisioning-stuck", "machine-never-joined")
_ADVICE = {
    "FailedReplacement": "Fix what made the new Machine fail, then delete that Machine. Leave the old one alone.",
    "UnmanagedNodes": "Link each control-plane Node to a Machine, or remove its etcd member and the Node.",
    "ExcessIndexes": "Delete the control-plane Machine whose name ends in an index too many.",
    "ExcessUpdatedReplicas": "Delete the older of the two Machines whose names end in the same index.",
    "InvalidStrategy": "Set its strategy to RollingUpdate or OnDelete.",
}


@rule(_DEGRADED, Severity.WARNING, about=["clusteroperator"])
def degraded_control_plane_machine_set(context: RuleContext) -> Iterator[Fault]:
    """OpenShift's ControlPlaneMachineSet is degraded, so it replaces no control-plane Machine.

    It is degraded for a moment whenever a new node joins. That is not reported, nor is an Inactive set.
    """
    cluster = context.cluster
    for operator in cluster.operators:
        degraded = find_condition(operator.status.conditions, "Degraded", "True") if operator.name == OPERATOR else None
        if (
            not degraded
            or (lasted := cluster.since(degraded.last_transition_time)) < context.thresholds.machine_deleting
        ):
            continue
        evidence = [f"Degraded is True, for the reason {degraded.reason}: {quoted_message(degraded.message)}"]
        if degraded.reason == "UnmanagedNodes" and (names := _nodes_without_machines(cluster)):
            evidence.append(f"No Machine refers to {listed(names)}.")
        confirm = shell("oc", "describe", "controlplanemachineset", "cluster", "-n", "openshift-machine-api")
        yield Fault(
            operator.subject,
            f"The ControlPlaneMachineSet has been degraded for {format_duration(lasted)}, and replaces no Machine.",
            tuple(evidence),
            Remedy(_ADVICE.get(degraded.reason, "Fix what it reports."), confirm=confirm),
            because=_join_faults(cluster),
            explains=(("operator-holds-upgrade", operator.subject),),
        )


def _nodes_without_machines(cluster: Cluster) -> list[str]:
    nodes = cluster.nodes if cluster.is_complete("Machine") else ()
    return [node.name for node in nodes if is_control_plane(node) and node.name not in cluster.machines_of]


def _join_faults(cluster: Cluster) -> tuple[tuple[str, str], ...]:
    joining = (new for new in cluster.machines if new.is_control_plane and not (new.is_deleting or new.node_name))
    return tuple((code, new.subject) for new in joining for code in _JOIN_FAULTS)


class HookCause(NamedTuple):
    advice: str
    evidence: tuple[str, ...] = ()
    because: tuple[tuple[str, str], ...] = ()


def etcd_hook_cause(old: Machine, cluster: Cluster) -> HookCause:
    """Why etcd's hook still holds a deleted Machine."""
    replacements = replacements_of(old, cluster.machines)
    because = ((_DEGRADED, f"clusteroperator/{OPERATOR}"), *_join_faults(cluster))
    evidence: tuple[str, ...] = ()
    if joined := [new.node_name for new in replacements if new.node_name]:
        advice = "Find out from the etcd operator why it has not replaced the etcd member."
        evidence = (f"Its replacement has joined as {listed(joined)}.", *_etcd_messages(cluster))
        because += tuple(("node-down", f"node/{name}") for name in joined)
    elif replacements:
        advice = f"Find out why its replacement {listed([new.name for new in replacements])} has not joined."
    elif is_managed(old):
        advice = "Its ControlPlaneMachineSet has created no replacement. Read the log of that set's operator."
    else:
        advice = "Add the replacement control-plane Machine, and let its etcd member join."
    return HookCause(f"{advice} Do not remove the hook.", evidence, because)


def _etcd_messages(cluster: Cluster) -> Iterator[str]:
    for operator in (operator for operator in cluster.operators if operator.name == "etcd"):
        for name in ("Degraded", "Progressing"):
            if condition := find_condition(operator.status.conditions, name, "True"):
                yield f"The etcd operator is {name}: {quoted_message(condition.message)}"
