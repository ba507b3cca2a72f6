"""How many of a set's machines may be added, and be out, at once."""

from collections.abc import Iterator, Sequence

from muster.model.forecaster import max_nodes_out
from muster.model.intent import RollIntent, ScaleIntent
from muster.model.provider import PowerState
from muster.model.sets import MachinePhase, SetMachine
from muster.operations.sets.set_view import SetView
from muster.text.wording import counted, listed


def max_surge(view: SetView, goal: ScaleIntent | RollIntent) -> int:
    wanted = view.policy.max_surge.of(goal.size, round_up=True) if isinstance(goal, RollIntent) else 0
    return wanted if view.group_state.most is None else max(0, min(wanted, view.group_state.most - goal.size))


def max_unavailable(view: SetView, goal: RollIntent) -> int:
    """A percentage that rounds to nothing must still let a roll without surge begin."""
    share = view.policy.max_unavailable
    wanted = share.of(goal.size, round_up=False) or int(share.amount > 0 and not max_surge(view, goal))
    return max(0, min(wanted, goal.size - view.group_state.least))


def most_out(view: SetView, goal: ScaleIntent | RollIntent) -> int:
    size = sum(machine.phase is not MachinePhase.DELETING for machine in view.machines)
    if isinstance(goal, RollIntent) and view.initial_state:
        size = max(size, len(view.initial_state.members))
    return max_nodes_out(size, view.seen.terms.most_out)


def outage_refusal(view: SetView, goal: ScaleIntent | RollIntent) -> str | None:
    """So many machines in trouble at once point to the network or the control plane, and not to the machines."""
    new = {machine.id for machine in view.new_machines if machine.phase is not MachinePhase.RUNNING}
    troubled = [
        machine
        for machine in view.machines
        if machine.trouble and machine.phase is not MachinePhase.DELETING and machine.id not in new
    ]
    if isinstance(goal, ScaleIntent):
        # It replaces nothing, so only a machine that may be at work unseen matters.
        troubled = [
            machine
            for machine in troubled
            if machine.node and machine.node.agent.is_unresponsive and machine.member.power is PowerState.RUNNING
        ]
    if len(troubled) <= (most := most_out(view, goal)):
        return None
    unhealthy = f"{counted(len(troubled), 'machine')} of {view.name} are unhealthy ({_names(troubled)})"
    return f"{unhealthy}, which is more than {most}, so none is removed. To allow more: --max-out N"


def removal_allowance(
    view: SetView, goal: ScaleIntent | RollIntent, staying: Sequence[SetMachine], serving: int
) -> tuple[int, str]:
    """How many machines that serve may be taken out, and what sets that limit."""
    out = [machine for machine in staying if not machine.serves]
    already = f", and that is reached with {_names(out)}" if out else ""
    most = most_out(view, goal)
    limits = [(most - len(out), f"At most {most} of {view.name} may be out{already}. To allow more: --max-out N")]
    if isinstance(goal, RollIntent):
        fewest = goal.size - max_unavailable(view, goal)
        why = f"{view.name} must keep {counted(fewest, 'machine')} in service{already}."
        limits.append((serving - fewest, f"{why} Raise max_surge or max_unavailable."))
    return min(limits)


def autoscaler_refusal(view: SetView, goal: ScaleIntent | RollIntent) -> str | None:
    """A roll ends at the size that it began with."""
    why = view.group_state.autoscaler
    return f"Leaving the size of {view.name} alone: {why}." if why and isinstance(goal, ScaleIntent) else None


def size_refusals(view: SetView, goal: ScaleIntent | RollIntent) -> Iterator[str]:
    least, most, name = view.group_state.least, view.group_state.most, view.name
    if goal.size < least:
        yield f"{name} may not have fewer than {counted(least, 'machine')}. Lower its minimum first."
    elif most is not None and goal.size > most:
        yield f"{name} may not have more than {counted(most, 'machine')}. Raise its maximum first."
    elif (
        isinstance(goal, RollIntent)
        and goal.members
        and goal.size
        and not max_surge(view, goal) + max_unavailable(view, goal)
    ):
        grow = "its maximum" if goal.size == most else "max_surge"
        shrink = "lower its minimum and raise max_unavailable" if goal.size == least else "max_unavailable"
        yield f"{name} may neither grow nor shrink, so nothing can be replaced. Raise {grow}, or {shrink}."


def _names(machines: Sequence[SetMachine]) -> str:
    return listed([machine.ref.name for machine in machines])
