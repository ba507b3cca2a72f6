"""Tells what one unpacked file holds: documents, text, or damage."""

import re
from collections.abc import Iterator

import msgspec

from muster.model.document import HEAD_BYTES, Content, Damage, Document, Text
from muster.sources import names
from muster.sources.scanning import Scan
from muster.sources.text import SMALL, as_text, is_binary, is_blank, plain, unpasted

_OPENING = re.compile(rb'\s*(\{\s*["}]|\[\s*[{\]])')
_OBJECT_KEY = re.compile(rb'\b(?:apiVersion|kind|items|metadata|ID|Job)"?:')
_JSON_SCALAR = re.compile(r'\s*(?:"[^"\n]*"|[\d.]+|true|false)\s*')


def contents_of(origin: str, saved: memoryview, *, bundled: bool, trusting: bool) -> Iterator[Content]:
    """A `bundled` file is one of many, and was not asked for by name."""
    content = plain(saved)
    matters = not bundled or names.would_be_missed(origin)
    if is_blank(content):
        if matters:
            message = f"{origin} is empty. The command that wrote it may have failed."
            yield Damage(origin, message, b"", names.is_archive(origin))
    elif is_binary(content):
        if matters:
            message = f"{origin} is neither text nor an archive that muster reads."
            yield Damage(origin, message, hides_files=names.is_archive(origin))
    elif bundled and names.is_log(origin):
        yield Text(origin, as_text(content), is_log=True)
    elif trusting and len(content) > SMALL and (value := _one_value(content)):
        yield Document(origin, value)
    else:
        yield from (each for each in pieces_of(origin, content) if matters or not _is_unrelated_damage(each))


def pieces_of(origin: str, content: bytes | memoryview) -> Iterator[Content]:
    """The JSON and YAML in a file, and then its text if it holds anything else."""
    scan = Scan(origin, unpasted(memoryview(content)))
    pieces = list(scan.pieces())
    is_stream = len(pieces) > 1
    for piece in pieces:
        yield msgspec.structs.replace(piece, streamed=True) if is_stream and isinstance(piece, Document) else piece
    if not pieces or (len(content) <= SMALL and not is_blank(scan.prose)):
        yield Text(origin, as_text(content))
    elif not is_blank(scan.prose):
        yield Text(origin, as_text(scan.prose))


def misnamed(text: Text) -> Damage | None:
    """The damage that a file is, if its name promises data and it holds only text that nobody knows."""
    if not names.would_be_missed(text.origin) or _JSON_SCALAR.fullmatch(text.text):
        return None
    if text.text.strip() == "null":
        return Damage(text.origin, f"{text.origin} holds only `null`.", b"")
    message = f"{text.origin} is not JSON or YAML. The command that wrote it may have failed."
    return Damage(text.origin, message, text.text[:HEAD_BYTES].encode(), names.is_archive(text.origin))


def _is_unrelated_damage(piece: Content) -> bool:
    """Scripts and notes are full of things that look like broken JSON."""
    return isinstance(piece, Damage) and piece.head is not None and not _OBJECT_KEY.search(piece.head)


def _one_value(content: memoryview) -> memoryview | None:
    opening = _OPENING.match(content)
    if opening and bytes(content[-HEAD_BYTES:]).rstrip().endswith((b"}", b"]")):
        return content[opening.start(1) :]
    return None
