from datetime import datetime

import pytest

from muster.model.errors import InputError
from muster.model.window import Window, next_change, open_window
from muster.text.windows import describe_moment, describe_window, parse_window


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("Mon-Fri 22:00-06:00 Europe/Berlin", "Mon-Fri 22:00-06:00 Europe/Berlin"),
        ("mon,tue,wed,thu,fri 9am-5pm America/Los_Angeles", "Mon-Fri 09:00-17:00 America/Los_Angeles"),
        ("su, mo 5:30 PM to midnight utc", "Mon,Sun 17:30-24:00 UTC"),
        ("Friday to Monday 22 - 6 america/port-au-prince", "Mon,Fri-Sun 22:00-06:00 America/Port-au-Prince"),
        ("12am-noon Tuesdays Etc/GMT-3", "Tue 00:00-12:00 Etc/GMT-3"),
        ("weekends", "Sat,Sun 00:00-24:00 Asia/Tokyo"),
        ("2-5 Local", "daily 02:00-05:00 Asia/Tokyo"),
        ("09:00-05:00", "daily 09:00-05:00 Asia/Tokyo"),
    ],
)
def test_a_window_is_read_as_it_was_meant(text, meant, monkeypatch):
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    assert describe_window(parse_window(text)) == meant
    assert parse_window(meant) == parse_window(text)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "Write days"),
        ("UTC", "Write days"),
        ("Mon UTC Asia/Tokyo", "Write days"),
        ("9-5", "two ways"),
        ("1-5pm", "two ways"),
        ("10pm-6", "two ways"),
        ("02:00-02:00", "ends when it starts"),
        ("22:00-25:00", "not a time"),
        ("13pm-2am", "not a time"),
        ("Mon 22:00", "not a day"),
        ("Mon-Fry", "not a day"),
        ("1-2 3-4", "not a day"),
        ("Mon EST", "time zone of a place"),
        ("Mon ../../etc/passwd", "time zone of a place"),
        ("Mon Europe/Berln", "Did you mean Europe/Berlin"),
    ],
)
def test_a_window_that_is_wrong_or_ambiguous_is_refused(text, complaint):
    with pytest.raises(InputError, match=complaint):
        parse_window(text)


def test_the_local_zone_is_stored_by_its_name_or_refused(monkeypatch, tmp_path):
    (tmp_path / "localtime").symlink_to("/usr/share/zoneinfo/Europe/Oslo")
    monkeypatch.setenv("TZ", f":{tmp_path}/localtime")
    assert parse_window("Mon").zone == "Europe/Oslo"
    monkeypatch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
    with pytest.raises(InputError, match="Add one"):
        parse_window("Mon")


def test_a_stored_zone_that_this_machine_lacks_is_an_error():
    with pytest.raises(InputError, match="tzdata"):
        Window((0,), 0, 60, "Mars/Olympus").is_open(datetime.fromisoformat("2026-01-01T00:00Z"))


@pytest.mark.parametrize(
    ("texts", "now", "is_open", "change"),
    [
        (["Fri 22:00-06:00 UTC"], "2026-01-02T05:00Z", False, "Fri 2026-01-02 22:00 UTC"),
        (["Fri 22:00-06:00 UTC"], "2026-01-03T05:59:59Z", True, "Sat 2026-01-03 06:00 UTC"),
        (["Fri 22:00-06:00 UTC"], "2026-01-03T06:00Z", False, "Fri 2026-01-09 22:00 UTC"),
        (["Sun 22:00-06:00 UTC"], "2026-01-05T01:00Z", True, "Mon 2026-01-05 06:00 UTC"),
        (["Fri 22:00-06:00 UTC", "Sat,Sun UTC"], "2026-01-02T22:00Z", True, "Mon 2026-01-05 00:00 UTC"),
        (["Sun UTC", "Sat 1-2 Asia/Kolkata"], "2026-01-02T12:00Z", False, "Sat 2026-01-03 01:00 IST"),
        (["22:00-06:00 Europe/Berlin"], "2026-03-29T04:00Z", False, "Sun 2026-03-29 22:00 CEST"),
        (["22:00-06:00 Europe/Berlin"], "2026-10-25T04:30Z", True, "Sun 2026-10-25 06:00 CET"),
        (["Sun 02:30-04:00 Europe/Berlin"], "2026-03-28T12:00Z", False, "Sun 2026-03-29 03:00 CEST"),
        (["Sun 02:00-03:00 Europe/Berlin"], "2026-03-22T02:00Z", False, "Sun 2026-04-05 02:00 CEST"),
        (["Sun 02:00-03:00 Europe/Berlin"], "2026-10-25T00:00Z", True, "Sun 2026-10-25 03:00 CET"),
        (["daily UTC"], "2026-01-01T00:00Z", True, None),
    ],
)
def test_a_window_follows_the_clocks_of_its_zone(texts, now, is_open, change):
    windows, moment = list(map(parse_window, texts)), datetime.fromisoformat(now)
    found = next_change(windows, moment)
    assert (bool(open_window(windows, moment)), found and describe_moment(found)) == (is_open, change)
