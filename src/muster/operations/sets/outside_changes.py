"""Guards an operation against others who change its set: a group's scaling processes, people, and other clusters."""

from datetime import timedelta

from muster.model.intent import RollIntent, ScaleIntent
from muster.model.journal import JournalEntry, StepOutcome
from muster.model.note import WaveStarted
from muster.model.provider import REBALANCING, PowerState
from muster.model.step import DeleteMachine, DestroyInstance, GrowMachineSet, LaunchInstances, SuspendProcesses
from muster.operations.decision import START_OVER, Do, Done, Pending, Stop, do, wait
from muster.operations.observed_state import ObservedState
from muster.operations.sets import delete_policy
from muster.operations.sets.set_reading import suspended_processes
from muster.operations.sets.set_view import SetView
from muster.text.accept_flags import accept_flag
from muster.text.wording import counted, listed

_TIME_TO_SHOW = timedelta(minutes=1)
"""How long a group's count may lag behind a write."""


def suspend_processes(view: SetView, goal: ScaleIntent | RollIntent) -> Do | None:
    history, processes = view.seen.history, view.group_state.scaling_processes
    if isinstance(goal, ScaleIntent):
        is_shrinking = goal.size < len(view.members) and len(view.group_state.zones) > 1
        processes = tuple(process for process in processes if is_shrinking and process in REBALANCING)
    tries = history.attempts(SuspendProcesses)
    is_sure = bool(tries) and tries[-1].outcome is StepOutcome.DONE
    if running := tuple(process for process in processes if not (is_sure and process in suspended_processes(history))):
        return do(SuspendProcesses(view.name, running, suspended=True), "They would add or remove machines meanwhile.")
    return None


def resume_processes(seen: ObservedState) -> Do | Done:
    """Resumes what the operation suspended, but not a rebalancing that would now terminate undrained machines."""
    if not (held := suspended_processes(seen.history)):
        return Done("")
    view = SetView(seen)
    is_unknown = view.reading.failure and seen.history.entries(DestroyInstance)
    rebalancing = [process for process in held if process in REBALANCING]
    is_kept = rebalancing and (is_unknown or delete_policy.is_less_balanced(view))
    if resumed := tuple(process for process in held if not (is_kept and process in rebalancing)):
        return do(SuspendProcesses(view.name, resumed, suspended=False), "This operation suspended them.")
    state = "could not be read" if is_unknown else f"has {delete_policy.zone_spread(view)}"
    return Done(
        f"{listed(rebalancing)} stays suspended, since the group of {view.name} {state}, and rebalancing drains "
        "nothing. Resume that process once the zones are even."
    )


def check_desired_count(view: SetView) -> Pending | None:
    """None while the group's count is one that this operation's own writes can explain."""
    seen, desired = view.seen, view.group_state.desired
    if not view.initial_state or view.initial_state.desired is None or desired is None:
        return None
    history, is_machine_set = seen.history, view.reading.is_machine_set
    # A Machine whose deletion was refused, because another would go first, goes with that one's.
    removals = history.attempts(DeleteMachine) if is_machine_set else history.entries(DestroyInstance)
    removed = len({removal.act for removal in removals})
    added = sum(_added(launch) for launch in view.launches if launch.outcome is StepOutcome.DONE)
    sure = view.initial_state.desired + added - removed
    unanswered = sum(_added(launch) for launch in view.launches[-1:] if launch.outcome is not StepOutcome.DONE)
    # Within a wave, a removal may not have got through yet.
    begun = history.since(WaveStarted, DeleteMachine) if is_machine_set else history.since(WaveStarted, DestroyInstance)
    under_way = min(len(set(begun)), len(history.wave))
    if sure <= desired <= sure + unanswered + under_way:
        return None
    if any(seen.cluster.now < entry.at + _TIME_TO_SHOW for entry in (*view.launches[-1:], *removals)):
        return wait(f"{view.name} to show a count of {sure}: it shows {desired}", polls=True)
    return Stop(f"Someone else changed the count of {view.name} from {sure} to {desired}. {START_OVER}")


def _added(entry: JournalEntry) -> int:
    step = entry.act
    if isinstance(step, GrowMachineSet):
        return step.after - step.before
    return len(step.orders) if isinstance(step, LaunchInstances) else 0


def foreign_group_refusal(view: SetView) -> str | None:
    """No tag says which cluster a group serves. Seen from another, every one of its machines looks idle."""
    is_group = view.group_state.desired is not None and not view.reading.is_machine_set
    if not is_group or any(machine.node for machine in view.machines) or view.seen.accepts("nodeless", view.name):
        return None
    known = view.reading.past.members
    count = sum(machine.member.power is PowerState.RUNNING and machine.id not in known for machine in view.members)
    if not count:
        return None
    return (
        f"{view.name} runs {counted(count, 'machine')}, and no node of this cluster claims any. They may serve "
        f"another cluster, or report no provider ID. If they are idle: {accept_flag('nodeless', view.name)}"
    )


def stop_if_others_launched(view: SetView) -> Stop | None:
    """Operators with two journals would each add what is missing, and then each remove what is too much."""
    if not view.initial_state or view.group_state.desired is not None:
        return None
    past = view.reading.past
    known = {*view.initial_state.members, *past.members, *(machine.id for machine in view.new_machines)}
    added = [
        member.member.name
        for member in view.members
        if member.id not in known and member.member.token not in past.unlisted
    ]
    if not added:
        return None
    return Stop(
        f"{listed(added)} appeared in {view.name}, and this operation did not launch that. "
        "Someone with another journal may be changing the set. When they are done, run the command again."
    )
