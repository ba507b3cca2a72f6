"""The snapshot cache: what the web routes answer from, how old it is, and why it is no newer.

Reading and checking a large cluster takes seconds, and requests can arrive at any rate. So no request reads the
cluster. Background threads publish three things here, each with its own age and error: the latest snapshot, from a
watcher, and the journal's operations and the sets, by polling. A request takes one immutable `CachedState` and answers
from that alone, so the parts of a page agree with each other and with the age that it shows.

A snapshot is checked and warmed up on the refresher's thread before it is published, while requests still use the
previous one. Publishing only swaps a reference. Answers are memoised inside each `CachedSnapshot` and are dropped with
it, so nothing ever has to be invalidated.

Old data must never pass for fresh data:

- An age is counted on the monotonic clock, from when the read began.
- A failed read keeps the last data and sets `error`. Only a successful read clears it.
- A read that hangs reports no failure, so data that is too old gets an `error` too. Files never get too old.

For example, a read begins at 0s and is published at 2s, and the next one fails at 10s. At 30s a page shows the first
snapshot, 30s old, under a banner with the error. The JSON routes and `/readyz` answer 503.
"""

import gc
import math
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Generic, TypeVar

from msgspec import Struct

from muster.app.wiring import Context
from muster.model.engine import ClusterWatcher, no_progress
from muster.model.errors import ClusterError, InputError, UnavailableError
from muster.model.finding_history import CurrentHistory
from muster.model.journal import Journal, JournalEntry, OperationRecord
from muster.model.serve_event import ServeEvent
from muster.model.sets import SetState
from muster.model.snapshot import Snapshot
from muster.operations.journal.sqlite import SqliteJournal
from muster.operations.runner import OperationRunner
from muster.serve.cached_snapshot import BackgroundForecasts, CachedSnapshot, QueryLock
from muster.serve.event_log import EventDeduplicator, EventSink, failure_event
from muster.text.source_options import SourceOptions

T = TypeVar("T")

_MIN_OVERDUE_SECONDS = 120.0
"""Data is overdue after this long, or after four intervals if that is longer."""
_OVERDUE = "A new reading is overdue."
_NOT_YET = "The first reading of the cluster is still under way."


class CachedOperation(Struct, frozen=True):
    record: OperationRecord
    entries: Sequence[JournalEntry]


class DeliveryCounts(Struct, frozen=True):
    """Of this process's notifications to one receiver."""

    sent: int = 0
    failed: int = 0
    """Attempts."""
    dropped: int = 0
    """Messages that were given up."""
    is_failing: bool = False


class Reading(Struct, Generic[T], frozen=True):
    """What the cluster, the journal or the providers last said. It is kept beside any later error."""

    value: T
    age: timedelta | None = None
    """None before the first reading."""
    error: str | None = None

    @property
    def is_awaited(self) -> bool:
        return self.age is None and self.error is None


class LatestReading(Generic[T]):
    """One thread writes to it, and any may read it."""

    def __init__(self, empty: T, clock: Callable[[], float], max_age: float) -> None:
        self._clock, self._max_age = clock, max_age
        self._lock = threading.Lock()
        self._value = empty
        self._read_at: float | None = None
        self._error: str | None = None
        self._opened_at = clock()
        self.changes = 0

    def read(self) -> Reading[T]:
        with self._lock:
            is_read = self._read_at is not None
            age = self._clock() - (self._opened_at if self._read_at is None else self._read_at)
            error = self._error or (_OVERDUE if age > self._max_age else None)
            return Reading(self._value, timedelta(seconds=age) if is_read else None, error)

    def publish(self, value: T, read_at: float) -> None:
        with self._lock:
            self.changes += self._read_at is None or value != self._value
            self._value, self._read_at, self._error = value, read_at, None

    def fail(self, error: str) -> None:
        with self._lock:
            self._error = error


class CachedState(Struct, frozen=True, kw_only=True):
    """The contents of the cache at one moment."""

    cached_snapshot: CachedSnapshot | None
    """None until the cluster has been read once."""
    generation: int
    """Grows with each new snapshot, and each change to the operations or the sets."""
    age: timedelta | None
    """Since the snapshot was last known to be true. None without a snapshot, and for files."""
    error: str | None
    """Set whenever there is no snapshot, or it cannot be kept fresh. No answer may then look healthy."""
    is_live: bool
    source: SourceOptions
    operations: Reading[Sequence[CachedOperation]]
    """Oldest first."""
    journal_name: str | None
    """Where they are read from. With files, that is only a journal that was asked for."""
    sets: Reading[Sequence[SetState]]
    history: CurrentHistory | None = None
    """None for files, and before the first reading. It follows each snapshot by a moment."""
    deliveries: Mapping[str, DeliveryCounts] = {}

    def owns(self, record: OperationRecord) -> bool:
        """A user's journal holds the operations of all their clusters. One that may be this cluster's is not hidden."""
        cached = self.cached_snapshot
        return not cached or (cached.snapshot.engine == record.engine and cached.identity in (None, record.cluster))

    def require(self) -> CachedSnapshot:
        if self.cached_snapshot is None:
            raise UnavailableError(self.error)
        return self.cached_snapshot


class SnapshotCache:
    """One thread publishes snapshots, and any may call `cached_state`."""

    def __init__(self, app_context: Context, clock: Callable[[], float] = time.monotonic) -> None:
        self.app_context, self.clock = app_context, clock
        self.prepare: Callable[[CachedSnapshot], object] = lambda _: None
        """Given each snapshot before any request sees it, to work out what most requests will need."""
        self.query_lock = QueryLock()
        max_age = max(_MIN_OVERDUE_SECONDS, 4 * app_context.settings.serve.interval.total_seconds())
        self.operations = LatestReading[Sequence[CachedOperation]]((), clock, max_age)
        self.sets = LatestReading[Sequence[SetState]]((), clock, max_age if app_context.is_live else math.inf)
        self.snapshots = LatestReading[CachedSnapshot | None](None, clock, max_age if app_context.is_live else math.inf)
        self.snapshots.fail(_NOT_YET)
        self.history: CurrentHistory | None = None
        self.deliveries: Mapping[str, DeliveryCounts] = {}
        self._forecasts = BackgroundForecasts(clock, wait_seconds=1 if app_context.is_live else 10)

    def cached_state(self) -> CachedState:
        # Counted first, so that a page never has older data than its generation says.
        generation = self.snapshots.changes + self.operations.changes + self.sets.changes
        latest, is_live = self.snapshots.read(), self.app_context.is_live
        return CachedState(
            cached_snapshot=latest.value,
            generation=generation,
            age=latest.age if is_live else None,
            error=latest.error,
            is_live=is_live,
            source=self.app_context.source,
            operations=self.operations.read(),
            journal_name=self.app_context.journal_name if is_live or self.app_context.state else None,
            sets=self.sets.read(),
            history=self.history,
            deliveries=self.deliveries,
        )

    def publish(self, snapshot: Snapshot, read_at: float, identity: str | None = None) -> None:
        """`read_at` is by `clock`. Queries cannot delay this: until it is shared, a snapshot has its own lock."""
        cached_snapshot = CachedSnapshot(snapshot, self.app_context, self._forecasts, identity)
        self.prepare(cached_snapshot)
        cached_snapshot.share(self.query_lock)
        self.snapshots.publish(cached_snapshot, read_at)


_MIN_PAUSE_SECONDS = 1.0
_PAUSE_PER_SECOND_OF_WORK = 2
"""A busy cluster always has changes, and checking it must leave time for requests."""
_MAX_PAUSE_SECONDS = 20.0
_QUIET_SECONDS = 5.0
"""Between refreshes without changes: time alone can cause a finding, and only a request proves the server up."""
_FAILING_SECONDS = 60.0
"""A watcher that has failed for this long is opened afresh."""

_READABLE = ServeEvent("readable", "snapshot", "The cluster can be read again.")


class SnapshotRefresher:
    """One thread calls `tick`, as often as it likes."""

    def __init__(self, cache: SnapshotCache, open_watcher: Callable[[], ClusterWatcher], emit: EventSink) -> None:
        self._cache, self._open_watcher, self._emit = cache, open_watcher, emit
        self._errors = EventDeduplicator(emit)
        self._watcher: ClusterWatcher | None = None
        self._failing_since = math.inf
        self._paused_until = self._due_at = -math.inf

    def tick(self) -> None:
        """Raises `InputError` if the settings can never reach a cluster."""
        clock = self._cache.clock
        if clock() < self._paused_until or not (
            clock() >= self._due_at or (self._watcher and self._watcher.has_changes)
        ):
            return
        began = clock()
        self.refresh()
        pause = min(max(_MIN_PAUSE_SECONDS, _PAUSE_PER_SECOND_OF_WORK * (clock() - began)), _MAX_PAUSE_SECONDS)
        settings = self._cache.app_context.settings
        interval = settings.serve.interval.total_seconds()
        # Each refresh also calls the providers, whose APIs are rate-limited.
        self._paused_until = clock() + (max(pause, min(interval, _MAX_PAUSE_SECONDS)) if settings.providers else pause)
        self._due_at = clock() + (0 if self._errors.has_active_events else min(interval, _QUIET_SECONDS))

    def refresh(self) -> None:
        clock = self._cache.clock
        if self._watcher and (self._watcher.needs_restart or clock() - self._failing_since > _FAILING_SECONDS):
            self.close()
        try:
            if not self._watcher:
                self._watcher, self._failing_since = self._open_watcher(), math.inf
            began = clock()
            self._cache.publish(self._watcher.observe(), began, self._watcher.identity)
        except Exception as error:
            if isinstance(error, InputError) and not self._cache.cached_state().cached_snapshot:
                raise
            self._failing_since = min(self._failing_since, clock())
            self._errors.update([event := failure_event("snapshot", error)])
            self._cache.snapshots.fail(str(event.message))
        else:
            if self._errors.has_active_events:
                self._emit(_READABLE)
            self._failing_since = math.inf
            self._errors.update(())
        # The last snapshot's indexes refer to one another, and the collector seldom looks at what has lived so long.
        gc.collect()

    def close(self) -> None:
        if self._watcher:
            self._watcher.close()
            self._watcher = None


class JournalAndSetPoller:
    """`read_operations` and `read_sets` must each always be called from the same thread."""

    def __init__(self, cache: SnapshotCache, emit: EventSink) -> None:
        self._cache, self._context = cache, cache.app_context
        self._journal_errors, self._set_errors = EventDeduplicator(emit), EventDeduplicator(emit)
        # Kept open: it detects a dead holder only by watching for renewals over time.
        self._shared = self._context.open_journal(to_write=False, waits=False) if self._context.shares_journal else None
        self._runner: OperationRunner | None = None

    def read_operations(self) -> None:
        self._poll("journal", self._cache.operations, self._journal_errors, self._operations)

    def read_sets(self, cached_snapshot: CachedSnapshot) -> None:
        self._poll("sets", self._cache.sets, self._set_errors, partial(self._sets, cached_snapshot))

    def _poll(
        self, subject: str, cache: LatestReading[T], errors: EventDeduplicator, read: Callable[[ExitStack], T]
    ) -> None:
        began = self._cache.clock()
        try:
            with ExitStack() as opened:
                items = read(opened)
        except Exception as error:
            errors.update([event := failure_event(subject, error)])
            cache.fail(str(event.message))
        else:
            errors.update(())
            cache.publish(items, began)

    def _operations(self, opened: ExitStack) -> Sequence[CachedOperation]:
        state, journal = self._cache.cached_state(), self._journal(opened)
        known = {item.record.id: item for item in state.operations.value}

        def with_entries(record: OperationRecord) -> CachedOperation:
            old = known.get(record.id)
            has_ended = old and old.record == record and record.status.has_ended
            return old if old and has_ended else CachedOperation(record, journal.entries(record.id))

        records = (record for record in journal.records() if self._context.engine in (None, record.engine))
        return tuple(map(with_entries, filter(state.owns, records)))

    def _sets(self, cached_snapshot: CachedSnapshot, opened: ExitStack) -> Sequence[SetState]:
        app_context = self._context
        if not (
            app_context.settings.sets or app_context.settings.providers or cached_snapshot.cluster_view.has_machines
        ):
            return ()
        journal = self._journal(opened)
        if not app_context.is_live:
            return app_context.rehearsal_runner(cached_snapshot.snapshot).sets.with_left_behind()
        self._runner = self._runner or app_context.live_runner(journal, no_progress)
        for unknown in self._runner.environment.control.observe().unknowns:
            raise ClusterError(
                f"Cannot tell the state of the sets without {unknown.needs}. {unknown.reason or ''}".strip()
            )
        return replace(self._runner, journal=journal).sets.with_left_behind()

    def _journal(self, opened: ExitStack) -> Journal:
        """A journal file is reopened each time, since the first operation creates it. With --from, only --state is."""
        if self._shared:
            return self._shared
        exists = (self._context.is_live or self._context.state) and self._context.journal_path.exists()
        return opened.enter_context(closing(SqliteJournal(self._context.journal_path if exists else None)))
