"""What the pages' tables show: a placement's nodes against its checks, and a set's machines."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from muster.grouping import group_by
from muster.model.finding import Finding
from muster.model.placement import Placement, Rejection
from muster.model.sets import MachinePhase, SetMachine, SetState
from muster.report.grouping import NearMiss
from muster.report.html.badges import RANKS, SEVERITIES, Tone, worst_tone

_MOST_ROWS = 25


class PlacementGrid(Struct, frozen=True):
    columns: Sequence[tuple[str, str]]
    """Each check's family, and what it wants."""
    rows: Sequence[NearMiss]
    further: int
    """Nodes that miss by more than any row."""


def grid_of(placement: Placement) -> PlacementGrid:
    def key(rejection: Rejection) -> object:
        return tuple((check.check, check.result, check.wanted) for check in rejection.checks)

    groups = list(group_by(placement.rejected, key).values())
    rows = [NearMiss.of(group) for group in groups[:_MOST_ROWS]]
    further = sum(len(rejection.nodes) for group in groups[_MOST_ROWS:] for rejection in group)
    columns = dict.fromkeys((check.check, check.wanted) for row in rows for check, _ in row.checks)
    return PlacementGrid(list(columns), rows, further)


class SetTableRow(Struct, frozen=True):
    machine: SetMachine
    tone: Tone
    fault: Finding | None


class SetTable(Struct, frozen=True):
    state: SetState
    tone: Tone
    rows: Sequence[SetTableRow]
    """Worst first."""


def set_tables_of(sets: Sequence[SetState], findings: Sequence[Finding]) -> list[SetTable]:
    """A machine's phase can look ordinary while `check` knows that it will never end."""
    faults = {
        name: finding
        for finding in reversed(findings)
        if finding.is_alarm
        for name in (finding.subject, *finding.alike)
    }
    return [_set_table(state, faults) for state in sets]


def _set_table(state: SetState, faults: Mapping[str, Finding]) -> SetTable:
    rows = []
    for machine in state.machines:
        fault = faults.get(machine.id) or (faults.get(f"node/{machine.ref.name}") if machine.node else None)
        tone = worst_tone([_tone(machine), SEVERITIES[fault.severity].tone if fault else Tone.OK])
        rows.append(SetTableRow(machine, tone, fault))
    rows.sort(key=lambda row: (RANKS[row.tone], row.machine.member.name))
    is_short = state.wanted is not None and state.size < state.wanted
    tone = worst_tone([*(row.tone for row in rows), Tone.WARN if is_short else Tone.OK])
    return SetTable(state, Tone.UNKNOWN if state.unreadable else tone, rows)


def _tone(machine: SetMachine) -> Tone:
    if machine.is_overdue or machine.phase is MachinePhase.FAILED:
        return Tone.BAD
    if machine.phase is not MachinePhase.RUNNING:
        return Tone.INFO
    if machine.trouble:
        return Tone.WARN
    return Tone.OK if machine.serves else Tone.IDLE
