"""The journal as a SQLite file."""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from urllib.parse import quote

import msgspec
from msgspec.structs import replace

from muster.model.errors import JournalError
from muster.model.journal import JournalEntry, OperationRecord, OperationStatus, Waiting
from muster.model.note import InstanceSeen
from muster.operations.journal.lock_files import STATE_HINT, is_locked, take_lock

VERSION = 1

_APPLICATION = 0x6D757374
_TABLES = (
    "CREATE TABLE operations (id TEXT NOT NULL UNIQUE, record BLOB NOT NULL, cancel INTEGER NOT NULL DEFAULT 0)",
    "CREATE TABLE entries (operation TEXT, position INTEGER, entry BLOB NOT NULL, PRIMARY KEY (operation, position))",
    "CREATE TABLE sightings (instance TEXT, scope TEXT, PRIMARY KEY (instance, scope))",
    f"PRAGMA application_id = {_APPLICATION}",
    f"PRAGMA user_version = {VERSION}",
)


class SqliteJournal:
    """Without a path it lives in memory, for rehearsals."""

    def __init__(self, path: Path | None = None) -> None:
        self._path = path
        self._held: set[str] = set()
        with self._explained("open"):
            if path:
                path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
                os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
            self._db = sqlite3.connect(path or ":memory:", timeout=30, isolation_level=None)
        try:
            with self._explained("open"):
                self._db.execute("PRAGMA synchronous = FULL")
            with self._transaction():
                self._prepare()
        except JournalError:
            self.close()
            raise

    def save(self, record: OperationRecord) -> None:
        with self._transaction():
            self._db.execute(
                "INSERT INTO operations (id, record) VALUES (?1, ?2) ON CONFLICT (id) DO UPDATE SET record = ?2",
                (record.id, msgspec.json.encode(replace(record, waiting=None))),
            )

    def record_waiting(self, operation: str, waiting: Waiting) -> None:
        with self._transaction():
            for (json,) in self._db.execute("SELECT record FROM operations WHERE id = ?", (operation,)).fetchall():
                record = msgspec.json.encode(replace(msgspec.json.decode(json, type=OperationRecord), waiting=waiting))
                self._db.execute("UPDATE operations SET record = ? WHERE id = ?", (record, operation))

    def records(self) -> Sequence[OperationRecord]:
        with self._explained("read"):
            rows = self._db.execute("SELECT record FROM operations ORDER BY rowid").fetchall()
            records = [msgspec.json.decode(json, type=OperationRecord) for (json,) in rows]
            return [
                replace(record, status=OperationStatus.INTERRUPTED) if self._is_abandoned(record) else record
                for record in records
            ]

    @contextmanager
    def hold(self, operation: str) -> Iterator[None]:
        with self._explained("lock"):
            lock = take_lock(_lock_file(self._path, operation)) if self._path else nullcontext()
        if lock is None or operation in self._held:
            raise JournalError(f"Operation {operation} is running in another process.")
        with lock:
            self._held.add(operation)
            try:
                yield
            finally:
                self._held.remove(operation)

    def add(self, operation: str, entries: Sequence[JournalEntry]) -> int:
        with self._transaction():
            query = "SELECT coalesce(max(position) + 1, 0) FROM entries WHERE operation = ?"
            first: int = self._db.execute(query, (operation,)).fetchone()[0]
            rows = [(operation, position, msgspec.json.encode(entry)) for position, entry in enumerate(entries, first)]
            self._db.executemany("INSERT INTO entries VALUES (?, ?, ?)", rows)
            sightings = [
                (entry.act.instance, entry.act.scope) for entry in entries if isinstance(entry.act, InstanceSeen)
            ]
            self._db.executemany("INSERT OR IGNORE INTO sightings VALUES (?, ?)", sightings)
        return first

    def record_outcomes(self, operation: str, entries: Sequence[tuple[int, JournalEntry]]) -> None:
        rows = [(msgspec.json.encode(entry), operation, position) for position, entry in entries]
        with self._transaction():
            self._db.executemany("UPDATE entries SET entry = ? WHERE operation = ? AND position = ?", rows)

    def entries(self, operation: str) -> Sequence[JournalEntry]:
        with self._explained("read"):
            rows = self._db.execute("SELECT entry FROM entries WHERE operation = ? ORDER BY position", (operation,))
            return [msgspec.json.decode(json, type=JournalEntry) for (json,) in rows]

    def has_seen_instance(self, instance: str, scope: str) -> bool:
        return self._exists("sightings WHERE instance = ? AND scope = ?", instance, scope)

    def ask_to_cancel(self, operation: str) -> None:
        with self._transaction():
            self._db.execute("UPDATE operations SET cancel = 1 WHERE id = ?", (operation,))

    def is_asked_to_cancel(self, operation: str) -> bool:
        return self._exists("operations WHERE id = ? AND cancel", operation)

    def forget(self, operations: Sequence[str]) -> None:
        ended = {record.id for record in self.records() if record.status.has_ended}
        rows = [(operation,) for operation in operations if operation in ended]
        with self._transaction():
            self._db.executemany("DELETE FROM entries WHERE operation = ?", rows)
            self._db.executemany("DELETE FROM operations WHERE id = ?", rows)

    def close(self) -> None:
        self._db.close()

    def _prepare(self) -> None:
        (application,), (version,) = (
            self._db.execute(f"PRAGMA {pragma}").fetchone() for pragma in ("application_id", "user_version")
        )
        if not application and not self._exists("sqlite_master"):
            for statement in _TABLES:
                self._db.execute(statement)
        elif application != _APPLICATION:
            raise JournalError(f"{self._path} is another program's database. Give --state another path.")
        elif version > VERSION:
            raise JournalError(f"The journal {self._path} is of version {version}, from a newer muster. Upgrade.")
        elif (verdict := self._db.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
            raise sqlite3.DatabaseError(verdict)

    def _exists(self, rows: str, *values: str) -> bool:
        with self._explained("read"):
            return self._db.execute(f"SELECT 1 FROM {rows} LIMIT 1", values).fetchone() is not None

    def _is_abandoned(self, record: OperationRecord) -> bool:
        if record.status is not OperationStatus.RUNNING or record.id in self._held:
            return False
        return not (self._path and is_locked(_lock_file(self._path, record.id)))

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        with self._explained("write"), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield

    @contextmanager
    def _explained(self, verb: str) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.OperationalError) as error:
            cause = (getattr(error, "strerror", None) or str(error)).lower()
            raise JournalError(f"Cannot {verb} the journal {self._path}: {cause}. {STATE_HINT}") from None
        except (sqlite3.DatabaseError, msgspec.DecodeError) as error:
            raise JournalError(
                f"The journal {self._path} is damaged ({error}). Keep it, and give --state another path."
            ) from None


def _lock_file(journal: Path, operation: str) -> Path:
    return Path(f"{journal.resolve()}.locks", quote(operation, safe=""))
