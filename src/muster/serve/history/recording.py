"""Adds one reading of the cluster to its history. It does no I/O.

The unit is the fault, as in `forecast/finding_changes.py`: a code, and what its subject stands for. A fault appears
when it is first the root of a finding, and lasts while it is a root or an effect. A fault that was only ever an effect
is not recorded, so a dead node is one entry however much follows from it.

A fault can also vanish because what shows it could not be read. No table says which rule needs which kind. Instead each
fault remembers what was unread when it was last seen, and clears only in a reading that lacks nothing more. So a kind
that is never readable holds up nothing, and one that has just become unreadable clears nothing.

For example, a crash loop is seen while only the leases are unread. Then the pods are refused, and the finding is gone.
The fault stays. When the pods can be read again it either goes on, with its old `since`, or is recorded as cleared at
that time "or earlier".
"""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta

from msgspec import Struct
from msgspec.structs import replace

from muster.forecast.finding_changes import FaultIndex
from muster.model.diagnosis import IgnoreRule
from muster.model.finding import Finding, Unknown
from muster.model.finding_history import DownNode, FindingHistory, Gap, HistoryEvent, RecordedChange, RecordedFault
from muster.text.wording import shortened

MAX_FAULTS = 10_000
MAX_CHANGES = 5_000
_MAX_GAPS = 200
_MAX_IDS = 32
_MAX_NODES_WITH_WORKLOADS = 200
_MAX_SUMMARY = 240
_KEPT_FOR = timedelta(days=7)
_SHORTEST_GAP = timedelta(seconds=10)
_LONGEST_PAUSE = timedelta(minutes=3)
"""Between two readings. Any longer is a gap even if no read failed, as when the process was frozen."""
_RECOVERY = timedelta(minutes=5)
"""For how long a node is remembered after it came back."""


class ClusterReading(Struct, frozen=True, kw_only=True):
    """What a history needs of a snapshot."""

    now: datetime
    cluster_ids: tuple[str, ...]
    findings: Sequence[Finding]
    """Ignored ones too: a fault has not cleared because it is now ignored."""
    unknown: Sequence[Unknown] = ()
    ignores: Sequence[IgnoreRule] = ()
    stands_for: Mapping[str, str] = {}
    """A subject that is missing stands for itself."""
    down_nodes: Mapping[str, tuple[str, ...]] = {}

    def identify(self, subject: str) -> str:
        return self.stands_for.get(subject, subject)

    @property
    def unread(self) -> tuple[str, ...]:
        """Each by the command that fetches it, since its wording may hold counts and names that change."""
        wide = (fact for fact in self.unknown if fact.subject == "cluster" or fact.subject.startswith("set/"))
        return tuple(sorted({fact.command for fact in wide}))


def with_reading(history: FindingHistory | None, reading: ClusterReading, *, follows_last: bool) -> FindingHistory:
    """`follows_last` is false after a restart or a failed read."""
    old = history or FindingHistory(cluster_ids=(), began=reading.now, read_at=reading.now)
    now, unread = max(reading.now, old.read_at), reading.unread
    has_gap = now - old.read_at > (_LONGEST_PAUSE if follows_last else _SHORTEST_GAP)
    may_be_earlier = not history or has_gap or not set(old.unread) <= set(unread)
    index, known = FaultIndex(reading.findings, reading.identify), {fault.key: fault for fault in old.faults}

    faults: dict[tuple[str, str], RecordedFault] = {}
    changes: list[RecordedChange] = []
    for fault in _roots(index, reading, now):
        if before := known.get(fault.key):
            faults[fault.key] = fault = replace(fault, since=before.since, at_least=before.at_least)
            if fault.severity.rank > before.severity.rank:
                changes.append(RecordedChange(now, HistoryEvent.WORSENED, fault, may_be_earlier))
        else:
            faults[fault.key] = replace(fault, at_least=may_be_earlier)
    undecided = {reading.identify(fact.subject) for fact in reading.unknown} - {"cluster"}
    for key, fault in known.items():
        if key in faults:
            continue
        # Nomad's finding ends once the node's lost allocations are collected, which is no recovery.
        is_still_down = fault.code == "node-down" and fault.stands_for in reading.down_nodes
        if key in index.effects or is_still_down or _may_be_hidden(fault, unread, undecided):
            faults[key] = fault
        else:
            changes.append(RecordedChange(now, HistoryEvent.CLEARED, fault, may_be_earlier))
    # Those that are known keep their place, or a fault beyond the limit would appear again and again.
    new = [fault for key, fault in faults.items() if key not in known]
    kept = [fault for key, fault in faults.items() if key in known]
    new = new[: MAX_FAULTS - len(kept)]
    changes += [RecordedChange(now, HistoryEvent.APPEARED, fault, may_be_earlier) for fault in new]
    return _bounded(
        replace(
            old,
            cluster_ids=tuple(dict.fromkeys((*reading.cluster_ids, *old.cluster_ids)))[:_MAX_IDS],
            read_at=now,
            faults=(*kept, *new),
            changes=(*old.changes, *(change for change in changes if not change.fault.ignored)),
            gaps=(*old.gaps, Gap(old.read_at, now)) if has_gap else old.gaps,
            unread=unread,
            down_nodes=_down_nodes(old, reading, now),
        )
    )


def _roots(index: FaultIndex, reading: ClusterReading, now: datetime) -> Iterator[RecordedFault]:
    """Each fault once, from the worst finding that has it."""
    seen, unread = set(), reading.unread
    for finding in sorted(reading.findings, key=lambda finding: -finding.severity.rank):
        for key, subject in index.roots_of(finding).items():
            if key not in seen:
                seen.add(key)
                summary = finding.summary if subject == finding.subject else f"The same as {finding.subject}."
                yield RecordedFault(
                    code=finding.code,
                    subject=subject,
                    stands_for=key[1],
                    severity=finding.severity,
                    summary=shortened(summary, _MAX_SUMMARY),
                    since=now,
                    stage=finding.stage,
                    ignored=any(ignore.covers(finding.code, subject) for ignore in reading.ignores),
                    unread=unread,
                )


def _may_be_hidden(fault: RecordedFault, unread: Sequence[str], undecided: set[str]) -> bool:
    """A node's own record shows that it is no longer down, whatever else is unknown about it."""
    return not set(unread) <= set(fault.unread) or (fault.stands_for in undecided and fault.code != "node-down")


def _down_nodes(old: FindingHistory, reading: ClusterReading, now: datetime) -> dict[str, DownNode]:
    unread = set(reading.unread)
    hidden = {fault.stands_for for fault in old.faults if not unread <= set(fault.unread)}
    nodes = {
        subject: node if subject in hidden else replace(node, back_at=node.back_at or now)
        for subject, node in old.down_nodes.items()
        if not node.back_at or now - node.back_at < _RECOVERY
    }
    for subject, workloads in reading.down_nodes.items():
        before = old.down_nodes.get(subject, DownNode(now, ()))
        # The engine removes the replicas of a dead node after a while.
        nodes[subject] = DownNode(
            now if before.back_at else before.since, tuple(sorted({*before.workloads, *workloads}))
        )
    return {
        subject: node if index < _MAX_NODES_WITH_WORKLOADS else replace(node, workloads=())
        for index, (subject, node) in enumerate(nodes.items())
    }


def _bounded(history: FindingHistory) -> FindingHistory:
    dropped = [
        *(change.at for change in history.changes[:-MAX_CHANGES][-1:]),
        *(gap.end for gap in history.gaps[:-_MAX_GAPS][-1:]),
    ]
    began = max(history.began, history.read_at - _KEPT_FOR, *dropped)
    return replace(
        history,
        began=began,
        changes=tuple(change for change in history.changes[-MAX_CHANGES:] if change.at >= began),
        gaps=tuple(gap for gap in history.gaps[-_MAX_GAPS:] if gap.end >= began),
    )
