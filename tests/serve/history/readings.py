"""Findings and readings for the tests of the history and of notifications."""

from datetime import UTC, datetime, timedelta

from muster.model.finding import Certainty, FaultSummary, Finding, Remedy, Severity
from muster.serve.history.recording import ClusterReading, with_reading

START = datetime(2026, 1, 1, tzinfo=UTC)


def at(seconds):
    return START + timedelta(seconds=seconds)


def finding(code="node-down", subject="node/a", severity="warning", effects=(), **fields):
    return Finding(
        code=code,
        subject=subject,
        severity=Severity(severity),
        certainty=Certainty.PROVEN,
        evidence=(),
        chain=tuple(FaultSummary(*effect, "It follows.") for effect in effects),
        remedy=Remedy("Fix it."),
        **{"summary": "It is broken."} | fields,
    )


class Timeline:
    def __init__(self):
        self.history = None

    def read(self, seconds, *findings, follows_last=True, **fields):
        reading = ClusterReading(now=at(seconds), cluster_ids=("one",), findings=findings, **fields)
        self.history = with_reading(self.history, reading, follows_last=follows_last)
        return self

    @property
    def changes(self):
        return [
            (int((change.at - START).total_seconds()), change.change, change.fault.subject, change.or_earlier)
            for change in self.history.changes
        ]
