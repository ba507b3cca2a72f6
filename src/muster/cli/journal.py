"""`ops`, `resume` and `cancel`."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from muster.cli.cluster_options import ClusterSource, with_cluster_options
from muster.cli.operation_options import RunOptions, config_option, state_option, with_operation_options
from muster.cli.output import json_option, new_page, show
from muster.model.errors import InputError

if TYPE_CHECKING:
    from muster.model.journal import Journal, OperationRecord
    from muster.report.operations import OperationReport


@click.command()
@click.argument("operation", required=False, metavar="[ID]")
@with_cluster_options
@state_option
@config_option
@json_option
def ops(source: ClusterSource, operation: str | None, as_json: bool) -> None:
    """List the operations in the journal, or one's steps."""
    from muster.app.offered_commands import record_for
    from muster.report.as_json import records_json
    from muster.report.operation_progress import progress_of
    from muster.report.operations import write_entries, write_records

    journal = source.open_journal()
    options = source.options
    records = [record_for(options, record) for record in journal.records() if source.engine in (None, record.engine)]
    records = records if operation is None else [_find(records, operation)]
    stored, page = [(record, journal.entries(record.id)) for record in records], new_page()
    if operation is None:
        write_records(page, [progress_of(*item) for item in stored], source.app_context().journal_name)
    else:
        write_entries(page, progress_of(*stored[0]))
    show(records_json(stored) if as_json else page)


@click.command()
@click.argument("operation", required=False, metavar="[ID]")
@with_operation_options("accept", "machine_is_off", "surge", "deadline", "max_out")
def resume(options: RunOptions, operation: str | None) -> None:
    """Go on with an operation that was interrupted, or stopped."""
    from muster.model.journal import OperationStatus

    journal = options.source.open_journal()
    records = journal.records()
    record = _find(records, operation) if operation else _only_unfinished(records)
    if record is None or record.status is OperationStatus.DONE:
        message = f"Operation {record.id} is done." if record else "No operation is unfinished."
        _nothing_to_do(message, options, journal, record)
        return
    sys.exit(_resume_or_cancel(options, journal, record, cancelling=False).exit_code)


@click.command()
@click.argument("operation", metavar="ID")
@with_operation_options()
def cancel(options: RunOptions, operation: str) -> None:
    """End an operation, and undo its cordons and surges."""
    from muster.model.journal import OperationStatus

    journal = options.source.open_journal()
    record = _find(journal.records(), operation)
    if record.status.has_ended:
        _nothing_to_do(f"Operation {record.id} has ended: it is {record.status}.", options, journal, record)
    elif record.status is OperationStatus.RUNNING and not options.is_rehearsal:
        from muster.cli.run_operation import ask_confirmation

        if not (options.yes or ask_confirmation(f"Cancel {record.id}, which another process is running?")):
            sys.exit(1)
        journal.ask_to_cancel(record.id)
        message = f"The process that runs {record.id} will cancel it at its next step."
        _nothing_to_do(message, options, journal, record)
    else:
        ended = _resume_or_cancel(options, journal, record, cancelling=True).ended
        sys.exit(0 if ended and ended.status is OperationStatus.CANCELLED else 1)


def _resume_or_cancel(
    options: RunOptions, journal: "Journal", record: "OperationRecord", *, cancelling: bool
) -> "OperationReport":
    from msgspec.structs import replace

    from muster.cli.run_operation import confirm_and_run, open_runner, terms_with
    from muster.operations.decision import Plan
    from muster.operations.runner import Proposal

    source = options.source._replace(engine=options.source.engine or record.engine)
    with open_runner(source, journal, dry_run=options.dry_run) as runner:
        record = replace(record, terms=terms_with(options, record.terms, runner, record.intent))
        record = record if cancelling else runner.with_standing_acceptances(record)
        if runner.environment.is_rehearsal:
            record = runner.import_operation(record, journal.entries(record.id))
        runner.check_not_ended(record)
        undoing = ("Restore surged counts, and lift its cordons where that is safe.",)
        proposal = Proposal(
            record, Plan(undoing if cancelling else record.plan), (), "cancel" if cancelling else "resume"
        )
        go = runner.cancel if cancelling else runner.resume
        return confirm_and_run(runner, proposal, options, lambda listener: go(record, listener))


def _nothing_to_do(message: str, options: RunOptions, journal: "Journal", record: "OperationRecord | None") -> None:
    from muster.report.as_json import records_json
    from muster.report.operations import REHEARSAL_END

    show(f"{message}\n{REHEARSAL_END}" if options.is_rehearsal else message, aside=options.as_json)
    if options.as_json:
        show(records_json([(record, journal.entries(record.id))] if record else [], is_rehearsal=options.is_rehearsal))


def _find(records: Sequence["OperationRecord"], start: str) -> "OperationRecord":
    found = [record for record in records if start and record.id.startswith(start)]
    if len(found) != 1:
        raise InputError(f"{len(found) or 'No'} operations in the journal begin with {start}. `muster ops` lists them.")
    return found[0]


def _only_unfinished(records: Sequence["OperationRecord"]) -> "OperationRecord | None":
    unfinished = [record for record in records if not record.status.has_ended]
    if len(unfinished) > 1:
        ids = ", ".join(record.id for record in unfinished)
        raise InputError(f"Say which to resume: {ids}. `muster ops` lists them.")
    return unfinished[0] if unfinished else None
