"""Operations as text: the plan or the refusal, the end, and the journal.

A refusal is a string, since the journal and JSON keep it. One that can be overridden reads
`HEADLINE[: DETAIL]. To go on anyway: --accept RISK:SUBJECT`. Those whose headlines differ only in the subject are
shown once, with the first one's detail. `-v` shows each in full. The flags that accept the risks come last, on one
line.
"""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec import Struct

from muster.model.diagnosis import ExitCode, ObjectCounts
from muster.model.forecast import Verdict
from muster.model.intent import FixIntent, SetIntent
from muster.model.journal import JournalEntry, OperationRecord, OperationStatus
from muster.report.findings import write_unknown
from muster.report.operation_progress import OperationProgress
from muster.report.terminal_page import TerminalPage
from muster.text.accept_flags import OVERRIDE
from muster.text.wording import listed

if TYPE_CHECKING:
    from muster.operations.runner import Proposal

# No other is grouped. In particular, the operator must see all the data that one `--accept data:NODE` gives up.
_GROUPED = re.compile(r"--accept (short|lost|hang|deadline|outage|unknown):(\S+)")
_COMMAND = re.compile(r"^\d+\. |(?<=: )(?:muster|aws|gcloud|kubectl|oc|nomad) |`[^`]* --|(?<!\S)\(?--[a-z]")
"""Where text begins that may be copied, and so must not be wrapped. A numbered instruction can be any command."""
_PLAN_LINES = 30

REHEARSAL_END = "This was only a rehearsal. Nothing was changed."
"""The last line of every rehearsal, however it ends: the end of a log is often all that is read."""


class OperationReport(Struct, frozen=True, kw_only=True):
    """What came of a command that writes."""

    proposal: "Proposal"
    ended: OperationRecord | None
    """None if it did not begin."""
    entries: Sequence[JournalEntry]
    read: ObjectCounts
    is_rehearsal: bool

    @property
    def exit_code(self) -> ExitCode:
        return ExitCode.FINE if self.ended and self.ended.status is OperationStatus.DONE else ExitCode.FAULT


def kind_of(record: OperationRecord) -> str:
    return str(record.intent.__struct_config__.tag)


def subjects_of(record: OperationRecord) -> list[str]:
    if isinstance(record.intent, SetIntent):
        return [f"set/{record.intent.set}"]
    if isinstance(record.intent, FixIntent):
        return [target.subject for target in record.intent.targets]
    return [f"node/{node.name}" for node in record.intent.nodes]


def write_plan(page: TerminalPage, proposal: "Proposal") -> None:
    plan, title = proposal.plan, f"{kind_of(proposal.record)} {listed(subjects_of(proposal.record))}"
    if proposal.verb:
        title = f"{proposal.verb} {proposal.record.id} ({title})"
    if proposal.unknowns:
        page.paragraph(f"Will not {title}: part of the cluster could not be read.", colour="red", bold=True)
        write_unknown(page, proposal.unknowns)
    elif plan.refusals:
        page.paragraph(f"Will not {title}.", colour="red", bold=True)
        flags = write_reasons(page, plan.refusals, "  ")
        if plan.forecast and plan.forecast.verdict in (Verdict.COSTLY, Verdict.HANGS):
            page.paragraph("`muster forecast` on these nodes may suggest a fix.")
        write_flags(page, flags)
    else:
        page.paragraph(f"Plan to {title}:", bold=True)
        page.first_few(plan.lines, _PLAN_LINES, "  - ")


def write_end(page: TerminalPage, record: OperationRecord) -> None:
    if record.status is OperationStatus.STOPPED:
        page.paragraph("Stopped.", colour="red", bold=True)
        write_flags(page, write_reasons(page, record.summary.splitlines()))
    else:
        for line in record.summary.splitlines():
            page.paragraph(line, colour="green", bold=True)


def write_records(page: TerminalPage, operations: Sequence[OperationProgress], journal: str) -> None:
    """`journal` says where it is."""
    if not operations:
        page.paragraph("The journal holds no operation.")
    else:
        page.columns([("ID", "ASKED (UTC)", "STATUS", "BY", "PROGRESS", "OPERATION"), *map(_row, operations)], "")
    page.gap()
    for progress in operations:
        if progress.record.status.is_under_way:
            page.paragraph(progress.activity, f"{progress.record.id}: ")
    page.unbroken(f"Journal: {journal}", "")


def _row(progress: OperationProgress) -> tuple[str, ...]:
    record = progress.record
    title = f"{kind_of(record)} {listed(subjects_of(record))}"
    return record.id, f"{record.asked_at:%Y-%m-%d %H:%M}", record.status, record.asked_by, progress.how_far, title


def write_entries(page: TerminalPage, progress: OperationProgress) -> None:
    record = progress.record
    page.paragraph(f"{record.id}: {kind_of(record)} {listed(subjects_of(record))}, {record.status}.", bold=True)
    page.paragraph(f"Asked by {record.asked_by} at {record.asked_at:%Y-%m-%d %H:%M:%S %Z}, on {record.cluster}.")
    for resumption in record.resumed:
        page.paragraph(f"Resumed by {resumption.by} at {resumption.at:%Y-%m-%d %H:%M:%S %Z}.")
    page.paragraph(f"Progress: {progress.how_far}.")
    if record.terms.accept:
        page.paragraph(", ".join(record.terms.accept), "Accepted: ")
    for standing in record.terms.standing:
        page.paragraph(f"{standing.acceptance} ({standing.reason})", "Accepted by muster.toml: ")
    page.gap()
    for shown in progress.entries:
        page.paragraph(shown.words, f"  {shown.entry.at:%H:%M:%S}  ")
        for line in shown.entry.evidence:
            page.paragraph(line, " " * 12 + "- ")
    page.gap()
    if waiting := progress.waiting:
        verb = "Waiting" if record.status is OperationStatus.RUNNING else "It was waiting"
        page.paragraph(f"{verb} since {waiting.since:%H:%M:%S} for:")
        for reason in progress.awaited:
            page.paragraph(reason, "  - ")
    for line in record.summary.splitlines():
        page.paragraph(line)


def write_reasons(page: TerminalPage, refusals: Sequence[str], indent: str = "") -> list[str]:
    """Returns the flags that were taken off the reasons, for `write_flags`."""
    groups: dict[tuple[str, ...], list[tuple[str, str]]] = {}
    flags = []
    for refusal in refusals:
        reason, separator, flag = refusal.rpartition(f" {OVERRIDE} ")
        if not separator:
            reason, flag = refusal, ""
        flags += [flag] if flag else []
        headline, _, detail = reason.partition(": ")
        if not page.verbose and (risk := _GROUPED.fullmatch(flag)) and f" {risk[2]} " in f" {headline} ":
            before, _, after = f" {headline} ".partition(f" {risk[2]} ")
            groups.setdefault((risk[1], before, after), []).append((risk[2], detail))
        else:
            groups.setdefault((reason,), [])
    reasons = [_summarise(key[1], key[2], members) if members else key[0] for key, members in groups.items()]
    for reason in reasons:
        _write_wrapped(page, reason, f"{indent}- " if flags and len(reasons) > 1 else indent)
    return list(dict.fromkeys(flags))


def write_flags(page: TerminalPage, flags: Sequence[str]) -> None:
    if flags:
        page.paragraph(OVERRIDE)
        page.command(" ".join(flags), "    ")


def _summarise(before: str, after: str, members: Sequence[tuple[str, str]]) -> str:
    subjects = list(dict.fromkeys(subject for subject, _ in members))
    details = list(dict.fromkeys(detail for _, detail in members))
    headline = f"{before} {listed(subjects)} {after}".strip()
    if len(details) == 1:
        return f"{headline}: {details[0]}" if details[0] else headline
    example = f". For {subjects[0]}" if len(subjects) > 1 else ""
    return f"{headline}{example}: {details[0]} (+{len(details) - 1:,} more with -v)"


def _write_wrapped(page: TerminalPage, text: str, indent: str) -> None:
    command = _COMMAND.search(text)
    if not page.is_screen or len(indent + text) <= page.width or (command and not command.start()):
        page.unbroken(text, indent)
        return
    page.paragraph(text[: command.start()] if command else text, indent)
    if command:
        page.command(text[command.start() :], " " * (len(indent) + 2))
