"""The events that `muster serve` logs. A condition that lasts is logged once, not every round."""

import traceback
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TypeAlias

from msgspec.structs import asdict, replace

from muster.config.schema import ServeSettings
from muster.model.errors import MusterError
from muster.model.journal import JournalEntry, StepOutcome
from muster.model.serve_event import EventLevel, ServeEvent

EventSink: TypeAlias = Callable[[ServeEvent], None]
"""Called from any thread."""

_ONLY_WATCHING = "No controller is on, so nothing is written to the cluster: see [serve] in muster.toml."
_ONLY_RECORDING = "No controller is on, so only muster's own records are written to the cluster's store."


class EventDeduplicator:
    """`update` takes all the conditions that hold now, and emits those that did not hold at the last call."""

    def __init__(self, emit: EventSink) -> None:
        self._emit = emit
        self._active: dict[ServeEvent, None] = {}

    @property
    def has_active_events(self) -> bool:
        return bool(self._active)

    def update(self, events: Iterable[ServeEvent]) -> None:
        before, self._active = self._active, dict.fromkeys(events)
        for event in self._active:
            if event not in before:
                self._emit(event)


class OperationEventLogger:
    """Logs an operation's progress. A refused step is retried every second, so repeats are dropped."""

    def __init__(self, emit: EventSink, subject: str, operation: str) -> None:
        self._emit = emit
        self._event = ServeEvent("step", subject, "", operation=operation)
        self._last: object = None
        self._waiting = EventDeduplicator(emit)

    def report_entry(self, entry: JournalEntry) -> None:
        if (current := (entry.act, entry.outcome, entry.detail)) != self._last:
            self._last = current
            level = EventLevel.INFO if entry.outcome is StepOutcome.DONE else EventLevel.WARNING
            self._emit(replace(self._event, message=entry, level=level))

    def report_waiting(self, reasons: Sequence[str]) -> None:
        self._waiting.update(replace(self._event, name="waiting", message=reason) for reason in reasons)


def started_event(settings: ServeSettings, *, is_rehearsal: bool, shares_history: bool = False) -> ServeEvent:
    names = [name for name, value in asdict(settings).items() if value is True]
    idle = _ONLY_RECORDING if shares_history else _ONLY_WATCHING
    controllers = f"Controllers: {', '.join(names)}." if names else idle
    return ServeEvent(
        "started", "serve", f"This is a rehearsal. Nothing is written. {controllers}" if is_rehearsal else controllers
    )


def held_event(subject: str, action: str, why: str, operation: str | None = None) -> ServeEvent:
    return ServeEvent("held", subject, f"Will not {action}: {why.rstrip('.')}.", EventLevel.WARNING, operation)


def failure_event(subject: str, error: Exception) -> ServeEvent:
    """Only muster's own errors are worded to hold no secret. Any other is logged by its type and location."""
    if isinstance(error, MusterError):
        return ServeEvent("unreadable", subject, str(error), EventLevel.ERROR)
    frames = traceback.extract_tb(error.__traceback__)[-3:]
    place = " < ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in reversed(frames))
    return ServeEvent("bug", subject, f"{type(error).__name__} at {place}. Please report this.", EventLevel.ERROR)
