import resource
import sqlite3
import subprocess
import sys
import typing
from contextlib import closing, contextmanager
from pathlib import Path

import msgspec
import pytest

from muster.model.errors import InputError, JournalError
from muster.model.intent import DrainIntent, Intent
from muster.model.journal import OperationStatus, StepOutcome
from muster.model.note import ConditionsSet, Milestone, MilestoneReached, Note, WaveDeferred
from muster.model.step import Cordon, RenewNodeLock, RunGates, Step
from muster.operations.journal.sqlite import SqliteJournal
from muster.text.windows import describe_window
from tests.operations.fleets import Nomad
from tests.operations.harness import OperationHarness

HOLDER = """
import pathlib, sys
from muster.operations.journal.sqlite import SqliteJournal
with SqliteJournal(pathlib.Path(sys.argv[1])).hold(sys.argv[2]):
    print(flush=True)
    input()
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state" / "journal.db"


@pytest.fixture
def harness(path):
    with closing(SqliteJournal(path)) as journal:
        yield OperationHarness(Nomad(), journal=journal)


def execute(path, script):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(script)


@contextmanager
def full_disk():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_full_disk_is_an_error_before_any_write(harness, path):
    with pytest.raises(JournalError, match=f"Cannot write the journal {path}"), full_disk():
        harness.run(DrainIntent, "a")
    assert not harness.written


def test_a_disk_that_fills_midway_stops_the_writes_and_the_operation_resumes_later(harness):
    record = harness.run_until(Cordon, DrainIntent, "a")
    written, disk = len(harness.written), full_disk()
    harness.on_read = lambda: (setattr(harness, "on_read", lambda: None), disk.__enter__())
    try:
        with pytest.raises(JournalError):
            harness.runner.resume(record, harness)
    finally:
        disk.__exit__(None, None, None)
    assert len(harness.written) == written
    assert harness.runner.resume(record, harness).status is OperationStatus.DONE


@pytest.mark.parametrize(
    ("harm", "told"),
    [
        (lambda path: path.write_bytes(b"not a database" * 99), "is damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:5000]), "is damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:4096].ljust(path.stat().st_size, b"\xff")), "is damaged"),
        (lambda path: execute(path, "PRAGMA application_id = 0"), "another program's database"),
        (lambda path: execute(path, "PRAGMA user_version = 2"), "from a newer muster"),
    ],
)
def test_a_damaged_foreign_or_newer_journal_is_refused_and_left_as_it_is(path, harm, told):
    SqliteJournal(path).close()
    harm(path)
    content = path.read_bytes()
    with pytest.raises(JournalError, match=told):
        SqliteJournal(path)
    assert path.read_bytes() == content


def test_a_damaged_entry_is_an_error_before_any_write(harness, path):
    record = harness.run_until(Cordon, DrainIntent, "a")
    harness.written.clear()
    execute(path, "UPDATE entries SET entry = '{' WHERE position = 0")
    with pytest.raises(JournalError, match="is damaged"):
        harness.runner.resume(record, harness)
    assert not harness.written


def test_another_clusters_operation_is_neither_resumed_nor_cancelled(harness):
    record = harness.run_until(Cordon, DrainIntent, "a")
    harness.identity = "another"
    for take_up in (harness.runner.resume, harness.runner.cancel):
        with pytest.raises(InputError, match="belongs to the cluster the harness"):
            take_up(record, harness)
    assert not harness.runner.journal.is_asked_to_cancel(record.id)


def test_an_operation_that_has_ended_is_not_run_again(harness):
    record = harness.run_until(Cordon, DrainIntent, "a")
    harness.runner.cancel(record, harness)
    with pytest.raises(InputError, match="has ended"):
        harness.runner.resume(record, harness)


def test_one_process_at_a_time_runs_an_operation_and_no_lock_file_outlasts_it(harness, path):
    record = harness.run_until(Cordon, DrainIntent, "a")
    argv = [sys.executable, "-c", HOLDER, path, record.id]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        assert harness.runner.journal.records()[0].status is OperationStatus.RUNNING
        with pytest.raises(JournalError, match="running in another process"):
            harness.runner.resume(record, harness)
        holder.kill()
    assert harness.runner.journal.records()[0].status is OperationStatus.INTERRUPTED
    assert harness.runner.resume(record, harness).status is OperationStatus.DONE
    assert [file.name for file in path.parent.rglob("*") if file.is_file()] == [path.name]


def test_only_its_owner_can_read_the_journal(harness, path):
    assert path.stat().st_mode & 0o077 == 0


def test_a_version_1_journal_with_every_kind_of_intent_step_and_note_opens_whole(tmp_path):
    path = tmp_path / "journal.db"
    execute(path, Path(__file__).with_name("journal-1.sql").read_text())
    with closing(SqliteJournal(path)) as journal, closing(sqlite3.connect(path)) as database:
        records = journal.records()
        entries = [entry for record in records for entry in journal.entries(record.id)]
        assert journal.has_seen_instance("aws:///a/i-a", "account-1")
        stored = database.execute("SELECT record FROM operations UNION ALL SELECT entry FROM entries").fetchall()
    assert {type(record.intent) for record in records} == set(typing.get_args(Intent))
    absent = {RenewNodeLock, RunGates, ConditionsSet, WaveDeferred}
    assert {type(entry.act) for entry in entries} == {*typing.get_args(Step), *typing.get_args(Note)} - absent
    assert {entry.act.milestone for entry in entries if isinstance(entry.act, MilestoneReached)} == set(Milestone)
    assert ({record.status for record in records}, {entry.outcome for entry in entries}) == (
        set(OperationStatus) - {OperationStatus.RUNNING},
        set(StepOutcome),
    )
    for (text,), read in zip(stored, [*records, *entries], strict=True):
        assert fields_of(msgspec.json.decode(text)) <= fields_of(msgspec.to_builtins(read))


def fields_of(value, path=""):
    """A field that was renamed would be dropped in silence."""
    if isinstance(value, dict | list | tuple):
        parts = value.items() if isinstance(value, dict) else enumerate(value)
        return {field for key, part in parts for field in fields_of(part, f"{path}/{key}")}
    return {(path, None if path == "/status" else value)}


def test_windows_and_gates_are_read_as_they_were_first_stored():
    intent = msgspec.json.decode(
        '{"operation": "maintain", "nodes": [], "command": "patch", "gates": ["check"],'
        ' "windows": [{"days": [5], "start": 1320, "end": 360, "zone": "Europe/Oslo"}]}',
        type=Intent,
    )
    assert (intent.gates, describe_window(*intent.windows)) == (("check",), "Sat 22:00-06:00 Europe/Oslo")
    assert msgspec.json.decode(
        '[{"step": "Conditions", "summary": "a"}, {"step": "Deferred", "until": "b"},'
        ' {"step": "RunGates", "nodes": [], "commands": []}]',
        type=list[Step | Note],
    ) == [ConditionsSet("a"), WaveDeferred("b"), RunGates((), ())]
