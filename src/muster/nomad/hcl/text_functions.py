"""The string functions of Nomad's HCL that Python lacks, or that could build a vast string."""

import json
import math
import re
from fractions import Fraction

from muster.nomad.hcl.numbers import Number
from muster.nomad.hcl.values import UnknownError, Value, as_flag, as_number, as_text, as_whole, entries, make_room

_VERB = re.compile(r"%(?P<flags>[-+0]?)(?P<width>[0-9]{0,3})(?P<precision>\.[0-9]{1,2})?(?:\[(?P<index>[0-9])\])?(.?)")
_GROUP = re.compile(r"\$(?:\{(\w+)\}|(\w+)|\$)")
_MOST_MATCHING = 1_000_000


def joined(separator: str, texts: list[str]) -> str:
    make_room(len(separator) * len(texts))
    return separator.join(texts)


def replaced(text: str, old: str, new: str) -> str:
    make_room(text.count(old) * len(new))
    return text.replace(old, new)


def titled(text: str) -> str:
    return re.sub(r"\b\w", lambda letter: letter[0].upper(), text)


def as_json(value: Value) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{as_json(key)}:{as_json(item)}" for key, item in entries(value)) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(as_json, value))}]"
    text = as_text(value) if isinstance(value, Number) else json.dumps(value, ensure_ascii=False)
    return re.sub("[<>&]", lambda found: f"\\u{ord(found[0]):04x}", text)


def regex_replaced(text: str, pattern: str, replacement: str) -> str:
    import re2

    make_room((len(text) + 1) ** 2 * (len(replacement) + len(pattern)) / 100)
    options = re2.Options()
    options.log_errors = False
    options.max_mem = _MOST_MATCHING
    try:
        compiled = re2.compile(pattern, options)
    except re2.error:
        raise ValueError from None
    parts, done = list[str](), 0
    for found in compiled.finditer(text):
        # Go ignores an empty match straight after another match.
        if parts and found.end() == done:
            continue
        groups = {str(at): it for at, it in enumerate((found.group(0), *found.groups()))} | found.groupdict()
        parts += [text[done : found.start()], _expanded(replacement, groups)]
        done = found.end()
    return "".join((*parts, text[done:]))


def _expanded(replacement: str, groups: dict[str, str | None]) -> str:
    return _GROUP.sub(lambda it: "$" if it[0] == "$$" else groups.get(it[1] or it[2]) or "", replacement)


def formatted(pattern: Value, *arguments: Value) -> str:
    position = size = 0

    def fill(verb: re.Match[str]) -> str:
        nonlocal position, size
        if verb[0] == "%%":
            return "%"
        position = int(verb["index"] or position + 1)
        text = _filled(verb, arguments[position - 1])
        make_room(size := size + len(text))
        return text

    return _VERB.sub(fill, as_text(pattern))


def _filled(verb: re.Match[str], value: Value) -> str:
    letter, shape = verb[5], f"%{verb['flags']}{verb['width']}{verb['precision'] or ''}"
    if letter in ("d", "x", "X", "o"):
        return (shape + letter) % as_whole(value)
    if letter in ("f", "e") and (near := _as_float(as_number(value), verb)) is not None:
        return (shape + letter) % near
    # Go gives other numbers an exponent, and takes a precision for their digits.
    is_plain = not isinstance(value, Number) or _is_short(value, verb)
    if (letter == "s" or (letter == "v" and is_plain)) and verb["flags"] != "0" and not isinstance(value, list | dict):
        return f"{shape}s" % as_text(value)
    if verb[0] in ("%q", "%t"):
        return as_json(as_text(value) if letter == "q" else as_flag(value))
    raise UnknownError("format()", "muster does not evaluate this verb")


def _is_short(number: Number, verb: re.Match[str]) -> bool:
    return (
        not verb["precision"] and verb["flags"] != "+" and (number == 0 or 1 <= max(number, -number) * 10**4 < 10**10)
    )


def _as_float(number: Number, verb: re.Match[str]) -> float | None:
    """One that the verb prints with the same digits, if there is sure to be one."""
    if float(number) == number:
        return float(number)
    places = int(verb["precision"][1:]) if verb["precision"] else 6
    is_near = verb[5] == "f" and abs(float(number)) * 10**places < 10**15
    return math.copysign(round(Fraction(number), places), number) if is_near else None


def formatted_list(pattern: Value, *arguments: Value) -> Value:
    (length,) = {len(each) for each in arguments if isinstance(each, list)} or {1}
    texts: list[Value] = []
    size = 0
    for at in range(length):
        texts.append(text := formatted(pattern, *(each[at] if isinstance(each, list) else each for each in arguments)))
        make_room(size := size + len(text) + len(arguments) + len(as_text(pattern)))
    return texts
