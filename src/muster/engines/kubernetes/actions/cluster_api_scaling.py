"""The writes that grow a MachineDeployment or remove chosen Machines from it, and whether a Machine may be removed.

The MachineSet deletes as many Machines as it has too many (internal/controllers/machineset/machineset_controller.go).
Unlike OpenShift's it counts those that are being deleted, and takes them first. Next come those that are annotated for
deletion (machineset_deletion_order.go), and older releases rank an unhealthy Machine as high as those. So:

- The chosen Machine is annotated first, and the count is lowered only when all that rank as high are meant to go.
- The write that lowers the count records their UIDs, so a step that is repeated does not lower it twice.
- The count is not lowered while a Machine is being deleted for another reason: the set would take that one instead.
- No Machine is annotated until the set has deleted the last one, so it cannot take them out of order.
"""

from datetime import datetime, timedelta

from muster.engines.kubernetes.actions import cluster_api_machines
from muster.engines.kubernetes.actions.cluster_api_groups import (
    DEPLOYMENT_KIND,
    SET_KIND,
    MachineGroup,
    cluster_obstacle,
    group_of,
    groups,
    is_owned_by,
    resize_obstacle,
    unpause_command,
)
from muster.engines.kubernetes.actions.cluster_api_machines import DELETE_FIRST, KIND
from muster.engines.kubernetes.actions.machine_state import SHRUNK_FOR
from muster.engines.kubernetes.actions.machine_writes import Annotate, Delete, MachineWrite, Resize, must_grow
from muster.engines.kubernetes.actions.node_locks import FIELD_MANAGER
from muster.engines.kubernetes.actions.object_index import ObjectIndex, identity, ref_of
from muster.engines.kubernetes.actions.preconditions import require_own_lock
from muster.engines.kubernetes.controllers.node_pools import is_control_plane
from muster.engines.kubernetes.objects.cluster_api import ClusterApiMachine
from muster.engines.kubernetes.objects.cluster_api_sets import Scalable
from muster.engines.kubernetes.objects.metadata import find_condition
from muster.engines.kubernetes.objects.node import Node
from muster.model.errors import StepRefusedError
from muster.model.observation import MachineState
from muster.model.step import GrowMachineSet, MachineRef
from muster.text.wording import counted, listed, shell

_AGE_TO_TIE = timedelta(days=365)
"""Under Oldest, the rank of a Machine this old has reached the highest that old releases give an annotated one."""


def machine_state(index: ObjectIndex, machine: ClusterApiMachine, now: datetime) -> MachineState:
    group, instance = group_of(index, machine), machine.spec.provider_id
    return MachineState(
        ref=_machine_ref(machine),
        instance=f"the instance {instance}" if instance else "its instance",
        is_deleting=machine.is_deleting,
        cannot_skip_drain="Cluster API does not wait for a Node that is gone",
        cannot_delete=_cannot_delete(index, machine, group, now),
        remediation=_remediation(index, machine),
        deleted_first=tuple(map(_machine_ref, _rivals(group, machine))) if group else (),
        set_name=group.name if group else None,
    )


def _remediation(index: ObjectIndex, machine: ClusterApiMachine) -> str | None:
    found = index.remediators.under_way(_node_of(index, machine), [machine])
    return str(found) if found else None


def _machine_ref(machine: ClusterApiMachine) -> MachineRef:
    return MachineRef(machine.subject, identity(machine.metadata))


def _node_of(index: ObjectIndex, machine: ClusterApiMachine) -> Node | None:
    """The Node that its controller would drain, which goes by name, or any that runs on its instance."""
    return index.nodes.get(machine.node_name) or next(iter(index.nodes_on(machine.spec.provider_id)), None)


def _cannot_delete(
    index: ObjectIndex, machine: ClusterApiMachine, group: MachineGroup | None, now: datetime
) -> str | None:
    meta, node, hooks = machine.metadata, _node_of(index, machine), machine.hooks
    if not cluster_api_machines.is_own(index, machine):
        return "nothing shows that it is this cluster's"
    if machine.is_control_plane or (node and is_control_plane(node)):
        return "it is in the control plane, whose provider must remove its etcd member. Scale or roll out that instead"
    if node and (claimants := cluster_api_machines.machines_of(index, ref_of(node))) != [machine]:
        if machine in claimants:
            return f"{listed([claimant.name for claimant in claimants])} each claim {node.name}"
        return f"its controller would drain and delete {node.name}, which is another machine's Node now"
    if held := _remediation(index, machine) or cluster_obstacle(index, meta.namespace, machine.spec.cluster_name):
        return held
    if machine.is_paused:
        return f"it is paused. To resume it: {unpause_command(KIND, meta, in_spec=False)}"
    by_hand = shell("kubectl", "delete", cluster_api_machines.RESOURCE, machine.name, "-n", meta.namespace)
    if waiting := [hook.name for hook in (*hooks.pre_drain, *hooks.pre_terminate)]:
        return (
            f"the hook {listed(waiting)} would hold it. To leave that to the hook's owner, drain it and run {by_hand}"
        )
    if group:
        return _cannot_shrink(group, machine, now)
    if is_owned_by(meta, "MachineSet"):
        unread = index.unread(SET_KIND) or index.unread(DEPLOYMENT_KIND)
        return f"its set was not read ({unread.command})" if unread else "its set no longer exists"
    # Some providers of MachinePools own their Machines without being their controller.
    if owner := meta.controller or next((found for found in meta.owner_references if found.kind != "Cluster"), None):
        return f"the {owner.kind} {owner.name} would replace it. For that, drain it and run {by_hand}"
    return None


def _cannot_shrink(group: MachineGroup, machine: ClusterApiMachine, now: datetime) -> str | None:
    if machine.is_deleting or machine in group.shrunk_for:
        return None
    if obstacle := resize_obstacle(group):
        return obstacle
    name, wanted, machine_set = group.name, group.scaled.spec.replicas, group.active_sets[0]
    if deleting := [other.name for other in group.staying if other.is_deleting]:
        return f"{name} is replacing {listed(deleting)}, and would take that instead. Try again once it is gone"
    if len(group.staying) != wanted:
        return f"{name} has {counted(len(group.staying), 'Machine')} and wants {wanted}, so it is changing"
    if not group.shrunk_for and (machine_set.spec.replicas != wanted or not _is_observed(group.scaled)):
        return f"Cluster API has not yet acted on the last change to {name}"
    if reason := _below_minimum(group, wanted - 1):
        return reason
    is_by_age = "Oldest" in (machine_set.spec.delete_policy, machine_set.spec.deletion.order)
    for other in group.staying if is_by_age and not _annotation_ranks_first(machine) else ():
        if other.name != machine.name and now - (other.metadata.creation_timestamp or now) > _AGE_TO_TIE:
            return f"{name} could take {other.name} instead, which is over a year old; set its deletePolicy to Random"
    return None


def _below_minimum(group: MachineGroup, count: int) -> str | None:
    if count >= (least := group.scaled.bound("min") or 0):
        return None
    return f"the cluster autoscaler keeps at least {counted(least, 'Machine')} in {group.name}. Lower its minimum first"


def _is_observed(scaled: Scalable) -> bool:
    """Until then, a new template may be about to start a rollout."""
    return scaled.status.observed_generation >= scaled.metadata.generation


def _annotation_ranks_first(machine: ClusterApiMachine) -> bool:
    """In every release that serves v1beta2, which alone has Paused among a Machine's own conditions."""
    return find_condition(machine.status.conditions, "Paused") is not None


def _rivals(group: MachineGroup, machine: ClusterApiMachine) -> list[ClusterApiMachine]:
    """Those that its set could take instead."""
    if machine.is_deleting or machine in group.shrunk_for:
        return []
    others = (other for other in group.staying if other.name != machine.name and not other.is_deleting)
    return [other for other in others if _is_deleted_first(other, _annotation_ranks_first(machine))]


def _is_deleted_first(machine: ClusterApiMachine, only_if_marked: bool) -> bool:
    if DELETE_FIRST in machine.metadata.annotations:
        return True
    checks = (found for found in machine.conditions if found.type in ("NodeHealthy", "HealthCheckSucceeded"))
    has_failed = machine.status.error_reason or machine.status.error_message
    is_unhealthy = not machine.node_name or bool(has_failed) or any(check.status == "False" for check in checks)
    return is_unhealthy and not only_if_marked


def next_write(index: ObjectIndex, machine: ClusterApiMachine, operation: str, now: datetime) -> MachineWrite | None:
    """The next write of its deletion, or None if none is left."""
    group = group_of(index, machine)
    if machine.is_deleting or (group and machine in group.shrunk_for and not _is_passed_over(group)):
        return None
    _require_deletable(index, machine, group, operation, now)
    if group is None or machine in group.shrunk_for:
        return Delete(KIND, machine)
    if not _is_observed(group.scaled) or not all(leaving.is_deleting for leaving in group.shrunk_for):
        raise StepRefusedError(f"Cluster API has not yet acted on the last change to {group.name}.")
    mark, rivals = f"{FIELD_MANAGER}/{operation}", _rivals(group, machine)
    unchosen = [rival.name for rival in rivals if rival.metadata.annotations.get(DELETE_FIRST) != mark]
    # Annotating one that ranks first anyway changes nothing, and lets the last of the rivals shrink for them all.
    may_mark = not unchosen or _is_deleted_first(machine, _annotation_ranks_first(machine))
    if may_mark and machine.metadata.annotations.get(DELETE_FIRST) != mark:
        return Annotate(KIND, machine, {DELETE_FIRST: mark})
    if unchosen:
        raise StepRefusedError(
            f"{machine.subject} cannot be deleted: making {group.name} smaller could take {listed(unchosen)} instead."
        )
    for rival in rivals:
        _require_deletable(index, rival, group, operation, now)
    count = group.scaled.spec.replicas - 1 - len(rivals)
    if reason := _below_minimum(group, count):
        raise StepRefusedError(f"{machine.subject} cannot be deleted: {reason}.")
    record = " ".join(identity(going.metadata) for going in (*group.shrunk_for, machine, *rivals))
    annotations = {SHRUNK_FOR: record, cluster_api_machines.SHRUNK_IN: index.identity or ""}
    return Resize(group.kind, group.scaled, count, annotations)


def _is_passed_over(group: MachineGroup) -> bool:
    """The count was lowered, but another Machine went at that moment, or somebody has raised the count again."""
    return len(group.machines) <= group.scaled.spec.replicas


def _require_deletable(
    index: ObjectIndex, machine: ClusterApiMachine, group: MachineGroup | None, operation: str, now: datetime
) -> None:
    if reason := _cannot_delete(index, machine, group, now):
        raise StepRefusedError(f"{machine.subject} cannot be deleted: {reason}.")
    if node := _node_of(index, machine):
        require_own_lock(node, operation)


def growth(index: ObjectIndex, step: GrowMachineSet) -> Resize | None:
    """None if it already has the count."""
    group = groups(index)[step.set]
    if not must_grow(step, group.scaled.spec.replicas):
        return None
    if obstacle := resize_obstacle(group):
        raise StepRefusedError(f"Leaving {step.set} alone: {obstacle}.")
    return Resize(group.kind, group.scaled, step.after)
