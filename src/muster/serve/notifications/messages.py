"""The words of a notification, as plain text that no service can take for a mention, a link or markup."""

import re
from collections.abc import Iterator, Sequence
from datetime import timedelta
from enum import StrEnum

from msgspec import Struct

from muster.grouping import group_by
from muster.model.finding import Severity
from muster.model.journal import OperationRecord, OperationStatus
from muster.report.operations import kind_of, subjects_of
from muster.serve.notifications.news import FindingNews, OperationNews, Topic
from muster.text.escaping import escape_controls
from muster.text.wording import counted, format_duration, listed, shortened

_MAX_TITLE = 120
_MAX_LINE = 300
_MAX_BODY = 860
"""Teams takes 1,000 characters, and PagerDuty 1,024 with the title."""
_TOLD_IN_FULL = 3

_LOOK_ALIKES = str.maketrans("<>[]@*~`&", "\u2039\u203a()\uff20\u2217\u223c'\uff06")
_EMPHASIS = re.compile(r"(?<![^\W_])_|_(?![^\W_])")
_ADDRESS = re.compile(r"(?:://|\bwww\.|\bmailto:)\S*|\.[a-z]{2,}/\S*", re.IGNORECASE)
_LINK_MARKS = re.compile(r"[.:](?=[a-z/])|(?<=www)\.", re.IGNORECASE)
_VERBS = {
    OperationStatus.INTERRUPTED: "was interrupted",
    OperationStatus.STOPPED: "stopped",
    OperationStatus.DONE: "is done",
    OperationStatus.CANCELLED: "was cancelled",
}
_HALTED = (OperationStatus.STOPPED, OperationStatus.INTERRUPTED)


class MessageType(StrEnum):
    """Apprise's, which choose a colour or a priority."""

    INFO = "info"
    SUCCESS = "success"
    WARNING = "warning"
    FAILURE = "failure"


_TYPES = {
    Severity.INFO: MessageType.INFO,
    Severity.WARNING: MessageType.WARNING,
    Severity.CRITICAL: MessageType.FAILURE,
}


class Message(Struct, frozen=True):
    title: str
    body: str
    type: MessageType
    opens: tuple[str, ...] = ()
    """Incidents, for a service that keeps them open until they are resolved."""
    resolves: tuple[str, ...] = ()


def inert(text: str) -> str:
    """Apprise escapes for the format that it sends, but a webhook's reader may paste the text anywhere."""
    text = _EMPHASIS.sub("\uff3f", escape_controls(text).translate(_LOOK_ALIKES))
    return _ADDRESS.sub(lambda address: _LINK_MARKS.sub(r"(\g<0>)", address[0]), text)


def findings_message(cluster: str, news: FindingNews) -> Message:
    names = {topic.key: (topic.faults[0].code, topic.faults[0].subject) for topic in news.appeared}
    appeared = [name for key, name in names.items() if key not in news.worsened]
    worsened = [name for key, name in names.items() if key in news.worsened]
    cleared = [(topic.code, topic.subject) for topic in news.cleared]
    headlines = _headline(appeared, "appeared"), _headline(worsened, "worsened"), _headline(cleared, "cleared")
    title = ", ".join(filter(None, headlines))
    lines = [*_appeared_lines(news.appeared)]
    for code, alike in group_by(cleared, lambda name: name[0]).items():
        lines.append(f"Cleared: {code} on {listed([subject for _, subject in alike])}.")
    kind = _TYPES[news.appeared[0].severity] if names else MessageType.SUCCESS
    return _message(cluster, title, lines, kind, [news.incident] if names else [], news.resolved)


def _headline(names: Sequence[tuple[str, str]], verb: str) -> str:
    if len(names) == 1:
        return f"{names[0][0]} {verb} on {names[0][1]}"
    return f"{counted(len(names), 'finding')} {verb}" if names else ""


def _appeared_lines(topics: Sequence[Topic]) -> Iterator[str]:
    if len(topics) > _TOLD_IN_FULL:
        for (severity, code), alike in group_by(topics, lambda topic: (topic.severity, topic.faults[0].code)).items():
            yield f"{severity.capitalize()}: {code} on {listed([topic.faults[0].subject for topic in alike])}."
        return
    for topic in topics:
        cause, *others = topic.faults
        yield f"{topic.severity.capitalize()}: {cause.code} on {cause.subject}. {cause.summary}"
        if others:
            yield f"With it: {listed([f'{fault.code} on {fault.subject}' for fault in others])}."
        if topic.is_flapping:
            yield "It comes and goes, so it will count as cleared only once it stays away."


def operations_message(cluster: str, news: OperationNews) -> Message:
    halted_first = sorted(news.changes, key=lambda change: change[0].status not in _HALTED)
    events = [(_operation_event(record, told), record) for record, told in halted_first]
    lines = [
        f"{event} (operation {record.id}, asked by {record.asked_by.replace('@', ' on ')}). "
        + record.summary.partition("\n")[0]
        for event, record in events
    ]
    statuses = {record.status for record, _ in news.changes}
    opens = [f"operation {record.id}" for record, _ in news.changes if record.status in _HALTED]
    resolves = [f"operation {record.id}" for record, told in news.changes if told in _HALTED]
    kind = (
        MessageType.WARNING
        if opens
        else MessageType.SUCCESS
        if statuses == {OperationStatus.DONE}
        else MessageType.INFO
    )
    title = events[0][0] if len(events) == 1 else f"news of {counted(len(events), 'operation')}"
    return _message(cluster, title, lines, kind, opens, [name for name in resolves if name not in opens])


def _operation_event(record: OperationRecord, told: OperationStatus | None) -> str:
    if record.status is OperationStatus.RUNNING:
        verb = "was resumed" if told else "began"
    else:
        verb = _VERBS[record.status] if told else f"began and {_VERBS[record.status]}"
    return f"{kind_of(record)} of {listed(subjects_of(record))} {verb}"


def outage_message(cluster: str, lasted: timedelta, reason: str, connection: str) -> Message:
    lines = [f"For {format_duration(lasted)} muster has been unable to tell you of any fault.", reason]
    return _message(
        cluster, "the cluster cannot be watched", lines, MessageType.FAILURE, [f"{cluster} {connection}"], []
    )


def outage_over_message(cluster: str, connection: str) -> Message:
    lines = ["Whatever changed meanwhile follows in a message of its own."]
    return _message(
        cluster, "the cluster is watched again", lines, MessageType.SUCCESS, [], [f"{cluster} {connection}"]
    )


def trial_message(cluster: str) -> Message:
    lines = ["Notifications from muster serve will arrive here."]
    return _message(cluster, "a test message", lines, MessageType.INFO, ["test"], ["test"])


def _message(
    cluster: str, title: str, lines: Sequence[str], kind: MessageType, opens: Sequence[str], resolves: Sequence[str]
) -> Message:
    shown: list[str] = []
    for line in lines:
        if sum(map(len, shown)) + len(shown) + len(text := shortened(inert(line.strip()), _MAX_LINE)) > _MAX_BODY:
            shown.append(f"And {len(lines) - len(shown):,} more: see muster's page.")
            break
        shown.append(text)
    return Message(
        shortened(inert(f"{cluster}: {title}"), _MAX_TITLE), "\n".join(shown), kind, tuple(opens), tuple(resolves)
    )
