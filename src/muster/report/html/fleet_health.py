"""The first page's headline: the findings, and whatever else is not well.

`check` is patient. It lets a node be down for as long as a reboot takes, since its answer may wake somebody. A person
who looks at the page is awake already, and must not see green above a red tile. So the page adds troubles: what is not
well now, and no finding speaks of. They never reach the JSON, the metrics or a notification.

What a healthy cluster does all day is no trouble: a rollout, a cordon, or a node that is joining or leaving.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from enum import Enum

from msgspec import Struct

from muster.model.cluster_view import ClusterView, NodeHealth, NodeSummary, Readiness
from muster.model.diagnosis import Diagnosis
from muster.model.finding import Finding, Severity
from muster.model.journal import OperationRecord, OperationStatus
from muster.model.sets import SetState
from muster.report.html.badges import RANKS, Tone, tone_of, worst_tone
from muster.report.html.navigation import page_url
from muster.report.html.workload_list import WorkloadRow
from muster.text.wording import counted

CANNOT_TELL = "Cannot tell whether all is well"
_NEWS = timedelta(minutes=5)
"""For this long a node's death is told even if a finding names the node, since that may be about something else."""


class TroubleKind(Enum):
    """Each has the words for one, and for several."""

    NODE_DOWN = "node is down", "nodes are down"
    NODE_AILING = "node is not well", "nodes are not well"
    NODE_UNKNOWN = "node reports no state", "nodes report no state"
    WORKLOAD_SHORT = "workload is short", "workloads are short"
    WORKLOAD_FAILING = "workload has a failing replica", "workloads have failing replicas"
    REPLICA_UNREADY = "replica is not ready", "replicas are not ready"
    SET_UNWELL = "set is not well", "sets are not well"
    OPERATION_UNFINISHED = "operation is unfinished", "operations are unfinished"
    UNREAD = "list cannot be read", "lists cannot be read"


class Trouble(Struct, frozen=True):
    kind: TroubleKind
    tone: Tone
    subject: str
    state: str
    since: datetime | None = None
    url: str | None = None
    """For a subject that has no page of that name."""
    cause: str = ""


class FleetHealth(Struct, frozen=True):
    tone: Tone
    headline: str
    troubles: Sequence[Trouble]
    """Worst first, then newest first."""


_NODE_TROUBLES = {
    NodeHealth.DOWN: (TroubleKind.NODE_DOWN, Tone.BAD),
    NodeHealth.AILING: (TroubleKind.NODE_AILING, Tone.WARN),
    NodeHealth.UNKNOWN: (TroubleKind.NODE_UNKNOWN, Tone.UNKNOWN),
}
_WORKLOAD_TROUBLES = {Readiness.SHORT: TroubleKind.WORKLOAD_SHORT, Readiness.FAILING: TroubleKind.WORKLOAD_FAILING}


def fleet_health(diagnosis: Diagnosis, troubles: Iterable[Trouble]) -> FleetHealth:
    """A trouble that muster.toml ignores is idle: not green, and no alarm either."""
    ordered = sorted(troubles, key=lambda trouble: -trouble.since.timestamp() if trouble.since else 0)
    ordered.sort(key=lambda trouble: RANKS[trouble.tone])
    alarms = [finding for finding in diagnosis.findings if finding.is_alarm]
    tone = worst_tone([tone_of(alarms, has_unknowns=bool(diagnosis.unknown)), *(trouble.tone for trouble in ordered)])
    faults, others = _faults(alarms), _counts(trouble for trouble in ordered if trouble.tone in (Tone.BAD, Tone.WARN))
    if faults or others:
        return FleetHealth(tone, "; ".join(filter(None, (faults, others))), ordered)
    if tone is Tone.IDLE:
        return FleetHealth(tone, f"{_counts(ordered)}, which muster.toml ignores", ordered)
    return FleetHealth(tone, CANNOT_TELL if tone is Tone.UNKNOWN else "No fault found", ordered)


def _faults(alarms: Sequence[Finding]) -> str:
    critical = sum(finding.severity is Severity.CRITICAL for finding in alarms)
    if not critical:
        return counted(len(alarms), "fault") if alarms else ""
    if critical == len(alarms):
        return counted(critical, "critical fault")
    return f"{counted(len(alarms), 'fault')}, {critical:,} critical"


def _counts(troubles: Iterable[Trouble]) -> str:
    counts = Counter(trouble.kind for trouble in troubles)
    return ", ".join(counted(counts[kind], *kind.value) for kind in TroubleKind if counts[kind])


def cluster_troubles(diagnosis: Diagnosis, view: ClusterView, workloads: Iterable[WorkloadRow]) -> list[Trouble]:
    alarming = _faulty(finding for finding in diagnosis.findings if finding.is_alarm)
    hidden = [ignored.finding for ignored in diagnosis.ignored if ignored.finding.is_alarm]
    ignored = {subject for finding in hidden for subject in finding.subjects}
    ignored |= {owner for subject in ignored for owner in view.workloads_of(subject)}

    def is_told(node: NodeSummary) -> bool:
        is_news = diagnosis.now and node.since and diagnosis.now - node.since < _NEWS
        return f"node/{node.name}" in alarming and not (is_news and node.health is NodeHealth.DOWN)

    unwell = [node for node in view.nodes.values() if node.health in _NODE_TROUBLES and not node.transit]
    # If one is untold, all in its state are listed, so that the headline's count is that of the map.
    untold = {node.health for node in unwell if not is_told(node)}
    troubles = []
    for node in (node for node in unwell if node.health in untold):
        (kind, tone), subject = _NODE_TROUBLES[node.health], f"node/{node.name}"
        troubles.append(Trouble(kind, Tone.IDLE if subject in ignored else tone, subject, node.state, node.since))
    for row in workloads:
        if row.summary.readiness in _WORKLOAD_TROUBLES and not (row.finding and row.finding.is_alarm):
            tone = Tone.IDLE if row.subject in ignored else row.readiness_tone
            kind = _WORKLOAD_TROUBLES[row.summary.readiness]
            troubles.append(Trouble(kind, tone, row.subject, row.count, row.summary.since, cause=row.cause))
    named = {subject for finding in diagnosis.findings if finding.is_alarm for subject in finding.subjects} | alarming
    for subject, since in view.lone_unready_replicas().items():
        if named.isdisjoint(whole := (subject, *view.workloads_of(subject))):
            tone = Tone.WARN if ignored.isdisjoint(whole) else Tone.IDLE
            troubles.append(Trouble(TroubleKind.REPLICA_UNREADY, tone, subject, "not ready", since))
    return troubles


def _faulty(findings: Iterable[Finding]) -> set[str]:
    """The subjects that have a fault themselves."""
    return {
        subject
        for finding in findings
        for subject in (finding.subject, *finding.alike, *(link.subject for link in finding.chain))
    }


def set_troubles(diagnosis: Diagnosis, sets: Sequence[SetState]) -> Iterator[Trouble]:
    findings = (*diagnosis.findings, *(ignored.finding for ignored in diagnosis.ignored))
    told = _faulty(finding for finding in findings if finding.is_alarm) if sets else set()
    for state in sets:
        subject = f"set/{state.policy.name}"
        overdue = [
            machine
            for machine in state.machines
            if machine.is_overdue and told.isdisjoint((machine.id, f"node/{machine.ref.name}"))
        ]
        if subject in told:
            continue
        if state.unreadable:
            yield Trouble(TroubleKind.UNREAD, Tone.UNKNOWN, subject, "cannot be read")
        elif overdue:
            count = counted(len(overdue), "machine has failed or is overdue", "machines have failed or are overdue")
            yield Trouble(TroubleKind.SET_UNWELL, Tone.BAD, subject, count)
        elif state.wanted is not None and state.size < state.wanted and not state.operation:
            size = f"{counted(state.size, 'machine')} of {state.wanted:,} wanted"
            yield Trouble(TroubleKind.SET_UNWELL, Tone.WARN, subject, size)


def operation_troubles(records: Iterable[OperationRecord], nodes: Mapping[str, NodeSummary]) -> Iterator[Trouble]:
    """One that stopped stays in the journal for good, so it counts only while a node of it is still cordoned."""
    for record in records:
        if record.status is OperationStatus.INTERRUPTED or (
            record.status is OperationStatus.STOPPED
            and any(ref.name in nodes and nodes[ref.name].health is NodeHealth.CORDONED for ref in record.intent.nodes)
        ):
            url = page_url("operation", id=record.id)
            yield Trouble(TroubleKind.OPERATION_UNFINISHED, Tone.WARN, f"operation {record.id}", record.status, url=url)
