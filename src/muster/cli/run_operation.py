"""Runs one operation at the terminal: shows the plan, asks, prints progress, and says how it ended."""

import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace

import click
from click.core import ParameterSource
from msgspec import structs

from muster.app.offered_commands import proposal_for, record_for
from muster.cli.cluster_options import ClusterSource
from muster.cli.operation_options import RunOptions
from muster.cli.output import render_page, show
from muster.cli.progress import progress_bar
from muster.model.errors import InputError
from muster.model.intent import Intent, MaintainIntent, OperationOptions, SetIntent
from muster.model.journal import Journal, JournalEntry, OperationRecord, OperationStatus
from muster.model.step import NodeRef
from muster.operations.decision import START_OVER
from muster.operations.executor import ProgressListener
from muster.operations.runner import OperationRunner, Proposal
from muster.operations.user_commands import Terminated
from muster.report.as_json import operation_report_json
from muster.report.operations import REHEARSAL_END, OperationReport, write_end, write_plan
from muster.report.steps import describe_entry, is_bookkeeping
from muster.report.terminal_page import TerminalPage
from muster.text.escaping import escape_controls
from muster.text.source_options import SourceOptions
from muster.text.wording import shell

_MIN_SECONDS_APART = 2.0
_REPEAT_SECONDS = 30.0


class ProgressPrinter:
    def __init__(
        self, say: Callable[[str], None], *, verbose: bool = False, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._say = say
        self._verbose = verbose
        self._clock = clock
        self._last_line = ""
        self._last_wait = ""
        self._waited_at = -_REPEAT_SECONDS

    def report_entry(self, entry: JournalEntry) -> None:
        line = describe_entry(entry)
        # A step that is refused is tried again every second.
        if line != self._last_line and (self._verbose or not is_bookkeeping(entry)):
            self._last_line = line
            self._say(f"  {escape_controls(line)}")

    def report_waiting(self, reasons: Sequence[str]) -> None:
        more = f" (+{len(reasons) - 1:,} more)" if len(reasons) > 1 else ""
        line = "; ".join(reasons) if self._verbose else "".join(reasons[:1]) + more
        if self._clock() - self._waited_at >= (_REPEAT_SECONDS if line == self._last_wait else _MIN_SECONDS_APART):
            self._last_wait, self._waited_at = line, self._clock()
            self._say(f"  waiting for {escape_controls(line)}")


RunOperation = Callable[[ProgressListener], OperationRecord]


@contextmanager
def open_runner(source: ClusterSource, journal: Journal | None = None, *, dry_run: bool) -> Iterator[OperationRunner]:
    app_context = source.app_context()
    if source.paths:
        snapshot = source.read()
        yield replace(app_context.rehearsal_runner(snapshot), anonymised=snapshot.withheld.names)
        return
    if source.now:
        raise click.UsageError("--now cannot go with a live operation: its evidence must be of the present.")
    with progress_bar() as progress:
        if dry_run:
            # A caller that has opened the journal copies in the operation that it resumes or cancels.
            runner = app_context.dry_run_runner(progress, None if journal else app_context.open_journal(to_write=False))
        else:
            # The journal is opened first, so that its faults come before any write.
            runner = app_context.live_runner(journal or app_context.open_journal(to_write=True), progress)
    with closing(runner.environment.control):
        yield runner


def terms_with(
    options: RunOptions, terms: OperationOptions, runner: OperationRunner, intent: Intent
) -> OperationOptions:
    """An operation's terms, with what the command line adds to them."""
    risks = (risk.strip() for given in options.accept for risk in given.split(","))
    nodes = _nodes_of(runner, intent) if options.machine_is_off else ()
    has_deadline = click.get_current_context().get_parameter_source("deadline") is ParameterSource.COMMANDLINE
    return structs.replace(
        terms,
        accept=tuple(dict.fromkeys((*terms.accept, *risks))),
        off=tuple(dict.fromkeys((*terms.off, *(_id_of(name, nodes) for name in options.machine_is_off)))),
        surge=terms.surge or options.surge,
        deadline=options.deadline if has_deadline else terms.deadline,
        most_out=options.max_out or terms.most_out,
    )


def _nodes_of(runner: OperationRunner, intent: Intent) -> Sequence[NodeRef]:
    """Those that the operation may work on. Only they can be said to be off."""
    if not isinstance(intent, SetIntent):
        return intent.nodes
    return [
        machine.ref for state in runner.sets.states() if state.policy.name == intent.set for machine in state.machines
    ]


def _id_of(name: str, nodes: Sequence[NodeRef]) -> str:
    for node in nodes:
        if name.removeprefix("node/") in (node.name, node.id):
            return node.id
    names = ", ".join(node.name for node in nodes) or "none"
    raise click.UsageError(f"--machine-is-off {name} is not a node of this operation. Its nodes: {names}.")


def confirm_and_run(
    runner: OperationRunner, proposal: Proposal, options: RunOptions, run: RunOperation | None = None
) -> OperationReport:
    """`run` takes the place of beginning the proposal, for an operation that has begun before."""

    def say(text: TerminalPage | str) -> None:
        show(text, aside=options.as_json)

    is_rehearsal, read = runner.environment.is_rehearsal, runner.environment.control.observe().snapshot.read
    if is_rehearsal:
        say("This is a rehearsal. Nothing is written.")
        if isinstance(intent := proposal.record.intent, MaintainIntent) and (intent.windows or intent.gates):
            say("It does not wait for a window, and runs no gate.")
    source = options.source.options
    shown = proposal_for(source, proposal)
    say(render_page(write_plan, shown, verbose=options.verbose))
    ended = None
    if proposal.may_begin and (is_rehearsal or options.yes or ask_confirmation("Go ahead?")):
        printer = ProgressPrinter(say, verbose=options.verbose)
        with _resumable(source, proposal.record, is_rehearsal):
            ended = record_for(source, run(printer) if run else runner.begin(proposal, printer))
        say(render_page(write_end, ended, verbose=options.verbose))
        if ended.status is OperationStatus.STOPPED and not is_rehearsal:
            say(_next_commands(source, ended))
    if is_rehearsal:
        say(REHEARSAL_END)
    entries = runner.journal.entries(proposal.record.id)
    report = OperationReport(proposal=shown, ended=ended, entries=entries, read=read, is_rehearsal=is_rehearsal)
    if options.as_json:
        show(operation_report_json(report))
    return report


def ask_confirmation(question: str) -> bool:
    if not sys.stdin.isatty():
        raise InputError("Nothing was written: there is no terminal to ask on. Give --yes, or --dry-run to rehearse.")
    if not (is_agreed := click.confirm(question, err=True)):
        show("Nothing was written.", aside=True)
    return is_agreed


@contextmanager
def _resumable(source: SourceOptions, record: OperationRecord, is_rehearsal: bool) -> Iterator[None]:
    before = signal.signal(signal.SIGTERM, _terminate)
    try:
        yield
    except KeyboardInterrupt:
        then = f"The operation does not continue by itself.\n{_next_commands(source, record)}"
        show(f"\nInterrupted. {REHEARSAL_END if is_rehearsal else then}", aside=True)
        raise
    finally:
        signal.signal(signal.SIGTERM, before)


def _terminate(*_: object) -> None:
    raise Terminated


def _next_commands(source: SourceOptions, record: OperationRecord) -> str:
    resume, cancel = (source.added_to(shell("muster", verb, record.id)) for verb in ("resume", "cancel"))
    return f"To cancel: {cancel}" if START_OVER in record.summary else f"To resume: {resume}\nTo cancel: {cancel}"
