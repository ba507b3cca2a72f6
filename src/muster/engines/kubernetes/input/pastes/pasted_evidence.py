"""What pastes, and the logs of the machine controllers and the machine approver, add to a diagnosis."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from muster.engines.kubernetes.cluster import Cluster
from muster.engines.kubernetes.controllers.csr_approval import BOOTSTRAPPER
from muster.engines.kubernetes.input.pastes.message_findings import with_message_findings
from muster.engines.kubernetes.input.pastes.message_rows import PastedMessages
from muster.engines.kubernetes.input.pastes.paste_context import PasteRuleContext
from muster.engines.kubernetes.input.pastes.paste_findings import findings_of_rows
from muster.engines.kubernetes.input.pastes.pasted_rows import NodeRow, PastedRows
from muster.engines.kubernetes.objects.kinds import KINDS, Kind
from muster.engines.kubernetes.objects.node import MACHINE_ANNOTATION
from muster.grouping import group_by
from muster.input.pastes.evidence import Log, Paste, with_log_lines, with_paste_notes
from muster.model.diagnosis import Diagnosis, ObjectCounts
from muster.model.document import TextFile
from muster.model.errors import InputError
from muster.model.finding import Finding, Unknown
from muster.model.thresholds import Thresholds
from muster.text.wording import counted, shell

_SAMPLE = 200_000
_TAIL = 20_000_000
"""Characters. A longer log is read from its end."""
_LINE = re.compile(r"(?<!\S)[IWEF][01][0-9][0-3][0-9] [0-9]{2}:[0-9]{2}:[0-9]{2}\.[0-9]+ +[0-9]+ [\w.-]+:[0-9]+\]")
_STAMPED = re.compile(rf"(?<![0-9]Z) (?={_LINE.pattern})")
_PODS = re.compile(r"machine-(?:api-controllers|controller|approver|healthcheck)|nodelink-controller|capi-controller")
_TYPICAL_LINES = re.compile(
    r" (?:csr_check|drain_controller|nodelink_controller|actuator|machine(?:set|healthcheck)?_controller)\.go:"
    r"|\] [^\n]{0,300}?(?:[Rr]econciling [Mm]achine|(?:drain node|drain failed) for machine|Failed to drain node"
    r"|to (?:create|delete) machine|Reconciling CSR|CSR \S+ (?:added|approved|not authorized)|: CSR not authorized)"
)
_LOGGED_KINDS = ("machine", "machineset", "machinehealthcheck", "csr", "node")


def read_log(text: TextFile) -> Log | None:
    """A log is known by its pod's name in a bundle, and by its own words elsewhere."""
    sample = f"{text.text[:_SAMPLE]}\n{text.text[_SAMPLE:][-_SAMPLE:]}" if len(text.text) > _SAMPLE else text.text
    if not (_LINE.search(sample) and (_PODS.search(text.origin) or _TYPICAL_LINES.search(sample))):
        return None
    # A paste may have lost the breaks between its lines.
    lines = _STAMPED.sub("\n", text.text[-_TAIL:]).split("\n")
    return Log.of(text.origin, [line for line in lines if _LINE.search(line)])


def names_in_logs(finding: Finding) -> Iterator[str]:
    """The approver gives its reason once for each of a node's requests, and the controller names the Machine."""
    requests = (subject for subject in finding.related if subject.startswith("csr/"))
    for subject in dict.fromkeys((finding.subject, *(link.subject for link in finding.chain), *requests)):
        if subject.partition("/")[0] in _LOGGED_KINDS:
            yield subject.rpartition("/")[2]


@dataclass(frozen=True)
class PastedEvidence:
    rows: PastedRows = field(default_factory=PastedRows)
    logs: tuple[Log, ...] = ()
    messages: PastedMessages = field(default_factory=PastedMessages)

    @property
    def subjects(self) -> set[str]:
        """A message may lack the namespace that a row or another message gives."""
        known = {*self.rows.subjects, *(named.subject for named in self.messages.named if named.namespace)}
        taken = {(subject.partition("/")[0], subject.rpartition("/")[2]) for subject in known}
        return known | {named.subject for named in self.messages.named if (named.kind, named.name) not in taken}

    def added_to(self, read: ObjectCounts, cluster: Cluster) -> ObjectCounts:
        rows = self.rows
        return replace(
            read,
            nodes=read.nodes + sum(row.name not in cluster.node_named for row in rows.nodes),
            replicas=read.replicas + len(rows.pods),
            machines=read.machines + len(rows.machines),
            csrs=read.csrs + len(rows.requests),
        )

    def add_findings_to(self, diagnosis: Diagnosis, cluster: Cluster, thresholds: Thresholds) -> Diagnosis:
        if self.rows.by_subject or self.rows.has_stray_part:
            diagnosis = self._with_rows(diagnosis, cluster, thresholds)
        if self.messages.recognised or self.messages.unread:
            diagnosis = with_message_findings(diagnosis, self.messages, self.rows, cluster)
        return with_log_lines(diagnosis, self.logs, names_in_logs)

    def refuse_alone(self, cluster: Cluster) -> None:
        """A rehearsal knows nothing of rows, and would say that their subjects do not exist."""
        if (self.rows.by_subject or self.messages.recognised) and not cluster.nodes:
            command = _command(self._to_fetch(cluster))
            raise InputError(f"A pasted table shows too little to rehearse on. Fetch the objects: {command}")

    def _with_rows(self, diagnosis: Diagnosis, cluster: Cluster, thresholds: Thresholds) -> Diagnosis:
        found, unknowns = findings_of_rows(PasteRuleContext(self.rows, cluster, thresholds))
        owners = {pod.subject: subject for subject in diagnosis.subjects for pod in self.rows.pods_meant_by(subject)}
        asked = {*diagnosis.subjects, *owners}
        reported = {(finding.code, finding.subject) for finding in diagnosis.findings}
        added = [
            _with_owners(finding, owners)
            for finding in found
            if (finding.code, finding.subject) not in reported and (not asked or not asked.isdisjoint(finding.subjects))
        ]
        findings = sorted(
            (*diagnosis.findings, *added), key=lambda finding: (-finding.severity.rank, finding.code, finding.subject)
        )
        kinds = self._to_fetch(cluster)
        # One command fetches all of these kinds.
        fetched = {kind.command for kind in kinds}
        unknown = (
            *(entry for entry in diagnosis.unknown if entry.command not in fetched or entry.subject != "cluster"),
            *(unknown for unknown in unknowns if not asked or unknown.subject in asked),
        )
        limits = list(self._limits(cluster))
        if cluster.is_complete("Node") and cluster.is_complete("Pod") and not self.rows.subjects and not asked:
            # Beside a whole capture, a table of some other kind leaves nothing open.
            notes = (*diagnosis.notes, *(f"The input also shows {shows}." for shows, _ in limits[:3]))
            return replace(diagnosis, findings=tuple(findings), notes=notes)
        lacks = Unknown("cluster", "the objects in full", _command(kinds), f"a paste cannot show {limits[0][1]}")
        own = [
            replace(lacks, subject=subject)
            for subject in diagnosis.subjects
            if subject in self.rows.by_subject or subject in owners.values()
        ] or [lacks]
        pastes = [Paste(shows=shows, cannot=f"show {hidden}", lacks=lack) for shows, hidden in limits for lack in own]
        return with_paste_notes(replace(diagnosis, findings=tuple(findings), unknown=unknown), pastes)

    def _to_fetch(self, cluster: Cluster) -> list[Kind]:
        """A server refuses the whole command if it lacks one kind, so a Machine is asked for only on a sign of one."""
        rows = self.rows
        wanted = {
            "Node": True,
            "Pod": True,
            "CertificateSigningRequest": True,
            "Machine": bool(cluster.machines)
            or any(row.is_openshift for row in rows.machines)
            or any(row.requestor == BOOTSTRAPPER for row in rows.requests)
            or any(MACHINE_ANNOTATION in node.metadata.annotations for node in cluster.nodes),
            "ClusterApiMachine": any(not row.is_openshift for row in rows.machines),
        }
        shown = {row.kind for row in rows.others if row.has_reader}
        wanted |= {
            kind.name: True
            for kind in KINDS.values()
            if kind.prefix in shown and not (kind.namesake_of or kind.prefix == "machineset")
        }
        return [KINDS[name] for name, is_wanted in wanted.items() if is_wanted]

    def _limits(self, cluster: Cluster) -> Iterator[tuple[str, str]]:
        """What each part shows, and what it hides."""
        rows = self.rows
        if rows.machines:
            shows = _tally("machine", (row.phase or row.instance_state for row in rows.machines))
            if any(row.phase is None for row in rows.machines):
                yield shows, "a machine's deletion: without a PHASE column, one being deleted still says running"
            else:
                yield shows, "when a machine's deletion began, what holds it, or why a machine has failed"
        if rows.requests:
            states = (",".join(row.conditions) for row in rows.requests)
            yield _tally("certificate request", states), "the names that a request asks for, or why it is pending"
        if rows.nodes:
            is_described = all(row.name in cluster.node_named for row in rows.nodes)
            hidden = (
                "what a node's pods need, or what guards them"
                if is_described
                else "all of a node's state"
                if any(row.conditions for row in rows.nodes)
                else "why or since when a node is so"
            )
            yield _tally("node", map(_state, rows.nodes)), hidden
        if self.rows.has_stray_part:
            yield "a part of a node's description", "which node that part is of"
        if rows.pods:
            has_refusal = any(row.refusal for row in rows.pods)
            hidden = "which nodes refuse a pod" if has_refusal else "a pod's whole spec"
            yield _tally("pod", (row.status for row in rows.pods)), f"{hidden}, or where it would fit"
        for (kind, has_reader), others in group_by(rows.others, lambda row: (row.kind, row.has_reader)).items():
            shows = _tally(kind if kind == "object" else f"{kind} object", (row.state for row in others))
            if has_reader:
                yield shows, "an object's whole spec, or how it bears on the others"
            else:
                yield f"{shows}, read by layout only", "what the fields mean, in a kind that muster has no reader for"


def _with_owners(finding: Finding, owners: Mapping[str, str]) -> Finding:
    """The fault of a pod concerns the workload that was asked about."""
    own = dict.fromkeys(owners[subject] for subject in finding.subjects if subject in owners)
    return replace(finding, related=(*finding.related, *(owner for owner in own if not finding.concerns(owner))))


def _command(kinds: Sequence[Kind]) -> str:
    resources = ",".join(kind.prefix if kind.field == "csrs" else kind.resource for kind in kinds)
    tool = "oc" if KINDS["Machine"] in kinds else "kubectl"
    return f"{shell(tool, 'get', resources, '-A', '-o', 'json')} > cluster.json"


def _state(row: NodeRow) -> str | None:
    if row.is_ready is None:
        return None
    return ("Ready" if row.is_ready else "NotReady") + (" and cordoned" if row.is_cordoned else "")


def _tally(noun: str, states: Iterable[str | None]) -> str:
    """`3 nodes (2 Ready, 1 NotReady)`."""
    counts = Counter(states)
    parts = [f"{count:,} {state}" for state, count in counts.most_common(5) if state]
    return counted(counts.total(), noun) + (f" ({', '.join(parts)})" if parts else "")
