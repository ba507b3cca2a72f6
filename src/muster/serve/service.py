"""All that `muster serve` does besides answering requests, each job on a thread of its own."""

import math
import threading
import time
from collections.abc import Callable

from muster.app.engine_registry import pick_engine
from muster.app.wiring import ServeContext
from muster.model.errors import MusterError
from muster.model.journal import OperationStatus
from muster.model.serve_event import ServeEvent
from muster.serve.controllers.choose_work import not_resumed_event
from muster.serve.controllers.leader_loop import LeaderLoop
from muster.serve.event_log import EventDeduplicator, EventSink, failure_event, started_event
from muster.serve.history.recorder import HistoryRecorder
from muster.serve.notifications.notifier import Notifier
from muster.serve.notifications.receivers import receivers_of
from muster.serve.snapshot_cache import JournalAndSetPoller, SnapshotCache, SnapshotRefresher

_SIGNAL_SECONDS = 0.2
_JOURNAL_SECONDS = 1.0
_SETS_SECONDS = 10.0
_CLOSE_SECONDS = 5.0


class ServeProcess:
    """Raises `MusterError` at once if the settings can never work."""

    def __init__(self, cache: SnapshotCache, emit: EventSink) -> None:
        self._cache, self._context, self._emit = cache, cache.app_context, emit
        self._settings = self._context.settings.serve
        self._stopping = threading.Event()
        self._fatal: MusterError | None = None
        self._engine = pick_engine(self._context.engine, self._context.connection) if self._context.is_live else None
        self._poller = JournalAndSetPoller(cache, emit)
        self._sets_due_at = -math.inf
        self._interrupted = EventDeduplicator(emit)
        self._recorder = HistoryRecorder(cache, emit)
        self._notifier: Notifier | None = None
        if self._engine and self._context.settings.notify:
            receivers = receivers_of(self._context)
            self._notifier = Notifier(cache, receivers, lambda: self._recorder.published, emit)
        self._closing: list[threading.Thread] = []
        # Every step, and the controllers' lease, goes through the leader loop. A process that may not act has none.
        self._leader_loop: LeaderLoop | None = None
        if self._context.is_live and self._settings.may_write:
            serving = ServeContext(self._context)
            self._leader_loop = LeaderLoop(self._settings, serving.lease, serving.open_runner, emit)

    def run(self) -> None:
        """Until `stop`."""
        if engine := self._engine:
            self._emit(started_event(self._settings, is_rehearsal=False, shares_history=self._context.shares_history))
            refresher = SnapshotRefresher(self._cache, lambda: engine.watcher(self._context.connection), self._emit)
            self._repeat("snapshots", refresher.tick, _SIGNAL_SECONDS)
            self._repeat("sets", self._read_sets, _SIGNAL_SECONDS)
            self._keep_record("history", self._recorder, threading.Event())
            if self._notifier:
                self._keep_record("notifications", self._notifier, self._notifier.wake)
        else:
            self._read_sets()
        self._repeat("journal", self._poller.read_operations, _JOURNAL_SECONDS)
        if self._leader_loop:
            self._repeat("rounds", self._leader_loop.run, _SIGNAL_SECONDS)
        # The kernel may hand a signal to another thread, and its handler runs only once this one wakes.
        while not self._stopping.is_set():
            time.sleep(_SIGNAL_SECONDS)
            if self._context.is_live and not self._leader_loop:
                self._log_interrupted()
        if self._leader_loop:
            self._leader_loop.hand_over()
        deadline = time.monotonic() + _CLOSE_SECONDS
        for thread in self._closing:
            thread.join(max(0, deadline - time.monotonic()))
        if self._fatal:
            raise self._fatal
        idle = "It has changed only its own records." if self._context.shares_history else "It has changed nothing."
        message = "The next leader resumes whatever was under way." if self._leader_loop else idle
        self._emit(ServeEvent("exiting", "serve", message))

    def stop(self) -> None:
        if self._leader_loop:
            self._leader_loop.stop()
        self._stopping.set()

    def _read_sets(self) -> None:
        if (cached_snapshot := self._cache.cached_state().cached_snapshot) and time.monotonic() >= self._sets_due_at:
            self._poller.read_sets(cached_snapshot)
            self._sets_due_at = time.monotonic() + min(self._settings.interval.total_seconds(), _SETS_SECONDS)

    def _log_interrupted(self) -> None:
        state = self._cache.cached_state()
        identity = state.cached_snapshot and state.cached_snapshot.identity
        own = (item.record for item in state.operations.value if identity and state.owns(item.record))
        interrupted = (record for record in own if record.status is OperationStatus.INTERRUPTED)
        self._interrupted.update(map(not_resumed_event, interrupted))

    def _keep_record(self, name: str, keeper: HistoryRecorder | Notifier, wake: threading.Event) -> None:
        """An exit waits a little for its last write. An error in it is logged, and ends nothing else."""
        errors = EventDeduplicator(self._emit)

        def attempt(job: Callable[[], None]) -> None:
            try:
                job()
            except Exception as error:
                errors.update([failure_event(name, error)])

        def loop() -> None:
            while not self._stopping.is_set():
                wake.clear()
                attempt(keeper.tick)
                wake.wait(_SIGNAL_SECONDS)
            attempt(keeper.close)

        self._closing.append(thread := threading.Thread(target=loop, name=name, daemon=True))
        thread.start()

    def _repeat(self, name: str, job: Callable[[], None], pause: float) -> None:
        """A read can hang and an exit must not, so nothing waits for the thread."""

        def loop() -> None:
            try:
                job()
                while not self._stopping.wait(pause):
                    job()
            except MusterError as error:
                self._fatal = error
                self.stop()

        threading.Thread(target=loop, name=name, daemon=True).start()
