"""The one place that writes: it journals a step, applies it, and journals the outcome."""

import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from datetime import datetime, timedelta

from msgspec.structs import replace

from muster.model.errors import ClusterError, ProviderError, StepFailedError, StepForbiddenError, StepRefusedError
from muster.model.journal import Journal, JournalEntry, StepOutcome
from muster.model.note import Note
from muster.model.step import RunCommand, RunGates, RunHook, SetNodeLock
from muster.operations.decision import PlannedStep
from muster.operations.environment import Environment
from muster.operations.history import History
from muster.operations.node_locks import LockRenewer
from muster.operations.user_commands import COMMAND_OVERTIME, SIGTERM_GRACE, Terminated, terminate_commands
from muster.text.wording import format_duration

_MAX_PARALLEL_STEPS = 16
_REPORT_EVERY_SECONDS = 1


class JournaledWriter:
    def __init__(self, operation: str, environment: Environment, journal: Journal, renewer: LockRenewer) -> None:
        self._operation = operation
        self._environment = environment
        self._journal = journal
        self._renewer = renewer
        self.history = History(journal.entries(operation))

    def write(
        self,
        acts: Sequence[PlannedStep],
        now: datetime,
        time_left: timedelta | None,
        report_waiting: Callable[[Sequence[str]], None],
    ) -> list[JournalEntry]:
        """If the journal cannot be written, nothing else is. `report_waiting` is told of slow commands."""
        entries = [JournalEntry(at=now, act=act.act, evidence=act.evidence) for act in acts]
        entries = [
            replace(entry, outcome=StepOutcome.DONE) if isinstance(entry.act, Note) else entry for entry in entries
        ]
        first = self._journal.add(self._operation, list(map(_without_arguments, entries)))
        results, interrupts = entries, list[KeyboardInterrupt]()
        if any(entry.outcome is StepOutcome.UNKNOWN for entry in entries):
            results = list(map(_without_arguments, self._apply_all(entries, time_left, report_waiting, interrupts)))
            self._journal.record_outcomes(self._operation, list(enumerate(results, first)))
        for entry in results:
            self.history.add(entry)
        if interrupts:
            raise interrupts[0]
        return results

    def _apply_all(
        self,
        entries: Sequence[JournalEntry],
        time_left: timedelta | None,
        report_waiting: Callable[[Sequence[str]], None],
        interrupts: list[KeyboardInterrupt],
    ) -> list[JournalEntry]:
        """While a command runs, an interrupt is put off and added to `interrupts`, so that its result is journalled.

        The first Ctrl-C lets the command finish, the second sends it SIGTERM, and the third stops waiting for it.
        """
        if self._environment.is_rehearsal:
            return [self._apply(entry, time_left) for entry in entries]
        # No command may queue behind another: its evidence would be old by its turn.
        threads = ThreadPoolExecutor(
            _MAX_PARALLEL_STEPS + sum(isinstance(entry.act, RunCommand | RunHook) for entry in entries)
        )
        started = time.monotonic()
        try:
            futures = {threads.submit(self._apply, entry, time_left): entry for entry in entries}
            while True:
                try:
                    if _are_terminated(interrupts):
                        terminate_commands()
                    if not wait([future for future in futures if not future.done()], _REPORT_EVERY_SECONDS).not_done:
                        return [entry if future.cancelled() else future.result() for future, entry in futures.items()]
                    if any(isinstance(entry.act, RunGates) for entry in entries):
                        report_waiting(["the gates to end"])
                        if self._journal.is_asked_to_cancel(self._operation):
                            terminate_commands()
                    elif nodes := _running_commands(futures):
                        left = None if time_left is None else time_left - timedelta(seconds=time.monotonic() - started)
                        then = self._command_status(left, interrupts)
                        report_waiting([f"the command for {node} to end{then}" for node in nodes])
                except KeyboardInterrupt as interrupt:
                    threads.shutdown(wait=False, cancel_futures=True)
                    if _are_terminated(interrupts) or not _running_commands(futures):
                        raise
                    interrupts.append(interrupt)
        finally:
            threads.shutdown(wait=False, cancel_futures=True)

    def _command_status(self, time_left: timedelta | None, interrupts: Sequence[KeyboardInterrupt]) -> str:
        if _are_terminated(interrupts) or (time_left is not None and time_left < -COMMAND_OVERTIME):
            return f": it got SIGTERM, and has {format_duration(SIGTERM_GRACE)} before SIGKILL"
        if interrupts:
            return ", before stopping. Press Ctrl-C again to send it SIGTERM"
        if time_left is not None and time_left < timedelta(0):
            return f". The deadline has passed, and it gets SIGTERM {format_duration(COMMAND_OVERTIME)} after that"
        return ", before cancelling" if self._journal.is_asked_to_cancel(self._operation) else ""

    def _apply(self, entry: JournalEntry, time_left: timedelta | None) -> JournalEntry:
        result = self._outcome_of(entry, time_left)
        is_gate = isinstance(entry.act, RunGates)
        return replace(result, at=self._environment.control.observe().now) if is_gate else result

    def _outcome_of(self, entry: JournalEntry, time_left: timedelta | None) -> JournalEntry:
        try:
            if isinstance(entry.act, SetNodeLock):
                self._renewer.set_lock(entry.act)
            elif not isinstance(entry.act, Note):
                self._environment.apply(entry.act, self._operation, time_left)
        except StepRefusedError as error:
            return replace(entry, outcome=StepOutcome.REFUSED, detail=str(error))
        except StepFailedError as error:
            if isinstance(error, StepForbiddenError) and not self._environment.stops_if_forbidden:
                raise
            return replace(entry, outcome=StepOutcome.FAILED, detail=str(error))
        except (ClusterError, ProviderError) as error:
            return replace(entry, detail=str(error))
        return replace(entry, outcome=StepOutcome.DONE)


def _without_arguments(entry: JournalEntry) -> JournalEntry:
    """A hook's may hold a secret. They are read from muster.toml each time that it runs, and gates from the intent."""
    if isinstance(entry.act, RunGates):
        return replace(entry, act=replace(entry.act, commands=()))
    return replace(entry, act=replace(entry.act, argv=entry.act.argv[:1])) if isinstance(entry.act, RunHook) else entry


def _are_terminated(interrupts: Sequence[KeyboardInterrupt]) -> bool:
    return len(interrupts) > 1 or any(isinstance(interrupt, Terminated) for interrupt in interrupts)


def _running_commands(futures: Mapping[Future[JournalEntry], JournalEntry]) -> list[str]:
    """The names of their nodes."""
    running = (entry.act for future, entry in futures.items() if not future.done())
    return [act.node.name for act in running if isinstance(act, RunCommand | RunHook)]
