"""Label selectors, written as for `kubectl -l`."""

import re
from collections.abc import Callable, Iterator, Mapping
from operator import gt, lt

from muster.model.errors import InputError
from muster.text.secret_redaction import WITHHELD_PLACEHOLDER, command_to_keep
from muster.text.wording import quoted

Selector = Callable[[Mapping[str, str]], bool]

_WORD = r"[^\s,()=!<>]"
_OUTER_COMMA = re.compile(r",(?![^()]*\))")
_PRESENCE = re.compile(rf"(!?)\s*({_WORD}+)")
_EQUALITY = re.compile(rf"({_WORD}+)\s*(==?|!=)\s*({_WORD}*)")
_MEMBERSHIP = re.compile(rf"({_WORD}+)\s+(in|notin)\s*\(([^()=!<>]*)\)")
_COMPARISON = re.compile(rf"({_WORD}+)\s*([<>])\s*([0-9]{{1,19}})")
_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")


def parse_selector(text: str) -> Selector:
    """Labels match if they meet every part. `!=` and `notin` are met by a label that is not set."""
    parts = [_requirement(part.strip(), text) for part in _OUTER_COMMA.split(text)]
    return lambda labels: all(part(labels) for part in parts)


def excluded_by(text: str) -> Iterator[str]:
    """A selector for each thing that this one rules out: `tier=db` for `tier!=db`, and `gpu` for `!gpu`."""
    for part in map(str.strip, _OUTER_COMMA.split(text)):
        if (found := _PRESENCE.fullmatch(part)) and found[1]:
            yield found[2]
        elif (found := _EQUALITY.fullmatch(part) or _MEMBERSHIP.fullmatch(part)) and found[2] in ("!=", "notin"):
            yield from (f"{found[1]}={value.strip()}" for value in found[3].split(","))


def keys_compared_by(text: str) -> Iterator[str]:
    """The keys whose values this selector looks at, and not only whether they are set."""
    for part in map(str.strip, _OUTER_COMMA.split(text)):
        if found := _EQUALITY.fullmatch(part) or _MEMBERSHIP.fullmatch(part) or _COMPARISON.fullmatch(part):
            yield found[1]


def _requirement(part: str, text: str) -> Selector:
    if found := _PRESENCE.fullmatch(part):
        negated, key = found.groups()
        return lambda labels: (key in labels) != bool(negated)
    if found := _EQUALITY.fullmatch(part) or _MEMBERSHIP.fullmatch(part):
        key, operator, listing = found.groups()
        values = {value.strip() for value in listing.split(",")}
        if all(len(value.split()) <= 1 for value in values):
            return lambda labels: (_value(labels, key) in values) != (operator in ("!=", "notin"))
    if found := _COMPARISON.fullmatch(part):
        key, operator, bound = found.groups()
        holds = gt if operator == ">" else lt
        return lambda labels: _is_integer(_value(labels, key)) and holds(int(labels[key]), int(bound))
    raise InputError(
        f"The selector {quoted(text)} cannot be read at {quoted(part)}. "
        "Join with commas parts such as zone=a, tier!=db, zone in (a,b), gpu or !gpu."
    )


def _is_integer(value: str | None) -> bool:
    return bool(value and _INTEGER.fullmatch(value))


def _value(labels: Mapping[str, str], key: str) -> str | None:
    """A placeholder could be any value, so to compare it would pick the wrong nodes."""
    value = labels.get(key)
    if value and WITHHELD_PLACEHOLDER.fullmatch(value):
        raise InputError(
            f"The selector needs the value of {key}, which this snapshot withholds. "
            f"Save it again: {command_to_keep(key)}"
        )
    return value
