"""The history of findings, as the JSON API gives it and as the page lists it."""

from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta

from msgspec import Struct

from muster.grouping import group_by
from muster.model.finding import Severity
from muster.model.finding_history import CurrentHistory, FindingHistory, Gap, HistoryEvent, RecordedChange
from muster.model.journal import OperationRecord

_DAY = timedelta(days=1)


class FindingAge(Struct, frozen=True):
    code: str
    subject: str
    since: datetime
    at_least: bool
    """It was there at the first reading that could show it."""


class ChangeAnswer(Struct, frozen=True):
    at: datetime
    or_earlier: bool
    change: HistoryEvent
    code: str
    subject: str
    severity: Severity
    summary: str


class HistoryAnswer(Struct, frozen=True, kw_only=True):
    """What `/api/v1/history` gives. The stored form is not shown: it can change, and these keys cannot."""

    began: datetime
    read_at: datetime
    findings: tuple[FindingAge, ...]
    changes: tuple[ChangeAnswer, ...]
    gaps: tuple[Gap, ...]


def history_answer(current: CurrentHistory) -> HistoryAnswer:
    history = current.history
    return HistoryAnswer(
        began=history.began,
        read_at=history.read_at,
        findings=tuple(
            FindingAge(code, subject, fault.since, fault.at_least)
            for (code, subject), fault in current.by_name.items()
            if not fault.ignored
        ),
        changes=tuple(map(_change_answer, history.changes)),
        gaps=history.gaps,
    )


def _change_answer(change: RecordedChange) -> ChangeAnswer:
    fault = change.fault
    return ChangeAnswer(
        change.at, change.or_earlier, change.change, fault.code, fault.subject, fault.severity, fault.summary
    )


class HistoryRow(Struct, frozen=True):
    """Like changes of one reading, a gap, or an operation."""

    at: datetime
    change: RecordedChange | None = None
    subjects: tuple[str, ...] = ()
    is_present: bool = False
    """Whether the first of the subjects has the finding now."""
    gap: Gap | None = None
    operation: OperationRecord | None = None


def last_day(current: CurrentHistory, operations: Iterable[OperationRecord]) -> list[HistoryRow]:
    """The newest first."""
    history = current.history
    gaps = (HistoryRow(gap.start, gap=gap) for gap in history.gaps if gap.end >= _day_began(history))
    asked = (HistoryRow(one.asked_at, operation=one) for one in operations if one.asked_at >= _day_began(history))
    return sorted([*_change_rows(current), *gaps, *asked], key=lambda row: (row.at, bool(row.gap)), reverse=True)


def _change_rows(current: CurrentHistory) -> Iterator[HistoryRow]:
    recent = [change for change in current.history.changes if change.at >= _day_began(current.history)]
    for first, *others in group_by(
        recent, lambda one: (one.at, one.change, one.fault.code, one.fault.severity)
    ).values():
        subjects = tuple(change.fault.subject for change in (first, *others))
        yield HistoryRow(first.at, first, subjects, (first.fault.code, subjects[0]) in current.by_name)


def _day_began(history: FindingHistory) -> datetime:
    return history.read_at - _DAY
