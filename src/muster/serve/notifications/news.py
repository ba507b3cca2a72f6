"""Decides what one receiver should be told next. It does no I/O.

There is no queue of messages. Each receiver has a record of what it was `Told`, and the news is the difference between
that and the present. A restart, a new leader or a receiver that was away therefore needs no code of its own: whatever
changed meanwhile is still a difference, and is sent as one message.

People care about fewer things than there are faults, so faults are folded into *topics*, and only a topic is announced:

- Every way of saying that a node is dead is the topic of that node. So is a fault of a workload that ran there, if it
  began soon after the node died or came back. The topic lasts until the node is back, or removed, and those are over.
- Any other fault is a topic by itself. It is told again if it becomes more severe than it was ever told to be.

Three delays keep the messages few:

- A difference must last for `settle`, so a blip is never told.
- A message waits until no new difference has come for `settle`, but at most four times that. A storm is one message.
- A fault that has appeared three times in an hour counts as present until it has stayed away for 15 minutes.

For example, a node dies at 0:00, and its job cannot be placed. At 0:30 one message names both. `node-down` appears at
5:00, in a topic that was told already. The node returns at 9:00 and the job runs at 9:20, so 9:50 brings the second.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta

from msgspec import Struct
from msgspec.structs import replace

from muster.config.schema import ReceiverSettings
from muster.grouping import group_by, group_by_each
from muster.model.finding import Severity, Stage
from muster.model.finding_history import DownNode, FindingHistory, HistoryEvent, RecordedFault
from muster.model.journal import OperationRecord, OperationStatus
from muster.serve.history.recorder import short_digest

_DEAD_NODE_CODES = ("node-down", "ready-but-dead", "disconnected-forever", "instance-stopped", "instance-gone")
_EFFECTS_WITHIN = timedelta(minutes=15)
_FLAPS = 3
_FLAPS_WITHIN = timedelta(hours=1)
_FLAPPING_HOLD = timedelta(minutes=15)
_MAX_SETTLES = 4
_MAX_FORGOTTEN_OPERATIONS = 200


class ToldTopic(Struct, frozen=True):
    code: str
    subject: str
    incident: str
    """The same for all the topics of one message."""
    severity: Severity = Severity.CRITICAL


class Told(Struct, frozen=True):
    """It is stored: add fields only with defaults, and rename none."""

    topics: dict[str, ToldTopic] = {}
    operations: dict[str, OperationStatus] | None = None
    """None until the journal has been read once."""


class Topic(Struct, frozen=True):
    key: str
    faults: tuple[RecordedFault, ...]
    """The cause first. There is at least one."""
    is_flapping: bool = False

    @property
    def severity(self) -> Severity:
        return max((fault.severity for fault in self.faults), key=lambda severity: severity.rank)


class FindingNews(Struct, frozen=True):
    appeared: tuple[Topic, ...]
    """Worst first, with those that have only worsened."""
    cleared: tuple[ToldTopic, ...]
    incident: str
    resolved: tuple[str, ...]
    """The incidents of which no topic is left."""
    worsened: frozenset[str] = frozenset()
    """The keys of the topics in `appeared` that were told before."""


class OperationNews(Struct, frozen=True):
    changes: tuple[tuple[OperationRecord, OperationStatus | None], ...]
    """Each with the status that was last told."""


class Topics:
    """The present, as it is the same for every receiver."""

    def __init__(self, history: FindingHistory) -> None:
        self.now, self.cluster_id = history.read_at, history.cluster_ids[0]
        self._down = history.down_nodes
        self._hosts = group_by_each(self._down, lambda node: self._down[node].workloads)
        flapping = _flapping(history)
        faults = flapping | {fault.key: fault for fault in history.faults}
        self.ignored = {_own_key(fault) for fault in faults.values() if fault.ignored}
        shown = [fault for fault in faults.values() if not fault.ignored]
        self.present = {
            key: Topic(key, tuple(self._cause_first(key, members)), any(fault.key in flapping for fault in members))
            for key, members in group_by(shown, self._key).items()
        }
        # A fault that was told by itself has not cleared because a node's topic now has it.
        self.lasting = {
            *self.present,
            *map(_own_key, shown),
            *(subject for subject, node in self._down.items() if not node.back_at),
        }

    def _key(self, fault: RecordedFault) -> str:
        hosts = (node for node in self._hosts.get(fault.stands_for, ()) if node not in self.ignored)
        return next((node for node in hosts if _follows_from(fault, self._down[node])), _own_key(fault))

    def _cause_first(self, key: str, faults: Sequence[RecordedFault]) -> Iterator[RecordedFault]:
        if not any(_own_key(fault) == key for fault in faults):
            summary = "It is back, but what ran on it has not recovered." if self._down[key].back_at else "It is down."
            yield replace(faults[0], code="node-down", subject=key, stands_for=key, summary=summary)
        yield from sorted(faults, key=lambda fault: _own_key(fault) != key)


def _own_key(fault: RecordedFault) -> str:
    is_dead_node = fault.code in _DEAD_NODE_CODES and fault.stands_for.startswith("node/")
    return fault.stands_for if is_dead_node else f"{fault.code} {fault.stands_for}"


def _follows_from(fault: RecordedFault, node: DownNode) -> bool:
    """A replica that is refused, or that fails where it runs, has a fault of its own. Unless it is just recovering."""
    if node.back_at and fault.since >= node.back_at:
        return True
    return fault.stage not in (Stage.ADMIT, Stage.SERVE) and node.since <= fault.since <= node.since + _EFFECTS_WITHIN


def _flapping(history: FindingHistory) -> dict[tuple[str, str], RecordedFault]:
    recent = [change for change in history.changes if history.read_at - change.at < _FLAPS_WITHIN]
    times = Counter(change.fault.key for change in recent if change.change is HistoryEvent.APPEARED)
    return {
        change.fault.key: change.fault
        for change in recent
        if times[change.fault.key] >= _FLAPS and history.read_at - change.at < _FLAPPING_HOLD
    }


def _is_news(topic: Topic, known: Mapping[str, ToldTopic]) -> bool:
    """A dead node grows worse as its effects come, and is still one message."""
    if not (told := known.get(topic.key)):
        return True
    return topic.key != topic.faults[0].stands_for and topic.severity.rank > told.severity.rank


class NewsFilter:
    """Remembers since when each difference has lasted. A restart only begins that wait again."""

    def __init__(self, settings: ReceiverSettings) -> None:
        self._least, self._settle = settings.severity, settings.settle
        self._differs_since: dict[str, datetime] = {}
        self._interrupted_since: dict[str, datetime] = {}
        self._operations_told_at: datetime | None = None

    def findings(self, told: Told, topics: Topics) -> tuple[FindingNews | None, Told]:
        """The news if any is due, and what the receiver will have been told then."""
        now, least = topics.now, self._least.rank
        known = {key: topic for key, topic in told.topics.items() if key not in topics.ignored}
        differing = [
            *(key for key, topic in topics.present.items() if topic.severity.rank >= least and _is_news(topic, known)),
            *(key for key in known if key not in topics.lasting),
        ]
        since = self._differs_since = {key: self._differs_since.get(key, now) for key in differing}
        waited = [now - time for time in since.values()]
        if not waited or (min(waited) < self._settle and max(waited) < _MAX_SETTLES * self._settle):
            return None, told
        due = [key for key in differing if now - since[key] >= self._settle]
        appeared = [topics.present[key] for key in due if key in topics.present]
        worsened = frozenset(topic.key for topic in appeared if topic.key in known)
        cleared = {key: known.pop(key) for key in due if key not in topics.present}
        # A message that is sent again, even by another process, must name the same incident.
        names = ((new.key, str(new.faults[0].since), new.key in worsened and new.severity.value) for new in appeared)
        incident = short_digest(repr([topics.cluster_id, *names]))
        known |= {
            new.key: ToldTopic(new.faults[0].code, new.faults[0].subject, incident, new.severity) for new in appeared
        }
        resolved = {topic.incident for topic in told.topics.values()} - {topic.incident for topic in known.values()}
        worst_first = sorted(appeared, key=lambda topic: -topic.severity.rank)
        news = FindingNews(tuple(worst_first), tuple(cleared.values()), incident, tuple(sorted(resolved)), worsened)
        return news, replace(told, topics=known)

    def operations(
        self, told: Told, records: Sequence[OperationRecord], now: datetime
    ) -> tuple[OperationNews | None, Told]:
        """The first change is told at once, and those in the next `settle` together."""
        if told.operations is None:
            past = {record.id: record.status for record in records if not record.status.is_under_way}
            return None, replace(told, operations=past)
        interrupted = [record.id for record in records if record.status is OperationStatus.INTERRUPTED]
        since = self._interrupted_since = {name: self._interrupted_since.get(name, now) for name in interrupted}
        # The next leader resumes what its predecessor left, and that is no news.
        changes = tuple(
            (record, told.operations.get(record.id))
            for record in records
            if told.operations.get(record.id) is not record.status
            and (record.id not in since or now - since[record.id] >= 2 * self._settle)
        )
        if not changes or (self._operations_told_at and now - self._operations_told_at < self._settle):
            return None, told
        self._operations_told_at = now
        listed = {record.id for record in records}
        forgotten = [name for name in told.operations if name not in listed][:-_MAX_FORGOTTEN_OPERATIONS]
        statuses = {name: status for name, status in told.operations.items() if name not in forgotten}
        statuses |= {record.id: record.status for record, _ in changes}
        return OperationNews(changes), replace(told, operations=statuses)
