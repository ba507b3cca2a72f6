"""A record that outlasts its process, and that one of several processes writes.

The history is one such record, and what each receiver has been told is another. Each has a lease of its own, apart from
the controllers': a process that only watches or notifies must never keep another from leading.

- A record that cannot be read, because it is damaged or from a newer muster, is never written. Its holder carries on
  from memory, and writes again once the record has been removed.
- In a file, the lease is a lock beside it. Where no lock can be made, nobody else can be writing either, so the process
  counts as the holder.
- In the cluster's store, the lease's value names the chunks that hold the record. One conditional write therefore
  replaces the record and proves that the writer still holds the lease.
"""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Generic, Protocol, TypeVar

import msgspec
from msgspec import Struct

from muster.model.errors import JournalError
from muster.model.key_value_store import KeyValueStore
from muster.operations.journal.lease import LeaseExpiryTracker, LeaseTiming, LeaseValue, StoreLease
from muster.operations.journal.lock_files import FileLease
from muster.operations.journal.store_encoding import ChunkedValue, pack, unpack, write_chunked
from muster.transport.safe_files import write_atomically

T = TypeVar("T")

VERSION = 1


class UnusableRecordError(JournalError):
    """What is stored is damaged, or is from a newer muster."""


class SharedRecord(Protocol[T]):
    """One thread uses it. Every failure is a `JournalError`."""

    def acquire(self) -> bool:
        """Whether this process is the one that writes. It does not wait."""

    def read_if_changed(self) -> T | None:
        """None if there is none, or if it is what this process last read or wrote."""

    def write(self, content: T) -> None: ...

    def release(self) -> None: ...


class _Stored(Struct, frozen=True):
    version: int
    content: msgspec.Raw = msgspec.Raw(b"null")


def _stored(content: object) -> _Stored:
    return _Stored(VERSION, msgspec.Raw(msgspec.json.encode(content)))


def _content(data: bytes, shape: type[T], place: object) -> T:
    try:
        stored = msgspec.json.decode(data, type=_Stored)
        if stored.version <= VERSION:
            return msgspec.json.decode(stored.content, type=shape)
        problem = f"is of version {stored.version}, and this muster reads version {VERSION}. Upgrade muster"
    except (ValueError, RecursionError):
        problem = "is damaged. Restore it"
    raise UnusableRecordError(f"{place} {problem}, or remove it to begin again. It is left as it is.")


class FileRecord(Generic[T]):
    def __init__(self, path: Path, shape: type[T]) -> None:
        self._path, self._shape = path, shape
        self._lease = FileLease(Path(f"{path}.lock"))
        self._known: tuple[int, int, int] | None = None

    def acquire(self) -> bool:
        try:
            return self._lease.acquire()
        except JournalError:
            return True

    def read_if_changed(self) -> T | None:
        try:
            if (stamp := self._stamp()) == self._known:
                return None
            content = _content(self._path.read_bytes(), self._shape, self._path)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise UnusableRecordError(f"Cannot read {self._path}: {error.strerror}.") from None
        self._known = stamp
        return content

    def write(self, content: T) -> None:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            write_atomically(self._path, msgspec.json.encode(_stored(content)))
            self._known = self._stamp()
        except OSError as error:
            advice = "Choose a folder that can be written, with --state."
            raise JournalError(f"Cannot write {self._path}: {error.strerror}. {advice}") from None

    def release(self) -> None:
        self._lease.release()

    def _stamp(self) -> tuple[int, int, int]:
        status = self._path.stat()
        return status.st_ino, status.st_mtime_ns, status.st_size


def readable_files(folder: Path, prefix: str, shape: type[T]) -> Iterator[tuple[Path, T]]:
    with suppress(OSError):
        for path in sorted(folder.iterdir()):
            if path.name.startswith(prefix) and path.suffix == ".json":
                with suppress(OSError, UnusableRecordError):
                    yield path, _content(path.read_bytes(), shape, path)


class StoreRecord(Generic[T]):
    """Its lease is `leases/NAME`, and its chunks are in the folder `NAME`."""

    def __init__(self, store: KeyValueStore, name: str, shape: type[T], timing: LeaseTiming | None = None) -> None:
        self._store, self._name, self._shape, self._key = store, name, shape, f"leases/{name}"
        expiry = LeaseExpiryTracker(timing or LeaseTiming())
        self._lease = StoreLease(store, self._key, LeaseValue[ChunkedValue | None], None, expiry)
        self._known: ChunkedValue | None = None

    def acquire(self) -> bool:
        return self._lease.acquire()

    def read_if_changed(self) -> T | None:
        chunks = self._chunks()
        if chunks is None or chunks == self._known:
            return None
        pieces = [self._store.get(key) for key in chunks.keys]
        if not all(pieces) and self._chunks() != chunks:
            return self.read_if_changed()
        try:
            data = bytes(unpack(self._key, "".join(piece.value for piece in pieces if piece), msgspec.Raw))
        except JournalError as error:
            raise UnusableRecordError(str(error)) from None
        content = _content(data, self._shape, f"The record {self._key} in the cluster's store")
        self._known = chunks
        return content

    def write(self, content: T) -> None:
        # Listed first: what a successor writes later must not be deleted by a holder that was paused.
        older = self._store.versions(self._name)
        chunks = write_chunked(self._store, self._name, pack(_stored(content)), self._name)
        if not self._lease.change(lambda _: chunks):
            raise JournalError(f"Another process has taken over {self._key} from this one.")
        self._known = chunks
        for key, version in older.items():
            self._store.delete(key, version)

    def release(self) -> None:
        self._lease.release()

    def _chunks(self) -> ChunkedValue | None:
        stored = self._store.get(self._key)
        return unpack(self._key, stored.value, LeaseValue[ChunkedValue | None]).content if stored else None
