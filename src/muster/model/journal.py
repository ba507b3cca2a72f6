"""The record of operations: who asked for what, on which cluster, and each step with its evidence and result."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from datetime import datetime
from enum import StrEnum
from typing import Protocol

from msgspec import Struct

from muster.model.intent import Intent, OperationOptions
from muster.model.note import Note
from muster.model.step import Step


class OperationStatus(StrEnum):
    RUNNING = "running"
    INTERRUPTED = "interrupted"
    """Its process ended before it did."""
    STOPPED = "stopped"
    """It met a refusal, a failure or its deadline. It can be resumed."""
    DONE = "done"
    CANCELLED = "cancelled"

    @property
    def is_under_way(self) -> bool:
        return self in (OperationStatus.RUNNING, OperationStatus.INTERRUPTED)

    @property
    def has_ended(self) -> bool:
        return self in (OperationStatus.DONE, OperationStatus.CANCELLED)


class StepOutcome(StrEnum):
    UNKNOWN = "unknown"
    """Begun, and no answer was recorded: it may have happened."""
    DONE = "done"
    REFUSED = "refused"
    FAILED = "failed"


class JournalEntry(Struct, frozen=True, kw_only=True):
    at: datetime
    act: Step | Note
    evidence: tuple[str, ...] = ()
    outcome: StepOutcome = StepOutcome.UNKNOWN
    detail: str = ""


class Waiting(Struct, frozen=True):
    reasons: tuple[str, ...]
    """The first few. Each completes "waiting for"."""
    more: int
    since: datetime
    entries: int
    """How many the operation had. The wait is over once it has more."""


class Resumption(Struct, frozen=True):
    by: str
    at: datetime
    entries: int
    """How many the operation had."""


class OperationRecord(Struct, frozen=True, kw_only=True):
    id: str
    asked_by: str
    asked_at: datetime
    engine: str
    cluster: str
    intent: Intent
    terms: OperationOptions
    plan: tuple[str, ...]
    status: OperationStatus = OperationStatus.RUNNING
    summary: str = ""
    resumed: tuple[Resumption, ...] = ()
    """The latest few, oldest first."""
    waiting: Waiting | None = None


class Journal(Protocol):
    """A write is durable when it returns. Every failure is a `JournalError`."""

    def save(self, record: OperationRecord) -> None:
        """Adds an operation, or changes its options, status or summary. It then waits for nothing."""

    def record_waiting(self, operation: str, waiting: Waiting) -> None:
        """It takes the place of the last."""

    def records(self) -> Sequence[OperationRecord]:
        """Oldest first. One that is stored as running, and that no process holds, is given as interrupted."""

    def hold(self, operation: str) -> AbstractContextManager[None]:
        """Keeps every other process from running the operation, for as long as this one lives."""

    def add(self, operation: str, entries: Sequence[JournalEntry]) -> int:
        """Adds all or none, and gives the position of the first among the operation's entries."""

    def record_outcomes(self, operation: str, entries: Sequence[tuple[int, JournalEntry]]) -> None:
        """Records the outcomes of the entries at these positions."""

    def entries(self, operation: str) -> Sequence[JournalEntry]: ...

    def has_seen_instance(self, instance: str, scope: str) -> bool:
        """Whether any operation has recorded an `InstanceSeen` for the instance in this scope."""

    def ask_to_cancel(self, operation: str) -> None:
        """Tells the process that holds the operation to cancel it."""

    def is_asked_to_cancel(self, operation: str) -> bool: ...

    def forget(self, operations: Sequence[str]) -> None:
        """Removes those of these that are done or cancelled, with their entries. `has_seen_instance` stays true."""
