"""The answer to `check` or `why`."""

from collections.abc import Iterable
from datetime import datetime
from enum import IntEnum
from typing import Protocol

from msgspec import Struct

from muster.model.finding import Finding, Severity, Unknown
from muster.model.ignore import Ignore, Ignored
from muster.model.placement import Outlook, Placement


class ExitCode(IntEnum):
    FINE = 0
    FAULT = 1
    BAD_INPUT = 2
    COULD_NOT_TELL = 3


class Counts(Struct, frozen=True, kw_only=True):
    """Objects read, finished ones included."""

    nodes: int = 0
    replicas: int = 0
    machines: int = 0
    csrs: int = 0


class Stage(Struct, frozen=True):
    """One of the things that an upgrade passes through, and how it stands."""

    subject: str
    summary: str


class _Reading(Protocol):
    @property
    def engine(self) -> str: ...

    @property
    def now(self) -> datetime | None: ...

    @property
    def read(self) -> Counts: ...


class Diagnosis(Struct, frozen=True, kw_only=True):
    engine: str
    now: datetime | None
    read: Counts
    unknown: tuple[Unknown, ...]
    """Only what this answer depends on."""
    findings: tuple[Finding, ...]
    placements: tuple[Placement, ...] = ()
    subjects: tuple[str, ...] = ()
    """What `why` was asked about, in order."""
    upgrade: tuple[Stage, ...] = ()
    """For `why upgrade`: from the cluster's version down to the nodes."""
    notes: tuple[str, ...] = ()
    """What this kind of reading cannot show, whatever else is read."""
    checked: dict[str, tuple[str, ...]] = {}
    """For each of the `subjects` that shows no fault, the codes that were looked for."""
    filtered_out: int = 0
    ignored: tuple[Ignored, ...] = ()
    unused_ignores: tuple[Ignore, ...] = ()

    @classmethod
    def of(
        cls,
        reading: _Reading,
        findings: Iterable[Finding],
        unknown: Iterable[Unknown],
        placements: Iterable[Placement] = (),
        subjects: Iterable[str] = (),
    ) -> "Diagnosis":
        return cls(
            engine=reading.engine,
            now=reading.now,
            read=reading.read,
            unknown=tuple(dict.fromkeys(unknown)),
            findings=tuple(findings),
            placements=tuple(placements),
            subjects=tuple(subjects),
        )

    @property
    def faultless(self) -> list[str]:
        """The `subjects` that no finding concerns, and that are not short of room or undecided."""
        troubled = {it.subject for it in self.placements if it.outlook in (Outlook.SHORT, Outlook.UNKNOWN)}
        return [
            subject
            for subject in dict.fromkeys(self.subjects)
            if subject not in troubled and not any(finding.concerns(subject) for finding in self.findings)
        ]

    @property
    def exit_code(self) -> ExitCode:
        return self.failing_on(Severity.WARNING)

    def failing_on(self, least: Severity) -> ExitCode:
        outlooks = {placement.outlook for placement in self.placements}
        if Outlook.SHORT in outlooks or any(finding.severity.rank >= least.rank for finding in self.findings):
            return ExitCode.FAULT
        if Outlook.UNKNOWN in outlooks or self.unknown:
            return ExitCode.COULD_NOT_TELL
        return ExitCode.FINE
