"""Maintenance windows as people write them, such as `Mon-Fri 22:00-06:00 Europe/Berlin`."""

import os
import re
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from zoneinfo import available_timezones

from muster.model.errors import InputError
from muster.model.window import MINUTES_IN_A_DAY, Window
from muster.text.wording import closest_spelling, quoted

_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_GROUPS = {"daily": "mon-sun", "weekdays": "mon-fri", "weekends": "sat-sun", "weekend": "sat-sun"}
_NAMED_TIMES = {"noon": "12pm", "midnight": "12am"}
_TIME = r"noon|midnight|[0-9]{1,2}(?::[0-9]{2})?(?: ?[ap]m)?"
_TO = r" ?[-\u2013] ?| to "
_HOURS = re.compile(rf"(?<![^ ,])({_TIME})(?:{_TO})({_TIME})(?![^ ,])", re.IGNORECASE)
_FORM = "Write days, hours and a time zone, as in 'Mon-Fri 22:00-06:00 Europe/Berlin'."
_WITHOUT_SUMMER_TIME = ("est", "mst")
"""The tz database has these, but whoever writes one means a place that changes its clocks."""
_LOCALTIME = Path("/etc/localtime")


def parse_window(text: str) -> Window:
    """Without days it is daily, without hours all day, and without a time zone in this machine's."""
    text, start, end = " ".join(text.split()), 0, MINUTES_IN_A_DAY
    if hours := _HOURS.search(text):
        start, end = _hours(hours[1].lower(), hours[2].lower())
        text = f"{text[: hours.start()]} {text[hours.end() :]}"
    words = re.sub(_TO, "-", text).replace(",", " ").split()
    days = {day for word in words for day in _days(word)}
    zones = [_zone(word) for word in words if not _days(word)]
    if len(zones) > 1 or not (days or hours):
        raise InputError(_FORM)
    return Window(tuple(sorted(days or range(7))), start, end, zones[0] if zones else _local_zone())


def describe_window(window: Window) -> str:
    """`parse_window` reads it back."""
    runs: list[list[str]] = []
    for day in window.days:
        if day - 1 not in window.days:
            runs.append([])
        runs[-1].append(_DAYS[day][:3].title())
    days = ",".join(f"{run[0]}-{run[-1]}" if len(run) > 2 else ",".join(run) for run in runs)
    hours = "-".join(f"{minutes // 60:02}:{minutes % 60:02}" for minutes in (window.start, window.end))
    return f"{'daily' if len(window.days) == len(_DAYS) else days} {hours} {window.zone}"


def describe_moment(moment: datetime) -> str:
    return f"{moment:%a %Y-%m-%d %H:%M %Z}"


def _days(word: str) -> list[int]:
    """None of them if the word is neither a day nor a range of days."""
    names = _GROUPS.get(word.lower(), word.lower()).split("-")
    ends = [day for name in names for day, full in enumerate(_DAYS) if len(name) > 1 and f"{full}s".startswith(name)]
    if len(ends) != len(names) or len(ends) > 2:
        return []
    return [(ends[0] + later) % 7 for later in range((ends[-1] - ends[0]) % 7 + 1)]


def _hours(first: str, last: str) -> tuple[int, int]:
    start, end = _minutes(first) % MINUTES_IN_A_DAY, _minutes(last) or MINUTES_IN_A_DAY
    if start == end:
        raise InputError("It ends when it starts. For whole days, leave out the hours.")
    # Read on a 24-hour clock, 9-5 would be open all night, and 1-5pm all morning.
    unsure = [time for time in (first, last) if re.fullmatch(r"(?:[1-9]|1[0-2])(?::..)?", time)]
    has_suffix = any(time.endswith(("am", "pm")) for time in (first, last))
    if (unsure and has_suffix) or (last in unsure and end < start < 13 * 60):
        raise InputError(f"{first}-{last} can be read in two ways. Write both as in 09:00-17:00, or as in 9am-5pm.")
    return start, end


def _minutes(time: str) -> int:
    time = _NAMED_TIMES.get(time, time)
    hour, _, minute = time.rstrip(" apm").partition(":")
    hours, minutes, has_suffix = int(hour), int(minute or 0), time.endswith("m")
    if minutes > 59 or hours * 60 + minutes > MINUTES_IN_A_DAY or (has_suffix and not 1 <= hours <= 12):
        raise InputError(f"{time} is not a time of day.")
    return (hours % 12 + 12 * time.endswith("pm") if has_suffix else hours) * 60 + minutes


def _zones() -> dict[str, str]:
    """By their names in lower case. `localtime` would mean other hours on another machine."""
    return {name.lower(): name for name in ("UTC", *available_timezones()) if name != "localtime"}


def _zone(word: str) -> str:
    if word.lower() == "local":
        return _local_zone()
    zones = _zones()
    if word.lower() in zones and word.lower() not in _WITHOUT_SUMMER_TIME:
        return zones[word.lower()]
    meant = closest_spelling(word, zones.values()) if "/" in word else None
    hint = f"Did you mean {meant}?" if meant else _FORM
    raise InputError(f"{quoted(word)} is not a day, a range of hours or the time zone of a place. {hint}")


def _local_zone() -> str:
    name = os.environ.get("TZ", str(_LOCALTIME)).removeprefix(":")
    if name.startswith("/"):
        file = Path(name)
        name = str(file.resolve()) if file.exists() else ""
        with suppress(OSError):
            # Its last link may lead on to a name that is less well known.
            name = target if "zoneinfo/" in (target := str(file.readlink())) else name
    # The C library takes an empty TZ, or a missing file, for UTC.
    if zone := _zones().get(re.sub(r".*zoneinfo/(?:posix/)?", "", name).lower() or "utc"):
        return zone
    raise InputError("Cannot tell this machine's time zone by name. Add one to the window, such as Europe/Berlin.")
