"""`--with`: the cluster as it would be with manifests or jobs applied.

The engine turns the snapshot and the files into another snapshot, of which any question is then asked as usual. This
module adds to the answer what the reader must know of that: what was applied, what is assumed, and which findings the
files bring. For the last, `check` runs on both snapshots and the findings are compared.

One severity differs from what `check` would say afterwards. A budget that blocks every drain does no harm until there
is one, so `check` calls it a risk. A change that brings such a budget is the moment to stop it, so here it is a fault.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from muster.app.engine_registry import engine_named
from muster.app.offered_commands import diagnosis_for, unknowns_for
from muster.forecast.finding_changes import finding_changes
from muster.model.applied import Applied
from muster.model.diagnosis import Diagnosis
from muster.model.difference import FindingEvent
from muster.model.finding import FaultSummary, Finding, Severity, Stage, Unknown
from muster.model.forecast import Assumption, Prediction
from muster.model.snapshot import Snapshot, WorkloadFile
from muster.model.thresholds import Thresholds
from muster.text.source_options import SourceOptions
from muster.text.wording import counted, listed, shell

_NEW, _OLD = "The files bring this, or make it worse.", "The cluster has this without the files."
_WORSE = (FindingEvent.CAME, FindingEvent.WORSENED, FindingEvent.SPREAD)


@dataclass(frozen=True)
class SupposedCluster:
    """Without files it is the real cluster, and leaves every answer as it is."""

    snapshot: Snapshot
    real: Snapshot
    source: SourceOptions
    applied: Applied | None = None

    @classmethod
    def of(
        cls, real: Snapshot, files: Sequence[WorkloadFile], thresholds: Thresholds, source: SourceOptions | None = None
    ) -> "SupposedCluster":
        source = source or SourceOptions()
        if not files:
            return cls(real, real, source)
        snapshot, applied = engine_named(real.engine).apply(real, files, thresholds)
        return cls(snapshot, real, source, applied)

    @property
    def caption(self) -> str:
        if not self.applied:
            return ""
        change = self.applied.change
        counts = {"new": len(change.created), "updated": len(change.updated), "unchanged": len(change.unchanged)}
        counts["with no bearing"] = change.passed_over
        parts = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
        return f"This supposes {listed(change.files)} applied ({counted(sum(counts.values()), 'object')}: {parts})."

    def check(
        self,
        audit: Callable[[Snapshot], Diagnosis],
        apply_ignores: Callable[[Diagnosis], Diagnosis] = lambda same: same,
    ) -> Diagnosis:
        """`audit` gives every finding of a snapshot. Those that the files bring come first."""
        diagnosis = audit(self.snapshot)
        if not (applied := self.applied):
            return apply_ignores(diagnosis)
        before, findings = audit(self.real), _joined(diagnosis, applied.findings)
        created = set(applied.change.created)

        def identify(subject: str) -> str:
            """A rollout gives the replicas other names."""
            return "replica" if subject.startswith(("pod/", "allocation/")) and subject not in created else subject

        changes = finding_changes(before.findings, findings, identify, identify)
        worse = {id(change.finding) for change in changes if change.change in _WORSE}
        worse |= {id(finding) for finding in findings if _holds_up(finding, applied) or created & {*finding.subjects}}
        marked = [_as_brought(finding) for finding in findings if id(finding) in worse]
        marked += [_with_evidence(finding, _OLD) for finding in findings if id(finding) not in worse]
        diagnosis = apply_ignores(replace(diagnosis, findings=tuple(marked)))
        new, others = ([one for one in diagnosis.findings if one.evidence[0] == mark] for mark in (_NEW, _OLD))
        ends = [change.finding for change in changes if change.change is FindingEvent.WENT]
        completed = replace(
            diagnosis,
            unknown=tuple(dict.fromkeys((*applied.unknown, *diagnosis.unknown))),
            notes=(self.caption, " ".join(_comparison(new, others, ends)), *applied.notes, *diagnosis.notes),
            change=replace(applied.change, brings=_summaries(new), ends=_summaries(ends)),
        )
        return self._with_source(completed)

    def _with_source(self, diagnosis: Diagnosis) -> Diagnosis:
        return replace(diagnosis_for(self.source, diagnosis), unknown=self._unknown(diagnosis.unknown))

    def _unknown(self, unknown: Iterable[Unknown]) -> tuple[Unknown, ...]:
        return tuple(dict.fromkeys(unknowns_for(self.source, unknown)))

    def explained(self, diagnosis: Diagnosis) -> Diagnosis:
        """Completes the answer to `why`."""
        if not (applied := self.applied):
            return diagnosis
        asked = {*diagnosis.subjects}
        findings = _joined(diagnosis, [found for found in applied.findings if asked & {"cluster", *found.subjects}])
        unknown = (fact for fact in applied.unknown if asked & {"cluster", fact.subject})
        faulty = {subject for finding in findings for subject in finding.subjects}
        completed = replace(
            diagnosis,
            findings=findings,
            unknown=tuple(dict.fromkeys((*unknown, *diagnosis.unknown))),
            checked={subject: codes for subject, codes in diagnosis.checked.items() if subject not in faulty},
            notes=(self.caption, *applied.notes, *diagnosis.notes),
        )
        return self._with_source(completed)

    def predicted(self, prediction: Prediction) -> Prediction:
        """Completes the answer to `forecast`. What is not known of the files is not known of any forecast."""
        if not (applied := self.applied):
            return prediction
        short = self.source.added_within(
            f"The files leave {listed(applied.short)} short, which is a fault by itself. `muster check` says why."
        )
        unknown = self._unknown(applied.unknown)
        assumes = [
            Assumption("cluster", note) for note in (self.caption, *[short][: len(applied.short)], *applied.notes)
        ]
        forecasts = (
            replace(forecast, assumes=(*assumes, *forecast.assumes), unknown=(*unknown, *forecast.unknown))
            for forecast in prediction.forecasts
        )
        # An operation would act on the real cluster, of which this answer says nothing.
        return replace(
            prediction,
            forecasts=tuple(forecasts),
            unknown=self._unknown((*unknown, *prediction.unknown)),
            order=prediction.order and replace(prediction.order, command=None),
            spare=prediction.spare and replace(prediction.spare, command=None),
            left_short=applied.short,
        )


def without_old_findings(diagnosis: Diagnosis) -> Diagnosis:
    """For a gate that is to stop only what a change itself does."""
    kept = tuple(finding for finding in diagnosis.findings if finding.evidence[:1] != (_OLD,))
    return replace(diagnosis, findings=kept, filtered_out=len(diagnosis.findings) - len(kept))


def _joined(diagnosis: Diagnosis, more: Sequence[Finding]) -> tuple[Finding, ...]:
    """Without those that a rule has found too."""

    def is_reported(extra: Finding) -> bool:
        return any(own.is_alarm and extra.code in own.codes and own.concerns(extra.subject) for own in findings)

    findings = diagnosis.findings
    return (*findings, *(extra for extra in more if not is_reported(extra)))


def _holds_up(finding: Finding, applied: Applied) -> bool:
    """A workload that the files leave short may be only one more effect in a finding that was there before."""
    return finding.stage in (Stage.ADMIT, Stage.PLACE) and any(map(finding.concerns, applied.short))


def _as_brought(finding: Finding) -> Finding:
    """No command can act on such a fault, or show it in the real cluster."""
    severity = Severity.WARNING if finding.subject.startswith("pdb/") and not finding.is_alarm else finding.severity
    remedy = replace(finding.remedy, command=None, confirm=shell("muster", "why", finding.subject))
    return _with_evidence(replace(finding, severity=severity, remedy=remedy), _NEW)


def _with_evidence(finding: Finding, first: str) -> Finding:
    return replace(finding, evidence=(first, *finding.evidence))


def _summaries(findings: Sequence[Finding]) -> tuple[FaultSummary, ...]:
    return tuple(FaultSummary(finding.code, finding.subject, finding.summary) for finding in findings)


def _comparison(new: Sequence[Finding], others: Sequence[Finding], ends: Sequence[Finding]) -> Iterator[str]:
    brought, ended = ([f"{one.code} on {one.subject}" for one in some if one.is_alarm] for some in (new, ends))
    yield (
        f"The files bring {counted(len(brought), 'fault')}: {listed(brought)}."
        if brought
        else "The files bring no fault."
    )
    if old := sum(finding.is_alarm for finding in others):
        yield f"The cluster has {counted(old, 'fault')} without them, which --only-new leaves out."
    if ended:
        yield f"They end {listed(ended)}."
