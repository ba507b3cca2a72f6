"""HCL's values, and its conversions between them."""

import math
import re
from collections.abc import Iterable
from fractions import Fraction
from typing import TypeAlias

from muster.nomad.hcl.numbers import Narrow, Number, SignedZero, rounded, spelt
from muster.nomad.hcl.syntax import MistakeError

_LONGEST_TEXT = 1_000_000
UNRENDERED = "the template must be rendered first"
_PLACEHOLDER = re.compile(r"\$\{(?!attr\.|meta\.|node\.|NOMAD_)[\w.-]{1,60}\}")
_NUMBER = re.compile(r"[+-]?(?:[0-9]{1,100}(?:\.[0-9]{0,100})?|\.[0-9]{1,100})(?:[eE][+-]?[0-9]{1,3})?")


class UnknownError(Exception):
    """A value that cannot be known here. A collection holds it in the place of that item alone."""

    def __init__(self, name: str, reason: str, stand_in: str | None = None) -> None:
        self.name = name
        self.reason = reason
        self.stand_in = f"${{{name}}}" if stand_in is None else stand_in
        """What to show where the value is only a name for something."""


class LimitError(Exception):
    """Evaluation went past a bound. Unlike a mistake, `try()` does not catch it."""


Value: TypeAlias = "str | Number | bool | list[Value] | dict[str, Value] | UnknownError | None"


class Set(list["Value"]):
    """Its items are sorted and distinct, and a loop takes each as its own key."""


class Untyped(str):
    """A number or a bool that Nomad may have turned into this text. It serves wherever either would be converted."""

    __slots__ = ()


def typed(value: Value) -> Value:
    if isinstance(value, Untyped):
        raise UnknownError("the type of a value", "it depends on a type that muster does not know")
    return known(value)


def known(value: Value) -> Value:
    if isinstance(value, UnknownError):
        raise value.with_traceback(None)
    return value


def as_text(value: Value) -> str:
    match known(value):
        case str(text):
            return str(text)
        case bool(flag):
            return "true" if flag else "false"
        case SignedZero():
            raise UnknownError("a zero", "Nomad may write it with a sign")
        case int() | Fraction() as number:
            return spelt(number)
    raise _wrong("a string", value)


def as_number(value: Value) -> Number:
    number = known(value)
    if isinstance(number, str) and _NUMBER.fullmatch(number):
        number = int(number) if number.lstrip("+-").isdigit() else Fraction(number)
    if isinstance(number, bool) or not isinstance(number, Number):
        raise _wrong("a number", value)
    return rounded(number)


def as_whole(value: Value) -> int:
    number = as_number(value)
    if not isinstance(number, int) or abs(number) >= 2**63:
        raise MistakeError("a whole number is needed")
    return int(number)


def as_flag(value: Value) -> bool:
    if isinstance(known(value), bool | str) and value in (True, False, "true", "false", "1", "0"):
        return value in (True, "true", "1")
    raise _wrong("true or false", value)


def as_list(value: Value) -> list[Value]:
    if isinstance(items := known(value), list):
        return items
    raise _wrong("a list", value)


def as_map(value: Value) -> dict[str, Value]:
    if isinstance(items := known(value), dict):
        return items
    raise _wrong("a map", value)


def as_set(items: Iterable[Value]) -> Set:
    distinct = {repr(known(item)): item for item in items}.values()
    return Set(sorted(distinct, key=lambda it: (it, "") if isinstance(it, Number) else (math.inf, str(it))))


def entries(collection: Value) -> list[tuple[Value, Value]]:
    """Keys and items, in the order in which a loop takes them."""
    if isinstance(collection, dict):
        return [(key, collection[key]) for key in sorted(collection)]
    if isinstance(collection, Set):
        return [(item, item) for item in collection]
    return [(Narrow(index), item) for index, item in enumerate(as_list(collection))]


def equal(left: Value, right: Value, *, are_written_out: bool = False) -> bool:
    """To HCL a list never equals a tuple, nor a map an object. Only what is written out is sure to be the latter."""
    if isinstance(left, list | dict) and left == right:
        if not are_written_out:
            raise UnknownError("a comparison of collections", "it depends on types that muster does not know")
        pairs = zip(entries(left), entries(right), strict=True)
        return all(equal(one, other, are_written_out=True) for (_, one), (_, other) in pairs)
    return left == right and isinstance(left, bool) == isinstance(right, bool)


def make_room(size: float) -> None:
    """Called before a value is built that could be much larger than what it is built from."""
    if size > _LONGEST_TEXT:
        raise LimitError(f"a value grows past {_LONGEST_TEXT:,} characters or items")


def _wrong(wanted: str, value: Value) -> Exception:
    if isinstance(value, str) and _PLACEHOLDER.fullmatch(value):
        return UnknownError(value, UNRENDERED, value)
    kinds = {str: "a string", bool: "a bool", int: "a number", Fraction: "a number", dict: "a map", type(None): "null"}
    kind = next((name for each, name in kinds.items() if isinstance(value, each)), "a list")
    return MistakeError(f"{wanted} is needed, not {kind}")


def as_texts(value: Value) -> list[str]:
    return [as_text(item) for item in as_list(value)]
