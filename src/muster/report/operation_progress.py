"""How far an operation has come and what it is doing now, for the terminal, JSON and the pages alike."""

from collections.abc import Sequence

from msgspec import Struct

from muster.model.intent import FixIntent, FixTarget, ReapIntent, RollIntent, ScaleIntent, UndrainIntent
from muster.model.journal import JournalEntry, OperationRecord, OperationStatus, StepOutcome, Waiting
from muster.model.note import Milestone, PhaseEntered
from muster.model.sets import MachinePhase
from muster.model.step import DeleteMachine, DestroyInstance, ReleaseReplicas, RemoveNodeRecord, Uncordon
from muster.operations.history import History
from muster.report.steps import describe_entry, describe_step, is_bookkeeping
from muster.text.wording import counted, listed


class ShownEntry(Struct, frozen=True):
    entry: JournalEntry
    is_in_flight: bool
    """Its process has sent it, and is still waiting for the answer."""

    @property
    def words(self) -> str:
        return f"{describe_step(self.entry.act)}: in progress" if self.is_in_flight else describe_entry(self.entry)


class OperationProgress(Struct, frozen=True, kw_only=True):
    record: OperationRecord
    entries: Sequence[ShownEntry]
    finished: int
    total: int
    """Zero if it chooses its machines as it goes."""
    how_far: str
    waiting: Waiting | None
    """Now, or when its process died."""

    @property
    def steps(self) -> Sequence[ShownEntry]:
        """Without the bookkeeping."""
        return [shown for shown in self.entries if not is_bookkeeping(shown.entry)]

    @property
    def awaited(self) -> Sequence[str]:
        if not (waiting := self.waiting):
            return ()
        return [*(reason.rstrip(".") for reason in waiting.reasons), *[f"{waiting.more:,} more"] * bool(waiting.more)]

    @property
    def activity(self) -> str:
        """One line on what it is doing, or on how it ended."""
        if self.waiting and self.awaited:
            verb = "Waiting" if self.record.status is OperationStatus.RUNNING else "It was waiting"
            more = len(self.waiting.reasons) + self.waiting.more - 1
            return f"{verb} for {self.awaited[0]}" + (f", and for {counted(more, 'more thing')}." if more else ".")
        if in_flight := [describe_step(shown.entry.act) for shown in self.entries if shown.is_in_flight]:
            return f"In progress: {listed(in_flight)}."
        if self.record.status.is_under_way:
            return f"Last step: {steps[-1].words}." if (steps := self.steps) else "It has taken no step yet."
        return self.record.summary.partition("\n")[0]


def progress_of(record: OperationRecord, entries: Sequence[JournalEntry]) -> OperationProgress:
    first, waiting = _first_in_flight(record, entries), record.waiting
    finished, total, words = _count(record, History(entries))
    is_current = waiting and record.status.is_under_way and waiting.entries == len(entries)
    return OperationProgress(
        record=record,
        entries=[
            ShownEntry(entry, position >= first and entry.outcome is StepOutcome.UNKNOWN)
            for position, entry in enumerate(entries)
        ],
        finished=finished,
        total=total,
        how_far=words,
        waiting=waiting if is_current else None,
    )


def _first_in_flight(record: OperationRecord, entries: Sequence[JournalEntry]) -> int:
    """A step that got no answer says why. One from before the operation was resumed died with its process."""
    first = len(entries)
    if record.status is OperationStatus.RUNNING:
        inherited = record.resumed[-1].entries if record.resumed else 0
        # Steps are sent in batches, which may hold notes too.
        while first > inherited and entries[first - 1].at == entries[-1].at and not entries[first - 1].detail:
            first -= 1
    return first


def _count(record: OperationRecord, history: History) -> tuple[int, int, str]:
    intent, noun = record.intent, "node"
    removed = {step.instance for step in history.done(DestroyInstance)}
    removed |= {step.machine.subject for step in history.done(DeleteMachine)}
    match intent:
        case ScaleIntent():
            latest = {note.member: note for note in history.done(PhaseEntered)}
            serving = {key for key, note in latest.items() if note.phase is MachinePhase.RUNNING and note.is_healthy}
            changes = ((len(serving - removed), "added"), (len(removed - latest.keys()), "removed"))
            words = [f"{counted(count, 'machine')} {verb}" for count, verb in changes if count]
            return 0, 0, ", ".join(words) or "no machine added or removed"
        case ReapIntent():
            return 0, 0, f"{counted(len(removed), 'instance')} destroyed"
        case RollIntent():
            noun, done = "machine", [member in removed for member in intent.members]
        case FixIntent():
            noun, done = "subject", [_is_fixed(target, history) for target in intent.targets]
        case UndrainIntent():
            done = [bool(history.done(Uncordon, node.id)) for node in intent.nodes]
        case _:
            done = [history.reached(node, Milestone.FINISHED) for node in intent.nodes]
    # What needed no step leaves no entry.
    finished = len(done) if record.status is OperationStatus.DONE else sum(done)
    return finished, len(done), f"{finished:,} of {counted(len(done), noun)}" if done else f"no {noun} to change"


def _is_fixed(target: FixTarget, history: History) -> bool:
    if node := target.node:
        return bool(history.done(RemoveNodeRecord, node.id) or history.done(ReleaseReplicas, node.id))
    return target.write is not None and target.write in history.done(type(target.write))
