"""The journal in the cluster's own key-value store, where several processes share it.

The store limits the size of a value and has no transaction over several keys. Yet a process that has been replaced
must not add to an operation, and a crash must not leave half an entry. So each operation is one value, an
`OperationHead`, inside its own lease (see `lease`). Every change is one conditional write by the holder.

    operations/ID   the lease and the head: the record, the number of entries, and the latest page of entries
    pieces/ID-...   full pages and long records, in chunks that never change
    cancels/ID      a request to cancel, which any process may write
    sightings/N     instances that providers have shown (see `SeenInstances`)

- Chunks are written before the head that names them, and deleted after it. A crash leaves only unused chunks.
- Each page points to the one before. To record an outcome, the entry is written again at the same position on the
  latest page, and readers take the newest copy.
- An operation that is stored as running, and whose lease is free or has expired, is reported as interrupted.

For example, if entry 40 fills the page, the page moves to chunks and the head gets an empty one that points to them.
The outcome of entry 40 goes on the new page, and hides the copy in the chunks.
"""

import hashlib
import math
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import TypeAlias

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from muster.model.errors import JournalError
from muster.model.journal import JournalEntry, OperationRecord, OperationStatus, Waiting
from muster.model.key_value_store import KeyValueStore, VersionedValue
from muster.model.note import InstanceSeen
from muster.operations.journal.lease import LeaseExpiryTracker, LeaseTiming, LeaseValue, StoreLease
from muster.operations.journal.store_encoding import (
    CHUNKS_FOLDER,
    ChunkedValue,
    compare_and_set,
    owner_of,
    pack,
    read_chunked,
    unpack,
    write_chunked,
)

_SIGHTINGS = "sightings"
_BUCKETS = 32
_BUCKET_SIZE = 2000
"""Then the oldest go. That errs on the safe side: not finding an instance that was never seen proves nothing."""
_FRESH_SECONDS = 2.0
_MAX_CONFLICTS = 20
_OPERATIONS = "operations"
_CANCELS = "cancels"
_POLL_SECONDS = 1.0
_LONGEST_RECORD = 8_000
_LONGEST_PAGE = 24_000
"""In bytes of JSON. Both fit in one value with a `Waiting`, even if they do not compress."""

PositionedEntry: TypeAlias = tuple[int, JournalEntry]


class EntryPage(Struct, frozen=True):
    """An entry takes the place of any at its position on an earlier page."""

    entries: tuple[PositionedEntry, ...] = ()
    earlier: ChunkedValue | None = None


class OperationHead(Struct, frozen=True):
    number: int = 0
    """Orders the operations, which clocks could not."""
    record: OperationRecord | None = None
    long_record: ChunkedValue | None = None
    count: int = 0
    page: EntryPage = EntryPage()
    waiting: Waiting | None = None
    """Apart from the record: a long one would leave new chunks behind with each change."""


class _StoredOperation(Struct, frozen=True):
    version: str
    value: LeaseValue[OperationHead]
    record: OperationRecord | None


class _Hold(Struct, frozen=True):
    lease: StoreLease[OperationHead]
    thread: int
    outer: tuple[StoreLease[OperationHead], ...]
    """What its thread held already, such as the operation's set. Losing one of those fences it too."""


class StoreJournal:
    """A holder is known to be dead only after it has been watched for a lease's life. Threads may share this.

    With `waits`, `records` and `hold` watch until they know, as a command that asks once must.
    Without, the operation counts as running until a later call.
    """

    def __init__(self, store: KeyValueStore, *, waits: bool, timing: LeaseTiming | None = None) -> None:
        self._store = store
        self._waits = waits
        self._timing = timing or LeaseTiming()
        self._expiry = LeaseExpiryTracker(self._timing)
        self._seen_instances = SeenInstances(store, self._timing.now)
        self._held: dict[str, _Hold] = {}
        self._cache: dict[str, _StoredOperation] = {}
        self._cancels: dict[str, tuple[bool, float]] = {}

    def save(self, record: OperationRecord) -> None:
        record = replace(record, waiting=None)

        def edit(head: OperationHead) -> OperationHead:
            number = head.number or 1 + max((other.value.content.number for other in self._read().values()), default=0)
            if len(msgspec.json.encode(record)) <= _LONGEST_RECORD:
                return replace(head, number=number, record=record, long_record=None, waiting=None)
            chunked = write_chunked(self._store, _name(record.id), pack(record))
            return replace(head, number=number, record=None, long_record=chunked, waiting=None)

        self._change(record.id, edit)

    def record_waiting(self, operation: str, waiting: Waiting) -> None:
        self._change(operation, lambda head: replace(head, waiting=waiting))

    def records(self) -> Sequence[OperationRecord]:
        while True:
            asked_at = self._timing.now()
            latest = self._read()
            free = {key for key, stored in latest.items() if self._is_free(key, stored.value, asked_at)}
            records = {
                key: replace(stored.record, waiting=stored.value.content.waiting)
                for key, stored in latest.items()
                if stored.record
            }
            running = {key for key, record in records.items() if record.status is OperationStatus.RUNNING}
            if not self._waits_for(running - free):
                break
        records |= {key: replace(records[key], status=OperationStatus.INTERRUPTED) for key in running & free}
        return [records[key] for key in sorted(records, key=lambda key: (latest[key].value.content.number, key))]

    @contextmanager
    def hold(self, operation: str) -> Iterator[None]:
        key = _key(operation)
        lease = StoreLease(self._store, key, LeaseValue[OperationHead], OperationHead(), self._expiry)
        thread = threading.get_ident()
        hold = _Hold(lease, thread, tuple(other.lease for other in list(self._held.values()) if other.thread == thread))
        try:
            while key in self._held or not lease.acquire():
                if not self._waits_for({key}):
                    raise JournalError(f"Operation {operation} is running in another process.")
            self._held[key] = hold
            self._cancels.pop(operation, None)
            yield
        finally:
            lease.release()
            if self._held.get(key) is hold:
                del self._held[key]

    def add(self, operation: str, entries: Sequence[JournalEntry]) -> int:
        def edit(head: OperationHead) -> OperationHead:
            longer = self._with_entries(operation, head, list(enumerate(entries, head.count)))
            return replace(longer, count=head.count + len(entries))

        if (hold := self._held.get(_key(operation))) and not all(lease.renew() for lease in hold.outer):
            raise _taken_over(operation)
        # First, since it is true even if the entry is lost, and nothing would add it once the entry is written.
        self._seen_instances.add(entry.act for entry in entries if isinstance(entry.act, InstanceSeen))
        return self._change(operation, edit).count - len(entries)

    def record_outcomes(self, operation: str, entries: Sequence[tuple[int, JournalEntry]]) -> None:
        self._change(operation, lambda head: self._with_entries(operation, head, entries))

    def entries(self, operation: str) -> Sequence[JournalEntry]:
        if not (stored := self._fetch(_key(operation))):
            return []
        head = stored.value.content
        page, entries = head.page, dict(head.page.entries)
        while page.earlier:
            page = read_chunked(self._store, page.earlier, EntryPage)
            for position, entry in page.entries:
                entries.setdefault(position, entry)
        return [entries[position] for position in range(head.count)]

    def has_seen_instance(self, instance: str, scope: str) -> bool:
        return self._seen_instances.has(InstanceSeen(instance, scope))

    def ask_to_cancel(self, operation: str) -> None:
        compare_and_set(self._store, _key(operation, _CANCELS), pack(True), None)
        self._cancels[operation] = True, self._timing.now()

    def is_asked_to_cancel(self, operation: str) -> bool:
        """A holder that only waits writes nothing, so this is where it learns that it was replaced."""
        hold = self._held.get(_key(operation))
        if hold and any(lease.is_lost for lease in (hold.lease, *hold.outer)):
            raise _taken_over(operation)
        is_asked, read_at = self._cancels.get(operation, (False, -math.inf))
        if not is_asked and self._timing.now() - read_at >= _POLL_SECONDS:
            try:
                is_asked = self._store.get(_key(operation, _CANCELS)) is not None
            except JournalError:
                # A holder may sit out an outage: it can do nothing without a write.
                if not hold:
                    raise
            self._cancels[operation] = is_asked, self._timing.now()
        return is_asked

    def forget(self, operations: Sequence[str]) -> None:
        """Pieces go after the value that names them. Those that a crash leaves go the next time."""
        asked_at, keys = self._timing.now(), set(map(_key, operations))
        for key, stored in self._read().items():
            is_removable = not stored.record or (key in keys and stored.record.status.has_ended)
            if is_removable and self._is_free(key, stored.value, asked_at):
                self._store.delete(key, stored.version)
        parts = [(owner_of(key), key, version) for key, version in self._store.versions(CHUNKS_FOLDER).items()]
        parts += [(key.partition("/")[2], key, version) for key, version in self._store.versions(_CANCELS).items()]
        gone = {owner for owner in {part[0] for part in parts} if not self._store.get(_key(owner))}
        for owner, key, version in parts:
            if owner in gone:
                self._store.delete(key, version)

    def close(self) -> None:
        self._store.close()

    def _change(self, operation: str, edit: Callable[[OperationHead], OperationHead]) -> OperationHead:
        key = _key(operation)
        with nullcontext() if key in self._held else self.hold(operation):
            if head := self._held[key].lease.change(edit):
                return head
        raise _taken_over(operation)

    def _with_entries(self, operation: str, head: OperationHead, entries: Sequence[PositionedEntry]) -> OperationHead:
        page = EntryPage(tuple(dict([*head.page.entries, *entries]).items()), head.page.earlier)
        if len(msgspec.json.encode(page)) > _LONGEST_PAGE:
            page = EntryPage((), write_chunked(self._store, _name(operation), pack(page)))
        return replace(head, page=page)

    def _is_free(self, key: str, value: LeaseValue[OperationHead], asked_at: float) -> bool:
        hold = self._held.get(key)
        return not (hold and hold.lease.holder == value.holder) and self._expiry.is_free(key, value, asked_at)

    def _waits_for(self, keys: set[str]) -> bool:
        """Lets a moment pass, if the holder of any of these may be dead."""
        are_alive = all(key in self._held or self._expiry.has_seen_renewal(key) for key in keys)
        if is_unsure := self._waits and not are_alive:
            self._timing.sleep(_POLL_SECONDS)
        return is_unsure

    def _read(self) -> dict[str, _StoredOperation]:
        """Only what has changed is fetched."""
        latest = {}
        for key, version in self._store.versions(_OPERATIONS).items():
            known = self._cache.get(key)
            if reading := known if known and known.version == version else self._fetch(key):
                latest[key] = reading
        self._cache = latest
        return latest

    def _fetch(self, key: str) -> _StoredOperation | None:
        if not (stored := self._store.get(key)):
            return None
        value, known = unpack(key, stored.value, LeaseValue[OperationHead]), self._cache.get(key)
        if not (chunked := value.content.long_record):
            return _StoredOperation(stored.version, value, value.content.record)
        if known and known.value.content.long_record == chunked:
            return _StoredOperation(stored.version, value, known.record)
        try:
            return _StoredOperation(stored.version, value, read_chunked(self._store, chunked, OperationRecord))
        except JournalError:
            if self._store.get(key):
                raise
            return None  # It was pruned meanwhile.


def _name(operation: str) -> str:
    is_plain = re.fullmatch("[a-z0-9]{1,32}", operation)
    return operation if is_plain else hashlib.sha256(operation.encode()).hexdigest()[:32]


def _key(operation: str, folder: str = _OPERATIONS) -> str:
    return f"{folder}/{_name(operation)}"


def _taken_over(operation: str) -> JournalError:
    return JournalError(f"Another process has taken over from this one, which has stopped its work on {operation}.")


class SeenInstances:
    """The instances that providers have shown, kept apart from the operations so that they outlast pruning."""

    def __init__(self, store: KeyValueStore, now: Callable[[], float]) -> None:
        self._store = store
        self._now = now
        self._known: set[str] = set()
        self._versions: dict[str, str] = {}
        self._read_at = -math.inf

    def has(self, note: InstanceSeen) -> bool:
        """What another process has added may take a moment to show."""
        digest = _digest(note)
        if digest not in self._known and self._now() - self._read_at >= _FRESH_SECONDS:
            for key, version in self._store.versions(_SIGHTINGS).items():
                if self._versions.get(key) != version:
                    self._update(key, self._store.get(key))
            self._read_at = self._now()
        return digest in self._known

    def add(self, sightings: Iterable[InstanceSeen]) -> None:
        buckets: dict[str, set[str]] = {}
        for digest in set(map(_digest, sightings)) - self._known:
            buckets.setdefault(f"{_SIGHTINGS}/{int(digest, 16) % _BUCKETS}", set()).add(digest)
        for key, digests in buckets.items():
            self._add_to_bucket(key, digests)

    def _add_to_bucket(self, key: str, digests: set[str]) -> None:
        stored = self._store.get(key)
        for _ in range(_MAX_CONFLICTS):
            bucket = self._update(key, stored)
            if not (new := sorted(digests - self._known)):
                return
            version = stored.version if stored else None
            stored = compare_and_set(self._store, key, pack([*bucket, *new][-_BUCKET_SIZE:]), version)
        raise JournalError(f"Cannot write the journal's {key}: other processes keep changing it.")

    def _update(self, key: str, stored: VersionedValue | None) -> list[str]:
        if not stored:
            return []
        bucket = unpack(key, stored.value, list[str])
        self._known.update(bucket)
        self._versions[key] = stored.version
        return bucket


def _digest(note: InstanceSeen) -> str:
    return hashlib.sha256(f"{note.scope}\0{note.instance}".encode()).hexdigest()[:20]
