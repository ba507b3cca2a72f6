"""Chooses which of a set's machines to remove, and leaves an Auto Scaling group as even over its zones as it was.

An uneven group terminates undrained machines to rebalance. So rebalancing is suspended while machines are removed,
and they are taken from the fullest zones. That is not always enough, because the group chooses the zone of each new
machine: replacing one machine of 2/2/2 can give 1/3/2. The operation then rebalances as the group would, but with a
drain. It adds a machine, which the group puts in its emptiest zone, and retires one from the fullest.

If that does not help, as when a zone has no capacity, or if the operation stops first, rebalancing stays suspended.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from hashlib import sha256
from itertools import islice
from typing import NamedTuple

from muster.forecast.safety_checks import unaccepted_risks
from muster.model.intent import RollIntent, ScaleIntent
from muster.model.note import SurplusChosen
from muster.model.observation import AgentLiveness, Cordoned
from muster.model.provider import REBALANCING, ZoneSpread
from muster.model.sets import DeletePolicy, MachinePhase, SetMachine
from muster.model.step import LaunchInstances, NodeRef
from muster.operations.decision import Do
from muster.operations.planners.retire import retire_refusals
from muster.operations.sets import add_machines, size_limits
from muster.operations.sets.set_reading import suspended_processes
from muster.operations.sets.set_view import SetView


class RemovalChoice(NamedTuple):
    staying: list[SetMachine]
    replaced: list[SetMachine]
    surplus: list[SetMachine]

    @property
    def going(self) -> list[SetMachine]:
        return self.replaced + self.surplus


def choose_removals(view: SetView, goal: ScaleIntent | RollIntent) -> RemovalChoice:
    named = frozenset(goal.members if isinstance(goal, RollIntent) else ())
    replaced = [
        machine for machine in view.machines if machine.id in named and machine.phase is not MachinePhase.DELETING
    ]
    others = [member for member in view.members if member.id not in named]
    count = max(0, len(others) - goal.size)
    chosen = {member for note in view.seen.history.done(SurplusChosen)[-1:] for member in note.members}
    surplus = [machine for machine in others if machine.id in chosen][:count]
    unchosen = [machine for machine in others if machine.id not in chosen]
    surplus += choose_by_policy(view, unchosen, count - len(surplus), besides=[*replaced, *surplus])
    going = {machine.id for machine in surplus}
    return RemovalChoice([machine for machine in others if machine.id not in going], replaced, surplus)


def choose_by_policy(
    view: SetView, machines: Sequence[SetMachine], count: int, besides: Sequence[SetMachine]
) -> list[SetMachine]:
    """Marked ones, then those that are of no use, then by zone and policy. `besides` are going anyway."""
    if not 0 < count < len(machines):
        return list(machines[:count])
    urgent = sorted((machine for machine in machines if machine.member.is_marked or _is_useless(machine)), key=_urgency)
    taken = {machine.id for machine in urgent}
    rest = _in_order(
        view, [machine for machine in machines if machine.id not in taken], zone_spread(view, [*besides, *urgent])
    )
    return [*urgent[:count], *islice(rest, max(0, count - len(urgent)))]


def first_to_go(machines: Sequence[SetMachine]) -> list[SetMachine]:
    """Those that are out already, which makes room, and the marked, which a shrinking MachineSet would take anyway."""
    return [machine for machine in machines if not machine.serves or machine.member.is_marked] or list(machines)


def _is_useless(machine: SetMachine) -> bool:
    return machine.phase is MachinePhase.FAILED or not machine.node or machine.node.agent is AgentLiveness.DEAD


def _urgency(machine: SetMachine) -> tuple[bool, bool, bool, str]:
    return not machine.member.is_marked, machine.phase is not MachinePhase.FAILED, machine.node is not None, machine.id


def _in_order(view: SetView, machines: Sequence[SetMachine], left: ZoneSpread) -> Iterator[SetMachine]:
    """Each from a fullest zone, passing over any that could not be removed. Lazily, since each costs a forecast."""
    seen = view.seen

    @cache
    def is_held(node: NodeRef) -> bool:
        return any(retire_refusals(seen, node)) or bool(unaccepted_risks(seen, seen.forecaster.drain([node.name])))

    ranked = sorted(machines, key=lambda machine: (not _is_half_done(machine), _rank(view, machine), machine.id))
    while ranked:
        zones = left.fullest({machine.member.zone for machine in ranked})
        choices = [machine for machine in ranked if machine.member.zone in zones]
        choice = next((machine for machine in choices if not is_held(machine.ref)), choices[0])
        ranked = [machine for machine in ranked if machine is not choice]
        left = left.without([choice.member.zone])
        yield choice


def _is_half_done(machine: SetMachine) -> bool:
    return machine.node is not None and machine.node.cordoned is Cordoned.BY_MUSTER


def _rank(view: SetView, machine: SetMachine) -> tuple[float, ...]:
    launched = machine.member.launched_at
    match view.policy.delete_policy:
        case DeletePolicy.NEWEST:
            return (0, -launched.timestamp()) if launched else (1,)
        case DeletePolicy.OLDEST:
            return (0, launched.timestamp()) if launched else (1,)
        case DeletePolicy.RANDOM:
            # The same in the plan, in a rehearsal and after a resume.
            return tuple(sha256(machine.id.encode()).digest())
        case DeletePolicy.CHEAPEST:
            forecast = view.seen.forecaster.drain([machine.ref.name])
            return forecast.verdict.rank, len(forecast.service_gaps), forecast.moves, view.replica_count(machine)


def zone_spread(view: SetView, without: Iterable[SetMachine] = ()) -> ZoneSpread:
    """Of no zone, unless the set rebalances, or will again once this operation ends."""
    is_rebalanced = REBALANCING & {*view.group_state.scaling_processes, *suspended_processes(view.seen.history)}
    gone = {machine.id for machine in without}
    zones = (machine.member.zone for machine in view.members if machine.id not in gone)
    return ZoneSpread.of(view.group_state.zones if is_rebalanced else (), zones)


def is_less_balanced(view: SetView) -> bool:
    """Than when the operation began. A group that cannot launch in some zone is uneven to begin with."""
    return view.initial_state is not None and zone_spread(view).excess > view.initial_state.excess


def rebalance(view: SetView, goal: ScaleIntent | RollIntent) -> Do | None:
    """Adds one machine, for as long as each one makes the group more even. The surplus goes like any other."""
    now, most = zone_spread(view), view.group_state.most
    has_room = size_limits.max_surge(view, goal) if isinstance(goal, RollIntent) else most is None or goal.size < most
    earlier = (launch.excess for launch in view.seen.history.begun(LaunchInstances) if launch.excess)
    if is_less_balanced(view) and has_room and all(now.excess < excess for excess in earlier):
        return add_machines.launch(view, 1, f"{view.name} has {now}, and would rebalance with no drain.", now.excess)
    return None
