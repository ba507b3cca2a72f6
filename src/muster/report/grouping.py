"""How the text and HTML reports group what they list, so that both do it alike."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from muster.grouping import group_by
from muster.model.finding import FaultSummary, Finding, Unknown
from muster.model.forecast import ForecastWarning
from muster.model.placement import CheckResult, PlacementCheck, Rejection
from muster.text.wording import listed


def by_cause(findings: Iterable[Finding]) -> list[list[Finding]]:
    return list(group_by(findings, lambda finding: (finding.severity, finding.code)).values())


def by_need(unknown: Iterable[Unknown]) -> list[list[Unknown]]:
    """Kinds that are missing for one reason, and that one command supplies, count as one need."""
    alike = group_by(unknown, lambda fact: (fact.reason, fact.command) if fact.subject == "cluster" else fact)
    merged = (
        replace(facts[0], needs=listed(list(dict.fromkeys(fact.needs for fact in facts)))) for facts in alike.values()
    )
    return list(group_by(merged, lambda fact: (fact.needs, fact.reason)).values())


class SharedReason(NamedTuple):
    code: str
    summary: str
    subjects: Sequence[str]


def by_reason(remarks: Iterable[FaultSummary | ForecastWarning]) -> dict[str, list[SharedReason]]:
    """By code. Subjects share a reason only if it is the same word for word, so none is given another's."""
    alike = group_by(remarks, lambda remark: (remark.code, remark.summary))
    reasons = (SharedReason(*key, [remark.subject for remark in found]) for key, found in alike.items())
    return group_by(reasons, lambda reason: reason.code)


class NearMiss(NamedTuple):
    """Nodes that miss the same checks."""

    nodes: Sequence[str]
    failures: int
    checks: Sequence[tuple[PlacementCheck, bool]]
    """The first node's, undecided ones last, each with whether the other nodes miss it by another amount."""

    @classmethod
    def of(cls, rejections: Sequence[Rejection]) -> "NearMiss":
        checks = [
            (check, any(rejection.checks[position].observed != check.observed for rejection in rejections))
            for position, check in enumerate(rejections[0].checks)
        ]
        checks.sort(key=lambda pair: pair[0].result is CheckResult.UNKNOWN)
        return cls([node for rejection in rejections for node in rejection.nodes], rejections[0].failures, checks)

    def cell(self, column: tuple[str, str]) -> tuple[PlacementCheck, bool] | None:
        """By a check's family and what it wants. None if it passes."""
        return next((pair for pair in self.checks if (pair[0].check, pair[0].wanted) == column), None)
