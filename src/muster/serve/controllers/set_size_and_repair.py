"""The controllers of a set: repair, keeping its size, and destroying what leaked from it."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from muster.config.schema import ServeSettings
from muster.model.intent import ReapIntent, RollIntent, ScaleIntent
from muster.model.journal import OperationStatus
from muster.model.observation import AgentLiveness, Cordoned
from muster.model.provider import PowerState
from muster.model.serve_event import EventLevel, ServeEvent
from muster.model.sets import MachinePhase, SetMachine, SetState
from muster.serve.controllers.round_inputs import RoundInputs, is_started_by_serve
from muster.serve.controllers.safety_limits import backoff_reason, hourly_cap_reason, mass_unreachable, too_many_out
from muster.serve.event_log import held_event
from muster.text.wording import format_duration, listed

MAX_RESIZES_PER_HOUR = 6
"""Machines that vanish as fast as they are made must not be made without end."""


class MachineRepair(Struct, frozen=True):
    set: str
    member: str


def reconcile_set(
    inputs: RoundInputs, state: SetState, settings: ServeSettings
) -> Iterator[MachineRepair | ScaleIntent | ReapIntent | ServeEvent]:
    """The most urgent comes first."""
    if state.unreadable:
        yield ServeEvent("unreadable", _subject(state), state.unreadable, EventLevel.ERROR)
    elif not state.operation:
        if settings.repair:
            # A machine that is gone leaves the set short, which `keep_size` fixes sooner than a repair.
            machines = [machine for machine in state.machines if machine.counts or not settings.keep_size]
            yield from _repair(inputs, state, machines)
        if settings.keep_size:
            yield from _keep_size(inputs, state)
            yield from _reap(inputs, state)


def _repair(
    inputs: RoundInputs, state: SetState, machines: Sequence[SetMachine]
) -> Iterator[MachineRepair | ServeEvent]:
    """One machine at a time, so that a repair that does not help costs one machine."""
    health, subject, due = state.policy.health, _subject(state), []
    for machine in filter(_is_unhealthy, machines):
        name = machine.member.name
        if reason := _why_not_repair(state, machine):
            yield held_event(subject, f"repair {name}", reason)
            continue
        message = f"{name}: {machine.trouble}. Its repair is due after {format_duration(health.unhealthy_after)}."
        yield ServeEvent("unhealthy", subject, message, EventLevel.WARNING)
        if inputs.now - inputs.unhealthy_since[machine.id] >= health.unhealthy_after:
            due.append(machine.id)
    if not due:
        return
    reason = _why_not_act(inputs, state) or too_many_out(inputs, state)
    if reason := reason or hourly_cap_reason(inputs, subject, RollIntent, health.repairs_per_hour):
        yield held_event(subject, "repair", reason)
    else:
        due.sort(key=lambda member: inputs.unhealthy_since[member])
        yield from (MachineRepair(state.policy.name, member) for member in due)


def _is_unhealthy(machine: SetMachine) -> bool:
    is_stuck = machine.is_overdue and machine.phase is not MachinePhase.DELETING
    return (machine.phase is MachinePhase.RUNNING or is_stuck) and bool(machine.trouble)


def _may_have_leaked(state: SetState, machine: SetMachine) -> bool:
    """Such a machine is destroyed as a leak or not at all. What a group lists is the group's own."""
    return machine.counts and not machine.node and not (state.group_state and state.group_state.desired is not None)


def _why_not_repair(state: SetState, machine: SetMachine) -> str | None:
    if _may_have_leaked(state, machine):
        return "it has no node, so it is treated as a leaked instance"
    if machine.node and machine.node.cordoned is not Cordoned.NO:
        return "it is cordoned"
    if machine.node and machine.node.agent is AgentLiveness.SILENT and _is_otherwise_healthy(machine):
        return "its heartbeat is late, but neither the cluster nor its provider says that it is down"
    return machine.node.busy if machine.node else machine.remediation


def _is_otherwise_healthy(machine: SetMachine) -> bool:
    is_on = machine.member.power in (PowerState.STARTING, PowerState.RUNNING) and not machine.member.failure
    return is_on and not (machine.node and machine.node.troubles)


def _keep_size(inputs: RoundInputs, state: SetState) -> Iterator[ScaleIntent | ServeEvent]:
    size, wanted = _size(state), state.wanted
    if wanted is None or size == wanted:
        return
    reason = _why_not_act(inputs, state) or mass_unreachable(machine.node for machine in state.machines if machine.node)
    if size > wanted:
        without_node = [machine.member.name for machine in state.machines if _may_have_leaked(state, machine)]
        reason = (
            reason
            or too_many_out(inputs, state)
            or (f"no node claims {listed(without_node)}" if without_node else None)
        )
    if reason := reason or hourly_cap_reason(inputs, _subject(state), ScaleIntent, MAX_RESIZES_PER_HOUR):
        yield held_event(_subject(state), f"go from {size:,} to {wanted:,} machines", reason)
    else:
        yield ScaleIntent(state.policy.name, wanted, state.policy.size)


def _reap(inputs: RoundInputs, state: SetState) -> Iterator[ReapIntent | ServeEvent]:
    if reap := inputs.leaks.get(state.policy.name):
        reason = _why_not_act(inputs, state) or too_many_out(inputs, state)
        reason = reason or backoff_reason(inputs, f"leaks/{reap.set}")
        yield held_event(_subject(state), "deal with leaked instances", reason) if reason else reap


def _why_not_act(inputs: RoundInputs, state: SetState) -> str | None:
    attempts = inputs.attempts(_subject(state))
    if attempts and (last := attempts[-1]).status is OperationStatus.STOPPED and not is_started_by_serve(last):
        return f"operation {last.id} of {last.asked_by} is stopped. Resume it or cancel it"
    return (
        mass_unreachable(inputs.nodes)
        or (state.group_state and state.group_state.obstacle)
        or backoff_reason(inputs, _subject(state))
    )


def _size(state: SetState) -> int:
    """A group with a desired count replaces its lost machines by itself."""
    if state.group_state and state.group_state.desired is not None:
        return state.group_state.desired
    return state.size


def _subject(state: SetState) -> str:
    return f"set/{state.policy.name}"
