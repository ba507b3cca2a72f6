"""The list of workloads: how many replicas each has of those that it wants, and the worst finding about any of them."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from muster.model.cluster_view import ClusterView, NodeHealth, Readiness, WorkloadSummary
from muster.model.finding import Finding
from muster.report.html.badges import RANKS, SEVERITIES, Tone, worst_tone
from muster.text.wording import counted, listed

_TONES = {
    Readiness.READY: Tone.OK,
    Readiness.CHANGING: Tone.INFO,
    Readiness.FAILING: Tone.WARN,
    Readiness.SHORT: Tone.WARN,
    Readiness.UNKNOWN: Tone.UNKNOWN,
}


class WorkloadRow(Struct, frozen=True):
    subject: str
    summary: WorkloadSummary
    finding: Finding | None = None
    down_nodes: Sequence[str] = ()
    """The node of each replica that is on one that is down. A finding about a node does not name its replicas."""

    @property
    def cause(self) -> str:
        if not (nodes := sorted(set(self.down_nodes))):
            return ""
        replicas = counted(len(self.down_nodes), "replica is", "replicas are")
        return f"{replicas} on {listed(nodes)}, which {'are' if nodes[1:] else 'is'} down"

    @property
    def count(self) -> str:
        ready, wanted = self.summary.ready, self.summary.wanted
        if ready is None:
            return f"wants {wanted:,}, replicas not read" if wanted else "replicas not read"
        if not wanted:
            return f"{ready:,} ready, wants none" if ready else "wants none"
        return f"{ready:,} of {wanted:,} ready" + ", and another fails" * (self.summary.readiness is Readiness.FAILING)

    @property
    def readiness_tone(self) -> Tone:
        is_down = self.summary.readiness is Readiness.SHORT and not self.summary.ready
        return Tone.BAD if is_down else _TONES[self.summary.readiness]

    @property
    def tone(self) -> Tone:
        return worst_tone([self.readiness_tone, SEVERITIES[self.finding.severity].tone if self.finding else Tone.OK])


def findings_by_workload(view: ClusterView, findings: Sequence[Finding]) -> dict[str, list[Finding]]:
    """Under each subject that a finding names, and each workload that such a subject is part of. Worst first."""
    concerning: dict[str, list[Finding]] = {}
    for finding in sorted(findings, key=lambda finding: -finding.severity.rank):
        named = {*finding.subjects, *finding.alike}
        for subject in named.union(*map(view.workloads_of, named)):
            concerning.setdefault(subject, []).append(finding)
    return concerning


def workload_rows(view: ClusterView, concerning: Mapping[str, Sequence[Finding]]) -> list[WorkloadRow]:
    """Worst first."""
    down = {name for name, node in view.nodes.items() if node.health is NodeHealth.DOWN}

    def down_nodes(subject: str, summary: WorkloadSummary) -> Sequence[str]:
        replicas = view.replicas_of(subject) if down and summary.readiness is Readiness.SHORT else ()
        return [replica.node for replica in replicas if replica.node and replica.node in down]

    rows = [
        WorkloadRow(subject, summary, next(iter(concerning.get(subject, ())), None), down_nodes(subject, summary))
        for subject in view.workloads
        if (summary := view.workload_summary(subject))
    ]
    return sorted(rows, key=lambda row: (RANKS[row.tone], row.finding is None))
