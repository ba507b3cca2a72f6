"""The functions of Nomad's HCL that depend on their arguments alone."""

import base64
import hashlib
import itertools
import json
import math
from collections.abc import Callable, Iterator
from typing import Any

from muster.nomad.hcl import text_functions
from muster.nomad.hcl.numbers import EXACT_BELOW, Narrow, Number, rounded
from muster.nomad.hcl.unifying import alike, perhaps_alike
from muster.nomad.hcl.values import (
    UnknownError,
    Value,
    as_list,
    as_map,
    as_number,
    as_set,
    as_text,
    as_texts,
    as_whole,
    entries,
    equal,
    known,
    make_room,
)

TAKE_UNKNOWN_ITEMS = frozenset(("concat", "element", "keys", "length", "lookup", "merge", "values"))
"""These move the items of a collection without looking at them."""
SEE_TYPES = frozenset(("contains", "jsonencode", "setintersection", "setunion"))
"""To these, 1 is not "1"."""

_LONGEST_RANGE = 1024


def function(name: str) -> Callable[..., Value]:
    if name in _FUNCTIONS:
        return _FUNCTIONS[name]
    if name.startswith("file") or name in ("abspath", "pathexpand", "templatefile"):
        raise UnknownError(f"{name}()", "muster reads no file for a job")
    raise UnknownError(f"{name}()", "muster does not evaluate this function")


def _taking(apply: Callable[..., Any], *kinds: Callable[[Value], object]) -> Callable[..., Value]:
    return lambda *arguments: apply(*(kind(it) for kind, it in zip(kinds, arguments, strict=True)))


def _range(*arguments: Value) -> Value:
    numbers = [as_number(each) for each in arguments]
    start, stop, *rest = [0, *numbers] if len(numbers) == 1 else numbers
    (step,) = rest or [1 if stop >= start else -1]
    if start != stop and (stop - start) * step <= 0:
        raise ValueError
    items: list[Value] = []
    while (stop - start) * step > 0:
        if len(items) == _LONGEST_RANGE:
            raise ValueError
        items.append(_narrowed(start))
        start = rounded(start + step)
    return items


def _narrowed(number: Number) -> Number:
    return Narrow(number) if isinstance(number, int) else number


def _power(number: Number, power: Number) -> Value:
    """Nomad computes this one in 53 bits, and rounds in its own way."""
    are_small = isinstance(number, int) and isinstance(power, int) and 0 <= power < EXACT_BELOW.bit_length()
    if are_small and -EXACT_BELOW < number < EXACT_BELOW and abs(result := number**power) < EXACT_BELOW:
        return Narrow(result)
    raise UnknownError("pow()", "muster evaluates it only for small whole numbers")


def _chunks(items: list[Value], size: int) -> Value:
    return [items[at : at + size] for at in range(0, len(items), size)]


def _flattened(items: list[Value]) -> Iterator[Value]:
    for item in items:
        yield from _flattened(item) if isinstance(item, list) else [item]


def _slice(items: list[Value], start: int, stop: int) -> Value:
    if not 0 <= start <= stop <= len(items):
        raise ValueError
    return items[start:stop]


def _product(*arguments: Value) -> Value:
    lists = [alike(each) for each in arguments]
    make_room(math.prod(map(len, lists)) * len(lists))
    return [list(each) for each in itertools.product(*lists)]


def _first(candidates: Iterator[Value]) -> Value:
    return list(candidates)[:1].pop()


def _from_json(text: str) -> Value:
    value: Value = json.loads(text, parse_int=as_number, parse_float=as_number, parse_constant=as_number)
    text_functions.as_json(value).encode()  # Half a surrogate pair fails here rather than in the output.
    return value


def _union(*sets: Value) -> list[Value]:
    return alike([item for each in sets for item in as_list(each)])


def _intersection(first: Value, *others: Value) -> Value:
    items = iter(_union(first, *others))
    own, *rest = (list(itertools.islice(items, len(as_list(each)))) for each in (first, *others))
    shared = set(map(repr, own)).intersection(*(map(repr, each) for each in rest))
    return as_set(item for item in own if repr(item) in shared)


def _digest(name: str) -> Callable[..., Value]:
    return _taking(lambda text: hashlib.new(name, text.encode(), usedforsecurity=False).hexdigest(), as_text)


_FUNCTIONS: dict[str, Callable[..., Value]] = {
    "abs": _taking(lambda number: _narrowed(abs(number)), as_number),
    "ceil": _taking(lambda number: Narrow(math.ceil(number)), as_number),
    "floor": _taking(lambda number: Narrow(math.floor(number)), as_number),
    "max": lambda *numbers: max(map(as_number, numbers)),
    "min": lambda *numbers: min(map(as_number, numbers)),
    "parseint": _taking(lambda text, radix: as_number(Narrow(int(text, radix))), as_text, as_whole),
    "pow": _taking(_power, as_number, as_number),
    "signum": _taking(lambda number: Narrow((number > 0) - (number < 0)), as_number),
    "chomp": _taking(lambda text: text.rstrip("\r\n"), as_text),
    "format": text_functions.formatted,
    "formatlist": text_functions.formatted_list,
    "join": lambda separator, *lists: text_functions.joined(
        as_text(separator), [t for it in lists for t in as_texts(it)]
    ),
    "lower": _taking(str.lower, as_text),
    "regex_replace": _taking(text_functions.regex_replaced, as_text, as_text, as_text),
    "replace": _taking(text_functions.replaced, as_text, as_text, as_text),
    "split": _taking(lambda separator, text: text.split(separator) if separator else list(text), as_text, as_text),
    "strlen": _taking(lambda text: Narrow(len(text)), as_text),
    **dict.fromkeys(("reverse", "strrev"), _taking(lambda text: text[::-1], as_text)),
    "substr": _taking(lambda text, at, size: text[at:][: size if size >= 0 else None], as_text, as_whole, as_whole),
    "title": _taking(text_functions.titled, as_text),
    "trim": _taking(str.strip, as_text, as_text),
    "trimprefix": _taking(str.removeprefix, as_text, as_text),
    "trimspace": _taking(str.strip, as_text),
    "trimsuffix": _taking(str.removesuffix, as_text, as_text),
    "upper": _taking(str.upper, as_text),
    "chunklist": _taking(_chunks, alike, as_whole),
    "coalesce": lambda *values: _first(each for each in alike(list(values)) if each is not None),
    "coalescelist": lambda *lists: _first(each for each in lists if as_list(each)),
    "compact": lambda items: [as_text(item) for item in as_list(items) if item not in ("", None)],
    "concat": lambda *lists: perhaps_alike([item for each in lists for item in as_list(each)]),
    "contains": lambda items, wanted: any(equal(item, wanted) for item in as_list(items)),
    "distinct": lambda items: list({repr(item): item for item in alike(items)}.values()),
    "element": _taking(lambda items, index: items[index % len(items)], as_list, as_whole),
    "flatten": lambda items: list(_flattened(as_list(items))),
    "keys": lambda items: [key for key, _ in entries(as_map(items))],
    "length": lambda items: Narrow(len(entries(items))),
    "lookup": lambda items, key, default: as_map(items).get(as_text(key), default),
    "merge": lambda *maps: {key: it for each in maps if known(each) is not None for key, it in as_map(each).items()},
    "range": _range,
    "setintersection": _intersection,
    "setproduct": _product,
    "setunion": lambda *sets: as_set(_union(*sets)),
    "slice": _taking(_slice, as_list, as_whole, as_whole),
    "sort": _taking(sorted, as_texts),
    "values": lambda items: [item for _, item in entries(as_map(items))],
    "zipmap": _taking(lambda keys, items: dict(zip(keys, items, strict=True)), as_texts, as_list),
    "base64decode": _taking(lambda text: base64.b64decode(text, validate=True).decode(), as_text),
    "base64encode": _taking(lambda text: base64.b64encode(text.encode()).decode(), as_text),
    "jsondecode": _taking(_from_json, as_text),
    "jsonencode": text_functions.as_json,
    **{name: _digest(name) for name in ("md5", "sha1", "sha256", "sha512")},
}
