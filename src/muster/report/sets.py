"""Sets as text: instance, machine, node and workload side by side."""

from collections.abc import Sequence

from muster.model.finding import Unknown
from muster.model.observation import AgentLiveness, Cordoned
from muster.model.sets import SetMachine, SetState
from muster.report.findings import write_unknown
from muster.report.terminal_page import TerminalPage
from muster.text.wording import counted, format_duration

_MACHINES = 20
_HEADINGS = ("MACHINE", "INSTANCE", "POWER", "PHASE", "NODE", "REPLICAS", "NOTE")


def write_sets(page: TerminalPage, sets: Sequence[SetState], *, unknowns: Sequence[Unknown]) -> None:
    if not sets:
        page.paragraph(
            "No set was found. "
            "A set is a MachineSet, MachineDeployment or NodePool, or is declared in muster.toml for a live cluster."
        )
    for state in sets:
        page.gap()
        page.paragraph(headline(state), colour="red" if state.is_at_fault or state.unreadable else None, bold=True)
        # Those in trouble come first, so that they are never among the hidden.
        machines = sorted(state.machines, key=lambda machine: (machine.is_healthy, machine.member.name))
        if shown := machines[: page.most(_MACHINES)]:
            page.columns([_HEADINGS, *(_row(machine, in_full=page.verbose) for machine in shown)])
        page.note_omitted(len(machines) - len(shown), "  ")
    write_unknown(page, unknowns)


def headline(state: SetState) -> str:
    name = state.policy.name
    if state.unreadable:
        return f"{name} cannot be read: {state.unreadable}"
    wanted = "" if state.wanted is None else f" of {state.wanted:,} wanted"
    serving = sum(machine.serves for machine in state.machines)
    busy = f" Operation {state.operation} is under way." if state.operation else ""
    obstacle = (
        f" It is left alone: {state.group_state.obstacle}" if state.group_state and state.group_state.obstacle else ""
    )
    return f"{name}: {counted(state.size, 'machine')}{wanted}, {serving:,} in service.{busy}{obstacle}"


def remarks(machine: SetMachine) -> str:
    member, node = machine.member, machine.node
    every = (
        machine.trouble,
        machine.is_overdue and "overdue",
        node and node.cordoned is not Cordoned.NO and node.agent is not AgentLiveness.DEAD and "cordoned",
        member.is_outdated and "outdated",
        member.is_marked and "marked for deletion",
    )
    return ", ".join(remark for remark in every if remark)


def _row(machine: SetMachine, *, in_full: bool) -> tuple[str, ...]:
    member, node = machine.member, machine.node
    lasted = "" if machine.is_healthy or machine.lasted is None else f" for {format_duration(machine.lasted)}"
    return (
        member.name,
        member.id if in_full else member.id.rpartition("/")[2],
        member.power,
        f"{machine.phase}{lasted}",
        node.ref.name if node else "-",
        str(machine.replicas),
        remarks(machine),
    )
