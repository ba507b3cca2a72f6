"""What an operation has done so far, indexed so that a question costs the same however long it has run."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import TypeVar, cast

from muster.model.journal import JournalEntry, StepOutcome
from muster.model.note import (
    InstanceSeen,
    LaunchHalted,
    Milestone,
    MilestoneReached,
    Note,
    WaveDeferred,
    WaveStarted,
    WorkloadBaseline,
)
from muster.model.step import (
    ApproveCsr,
    DeleteMachine,
    DestroyInstance,
    Evict,
    NodeRef,
    RemoveNodeRecord,
    ScaleWorkload,
    SkipMachineDrain,
    Step,
    StopInstance,
)

A = TypeVar("A", bound=Step | Note)


def _keys(act: Step | Note) -> tuple[str | None, ...]:
    match act:
        case LaunchHalted():
            return act.members
        case RemoveNodeRecord():
            return act.node.id, act.node.instance
        case Evict():
            return act.node.id, act.id, act.workload
        case ScaleWorkload():
            return (act.workload,)
        case DeleteMachine() | SkipMachineDrain():
            return act.machine.id, act.machine.subject
        case ApproveCsr():
            return (act.request,)
        case StopInstance() | DestroyInstance() | InstanceSeen():
            return (act.instance,)
    return (act.node.id,) if hasattr(act, "node") else ()


class History:
    """A key is the ID of the node, replica, Machine or instance that an act is about, or a workload's key."""

    def __init__(self, entries: Iterable[JournalEntry] = ()) -> None:
        self._entries: list[JournalEntry] = []
        self._positions: defaultdict[tuple[type, str | None], list[int]] = defaultdict(list)
        self.baselines: dict[str, WorkloadBaseline] = {}
        for entry in entries:
            self.add(entry)
        self._inherited = len(self._entries)

    def add(self, entry: JournalEntry) -> None:
        for key in {None, *_keys(entry.act)}:
            self._positions[type(entry.act), key].append(len(self._entries))
        self._entries.append(entry)
        if isinstance(entry.act, WaveStarted):
            self.baselines.update((baseline.workload, baseline) for baseline in entry.act.baselines)

    @property
    def count(self) -> int:
        return len(self._entries)

    @property
    def last(self) -> JournalEntry | None:
        return self._entries[-1] if self._entries else None

    def entries(self, kind: type[A], key: str | None = None) -> list[JournalEntry]:
        """The entries that succeeded, or whose outcome is unknown."""
        entries = (self._entries[position] for position in self._positions.get((kind, key), ()))
        return [entry for entry in entries if entry.outcome in (StepOutcome.DONE, StepOutcome.UNKNOWN)]

    def begun(self, kind: type[A], key: str | None = None) -> list[A]:
        return [cast(A, entry.act) for entry in self.entries(kind, key)]

    def done(self, kind: type[A], key: str | None = None) -> list[A]:
        return [cast(A, entry.act) for entry in self.entries(kind, key) if entry.outcome is StepOutcome.DONE]

    def tried(self, kind: type[A], key: str | None = None) -> bool:
        """Whatever the outcome."""
        return (kind, key) in self._positions

    def attempts(self, kind: type[A]) -> list[JournalEntry]:
        """Whatever their outcomes."""
        return self._after(-1, kind)

    def since(self, earlier: type, kind: type[A]) -> list[A]:
        """Those tried after the last of the earlier kind, or all if there is none."""
        return [cast(A, entry.act) for entry in self._after(self._latest(earlier), kind)]

    def is_from_this_run(self, kind: type[A]) -> bool:
        """Whether the last of them was written since the operation was last started or resumed."""
        return self._latest(kind) >= self._inherited

    def destroyed_at(self, member: str) -> datetime | None:
        """When the instance, or the Machine of this subject, was last destroyed, or may have been."""
        entries = self.entries(DestroyInstance, member) or self.entries(DeleteMachine, member)
        return entries[-1].at if entries else None

    def has_destroyed(self, member: str) -> bool:
        return self.destroyed_at(member) is not None

    def _latest(self, kind: type, key: str | None = None) -> int:
        return self._positions.get((kind, key), [-1])[-1]

    def _after(self, start: int, kind: type, key: str | None = None) -> list[JournalEntry]:
        return [self._entries[position] for position in self._positions.get((kind, key), ()) if position > start]

    def reached(self, node: NodeRef, milestone: Milestone) -> bool:
        return any(note.milestone is milestone for note in self.done(MilestoneReached, node.id))

    def is_drained(self, node: NodeRef) -> bool:
        """Whether it was seen drained, and has needed no eviction since."""
        notes = (entry.act for entry in self._after(self._latest(Evict, node.id), MilestoneReached, node.id))
        return any(cast(MilestoneReached, note).milestone is Milestone.DRAINED for note in notes)

    def unfinished(self, nodes: Iterable[NodeRef]) -> list[NodeRef]:
        return [node for node in nodes if not self.reached(node, Milestone.FINISHED)]

    @property
    def wave(self) -> Sequence[NodeRef]:
        """What is unfinished of the latest wave."""
        if (start := self._latest(WaveStarted)) <= self._latest(WaveDeferred):
            return ()
        return self.unfinished(cast(WaveStarted, self._entries[start].act).nodes)
