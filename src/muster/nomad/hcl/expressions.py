"""Parses HCL2's expressions, of which HCL1's values are nearly a subset."""

import re
from functools import partial

from muster.nomad.hcl.numbers import Narrow
from muster.nomad.hcl.scanner import NAME, QUOTES, Scanner
from muster.nomad.hcl.strings import FOREIGN, LOOP_HEAD, heredoc, quoted_string
from muster.nomad.hcl.syntax import (
    Call,
    Choice,
    Expression,
    Literal,
    Loop,
    Mapping,
    Name,
    Operation,
    Path,
    Sequence,
    Splat,
    Unrendered,
)
from muster.nomad.hcl.values import as_number

_RANKS = {
    operator: rank
    for rank, operators in enumerate(("||", "&&", "== !=", "< <= > >=", "+ -", "* / %"))
    for operator in operators.split()
}
_OPERATOR = re.compile(r"\|\||&&|[=!<>]=|[<>+*/-]|%(?!\{)")
_CONSTANTS = {"true": True, "false": False, "null": None}
_NAME = re.compile(NAME)
_NUMBER = re.compile(r"0x[0-9a-fA-F]{1,16}|[0-9]+(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?")
_STEP = re.compile(rf"\.(?:({NAME})|([0-9]{{1,9}})|\*)|\[\s*\*\s*\]")
_HEREDOC = re.compile(rf"<<(?P<indented>-?)(?P<marker>{NAME})[^\S\n]*(?P<break>\n?)")
_IF = re.compile(r"if\b")
QUOTE = re.compile(f"[{QUOTES}]")
BARE_INTERPOLATION = re.compile(r"\$\{(?:[^{}]|\{[^{}]{0,500}\}){0,500}\}")
"""Outside a string it is Terraform's or the shell's."""


def expression(scanner: Scanner) -> Expression:
    with scanner.nested():
        condition = _operations(scanner, 0)
        if not scanner.take("?"):
            return condition
        then = expression(scanner)
        scanner.expect(":")
        return Choice(condition, then, expression(scanner))


def string(scanner: Scanner) -> Expression:
    """The rest of a string whose opening quote was taken."""
    return quoted_string(scanner, partial(expression, scanner))


def _operations(scanner: Scanner, least: int) -> Expression:
    left = _operand(scanner)
    while True:
        scanner.skip()
        operator = scanner.sees(_OPERATOR)
        if not operator or _RANKS[operator[0]] < least:
            return left
        scanner.move(operator.end())
        left = Operation(operator[0], left, _operations(scanner, _RANKS[operator[0]] + 1))


def _operand(scanner: Scanner) -> Expression:
    scanner.skip()
    start = scanner.at
    if (sign := scanner.text[start : start + 1]) in ("-", "!"):
        scanner.move(start + 1)
        with scanner.nested():
            inner = _operand(scanner)
        return (
            Operation("*", Literal(Narrow(-1)), inner) if sign == "-" else Choice(inner, Literal(False), Literal(True))
        )
    term, steps = _term(scanner), list[Expression | Splat]()
    while True:
        if step := scanner.sees(_STEP):
            scanner.count()
            scanner.move(step.end())
            steps.append(Literal(step[1] or int(step[2])) if step[1] or step[2] else Splat(step[0] != ".*"))
        elif scanner.text.startswith("[", scanner.at) and not scanner.sees(FOREIGN):
            scanner.move(scanner.at + 1)
            steps.append(expression(scanner))
            scanner.expect("]")
        else:
            return Path(term, tuple(steps), scanner.text[start : scanner.at]) if steps else term


def _term(scanner: Scanner) -> Expression:
    if scanner.match(QUOTE):
        return string(scanner)
    if number := scanner.match(_NUMBER):
        return Literal(int(number[0], 16) if "x" in number[0] else as_number(number[0]), number[0])
    if name := scanner.match(_NAME):
        if scanner.text.startswith(("(", " ("), scanner.at):
            return _call(scanner, name[0])
        return Literal(_CONSTANTS[name[0]]) if name[0] in _CONSTANTS else Name(name[0])
    if action := scanner.match(FOREIGN) or scanner.match(BARE_INTERPOLATION):
        scanner.source.is_template = True
        return Unrendered(action[0])
    if opening := scanner.match(_HEREDOC):
        return heredoc(scanner, partial(expression, scanner), opening)
    if scanner.take("["):
        return _loop(scanner, "]") or Sequence(_items(scanner))
    if scanner.take("{"):
        return _loop(scanner, "}") or _mapping(scanner)
    if scanner.take("("):
        inner = expression(scanner)
        scanner.expect(")")
        return Path(inner, (), inner.name) if isinstance(inner, Name) else inner
    raise scanner.mistake("a value is missing. Text goes in double quotes")


def _items(scanner: Scanner) -> tuple[Expression, ...]:
    items = []
    while not scanner.take("]"):
        items.append(expression(scanner))
        if scanner.take("]"):
            break
        if not scanner.take(","):
            raise scanner.mistake("a comma or ] is missing in a list")
    return tuple(items)


def _call(scanner: Scanner, name: str) -> Call:
    scanner.expect("(")
    arguments, spreads = [], False
    while not scanner.take(")"):
        arguments.append(expression(scanner))
        spreads = scanner.take("...")
        if spreads or not scanner.take(","):
            scanner.expect(")")
            break
    return Call(name, tuple(arguments), spreads)


def _mapping(scanner: Scanner) -> Mapping:
    pairs = []
    scanner.open_maps += 1
    while not scanner.take("}"):
        key = expression(scanner)
        if not (scanner.take("=") or scanner.take(":")):
            raise scanner.mistake("= is missing after a key")
        pairs.append((Literal(key.name) if isinstance(key, Name) else key, expression(scanner)))
        scanner.take(",")
    scanner.open_maps -= 1
    return Mapping(tuple(pairs))


def _loop(scanner: Scanner, closer: str) -> Loop | None:
    if not (head := scanner.match(LOOP_HEAD)):
        return None
    collection = expression(scanner)
    scanner.expect(":")
    key, value = None, expression(scanner)
    if closer == "}":
        scanner.expect("=>")
        key, value = value, expression(scanner)
    groups = scanner.take("...")
    condition = expression(scanner) if scanner.match(_IF) else None
    scanner.expect(closer)
    return Loop(tuple(filter(None, head.groups())), collection, value, key, condition, groups)
