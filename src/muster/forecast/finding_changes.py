"""Compares the findings of two readings of a cluster.

A finding's text holds ages and counts, and its subject may be one example of many, so two findings cannot be compared
as records. What lasts is the fault: a code, and a subject that has it. The caller says what each subject stands for,
so that a pod and its replacement are both their workload.

A fault can also move between findings. When a node dies, a workload's older fault may become an effect in the node's
finding, and a finding of its own again later. It neither went nor came, so effects count as present too.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from muster.model.difference import FindingChange, FindingEvent
from muster.model.finding import Finding, Severity

Identify: TypeAlias = Callable[[str], str]
"""Gives what a subject stands for in every reading."""
_Fault: TypeAlias = tuple[str, str]


def finding_changes(
    old: Sequence[Finding], new: Sequence[Finding], identify_old: Identify = str, identify_new: Identify = str
) -> tuple[FindingChange, ...]:
    """What got worse comes first. It takes both readings as complete."""
    before, after = FaultIndex(old, identify_old), FaultIndex(new, identify_new)
    changes = [
        *after.lacking_in(before, whole=FindingEvent.CAME, part=FindingEvent.SPREAD),
        *before.lacking_in(after, whole=FindingEvent.WENT, part=FindingEvent.SHRANK),
        *_severity_changes(before, after),
    ]
    return tuple(sorted(changes, key=lambda change: list(FindingEvent).index(change.change)))


class FaultIndex:
    """The faults of one reading, each with the worst severity of the findings that hold it."""

    def __init__(self, findings: Sequence[Finding], identify: Identify) -> None:
        self.findings, self._identify = findings, identify
        self.roots: dict[_Fault, Severity] = {}
        self.effects: dict[_Fault, Severity] = {}
        for finding in sorted(findings, key=lambda finding: finding.severity.rank):
            self.roots.update(dict.fromkeys(self.roots_of(finding), finding.severity))
            # A finding does not say which of its related subjects has which of its effects.
            related = set(map(identify, finding.related)) if finding.chain else set()
            for link in finding.chain:
                subjects = (identify(link.subject), *related)
                self.effects.update({(link.code, subject): finding.severity for subject in subjects})

    def roots_of(self, finding: Finding) -> dict[_Fault, str]:
        """Each with a subject as this reading names it."""
        roots: dict[_Fault, str] = {}
        for subject in (finding.subject, *finding.alike):
            roots.setdefault((finding.code, self._identify(subject)), subject)
        return roots

    def lacking_in(self, other: "FaultIndex", *, whole: FindingEvent, part: FindingEvent) -> Iterator[FindingChange]:
        for finding in self.findings:
            roots = self.roots_of(finding)
            if only := [
                name for fault, name in roots.items() if fault not in other.roots and fault not in other.effects
            ]:
                yield FindingChange(whole if len(only) == len(roots) else part, finding, tuple(only))


def _severity_changes(before: FaultIndex, after: FaultIndex) -> Iterator[FindingChange]:
    for finding in after.findings:
        roots = {
            fault: name for fault, name in after.roots_of(finding).items() if after.roots[fault] is finding.severity
        }
        as_roots = [before.roots[fault] for fault in roots if fault in before.roots]
        as_effects = [before.effects[fault] for fault in roots if fault in before.effects]
        was = max(as_roots or as_effects, key=lambda severity: severity.rank, default=finding.severity)
        if finding.severity.rank > was.rank:
            yield FindingChange(FindingEvent.WORSENED, finding, tuple(roots.values()), was)
        # The severity of a finding that it was only an effect in may have been another fault's.
        elif finding.severity.rank < was.rank and as_roots:
            yield FindingChange(FindingEvent.EASED, finding, tuple(roots.values()), was)
