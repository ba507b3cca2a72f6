"""The age of a page's data, pagination, and URLs.

Names go in the query string, where `..` and slashes mean nothing, so all pages are siblings.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Generic, TypeVar
from urllib.parse import quote

from msgspec import Struct

from muster.model.finding_history import CurrentHistory
from muster.report.html.badges import Tone
from muster.text.source_options import SourceOptions

Item = TypeVar("Item")


class Freshness(Struct, frozen=True, kw_only=True):
    engine: str = ""
    now: datetime | None = None
    """The time of the data, where it has one."""
    age: timedelta | None = None
    """How long ago a live cluster was last read. None for files, and before the first reading."""
    is_live: bool = False
    source: SourceOptions = SourceOptions()
    error: str | None = None
    """Why the data may no longer be true."""
    version: str = ""
    """Changes whenever a page may have. Empty if none will."""
    is_unfinished: bool = False
    """The page lacks something that is on its way, and asks again until it has it."""
    tone: Tone = Tone.OK
    """How the whole fleet stands."""
    history: CurrentHistory | None = None

    @property
    def icon(self) -> str:
        tone = Tone.UNKNOWN if self.error else self.tone
        return f"icon-{tone}.svg" if tone in (Tone.BAD, Tone.WARN, Tone.UNKNOWN) else "icon.svg"


class Paged(Struct, Generic[Item], frozen=True):
    items: Sequence[Item]
    number: int
    last: int
    total: int


def paged(items: Sequence[Item], number: int, size: int = 100) -> Paged[Item]:
    last = max(1, -(-len(items) // size))
    number = min(max(number, 1), last)
    return Paged(items[(number - 1) * size : number * size], number, last, len(items))


_WITHOUT_A_PAGE = ("cluster", "instance", "provider")


def url_encoded(text: str) -> str:
    return quote(text, safe="/", errors="replace")


def page_url(page: str, /, **query: str | int | Sequence[str] | None) -> str:
    """Empty values are left out."""
    pairs = [
        f"{key}={url_encoded(str(item))}"
        for key, value in query.items()
        if value
        for item in ([value] if isinstance(value, str | int) else value)
    ]
    return f"./{page}?{'&'.join(pairs)}" if pairs else f"./{page}"


def subject_url(subject: str) -> str | None:
    kind, _, name = subject.partition("/")
    if kind == "node":
        return f"./node?name={url_encoded(name)}"
    if kind == "set":
        return page_url("sets", name=name)
    return page_url("why", subject=subject) if name and kind not in _WITHOUT_A_PAGE else None
