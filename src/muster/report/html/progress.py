"""How far an operation has come, and how a set's machines stand."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from muster.model.finding import Finding
from muster.model.journal import Entry, Outcome, Record
from muster.model.note import Milestone, Reached
from muster.model.roster import Machine, SetState
from muster.model.sets import Phase
from muster.report.html.marks import RANKS, SEVERITIES, Tone, worst
from muster.report.steps import is_bookkeeping


class Progress(Struct, frozen=True):
    record: Record
    steps: Sequence[Entry]
    """Without the bookkeeping."""
    finished: int
    """Nodes. An operation on a set chooses them as it goes, so it has no total."""


class Row(Struct, frozen=True):
    machine: Machine
    tone: Tone
    fault: Finding | None


class Roster(Struct, frozen=True):
    state: SetState
    tone: Tone
    rows: Sequence[Row]
    """Worst first."""


def progress_of(record: Record, entries: Sequence[Entry]) -> Progress:
    reached = (it.act for it in entries if isinstance(it.act, Reached) and it.outcome is Outcome.DONE)
    finished = {it.node.id for it in reached if it.milestone is Milestone.FINISHED}
    return Progress(record, [it for it in entries if not is_bookkeeping(it)], len(finished))


def rosters_of(sets: Sequence[SetState], findings: Sequence[Finding]) -> list[Roster]:
    """A machine's phase can look ordinary while `check` knows that it will never end."""
    faults = {name: it for it in reversed(findings) if it.is_alarm for name in (it.subject, *it.alike)}
    return [_roster(state, faults) for state in sets]


def _roster(state: SetState, faults: Mapping[str, Finding]) -> Roster:
    rows = []
    for machine in state.machines:
        fault = faults.get(machine.id) or (faults.get(f"node/{machine.ref.name}") if machine.node else None)
        tone = worst([_tone(machine), SEVERITIES[fault.severity].tone if fault else Tone.OK])
        rows.append(Row(machine, tone, fault))
    rows.sort(key=lambda it: (RANKS[it.tone], it.machine.member.name))
    is_short = state.wanted is not None and state.size < state.wanted
    tone = worst([*(it.tone for it in rows), Tone.WARN if is_short else Tone.OK])
    return Roster(state, Tone.UNKNOWN if state.unreadable else tone, rows)


def _tone(machine: Machine) -> Tone:
    if machine.is_overdue or machine.phase is Phase.FAILED:
        return Tone.BAD
    if machine.phase is not Phase.RUNNING:
        return Tone.INFO
    if machine.trouble:
        return Tone.WARN
    return Tone.OK if machine.serves else Tone.IDLE
