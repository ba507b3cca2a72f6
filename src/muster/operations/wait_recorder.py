"""Keeps what a running operation waits for in its journal, where other processes can show it."""

import time
from collections.abc import Sequence
from datetime import datetime

from muster.model.errors import JournalError
from muster.model.journal import Journal, Waiting

_MOST_REASONS, _LONGEST_REASON = 5, 300
"""In bytes. It shares a value of limited size with the record and the latest entries."""
_PAUSE_SECONDS, _PAUSE_AFTER_FAILURE_SECONDS = 1.0, 30.0


class WaitRecorder:
    """Each wait takes the place of the last, so the journal does not grow. Nothing is decided on it."""

    def __init__(self, journal: Journal, operation: str) -> None:
        self._journal, self._operation = journal, operation
        self._stored: Waiting | None = None
        self._paused_until = 0.0

    def record(self, reasons: Sequence[str], now: datetime, entries: int) -> None:
        """`entries` is how many the operation has."""
        distinct, stored = list(dict.fromkeys(reasons)), self._stored
        kept = tuple(map(_shortened, distinct[:_MOST_REASONS]))
        earlier = stored if stored and stored.entries == entries else None
        waiting = Waiting(kept, len(distinct) - len(kept), earlier.since if earlier else now, entries)
        if waiting == stored or time.monotonic() < self._paused_until:
            return
        try:
            self._journal.record_waiting(self._operation, waiting)
        except JournalError:
            # An operation may sit out an outage of the store. Its next step fails if that has not ended.
            self._paused_until = time.monotonic() + _PAUSE_AFTER_FAILURE_SECONDS
        else:
            # In a busy cluster the reasons change many times a second.
            self._stored, self._paused_until = waiting, time.monotonic() + _PAUSE_SECONDS if earlier else 0.0


def _shortened(reason: str) -> str:
    data = reason.encode(errors="replace")
    return data.decode() if len(data) <= _LONGEST_REASON else data[:_LONGEST_REASON].decode(errors="ignore") + "…"
