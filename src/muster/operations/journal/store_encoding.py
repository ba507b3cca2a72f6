"""How things are written in a store: versioned, compressed, in pieces if long, and in spite of lost replies."""

import base64
import secrets
import zlib
from contextlib import suppress
from typing import TypeVar

import msgspec
from msgspec import Struct

from muster.model.errors import JournalError
from muster.model.key_value_store import MAX_VALUE_BYTES, KeyValueStore, VersionedValue

T = TypeVar("T")

VERSION = 1
CHUNKS_FOLDER = "pieces"

_TRIES = 3


def pack(thing: object) -> str:
    """The compression's checksum is what shows damage."""
    return f"{VERSION}:{base64.b64encode(zlib.compress(msgspec.json.encode(thing))).decode()}"


def unpack(key: str, value: str, shape: type[T]) -> T:
    version, _, text = value.partition(":")
    try:
        if int(version) > VERSION:
            raise JournalError(f"The journal's {key} is of version {version}, from a newer muster. Upgrade.")
        return msgspec.json.decode(zlib.decompress(base64.b64decode(text, validate=True)), type=shape)
    except msgspec.ValidationError as error:
        raise damaged_error(key, f"it holds what only a newer muster may know: {error}") from None
    except (ValueError, zlib.error):
        raise damaged_error(key, "it is not as muster wrote it") from None


def damaged_error(key: str, cause: str) -> JournalError:
    return JournalError(
        f"The journal's {key} in the cluster is damaged ({cause}). Restore it, or remove it and lose what it held."
    )


def compare_and_set(store: KeyValueStore, key: str, value: str, version: str | None) -> VersionedValue | None:
    """A conditional write. It gives what the key holds afterwards, which is this value if the write landed.

    Sending it again is safe: of all the copies, however late, the condition lets one through.
    """
    for _ in range(_TRIES - 1):
        with suppress(JournalError):
            return _write_once(store, key, value, version)
    return _write_once(store, key, value, version)


def _write_once(store: KeyValueStore, key: str, value: str, version: str | None) -> VersionedValue | None:
    written = store.put(key, value, version)
    return VersionedValue(value, written) if written else store.get(key)


class ChunkedValue(Struct, frozen=True, omit_defaults=True):
    """Where a value of any length lies. Its pieces never change, and mean nothing until a lease's value names them."""

    name: str
    pieces: int
    folder: str = CHUNKS_FOLDER

    @property
    def keys(self) -> list[str]:
        return [f"{self.folder}/{self.name}-{number}" for number in range(self.pieces)]


def write_chunked(store: KeyValueStore, owner: str, value: str, folder: str = CHUNKS_FOLDER) -> ChunkedValue:
    pieces = [value[start : start + MAX_VALUE_BYTES] for start in range(0, len(value), MAX_VALUE_BYTES)]
    chunked = ChunkedValue(f"{owner}-{secrets.token_hex(8)}", len(pieces), folder)
    for key, piece in zip(chunked.keys, pieces, strict=True):
        stored = compare_and_set(store, key, piece, None)
        if not stored or stored.value != piece:
            raise damaged_error(key, "something else changed it")
    return chunked


def read_chunked(store: KeyValueStore, chunked: ChunkedValue, shape: type[T]) -> T:
    pieces = []
    for key in chunked.keys:
        if not (stored := store.get(key)):
            raise damaged_error(key, "it is missing")
        pieces.append(stored.value)
    return unpack(f"{CHUNKS_FOLDER}/{chunked.name}", "".join(pieces), shape)


def owner_of(piece: str) -> str:
    return piece.removeprefix(f"{CHUNKS_FOLDER}/").partition("-")[0]
