"""`retire`: drain, destroy the machine, remove the records, and check that they stay gone.

It refuses to leave an Auto Scaling group so uneven that the group would terminate undrained instances to rebalance.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from muster.forecast.safety_checks import busy_refusals, max_out_refusals, pools_of
from muster.forecast.time_estimate import time_lines
from muster.model.observation import AgentLiveness, NodeState
from muster.model.provider import GroupMembership, Instance, ZoneSpread
from muster.model.step import DeleteMachine, DestroyInstance, NodeRef
from muster.operations.decision import Decision, Do, Done, Pending, Plan, combine, includes_step, stop, wait
from muster.operations.node_locks import acquire_node_locks
from muster.operations.observed_state import ObservedState
from muster.operations.planners.cordon_and_forecast import (
    begin_wave,
    begin_wave_of,
    cordon_and_check,
    forecast_with_refusals,
    service_gap_lines,
    stop_on_new_risks,
)
from muster.operations.planners.data_protection import data_refusals
from muster.operations.planners.eviction_batches import evict_replicas
from muster.operations.planners.machine_power import (
    is_running,
    machine_is_off_flag,
    off_evidence,
    provider_off_evidence,
    record_power_evidence,
    reregistered_message,
    stop_if_reregistered,
)
from muster.operations.planners.machine_teardown import run_hook, tear_down_machine
from muster.text.wording import listed


@dataclass(frozen=True)
class RetirePlanner:
    nodes: Sequence[NodeRef]

    def plan(self, seen: ObservedState) -> Plan:
        lines = [_plan_line(seen, node) for node in self.nodes]
        refusals = [refusal for node in self.nodes for refusal in retire_refusals(seen, node)]
        refusals += [*wrong_machine_refusals(seen, self.nodes), *imbalance_refusals(seen, self.nodes)]
        living = [node for node in seen.present(self.nodes) if needs_drain(seen, node)]
        if not living:
            return Plan(tuple(lines), tuple(refusals))
        # None of them comes back, so they are forecast together, though they go in waves.
        forecast, risks = forecast_with_refusals(seen, living)
        risks += max_out_refusals(seen, [living[0].ref.name])
        size = pools_of(seen)[living[0].ref.name].most_out
        lines += time_lines(seen, [living[first : first + size] for first in range(0, len(living), size)])
        return Plan((*lines, *service_gap_lines(forecast)), (*refusals, *risks), forecast)

    def next_step(self, seen: ObservedState) -> Decision:
        if wave := seen.history.wave:
            return stop(imbalance_refusals(seen, wave)) or retire_wave(seen, wave)
        if waiting := seen.history.unfinished(self.nodes):
            return begin_retire_wave(seen, from_fullest_zones(seen, waiting))
        names = listed([node.name for node in self.nodes])
        return _stop_if_any_reregistered(seen, self.nodes) or Done(f"Retired {names}.")


def begin_retire_wave(seen: ObservedState, waiting: Sequence[NodeRef]) -> Do:
    """Machines that a smaller MachineSet would lose anyway go first, then dead nodes, which already count as out."""
    machines = {node: machine for node in waiting if (machine := seen.cluster.machine_of(node))}
    rivals = {rival for machine in machines.values() for rival in machine.deleted_first}
    if first := tuple(node for node, machine in machines.items() if machine.ref in rivals):
        return begin_wave_of(seen, first, waiting)
    dead = [ref for ref in waiting if not (node := seen.cluster.node(ref)) or not needs_drain(seen, node)]
    return begin_wave_of(seen, dead, waiting) if dead else begin_wave(seen, waiting)


def retire_wave(seen: ObservedState, wave: Sequence[NodeRef]) -> Pending:
    living = [node.ref for node in seen.present(wave) if needs_drain(seen, node)]
    return (
        _stop_if_any_reregistered(seen, wave)
        or stop(refusal for node in wave for refusal in retire_refusals(seen, node))
        or stop(wrong_machine_refusals(seen, wave))
        or acquire_node_locks(seen, wave)
        or combine(record_power_evidence(seen, node) for node in wave)
        or cordon_and_check(seen, living)
        or combine(run_hook(seen, node, "before_drain") for node in living)
        or evict_replicas(seen, living)
        or _tear_down(seen, wave, living)
        or wait("the wave to end")
    )


def _stop_if_any_reregistered(seen: ObservedState, nodes: Sequence[NodeRef]) -> Pending | None:
    """A node's name may be reused, but only by a machine that is shown to be a different one."""

    def may_be_the_same(node: NodeRef, other: NodeRef) -> bool:
        return other.instance == node.instance or not (
            (other.instance and node.instance) or provider_off_evidence(seen, node)
        )

    return combine(stop_if_reregistered(seen, node) for node in nodes) or stop(
        reregistered_message(node)
        for node in nodes
        if any(may_be_the_same(node, other.ref) for other in seen.cluster.nodes_with_same_name(node))
    )


def _tear_down(seen: ObservedState, wave: Sequence[NodeRef], living: Sequence[NodeRef]) -> Pending | None:
    pending = combine(tear_down_machine(seen, node) for node in wave)
    if includes_step(pending, DestroyInstance, DeleteMachine):
        return stop_on_new_risks(seen, living) or pending
    return pending


def wrong_machine_refusals(seen: ObservedState, nodes: Sequence[NodeRef]) -> Iterator[str]:
    machines = {machine.ref: machine for node in nodes if (machine := seen.cluster.machine_of(node))}
    rivals = {
        rival: machine.set_name
        for machine in machines.values()
        if not machine.is_deleting
        for rival in machine.deleted_first
    }
    for rival, name in rivals.items():
        if rival not in machines:
            yield f"Making {name} smaller could take {rival.subject} instead, as it is failed or marked. Retire it too."


def needs_drain(seen: ObservedState, node: NodeState) -> bool:
    """Nothing can be moved off a node whose agent is dead, or whose machine is off or on its way out."""
    machine = seen.cluster.machine_of(node.ref)
    is_off = provider_off_evidence(seen, node.ref) or (
        node.agent is AgentLiveness.SILENT and off_evidence(seen, node.ref)
    )
    return not (node.agent is AgentLiveness.DEAD or is_off or (machine and machine.is_deleting))


def _plan_line(seen: ObservedState, node: NodeRef) -> str:
    state, machine, answer = seen.cluster.node(node), seen.cluster.machine_of(node), seen.answer_for(node)
    steps = ["drain it"] if state and needs_drain(seen, state) else []
    if state and state.agent is AgentLiveness.DEAD and is_running(seen, node):
        steps.append("stop its machine, since its agent is dead, release its replicas")
    if machine:
        smaller = f", making {machine.set_name} smaller by one" if machine.set_name and machine.shrinks_set else ""
        steps.append(f"delete {machine.ref.subject}, which destroys {machine.instance}{smaller}")
    elif answer and answer.instance and not answer.is_destroyed:
        steps.append(f"destroy {node.instance}, which is {answer.instance.power}")
    elif state is None:
        return f"{node.name} is gone already."
    elif not off_evidence(seen, node):
        steps.append(f"wait for you to turn its machine off and say so ({machine_is_off_flag(node)})")
    afterwards = f" {machine.replacement}." if machine and machine.replacement else ""
    return f"Retire {node.name}: {', '.join([*steps, 'remove its record'])}.{afterwards}"


def retire_refusals(seen: ObservedState, node: NodeRef) -> Iterator[str]:
    """Asked before the drain, and again before each write that follows it."""
    state, machine, answer = seen.cluster.node(node), seen.cluster.machine_of(node), seen.answer_for(node)
    is_destroying = (answer and answer.is_destroyed) or (machine and machine.is_deleting)
    if (state or machine or (answer and answer.instance)) and not is_destroying:
        yield from data_refusals(seen, node)
    if machine and machine.cannot_delete and not machine.is_deleting:
        yield f"{machine.ref.subject} cannot be deleted: {machine.cannot_delete}."
    if answer and answer.instance and not answer.is_destroyed and (protection := _protection(seen, answer.instance)):
        yield f"The provider would not destroy {node.instance}: {protection}."
    if node.id in seen.terms.off and is_running(seen, node):
        yield f"You said that the machine of {node.name} is off, but the provider says that it is not."
    if is_destroying:
        return
    # A provider can take an instance out of its group, as it must for a MachinePool.
    is_in_group = answer and answer.instance and answer.instance.membership
    if state and state.out_of_reach and not (is_in_group or off_evidence(seen, node)):
        yield f"The machine of {node.name} cannot be removed from here: {state.out_of_reach}."
    # A node that reboots for an update looks dead, and one that is being remediated is off only for a while.
    is_off_for_good = off_evidence(seen, node) and not (state and state.remediation)
    if state and not (is_off_for_good or (state.lock and state.lock.destroying)):
        yield from busy_refusals([state])
    if state and answer and state.ref.instance != node.instance:
        yield f"{node.name} no longer says that it runs on {node.instance}, so that is not destroyed."
    # A cloned image can carry another machine's provider ID, and a machine can join again as a new node.
    claimants = seen.cluster.nodes_on(node.instance) if node.instance and (machine or answer) else ()
    if others := [claimant.ref.name for claimant in claimants if claimant.ref.id != node.id]:
        yield f"Another node, {listed(others)}, claims {node.instance}, so that is not destroyed."


def _protection(seen: ObservedState, instance: Instance) -> str | None:
    """An operation on a set adds a machine before it begins a wave that the group's minimum would forbid."""
    if instance.is_at_minimum and seen.reading:
        group = seen.reading.group_state
        if not seen.history.wave or (group.desired or 0) > group.least:
            return None
    return instance.protection


def imbalance_refusals(seen: ObservedState, nodes: Sequence[NodeRef]) -> Iterator[str]:
    for group, spread, zones in _by_group(seen, nodes):
        if (left := spread.without(zones.values())).excess > spread.excess:
            yield (
                f"Without {listed([node.name for node in zones])}, the group {group.group} would have {left}, and "
                "would rebalance by terminating machines that were not drained. Retire from its fullest zones, "
                f"or first run: {group.stop_rebalancing}"
            )


def from_fullest_zones(seen: ObservedState, nodes: Sequence[NodeRef]) -> list[NodeRef]:
    """Those that may go next: at most one from each zone, so that a group stays even whichever of them go."""
    later: set[NodeRef] = set()
    for _, spread, zones in _by_group(seen, nodes):
        open_zones = spread.fullest(zones.values())
        for node, zone in zones.items():
            if zone not in open_zones:
                later.add(node)
            open_zones.discard(zone)
    return [node for node in nodes if node not in later]


def _by_group(
    seen: ObservedState, nodes: Sequence[NodeRef]
) -> Iterator[tuple[GroupMembership, ZoneSpread, dict[NodeRef, str]]]:
    """For each group that rebalances: the newest membership, its spread, and the zones of those nodes in it."""
    groups: defaultdict[tuple[str, str], dict[NodeRef, GroupMembership]] = defaultdict(dict)
    for node in nodes:
        answer = seen.answer_for(node)
        if answer and answer.instance and (membership := answer.instance.membership):
            groups[answer.scope, membership.group][node] = membership
    for members in groups.values():
        # Instances are asked about in turn, so the last answer is the newest.
        newest = list(members.values())[-1]
        if newest.spread:
            yield newest, newest.spread, {node: membership.zone for node, membership in members.items()}


@dataclass(frozen=True)
class ForgetPlanner:
    """Removes the records of down nodes whose machines are gone. It stops and destroys nothing."""

    nodes: Sequence[NodeRef]

    def plan(self, seen: ObservedState) -> Plan:
        lines = (f"Remove the record of {node.name}, whose machine is gone." for node in self.nodes)
        return Plan(tuple(lines), tuple(_forget_refusals(seen, self.nodes)))

    def next_step(self, seen: ObservedState) -> Decision:
        if not (waiting := seen.history.unfinished(self.nodes)):
            return Done(f"Removed the record of {listed([node.name for node in self.nodes])}.")
        return stop(_forget_refusals(seen, seen.history.wave or waiting)) or RetirePlanner(self.nodes).next_step(seen)


def _forget_refusals(seen: ObservedState, nodes: Sequence[NodeRef]) -> Iterator[str]:
    pools = pools_of(seen)
    for node in nodes:
        state, answer = seen.cluster.node(node), seen.answer_for(node)
        if not (answer and answer.is_destroyed):
            yield f"No provider confirms that the machine of {node.name} is gone."
        elif state and state.agent is not AgentLiveness.DEAD:
            yield f"The machine of {node.name} is gone, but the node is not down: a clone may hold its identity."
        elif state and not answer.instance and len((pool := pools[state.ref.name]).out) > pool.most_out:
            yield f"The machine of {node.name} is not found, but too much of {pool.name} is out to trust that."
        elif seen.cluster.machine_of(node):
            yield f"{node.name} has a Machine, whose controller removes it."
