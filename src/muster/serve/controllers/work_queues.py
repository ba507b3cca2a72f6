"""The work queues. Each runs one work item at a time, on a thread of its own.

An item's operation writes through a fenced journal, which interrupts it as soon as this process may no longer write.
"""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import partial
from typing import TypeAlias

import msgspec

from muster.config.schema import ServeSettings
from muster.model.errors import StepForbiddenError
from muster.model.intent import FixIntent, Intent, OperationOptions
from muster.model.journal import Journal, JournalEntry, OperationRecord, OperationStatus, Waiting
from muster.model.serve_event import EventLevel, ServeEvent
from muster.model.step import NodeRef
from muster.operations.executor import ProgressListener
from muster.operations.observed_state import InstanceLookup
from muster.operations.runner import OperationRunner
from muster.serve.controllers.choose_work import CERTIFICATES_QUEUE, Work, decide_round, set_of
from muster.serve.controllers.gone_node_removal import InstanceQuery, decide_removals
from muster.serve.controllers.round_inputs import SERVE_USER, read_round_inputs
from muster.serve.controllers.set_size_and_repair import MachineRepair
from muster.serve.event_log import EventDeduplicator, EventSink, OperationEventLogger, failure_event

FORBIDDEN_EVENT = "forbidden"


@dataclass(frozen=True)
class WorkItem:
    queue: str
    settings: ServeSettings
    unhealthy_since: Mapping[str, datetime]
    emit: EventSink
    verifying_sets: frozenset[str]

    def run(self, runner: OperationRunner, work: Work) -> list[ServeEvent] | None:
        """Returns the events that say why nothing ran, or None if an operation ran."""
        runner, name = _as_serve(runner), set_of(work)
        if isinstance(work, InstanceQuery):
            return self._try(runner, work)
        # The round may have used an old listing, and a person may have acted since.
        sets = [name] if name else sorted(self.verifying_sets) if self.queue == CERTIFICATES_QUEUE else []
        inputs = read_round_inputs(runner, self.settings, self.unhealthy_since, sets)
        refusals: list[ServeEvent] = []
        # A choice that is always refused must not starve the others.
        for choice in decide_round(inputs, self.settings).choices.get(self.queue, ()):
            if (refused := self._try(runner, choice)) is None:
                return None
            refusals += refused
        return refusals

    def _try(self, runner: OperationRunner, work: Work) -> list[ServeEvent] | None:
        match work:
            case InstanceQuery():
                outcomes = list(decide_removals(work, _look_up_instances(runner, work)))
                events = [outcome for outcome in outcomes if isinstance(outcome, ServeEvent)]
                for outcome in outcomes:
                    if not isinstance(outcome, ServeEvent):
                        events += self._begin(runner, outcome) or ()
                return events
            case OperationRecord():
                return self._resume(runner, work)
            case MachineRepair():
                return self._begin(runner, runner.sets.repair_intent(work.set, [work.member]))
        return self._begin(runner, work)

    def _resume(self, runner: OperationRunner, record: OperationRecord) -> list[ServeEvent] | None:
        """That this process lacks a permission is no fault of the operation, which someone else can still finish."""
        runner = replace(runner, environment=replace(runner.environment, stops_if_forbidden=False))
        asked = f"It was interrupted. {record.asked_by} asked for it."
        try:
            return self._execute(record, "resumed", asked, partial(runner.resume, record))
        except StepForbiddenError as error:
            message = f"It stays interrupted. {error}"
            return [ServeEvent(FORBIDDEN_EVENT, self.queue, message, EventLevel.ERROR, record.id)]

    def _begin(self, runner: OperationRunner, intent: Intent) -> list[ServeEvent] | None:
        # It accepts only the risks in muster.toml, declares no machine off, and raises no limit.
        proposal = runner.propose(intent, OperationOptions())
        if not proposal.may_begin:
            reasons = (*proposal.plan.refusals, *(f"Cannot read {unknown.needs}." for unknown in proposal.unknowns))
            return [ServeEvent("refused", self.queue, reason, EventLevel.WARNING) for reason in reasons]
        plan = " ".join(proposal.plan.lines)
        return self._execute(proposal.record, "began", plan, partial(runner.begin, proposal))

    def _execute(
        self, record: OperationRecord, verb: str, about: str, run: Callable[[ProgressListener], OperationRecord]
    ) -> list[ServeEvent] | None:
        self.emit(ServeEvent(verb, self.queue, about, operation=record.id))
        try:
            ended = run(OperationEventLogger(self.emit, self.queue, record.id))
        except FencedError as error:
            message = f"It can be resumed: {error}."
            self.emit(ServeEvent("interrupted", self.queue, message, EventLevel.WARNING, record.id))
        else:
            level = EventLevel.ERROR if ended.status is OperationStatus.STOPPED else EventLevel.INFO
            self.emit(ServeEvent(ended.status, self.queue, ended.summary, level, record.id))
        return None


def _as_serve(runner: OperationRunner) -> OperationRunner:
    """A pending request is worth approving at once, not only when `check` would report it."""
    thresholds = msgspec.structs.replace(runner.thresholds, certificate_pending=timedelta(0))
    return replace(runner, user=f"{SERVE_USER} as {runner.user}", thresholds=thresholds)


def _look_up_instances(runner: OperationRunner, query: InstanceQuery) -> dict[NodeRef, InstanceLookup]:
    """A provider that fails once is asked no more."""
    answers = {}
    for node in (*query.witnesses, *query.nodes):
        if node.instance and (answer := runner.environment.ask(node.instance, runner.journal)):
            answers[node] = answer
            if answer.failure:
                break
    return answers


class FencedError(Exception):
    """Nothing is undone, since that would take writes. The operation is left as a killed one is, to be resumed."""


@dataclass(frozen=True)
class FencedJournal:
    """Every step is journalled just before it is taken, and an operation that waits keeps asking if it is cancelled."""

    journal: Journal
    why_not_write: Callable[[], str | None]

    def save(self, record: OperationRecord) -> None:
        self._check()
        self.journal.save(record)

    def add(self, operation: str, entries: Sequence[JournalEntry]) -> int:
        self._check()
        first = self.journal.add(operation, entries)
        # A write to a shared journal can outlast a lease.
        self._check()
        return first

    def is_asked_to_cancel(self, operation: str) -> bool:
        self._check()
        return self.journal.is_asked_to_cancel(operation)

    def record_outcomes(self, operation: str, entries: Sequence[tuple[int, JournalEntry]]) -> None:
        """What has happened is recorded in any case."""
        self.journal.record_outcomes(operation, entries)

    def record_waiting(self, operation: str, waiting: Waiting) -> None:
        """It is only shown, and a command under way must not be left because of it."""
        self.journal.record_waiting(operation, waiting)

    def records(self) -> Sequence[OperationRecord]:
        return self.journal.records()

    def hold(self, operation: str) -> AbstractContextManager[None]:
        return self.journal.hold(operation)

    def entries(self, operation: str) -> Sequence[JournalEntry]:
        return self.journal.entries(operation)

    def has_seen_instance(self, instance: str, scope: str) -> bool:
        return self.journal.has_seen_instance(instance, scope)

    def ask_to_cancel(self, operation: str) -> None:
        self.journal.ask_to_cancel(operation)

    def forget(self, operations: Sequence[str]) -> None:
        self.journal.forget(operations)

    def _check(self) -> None:
        if reason := self.why_not_write():
            raise FencedError(reason)


OpenRunner: TypeAlias = Callable[[], AbstractContextManager[OperationRunner]]
"""Each call gives a control and a journal for the calling thread alone."""

_COOLDOWN_ROUNDS = 4
_AUDIT_INTERVAL = timedelta(hours=1)
_COOLDOWN_IF_FORBIDDEN = timedelta(hours=1)
"""Each try adds a step to the operation's journal, and permissions seldom change."""


class _WorkQueue:
    def __init__(self, emit: EventSink) -> None:
        self.thread: threading.Thread | None = None
        self.log = EventDeduplicator(emit)
        self.last_tried: Work | None = None
        self.cooldown_until: datetime | None = None

    @property
    def is_busy(self) -> bool:
        return self.thread is not None and self.thread.is_alive()

    def accepts(self, work: Work, now: datetime) -> bool:
        """A work item reads the whole cluster, so one that achieved nothing is not repeated every round."""
        in_cooldown = self.cooldown_until is not None and now < self.cooldown_until
        return not self.is_busy and not (in_cooldown and (self._has_tried(work) or _is_audit(work)))

    def _has_tried(self, work: Work) -> bool:
        """Each try at an operation changes its record."""
        if isinstance(work, OperationRecord) and isinstance(self.last_tried, OperationRecord):
            return work.id == self.last_tried.id
        return work == self.last_tried


class WorkQueues:
    """`why_not_write` gives the reason, if any, why a queue may not write now."""

    def __init__(self, open_runner: OpenRunner, why_not_write: Callable[[str], str | None], emit: EventSink) -> None:
        self._open_runner = open_runner
        self._why_not_write = why_not_write
        self._emit = emit
        self._queues: dict[str, _WorkQueue] = {}

    def dispatch(self, work: Mapping[str, Work], work_item_for: Callable[[str], WorkItem], now: datetime) -> None:
        queues = {name: queue for name, queue in self._queues.items() if queue.is_busy or name in work}
        for name, piece in work.items():
            queue = queues.setdefault(name, _WorkQueue(self._emit))
            if queue.accepts(piece, now):
                item = work_item_for(name)
                cooldown = _AUDIT_INTERVAL if _is_audit(piece) else item.settings.interval * _COOLDOWN_ROUNDS
                queue.last_tried, queue.cooldown_until = piece, now + cooldown
                queue.thread = threading.Thread(target=self._run, args=(queue, item, piece), name=name, daemon=True)
                queue.thread.start()
        self._queues = queues

    def join(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        for queue in self._queues.values():
            if queue.thread and queue.is_busy:
                queue.thread.join(max(0, end - time.monotonic()))

    def _run(self, queue: _WorkQueue, item: WorkItem, work: Work) -> None:
        events: list[ServeEvent] | None
        try:
            with self._open_runner() as runner:
                journal = FencedJournal(runner.journal, lambda: self._why_not_write(item.queue))
                events = item.run(replace(runner, journal=journal), work)
        except Exception as error:
            events = [failure_event(item.queue, error)]
        # A request that is still pending after its approval would otherwise be approved every round.
        if events is None and not isinstance(work, FixIntent):
            queue.last_tried = None
        if queue.cooldown_until and any(event.name == FORBIDDEN_EVENT for event in events or ()):
            queue.cooldown_until += _COOLDOWN_IF_FORBIDDEN
        queue.log.update(events or ())


def _is_audit(work: Work) -> bool:
    return isinstance(work, InstanceQuery) and not work.are_down
