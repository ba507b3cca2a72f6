"""Small pieces of the sentences and commands that findings are made of."""

import json
import math
import shlex
from collections.abc import Iterable, Sequence
from datetime import timedelta
from difflib import get_close_matches
from functools import lru_cache

_SPANS = (("d", 86400), ("h", 3600), ("min", 60))
_MAX_CACHED_CANDIDATES = 500
"""A server must not keep the names of a whole fleet for each that it did not find."""


def shell(*words: str) -> str:
    """A command that is safe to paste, whatever the cluster calls its objects."""
    return shlex.join(words)


def muster_command(*words: str, on: Sequence[str] = ()) -> str:
    """`on` are its subjects. A name that begins with a dash must not be taken for a flag."""
    ends_options = ("--",) if any(name.startswith("-") for name in on) else ()
    return shell("muster", *words, *ends_options, *on)


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def listed(names: Sequence[str], most: int = 3) -> str:
    """`a`, `a and b`, or `a, b, c and 4 more`."""
    if len(names) > most:
        return f"{', '.join(names[:most])} and {len(names) - most:,} more"
    return " and ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))


def format_duration(span: timedelta, *, round_up: bool = False) -> str:
    """A span in the largest unit that it holds at least twice: `90 s`, `17 d`."""
    seconds = max(0, int(span.total_seconds()))
    unit, size = next(((unit, size) for unit, size in _SPANS if seconds >= 2 * size), ("s", 1))
    return f"{math.ceil(seconds / size) if round_up else seconds // size} {unit}"


def seconds_in_words(seconds: int, *, round_up: bool = False) -> str:
    """A grace period can be any number, and more than a `timedelta` holds."""
    return format_duration(timedelta(seconds=min(seconds, 2**40)), round_up=round_up)


def closest_spelling(word: str, candidates: Iterable[str]) -> str | None:
    """The candidate that `word` was most likely meant to be.

    Words that differ only in their digits, as `dc1` and `dc2` do, are different names and not typos.
    """
    among = frozenset(candidates)
    return (_nearest if len(among) <= _MAX_CACHED_CANDIDATES else _nearest.__wrapped__)(word, among)


def nearest_name(word: str, names: Iterable[str]) -> str | None:
    """To suggest to a person, who can tell whether it was meant. So it may differ only in a digit."""
    by_folded = {name.casefold(): name for name in sorted(names)}
    return next((by_folded[near] for near in get_close_matches(word.casefold(), by_folded, n=1)), None)


@lru_cache(maxsize=256)
def _nearest(word: str, candidates: frozenset[str]) -> str | None:
    """Every node of a fleet may ask the same."""
    others = sorted(candidates - {word})
    for other in others:
        if _plain(other) == _plain(word):
            return other
    dissimilar = [other for other in others if _letters(other) != _letters(word)]
    return next(iter(get_close_matches(word, dissimilar, n=1, cutoff=0.82)), None)


def _plain(word: str) -> str:
    return word.strip().casefold().translate({ord("-"): None, ord("_"): None})


def _letters(word: str) -> str:
    return "".join(filter(str.isalpha, word))
