"""Lines that a program's standard error, or a person, put in the middle of JSON or YAML."""

import re

STDERR = (
    rb"(?:[IWEF]\d{4} \d\d:\d\d:\d\d|(?:[Ww]arning|WARNING|[Ee]rror|ERROR): |Error from server\b|No resources found"
    rb"|Unable to connect to |The connection to the server |Flag --\S+ has been deprecated)"
)
"""How such a line starts. At the margin, no line of a printed object starts so."""

_BLANK = rb"(?:[ \t\r]*\n)*+"
_LINES = re.compile(rb"(?m)^(?:%s.*\n)++" % STDERR)
# Indented words under a message may be the rest of it, or the rest of a value.
_INDENTED_WORDS = re.compile(rb"%s(?=[ \t])(?! +(?:-\s|\S+:\s))" % _BLANK)
# To YAML, `Note: words` is a key, and the lines under it are its value.
_AS_KEY = rb"(?:[A-Z][\w.-]*|[\w\[][^\s:]* [^\n:]*):"
SWALLOWING = re.compile(rb"(?m)^(?:%s|%s(?: +[^\s|>].*\n%s[ \t]|[ \t\r]*\n%s *- ))" % (STDERR, _AS_KEY, _BLANK, _BLANK))
"""A line of YAML that would take what is under it away from the object, or become part of a value."""


def out_of_json(json: bytes) -> tuple[bytes, bytes]:
    """What is left, and the lines of standard error."""
    return _LINES.sub(b"", json), b"".join(_LINES.findall(json))


def out_of_yaml(yaml: bytes) -> tuple[bytes, bytes]:
    """The same, but lines stay where it is not clear that the YAML goes on under them."""
    left = _LINES.sub(lambda lines: lines[0] if _INDENTED_WORDS.match(yaml, lines.end()) else b"", yaml)
    return left, b"".join(_LINES.findall(yaml))
