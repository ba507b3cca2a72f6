"""MachineSets as node groups, and the writes that grow one or remove chosen Machines from it.

A MachineSet cannot be told which Machine to delete. It is given a count, and deletes any of the Machines that rank
first: those that are annotated for deletion, and those that have failed. So the chosen Machine is annotated first, and
the count is lowered only when all that rank first are meant to go. The write that lowers the count also records their
UIDs on the set, so a step that is repeated does not lower it twice.
"""

from collections.abc import Iterator, Mapping
from datetime import datetime

from muster.engines.kubernetes.actions import machine_state
from muster.engines.kubernetes.actions.machine_writes import Annotate, Delete, MachineWrite, Resize, must_grow
from muster.engines.kubernetes.actions.node_locks import FIELD_MANAGER
from muster.engines.kubernetes.actions.object_index import ObjectIndex, identity
from muster.engines.kubernetes.actions.preconditions import require_own_lock
from muster.engines.kubernetes.objects.machine import Machine, MachineSet
from muster.engines.kubernetes.objects.node import SCALING_DOWN_KEY
from muster.model.errors import StepFailedError, StepRefusedError
from muster.model.provider import GroupMember, GroupState, PowerState
from muster.model.step import GrowMachineSet
from muster.text.secret_redaction import without_secrets
from muster.text.wording import listed

_SET_LABEL = "machine.openshift.io/cluster-api-machineset"


def group_states(index: ObjectIndex) -> dict[str, GroupState]:
    return {name: _group_state(index, machine_set) for name, machine_set in _sets_by_name(index).items()}


def left_behind(index: ObjectIndex) -> Iterator[tuple[str, GroupMember]]:
    """Each Machine whose MachineSet is gone, with that set's name. A deletion that orphans it leaves only the label."""
    for machine in () if index.unread("MachineSet") else index.machines.all():
        owner = machine.metadata.controller
        name = machine.metadata.labels.get(_SET_LABEL) if not owner else owner.kind == "MachineSet" and owner.name
        if name and not machine_state.set_of(index, machine):
            yield name, _member(machine, None, is_leaving=False)


def _sets_by_name(index: ObjectIndex) -> dict[str, MachineSet]:
    return {machine_state.set_name(index, machine_set): machine_set for machine_set in index.machine_sets.all()}


def _group_state(index: ObjectIndex, machine_set: MachineSet) -> GroupState:
    machines = sorted(machine_state.members_of(index, machine_set), key=lambda machine: machine.name)
    leaving = {machine.name for machine in machine_state.shrunk_for(index, machine_set)}
    least, most = machine_set.bound("min"), machine_set.bound("max")
    # The autoscaler leaves alone a set that lacks either annotation, and cannot move one whose bounds are equal.
    is_scaled = least is not None and most is not None and least < most
    return GroupState(
        members=tuple(_member(machine, machine_set, is_leaving=machine.name in leaving) for machine in machines),
        desired=machine_set.spec.replicas,
        least=least or 0,
        most=most,
        obstacle=_obstacle(index, machine_set, machines),
        autoscaler=f"the cluster autoscaler sets its size, from {least} to {most}" if is_scaled else None,
    )


def _obstacle(index: ObjectIndex, machine_set: MachineSet, machines: list[Machine]) -> str | None:
    if unread := index.unread("Machine"):
        return f"its Machines were not read ({unread.command})"
    if reason := machine_set.why_idle:
        return reason
    for node in filter(None, (index.nodes.get(machine.node_name) for machine in machines)):
        if any(taint.key == SCALING_DOWN_KEY for taint in node.spec.taints):
            return f"the cluster autoscaler is removing {node.name}"
    return None


def _member(machine: Machine, machine_set: MachineSet | None, *, is_leaving: bool) -> GroupMember:
    status = machine.status
    failure = without_secrets(status.error_message) or status.error_reason or "its phase is Failed"
    template = machine_set.spec.template.spec.provider_spec if machine_set else None
    return GroupMember(
        id=machine.subject,
        name=machine.name,
        power=PowerState.TERMINATING if is_leaving or machine.is_deleting else _power(machine),
        launched_at=machine.metadata.creation_timestamp,
        is_outdated=template is not None and machine.spec.provider_spec.differs_from(template),
        is_marked=machine_state.is_marked_for_deletion(machine),
        failure=failure if status.phase == "Failed" else None,
    )


def _power(machine: Machine) -> PowerState:
    """Never terminated: its set counts a Machine whose instance is gone."""
    if machine_state.is_off(machine):
        return PowerState.STOPPED
    has_started = machine.node_name or machine.status.phase in ("Provisioned", "Running")
    return PowerState.RUNNING if has_started else PowerState.STARTING


def growth(index: ObjectIndex, step: GrowMachineSet) -> Resize | None:
    """None if it already has the count."""
    machine_set = _sets_by_name(index)[step.set]
    return _resize(machine_set, step.after, {}) if must_grow(step, machine_set.spec.replicas) else None


def _resize(machine_set: MachineSet, count: int, annotations: Mapping[str, str]) -> Resize:
    if reason := machine_set.why_idle:
        raise StepFailedError(f"Leaving {machine_set.metadata.name} alone: {reason}.")
    return Resize("MachineSet", machine_set, count, annotations)


def next_write(index: ObjectIndex, machine: Machine, operation: str, now: datetime) -> MachineWrite | None:
    """The next write of its deletion, or None if none is left."""
    machine_set = machine_state.set_of(index, machine)
    if machine_set and machine_state.is_shrunk_for(machine_set, machine):
        return None
    if machine.is_deleting:
        must_shrink = machine_set and _is_chosen(machine, operation) and _deleted_out_of_order(index, machine_set)
        return _shrink(index, machine_set, [machine]) if machine_set and must_shrink else None
    _require_deletable(index, machine, operation, now)
    return _from_set(index, machine, machine_set, operation, now) if machine_set else Delete("Machine", machine)


def _from_set(
    index: ObjectIndex, machine: Machine, machine_set: MachineSet, operation: str, now: datetime
) -> Annotate | Resize:
    rivals = machine_state.deletion_rivals(index, machine)
    unchosen = [rival.name for rival in rivals if not _is_annotated(rival, operation)]
    # Annotating one that ranks first anyway changes nothing, and lets the last of the rivals shrink for them all.
    if not _is_annotated(machine, operation) and (not unchosen or machine_state.is_deleted_first(index, machine)):
        return Annotate("Machine", machine, dict.fromkeys(machine_state.DELETE_FIRST, _annotation_value(operation)))
    if unchosen:
        raise StepRefusedError(
            f"{machine.subject} cannot be deleted: making {machine_set.metadata.name} smaller could take "
            f"{listed(unchosen)} instead. A Machine that has failed or is annotated for deletion must go too."
        )
    for rival in rivals:
        _require_deletable(index, rival, operation, now)
    return _shrink(index, machine_set, [machine, *rivals])


def _require_deletable(index: ObjectIndex, machine: Machine, operation: str, now: datetime) -> None:
    if reason := machine_state.cannot_delete(index, machine, now):
        raise StepRefusedError(f"{machine.subject} cannot be deleted: {reason}.")
    if node := machine_state.node_of(index, machine):
        require_own_lock(node, operation)


def _annotation_value(operation: str) -> str:
    return f"{FIELD_MANAGER}/{operation}"


def _is_chosen(machine: Machine, operation: str) -> bool:
    return _annotation_value(operation) in map(machine.metadata.annotations.get, machine_state.DELETE_FIRST)


def _is_annotated(machine: Machine, operation: str) -> bool:
    """With one annotation alone, some releases would take another Machine."""
    return all(
        machine.metadata.annotations.get(key) == _annotation_value(operation) for key in machine_state.DELETE_FIRST
    )


def _deleted_out_of_order(index: ObjectIndex, machine_set: MachineSet) -> bool:
    """Whether, after an earlier shrink, the set deleted a Machine that was annotated later and kept the one meant."""
    is_waited_for = any(not machine.is_deleting for machine in machine_state.shrunk_for(index, machine_set))
    return is_waited_for and machine_state.remaining_count(index, machine_set) < machine_set.spec.replicas


def _shrink(index: ObjectIndex, machine_set: MachineSet, going: list[Machine]) -> Resize:
    record = " ".join(identity(machine.metadata) for machine in (*machine_state.shrunk_for(index, machine_set), *going))
    return _resize(machine_set, machine_set.spec.replicas - len(going), {machine_state.SHRUNK_FOR: record})
