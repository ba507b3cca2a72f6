"""Destroys the machine of a node that is drained, dead or gone, and then removes its record. Also runs set hooks."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Literal

from msgspec.structs import replace

from muster.model.note import Milestone, MilestoneReached
from muster.model.observation import AgentLiveness, Cordoned, DrainRole, MachineState, NodeState, ReplicaState
from muster.model.provider import PowerState
from muster.model.step import (
    Cordon,
    DeleteMachine,
    DestroyInstance,
    NodeRef,
    ReleaseReplicas,
    RemoveNodeRecord,
    RunHook,
    SetNodeLock,
    SkipMachineDrain,
    StopInstance,
)
from muster.operations.decision import Do, Pending, Stop, combine, do, wait
from muster.operations.observed_state import ObservedState
from muster.operations.planners.machine_power import (
    agent_contradicts_off,
    await_still_absent,
    await_still_removed,
    is_running,
    machine_is_off_flag,
    off_evidence,
)

_TIME_TO_SHOW = timedelta(minutes=1)


def tear_down_machine(seen: ObservedState, node: NodeRef) -> Pending:
    """For a node that is drained, dead or gone."""
    state, machine = seen.cluster.node(node), seen.cluster.machine_of(node)
    is_schedulable = state is not None and state.cordoned is Cordoned.NO
    if is_schedulable and (seen.answer_for(node) or machine or off_evidence(seen, node)):
        # A dead agent can wake, and must then be given no work.
        return do(Cordon(node))
    return (
        _ensure_no_work(seen, node, state, machine)
        or (_delete_machine(seen, node, state, machine) if machine else _destroy_instance(seen, node, state))
        or (_remove_record(seen, state) if state else await_still_removed(seen, node))
        or do(MilestoneReached(node, Milestone.FINISHED), "Its machine and its records are gone.")
    )


def _ensure_no_work(
    seen: ObservedState, node: NodeRef, state: NodeState | None, machine: MachineState | None
) -> Pending | None:
    """None once destroying the machine can stop no work: it is off, or drained, or has no node and no replica."""
    left = seen.cluster.replicas_on(node)
    if off := off_evidence(seen, node):
        if not (state and left):
            return None
        if state.agent in (AgentLiveness.ALIVE, AgentLiveness.UNSURE):
            return wait(f"the agent of {node.name} to fall silent, since its machine is said to be off", polls=True)
        return None if state.is_released or not state.can_release else do(ReleaseReplicas(node), off)
    is_dead = state is not None and state.agent is AgentLiveness.DEAD
    if machine and machine.is_deleting and not (is_dead and left):
        return None
    if not state and (machine or is_running(seen, node)):
        return await_still_absent(seen, node) or _await_pod_gc(node, left)
    if not (state or left):
        return await_still_absent(seen, node) if seen.history.tried(SetNodeLock, node.id) else None
    if not left and (seen.history.is_drained(node) or machine):
        return None
    if state and not is_dead:
        return Stop(f"{node.name} is not drained, and its agent is not dead.")
    answer = seen.answer_for(node)
    if not (answer and answer.instance):
        return Stop(
            f"{node.name} is silent, and nothing shows that its machine is off. Once it is: {machine_is_off_flag(node)}"
        )
    if answer.instance.power is not PowerState.RUNNING:
        return wait(f"{node.instance} to stop: it is {answer.instance.power}", polls=True)
    instance = answer.instance.id
    return _record_intent(state, instance) or _request_once(seen, StopInstance(instance), "Its agent is dead.")


def _await_pod_gc(node: NodeRef, left: Sequence[ReplicaState]) -> Pending | None:
    """The replicas of a removed node may still serve. Kubernetes takes about a minute to remove them."""
    staying = (replica for replica in left if not replica.is_leaving and replica.role is not DrainRole.SYSTEM)
    return combine(
        wait(f"the cluster to remove {replica.subject}, since {node.name} has no record") for replica in staying
    )


def _destroy_instance(seen: ObservedState, node: NodeRef, state: NodeState | None) -> Pending | None:
    """The machine goes first: a live agent would register its node again."""
    answer = seen.answer_for(node)
    if not (answer and answer.instance) or answer.is_destroyed:
        return None
    if answer.instance.power is PowerState.TERMINATING:
        return wait(f"{node.instance} to terminate", polls=True)
    asked = seen.history.destroyed_at(answer.instance.id)
    if answer.instance.membership and asked and asked < seen.started and seen.cluster.now < asked + _TIME_TO_SHOW:
        # Each request lowers the group's count, and after a second the group would terminate some other instance.
        return wait(f"its group to show whether it is terminating {node.instance}", polls=True)
    evidence = off_evidence(seen, node) or "No replica is on it."
    return (
        run_hook(seen, node, "before_terminate")
        or _record_intent(state, answer.instance.id)
        or _request_once(seen, DestroyInstance(answer.instance.id), evidence)
    )


def _record_intent(state: NodeState | None, instance: str) -> Do | None:
    """A provider's write cannot be conditional, so its intent is first recorded by a write that is."""
    if state and state.lock and state.lock.destroying != instance:
        return do(SetNodeLock(state.ref, replace(state.lock, destroying=instance), state.lock))
    return None


def _request_once(seen: ObservedState, step: StopInstance | DestroyInstance, evidence: str) -> Pending:
    if seen.has_just_done(type(step), step.instance):
        return wait(f"the provider to show that {step.instance} is off", polls=True)
    return do(step, evidence)


def _delete_machine(seen: ObservedState, node: NodeRef, state: NodeState | None, machine: MachineState) -> Pending:
    if not machine.is_deleting:
        if seen.history.done(DeleteMachine, machine.ref.id):
            return wait(f"{machine.set_name} to delete {machine.ref.subject}", polls=True)
        return (
            run_hook(seen, node, "before_terminate")
            or _record_intent(state, machine.ref.subject)
            or do(DeleteMachine(machine.ref), "Its node is drained, off or gone.")
        )
    if state is None and not machine.skips_drain and not machine.cannot_skip_drain:
        return do(SkipMachineDrain(machine.ref), "Its Node does not exist.")
    is_held = machine.waits_for_lost_node and not machine.skips_drain
    if state and is_held and not state.can_release and seen.cluster.replicas_on(node) and off_evidence(seen, node):
        # Its pods would stay Terminating, and the controller's drain would wait for them.
        return _remove_record(seen, state)
    return wait(f"the Machine controller to finish deleting {machine.ref.subject}", polls=True)


def _remove_record(seen: ObservedState, node: NodeState) -> Pending:
    ref = node.ref
    if not (off := off_evidence(seen, ref)):
        if node.agent is AgentLiveness.DEAD:
            return Stop(
                f"{ref.name} has gone silent. If you have turned its machine off, say so: {machine_is_off_flag(ref)}"
            )
        return wait(f"you to turn off the machine of {ref.name}, which is drained", polls=True)
    if agent_contradicts_off(seen, node):
        return wait(f"the agent of {ref.name} to fall silent; if it does not, a clone holds its identity", polls=True)
    return do(RemoveNodeRecord(ref), off)


def run_hook(seen: ObservedState, node: NodeRef, hook: Literal["before_drain", "before_terminate"]) -> Do | None:
    """None once it has succeeded. One that was cut off runs again."""
    argv = getattr(policy, hook) if (policy := seen.policy_of(node)) else ()
    if argv and not any(step.hook == hook for step in seen.history.done(RunHook, node.id)):
        return do(RunHook(node, hook, argv))
    return None
