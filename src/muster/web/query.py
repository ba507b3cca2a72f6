"""Reads a request's query as strictly as the command line reads its options."""

from collections.abc import Collection
from datetime import timedelta

from starlette.requests import Request

from muster.api.held import Drain
from muster.model.durations import duration
from muster.model.errors import InputError
from muster.model.phrases import listed, quoted

_MOST_VALUES = 1000
_FLAGS = {"": True, "1": True, "true": True, "0": False, "false": False}


class Query:
    """A misspelt filter is an error: left out in silence, it would change the answer."""

    def __init__(self, request: Request, *names: str) -> None:
        self.pairs = tuple((name.replace("-", "_"), value) for name, value in request.query_params.multi_items())
        if len(self.pairs) > _MOST_VALUES:
            raise InputError(f"A query takes at most {_MOST_VALUES:,} values.")
        for name in {name for name, _ in self.pairs}.difference(names):
            raise InputError(f"There is no parameter {quoted(name)}. There are {listed(names, len(names))}.")

    def every(self, name: str) -> tuple[str, ...]:
        return tuple(value for key, value in self.pairs if key == name)

    def one(self, name: str) -> str | None:
        if len(values := self.every(name)) > 1:
            raise InputError(f"Give {name} only once.")
        return values[0] if values else None

    def choice(self, name: str, choices: Collection[str], usual: str) -> str:
        if (value := self.one(name)) is not None and value not in choices:
            raise InputError(f"{name} is {quoted(value)}. Give one of {', '.join(filter(None, choices))}.")
        return usual if value is None else value

    def flag(self, name: str) -> bool:
        return _FLAGS[self.choice(name, _FLAGS, "false")]


def drain_of(request: Request) -> Drain:
    query = Query(request, "node", "selector", "each", "add_nodes", "like", "deadline", "ignore_system")
    added = query.one("add_nodes")
    if added is not None and not (added.isdecimal() and len(added) < 10 and int(added)):
        raise InputError(f"add_nodes is {quoted(added)}. Give a count of nodes, such as 2.")
    return Drain(
        nodes=query.every("node"),
        selector=query.one("selector"),
        each=query.flag("each"),
        add_nodes=int(added or 0),
        like=query.one("like"),
        deadline=_deadline(query.one("deadline")),
        ignore_system=query.flag("ignore_system"),
    )


def _deadline(text: str | None) -> timedelta | None:
    if text is None:
        return Drain().deadline
    if (deadline := duration(text)) or text.strip().lower() == "none":
        return deadline
    raise InputError(f"deadline is {quoted(text)}. Give a time above zero, such as 40s or 1h30m, or none.")
