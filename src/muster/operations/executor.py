"""Runs an operation to its end: read, decide, write, and read again.

An operation can take hours, the cluster changes meanwhile, and the process can be killed at any point. So there is no
list of steps to work through. A planner is a pure function from what is observed, including the operation's own
journal, to one decision: `Do` these steps, `Wait`, `Stop` or `Done`. The executor carries that out and asks again.
Resuming is the same loop, started on a journal that already has entries.

- The planner's writes and its decision to end rest on a new, complete reading. Only waiting may rest on the watches.
- A step is journalled before it is sent, and its outcome afterwards. After a crash in between, the outcome is unknown
  and the planner may ask for the step again, so every step must be safe to repeat.
- A failed step stops the operation. One that is refused or unanswered is decided again, for as long as `Pacer` allows.
- The deadline applies to each wave. Once it passes the operation stops, and forces nothing. It stands still
  during the wait for a maintenance window.
- Whether it is done, stopped or cancelled, `cleanup` then runs through the same loop, with deadlines of its own.

For example, a drain decides in turn: lock the node, cordon it, evict web-1, wait for the replacement, evict web-2.
Killed while it waits, it resumes by reading that the node is cordoned and web-1 is evicted, and so waits again.
"""

from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from datetime import datetime, timedelta
from functools import partial
from typing import Protocol

from msgspec.structs import replace

from muster.model.control import Control
from muster.model.errors import ClusterError, ProviderError
from muster.model.journal import Journal, JournalEntry, OperationRecord, OperationStatus, StepOutcome
from muster.model.note import MilestoneReached, Note, WaveStarted
from muster.model.step import Evict, GrowMachineSet, LaunchInstances, RunGates
from muster.model.thresholds import Thresholds
from muster.operations.cleanup import cleanup_phases
from muster.operations.decision import Decision, Do, Done, Stop, Wait, stop
from muster.operations.environment import Environment
from muster.operations.history import History
from muster.operations.journaled_writer import JournaledWriter
from muster.operations.node_locks import LOCK_RENEW_INTERVAL, LockRenewer
from muster.operations.observed_state import Decide
from muster.operations.observer import Observer, require_complete_reading
from muster.operations.wait_recorder import WaitRecorder
from muster.text.wording import format_duration, listed

_PAUSE = timedelta(seconds=1)
_RETRY_FOR = timedelta(minutes=2)
"""How long a cluster may give no answer, or refuse a step. It holds without a deadline too."""
_REREAD_INTERVAL = timedelta(seconds=30)
"""A watch that has died looks like a cluster in which nothing happens."""
_LONGEST_SLEEP = timedelta(minutes=5)
"""Then a reading sets the clock again. It stands still while this machine is suspended."""
_QUICK_TRIES = 3
_LONGEST_REHEARSAL = timedelta(hours=6)
"""Replaces `--deadline none`, since nothing outside will unblock a rehearsal."""


class Pacer:
    """Says when to read again and when to give up, by the control's clock, which moves on even in an outage."""

    def __init__(self, control: Control, deadline: timedelta | None) -> None:
        self._control = control
        self._deadline = deadline
        self.wave_began = self._progressed = self.last_read = self.now
        self.last_waited: datetime | None = None
        self._failures = 0
        self._failing_since: datetime | None = None

    @property
    def now(self) -> datetime:
        return self._control.observe().now

    def time_left(self, now: datetime) -> timedelta | None:
        return None if self._deadline is None else self.wave_began + self._deadline - now

    def overdue(self, now: datetime, awaited: Sequence[str]) -> Stop | None:
        if self._deadline is None or now < self.wave_began + self._deadline:
            return None
        waiting = f", waiting for {listed(awaited).rstrip('.')}" if awaited else ""
        return Stop(f"The deadline of {format_duration(self._deadline)} passed{waiting}.")

    def progress(self, now: datetime) -> None:
        self._progressed, self._failures, self._failing_since = now, 0, None

    def rest(self, *, polls: bool) -> bool:
        """Waits for something to happen. Says whether the next decision must read again."""
        self._failures, self._failing_since = 0, None
        if polls:
            self._pause()
        else:
            self._control.wait(LOCK_RENEW_INTERVAL)
        self.last_waited = self.now
        return polls or self.now >= self.last_read + _REREAD_INTERVAL

    def sleep(self, until: datetime, is_cancelled: Callable[[], bool], report: Callable[[], None]) -> None:
        """A wait that may take days. It uses up none of the deadline, and an outage meanwhile does not end it."""
        began = self.now
        while self.now < until and not is_cancelled():
            report()
            end = min(until, self.now + _LONGEST_SLEEP)
            while self.now < end and not is_cancelled():
                self._wait_until(min(end, self.now + LOCK_RENEW_INTERVAL))
            with suppress(ClusterError):
                self._control.reread(None if self.now >= until else ())
        self.last_waited = self.now
        self.wave_began += self.last_waited - began
        self.progress(self.last_waited)

    def back_off(self) -> bool:
        """Waits before another try. Says whether to keep trying."""
        self._failures += 1
        self._failing_since = self._failing_since or self.now
        if self._failures <= _QUICK_TRIES:
            self._control.wait(_PAUSE)
        else:
            self._pause()
        self.last_waited = self.now
        return self.now < self._failing_since + _RETRY_FOR

    def _pause(self) -> None:
        """Waits in full, even if the cluster changes meanwhile. It grows while there is no progress."""
        self._wait_until(self.now + min(max(_PAUSE, (self.now - self._progressed) / 10), LOCK_RENEW_INTERVAL))

    def _wait_until(self, end: datetime) -> None:
        while (left := end - self.now) > timedelta(0):
            self._control.wait(left)


class ProgressListener(Protocol):
    def report_entry(self, entry: JournalEntry) -> None: ...

    def report_waiting(self, reasons: Sequence[str]) -> None: ...


class Executor:
    """The caller holds the operation in the journal."""

    def __init__(
        self, record: OperationRecord, environment: Environment, journal: Journal, thresholds: Thresholds
    ) -> None:
        self._record = replace(record, waiting=None)
        self._environment = environment
        self._journal = journal
        self._observer = Observer(record, environment, journal, thresholds)
        self._renewer = LockRenewer(environment.control, record.id)
        self._writer = JournaledWriter(record.id, environment, journal, self._renewer)
        self._waits = WaitRecorder(journal, record.id)
        self._last_done: Do | None = None

    def run(self, next_step: Decide, listener: ProgressListener) -> OperationRecord:
        self._journal.save(replace(self._record, status=OperationStatus.RUNNING, summary=""))
        deadline = self._record.terms.deadline
        if deadline is None and self._environment.is_rehearsal:
            deadline = _LONGEST_REHEARSAL
        try:
            end = self._run_until_end(next_step, deadline, listener, may_cancel=True)
        except KeyboardInterrupt:
            self._interrupt(listener)
            raise
        if isinstance(end, Done):
            return self._end(OperationStatus.DONE, end.summary, listener)
        if self._is_cancelled():
            return self.cancel(listener)
        return self._end(OperationStatus.STOPPED, end.reason, listener)

    def cancel(self, listener: ProgressListener) -> OperationRecord:
        return self._end(OperationStatus.CANCELLED, "Cancelled.", listener)

    def _interrupt(self, listener: ProgressListener) -> None:
        """`serve` resumes what was interrupted, and must not resume what a person interrupted."""
        self._journal.save(
            replace(self._record, status=OperationStatus.STOPPED, summary="Interrupted by its operator.")
        )
        # Only the journal knows of a step that was under way.
        self._writer.history = History(self._journal.entries(self._record.id))
        for decide, deadline in cleanup_phases(self._record, OperationStatus.INTERRUPTED):
            self._run_until_end(decide, deadline, listener)

    def _is_cancelled(self) -> bool:
        return self._journal.is_asked_to_cancel(self._record.id)

    def _end(self, status: OperationStatus, summary: str, listener: ProgressListener) -> OperationRecord:
        for decide, deadline in cleanup_phases(self._record, status):
            end = self._run_until_end(decide, deadline, listener)
            if isinstance(end, Stop):
                status, summary = OperationStatus.STOPPED, f"{summary}\nCleanup failed: {end.reason}"
            elif end.summary:
                summary = f"{summary}\n{end.summary}"
        ended = replace(self._record, status=status, summary=summary)
        self._journal.save(ended)
        return ended

    def _run_until_end(
        self, decide: Decide, deadline: timedelta | None, listener: ProgressListener, *, may_cancel: bool = False
    ) -> Done | Stop:
        pacer, again = Pacer(self._environment.control, deadline), True
        # A rehearsal's clock moves only between steps.
        with nullcontext() if self._environment.is_rehearsal else self._renewer.in_the_background():
            while not (may_cancel and self._is_cancelled()):
                if self._environment.is_rehearsal:
                    self._renewer.renew(pacer.now)
                try:
                    now, decision = self._decide(decide, pacer, again=again)
                except (ClusterError, ProviderError) as error:
                    end, again = self._unanswered(str(error), pacer, listener), True
                else:
                    if isinstance(decision, Done | Stop):
                        return decision
                    if isinstance(decision, Do):
                        end, again = self._execute(decision, now, pacer, listener), True
                    elif decision.until:
                        report_waiting = partial(self._report_waiting, listener, now, decision.reasons)
                        pacer.sleep(decision.until, self._is_cancelled, report_waiting)
                        end, again = None, True
                    elif not (end := pacer.overdue(now, decision.reasons)):
                        self._report_waiting(listener, now, decision.reasons)
                        again = pacer.rest(polls=decision.polls)
                if end:
                    return end
        return Stop("Cancelled.")

    def _decide(self, decide: Decide, pacer: Pacer, *, again: bool) -> tuple[datetime, Decision]:
        """Only waiting may rest on what the watches have seen. Every write, and every end, needs a new reading."""
        if not again:
            seen = self._observer.observe(self._writer.history, again=False, last_waited=pacer.last_waited)
            decision = None if seen.cluster.unknowns else decide(seen)
            if isinstance(decision, Wait) and not pacer.overdue(seen.cluster.now, ()):
                return seen.cluster.now, decision
        seen = self._observer.observe(self._writer.history, again=True, last_waited=pacer.last_waited)
        require_complete_reading(seen.cluster)
        pacer.last_read = seen.cluster.now
        self._renewer.sync(seen)
        decision = decide(seen)
        if isinstance(decision, Wait) and (failures := seen.provider_failures):
            raise ProviderError(failures[0])
        return seen.cluster.now, decision

    def _execute(self, decision: Do, now: datetime, pacer: Pacer, listener: ProgressListener) -> Stop | None:
        acts = [act.act for act in decision.acts]
        # The gates of each wave have a deadline of their own, so that a late pass does not cut its drain short.
        are_first_gates = isinstance(acts[0], RunGates) and not self._writer.history.since(MilestoneReached, RunGates)
        if are_first_gates or any(isinstance(act, WaveStarted | LaunchInstances | GrowMachineSet) for act in acts):
            pacer.wave_began = now
        last = self._writer.history.last
        awaited = [f"a step to succeed: {last.detail}"] if last and last.detail else []
        if not all(isinstance(act, Note) for act in acts) and (overdue := pacer.overdue(now, awaited)):
            return overdue
        report_waiting = partial(self._report_waiting, listener, now, in_flight=len(acts))
        entries = self._writer.write(decision.acts, now, pacer.time_left(now), report_waiting)
        for entry in entries:
            listener.report_entry(entry)
        if failure := stop(_details(entries, StepOutcome.FAILED)):
            return failure
        if unanswered := _details(entries, StepOutcome.UNKNOWN):
            return self._unanswered(unanswered[0], pacer, listener)
        refusals = _details(entries, StepOutcome.REFUSED)
        if len(refusals) < len(entries) and (decision != self._last_done or isinstance(acts[0], RunGates)):
            self._last_done = decision
            pacer.progress(now)
        # A budget may refuse an eviction, and a gate a wave, for as long as the deadline allows.
        elif not pacer.back_off() and not any(isinstance(act, Evict | RunGates) for act in acts):
            return stop(refusals) or Stop("A step succeeded repeatedly, but the cluster does not show its effect.")
        return None

    def _unanswered(self, error: str, pacer: Pacer, listener: ProgressListener) -> Stop | None:
        awaited, now = [f"an answer: {error}"], pacer.now
        self._report_waiting(listener, now, awaited)
        return pacer.overdue(now, awaited) or (None if pacer.back_off() else Stop(error))

    def _report_waiting(
        self, listener: ProgressListener, now: datetime, reasons: Sequence[str], in_flight: int = 0
    ) -> None:
        """The steps `in_flight` are in the journal, and not yet in the history."""
        listener.report_waiting(reasons)
        if not self._environment.is_rehearsal:
            self._waits.record(reasons, now, self._writer.history.count + in_flight)


def _details(entries: Sequence[JournalEntry], outcome: StepOutcome) -> list[str]:
    return [entry.detail for entry in entries if entry.outcome is outcome]
