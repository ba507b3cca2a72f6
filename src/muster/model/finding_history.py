"""When each fault appeared and cleared. These records are stored: add fields only with defaults, and rename none."""

from collections.abc import Mapping
from datetime import datetime
from enum import StrEnum

from msgspec import Struct

from muster.model.finding import Finding, Severity, Stage


class RecordedFault(Struct, frozen=True, kw_only=True):
    """A code, and a subject that has it. The rest is as it was last seen."""

    code: str
    subject: str
    stands_for: str
    """What stays the same when the subject is replaced, such as a pod's workload."""
    severity: Severity
    summary: str
    since: datetime
    at_least: bool = False
    """It was there at the first reading that could show it, and so may be older."""
    stage: Stage | None = None
    ignored: bool = False
    unread: tuple[str, ...] = ()
    """What could not be read even so, and therefore cannot be what hides it later."""

    @property
    def key(self) -> tuple[str, str]:
        return self.code, self.stands_for


class HistoryEvent(StrEnum):
    APPEARED = "appeared"
    WORSENED = "worsened"
    CLEARED = "cleared"


class RecordedChange(Struct, frozen=True):
    at: datetime
    change: HistoryEvent
    fault: RecordedFault
    or_earlier: bool = False
    """It happened at some time while it could not be seen."""


class Gap(Struct, frozen=True):
    """A time in which the cluster was not watched, or could not be read."""

    start: datetime
    end: datetime


class DownNode(Struct, frozen=True):
    since: datetime
    workloads: tuple[str, ...]
    """Those that had a replica on it."""
    back_at: datetime | None = None
    """When it returned, or was removed."""


class FindingHistory(Struct, frozen=True, kw_only=True):
    """Times are by the cluster's clock. Changes and gaps are oldest first."""

    cluster_ids: tuple[str, ...]
    """A cluster that has any of these is the same one."""
    began: datetime
    """Nothing is known of earlier changes, or they have been dropped."""
    read_at: datetime
    faults: tuple[RecordedFault, ...] = ()
    changes: tuple[RecordedChange, ...] = ()
    gaps: tuple[Gap, ...] = ()
    unread: tuple[str, ...] = ()
    down_nodes: dict[str, DownNode] = {}
    """By subject, with those that came back in the last few minutes."""


class CurrentHistory(Struct, frozen=True):
    """A history, with its faults by the code and subject that they have in the latest reading."""

    history: FindingHistory
    by_name: Mapping[tuple[str, str], RecordedFault]
    error: str | None = None
    """Why it would not outlast this process."""

    def oldest_fault(self, finding: Finding) -> RecordedFault | None:
        faults = (self.by_name.get((finding.code, subject)) for subject in (finding.subject, *finding.alike))
        return min(filter(None, faults), key=lambda fault: fault.since, default=None)
