"""A maintenance window: hours of the week in which work may begin.

A window is open whenever the clocks of its time zone show a time within it. So daylight saving needs no rule of its
own: an hour that the clocks skip is never open, and one that they repeat is open twice. The next opening is found by
trying each minute, since arithmetic on local times would have to know of both.
"""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from msgspec import Struct

from muster.model.errors import InputError

MINUTES_IN_A_DAY = 24 * 60
_MINUTES_AHEAD = 15 * MINUTES_IN_A_DAY
"""A weekly window may be skipped once, when the clocks go forward."""


class Window(Struct, frozen=True):
    """Journals store it: add fields only with defaults, and rename nothing."""

    days: tuple[int, ...]
    """Those on which it opens. Monday is 0."""
    start: int
    end: int
    """In minutes after midnight. An end before the start is on the next day."""
    zone: str
    """A name in the tz database."""

    def is_open(self, moment: datetime) -> bool:
        local = moment.astimezone(time_zone(self.zone))
        day, minute = local.weekday(), local.hour * 60 + local.minute
        if self.start < self.end:
            return day in self.days and self.start <= minute < self.end
        return (day in self.days and minute >= self.start) or ((day - 1) % 7 in self.days and minute < self.end)


def time_zone(name: str) -> tzinfo:
    try:
        return UTC if name == "UTC" else ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise InputError(f"This machine does not know the time zone {name}. Install or update its tzdata.") from None


def open_window(windows: Sequence[Window], moment: datetime) -> Window | None:
    return next((window for window in windows if window.is_open(moment)), None)


def next_change(windows: Sequence[Window], now: datetime) -> datetime | None:
    """When the first opens or, if one is open, when none is any more. It is in that window's zone. None for never."""
    moment, before = now.astimezone(UTC).replace(second=0, microsecond=0), open_window(windows, now)
    for _ in range(_MINUTES_AHEAD):
        moment += timedelta(minutes=1)
        after = open_window(windows, moment)
        if (window := before or after) and not (before and after):
            return moment.astimezone(time_zone(window.zone))
        before = after
    return None
