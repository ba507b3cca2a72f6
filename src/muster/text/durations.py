"""Durations, written as the engines' own commands take them."""

import re
from datetime import timedelta

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_PART = re.compile(r"([0-9]{1,7}(?:\.[0-9]+)?)(ms|[smhd])")
_MOST_CHARACTERS = 40
_GO_SECONDS = {"ns": 1e-9, "us": 1e-6, "\u00b5s": 1e-6, "\u03bcs": 1e-6, "ms": 0.001, "s": 1, "m": 60, "h": 3600}
_GO_PART = re.compile(rf"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)({'|'.join(_GO_SECONDS)})")


def parse_go_duration(text: str) -> timedelta | None:
    """As a controller reads one: without days, capitals or spaces. None unless it is a time above zero."""
    text = text.removeprefix("+")
    if len(text) > _MOST_CHARACTERS or _GO_PART.sub("", text):
        return None
    seconds = sum(float(amount) * _GO_SECONDS[unit] for amount, unit in _GO_PART.findall(text))
    return (timedelta(seconds=seconds) or None) if seconds * 1e9 < 2**63 else None


def parse_duration(text: str) -> timedelta | None:
    """None unless it is a time above zero, such as `40s` or `1h30m`."""
    text = text.strip().lower()
    if len(text) > _MOST_CHARACTERS or _PART.sub("", text):
        return None
    return timedelta(seconds=sum(float(amount) * _SECONDS[unit] for amount, unit in _PART.findall(text))) or None
